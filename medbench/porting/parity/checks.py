"""The comparisons, each of which yields findings.

Deep networks amplify rounding, so gradients are compared layer by layer on identical inputs, and optimisers on
identical gradients. Drift over several training steps is shown beside PyTorch's drift from itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from medbench.backends.base import Backend, Call, Network, Weights
from medbench.models.catalog import initial_weights
from medbench.porting.parity.pairing import Pairing, layer_of

if TYPE_CHECKING:
    from medbench.backends.pytorch.backend import PyTorch

TOLERANCE = 1e-4
STEPS = 5
_LR, _WEIGHT_DECAY = 1e-3, 0.05
# Near zero the activations' approximations agree too well, so louder inputs are tried too.
_LOUDNESS = (1, 4, 16)
_LEAST_GRADIENT_LIMIT, _TIMES_OWN_DRIFT = 0.02, 10


@dataclass(frozen=True)
class Finding:
    """`layer` is PyTorch's path. A `limit` of None only reports. `before` blames the code that leads to the layer."""

    check: str
    layer: str | None
    error: float
    limit: float | None = TOLERANCE
    detail: str = ""
    before: bool = False

    @property
    def failed(self) -> bool:
        return self.limit is not None and not self.error <= self.limit


@dataclass(frozen=True)
class Pair:
    """Two networks, and for each the weights that it is given."""

    pytorch: "PyTorch"
    mindspore: Backend
    networks: tuple[Network, Network]
    weights: tuple[Weights, Weights]
    pairing: Pairing

    def reset(self) -> list[tuple[Backend, Network]]:
        sides = list(zip((self.pytorch, self.mindspore), self.networks, strict=True))
        for (backend, network), weights in zip(sides, self.weights, strict=True):
            backend.load(network, weights)
        return sides


def relative_error(reference: np.ndarray | None, other: np.ndarray | None) -> float:
    """Return the L2 norm of the difference, over the reference's. Infinite if the shapes differ."""
    if reference is None or other is None or reference.shape != other.shape:
        return np.inf
    difference, size = np.linalg.norm(reference.astype(float) - other), np.linalg.norm(reference.astype(float))
    return 0.0 if difference == 0 else float(difference / size) if size else np.inf


def _compared(
    check: str, layer: str | None, ours: np.ndarray | None, theirs: np.ndarray | None, before: bool = False
) -> Finding:
    unlike = ours is not None and theirs is not None and ours.shape != theirs.shape
    detail = f"shaped {ours.shape} in PyTorch and {theirs.shape} in MindSpore" if unlike else ""  # type: ignore[union-attr]
    return Finding(check, layer, relative_error(ours, theirs), detail=detail, before=before)


def outputs(pair: Pair, batch: np.ndarray) -> Finding:
    """Compare the outputs as the networks really predict, which for MindSpore is in graph mode."""
    first, second = (backend.predictor(network)(batch) for backend, network in pair.reset())
    return _compared("outputs", None, first, second)


def activations(pair: Pair, batch: np.ndarray) -> Iterator[Finding]:
    """What enters and leaves each layer as the whole networks run. Only this sees the code between layers."""
    sides = pair.reset()
    for loudness in _LOUDNESS:
        traces = [backend.trace(network, batch * np.float32(loudness)) for backend, network in sides]
        for ours, theirs in pair.pairing.calls(traces[0].calls, traces[1].calls):
            if ours.input is not None and theirs.input is not None:
                yield _compared("activations", ours.path, ours.input, theirs.input, before=True)
            if ours.output is not None and theirs.output is not None:
                yield _compared("activations", ours.path, ours.output, theirs.output)
        if not traces[1].failure:
            yield _compared("activations", None, traces[0].output, traces[1].output)


