"""The pre-norm transformer encoder of ViT (Dosovitskiy et al., 2021). Tokens are (batch, tokens, width)."""

import math
from collections.abc import Sequence
from typing import Any

from medbench.backends.base import LAYER_NORM_EPSILON, Layers, Network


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


def attention(layers: Layers, width: int, heads: int, inner: int, qkv_bias: bool) -> Network:
    """`inner` is the width of all heads together. Any inputs after the tokens are added to the scores."""

    class Attention(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value = (layers.linear(width, inner, qkv_bias) for _ in range(3))
            self.out, self.softmax = layers.linear(inner, width), layers.softmax()
            self.heads, self.scale = heads, (inner // heads) ** -0.5

        def forward(self, x: Any, *biases: Any) -> Any:
            by_head = (x.shape[0], x.shape[1], self.heads, -1)
            query = self.query(x).reshape(by_head).swapaxes(1, 2)
            key = self.key(x).reshape(by_head).permute(0, 2, 3, 1)
            value = self.value(x).reshape(by_head).swapaxes(1, 2)
            scores = (query * self.scale).matmul(key)
            for bias in biases:
                scores = scores + bias
            mixed = self.softmax(scores).matmul(value)
            return self.out(mixed.swapaxes(1, 2).reshape((x.shape[0], x.shape[1], -1)))

    return Attention()


def encoder_block(
    layers: Layers,
    width: int,
    heads: int,
    hidden: int,
    *,
    inner: int | None = None,
    qkv_bias: bool = True,
    dropout: float = 0.0,
    epsilon: float = LAYER_NORM_EPSILON,
    quick_gelu: bool = False,
    layer_scale: bool = False,
    attend: Network | None = None,
) -> Network:
    """`attend` takes the place of attention over all tokens."""

    def dropped(*before: Network) -> list[Network]:
        return [*before, *([layers.dropout(dropout)] if dropout else [])]

    def scaled(*branch: Network) -> Network:
        return layers.sequence(dropped(*branch, *([_layer_scale(layers, width)] if layer_scale else [])))

    class Block(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            mix = attention(layers, width, heads, inner or width, qkv_bias) if attend is None else attend
            self.attend = scaled(layers.layer_norm(width, epsilon), mix)
            # Nested, so that dropout does not change the weights' names.
            activation = layers.sequence(dropped(_quick_gelu(layers) if quick_gelu else layers.gelu()))
            widen, narrow = layers.linear(width, hidden), layers.linear(hidden, width)
            self.mlp = scaled(layers.layer_norm(width, epsilon), widen, activation, narrow)

        def forward(self, x: Any) -> Any:
            x = x + self.attend(x)
            return x + self.mlp(x)

    return Block()


def post_norm_block(layers: Layers, width: int, heads: int, hidden: int, epsilon: float) -> Network:
    """BERT's order of the same parts, under the same names. Its second input is added to the attention scores."""

    class PostNormBlock(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            parts = encoder_block(layers, width, heads, hidden, epsilon=epsilon)
            self.attend, self.mlp = parts.attend, parts.mlp

        def forward(self, x: Any, bias: Any) -> Any:
            x = self.attend[0](x + self.attend[1](x, bias))
            return self.mlp[0](x + self.mlp[3](self.mlp[2](self.mlp[1](x))))

    return PostNormBlock()


def _layer_scale(layers: Layers, width: int) -> Network:
    """Return a learned gain for each channel (Touvron et al., 2021)."""

    class LayerScale(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.gain = layers.offset((width,))

        def forward(self, x: Any) -> Any:
            return x * self.gain.weight

    return LayerScale()


def _quick_gelu(layers: Layers) -> Network:
    """Return the approximation with which CLIP was trained."""

    class QuickGelu(layers.Module):  # type: ignore[name-defined]
        def forward(self, x: Any) -> Any:
            return x * (1.702 * x).sigmoid()

    return QuickGelu()


def as_grid(layers: Layers, width: int, grid: Sequence[int]) -> Network:
    """Return a layer that turns tokens into a feature map again."""

    class AsGrid(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.norm = layers.layer_norm(width)
            self.grid = (-1, width, *grid)

        def forward(self, x: Any) -> Any:
            return self.norm(x).swapaxes(1, 2).reshape(self.grid)

    return AsGrid()
