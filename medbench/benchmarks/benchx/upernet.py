"""UPerNet (Xiao et al., 2018) as BenchX configures it, on a frozen encoder's maps.

The maps arrive flattened and joined, as they are cached. Resizing and pooling are products with fixed matrices, which
both frameworks compute alike and repeatably.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from medbench.backends.base import Layers, Network
from medbench.models.unet import conv_block

_POOLED_SIDES = (1, 2, 3, 6)
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Widths:
    head: int
    auxiliary: int
    dropout: float


def upernet(layers: Layers, shapes: Sequence[Shape], widths: Widths, side: int) -> Network:
    """Gives the foreground's logit less the background's, (batch, 1, side, side). So does its `auxiliary`."""
    taps, maps = _taps(layers, shapes)
    width, finest = widths.head, maps[0][1]

    def block(inputs: int, kernel: int, outputs: int = width) -> list[Network]:
        return conv_block(layers, 2, inputs, outputs, kernel)

    def classifier(inputs: int, grid: int) -> list[Network]:
        logits = layers.conv(inputs, 2, (1, 1), 1, bias=True)
        return [ChannelDropout(), logits, Margin(), _resized(layers, grid, side)]

    class ChannelDropout(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.drop, self.drops = layers.dropout(widths.dropout), widths.dropout > 0

        def forward(self, x: Any) -> Any:
            return x * self.drop(x[:, :, :1, :1] * 0 + 1) if self.drops else x

    class Margin(layers.Module):  # type: ignore[name-defined]
        def forward(self, x: Any) -> Any:
            return x[:, 1:] - x[:, :1]

    class Deepest(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            channels, grid, _ = maps[-1]
            pools = [
                layers.sequence(
                    [_mapped(layers, _averages(grid, bins)), *block(channels, 1), _resized(layers, bins, grid)]
                )
                for bins in _POOLED_SIDES
            ]
            pyramid = layers.concatenation([_resized(layers, grid, grid), *pools])
            self.fuse = layers.sequence([taps[-1], pyramid, *block(channels + len(pools) * width, 3)])
            self.to_finest = _resized(layers, grid, finest)

        def forward(self, x: Any) -> Any:
            own = self.fuse(x)
            return own, self.to_finest(own)

    class Level(layers.Module):  # type: ignore[name-defined]
        """Gives its top-down sum, and its own and all deeper levels' outputs at the finest resolution."""

        def __init__(self, at: int) -> None:
            super().__init__()
            channels, grid, _ = maps[at]
            self.lateral = layers.sequence([taps[at], *block(channels, 1)])
            self.deeper = Level(at + 1) if at + 2 < len(maps) else Deepest()
            self.up, self.join = _resized(layers, maps[at + 1][1], grid), layers.join(1)
            self.smooth = layers.sequence([*block(width, 3), _resized(layers, grid, finest)])

        def forward(self, x: Any) -> Any:
            deeper, outputs = self.deeper(x)
            own = self.lateral(x) + self.up(deeper)
            return own, self.join(self.smooth(own), outputs)

    class UPerNet(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.levels = Level(0)
            self.fuse = layers.sequence([*block(len(maps) * width, 3), *classifier(width, finest)])
            # A neck leaves the second-deepest map as it is.
            channels, grid, _ = maps[-2]
            tap = _cut(layers, shapes, max(0, len(shapes) - 2))
            self.auxiliary = layers.sequence(
                [tap, *block(channels, 3, widths.auxiliary), *classifier(widths.auxiliary, grid)]
            )

        def forward(self, x: Any) -> Any:
            return self.fuse(self.levels(x)[1])

    return UPerNet()


def _taps(layers: Layers, shapes: Sequence[Shape]) -> tuple[list[Network], list[Shape]]:
    """Return what gives each level's map, and its shape. Maps of one size, as a ViT's are, pass through a neck."""
    if len(set(shapes)) > 1:
        return [_cut(layers, shapes, at) for at in range(len(shapes))], list(shapes)
    channels, grid, _ = shapes[0]

    def doubled() -> list[Network]:
        return [layers.up_conv(channels, channels, 2), layers.offset((channels, 1, 1))]

    necks = [
        [*doubled(), layers.batch_norm(channels, 2), layers.gelu(), *doubled()],
        doubled(),
        [],
        [layers.max_pool(2, 2, 2, 0)],
    ]
    taps = [layers.sequence([_cut(layers, shapes, min(at, len(shapes) - 1)), *neck]) for at, neck in enumerate(necks)]
    return taps, [(channels, side, side) for side in (4 * grid, 2 * grid, grid, grid // 2)]


def _cut(layers: Layers, shapes: Sequence[Shape], at: int) -> Network:
    class Cut(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.start, self.stop = (sum(map(math.prod, shapes[:end])) for end in (at, at + 1))
            self.grid = (-1, *shapes[at])

        def forward(self, x: Any) -> Any:
            return x[:, self.start : self.stop].reshape(self.grid)

    return Cut()


def _resized(layers: Layers, old: int, new: int) -> Network:
    """Resize bilinearly, with unaligned corners. A map that shrinks is not smoothed first."""
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    matrix = np.maximum(0, 1 - np.abs(np.arange(old)[:, None] - centres)).astype(np.float32)
    return layers.dropout(0.0) if old == new else _mapped(layers, matrix)


def _averages(old: int, bins: int) -> np.ndarray:
    """Adaptive average pooling's matrix. Its bins overlap where they do not divide the side."""
    pixels, edges = np.arange(old)[:, None], np.arange(bins + 1) * old
    inside = (pixels >= edges[:-1] // bins) & (pixels < -(-edges[1:] // bins))
    return (inside / inside.sum(axis=0)).astype(np.float32)


def _mapped(layers: Layers, matrix: np.ndarray) -> Network:
    """Multiplies both axes of a square map by an (old, new) matrix."""

    class Mapped(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.matrix = layers.constant(np.ascontiguousarray(matrix))
            self.old, self.new = matrix.shape

        def forward(self, x: Any) -> Any:
            # As two plain products, since a batch of many small ones is slow.
            across = x.reshape((-1, self.old)).matmul(self.matrix()).reshape((-1, self.old, self.new))
            down = across.swapaxes(1, 2).reshape((-1, self.old)).matmul(self.matrix())
            return down.reshape((x.shape[0], x.shape[1], self.new, self.new)).swapaxes(2, 3)

    return Mapped()
