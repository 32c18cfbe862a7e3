"""The pre-norm transformer encoder of ViT (Dosovitskiy et al., 2021). Tokens are (batch, tokens, width)."""

import math
from collections.abc import Sequence
from typing import Any

from medbench.backends.base import Layers, Network


def patch_embedding(layers: Layers, shape: tuple[int, ...], patch: int, width: int) -> Network:
    """Cuts (batch, channels, *space) into tokens, and adds a learned position to each."""
    channels, *space = shape
    tokens = math.prod(side // patch for side in space)

    class PatchEmbedding(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.project = layers.patch_conv(channels, width, (patch,) * len(space))
            self.position = layers.offset((tokens, width))
            self.flat = (-1, width, tokens)

        def forward(self, x: Any) -> Any:
            return self.position(self.project(x).reshape(self.flat).swapaxes(1, 2))

    return PatchEmbedding()


def attention(layers: Layers, width: int, heads: int) -> Network:
    class Attention(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value, self.out = (layers.linear(width, width) for _ in range(4))
            self.softmax = layers.softmax()
            self.heads, self.scale = heads, (width // heads) ** -0.5

        def forward(self, x: Any) -> Any:
            by_head = (x.shape[0], x.shape[1], self.heads, -1)
            query = self.query(x).reshape(by_head).swapaxes(1, 2)
            key = self.key(x).reshape(by_head).permute(0, 2, 3, 1)
            value = self.value(x).reshape(by_head).swapaxes(1, 2)
            mixed = self.softmax((query * self.scale).matmul(key)).matmul(value)
            return self.out(mixed.swapaxes(1, 2).reshape(x.shape))

    return Attention()


def encoder_block(layers: Layers, width: int, heads: int, hidden: int) -> Network:
    class Block(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.attend = layers.sequence([layers.layer_norm(width), attention(layers, width, heads)])
            self.mlp = layers.sequence(
                [layers.layer_norm(width), layers.linear(width, hidden), layers.gelu(), layers.linear(hidden, width)]
            )

        def forward(self, x: Any) -> Any:
            x = x + self.attend(x)
            return x + self.mlp(x)

    return Block()


def as_grid(layers: Layers, width: int, grid: Sequence[int]) -> Network:
    """Tokens as a feature map again."""

    class AsGrid(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.norm = layers.layer_norm(width)
            self.grid = (-1, width, *grid)

        def forward(self, x: Any) -> Any:
            return self.norm(x).swapaxes(1, 2).reshape(self.grid)

    return AsGrid()
