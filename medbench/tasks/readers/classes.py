"""Finding the truth in a classification table: a label per case, a 0/1 column per class, or a list of classes."""

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import comparable, means_no_finding, names_in
from medbench.data.columns import (
    Column,
    alike,
    columns_of,
    headers_of,
    which,
    which_one,
    without_repeats,
)
from medbench.data.headers import LABELS, PREDICTIONS, Role
from medbench.errors import MedbenchError, listing
from medbench.io.table import INDEX, Table
from medbench.tasks.readers.id_columns import Joined, Key
from medbench.tasks.readers.layout import Layout, is_highest
from medbench.tasks.readers.multilabel import flag_names, from_flags, from_lists, holds_lists
from medbench.tasks.readers.score_columns import classes_named
from medbench.tasks.readers.single_label import single_label


def read_layout(joined: Joined, options: Options) -> Layout:
    one_table = joined.truth is joined.pred
    chosen = [joined.pred.require((), "score", name) for name in options.score_columns or ()]
    label = joined.truth.require((), "label", options.label_column) if options.label_column else None
    columns = _open_columns(joined.pred, joined.pred_id or (joined.truth_id if one_table else None), options)
    columns += [Column(joined.pred, header) for header in chosen if header not in headers_of(columns)]
    candidates = [column for column in columns if column.header not in chosen]
    if not one_table:
        candidates = _open_columns(joined.truth, joined.truth_id, options)

    rivals: list[Column] = []
    if label is not None:
        truth = Column(joined.truth, label)
    elif flags := _flag_columns(candidates, columns, options, one_table):
        return from_flags(flags, _predictions(columns, flags, joined.pred), options)
    else:
        truth, rivals = _label_column(candidates, columns, joined.truth, one_table)
    columns = _predictions(columns, [truth], joined.pred)
    if options.target.multilabel or holds_lists(truth, columns):
        return from_lists(truth, columns, options)
    try:
        layout = single_label(truth, columns, options)
    except MedbenchError:
        # What the other columns are depends on which is the truth, so that is asked first.
        if twins := _twins(truth, rivals):
            raise which_one([truth, *twins], "truth", "label_column") from None
        raise
    if label is None:
        _refuse_swapped(truth, rivals, layout)
    return layout


def _open_columns(table: Table, id_header: str | None, options: Options) -> list[Column]:
    """Return the columns that no option gives another role. A subgroup's stays if its header says it is the truth."""
    groups = {table.find((), name) for name in options.by}
    columns = columns_of(table, [INDEX, id_header, table.find((), options.patient_column)])
    return [column for column in columns if column.header not in groups or column.role in (Role.TRUE, Role.LABEL)]


def _predictions(columns: list[Column], truth: list[Column], table: Table) -> list[Column]:
    taken = headers_of(truth) if truth[0].table is table else []
    if not (rest := [column for column in columns if column.header not in taken]):
        raise MedbenchError(f"{table.source} has no score column. Add `score`, or one column per class.")
    return rest


def _flag_columns(candidates: list[Column], columns: list[Column], options: Options, one_table: bool) -> list[Column]:
    """Return the truth's column for each class, or none if it has one column of labels."""
    if candidates and not candidates[0].table.named:
        return candidates if len(candidates) > 1 or (options.target.multilabel and candidates[0].flags) else []
    predicted = PREDICTIONS if one_table else ()
    flags = [column for column in candidates if column.flags and column.subject and column.role not in predicted]
    labelled = any(
        column.role in LABELS and not column.fractional and not (column in flags or column.blanks.all())
        for column in candidates
    )
    others = [column for column in columns if column.numeric and column not in flags and column.role is not Role.TRUE]
    scores = [column for column in others if column.fractional and column.role is not Role.OTHER]
    names = set(map(comparable, flag_names(flags)))
    if len(classes_named(scores if labelled else others, names)) > 1:
        # A column with a wrong value in it is still that class's, and the value is named.
        named = {comparable(column.subject) for column in scores}
        broken = [column for column in candidates if column.numeric and not column.fractional and not one_table]
        return [
            column
            for column in candidates
            if column in flags or (column in broken and comparable(column.subject) in named)
        ]
    flags = [column for column in flags if column.role is not Role.OTHER]
    if labelled or not flags:
        return []
    several = len(scores) > 1 or (not columns[0].table.named and len(columns) > 1)
    return flags if options.target.multilabel or (len(flags) > 1 and several) else []


