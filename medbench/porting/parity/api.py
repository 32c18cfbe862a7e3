"""`medbench.parity`. docs/porting.md describes the checks."""

import copy
import math
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from medbench import settings
from medbench.backends import NAMES, fixed_threads, open_backend
from medbench.backends.base import Backend, Call, Network, Weights
from medbench.backends.interrupts import resumable
from medbench.errors import MedbenchError, Unavailable, first_line, is_out_of_memory, listing, within_memory
from medbench.models import catalog, custom
from medbench.porting.parity import checks
from medbench.porting.parity.checks import TOLERANCE, Finding, Pair
from medbench.porting.parity.pairing import STATISTICS, Pairing

if TYPE_CHECKING:
    from medbench.backends.pytorch.backend import PyTorch

COLUMNS = ["check", "layer", "error", "limit", "passed"]
_BATCH = 4
_NO_TENSOR = "it does not return one tensor"
_FAILURES = {
    "pytorch": "The PyTorch network cannot be trained or differentiated",
    "mindspore": "The MindSpore network does not compile in graph mode or cannot be differentiated",
}
_ROOT = "the network itself"


@dataclass(frozen=True, repr=False)
class Parity:
    """What `parity` returns. Layers have PyTorch's paths.

    Attributes:
        first_layer: The first layer at which the networks differ, or None.
        verdict: The finding, in a sentence.
    """

    rows: list[list[Any]]
    first_layer: str | None
    verdict: str
    notes: list[str]

    @property
    def table(self) -> pd.DataFrame:
        """A table of each check at its first failing layer, or else at its worst."""
        return pd.DataFrame(self.rows, columns=COLUMNS).astype({"error": float, "limit": float})

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return all(passed is not False for *_, passed in self.rows)

    @property
    def shown(self) -> pd.DataFrame:
        """The table as text."""
        words = {True: "yes", False: "NO", None: ""}
        rows = [
            [check, layer, *("" if value is None else f"{value:.1e}" for value in figures), words[passed]]
            for check, layer, *figures, passed in self.rows
        ]
        return pd.DataFrame(rows, columns=COLUMNS)

    def __repr__(self) -> str:
        return "\n".join(
            [self.shown.to_string(index=False), "", *self.notes, f"Errors are relative L2. {self.verdict}"]
        )


@resumable()
def parity(
    model: Any,
    port: Any = None,
    shape: Sequence[int] | None = None,
    *,
    classes: int = 3,
    training: bool = True,
    device: str = "cpu",
    threads: int | None = None,
) -> Parity:
    """Load one set of weights into both frameworks, and compare outputs, gradients and optimiser steps.

    Args:
        model: A built-in network's name, a `torch.nn.Module`, a `mindspore.nn.Cell` or "file.py:factory".
        port: Your own network on the other framework. Neither network is changed.
        shape: That of one input, without the batch.
        classes: The number of outputs to ask a factory for.
        training: Whether to check gradients and optimiser steps too.
        device: "cpu", "cuda" or "ascend".
        threads: By default all cores, up to 8.

    Returns:
        Whether the checks `passed`, the `first_layer` that differs, a `verdict` and a `table`.

    >>> parity("resnet18", shape=(3, 28, 28)).passed
    """
    built_in = isinstance(model, str) and not custom.names_factory(model)
    if built_in != (port is None):
        raise MedbenchError("Name one built-in network, or give both of your own: PyTorch's and MindSpore's.")
    shape = _shape(model if built_in else None, shape)
    if classes < 1:
        raise MedbenchError(f"classes is {classes}. Give 1 or more.")
    backends = [open_backend(name, device, threads or fixed_threads() or settings.default_threads()) for name in NAMES]
    with within_memory(device):
        if built_in:
            networks = [catalog.build(backend, model, shape, classes, seed=0) for backend in backends]
            return _compare(backends, networks, shape, training, built_in=True)
        networks = _own(backends, [model, port], shape, classes)
        try:
            result = _compare(backends, networks, shape, training)
        except MedbenchError:
            _check_control(backends, training)
            raise
        if not result.passed:
            _check_control(backends, training)
        return result


