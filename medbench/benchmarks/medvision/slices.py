"""A slice of a NIfTI volume as the picture that a model is shown. docs/medvision.md describes the steps."""

from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medbench import files
from medbench.benchmarks.medvision.windows import Window
from medbench.io.grids import turn_of
from medbench.io.scan import decoding
from medbench.io.volumes import millimetres_per_unit, open_nifti

_AIR, _LEAST_AIR = -900, 0.01
_PERCENTILES = (0.5, 99.5)


class Layout(NamedTuple):
    """Of a volume once it is turned to RAS. `turn` is nibabel's orientation array."""

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    turn: np.ndarray
    stored_shape: tuple[int, ...]

    def upright(self, point: np.ndarray) -> np.ndarray:
        """A voxel's indices in the turned volume."""
        flipped = np.where(self.turn[:, 1] < 0, np.array(self.stored_shape) - 1 - point, point)
        return flipped[np.argsort(self.turn[:, 0])]


def layout_of(path: Path, *, trust_default: bool = False, as_stored: bool = False) -> Layout:
    """From the header alone. A single slice is never turned, nor without `trust_default` a file with no orientation."""
    image = open_nifti(path)
    shape, zooms = (*image.shape, 1, 1)[:3], (*image.header.get_zooms(), 1, 1)[:3]
    oriented = trust_default or image.header["sform_code"] or image.header["qform_code"]
    turn = turn_of(image.affine if oriented and min(shape) > 1 and not as_stored else np.eye(4))
    order, unit = np.argsort(turn[:, 0]), millimetres_per_unit(image.header)
    return Layout(
        tuple(int(shape[axis]) for axis in order), tuple(unit * float(zooms[axis]) for axis in order), turn, shape
    )


def render_slice(
    path: Path, layout: Layout, slice_dim: int, slice_idx: int, window: Window, size: int | None = None
) -> np.ndarray:
    """Rows and columns are the two other axes, in order. `size` makes the slice that square before windowing."""
    from nibabel.orientations import apply_orientation
    from scipy.ndimage import zoom

    voxels = apply_orientation(_voxels(path, files.stamp(path)), layout.turn)
    values = np.moveaxis(voxels, slice_dim, 0)[slice_idx].astype(np.float32)
    if size:
        values = zoom(values, np.divide(size, values.shape), order=1 if len(np.unique(values)) > 2 else 0)
    finite = values[np.isfinite(values)]
    low, high = window or (np.percentile(finite, _PERCENTILES).tolist() if finite.size else (0, 0))
    shares = (np.clip(values, low, high) - np.float32(low)) / np.float32(high - low or 1)
    return (np.nan_to_num(shares) * 255).astype(np.uint8)[..., None]


def in_hounsfield_units(path: Path, *, known_ct: bool = False) -> bool:
    """Whether a volume holds air at about -1000. A cropped CT may hold none, so for it any negative value will do."""
    return _has_hounsfield_units(path, files.stamp(path), known_ct)


@cache
def _has_hounsfield_units(path: Path, version: tuple[int, ...], known_ct: bool) -> bool:
    voxels = _voxels(path, version)
    return bool((voxels < 0).any() if known_ct else (voxels[::2, ::2, ::2] <= _AIR).mean() >= _LEAST_AIR)


@lru_cache(maxsize=2)
def _voxels(path: Path, version: tuple[int, ...]) -> np.ndarray:
    """The first channel, with three axes."""
    image = open_nifti(path)
    with decoding(path, "NIfTI file"):
        return np.asarray(image.dataobj[(..., *[0] * (len(image.shape) - 3))]).reshape((*image.shape, 1, 1)[:3])
