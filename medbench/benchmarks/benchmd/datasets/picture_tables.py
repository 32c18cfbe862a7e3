"""Joining a table of labels to the image files that are there."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from medbench.benchmarks.benchmd.datasets.modalities import MODALITIES
from medbench.benchmarks.benchmd.datasets.pictures import Style, read_picture
from medbench.data.classes import canonical
from medbench.data.faults import lost
from medbench.data.listing import Case, Listing
from medbench.data.unpacked import rivalry
from medbench.errors import MedbenchError
from medbench.io.table import Table


@dataclass(frozen=True)
class Excluded:
    """Left out by the protocol, and only counted. `reason` follows "Images left out"."""

    reason: str


@dataclass(frozen=True)
class Unknown:
    """Left out and named."""

    reason: str


Label = tuple[int, ...] | Excluded | Unknown


class Row(NamedTuple):
    name: str
    label: Label
    patient: str | None = None
    split: Literal["train", "val"] | None = None


def coded(table: Table, column: str, codes: Mapping[str, int | Excluded]) -> list[Label]:
    """Each row's class, by `codes` in lower case."""
    labels: list[Label] = []
    for row, cell in enumerate(table.texts(column)):
        code = codes.get(canonical(cell))
        if code is None:
            labels.append(Unknown(f"{column} is {cell!r} in {table.where(row)}"))
        else:
            labels.append(code if isinstance(code, Excluded) else (code,))
    return labels


def stated_splits(table: Table) -> list[Literal["train", "val"]]:
    training = {"train": True, "training": True, "validate": False, "test": False}
    cells = [cell.casefold() for cell in table.texts("split")]
    for row, cell in enumerate(cells):
        if cell not in training:
            raise MedbenchError(f"{table.where(row)}: the split is {cell!r}. Use {', '.join(training)}.")
    return ["train" if training[cell] else "val" for cell in cells]


def list_pictures(rows: Iterable[Row], found: dict[str, list[Path]], modality: str, style: Style) -> Listing:
    """`found` holds the files by name in lower case. A row with no file only makes the listing partial."""
    table: dict[str, Row] = {}
    for row in rows:
        key = row.name.casefold()
        if table.setdefault(key, row).label != row.label:
            table[key] = row._replace(label=Unknown("its rows in the table disagree"))
    listing = Listing(complete=sum(isinstance(row.label, tuple) for row in table.values()))
    excluded: Counter[str] = Counter()
    for key, paths in sorted(found.items()):
        row = table.get(key) or Row(key, Unknown("the table has no row for it"))
        if isinstance(row.label, Excluded):
            excluded[row.label.reason] += 1
        elif isinstance(row.label, Unknown):
            listing.faults.append(lost("no label", f"{paths[0]} has no label: {row.label.reason}."))
        elif fault := rivalry(paths):
            listing.faults.append(fault)
        else:
            flags = _flags(row.label, len(MODALITIES[modality].classes))
            case = Case(
                row.name, paths[0], classes=row.label, patient=row.patient, split=row.split, detail=(flags, style)
            )
            case.read = partial(read_picture, paths[0], style, flags)
            listing.cases.append(case)
    listing.notes += [f"Images left out {reason}: {count:,}." for reason, count in excluded.items()]
    return listing


@cache
def _flags(label: tuple[int, ...], classes: int) -> tuple[bool, ...]:
    return tuple(index in label for index in range(classes))
