"""What a benchmark gives the four stages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from medbench.core.method import Method
from medbench.core.parameters import Parameters
from medbench.core.registry import get_task
from medbench.core.task import Files, Task
from medbench.core.user_method import UserMethod
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.data.sources import DatasetSource
from medbench.metrics.scorer import Metric, Scorer

_Metrics = Sequence[str | Metric]


def _task_scorer(predictions: Predictions, split: str, metrics: Sequence[str]) -> Scorer:
    return get_task(predictions.task).scorer(predictions, split, metrics)


def _task_files(predictions: Predictions, scores: pd.DataFrame, dataset: Dataset, run: str) -> Files:
    return get_task(predictions.task).export(predictions, dataset)


@dataclass(frozen=True, eq=False, kw_only=True)
class Benchmark:
    """A protocol: its parameters, and a function for each stage. docs/architecture.md describes every field.

    The functions take the benchmark's own `parameters` class, and the dataset that its `load` gave.
    """

    name: str
    citation: str
    title: str = ""  # its proper name, for reports
    titles: Mapping[str, str] = field(default_factory=dict)  # those of its tasks, and of sources that have none
    parameters: type[Parameters] = Parameters
    load: Callable[[Any], Dataset]
    method: Method | Callable[[Any], Method]  # or a function from the parameters to one
    user_method: Callable[[Method, str], Method] = UserMethod  # holds a user's method to the protocol
    baseline: bool = False  # whether a trivial model is scored beside each run

    tasks: tuple[Task, ...] = ()  # those of its own
    # For every task, or by task. The first is the headline. By default they are the task's usual ones.
    metrics: _Metrics | Mapping[str, _Metrics] | Callable[[str, Predicted], _Metrics] = ()
    scorer: Callable[[Predictions, str, Sequence[str]], Scorer] = _task_scorer
    export: Callable[[Predictions, pd.DataFrame, Dataset, str], Files] = _task_files
    fit_mask: Callable[[Any, Any], Any] | None = None  # brings a user's mask to the size at which a run keeps its truth

    published: Callable[[str], pd.DataFrame] | None = None  # a dataset's: one row per method, one column per metric
    # From a run's manifest, those of them that belong on its leaderboard, if not all do.
    published_beside: Callable[[dict[str, Any]], pd.DataFrame] | None = None
    published_as: str = ""  # what the published figures are
    summary_groups: Mapping[str, str] = field(default_factory=dict)  # groups that the summary shows, with their titles
    plots: str | None = None  # a module whose `__all__` joins `medbench.plots`
    comparison: type[Any] | None = None  # a subclass of the reports' `Comparison`
    notebook: Path | None = None  # that a grid runs

    sources: Collection[DatasetSource] = ()  # its named datasets, which `medbench data list` shows
    # From a dataset's name and the parameters given, to those that it implies. None if it is another benchmark's.
    claims: Callable[[str, Mapping[str, str]], dict[str, str] | None] | None = None
    # Those on which `load` depends, beside `parameters.READING`. With them, a grid's cells share their data.
    data_parameters: tuple[str, ...] | None = None
    builds_on: tuple[str, ...] = ()  # benchmarks whose inference it runs without importing it

    def metrics_for(self, task: str, cases: Predicted | None = None) -> _Metrics:
        """Return the metrics that it lists for the task. A function lists none until it is given the cases."""
        if callable(self.metrics):
            return () if cases is None else self.metrics(task, cases)
        return self.metrics.get(task, ()) if isinstance(self.metrics, Mapping) else self.metrics
