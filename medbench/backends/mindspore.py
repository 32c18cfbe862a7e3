"""The MindSpore backend, in graph mode except while a network is traced."""

import atexit
import math
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from medbench.backends import base
from medbench.backends.base import Network, Weights
from medbench.errors import MedbenchError, Unavailable

# Both are read on import: no warnings on the terminal, and no rank_0/ in the user's folder after a failed compile.
os.environ.setdefault("GLOG_v", "4")
if "MS_OM_PATH" not in os.environ:
    os.environ["MS_OM_PATH"] = tempfile.mkdtemp(prefix="medbench-mindspore-")
    atexit.register(shutil.rmtree, os.environ["MS_OM_PATH"], ignore_errors=True)
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    raise Unavailable(f'MindSpore does not work with NumPy {np.__version__}. Run `pip install "numpy<2"`.')

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import mindspore as ms
    from mindspore import nn, ops

_TARGETS = {"cpu": "CPU", "cuda": "GPU", "ascend": "Ascend"}
_NEUTRAL_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
    "embedding_table": "weight",
    "w": "weight",
}
_process_settings: tuple[str, int] | None = None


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


class _Layers:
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


def _parameters(cell: Network, path: str = "") -> dict[str, ms.Parameter]:
    """Named by position in the network, since MindSpore's own names change as cells are nested."""
    if isinstance(cell, nn.BatchNorm3d):
        cell = cell.bn2d
    prefix = f"{path}." if path else ""
    # A user's own gamma or beta has that name in PyTorch too.
    native = any(kind.__module__.startswith("mindspore.nn.layer") for kind in type(cell).__mro__)
    names = _NEUTRAL_NAMES if native else {}
    own = {prefix + names.get(name, name): value for name, value in cell._params.items() if value is not None}
    for name, child in cell.name_cells().items():
        own |= _parameters(child, prefix + name)
    return own


def _array(tensor: ms.Tensor) -> np.ndarray:
    return tensor.asnumpy().copy()


class _Forward(nn.Cell):
    def __init__(self, network: Network) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, *inputs: ms.Tensor) -> ms.Tensor:
        return self.network(*inputs)


class _Step(nn.Cell):
    """A subclass has a copy of the weights under each name in `moments`, and the rule that updates one weight."""

    moments: tuple[str, ...]

    def __init__(self, objective: Network, descent: base.Descent) -> None:
        super().__init__(auto_prefix=False)
        self.objective, self.clip = objective, descent.clip or 0.0
        self.trained = ms.ParameterTuple(objective.trainable_params())
        names = {id(parameter): name for name, parameter in _parameters(objective).items()}
        self.shares = tuple(descent.share_of_rate(names.get(id(parameter), "")) for parameter in self.trained)
        for name in self.moments:
            setattr(self, name, self.trained.clone(name, init="zeros"))
        self.differentiate = ms.value_and_grad(objective, None, self.trained)
        self.beta1, self.beta2 = (ms.Tensor(beta, ms.float32) for beta in base.ADAM_BETAS)

    def construct(self, scalars: ms.Tensor, *batch: ms.Tensor) -> ms.Tensor:
        lr, epsilon, decay = ops.unstack(scalars)
        loss, gradients = self.differentiate(*batch)
        if self.clip:
            norm = ops.addn([gradient.square().sum() for gradient in gradients]).sqrt()
            scale = ops.minimum(self.clip / (norm + base.CLIP_EPSILON), 1.0)
            gradients = [gradient * scale for gradient in gradients]
        for i in range(len(self.trained)):
            self.descend(i, gradients[i], lr if self.shares[i] == 1 else lr * self.shares[i], epsilon, decay)
        return loss


