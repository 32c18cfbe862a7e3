"""Joining the rows of a download's table to the files that are there."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np

from medbench.data.classes import canonical
from medbench.data.faults import Fault, lost
from medbench.data.unpacked import pictures_in, rivalry, stem
from medbench.io.table import TRUTH_VALUES, Table

Part = TypeVar("Part")


class Pictures:
    """The image files below a folder, by name in any case. Folders whose name matches `skipped` are passed over."""

    def __init__(self, folder: Path, skipped: str = "", name_of: Callable[[Path | str], str | None] = stem) -> None:
        self.folder, self.name_of, self.paths = folder, name_of, pictures_in(folder, skipped, name_of)
        self.claimed: set[Path] = set()

    def find(self, place: str, *names: str, kind: str = "image") -> tuple[Path, ...] | Fault:
        found = []
        for name in names:
            if not (paths := self.paths.get((self.name_of(name) or "").casefold())):
                return lost(f"missing {kind}", f"{place}: no {kind} {name} is in {self.folder}.")
            self.claimed.add(paths[0])
            if fault := rivalry(paths):
                return fault
            found.append(paths[0])
        return tuple(found)

    def unclaimed(self) -> list[Fault]:
        """For the images that no row has asked for."""
        others = (paths[0] for paths in self.paths.values() if paths[0] not in self.claimed)
        return [lost("no label", f"{path} has no row in the set's table.") for path in others]


def rows_by_image(table: Table, column: str) -> dict[str, list[int]]:
    """Under each image's name without its extension."""
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(table.filled(column)):
        rows.setdefault(stem(name), []).append(row)
    return rows


def parsed(table: Table, rows: Iterable[int], kind: str, parse: Callable[[int], Part]) -> list[Part] | Fault:
    """What `parse` makes of each row, or a fault that names the first at which it raises ValueError."""
    parts = []
    for row in rows:
        try:
            parts.append(parse(row))
        except ValueError as error:
            return lost(kind, f"{table.where(row)}: {error}.")
    return parts


def agreed(table: Table, rows: list[int], parse: Callable[[int], tuple[int, ...]]) -> tuple[int, ...] | Fault:
    """The label that all of an image's rows give."""
    labels = parsed(table, rows, "no label", parse)
    if not isinstance(labels, Fault) and len(set(labels)) > 1:
        return lost("no label", f"{table.where(rows[0])}: the image's {len(rows)} rows disagree about its label.")
    return labels if isinstance(labels, Fault) else labels[0]


def flag(table: Table, column: str, row: int) -> tuple[int]:
    cell = table.columns[column][row]
    if (value := TRUTH_VALUES.get(canonical(cell), canonical(cell))) not in ("0", "1"):
        raise ValueError(f"{column} is {cell!r}, and not 0 or 1")
    return (int(value),)


def texts_in(table: Table, column: str) -> np.ndarray:
    """With nothing in place of NaN, N/A and the like."""
    return np.where(table.blanks(column), "", table.texts(column))
