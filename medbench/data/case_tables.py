"""A user's table of cases, read in one way for every benchmark."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from medbench.data.choices import Choices
from medbench.data.classes import canonical, names_in, refuse_strays, says_negative
from medbench.data.columns import Column, flag_columns, meaning_of, one_spelling
from medbench.data.faults import SKIPPED_LABEL, Fault
from medbench.data.layouts import declared_classes
from medbench.data.listing import Case, Listing, split_named_in
from medbench.data.locating import Locator
from medbench.data.roles import SPLIT_NAMES, Roles, find_roles
from medbench.errors import MedbenchError, listing, parameter
from medbench.io.names import as_written, stem_of
from medbench.io.table import INDEX, Table


def described(
    found: Listing, table: Table, locator: Locator, choices: Choices, needs: str, *, labelled: bool
) -> Listing:
    """Add what the table says of each case. It lists the cases itself, unless `found` has their masks or boxes.

    Unless the task is `labelled`, labels only balance the splits, and no fault in them stops it.
    """
    roles = find_roles(table, locator, choices, needs=needs)
    cases = _entries(found, roles.image, locator)
    if roles.mask or not any(case.mask or case.boxes is not None for case in found.cases):
        classes = declared_classes(found.root) if needs == "region" else ()
        found = replace(found, cases=cases, classes=classes, faults=[], notes=[])
    elif unlisted := {case.id for case in found.cases} - {case.id for case in cases}:
        raise MedbenchError(f"{table.source} has no row for {listing(sorted(unlisted))}. Give every image one.")
    columns: dict[str, list[object]] = {}
    if patient := roles.patient:
        if not choices.patient_column:
            flag = parameter("patient_column", patient)
            patient.refuse(patient.blanks, f"Fill it in, or count each such case as a patient with {flag}.")
        columns["patient"] = np.where(patient.blanks, np.array(None), one_spelling(patient.texts)).tolist()
    if roles.split:
        names = [text.casefold() for text in roles.split.filled()]
        roles.split.refuse(~np.isin(names, list(SPLIT_NAMES)), "Use train, val or test.")
        columns["split"] = [SPLIT_NAMES[name] for name in names]
    elif not choices.seen and len({case.split for case in cases}) == 1:
        columns["split"] = [None] * len(cases)  # one folder that happens to be so named divides nothing
    if roles.spacing and needs == "region":
        columns["spacing_mm"] = table.numbers(roles.spacing.header).tolist()
        roles.spacing.refuse(roles.spacing.values <= 0, "Give a pixel's side in mm.")
    if roles.text:
        columns["text"] = np.where(roles.text.blanks, "", roles.text.texts).tolist()
    if roles.view:
        columns["channels"] = [(path or locator.folder / "(blank)",) for path in _paths(roles.view, locator)]
    if roles.mask:
        columns["mask"] = [*_paths(roles.mask, locator, mask=True)]
    if needs == "hypnogram":
        columns["mask"] = [*_paths(roles.labels[0], locator)]
    elif roles.labels:
        columns["label"] = [*_labels(found, cases, roles, choices, labelled)]
    if others := [header for header in table.columns if header not in {*roles.taken, INDEX}]:
        texts = (np.where(table.blanks(header), "", table.texts(header)).tolist() for header in others)
        columns["metadata"] = [dict(zip(others, row, strict=True)) for row in zip(*texts, strict=True)]
    for role, cells in columns.items():
        for case, cell in zip(cases, cells, strict=True):
            setattr(case, role, cell)
    uses = "; ".join(f"{role} from {listing(map(repr, headers), 30)}" for role, headers in roles.used.items())
    found.read = [" ".join([f"{Path(table.source).name}: {len(table):,} rows; {uses}.", *table.unused(roles.taken)])]
    return found


def _entries(found: Listing, files: Column, locator: Locator) -> list[Case]:
    table, by_image, cases = files.table, {case.image: case for case in found.cases}, []
    first_rows: dict[Path, int] = {}
    for row, name in enumerate(files.filled()):
        image = locator.find(name, table.where(row))
        if (first := first_rows.setdefault(image.resolve(), row)) != row:
            rows = f"{table.unit}s {table.lines[first]} and {table.lines[row]}"
            raise MedbenchError(
                f"{table.source}: {rows} both name {as_written(name)}. "
                'Give each file one row, and join several labels with "|".'
            )
        inside = image.relative_to(locator.folder) if image.is_relative_to(locator.folder) else Path()
        case = by_image.get(image) or Case(stem_of(as_written(name)), image, split=split_named_in(inside.parent))
        case.name, case.place = as_written(name), table.where(row)
        cases.append(case)
    if len({case.id for case in cases}) < len(cases):
        for case in cases:
            case.id = case.title
    return cases


def _paths(column: Column, locator: Locator, *, mask: bool = False) -> list[Path | None]:
    cells = enumerate(zip(column.texts, column.blanks, strict=True))
    return [None if blank else locator.find(name, column.table.where(row), mask=mask) for row, (name, blank) in cells]


def _labels(found: Listing, cases: list[Case], roles: Roles, choices: Choices, needed: bool) -> list[str | None]:
    """Return each case's classes joined by "|", or None where it has none that can be used."""
    first = roles.labels[0]
    # Among class numbers, -1 can only be a flag's "uncertain".
    values = set(first.values[~first.blanks])
    try:
        if roles.flagged or (-1 in values and values <= {-1, 0, 1}):
            cells, skipped = _flagged(found, roles.labels, choices)
        else:
            cells, skipped = _named(found, first, choices)
    except MedbenchError:
        if needed:
            raise
        roles.labels = ()
        return [None] * len(cases)
    for row in np.flatnonzero(skipped) if needed else ():
        cases[row].fault = Fault(SKIPPED_LABEL, "case", f"{first.table.where(row)} has a blank or uncertain label.")
    return [None if skip else cell for cell, skip in zip(cells, skipped, strict=True)]


