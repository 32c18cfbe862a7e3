"""Rotated ellipses: exact overlap, and errors of angle and axes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from medbench.metrics.precision import COCO_RECALLS, Matches, match_greedily, object_cases
from medbench.metrics.scorer import (
    Basis,
    Key,
    Metric,
    Scorer,
    Values,
    by_class,
    class_basis,
    error,
    group_names,
    left_out,
    ratio,
)

ELLIPSE = ["cx", "cy", "a", "b", "angle"]  # semi-axes, and the angle of `a` in radians
CIRCUMFERENCE = "circumference_error"  # in mm, so it needs the spacing
DECLARED = (
    *(Metric("dice"), Metric("iou"), error("angle_error", 90), error("major_axis_error"), error("minor_axis_error")),
    *(Metric("ap50"), error(CIRCUMFERENCE)),
)
METRICS = [metric.name for metric in DECLARED if metric.name != CIRCUMFERENCE]
_ERRORS = [metric.name for metric in DECLARED if metric.name != "ap50"]  # in the order that `_errors` gives them
_MISSED = (0, 0, 90, np.nan, np.nan, np.nan)


class Ellipses(Scorer):
    """Both tables have `image` and `label` indices and ELLIPSE, and `pred` has `score`.

    `spacing_mm` is (images, 2): a pixel's height and width.
    """

    by_case = ("sums", "counts", "matches")

    def __init__(
        self,
        truth: pd.DataFrame,
        pred: pd.DataFrame,
        images: int,
        classes: Sequence[str],
        metrics: Sequence[str],
        spacing_mm: np.ndarray | None = None,
    ) -> None:
        from scipy.optimize import linear_sum_assignment

        super().__init__(images, metrics)
        self.names, self.inputs = group_names(classes), lambda: object_cases(truth, pred, images, classes)
        pred = pred.sort_values(["image", "score"], ascending=[True, False], kind="stable")
        true_shapes, shapes = (_major_first(table[ELLIPSE].to_numpy(float)) for table in (truth, pred))
        errors, hit = np.tile(_MISSED, (len(truth), 1)), np.zeros(len(pred), bool)
        candidates = pred.groupby(["image", "label"]).indices
        for place, objects in truth.groupby(["image", "label"]).indices.items():
            if (rows := candidates.get(place)) is None:
                continue
            overlaps = np.array([[iou(shapes[row], true_shapes[at]) for at in objects] for row in rows])
            hit[rows] = match_greedily(overlaps, 0.5, np.zeros(len(objects), bool), second_choice=True) == 1
            # Only as many of the top-scoring ellipses as there are true ones, or guessing often would pay.
            for row, at in zip(*linear_sum_assignment(overlaps[: len(objects)], maximize=True), strict=True):
                pixel = np.full(2, np.nan) if spacing_mm is None else spacing_mm[place[0]]
                errors[objects[at]] = _errors(true_shapes[objects[at]], shapes[rows[row]], overlaps[row, at], pixel)

        self.sums, self.counts = map(list, np.zeros((2, len(_MISSED), images, len(classes))))
        for sums, counts, column in zip(self.sums, self.counts, errors.T, strict=True):
            np.add.at(sums, (truth["image"], truth["label"]), np.nan_to_num(column))
            np.add.at(counts, (truth["image"], truth["label"]), ~np.isnan(column))
        owners, scores, labels = (pred[column].to_numpy() for column in ("image", "score", "label"))
        self.matches = [
            Matches(owners[labels == label], scores[labels == label], hit[labels == label], objects)
            for label, objects in enumerate(self.counts[0].T)
        ]
        self.notes += left_out(self.names, ~self.counts[0].any(axis=0), "for having no true ellipse")
        if missed := np.isnan(errors[:, _ERRORS.index("minor_axis_error")]).sum():
            self.notes.append(
                f"Ellipses with no prediction score 0, err by 90 degrees and have no axis errors: {missed}."
            )

    def evaluate(self, weights: np.ndarray) -> Values:
        values: Values = {}
        for metric in self.metrics:
            if metric == "ap50":
                per_class = np.stack([each.average_precision(weights, COCO_RECALLS) for each in self.matches], axis=1)
            else:
                at = _ERRORS.index(metric)
                per_class = ratio(weights @ self.sums[at], weights @ self.counts[at])
            values |= by_class(metric, per_class, self.names)
        return values

    def basis(self, key: Key) -> Basis:
        metric, group = key
        present = self.counts[0 if metric == "ap50" else _ERRORS.index(metric)] > 0
        return class_basis(present, group, self.names)


def _major_first(ellipses: np.ndarray) -> np.ndarray:
    swapped = ellipses[:, [0, 1, 3, 2, 4]] + np.array([0, 0, 0, 0, np.pi / 2])
    return np.where(ellipses[:, 2:3] < ellipses[:, 3:4], swapped, ellipses)


def _errors(true: np.ndarray, predicted: np.ndarray, overlap: float, spacing_mm: np.ndarray) -> tuple[float, ...]:
    turn = np.degrees(true[4] - predicted[4]) % 180
    around = abs(circumference(true, spacing_mm) - circumference(predicted, spacing_mm))
    return 2 * overlap / (1 + overlap), overlap, min(turn, 180 - turn), *np.abs(true[2:4] - predicted[2:4]), around


def circumference(ellipse: np.ndarray, spacing_mm: np.ndarray) -> float:
    """In mm, by the complete elliptic integral. `spacing_mm` is a pixel's height and width."""
    from scipy import special

    if not np.isfinite(spacing_mm).all():
        return np.nan
    a, b = np.linalg.svd(spacing_mm[::-1, None] * _axes(ellipse), compute_uv=False)
    return float(4 * a * special.ellipe(1 - (b / a) ** 2))


