"""Binary, multi-class, ordinal and multi-label metrics. docs/metrics.md has the formulas."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from medbench.metrics.ranking import Ranking
from medbench.metrics.scorer import (
    ALL,
    Basis,
    Cases,
    Key,
    Metric,
    Scorer,
    Values,
    by_class,
    by_name,
    error,
    group_names,
    left_out,
    mean_of_defined,
    ratio,
    weighted_mean,
)
from medbench.targets import target_of

RANKING_METRICS = ("auc", "auc_absent_zero", "average_precision")
_RATES = ("acc", "subset_acc", "balanced_acc", "f1", "macro_f1", "sensitivity", "specificity")
DECISION_METRICS, PROBABILITY_METRICS = (*_RATES, "quadratic_kappa"), ("brier", "ece")
METRICS = by_name(
    *map(Metric, RANKING_METRICS + _RATES),
    Metric("quadratic_kappa", bounds=(-1, 1)),
    error("brier", 2),
    error("ece", 1),
)
THRESHOLD = 0.5
CALIBRATION_BINS = 15


class Classification(Scorer):
    """`labels` holds class indices (cases,), or flags (cases, classes) for a multi-label task.

    `scores` is (cases, classes). A binary task is judged on its last column alone.
    """

    def __init__(
        self,
        task: str,
        labels: np.ndarray,
        scores: np.ndarray,
        metrics: Sequence[str] = ("auc",),
        classes: Sequence[str] | None = None,
        threshold: float = THRESHOLD,
    ) -> None:
        super().__init__(len(labels), metrics)
        indices = np.arange(scores.shape[1])
        target = target_of(task)
        self.multilabel, self.scores, self.threshold = target.multilabel, scores, threshold
        self.names = names = group_names(indices.tolist() if classes is None else classes)
        self.truth = labels.astype(bool) if target.multilabel else labels[:, None] == indices
        self.judged = slice(1, 2) if target.binary else slice(None)
        if target.multilabel:
            self.decided = scores > threshold
        elif target.binary:
            self.decided = (scores[:, -1:] > threshold) == indices
            self.binary = self.truth[:, -1], scores[:, -1]
        else:
            self.decided = scores.argmax(axis=1)[:, None] == indices
        self.inputs = lambda: Cases(labels.astype(int), (scores[:, -1] if target.binary else scores).copy(), names)
        present = self.truth.sum(axis=0)
        self.notes += left_out(names, present == 0, "for having no positive case")
        if target.multilabel:
            self.notes += left_out(names, present == self.cases, "for having no negative case")

    def evaluate(self, weights: np.ndarray) -> Values:
        values: Values = {}
        auc = self.class_auc(weights) if {"auc", "auc_absent_zero"} & set(self.metrics) else np.empty(0)
        outcomes = self._outcomes(weights, self.decided) if set(DECISION_METRICS) & set(self.metrics) else ()
        for metric in self.metrics:
            if metric == "auc_absent_zero":
                values[metric, ALL] = np.nan_to_num(auc).mean(axis=1)
            elif metric == "auc":
                values |= by_class(metric, auc, self.names[self.judged])
            elif metric == "average_precision":
                per_class = np.stack([ranking.average_precision(weights) for ranking in self._rankings], axis=1)
                values |= by_class(metric, per_class, self.names[self.judged])
            elif metric in ("acc", "subset_acc", "brier"):
                values[metric, ALL] = weighted_mean(weights, self._per_case[metric])
            elif metric == "ece":
                values[metric, ALL] = self._calibration_error(weights)
            elif metric == "quadratic_kappa":
                values[metric, ALL] = self._kappa(weights, *outcomes[1:3])
            else:
                values |= self._from_outcomes(metric, weights, *outcomes)
        return values

    def basis(self, key: Key) -> Basis:
        (metric, group), accuracies = key, ("acc", "subset_acc")
        if group == ALL and not self.binary:
            return Basis(self.everyone, self.everyone, is_share=True) if metric in accuracies else Basis(self.everyone)
        positive = self.truth[:, 1 if group == ALL else self.names.index(group)]
        rarer = positive if 2 * positive.sum() <= self.cases else ~positive
        shares = {"sensitivity": positive, "specificity": ~positive, **dict.fromkeys(accuracies, self.everyone)}
        trials = shares | dict.fromkeys((*RANKING_METRICS, "f1", "macro_f1", "balanced_acc"), rarer)
        return Basis(self.everyone if group == ALL else positive, trials.get(metric), metric in shares)

    def class_auc(self, weights: np.ndarray) -> np.ndarray:
        """Return the one-against-rest AUC of each judged class, shaped (resamples, classes)."""
        return np.stack([ranking.auc(weights) for ranking in self._rankings], axis=1)

    @cached_property
    def _rankings(self) -> list[Ranking]:
        return [Ranking(*pair) for pair in zip(self.truth.T[self.judged], self.scores.T[self.judged], strict=True)]

    def _outcomes(self, weights: np.ndarray, decided: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return, per resample and class, the true positives, positives, predicted positives, and all cases."""
        sums = [weights @ flags.astype(float) for flags in (self.truth & decided, self.truth, decided)]
        return *sums, weights.sum(axis=1, keepdims=True)

    def _from_outcomes(self, metric: str, weights: np.ndarray, *outcomes: np.ndarray) -> Values:
        if metric == "macro_f1" and self.binary:
            # BenchX defines this one with a score at the threshold counting as positive.
            outcomes = self._outcomes(weights, (self.scores[:, -1:] >= self.threshold) == np.arange(2))
        hits, positives, predicted, total = outcomes
        per_class = {
            "f1": ratio(2 * hits, positives + predicted),
            "sensitivity": ratio(hits, positives),
            "specificity": ratio(total - positives - predicted + hits, total - positives),
        }
        if metric == "macro_f1":
            return {(metric, ALL): mean_of_defined(per_class["f1"])}
        if metric == "balanced_acc":
            both = (per_class["sensitivity"] + per_class["specificity"]) / 2
            return {(metric, ALL): mean_of_defined(both if self.multilabel else per_class["sensitivity"])}
        if metric == "specificity" and not self.binary:
            per_class[metric][positives == 0] = np.nan
        values = by_class(metric, per_class[metric][:, self.judged], self.names[self.judged])
        if metric == "f1" and len(values) > 1:
            del values[metric, ALL]  # that mean is macro_f1
        return values

    @cached_property
    def _per_case(self) -> dict[str, np.ndarray]:
        right, errors = self.truth == self.decided, ((self.scores - self.truth) ** 2)[:, self.judged]
        all_right = right.all(axis=1).astype(float)
        if self.multilabel:
            return {"subset_acc": all_right, "acc": right.mean(axis=1), "brier": errors.mean(axis=1)}
        return {"subset_acc": all_right, "acc": all_right, "brier": errors.sum(axis=1)}

    def _kappa(self, weights: np.ndarray, positives: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        ranks = np.arange(len(self.names))
        observed = weights @ ((self.truth @ ranks - self.decided @ ranks) ** 2).astype(float)
        by_chance = ((positives @ (ranks[:, None] - ranks) ** 2) * predicted).sum(axis=1)
        return 1 - ratio(observed * weights.sum(axis=1), by_chance)

    @cached_property
    def _calibration_gaps(self) -> sparse.csc_array:
        """Each case's outcome less its confidence, in its confidence's bin: one set of bins per judged label."""
        if self.binary or self.multilabel:
            confidence, right = self.scores[:, self.judged], self.truth[:, self.judged]
        else:
            confidence, right = self.scores.max(axis=1, keepdims=True), self._per_case["subset_acc"][:, None]
        edges = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
        bins = np.searchsorted(edges, confidence) + CALIBRATION_BINS * np.arange(confidence.shape[1])
        cases = np.arange(self.cases).repeat(confidence.shape[1])
        shape = (CALIBRATION_BINS * confidence.shape[1], self.cases)
        return sparse.csc_array(((right - confidence).ravel() / confidence.shape[1], (bins.ravel(), cases)), shape)

    def _calibration_error(self, weights: np.ndarray) -> np.ndarray:
        return ratio(np.abs(self._calibration_gaps @ weights.T).sum(axis=0), weights.sum(axis=1))


def macro_auc(task: str, labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean AUC over the classes that have one."""
    return Classification(task, labels, scores).overall()["auc"]
