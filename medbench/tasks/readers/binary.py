"""Two classes and one score: which class the score is for, and what predicted labels beside it show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import comparable, positive_class, says_negative, says_positive
from medbench.data.columns import (
    Column,
    which,
)
from medbench.data.headers import SCORES, Role, Word
from medbench.errors import MedbenchError, ask, listing, option
from medbench.tasks.readers.coding import match_classes, recoded
from medbench.tasks.readers.layout import Layout
from medbench.tasks.readers.score_columns import class_of, says_predicted, scores_in

_FEWEST_TO_DOUBT = 8


class _Scores(NamedTuple):
    values: np.ndarray
    owner: int | None  # the class that they are for, if the table shows it
    columns: list[Column]
    threshold: float | None = None
    agreeing: tuple[Column, ...] = ()


def positive_of(classes: Sequence[str], truth: Column, labels: np.ndarray, options: Options) -> int:
    """Return the class that the user chose or the names imply. Where `classes` renames 0 and 1, it is still 1."""
    own = dict(zip(truth.labels[first := np.unique(labels, return_index=True)[1]], labels[first].tolist(), strict=True))
    if options.positive is not None:
        renamed = comparable(options.positive) not in map(comparable, classes) and comparable(options.positive) in own
        return own[comparable(options.positive)] if renamed else positive_class(classes, options.positive, option)
    if set(own) == {"0", "1"} and says_positive(classes) is None:
        return own["1"]
    return positive_class(classes, None, option)


def one_score(
    truth: Column, column: Column, decided: list[Column], options: Options, confidence: bool = False
) -> Layout:
    """Read a binary score. `decided` may hold predicted labels, and with `confidence` the score is theirs."""
    scores, sources = scores_in([column])[:, 0], (truth.source, column.source)
    true = ["0", "1"] if set(truth.classes) <= {"0", "1"} else truth.names
    if len(true) == 1 and not options.classes:
        others = [name for other in decided for name in other.classes.values()]
        others = [name for name in (options.positive, *others) if name and comparable(name) not in truth.classes]
        true.append(others[0] if others else f"not {true[0]}")
    coding = match_classes(true, [], sources, options, scored=False)
    classes, labels = coding.classes, np.array([coding.true[label] for label in truth.labels])
    if len(classes) != 2:
        raise MedbenchError(f"classes has {len(classes)} name, and one score needs two. Give both.")
    known = coding.true | {comparable(name): at for at, name in enumerate(classes)}

    named = _named_class(column, known, options)
    found = _with_labels(_Scores(scores, named, [column]), truth, decided, known, options, confidence)
    positive = positive_of(classes, truth, labels, options) if named is None or options.positive else named
    scores, threshold, how = found.values, found.threshold, f"scores in {column}"
    if found.owner is None:
        _refuse_unclear_owner(column, truth, classes, known, positive, options)
    elif found.owner != positive:
        scores, threshold = 1 - scores, None if threshold is None else 1 - threshold
        how += f", which are {classes[found.owner]}'s"
    if len(found.columns) > 1:
        how = f"predicted labels in {found.columns[0]}, with the confidence in them in {column}"
    return Layout(
        [classes[1 - positive], classes[positive]],
        (labels == positive).astype(int),
        np.column_stack([1 - scores, scores]),
        [truth],
        found.columns,
        how,
        ordered=True,
        threshold=threshold,
        agreeing=list(found.agreeing),
    )


def _with_labels(
    found: _Scores, truth: Column, decided: list[Column], known: dict[str, int], options: Options, confidence: bool
) -> _Scores:
    """Apply what predicted labels show: that the scores are the confidence in them, or which class's they are."""
    (column,), scores = found.columns, found.values
    possible = found.owner is None and _could_be_confidence(scores)
    said = [other for other in decided if other.role is Role.PREDICTED]
    rivals = not all(map(Column.says_the_same, said, said[1:]))
    if possible and not options.score_columns:
        _refuse_unclear_confidence(column, decided, said if rivals else [])
    doubtful = confidence or (possible and not rivals)
    for other in decided:
        if (predicted := _predicted(other, truth, known, options, needed=doubtful)) is None:
            if other in said and len(other.classes) > 2 and set(other.classes) & set(known):
                _refuse_two_models(column, other, truth, options)
            continue
        highest = _highest_class(scores, predicted)
        if doubtful and _is_confidence(column, other, truth, predicted, highest, options, confidence):
            shares = scores / 100 if scores.max() > 1 else scores
            # A confidence of exactly one half must still decide for its class.
            shares = np.where(shares == 0.5, np.nextafter(0.5, 1), shares)
            return _Scores(np.where(predicted == 1, shares, 1 - shares), 1, [other, column])
        if highest is not None and says_predicted(other, truth) and found.owner in (None, highest):
            found = _Scores(scores, highest, [column], _cut(scores, predicted == highest), (other,))
        elif len(set(predicted)) > 1 and (highest is None or says_predicted(other, truth)):
            _refuse_two_models(column, other, truth, options)
    return found


