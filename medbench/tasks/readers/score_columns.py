"""Which columns of a table hold a model's predictions: a score per class, one score, or predicted labels."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import comparable, numbered
from medbench.data.columns import (
    Column,
    headers_of,
    which,
    without_repeats,
)
from medbench.data.headers import NOT_PREDICTIONS, PREDICTIONS, SCORES, Role, Word
from medbench.errors import MedbenchError, listing
from medbench.io.table import plain

Reading = list[Column]
_ROUNDING = 0.0051  # of a probability with two decimals


def class_of(column: Column, classes: Collection[str]) -> str:
    """Return the class that a score column is for: one of these comparable names, or what its header leaves."""
    if (name := column.names_among(classes)) is not None:
        return name
    number = re.fullmatch(r"[^\W\d]+[\s_-]*(\d+)", column.subject)
    return number[1] if number and column.role not in SCORES else column.subject or column.header


def classes_named(columns: Iterable[Column], classes: Collection[str]) -> set[str]:
    """Return those of the comparable classes that some column's header names."""
    return {comparable(name) for column in columns if (name := column.names_among(classes))}


def names_of(reading: Reading, classes: Collection[str]) -> list[str]:
    """Return each column's class, where one that the truth lacks may stand in the same frame as the others."""
    names = [class_of(column, classes) for column in reading]
    # A number is a class's only among others in the same frame, as in out0 and out1.
    counts = Counter(map(_frame, reading, names))
    names = [
        column.header if name.isdigit() and name != column.subject and counts[_frame(column, name)] == 1 else name
        for column, name in zip(reading, names, strict=True)
    ]
    frames = {_frame(column, name) for column, name in zip(reading, names, strict=True) if comparable(name) in classes}
    if len(frames) == 1 and any(frame := frames.pop()):
        pattern = re.compile("(.+)".join(map(re.escape, frame)))
        names = [
            match[1] if (match := pattern.fullmatch(column.header)) else name
            for column, name in zip(reading, names, strict=True)
        ]
    return names if len(set(map(comparable, names))) == len(names) else headers_of(reading)


def _frame(column: Column, name: str) -> tuple[str, str]:
    """Return what stands before and after the class in a header."""
    before, _, after = column.header.rpartition(name)
    return before, after


def scores_in(reading: Reading) -> np.ndarray:
    """Return the scores as (cases, columns). Percentages, which a header or their sum shows, become probabilities."""
    scores = np.column_stack([column.table.numbers(column.header) for column in reading])
    said = all("%" in column.header or column.says(Word.PERCENT) for column in reading)
    said |= scores.max() > 50 and all(column.says(Word.SHARE) for column in reading)
    summed = len(reading) > 1 and np.allclose(scores.sum(axis=1), 100, atol=100 * _ROUNDING * len(reading))
    return scores / 100 if (said or summed) and scores.min() >= 0 and 1 < scores.max() <= 100 else scores


def _sums_to_one(reading: Reading) -> bool:
    if len(reading) < 2:
        return False
    sums = np.sum([column.values for column in reading], axis=0)
    sums = sums[np.isfinite(sums)]
    return any(np.allclose(sums / whole, 1, rtol=0, atol=_ROUNDING * len(reading)) for whole in (1, 100))


def families(columns: Sequence[Column], classes: Collection[str]) -> list[Reading]:
    """Group the columns that could each be a class's scores by the frame round the class, as in `prob_…`."""
    numeric = [column for column in columns if column.numeric and column.subject]
    named = {column: name for column in numeric if (name := column.names_among(classes)) is not None}
    # A header that only holds a class's name, as `true_mass` or `mass_size` does, is something else.
    named = {
        column: name for column, name in named.items() if column.role not in NOT_PREDICTIONS or name == column.header
    }
    frames = {_frame(column, name) for column, name in named.items()} - {("", "")}
    groups: dict[tuple[str, ...], Reading] = {}
    for column in numeric:
        fitting = [frame for frame in frames if column.header.startswith(frame[0]) and column.header.endswith(frame[1])]
        if column in named:
            frame = _frame(column, named[column])
        elif column.role in NOT_PREDICTIONS:
            continue
        else:
            frame = max(
                fitting, key=lambda frame: len("".join(frame)), default=_frame(column, class_of(column, classes))
            )
        if column in named or column.fractional or (column.shares and any(frame)):
            groups.setdefault(tuple(map(plain, frame)), []).append(column)
    once = len({comparable(name) for name in named.values()}) == len(named) and not numbered(named.values())
    mixed = [group for group in groups.values() if any(column in named for column in group)]
    if once and len(mixed) > 1:
        merged = [column for column in numeric if any(column in group for group in mixed)]
        return [merged, *(group for group in groups.values() if group not in mixed)]
    return list(groups.values())


def distinct_models(readings: list[Reading]) -> list[Reading]:
    """Drop the readings that only repeat another: its copy, its logits, or its decisions."""

    def repeats(reading: Reading, other: Reading) -> bool:
        if len(reading) != len(other) or not any(column.fractional for column in other):
            return False
        if not any(column.fractional for column in reading):
            return all(column.flags for column in reading) and len(reading) > 1
        logits = all(column.says(Word.LOGIT) for column in reading)
        same = {plain(column.subject) for column in reading} == {plain(column.subject) for column in other}
        if logits and same and all(column.shares for column in other):
            return True
        copied = all(np.array_equal(ours.numbers, theirs.numbers) for ours, theirs in zip(reading, other, strict=True))
        return copied and readings.index(other) < readings.index(reading)

    return [one for one in readings if not any(repeats(one, other) for other in readings if other is not one)]


