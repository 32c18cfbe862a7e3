"""The PyTorch backend."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import nn

from medbench.backends import base
from medbench.backends.base import Network, Weights

_DEVICE_TYPES = {"cpu": "cpu", "cuda": "cuda", "ascend": "npu"}
_MOMENTS = {"first": "exp_avg", "second": "exp_avg_sq", "highest": "max_exp_avg_sq", "velocity": "momentum_buffer"}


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


class _Layers:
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


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def _generator(target: torch.device) -> Any:
    return torch if target.type == "cpu" else getattr(torch, target.type)


def _optimizer(groups: list[dict[str, Any]], weight_decay: float, kind: str, fused: bool) -> torch.optim.Optimizer:
    if kind == "sgd":
        return torch.optim.SGD(groups, momentum=base.SGD_MOMENTUM, weight_decay=weight_decay)
    options = {"betas": base.ADAM_BETAS, "eps": base.ADAM_EPSILON, "weight_decay": weight_decay, "fused": fused}
    return (
        torch.optim.AdamW(groups, **options) if kind == "adamw" else torch.optim.Adam(groups, amsgrad=True, **options)
    )


class _Trainer:
    def __init__(self, objective: Network, weight_decay: float, descent: base.Descent, target: torch.device) -> None:
        self.objective, self.target, self.clip = objective, target, descent.clip
        named = {name: parameter for name, parameter in objective.named_parameters() if parameter.requires_grad}
        self.parameters = list(named.values())
        groups = [
            {"params": [named[name] for name in named if descent.share_of_rate(name) == share], "share": share}
            for share in sorted(set(map(descent.share_of_rate, named)))
        ]
        self.optimizer = _optimizer(groups, weight_decay, descent.optimizer, fused=target.type != "npu")
        self.generator = _generator(target)
        self.switched = [objective, *objective.children()]
        objective.train()

    def step(self, batch: Sequence[np.ndarray], lr: float) -> float:
        if not all(layer.training for layer in self.switched):
            self.objective.train()
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["share"]
        self.optimizer.zero_grad()
        loss = self.objective(*(torch.from_numpy(array).to(self.target) for array in batch))
        loss.backward()
        if self.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.optimizer.step()
        return loss.item()

    def state(self) -> Weights:
        moments = {
            f"{ours}.{index}": _array(self.optimizer.state[parameter][theirs])
            for index, parameter in enumerate(self.parameters)
            for ours, theirs in _MOMENTS.items()
            if theirs in self.optimizer.state.get(parameter, ())
        }
        return {**moments, "generator": _array(self.generator.get_rng_state())}

    def restore(self, state: Weights, steps: int) -> None:
        for index, parameter in enumerate(self.parameters):
            if kept := {ours: theirs for ours, theirs in _MOMENTS.items() if f"{ours}.{index}" in state}:
                # The fused step needs each moment in its parameter's memory layout.
                self.optimizer.state[parameter] = {
                    theirs: torch.empty_like(parameter).copy_(torch.tensor(state[f"{ours}.{index}"]))
                    for ours, theirs in kept.items()
                } | {"step": torch.tensor(float(steps), device=self.target)}
        self.generator.set_rng_state(torch.tensor(state["generator"]))


class PyTorch(base.Backend):
    name = "pytorch"
    layers = _Layers()
    network_type = "torch.nn.Module"

    def __init__(self, device: str, threads: int) -> None:
        super().__init__(device, threads)
        self.target = torch.device(_DEVICE_TYPES[device])
        torch.set_num_threads(threads)
        if device == "cuda":
            # Repeatable kernels and full float32: TensorFloat-32 alone would break parity at 1e-4.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
            torch.backends.cudnn.benchmark = False
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    @staticmethod
    def obstacle(device: str) -> str | None:
        if device == "cuda" and not torch.cuda.is_available():
            if torch.version.cuda is None:
                return "this PyTorch was built without CUDA. Install a CUDA build"
            return "no NVIDIA GPU with a working driver was found. Check `nvidia-smi`"
        if device == "ascend":
            try:
                import torch_npu
            except ImportError:
                return "the torch_npu plug-in is missing. Install it and CANN on a machine with an Ascend"
            if not torch_npu.npu.is_available():
                return "no Ascend was found. Check `npu-smi info`"
        return None

    def accelerator(self) -> str | None:
        return None if self.device == "cpu" else getattr(torch, self.target.type).get_device_name()

    def peak_device_megabytes(self) -> float | None:
        return None if self.device == "cpu" else getattr(torch, self.target.type).max_memory_allocated() / 1e6

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def is_network(self, candidate: object) -> bool:
        return isinstance(candidate, nn.Module)

    def place(self, network: Network, *, built_in: bool) -> Network:
        network.to(self.target)
        # Channels-last is faster, but would break a user's calls of Tensor.view.
        if built_in and self.device != "ascend":
            volumes = any(parameter.ndim == 5 for parameter in network.parameters())
            network.to(memory_format=torch.channels_last_3d if volumes else torch.channels_last)
        return network

    def sublayers(self, network: Network) -> dict[str, Network]:
        return dict(network.named_modules())

    def weights(self, network: Network) -> Weights:
        tensors = network.state_dict()
        return {name: _array(tensor) for name, tensor in tensors.items() if not name.endswith("num_batches_tracked")}

    def trainable(self, network: Network) -> set[str]:
        return {name for name, weight in network.named_parameters(remove_duplicate=False) if weight.requires_grad}

    def freeze(self, network: Network) -> None:
        network.requires_grad_(False)

    def _assign(self, network: Network, weights: Weights) -> None:
        network.load_state_dict(network.state_dict() | {name: torch.tensor(array) for name, array in weights.items()})

    def predictor(self, network: Network) -> Callable[..., np.ndarray]:
        network.eval()

        @torch.no_grad()
        def predict(*batch: np.ndarray) -> np.ndarray:
            if network.training:
                network.eval()
            return _array(network(*(torch.from_numpy(array).to(self.target) for array in batch)))

        return predict

    def trainer(self, objective: Network, weight_decay: float, descent: base.Descent = base.ADAMW) -> base.Trainer:
        return _Trainer(objective, weight_decay, descent, self.target)

    def gradients(
        self, networks: Mapping[str, Network], inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> base.Gradients:
        leaves = [torch.tensor(array, device=self.target, requires_grad=True) for array in inputs]
        # Cloned, since a layer may work in place.
        outputs = [network.train()(leaf.clone()) for network, leaf in zip(networks.values(), leaves, strict=True)]
        pairs = (pair for path, network in networks.items() for pair in network.named_parameters(path))
        named = {name: parameter for name, parameter in pairs if parameter.requires_grad}
        seeds = [torch.tensor(array, device=self.target) for array in cotangents]
        found = [
            _array(gradient)
            for gradient in torch.autograd.grad(outputs, [*leaves, *named.values()], seeds, materialize_grads=True)
        ]
        by_weight = dict(zip(named, found[len(leaves) :], strict=True))
        return base.Gradients([_array(output) for output in outputs], found[: len(leaves)], by_weight)

    @torch.no_grad()
    def _eagerly(self, network: Network, batch: np.ndarray) -> Any:
        return network.eval()(torch.tensor(batch, device=self.target))

    def _floats(self, value: Any) -> np.ndarray | None:
        return _array(value.float()) if isinstance(value, torch.Tensor) and value.is_floating_point() else None

    @torch.no_grad()
    def is_random(self, network: Network, batch: np.ndarray) -> bool:
        """Whether it draws random numbers in training mode, as dropout of any kind does."""
        generator = _generator(self.target)
        before = generator.get_rng_state()
        network.train()(torch.tensor(batch, device=self.target))
        return not torch.equal(before, generator.get_rng_state())

    def other_kernels(self) -> AbstractContextManager[None]:
        """Switch oneDNN off, to see how far PyTorch drifts from itself through rounding alone."""
        return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None)
