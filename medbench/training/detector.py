"""Objects as points (Zhou et al., 2019): a heat map per class, and at each cell the shape of the object around it.

A network's outputs are the heat maps, the offset (x, y) from the cell to the object's centre, then the shape's heads.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from medbench.backends.base import Layers, Network
from medbench.data import geometry
from medbench.data.cases import OBJECT, objects
from medbench.training.dense_head import DenseHead
from medbench.training.views import View

_PRIOR = -4.0  # added to the heat logits, or the empty background swamps the first steps
_NARROWEST_PEAK = 0.5  # in cells
_TYPICAL_SIZE = 6.0  # in cells; the size heads give log multiples of it
_LOWEST_SCORE, _MOST_OBJECTS, _MOST_OVERLAP = 0.01, 300, 0.6
_GEOMETRY = slice(len(OBJECT), None)


class Detector(DenseHead):
    """Boxes. A shape is held as its centre and the matrix of the ellipse that fills it, in which a map is linear."""

    heads: ClassVar[int] = 2
    voters: ClassVar[int] = 1  # cells up to this far from a peak vote on its object
    peak_width: ClassVar[float] = 0.25  # a peak's standard deviation, as a share of its object's half-size
    shape_weight: ClassVar[float] = 1.5  # of the offset's and the shape's loss, against the heat map's

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.outputs = classes + 2 + self.heads

    @staticmethod
    def unpack(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return shapes[:, :2] + shapes[:, 2:] / 2, (shapes[:, 2:, None] / 2) ** 2 * np.eye(2)

    @staticmethod
    def pack(centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        return _bounds(centres, spreads)

    @staticmethod
    def to_heads(spreads: np.ndarray) -> np.ndarray:
        """Return the logs of the width and the height."""
        return np.log(2 * np.sqrt(spreads.diagonal(0, 1, 2)) / _TYPICAL_SIZE)

    @staticmethod
    def from_heads(heads: np.ndarray) -> np.ndarray:
        return (_TYPICAL_SIZE / 2 * np.exp(heads.clip(-8, 8)))[:, :, None] ** 2 * np.eye(2)

    def shape_error(self, layers: Layers) -> Network:
        class BoxError(layers.Module):  # type: ignore[name-defined]
            def forward(self, found: Any, truth: Any) -> Any:
                return (found - truth).abs().sum(1)

        return BoxError()

    def prepare(self, truth: np.ndarray, space: Sequence[int], working: Sequence[int]) -> tuple[np.ndarray, ...]:
        single = truth[truth[:, OBJECT.index("crowd")] == 0]
        scale = np.diag(np.divide(working, space)[::-1])
        centres, spreads = self.unpack(single[:, _GEOMETRY])
        return single[:, 0].astype(int), centres @ scale, scale @ spreads @ scale

    def targets(self, prepared: tuple[np.ndarray, ...], view: View, grid: Sequence[int]) -> list[np.ndarray]:
        """Return the heat maps, their peaks, the offsets and shapes, and the weight of each cell's offset and shape."""
        labels, centres, spreads = prepared
        view = view.on_grid(grid)
        inverse = np.linalg.inv(view.matrix[::-1, ::-1])
        centres, spreads = (centres - view.origin[::-1]) @ inverse.T, inverse @ spreads @ inverse.T
        heat, peaks = np.zeros((2, self.classes, *grid), np.float32)
        values, weights = np.zeros((2 + self.heads, *grid), np.float32), np.zeros((3, *grid), np.float32)
        halves, heads = np.sqrt(spreads.diagonal(0, 1, 2)), self.to_heads(spreads)
        for label, centre, half, head in zip(labels, centres, halves, heads, strict=True):
            if (centre < 0).any() or (centre >= grid[::-1]).any():
                continue
            sigma, cell = np.maximum(self.peak_width * half, _NARROWEST_PEAK), centre.astype(int)
            low, high = (
                np.maximum(cell - 3 * sigma, 0).astype(int),
                np.minimum(cell + 3 * sigma + 1, grid[::-1]).astype(int),
            )
            x, y = (centre[axis] - 0.5 - np.arange(low[axis], high[axis]) for axis in (0, 1))
            bump = np.outer(np.exp(-((y / sigma[1]) ** 2) / 2), np.exp(-((x / sigma[0]) ** 2) / 2))
            bump /= bump.max()
            window = (slice(low[1], high[1]), slice(low[0], high[0]))
            # Where objects overlap, a cell describes the one whose peak is higher there.
            nearest = bump >= weights[2][window]
            shape = np.broadcast_arrays(x, y[:, None], *head)
            share = bump / bump.sum()
            np.copyto(values[:, *window], shape, where=nearest)
            np.copyto(weights[:, *window], [share / max(half.mean(), 1), share, bump], where=nearest)
            np.maximum(heat[label][window], bump, out=heat[label][window])
            peaks[label, cell[1], cell[0]] = 1
        return [(1 - heat) ** 4, peaks, values[:2], values[2:], weights[0], weights[1]]

    def objective(self, layers: Layers, network: Network) -> Network:
        classes, shape_error, shape_weight = self.classes, self.shape_error(layers), self.shape_weight

        class FocalAndShape(layers.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.network, self.softplus, self.shape_error = network, layers.softplus(), shape_error
                self.classes, self.shape_weight = classes, shape_weight

            def forward(self, x: Any, empty: Any, peaks: Any, offsets: Any, shapes: Any, near: Any, share: Any) -> Any:
                output = self.network(x)
                logits = output[:, : self.classes] + _PRIOR
                heat, surprise = logits.sigmoid(), self.softplus(logits)
                focal = peaks * (1 - heat) * (1 - heat) * (surprise - logits) + empty * heat * heat * surprise
                offset = (output[:, self.classes : self.classes + 2] - offsets).abs().sum(1) * near
                shape = self.shape_error(output[:, self.classes + 2 :], shapes) * share
                return (focal.sum() + self.shape_weight * (offset + shape).sum()) / (peaks.sum() + 1)

        return FocalAndShape()

    def mirrored_back(self, outputs: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        outputs[:, [self.classes + 1 - axis for axis in axes]] *= -1  # the offsets in x and y
        return super().mirrored_back(outputs, axes)

    def decode(self, output: np.ndarray, space: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        heat = special.expit(output[: self.classes].astype(float) + _PRIOR)
        labels, rows, columns = peaks_of(heat)
        steps = np.arange(-self.voters, self.voters + 1)
        near_rows = (rows[:, None] + steps.repeat(len(steps))).clip(0, heat.shape[1] - 1)
        near_columns = (columns[:, None] + np.tile(steps, len(steps))).clip(0, heat.shape[2] - 1)
        votes = heat[labels[:, None], near_rows, near_columns] + 1e-30
        votes /= votes.sum(axis=1, keepdims=True)
        said = np.moveaxis(output[self.classes :, near_rows, near_columns], 0, -1).astype(float)
        centres = np.einsum("ov,ovi->oi", votes, said[..., :2] + np.stack([near_columns, near_rows], -1) + 0.5)
        spreads = self.from_heads(said[..., 2:].reshape(-1, self.heads)).reshape(*votes.shape, 2, 2)
        scale = np.diag(np.divide(space, heat.shape[1:])[::-1])
        centres, spreads = centres @ scale, scale @ np.einsum("ov,ovij->oij", votes, spreads) @ scale
        kept = distinct(labels, _bounds(centres, spreads))
        shapes = self.inside(self.pack(centres, spreads), space)
        return objects(labels, shapes, heat[labels, rows, columns])[kept], heat.max(axis=(1, 2))

    @staticmethod
    def inside(shapes: np.ndarray, space: Sequence[int]) -> np.ndarray:
        low, high = (corner.clip(0, space[::-1]) for corner in (shapes[:, :2], shapes[:, :2] + shapes[:, 2:]))
        return np.hstack([low, high - low])


class EllipseDetector(Detector):
    """With EllipseNet's heads (Chen et al., 2021): l = 2√(a² + b²), 2a/l, 2b/l and θ/π."""

    mirrors = False  # angles have a period, and so no plain mean
    heads = 4
    voters = 2
    peak_width = 0.4
    shape_weight = 60.0

    @staticmethod
    def unpack(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return shapes[:, :2], geometry.spread_of(shapes)

    @staticmethod
    def pack(centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        return geometry.ellipse_of(centres, spreads)

    @staticmethod
    def to_heads(spreads: np.ndarray) -> np.ndarray:
        """Return values that are zero for a typical shape, which is where a fresh network starts."""
        a, b, angle = geometry.ellipse_of(np.zeros((len(spreads), 2)), spreads)[:, 2:].T
        half = np.hypot(a, b)
        return np.column_stack([np.log(half / _TYPICAL_SIZE), a / half - 0.8, b / half - 0.6, angle / np.pi])

    @staticmethod
    def from_heads(heads: np.ndarray) -> np.ndarray:
        axes = _TYPICAL_SIZE * np.exp(heads[:, :1].clip(-8, 8)) * (heads[:, 1:3] + np.array([0.8, 0.6])).clip(0.01, 1)
        return geometry.spread_of(np.column_stack([np.zeros((len(heads), 2)), axes, heads[:, 3] * np.pi]))

    def shape_error(self, layers: Layers) -> Network:
        class EllipseError(layers.Module):  # type: ignore[name-defined]
            """An angle's error has a period of π, and counts for as much as the ellipse is elongated."""

            def forward(self, found: Any, truth: Any) -> Any:
                error = found - truth
                turn = (error[:, 3] * np.pi).sin().abs() * (truth[:, 1] - truth[:, 2] + 0.2)
                return 2 * error[:, :3].abs().sum(1) + 2 * turn

        return EllipseError()

    @staticmethod
    def inside(shapes: np.ndarray, space: Sequence[int]) -> np.ndarray:
        return shapes


def peaks_of(heat: np.ndarray, reach: int = 1) -> tuple[np.ndarray, ...]:
    """Return the class, row and column of each local maximum, highest first. A class's highest is always among them."""
    from scipy import ndimage

    lowest = np.minimum(_LOWEST_SCORE, heat.max(axis=(1, 2), keepdims=True))
    found = np.nonzero((heat == ndimage.maximum_filter(heat, (1, 2 * reach + 1, 2 * reach + 1))) & (heat >= lowest))
    order = np.argsort(-heat[found], kind="stable")[:_MOST_OBJECTS]
    return tuple(index[order] for index in found)


def distinct(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return which boxes, given best first, do not repeat a better one of their class."""
    from pycocotools.mask import iou

    kept = np.ones(len(boxes), bool)
    if len(boxes):
        repeats = (iou(boxes, boxes, [0] * len(boxes)) > _MOST_OVERLAP) & (labels[:, None] == labels)
        for at in range(len(boxes)):
            kept[at] = not (repeats[at, :at] & kept[:at]).any()
    return kept


def _bounds(centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    halves = np.sqrt(spreads.diagonal(0, 1, 2))
    return np.hstack([centres - halves, 2 * halves])
