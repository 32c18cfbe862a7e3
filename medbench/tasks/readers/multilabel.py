"""A truth with a 0/1 column per class or a list of classes, against a score per class or predicted lists."""

from collections.abc import Sequence

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import comparable, in_order, means_no_finding, names_in, numbered, refuse_strays
from medbench.data.columns import Column, flag_columns, headers_of, meaning_of, which
from medbench.data.headers import NOT_PREDICTIONS, SCORES, Role
from medbench.errors import MedbenchError, listing, option
from medbench.tasks.readers.coding import choices, match_classes, order_flags, recode_flags, recoded, repeated_class
from medbench.tasks.readers.layout import Layout, Skip
from medbench.tasks.readers.score_columns import (
    Reading,
    chosen_columns,
    classes_named,
    distinct_models,
    families,
    names_of,
    only,
    scores_in,
)


def flag_names(flags: Sequence[Column]) -> list[str]:
    return [
        column.subject if column.role in (Role.TRUE, Role.LABEL) and column.subject else column.header
        for column in flags
    ]


def _list_marks(column: Column, predictions: Sequence[Column]) -> str:
    """Return the marks between classes. A comma, semicolon or space is one if its parts are classes by themselves."""
    marks, scored = "|", {comparable(other.subject) for other in predictions if other.fractional}
    for mark in ";,":
        parts = {comparable(name) for cell in column.distinct if mark in cell for name in names_in(cell, mark)}
        whole = any(mark in other.header for other in predictions)
        if not column.numeric and not whole and (len(parts & {*column.classes, *scored}) > 1):
            marks += mark
    words = {comparable(word) for cell in column.distinct if " " in cell for word in cell.split()}
    return marks + " " if words and words <= {*column.classes, *scored} and marks == "|" else marks


def holds_lists(truth: Column, predictions: Sequence[Column]) -> bool:
    """Tell whether some case has several classes, or has none where every other label has a score."""
    if truth.numeric and truth.table.columns[truth.header].dtype != object:
        return False
    marks = _list_marks(truth, predictions)
    if any(names_in(cell, marks) != [cell] for cell in truth.distinct):
        return True
    scored = classes_named((column for column in predictions if column.fractional), truth.classes)
    unscored = set(truth.classes) - scored
    return len(scored) > 1 and bool(unscored) and all(map(means_no_finding, unscored))


def _score_columns(columns: list[Column], classes: set[str], options: Options) -> Reading:
    if chosen := chosen_columns(columns, options):
        return chosen
    groups = families(columns, classes)
    counts = [sum(comparable(name) in classes for name in names_of(group, classes)) for group in groups]
    named = [group for group, count in zip(groups, counts, strict=True) if count and 2 * count > max(counts)]
    reading = only(distinct_models(named), "scores") if named else []
    if named and max(counts) == len(classes):
        return reading
    # A class without a column of its name may be among the other scores.
    loose = [column for column in columns if column.fractional and column.role not in NOT_PREDICTIONS]
    others = [column for column in loose if not any(column in group for group in named)]
    return [*reading, *others] or max(groups, key=len, default=[])


def from_flags(flags: list[Column], columns: list[Column], options: Options) -> Layout:
    truth, pred = flags[0].table, columns[0].table
    by_name = dict(zip(map(comparable, flag_names(flags)), flags, strict=True))
    reading = _score_columns(columns, set(by_name), options)
    if not reading:
        raise MedbenchError(f"{pred.source} has no scores for {listing(flags)}. Give a column per class.")
    own = names_of(reading, by_name)
    names = recoded(own, options, pred.source)
    if options.classes:
        coding = match_classes([], own, (truth.source, pred.source), options, scored=True)
        reading = [reading[at] for at in coding.order(reading, own)]
        names = coding.classes
    matched = all(comparable(name) in by_name for name in names)
    if matched and (truth.named or pred.named or len(flags) == len(reading)):
        chosen = [by_name[comparable(name)] for name in names]
    elif len(flags) == len(reading) and (not truth.named or not pred.named or (options.classes and numbered(by_name))):
        # An array's columns have nothing but their order.
        chosen = [by_name[name] for name in in_order(by_name)] if numbered(by_name) else flags
        names = names if pred.named or options.classes else flag_names(chosen)
    else:
        raise _unmatched(flags, reading, names)
    unscored = [column for column in flags if column not in chosen and column.role is not Role.OTHER]
    if any(not means_no_finding(column.header) for column in unscored) and not options.score_columns:
        cause = (
            f"{pred.source} has no scores for {listing(unscored)}, which {truth.source} flags. Add them, "
            "or name the classes to score."
        )
        raise which(cause, "score_columns", [reading])
    if len(set(chosen)) < len(chosen):
        raise repeated_class(reading)
    labels, skipped = flag_columns(chosen, options.blank, options.uncertain, option)
    if skipped.any():
        raise Skip(skipped)
    if options.task and not options.target.multilabel:
        remedy = f"A {options.task} task has one flag per case. Try multilabel."
        truth.refuse(labels.sum(axis=1) != 1, chosen[0].header, remedy)
    one_hot = not options.target.multilabel and len(chosen) > 1 and (labels.sum(axis=1) == 1).all()
    return _layout(names, labels.argmax(axis=1) if one_hot else labels, chosen, reading)