def _axes(ellipse: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(ellipse[4]), np.sin(ellipse[4])
    return np.array([[cos, -sin], [sin, cos]]) * ellipse[2:4]


def iou(first: np.ndarray, second: np.ndarray) -> float:
    """Exact: the intersection's area is the integral along each outline's arcs inside the other (Green's theorem)."""
    if np.hypot(*(first[:2] - second[:2])) >= first[2:4].max() + second[2:4].max():
        return 0.0
    origin = first[:2]
    # Where the outlines coincide, the arc counts for the first ellipse alone.
    shared = _arcs_inside(first, second, origin, 1 + 1e-11) + _arcs_inside(second, first, origin, 1 - 1e-11)
    return float(np.clip(shared / (np.pi * (first[2] * first[3] + second[2] * second[3]) - shared), 0, 1))


def _arcs_inside(outline: np.ndarray, region: np.ndarray, origin: np.ndarray, limit: float) -> float:
    # Where the region is the unit disc, the outline is c + u cos t + v sin t, and crossings solve a quartic in e^it.
    c, u, v = np.linalg.solve(_axes(region), np.column_stack([outline[:2] - region[:2], _axes(outline)])).T
    w = (u - 1j * v) / 2
    outer, inner = w @ w, 2 * c @ w
    quartic = np.array([outer, inner, c @ c + (u @ u + v @ v) / 2 - 1, np.conj(inner), np.conj(outer)])
    quartic[np.abs(quartic) < 1e-13] = 0
    # A root off the unit circle only splits an arc in two.
    cuts = np.sort(np.append(np.angle(np.roots(quartic)), [-np.pi, np.pi]))
    middles = (cuts[1:] + cuts[:-1]) / 2
    inside = ((c + np.outer(np.cos(middles), u) + np.outer(np.sin(middles), v)) ** 2).sum(axis=1) < limit
    x, y = _axes(outline) @ np.array([np.cos(cuts), np.sin(cuts)])
    centre = outline[:2] - origin
    swept = outline[2] * outline[3] * cuts + centre[0] * y - centre[1] * x
    return float(np.diff(swept)[inside].sum() / 2)
