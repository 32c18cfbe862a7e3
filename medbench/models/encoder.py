"""BenchMD's encoder: patches of a signal, image or volume through one transformer. ViT is another design of it."""

import math
import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from medbench.backends.base import LAYER_NORM_EPSILON, Layers, Network, Weights
from medbench.models.transformer import encoder_block


@dataclass(frozen=True)
class Design:
    """The feature is the mean of all tokens, or the class token after a last LayerNorm.

    `spread` is the standard deviation of the initial positions and class token.
    """

    depth: int
    width: int = 256
    heads: int = 8
    head_width: int = 64
    hidden: int = 512
    dropout: float = 0.0
    qkv_bias: bool = False
    feature: Literal["mean", "token"] = "mean"
    epsilon: float = 1e-5
    spread: float = 1.0


DESIGNS = {
    "transformer": Design(depth=2, heads=4, spread=0.02),
    "transformer-12": Design(depth=12, dropout=0.1),
    "vit": Design(12, 192, 3, 64, 768, qkv_bias=True, feature="token", epsilon=LAYER_NORM_EPSILON, spread=0.02),
}


def token_count(shape: tuple[int, ...], patch: tuple[int, ...]) -> int:
    return math.prod(side // step for side, step in zip(shape[1:], patch, strict=True))


def patches(layers: Layers, shape: tuple[int, ...], patch: tuple[int, ...]) -> Network:
    """Cuts (batch, channels, *space) into (batch, patches, values), with the channel varying fastest."""
    channels, *space = shape
    dims = len(space)
    # The last side of a patch and the channels lie together already, which saves an axis.
    split = [part for side, step in zip(space, patch, strict=True) for part in (side // step, step)]
    split[-1] *= channels

    class Patches(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.channels_last, self.split = (0, *range(2, dims + 2), 1), (-1, *split)
            self.grouped = (0, *range(1, 2 * dims, 2), *range(2, 2 * dims + 1, 2))
            self.flat = (-1, token_count(shape, patch), channels * math.prod(patch))

        def forward(self, x: Any) -> Any:
            return x.permute(self.channels_last).reshape(self.split).permute(self.grouped).reshape(self.flat)

    return Patches()


def encoder(layers: Layers, shape: tuple[int, ...], patch: tuple[int, ...], design: Design) -> Network:
    """Gives (batch, width). `embed` gives each patch's token, and `encode` takes those to the last block's outputs."""
    width, by_token = design.width, design.feature == "token"
    block = partial(encoder_block, layers, width, design.heads, design.hidden, inner=design.heads * design.head_width)

    class Tokens(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.token = layers.class_token(width)
            self.position = layers.offset((token_count(shape, patch) + 1, width))
            blocks = [
                block(qkv_bias=design.qkv_bias, dropout=design.dropout, epsilon=design.epsilon)
                for _ in range(design.depth)
            ]
            self.drop = layers.dropout(design.dropout)
            self.blocks = layers.sequence([*blocks, *([layers.layer_norm(width, design.epsilon)] if by_token else [])])

        def forward(self, x: Any) -> Any:
            return self.blocks(self.drop(self.position(self.token(x))))

    class Encoder(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            project = layers.linear(shape[0] * math.prod(patch), width)
            self.embed, self.encode = layers.sequence([patches(layers, shape, patch), project]), Tokens()
            self.by_token = by_token

        def forward(self, x: Any) -> Any:
            tokens = self.encode(self.embed(x))
            return tokens[:, 0] if self.by_token else tokens.mean(1)

    return Encoder()


def with_head(layers: Layers, features: Network, head: Network) -> Network:
    class Classifier(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.head = features, head

        def forward(self, x: Any) -> Any:
            return self.head(self.encoder(x))

    return Classifier()


def with_drawn_tokens(weights: Weights, design: Design, seed: int) -> Weights:
    """The class token and the positions start from a normal distribution."""

    def drawn(name: str) -> np.ndarray:
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return rng.standard_normal(weights[name].shape, np.float32) * np.float32(design.spread)

    return weights | {name: drawn(name) for name in weights if name.endswith(("token.weight", "position.weight"))}