def _layout(classes: list[str], labels: np.ndarray, truth: list[Column], reading: Reading) -> Layout:
    decisions = all(column.table.named and column.flags and column.role not in SCORES for column in reading)
    how = f"{'predicted flags' if decisions else 'scores'} in {listing(reading)}"
    return Layout(classes, labels, scores_in(reading), truth, reading, how, decisions)


def _unmatched(flags: list[Column], reading: Reading, names: list[str]) -> MedbenchError:
    true = {comparable(name): name for name in flag_names(flags)}
    strangers = [name for name in names if comparable(name) not in true]
    unscored = [name for key, name in true.items() if key not in map(comparable, names)]
    shared = [column for column, name in zip(reading, names, strict=True) if comparable(name) in true]
    answers = [option("score_columns", ",".join(headers_of(shared)))] if shared and strangers else []
    if strangers and len(strangers) <= len(unscored):
        in_turn = numbered(strangers) and len(strangers) == len(true)
        answers += order_flags(unscored) if in_turn else recode_flags(strangers, unscored)
    elif strangers and unscored and len(unscored) == 1:
        kept = headers_of(shared)
        answers += [
            f"{option('score_columns', ','.join([*kept, column.header]))} {recode_flags([name], unscored)[0]}"
            for column, name in zip(reading, names, strict=True)
            if name in strangers
        ]
    if not shared and flags[0].table.named:
        answers += [option("label_column", column.header) for column in flags[:5]]
    cause = (
        f"{flags[0].source} has {len(flags)} label columns ({listing(true.values())}) and "
        f"{reading[0].source} has {len(reading)} score columns ({listing(reading)}). "
        "Give one of each per class, named alike."
    )
    return choices(cause, answers) if answers else MedbenchError(cause)


def _lists(column: Column, marks: str) -> tuple[list[set[str]], dict[str, str]]:
    """Return each case's comparable classes, and how each class is spelt."""
    cells = {cell: names_in(cell, marks) for cell in sorted(column.distinct, reverse=True)}
    refuse_strays((name for names in cells.values() for name in names), column.source)
    keys = {cell: set(map(comparable, names)) for cell, names in cells.items()}
    spelt = {comparable(name): name for names in cells.values() for name in names}
    return [keys.get(cell, set()) for cell in column.texts], spelt


def from_lists(truth: Column, columns: list[Column], options: Options) -> Layout:
    marks = _list_marks(truth, columns)
    lists, spelt = _lists(truth, marks)
    findings = {key: name for key, name in spelt.items() if not means_no_finding(name)}
    # An empty cell is an empty list, unless the column has a word for that.
    unknown = truth.blanks & ((truth.texts != "") | (len(findings) < len(spelt)))
    if options.blank == "skip" and truth.blanks.any():
        raise Skip(truth.blanks)
    if unknown.any():
        meaning_of(truth, unknown, "blank", options.blank, ["negative", "skip"], option)

    sources = truth.source, columns[0].source
    reading = _score_columns(columns, set(findings), options)
    if not reading or not any(column.numeric for column in reading):
        return _predicted_lists(truth, lists, findings, reading or columns, marks, options)
    names = names_of(reading, findings)
    coding = match_classes(list(findings.values()), names, sources, options, scored=True)
    unscored = {key for key, at in coding.true.items() if at < 0}
    remedy = f"{sources[1]} has scores for {listing(names, 20)} only. Give one column per class."
    if not options.score_columns or len(unscored) == len(findings):
        truth.refuse(np.array([bool(keys & unscored) for keys in lists]), remedy)
    absent = [
        column
        for column, name in zip(reading, names, strict=True)
        if name == column.header
        and coding.predicted[comparable(name)] not in coding.true.values()
        and not means_no_finding(name)
    ]
    if absent and columns[0].table.named and not (options.score_columns or options.classes):
        readings = [reading, [column for column in reading if column not in absent]]
        cause = f"No case in {sources[0]} has {listing(absent)}, which may be classes or other numbers."
        raise which(cause, "score_columns", readings)
    labels = _flags(lists, coding.true, len(coding.classes))
    labels[:, list(map(means_no_finding, coding.classes))] = ~labels.any(axis=1, keepdims=True)
    return _layout(coding.classes, labels, [truth], [reading[at] for at in coding.order(reading, names)])


def _predicted_lists(
    truth: Column, lists: list[set[str]], findings: dict[str, str], columns: list[Column], marks: str, options: Options
) -> Layout:
    texts = [column for column in columns if not column.numeric and column.role not in NOT_PREDICTIONS]
    said = [column for column in texts if column.role is Role.PREDICTED]
    if not texts:
        raise MedbenchError(f"{columns[0].source} has no scores for {listing(findings.values())}. Add them.")
    (column,) = only([[column] for column in said or texts], "columns of labels")
    predicted, spelt = _lists(column, marks + _list_marks(column, ()))
    names = [name for name in spelt.values() if not means_no_finding(name)]
    coding = match_classes(list(findings.values()), names, (truth.source, column.source), options, scored=False)
    labels, scores = (
        _flags(*side, len(coding.classes)) for side in ((lists, coding.true), (predicted, coding.predicted))
    )
    how = f"predicted labels in {column}"
    return Layout(coding.classes, labels, scores.astype(float), [truth], [column], how, decisions=True)


def _flags(lists: list[set[str]], positions: dict[str, int], classes: int) -> np.ndarray:
    flags = np.zeros((len(lists), classes), int)
    for row, keys in zip(flags, lists, strict=True):
        row[[positions[key] for key in keys if positions.get(key, -1) >= 0]] = 1
    return flags
