"""PNG, JPEG, TIFF, BMP and WebP files, through Pillow."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from medbench.errors import MedbenchError

# Named, because some of Pillow's other formats hand the file to an interpreter.
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
_TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap rows and columns

# Pillow opens 16-bit min-is-white TIFF only in little-endian order, and ImageJ writes the other.
TiffImagePlugin.OPEN_INFO.setdefault((TiffImagePlugin.MM, 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


@dataclass(frozen=True)
class Picture:
    """`pixels` is (rows, columns, 1 or 3) as a viewer shows it, and `white` is the value that it shows as white.

    A picture with a palette also has its `indices`. `alpha` is set where some pixel is not opaque.
    """

    pixels: np.ndarray
    white: int
    format: str
    alpha: np.ndarray | None = None
    indices: np.ndarray | None = None
    palette: np.ndarray | None = None
    min_is_white: bool = False
    from_booleans: bool = False  # written by tifffile, which tags every boolean array as min-is-white


def read_picture(path: Path) -> Picture:
    with Image.open(path, formats=FORMATS) as opened:
        # A camera's JPEG may hold a preview as a second picture, and Pillow then calls it MPO.
        form, tags = str(opened.format).replace("MPO", "JPEG"), dict(getattr(opened, "tag_v2", {}))
        if form == "TIFF" and getattr(opened, "n_frames", 1) > 1:
            raise MedbenchError(f"{path} has several pages. Save volumes as NIfTI.")
        picture = ImageOps.exif_transpose(opened)
    if picture.mode in ("1", "L", "F") or picture.mode.startswith("I"):
        pixels = np.asarray(picture.convert("L") if picture.mode == "1" else picture)
        pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        white = 255 if pixels.dtype == np.uint8 else 1 if picture.mode == "F" else 65_535
        min_is_white = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        if min_is_white and white != 255:  # Pillow has inverted those of up to 8 bits
            pixels = pixels.dtype.type(white) - pixels
        from_booleans = picture.mode == "1" and str(tags.get(TiffImagePlugin.SOFTWARE)).startswith("tifffile")
        return Picture(pixels[..., None], white, form, min_is_white=min_is_white, from_booleans=from_booleans)
    if picture.mode == "RGB":
        return Picture(grey_if_it_is(np.asarray(picture)), 255, form)
    bands = np.asarray(picture.convert("RGBA"))
    pixels, alpha = grey_if_it_is(bands[..., :3]), bands[..., 3] if bands[..., 3].min() < 255 else None
    if picture.mode != "P":
        return Picture(pixels, 255, form, alpha)
    palette = np.array([*(picture.getpalette() or ()), *[0] * 768][:768], np.uint8).reshape(256, 3)
    return Picture(pixels, 255, form, alpha, np.asarray(picture), palette)


def picture_space(path: Path) -> tuple[int, ...]:
    """Rows and columns as a viewer shows them."""
    with Image.open(path, formats=FORMATS) as picture:
        columns, rows = picture.size
        if picture.format == "TIFF" and ExifTags.Base.Orientation in picture.getexif():
            # Pillow's versions differ in whether a TIFF's size is given before or after it is turned.
            return read_picture(path).pixels.shape[:2]
        return (columns, rows) if picture.getexif().get(ExifTags.Base.Orientation) in _TURNED else (rows, columns)


def grey_if_it_is(pixels: np.ndarray) -> np.ndarray:
    grey = all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))
    return pixels[..., :1] if grey else pixels
