"""A user's table of cases, read in one way for every benchmark."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from medbench.data.choices import Choices
from medbench.data.classes import canonical, refuse_strays, says_negative
from medbench.data.columns import flag_columns, one_spelling
from medbench.data.faults import SKIPPED_LABEL, Fault
from medbench.data.layouts import declared_classes
from medbench.data.listing import Case, Listing, split_named_in
from medbench.data.locating import Locator
from medbench.data.roles import SPLIT_NAMES, Roles, find_roles
from medbench.errors import MedbenchError, ask, listing, parameter
from medbench.io.names import as_written, stem_of
from medbench.io.table import Table


def described(
    found: Listing, table: Table, locator: Locator, choices: Choices, needs: str, *, labelled: bool
) -> Listing:
    """Add what the table says of each case. It lists the cases itself, unless `found` has their masks or boxes.

    Unless the task is `labelled`, labels only balance the splits, and no fault in them stops it.
    """
    given, (table, roles) = table, find_roles(table, locator, choices, needs=needs)
    entries = _entries(found, table, roles, locator)
    if roles.mask or not any(entry.mask or entry.boxes is not None for entry in found.entries):
        classes = declared_classes(found.root) if needs == "region" else ()
        found = replace(found, entries=entries, classes=classes, faults=[], notes=[])
    elif unlisted := {entry.id for entry in found.entries} - {entry.id for entry in entries}:
        raise MedbenchError(f"{table.source} has no row for {listing(sorted(unlisted))}. Give every image one.")
    columns: dict[str, list[object]] = {}
    if roles.patient:
        blank = table.blanks(roles.patient)
        if not choices.patient_column:
            flag = parameter("patient_column", roles.patient)
            table.refuse(blank, roles.patient, f"Fill it in, or count each such case as a patient with {flag}.")
        columns["patient"] = [
            None if gap else name for name, gap in zip(one_spelling(table.texts(roles.patient)), blank, strict=True)
        ]
    if roles.split:
        names = [text.casefold() for text in table.filled(roles.split)]
        table.refuse(~np.isin(names, list(SPLIT_NAMES)), roles.split, "Use train, val or test.")
        columns["split"] = [SPLIT_NAMES[name] for name in names]
    elif not choices.seen and len({entry.split for entry in entries}) == 1:
        columns["split"] = [None] * len(entries)  # one folder that happens to be so named divides nothing
    if roles.spacing and needs == "region":
        table.refuse(table.numbers(roles.spacing) <= 0, roles.spacing, "Give a pixel's side in mm.")
        columns["spacing_mm"] = table.numbers(roles.spacing).tolist()
    if roles.text:
        columns["text"] = np.where(table.blanks(roles.text), "", table.texts(roles.text)).tolist()
    if roles.view:
        columns["channels"] = [(path or locator.folder / "(blank)",) for path in _paths(table, roles.view, locator)]
    if roles.mask:
        columns["mask"] = [*_paths(table, roles.mask, locator, mask=True)]
    if needs == "hypnogram":
        columns["mask"] = [*_paths(table, roles.labels[0], locator)]
    elif roles.labels:
        columns["label"] = [*_labels(found, entries, table, roles, choices, labelled)]
    for role, cells in columns.items():
        for entry, cell in zip(entries, cells, strict=True):
            setattr(entry, role, cell)
    uses = "; ".join(f"{role} from {listing(map(repr, headers), 30)}" for role, headers in roles.used.items())
    found.read = [" ".join([f"{Path(table.source).name}: {len(table):,} rows; {uses}.", *given.unused(roles.taken)])]
    return found


def _entries(found: Listing, table: Table, roles: Roles, locator: Locator) -> list[Case]:
    by_image, entries = {entry.image: entry for entry in found.entries}, []
    first_rows: dict[Path, int] = {}
    for row, name in enumerate(table.filled(roles.image)):
        image = locator.find(name, table.where(row))
        if (first := first_rows.setdefault(image.resolve(), row)) != row:
            rows = f"{table.unit}s {table.lines[first]} and {table.lines[row]}"
            raise MedbenchError(
                f"{table.source}: {rows} both name {as_written(name)}. "
                'Give each file one row, and join several labels with "|".'
            )
        inside = image.relative_to(locator.folder) if image.is_relative_to(locator.folder) else Path()
        entry = by_image.get(image) or Case(stem_of(as_written(name)), image, split=split_named_in(inside.parent))
        entry.name, entry.place = as_written(name), table.where(row)
        entries.append(entry)
    if len({entry.id for entry in entries}) < len(entries):
        for entry in entries:
            entry.id = entry.title
    return entries


def _paths(table: Table, header: str, locator: Locator, *, mask: bool = False) -> list[Path | None]:
    cells = enumerate(zip(table.texts(header), table.blanks(header), strict=True))
    return [None if blank else locator.find(name, table.where(row), mask=mask) for row, (name, blank) in cells]


def _labels(
    found: Listing, entries: list[Case], table: Table, roles: Roles, choices: Choices, needed: bool
) -> list[str | None]:
    """Each case's classes joined by "|", or None where it has none that can be used."""
    try:
        # Among class numbers, -1 can only be a flag's "uncertain".
        values = set(table.numbers_or_nan(roles.labels[0])[~table.blanks(roles.labels[0])])
        flagged = roles.flagged or (-1 in values and values <= {-1, 0, 1})
        cells, skipped = (_flagged if flagged else _named)(found, table, roles.labels, choices)
    except MedbenchError:
        if needed:
            raise
        roles.labels = ()
        return [None] * len(table)
    for row in np.flatnonzero(skipped) if needed else ():
        entries[row].fault = Fault(SKIPPED_LABEL, "case", f"{table.where(row)} has a blank or uncertain label.")
    return [None if skip else cell for cell, skip in zip(cells, skipped, strict=True)]


