"""Images and volumes at their own resolution, from pictures, NIfTI and DICOM. See docs/openmedia-data.md."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from medbench.errors import MedbenchError, first_line
from medbench.io.archive import DAMAGE
from medbench.io.masks import Mask, is_nifti, read_nifti

# Named, because some of Pillow's other formats hand the file to an interpreter.
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
SUFFIXES = (".nii.gz", ".nii", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", *DICOM_SUFFIXES)
MOST_CHANNELS = 16
_PERCENTILES = (0.5, 99.5)
_HOUNSFIELD = (-1000.0, 1000.0)
_AIR = -900
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Scan:
    """`pixels` is (*space, channels), and `affine` is the file's own, before any turning."""

    pixels: np.ndarray
    spacing_mm: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    patient: str | None = None

    @property
    def space(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]


def read_scan(path: Path) -> Scan:
    """With pixels from 0 to 255: as uint8 if the file is an 8-bit image, and as float32 if not."""
    scan = read_image(path)
    # Volumes have no agreed scale, even in 8 bits.
    plain = scan.pixels.dtype == np.uint8 and scan.pixels.ndim == 3
    return scan if plain else replace(scan, pixels=_windowed(scan.pixels))


def read_image(path: Path) -> Scan:
    """As a viewer shows it, with the file's own values. A volume is turned to RAS."""
    try:
        if is_nifti(path):
            pixels, details = read_nifti(path)
            scan = Scan(pixels if pixels.ndim == 4 else pixels[..., None], details["spacing_mm"][:3], details["affine"])
        else:
            scan = _read_dicom(path) if path.is_dir() or is_dicom(path) else _read_picture(path)
    except (*DAMAGE, Image.DecompressionBombError) as error:
        raise MedbenchError(f"{path} is not a readable image ({first_line(error)}).") from error
    pixels = scan.pixels
    if pixels.ndim not in (3, 4) or pixels.shape[-1] > MOST_CHANNELS or pixels.dtype.kind not in "biuf":
        raise MedbenchError(f"{path} is {pixels.dtype} shaped {pixels.shape}, which is no image or volume.")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise MedbenchError(f"{path} holds NaN or infinity.")
    if pixels.ndim == 4 and scan.affine is not None and scan.spacing_mm is not None:
        pixels, order = upright(pixels, scan.affine), np.argsort(_turn(scan.affine)[:, 0])
        scan = replace(scan, spacing_mm=tuple(scan.spacing_mm[axis] for axis in order))
    return replace(scan, pixels=pixels)


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def upright(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
    from nibabel.orientations import apply_orientation

    return apply_orientation(volume, _turn(affine))


def as_stored(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The inverse of `upright`."""
    from nibabel.orientations import apply_orientation, ornt_transform

    return apply_orientation(volume, ornt_transform(_turn(np.eye(4)), _turn(affine)))


def on_grid_of(scan: Scan, mask: Mask) -> np.ndarray:
    """The mask's pixels, turned as the scan's were. Raises if they do not lie on the scan's."""
    pixels, affine = mask.pixels, scan.affine if mask.affine is None else mask.affine
    if pixels.ndim == 2 and (scan.affine is None) != (mask.affine is None):
        # Viewers write a NIfTI's columns first, and scripts often its rows.
        if pixels.shape[0] == pixels.shape[1]:
            raise MedbenchError(
                f"{mask.name} and its image are square and only one is NIfTI, so which axis is which is unknown. "
                "Save both alike."
            )
        pixels = pixels.T if pixels.T.shape == scan.space else pixels
    if pixels.ndim == 3 and scan.affine is None and mask.affine is not None:
        raise MedbenchError(f"{mask.name} has a position in the scanner, and its image has none. Save both as NIfTI.")
    if pixels.ndim == 3 and affine is not None:
        pixels = upright(pixels, affine)
    if pixels.shape != scan.space:
        raise MedbenchError(f"{mask.name} is shaped {pixels.shape}, and its image {scan.space}.")
    if pixels.ndim == 3 and scan.affine is not None and mask.affine is not None and scan.spacing_mm is not None:
        ends = [_corners(scan.space, each) for each in (scan.affine, mask.affine)]
        if (gap := np.abs(ends[0] - ends[1]).max()) > max(scan.spacing_mm) / 2:
            raise MedbenchError(f"{mask.name} lies {gap:.1f} mm from its image: their origin or spacing differs.")
    return pixels


def _turn(affine: np.ndarray) -> np.ndarray:
    from nibabel.orientations import io_orientation

    turn = io_orientation(affine if np.isfinite(affine).all() else np.eye(4))
    return (io_orientation(np.eye(4)) if np.isnan(turn).any() else turn).astype(int)


def _corners(upright_space: tuple[int, ...], affine: np.ndarray) -> np.ndarray:
    """The first and last voxel of the upright volume, in the scanner's coordinates."""
    axes, directions = _turn(affine).T
    last = np.array(upright_space)[axes] - 1
    return np.array([affine[:3] @ np.append(last * (directions == way), 1) for way in (-1, 1)])


def _windowed(pixels: np.ndarray) -> np.ndarray:
    pixels = pixels.astype(np.float32)
    for channel in np.moveaxis(pixels, -1, 0):
        low, high = _HOUNSFIELD if channel.min() <= _AIR else np.percentile(channel, _PERCENTILES)
        low, high = (low, high) if high > low else (channel.min(), channel.max())
        channel[...] = np.clip((channel - low) * (255 / ((high - low) or 1)), 0, 255)
    return pixels


def _read_picture(path: Path) -> Scan:
    with Image.open(path, formats=FORMATS) as opened:
        if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
            raise MedbenchError(f"{path} has several pages. Save volumes as NIfTI.")
        picture = ImageOps.exif_transpose(opened)
        if picture.mode in ("L", "F") or picture.mode.startswith("I"):
            return Scan(np.asarray(picture)[..., None])
        return Scan(_grey_if_it_is(np.asarray(picture if picture.mode == "RGB" else picture.convert("RGBA"))[..., :3]))


def _grey_if_it_is(pixels: np.ndarray) -> np.ndarray:
    grey = all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))
    return pixels[..., :1] if grey else pixels


