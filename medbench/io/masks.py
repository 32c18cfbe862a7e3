"""Masks and score maps from PNG, TIFF, BMP, NIfTI and npy files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medbench.errors import MedbenchError, first_line, listing
from medbench.io.archive import DAMAGE
from medbench.io.grids import orientation_of
from medbench.io.volumes import is_nifti, millimetres_per_unit, read_volume

__all__ = ["Mask", "is_nifti", "millimetres_per_unit", "read_mask"]

SUFFIXES = (".png", ".nii", ".nii.gz", ".tif", ".tiff", ".bmp", ".npy")
LARGEST_CLASS_INDEX = 65_535


@dataclass(frozen=True)
class Mask:
    """`full_scale` is the stored value that stands for a score of 1."""

    name: str
    pixels: np.ndarray
    full_scale: float = 1.0
    spacing_mm: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    orientation: str | None = None

    @classmethod
    def checked(cls, name: str, pixels: np.ndarray, **details: Any) -> "Mask":
        if pixels.ndim > 2 and "affine" not in details and 1 in (pixels.shape[0], pixels.shape[-1]):
            # A channel axis would make a picture into a volume that is all surface.
            pixels = pixels[0] if pixels.shape[0] == 1 else pixels[..., 0]
        if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "biuf":
            raise MedbenchError(
                f"{name} is {pixels.dtype} shaped {pixels.shape}. Give one 2D or 3D array of numbers per case, "
                "with class indices and not a channel per class."
            )
        if not np.isfinite(pixels).all():
            raise MedbenchError(
                f"{name} holds NaN or infinity, first at {np.argwhere(~np.isfinite(pixels))[0]}. Replace them."
            )
        return cls(name, np.where(pixels, 1, 0).astype(np.uint8) if pixels.dtype == bool else pixels, **details)


def read_mask(path: Path) -> Mask:
    if path.suffix.lower() == ".npy":
        from medbench.io.table_files import read_npy  # brings pandas, which the scorer's commands do without

        return Mask.checked(str(path), np.asarray(read_npy(path)))
    try:
        if not is_nifti(path):
            return _read_picture(path)
        volume = read_volume(path)
        pixels = volume.voxels[..., 0] if volume.voxels.shape[-1] == 1 else volume.voxels
        details = {"spacing_mm": volume.spacing_mm, "affine": volume.affine}
        return Mask.checked(str(path), pixels, orientation=orientation_of(volume.affine), **details)
    except (*DAMAGE, Image.DecompressionBombError) as error:
        raise MedbenchError(f"{path} is not a readable mask ({first_line(error)}). Save it again.") from error


def _read_picture(path: Path) -> Mask:
    with Image.open(path, formats=("PNG", "TIFF", "BMP")) as picture:
        if getattr(picture, "n_frames", 1) > 1:
            raise MedbenchError(f"{path} has several pages. Save volumes as NIfTI or .npy.")
        pixels, mode = np.asarray(picture), picture.mode
    if pixels.ndim == 3:
        shades = pixels[..., : 1 if mode == "LA" else 3]
        transparent = mode.endswith("A") and np.ptp(pixels[..., -1]) and not np.ptp(shades)
        if transparent or (shades != shades[..., :1]).any():
            raise MedbenchError(
                f"{path} marks its classes by colour or transparency. Save class indices in one channel."
            )
        pixels = shades[..., 0]
    full_scale = 1 if mode in ("1", "F") else 65_535 if mode.startswith("I") else 255
    return Mask.checked(str(path), pixels, full_scale=full_scale)


def class_indices(name: str, pixels: np.ndarray, ignore: int | None) -> np.ndarray:
    """Class indices, with the ignore label as background and a mask's white as class 1."""
    pixels = pixels if ignore is None else np.where(pixels == ignore, 0, pixels)
    if (pixels.dtype.kind == "f" and (pixels % 1).any()) or pixels.min() < 0 or pixels.max() > LARGEST_CLASS_INDEX:
        raise MedbenchError(
            f"{name} holds values from {pixels.min():g} to {pixels.max():g} that are not class indices. "
            "Threshold it, set --ignore, or use the task localization."
        )
    pixels = pixels.astype(np.uint16)
    white = int(pixels.max())
    if white not in (255, LARGEST_CLASS_INDEX):
        return pixels
    values = np.flatnonzero(np.bincount(pixels.ravel()))
    if len(values[values > 0]) > 1:
        raise MedbenchError(
            f"{name} holds the values {listing(values)}, so it is neither 0/{white} nor class indices. "
            "Name a value that marks unscored pixels with --ignore (in a run, -p ignore), or threshold it."
        )
    return (pixels > 0).astype(np.uint16)
