"""MindSpore's layers, with PyTorch's conventions for padding, bias, epsilon and momentum."""

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from medbench.backends import base
from medbench.backends.base import Network


class _Module(nn.Cell):
    def construct(self, *inputs: Any) -> Any:
        return self.forward(*inputs)


class _GlobalPool(nn.Cell):
    def __init__(self, dims: int, kind: str) -> None:
        super().__init__()
        self.axes = tuple(range(2, 2 + dims))
        self.reduce = {"mean": ops.ReduceMean, "max": ops.ReduceMax}[kind]()

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return self.reduce(x, self.axes)


class _Softplus(nn.Cell):
    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ops.softplus(x)


class _Offset(nn.Cell):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = ms.Parameter(np.zeros(shape, np.float32), "weight")

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return x + self.weight


class _ClassToken(nn.Cell):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = ms.Parameter(np.zeros((1, width), np.float32), "weight")

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ops.cat([ops.broadcast_to(self.weight, (x.shape[0], 1, x.shape[2])), x], 1)


class _Constant(nn.Cell):
    def __init__(self, array: np.ndarray) -> None:
        super().__init__()
        self.value = ms.Tensor(array)

    def construct(self) -> ms.Tensor:
        return self.value


class _Join(nn.Cell):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, *tensors: ms.Tensor) -> ms.Tensor:
        return ops.cat(tensors, self.axis)


class _StopGradient(nn.Cell):
    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ops.stop_gradient(x)


class _Concatenation(nn.SequentialCell):
    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ops.cat([branch(x) for branch in self.cell_list], 1)


class Layers:
    Module = _Module

    # Weights start as zeros because they are always loaded afterwards, and MindSpore's initialisers are slow.
    def conv(self, inputs: int, outputs: int, kernel: tuple[int, ...], stride: int, bias: bool = False) -> Network:
        padding = tuple((side - 1) // 2 for side in kernel for _ in range(2))
        return {2: nn.Conv2d, 3: nn.Conv3d}[len(kernel)](
            inputs, outputs, kernel, stride, pad_mode="pad", padding=padding, has_bias=bias, weight_init="zeros"
        )

    def patch_conv(self, inputs: int, outputs: int, patch: tuple[int, ...]) -> Network:
        layer = {2: nn.Conv2d, 3: nn.Conv3d}[len(patch)]
        return layer(inputs, outputs, patch, patch, pad_mode="valid", has_bias=True, weight_init="zeros")

    def up_conv(self, inputs: int, outputs: int, dims: int) -> Network:
        layer = {2: nn.Conv2dTranspose, 3: nn.Conv3dTranspose}[dims]
        return layer(inputs, outputs, 2, 2, pad_mode="valid", has_bias=False, weight_init="zeros")

    def batch_norm(self, channels: int, dims: int) -> Network:
        layer = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}[dims]
        return layer(channels, eps=base.BATCH_NORM_EPSILON, momentum=1 - base.BATCH_NORM_MOMENTUM)

    def max_pool(self, dims: int, kernel: int, stride: int, padding: int) -> Network:
        layer = {2: nn.MaxPool2d, 3: nn.MaxPool3d}[dims]
        return layer(kernel, stride, pad_mode="pad" if padding else "valid", padding=padding)

    def global_pool(self, dims: int, kind: str) -> Network:
        return _GlobalPool(dims, kind)

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> Network:
        return nn.Dense(inputs, outputs, has_bias=bias, weight_init="zeros", bias_init="zeros")

    def layer_norm(self, width: int, epsilon: float = base.LAYER_NORM_EPSILON) -> Network:
        return nn.LayerNorm((width,), epsilon=epsilon)

    def offset(self, shape: tuple[int, ...]) -> Network:
        return _Offset(shape)

    def class_token(self, width: int) -> Network:
        return _ClassToken(width)

    def embedding(self, count: int, width: int) -> Network:
        return nn.Embedding(count, width, embedding_table="zeros")

    def constant(self, array: np.ndarray) -> Network:
        return _Constant(array)

    def join(self, axis: int) -> Network:
        return _Join(axis)

    def dropout(self, rate: float) -> Network:
        return nn.Dropout(p=rate) if rate else nn.Identity()

    def stop_gradient(self) -> Network:
        return _StopGradient()

    def relu(self) -> Network:
        return nn.ReLU()

    def gelu(self) -> Network:
        return nn.GELU(approximate=False)

    def softmax(self) -> Network:
        return nn.Softmax(axis=-1)

    def log_softmax(self) -> Network:
        return nn.LogSoftmax(axis=1)

    def softplus(self) -> Network:
        return _Softplus()

    def sequence(self, layers: Sequence[Network]) -> Network:
        return nn.SequentialCell(list(layers))

    def concatenation(self, branches: Sequence[Network]) -> Network:
        return _Concatenation(list(branches))
