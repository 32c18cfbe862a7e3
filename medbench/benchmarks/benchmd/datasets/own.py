"""A user's own cases, from a table or a folder for each class, as items to read."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medbench import files
from medbench.benchmarks.benchmd.datasets import ecg_records
from medbench.benchmarks.benchmd.datasets.base import Listing, Modality
from medbench.benchmarks.benchmd.datasets.nights import Convention, rate_of_night, read_night
from medbench.benchmarks.benchmd.datasets.pictures import Style, read_picture
from medbench.benchmarks.benchmd.datasets.splits import SHARES
from medbench.benchmarks.benchmd.datasets.volumes import read_series, read_volume, shrunk, spans, windows
from medbench.data import listing as listings
from medbench.data.cases import flags_of
from medbench.data.choices import Choices
from medbench.data.classes import canonical, means_no_finding
from medbench.data.examples import Examples, Form, Item
from medbench.data.faults import Unusable, in_split
from medbench.data.identifying import identify
from medbench.data.labels import encode_listing
from medbench.data.listing import Case
from medbench.data.own import CASES_TABLE, read_listing
from medbench.data.splitting import split_listing
from medbench.errors import MedbenchError, listing
from medbench.io.images import SUFFIXES, is_dicom
from medbench.io.volumes import files_of_volume

_SUFFIXES = {"ecg": (".hea",), "eeg": (".edf", ".rec")}
_SLEEP = Convention({"w": 0, "wake": 0, "n1": 1, "n2": 2, "n3": 3, "rem": 4, "r": 4}, 125)
Flags = tuple[bool, ...]


def holds(folder: Path) -> bool:
    return any(path.name.lower() == CASES_TABLE for path in folder.glob("[cC]*"))


def list_own(path: Path, name: str, modality: Modality, choices: Choices, *, source: bool) -> Listing:
    """Only a `source` is split."""
    sleep, suffixes = modality.name == "eeg", _SUFFIXES.get(modality.name, SUFFIXES)
    task = "multilabel" if modality.multilabel else None
    found = read_listing(path, choices, "hypnogram" if sleep else "label", task=task, suffixes=suffixes)
    found.name, entries = name, sorted(found.entries, key=lambda entry: entry.title)
    result = Listing([], unlabelled=not sleep and all(entry.label is None for entry in entries))
    labels = {} if sleep else _labels(found, modality, choices, result)
    classes, multilabel = (
        result.classes or modality.classes,
        result.multilabel if result.classes else modality.multilabel,
    )
    items, faults = {}, {}
    for entry in entries:
        try:
            items[entry.id] = _item_of(entry, labels.get(entry.id), modality)
        except Unusable as error:
            faults[entry.id] = error.fault._replace(message=f"{entry.place or entry.title}: {error}")
        entry.split = "val" if entry.split == "test" else entry.split
    stated = {entry.id: entry.split for entry in entries}
    _identify(entries, items, modality, choices)
    if source:
        split_listing(found, choices, SHARES)
    for entry in entries:
        if choices.seen and len(found.known) < len(entries):
            entry.split = "train" if entry.id in found.known and not choices.allow_leaks else "test"
        if fault := entry.fault or faults.get(entry.id):
            result.faults += in_split([fault], entry.split if source else name)
            continue
        stratum = "" if sleep or multilabel else classes[labels[entry.id].index(True)]
        details: dict[str, Any] = {"id": entry.title, "patient": entry.patient, "split": stated[entry.id]}
        result.items.append(replace(items[entry.id], **details, stratum=stratum))
        result.assigned[entry.title] = entry.split or "train"
    result.notes, result.details = [*result.notes, *found.notes], found.details
    result.rate_hz = _rate_hz(result.items, modality)
    return result


def _labels(found: listings.Listing, modality: Modality, choices: Choices, result: Listing) -> dict[str, Flags]:
    """The flags of each entry that has a usable label. Sets the result's classes if they are the user's."""
    known = [canonical(name) for name in modality.classes]
    if result.unlabelled:  # for a checkpoint to predict, and never used
        return {entry.id: tuple(name == known[0] for name in known) for entry in found.entries}
    entries = [entry for entry in found.entries if entry.label is not None]
    cells = [entry.label or "" for entry in entries]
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
        usable = (
            (entry, each) for entry, each in zip(entries, names, strict=True) if modality.multilabel or len(each) == 1
        )
        return {entry.id: tuple(name in each for name in known) for entry, each in usable}
    for entry, cell in zip(entries, cells, strict=True):
        if len(parts := re.split("[,;+]", cell)) > 1 and set(map(canonical, parts)) <= set(known):
            raise MedbenchError(f'{entry.place}: the label is {cell!r}. Join several labels with "|".')
    if not found.label_names:
        says_none = any(cell and means_no_finding(cell) for cell in cells)
        found.multilabel = any("|" in cell for cell in cells) or (modality.multilabel and (says_none or len(used) == 1))
    entries = [entry for entry in entries if entry.label or found.multilabel]
    encoded = encode_listing(found, entries, "multilabel" if found.multilabel else "multiclass", choices)
    if not found.multilabel and len(encoded.classes) < 2:
        raise MedbenchError(f"{found.name} has only the class {encoded.classes[0]!r}. Add cases of another.")
    result.classes, result.multilabel = encoded.classes, found.multilabel
    strangers = listing(map(repr, sorted(used - set(known))))
    result.notes += [f"The classes are the table's own, as {modality.name} has no {strangers}.", *encoded.notes]
    flags = flags_of(encoded.labels["all"], len(encoded.classes)).tolist()
    return {entry.id: tuple(row) for entry, row in zip(entries, flags, strict=True)}


def _identify(entries: list[Case], items: dict[str, Item], modality: Modality, choices: Choices) -> None:
    if modality.name not in _SUFFIXES:
        identify(entries, choices)
        return
    for entry in (entry for entry in entries if entry.id in items):
        # The samples alone, since a record's header holds its name.
        samples = items[entry.id].files[-1 if modality.name == "ecg" else 0]
        with suppress(MedbenchError):
            entry.digest = int(files.checksum(samples)[:15], 16)


def _item_of(entry: Case, flags: Flags | None, modality: Modality) -> Item:
    path = entry.image
    if modality.name == "ecg" and path.suffix.lower() != ".hea":
        path = Path(re.sub(r"(?i)\.(dat|mat)$", "", str(path)) + ".hea")
    for file in filter(None, (path, entry.mask if modality.name == "eeg" else None)):
        if len(file.name) > 255 or not file.exists():
            raise Unusable("missing file", f"{file} does not exist.")
    if modality.name == "eeg" and entry.mask:
        return _night(path, entry.mask)
    if flags is None:
        raise Unusable("no label", f"{path} has no usable label: it is {entry.label or ''!r}.")
    return _item(path, flags, modality)


def _night(edf: Path, hypnogram: Path) -> Item:
    return Item("", (edf, hypnogram), partial(read_night, edf, hypnogram, _SLEEP), _SLEEP)


def _item(path: Path, flags: Flags, modality: Modality) -> Item:
    if modality.name == "ecg":
        samples = (file for suffix in (".dat", ".mat") if (file := path.with_suffix(suffix)).is_file())
        return Item("", (path, *samples), partial(_read_record, path, flags), flags)
    if modality.name != "ct":
        style = Style((0.5,) * modality.channels, (0.25,) * modality.channels)
        return Item("", (path,), partial(read_picture, path, style, flags), (flags, style))
    if not path.is_dir():
        return Item("", files_of_volume(path), partial(_read_volume, path, flags), flags)
    slices = tuple(
        file for file in sorted(path.glob("[!.]*")) if file.is_file() and file.name != "DICOMDIR" and is_dicom(file)
    )
    if not slices:
        raise Unusable("missing file", f"{path} holds no DICOM files. Name the folder that the slices are in.")
    return Item("", slices, partial(_read_slices, slices, flags), flags)


def _rate_hz(items: list[Item], modality: Modality) -> int:
    """That of the first readable signal. The others are named when they are read."""
    for item in items if modality.name in ("ecg", "eeg") else ():
        with suppress(Unusable):
            return (
                ecg_records.rate_of(item.files[0]) if modality.name == "ecg" else rate_of_night(item.files[0], _SLEEP)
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
