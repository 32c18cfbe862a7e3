"""A truth with one label per case, against a score per class, the positive class's score, or predicted labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from medbench.data.labels import MOST_CLASSES
from medbench.errors import MedbenchError, listing
from medbench.io.table import Table
from medbench.scoring.class_columns import (
    Layout,
    class_names,
    class_of,
    comparable,
    key,
    numbers_in,
    refuse_unscored,
    score_headers,
)
from medbench.scoring.joining import DECISION_HEADERS, SCORE_HEADERS
from medbench.scoring.problem import Options

_HEALTHY = ("normal", "negative", "neg", "benign", "healthy", "control", "absent", "none", "no finding")
Spellings = dict[str, str]  # from each label's comparable form to the label as it is shown


class _Read(NamedTuple):
    classes: list[str]
    scores: np.ndarray
    notes: list[str]


def single_label(truth: Table, label: str, pred: Table, columns: list[str], options: Options) -> Layout:
    distinct, positions = np.unique(truth.filled(label), return_inverse=True)
    if len(distinct) > MOST_CLASSES:
        raise MedbenchError(f"{truth.source}: {label} has {len(distinct)} values; the limit is {MOST_CLASSES} classes.")
    spelt = {comparable(text): key(text) if key(text).isdigit() else text for text in distinct.tolist()[::-1]}
    headers = _headers(pred, columns, set(spelt), options)
    decisions = len(headers) == 1 and _holds_labels(pred, headers[0], spelt, options)
    if len(headers) > 1:
        classes, scores, notes = _score_per_class(pred, headers, spelt, options)
    elif decisions:
        classes, scores, notes = _predicted_labels(truth, pred, headers[0], spelt, options)
    else:
        classes, scores, notes = _positive_score(truth, pred, headers[0], spelt, options)

    index = {comparable(name): at for at, name in enumerate(classes)}
    if len(index) < len(classes):
        raise MedbenchError(
            f"{pred.source} has two score columns for one class ({listing(headers, 20)}). Use --score-columns."
        )
    if _numbers(spelt) and not _numbers(index) and not set(spelt) <= set(index):
        # The labels count the named classes.
        index = {str(at): at for at in range(len(classes))}
    labels = np.array([index.get(comparable(text), -1) for text in distinct.tolist()])[positions]
    refuse_unscored(truth, label, labels < 0, pred, classes)

    if len(classes) == 2 and (len(headers) == 2 or decisions):
        order, note = _binary_order(classes, options.positive, bool(options.classes))
        classes, scores = [classes[at] for at in order], scores[:, order]
        labels, notes = np.array(order)[labels], notes + note
    return Layout(classes, labels, scores, headers, [label, *headers], decisions, notes)


def _headers(pred: Table, columns: list[str], present: set[str], options: Options) -> list[str]:
    """A column with a name such as `score` is enough for two classes, unless each has a column of its own."""
    headers = score_headers(pred, columns, present, options)
    names = {comparable(name) for header in headers for name in (header, class_of(header))}
    by_name = len(headers) > 1 and present <= names
    single = None if options.score_columns or by_name else pred.find((*SCORE_HEADERS, *DECISION_HEADERS))
    if single and (len(headers) < 2 or len(present) <= 2):
        return [single]
    if not headers and len(columns) > 1:
        raise MedbenchError(
            f"{pred.source}: none of {listing(columns)} looks like scores. Name them with --score-columns."
        )
    return headers or columns


def _numbers(names: Iterable[str]) -> bool:
    return all(name.isdigit() for name in names)


def _named(spelt: Spellings, options: Options) -> Spellings:
    """The classes that the caller gave, or else the truth's."""
    return {comparable(name): name for name in options.classes or ()} or spelt


def _beyond_binary(spelt: Spellings, options: Options) -> bool:
    return len(_named(spelt, options)) > 2 or options.task in ("multiclass", "ordinal")


def _is_whole(pred: Table, header: str) -> bool:
    return bool((pred.numbers_or_nan(header) % 1 == 0).all())


def _holds_labels(pred: Table, header: str, spelt: Spellings, options: Options) -> bool:
    """Words do, and so do whole numbers where one score could not serve."""
    words = bool(np.isnan(pred.numbers_or_nan(header)).all())
    return words or (_is_whole(pred, header) and _beyond_binary(spelt, options))


def _score_per_class(pred: Table, headers: list[str], spelt: Spellings, options: Options) -> _Read:
    classes, notes = class_names(pred, headers, set(spelt), options), []
    if _numbers(classes) and len(spelt) == len(headers) and not any(name.isdigit() for name in spelt):
        classes = [spelt[name] for name in sorted(spelt)]
        notes = [f"The score columns were taken to be, in order: {listing(classes, 20)}. Set classes if not."]
    return _Read(classes, numbers_in(pred, headers), notes)


def _predicted_labels(truth: Table, pred: Table, header: str, spelt: Spellings, options: Options) -> _Read:
    texts = pred.filled(header)
    classes = list(options.classes or _ordered({comparable(text): key(text) for text in set(texts)} | spelt))
    index = {comparable(name): at for at, name in enumerate(classes)}
    if options.classes:
        index |= {str(at): at for at in range(len(classes))}
    elif _is_whole(pred, header) and not _numbers(name.removeprefix("-") for name in spelt):
        raise MedbenchError(f"{pred.source} predicts numbers and {truth.source} has names. Give classes, in order.")
    decided = np.array([index.get(comparable(text), -1) for text in texts])
    pred.refuse(decided < 0, header, f"The classes are {listing(classes, 20)}. Correct it.")
    return _Read(classes, np.eye(len(classes))[decided], [])


def _positive_score(truth: Table, pred: Table, header: str, spelt: Spellings, options: Options) -> _Read:
    named = _named(spelt, options)
    if _beyond_binary(spelt, options):
        raise MedbenchError(
            f"{pred.source} has one score column, and {truth.source} has the classes {listing(named.values())}. "
            "Give one score per class."
        )
    classes = list(options.classes or (["0", "1"] if set(spelt) <= {"0", "1"} else _ordered(spelt)))
    in_header = (name for name in (header, class_of(header)) if pred.named and comparable(name) in named)
    said = options.positive or next(in_header, None)
    if len(classes) == 1:
        classes.append(said if said and comparable(said) not in named else f"not {classes[0]}")
    order, notes = _binary_order(classes, said, bool(options.classes))
    positive = pred.numbers(header)
    return _Read([classes[at] for at in order], np.column_stack([1 - positive, positive]), notes)


def _ordered(spelt: Spellings) -> list[str]:
    try:
        return sorted(spelt.values(), key=float)
    except ValueError:
        return [spelt[name] for name in sorted(spelt)]


def _binary_order(classes: list[str], said: str | None, ordered: bool) -> tuple[list[int], list[str]]:
    """The negative class, then the positive one; and a note if that is a guess."""
    keys = [comparable(name) for name in classes]
    if said is not None and comparable(said) not in keys:
        raise MedbenchError(f"The positive class {said!r} is not one of {listing(classes)}. Choose one of them.")
    if said is not None:
        positive = keys.index(comparable(said))
    elif set(keys) == {"0", "1"}:
        positive = keys.index("1")
    else:
        positive = 0 if not ordered and key(classes[1]) in _HEALTHY else 1
    note = f"The positive class is {classes[positive]}. Set --positive if not."
    return [1 - positive, positive], [note] * (said is None and set(keys) != {"0", "1"})
