"""Segmentation with one logit per foreground class. A pixel is background where none is above zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from medbench.backends.base import Layers, Network
from medbench.data.cases import IGNORED
from medbench.data.geometry import positive_box, resize
from medbench.training.dense_head import DenseHead
from medbench.training.views import View

_PRIOR = -2.0  # added to every logit, so that training starts from "mostly background"
_CERTAIN = 30.0


def where_scored(logits: Any, scored: Any) -> Any:
    """Make pixels that are not scored certain background, so that they add nothing to a user's loss."""
    return logits * scored - _CERTAIN * (1 - scored)


def _loss_arguments(output: Any, truth: Any, scored: Any) -> tuple[Any, Any]:
    return where_scored(output + _PRIOR, scored), truth


class Segmenter(DenseHead):
    takes, loss_arguments = ("loss", "augment"), staticmethod(_loss_arguments)

    def prepare(self, truth: np.ndarray, space: Sequence[int], working: Sequence[int]) -> np.ndarray:
        """How much of each working pixel each class covers, out of 255; then the same for unscored pixels, if any."""
        values = [*range(1, self.classes + 1), *[IGNORED] * int(truth.max() == IGNORED)]
        return np.stack([np.rint(255 * resize(truth == value, working)).astype(np.uint8) for value in values])

    def mask_of(self, shares: np.ndarray) -> np.ndarray:
        """Return the class that covers most of each pixel, from what `prepare` gives or from a view of that."""
        values = np.array([*range(self.classes + 1), IGNORED], np.uint8)
        return values[np.concatenate([255 - shares.sum(axis=0, dtype=int)[None], shares]).argmax(axis=0)]

    def targets(self, prepared: np.ndarray, view: View, grid: Sequence[int]) -> list[np.ndarray]:
        shares = resize(view(prepared), grid) / np.float32(255)
        return [shares[: self.classes], 1 - shares[self.classes :].sum(axis=0, keepdims=True)]

    def objective(self, layers: Layers, network: Network) -> Network:
        class DiceAndCrossEntropy(layers.Module):  # type: ignore[name-defined]
            """Soft Dice per class over the whole batch (Milletari et al., 2016), plus binary cross-entropy."""

            def __init__(self) -> None:
                super().__init__()
                self.network, self.softplus = network, layers.softplus()

            def forward(self, x: Any, truth: Any, scored: Any) -> Any:
                flat = (truth.shape[0], truth.shape[1], -1)
                logits = self.network(x).reshape(flat) + _PRIOR
                truth, scored = truth.reshape(flat), scored.reshape((flat[0], 1, -1))
                found = logits.sigmoid() * scored
                dice = (2 * (found * truth).sum(2).sum(0) + 1) / ((found + truth).sum(2).sum(0) + 1)
                return (self.softplus(logits) * scored - logits * truth).mean() + 1 - dice.mean()

        return DiceAndCrossEntropy()

    def decode(self, output: np.ndarray, space: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        return likeliest(output + _PRIOR, space), special.expit(output.reshape(len(output), -1).max(axis=1) + _PRIOR)


def likeliest(logits: np.ndarray, space: Sequence[int]) -> np.ndarray:
    """Return class indices at the original resolution. A class is enlarged only around where it may be found."""
    # Pages of zeros take no memory until they are written to.
    mask, best = np.zeros(space, np.uint8), np.zeros(space, np.float32)
    for index, channel in enumerate(logits, start=1):
        box, enlarged = positive_box(channel, space)
        mask[box][enlarged > best[box]] = index
        np.maximum(best[box], enlarged, out=best[box])
    return mask
