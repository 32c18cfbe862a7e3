"""Masks that have a channel for each class: one-hot arrays, probabilities and logits."""

from dataclasses import replace

import numpy as np

from medbench.errors import MedbenchError
from medbench.io.masks import Mask

_MOST_CLASSES = 256
_ROUNDING = 0.02  # of a sum of probabilities that were stored in 8 or 16 bits
_COVERED = 0.9  # the share of pixels that some channel claims, where one channel is the background's
_STRAY_OVERLAP = 0.02


def class_axis_of(pixels: np.ndarray) -> int | None:
    """Return the first or last axis, if the values sum to 1 along it at every pixel."""
    for axis in (0, -1) if pixels.ndim > 2 else ():
        # A surface in a volume also has one voxel in each line, but along a long axis.
        channels = np.moveaxis(pixels, axis, 0)
        most = _MOST_CLASSES if pixels.ndim > 3 else min(min(channels.shape[1:]) - 1, _MOST_CLASSES)
        corner = channels[(slice(None), *[slice(1)] * (pixels.ndim - 1))]
        if 1 < len(channels) <= most and _sums_to_one(corner) and _sums_to_one(channels):
            return axis
    return None


def class_indices_along(mask: Mask, axis: int, threshold: float = 0.5) -> Mask:
    """Return each pixel's strongest channel. Where no channel is the background's, the first is class 1."""
    channels = np.moveaxis(mask.pixels, axis, 0)
    indices, scale = channels.argmax(axis=0).astype(np.uint16), _scale(channels)
    how = "the strongest channel"
    if channels.min() < 0 or channels.max() > scale:
        if (channels.max(axis=0) < 0).mean() > 0.5 and not _sums_to_one(np.exp(channels.clip(max=1))):
            raise MedbenchError(
                f"{mask.name} holds logits, and most pixels belong to no channel. Apply the softmax or the sigmoid."
            )
    elif not _sums_to_one(channels):
        claims = (channels > threshold * scale).sum(axis=0)
        if (claims > 0).mean() < _COVERED or (indices == 0).mean() < 0.5:
            if (claims > 1).sum() > _STRAY_OVERLAP * (claims > 0).sum():
                raise MedbenchError(f"The channels of {mask.name} overlap. Score each channel by itself.")
            indices, how = (indices + 1) * (claims > 0), "channels as classes from 1"
    return _without_axis(mask, axis, indices, how)


def foreground_along(mask: Mask, axis: int) -> Mask:
    """Return the probability of not being the background, from probabilities that sum to 1."""
    channels = np.moveaxis(mask.pixels, axis, 0)
    scores = (channels[1:].sum(axis=0, dtype=np.float64) / _scale(channels)).clip(max=1)
    return _without_axis(mask, axis, scores, "all channels but the first")


def _without_axis(mask: Mask, axis: int, pixels: np.ndarray, how: str) -> Mask:
    spacing, affine = mask.spacing_mm, mask.affine
    if spacing and not (mask.channels and axis == -1):
        # The header took the classes for an axis of space.
        spacing, affine = (spacing[:-1], affine) if axis == -1 else (None, None)
    form = f"{mask.form} ({how}, along the {'last' if axis else 'first'} axis)"
    return replace(mask, pixels=pixels, form=form, channels=False, spacing_mm=spacing, affine=affine)


def _scale(channels: np.ndarray) -> int:
    return 255 if channels.dtype.kind != "f" and channels.sum(axis=0).max() > 127 else 1


def _sums_to_one(channels: np.ndarray) -> bool:
    sums = channels.sum(axis=0, dtype=np.float32) / _scale(channels)
    return bool(channels.min() >= 0 and np.abs(sums - 1).max() <= _ROUNDING)
