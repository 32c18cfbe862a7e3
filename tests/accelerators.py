"""Stand-ins for accelerators, which have the libraries' real signatures."""

import copy
import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from medbench.backends.pytorch import backend

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
aten = torch.ops.aten


def replace(monkeypatch, owner, **outcomes):
    """Each function refuses the arguments that the real one would. It raises its outcome, or else returns it."""
    for name, outcome in outcomes.items():
        how = "side_effect" if isinstance(outcome, Exception) else "return_value"
        real = getattr(owner, name)
        fake = create_autospec(getattr(real, "real", real), **{how: outcome})
        fake.real = getattr(real, "real", real)
        monkeypatch.setattr(owner, name, fake)


def nvidia(monkeypatch, name="NVIDIA A100", capability=(8, 0), built=CUDA_13):
    import_module("torch._dynamo")  # optimisers import it, and it would keep the stand-ins
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    replace(
        monkeypatch,
        torch.cuda,
        init=None,
        get_device_name=name,
        get_device_capability=capability,
        get_arch_list=built,
        max_memory_allocated=5_000_000,
        get_rng_state=torch.zeros(16, dtype=torch.uint8),
        set_rng_state=None,
    )
    # Opening the backend changes these for the whole process.
    replace(monkeypatch, torch, use_deterministic_algorithms=None)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")


class Precision:
    __slots__ = ("allow_hf32",)

    def __init__(self):
        self.allow_hf32 = True


def ascend(monkeypatch):
    """The signatures are those of torch_npu 2.14.0, which cannot be imported without CANN."""
    npu = SimpleNamespace(
        is_available=lambda: True,
        get_device_name=lambda device_name=None: "Ascend910B3",
        max_memory_allocated=lambda device=None: 5_000_000,
        get_rng_state=lambda device="npu": torch.zeros(16, dtype=torch.uint8),
        set_rng_state=lambda new_state, device="npu": None,
        conv=Precision(),
        matmul=Precision(),
    )
    monkeypatch.setattr(torch, "npu", npu, raising=False)
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(npu=npu))
    return npu


class Target(str):
    """To PyTorch it names the meta device, and to medbench it has an accelerator's type."""


def once_per_shape(function):
    """On the meta device only shapes decide what happens, and each operation is slow."""
    results = {}

    def remembering(*arguments):
        shapes = tuple(each.shape for each in tree_leaves(arguments) if isinstance(each, np.ndarray))
        if shapes not in results:
            results[shapes] = function(*arguments)
        return copy.copy(results[shapes])

    return remembering


def on_meta(monkeypatch):
    """Every backend that is opened on an accelerator puts its tensors on the meta device instead."""
    types, real = dict(backend._DEVICE_TYPES), backend.PyTorch.__init__

    def open_on_meta(self, device, *settings):
        real(self, device, *settings)
        if device != "cpu":
            self.target = Target("meta")
            self.target.type = types[device]
            predictor, trainer = self.predictor, self.trainer

            def quick_trainer(*arguments):
                made = trainer(*arguments)
                made.step = once_per_shape(made.step)
                return made

            self.predictor, self.trainer = lambda network: once_per_shape(predictor(network)), quick_trainer

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)  # which needs a driver
    monkeypatch.setitem(backend._DEVICE_TYPES, "ascend", "meta")
    monkeypatch.setattr(backend.PyTorch, "__init__", open_on_meta)
    monkeypatch.setattr(backend, "cuda_obstacle", lambda: None)
    for module in ("torch.optim.optimizer", "torch.optim.adam", "torch.optim.adamw"):
        monkeypatch.setattr(sys.modules[module], "_get_fused_kernels_supported_devices", lambda: ["meta"], False)


class Placement(TorchDispatchMode):
    """Refuses to mix devices, which not every meta kernel does. A copy to the CPU gives ones."""

    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            self.operations.add(operation.overloadpacket.__name__)
            if operation is aten._local_scalar_dense.default:
                return 1.0
            if operation is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
                return torch.ones(args[0].shape, dtype=args[0].dtype)
            strays = [tuple(tensor.shape) for tensor in tensors if tensor.ndim and not tensor.is_meta]
            assert operation is aten.copy_.default or not strays, f"{operation} got CPU tensors shaped {strays}"
            if operation.overloadpacket is aten._fused_adamw_:  # it works in place, and older releases lack its kernel
                return None
        return operation(*args, **kwargs)
