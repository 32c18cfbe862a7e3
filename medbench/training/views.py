"""Randomly moved and shaded views of an image, with what it takes to move its truth alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class View:
    """A point p of the view, in pixels along the array's axes, shows the source at `matrix` @ p + `origin`."""

    space: tuple[int, ...]
    matrix: np.ndarray
    origin: np.ndarray

    def on_grid(self, grid: Sequence[int]) -> "View":
        return View(tuple(grid), self.matrix * np.divide(self.space, grid), self.origin)

    def __call__(self, source: np.ndarray) -> np.ndarray:
        """Return this view of a source shaped (channels, *space), with zeros beyond the source's edge."""
        if len(self.space) == 2:
            # Pillow is several times faster here than SciPy.
            coefficients = np.column_stack([self.matrix[::-1, ::-1], self.origin[::-1]]).ravel().tolist()
            how = (self.space[::-1], Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
            if source.dtype == np.uint8 and len(source) == 3:
                return np.moveaxis(np.asarray(Image.fromarray(np.moveaxis(source, 0, -1)).transform(*how)), -1, 0)
            return np.stack([np.asarray(Image.fromarray(band).transform(*how)) for band in source])
        # A volume is only cropped and mirrored.
        starts = np.floor(self.origin + self.matrix.diagonal() / 2).astype(int)
        places = [
            start + int(step) * np.arange(side)
            for start, step, side in zip(starts, self.matrix.diagonal(), self.space, strict=True)
        ]
        lows = np.clip([at.min() for at in places], 0, np.subtract(source.shape[1:], 1))
        source = source[:, *(slice(low, max(at.max(), low) + 1) for low, at in zip(lows, places, strict=True))]
        for axis, at in enumerate(at - low for at, low in zip(places, lows, strict=True)):
            outside = (at < 0) | (at >= source.shape[axis + 1])
            source = source.take(at, axis + 1, mode="clip")
            np.moveaxis(source, axis + 1, 0)[outside] = 0
        return source


@dataclass(frozen=True)
class Jitter:
    """Bounds of uniform draws. `shift` is a share of each side, and `zoom`, `stretch` and `gain` are log factors."""

    degrees: float = 0.0
    zoom: float = 0.0
    stretch: float = 0.0
    shift: float = 0.0
    gain: float = 0.0
    tint: float = 0.0

    def view(self, space: Sequence[int], centre: np.ndarray, flips: Sequence[int], rng: np.random.Generator) -> View:
        dims = len(space)
        signs = np.where(np.isin(np.arange(dims), flips) & (rng.random(dims) < 0.5), -1, 1)
        matrix = np.diag(signs * np.exp(rng.uniform(-self.zoom, self.zoom) + rng.uniform(-1, 1, dims) * self.stretch))
        if angle := np.radians(rng.uniform(-self.degrees, self.degrees)):
            matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ matrix
        centre = centre + rng.uniform(-self.shift, self.shift, dims) * space
        return View(tuple(space), matrix, np.rint(centre - matrix @ np.divide(space, 2)))

    def shade(self, batch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Change the contrast, brightness and colour of normalised inputs, in place."""
        ones = (1,) * (batch.ndim - 2)
        gain, level = rng.uniform(-self.gain, self.gain, (2, len(batch), 1, *ones))
        batch *= np.exp(gain).astype(np.float32)
        batch += (level + rng.uniform(-self.tint, self.tint, (*batch.shape[:2], *ones))).astype(np.float32)
        return batch
