"""A slice of a NIfTI volume as the picture that a model is shown. docs/medvision.md describes the steps."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medbench.io.grids import turn_of
from medbench.io.scan import decoding
from medbench.io.volumes import millimetres_per_unit, open_nifti
from medbench.measuring.evidence import version_of

_AIR, _LEAST_AIR = -900, 0.01
_SOFT_TISSUE, _LUNG = (-160.0, 240.0), (-1350.0, 150.0)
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


def layout_of(path: Path, *, trust_default: bool = False) -> Layout:
    """From the header alone. A single slice is never turned, nor without `trust_default` a file with no orientation."""
    image = open_nifti(path)
    shape, zooms = (*image.shape, 1, 1)[:3], (*image.header.get_zooms(), 1, 1)[:3]
    oriented = trust_default or image.header["sform_code"] or image.header["qform_code"]
    turn = turn_of(image.affine if oriented and min(shape) > 1 else np.eye(4))
    order, unit = np.argsort(turn[:, 0]), millimetres_per_unit(image.header)
    return Layout(
        tuple(int(shape[axis]) for axis in order), tuple(unit * float(zooms[axis]) for axis in order), turn, shape
    )


def render_slice(
    path: Path, layout: Layout, slice_dim: int, slice_idx: int, window: tuple[float, float] | None, subject: str
) -> np.ndarray:
    """Rows and columns are the two other axes, in order. `subject` is the question's wording."""
    from nibabel.orientations import apply_orientation

    voxels, is_ct = _voxels(path, tuple(version_of(path)))
    values = np.nan_to_num(
        np.moveaxis(apply_orientation(voxels, layout.turn), slice_dim, 0)[slice_idx].astype(np.float32)
    )
    if window is None and is_ct:
        window = _LUNG if re.search(r"\b(lung|pulmonary)", subject, re.IGNORECASE) else _SOFT_TISSUE
    low, high = window or np.percentile(values, _PERCENTILES)
    low, high = (low, high) if high > low else (values.min(), values.max())
    return np.rint(np.clip((values - low) * (255 / ((high - low) or 1)), 0, 255)).astype(np.uint8)[..., None]


@lru_cache(maxsize=2)
def _voxels(path: Path, version: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """The first channel, with three axes; and whether it holds air in Hounsfield units."""
    image = open_nifti(path)
    with decoding(path, "NIfTI file"):
        voxels = np.asarray(image.dataobj[(..., *[0] * (len(image.shape) - 3))]).reshape((*image.shape, 1, 1)[:3])
    return voxels, bool((voxels[::2, ::2, ::2] <= _AIR).mean() >= _LEAST_AIR)
