"""The 19 datasets, and which of them a name or a folder means."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from medbench.benchmarks.benchmd.datasets import ct, cxr, dermatology, ecg, eeg, fundus, mammography, own
from medbench.benchmarks.benchmd.datasets.modalities import Modality
from medbench.data.cases import SPLITS
from medbench.data.choices import Choices
from medbench.data.examples import Form
from medbench.data.finding import Located, own_name
from medbench.data.listing import Listing
from medbench.data.public.downloads import set_name
from medbench.data.sources import DatasetSource, by_name

# A set's one task is its modality. The first set of each modality is trained on, and the others are its targets.
SOURCES = by_name(
    *(each for module in (ecg, eeg, cxr, mammography, dermatology, fundus, ct) for each in module.SOURCES)
)
# The paper scored these targets on their validation fifth alone.
SCORED_ON_A_FIFTH = (
    "chapman_shaoxing",
    "georgia",
    "cpsc",
    "ptbxl",
    "isruc",
    "ham10000",
    "pad_ufes_20",
    "aptos2019",
    "jinchi",
)


def sources_of(modality: str) -> list[DatasetSource]:
    return [source for source in SOURCES.values() if modality in source.tasks]


def modality_of(given: str) -> str | None:
    """Return that of a known dataset, by its name or its folder's layout."""
    name = set_name(given)
    known = [SOURCES[name]] if name in SOURCES else _held_in(Path(given).expanduser(), SOURCES.values())
    return next((source.tasks[0] for source in known), None)


def listings_in(located: Located, modality: Modality, form: Form, choices: Choices) -> list[Listing]:
    """Return one listing for a name. A folder may hold several of the known datasets."""
    assert located.path is not None
    path, name = located.path.resolve() if located.own_path else located.path, located.name
    known = [located.source] if located.source else []
    if located.own_path:
        known = list(_held_in(path, sources_of(modality.name)))
        name = path.name if path.is_dir() else path.parent.name if path.stem.lower() == "cases" else path.stem
    if known:
        return [_in_classes_of(modality, _at_rate(each, form).listing(path, modality.name)) for each in known]
    # A target's name is its split's too.
    name = own_name(name, (*SOURCES, "phantom", *SPLITS))
    if located.own_path and modality.name == "ecg" and _is_download(path) and ecg.holds_records(path):
        return [_in_classes_of(modality, replace(ecg.list_records(path, modality.name), name=name))]
    return [own.list_own(located, name, modality, choices)]


def _is_download(path: Path) -> bool:
    return path.is_dir() and not own.holds(path)


def _held_in(path: Path, sources: Iterable[DatasetSource]) -> Iterator[DatasetSource]:
    return (source for source in (sources if _is_download(path) else ()) if source.holds(path))


def _at_rate(source: DatasetSource, form: Form) -> DatasetSource:
    if source.list_cases is not ecg.list_ptbxl:
        return source
    return replace(source, list_cases=partial(ecg.list_ptbxl, rate_hz=form.rate_hz))


def _in_classes_of(modality: Modality, listed: Listing) -> Listing:
    return replace(listed, label_names=modality.classes, multilabel=modality.multilabel)
