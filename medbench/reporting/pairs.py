"""Stored runs of one model on unlike frameworks or devices, side by side in accuracy and speed."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from operator import ne
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from medbench.backends import NAMES
from medbench.backends.base import DEVICES
from medbench.core import store
from medbench.data.predictions import headline_split
from medbench.display import tables
from medbench.models.custom import is_custom
from medbench.reporting.gathering import Setup, StoredRun, setups_of
from medbench.reporting.paired import Contrast, Paired, paired_tests
from medbench.reporting.publishing.board import mean
from medbench.reporting.speed import PAIR_COLUMNS, verdict
from medbench.training.checkpoint import FILE_NAME
from medbench.user_code import short_name


class _Traits(NamedTuple):
    """What two sides should share, the most important first."""

    weights: str | None
    recipe: str
    device: str
    threads: int

    @classmethod
    def of(cls, setup: Setup) -> "_Traits":
        manifest, inference = setup.manifest, setup.manifest["stages"]["inference"]
        weights = manifest["settings"].get("checkpoint") or inference["files"].get(FILE_NAME)
        return cls(weights, manifest["recipe"], manifest["params"]["device"], inference["threads"])


def side_by_side(folders: Iterable[Path]) -> pd.DataFrame:
    """Return the same as a report's `pairs`, for runs that need not have been scored."""
    contrasts = twins(setups_of([StoredRun(folder, store.read_manifest(folder)) for folder in folders]))
    return pair_table(contrasts, paired_tests([contrasts]))


def twins(setups: Sequence[Setup]) -> list[Contrast]:
    """Pair each set-up with the most similar one on an earlier framework or device. PyTorch on the CPU comes first."""
    families: dict[tuple[str, ...], list[tuple[tuple[int, int], _Traits, Setup]]] = {}
    for setup in setups:
        manifest = setup.manifest
        if manifest["framework"] in NAMES:
            # A user's network and its port have different names, and the same number of parameters.
            model, given = manifest["model"], str(manifest["params"].get("model"))
            if is_custom(given):
                size = manifest["stages"]["inference"].get("parameters")
                model = model.replace(short_name(given), str(size), 1)
            place = NAMES.index(manifest["framework"]), DEVICES.index(manifest["params"]["device"])
            family = families.setdefault((manifest["benchmark"], manifest["dataset"]["key"], model), [])
            family.append((place, _Traits.of(setup), setup))
    contrasts = []
    for family in families.values():
        for place, traits, setup in family:
            earlier = {
                other: [*map(ne, traits, theirs)] for their_place, theirs, other in family if their_place < place
            }
            if earlier:
                scored = list(setup.runs[0].held_out)
                split = headline_split(scored) if scored else None
                contrasts.append(Contrast(min(earlier, key=earlier.__getitem__), setup, split))
    return contrasts


def pair_table(contrasts: Sequence[Contrast], tests: Mapping[Contrast, Paired]) -> pd.DataFrame:
    rows = [_names(*each[:2]) | _accuracy(each, tests[each]) | _speed(*each[:2]) for each in contrasts]
    agree = pd.array([_agree(each, tests[each]) for each in contrasts], "boolean")
    return pd.DataFrame(rows, columns=PAIR_COLUMNS).assign(agree=agree)


def _agree(contrast: Contrast, paired: Paired) -> bool | None:
    """Tell whether the interval includes 0. Unlike recipes, or two scores of 0.000, say nothing of the frameworks."""
    first, second = map(_Traits.of, (contrast.first, contrast.second))
    unlike = first.weights != second.weights and first.recipe != second.recipe
    if unlike or math.isnan(paired.low) or round(paired.first_value, 3) == round(paired.second_value, 3) == 0:
        return None
    # Rounding alone can give an interval beside 0, for a difference that shows as 0.0000.
    return bool(paired.low <= 0 <= paired.high or round(paired.second_value - paired.first_value, 4) == 0)


def _names(first: Setup, second: Setup) -> dict[str, Any]:
    manifests = first.manifest, second.manifest
    what = [first.manifest["dataset"][name] for name in ("name", "task")] + [each["model"] for each in manifests]
    names = " against ".join(dict.fromkeys(filter(None, (each["params"].get("name") for each in manifests))))
    marks = tables.joint_mark(map(store.mark_of, manifests))
    recipes = " against ".join(dict.fromkeys(each["recipe"] for each in manifests))
    places = [f"{each['framework']} on {each['params']['device']}" for each in manifests]
    return {
        "setup": tables.titled(tables.named(names, ", ".join(dict.fromkeys(what))), marks),
        "weights": "the same"
        if _Traits.of(first).weights == _Traits.of(second).weights
        else f"each trained: {recipes}",
        **dict(zip(("first", "second"), places, strict=True)),
    }


def _accuracy(contrast: Contrast, paired: Paired) -> dict[str, Any]:
    """Without a test, the stored scores still give the difference."""
    *sides, split = contrast.first.runs, contrast.second.runs, contrast.split
    if paired.metric is None and split and all(split in run.held_out for runs in sides for run in runs):
        first, second = (mean([run.headline(split).value for run in runs]) for runs in sides)
        paired = Paired(sides[0][0].headline(split).metric, first, second)
    return paired._asdict() | {"difference": paired.second_value - paired.first_value, "split": split or paired.split}


def _speed(first: Setup, second: Setup) -> dict[str, Any]:
    timings = [[run.timing for run in side.runs if _inputs_per_s(run.timing)] for side in (first, second)]
    if not all(timings):
        return {"verdict": "not timed"}
    speeds = [statistics.median(_inputs_per_s(timing) for timing in side) for side in timings]
    frameworks = first.manifest["framework"], second.manifest["framework"]
    figures = {"first_per_s": speeds[0], "second_per_s": speeds[1], "speed_ratio": speeds[1] / speeds[0]}
    return figures | {"verdict": verdict(frameworks, [*timings[0], *timings[1]])}


def _inputs_per_s(timing: dict[str, Any]) -> float:
    """Return the speed at the run's own batch size, or 0 if that was not timed."""
    speeds = {row["batch_size"]: row["inputs_per_s"] for row in timing.get("rows", ())}
    return speeds.get(timing.get("batch_size"), 0.0)
