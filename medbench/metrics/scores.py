"""Metrics as rows of a table, each with its bootstrap interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from medbench.errors import MedbenchError, unknown
from medbench.metrics.classification import Classification, mean_of_defined
from medbench.metrics.inputs import labels_and_scores, to_numpy
from medbench.metrics.resampling import bootstrap_weights, percentile_interval

COLUMNS = ["metric", "split", "group", "value", "low", "high", "n"]
METRICS = ("auc", "acc", "subset_acc", "f1", "macro_f1")
DEFAULT_METRICS = {
    "binary": ("auc", "acc", "f1"),
    "multiclass": ("auc", "acc", "f1", "macro_f1"),
    "ordinal": ("auc", "acc", "f1", "macro_f1"),
    "multilabel": ("auc", "acc", "subset_acc", "f1", "macro_f1"),
}
_ALL = -1


def score(
    truth: Any,
    pred: Any,
    task: str,
    metrics: Sequence[str] | None = None,
    patients: Any = None,
    resamples: int = 1000,
    *,
    classes: Sequence[str] | None = None,
    split: str = "test",
    seed: int = 0,
) -> pd.DataFrame:
    """Score predictions, with 95% bootstrap intervals that resample `patients` when given and cases otherwise.

    `truth` holds class indices, or 0/1 flags for `task="multilabel"`. `pred` holds one score per class; a binary task
    may give the positive class's score alone. `classes` names the per-class rows. docs/metrics.md has the definitions.
    """
    if task not in DEFAULT_METRICS:
        raise unknown("task", task, DEFAULT_METRICS)
    wanted = [metrics] if isinstance(metrics, str) else list(metrics or DEFAULT_METRICS[task])
    for metric in wanted:
        if metric not in METRICS:
            raise unknown("metric", metric, METRICS)
    if not isinstance(resamples, int | np.integer) or resamples < 0:
        raise MedbenchError(f"resamples is {resamples!r}. Give a whole number, or 0 for no intervals.")
    labels, scores = labels_and_scores(task, truth, pred, thresholded=wanted != ["auc"])
    names = [str(name) for name in (range(scores.shape[1]) if classes is None else classes)]
    if len(names) != scores.shape[1]:
        raise MedbenchError(f"classes has {len(names)} names for {scores.shape[1]} classes. Give one name per class.")
    # "all" is the group of the overall rows.
    names = ["class all" if name == "all" else name for name in names]

    cases = Classification(task, labels, scores)
    observed = _evaluate(cases, wanted, np.ones((1, len(labels))))
    draws = bootstrap_weights(_patient_ids(patients, len(labels)), resamples, seed)
    blocks = [_evaluate(cases, wanted, weights) for weights in draws]
    rows = []
    for (metric, index), value in observed.items():
        low, high = percentile_interval(np.concatenate([[], *(block[metric, index] for block in blocks)]))
        group, n = ("all", len(labels)) if index == _ALL else (names[index], int(cases.truth[:, index].sum()))
        rows.append((metric, split, group, float(value[0]), low, high, n))
    return pd.DataFrame(sorted(rows, key=lambda row: row[2] != "all"), columns=COLUMNS)


def _patient_ids(patients: Any, cases: int) -> np.ndarray:
    if patients is None:
        return np.arange(cases)
    ids = to_numpy(patients, "patients").ravel()
    if len(ids) != cases or pd.isna(ids).any():
        raise MedbenchError(f"patients has {pd.notna(ids).sum()} ids for {cases} cases. Give one id per case.")
    # Numbered by first appearance, so that the draws do not depend on how the ids are spelt.
    return pd.factorize(ids)[0]


def _evaluate(cases: Classification, metrics: list[str], weights: np.ndarray) -> dict[tuple[str, int], np.ndarray]:
    """One value per row of `weights`, for each metric and class index."""
    values = {}
    for metric in metrics:
        if metric in ("acc", "subset_acc"):
            values[metric, _ALL] = getattr(cases, metric)(weights)
            continue
        per_class = cases.class_auc(weights) if metric == "auc" else cases.class_f1(weights)
        if metric == "macro_f1":
            values[metric, _ALL] = mean_of_defined(per_class)
        elif cases.task == "binary":
            values[metric, _ALL] = per_class[:, 1]
        else:
            if metric == "auc":
                values[metric, _ALL] = mean_of_defined(per_class)
            values.update({(metric, index): column for index, column in enumerate(per_class.T)})
    return values
