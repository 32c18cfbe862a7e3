"""Labels and scores as the metrics take them, with an account of where they came from."""

from dataclasses import dataclass, field

import numpy as np

from medbench.data.columns import Column


@dataclass
class Layout:
    """`labels` are class indices, or flags shaped like `scores`."""

    classes: list[str]
    labels: np.ndarray
    scores: np.ndarray
    label_columns: list[Column]
    score_columns: list[Column]
    how: str  # the predictions were read
    decisions: bool = False  # the scores only flag predicted labels
    ordered: bool = False  # the positive class has been put second
    threshold: float | None = None  # that the table's own predicted labels show
    agreeing: list[Column] = field(default_factory=list)  # predicted labels that follow from the scores


class Skip(Exception):
    """The user asked for these rows to be left out, so the rest are read afresh."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows


def is_highest(scores: np.ndarray, classes: np.ndarray) -> bool:
    """Tell whether each case's class has its highest score."""
    return np.array_equal(scores[np.arange(len(scores)), classes], scores.max(axis=1))
