"""BenchMD's preprocessing of 2D images: resize, normalise, pad."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from medbench.data.examples import Examples, Form
from medbench.data.faults import unusable_as
from medbench.data.flat import read_flat
from medbench.data.pictures import bilinear
from medbench.io import dicom
from medbench.io.images import Scan, scaled

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Style(NamedTuple):
    """A dataset's statistics by channel, on a scale of 0 to 1. With `squares_fill`, a square image gets no padding."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    squares_fill: bool = False


def read_picture(path: Path, style: Style, flags: tuple[bool, ...], form: Form) -> Examples:
    with unusable_as("unreadable file"):
        scan = read_flat(path)
        pixels = _pixels(path, scan)
    return Examples(prepared(pixels, style, form)[None], np.array([flags], bool), digest=scan.digest)


def prepared(pixels: np.ndarray, style: Style, form: Form) -> np.ndarray:
    """From (rows, columns, 1 or 3) on a scale of 0 to 255, to the form's shape."""
    side = form.space[0]
    fills = style.squares_fill and pixels.shape[0] == pixels.shape[1]
    rows, columns = (side, side) if fills else fitted(pixels.shape[0], pixels.shape[1], side)
    small = bilinear(pixels, rows, columns)
    normalised = (_with_channels(small, len(style.mean)) / 255 - style.mean) / style.std
    # The odd pixel of padding goes right and below, except round a square.
    top, left = (side - rows,) * 2 if rows == columns else ((side - rows) // 2, (side - columns) // 2)
    padded = np.zeros(form.shape, np.float32)
    padded[top : top + rows, left : left + columns] = _with_channels(normalised, form.channels)
    return padded


def fitted(rows: int, columns: int, side: int) -> tuple[int, int]:
    """The shorter side becomes `side` - 1, unless the longer would then exceed `side`. Rounds down, twice."""
    short = side - 1
    long = short * max(rows, columns) // min(rows, columns)
    if long > side:
        short, long = max(side * short // long, 1), side
    return (short, long) if rows <= columns else (long, short)


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """One channel is left to be repeated by broadcasting."""
    return pixels @ _LUMA[:, None] if (pixels.shape[-1], channels) == (3, 1) else pixels


def _pixels(path: Path, scan: Scan) -> np.ndarray:
    """From 0 to 255. A grey DICOM image is scaled by its maximum."""
    if not dicom.is_grey(scan.dicom):
        return scaled(scan).pixels
    with dicom.parsing(path):
        pixels = np.maximum(dicom.modality_values(scan.dicom), 0).astype(np.float32)
    pixels *= 255 / (pixels.max() or 1)
    return (255 - pixels if dicom.is_inverted(scan.dicom) else pixels)[..., None]