def _check_control(backends: list[Backend], training: bool) -> None:
    """Before a user's pair is blamed, a pair that is known to be right must pass the same checks."""
    try:
        networks = [_control(backend) for backend in backends]
        result = _compare(backends, networks, (2, 4, 4), training)
        cause = "" if result.passed else " ".join([*result.notes, result.verdict])
    except Exception as error:
        cause = f"{first_line(error)}."
    if cause:
        raise Unavailable(
            f"Parity cannot be judged here, since it fails for medbench's own control network too. {cause} That is no "
            "fault of your port. Try a new process, and if it fails there, report it with `medbench doctor`'s output."
        )


def _control(backend: Backend) -> Network:
    layers = backend.layers
    parts = [layers.conv(2, 4, (3, 3), 1), layers.batch_norm(4, 2), layers.global_pool(2, "mean"), layers.linear(4, 3)]
    network = backend.place(layers.sequence(parts), built_in=False)
    backend.load(network, catalog.initial_weights(backend.weights(network), seed=0))
    return network


def _compare(
    backends: list[Backend], networks: list[Network], shape: tuple[int, ...], training: bool, built_in: bool = False
) -> Parity:
    rng = np.random.default_rng(0)
    batch = rng.standard_normal((_BATCH, *shape), np.float32)

    original = backends[0].trace(networks[0], batch)
    if original.output is None:
        cause = original.failure or _NO_TENSOR
        raise MedbenchError(f"The PyTorch network fails on a batch shaped {batch.shape}: {cause}. Check the shape.")
    # The built-in networks have one definition, so tracing the port, which is slow, could tell nothing.
    ported = original if built_in else backends[1].trace(networks[1], batch)
    templates = [backend.weights(network) for backend, network in zip(backends, networks, strict=True)]
    trained = [backend.trainable(network) for backend, network in zip(backends, networks, strict=True)]
    pairing, weights = (
        Pairing.of([original.calls, ported.calls], templates),
        _like_trained(templates[0], trained[0], rng),
    )
    carried, misfits = pairing.carry(weights, templates[1], trained)
    pair = Pair(cast("PyTorch", backends[0]), backends[1], (networks[0], networks[1]), (weights, carried), pairing)
    findings = [Finding("weights", layer, math.inf, detail=detail) for layer, detail in misfits]
    findings = findings or [Finding("weights", None, 0.0)]
    notes = []
    if pairing.by_order:
        notes.append("The layers have other names in the port, and were paired in their order of execution.")
    if misfits:
        notes.append(
            f"Weights that do not match: {listing(f'{layer or _ROOT}: {detail}' for layer, detail in misfits)}."
        )

    try:
        if ported.output is None:
            findings.append(Finding("outputs", None, math.inf))
            notes.append(f"The MindSpore network fails ({ported.failure or _NO_TENSOR}).")
        else:
            findings.append(checks.outputs(pair, batch))
        findings += [] if built_in else checks.activations(pair, batch)
        replayable = [
            ours for ours, theirs in pairing.calls(original.calls, ported.calls) if ours.shapes == theirs.shapes
        ]
        random = not built_in and pair.pytorch.is_random(networks[0], batch)
        findings += checks.layers(pair, replayable, rng, random)
        findings.append(checks.optimiser(pair))
        if training and random:
            notes.append("With dropout, whole training steps cannot be compared. Set its rate to 0 to do so.")
        elif training and ported.output is not None and ported.output.shape == original.output.shape:
            findings += checks.training(pair, batch, rng.standard_normal(original.output.shape, np.float32))
    except (RuntimeError, ValueError, TypeError, AttributeError, IndexError, NameError) as error:
        # Only a backend runs a network, so whatever is raised elsewhere is a fault of these checks.
        packages = {frame.f_globals.get("__package__") for frame, _ in traceback.walk_tb(error.__traceback__)}
        failure = next((words for name, words in _FAILURES.items() if f"medbench.backends.{name}" in packages), None)
        if built_in or failure is None or is_out_of_memory(error):
            raise
        findings.append(Finding("compiling and training", None, math.inf))
        notes.append(f"{failure} ({first_line(error)}).")
    return _judged(findings, original.calls, pairing, notes)


