"""A user's own cases, from a table with the columns file and label, and optionally patient and split."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from medbench.cohorts import ecg_records
from medbench.cohorts.base import Examples, Form, Item, Listing, Modality
from medbench.cohorts.nights import Convention, rate_of_night, read_night
from medbench.cohorts.pictures import Style, read_picture
from medbench.cohorts.volumes import files_of_volume, read_series, read_volume, shrunk, spans, windows
from medbench.data.case_tables import CASES_TABLE, HEADERS, filled_column, possible_paths, splits_column
from medbench.data.classes import canonical
from medbench.data.faults import Fault, Unusable
from medbench.data.labels import encode_labels
from medbench.errors import MedbenchError, listing
from medbench.io.images import is_dicom
from medbench.io.table import Table
from medbench.io.table_files import read_table

_FILE_HEADERS = ("file", *HEADERS["path"], "record")
_SLEEP = Convention({"w": 0, "wake": 0, "n1": 1, "n2": 2, "n3": 3, "rem": 4, "r": 4}, 125)
_NO_FINDING = ("", "none")
Flags = tuple[bool, ...]


def holds(folder: Path) -> bool:
    return _table_in(folder) is not None


def list_own(path: Path, modality: Modality, form: Form) -> Listing:
    """`path` is the table, or a folder that holds cases.csv."""
    if (source := _table_in(path) if path.is_dir() else path) is None:
        raise MedbenchError(f"{path} has no {CASES_TABLE}. Add one with the columns file and label.")
    sheet = read_table(source, dict.fromkeys((*_FILE_HEADERS, *HEADERS["label"])))
    if unlabelled := modality.name != "eeg" and sheet.find(HEADERS["label"]) is None:
        # For a checkpoint to predict. The stand-in class is never used.
        sheet = replace(sheet, columns=sheet.columns | {"label": np.full(len(sheet), modality.classes[0], object)})
    file_column, label_column = sheet.require(_FILE_HEADERS, "file"), sheet.require(HEADERS["label"], "label")
    patient_column, split_column = sheet.find(HEADERS["patient"]), sheet.find(HEADERS["split"])
    names = [name.replace("\\", "/").removeprefix("./").rstrip("/") for name in sheet.filled(file_column)]
    patients, splits = _patients_and_splits(sheet, patient_column, split_column)
    result = Listing(
        [], unlabelled=unlabelled, notes=sheet.unused((file_column, label_column, patient_column, split_column))
    )
    labels = [] if modality.name == "eeg" else _labels(sheet, label_column, modality, result)
    classes = result.classes or modality.classes
    multilabel = result.multilabel if result.classes else modality.multilabel
    first_rows: dict[Path, int] = {}
    # Sorted, so that the order of the rows changes nothing.
    for row in sorted(range(len(sheet)), key=names.__getitem__):
        cell = sheet.texts(label_column)[row]
        try:
            file = _located(source.parent, _header_name(names[row]) if modality.name == "ecg" else names[row])
            if (first := first_rows.setdefault(file.resolve(), row)) != row:
                raise MedbenchError(
                    f"{source}: lines {sheet.lines[first]} and {sheet.lines[row]} both name {names[row]}. "
                    'Give each file one row, and join several labels with "|".'
                )
            if modality.name == "eeg" and cell:
                item = _night(file, _located(source.parent, cell))
            elif labels and (flags := labels[row]) is not None:
                item = replace(_item(file, flags, modality), stratum="" if multilabel else classes[flags.index(True)])
            else:
                raise Unusable("no label", f"{file} has no usable label: it is {cell!r}.")
        except Unusable as error:
            result.faults.append(Fault(error.fault.kind, "case", f"{sheet.where(row)}: {error}"))
            continue
        result.items.append(replace(item, id=names[row], patient=patients[row], split=splits[row]))
    result.rate_hz = _rate_hz(result.items, modality)
    return result


def _table_in(folder: Path) -> Path | None:
    return next((path for path in sorted(folder.glob("[cC]*")) if path.name.lower() == CASES_TABLE), None)


def _patients_and_splits(
    sheet: Table, patient_column: str | None, split_column: str | None
) -> tuple[list[str | None], list[Literal["train", "val"] | None]]:
    patients, stated = filled_column(sheet, patient_column), splits_column(sheet, split_column)
    both = (
        ()
        if patients is None or stated is None
        else np.intersect1d(patients[stated == "train"], patients[stated != "train"])
    )
    if len(both):
        raise MedbenchError(
            f"{sheet.source} has patients in both training and validation: {listing(both)}. "
            "Give each one split, or remove the split column."
        )
    return (
        [None] * len(sheet) if patients is None else patients.tolist(),
        [None] * len(sheet) if stated is None else ["train" if split == "train" else "val" for split in stated],
    )


def _labels(sheet: Table, column: str, modality: Modality, result: Listing) -> list[Flags | None]:
    """Each row's flags, or None where it has no usable label. Sets the listing's classes if they are the user's."""
    cells = sheet.texts(column)
    unsure = sheet.blanks(column) & (cells != "")  # such as ? and NA, which never mean "no finding"
    names = [{canonical(name) for name in cell.split("|")} - set(_NO_FINDING) for cell in cells]
    used = set().union(*(each for each, skip in zip(names, unsure, strict=True) if not skip))
    known = [canonical(name) for name in modality.classes]
    if not any(cells[~unsure]):
        raise MedbenchError(f"{sheet.source}: the {column} column is empty. Name each case's class in it.")
    if used <= set(known):
        usable = ~unsure & (modality.multilabel or np.array([len(each) == 1 for each in names]))
        return [tuple(name in each for name in known) if ok else None for each, ok in zip(names, usable, strict=True)]

    joined = [
        len(parts := re.split("[,;+]", cell)) > 1 and set(map(canonical, parts)) <= {*known, *used} for cell in cells
    ]
    sheet.refuse(np.array(joined), column, 'Join several labels with "|".')
    says_none = any(canonical(cell) == "none" for cell in cells)
    multilabel = any("|" in cell for cell in cells) or (modality.multilabel and (says_none or len(used) == 1))
    if multilabel:
        cells = np.array(["|".join(name for name in cell.split("|") if canonical(name) != "none") for cell in cells])
    rows = np.flatnonzero(~unsure & (multilabel or cells != ""))
    encoded = encode_labels({"all": cells[rows].astype(str)}, "multilabel" if multilabel else None, sheet.source)
    if not multilabel and len(encoded.classes) < 2:
        raise MedbenchError(f"{sheet.source} has only the class {encoded.classes[0]!r}. Add cases of another.")
    result.classes, result.multilabel = encoded.classes, multilabel
    result.notes.append(
        f"The classes are the table's own, as {modality.name} has no {listing(map(repr, sorted(used - set(known))))}."
    )
    table = encoded.labels["all"] if multilabel else np.eye(len(encoded.classes))[encoded.labels["all"]]
    flags = dict(zip(rows.tolist(), map(tuple, table.astype(bool).tolist()), strict=True))
    return [flags.get(row) for row in range(len(sheet))]


def _header_name(record: str) -> str:
    return record if record.lower().endswith(".hea") else re.sub(r"(?i)\.(dat|mat)$", "", record) + ".hea"


def _located(folder: Path, name: str) -> Path:
    for path in possible_paths(folder, name):
        with suppress(OSError):
            if path.exists():
                return path
    raise Unusable("missing file", f"{folder / name} does not exist.")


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
