"""One label for each case, or several."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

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
        return Classification.of(predictions, split, metrics)

    def cases(self, predictions: Predictions, split: str) -> pd.DataFrame:
        """A case's own scores are whether it is `correct`, and its `loss`, which is the cross-entropy."""
        table, cases = self.table(predictions, split).rename(columns=self.case_columns), predictions.splits[split]
        labels = np.zeros(cases.scores.shape if target_of(self.name).multilabel else len(table), int)
        judged = Classification(
            self.name, labels if cases.labels is None else cases.labels, cases.scores, threshold=cases.threshold
        )
        classes = np.array(predictions.classes_of(split))
        table["prediction"] = ["|".join(classes[row]) for row in judged.decided]
        if cases.labels is not None:
            right = np.where(judged.truth, cases.scores, 1 - cases.scores if judged.multilabel else 1)
            losses = -np.log(np.maximum(right, np.finfo(float).tiny))
            table["correct"] = (judged.truth == judged.decided).all(axis=1)
            table["loss"] = losses.mean(axis=1) if judged.multilabel else losses.sum(axis=1)
        return table

    def notes(self, predictions: Predictions) -> list[str]:
        binary = target_of(self.name).binary and len(predictions.classes) == 2
        return [f"The positive class is {predictions.classes[1]!r}."] if binary else []

    def read_stored(self, predictions: Predictions, source: str, options: Options) -> Problem:
        from medbench.tasks.readers.classification import from_predictions

        return from_predictions(predictions, source, options)
