"""Work on arrays as large as a CT scan, whose axes may lie in memory in any order and direction."""

import numpy as np
from numpy.typing import DTypeLike

_SMALL = 1_000_000


def memory_order(array: np.ndarray) -> np.ndarray:
    """Return the axes from the one with the longest stride to the one with the shortest."""
    return np.argsort(-np.abs(array.strides), kind="stable")


def contiguous(array: np.ndarray, dtype: DTypeLike = None) -> np.ndarray:
    """As `np.ascontiguousarray`. A volume is turned a plane at a time, which then stays in the processor's cache."""
    if array.ndim < 3 or array.size < _SMALL or array.flags.c_contiguous:
        return np.ascontiguousarray(array, dtype)
    result = np.empty(array.shape, dtype or array.dtype)
    for at in range(array.shape[1]):
        result[:, at] = array[:, at].copy("K")
    return result


def bounding_box(*arrays: np.ndarray) -> tuple[slice, ...]:
    """Return the smallest box that holds all that is not 0 in these arrays of one shape. It is empty if nothing is."""
    boxes = [box for box in map(_box, arrays) if box[0].stop] or [(slice(0, 0),) * arrays[0].ndim]
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in zip(*boxes, strict=True)
    )


def _box(array: np.ndarray) -> tuple[slice, ...]:
    box = [slice(0, side) for side in array.shape]
    for axis in memory_order(array).tolist():
        others = tuple(other for other in range(array.ndim) if other != axis)
        part = array[tuple(box)]
        # Whole numbers have a far quicker maximum than `any`.
        held = np.flatnonzero(part.max(others, initial=0) if array.dtype.kind in "bu" else part.any(others))
        box[axis] = slice(int(held[0]), int(held[-1]) + 1) if len(held) else slice(0, 0)
    return tuple(box)
