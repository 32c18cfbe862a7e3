"""Classification metrics, each computed for many weightings of the cases at once.

A bootstrap resample is a row of `weights` (resamples, cases) that counts how often each case was drawn, so scores
are sorted once however many resamples there are. An undefined value is NaN.
"""

from functools import cached_property

import numpy as np

THRESHOLD = 0.5


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, and NaN where the denominator is zero."""
    undefined = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), np.nan)
    return np.divide(numerator, denominator, out=undefined, where=denominator > 0)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis, leaving out NaN."""
    return ratio(np.nansum(values, axis=-1), (~np.isnan(values)).sum(axis=-1))


class Ranking:
    """One class against the rest, sorted by score."""

    def __init__(self, positive: np.ndarray, scores: np.ndarray) -> None:
        negatives = np.flatnonzero(~positive)
        self.negatives = negatives[np.argsort(scores[negatives], kind="stable")]
        self.positives = np.flatnonzero(positive)
        ordered = scores[self.negatives]
        self.below = np.searchsorted(ordered, scores[self.positives], side="left")
        self.below_or_tied = np.searchsorted(ordered, scores[self.positives], side="right")

    def auc(self, weights: np.ndarray) -> np.ndarray:
        """The share of positive-negative pairs in the right order, ties counting half (Hanley and McNeil, 1982)."""
        negatives = np.zeros((len(weights), len(self.negatives) + 1))
        np.cumsum(weights.take(self.negatives, axis=1), axis=1, out=negatives[:, 1:])
        positives = weights.take(self.positives, axis=1)
        beaten = (negatives.take(self.below, axis=1) + negatives.take(self.below_or_tied, axis=1)) / 2
        return ratio((positives * beaten).sum(axis=1), positives.sum(axis=1) * negatives[:, -1])


class Classification:
    """Labels and scores for one split.

    `scores` is (cases, classes). `labels` holds class indices (cases,), or flags (cases, classes) for a multi-label
    task. A binary task is judged on its last column alone.
    """

    def __init__(self, task: str, labels: np.ndarray, scores: np.ndarray) -> None:
        self.task = task
        classes = np.arange(scores.shape[1])
        self.truth = labels.astype(bool) if task == "multilabel" else labels[:, None] == classes
        self.scores = scores
        if task == "multilabel":
            self.decided = scores > THRESHOLD
        elif task == "binary":
            self.scores = np.stack([-scores[:, -1], scores[:, -1]], axis=1)
            self.decided = (scores[:, -1:] > THRESHOLD) == classes
        else:
            self.decided = scores.argmax(axis=1)[:, None] == classes

    @cached_property
    def _rankings(self) -> list[Ranking]:
        return [Ranking(positive, scores) for positive, scores in zip(self.truth.T, self.scores.T, strict=True)]

    def class_auc(self, weights: np.ndarray) -> np.ndarray:
        """One-against-rest AUC, shaped (resamples, classes). Undefined without both positives and negatives."""
        return np.stack([ranking.auc(weights) for ranking in self._rankings], axis=1)

    def class_f1(self, weights: np.ndarray) -> np.ndarray:
        """2TP / (2TP + FP + FN), shaped (resamples, classes). Undefined for a class neither present nor predicted."""
        return ratio(2 * (weights @ (self.truth & self.decided)), weights @ self.truth + weights @ self.decided)

    def subset_acc(self, weights: np.ndarray) -> np.ndarray:
        """The share of cases with every label right."""
        return ratio(weights @ (self.truth == self.decided).all(axis=1), weights.sum(axis=1))

    def acc(self, weights: np.ndarray) -> np.ndarray:
        """The share of right labels: per label for a multi-label task, as MedMNIST has it."""
        if self.task != "multilabel":
            return self.subset_acc(weights)
        return ratio(weights @ (self.truth == self.decided).mean(axis=1), weights.sum(axis=1))


def macro_auc(task: str, labels: np.ndarray, scores: np.ndarray) -> float:
    """The mean AUC over the classes that have one."""
    return float(mean_of_defined(Classification(task, labels, scores).class_auc(np.ones((1, len(labels)))))[0])


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False- and true-positive rates as the threshold falls through each distinct score."""
    order = np.argsort(-scores, kind="stable")
    last_of_tie = np.append(np.diff(scores[order]) != 0, True)
    hits = np.append(0, np.cumsum(positive[order])[last_of_tie])
    alarms = np.append(0, np.cumsum(~positive[order])[last_of_tie])
    return ratio(alarms, alarms[-1:]), ratio(hits, hits[-1:])
