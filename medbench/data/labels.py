"""From labels as users write them to class indices or flags, and the task that they imply."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from medbench.data.cases import LabelTask, multi_hot_of
from medbench.data.choices import Choices
from medbench.data.classes import canonical, comparable, means_no_finding, positive_class, refuse_strays
from medbench.data.listing import Case, Listing
from medbench.errors import MedbenchError, listing, parameter
from medbench.io.table import TRUTH_VALUES
from medbench.targets import target_of

MOST_CLASSES = 1000
_FEWEST_COMMON = 5  # cases of a class, for a lone label that resembles it to be taken for a slip


@dataclass(frozen=True)
class Encoded:
    task: LabelTask
    classes: tuple[str, ...]
    labels: dict[str, np.ndarray]
    notes: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()

    def in_order(self, order: Sequence[int]) -> "Encoded":
        labels = {
            split: each[:, order] if each.ndim == 2 else np.argsort(order)[each] for split, each in self.labels.items()
        }
        return replace(self, classes=tuple(self.classes[at] for at in order), labels=labels)


def encode_listing(found: Listing, cases: Sequence[Case], task: LabelTask | None, choices: Choices) -> Encoded:
    """The entries' labels as the one split "all", or no labels if they have none."""
    if all(case.label is None for case in cases):
        return encode_labels({}, task, found.name)
    texts = np.array([case.label or "" for case in cases])
    if not found.label_names:
        encoded = encode_labels({"all": texts}, task or ("multilabel" if found.multilabel else None), found.name)
        counts = multi_hot_of(encoded.labels["all"], len(encoded.classes)).sum(axis=0)
        lone = [name for name, count in zip(encoded.classes, counts, strict=True) if count == 1]
        common = [name for name, count in zip(encoded.classes, counts, strict=True) if count >= _FEWEST_COMMON]
        for name in (name for name in lone if not any(map(str.isdigit, name))):
            if near := get_close_matches(name, common, n=1, cutoff=0.8):
                raise MedbenchError(
                    f"{found.name} has one case of {name!r}, and many of {near[0]!r}. Correct it if it is a slip. "
                    "If it is a class, add cases of it or remove that one."
                )
        notes = (f"Classes that have one case, and may be slips: {listing(map(repr, lone))}.",) if lone else ()
        return settled(replace(encoded, notes=notes), choices)
    flags = np.array([[name in text.split("|") for name in found.label_names] for text in texts])
    encoded = _from_flags({"all": flags}, task or ("multilabel" if found.multilabel else None), found.name)
    return settled(replace(encoded, classes=found.label_names, notes=()), choices)


def settled(encoded: Encoded, choices: Choices) -> Encoded:
    """With a user's classes in an order that the names or the user establish: grades rising, the positive one last."""
    keys, seen = [comparable(name) for name in encoded.classes], choices.seen
    if choices.order and keys:
        if sorted(order := [comparable(name) for name in choices.order]) != sorted(keys):
            raise MedbenchError(f"classes must name each of these once, in order: {listing(encoded.classes, 30)}.")
        encoded = encoded.in_order([keys.index(key) for key in order])
    elif target_of(encoded.task).ordered and not all(map(str.isdigit, keys)) and not seen:
        flag = parameter("classes", ",".join(encoded.classes))
        return replace(encoded, objections=(f"Named grades have no order. Give {flag}, with the lowest grade first.",))
    if not target_of(encoded.task).binary or len(keys) != 2 or (seen and not target_of(seen.task).binary):
        return encoded
    inherited = seen.positive if seen and comparable(seen.positive or "") in keys else None
    try:
        positive = positive_class(encoded.classes, choices.positive or inherited, parameter)
    except MedbenchError as error:
        return replace(encoded, objections=(str(error),))
    return encoded.in_order([1 - positive, positive])


def encode_labels(labels: dict[str, np.ndarray], task: LabelTask | None, source: str) -> Encoded:
    """Encode each split's labels: one name or number per case, or one row of 0/1 flags."""
    if not labels:
        return Encoded(task or "multiclass", (), {})
    tables = {split: values.reshape(len(values), -1) for split, values in labels.items()}
    if len({table.shape[1] for table in tables.values()}) > 1:
        raise MedbenchError(f"{source}: the splits' labels have different numbers of columns. Save them all alike.")
    if next(iter(tables.values())).shape[1] > 1:
        return _from_flags(tables, task, source)
    texts = {split: _as_texts(table[:, 0]) for split, table in tables.items()}
    if target_of(task).multilabel or any("|" in text for column in texts.values() for text in column):
        return _from_lists(texts, task, source)
    for split, column in texts.items():
        for row, text in enumerate(column):
            if text.strip() in ("", "nan"):
                raise MedbenchError(f"{source}: {split} case {row} has no label. Label it or leave it out.")
    classes, index = _classes((text for column in texts.values() for text in column), source)
    indices = {split: np.array([index[text] for text in column]) for split, column in texts.items()}
    return Encoded(_single_label_task(task, classes, source), classes, indices)