def _flagged(found: Listing, table: Table, headers: tuple[str, ...], choices: Choices) -> tuple[list[str], np.ndarray]:
    flags, skipped = flag_columns(table, headers, choices.blank, choices.uncertain, parameter)
    names = [header.replace("|", "/") for header in headers]
    if len(names) == 1:
        found.label_names, found.multilabel = (f"no {names[0]}", names[0]), False
        return [found.label_names[flag] for flag in flags[:, 0]], skipped
    found.label_names, found.multilabel = tuple(names), bool((flags[~skipped].sum(axis=1) != 1).any())
    return ["|".join(name for name, flag in zip(names, row, strict=True) if flag) for row in flags], skipped


def _named(found: Listing, table: Table, headers: tuple[str, ...], choices: Choices) -> tuple[list[str], np.ndarray]:
    (header,) = headers
    cells, blank = table.texts(header).copy(), table.blanks(header).copy()
    if all(cell[0] + cell[-1] == "[]" for cell in set(cells[~blank])):  # lists, as pandas writes them
        cells = np.array([re.sub(r"""['"]?, *['"]?""", "|", cell.strip("[]'\"")) for cell in cells], object)
        found.multilabel = True
    names = {name.strip() for cell in set(cells[~blank]) for name in cell.split("|")} - {""}
    refuse_strays(names, table.source)
    singles = set(map(canonical, names))
    table.refuse(
        np.isin(cells, [name for name in names if _joins(name, singles)]), header, 'Join several labels with "|".'
    )
    found.multilabel = found.multilabel or any("|" in cell for cell in set(cells))
    if found.multilabel:
        blank &= cells != ""  # a list of no classes
    if not blank.any():
        return cells.tolist(), blank
    negatives = [""] if found.multilabel else sorted(name for name in names if says_negative(name, names))
    negatives = negatives or ["0" if singles == {"1"} else f"no {name}" for name in names if len(singles) == 1]
    possible = ["negative", "skip"] if len(set(map(canonical, negatives))) == 1 else ["skip"]
    if choices.blank not in possible:
        lines = listing(np.sort(table.lines[blank]))
        cause = f"{table.source}: no {header} on {table.unit} {lines}. Fill it in, or say what a blank means."
        raise ask(cause, parameter, "blank", possible)
    if choices.blank == "negative":
        cells[blank] = negatives[0]
    return cells.tolist(), blank & (choices.blank == "skip")


def _joins(name: str, singles: set[str]) -> bool:
    """Whether the name is several of the other labels, with commas or spaces between."""
    parts, words = (set(map(canonical, re.split(mark, name))) for mark in ("[,;+] ?(?=.)", " "))
    whole = canonical(name)
    return not whole.isdigit() and (bool(parts & singles - {whole}) or (len(words) > 1 and words <= singles))
