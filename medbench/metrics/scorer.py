"""What every task's metrics have in common.

A scorer does the costly work on each case once. A bootstrap resample is then only a row of `weights`
(resamples, cases) that counts how often each case was drawn. An undefined value is NaN.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from medbench.errors import listing

ALL = "all"
BESIDE = "official_"  # the prefix of a metric that is also given under a benchmark's official rules
_CASES_PER_BLOCK = 64
Key = tuple[str, str]  # the metric, and ALL or a class
Values = dict[Key, np.ndarray]


class Cases:
    """What a plug-in metric is computed from. docs/scoring.md gives the form of `truth` and `pred` for each task.

    Attributes:
        truth: One entry for each case, in the order of the weights' columns.
        pred: The prediction for each case.
        classes: The names of the classes, where the task has any.
        spacing_mm: For masks, each case's pixel size along its axes.

    >>> [(truth == pred).mean() for truth, pred in cases]  # masks are then read one at a time
    """

    def __init__(self, truth: Any, pred: Any, classes: Sequence[str] = (), spacing_mm: Any = None) -> None:
        self.truth, self.pred, self.classes, self.spacing_mm = truth, pred, tuple(classes), spacing_mm

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.truth, self.pred, strict=True)


class StreamedCases(Cases):
    """Cases that may not all fit in memory. `read` yields each one's truth and prediction, and can be called again."""

    def __init__(
        self, read: Callable[[], Iterator[tuple[Any, Any]]], classes: Sequence[str] = (), spacing_mm: Any = None
    ) -> None:
        self._read, self.classes, self.spacing_mm = read, tuple(classes), spacing_mm

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._read()

    @cached_property
    def truth(self) -> list[Any]:
        return [truth for truth, _ in self]

    @cached_property
    def pred(self) -> list[Any]:
        return [pred for _, pred in self]


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric's declaration. With `compute`, it is a plug-in that can be named wherever our metrics are.

    Args:
        name: What tables call it.
        higher_is_better: The direction in which reports rank it.
        bounds: Its lowest and highest value. A plug-in's value outside them is an error.
        compute: A function of the `Cases` and of `weights`, shaped (resamples, cases), which count how often each
            case was drawn. It returns one value for each row of the weights, and NaN where that is undefined.
        prepare: A function of the `Cases` that does the costly work once. `compute` then gets its result instead.

    >>> def mean_error(cases, weights):
    ...     return weights @ abs(cases.truth - cases.pred) / weights.sum(axis=1)
    >>> score(truth, pred, metrics=["auc", Metric("mean_error", higher_is_better=False, compute=mean_error)])
    """

    name: str
    higher_is_better: bool = True
    bounds: tuple[float, float] = (0, 1)
    compute: Callable[[Any, np.ndarray], Any] | None = None
    prepare: Callable[[Cases], Any] | None = None


def error(name: str, worst: float = math.inf) -> Metric:
    """Declare a metric whose best value is 0."""
    return Metric(name, higher_is_better=False, bounds=(0, worst))


def by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


@dataclass(frozen=True)
class Basis:
    """What a score rests on. `counted` masks the cases that its `n` counts.

    `strata`, shaped (cases, strata), masks groups of which the smallest limits what is known, as an AUC's rarer class
    does. The score is a mean of `terms` parts, which by default is one for each stratum that has a case.
    """

    counted: np.ndarray
    strata: np.ndarray | None = None
    terms: int | None = None


def class_basis(present: np.ndarray, group: str, names: Sequence[str]) -> Basis:
    """Return the basis of a class's row or of their mean, given the (cases, classes) that each class rests on."""
    return Basis(present.any(axis=1), present) if group == ALL else Basis(present[:, list(names).index(group)])


class Scorer(ABC):
    """Metrics of some cases, under any weighting of them. A subclass does the costly work in its constructor.

    Args:
        cases: The number of cases.
        metrics: The names of the metrics that `evaluate` gives.
    """

    inputs: Callable[[], Cases] | None = None  # makes the cases that a plug-in metric gets
    binary: tuple[np.ndarray, np.ndarray] | None = None  # a binary task's truth and scores, for DeLong's test
    # The attributes that have an entry for each case. A class that names all of them has quick subgroups.
    by_case: ClassVar[tuple[str, ...]] = ()

    def __init__(self, cases: int, metrics: Sequence[str]) -> None:
        self.cases, self.metrics = cases, list(metrics)
        self.width = cases  # how many numbers one resample holds in memory
        self.notes: list[str] = []
        self.plugins: dict[str, Metric] = {}
        self.bounds: dict[str, tuple[float, float]] = {}  # of the metrics that have been declared
        self.everyone = np.ones(cases, bool)

    @abstractmethod
    def evaluate(self, weights: np.ndarray) -> Values:
        """Return one value for each row of `weights`, under the key (metric, "all") or (metric, class)."""

    def declaring(self, metrics: Iterable[Metric]) -> Self:
        """Take note of the metrics' bounds, which intervals need."""
        self.bounds = {metric.name: metric.bounds for metric in (*metrics, *self.plugins.values())} | self.bounds
        return self

    def overall(self) -> dict[str, float]:
        """Return each metric over all classes, with every case counted once."""
        values = self.evaluate(np.ones((1, self.cases)))
        return {metric: float(value[0]) for (metric, group), value in values.items() if group == ALL}

    def basis(self, key: Key) -> Basis:
        """Return the cases that a score rests on. By default these are all of them."""
        return Basis(self.everyone)

    def subset(self, rows: np.ndarray) -> "Scorer":
        """Return the scorer of the cases in these rows, which are in rising order."""
        if "by_case" not in vars(type(self)):  # not inherited, since a subclass may hold more
            return _Padded(self, rows)
        part = copy.copy(self)
        for name, value in vars(self).items():
            if name in (*self.by_case, "everyone", "binary"):
                setattr(part, name, _taken(value, rows))
            elif isinstance(getattr(type(self), name, None), cached_property):
                delattr(part, name)
        part.cases, part.width = len(rows), max(self.width - self.cases, 0) + len(rows)
        return part


