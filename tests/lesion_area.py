"""A whole benchmark outside medbench: how many pixels does a lesion cover?

medbench run tests/lesion_area.py:BENCHMARK -p penalty 100
"""

from collections.abc import Sequence

import numpy as np

from medbench import plugins
from medbench.plugins import Checkpoint, Context, Dataset, Metric, Plan, Predicted, Predictions, Split

SIDE = 16


class AreaParameters(plugins.Parameters):
    penalty: float = 1.0


class Area(plugins.Task):
    """A case's score is its predicted area, and its truth is its mask."""

    name = "area"
    metrics = (Metric("pixels_off", higher_is_better=False, bounds=(0, np.inf)), Metric("within_10"))

    def scorer(self, predictions: Predictions, split: str, metrics: Sequence[str]) -> plugins.Scorer:
        cases = predictions.splits[split]
        errors = np.abs(cases.scores[:, 0] - areas(cases))
        values = {"pixels_off": errors, "within_10": (errors <= 10).astype(float)}
        return plugins.CaseMeans({(metric, "all"): values[metric] for metric in metrics}, len(errors))


class Ridge(plugins.Method):
    """A line from an image's brightness to its lesion's area."""

    def configure(self, params: AreaParameters, dataset: Dataset) -> Plan:
        return Plan({"penalty": params.penalty}, recipe=f"penalty {params.penalty:g}")

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        x, y = brightness(train), areas(train)
        slope = (x - x.mean()) @ y / (len(x) * x.var() + context.params.penalty)
        return Checkpoint({"line": np.array([slope, y.mean() - slope * x.mean()])})

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        return Predicted.of(split, np.polyval(checkpoint.weights["line"], brightness(split))[:, None])


def areas(cases: Split | Predicted) -> np.ndarray:
    return np.array([mask().sum() for mask in cases.truth])


def brightness(split: Split) -> np.ndarray:
    return split.images[:].mean(axis=(1, 2, 3))


def drawn(name: str, count: int, rng: np.random.Generator) -> Split:
    """Discs on a noisy background, two for each patient."""
    distance = np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2))
    masks = (distance < rng.uniform(2, 7, (count, 1, 1))).astype(np.uint8)
    images = (rng.integers(0, 120, masks.shape) + 100 * masks).astype(np.uint8)
    return Split(
        plugins.Images.of(images[..., None]),
        labels=np.ones((count, 1), int),
        ids=np.array([f"{name}-{at}" for at in range(count)]),
        patients=np.array([f"{name}-{at // 2}" for at in range(count)]),
        truth=np.array([mask.copy for mask in masks]),
    )


def load(params: AreaParameters) -> Dataset:
    rng = np.random.default_rng(0)
    splits = {name: drawn(name, count, rng) for name, count in {"train": 200, "val": 60, "test": 120}.items()}
    return Dataset("discs", Area.name, ("lesion",), splits, checksum="discs", origin="phantom").limited(params.limit)


BENCHMARK = plugins.Benchmark(
    name="lesion_area",
    citation="An example",
    parameters=AreaParameters,
    load=load,
    method=Ridge(),
    tasks=(Area(),),
)
