"""Opening tables, and pairing two lists of ids. No id is ever dropped."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench.core.problem import Options
from medbench.data.classes import canonical
from medbench.data.headers import USUAL_HEADERS
from medbench.errors import MedbenchError, listing
from medbench.io import table_files
from medbench.io.table import FILE_ENDING, Table, plain

_NUMBERS = r"[-+\d.eE,\s]+?"
_PRINTED = re.compile(
    rf"(?:[\w.]*(?:[tT]ensor|array|float\d*|int\d*)\((?:shape=.*value= ?)?|(?=\[))\[*({_NUMBERS})\]*(?:, \w+=.*)?\)?"
)


def as_path(given: Any) -> Path | None:
    if not isinstance(given, str | os.PathLike):
        return None
    path = Path(given).expanduser()
    if not path.exists():
        raise MedbenchError(f"{path} does not exist. Check the path.")
    return path


def open_table(given: Any, role: str, options: Options, more_headers: Sequence[str] = ()) -> Table:
    if isinstance(given, Table):
        return given
    if path := as_path(given):
        if path.is_dir():
            raise MedbenchError(f"{path} is a folder, but this task needs a table. Give a file, or another task.")
        chosen = [options.id_column, options.label_column, options.patient_column, *(options.score_columns or ())]
        return table_files.read_table(path, {*USUAL_HEADERS, *more_headers, *map(plain, filter(None, chosen))})
    if isinstance(given, pd.DataFrame | pd.Series):
        return table_files.from_pandas(given, role)
    return table_files.from_columns(given, role) if isinstance(given, Mapping) else table_files.from_array(given, role)


def without_wrappers(table: Table) -> Table:
    """Unwrap numbers that Python printed, as `tensor(0.65)` or `[0.35 0.65]`, into columns of their own."""
    columns = {}
    for header, cells in table.columns.items():
        columns[header] = cells
        if cells.dtype != object or not _PRINTED.fullmatch(next(filter(None, cells), "")):
            continue
        rows = [match[1].replace(",", " ").split() if (match := _PRINTED.fullmatch(cell)) else [cell] for cell in cells]
        if len(widths := set(map(len, rows))) == 1 and (width := widths.pop()):
            del columns[header]
            names = [header] if width == 1 else [f"{header}_{at}" for at in range(width)]
            columns |= dict(zip(names, np.array(rows, object).T, strict=True))
    same = all(cells is table.columns.get(header) for header, cells in columns.items())
    return table if same else replace(table, columns=columns)


@dataclass(frozen=True)
class Ids:
    """One source's ids, and how to name the place of each."""

    values: Sequence[str]
    source: str
    table: Table | None = None

    @classmethod
    def of(cls, table: Table, header: str) -> "Ids":
        return cls(table.filled(header).tolist(), table.source, table)

    def name(self, at: int) -> str:
        return f"{self.values[at]!r}" + (f" ({self.table.unit} {self.table.lines[at]})" if self.table else "")

    def positions(self) -> dict[str, int]:
        first: dict[str, int] = {}
        for at, value in enumerate(self.values):
            if first.setdefault(value, at) != at:
                raise MedbenchError(
                    f"{self.source} repeats an id: {self.name(first[value])} and {self.name(at)}. Give each case once."
                )
        return first


def loose(value: str) -> str:
    """Return an id without what a spreadsheet or another tool may change: leading zeros, case, folders and ending."""
    return canonical(FILE_ENDING.sub("", value.removeprefix("'").replace("\\", "/").rpartition("/")[2]))


def case_order(ids: Sequence[str]) -> np.ndarray:
    """Order numbers by value and then the other ids, so that the order of a file's rows changes no interval."""
    keys = [(0, len(key), key, value) if (key := loose(value)).isdigit() else (1, 0, key, value) for value in ids]
    return np.array(sorted(range(len(ids)), key=keys.__getitem__), int)


def locate(wanted: Ids, among: Ids, problem: str, remedy: str) -> np.ndarray:
    """Return the position in `among` of each wanted id: as written, or else loosely where that is unambiguous."""
    exact = among.positions()
    found = [exact.get(value, -1) for value in wanted.values]
    if -1 in found:
        similar: dict[str, int] = {}
        for value, at in exact.items():
            key = loose(value)
            similar[key] = -1 if key in similar else at
        found = [
            similar.get(loose(value), -1) if at < 0 else at for value, at in zip(wanted.values, found, strict=True)
        ]
    if missing := [wanted.name(at) for at, position in enumerate(found) if position < 0]:
        raise MedbenchError(f"{wanted.source}: {listing(missing)} {problem} in {among.source}. {remedy}")
    return np.array(found, int)


def pair(truth: Ids, pred: Ids) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of each side, case by case."""
    partner = locate(truth, pred, "has no prediction", "Predict every case, or remove it from the truth.")
    back = locate(pred, truth, "has no truth", "Add its truth, or remove it from the predictions.")
    if len(clash := np.flatnonzero(back[partner] != np.arange(len(partner)))):
        raise MedbenchError(
            f"{truth.source}: {truth.name(clash[0])} matches another case's prediction. Spell ids alike."
        )
    if len(pred.values) > len(partner):
        spare = min(set(range(len(pred.values))) - set(partner.tolist()))
        raise MedbenchError(f"{pred.source}: {pred.name(spare)} repeats another id. Give each case once.")
    order = case_order(truth.values)
    return order, partner[order]