def _taken(value: Any, rows: np.ndarray) -> Any:
    if isinstance(value, dict):
        return {key: _taken(each, rows) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_taken(each, rows) for each in value]
    return value.subset(rows) if hasattr(value, "subset") else value[rows] if np.ndim(value) else value


class _Padded(Scorer):
    """Some of another scorer's cases. The rest get a weight of 0."""

    def __init__(self, whole: Scorer, rows: np.ndarray) -> None:
        super().__init__(len(rows), whole.metrics)
        self.whole, self.rows, self.width, self.bounds = whole, rows, whole.width, whole.bounds
        self.binary = _taken(whole.binary, rows)

    def evaluate(self, weights: np.ndarray) -> Values:
        padded = np.zeros((len(weights), self.whole.cases), weights.dtype, order="F")
        padded[:, self.rows] = weights
        return self.whole.evaluate(padded)

    def basis(self, key: Key) -> Basis:
        whole = self.whole.basis(key)
        return Basis(whole.counted[self.rows], _taken(whole.strata, self.rows), whole.terms)


class CaseMeans(Scorer):
    """A scorer of metrics that are a mean over cases.

    Args:
        values: Each case's own value under the key (metric, "all"), with NaN where a case is left out.
        cases: The number of cases.

    >>> CaseMeans({("error", "all"): abs(truth - pred)}, len(truth))
    """

    by_case: ClassVar[tuple[str, ...]] = ("values",)

    def __init__(self, values: Mapping[Key, np.ndarray], cases: int) -> None:
        super().__init__(cases, list(dict.fromkeys(metric for metric, _ in values)))
        self.values = dict(values)

    def evaluate(self, weights: np.ndarray) -> Values:
        return {key: weighted_mean(weights, column) for key, column in self.values.items()}

    def basis(self, key: Key) -> Basis:
        return Basis(~np.isnan(self.values[key]) if key in self.values else self.everyone)


class Together(Scorer):
    """Several scorers of the same cases, each with a prefix for its metrics' names."""

    by_case: ClassVar[tuple[str, ...]] = ("parts",)

    def __init__(self, parts: Mapping[str, Scorer]) -> None:
        first = next(iter(parts.values()))
        super().__init__(first.cases, [prefix + metric for prefix, part in parts.items() for metric in part.metrics])
        self.parts, self.width, self.inputs = dict(parts), max(part.width for part in parts.values()), first.inputs
        self.notes = list(dict.fromkeys(note for part in parts.values() for note in part.notes))

    def evaluate(self, weights: np.ndarray) -> Values:
        return {
            (prefix + metric, group): values
            for prefix, part in self.parts.items()
            for (metric, group), values in part.evaluate(weights).items()
        }

    def basis(self, key: Key) -> Basis:
        prefix = max((prefix for prefix in self.parts if key[0].startswith(prefix)), key=len)
        return self.parts[prefix].basis((key[0].removeprefix(prefix), key[1]))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, and NaN where the denominator is zero."""
    undefined = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), np.nan)
    return np.divide(numerator, denominator, out=undefined, where=denominator > 0)


def weighted_mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` (cases, ...) under each row of weights, leaving out NaN."""
    defined = ~np.isnan(values)
    return ratio(weights @ np.where(defined, values, 0.0), weights @ defined.astype(float))


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis, leaving out NaN."""
    return ratio(np.nansum(values, axis=-1), (~np.isnan(values)).sum(axis=-1))


def group_names(classes: Sequence[object]) -> list[str]:
    """Return the class names, kept apart from the overall rows' group."""
    return [f"class {ALL}" if str(name) == ALL else str(name) for name in classes]


def by_class(metric: str, per_class: np.ndarray, names: Sequence[str]) -> Values:
    """Return the unweighted mean of (resamples, classes), and a row per class where there are several."""
    rows = zip(names, per_class.T, strict=True) if len(names) > 1 else ()
    return {(metric, ALL): mean_of_defined(per_class), **{(metric, name): column for name, column in rows}}


def left_out(names: Sequence[str], absent: np.ndarray, reason: str) -> list[str]:
    """Return a note on the classes that are `absent`, if there are any."""
    gone = [names[at] for at in np.flatnonzero(absent)]
    return [f"Left out of the means, {reason} ({len(gone)}): {listing(gone, 20)}."] if gone else []


def per_case_values(scorer: Scorer) -> dict[str, np.ndarray]:
    """Return each metric of each case by itself, and NaN where one case does not define it."""
    everyone = np.arange(scorer.cases)
    blocks = np.array_split(everyone, -(-scorer.cases // _CASES_PER_BLOCK))
    values = [scorer.evaluate((rows[:, None] == everyone).astype(float)) for rows in blocks]
    return {key[0]: np.concatenate([block[key] for block in values]) for key in values[0] if key[1] == ALL}


def per_case(scorer: Scorer, metric: str) -> np.ndarray:
    return per_case_values(scorer)[metric]
