"""A MindSpore network's weights, under the names that PyTorch would give them."""

import mindspore as ms
import numpy as np
from mindspore import nn

from medbench.backends.base import Network

_NEUTRAL_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
    "embedding_table": "weight",
    "w": "weight",
}


def parameters_of(cell: Network, path: str = "") -> dict[str, ms.Parameter]:
    """Named by position in the network, since MindSpore's own names change as cells are nested."""
    if isinstance(cell, nn.BatchNorm3d):
        cell = cell.bn2d
    prefix = f"{path}." if path else ""
    # A user's own gamma or beta has that name in PyTorch too.
    native = any(kind.__module__.startswith("mindspore.nn.layer") for kind in type(cell).__mro__)
    names = _NEUTRAL_NAMES if native else {}
    own = {prefix + names.get(name, name): value for name, value in cell._params.items() if value is not None}
    for name, child in cell.name_cells().items():
        own |= parameters_of(child, prefix + name)
    return own


def to_array(tensor: ms.Tensor) -> np.ndarray:
    return tensor.asnumpy().copy()
