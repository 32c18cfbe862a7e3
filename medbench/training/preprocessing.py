"""From stored 8-bit images to a network's input."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from medbench.data.cases import Images

Side = Annotated[int, Field(ge=1, le=4096)]
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_CASES_FOR_STATISTICS = 2048


class Preprocessing(BaseModel):
    """Resize to `space`, convert to `channels`, apply (x/255 − mean) / std, and enlarge by nearest neighbour."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    space: tuple[Side, ...] = Field(min_length=2, max_length=3)
    channels: int = Field(ge=1, le=3)
    mean: float = 0.0
    std: float = Field(1.0, gt=0)
    enlarge_to: Side | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input to the network: (channels, *space)."""
        return (self.channels, *(self.enlarge_to or side for side in self.space))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Images (cases, *space, channels) as float32 (cases, channels, *space)."""
        x = np.moveaxis(images, -1, 1).astype(np.float32, order="C")
        if x.shape[1] > self.channels:
            x = np.einsum("nc...,c->n...", x, _LUMINANCE)[:, None]
        for axis, side in enumerate(self.space, start=2):
            if x.shape[axis] != side:
                x = np.moveaxis(np.moveaxis(x, axis, -1) @ _bilinear(x.shape[axis], side), -1, axis)
        x *= np.float32(1 / (255 * self.std))
        x -= np.float32(self.mean / self.std)
        if self.enlarge_to:
            for axis, side in enumerate(self.space, start=2):
                x = x.take(((np.arange(self.enlarge_to) + 0.5) * side / self.enlarge_to).astype(int), axis)
        return np.ascontiguousarray(x if x.shape[1] == self.channels else x.repeat(self.channels, axis=1))


def _bilinear(old: int, new: int) -> np.ndarray:
    """The (old, new) matrix of a triangle filter, widened against aliasing when it shrinks."""
    scale = old / new
    distance = np.abs((np.arange(old)[:, None] + 0.5) - (np.arange(new) + 0.5) * scale)
    weights = np.maximum(0, 1 - distance / max(scale, 1))
    return (weights / weights.sum(axis=0)).astype(np.float32)


def sample_rows(cases: int) -> np.ndarray:
    """Enough rows, evenly spread, to estimate a dataset's statistics."""
    return np.linspace(0, cases - 1, min(cases, _CASES_FOR_STATISTICS)).astype(int)


def mean_and_std(images: Images) -> tuple[float, float]:
    """Of the pixel values, on a scale of 0 to 1."""
    blocks = images.subset(sample_rows(len(images))).blocks()
    counts = np.sum([np.bincount(block.ravel(), minlength=256) for block in blocks], axis=0)
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=counts)
    return float(mean), max(float(np.sqrt(np.average((levels - mean) ** 2, weights=counts))), 1 / 255)
