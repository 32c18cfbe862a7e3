"""Lengths, angles and boxes taken from masks and landmarks, by MedVision's conventions.

Points are (row, column) in pixels, and `spacing_mm` is a pixel's (height, width).
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from medbench.data import geometry

_LARGEST_FIT = 1.25  # times the region's own diagonal; a larger ellipse is a degenerate fit


def largest_region(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """The mask's largest connected region, and how many regions it has."""
    numbered, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return (mask if count < 2 else numbered == np.bincount(numbered[mask]).argmax()), count


def box_of(region: np.ndarray) -> list[float]:
    """The lower-left and upper-right corner as fractions, from the bottom left. It is a pixel less than the region."""
    (top, bottom), (left, right) = extent_of(region)
    height, width = region.shape
    return [left / width, (height - bottom) / height, right / width, (height - top) / height]


def extent_of(region: np.ndarray) -> list[tuple[int, int]]:
    """The first and last row, and the first and last column."""
    return [(int(hit[0]), int(hit[-1])) for axis in (1, 0) for hit in [np.flatnonzero(region.any(axis=axis))]]


def axis_ends(region: np.ndarray, spacing_mm: Sequence[float], *, always: bool = False) -> np.ndarray | None:
    """The two ends of the major axis, then of the minor one, of the least-squares ellipse through the outline.

    The fit is in millimetres, and leaves out the image's own edge. With `always`, the region's moments stand in for a
    fit that fails.
    """
    (top, bottom), (left, right) = extent_of(region)
    corner = np.array([max(0, top - 1), max(0, left - 1)])
    filled = ndimage.binary_fill_holes(region[corner[0] : bottom + 2, corner[1] : right + 2])
    outline = (np.argwhere(filled & ~ndimage.binary_erosion(filled, border_value=1)) + corner) * spacing_mm
    ellipse = geometry.fit_outline(outline)
    if ellipse is None or 2 * ellipse[2] > _LARGEST_FIT * math.hypot(*np.ptp(outline, axis=0)):
        if not always:
            return None
        points = (np.argwhere(filled) + corner) * spacing_mm
        ellipse = geometry.ellipse_of(points.mean(axis=0), 4 * np.cov(points.T, bias=True))
    major, minor = geometry.ellipse_axes(ellipse).T
    return (ellipse[:2] + np.array([-major, major, -minor, minor])) / spacing_mm


def distance_mm(points: np.ndarray, spacing_mm: Sequence[float]) -> float:
    """Between two points."""
    return math.hypot(*((points[1] - points[0]) * spacing_mm))


def angle_degrees(points: np.ndarray, spacing_mm: Sequence[float]) -> float:
    """The acute angle between the line through the first two of four points and that through the last two."""
    (a, b), (c, d) = (points[[1, 3]] - points[[0, 2]]) * spacing_mm
    return math.degrees(math.atan2(abs(a * d - b * c), abs(a * c + b * d)))
