"""Losses, written once. Each joins a network to form an objective: a module that returns the batch's mean loss."""

from typing import Any

import numpy as np

from medbench.backends.base import Layers, Network


def cross_entropy(layers: Layers, network: Network, *, multilabel: bool) -> Network:
    """Return a loss of inputs and target probabilities (batch, classes). Multi-label targets get a sigmoid each."""

    class CrossEntropy(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.network = network
            self.multilabel = multilabel
            self.link = layers.softplus() if multilabel else layers.log_softmax()

        def forward(self, x: Any, targets: Any) -> Any:
            logits = self.network(x)
            if self.multilabel:
                return (self.link(logits) - logits * targets).mean()
            return -(self.link(logits) * targets).sum(1).mean()

    return CrossEntropy()


@np.errstate(invalid="ignore")  # callers report output that is not finite
def probabilities(logits: np.ndarray, *, multilabel: bool) -> np.ndarray:
    """Return probabilities in float64, where confident cases do not round to a tie at 1."""
    logits = logits.astype(float)
    normaliser = np.logaddexp(0, logits) if multilabel else np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return np.exp(logits - normaliser)


def log_loss(multi_hot: np.ndarray, scores: np.ndarray, *, multilabel: bool) -> float:
    """Return the same loss, from probabilities."""
    right = np.where(multi_hot, scores, 1 - scores) if multilabel else scores[multi_hot]
    return float(-np.log(np.maximum(right, np.finfo(float).tiny)).mean())
