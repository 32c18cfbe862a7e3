"""What a task gives the stages: how its predictions are scored, read, exported and shown."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.core.problem import Options, Problem
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError
from medbench.metrics.plugins import stored_cases
from medbench.metrics.scorer import Metric, Scorer, per_case_values

if TYPE_CHECKING:
    from medbench.core.results import Inference
    from medbench.display.canvas import Canvas

Files = Mapping[str, bytes | pd.DataFrame]
# From a dataset and the splits to predict, to a baseline's name and predictions. None if it has nothing to go by.
Baseline = Callable[[Dataset, Sequence[str]], tuple[str, Predictions] | None]


class Task(ABC):
    """A kind of prediction, with how it is scored, read, exported and drawn. A subclass must define `scorer`.

    Attributes:
        name: What a dataset gives as its `task`.
        metrics: A `Metric` for each of its metrics, with the headline first.
        baseline: A function that gives the name and the predictions of a model that has learnt next to nothing.
    """

    name: str
    metrics: Sequence[Metric]
    baseline: Baseline | None = None
    # These are named, and imported on use, so that a run pays for neither the readers nor matplotlib.
    reader = ""  # the function behind `read_predictions`
    plots = "medbench.tasks.plots.plain"  # the module of ours that draws its figures
    case_columns: Mapping[str, str] = MappingProxyType({"label": "truth"})  # `table`'s columns, as `cases` calls them
    pooled_metrics: Collection[str] = ()  # those that mean little for one case
    named_in_reports = True
    has_rules = False  # whether `score` takes `rules` and `label_tables` for it
    computes_truth = False  # so that processors may round it differently

    @abstractmethod
    def scorer(self, predictions: Predictions, split: str, metrics: Sequence[str]) -> Scorer:
        """Do the costly work on a labelled split once. The scorer then gives each metric for any weights of cases."""

    def usual_metrics(self, cases: Predicted) -> tuple[str, ...]:
        """Return the names of the metrics that a run reports, with the headline first."""
        return tuple(metric.name for metric in self.metrics)

    @property
    def lower_is_better(self) -> list[str]:
        """The names of the metrics whose best value is the lowest."""
        return [metric.name for metric in self.metrics if not metric.higher_is_better]

    @property
    def plugged_in(self) -> set[str]:
        """The names of the metrics that have a `compute` of their own."""
        return {metric.name for metric in self.metrics if metric.compute}

    def environment(self) -> object:
        """Return, as JSON, whatever on this machine bears on the scores."""
        return None

    def notes(self, predictions: Predictions) -> list[str]:
        """Return what a reader of the scores should know."""
        return []

    def cautions(self, predictions: Predictions) -> list[str]:
        """Return what a reader must know before any score. It stands at the head of the summary."""
        return []

    def table(self, predictions: Predictions, split: str) -> pd.DataFrame:
        """Return one row per case: its patient, its label and its score for each class."""
        cases, classes = predictions.splits[split], np.array(predictions.classes_of(split))
        table = pd.DataFrame(cases.scores, pd.Index(cases.ids, name="id"), [f"score: {name}" for name in classes])
        if cases.labels is not None:
            several = cases.labels.ndim == 2
            table.insert(0, "label", ["|".join(classes[row == 1]) if several else classes[row] for row in cases.labels])
        table.insert(0, "patient", cases.patients)
        return table

    def cases(self, predictions: Predictions, split: str) -> pd.DataFrame:
        """Return `table` with each case's `truth`, its `prediction` and its own scores."""
        table, cases = self.table(predictions, split).rename(columns=self.case_columns), predictions.splits[split]
        if cases.labels is not None:
            ours = [name for name in self.usual_metrics(cases) if name not in self.pooled_metrics and name not in table]
            scorer = self.scorer(predictions, split, [name for name in ours if name not in self.plugged_in])
            table = table.assign(**per_case_values(scorer))
        return table

    def rows_in(self, dataset: Dataset, split: str, ids: np.ndarray) -> np.ndarray:
        """Return the row of the dataset's split that each predicted case comes from."""
        cases = dataset.splits[split]
        first = {
            name: row
            for column in (cases.sources, cases.ids)
            if column is not None
            for row, name in reversed(list(enumerate(column.tolist())))
        }
        return np.array([first[name] for name in ids.tolist()], int)

    def failures(self, predictions: Predictions) -> pd.DataFrame:
        """Return why predictions could not be read, with examples."""
        return pd.DataFrame()

    def export(self, predictions: Predictions, dataset: Dataset) -> Files:
        """Return the files to store beside the scores, by name."""
        return {}

    def recognises(self, path: Path) -> bool:
        """Tell whether `path` is in a format of this task's own, which holds the truth too."""
        return False

    def read_predictions(self, truth: Any, pred: Any, options: Options) -> Problem:
        """Read what a user gives to `score` or `compare`."""
        if not self.reader:
            raise MedbenchError(f"The task {self.name} has no file format. Give the folder of a run.")
        return resolve_name(self.reader)(truth, pred, options)

    def read_stored(self, predictions: Predictions, source: str, options: Options) -> Problem:
        """Make a problem of a stored run's predictions, on the split that `options` names."""
        cases, table = options.cases_in(predictions, source)
        ours = [name for name in self.usual_metrics(cases) if name not in self.plugged_in]
        scorer = self.scorer(predictions, options.split, options.choose(ours))
        scorer.inputs = scorer.inputs or partial(stored_cases, predictions, options.split)
        return Problem(scorer, table.texts("id"), [table], self.truth_digest(cases, scorer.metrics), options.split)

    def truth_digest(self, cases: Predicted, metrics: Sequence[str]) -> str:
        """Return a digest that is equal for two runs only if they were judged against the same answers."""
        truths = () if cases.truth is None else cases.truth
        return files.fingerprint(files.array_digest(cases.labels), [files.array_digest(load()) for load in truths])

    def samples(self, dataset: Dataset) -> "Canvas":
        """Draw a few cases with their truth."""
        return resolve_name(self.plots).samples(dataset)

    def best_to_worst(self, inference: "Inference", dataset: Dataset, split: str | None = None) -> "Canvas":
        """Draw the best, the median and the worst case."""
        return resolve_name(self.plots).best_to_worst(inference, dataset, split)

    def draw_cases(self, inference: "Inference", dataset: Dataset, split: str, captions: Mapping[int, str]) -> "Canvas":
        """Draw the predicted cases in these rows, each under its caption."""
        return resolve_name(self.plots).draw_cases(inference, dataset, split, captions)

    def figures(self, inference: "Inference", dataset: Dataset) -> dict[str, "Canvas"]:
        """Return the figures that the summary stage saves, by name."""
        return resolve_name(self.plots).figures(inference, dataset)
