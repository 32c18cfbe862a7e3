"""Binary, multi-class, ordinal and multi-label metrics. docs/scoring.md has the formulas."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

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

if TYPE_CHECKING:
    from medbench.data.predictions import Predictions

RANKING_METRICS = ("auc", "auc_absent_zero", "average_precision")
_RATES = ("acc", "subset_acc", "balanced_acc", "f1", "macro_f1", "sensitivity", "specificity", "ppv", "npv")
DECISION_METRICS, PROBABILITY_METRICS = (*_RATES, "mcc", "quadratic_kappa"), ("brier", "ece")
_OF_EVERY_CASE = ("acc", "subset_acc", "quadratic_kappa", *PROBABILITY_METRICS)
METRICS = by_name(
    *map(Metric, RANKING_METRICS + _RATES),
    Metric("mcc", bounds=(-1, 1)),
    Metric("quadratic_kappa", bounds=(-1, 1)),
    error("brier", 2),
    error("ece", 1),
)
THRESHOLD = 0.5
CALIBRATION_BINS = 15


class Classification(Scorer):
    """`labels` holds class indices (cases,), or flags (cases, classes) for a multi-label task.

    `scores` is (cases, classes). A binary task is judged on its last column alone. `threshold` may have a row for
    each case, and a column for each judged class.
    """

    by_case: ClassVar[tuple[str, ...]] = ("truth", "decided", "scores", "threshold")

    def __init__(
        self,
        task: str,
        labels: np.ndarray,
        scores: np.ndarray,
        metrics: Sequence[str] = ("auc",),
        classes: Sequence[str] | None = None,
        threshold: float | np.ndarray = THRESHOLD,
    ) -> None:
        super().__init__(len(labels), metrics)
        indices = np.arange(scores.shape[1])
        target = target_of(task)
        self.multilabel, self.scores = target.multilabel, scores
        self.threshold = (
            np.broadcast_to(threshold, (self.cases, np.shape(threshold)[-1])) if np.ndim(threshold) else threshold
        )
        self.names = names = group_names(indices.tolist() if classes is None else classes)
        self.truth = labels.astype(bool) if target.multilabel else labels[:, None] == indices
        self.judged = slice(1, 2) if target.binary else slice(None)
        if target.binary or target.multilabel:
            self.bounds["brier"] = (0, 1)  # only a sum over classes can reach 2
        if target.multilabel:
            self.decided = scores > threshold
        elif target.binary or (len(indices) == 2 and np.ndim(threshold)):
            self.decided = (scores[:, -1:] > threshold) == indices
            self.binary = (self.truth[:, -1], scores[:, -1]) if target.binary else None
        else:
            self.decided = scores.argmax(axis=1)[:, None] == indices
        self.inputs = lambda: Cases(labels.astype(int), (scores[:, -1] if target.binary else scores).copy(), names)
        present = self.truth.sum(axis=0)
        self.notes += left_out(names, present == 0, "for having no positive case")
        if target.multilabel:
            self.notes += left_out(names, present == self.cases, "for having no negative case")

    @classmethod
    def of(cls, predictions: "Predictions", split: str, metrics: Sequence[str] = ("auc",)) -> Self:
        """Return the scorer of a run's split, at the run's threshold."""
        cases = predictions.splits[split]
        assert cases.labels is not None
        return cls(
            predictions.task, cases.labels, cases.scores, metrics, predictions.classes_of(split), cases.threshold
        )

    def evaluate(self, weights: np.ndarray) -> Values:
        values: Values = {}
        auc = self.class_auc(weights) if {"auc", "auc_absent_zero"} & set(self.metrics) else np.empty(0)
        if set(self.metrics) - set(RANKING_METRICS):
            weights = weights.astype(float)  # once, and not in each product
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
            elif metric == "mcc":
                values |= self._correlation(*outcomes)
            elif metric == "quadratic_kappa":
                values[metric, ALL] = self._kappa(weights, *outcomes[1:3])
            else:
                values |= self._from_outcomes(metric, weights, *outcomes)
        return values

    def basis(self, key: Key) -> Basis:
        metric, group = key
        if metric in _OF_EVERY_CASE:
            return Basis(self.everyone)
        one_class = group != ALL or self.binary is not None
        columns = slice(at := 1 if group == ALL else self.names.index(group), at + 1) if one_class else slice(None)
        positive, decided = self.truth[:, columns], self.decided[:, columns]
        counted = self.everyone if group == ALL else positive[:, 0]
        shares = {"sensitivity": positive, "specificity": ~positive, "ppv": decided, "npv": ~decided}
        if metric in shares:
            return Basis(counted, shares[metric])
        if one_class:
            return Basis(counted, np.hstack([positive, ~positive]), 2 if metric in ("macro_f1", "balanced_acc") else 1)
        return Basis(counted, positive ^ (self.multilabel & (2 * positive.sum(axis=0) > self.cases)))

    def class_auc(self, weights: np.ndarray) -> np.ndarray:
        """Return the one-against-rest AUC of each judged class, shaped (resamples, classes)."""
        return np.stack([ranking.auc(weights) for ranking in self._rankings], axis=1)

    @cached_property
    def _rankings(self) -> list[Ranking]:
        return [Ranking(*pair) for pair in zip(self.truth.T[self.judged], self.scores.T[self.judged], strict=True)]

    def _outcomes(self, weights: np.ndarray, decided: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return, per resample and class, the true positives, positives, predicted positives, and all cases."""
        sums = weights @ np.hstack([self.truth & decided, self.truth, decided, self.everyone[:, None]], dtype=float)
        return *np.split(sums[:, :-1], 3, axis=1), sums[:, -1:]

    def _from_outcomes(self, metric: str, weights: np.ndarray, *outcomes: np.ndarray) -> Values:
        if metric == "macro_f1" and self.binary:
            # BenchX defines this one with a score at the threshold counting as positive.
            outcomes = self._outcomes(weights, (self.scores[:, -1:] >= self.threshold) == np.arange(2))
        hits, positives, predicted, total = outcomes
        per_class = {
            "f1": ratio(2 * hits, positives + predicted),
            "sensitivity": ratio(hits, positives),
            "specificity": ratio(total - positives - predicted + hits, total - positives),
            "ppv": ratio(hits, predicted),
            "npv": ratio(total - positives - predicted + hits, total - predicted),
        }
        if metric == "macro_f1":
            return {(metric, ALL): mean_of_defined(per_class["f1"])}
        if metric == "balanced_acc":
            both = (per_class["sensitivity"] + per_class["specificity"]) / 2
            return {(metric, ALL): mean_of_defined(both if self.multilabel else per_class["sensitivity"])}
        if metric in ("specificity", "npv") and not self.binary:
            per_class[metric][positives == 0] = np.nan
        values = by_class(metric, per_class[metric][:, self.judged], self.names[self.judged])
        if metric == "f1" and len(values) > 1:
            del values[metric, ALL]  # that mean is macro_f1
        return values

    def _correlation(self, hits: np.ndarray, positives: np.ndarray, predicted: np.ndarray, total: np.ndarray) -> Values:
        """Matthews's, in Gorodkin's (2004) form for several classes. A constant answer scores 0."""
        parts = [total * hits - positives * predicted, positives * (total - positives), predicted * (total - predicted)]
        shared, true, said = parts if self.multilabel else (part.sum(axis=1, keepdims=True) for part in parts)
        values = np.where(true > 0, np.nan_to_num(ratio(shared, np.sqrt(true * said))), np.nan)
        return by_class("mcc", values, self.names if self.multilabel else [ALL])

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

    @property
    def confidences(self) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities whose calibration is judged and whether each came true, both (cases, judged labels)."""
        if self.binary or self.multilabel:
            return self.scores[:, self.judged], self.truth[:, self.judged]
        return self.scores.max(axis=1, keepdims=True), self._per_case["subset_acc"][:, None]

    @cached_property
    def _calibration_gaps(self) -> sparse.csc_array:
        """Each case's outcome less its confidence, in its confidence's bin: one set of bins per judged label."""
        confidence, right = self.confidences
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
