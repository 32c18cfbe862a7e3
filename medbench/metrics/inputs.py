"""Checking a caller's labels and scores, and bringing them to the shapes that the metrics take."""

from typing import Any

import numpy as np

from medbench.errors import MedbenchError


def to_numpy(values: Any, name: str) -> np.ndarray:
    """An array from a sequence, a pandas object or either framework's tensor."""
    if hasattr(values, "asnumpy"):
        values = values.asnumpy()
    elif hasattr(values, "detach"):
        values = values.detach().cpu()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise MedbenchError(f"The rows of {name} differ in length. Give one row of equal length per case.") from error


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        array = to_numpy(values, name).astype(float)
    except (TypeError, ValueError) as error:
        raise MedbenchError(f"{name} must hold numbers ({error}).") from error
    if array.ndim not in (1, 2) or not array.size:
        raise MedbenchError(f"{name} is shaped {array.shape}. Give one value or one row per case.")
    table = array.reshape(len(array), -1)
    _refuse(~np.isfinite(table), table, name, "Every case needs a finite value.")
    return table


def _refuse(wrong: np.ndarray, table: np.ndarray, name: str, remedy: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise MedbenchError(f"{name} holds {table[row, column]:g} in row {row} (counting from 0). {remedy}")


def labels_and_scores(task: str, truth: Any, pred: Any, *, thresholded: bool) -> tuple[np.ndarray, np.ndarray]:
    """Labels and scores as `Classification` takes them. `thresholded` demands probabilities."""
    labels, scores = _numbers(truth, "truth"), _numbers(pred, "pred")
    if len(labels) != len(scores):
        raise MedbenchError(f"truth has {len(labels)} cases and pred has {len(scores)}. Give one row per case.")
    if thresholded and task in ("binary", "multilabel"):
        remedy = "Thresholding at 0.5 needs probabilities: apply a softmax or sigmoid, or ask for `auc` alone."
        _refuse((scores < 0) | (scores > 1), scores, "pred", remedy)
    columns = scores.shape[1]
    if task == "multilabel":
        if labels.shape != scores.shape:
            raise MedbenchError(f"truth has {labels.shape[1]} labels and pred has {columns}. Give one score per label.")
        _refuse(~np.isin(labels, (0, 1)), labels, "truth", "Multi-label flags are 0 or 1.")
        return labels.astype(int), scores
    if labels.shape[1] != 1:
        raise MedbenchError(f'truth has {labels.shape[1]} columns. Give class indices, or use task="multilabel".')
    if task == "binary":
        if columns > 2:
            raise MedbenchError(f'pred has {columns} columns. A binary task has one or two; try task="multiclass".')
        scores = np.stack([1 - scores[:, -1], scores[:, -1]], axis=1)
    elif columns == 1:
        raise MedbenchError(f"pred has one column. A {task} task needs one score per class.")
    classes = scores.shape[1]
    remedy = f"With these scores, labels are the whole numbers 0 to {classes - 1}."
    _refuse(~np.isin(labels, np.arange(classes)), labels, "truth", remedy)
    return labels[:, 0].astype(int), scores
