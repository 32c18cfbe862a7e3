"""A run's `threshold`: whether it can have one, and the predictions with it."""

from dataclasses import replace

import numpy as np

from medbench.core.parameters import Parameters
from medbench.data.cases import Dataset, multi_hot_of
from medbench.data.predictions import Predictions
from medbench.errors import MedbenchError
from medbench.metrics.thresholds import check_fittable, fit_threshold
from medbench.targets import target_of

DECISIONS = ("sensitivity", "specificity", "ppv", "npv", "mcc")  # the metrics that a run with a threshold adds


def check_threshold(params: Parameters, dataset: Dataset) -> None:
    """Refuse, before any training, a threshold that could not be used."""
    if params.threshold is None:
        return
    target, val = dataset.target, dataset.splits.get("val")
    if not target.multilabel and not (target.classifies and len(dataset.classes) == 2):
        raise MedbenchError(
            f"threshold is for two classes or several labels, and the task is {dataset.task}. Unset it."
        )
    if any(dataset.merged.values()):
        raise MedbenchError("A target merges some classes, so no threshold of the source's suits it. Unset threshold.")
    if isinstance(params.threshold, str):
        if params.checkpoint or val is None or val.labels is None:
            raise MedbenchError(
                f'threshold="{params.threshold}" is fitted on the val split, which this run does not score. Give a '
                "number, such as the one in the summary of the run that trained the model."
            )
        check_fittable(val.multi_hot(len(dataset.classes)), dataset.classes, params.threshold)


def with_threshold(predictions: Predictions, threshold: float | str | None) -> tuple[Predictions, dict[str, float]]:
    """Return the predictions with the threshold, and its value for each class that is judged. Only val bears on it."""
    judged = slice(None) if target_of(predictions.task).multilabel else slice(1, 2)
    names, above = predictions.classes[judged], None
    values: list[float] = []
    if isinstance(threshold, str):
        if (val := predictions.splits.get("val")) is None or val.labels is None:
            raise MedbenchError(f'threshold="{threshold}" is fitted on the val split. Give its predictions too.')
        columns = zip(multi_hot_of(val.labels, len(predictions.classes)).T[judged], val.scores.T[judged], strict=True)
        values = [fit_threshold(*column, threshold) for column in columns]
        above = np.nextafter(values, -np.inf)  # a fitted threshold is some case's score, and that case is positive
    elif threshold is not None:
        above = np.array(values := [threshold] * len(names))
    splits = {
        name: replace(cases, thresholds=None if above is None else np.tile(above, (len(cases.ids), 1)))
        for name, cases in predictions.splits.items()
    }
    return replace(predictions, splits=splits), dict(zip(names, values, strict=False))
