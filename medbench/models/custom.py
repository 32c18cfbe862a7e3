"""A user's own network, as "package.module:factory", "file.py:factory" or an object."""

import inspect
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from medbench.backends.base import Backend, Network
from medbench.cell_objects import copied, held, is_held, is_module
from medbench.errors import MedbenchError, unknown
from medbench.models.freezing import hold_frozen
from medbench.user_code import blamed, import_source, searching, short_name

_FACTORY_ADVICE = (
    "Its factory may take `channels`, `classes` and `shape`, and its network must take float32 "
    "(batch, channels, *space) and return one tensor."
)


def is_custom(model: str) -> bool:
    return ":" in model


def names_factory(model: str) -> bool:
    """Tell whether the model is a user's, and refuse a file that is named without its function."""
    if model.endswith(".py"):
        raise MedbenchError(f'Name the function that builds the network too: "{model}:factory".')
    return is_custom(model)


def call_factory(model: str, shape: tuple[int, ...], outputs: int, **more: object) -> object:
    """Call the factory with whichever of the offered arguments it names."""
    offered = {"shape": shape, **more, **dict.fromkeys(("dims", "spatial_dims"), len(shape) - 1)}
    offered |= dict.fromkeys(("channels", "in_channels"), shape[0])
    offered |= dict.fromkeys(("classes", "num_classes", "outputs", "out_channels"), outputs)
    if not names_factory(model):
        raise MedbenchError(f'{model!r} names no network of yours. Give "file.py:factory".')
    with searching(model), blamed_on(model):
        factory = held(model) if is_held(model) else _factory_in_file(model)
        if is_module(factory):
            return copied(factory)
        accepted = inspect.signature(factory).parameters
        bound = factory.keywords if isinstance(factory, partial) else ()
        network = factory(**{key: value for key, value in offered.items() if key in accepted and key not in bound})
        # A function in a cell may return a network that its user goes on using.
        return copied(network) if is_held(model) and not isinstance(factory, type) else network


def _factory_in_file(model: str) -> Any:
    module, name = import_source(model), model.rpartition(":")[2]
    if not callable(factory := getattr(module, name, None)):
        raise unknown("factory", name, [key for key, value in vars(module).items() if callable(value)])
    return factory


def adopt(backend: Backend, model: str, network: object) -> Network:
    """Check what the factory returned, note which of its parts are frozen, and make it ready to run."""
    if not backend.is_network(network):
        raise MedbenchError(
            f'{short_name(model)} returned a {type(network).__name__}, but backend="{backend.name}" needs a '
            f"{backend.network_type}. Change the backend or the factory."
        )
    hold_frozen(backend, network)
    return backend.place(network, built_in=False)


def try_custom(
    backend: Backend, model: str, shape: tuple[int, ...], outputs: int, **more: object
) -> tuple[Network, np.ndarray]:
    """Return the factory's network, and what it makes of a batch of two."""
    made = call_factory(model, shape, outputs, **more)
    with searching(model), blamed_on(model, f"It was given a batch shaped {(2, *shape)}. {_FACTORY_ADVICE}"):
        network = adopt(backend, model, made)
        return network, backend.predictor(network)(np.zeros((2, *shape), np.float32))


def build_custom(
    backend: Backend, model: str, shape: tuple[int, ...], outputs: int, seed: int, *, grid: bool = False
) -> Network:
    """Return the user's network, after checking its output. With `grid`, that must be a grid of outputs."""
    backend.seed(seed)
    network, output = try_custom(backend, model, shape, outputs)
    if output.shape[:2] != (2, outputs) or output.ndim != (len(shape) + 1 if grid else 2):
        wanted = (
            f"a grid of any size, (2, {outputs}{', any' * (len(shape) - 1)})"
            if grid
            else f"one logit per class, {(2, outputs)}"
        )
        raise MedbenchError(
            f"{short_name(model)} turns a batch shaped {(2, *shape)} into {output.shape}. It must return {wanted}: "
            "give the factory a `classes` argument."
        )
    return network


def blamed_on(model: str, advice: str = _FACTORY_ADVICE) -> AbstractContextManager[None]:
    """Explain any failure as the model's, if that is a user's."""
    subject = f"The model {short_name(model) if is_held(model) else model}"
    return blamed(subject, advice) if is_custom(model) else nullcontext()
