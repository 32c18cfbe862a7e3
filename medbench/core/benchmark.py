"""What a benchmark gives the four stages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from medbench.core.parameters import Parameters
from medbench.core.registry import get_task
from medbench.core.task import Files, Task
from medbench.data.cases import Dataset
from medbench.data.predictions import Predictions
from medbench.data.sources import DatasetSource
from medbench.metrics.scorer import Metric, Scorer

JOURNAL = "resume.journal"  # the answers so far; like the training loop's file, it goes when inference has finished


@dataclass(frozen=True)
class Plan:
    """A run with every "auto" and default resolved, before any framework is imported."""

    model: str
    framework: str
    framework_version: str
    recipe: str  # as shown to people: "paper" only if nothing was overridden
    settings: dict[str, Any]  # with the data, seed and framework, all that decides the predictions
    overrides: dict[str, Any] = field(default_factory=dict)
    synthetic: bool = False
    reduced: bool = False
    comparable: bool = False  # may stand beside published figures
    notes: tuple[str, ...] = ()
    remote: bool = False  # the model runs elsewhere, so this machine's threads have no bearing on it


@dataclass(frozen=True)
class Outcome:
    """`files` are those that inference wrote itself. `record` goes into the manifest."""

    predictions: Predictions
    files: list[Path]
    record: dict[str, Any]
    baseline: Predictions | None = None  # a trivial model's, on the same cases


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
    parameters: type[Parameters] = Parameters
    load: Callable[[Any], Dataset]
    plan: Callable[[Any, Any], Plan]
    infer: Callable[[Any, Any, Plan, Path], Outcome]

    tasks: tuple[Task, ...] = ()  # those of its own
    # For every task, or by task. The first is the headline. By default they are the task's usual ones.
    metrics: Sequence[str | Metric] | Mapping[str, Sequence[str | Metric]] = ()
    scorer: Callable[[Predictions, str, Sequence[str]], Scorer] = _task_scorer
    export: Callable[[Predictions, pd.DataFrame, Dataset, str], Files] = _task_files
    fit_mask: Callable[[Any, Any], Any] | None = None  # brings a user's mask to the size at which a run keeps its truth

    published: Callable[[str], pd.DataFrame] | None = None  # a dataset's: one row per method, one column per metric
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

    def metrics_for(self, task: str) -> Sequence[str | Metric]:
        return self.metrics.get(task, ()) if isinstance(self.metrics, Mapping) else self.metrics
