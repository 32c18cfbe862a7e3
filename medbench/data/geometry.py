"""Resizing arrays, and passing between masks, boxes and ellipses.

Pixel i covers [i, i + 1). Boxes are (x, y, width, height) and ellipses (cx, cy, a, b, angle), with x along the columns.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from medbench.arrays import bounding_box, memory_order

_BAND = 32
_FEWEST_OUTLINE_PIXELS = 12
_OUTLINE_SHARE = 0.35  # of its moments' ellipse that a ring fills, at most


def resize(array: np.ndarray, space: Sequence[int]) -> np.ndarray:
    """Linear interpolation of the last axes, in float32."""
    if len(space) == 3 and array.size:
        return _resize_volumes(array, space)
    array = array.astype(np.float32, copy=False)
    for axis, side in enumerate(space, start=array.ndim - len(space)):
        if array.shape[axis] != side:
            array = np.moveaxis(np.moveaxis(array, axis, -1) @ _bilinear(array.shape[axis], int(side)), -1, axis)
    return array


def _resize_volumes(array: np.ndarray, space: Sequence[int]) -> np.ndarray:
    """Work in the order of the array's memory, as turning a whole scan round would cost more than resizing it."""
    shape = np.array([*array.shape[:-3], *space])
    backwards, order = tuple(np.flatnonzero(np.less(array.strides, 0))), memory_order(array)
    array, shape = np.flip(array, backwards).transpose(order), shape[order]
    array = np.ascontiguousarray(array, np.float32)
    # The axis that shrinks most goes first, and the one that grows most goes last.
    for axis in np.argsort(shape / array.shape, kind="stable"):
        if array.shape[axis] != shape[axis]:
            array = _along(array, axis, _bilinear(array.shape[axis], int(shape[axis])))
    return np.flip(array.transpose(np.argsort(order)), backwards)


def _along(array: np.ndarray, axis: int, matrix: np.ndarray) -> np.ndarray:
    """Apply a filter to one axis of a contiguous array, a band at a time, since most of its matrix is zero."""
    source = array.reshape(math.prod(array.shape[:axis]), len(matrix), -1)
    result = np.empty((len(source), matrix.shape[1], source.shape[2]), np.float32)
    for start in range(0, matrix.shape[1], _BAND):
        new = slice(start, start + _BAND)
        (old,) = bounding_box(matrix[:, new].any(axis=1))
        if source.shape[2] == 1:
            np.matmul(source[:, old, 0], matrix[old, new], out=result[:, new, 0])
        else:
            np.matmul(matrix[old, new].T, source[:, old], out=result[:, new])
    return result.reshape(*array.shape[:axis], -1, *array.shape[axis + 1 :])


def positive_box(array: np.ndarray, space: Sequence[int]) -> tuple[tuple[slice, ...], np.ndarray]:
    """Return a box outside which `resize(array, space)` is nowhere above 0, and its values within that box."""
    if not (positive := array > 0).any():
        return (slice(0),) * len(space), np.zeros((0,) * len(space), np.float32)
    box, part = list[slice](), np.ascontiguousarray(array, np.float32)
    for axis, (side, held) in enumerate(zip(space, bounding_box(positive), strict=True)):
        matrix = _bilinear(array.shape[axis], int(side))
        box += bounding_box(matrix[held].any(axis=0))
        part = _along(part, axis, matrix[..., box[-1]])
    return tuple(box), part


@lru_cache(maxsize=32)
def _bilinear(old: int, new: int) -> np.ndarray:
    """The (old, new) matrix of a triangle filter, widened against aliasing when it shrinks."""
    scale = old / new
    distance = np.abs((np.arange(old)[:, None] + 0.5) - (np.arange(new) + 0.5) * scale)
    weights = np.maximum(0, 1 - distance / max(scale, 1))
    return (weights / weights.sum(axis=0)).astype(np.float32)


def ellipse_axes(ellipses: np.ndarray) -> np.ndarray:
    """Matrices (..., 2, 2) whose columns are the semi-axes."""
    a, b, angle = np.moveaxis(ellipses[..., 2:5], -1, 0)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([np.stack([a * cos, -b * sin], -1), np.stack([a * sin, b * cos], -1)], -2)


