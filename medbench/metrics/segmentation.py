"""Overlap and surface metrics for 2D and 3D masks. Cases are measured one at a time, and only their sums are kept."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from medbench.arrays import bounding_box, contiguous
from medbench.metrics.scorer import (
    ALL,
    Basis,
    Key,
    Metric,
    Scorer,
    StreamedCases,
    Values,
    by_class,
    by_name,
    class_basis,
    error,
    group_names,
    left_out,
    mean_of_defined,
    ratio,
    weighted_mean,
)

METRICS = by_name(*map(Metric, ("dice", "pooled_dice", "mdice", "iou")), error("hd95"), Metric("surface_dice"))


@dataclass(frozen=True)
class MaskPair:
    """Class indices, with 0 for background. Pixels outside `scored` are in neither mask."""

    truth: np.ndarray
    pred: np.ndarray
    spacing_mm: tuple[float, ...]
    scored: np.ndarray | None = None

    @property
    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The truth and the prediction, with background wherever they are not scored."""
        return (self.truth, self.pred) if self.scored is None else (self.truth * self.scored, self.pred * self.scored)


class Segmentation(Scorer):
    """`pairs` yields the cases, and is called again for a plug-in metric."""

    by_case = ("overlap", "true_size", "size", "per_case")

    def __init__(
        self,
        pairs: Callable[[], Iterable[MaskPair]],
        metrics: Sequence[str],
        names: Mapping[int, str],
        tolerance_mm: float,
    ) -> None:
        surfaces = bool({"hd95", "surface_dice"} & set(metrics))
        measured, spacings = [], []
        for pair in pairs():
            measured.append(_measure(pair, tolerance_mm if surfaces else None))
            spacings.append(pair.spacing_mm)
        super().__init__(len(measured), metrics)
        classes = sorted({0, *names, *(index for case in measured for index in case)})
        classes = classes if len(classes) > 1 else [0, 1]
        absent = (0, 0, 0, np.nan, np.nan)
        table = np.array([[case.get(index, absent) for index in classes] for case in measured], float)
        self.overlap, self.true_size, predicted_size, hd95, surface_dice = np.moveaxis(table, 2, 0)
        self.size = self.true_size + predicted_size
        self.names = group_names([names.get(index, index) for index in classes[1:]])
        by_value = [str(names.get(index, index)) for index in range(1, classes[-1] + 1)]
        self.inputs = lambda: StreamedCases(lambda: (pair.masks for pair in pairs()), by_value, spacings)
        per_case = {
            "dice": ratio(2 * self.overlap, self.size),
            "iou": ratio(self.overlap, self.size - self.overlap),
            "hd95": hd95,
            "surface_dice": surface_dice,
        }
        self.per_case = {metric: values[:, 1:] for metric, values in per_case.items()}
        self._explain(self.true_size[:, 1:] > 0, predicted_size[:, 1:] > 0)

    def evaluate(self, weights: np.ndarray) -> Values:
        pooled = ratio(2 * (weights @ self.overlap), weights @ self.size)
        values: Values = {}
        for metric in self.metrics:
            if metric == "mdice":
                values[metric, ALL] = mean_of_defined(pooled)
            else:
                per_class = pooled[:, 1:] if metric == "pooled_dice" else weighted_mean(weights, self.per_case[metric])
                values |= by_class(metric, per_class, self.names)
        return values

    def basis(self, key: Key) -> Basis:
        metric, group = key
        if metric == "mdice":
            return Basis(self.everyone)
        defined = ~np.isnan(self.per_case.get(metric, self.per_case["dice"]))
        return class_basis(defined, group, self.names)

    def _explain(self, true: np.ndarray, predicted: np.ndarray) -> None:
        self.notes += left_out(self.names, ~(true | predicted).any(axis=0), "for being in no mask")
        no_distance = " and have no hd95" if "hd95" in self.metrics else ""
        conventions = {
            "are empty on both sides, and are left out": ~true & ~predicted,
            f"have a prediction where the truth is empty; they score 0{no_distance}": ~true & predicted,
            f"have an empty prediction; they score 0{no_distance}": true & ~predicted,
        }
        for convention, cases in conventions.items():
            counts = ", ".join(
                f"{count} of class {name}" for name, count in zip(self.names, cases.sum(0), strict=True) if count
            )
            if counts:
                self.notes.append(f"Masks that {convention}: {counts}.")


def _measure(pair: MaskPair, tolerance_mm: float | None) -> dict[int, tuple[float, ...]]:
    """For each class that occurs: overlap, true size, predicted size, hd95 and surface Dice."""
    box = bounding_box(*(masks := pair.masks))
    truth, pred = (contiguous(mask[box]) for mask in masks)
    length = int(max(truth.max(initial=0), pred.max(initial=0))) + 1
    parts = (truth[(truth == pred) & (truth > 0)], truth[truth > 0], pred[pred > 0])
    counts = np.array([np.bincount(part, minlength=length) for part in parts])
    # The background is all the rest.
    total = pair.truth.size if pair.scored is None else np.count_nonzero(pair.scored)
    counts[:, 0] = total - np.array([np.count_nonzero(truth | pred), *counts[1:].sum(axis=1)])
    measures = {}
    for index in np.flatnonzero(counts.any(axis=0)).tolist():
        surface = (np.nan, 0.0)
        if index and tolerance_mm is not None and counts[1:, index].all():
            surface = surface_metrics(truth == index, pred == index, pair.spacing_mm, tolerance_mm)
        measures[index] = (*counts[:, index].tolist(), *surface)
    return measures


def surface_metrics(
    truth: np.ndarray, pred: np.ndarray, spacing_mm: Sequence[float], tolerance_mm: float
) -> tuple[float, float]:
    """The 95% Hausdorff distance and the surface Dice of two masks that are not empty.

    A surface is the centres of a mask's pixels that share a side with background or the image's border.
    """
    box = bounding_box(truth, pred)
    first, second = _surface(truth[box]), _surface(pred[box])
    distances = [_distances(source, target, spacing_mm) for source, target in ((first, second), (second, first))]
    # The allowance keeps a distance of exactly the tolerance inside it, despite rounding.
    near = np.concatenate(distances) <= tolerance_mm * (1 + 1e-6)
    return float(max(np.percentile(one_way, 95) for one_way in distances)), float(near.mean())


def _surface(mask: np.ndarray) -> np.ndarray:
    padded, inner = np.pad(mask, 1), mask.copy()
    for axis in range(mask.ndim):
        for beside in (slice(2, None), slice(-2)):
            inner &= padded[tuple(beside if each == axis else slice(1, -1) for each in range(mask.ndim))]
    return mask ^ inner


def _distances(source: np.ndarray, target: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Return the distance from each point of one surface to the other."""
    from scipy import spatial

    apart, others = (
        np.column_stack(np.unravel_index(np.flatnonzero(each), each.shape)) * spacing_mm
        for each in (source & ~target, target)
    )
    found = spatial.KDTree(others, 32, compact_nodes=False, balanced_tree=False).query(apart)[0]
    return np.append(found, np.zeros(np.count_nonzero(source) - len(found)))
