"""What users' tables of cases have in common, whatever the benchmark: their columns, splits and paths."""

import unicodedata
from pathlib import Path

import numpy as np

from medbench.data.cases import SPLITS
from medbench.errors import MedbenchError
from medbench.io.table import PATIENT_HEADERS, Table

CASES_TABLE = "cases.csv"
TABLE_SUFFIXES = (".csv", ".tsv")
HEADERS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "labels", "class", "target"),
    "split": ("split", "set", "subset"),
    "patient": PATIENT_HEADERS,
}
_SPLIT_NAMES = {
    **{split: split for split in SPLITS},
    **{"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"},
}


def filled_column(table: Table, column: str | None) -> np.ndarray | None:
    """A column that has a value in every row, or None if it has none at all."""
    return None if column is None or table.blanks(column).all() else table.filled(column).astype(str)


def splits_column(table: Table, column: str | None) -> np.ndarray | None:
    cells = filled_column(table, column)
    if cells is None:
        return None
    for row, cell in enumerate(cells.tolist()):
        if cell.casefold() not in _SPLIT_NAMES:
            raise MedbenchError(f"{table.where(row)}: the split is {cell!r}. Use train, val or test.")
    return np.array([_SPLIT_NAMES[cell.casefold()] for cell in cells], "U5")


def possible_paths(folder: Path, name: str) -> list[Path]:
    """Where a path in a table may lead. Windows writes backslashes, and macOS may store accented names decomposed."""
    return [folder / unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD")]
