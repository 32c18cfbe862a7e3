"""A user's own cases, from a table or a folder for each class, each with a function that reads it."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medbench import files
from medbench.benchmarks.benchmd.datasets import ecg_records
from medbench.benchmarks.benchmd.datasets.modalities import Modality
from medbench.benchmarks.benchmd.datasets.nights import Convention, rate_of_night, read_night
from medbench.benchmarks.benchmd.datasets.pictures import Style, read_picture
from medbench.benchmarks.benchmd.datasets.volumes import read_series, read_volume, shrunk, spans, windows
from medbench.data.cases import multi_hot_of
from medbench.data.choices import Choices
from medbench.data.classes import canonical, means_no_finding
from medbench.data.examples import Examples, Form
from medbench.data.faults import Unusable
from medbench.data.finding import Located
from medbench.data.identifying import identify
from medbench.data.labels import encode_listing
from medbench.data.listing import Case, Listing
from medbench.data.own import CASES_TABLE
from medbench.errors import MedbenchError, listing
from medbench.io.images import SUFFIXES, is_dicom
from medbench.io.volumes import files_of_volume

_SUFFIXES = {"ecg": (".hea",), "eeg": (".edf", ".rec")}
_SLEEP = Convention({"w": 0, "wake": 0, "n1": 1, "n2": 2, "n3": 3, "rem": 4, "r": 4}, 125)
Flags = tuple[bool, ...]


def holds(folder: Path) -> bool:
    return any(path.name.lower() == CASES_TABLE for path in folder.glob("[cC]*"))


def list_own(located: Located, name: str, modality: Modality, choices: Choices) -> Listing:
    """List the cases, each with a function that reads it or else a fault. Unlabelled data get no `label_names`."""
    sleep, suffixes = modality.name == "eeg", _SUFFIXES.get(modality.name, SUFFIXES)
    task = modality.name if located.plugin else "multilabel" if modality.multilabel else None
    found = located.listing(replace(choices, task=task), "hypnogram" if sleep else "label", suffixes)
    found.name = name
    found.cases.sort(key=lambda case: case.title)
    labels = _labels(found, modality, choices)
    readable = {}
    for case in found.cases:
        case.split = "val" if case.split == "test" else case.split
        try:
            readable[case.id] = _readable(case, labels.get(case.id), modality)
        except Unusable as error:
            case.fault = case.fault or error.fault._replace(message=f"{case.place or case.title}: {error}")
    _identify(found.cases, readable, modality, choices)
    for case in found.cases:
        if same := readable.get(case.id):
            case.image, case.channels, case.read, case.detail = same.image, same.channels, same.read, same.detail
            case.classes = tuple(np.flatnonzero(labels.get(case.id, ())).tolist())
    found.rate_hz = _rate_hz([case for case in found.cases if not case.fault], modality)
    return found


def _labels(found: Listing, modality: Modality, choices: Choices) -> dict[str, Flags]:
    """Return the flags of each case that has a usable label, and give the listing its classes."""
    known = [canonical(name) for name in modality.classes]
    if all(case.label is None for case in found.cases):
        # A night's labels are in its hypnogram. Other cases are for a checkpoint to predict, and any flags will do.
        found.label_names, found.multilabel = modality.classes if modality.name == "eeg" else (), modality.multilabel
        return {case.id: tuple(name == known[0] for name in known) for case in found.cases}
    cases = [case for case in found.cases if case.label is not None]
    cells = [case.label or "" for case in cases]
    names = [{canonical(name) for name in cell.split("|") if not means_no_finding(name)} for cell in cells]
    if (
        modality.multilabel
        and len(found.label_names) == 2
        and found.label_names[0] == f"no {found.label_names[1]}"
        and canonical(found.label_names[1]) in known
    ):
        names = [each - {canonical(found.label_names[0])} for each in names]  # one finding's own column of flags
    used = set().union(*names)
    if used <= set(known):
        found.label_names, found.multilabel = modality.classes, modality.multilabel
        usable = (
            (case, each) for case, each in zip(cases, names, strict=True) if modality.multilabel or len(each) == 1
        )
        return {case.id: tuple(name in each for name in known) for case, each in usable}
    for case, cell in zip(cases, cells, strict=True):
        if len(parts := re.split("[,;+]", cell)) > 1 and set(map(canonical, parts)) <= set(known):
            raise MedbenchError(f'{case.place}: the label is {cell!r}. Join several labels with "|".')
    if not found.label_names:
        says_none = any(cell and means_no_finding(cell) for cell in cells)
        found.multilabel = any("|" in cell for cell in cells) or (modality.multilabel and (says_none or len(used) == 1))
    cases = [case for case in cases if case.label or found.multilabel]
    encoded = encode_listing(found, cases, "multilabel" if found.multilabel else "multiclass", choices)
    if not found.multilabel and len(encoded.classes) < 2:
        raise MedbenchError(f"{found.name} has only the class {encoded.classes[0]!r}. Add cases of another.")
    found.label_names = encoded.classes
    strangers = listing(map(repr, sorted(used - set(known))))
    found.notes[:0] = [f"The classes are the table's own, as {modality.name} has no {strangers}.", *encoded.notes]
    flags = multi_hot_of(encoded.labels["all"], len(encoded.classes)).tolist()
    return {case.id: tuple(row) for case, row in zip(cases, flags, strict=True)}


def _identify(cases: list[Case], readable: dict[str, Case], modality: Modality, choices: Choices) -> None:
    if modality.name not in _SUFFIXES:
        identify(cases, choices)
        return
    for case in (case for case in cases if case.id in readable):
        # The samples alone, since a record's header holds its name.
        samples = readable[case.id].files[-1 if modality.name == "ecg" else 0]
        with suppress(MedbenchError):
            case.digest = int(files.checksum(samples)[:15], 16)


def _readable(case: Case, flags: Flags | None, modality: Modality) -> Case:
    path = case.image
    if modality.name == "ecg" and path.suffix.lower() != ".hea":
        path = Path(re.sub(r"(?i)\.(dat|mat)$", "", str(path)) + ".hea")
    for file in filter(None, (path, case.mask if modality.name == "eeg" else None)):
        if len(file.name) > 255 or not file.exists():
            raise Unusable("missing file", f"{file} does not exist.")
    if modality.name == "eeg" and case.mask:
        return Case.of("", (path, case.mask), read=partial(read_night, path, case.mask, _SLEEP), detail=_SLEEP)
    if flags is None:
        raise Unusable("no label", f"{path} has no usable label: it is {case.label or ''!r}.")
    if modality.name == "ecg":
        samples = (file for suffix in (".dat", ".mat") if (file := path.with_suffix(suffix)).is_file())
        return Case.of("", (path, *samples), read=partial(_read_record, path, flags), detail=flags)
    if modality.name != "ct":
        style = Style((0.5,) * modality.channels, (0.25,) * modality.channels)
        return Case("", path, read=partial(read_picture, path, style, flags), detail=(flags, style))
    if not path.is_dir():
        return Case.of("", files_of_volume(path), read=partial(_read_volume, path, flags), detail=flags)
    slices = tuple(
        file for file in sorted(path.glob("[!.]*")) if file.is_file() and file.name != "DICOMDIR" and is_dicom(file)
    )
    if not slices:
        raise Unusable("missing file", f"{path} holds no DICOM files. Name the folder that the slices are in.")
    return Case.of("", slices, read=partial(_read_slices, slices, flags), detail=flags)


def _rate_hz(readable: list[Case], modality: Modality) -> int:
    """That of the first readable signal. The others are named when they are read."""
    for case in readable if modality.name in ("ecg", "eeg") else ():
        with suppress(Unusable):
            return (
                ecg_records.rate_of(case.files[0]) if modality.name == "ecg" else rate_of_night(case.files[0], _SLEEP)
            )
    return 0


def _read_record(header: Path, flags: Flags, form: Form) -> Examples:
    return Examples(ecg_records.read_signal(header, form)[None].astype(np.float32), np.array([flags]))


def _read_volume(path: Path, flags: Flags, form: Form) -> Examples:
    return _labelled_alike(shrunk(read_volume(path), path, form), flags, form)


def _read_slices(paths: tuple[Path, ...], flags: Flags, form: Form) -> Examples:
    series = read_series(paths, form)
    return _labelled_alike(series.hounsfield, flags, form)._replace(faults=series.faults)


def _labelled_alike(hounsfield: np.ndarray, flags: Flags, form: Form) -> Examples:
    cuts = spans(len(hounsfield), form)
    return Examples(windows(hounsfield, cuts, form), np.array([flags] * len(cuts)))
