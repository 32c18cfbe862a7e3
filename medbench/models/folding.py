"""Batch normalisation folded into the convolution before it, which saves prediction a pass over each feature map.

In every built-in network, a normalisation directly follows its convolution in one sequence.
"""

from typing import Any

import numpy as np

from medbench.backends.base import BATCH_NORM_EPSILON, Layers, Network, Weights


class FoldedLayers:
    """A backend's layers, with a bias in every convolution and nothing in place of batch normalisation."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layers, name)

    def conv(self, inputs: int, outputs: int, kernel: tuple[int, ...], stride: int, bias: bool = False) -> Network:
        return self._layers.conv(inputs, outputs, kernel, stride, bias=True)

    def batch_norm(self, channels: int, dims: int) -> Network:
        class Identity(self._layers.Module):  # type: ignore[name-defined]
            def forward(self, x: Any) -> Any:
                return x

        return Identity()


def folded(weights: Weights) -> Weights:
    result = dict(weights)
    for norm in [name.removesuffix(".running_var") for name in weights if name.endswith(".running_var")]:
        gain, shift, mean, variance = (
            result.pop(f"{norm}.{role}").astype(float) for role in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
        bias, start = shift - mean * scale, 0
        sequence, _, position = norm.rpartition(".")
        before = f"{sequence}.{int(position) - 1}.".lstrip(".")
        # An ACS convolution is three kernels that share out the channels.
        for name in sorted(name for name in weights if name.startswith(before)):
            channels = slice(start, start := start + len(weights[name]))
            result[name] = np.einsum("o...,o->o...", weights[name], scale[channels]).astype(np.float32)
            result[f"{name.removesuffix('weight')}bias"] = bias[channels].astype(np.float32)
    return result
