"""Pairing the classes of predicted objects with the truth's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import canonical, comparable, means_no_finding, refuse_strays
from medbench.data.columns import NO_COLUMN
from medbench.errors import MedbenchError, ask, listing, option, unknown
from medbench.io.table import MISSING, plain
from medbench.tasks.readers.shapes.labels import holds_numbers
from medbench.tasks.readers.shapes.side import Side

UNSCORED = -1  # a predicted class that the truth does not have


class _Label(NamedTuple):
    """A class as one side writes it. Either part may be empty."""

    name: str
    number: str

    def __str__(self) -> str:
        return self.name or self.number


@dataclass(frozen=True)
class Classes:
    """`true` and `pred` hold each object's place among `names`. `unscored` are the predicted classes that have none."""

    names: list[str]
    true: np.ndarray
    pred: np.ndarray
    unscored: list[str]
    paired: str


class _TrueClasses:
    def __init__(self, side: Side, pred: Side, options: Options) -> None:
        labels, at, self.numbered = _labels(side)
        self.declared = bool(options.classes or side.given.classes)
        self.has_names = bool(options.classes) or any(label.name for label in labels)
        spelt = options.classes or [*side.given.classes.values(), *sorted(map(str, labels))]
        self.names = list({comparable(name): name for name in spelt}.values())
        refuse_strays(self.names, side.source)
        self.by_name = {comparable(name): place for place, name in enumerate(self.names)}
        numbered = dict(enumerate(options.classes)) if options.classes else self.numbered
        self.by_number = {
            str(number): self.by_name.get(comparable(name), UNSCORED) for number, name in numbered.items()
        }
        # A category may be named by another's number.
        self.numbers_first = any(plain(header).endswith("id") for header in pred.roles.get("class", ()))
        places = [self.by_name.get(comparable(str(label)), self.find(str(label))) for label in labels]
        if labels == [_Label("", "")] and len(self.names) == 1:
            places = [0]
        if unlisted := [repr(str(label)) for label, place in zip(labels, places, strict=True) if place == UNSCORED]:
            raise MedbenchError(
                f"{side.source} has the classes {listing(unlisted)}, which classes leaves out. Add them."
            )
        self.of_objects, self.present = np.array(places, int)[at], sorted(set(places))

    def find(self, text: str) -> int:
        named, numbered = self.by_name.get(comparable(text)), self.by_number.get(canonical(text))
        found = (numbered, named) if self.numbers_first else (named, numbered)
        return next((place for place in found if place is not None), UNSCORED)

    def place_of(self, label: _Label) -> int:
        if label.name and comparable(label.name) in self.by_name:
            return self.by_name[comparable(label.name)]
        return self.find(label.number if label.number and not (label.name and self.has_names) else label.name)

    def spelling(self, place: int, label: _Label) -> str:
        """Return how `recode` would name the class."""
        numbers = [number for number in self.by_number if self.find(number) == place]
        name = self.names[place]
        usable = label.name and "," not in name and self.find(name) == place
        return name if usable or not numbers else numbers[-1]


def pair_classes(true: Side, pred: Side, covered: tuple[np.ndarray, np.ndarray], options: Options) -> Classes:
    """Pair the sides' classes. `covered` pairs true objects with the predictions on them, whatever their classes."""
    classes, (labels, at, numbered) = _TrueClasses(true, pred, options), _labels(pred)
    names = [name or "object" for name in classes.names]
    if not labels:
        return Classes(names, classes.of_objects, at, [], "nothing was predicted")
    if "class" not in pred.roles or ("class" not in true.roles and not options.recode):
        if len(classes.present) > 1 or len(labels) > 1:
            side, other = (pred, true) if len(labels) > 1 else (true, pred)
            cause = f"{side.source} has several classes, and {other.source} has none. Add them, or score all as one."
            raise ask(cause, option, "label_column", [NO_COLUMN])
        return Classes(names, classes.of_objects, np.full(len(at), classes.present[0]), [], "one class")
    places = np.array([_recoded(label, classes, options) for label in labels], int)
    votes = np.zeros((len(labels), len(names) + 1), int)  # the last column stays empty, for UNSCORED
    np.add.at(votes, (at[covered[1]], classes.of_objects[covered[0]]), 1)
    settled = np.array([bool(set(map(canonical, label)) & set(options.recoding)) for label in labels])
    # A list of names that was copied from the truth says nothing of how the model counts.
    copied = pred.given.classes and numbered == classes.numbered
    by_name = classes.has_names and all(label.name for label in labels) and not copied
    others = [] if by_name or settled.any() else _likelier_numberings(labels, places, votes, classes)
    findings = [
        not means_no_finding(label.name or classes.numbered.get(label.number, label.number)) for label in labels
    ]
    strangers = (places == UNSCORED) & ~settled & findings
    # A class that is merely absent from these images explains a stranger, unless it lies on another's objects.
    lies_on_others = (votes.sum(axis=1) * 2 >= np.bincount(at))[strangers].any()
    if others or (strangers.any() and (classes.declared or lies_on_others or set(classes.present) - set(places))):
        others = others or [_strangers_placed(places, strangers, votes, classes.present)]
        raise _coded_differently(true, pred, classes, labels, [*others, places])
    refuse_strays([*names, *(str(labels[place]) for place in np.flatnonzero(strangers))], pred.source)
    partners = {str(label): names[place] for label, place in zip(labels, places, strict=True) if place != UNSCORED}
    renamed = [f"{label} is {name}" for label, name in partners.items() if comparable(label) != comparable(name)]
    paired = f"class {listing(renamed)}" if renamed else f"classes {listing(names[each] for each in classes.present)}"
    unscored = [str(label) for label in labels if str(label) not in partners]
    return Classes(names, classes.of_objects, places[at], unscored, paired)


