"""A user's own network, named as "package.module:factory" or "file.py:factory"."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from medbench.backends.base import Backend, Network
from medbench.errors import MedbenchError, first_line, is_out_of_memory, unknown
from medbench.models.freezing import hold_frozen
from medbench.user_code import import_source, searching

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


def short_name(model: str) -> str:
    """Return a user's model without the folders that lead to it, and a built-in one as it is."""
    source, _, factory = model.rpartition(":")
    return f"{Path(source).name}:{factory}" if is_custom(model) else model


def call_factory(model: str, shape: tuple[int, ...], outputs: int, **more: object) -> object:
    """Call the factory with whichever of the offered arguments it names."""
    offered = {"shape": shape, **more, **dict.fromkeys(("dims", "spatial_dims"), len(shape) - 1)}
    offered |= dict.fromkeys(("channels", "in_channels"), shape[0])
    offered |= dict.fromkeys(("classes", "num_classes", "outputs", "out_channels"), outputs)
    if not names_factory(model):
        raise MedbenchError(f'{model!r} names no network of yours. Give "file.py:factory".')
    with searching(model), blamed_on(model):
        module, name = import_source(model), model.rpartition(":")[2]
        if not callable(factory := getattr(module, name, None)):
            raise unknown("factory", name, [key for key, value in vars(module).items() if callable(value)])
        accepted = inspect.signature(factory).parameters
        return factory(**{key: value for key, value in offered.items() if key in accepted})


def adopt(backend: Backend, model: str, network: object) -> Network:
    """Check what the factory returned, note which of its parts are frozen, and make it ready to run."""
    if not backend.is_network(network):
        raise MedbenchError(
            f'{model} returned a {type(network).__name__}, but backend="{backend.name}" needs a '
            f"{backend.network_type}. Change the backend or the factory."
        )
    hold_frozen(backend, network)
    return backend.place(network, built_in=False)


def try_custom(
    backend: Backend, model: str, shape: tuple[int, ...], outputs: int, **more: object
) -> tuple[Network, np.ndarray]:
    """Return the factory's network, and what it makes of a batch of two."""
    made = call_factory(model, shape, outputs, **more)
    with searching(model), blamed_on(model):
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
            f"{model} turns a batch shaped {(2, *shape)} into {output.shape}. It must return {wanted}: "
            "give the factory a `classes` argument."
        )
    return network


@contextmanager
def blamed_on(model: str, advice: str = _FACTORY_ADVICE) -> Iterator[None]:
    """Turn a failure in the user's code into one message that says where it happened."""
    try:
        yield
    except MedbenchError:
        raise
    except Exception as error:
        if not is_custom(model) or is_out_of_memory(error):
            raise
        stem = Path(model.rpartition(":")[0].removesuffix(".py").replace(".", "/")).name
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).stem == stem]
        place = f" at line {frames[-1].lineno}" if frames else ""
        raise MedbenchError(f"The model {model} failed{place} ({first_line(error)}). {advice}") from error