def layers(pair: Pair, calls: list[Call], rng: np.random.Generator, any_random: bool) -> Iterator[Finding]:
    """Each of PyTorch's `calls` by itself, in training mode, on the same input and output gradient."""
    chosen = {call.path: call for call in calls if len(call.shapes) == 2}
    if not chosen:
        return
    parts = pair.pytorch.sublayers(pair.networks[0])
    random = {
        path for path, call in chosen.items() if any_random and pair.pytorch.is_random(parts[path], _unit(call.input))
    }
    inputs = [np.ones_like(call.input) if path in random else _unit(call.input) for path, call in chosen.items()]
    cotangents = [rng.standard_normal(call.shapes[1], np.float32) for call in chosen.values()]
    results, after = [], []
    for (backend, network), paths in zip(pair.reset(), (chosen, map(pair.pairing.layers.get, chosen)), strict=True):
        parts = backend.sublayers(network)
        results.append(backend.gradients({str(path): parts[str(path)] for path in paths}, inputs, cotangents))
        after.append(backend.weights(network))
    ours, theirs = results
    for at, (path, call) in enumerate(chosen.items()):
        if path in random:
            # Which values dropout drops is chance, but those that remain are scaled by 1 / (1 − p).
            error = relative_error(ours.outputs[at].max(), theirs.outputs[at].max())
            if "dropout" in call.kind:
                yield Finding("layer outputs", path, error, detail="the dropout rates differ")
        else:
            yield _compared("layer outputs", path, ours.outputs[at], theirs.outputs[at])
            yield _compared("input gradients", path, ours.inputs[at], theirs.inputs[at])
    statistics = {name: array for name, array in after[0].items() if "running_" in name and layer_of(name) in chosen}
    for check, first, second in (
        ("weight gradients", ours.weights, theirs.weights),
        ("running statistics", statistics, after[1]),
    ):
        for name, array in first.items():
            if (other := second.get(pair.pairing.weight(name))) is not None:
                yield _compared(check, layer_of(name), array.squeeze(), other.squeeze())


def _unit(array: Any) -> np.ndarray:
    return array / (np.sqrt(np.mean(array**2)) or np.float32(1))


def optimiser(pair: Pair) -> Finding:
    return _compared("optimiser", None, _optimiser_update(pair.pytorch), _optimiser_update(pair.mindspore))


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


def training(pair: Pair, batch: np.ndarray, target: np.ndarray) -> Iterator[Finding]:
    """The whole networks' gradients, which show a cut or doubled path, and their outputs after a few steps."""
    (first, first_after), (second, second_after) = (_trained(*side, batch, target) for side in pair.reset())
    with pair.pytorch.other_kernels():
        own, own_after = _trained(*pair.reset()[0], batch, target)
    shared = [name for name in first if np.size(second.get(pair.pairing.weight(name), ())) == first[name].size]
    ours, theirs, again = (
        np.concatenate([np.zeros(0), *(gradients[rename(name)].ravel() for name in shared)])
        for gradients, rename in ((first, str), (second, pair.pairing.weight), (own, str))
    )
    limit = max(_LEAST_GRADIENT_LIMIT, _TIMES_OWN_DRIFT * relative_error(ours, again))
    yield Finding("network gradients", None, relative_error(ours, theirs), limit)
    yield Finding(f"drift after {STEPS} steps", None, relative_error(first_after, second_after), None)
    yield Finding("PyTorch's own drift", None, relative_error(first_after, own_after), None)


def _trained(backend: Backend, network: Network, batch: np.ndarray, target: np.ndarray) -> tuple[Weights, np.ndarray]:
    class SquaredError(backend.layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: Any, wanted: Any) -> Any:
            error = self.network(x) - wanted
            return (error * error).mean()

    gradients = backend.gradients({"": network}, [batch], [target]).weights
    trainer = backend.trainer(SquaredError(), _WEIGHT_DECAY)
    for _ in range(STEPS):
        trainer.step([batch, target], _LR)
    return gradients, backend.predictor(network)(batch)
