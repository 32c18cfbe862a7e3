"""Stored runs of one model on unlike frameworks or devices, side by side in accuracy and speed."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.backends import NAMES
from medbench.backends.base import DEVICES
from medbench.benchmarks import get_benchmark
from medbench.data.predictions import Predictions
from medbench.judging import scorer_for
from medbench.metrics.comparison import comparison_table
from medbench.metrics.scorer import ALL
from medbench.models.custom import is_custom
from medbench.reporting import tables
from medbench.reporting.speed import PAIR_COLUMNS, verdict
from medbench.runs import store
from medbench.runs.efficiency import EFFICIENCY
from medbench.training.checkpoint import FILE_NAME


@dataclass(frozen=True)
class _Side:
    """Runs that differ only in seed. `manifest` is the first one's."""

    folders: list[Path]
    manifest: dict[str, Any]

    @property
    def place(self) -> tuple[int, int]:
        return NAMES.index(self.manifest["framework"]), DEVICES.index(self.manifest["params"]["device"])

    @property
    def name(self) -> str:
        return f"{self.manifest['framework']} on {self.manifest['params']['device']}"

    @property
    def weights(self) -> str:
        inference = self.manifest["stages"]["inference"]
        return self.manifest["settings"].get("checkpoint") or inference["files"][FILE_NAME]

    @property
    def timings(self) -> list[dict[str, Any]]:
        return [timing for folder in self.folders if (timing := files.read_json(folder / EFFICIENCY))]

    def distance(self, other: "_Side") -> tuple[bool, ...]:
        ours, theirs = self.manifest, other.manifest
        threads = [each["stages"]["inference"]["threads"] for each in (ours, theirs)]
        return (
            self.weights != other.weights,
            ours["recipe"] != theirs["recipe"],
            self.place[1] != other.place[1],
            threads[0] != threads[1],
        )


def side_by_side(folders: Iterable[Path]) -> pd.DataFrame:
    """Each set-up against the most similar one on an earlier framework or device: PyTorch on the CPU comes first."""
    sides: dict[str, _Side] = {}
    for folder in folders:
        manifest = store.read_manifest(folder)
        if manifest["framework"] in NAMES:
            sides.setdefault(manifest["setup_key"], _Side([], manifest)).folders.append(folder)
    families: dict[tuple[str, ...], list[_Side]] = {}
    for side in sides.values():
        # A user's network and its port have different names, and the same number of parameters.
        model, size = side.manifest["model"], side.manifest["stages"]["inference"]["parameters"]
        model = f"{size},{model.partition(',')[2]}" if is_custom(model) else model
        families.setdefault((side.manifest["benchmark"], side.manifest["dataset"]["key"], model), []).append(side)
    rows = [
        _row(min(earlier, key=side.distance), side)
        for family in families.values()
        for side in family
        if (earlier := [other for other in family if other.place < side.place])
    ]
    return pd.DataFrame(rows, columns=PAIR_COLUMNS)


def _row(first: _Side, second: _Side) -> dict[str, Any]:
    manifests = first.manifest, second.manifest
    what = [first.manifest["dataset"][name] for name in ("name", "task")] + [each["model"] for each in manifests]
    marks = ", ".join(dict.fromkeys(word for each in manifests for word in store.mark_of(each).split(", ") if word))
    recipes = " against ".join(dict.fromkeys(each["recipe"] for each in manifests))
    row = {
        "setup": tables.titled(", ".join(dict.fromkeys(what)), marks),
        "weights": "the same" if first.weights == second.weights else f"each trained: {recipes}",
        "first": first.name,
        "second": second.name,
        **_accuracy(first, second),
    }
    timings = first.timings, second.timings
    if not all(timings):
        return row | {"verdict": "not timed"}
    speeds = [statistics.median(_speed(timing) for timing in side) for side in timings]
    frameworks = first.manifest["framework"], second.manifest["framework"]
    figures = {"first_per_s": speeds[0], "second_per_s": speeds[1], "speed_ratio": speeds[1] / speeds[0]}
    return row | figures | {"verdict": verdict(frameworks, [*timings[0], *timings[1]])}


def _speed(timing: dict[str, Any]) -> float:
    return next(row["inputs_per_s"] for row in timing["rows"] if row["batch_size"] == timing["batch_size"])


def _accuracy(first: _Side, second: _Side) -> dict[str, Any]:
    """The benchmark's headline metric and split, and the second side's paired difference in it."""
    sides = [[Predictions.load(folder / store.PREDICTIONS) for folder in side.folders] for side in (first, second)]
    split = sides[0][0].headline_split
    cases = sides[0][0].splits[split]
    if cases.labels is None or any(split not in each.splits for side in sides for each in side):
        return {}
    metric = get_benchmark(first.manifest["benchmark"]).metrics(sides[0][0].task, cases)[0]
    scorers = [[scorer_for(each, split, [metric]) for each in side] for side in sides]
    everyone = np.ones((1, len(cases.ids)))
    means = [np.mean([scorer.evaluate(everyone)[metric, ALL][0] for scorer in side]) for side in scorers]
    paired = comparison_table({"first": scorers[0], "second": scorers[1]}, cases.patients).iloc[0]
    figures = {"difference": paired["value"], "low": paired["low"], "high": paired["high"]}
    return {"metric": metric, "first_value": means[0], "second_value": means[1], **figures}