def _shape(built_in: str | None, shape: Sequence[int] | None) -> tuple[int, ...]:
    if built_in is None:
        if not shape or min(shape) < 1:
            raise MedbenchError("Give the shape of one input, without the batch, such as 3 32 32.")
        return tuple(shape)
    side = 224 if built_in.endswith("-224") else 28 if built_in in catalog.CLASSIFIERS else 64
    shape = tuple(shape or (3, *[side] * catalog.spatial_dims(built_in)[0]))
    if len(shape) not in (2, 3, 4) or shape[0] < 1 or min(shape[1:]) < 5:
        raise MedbenchError(f"The shape is {shape}. Give the channels, then one to three sides of at least 5.")
    return shape


def _own(backends: list[Backend], given: list[Any], shape: tuple[int, ...], classes: int) -> list[Network]:
    for backend in backends:
        backend.seed(0)
    made = [
        custom.call_factory(each, shape, classes) if isinstance(each, str) else copy.deepcopy(each) for each in given
    ]
    networks = [next(filter(backend.is_network, made), None) for backend in backends]
    if any(network is None for network in networks):
        kinds = " and ".join(f"{type(each).__module__.partition('.')[0]}'s {type(each).__name__}" for each in made)
        raise MedbenchError(f"Parity needs a torch.nn.Module and a mindspore.nn.Cell, and was given {kinds}.")
    return [custom.adopt(backend, "The factory", network) for backend, network in zip(backends, networks, strict=True)]


def _like_trained(weights: Weights, trained: set[str], rng: np.random.Generator) -> Weights:
    """Fresh normalisation is the identity and some weights start at zero, which would hide an ignored one."""
    changed = dict(weights)
    for name, array in weights.items():
        if (name in trained and (array.ndim <= 1 or not array.any())) or name.endswith(STATISTICS):
            noise = rng.uniform(-0.2, 0.2, array.shape)
            changed[name] = np.array(
                array * (1 + noise) if name.endswith("running_var") else array + noise, array.dtype
            )
    return changed


def _judged(findings: list[Finding], calls: list[Call], pairing: Pairing, notes: list[str]) -> Parity:
    order = list(dict.fromkeys(call.path for call in calls))

    def position(finding: Finding) -> tuple[int, bool]:
        return order.index(finding.layer) if finding.layer in order else len(order) + (
            finding.layer is None
        ), not finding.before

    # Everything after the first wrong activation is wrong too, and not to blame.
    spoilt = next((finding for finding in findings if finding.check == "activations" and finding.failed), None)
    findings = [each for each in findings if each.check != "activations" or not each.failed or each is spoilt]
    failures = sorted((finding for finding in findings if finding.failed), key=position)
    rows = []
    for check in dict.fromkeys(finding.check for finding in findings):
        worst = max((each for each in findings if each.check == check), key=lambda each: each.error)
        shown = next((each for each in failures if each.check == check), worst)
        error = shown.error if math.isfinite(shown.error) else None
        rows.append([check, shown.layer or "", error, shown.limit, None if shown.limit is None else not shown.failed])
    if not failures:
        return Parity(rows, None, f"Parity at {TOLERANCE:g}: passed.", notes)
    first = failures[0]
    if first.layer is None:
        after = " Every paired layer agrees, so look at the code after the last, or between them." if order else ""
        return Parity(rows, None, f"Parity FAILED in: {first.check}.{after}", notes)
    port = pairing.layers.get(first.layer, first.layer)
    name = (first.layer or _ROOT) + (f" ({port} in MindSpore)" if port != first.layer else "")
    how = first.detail or f"its {first.check} differ by {first.error:.1e}"
    if first.before:
        how = (
            f"its input already differs ({first.detail or f'by {first.error:.1e}'}), so look at the code just before it"
        )
    return Parity(rows, first.layer, f"Parity FAILED. The first layer that differs is {name}: {how}.", notes)