def _read_dicom(path: Path) -> Scan:
    """One file, or a folder that holds one series."""
    import pydicom

    paths = (
        [path] if path.is_file() else sorted(file for file in path.glob("[!.]*") if file.is_file() and is_dicom(file))
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            slices = [pydicom.dcmread(file) for file in paths]
            scan = _series(slices) if len(slices) != 1 else _single(slices[0])
            return replace(scan, patient=str(slices[0].get("PatientID") or "") or None)
    except Exception as error:  # damage surfaces from pydicom as almost any exception
        raise ValueError(str(error)) from error


def _frames(dicom: Any) -> np.ndarray:
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        return _grey_if_it_is(apply_color_lut(dicom.pixel_array, dicom))
    if dicom.SamplesPerPixel == 3:
        return _grey_if_it_is(dicom.pixel_array)
    pixels = dicom.pixel_array
    if (dicom.get("RescaleSlope") or 1, dicom.get("RescaleIntercept") or 0) != (1, 0) or "ModalityLUTSequence" in dicom:
        pixels = apply_modality_lut(pixels, dicom)
    if dicom.PhotometricInterpretation == "MONOCHROME1":
        pixels = 255 - pixels if pixels.dtype == np.uint8 else pixels.max() - pixels.astype(np.float32)
    return pixels[..., None]


def _single(dicom: Any) -> Scan:
    pixels = _frames(dicom)
    spacing = list(dicom.get("PixelSpacing") or dicom.get("ImagerPixelSpacing") or ())
    if pixels.ndim == 4:
        spacing.insert(0, dicom.get("SpacingBetweenSlices") or dicom.get("SliceThickness") or 0)
    known = len(spacing) == pixels.ndim - 1 and min(spacing) > 0
    return Scan(pixels, tuple(map(float, spacing)) if known else None)


def _series(slices: list[Any]) -> Scan:
    if len({dicom.get("SeriesInstanceUID") for dicom in slices}) != 1:
        raise ValueError("the folder must hold the slices of exactly one series")
    across, down = np.array(slices[0].ImageOrientationPatient, float).reshape(2, 3)
    positions = np.array([dicom.ImagePositionPatient for dicom in slices], float)
    order = np.argsort(positions @ np.cross(across, down))
    steps = np.diff(positions[order], axis=0)
    if np.abs(steps - steps.mean(axis=0)).max() >= 0.1 * np.linalg.norm(steps.mean(axis=0)):
        raise ValueError("its slices are unevenly spaced, so one is missing or repeated")
    row_mm, column_mm = map(float, slices[0].PixelSpacing)
    affine = np.eye(4)
    affine[:3] = np.column_stack([down * row_mm, across * column_mm, steps.mean(axis=0), positions[order[0]]])
    spacing = tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
    return Scan(np.stack([_frames(slices[at]) for at in order], axis=2), spacing, _LPS_TO_RAS @ affine)
