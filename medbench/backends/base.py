"""What a backend provides. Only NumPy arrays cross this seam; networks stay native objects."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, SupportsFloat

import numpy as np

from medbench.backends.compact import Input
from medbench.errors import MedbenchError, Unavailable, first_line, is_out_of_memory, listing

Network = Any
Weights = dict[str, np.ndarray]
DEVICES = ("cpu", "cuda", "ascend")
HELD = "medbench_held"  # an attribute of each layer of a user's network: whether it trains in evaluation mode

BATCH_NORM_EPSILON = 1e-5
BATCH_NORM_MOMENTUM = 0.1  # the share of each new batch in the running statistics
LAYER_NORM_EPSILON = 1e-6
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
SGD_MOMENTUM = 0.9
CLIP_EPSILON = 1e-6


class Layers(Protocol):
    """Constructors of native layers that behave alike on every backend. Tensors are (batch, channels, *space)."""

    Module: Any

    def conv(self, inputs: int, outputs: int, kernel: tuple[int, ...], stride: int, bias: bool = False) -> Network:
        """Each axis is zero-padded by (kernel - 1) // 2 on both sides."""

    def patch_conv(self, inputs: int, outputs: int, patch: tuple[int, ...]) -> Network:
        """A linear map, with a bias, of each patch of a tiling."""

    def up_conv(self, inputs: int, outputs: int, dims: int) -> Network:
        """A transposed convolution with no bias that doubles every side: kernel 2, stride 2."""

    def batch_norm(self, channels: int, dims: int) -> Network: ...

    def max_pool(self, dims: int, kernel: int, stride: int, padding: int) -> Network: ...

    def global_pool(self, dims: int, kind: str) -> Network:
        """The "mean" or "max" over space, shaped (batch, channels)."""

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> Network: ...

    def layer_norm(self, width: int, epsilon: float = LAYER_NORM_EPSILON) -> Network:
        """Over the last axis."""

    def offset(self, shape: tuple[int, ...]) -> Network:
        """Adds a learned array, as a position embedding does."""

    def class_token(self, width: int) -> Network:
        """Puts a learned token before those of (batch, tokens, width)."""

    def embedding(self, count: int, width: int) -> Network:
        """Looks up a learned row for each int32 index."""

    def constant(self, array: np.ndarray) -> Network:
        """Called with no input, it gives the array on the device. That is not one of the weights."""

    def join(self, axis: int) -> Network:
        """Concatenates its inputs."""

    def dropout(self, rate: float) -> Network:
        """Its draws come from the framework's own generator. At a rate of 0 it does nothing."""

    def stop_gradient(self) -> Network: ...

    def relu(self) -> Network: ...

    def gelu(self) -> Network:
        """The exact form, with the error function."""

    def softmax(self) -> Network:
        """Over the last axis."""

    def log_softmax(self) -> Network: ...

    def softplus(self) -> Network: ...

    def sequence(self, layers: Sequence[Network]) -> Network: ...

    def concatenation(self, branches: Sequence[Network]) -> Network:
        """Every branch applied to one input, joined along the channels."""


@dataclass(frozen=True)
class OptimizerConfig:
    """AdamW (Loshchilov and Hutter, 2019) decays the weights themselves, and the other two add the decay to the
    gradients. `clip` is the most that the norm of all gradients together may be, before that.

    `own` is a user's function of some weights and a rate, which makes their optimiser. It is called for each share of
    `lr`, and the rates that it sets then follow the schedule in proportion.
    """

    optimizer: Literal["adamw", "amsgrad", "sgd"] = "adamw"
    clip: float | None = None
    encoder_rate: float = 1.0
    own: Callable[[list[Any], float], Any] | None = None
    lr: float = 1.0

    def share_of_rate(self, weight_name: str) -> float:
        return self.encoder_rate if "encoder" in weight_name.split(".") else 1.0


ADAMW = OptimizerConfig()


