"""Set-ups that differ only in hyperparameters, and the choice of one of them by its validation score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from medbench import files
from medbench.cell_objects import is_held
from medbench.core.parameters import OWN_CODE, Parameters
from medbench.core.registry import find_benchmark
from medbench.metrics.scorer import ALL
from medbench.reporting.gathering import Manifest, Setup, StoredRun, lower_is_better
from medbench.reporting.publishing.board import mean

_NO_BEARING = ("seed", "dataset", "timing", "parity", "port", "curves")
_RECIPES_OWN = "default"


@dataclass(frozen=True)
class Sweep:
    """`scores` holds each candidate's mean over its seeds of the validation `metric`."""

    candidates: list[Setup]
    metric: str
    scores: list[float]
    chosen: Setup


def traits(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters that make the method, and its hyperparameters. Defaults are left out."""
    benchmark = find_benchmark(manifest["benchmark"])
    kind = benchmark.parameters if benchmark else Parameters
    defaults = {name: field.default for name, field in kind.model_fields.items()}
    given = {name: value for name, value in manifest["params"].items() if value != defaults.get(name)}
    method = {name: value for name, value in given.items() if name not in _NO_BEARING}
    names = [*kind.hyperparameters, *(["threshold"] if isinstance(given.get("threshold"), float) else [])]
    tuned = {name: method.pop(name) for name in names if name in method}
    for name in (name for name in ("model", *OWN_CODE) if is_held(given.get(name))):
        # The numbers that are bound to a function from a cell are hyperparameters too.
        label = given[name].rpartition(":")[2]
        method[name] = label.partition("(")[0]
        tuned |= {name: label} if "(" in label else {}
    return method | {"benchmark": manifest["benchmark"], "framework": manifest["framework"]}, tuned


def sweeps_of(setups: Sequence[Setup]) -> list[Sweep]:
    """Find the sweeps, and give each of their set-ups its `swept` values. No test score is read."""
    groups: dict[str, list[tuple[Setup, dict[str, Any]]]] = {}
    for setup in setups:
        method, tuned = traits(setup.manifest)
        if _validation(setup.runs[0]) and not method.get("checkpoint"):
            data = setup.manifest["dataset"]
            key = files.fingerprint(method, [data[name] for name in ("checksum", "task", "cases")])
            groups.setdefault(key, []).append((setup, tuned))
    sweeps = []
    for group in groups.values():
        names = dict.fromkeys(name for _, tuned in group for name in tuned)
        if swept := [name for name in names if len({repr(tuned.get(name)) for _, tuned in group}) > 1]:
            for setup, tuned in group:
                setup.swept.update({name: str(tuned.get(name, _RECIPES_OWN)) for name in swept})
            sweeps.append(_chosen(sorted((setup for setup, _ in group), key=lambda setup: _order(setup.swept))))
    return sweeps


def _order(swept: dict[str, str]) -> list[tuple[str, float, str]]:
    """Order the settings by their values, so that a tie is decided alike in any report."""
    numbers = pd.to_numeric(pd.Series(swept), errors="coerce").fillna(-math.inf)
    return sorted(zip(numbers.index, numbers, swept.values(), strict=True))


def _validation(run: StoredRun) -> dict[str, float]:
    """Return the run's scores on val, the headline first. A run that scores only test gives those of its training."""
    scored = {score.metric: score.value for score in run.scores if (score.split, score.group) == ("val", ALL)}
    kept = {name.removeprefix("val_"): value for name, value in run.selected.items() if name.startswith("val_")}
    return scored or {name: value for name, value in kept.items() if name != "loss"}


def _chosen(candidates: list[Setup]) -> Sweep:
    metric = next(iter(_validation(candidates[0].runs[0])))
    scores = [mean([_validation(run).get(metric, math.nan) for run in setup.runs]) for setup in candidates]
    sign = 1 if metric in lower_is_better(candidates[0].manifest) else -1
    badness = [math.inf if math.isnan(score) else sign * score for score in scores]
    return Sweep(candidates, metric, scores, candidates[badness.index(min(badness))])


def sweep_table(sweeps: Sequence[Sweep]) -> pd.DataFrame:
    """Return a row for each setting that was tried, with its validation score alone."""
    rows = [
        {"sweep": sweep.chosen.name, **setup.swept, "split": "val", "metric": sweep.metric, "value": score}
        | {"chosen": setup is sweep.chosen}
        for sweep in sweeps
        for setup, score in zip(sweep.candidates, sweep.scores, strict=True)
    ]
    swept = dict.fromkeys(name for sweep in sweeps for name in sweep.chosen.swept)
    return pd.DataFrame(rows, columns=["sweep", *swept, "split", "metric", "value", "chosen"])