def _flagged(found: Listing, columns: tuple[Column, ...], choices: Choices) -> tuple[list[str], np.ndarray]:
    flags, skipped = flag_columns(columns, choices.blank, choices.uncertain, parameter)
    names = [column.header.replace("|", "/") for column in columns]
    if len(names) == 1:
        found.label_names, found.multilabel = (f"no {names[0]}", names[0]), False
        return [found.label_names[flag] for flag in flags[:, 0]], skipped
    found.label_names, found.multilabel = tuple(names), bool((flags[~skipped].sum(axis=1) != 1).any())
    return ["|".join(name for name, flag in zip(names, row, strict=True) if flag) for row in flags], skipped


def _named(found: Listing, column: Column, choices: Choices) -> tuple[list[str], np.ndarray]:
    cells, blank = column.texts.copy(), column.blanks
    if all(cell[0] + cell[-1] == "[]" for cell in column.distinct):  # lists, as pandas writes them
        cells, found.multilabel = np.array(["|".join(names_in(cell, "|")) for cell in cells], object), True
    names = {name.strip() for cell in set(cells[~blank]) for name in cell.split("|")} - {""}
    refuse_strays(names, column.source)
    singles = set(map(canonical, names))
    column.refuse(np.isin(cells, [name for name in names if _joins(name, singles)]), 'Join several labels with "|".')
    found.multilabel = found.multilabel or any("|" in cell for cell in set(cells))
    if found.multilabel:
        blank = blank & (cells != "")  # an empty cell is a list of no classes
    if not blank.any():
        return cells.tolist(), blank
    negatives = [""] if found.multilabel else sorted(name for name in names if says_negative(name, names))
    negatives = negatives or ["0" if singles == {"1"} else f"no {name}" for name in names if len(singles) == 1]
    possible = ["negative", "skip"] if len(set(map(canonical, negatives))) == 1 else ["skip"]
    if meaning_of(column, blank, "blank", choices.blank, possible, parameter) == "negative":
        cells[blank] = negatives[0]
    return cells.tolist(), blank & (choices.blank == "skip")


def _joins(name: str, singles: set[str]) -> bool:
    """Tell whether the name is several of the other labels, with commas or spaces between."""
    parts, words = (set(map(canonical, re.split(mark, name))) for mark in ("[,;+] ?(?=.)", " "))
    whole = canonical(name)
    return not whole.isdigit() and (bool(parts & singles - {whole}) or (len(words) > 1 and words <= singles))