class Trainer(Protocol):
    """An optimiser on a network that returns its loss."""

    def step(self, batch: Sequence[Input], lr: float) -> SupportsFloat:
        """Return the loss without waiting for the device. `float` of it waits."""

    def state(self) -> Weights:
        """All that is needed, beside the weights, to continue exactly."""

    def restore(self, state: Weights, steps: int) -> None: ...


@dataclass(frozen=True)
class Gradients:
    outputs: list[np.ndarray]
    inputs: list[np.ndarray]
    weights: Weights


@dataclass(frozen=True)
class Call:
    """One run of an innermost layer. Its input and output are None unless each is one floating-point tensor."""

    path: str
    kind: str
    input: np.ndarray | None
    output: np.ndarray | None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the input and the output, as far as they are tensors."""
        return [array.shape for array in (self.input, self.output) if array is not None]


@dataclass(frozen=True)
class Trace:
    """The calls in their order of execution, up to a `failure` if there was one."""

    calls: list[Call]
    output: np.ndarray | None
    failure: str = ""


class Backend(ABC):
    name: ClassVar[str]
    layers: ClassVar[Layers]
    network_type: ClassVar[str]
    index_type: ClassVar[type[np.integer]]  # in which its losses take class indices

    def __init__(self, device: str, threads: int, precision: str = "float32") -> None:
        self.require(device, precision)
        self.device, self.threads, self.precision = device, threads, precision
        self.compile_seconds = self.compile_cpu_seconds = 0.0

    @classmethod
    def require(cls, device: str, precision: str = "float32") -> None:
        if obstacle := cls.obstacle(device):
            raise Unavailable(f'device="{device}" is not available to {cls.name}: {obstacle}, or use device="cpu".')
        if precision != "float32" and (obstacle := cls.bfloat16_obstacle(device)):
            raise Unavailable(f'precision="{precision}" is not available: {obstacle}. Use precision="float32".')

    @classmethod
    @abstractmethod
    def borrowed(cls) -> AbstractContextManager["Backend"]:
        """A backend on which to build a network and look at it, without changing the settings of any run."""

    @staticmethod
    @abstractmethod
    def obstacle(device: str) -> str | None:
        """Why the device cannot be used and what to do about it, or None if it can."""

    @staticmethod
    @abstractmethod
    def bfloat16_obstacle(device: str) -> str | None:
        """Why a device that can be used cannot compute in bfloat16, or None if it can."""

    @abstractmethod
    def accelerator(self) -> str | None:
        """The make of the device in use, unless that is the CPU."""

    @abstractmethod
    def peak_device_megabytes(self) -> float | None:
        """The most that tensors have taken on the device, unless that is the CPU."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed the framework's own generator, on which only dropout and users' networks draw."""

    @abstractmethod
    def is_network(self, candidate: object) -> bool: ...

    @abstractmethod
    def place(self, network: Network, *, built_in: bool) -> Network:
        """Make a new network ready to run on the device."""

    @abstractmethod
    def sublayers(self, network: Network) -> dict[str, Network]:
        """Every layer, under its dotted path."""

    @abstractmethod
    def weights(self, network: Network) -> Weights:
        """Copies, under framework-neutral names: the layer's path, then weight, bias, running_mean or running_var."""

    @abstractmethod
    def trainable(self, network: Network) -> set[str]:
        """The names of the weights that training changes through their gradients."""

    @abstractmethod
    def learnable(self, layer: Network) -> list[Any]:
        """The native weights in a layer and those below it, frozen or not. Running statistics are not among them."""

    @abstractmethod
    def keeps_statistics(self, layer: Network) -> bool:
        """Whether it is a normalisation with a running mean."""

    @abstractmethod
    def cut_off(self, objective: Network, batch: Sequence[Input]) -> set[int]:
        """Return the ids of the weights that take part in the loss but get no gradient. No trainer will change them."""

    @abstractmethod
    def members(self, layer: Network) -> list[Any]:
        """All that a layer holds: its weights, its inner layers and its other attributes."""

    @abstractmethod
    def content(self, value: Any) -> np.ndarray | None:
        """The bytes or values of a tensor of any type, and None for anything else."""

    @abstractmethod
    def freeze(self, network: Network) -> None:
        """Keep its weights out of any trainer that is made afterwards."""

    @abstractmethod
    def _assign(self, network: Network, weights: Weights) -> None: ...

    @abstractmethod
    def predictor(self, network: Network) -> Callable[..., np.ndarray]:
        """The network in evaluation mode. It takes any number of arrays, and gives one."""

    @abstractmethod
    def trainer(
        self, objective: Network, weight_decay: float, optimizer_config: OptimizerConfig = ADAMW
    ) -> Trainer: ...

    @abstractmethod
    def gradients(
        self, networks: Mapping[str, Network], inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
    ) -> Gradients:
        """Run each network in training mode on its own input, and differentiate the sum of output × cotangent."""

    @abstractmethod
    def _eagerly(self, network: Network, batch: np.ndarray) -> Any:
        """The output in evaluation mode, computed so that layers' hooks are called."""

    @abstractmethod
    def _floats(self, value: Any) -> np.ndarray | None:
        """A copy of a floating-point tensor, and None for anything else."""

    def library_network(self, library: str, design: dict[str, Any], output: str, weights: Path | None) -> Network:
        """Return an image encoder that timm or transformers builds, with the weights of that file if one is given."""
        raise Unavailable(f'{library} builds networks for PyTorch only. Use backend="pytorch".')

    @staticmethod
    @abstractmethod
    def dataset(examples: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> Any:
        """Return the framework's own kind of dataset, which gives these examples in their order."""

    def trace(self, network: Network, batch: np.ndarray) -> Trace:
        calls: list[Call] = []
        entered: list[tuple[int, np.ndarray | None]] = []
        layers = self.sublayers(network)
        paths = {id(layer): path for path, layer in layers.items()}

        def enter(layer: Network, inputs: tuple[Any, ...]) -> None:
            # Copied now, since a layer may overwrite its input.
            entered.append((len(calls), self._floats(inputs[0]) if len(inputs) == 1 else None))

        def leave(layer: Network, inputs: tuple[Any, ...], output: Any) -> None:
            earlier, given = entered.pop()
            if earlier == len(calls):
                calls.append(Call(paths[id(layer)], type(layer).__name__.lower(), given, self._floats(output)))

        hooks = [layer.register_forward_pre_hook(enter) for layer in layers.values()]
        hooks += [layer.register_forward_hook(leave) for layer in layers.values()]
        try:
            return Trace(calls, self._floats(self._eagerly(network, batch)))
        except Exception as error:  # a user's network may raise anything
            if is_out_of_memory(error):
                raise
            return Trace(calls, None, first_line(error))
        finally:
            for hook in hooks:
                hook.remove()

    def load(self, network: Network, weights: Weights) -> None:
        """Strict: every name and shape must match."""
        expected = {name: array.shape for name, array in self.weights(network).items()}
        if found := misfits(expected, {name: array.shape for name, array in weights.items()}):
            raise MedbenchError(f"The weights do not fit the network ({found}). Use the network that saved them.")
        self._assign(network, weights)


def misfits(expected: Mapping[str, tuple[int, ...]], given: Mapping[str, tuple[int, ...]]) -> str:
    """Names the weights that are missing, surplus or misshapen. Empty if all fit."""
    faults = {
        "missing": [name for name in expected if name not in given],
        "surplus": [name for name in given if name not in expected],
        "misshapen": [
            f"{name} {given[name]} for {shape}" for name, shape in expected.items() if given.get(name, shape) != shape
        ],
    }
    return "; ".join(f"{kind}: {listing(names)}" for kind, names in faults.items() if names)
