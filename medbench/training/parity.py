"""Does a network compute the same thing on both frameworks?

Deep networks amplify rounding, so gradients are compared layer by layer on identical inputs, and optimisers on
identical gradients. Drift over several training steps is shown beside PyTorch's drift from itself.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from medbench import settings
from medbench.backends import open_backend
from medbench.backends.base import Backend, Network, Weights
from medbench.errors import MedbenchError
from medbench.models.catalog import build, initial_weights, spatial_dims
from medbench.training.losses import cross_entropy

if TYPE_CHECKING:
    from medbench.backends.pytorch import PyTorch

TOLERANCE = 1e-4
STEPS = 5
_BATCH, _CLASSES, _LR, _WEIGHT_DECAY = 4, 3, 1e-3, 0.05


def relative_error(reference: np.ndarray, other: np.ndarray) -> float:
    """The L2 norm of the difference, over the reference's."""
    difference = np.linalg.norm(reference.astype(float) - other)
    return 0.0 if difference == 0 else float(difference / np.linalg.norm(reference.astype(float)))


def parity(model: str, shape: tuple[int, ...] | None = None, *, drift: bool = True) -> pd.DataFrame:
    """One row per check, with the worst layer's error. `passed` is None for drift, which is only reported."""
    side = 224 if model.endswith("-224") else 28
    shape = shape or (3, *[side] * spatial_dims(model)[0])
    if len(shape) not in (3, 4) or shape[0] < 1 or min(shape[1:]) < 5:
        raise MedbenchError(f"The shape is {shape}. Give the channels, then two or three sides of at least 5.")
    threads = settings.default_threads()
    reference, other = (
        cast("PyTorch", open_backend("pytorch", "cpu", threads)),
        open_backend("mindspore", "cpu", threads),
    )
    rng = np.random.default_rng(0)
    batch = rng.standard_normal((_BATCH, *shape), np.float32)
    pairs = [(backend, build(backend, model, shape, _CLASSES, seed=0)) for backend in (reference, other)]
    weights = _like_trained(reference.weights(pairs[0][1]), rng)
    for backend, network in pairs:
        backend.load(network, weights)

    rows = [("outputs", "", relative_error(*(backend.predictor(network)(batch) for backend, network in pairs)))]
    rows += _layer_checks(reference.trace(pairs[0][1], batch), pairs, rng)
    rows.append(("optimiser", "", relative_error(_optimiser_update(reference), _optimiser_update(other))))
    checks = [(*row, row[2] <= TOLERANCE) for row in rows]
    drifts = []
    if drift:
        targets = np.eye(_CLASSES, dtype=np.float32)[rng.integers(_CLASSES, size=_BATCH)]
        first, second = (_trained_outputs(backend, network, weights, batch, targets) for backend, network in pairs)
        with reference.other_kernels():
            own = _trained_outputs(*pairs[0], weights, batch, targets)
        drifts = [
            (f"drift after {STEPS} steps", "", relative_error(first, second), None),
            ("PyTorch's own drift", "", relative_error(first, own), None),
        ]
    return pd.DataFrame([*checks, *drifts], columns=["check", "layer", "error", "passed"])


def _like_trained(weights: Weights, rng: np.random.Generator) -> Weights:
    """Fresh normalisation layers are the identity, which would hide a swapped or ignored statistic."""
    return {
        name: array + rng.uniform(-0.2, 0.2, array.shape).astype(np.float32) if array.ndim == 1 else array
        for name, array in weights.items()
    }


def _layer_checks(
    trace: dict[str, tuple[np.ndarray, tuple[int, ...]]], pairs: list[tuple[Backend, Network]], rng: np.random.Generator
) -> Iterator[tuple[str, str, float]]:
    inputs = [given for given, _ in trace.values()]
    cotangents = [rng.standard_normal(shape, np.float32) for _, shape in trace.values()]
    results = []
    for backend, network in pairs:
        layers = backend.sublayers(network)
        found = backend.gradients({path: layers[path] for path in trace}, inputs, cotangents)
        results.append(
            {
                "layer outputs": dict(zip(trace, found.outputs, strict=True)),
                "input gradients": dict(zip(trace, found.inputs, strict=True)),
                "weight gradients": found.weights,
                "running statistics": {
                    name: array for name, array in backend.weights(network).items() if ".running_" in name
                },
            }
        )
    for check, expected in results[0].items():
        errors = [relative_error(array, results[1][check][name]) for name, array in expected.items()]
        worst = int(np.argmax(errors))
        yield check, list(expected)[worst], errors[worst]


def _optimiser_update(backend: Backend) -> np.ndarray:
    """The change in a linear layer whose gradients are set by the batch alone, from below Adam's epsilon up to 1."""

    class Weighted(backend.layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.linear = backend.layers.linear(16, 11)

        def forward(self, x: Any, cotangent: Any) -> Any:
            return (self.linear(x) * cotangent).sum()

    objective = backend.place(Weighted(), built_in=True)
    before = initial_weights(backend.weights(objective), seed=0)
    backend.load(objective, before)
    trainer = backend.trainer(objective, _WEIGHT_DECAY)
    rng = np.random.default_rng(0)
    for step in range(STEPS):
        cotangent = rng.standard_normal((1, 11), np.float32) * np.logspace(-10, 0, 11, dtype=np.float32)
        trainer.step([rng.standard_normal((1, 16), np.float32), cotangent], lr=0.1 / (step + 1))
    after = backend.weights(objective)
    return np.concatenate([(after[name] - before[name]).ravel() for name in sorted(before)])


def _trained_outputs(
    backend: Backend, network: Network, weights: Weights, batch: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    backend.load(network, weights)
    trainer = backend.trainer(cross_entropy(backend.layers, network, multilabel=False), _WEIGHT_DECAY)
    for _ in range(STEPS):
        trainer.step([batch, targets], _LR)
    return backend.predictor(network)(batch)
