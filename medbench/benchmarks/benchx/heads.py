"""What the four tasks share: each trains a head on the encoder's features, and predicts with it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from medbench.backends.base import Backend, Network, Weights
from medbench.benchmarks.benchx import recipes
from medbench.benchmarks.benchx.encoders import Encoder
from medbench.benchmarks.benchx.features import Rows
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.benchx.planning import training_cases
from medbench.core.benchmark import Plan
from medbench.data.cases import Dataset, Split, stratified_order
from medbench.training.batches import in_batches
from medbench.training.preprocessing import sample_rows
from medbench.training.recipe import Recipe
from medbench.training.vision import Jitter

_VECTORS_FOR_STATISTICS, _SPREAD_FLOOR, _VECTORS_PER_BATCH = 4096, 1e-4, 256


@dataclass(frozen=True)
class Job:
    """All that training is given. Its methods hand out the training and validation cases."""

    backend: Backend
    params: BenchXParameters
    dataset: Dataset
    plan: Plan
    encoder: Encoder
    folder: Path

    @property
    def recipe(self) -> Recipe:
        return Recipe(**self.plan.settings["training"])

    @property
    def fast(self) -> bool:
        return self.params.recipe == "fast"

    def train(self, *, sparing: bool = False) -> Split:
        """With `sparing`, no more cases than the steps can draw, so that none is encoded in vain."""
        cases, recipe = training_cases(self.params, self.dataset), self.recipe
        return _at_most(cases, recipe.most_steps * recipe.batch_size) if sparing and recipe.most_steps else cases

    def val(self, *, sparing: bool = False) -> Split:
        cases = self.dataset.splits["val"]
        return _at_most(cases, recipes.MOST_FOR_SELECTION) if sparing and self.fast else cases

    def drawn(self, train: Split, jitter: Jitter) -> tuple[Callable[[np.ndarray, Any], np.ndarray], Weights]:
        """Training rows' features, and their scale: cached and standardised if fast, and else of jittered images."""
        if not self.fast and self.encoder.vision.kind != "stored":
            return lambda rows, rng: self.encoder.extractor.encode(train.images[rows], jitter, rng), {}
        features = self.encoder.rows(train)
        scale = scale_of(features, len(train)) if self.fast else {}
        return lambda rows, rng: scaled(features, scale)(rows), scale


@dataclass
class Head:
    """`details` go into the checkpoint's card, and `record` into the manifest. `finetuned` is a changed encoder."""

    weights: Weights
    scale: Weights = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    finetuned: Weights | None = None
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # digests of the images that shaped it


def scale_of(features: Rows, cases: int) -> Weights:
    """Each feature's mean and spread. Encoders differ in these by orders of magnitude, which one rate cannot suit."""
    first = features(np.arange(1))
    sample = features(sample_rows(cases, _VECTORS_FOR_STATISTICS * first.shape[-1] // first.size + 2))
    vectors = sample.reshape(-1, first.shape[-1])
    spread = vectors.std(axis=0)
    # A unit that hardly ever fires in training must not swamp the others when it does.
    floor = max(0.1 * float(np.median(spread)), _SPREAD_FLOOR * float(spread.max()), 1e-7)
    return {"mean": vectors.mean(axis=0), "spread": np.maximum(spread, np.float32(floor))}


def scaled(features: Rows, scale: Weights) -> Rows:
    return (lambda rows: (features(rows) - scale["mean"]) / scale["spread"]) if scale else features


def applied(predictor: Callable[[np.ndarray], np.ndarray], features: Rows, cases: int) -> np.ndarray:
    """A small network's outputs for every row."""
    size = min(cases, _VECTORS_PER_BATCH)
    return np.concatenate(list(in_batches(lambda rows: predictor(features(rows)), cases, size, "predicting")))


def loaded(backend: Backend, network: Network, weights: Weights) -> Network:
    backend.load(backend.place(network, built_in=True), weights)
    return network


def _at_most(cases: Split, count: int) -> Split:
    if len(cases) <= count:
        return cases
    labels = np.zeros((len(cases), 0)) if cases.labels is None else cases.labels
    flags = cases.flags(int(labels.max(initial=0)) + 1)
    return cases.subset(np.sort(stratified_order(flags)[:count]))