def only(readings: list[Reading], what: str) -> Reading:
    if len(readings) > 1:
        shown = "; ".join(map(listing, readings))
        cause = f"{readings[0][0].source} has several {what} that could be the model's: {shown}."
        raise which(cause, "score_columns", readings)
    return readings[0]


def _class_scores(family: Reading, classes: Collection[str]) -> list[Reading]:
    """Return the ways in which a family of columns could be one model's score for each class."""
    names = dict(zip(family, names_of(family, classes), strict=True))
    named = [column for column in family if comparable(names[column]) in classes]
    family = [column for column in family if column in named or column.fractional or not column.numbers.any()]
    others = [column for column in family if column not in named]
    # One column may be a class that the truth lacks, or no class at all.
    trials = [family, named, *([*named, other] for other in others[:20])]
    trials += [[column for column in family if column is not other] for other in others[:20]]
    if summing := next(filter(_sums_to_one, trials), None):
        return [[column for column in family if column in summing]]
    if len(family) < 2 or (len(classes) <= 2 and len(named) < 2):
        return []
    if len(classes) <= 2 and numbered(names.values()) and all(column.shares for column in family):
        return []  # model_0 and model_1 are not two classes' probabilities
    if not others or all(names[column] != column.header for column in others):
        return [family]
    return [named, family] if len(named) >= len(classes) else [family] if len(family) >= len(classes) else []


def predicted_labels(columns: Sequence[Column], truth: Column) -> list[Column]:
    """Return the columns that could hold each case's predicted class, with those whose header says so first."""

    def could(column: Column) -> bool:
        if column.role in NOT_PREDICTIONS and column.header != truth.header:
            return False
        if (column.fractional and not truth.fractional) or column.prose or column.blanks.all():
            return False
        return says_predicted(column, truth) or column.coded_like(truth)

    return sorted(filter(could, columns), key=lambda column: column.role is not Role.PREDICTED)


def says_predicted(column: Column, truth: Column) -> bool:
    """Tell whether the header says that it holds predictions, as `label` does where the truth is in another column."""
    if column.role in PREDICTIONS:
        return True
    said = column.role in (Role.LABEL, Role.KIND) or column.header == truth.header
    return said and not np.array_equal(column.labels if not column.fractional else (), truth.labels)


def prediction_columns(columns: Sequence[Column], truth: Column, classes: Collection[str], binary: bool) -> Reading:
    """Return the model's columns for a truth with one label per case. If `binary`, a single score can serve."""
    open_columns = [column for column in columns if column.role not in NOT_PREDICTIONS or column.header == truth.header]
    fractional = [column for column in open_columns if column.fractional]
    readings = [reading for family in families(columns, classes) for reading in _class_scores(family, classes)]
    if _sums_to_one(fractional) and not any(map(_sums_to_one, readings)):
        readings = [fractional]
    labels = predicted_labels(columns, truth)
    if binary:
        readings += [[column] for column in _single_scores(open_columns, readings, labels, truth)]
    if readings:
        return only(distinct_models(readings), "scores")
    if labels:
        return only([[column] for column in _label_choices(labels, truth)], "columns of labels")
    if len(rest := open_columns or list(columns)) == 1 and columns[0].table is not truth.table:
        return rest
    if len(fractional) == 1:
        return fractional
    cause = f"{columns[0].source}: none of {listing(columns)} looks like scores or predicted labels."
    raise which(cause, "score_columns", [fractional] if fractional else rest[:10])


def _single_scores(columns: list[Column], sets: list[Reading], labels: list[Column], truth: Column) -> list[Column]:
    """Return the columns that could be one class's score, apart from those that a set of scores accounts for."""
    members = [column for reading in sets for column in reading]
    singles = [
        column
        for column in columns
        if column not in members
        and (column.fractional or (column.numeric and len(column.distinct) > 2 and column.role in PREDICTIONS))
    ]
    for reading in sets:
        scores = scores_in(reading)
        derived = [*scores.T, scores.max(axis=1)]
        singles = [
            column for column in singles if not any(np.allclose(column.values, one, atol=_ROUNDING) for one in derived)
        ]

    def said(column: Column) -> bool:
        return column.role is not Role.UNKNOWN or column.header == truth.header

    # Beside a column that is called a score, a measurement on another scale or a constant is none.
    if sets or any(map(said, singles)):
        return [column for column in singles if said(column) or (column.shares and np.ptp(column.numbers) > 0)]
    return singles


def _label_choices(labels: list[Column], truth: Column) -> list[Column]:
    said = [column for column in labels if column.role in PREDICTIONS]
    # Any yes-or-no property has the values 0 and 1, but other classes do not recur by chance.
    rivals = [column for column in labels if column not in said and not np.array_equal(column.labels, truth.labels)]
    named = said or [column for column in rivals if says_predicted(column, truth)]
    rivals = [
        column
        for column in rivals
        if column not in named and column.coded_like(truth) and (not column.flags or says_predicted(column, truth))
    ]
    found = [*named, *rivals] if named else labels
    # Of a name and a number for the same prediction, the one that is coded like the truth.
    found.sort(key=lambda column: not column.coded_like(truth))
    return without_repeats(found)


def chosen_columns(columns: Sequence[Column], options: Options) -> Reading:
    """Return the columns that the user named, or all of an array's, or else none."""
    table, by_header = columns[0].table, {column.header: column for column in columns}
    headers = [table.require((), "score", name) for name in options.score_columns or ()]
    if taken := [header for header in headers if header not in by_header]:
        raise MedbenchError(f"{table.source}: {taken[0]} is given as both the truth and the scores. Name another.")
    return [by_header[header] for header in dict.fromkeys(headers)] or ([] if table.named else list(columns))
