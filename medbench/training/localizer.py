"""Weakly supervised localisation: a map of logits is pooled into one per image, and trained on the image's label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage, special

from medbench.backends.base import Layers, Network
from medbench.training.dense_head import DenseHead
from medbench.training.views import View

_LARGEST_LOGIT = 60.0  # whose exponential float32 still holds
_SHARPNESS = 4.0  # at 1, a small finding's gradient is so thinly spread that training may never leave chance


def _pooled(output: Any, labels: Any) -> tuple[Any, Any]:
    """Log-mean-exp pooling (Pinheiro and Collobert, 2015): a small finding counts, and all of it is trained."""
    logits = output.reshape((labels.shape[0], labels.shape[1], -1)) * _SHARPNESS
    return logits.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp().mean(2).log() / _SHARPNESS, labels


class Localizer(DenseHead):
    takes, loss_arguments = ("loss", "augment"), staticmethod(_pooled)

    def prepare(self, truth: np.ndarray, space: Sequence[int], working: Sequence[int]) -> np.ndarray:
        return truth.astype(np.float32)

    def targets(self, prepared: np.ndarray, view: View, grid: Sequence[int]) -> list[np.ndarray]:
        return [prepared]

    def objective(self, layers: Layers, network: Network) -> Network:
        class PooledCrossEntropy(layers.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.network, self.softplus = network, layers.softplus()

            def forward(self, x: Any, labels: Any) -> Any:
                pooled, _ = _pooled(self.network(x), labels)
                return (self.softplus(pooled) - pooled * labels).mean()

        return PooledCrossEntropy()

    def decode(self, output: np.ndarray, space: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The map stays on the network's grid, and scoring enlarges it.

        Each cell takes the highest score beside it, because a label is learnt from a finding's core and not its rim.
        """
        scores = special.expit(ndimage.maximum_filter(output[0], 3))
        return scores, scores.max()[None]
