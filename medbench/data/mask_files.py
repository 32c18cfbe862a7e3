"""The masks of a run's dataset. What `score` asks about with a flag is refused here, with the way to save it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from medbench.errors import MedbenchError, parameter
from medbench.io.mask_channels import class_axis_of, class_indices_along
from medbench.io.mask_values import (
    LARGEST_CLASS_INDEX,
    WHITES,
    Coding,
    Tally,
    counted,
    perhaps_unscored,
    spelt,
)
from medbench.io.masks import Mask, read_mask, restored


def set_coding(
    paths: Iterable[Path], ignore: int | None = None, *, named: bool = False, binary: bool = False
) -> Coding:
    """Return how these masks are coded, or refuse them. With `named`, the user has named the classes.

    With `binary`, the benchmark has one class and no parameters for masks. A file that cannot be read is passed
    over, and is a fault of its own case.
    """
    tallies = []
    for path in tqdm(list(paths), "masks", unit="case", leave=False, delay=2, mininterval=1):
        with suppress(MedbenchError):
            tallies.append(Tally.of(_opened(path)))
    coding = Coding(tallies, ignore)
    if cause := coding.mixed_white():
        flag = "" if binary else f", or give {parameter('ignore', 255)} if it is not scored"
        raise MedbenchError(f"{cause} Save all masks alike{flag}.")
    if named:
        return coding
    if coding.object_ignored:
        raise MedbenchError(f"{coding.files[0][0]} and the other masks mark nothing but {ignore}. Leave ignore out.")
    if (name := coding.graded) and coding.whole and not (binary or coding.lossy or coding.values & WHITES):
        raise MedbenchError(
            f"{name} holds {spelt(coding.values)}, like shades of grey. Save the masks thresholded, or if each value "
            "is a class, name them with -p classes."
        )
    if ignore != 0 and (background := coding.background()):
        flag = "" if binary else ", or if it is a class, name the classes with -p classes"
        raise MedbenchError(
            f"The value {background} fills the borders of {coding.holding({background})[0]} and the other masks, as a "
            f"background does, and would be learnt as a class. Save the background as 0{flag}."
        )
    return coding


def mask_values(path: Path, coding: Coding | None) -> Mask:
    """Read a mask with one value a pixel, as its set's `coding` says, or else as the file does by itself."""
    mask = _opened(path)
    if mask.form == "JPEG":
        raise MedbenchError(
            f"{path} is a JPEG that is not plainly black and white, and JPEG alters class indices. Save it as PNG."
        )
    if coding is None and (mask.palette is not None or mask.min_is_white):
        coding = Coding([Tally.of(mask)])
    return mask if coding is None else replace(mask, pixels=coding.shown(mask), palette=None, min_is_white=False)


def class_indices(name: str, pixels: np.ndarray, ignore: int | None) -> np.ndarray:
    """Return class indices, with the ignore label as background and a mask's white as class 1."""
    pixels = pixels if ignore is None else np.where(pixels == ignore, 0, pixels)
    if (pixels.dtype.kind == "f" and (pixels % 1).any()) or pixels.min() < 0 or pixels.max() > LARGEST_CLASS_INDEX:
        raise MedbenchError(
            f"{name} holds values from {pixels.min():g} to {pixels.max():g} that are not class indices. "
            "Save it thresholded, or name a value that marks unscored pixels with -p ignore."
        )
    pixels = pixels.astype(np.uint16)
    if (white := int(pixels.max())) not in WHITES:
        return pixels
    values = set(counted(pixels.ravel())[0].tolist())
    if values - {0, white}:
        flags = [parameter("ignore", value) for value in perhaps_unscored(values)]
        flag = f", or give {flags[0]} if that marks unscored pixels" if flags else ""
        raise MedbenchError(
            f"{name} holds {spelt(values)}, so it is neither 0/{white} nor class indices. Save it as either{flag}."
        )
    return (pixels > 0).astype(np.uint16)


def _opened(path: Path) -> Mask:
    mask = restored(read_mask(path))
    axis = class_axis_of(mask.pixels)
    if axis is None and (mask.channels or mask.pixels.ndim > 3):
        raise MedbenchError(f"{path} has channels that do not sum to 1. Save class indices in one channel.")
    return mask if axis is None else class_indices_along(mask, axis)
