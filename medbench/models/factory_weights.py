"""A digest of the weights that a user's factory returns, for a run's key. Only calling it can tell which they are."""

# ruff: noqa: NPY002 (a factory may draw on NumPy's global generator)

import json
import os
import random
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from medbench import backends, files
from medbench.backends.base import HELD, Backend
from medbench.models import custom

_remembered: ContextVar[dict[str, str]] = ContextVar("remembered")


def weights_digest(framework: str, model: str, shape: tuple[int, ...], outputs: int, **more: tuple[int, ...]) -> str:
    """Call the factory as a run would, but under a seed that is the same for all runs, and without their device.

    A factory that fails gets a digest that no stored run has. The run then calls it again, and reports the failure.
    """
    request, known = json.dumps([framework, model, shape, outputs, more]), _remembered.get({})
    if request not in known:
        digest = _here(request) if backends.can_borrow(framework) else _in_another_process(request)
        known[request] = digest or uuid.uuid4().hex
    return known[request]


@contextmanager
def remembering() -> Iterator[None]:
    """Within the block, equal requests share one digest, as the cells of a grid may."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def _here(request: str) -> str | None:
    framework, model, shape, outputs, more = json.loads(request)
    arguments = {name: tuple(value) for name, value in more.items()}
    states = random.getstate(), np.random.get_state()

    def digests(backend: Backend) -> list[object]:
        random.seed(0)
        np.random.seed(0)
        backend.seed(0)
        network = custom.call_factory(model, tuple(shape), outputs, **arguments)
        custom.adopt(backend, model, network)
        held = [path for path, layer in backend.sublayers(network).items() if getattr(layer, HELD)]
        return [held, sorted(backend.trainable(network)), *map(files.array_digest, _arrays(backend, network, {}))]

    try:
        with backends.backend_class(framework).borrowed() as backend:
            first, second = digests(backend), digests(backend)
    except (Exception, SystemExit):  # a user's code may raise anything
        return None
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
    # What differs under one seed was drawn from a generator of the factory's own, and would never match again.
    return files.fingerprint([one if one == other else None for one, other in zip(first, second, strict=False)])


def _arrays(backend: Backend, value: Any, seen: dict[int, Any]) -> Iterator[np.ndarray]:
    """Every tensor and array that a network holds, whether it is registered as a weight or is a plain attribute."""
    if id(value) in seen:
        return
    seen[id(value)] = value
    if backend.is_network(value):
        value = backend.members(value)
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _arrays(backend, member, seen)
    elif (array := value if isinstance(value, np.ndarray) else backend.content(value)) is not None:
        yield array


def _in_another_process(request: str) -> str | None:
    # -P keeps a user's own random.py in the working directory from being imported.
    command = [sys.executable, "-P", "-m", __name__, request]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False)
    return done.stdout.partition(b"digest=<")[2].partition(b">")[0].decode(errors="replace")


if __name__ == "__main__":
    print(f"digest=<{_here(sys.argv[1]) or ''}>")