def _label_column(
    candidates: list[Column], columns: list[Column], table: Table, one_table: bool
) -> tuple[Column, list[Column]]:
    """Return the column of true labels, and its rivals, which must turn out to be predictions or neither."""
    if len(candidates) == 1 and not one_table:
        return candidates[0], []
    possible = [
        column
        for column in candidates
        if not column.blanks.all()
        and (not column.fractional or column.role is Role.TRUE or (column.role in LABELS and not one_table))
        and (column.role in LABELS or not (column.prose or Key(table, column.header).plausible))
        and not (one_table and column.role in PREDICTIONS)
    ]
    firm = [column for column in possible if column.role in (Role.TRUE, Role.LABEL)]
    echoed = [column for column in possible if _is_echoed(column, columns)]
    varied = [column for column in possible if len(column.classes) > 1 or column.blanks.any()]
    unnamed = [column for column in varied if column.role in (Role.KIND, Role.UNKNOWN)]
    if firm:
        sizes = {len(column.classes) for column in firm}
        kinds = [column for column in unnamed if column.role is Role.KIND and len(column.classes) in sizes]
        found = [*firm, *echoed, *kinds]
    else:
        found = echoed or unnamed or [column for column in possible if column.role is Role.KIND]
    if not found:
        cause = f"{table.source} has no label column{'. Give the labels with --truth' if one_table else ''}."
        if not varied:
            raise MedbenchError(f"{cause} If they are in {listing(candidates)}, use --label-column.")
        raise which(f"{cause} Other columns may hold them.", "label_column", varied)
    # Of a name and a number for the same label, the one that the predictions use.
    found.sort(
        key=lambda column: (column not in echoed, column.role is not Role.TRUE, column not in firm, not column.numeric)
    )
    found = without_repeats(found)
    true = [column for column in found if column.role is Role.TRUE]
    if one_table and len(true) == 1:
        return true[0], [column for column in found if column is not true[0]]
    if len(found) > 1:
        raise which_one(found, "truth", "label_column")
    rivals = [column for column in unnamed if not column.says_the_same(found[0])]
    return found[0], rivals if one_table else [] if found[0] in echoed else _twins(found[0], rivals)


def _twins(truth: Column, rivals: list[Column]) -> list[Column]:
    """Return the columns with the very same classes, unless the truth's header says that it is the truth."""
    return [column for column in rivals if truth.role is not Role.TRUE and set(column.classes) == set(truth.classes)]


def _is_echoed(column: Column, predictions: list[Column]) -> bool:
    """Tell whether the predictions name the column, or each of its classes. Numbers are no evidence of that."""
    others = [other for other in predictions if other is not column]
    scores = [other for other in others if other.fractional and other.role is not Role.OTHER]
    if column.flags and any(other.names_among({comparable(column.header)}) for other in scores):
        return True
    if column.numeric or len(column.classes) < 2:
        return False
    names = {name for cell in column.distinct for name in map(comparable, names_in(cell)) if not means_no_finding(name)}
    predicted = [other for other in others if other.role is Role.PREDICTED and not other.fractional]
    return names <= classes_named(scores, names) or any(set(other.classes) <= names for other in predicted)


def _refuse_swapped(truth: Column, rivals: list[Column], layout: Layout) -> None:
    """Refuse a column such as `label` that may hold a reader's labels, or the model's own, and not the truth."""
    predicted = [*layout.score_columns, *layout.agreeing]
    if truth.role is Role.TRUE:
        doubtful = [column for column in rivals if column not in predicted]
    else:
        negative, positive = (layout.scores[layout.labels == at, -1] for at in (0, 1))
        separated = len(layout.classes) == 2 and negative.max(initial=-np.inf) <= positive.min(initial=np.inf)
        perfect = separated or is_highest(layout.scores, layout.labels)
        beside = truth.table is layout.score_columns[0].table
        twins = [
            column
            for column in _twins(truth, rivals)
            # Any yes-or-no property, such as smoker, has the classes of a 0/1 label.
            if not (column.flags and truth.role is Role.LABEL)
            and not (beside and alike([column.labels, layout.scores.argmax(axis=1)]))
        ]
        doubtful = [column for column in rivals if perfect or column in (*layout.score_columns, *twins)]
        if perfect and truth.role is Role.UNKNOWN and beside and not doubtful:
            cause = f"{truth.source}: {truth} follows from the scores. Give --truth, unless it is the truth."
            raise which(cause, "label_column", [truth])
    if doubtful:
        raise which_one([truth, *doubtful], "truth", "label_column")
