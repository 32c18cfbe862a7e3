"""What `dataset` means for each task: a public set, the phantom, a user's files, or "auto"."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medbench import files
from medbench.benchmarks.medmnist import datasets as medmnist
from medbench.benchmarks.openmedia.parameters import OpenMedIAParameters
from medbench.benchmarks.openmedia.public import SETS, PublicSet
from medbench.data.cases import Dataset, Images, RegionTask, Split
from medbench.data.finding import check_suits, existing_path, own_name, stand_in_note
from medbench.data.labels import encode_labels
from medbench.data.listing import Listing, draw_splits
from medbench.data.own import read_listing
from medbench.data.pictures import decode_all
from medbench.data.region_phantom import region_phantom
from medbench.data.regions import read_regions
from medbench.errors import MedbenchError, Unavailable
from medbench.training.checkpoint import Card, find_card

_PICTURE_SIDE = 64  # for classifying pictures that come in no size of their own


def load(params: OpenMedIAParameters) -> Dataset:
    name = params.dataset.lower()
    if name in SETS:
        check_suits(name, SETS[name].tasks, params.task)
    if params.task != "classification":
        dataset = _regions(params, params.task)
    elif name in SETS:
        dataset = _labelled(SETS[name], params.size or _PICTURE_SIDE)
    else:
        path = Path(params.dataset).expanduser()
        pictures = path.exists() and path.suffix.lower() != ".npz"
        dataset = medmnist.load(params.for_medmnist(_PICTURE_SIDE if pictures else 28))
    if params.strict and dataset.faults:
        faults = " ".join(dataset.remarks[len(dataset.notes) + 1 :])
        raise MedbenchError(f"{dataset.name} has {len(dataset.faults)} faults. {faults} Repair them, or unset strict.")
    return dataset.limited(params.limit)


def catalogue() -> pd.DataFrame:
    rows = [
        (entry.name, ", ".join(entry.tasks), "yes" if entry.folder() else "", entry.licence, entry.source)
        for entry in SETS.values()
    ]
    return pd.DataFrame(rows, columns=["dataset", "tasks", "on disk", "licence", "source"])


def _regions(params: OpenMedIAParameters, task: RegionTask) -> Dataset:
    name = params.dataset.lower()
    card = None if params.checkpoint is None else find_card(params.checkpoint)
    suitable = [entry for entry in SETS.values() if task in entry.tasks]
    if name == "auto":
        try:
            return _public(suitable[0], task, params, card)
        except Unavailable as error:
            return region_phantom(task).noting(stand_in_note(error))
    if name == "phantom":
        return region_phantom(task)
    if name in SETS:
        return _public(SETS[name], task, params, card)
    path = existing_path(params.dataset, ["auto", "phantom", *(entry.name for entry in suitable)])
    return _own(path, task, params, card)


def _public(entry: PublicSet, task: RegionTask, params: OpenMedIAParameters, card: Card | None) -> Dataset:
    found = entry.listing()
    found.ignore = found.ignore if params.ignore is None else params.ignore
    dataset = read_regions(found, task, classes=_classes(found, params, card), finding=params.finding or entry.finding)
    return replace(dataset, origin="official", licence=entry.licence)


def _own(path: Path, task: RegionTask, params: OpenMedIAParameters, card: Card | None) -> Dataset:
    found = read_listing(path, boxes=task in ("detection", "localization"))
    found = replace(found, name=own_name(found.name, (*SETS, "phantom")), ignore=params.ignore)
    trained_on = None if card is None else card.data_identity
    return read_regions(
        found, task, classes=_classes(found, params, card), finding=params.finding, trained_on=trained_on
    )


def _classes(found: Listing, params: OpenMedIAParameters, card: Card | None) -> tuple[str, ...]:
    """Boxes are matched to a checkpoint's classes by name, and masks that name none of their own by number."""
    if params.class_names or card is None or card.task != params.task or card.task == "localization":
        return params.class_names
    return card.classes if not found.classes or any(entry.boxes is not None for entry in found.entries) else ()


def _labelled(entry: PublicSet, size: int) -> Dataset:
    """The set's images by their labels, in the splits that its masks have too."""
    cases = sorted(entry.listing().entries, key=lambda case: case.id)
    ids, patients = np.array([(case.id, case.patient or case.id) for case in cases]).T
    encoded = encode_labels({"all": np.array([case.label for case in cases])}, None, entry.name)
    content = files.fingerprint([files.checksum(case.image) for case in cases], size)
    everyone = Split(
        Images.of(decode_all([case.image for case in cases], size, content)), encoded.labels["all"], ids, patients
    )
    assigned = np.array(draw_splits(patients.tolist(), [None] * len(cases))[0])
    splits = everyone.divided(assigned)
    checksum = files.fingerprint(content, ids.tolist(), encoded.labels["all"].tolist())
    note = "Drawn by medbench, by patient: the val and test splits."
    return Dataset(
        entry.name, encoded.task, encoded.classes, splits, checksum, "official", entry.licence, notes=(note,)
    )
