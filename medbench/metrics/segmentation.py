"""Overlap and surface metrics for 2D and 3D masks. Cases are measured one at a time, and only their sums are kept."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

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
    truth, pred = (pair.truth, pair.pred) if pair.scored is None else (pair.truth[pair.scored], pair.pred[pair.scored])
    length = int(max(truth.max(initial=0), pred.max(initial=0))) + 1
    counts = np.array([np.bincount(part.ravel(), minlength=length) for part in (truth[truth == pred], truth, pred)])
    measures = {}
    for index in np.flatnonzero(counts.any(axis=0)).tolist():
        surface = (np.nan, 0.0)
        if index and tolerance_mm is not None and counts[1:, index].all():
            true_mask, predicted_mask = (mask == index for mask in pair.masks)
            surface = surface_metrics(true_mask, predicted_mask, pair.spacing_mm, tolerance_mm)
        measures[index] = (*counts[:, index].tolist(), *surface)
    return measures


def surface_metrics(
    truth: np.ndarray, pred: np.ndarray, spacing_mm: Sequence[float], tolerance_mm: float
) -> tuple[float, float]:
    """The 95% Hausdorff distance and the surface Dice of two masks that are not empty.

    A surface is the centres of a mask's pixels that share a side with background or the image's border.
    """
    from scipy import ndimage, spatial

    (box,) = ndimage.find_objects((truth | pred).view(np.uint8))
    first, second = (np.argwhere(mask[box] & ~ndimage.binary_erosion(mask[box])) * spacing_mm for mask in (truth, pred))
    distances = [spatial.KDTree(target).query(source)[0] for source, target in ((first, second), (second, first))]
    # The allowance keeps a distance of exactly the tolerance inside it, despite rounding.
    near = np.concatenate(distances) <= tolerance_mm * (1 + 1e-6)
    return float(max(np.percentile(one_way, 95) for one_way in distances)), float(near.mean())
