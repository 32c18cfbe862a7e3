"""Masks from files, run lengths, boxes and polygons, drawn at the stored image's size."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from medbench.benchmarks.benchx.datasets.pixels import space_of, stretched
from medbench.data.cases import IGNORED
from medbench.data.faults import Unusable, unusable_as
from medbench.data.mask_files import mask_values, set_coding
from medbench.io.alignment import on_grid_of
from medbench.io.mask_values import SMALL_INDEX
from medbench.io.scan import Scan
from medbench.io.volumes import volume_format

RUN_LENGTH_SIDE = 1024
_HALF, _UNSURE = 128, 127
_MOST_CLASSES = 32
_RECTANGLE, _ELLIPSE, _POLYGON = range(3)


@dataclass(frozen=True)
class MaskFile:
    """`present` is whether the set's table says that the image has the finding, where it does say."""

    path: Path
    present: bool | None = None

    def draw(self, image: Path, side: int) -> np.ndarray:
        with unusable_as("unreadable mask"):
            mask = mask_values(self.path, None)
        space = space_of(image)
        with unusable_as("shapes differ"):
            # All that matters of the image is its shape, and whether its format puts the columns first.
            blank = np.broadcast_to(False, (*space, 1))
            pixels = on_grid_of(Scan(blank, affine=np.eye(4) if volume_format(image) else None), mask)
        if pixels.min() < 0 or (pixels.dtype.kind == "f" and (pixels % 1).any()):
            raise Unusable("malformed mask", f"{self.path} has negative or fractional values. Threshold it.")
        shades = set(np.unique(pixels[pixels > 0]).tolist())
        if self.present not in (None, bool(shades)):
            clash = "empty, and yet its image is" if self.present else "not empty, and yet its image is not"
            raise Unusable("malformed mask", f"{self.path} is {clash} labelled with the finding.")
        if 255 in shades and (indices := shades - {255}) and max(indices) < SMALL_INDEX:
            cause = f"{self.path} holds both {min(indices):g} and 255"
            raise Unusable("malformed mask", f"{cause}. Mark unscored pixels with {_UNSURE}.")
        if shades <= {_UNSURE, 255}:
            unsure = stretched((pixels == _UNSURE).view(np.uint8), side, Image.Resampling.NEAREST)
            return np.where(unsure, IGNORED, resized(pixels == 255, side))
        if _HALF < max(shades) <= 255:
            return stretched(pixels.astype(np.uint8), side) > _HALF
        if len(shades) > _MOST_CLASSES and mask.full_scale > 1:
            raise Unusable("malformed mask", f"{self.path} holds {len(shades)} shades of grey. Threshold it.")
        return resized(pixels > 0, side)


@dataclass(frozen=True)
class RunLengths:
    """The union of an image's rows in SIIM's table."""

    rows: tuple[str, ...]

    def draw(self, image: Path, side: int) -> np.ndarray:
        flat = np.zeros(RUN_LENGTH_SIDE**2, bool)
        for row in self.rows:
            runs = run_lengths(row)
            flat[: runs.sum()] |= np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        return resized(flat.reshape(RUN_LENGTH_SIDE, RUN_LENGTH_SIDE).T, side)


@dataclass(frozen=True)
class Boxes:
    """Each is x, y, width and height, in an image of `space`. The four are scaled and truncated one by one."""

    boxes: tuple[tuple[float, ...], ...] = ()
    space: tuple[float, float] = (1, 1)

    def draw(self, image: Path, side: int) -> np.ndarray:
        mask = np.zeros((side, side), bool)
        for box in self.boxes:
            left, top, width, height = (np.array(box) * side / (self.space[::-1] * 2)).astype(int)
            mask[max(top, 0) : top + height, max(left, 0) : left + width] = True
        return mask


@dataclass(frozen=True)
class Shapes:
    """Object-CXR's: a type, and then points in the image's own pixels."""

    shapes: tuple[tuple[float, ...], ...]

    def draw(self, image: Path, side: int) -> np.ndarray:
        canvas = Image.new("1", (side, side))
        pen, size = ImageDraw.Draw(canvas), space_of(image)[::-1]
        for kind, *coordinates in self.shapes:
            points = (np.reshape(coordinates, (-1, 2)) * side / size).astype(int)
            if (points.min(axis=0) >= side).any() or (points.max(axis=0) < 0).any():
                raise Unusable("malformed annotation", f"{image} has a shape that lies wholly outside it.")
            if kind == _POLYGON:
                pen.polygon(points.ravel().tolist(), fill=1)
            else:  # ellipses too, as in the masks behind the published scores
                pen.rectangle(np.sort(points, axis=0).ravel().tolist(), fill=1)
        return np.asarray(canvas)


def check_coded_alike(masks: Iterable[object]) -> None:
    """Refuse a user's mask files if one's 255 or 0 may mean something else than another's, or than the protocol's."""
    set_coding((mask.path for mask in masks if isinstance(mask, MaskFile)), _UNSURE, binary=True)


def run_lengths(text: str) -> np.ndarray:
    """Gaps and lengths in turn, down the columns. Each gap counts from the end of the run before it."""
    if (words := text.split()) in (["-1"], ["-1.0"]):
        return np.zeros(0, int)
    if not words:
        raise ValueError("it is blank, where -1 would mean no mask")
    if not "".join(words).isdecimal() or max(map(len, words)) > 9:
        raise ValueError("it holds something other than whole numbers of pixels")
    if len(words) % 2:
        raise ValueError(f"its {len(words)} numbers do not make pairs")
    runs = np.array(words, int)
    if not runs[1::2].any():
        raise ValueError("its runs cover no pixel, where -1 would mean no mask")
    if runs.sum() > RUN_LENGTH_SIDE**2:
        raise ValueError(f"its runs end beyond {RUN_LENGTH_SIDE}×{RUN_LENGTH_SIDE} pixels, as absolute starts would")
    return runs


def checked_box(box: list[float], space: tuple[float, float]) -> tuple[float, ...]:
    if len(box) != 4 or not np.isfinite(box).all():
        raise ValueError("the box is not four numbers")
    left, top, width, height = box
    if min(width, height) <= 0:
        raise ValueError(f"the box is {width:g}×{height:g}")
    if left >= space[1] or top >= space[0] or min(left + width, top + height) <= 0 or max(box) > 2 * max(space):
        raise ValueError(f"the box at x={left:g}, y={top:g} lies outside the image")
    return tuple(box)


def parse_shapes(text: str) -> Shapes:
    shapes = []
    for part in filter(str.strip, text.split(";")):
        kind, *points = numbers = tuple(map(float, part.split()))
        paired = len(points) == 4 if kind in (_RECTANGLE, _ELLIPSE) else len(points) >= 6 and len(points) % 2 == 0
        if kind not in (_RECTANGLE, _ELLIPSE, _POLYGON) or not paired or not all(abs(each) < 1e6 for each in points):
            raise ValueError(f"{part.strip()[:60]!r} is no rectangle, ellipse or polygon")
        shapes.append(numbers)
    return Shapes(tuple(shapes))


def resized(inside: np.ndarray, side: int) -> np.ndarray:
    return stretched(inside * np.uint8(255), side) > _HALF
