"""Random changes to training images, drawn by NumPy so that both backends see the same ones."""

from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np


@dataclass(frozen=True)
class Augmentation:
    """Axes count from 0 within an image. `fade` multiplies each image by a uniform draw from [0, 1)."""

    shift: int = 0
    flips: tuple[int, ...] = ()
    swaps: tuple[int, ...] = ()
    fade: bool = False

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the images, shaped (cases, *space, channels), with random changes."""
        if self.shift or self.flips or self.swaps:
            images = self._move(images, rng)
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


def flip_combinations(axes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return every subset of the axes, the empty one first."""
    return [subset for count in range(len(axes) + 1) for subset in combinations(axes, count)]
