"""Metrics of order: AUC, average precision, the ROC curve and DeLong's test."""

import copy

import numpy as np
from scipy import sparse, special

from medbench.metrics.scorer import ratio


class Ranking:
    """Positive and negative items, binned once by score. An item is a case, or `counts` pixels of case `owners`."""

    def __init__(
        self,
        positive: np.ndarray,
        scores: np.ndarray,
        owners: np.ndarray | None = None,
        counts: np.ndarray | None = None,
        cases: int | None = None,
    ) -> None:
        levels = np.unique(scores[positive])
        self.levels = len(levels)
        level = np.searchsorted(levels, scores)
        tied = ~positive & (np.append(levels, np.nan)[level] == scores)
        self.tied_levels = np.unique(level[tied])
        # Bins: the positives at each level; the negatives below each, and above all; then, again, those tied with one.
        bins = np.where(positive, level, self.levels + level + tied)
        tied_bins = 2 * self.levels + 1 + np.searchsorted(self.tied_levels, level[tied])
        entries = np.ones(len(scores), np.int32) if counts is None else counts.astype(float)
        columns = np.arange(len(scores)) if owners is None else owners
        self.bins = sparse.csc_array(
            (np.append(entries, entries[tied]), (np.append(bins, tied_bins), np.append(columns, columns[tied]))),
            (2 * self.levels + 1 + len(self.tied_levels), cases or len(scores)),
        )

    def subset(self, rows: np.ndarray) -> "Ranking":
        """Return the ranking of these cases, among the levels of all."""
        part = copy.copy(self)
        part.bins = self.bins[:, rows]
        return part

    def _tally(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Per resample: positives by level, negatives by tied level, lower negatives by level, and all negatives."""
        positives, between, tied = np.split(
            (self.bins @ weights.T).astype(float, copy=False), [self.levels, 2 * self.levels + 1]
        )
        lower = np.cumsum(between, axis=0, out=between)
        return positives, tied, lower[:-1], lower[-1]

    def auc(self, weights: np.ndarray) -> np.ndarray:
        """The share of positive-negative pairs in the right order, ties counting half (Hanley and McNeil, 1982)."""
        positives, tied, lower, negatives = self._tally(weights)
        right = np.einsum("lr,lr->r", positives, lower) + np.einsum("lr,lr->r", positives[self.tied_levels], tied) / 2
        return ratio(right, np.einsum("lr->r", positives) * negatives)

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        """The mean, over positives, of the precision at their own score. Not interpolated."""
        positives, _, lower, negatives = self._tally(weights)
        found = np.cumsum(positives[::-1], axis=0)[::-1]
        precision = found / np.maximum(found + negatives - lower, 1)
        return ratio(np.einsum("lr,lr->r", positives, precision), positives.sum(axis=0))


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False- and true-positive rates as the threshold falls through each distinct score."""
    order = np.argsort(-scores, kind="stable")
    last_of_tie = np.append(np.diff(scores[order]) != 0, True)
    hits = np.append(0, np.cumsum(positive[order])[last_of_tie])
    alarms = np.append(0, np.cumsum(~positive[order])[last_of_tie])
    return ratio(alarms, alarms[-1:]), ratio(hits, hits[-1:])


def delong(positive: np.ndarray, first: np.ndarray, second: np.ndarray, patients: np.ndarray) -> float:
    """The two-sided p-value for two AUCs on the same cases (DeLong et al., 1988).

    Cases of one patient are pooled as Obuchowski (1997) does, which changes nothing when each has one.
    """
    sides = (positive, ~positive)
    patient_counts = [len(np.unique(patients[side])) for side in sides]
    if min(patient_counts) < 2:
        return np.nan
    placements = _placements(positive, second) - _placements(positive, first)
    difference, total = placements[positive].mean(), int(patients.max()) + 1
    ill, well = (np.bincount(patients[side], placements[side] - difference, total) / side.sum() for side in sides)
    variance = sum(count / (count - 1) * part @ part for count, part in zip(patient_counts, (ill, well), strict=True))
    variance += 2 * total / (total - 1) * ill @ well
    if variance <= 1e-30:
        return 1.0 if abs(difference) < 1e-15 else np.nan
    return float(2 * special.ndtr(-abs(difference) / np.sqrt(variance)))


def _placements(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each case, the share of the other class that it is rightly ordered against."""

    def share_below(others: np.ndarray) -> np.ndarray:
        ordered = np.sort(others)
        below, up_to = np.searchsorted(ordered, scores, "left"), np.searchsorted(ordered, scores, "right")
        return (below + up_to) / (2 * len(others))

    return np.where(positive, share_below(scores[~positive]), 1 - share_below(scores[positive]))
