"""From stored 8-bit images to a network's input."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from medbench.backends.compact import Compact, Input
from medbench.data.cases import Images
from medbench.data.geometry import resize
from medbench.io.images import MOST_CHANNELS

LARGEST_SIDE = 8192
Side = Annotated[int, Field(ge=1, le=LARGEST_SIDE)]
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_CASES_FOR_STATISTICS = 2048


class Preprocessing(BaseModel):
    """Resize to `space`, convert to `channels`, apply (x/255 − mean) / std, and enlarge by nearest neighbour."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    space: tuple[Side, ...] = Field(min_length=1, max_length=3)
    channels: int = Field(ge=1, le=MOST_CHANNELS)
    mean: float = 0.0
    std: float = Field(default=1.0, gt=0)
    enlarge_to: Side | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input to the network, which is (channels, *space)."""
        return (self.channels, *(self.enlarge_to or side for side in self.space))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Turn images (cases, *space, channels) into float32 inputs (cases, channels, *space)."""
        return np.asarray(self.batch(images))

    def batch(self, images: np.ndarray) -> Input:
        """Return the same for a backend, which does the enlarging."""
        x = np.ascontiguousarray(self.normalise(self.conform(images, self.space)))
        if not self.enlarge_to:
            return x
        centres = np.arange(self.enlarge_to) + 0.5
        return Compact(x, picks=tuple((centres * side / self.enlarge_to).astype(int) for side in self.space))

    def conform(self, images: np.ndarray, space: tuple[int, ...]) -> np.ndarray:
        """Return the images with the right channels and size, but still from 0 to 255."""
        x = np.moveaxis(images, -1, 1)
        # Resizing copies a volume, in the order in which it lies.
        x = x if len(space) == 3 and x.shape[2:] != space and x.shape[1] == 1 else x.astype(np.float32, order="C")
        if (x.shape[1], self.channels) == (3, 1):
            x = np.einsum("nc...,c->n...", x, _LUMINANCE)[:, None]
        x = resize(x, space)
        return x if x.shape[1] == self.channels else x.repeat(self.channels, axis=1)

    def normalise(self, x: np.ndarray) -> np.ndarray:
        """Scale the pixel values, in place."""
        x *= np.float32(1 / (255 * self.std))
        x -= np.float32(self.mean / self.std)
        return x


def sample_rows(cases: int, most: int = _CASES_FOR_STATISTICS) -> np.ndarray:
    """Return enough rows, evenly spread, to estimate a dataset's statistics."""
    return np.linspace(0, cases - 1, min(cases, most)).astype(int)


def mean_and_std(images: Images, most: int = _CASES_FOR_STATISTICS) -> tuple[float, float]:
    """Return the mean and the standard deviation of the pixel values, on a scale of 0 to 1."""
    blocks = images.subset(sample_rows(len(images), most)).blocks()
    counts = np.sum(
        [np.bincount(block.astype(np.uint8, copy=False).ravel(), minlength=256) for block in blocks], axis=0
    )
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=counts)
    return float(mean), max(float(np.sqrt(np.average((levels - mean) ** 2, weights=counts))), 1 / 255)
