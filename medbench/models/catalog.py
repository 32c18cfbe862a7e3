"""The built-in networks by name, and their seeded initial weights."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from medbench.backends.base import Backend, Layers, Network, Weights
from medbench.errors import MedbenchError, unknown
from medbench.models.convnet import convnet
from medbench.models.encoder import DESIGNS, encoder, with_head
from medbench.models.folding import FoldedLayers, folded
from medbench.models.resnet import BLOCKS, Form, resnet, small_resnet
from medbench.models.unet import cam, centernet, unet
from medbench.models.unetr import unetr

_FORMS: dict[str, Form] = {"": "2d", "-224": "2d", "-2.5d": "2.5d", "-3d": "3d", "-acs": "acs"}
RESNETS = {f"resnet{depth}{suffix}": (depth, form) for depth in BLOCKS for suffix, form in _FORMS.items()}
_SMALL = {"convnet": convnet, "resnet": small_resnet}
CLASSIFIERS = (*_SMALL, *RESNETS)
# Networks that return a grid, with their widths by spatial dimensions. Each width halves the resolution once.
GRID_NETWORKS: dict[str, tuple[Callable[..., Network], dict[int, tuple[int, ...]]]] = {
    "unet": (unet, {2: (16, 24, 48, 64, 96), 3: (24, 48, 96)}),
    "unetr": (unetr, {2: (16, 32, 64), 3: (16, 32, 64)}),
    "centernet": (centernet, {2: (16, 32, 48, 64, 96)}),
    "cam": (cam, {2: (16,)}),
}
NETWORKS = (*CLASSIFIERS, *GRID_NETWORKS, *DESIGNS)


def spatial_dims(name: str) -> tuple[int, ...]:
    """Tell whether the network takes signals (1), images (2) or volumes (3)."""
    if name not in NETWORKS:
        raise unknown("model", name, NETWORKS)
    if name in DESIGNS:
        return (2, 1, 3)
    if name in GRID_NETWORKS:
        return tuple(GRID_NETWORKS[name][1])
    return (2, 3) if name in _SMALL else (2,) if RESNETS[name][1] == "2d" else (3,)


def check_fits(name: str, dims: int) -> None:
    if dims not in spatial_dims(name):
        kin = CLASSIFIERS if name in CLASSIFIERS else GRID_NETWORKS
        fitting = ", ".join(other for other in kin if dims in spatial_dims(other))
        raise MedbenchError(f"The model {name} does not take {dims}D data. Choose from: {fitting}.")


def side_multiple(name: str, dims: int) -> int:
    """Return what each side of the network's input must be a multiple of."""
    return 2 ** len(GRID_NETWORKS[name][1][dims]) if name in GRID_NETWORKS else 1


def build(backend: Backend, name: str, shape: tuple[int, ...], outputs: int, seed: int) -> Network:
    """Return a network for inputs shaped (channels, *space). A seed gives the same weights on every backend."""
    network = backend.place(_construct(backend.layers, name, shape, outputs), built_in=True)
    backend.load(network, initial_weights(backend.weights(network), seed, inflate=name.endswith("-3d")))
    return network


def build_folded(backend: Backend, name: str, shape: tuple[int, ...], outputs: int, weights: Weights) -> Network:
    """Return the trained network in a form that only predicts, and does so faster."""
    # Loaded plainly first, so that a misfit is reported under the checkpoint's own names.
    backend.load(backend.place(_construct(backend.layers, name, shape, outputs), built_in=True), weights)
    layers = cast(Layers, FoldedLayers(backend.layers))
    network = backend.place(_construct(layers, name, shape, outputs), built_in=True)
    backend.load(network, folded(weights))
    return network


def _construct(layers: Layers, name: str, shape: tuple[int, ...], outputs: int) -> Network:
    dims = len(shape) - 1
    check_fits(name, dims)
    if any(side % side_multiple(name, dims) for side in shape[1:]):
        raise MedbenchError(f"The shape is {shape}, and {name} needs sides divisible by {side_multiple(name, dims)}.")
    if name in GRID_NETWORKS:
        factory, widths = GRID_NETWORKS[name]
        return factory(layers, shape, outputs, widths[dims])
    if name in DESIGNS:
        # For comparing frameworks, whose dropout draws differ. A run builds its encoder from its own settings.
        design, patch = (
            replace(DESIGNS[name], dropout=0.0),
            [math.gcd(side, 25 if dims == 1 else 16) for side in shape[1:]],
        )
        return with_head(layers, encoder(layers, shape, tuple(patch), design), layers.linear(design.width, outputs))
    if name in _SMALL:
        return _SMALL[name](layers, shape, outputs)
    depth, form = RESNETS[name]
    return resnet(layers, shape[0], outputs, depth=depth, form=form, imagenet_stem=name.endswith("-224"))


def initial_weights(template: Weights, seed: int, *, inflate: bool = False) -> Weights:
    """PyTorch's defaults, drawn by NumPy: uniform within 1/√fan-in, and the identity for normalisation.

    With `inflate`, a k×k×k kernel is a 2D draw repeated k times in depth and divided by k.
    """
    weights = {}
    for name, array in template.items():
        layer, _, role = name.rpartition(".")
        kernel = template[f"{layer}.weight" if layer else "weight"]
        if kernel.ndim == 1:
            weights[name] = np.full(array.shape, role in ("weight", "running_var"), np.float32)
            continue
        # Seeded by name, so that the order in which a framework lists its weights does not matter.
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        depth = kernel.shape[2] if inflate and kernel.ndim == 5 else 1
        drawn_shape = array.shape if depth == 1 else (*array.shape[:2], 1, *array.shape[3:])
        bound = 1 / math.sqrt(kernel[0].size / depth)
        drawn = (2 * rng.random(drawn_shape, np.float32) - 1) * np.float32(bound / depth)
        weights[name] = np.broadcast_to(drawn, array.shape).copy()
    return weights