def _refuse_unclear_confidence(column: Column, decided: list[Column], rivals: list[Column]) -> None:
    """Refuse scores that may be the confidence in one of several columns of labels, or in one that was left out."""
    cause = f"{column.source}: {column} is never under one half, as the confidence in a predicted class is."
    if rivals:
        cause += f" It may go with any of {listing(rivals)}, or with none."
        raise which(cause, "score_columns", [*([other, column] for other in rivals), column])
    if not decided and column.role is Role.CONFIDENCE and len(column.table) >= _FEWEST_TO_DOUBT:
        cause += " Add a column with that class, unless it is the positive class's probability."
        raise which(cause, "score_columns", [column])


def _named_class(column: Column, known: dict[str, int], options: Options) -> int | None:
    """Return the class that the score column is named after."""
    if not column.table.named:
        return None
    (name,) = recoded([class_of(column, {*known, *map(comparable, options.recoding)})], options, column.source)
    counted = (
        name.isdigit() and column.header != name and not (column.says(Word.BEFORE_CLASS) and column.subject == name)
    )
    return None if counted else known.get(comparable(name))


def _refuse_unclear_owner(
    column: Column, truth: Column, classes: list[str], known: dict[str, int], positive: int, options: Options
) -> None:
    """Refuse a score that names no class, if its header or the truth's numbers suggest that it is the negative's."""
    negative = column.table.named and column.subject and says_negative(column.subject, classes)
    reversed_numbers = truth.flags and known.get("1", positive) != positive
    if options.positive is None and (negative or reversed_numbers):
        cause = f"{column.source}: {column} may be the score of {classes[0]!r} or of {classes[1]!r}."
        raise ask(f"{cause} That class is taken as positive.", option, "positive", classes)


def _could_be_confidence(scores: np.ndarray) -> bool:
    return bool(0.5 <= scores.min() <= scores.max() <= 1 or 50 <= scores.min() <= scores.max() <= 100)


def _predicted(
    column: Column, truth: Column, known: dict[str, int], options: Options, needed: bool
) -> np.ndarray | None:
    """Return each case's predicted class. Labels that are coded differently are refused only if they are `needed`."""
    names = column.names
    if column.blanks.any() or len(names) > 2:
        if needed and column.role is Role.PREDICTED:
            column.filled()
            raise MedbenchError(f"{column.source}: {column} has {len(names)} classes, not two. Correct it.")
        return None
    renamed = dict(zip(map(comparable, names), map(comparable, recoded(names, options, column.source)), strict=True))
    if set(renamed.values()) <= set(known):
        return np.array([known[renamed[label]] for label in column.labels])
    if not needed or column.role in SCORES:
        return None
    sources = truth.source, column.source
    coding = match_classes(truth.names, names, sources, options, scored=False)
    return np.array([coding.predicted[label] for label in column.labels]) if len(coding.classes) == 2 else None


def _highest_class(scores: np.ndarray, predicted: np.ndarray) -> int | None:
    """Return the class that is predicted above some threshold, if the labels follow from the scores in that way."""
    if len(set(predicted)) < 2 or not np.ptp(scores):
        return None
    return next((at for at in (1, 0) if scores[predicted != at].max() <= scores[predicted == at].min()), None)


def _cut(scores: np.ndarray, above: np.ndarray) -> float | None:
    """Return the threshold that gives the predicted labels, unless the usual one does."""
    low, high = scores[~above].max(), scores[above].min()
    return None if low <= 0.5 < high or low == high == 0.5 else float(low + high) / 2


def _is_confidence(
    column: Column,
    other: Column,
    truth: Column,
    predicted: np.ndarray,
    highest: int | None,
    options: Options,
    said: bool,
) -> bool:
    """Tell whether scores that are never under one half are the confidence in the predicted class, or else ask."""
    both = len(set(predicted)) > 1
    if said or (says_predicted(other, truth) and both and highest is None):
        return True
    if options.score_columns:
        return False
    positive = says_positive(truth.names) if len(truth.classes) == 2 else None
    if not both and predicted[0] == positive and options.positive is None:
        return False  # both readings give the same scores
    cause = (
        f"{column.source}: {column} is never under one half. It may be the confidence in the class "
        f"that {other} predicts, or the positive class's probability."
    )
    raise which(cause, "score_columns", [[other, column], column])


def _refuse_two_models(column: Column, other: Column, truth: Column, options: Options) -> None:
    """Refuse labels that do not follow from the scores as a second prediction, unless they describe the case."""
    unnamed = column.role is Role.UNKNOWN and not np.array_equal(other.labels, truth.labels)
    predicts = says_predicted(other, truth) and (other.role is Role.PREDICTED or other.table is not truth.table)
    if not options.score_columns and (predicts or unnamed):
        cause = f"{column.source}: the labels in {other} do not follow from the scores in {column}."
        raise which(cause, "score_columns", [column, other])
