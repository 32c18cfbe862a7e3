"""An image file as 8-bit grey, stretched to a square."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from medbench.data.faults import Unusable
from medbench.errors import MedbenchError, first_line
from medbench.io.images import FORMATS, is_dicom, read_scan

_TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap rows and columns


def read_grey(path: Path, side: int) -> np.ndarray:
    with _reading(path):
        pixels = _through_voi_table(path) if is_dicom(path) else None
        pixels = read_scan(path).pixels if pixels is None else pixels
    if pixels.ndim != 3 or pixels.shape[-1] not in (1, 3):
        raise Unusable("not an image", f"{path} is shaped {pixels.shape}, and not one grey or colour image.")
    whole = pixels.astype(np.uint8, copy=False)
    return stretched(whole[..., 0] if whole.shape[-1] == 1 else whole, side)


def stretched(pixels: np.ndarray, side: int, how: Image.Resampling = Image.Resampling.LANCZOS) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).convert("L").resize((side, side), how))


def space_of(path: Path) -> tuple[int, int]:
    """Rows and columns, from the file's header alone."""
    with _reading(path):
        if is_dicom(path):
            import pydicom

            header = pydicom.dcmread(path, stop_before_pixels=True)
            return int(header.Rows), int(header.Columns)
        with Image.open(path, formats=FORMATS) as picture:
            columns, rows = picture.size
            return (columns, rows) if picture.getexif().get(ExifTags.Base.Orientation) in _TURNED else (rows, columns)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except MedbenchError as error:
        raise Unusable("unreadable image", str(error)) from error
    except Exception as error:  # damage surfaces from pydicom as almost any exception
        raise Unusable("unreadable image", f"{path} is not a readable image ({first_line(error)}).") from error


def _through_voi_table(path: Path) -> np.ndarray | None:
    """None if it is in colour."""
    import pydicom
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    dicom = pydicom.dcmread(path)
    if not dicom.PhotometricInterpretation.startswith("MONOCHROME"):
        return None
    pixels = apply_voi_lut(apply_modality_lut(dicom.pixel_array, dicom), dicom).astype(np.float32)
    # The window of a signed image starts below zero.
    pixels = (
        pixels.max() - pixels if dicom.PhotometricInterpretation == "MONOCHROME1" else pixels - pixels.min(initial=0)
    )
    return (pixels * 255 / (pixels.max() or 1))[..., None]