def ellipse_of(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The ellipse whose axes A have A Aᵀ = `spread`, with a ≥ b and the angle within ±π/2."""
    xx, xy, yy = spread[..., 0, 0], spread[..., 0, 1], spread[..., 1, 1]
    mean, gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    shape = [np.sqrt(mean + gap), np.sqrt(np.maximum(mean - gap, 1e-12)), np.arctan2(2 * xy, xx - yy) / 2]
    return np.concatenate([centre, np.stack(shape, -1)], -1)


def spread_of(ellipses: np.ndarray) -> np.ndarray:
    axes = ellipse_axes(ellipses)
    return axes @ axes.swapaxes(-1, -2)


def fill_ellipse(ellipse: np.ndarray, space: Sequence[int]) -> np.ndarray:
    """The pixels whose centres lie inside."""
    (xx, xy), (_, yy) = np.linalg.inv(spread_of(ellipse))
    y = np.arange(space[0]) + 0.5 - ellipse[1]
    middle, reach = -xy * y / xx, (xy * y) ** 2 - xx * (yy * y**2 - 1)
    half = np.where(reach >= 0, np.sqrt(np.abs(reach)) / xx, -1)
    x = np.arange(space[1]) + 0.5 - ellipse[0]
    return (x >= (middle - half)[:, None]) & (x <= (middle + half)[:, None])


def fill_boxes(boxes: np.ndarray, space: Sequence[int]) -> np.ndarray:
    mask = np.zeros(space, bool)
    for left, top, right, bottom in np.rint(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])).astype(int):
        mask[top : max(bottom, top + 1), left : max(right, left + 1)] = True
    return mask


def boxes_in(mask: np.ndarray) -> np.ndarray:
    """One box per connected region."""
    corners = [(points.min(axis=0) - 0.5, points.max(axis=0) + 0.5) for points in _regions(mask)]
    return np.array([[*low, *(high - low)] for low, high in corners]).reshape(-1, 4)


def ellipses_in(mask: np.ndarray) -> np.ndarray:
    """One ellipse per connected region, by its moments; a region that is only an outline is fitted as one."""
    ellipses = []
    for points in _regions(mask):
        # A pixel's own variance keeps a line of pixels from having no width.
        filled = ellipse_of(points.mean(axis=0), 4 * (np.cov(points.T, bias=True) + np.eye(2) / 12))
        hollow = len(points) < _OUTLINE_SHARE * np.pi * filled[2] * filled[3]
        fitted = fit_outline(points) if hollow else None
        ellipses.append(filled if fitted is None else fitted)
    return np.array(ellipses).reshape(-1, 5)


def fit_outline(points: np.ndarray) -> np.ndarray | None:
    """The least-squares ellipse through (x, y) points, which need not go all the way round. None if none fits."""
    if len(points) < _FEWEST_OUTLINE_PIXELS:
        return None
    origin = points.mean(axis=0)
    x, y = (points - origin).T
    # With the squares' coefficients summing to 1, the fit does not depend on the outline's position or rotation.
    (xx, xy, *linear, constant), *_ = np.linalg.lstsq(
        np.column_stack([x * x - y * y, 2 * x * y, 2 * x, 2 * y, np.ones(len(x))]), -y * y, rcond=None
    )
    form = np.array([[xx, xy], [xy, 1 - xx]])
    if np.linalg.det(form) <= 1e-9:
        return None
    centre = -np.linalg.solve(form, linear)
    size = centre @ form @ centre - constant
    return ellipse_of(origin + centre, size * np.linalg.inv(form)) if size > 0 else None


def pixel_centres(mask: np.ndarray) -> np.ndarray:
    return np.column_stack(np.divmod(np.flatnonzero(mask), mask.shape[1]))[:, ::-1] + 0.5


def _regions(mask: np.ndarray) -> list[np.ndarray]:
    from scipy import ndimage

    numbered, _ = ndimage.label(mask, np.ones((3, 3)))
    return [
        pixel_centres(numbered[rows, columns] == number) + np.array([columns.start, rows.start])
        for number, (rows, columns) in enumerate(ndimage.find_objects(numbered), start=1)
    ]
