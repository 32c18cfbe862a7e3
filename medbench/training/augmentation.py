"""Random changes to training images, drawn by NumPy so that both backends see the same ones."""

from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np


@dataclass(frozen=True)
class Augmentation:
    """Axes count from 0 within an image. `fade` multiplies each image by a uniform draw from [0, 1).

    `shift` is in pixels, and `slide` a share of each side. `zoom`, `stretch` and `contrast` bound log factors, and
    `brightness` is in standard deviations of the batch.
    """

    shift: int = 0
    flips: tuple[int, ...] = ()
    swaps: tuple[int, ...] = ()
    fade: bool = False
    zoom: float = 0.0
    stretch: float = 0.0
    slide: float = 0.0
    contrast: float = 0.0
    brightness: float = 0.0

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the images, shaped (cases, *space, channels), with random changes."""
        if self.shift or self.flips or self.swaps:
            images = self._move(images, rng)
        if self.zoom or self.stretch or self.slide:
            images = self._zoomed(images, rng)
        if self.contrast or self.brightness:
            images = self._shaded(images, rng)
        if self.fade:
            images = images * rng.random(len(images), np.float32).reshape(-1, *[1] * (images.ndim - 1))
        return images

    def _move(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        count, *space, _ = images.shape
        padded = images
        for axis, side in enumerate(space, start=1):
            padded = padded.take(np.arange(-self.shift, side + self.shift), axis, mode="clip")
        corners = rng.integers(2 * self.shift + 1, size=(count, len(space))).tolist()
        mirrors = [
            tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(len(space)))
            for axes in flip_combinations(self.flips)
        ]
        orders = [
            [dict(zip(self.swaps, swapped, strict=True)).get(axis, axis) for axis in range(len(space) + 1)]
            for swapped in permutations(self.swaps)
        ]
        choices = rng.integers((len(mirrors), len(orders)), size=(count, 2)).tolist()
        moved = np.empty(images.shape, images.dtype)
        for row, (corner, (mirror, order)) in enumerate(zip(corners, choices, strict=True)):
            window = tuple(slice(start, start + side) for start, side in zip(corner, space, strict=True))
            moved[row] = padded[row][window][mirrors[mirror]].transpose(orders[order])
        return moved

    def _zoomed(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Interpolate linearly, an axis at a time. Beyond its edge, an image repeats its outermost pixels."""
        x, cases = images.astype(np.float32), np.arange(len(images))[:, None]
        zoom = rng.uniform(-self.zoom, self.zoom, cases.shape)
        for side in images.shape[1:-1]:
            stretch, slide = rng.uniform(-1, 1, (2, *cases.shape))
            middle = (side - 1) / 2
            at = (np.arange(side) - middle) * np.exp(zoom + self.stretch * stretch) + middle + self.slide * side * slide
            share, below = np.modf(at.clip(0, side - 1))
            first, second = (x[cases, (below.astype(int) + step).clip(max=side - 1)] for step in (0, 1))
            second -= first
            second *= share.astype(np.float32).reshape(*share.shape, *[1] * (x.ndim - 2))
            # The next axis takes this one's place, and after the last all are in order again.
            x = np.ascontiguousarray(np.moveaxis(first + second, 1, -2))
        return x

    def _shaded(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        contrast, brightness = rng.uniform(-1, 1, (2, len(images), *[1] * (images.ndim - 1)))
        gain, mean, std = np.exp(self.contrast * contrast), images.mean(), images.std()
        return images * gain.astype(np.float32) + (mean * (1 - gain) + self.brightness * std * brightness).astype(
            np.float32
        )


def flip_combinations(axes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return every subset of the axes, the empty one first."""
    return [subset for count in range(len(axes) + 1) for subset in combinations(axes, count)]