def _as_texts(column: np.ndarray) -> list[str]:
    """Equal labels share one string, which matters with millions of cases."""
    distinct, positions = np.unique(column, return_inverse=True)
    return np.array(distinct.astype(str).tolist(), object)[positions].tolist()


def _from_flags(tables: dict[str, np.ndarray], task: LabelTask | None, source: str) -> Encoded:
    stacked = np.concatenate(list(tables.values()))
    if stacked.dtype.kind not in "buif" or not np.isin(stacked, (0, 1)).all():
        raise MedbenchError(f"{source}: labels with several columns must be 0 or 1. Recode or remove other values.")
    classes = tuple(str(index) for index in range(stacked.shape[1]))
    if not target_of(task).multilabel and (stacked.sum(axis=1) == 1).all():
        note = 'Every case has exactly one flag, so the labels were read as one-hot. Set task="multilabel" if not.'
        indices = {split: table.argmax(axis=1) for split, table in tables.items()}
        return Encoded(_single_label_task(task, classes, source), classes, indices, (note,))
    return _multilabel(task, classes, {split: table.astype(int) for split, table in tables.items()}, source)


def _from_lists(texts: dict[str, list[str]], task: LabelTask | None, source: str) -> Encoded:
    names = {
        text: [name for name in text.split("|") if not means_no_finding(name)]
        for column in texts.values()
        for text in column
    }
    classes, index = _classes((name for parts in names.values() for name in parts), source)
    flags = {text: np.isin(range(len(classes)), [index[name] for name in parts]) for text, parts in names.items()}
    labels = {split: np.array([flags[text] for text in column], int) for split, column in texts.items()}
    return _multilabel(task, classes, labels, source)


def _multilabel(
    task: LabelTask | None, classes: tuple[str, ...], labels: dict[str, np.ndarray], source: str
) -> Encoded:
    if task and not target_of(task).multilabel:
        raise MedbenchError(f'{source}: a case can have several labels, so task="{task}" does not fit. Leave it unset.')
    return Encoded("multilabel", classes, labels)


def _single_label_task(task: LabelTask | None, classes: tuple[str, ...], source: str) -> LabelTask:
    if target_of(task).binary and len(classes) > 2:
        raise MedbenchError(f'{source} has {len(classes)} classes ({listing(classes)}), so task="binary" does not fit.')
    return task or ("binary" if len(classes) <= 2 else "multiclass")


def _classes(texts: Iterable[str], source: str) -> tuple[tuple[str, ...], dict[str, int]]:
    """Class names in order, and each text's index. Case, padding and a trailing ".0" make no new class."""
    counts = Counter(texts)
    refuse_strays(counts, source)
    keys = {text: canonical(text) for text in counts}
    # no_tumor and "No tumor" are one class.
    first = {comparable(key): key for key in sorted(keys.values(), reverse=True) if key not in TRUTH_VALUES}
    keys = {text: key if key in TRUTH_VALUES else first[comparable(key)] for text, key in keys.items()}
    if set(keys.values()) <= {*TRUTH_VALUES, "0", "1"}:
        keys = {text: TRUTH_VALUES.get(key, key) for text, key in keys.items()}
    distinct = set(keys.values())
    if len(distinct) > MOST_CLASSES:
        raise MedbenchError(f"{source} has {len(distinct)} different labels; the limit is {MOST_CLASSES} classes.")
    if all(re.fullmatch(r"-?\d+([.,]\d+)?", key) for key in distinct):
        if odd := sorted(key for key in distinct if not key.isdigit()):
            raise MedbenchError(f"{source} has the label {odd[0]}. Use class names, or whole numbers from 0.")
        names = order = sorted(distinct, key=int)
    else:
        order = sorted(distinct)
        spelling = {
            keys[text]: " ".join(text.split()) for text in sorted(counts, key=lambda t: (counts[t], t.isascii(), t))
        }
        names = [spelling[key] for key in order]
    return tuple(names), {text: order.index(key) for text, key in keys.items()}
