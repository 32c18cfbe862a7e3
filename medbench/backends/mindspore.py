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

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return self.network(x)


class _Step(nn.Cell):
    def __init__(self, objective: Network) -> None:
        super().__init__(auto_prefix=False)
        self.objective = objective
        self.trained = ms.ParameterTuple(objective.trainable_params())
        self.first = self.trained.clone("first", init="zeros")
        self.second = self.trained.clone("second", init="zeros")
        self.differentiate = ms.value_and_grad(objective, None, self.trained)
        self.update = ops.AdamWeightDecay()
        self.beta1, self.beta2 = (ms.Tensor(beta, ms.float32) for beta in base.ADAM_BETAS)

    def construct(self, scalars: ms.Tensor, *batch: ms.Tensor) -> ms.Tensor:
        lr, epsilon, decay = ops.unstack(scalars)
        loss, gradients = self.differentiate(*batch)
        for i in range(len(self.trained)):
            moments = self.first[i], self.second[i]
            self.update(self.trained[i], *moments, lr, self.beta1, self.beta2, epsilon, decay, gradients[i])
        return loss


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
    def __init__(self, backend: base.Backend, objective: Network, weight_decay: float) -> None:
        self.graph = _Graph(backend, _Step(objective), training=True)
        self.weight_decay, self.steps = weight_decay, 0
        cell = self.graph.cell
        self.moments = {
            f"{name}.{index}": moment
            for name, moments in (("first", cell.first), ("second", cell.second))
            for index, moment in enumerate(moments)
        }

    def step(self, batch: Sequence[np.ndarray], lr: float) -> float:
        self.steps += 1
        # The fused kernel has no bias correction, so that is folded into its rate, epsilon and decay.
        first, second = (1 - beta**self.steps for beta in base.ADAM_BETAS)
        gain = math.sqrt(second) / first
        scalars = (lr * gain, base.ADAM_EPSILON * math.sqrt(second), self.weight_decay / gain)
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

    def predictor(self, network: Network) -> Callable[[np.ndarray], np.ndarray]:
        graph = _Graph(self, _Forward(network), training=False)
        return lambda batch: _array(graph(batch))

    def _eagerly(self, network: Network, batch: np.ndarray) -> Any:
        ms.set_context(mode=ms.PYNATIVE_MODE)
        try:
            return network.set_train(False)(ms.Tensor(batch))
        finally:
            ms.set_context(mode=ms.GRAPH_MODE)

    def _floats(self, value: Any) -> np.ndarray | None:
        return _array(value.float()) if isinstance(value, ms.Tensor) and value.is_floating_point() else None

    def trainer(self, objective: Network, weight_decay: float) -> base.Trainer:
        return _Trainer(self, objective, weight_decay)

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
