"""A folder of images described by a CSV: path, label, and optionally split and patient."""

from pathlib import Path

import numpy as np

from medbench import files
from medbench.data.case_tables import HEADERS, TABLE_SUFFIXES, filled_column, possible_paths, splits_column
from medbench.data.cases import DRAWN_SHARES, Dataset, Images, Split, Task, stratified_order
from medbench.data.labels import encode_labels
from medbench.data.pictures import decode_all
from medbench.errors import MedbenchError, listing
from medbench.io.table import Table
from medbench.io.table_files import read_table


def read_folder(path: Path, size: int, task: Task | None = None, *, training: bool = True) -> Dataset:
    """`path` is the CSV or its folder. Without `training`, cases that have no split are all test cases."""
    source = _table_in(path) if path.is_dir() else path
    table = read_table(source, HEADERS["path"])
    found = {role: table.find(spellings) for role, spellings in HEADERS.items()}
    names = table.texts(table.require(HEADERS["path"], "path"))
    pictures = _pictures(source, table, names)
    # Sorted, so that the order of the rows changes nothing.
    ids = np.array([name.replace("\\", "/").removeprefix("./") for name in names])
    order = np.argsort(ids, kind="stable")
    notes = table.unused(found.values())

    labels = _labels(table, found["label"], task)
    encoded = encode_labels({} if labels is None else {"all": labels[order]}, task, str(source))
    patients = filled_column(table, found["patient"])
    splits = splits_column(table, found["split"])
    content = files.fingerprint([files.checksum(pictures[row]) for row in order], size)
    cases = Split(
        Images.of(decode_all([pictures[row] for row in order], size, content)),
        encoded.labels.get("all"),
        ids[order],
        None if patients is None else patients[order],
    )
    assigned = np.full(len(cases), "train" if training else "test", "U5") if splits is None else splits[order]
    for split, share in DRAWN_SHARES.items():
        if training and split not in assigned and (split == "val" or splits is None):
            _hold_out(cases, len(encoded.classes), assigned, split, share)
            unit = "image, as no patient column was found" if patients is None else "patient"
            notes.append(f"The {split} split was drawn by medbench, by {unit}.")
    columns = [None if column is None else column.tolist() for column in (cases.ids, cases.labels, cases.patients)]
    return Dataset(
        source.resolve().parent.name,
        encoded.task,
        encoded.classes,
        cases.divided(assigned),
        files.fingerprint(content, columns, encoded.classes, assigned.tolist()),
        "user",
        notes=(*notes, *encoded.notes),
        files_checksum=content,
    )


def _table_in(folder: Path) -> Path:
    tables = sorted(
        path for path in folder.iterdir() if path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith(".")
    )
    if len(tables) != 1:
        found = f"several tables ({listing(table.name for table in tables)})" if tables else "no CSV file"
        raise MedbenchError(f"{folder} holds {found}. Set dataset to the path of a CSV with columns path and label.")
    return tables[0]


def _pictures(source: Path, table: Table, names: np.ndarray) -> list[Path]:
    first_lines: dict[Path, int] = {}
    missing = []
    for line, name in zip(table.lines, names.tolist(), strict=True):
        spellings = possible_paths(source.parent, name)
        picture = next((path.resolve() for path in spellings if len(path.name) < 256 and path.is_file()), None)
        if picture is None:
            missing.append(f"{name!r} (line {line})")
        elif first_lines.setdefault(picture, line) != line:
            raise MedbenchError(
                f"{source}: lines {first_lines[picture]} and {line} both name {name}. "
                'Give each image one row; join several labels with "|".'
            )
    if missing:
        raise MedbenchError(f"{source}: no image at {listing(missing)}. Paths are relative to {source.parent}.")
    return list(first_lines)


def _labels(table: Table, column: str | None, task: Task | None) -> np.ndarray | None:
    if column and any(cells := table.texts(column)) and (task == "multilabel" or any("|" in cell for cell in cells)):
        # Here an empty cell means no finding.
        return cells.astype(str)
    return filled_column(table, column)


def _hold_out(cases: Split, classes: int, assigned: np.ndarray, split: str, share: float) -> None:
    """Move a fixed, stratified share of the training patients to `split`."""
    rows = np.flatnonzero(assigned == "train")
    owners, owner_of = np.unique(cases.owners[rows], return_inverse=True)
    flags = np.zeros((len(owners), classes), bool)
    np.logical_or.at(flags, owner_of, cases.flags(classes)[rows])
    count = min(max(round(share * len(owners)), min(classes, len(owners) // 3)), len(owners) - 1)
    assigned[rows[np.isin(owner_of, stratified_order(flags)[: max(count, 0)])]] = split
