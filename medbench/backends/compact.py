"""Inputs in the form that is cheapest to make and to move. The device gives them their full size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Compact:
    """Stands for the float32 batch (cases, channels, *space) that `completed` gives.

    `values` has any type that float32 holds exactly. `picks` has, for each axis of space, the index of each position.
    """

    values: np.ndarray
    channels_last: bool = False
    mean: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))
    std: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32))
    picks: tuple[np.ndarray, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def completed(self, tensor: Callable[[np.ndarray], Any]) -> Any:
        """Return the batch as a tensor. `tensor` moves a contiguous array to the device."""
        x, mean, std, *picks = (
            tensor(np.ascontiguousarray(each)) for each in (self.values, self.mean, self.std, *self.picks)
        )
        for axis in range(x.ndim - 1, 1, -1) if self.channels_last else ():
            x = x.swapaxes(axis, axis - 1)
        x = (x - mean) / std
        for axis, positions in reversed(list(enumerate(picks, start=2))):
            x = x[(*[slice(None)] * axis, positions)]
        return x

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.ascontiguousarray(self.completed(np.asarray), dtype)


Input = np.ndarray | Compact


def flipped(batch: Input, axes: Sequence[int]) -> Input:
    """Return an array, or a batch that has `picks`, mirrored along these axes of space."""
    if isinstance(batch, Compact):
        return replace(batch, picks=tuple(each[::-1] if at in axes else each for at, each in enumerate(batch.picks)))
    return np.ascontiguousarray(np.flip(batch, [axis + 2 for axis in axes]))
