"""A truth with one label per case, against a score per class, one class's score, or predicted labels."""

from dataclasses import replace

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import comparable, numbered, refuse_strays, says_negative, says_positive
from medbench.data.columns import (
    Column,
    meaning_of,
    which,
)
from medbench.data.headers import SCORES, Role
from medbench.data.labels import MOST_CLASSES
from medbench.errors import MedbenchError, listing, option
from medbench.tasks.readers.binary import one_score
from medbench.tasks.readers.coding import match_classes
from medbench.tasks.readers.layout import Layout, Skip, is_highest
from medbench.tasks.readers.score_columns import (
    Reading,
    chosen_columns,
    names_of,
    predicted_labels,
    prediction_columns,
    says_predicted,
    scores_in,
)


def single_label(column: Column, columns: list[Column], options: Options) -> Layout:
    if len(column.distinct) > MOST_CLASSES:
        raise MedbenchError(
            f"{column.source}: {column} has {len(column.distinct)} values; the limit is {MOST_CLASSES} classes."
        )
    refuse_strays(column.distinct, column.source)
    truth = _without_gaps(column, columns, options)
    classes = {*truth.classes, *map(comparable, (*(options.classes or ()), *options.recoding))}
    binary = len(options.classes or truth.classes) <= 2 and not options.several_classes
    named = classes if not options.classes and not options.recode else _names_in_use(truth, columns, options)
    reading = chosen_columns(columns, options) or prediction_columns(columns, truth, named, binary)
    labels = [other for other in predicted_labels(columns, truth) if other not in reading]

    scores = [other for other in reading if not _holds_labels(other, truth, binary, options)]
    if (
        len(reading) == 2
        and len(scores) == 1
        and scores[0].fractional
        and not any(other.names_among(classes) for other in reading)
    ):
        (decided,) = (other for other in reading if other not in scores)  # with the confidence in it
        if binary:
            return one_score(truth, scores[0], [decided], options, confidence=True)
        return _predicted_labels(truth, decided, options)
    if len(reading) > 1:
        return _score_per_class(truth, reading, labels, classes, options)
    if not scores:
        return _predicted_labels(truth, reading[0], options)
    if not binary:
        raise MedbenchError(
            f"{reading[0].source} has one score column, and {truth.source} has the classes "
            f"{listing(options.classes or truth.names)}. Give one score per class."
        )
    return one_score(truth, reading[0], labels, options)


def _names_in_use(truth: Column, columns: list[Column], options: Options) -> set[str]:
    """Return the names that most headers bear: those given as classes, those that are recoded, or the truth's."""
    renamed, targets = (set(map(comparable, side)) for side in (options.recoding, options.recoding.values()))
    sets = [set(map(comparable, options.classes or ())), set(truth.classes) - targets | renamed, set(truth.classes)]
    return max(filter(None, sets), key=lambda names: sum(column.names_among(names) is not None for column in columns))


def _uncertain(truth: Column, predictions: list[Column], options: Options) -> np.ndarray:
    """Mark the rows with -1, unless that is a class: beside 1 alone, among several classes, or to the model."""
    minus = {"-1", "-1.0"} & set(truth.classes)
    if minus and options.uncertain is None:
        several = options.several_classes or options.classes
        predicted = any(
            column.names_among(minus) or (not column.fractional and minus & set(column.classes))
            for column in predictions
        )
        minus = set() if "0" not in truth.classes or several or predicted else minus
    return np.isin(truth.labels, list(minus)) if minus else np.zeros(len(truth.table), bool)


def _without_gaps(truth: Column, predictions: list[Column], options: Options) -> Column:
    """Replace blanks and -1 as the user says."""
    minus = _uncertain(truth, predictions, options)
    if not (truth.blanks.any() or minus.any()):
        return truth
    marks = set(truth.labels[minus])
    known = {key: name for key, name in truth.classes.items() if key not in marks}
    negative = [name for name in known.values() if says_negative(name, known.values() if len(known) == 2 else ())]
    meanings = {"negative": negative[0]} if len(negative) == 1 else {}
    if set(known) <= {"0", "1"}:
        meanings = {"negative": "0", "positive": "1"}
    elif len(known) == 1 and not negative:
        meanings = {"negative": f"not {next(iter(known.values()))}"}

    cells = truth.texts.copy()
    for gaps, name, given in ((truth.blanks, "blank", options.blank), (minus, "uncertain", options.uncertain)):
        if gaps.any():
            possible = [*(word for word in meanings if word != "positive" or name == "uncertain"), "skip"]
            if (meaning := meaning_of(truth, gaps, name, given, possible, option)) == "skip":
                raise Skip(gaps)
            cells[gaps] = meanings[meaning]
    return Column(replace(truth.table, columns={truth.header: cells}), truth.header)


