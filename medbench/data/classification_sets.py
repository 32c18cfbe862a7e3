"""Loading a dataset to classify: one of MedMNIST's, a phantom, or a user's arrays or pictures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from medbench import files
from medbench.data.cases import Dataset
from medbench.data.choices import Choices
from medbench.data.finding import locate, own_name
from medbench.data.leaks import guarded
from medbench.data.npz import read_npz
from medbench.data.phantom import phantom
from medbench.data.pictures import read_pictures
from medbench.data.public.medmnist import BY_STEM, SETS, OfficialSet
from medbench.errors import MedbenchError

# Name: spatial dimensions, channels.
PHANTOMS = {"phantom": (2, 1), "phantom-rgb": (2, 3), "phantom-3d": (3, 1), "phantom-3d-rgb": (3, 3)}
SMALLEST = {"binary": "breastmnist", "multiclass": "dermamnist", "ordinal": "retinamnist", "multilabel": "chestmnist"}
_LARGEST_PHANTOM = {2: 224, 3: 64}
_KNOWN_FAULTS = {
    "dermamnist": "DermaMNIST was split by image, so 641 lesions are in both train and test (Abhishek et al., 2024). "
    "Its licence forbids commercial use.",
    "pathmnist": "PathMNIST's test split comes from another centre than its train and val splits.",
    "breastmnist": "In BreastMNIST class 0 is malignant, so f1 is that of the class 'normal, benign'.",
}


def load_classification(choices: Choices, picture_side: int = 28) -> Dataset:
    """`picture_side` is the size of a user's pictures, if `choices` gives none."""
    dataset = _read(choices, picture_side)
    if dataset.origin != "user" and choices.order:
        raise MedbenchError(f"{dataset.name} has its own order of classes. Leave classes unset.")
    return guarded(dataset, choices).limited(choices.limit)


def _read(choices: Choices, picture_side: int) -> Dataset:
    size, task, given = choices.size or 28, choices.task or "binary", choices.dataset.lower()
    name = SMALLEST[task] if given == "auto" else given
    sources = dict(SETS)
    if official := BY_STEM.get(name):
        if official.size != 28 and size not in (28, official.size):
            raise MedbenchError(f'dataset="{name}" and size={size} disagree. Use dataset="{official.title}".')
        official = sources[name] = official.at(size) if official.size == 28 else official
    located = locate(choices, sources, name, list(PHANTOMS))
    if located.path is None:
        return _phantom(located.name, task, size).standing_in(located.stands_in)
    if official:
        return _official(official, located.path)
    if located.path.suffix.lower() == ".npz":
        return _own_arrays(located.path, size, choices)
    listed = located.listing(choices, "label")
    listed.name = own_name(listed.name, (*BY_STEM, *PHANTOMS))
    if choices.seen and choices.size in (None, picture_side):
        # Shrunk to the default size, the pictures would lose what the checkpoint learnt to see.
        return read_pictures(listed, max(picture_side, choices.seen.side), choices)
    return read_pictures(listed, choices.size or picture_side, choices)


def _phantom(name: str, task: Any, size: int) -> Dataset:
    dims, channels = PHANTOMS[name]
    if size > _LARGEST_PHANTOM[dims]:
        raise MedbenchError(f"{name} has no size {size}. Choose one up to {_LARGEST_PHANTOM[dims]}.")
    return phantom(name, task, size=size, dims=dims, channels=channels)


def _official(source: OfficialSet, path: Path) -> Dataset:
    dataset = read_npz(path, source.md5[source.size], source.task)
    notes = (_KNOWN_FAULTS[source.title],) if source.title in _KNOWN_FAULTS else ()
    return replace(
        dataset, name=source.name, classes=source.classes, origin="official", licence=source.licence, notes=notes
    )


def _own_arrays(path: Path, size: int, choices: Choices) -> Dataset:
    if (source := BY_STEM.get(path.stem)) and files.checksum(path, "md5") == source.md5[source.size]:
        source.check_suits(choices.task)
        return _official(source, path)
    task: Any = choices.task
    dataset = read_npz(path, files.checksum(path), task, choices)
    if size not in (28, dataset.shape[0]):
        raise MedbenchError(f"An .npz file is used at its own size, so size={size} does not apply. Leave it out.")
    return replace(dataset, name=own_name(dataset.name, BY_STEM))
