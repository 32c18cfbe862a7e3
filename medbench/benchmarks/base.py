"""What a benchmark gives the four stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from medbench.benchmarks.parameters import Parameters
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.judging import scorer_for
from medbench.metrics.scorer import Scorer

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


@dataclass(frozen=True)
class Benchmark:
    """The functions take the benchmark's own `parameters` class, and the dataset that its `load` gave.

    The cache keys follow the folder's layout: `datasets.py` belongs to the data stage, `scoring.py` to scoring,
    `published.csv` to the summary, and every other module to inference.
    """

    name: str
    parameters: type[Parameters]
    data_parameters: tuple[str, ...]  # those on which `load` depends, beside `parameters.READING`
    catalogue: Callable[[], pd.DataFrame]
    load: Callable[[Any], Dataset]
    plan: Callable[[Any, Any], Plan]
    infer: Callable[[Any, Any, Plan, Path], Outcome]
    metrics: Callable[[str, Predicted], tuple[str, ...]]  # for a task and a split; the first is the headline
    citation: str
    builds_on: tuple[str, ...] = ()  # other benchmarks whose code it runs
    published: Callable[[str], pd.DataFrame] | None = None  # a dataset's: one row per method, one column per metric
    published_as: str = ""  # what the published figures are
    scorer: Callable[[Predictions, str, Sequence[str]], Scorer] = scorer_for  # for a split and its metrics
    # Further files to store beside the scores, by name.
    export: Callable[[Predictions, pd.DataFrame, Dataset, str], Mapping[str, bytes | pd.DataFrame]] = lambda *_: {}
