"""Turning volumes by their affines."""

import numpy as np


def turn_of(affine: np.ndarray) -> np.ndarray:
    """Return nibabel's orientation array. An affine that gives none leaves the volume as it is."""
    from nibabel.orientations import io_orientation

    turn = io_orientation(affine if np.isfinite(affine).all() else np.eye(4))
    return (io_orientation(np.eye(4)) if np.isnan(turn).any() else turn).astype(int)


def orientation_of(affine: np.ndarray) -> str:
    """Return the orientation in letters, such as RAS."""
    return "".join(("LR", "PA", "IS")[axis][int(direction > 0)] for axis, direction in turn_of(affine))


def upright(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Turn a volume to RAS."""
    from nibabel.orientations import apply_orientation

    return apply_orientation(volume, turn_of(affine))


def as_stored(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Undo `upright`."""
    from nibabel.orientations import apply_orientation, ornt_transform

    return apply_orientation(volume, ornt_transform(turn_of(np.eye(4)), turn_of(affine)))


def gap_mm(upright_space: tuple[int, ...], first: np.ndarray, second: np.ndarray) -> float:
    """Return how far apart two affines put the corners of a volume that has this shape once it is upright."""

    def corners(affine: np.ndarray) -> np.ndarray:
        axes, directions = turn_of(affine).T
        last = np.array(upright_space)[axes] - 1
        ends = np.indices((2, 2, 2)).reshape(3, -1).T[:, axes]
        return np.where(directions > 0, ends, 1 - ends) * last @ affine[:3, :3].T + affine[:3, 3]

    return float(np.abs(corners(first) - corners(second)).max())
