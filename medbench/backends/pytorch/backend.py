"""The PyTorch backend."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from medbench.backends import base
from medbench.backends.base import Network, Weights
from medbench.backends.compact import Input
from medbench.backends.pytorch import libraries
from medbench.backends.pytorch.devices import computing_in, generator_of, to_array, to_tensor
from medbench.backends.pytorch.layers import Layers
from medbench.backends.pytorch.obstacles import ascend_obstacle, bfloat16_obstacle, cuda_obstacle
from medbench.backends.pytorch.trainer import OwnTrainer, Trainer, start_training

_DEVICE_TYPES = {"cpu": "cpu", "cuda": "cuda", "ascend": "npu"}


class _Examples(torch.utils.data.Dataset):
    def __init__(self, examples: Sequence[tuple[Any, ...]]) -> None:
        self.examples = examples

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        parts: list[Any] = [part if isinstance(part, str) else torch.tensor(part) for part in self.examples[row]]
        return tuple(part.long() if getattr(part, "dtype", None) == torch.int32 else part for part in parts)


class PyTorch(base.Backend):
    name = "pytorch"
    layers = Layers()
    network_type = "torch.nn.Module"
    index_type = np.int64

    def __init__(self, device: str, threads: int, precision: str = "float32") -> None:
        super().__init__(device, threads, precision)
        self.target = torch.device(_DEVICE_TYPES[device])
        torch.set_num_threads(threads)
        if device == "cuda":
            # Repeatable kernels and full float32: TensorFloat-32 alone would break parity at 1e-4.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
            torch.backends.cudnn.benchmark = False
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        if device == "ascend":
            # So would HF32. It stays off, since MindSpore can set it only once, and the two must compute alike.
            torch.npu.conv.allow_hf32 = torch.npu.matmul.allow_hf32 = False

    @classmethod
    @contextmanager
    def borrowed(cls) -> Iterator[base.Backend]:
        threads = torch.get_num_threads()
        try:
            with torch.random.fork_rng(devices=[]):
                # Some initialisers round differently with more threads.
                yield cls("cpu", 1)
        finally:
            torch.set_num_threads(threads)

    @staticmethod
    def obstacle(device: str) -> str | None:
        return None if device == "cpu" else cuda_obstacle() if device == "cuda" else ascend_obstacle()

    bfloat16_obstacle = staticmethod(bfloat16_obstacle)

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
        return {name: to_array(tensor) for name, tensor in tensors.items() if not name.endswith("num_batches_tracked")}

    def trainable(self, network: Network) -> set[str]:
        return {name for name, weight in network.named_parameters(remove_duplicate=False) if weight.requires_grad}

    def learnable(self, layer: Network) -> list[Any]:
        return list(layer.parameters())

    def keeps_statistics(self, layer: Network) -> bool:
        return getattr(layer, "running_mean", None) is not None

    def cut_off(self, objective: Network, batch: Sequence[Input]) -> set[int]:
        # A layer that this batch passes by, as in stochastic depth, has no gradient either. So note which ones ran.
        ran: list[Network] = []
        layers = [layer for layer in objective.modules() if not isinstance(layer, torch.jit.ScriptModule)]
        hooks = [layer.register_forward_pre_hook(lambda layer, _: ran.append(layer)) for layer in layers]
        buffers = {name: buffer.clone() for name, buffer in objective.named_buffers()}
        generator = generator_of(self.target)
        state = generator.get_rng_state()
        start_training(objective)
        objective(*(to_tensor(array, self.target).clone() for array in batch)).backward()
        found = {id(weight) for layer in ran for weight in layer.parameters(recurse=False) if weight.grad is None}
        for hook in hooks:
            hook.remove()
        objective.zero_grad()
        for name, buffer in buffers.items():
            objective.get_buffer(name).data = buffer
        generator.set_rng_state(state)
        return found

    def members(self, layer: Network) -> list[Any]:
        # A TorchScript module keeps its weights out of its attributes.
        return [*layer.parameters(), *layer.buffers(), *vars(layer).values()]

    def content(self, value: Any) -> np.ndarray | None:
        if not isinstance(value, torch.Tensor) or nn.parameter.is_lazy(value):
            return None
        return value.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8).numpy()

    def freeze(self, network: Network) -> None:
        network.requires_grad_(False)

    def _assign(self, network: Network, weights: Weights) -> None:
        network.load_state_dict(network.state_dict() | {name: torch.tensor(array) for name, array in weights.items()})

    def predictor(self, network: Network) -> Callable[..., np.ndarray]:
        network.eval()

        @torch.no_grad()
        def predict(*batch: Input) -> np.ndarray:
            if network.training:
                network.eval()
            inputs = [to_tensor(array, self.target) for array in batch]
            with computing_in(self.precision, self.target):
                return to_array(network(*inputs))

        return predict

    def trainer(
        self, objective: Network, weight_decay: float, optimizer_config: base.OptimizerConfig = base.ADAMW
    ) -> base.Trainer:
        kind = OwnTrainer if optimizer_config.own else Trainer
        return kind(objective, weight_decay, optimizer_config, self.target, self.precision)

    def library_network(self, library: str, design: dict[str, Any], output: str, weights: Path | None) -> Network:
        return libraries.encoder(library, design, output, weights)

    @staticmethod
    def dataset(examples: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> Any:
        return _Examples(examples)

    def gradients(
        self, networks: Mapping[str, Network], inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> base.Gradients:
        leaves = [torch.tensor(array, device=self.target, requires_grad=True) for array in inputs]
        # Cloned, since a layer may work in place.
        outputs = [start_training(each)(leaf.clone()) for each, leaf in zip(networks.values(), leaves, strict=True)]
        pairs = (pair for path, network in networks.items() for pair in network.named_parameters(path))
        named = {name: parameter for name, parameter in pairs if parameter.requires_grad}
        seeds = [torch.tensor(array, device=self.target) for array in cotangents]
        found = [
            to_array(gradient)
            for gradient in torch.autograd.grad(outputs, [*leaves, *named.values()], seeds, materialize_grads=True)
        ]
        by_weight = dict(zip(named, found[len(leaves) :], strict=True))
        return base.Gradients([to_array(output) for output in outputs], found[: len(leaves)], by_weight)

    @torch.no_grad()
    def _eagerly(self, network: Network, batch: np.ndarray) -> Any:
        return network.eval()(torch.tensor(batch, device=self.target))

    def _floats(self, value: Any) -> np.ndarray | None:
        return to_array(value.float()) if isinstance(value, torch.Tensor) and value.is_floating_point() else None

    @torch.no_grad()
    def is_random(self, network: Network, batch: np.ndarray) -> bool:
        """Whether it draws random numbers in training mode, as dropout of any kind does."""
        generator = generator_of(self.target)
        before = generator.get_rng_state()
        network.train()(torch.tensor(batch, device=self.target))
        return not torch.equal(before, generator.get_rng_state())

    @contextmanager
    def other_kernels(self) -> Iterator[None]:
        """Switch oneDNN or cuDNN off, to see how far PyTorch drifts from itself through rounding alone."""
        # The arguments of their `flags` differ from one release to the next, and their defaults change other flags.
        library = torch.backends.cudnn if self.device == "cuda" else torch.backends.mkldnn
        before, library.enabled = library.enabled, False
        try:
            yield
        finally:
            library.enabled = before
