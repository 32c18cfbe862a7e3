"""What differs with the device that a tensor is on."""

from typing import Any

import numpy as np
import torch


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def generator_of(target: torch.device) -> Any:
    return torch if target.type == "cpu" else getattr(torch, target.type)
