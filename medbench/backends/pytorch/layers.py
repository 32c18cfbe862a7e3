"""PyTorch's layers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from medbench.backends import base
from medbench.backends.base import Network


class _GlobalPool(nn.Module):
    def __init__(self, dims: int, kind: str) -> None:
        super().__init__()
        self.axes = tuple(range(2, 2 + dims))
        self.reduce = {"mean": torch.mean, "max": torch.amax}[kind]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.reduce(x, self.axes)


class _Offset(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.weight


class _ClassToken(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.weight.expand(len(x), 1, -1), x], 1)


class _Constant(nn.Module):
    def __init__(self, array: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("value", torch.tensor(array), persistent=False)

    def forward(self) -> torch.Tensor:
        return self.value


class _Join(nn.Module):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return torch.cat(tensors, self.axis)


class _StopGradient(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.detach()


class _Concatenation(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Layers:
    Module = nn.Module

    def conv(self, inputs: int, outputs: int, kernel: tuple[int, ...], stride: int, bias: bool = False) -> Network:
        padding = tuple((side - 1) // 2 for side in kernel)
        return {2: nn.Conv2d, 3: nn.Conv3d}[len(kernel)](inputs, outputs, kernel, stride, padding, bias=bias)

    def patch_conv(self, inputs: int, outputs: int, patch: tuple[int, ...]) -> Network:
        return {2: nn.Conv2d, 3: nn.Conv3d}[len(patch)](inputs, outputs, patch, patch, padding=0, bias=True)

    def up_conv(self, inputs: int, outputs: int, dims: int) -> Network:
        return {2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}[dims](inputs, outputs, 2, 2, bias=False)

    def batch_norm(self, channels: int, dims: int) -> Network:
        return {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}[dims](channels, base.BATCH_NORM_EPSILON, base.BATCH_NORM_MOMENTUM)

    def max_pool(self, dims: int, kernel: int, stride: int, padding: int) -> Network:
        return {2: nn.MaxPool2d, 3: nn.MaxPool3d}[dims](kernel, stride, padding)

    def global_pool(self, dims: int, kind: str) -> Network:
        return _GlobalPool(dims, kind)

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> Network:
        return nn.Linear(inputs, outputs, bias=bias)

    def layer_norm(self, width: int, epsilon: float = base.LAYER_NORM_EPSILON) -> Network:
        return nn.LayerNorm(width, epsilon)

    def offset(self, shape: tuple[int, ...]) -> Network:
        return _Offset(shape)

    def class_token(self, width: int) -> Network:
        return _ClassToken(width)

    def embedding(self, count: int, width: int) -> Network:
        return nn.Embedding.from_pretrained(torch.zeros(count, width), freeze=False)

    def constant(self, array: np.ndarray) -> Network:
        return _Constant(array)

    def join(self, axis: int) -> Network:
        return _Join(axis)

    def dropout(self, rate: float) -> Network:
        return nn.Dropout(p=rate) if rate else nn.Identity()

    def stop_gradient(self) -> Network:
        return _StopGradient()

    def relu(self) -> Network:
        return nn.ReLU(inplace=True)

    def gelu(self) -> Network:
        return nn.GELU(approximate="none")

    def softmax(self) -> Network:
        return nn.Softmax(dim=-1)

    def log_softmax(self) -> Network:
        return nn.LogSoftmax(dim=1)

    def softplus(self) -> Network:
        return nn.Softplus()

    def sequence(self, layers: Sequence[Network]) -> Network:
        return nn.Sequential(*layers)

    def concatenation(self, branches: Sequence[Network]) -> Network:
        return _Concatenation(branches)