def _labels(side: Side) -> tuple[list[_Label], np.ndarray, dict[str, str]]:
    """Return the side's classes, each object's place among them, and the names that it gives to numbers."""
    columns = [side.columns[header] for header in side.roles.get("class", ())]
    coded = next((column for column in columns if side.given.classes or holds_numbers(column)), None)
    named = next((column for column in columns if column is not coded and not holds_numbers(column)), None)
    numbered = {canonical(number): name for number, name in side.given.classes.items()} if columns else {}
    if coded and named:
        rows = dict(zip(side.rows.texts(coded.header), side.rows.texts(named.header), strict=True))
        numbered |= {canonical(number): name for number, name in rows.items() if not {number, name} & MISSING}
    column = coded or named
    distinct, at = np.unique(column.filled() if column else np.full(len(side.objects), ""), return_inverse=True)
    written = [
        _Label(numbered.get(canonical(text), ""), canonical(text)) if coded else _Label(text, "")
        for text in distinct.tolist()
    ]
    labels = list(dict.fromkeys(written))
    places = {label: place for place, label in enumerate(labels)}
    return labels, np.array([places[label] for label in written], int)[at], numbered


def _recoded(label: _Label, classes: _TrueClasses, options: Options) -> int:
    key = next((canonical(part) for part in label if canonical(part) in options.recoding), None)
    if key is None or canonical(options.recoding[key]) == key:
        return classes.place_of(label)
    target = options.recoding[key]
    if (place := 0 if classes.names == [""] and target == "object" else classes.find(target)) == UNSCORED:
        raise unknown("class", target, [name or "object" for name in classes.names])
    return place


def _likelier_numberings(
    labels: list[_Label], places: np.ndarray, votes: np.ndarray, classes: _TrueClasses
) -> list[np.ndarray]:
    """Return other ways of pairing numbered classes that the files support better, the likeliest first."""
    from scipy.optimize import linear_sum_assignment

    def support(reading: np.ndarray) -> np.ndarray:
        return votes[np.arange(len(labels)), reading]

    def idle(reading: np.ndarray) -> int:
        return int((~np.isin(reading, classes.present)).sum())

    found = []
    if labels and all(label.number.removeprefix("-").isdigit() for label in labels):
        numbers = [int(label.number) for label in labels]
        readings = [[classes.find(str(number + step)) for number in numbers] for step in (1, -1)]
        readings.append([dict(enumerate(classes.present)).get(number, UNSCORED) for number in numbers])
        for reading in map(np.array, readings):
            gain = support(reading).sum() - support(places).sum()
            if gain >= 0 and idle(reading) < idle(places):
                found.append(reading)
    best = places.copy()
    rows, columns = linear_sum_assignment(votes[:, :-1], maximize=True)
    best[rows] = np.where(votes[rows, columns] > 0, columns, places[rows])
    moved = best != places
    if support(best)[moved].sum() >= 4 + 5 * support(places)[moved].sum():
        found.append(best)
    return sorted(found, key=lambda reading: -support(reading).sum())


def _strangers_placed(places: np.ndarray, strangers: np.ndarray, votes: np.ndarray, present: list[int]) -> np.ndarray:
    """Place each stranger in the class that it lies on, or else in the only class that nothing predicts."""
    spare = sorted(set(present) - set(places))
    fallback = spare[0] if len(spare) == strangers.sum() == 1 else UNSCORED
    return np.where(strangers, np.where(votes.any(axis=1), votes.argmax(axis=1), fallback), places)


def _coded_differently(
    true: Side, pred: Side, classes: _TrueClasses, labels: list[_Label], readings: list[np.ndarray]
) -> MedbenchError:
    """Return the question of how the classes correspond. The last of `readings` is the one that the files declare."""
    declared = readings[-1]
    doubtful = np.flatnonzero((np.array(readings) != declared).any(axis=0) | (declared == UNSCORED))

    def recoding(reading: np.ndarray) -> str:
        pairs = []
        for at in doubtful:
            label, kept = labels[at], reading[at] in (declared[at], UNSCORED)
            key = label.number if label.number and "," in label.name else str(label)
            pairs.append(f"{key}={key if kept else classes.spelling(reading[at], label)}")
        return ",".join(pairs)

    numbers = {place: f"{number}: " for number, place in classes.by_number.items()}
    ours = (repr(numbers.get(place, "") + classes.names[place]) for place in classes.present)
    cause = (
        f"{pred.source} has the classes {listing((repr(str(labels[at])) for at in doubtful), 20)}, which seem to be "
        f"coded differently from the objects of {true.source}: {listing(ours, 20)}."
    )
    if (declared == UNSCORED).all():
        readings = [reading for reading in readings if (reading != UNSCORED).any()]
        remedy = "Pair them as PREDICTED=TRUE with --recode, or name the numbers from 0 with --classes."
    else:
        remedy = "Pair them as PREDICTED=TRUE; the last choice keeps them as they are."
    if not readings:
        return MedbenchError(f"{cause} {remedy}")
    return ask(f"{cause} {remedy}", option, "recode", dict.fromkeys(map(recoding, readings)))
