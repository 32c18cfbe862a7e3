"""Small layers that the towers share, and the projection heads."""

from typing import Any

import numpy as np

from medbench.backends.base import Layers, Network
from medbench.models.pretrained.designs import Head

_CUBIC = -0.75


def reshaped(layers: Layers, *shape: int) -> Network:
    """To `shape` for each example."""

    class Reshaped(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.batched = (-1, *shape)

        def forward(self, x: Any) -> Any:
            return x.reshape(self.batched)

    return Reshaped()


def transposed(layers: Layers, first: int = 0) -> Network:
    """Swaps tokens and channels, leaving out the rows before `first`."""

    class Transposed(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.first = first

        def forward(self, x: Any) -> Any:
            return (x[:, self.first :] if self.first else x).swapaxes(1, 2)

    return Transposed()


def resized(layers: Layers, old: int, new: int) -> Network:
    """Square images, bilinearly and with their corners aligned."""
    shares = np.maximum(0, 1 - np.abs(np.arange(old)[:, None] - np.linspace(0, old - 1, new)))

    class Resized(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.shares = layers.constant(shares.astype(np.float32))

        def forward(self, x: Any) -> Any:
            return (x.swapaxes(2, 3) @ self.shares()).swapaxes(2, 3) @ self.shares()

    return Resized()


def token_mean(layers: Layers, first: int, count: int) -> Network:
    class TokenMean(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.first, self.end = first, first + count

        def forward(self, x: Any) -> Any:
            return x[:, self.first : self.end].mean(1)

    return TokenMean()


def projection(layers: Layers, inputs: int, head: Head) -> list[Network]:
    def normed(width: int) -> Network:
        return layers.sequence([reshaped(layers, width, 1, 1), layers.batch_norm(width, 2), reshaped(layers, width)])

    if head.kind == "thrice":
        return [layers.concatenation([reshaped(layers, inputs) for _ in range(3)])]
    if not head.hidden:
        return [layers.linear(inputs, head.width, head.kind != "unbiased")]
    widen, narrow = layers.linear(inputs, head.hidden), layers.linear(head.hidden, head.width)
    if head.kind == "mlp":
        return [widen, layers.relu(), narrow]
    return [widen, normed(head.hidden), layers.relu(), narrow, normed(head.width)]


def bicubic(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix of Keys's kernel as PyTorch applies it: corners unaligned, edges repeated."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = np.abs(taps - centres)
    near, far = ((_CUBIC + 2) * gap - (_CUBIC + 3)) * gap**2 + 1, _CUBIC * (((gap - 5) * gap + 8) * gap - 4)
    return np.einsum("nt,nto->no", np.where(gap <= 1, near, far), np.eye(old)[taps.clip(0, old - 1)])
