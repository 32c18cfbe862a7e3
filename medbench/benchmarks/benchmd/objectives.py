"""BenchMD's three pretraining objectives. Each spoils the patch embeddings as a NumPy draw says, and returns a loss.

Rearranging is a product with a permutation matrix, which every backend can differentiate.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from medbench.backends.base import Layers, Network
from medbench.models.encoder import patches, token_count

SHUFFLED_SHARE, MASKED_SHARE = 0.85, 0.75
TEMPERATURE, PROJECTION_WIDTH = 0.2, 128
_TINY = 1e-12  # keeps a root's gradient finite at zero


class Tiling(NamedTuple):
    """`shape` is an input's, and `width` that of the encoder's output tokens, of which the last are the patches'."""

    shape: tuple[int, ...]
    patch: tuple[int, ...]
    width: int

    @property
    def tokens(self) -> int:
        return token_count(self.shape, self.patch)


def emix(layers: Layers, encoder: Network, tiling: Tiling) -> Network:
    """Tell which two examples a mixture was made of, and in what shares (Tamkin et al., 2021)."""

    class EMix(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.constant, self.log_softmax = encoder, layers.stop_gradient(), layers.log_softmax()
            self.project = layers.sequence(
                [layers.layer_norm(tiling.width, 1e-5), layers.linear(tiling.width, PROJECTION_WIDTH)]
            )

        def direction(self, tokens: Any) -> Any:
            z = self.project(self.encoder.encode(tokens).mean(1))
            return z / ((z * z).sum(1) + _TINY).sqrt().reshape((-1, 1))

        def forward(self, x: Any, own: Any, other: Any) -> Any:
            clean = self.encoder.embed(x)
            flat = clean.reshape((clean.shape[0], -1))
            mixed = (own.matmul(flat) + other.matmul(self.constant(flat))).reshape(clean.shape)
            logits = self.direction(mixed).matmul(self.direction(clean).swapaxes(0, 1)) / TEMPERATURE
            return -(self.log_softmax(logits) * (own + other)).sum(1).mean()

    return EMix()


def draw_mixtures(batch: int, tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return two (batch, batch) matrices: each example's own share on the diagonal, and the rest at its partner."""
    share = rng.random((batch, 1))
    share, identity = np.maximum(share, 1 - share), np.eye(batch)
    return [share * identity, (1 - share) * identity[rng.permutation(batch)]]


def shed(layers: Layers, encoder: Network, tiling: Tiling) -> Network:
    """Tell which embeddings were moved (Tamkin et al., 2021)."""

    class ShED(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.detect, self.log_softmax = encoder, layers.linear(tiling.width, 2), layers.log_softmax()
            self.first = -tiling.tokens

        def forward(self, x: Any, order: Any, verdicts: Any) -> Any:
            tokens = self.encoder.encode(order.matmul(self.encoder.embed(x)))[:, self.first :]
            return -(self.log_softmax(self.detect(tokens).reshape((-1, 2))) * verdicts.reshape((-1, 2))).sum(1).mean()

    return ShED()


def draw_shuffles(batch: int, tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return a permutation matrix per example, and whether each position stayed or moved, as (batch, tokens, 2)."""
    picked, sources = _picked(batch, tokens, SHUFFLED_SHARE, rng), np.tile(np.arange(tokens), (batch, 1))
    np.put_along_axis(sources, picked, np.roll(picked, 1, axis=1), axis=1)
    return [np.eye(tokens, dtype=np.float32)[sources], np.eye(2)[(sources != np.arange(tokens)).astype(int)]]


def mae(layers: Layers, encoder: Network, tiling: Tiling) -> Network:
    """Give back the patches whose embeddings were zeroed. The loss is the length of the error, unsquared."""

    class MAE(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.patches, self.first = (
                encoder,
                patches(layers, tiling.shape, tiling.patch),
                -tiling.tokens,
            )
            self.restore = layers.sequence(
                [layers.relu(), layers.linear(tiling.width, tiling.shape[0] * math.prod(tiling.patch))]
            )

        def forward(self, x: Any, masked: Any) -> Any:
            tokens = self.encoder.encode(self.encoder.embed(x) * (1 - masked))[:, self.first :]
            # The product is a copy, which the ReLU may overwrite.
            error = self.restore(tokens * 1.0) - self.patches(x)
            return (((error * error).sum(2) + _TINY).sqrt() * masked.sum(2)).sum() / masked.sum()

    return MAE()


def draw_masks(batch: int, tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw a 1 for each embedding that is to be zeroed, as (batch, tokens, 1)."""
    masked = np.zeros((batch, tokens))
    np.put_along_axis(masked, _picked(batch, tokens, MASKED_SHARE, rng), 1, axis=1)
    return [masked[..., None]]


def _picked(batch: int, tokens: int, share: float, rng: np.random.Generator) -> np.ndarray:
    return rng.random((batch, tokens)).argsort(axis=1)[:, : math.ceil(round(share * tokens, 9))]


Draw = Callable[[int, int, np.random.Generator], list[np.ndarray]]
OBJECTIVES: dict[str, tuple[Callable[[Layers, Network, Tiling], Network], Draw]] = {
    "emix": (emix, draw_mixtures),
    "shed": (shed, draw_shuffles),
    "mae": (mae, draw_masks),
}
