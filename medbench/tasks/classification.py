"""One label for each case, or several."""

from collections.abc import Sequence

from medbench.core.problem import Options, Problem
from medbench.core.task import Task
from medbench.data.predictions import Predicted, Predictions
from medbench.metrics.classification import METRICS, Classification
from medbench.metrics.scorer import Scorer
from medbench.targets import target_of
from medbench.tasks import baselines


class ClassificationTask(Task):
    metrics = tuple(METRICS.values())
    baseline = staticmethod(baselines.majority_class)
    plots, named_in_reports = "medbench.tasks.plots.classes", False
    reader = "medbench.tasks.readers.classification:from_tables"

    def __init__(self, name: str) -> None:
        self.name = name

    def usual_metrics(self, cases: Predicted) -> tuple[str, ...]:
        return ("auc", "acc", "macro_f1")

    def scorer(self, predictions: Predictions, split: str, metrics: Sequence[str]) -> Scorer:
        cases = predictions.splits[split]
        assert cases.labels is not None
        return Classification(self.name, cases.labels, cases.scores, metrics, predictions.classes_of(split))

    def notes(self, predictions: Predictions) -> list[str]:
        binary = target_of(self.name).binary and len(predictions.classes) == 2
        return [f"The positive class is {predictions.classes[1]!r}."] if binary else []

    def read_stored(self, predictions: Predictions, source: str, options: Options) -> Problem:
        from medbench.tasks.readers.classification import from_predictions

        return from_predictions(predictions, source, options)
