"""What differs with the device that a tensor is on."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from medbench.backends.compact import Compact, Input


def to_array(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor  # which NumPy lacks
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def generator_of(target: torch.device) -> Any:
    return torch if target.type == "cpu" else getattr(torch, target.type)


def to_tensor(batch: Input, target: torch.device) -> torch.Tensor:
    if isinstance(batch, Compact):
        return batch.completed(lambda array: to_tensor(array, target)).contiguous()
    tensor = torch.from_numpy(batch)
    # From memory that is not pinned, a copy would wait for all the GPU's earlier work.
    return tensor.pin_memory().to(target, non_blocking=True) if target.type == "cuda" else tensor.to(target)


def computing_in(precision: str, target: torch.device) -> AbstractContextManager[Any]:
    """Under bfloat16, the weights, their gradients and the optimiser stay in float32."""
    return nullcontext() if precision == "float32" else torch.autocast(target.type, torch.bfloat16)
