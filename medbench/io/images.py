"""Images and volumes at their own resolution, whatever their format. See docs/data.md."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from medbench.errors import MedbenchError
from medbench.io import dicom, pictures, volumes
from medbench.io.dicom import is_dicom
from medbench.io.grids import gap_mm, turn_of, upright
from medbench.io.scan import Scan, decoding

SUFFIXES = (*volumes.SUFFIXES, *pictures.SUFFIXES, *dicom.SUFFIXES)
MOST_CHANNELS = 16
_PERCENTILES = (0.5, 99.5)
_HOUNSFIELD = (-1000.0, 1000.0)
_AIR = -900


def read_scan(path: Path, *channels: Path) -> Scan:
    """As `read_image`, with pixels from 0 to 255."""
    return scaled(read_image(path, *channels))


def scaled(scan: Scan) -> Scan:
    """With pixels from 0 to 255: as uint8 if it is an 8-bit image, and as float32 if not."""
    # Volumes have no agreed scale, even in 8 bits.
    plain = scan.pixels.dtype == np.uint8 and scan.pixels.ndim == 3
    return scan if plain else replace(scan, pixels=_windowed(scan.pixels), unscaled=scan.pixels)


def read_image(path: Path, *channels: Path) -> Scan:
    """As a viewer shows it, with the file's own values. A volume is turned to RAS.

    `channels` are further files on the same grid, which are stacked behind the first.
    """
    scan = _read_file(path)
    if channels:
        parts = [scan.pixels, *(_channel(other, scan, path) for other in channels)]
        scan = replace(scan, pixels=np.concatenate(parts, axis=-1), dicom=None)
    if scan.pixels.shape[-1] > MOST_CHANNELS:
        raise MedbenchError(f"{path} has {scan.pixels.shape[-1]} channels; the limit is {MOST_CHANNELS}.")
    return scan


def image_space(path: Path) -> tuple[int, ...]:
    """The `space` that `read_image` gives, from the header alone for a picture or a DICOM file of one frame."""
    with decoding(path, "image"):
        if volumes.volume_format(path):
            return read_image(path).space
        if not is_dicom(path):
            return pictures.picture_space(path)
    with dicom.parsing(path):
        header = dicom.dataset_in(path, pixels=False)
        return int(header.Rows), int(header.Columns)


def files_of(path: Path) -> tuple[Path, ...]:
    """Every file that reading this image or mask opens."""
    return tuple(filter(Path.is_file, sorted(path.glob("[!.]*")))) if path.is_dir() else volumes.files_of_volume(path)


def _read_file(path: Path) -> Scan:
    with decoding(path, "image"):
        if volumes.volume_format(path):
            volume = volumes.read_volume(path)
            scan = Scan(volume.voxels, volume.spacing_mm, volume.affine)
        elif path.is_dir() or is_dicom(path):
            scan = dicom.read_dicom(path)
        else:
            picture = pictures.read_picture(path)
            scan = Scan(picture.pixels)
            if picture.alpha is not None and (picture.pixels == picture.pixels[0, 0]).all():
                scan = Scan(picture.alpha[..., None])  # all that a viewer shows of it is drawn in its opacity
    pixels = scan.pixels
    if pixels.ndim not in (3, 4) or not pixels.size or pixels.dtype.kind not in "biuf":
        raise MedbenchError(f"{path} is {pixels.dtype} shaped {pixels.shape}, which is no image or volume.")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise MedbenchError(f"{path} holds NaN or infinity.")
    if pixels.ndim == 4 and scan.affine is not None and scan.spacing_mm is not None:
        spacing = tuple(scan.spacing_mm[axis] for axis in np.argsort(turn_of(scan.affine)[:, 0]))
        return replace(scan, pixels=upright(pixels, scan.affine), spacing_mm=spacing)
    return scan


def _channel(path: Path, first: Scan, first_path: Path) -> np.ndarray:
    scan = _read_file(path)
    if scan.space != first.space:
        raise MedbenchError(f"{path} is shaped {scan.space}, and {first_path} {first.space}. Resample it.")
    if len(scan.space) == 3 and scan.affine is not None and first.affine is not None and first.spacing_mm:
        gap = gap_mm(scan.space, scan.affine, first.affine)
        if gap > max(first.spacing_mm) / 2:
            raise MedbenchError(f"{path} lies {gap:.1f} mm from {first_path}. Register the channels to each other.")
    return scan.pixels


def _windowed(pixels: np.ndarray) -> np.ndarray:
    pixels = pixels.astype(np.float32)
    for channel in np.moveaxis(pixels, -1, 0):
        low, high = _HOUNSFIELD if channel.min() <= _AIR else np.percentile(channel, _PERCENTILES)
        low, high = (low, high) if high > low else (channel.min(), channel.max())
        channel -= low
        channel *= 255 / ((high - low) or 1)
        channel.clip(0, 255, out=channel)
    return pixels