class _AdamW(_Step):
    moments = ("first", "second")

    def descend(self, i: int, gradient: ms.Tensor, lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> ms.Tensor:
        moments = self.first[i], self.second[i]
        return ops.AdamWeightDecay()(self.trained[i], *moments, lr, self.beta1, self.beta2, epsilon, decay, gradient)


class _AMSGrad(_Step):
    moments = ("first", "second", "highest")

    def descend(self, i: int, gradient: ms.Tensor, lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> ms.Tensor:
        gradient = gradient + decay * self.trained[i]
        first = self.beta1 * self.first[i] + (1 - self.beta1) * gradient
        second = self.beta2 * self.second[i] + (1 - self.beta2) * gradient.square()
        highest = ops.maximum(self.highest[i], second)
        ops.assign(self.first[i], first)
        ops.assign(self.second[i], second)
        ops.assign(self.highest[i], highest)
        return ops.assign_sub(self.trained[i], lr * first / (highest.sqrt() + epsilon))


class _SGD(_Step):
    moments = ("velocity",)

    def descend(self, i: int, gradient: ms.Tensor, lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> ms.Tensor:
        velocity = base.SGD_MOMENTUM * self.velocity[i] + gradient + decay * self.trained[i]
        ops.assign(self.velocity[i], velocity)
        return ops.assign_sub(self.trained[i], lr * velocity)


_STEPS = {"adamw": _AdamW, "amsgrad": _AMSGrad, "sgd": _SGD}


class _Products(nn.Cell):
    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(auto_prefix=False)
        self.networks = nn.CellList(list(networks), auto_prefix=False)

    def construct(self, *tensors: ms.Tensor) -> tuple[ms.Tensor, Any]:
        count = len(self.networks)
        outputs = [self.networks[i](tensors[i]) for i in range(count)]
        return ops.addn([(outputs[i] * tensors[count + i]).sum() for i in range(count)]), outputs


class _Graph:
    """A cell that is compiled once per input shape, with that time accounted for."""

    def __init__(self, backend: base.Backend, cell: Network, training: bool) -> None:
        self.backend, self.cell, self.training = backend, cell, training
        self.shapes: set[tuple[tuple[int, ...], ...]] = set()

    def __call__(self, *arrays: np.ndarray) -> ms.Tensor:
        tensors = [ms.Tensor.from_numpy(array) for array in arrays]
        shapes = tuple(array.shape for array in arrays)
        if shapes not in self.shapes:
            # The mode is fixed in the graph, so it need not be set again for later calls.
            self.cell.set_train(self.training)
            started, cpu_started = time.perf_counter(), time.process_time()
            self.cell.compile(*tensors)
            self.backend.compile_seconds += time.perf_counter() - started
            self.backend.compile_cpu_seconds += time.process_time() - cpu_started
            self.shapes.add(shapes)
        return self.cell(*tensors)


class _Trainer:
    def __init__(self, backend: base.Backend, objective: Network, weight_decay: float, descent: base.Descent) -> None:
        cell = _STEPS[descent.optimizer](objective, descent)
        self.graph = _Graph(backend, cell, training=True)
        self.weight_decay, self.optimizer, self.steps = weight_decay, descent.optimizer, 0
        self.moments = {
            f"{name}.{index}": moment for name in cell.moments for index, moment in enumerate(getattr(cell, name))
        }

    def step(self, batch: Sequence[np.ndarray], lr: float) -> float:
        self.steps += 1
        # The fused kernel has no bias correction, so that is folded into its rate, epsilon and decay.
        first, second = (1 - beta**self.steps for beta in base.ADAM_BETAS)
        gain = 1.0 if self.optimizer == "sgd" else math.sqrt(second) / first
        decay = self.weight_decay / gain if self.optimizer == "adamw" else self.weight_decay
        scalars = (lr * gain, base.ADAM_EPSILON * math.sqrt(second), decay)
        return float(self.graph(np.array(scalars, np.float32), *batch).asnumpy())

    def state(self) -> Weights:
        return {name: _array(moment) for name, moment in self.moments.items()}

    def restore(self, state: Weights, steps: int) -> None:
        for name, moment in self.moments.items():
            moment.set_data(ms.Tensor(state[name]))
        self.steps = steps


class MindSpore(base.Backend):
    name = "mindspore"
    layers = _Layers()
    network_type = "mindspore.nn.Cell"

    def __init__(self, device: str, threads: int) -> None:
        global _process_settings
        super().__init__(device, threads)
        if _process_settings is None:
            ms.set_device(_TARGETS[device])
            ms.device_context.cpu.op_tuning.threads_num(threads)
            if device == "cuda":
                ms.device_context.gpu.op_precision.conv_allow_tf32(False)
            if device != "cpu":
                ms.set_deterministic(True)
            _process_settings = device, threads
        elif _process_settings != (device, threads):
            raise MedbenchError(
                'MindSpore keeps its first settings for the life of a process (here device="{}", threads={}). '
                "Restart the kernel to change them.".format(*_process_settings)
            )
        ms.set_context(mode=ms.GRAPH_MODE)

    @staticmethod
    def obstacle(device: str) -> str | None:
        if device == "cuda" and not ms.device_context.gpu.is_available():
            return "no NVIDIA GPU was found, or not the CUDA 11 that MindSpore needs. Check `nvidia-smi`"
        if device == "ascend" and not ms.device_context.ascend.is_available():
            return "no Ascend with CANN was found. Check `npu-smi info` and source CANN's set_env.sh"
        return None

    def accelerator(self) -> str | None:
        return None if self.device == "cpu" else ms.hal.get_device_name()

    def peak_device_megabytes(self) -> float | None:
        return None if self.device == "cpu" else ms.runtime.max_memory_allocated() / 1e6

    def seed(self, seed: int) -> None:
        # MindSpore treats 0 as "no seed".
        ms.set_seed(seed % (2**31 - 1) + 1)

    def is_network(self, candidate: object) -> bool:
        return isinstance(candidate, nn.Cell)

    def place(self, network: Network, *, built_in: bool) -> Network:
        # Graph mode needs unique parameter names, which nested sequences do not have by themselves.
        for name, parameter in _parameters(network).items():
            parameter.name = name
        network.init_parameters_data()
        return network

    def sublayers(self, network: Network) -> dict[str, Network]:
        layers = dict(network.cells_and_names())
        # BatchNorm3d is one layer, though it wraps a 2D one.
        wrapped = {id(layer.bn2d) for layer in layers.values() if isinstance(layer, nn.BatchNorm3d)}
        return {path: layer for path, layer in layers.items() if id(layer) not in wrapped}

    def weights(self, network: Network) -> Weights:
        return {name: _array(parameter) for name, parameter in _parameters(network).items()}

    def trainable(self, network: Network) -> set[str]:
        return {name for name, parameter in _parameters(network).items() if parameter.requires_grad}

    def freeze(self, network: Network) -> None:
        for parameter in _parameters(network).values():
            parameter.requires_grad = False

    def _assign(self, network: Network, weights: Weights) -> None:
        for name, parameter in _parameters(network).items():
            parameter.set_data(ms.Tensor(weights[name], parameter.dtype))

    def predictor(self, network: Network) -> Callable[..., np.ndarray]:
        graph = _Graph(self, _Forward(network), training=False)
        return lambda *batch: _array(graph(*batch))

    def _eagerly(self, network: Network, batch: np.ndarray) -> Any:
        ms.set_context(mode=ms.PYNATIVE_MODE)
        try:
            return network.set_train(False)(ms.Tensor(batch))
        finally:
            ms.set_context(mode=ms.GRAPH_MODE)

    def _floats(self, value: Any) -> np.ndarray | None:
        return _array(value.float()) if isinstance(value, ms.Tensor) and value.is_floating_point() else None

    def trainer(self, objective: Network, weight_decay: float, descent: base.Descent = base.ADAMW) -> base.Trainer:
        return _Trainer(self, objective, weight_decay, descent)

    def gradients(
        self, networks: Mapping[str, Network], inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> base.Gradients:
        named = {
            name: parameter
            for path, network in networks.items()
            for name, parameter in _parameters(network, path).items()
            if parameter.requires_grad
        }
        products = _Products(list(networks.values())).set_train(True)
        differentiate = ms.value_and_grad(products, tuple(range(len(inputs))), list(named.values()), has_aux=True)
        (_, outputs), (by_input, by_weight) = differentiate(*map(ms.Tensor, [*inputs, *cotangents]))
        return base.Gradients(
            [_array(output) for output in outputs],
            [_array(gradient) for gradient in (by_input if isinstance(by_input, tuple) else [by_input])],
            dict(zip(named, map(_array, by_weight), strict=True)),
        )
