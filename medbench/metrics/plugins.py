"""Users' metrics: finding them, and scoring them beside ours."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from medbench.cell_objects import name_of
from medbench.errors import MedbenchError, first_line
from medbench.metrics.scorer import ALL, BESIDE, Basis, Cases, Key, Metric, Scorer, StreamedCases, Values, weighted_mean
from medbench.source_code import code_digest
from medbench.user_code import installed, is_reference, load_plugin, source_checksums

if TYPE_CHECKING:
    from medbench.data.predictions import Predictions

GROUP = "medbench.metrics"
_NAME = re.compile(rf"(?!{BESIDE})[A-Za-z][\w@.<>=-]{{0,39}}")
_ROUNDING = 1e-9  # by which a value may pass its bounds


def resolve(wanted: Iterable[str | Metric], ours: Collection[str]) -> list[str | Metric]:
    """Return each plug-in as a `Metric`, and anything else as a name. An entry point never displaces one of `ours`."""
    resolved = list(dict.fromkeys(_resolve(given, ours) for given in wanted))
    names = [*ours, *(each.name for each in resolved if isinstance(each, Metric))]
    for metric in (each for each in resolved if isinstance(each, Metric)):
        if not _NAME.fullmatch(metric.name):
            raise MedbenchError(f"A metric cannot be called {metric.name!r}. Give a short name such as mean_error.")
        if metric.compute is None:
            raise MedbenchError(f"The metric {metric.name} has no compute function. Give it one.")
        if names.count(metric.name) > 1:
            raise MedbenchError(f"Another metric is called {metric.name}. Give yours a name of its own.")
    return resolved


def _resolve(given: str | Metric, ours: Collection[str]) -> str | Metric:
    if isinstance(given, Metric) or given in ours:
        return given
    if given.lower() in ours or not (is_reference(given) or given in installed(GROUP)):
        return given.lower()
    if not callable(found := load_plugin(given, GROUP)) and not isinstance(found, Metric):
        raise MedbenchError(f"{given} is a {type(found).__name__}, not a Metric or a function.")
    return found if isinstance(found, Metric) else of_function(found)


def of_function(function: Callable[[Any, Any], float]) -> Metric:
    """Return the metric of a plain `f(truth, pred)`. It gets whole arrays, or else each case, for a mean over them."""

    def prepare(cases: Cases) -> Cases | np.ndarray:
        return np.array([float(function(*case)) for case in cases]) if _one_at_a_time(cases) else cases

    def compute(cases: Cases | np.ndarray, weights: np.ndarray) -> Any:
        if isinstance(cases, np.ndarray):
            return weighted_mean(weights, cases)
        values = []
        for row in weights.astype(int):
            drawn = np.repeat(np.arange(len(row)), row)
            try:
                values.append(float(function(cases.truth[drawn], cases.pred[drawn])))
            except (ValueError, ZeroDivisionError):
                if (row == 1).all():
                    raise
                values.append(math.nan)  # as when a resample lacks a class
        return values

    return Metric(
        name_of(function).partition("(")[0].lstrip("_"), bounds=(-math.inf, math.inf), compute=compute, prepare=prepare
    )


def _one_at_a_time(cases: Cases) -> bool:
    return isinstance(cases, StreamedCases) or not isinstance(cases.truth, np.ndarray)


def names_in(resolved: Iterable[str | Metric]) -> list[str]:
    """Return the metrics that the task's own scorer must compute."""
    return [each for each in resolved if isinstance(each, str)]


def digest(given: str | Metric) -> object:
    """Return, as JSON, all that decides a metric's values besides the task's code."""
    if isinstance(given, Metric):
        return [given.name, given.higher_is_better, repr(given.bounds), _code_of(given)]
    reference = installed(GROUP)[given].value if given in installed(GROUP) else given
    return [given, source_checksums(reference)] if is_reference(reference) else given


@cache
def _code_of(metric: Metric) -> str:
    """The digest is kept, since a later edit to the file does not change this object."""
    return code_digest(metric.compute, metric.prepare, stage="scoring")


def stored_cases(predictions: "Predictions", split: str) -> Cases:
    """Return what a plug-in metric gets where a scorer does not say: the regions if any, or else labels and scores."""
    cases = predictions.splits[split]

    def read() -> Iterator[tuple[Any, Any]]:
        for row in range(len(cases.ids)):
            truth = cases.truth[row]() if cases.truth is not None else np.asarray(cases.labels)[row]
            yield truth, cases.found[row]() if cases.found is not None else cases.scores[row]

    return StreamedCases(read, predictions.classes_of(split), cases.spacing_mm)


def with_plugins(scorer: Scorer, wanted: Sequence[str | Metric] | None) -> Scorer:
    """Return a scorer of all the `wanted` metrics, given one of those that are not plug-ins."""
    resolved = resolve(wanted or (), scorer.metrics)
    return _WithPlugins(scorer, resolved) if any(isinstance(each, Metric) for each in resolved) else scorer


class _WithPlugins(Scorer):
    def __init__(self, ours: Scorer, wanted: Sequence[str | Metric]) -> None:
        super().__init__(ours.cases, [each if isinstance(each, str) else each.name for each in wanted])
        self.ours, self.width, self.notes, self.binary = ours, ours.width, ours.notes, ours.binary
        self.plugins = {each.name: each for each in wanted if isinstance(each, Metric)}
        self.prepared = {}
        self.bounds |= ours.bounds
        self.declaring(())
        for name, metric in self.plugins.items():
            assert ours.inputs is not None
            cases = ours.inputs()
            self.prepared[name] = _call(metric, metric.prepare, cases) if metric.prepare else cases

    def evaluate(self, weights: np.ndarray) -> Values:
        values = self.ours.evaluate(weights) if len(self.plugins) < len(self.metrics) else {}
        values |= {
            (name, ALL): _computed(metric, self.prepared[name], weights) for name, metric in self.plugins.items()
        }
        return {key: column for metric in self.metrics for key, column in values.items() if key[0] == metric}

    def basis(self, key: Key) -> Basis:
        return Basis(self.everyone) if key[0] in self.plugins else self.ours.basis(key)


def _call(metric: Metric, function: Callable[..., Any], *arguments: Cases | np.ndarray) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # the user's code may raise anything
        remedy = "Correct its code. A classifier's `pred` holds probabilities, and not decisions."
        raise MedbenchError(f"The metric {metric.name} failed ({first_line(error)}). {remedy}") from error


def _computed(metric: Metric, prepared: Any, weights: np.ndarray) -> np.ndarray:
    if not weights.any():  # the jackknife of a single patient
        return np.full(len(weights), np.nan)
    compute = metric.compute
    assert compute is not None
    # The weights are a copy, since the other metrics read them too.
    values = _call(metric, lambda: np.array(compute(prepared, weights.astype(float))))
    if values.shape != (len(weights),) or values.dtype.kind not in "biuf":
        raise MedbenchError(
            f"The metric {metric.name} returned {values.dtype} shaped {values.shape}, for weights shaped "
            f"{weights.shape}. Return one number for each row of the weights, and NaN where it is undefined."
        )
    low, high = metric.bounds
    if (outside := np.isinf(values) | (values < low - _ROUNDING) | (values > high + _ROUNDING)).any():
        raise MedbenchError(
            f"The metric {metric.name} gave {values[outside][0]:g}, but must be finite and within its bounds, {low:g} "
            f"to {high:g}. Correct its code, or declare its bounds."
        )
    return values.astype(float)