def _holds_labels(column: Column, truth: Column, binary: bool, options: Options) -> bool:
    """Tell whether a column holds labels. Words do, and so do whole numbers that cannot be one class's score."""
    if column.fractional:
        return not binary and truth.fractional and column.coded_like(truth)
    if not column.numeric:
        return column.role not in SCORES or bool(set(column.classes) & set(truth.classes)) or bool(options.recode)
    if not binary:
        return True
    if len(column.classes) > 2 or column.names_among(set(truth.classes) - {"0", "1"}):
        return False
    if column.role in SCORES or not column.table.named:
        # Scores of 0 and 1 are still scores, but an array of them beside names is more probably labels.
        return not column.table.named and not truth.flags and (column.shares or column.coded_like(truth))
    return True


def _indices(column: Column, positions: dict[str, int]) -> np.ndarray:
    return np.array([positions[label] for label in column.labels], int)


def _predicted_labels(truth: Column, column: Column, options: Options) -> Layout:
    column.filled()
    sources = truth.source, column.source
    if len(column.classes) > min(MOST_CLASSES, max(3 * len(truth.classes), 10, len(options.classes or ()))):
        strange = ~np.isin(column.labels, list(truth.classes))
        if 2 * strange.sum() > len(strange) or len(column.classes) > MOST_CLASSES:
            column.refuse(strange, "Give a number, or one of the truth's classes.")
    refuse_strays(column.distinct, sources[1])
    if not options.recode:
        refuse_strays(column.distinct | truth.distinct, f"{sources[1]}, with {sources[0]},")
    true = list(truth.classes.values())
    if {*truth.classes, *column.classes} <= {"0", "1"}:
        true = ["0", "1"]
    coding = match_classes(true, column.names, sources, options, scored=False)
    scores = np.eye(len(coding.classes))[_indices(column, coding.predicted)]
    how = f"predicted labels in {column}"
    return Layout(coding.classes, _indices(truth, coding.true), scores, [truth], [column], how, decisions=True)


def _score_per_class(
    truth: Column, reading: Reading, labels: list[Column], classes: set[str], options: Options
) -> Layout:
    pred, scores = reading[0].table, scores_in(reading)
    names = names_of(reading, classes)
    labels = [column for column in labels if says_predicted(column, truth) and not column.blanks.any()]
    if not (options.classes or options.recode or set(truth.classes) <= set(map(comparable, names))):
        names = _names_from_labels(names, scores, truth, labels)
    coding = match_classes(list(truth.classes.values()), names, (truth.source, pred.source), options, scored=True)
    scores = scores[:, coding.order(reading, names)]
    indices = _indices(truth, coding.true)
    remedy = f"{pred.source} has scores for {listing(coding.classes, 20)} only. Give one column per class."
    truth.refuse(indices < 0, remedy)
    if len(reading) == 2 and scores.min() < -1e-6:
        scores = scores - scores[:, ::-1]  # a softmax of two logits depends on their difference alone
    layout = Layout(coding.classes, indices, scores, [truth], reading, f"scores in {listing(reading)}")
    known = coding.predicted | coding.true
    for column in (column for column in labels if set(column.classes) <= set(known)):
        if is_highest(scores, _indices(column, known)):
            layout.agreeing.append(column)
        elif column.role is Role.PREDICTED and not options.score_columns:
            cause = f"{pred.source}: {column} is not always the class with the highest score."
            raise which(cause, "score_columns", [reading, column])
    return layout


def _names_from_labels(names: list[str], scores: np.ndarray, truth: Column, labels: list[Column]) -> list[str]:
    """Return the truth's class for each score column where the table shows it, or else the columns' own names."""
    clear = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) == 1
    for column in labels:
        pairs = set(zip(scores.argmax(axis=1)[clear].tolist(), column.labels[clear], strict=True))
        found = dict(pairs)
        if len(pairs) == len(found) == len(names) == len(truth.classes) and set(found.values()) == set(truth.classes):
            return [truth.classes[found[at]] for at in range(len(names))]
    # With 0 and 1, names such as normal and pneumonia in that order leave one reading.
    if set(truth.classes) <= {"0", "1"} and len(names) == 2 and not numbered(names) and says_positive(names) == 1:
        return ["0", "1"]
    return names
