"""The error of each measurement, and the overlap of each box, as MedVision defines them.

`predicted` and `true` are (samples, numbers). A prediction that could not be read is a row of NaN.
"""

import numpy as np

OVERLAPS = ("IoU", "F1", "Precision", "Recall")
_GUARD = 1e-15


def absolute_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The mean over each sample's numbers."""
    return np.abs(predicted - true).mean(axis=1)


def relative_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The mean over each sample's numbers, of the error as a share of the true value."""
    with np.errstate(all="ignore"):
        return (np.abs(predicted - true) / (true + _GUARD)).mean(axis=1)


def overlaps(predicted: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    """Of boxes (x0, y0, x1, y1), with their corners in either order. All are 0 unless the boxes share some area.

    Precision is the shared area over the predicted one, and recall the same over the true one. Where both operands
    are predicted, these two take the step in float32, as the official scorer does, so that ties at a threshold agree.
    """
    with np.errstate(all="ignore"):
        (low, high), (true_low, true_high) = _corners(predicted), _corners(true)
        own, sides = high - low, np.minimum(high, true_high) - np.maximum(low, true_low)
        shared, area, true_area = _area(sides), _area(high.astype(float) - low), _area(true_high - true_low)
        inside = (low >= true_low) & (high <= true_high)
        rounded = np.where(inside[0] & inside[1], _area(own), _area(np.where(inside, own, sides)))
        total = area + true_area
        values = np.array([shared / (total - shared), 2 * shared / total, rounded / _area(own), rounded / true_area])
        values = np.where((sides[0] > 0) & (sides[1] > 0) & ~np.isnan(values), np.minimum(values, 1), 0.0)
    return dict(zip(OVERLAPS, values, strict=True))


def _corners(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper one, each (2, samples)."""
    columns = np.ascontiguousarray(boxes.T)
    return np.minimum(columns[:2], columns[2:]), np.maximum(columns[:2], columns[2:])


def _area(sides: np.ndarray) -> np.ndarray:
    return sides[0] * sides[1]
