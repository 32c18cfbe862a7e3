"""The MindSpore backend, in graph mode except while a network is traced."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from medbench.backends import base
from medbench.backends.base import Network, Weights
from medbench.backends.compact import Input
from medbench.backends.interrupts import take_sigterm_for_interrupt
from medbench.backends.mindspore.graph import Graph, executing, save_notebook_cells, set_mode
from medbench.backends.mindspore.layers import Layers
from medbench.backends.mindspore.trainer import Trainer
from medbench.backends.mindspore.weights import parameters_of, to_array
from medbench.errors import MedbenchError, Unavailable, listing

_TARGETS = {"cpu": "CPU", "cuda": "GPU", "ascend": "Ascend"}
_ACCELERATORS = {
    "cuda": (
        ms.device_context.gpu,
        "NVIDIA GPU",
        "nvidia-smi",
        "MindSpore needs CUDA 11.1 or 11.6 with cuDNN 8, and cannot use the CUDA that comes with PyTorch. Install "
        "them, set CUDA_HOME to the folder that holds bin/nvcc, and add their libraries to LD_LIBRARY_PATH",
    ),
    "ascend": (
        ms.device_context.ascend,
        "Ascend",
        "npu-smi info",
        "MindSpore needs CANN. Install it on a machine with an Ascend, and source its set_env.sh",
    ),
}
_MINT_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_process_settings: tuple[str, int] | None = None


class _Forward(nn.Cell):
    def __init__(self, network: Network) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, *inputs: ms.Tensor) -> ms.Tensor:
        return self.network(*inputs)


class _Spoilt(_Forward):
    def construct(self, *inputs: ms.Tensor) -> ms.Tensor:
        return self.network(*inputs) * np.nan


class _Products(nn.Cell):
    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(auto_prefix=False)
        self.networks = nn.CellList(list(networks), auto_prefix=False)

    def construct(self, *tensors: ms.Tensor) -> tuple[ms.Tensor, Any]:
        count = len(self.networks)
        outputs = [self.networks[i](tensors[i]) for i in range(count)]
        return ops.addn([(outputs[i] * tensors[count + i]).sum() for i in range(count)]), outputs


def _float32_convolutions_3d(network: Network) -> list[str]:
    """Those that a user has cast with `to_float` or built with another `dtype` are left out."""
    return [
        f"{path} ({type(cell).__name__})".lstrip()
        for path, cell in network.cells_and_names()
        if isinstance(cell, nn.Conv3d | nn.Conv3dTranspose)
        and cell.weight.dtype == ms.float32
        and not cell.get_flags().get("fp16")
    ]


class MindSpore(base.Backend):
    name = "mindspore"
    layers = Layers()
    network_type = "mindspore.nn.Cell"
    index_type = np.int32

    def __init__(self, device: str, threads: int, precision: str = "float32") -> None:
        global _process_settings
        super().__init__(device, threads, precision)
        take_sigterm_for_interrupt()
        save_notebook_cells()
        if _process_settings is None:
            try:
                ms.set_device(_TARGETS[device])
                ms.device_context.cpu.op_tuning.threads_num(threads)
            except RuntimeError:  # the user's own code has started its runtime, which then stays as it is
                if (started := ms.get_context("device_target")) != _TARGETS[device]:
                    raise MedbenchError(
                        f'MindSpore has already run on {started}. Restart the kernel to use device="{device}".'
                    ) from None
            # Full float32, as on PyTorch. MindSpore refuses to change HF32 a second time, so it stays off.
            if device == "cuda":
                ms.device_context.gpu.op_precision.conv_allow_tf32(False)
                ms.device_context.gpu.op_precision.matmul_allow_tf32(False)
            if device == "ascend":
                ms.device_context.ascend.op_precision.conv_allow_hf32(False)
                ms.device_context.ascend.op_precision.matmul_allow_hf32(False)
            if device != "cpu":
                ms.set_deterministic(True)
            _process_settings = device, threads
        elif _process_settings != (device, threads):
            raise MedbenchError(
                'MindSpore keeps its first settings for the life of a process (here device="{}", threads={}). '
                "Restart the kernel to change them.".format(*_process_settings)
            )

    @classmethod
    def borrowed(cls) -> AbstractContextManager[base.Backend]:
        return nullcontext(cls(*_process_settings or ("cpu", 1)))

    @staticmethod
    def obstacle(device: str) -> str | None:
        if device == "cpu":
            return None
        context, make, tool, needs = _ACCELERATORS[device]
        if not context.is_available():
            errors = ms._c_expression.MSContext.get_instance().load_plugin_error()
            absent = re.search(rf"libmindspore_{_TARGETS[device].lower()}\S* failed\. (\S+): cannot open", errors)
            if absent and absent[1] == "libcuda.so.1":
                return "no NVIDIA driver was found. Install one on a machine with a GPU, and check `nvidia-smi`"
            return f"{absent[1]} was not found. {needs}" if absent else needs
        # That says only that the libraries have loaded.
        with suppress(RuntimeError):
            if context.device_count():
                return None
        return f"no usable {make} was found. Check `{tool}`"

    @staticmethod
    def bfloat16_obstacle(device: str) -> str:
        if device == "ascend":
            return "medbench runs MindSpore in float32 only"
        return "MindSpore has bfloat16 kernels for its layers on Ascend only"

    def accelerator(self) -> str | None:
        # `hal` is deprecated, but nothing else in MindSpore 2.10 gives a device's name.
        return None if self.device == "cpu" else ms.hal.get_device_name(ms.get_current_device().device_id)

    def peak_device_megabytes(self) -> float | None:
        return None if self.device == "cpu" else ms.runtime.max_memory_allocated() / 1e6

    def seed(self, seed: int) -> None:
        # MindSpore treats 0 as "no seed".
        ms.set_seed(seed % (2**31 - 1) + 1)

    def is_network(self, candidate: object) -> bool:
        return isinstance(candidate, nn.Cell)

    def place(self, network: Network, *, built_in: bool) -> Network:
        if self.device == "ascend" and (layers := _float32_convolutions_3d(network)):
            raise Unavailable(
                f"MindSpore runs 3D convolutions on Ascend in float16 only, and this network's are float32: "
                f'{listing(layers, 3)}. Use backend="pytorch" or another device.'
            )
        # Graph mode needs unique parameter names, which nested sequences do not have by themselves.
        for name, parameter in parameters_of(network).items():
            parameter.name = name
        network.init_parameters_data()
        return network

    def sublayers(self, network: Network) -> dict[str, Network]:
        layers = dict(network.cells_and_names())
        # BatchNorm3d is one layer, though it wraps a 2D one.
        wrapped = {id(layer.bn2d) for layer in layers.values() if isinstance(layer, nn.BatchNorm3d)}
        return {path: layer for path, layer in layers.items() if id(layer) not in wrapped}

    def weights(self, network: Network) -> Weights:
        return {name: to_array(parameter) for name, parameter in parameters_of(network).items()}

    def trainable(self, network: Network) -> set[str]:
        return {name for name, parameter in parameters_of(network).items() if parameter.requires_grad}

    def learnable(self, layer: Network) -> list[Any]:
        fixed = set()
        for _, cell in layer.cells_and_names():
            if hasattr(cell, "moving_mean"):
                fixed |= {id(cell.moving_mean), id(cell.moving_variance)}
                # With affine=False there is still a gain and a shift. Only the cell's arguments tell that from frozen.
                if not cell.gamma.requires_grad and "False" in cell.cell_init_args:
                    fixed |= {id(cell.gamma), id(cell.beta)}
        named = parameters_of(layer).items()
        return [each for name, each in named if id(each) not in fixed and not name.endswith(_MINT_STATISTICS)]

    def keeps_statistics(self, layer: Network) -> bool:
        return isinstance(layer, nn.BatchNorm3d) or hasattr(layer, "moving_mean") or hasattr(layer, "running_mean")

    @executing(ms.GRAPH_MODE)
    def cut_off(self, objective: Network, batch: Sequence[Input]) -> set[int]:
        # MindSpore gives such a weight a gradient of zero, as it may any other. Only NaN shows what the loss reaches.
        before, trained = self.weights(objective), objective.trainable_params()
        set_mode(objective, True)
        gradients = ms.grad(_Spoilt(objective), None, ms.ParameterTuple(trained))(
            *(ms.Tensor(np.asarray(array)) for array in batch)
        )
        found = [each for each, gradient in zip(trained, gradients, strict=True) if not gradient.asnumpy().any()]
        self._assign(objective, before)
        # Weight decay would shrink them.
        for parameter in found:
            parameter.requires_grad = False
        return set(map(id, found))

    def members(self, layer: Network) -> list[Any]:
        return list(vars(layer).values())

    def content(self, value: Any) -> np.ndarray | None:
        if not isinstance(value, ms.Tensor):
            return None
        return (value.float() if value.dtype == ms.bfloat16 else value).asnumpy()

    def freeze(self, network: Network) -> None:
        for parameter in parameters_of(network).values():
            parameter.requires_grad = False

    def _assign(self, network: Network, weights: Weights) -> None:
        for name, parameter in parameters_of(network).items():
            parameter.set_data(ms.Tensor(weights[name], parameter.dtype))

    def predictor(self, network: Network) -> Callable[..., np.ndarray]:
        graph = Graph(self, _Forward(network), training=False)
        return lambda *batch: to_array(graph(*batch))

    def _eagerly(self, network: Network, batch: np.ndarray) -> Any:
        with executing(ms.PYNATIVE_MODE):
            return network.set_train(False)(ms.Tensor(batch))

    def _floats(self, value: Any) -> np.ndarray | None:
        return to_array(value.float()) if isinstance(value, ms.Tensor) and value.is_floating_point() else None

    def trainer(
        self, objective: Network, weight_decay: float, optimizer_config: base.OptimizerConfig = base.ADAMW
    ) -> base.Trainer:
        return Trainer(self, objective, weight_decay, optimizer_config)

    @staticmethod
    def dataset(examples: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> Any:
        return ms.dataset.GeneratorDataset(examples, list(columns), shuffle=False)

    @executing(ms.GRAPH_MODE)
    def gradients(
        self, networks: Mapping[str, Network], inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> base.Gradients:
        named = {
            name: parameter
            for path, network in networks.items()
            for name, parameter in parameters_of(network, path).items()
            if parameter.requires_grad
        }
        products = _Products(list(networks.values()))
        set_mode(products, True)
        differentiate = ms.value_and_grad(products, tuple(range(len(inputs))), list(named.values()), has_aux=True)
        (_, outputs), (by_input, by_weight) = differentiate(*map(ms.Tensor, [*inputs, *cotangents]))
        return base.Gradients(
            [to_array(output) for output in outputs],
            [to_array(gradient) for gradient in (by_input if isinstance(by_input, tuple) else [by_input])],
            dict(zip(named, map(to_array, by_weight), strict=True)),
        )
