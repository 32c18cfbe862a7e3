"""Paired tests between stored set-ups, kept in the cache and made within a budget."""

import base64
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medbench import files, settings
from medbench.core.keys import code_of
from medbench.core.registry import get_task, installed_benchmark
from medbench.core.scoring import run_metrics, run_scorer
from medbench.core.store import PREDICTIONS
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError
from medbench.metrics.comparison import comparison_table
from medbench.metrics.scorer import Scorer
from medbench.metrics.scores import RESAMPLES
from medbench.reporting.gathering import Setup, StoredRun
from medbench.source_code import code_digest

# Resampling takes about as long as the predictions are large, so bytes bound it alike on every machine.
BUDGET_BYTES = 25_000_000
_BYTES_PER_RUN = 8_000  # what the smallest run costs
NOT_TESTED = "not tested"
_ALTERED, _OTHER_CASES, _NO_LABELS = "predictions missing or altered", "other cases", "no labels"


class Contrast(NamedTuple):
    """`second` less `first`, in the headline metric. With no `split`, on the predictions' own headline split."""

    first: Setup
    second: Setup
    split: str | None


class Paired(NamedTuple):
    """A test's result or, in `remark`, why there is none."""

    metric: str | None = None
    first_value: float = math.nan
    second_value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    remark: str = ""
    gaps: np.ndarray | None = None  # the difference in each resample
    split: str = ""

    def reversed(self) -> "Paired":
        gaps = None if self.gaps is None else -self.gaps
        return Paired(
            self.metric, self.second_value, self.first_value, 0 - self.high, 0 - self.low, self.p, "", gaps, self.split
        )


class _Untestable(Exception):
    pass


def paired_tests(queues: Sequence[Sequence[Contrast]], budget: float = math.inf) -> dict[Contrast, Paired]:
    """The queues take turns at the budget, cheapest first. The cache saves time, and changes no result."""
    costs = {setup: _cost(setup) for setup in {setup for queue in queues for each in queue for setup in each[:2]}}
    turns = sorted(
        ((turn, each) for queue in queues for turn, each in enumerate(queue)),
        key=lambda item: (item[0], costs[item[1].first] + costs[item[1].second]),
    )
    results = {contrast: Paired(remark=NOT_TESTED) for _, contrast in turns}
    batches: dict[tuple[Setup, str | None], list[Setup]] = {}
    chosen: set[Contrast] = set()
    for contrast in results:
        first, second, split = contrast
        repeated = Contrast(second, first, split) in chosen
        cost = 0 if repeated else costs[second] + (0 if (first, split) in batches else costs[first])
        if cost <= budget:
            budget -= cost
            chosen.add(contrast)
            batches.setdefault((first, split), []).append(second)
    for (first, split), others in batches.items():
        contrasts = [Contrast(first, other, split) for other in others]
        known = {contrast: found for contrast in contrasts if (found := _cached(contrast))}
        fresh = [contrast for contrast in contrasts if contrast not in known]
        results |= known | (_tested(fresh) if fresh else {})
    return results


def _cost(setup: Setup) -> int:
    size = 0
    with suppress(OSError):
        size = (setup.runs[0].folder / PREDICTIONS).stat().st_size
    return (size + _BYTES_PER_RUN) * len(setup.runs)


def _tested(contrasts: list[Contrast]) -> dict[Contrast, Paired]:
    """The contrasts share their first side, which is scored once."""
    first, _, split = contrasts[0]

    def scorers(setup: Setup) -> list[Scorer]:
        loaded = [_load(run) for run in setup.runs]
        if not all(name in each.splits and _alike(cases, each.splits[name]) for each in loaded):
            raise _Untestable(_OTHER_CASES)
        return [run_scorer(benchmark, each, name, headline) for each in loaded]

    def observed(side: list[Scorer]) -> float:
        return float(np.mean([scorer.overall()[metric] for scorer in side]))

    try:
        benchmark = installed_benchmark(first.manifest["benchmark"])
        example = _load(first.runs[0])
        name = split or example.headline_split
        cases = example.splits[name]
        if cases.labels is None:
            raise _Untestable(_NO_LABELS)
        headline = run_metrics(benchmark, example, name)[:1]
        sides = {"first": scorers(first)}
        metric = sides["first"][0].metrics[0]
    except (_Untestable, MedbenchError) as error:
        return dict.fromkeys(contrasts, Paired(remark=str(error)))
    results = {}
    for at, contrast in enumerate(contrasts):
        try:
            sides[str(at)] = scorers(contrast.second)
        except (_Untestable, MedbenchError) as error:
            results[contrast] = Paired(remark=str(error))
    resampled: dict[tuple[str, str], np.ndarray] = {}
    table, first_value = comparison_table(sides, cases.patients, resampled=resampled), observed(sides["first"])
    for row in table[table["metric"] == metric].itertuples():
        contrast, gaps = contrasts[int(row.model)], resampled[row.model, metric].astype("<f4")
        results[contrast] = Paired(
            metric, first_value, observed(sides[row.model]), row.low, row.high, row.p, "", gaps, name
        )
        with suppress(MedbenchError):  # a cache that cannot be written only costs time
            figures = [str(float(value)) for value in results[contrast][1:6]]
            files.write_json(
                _cache_file(contrast),
                {
                    "metric": metric,
                    "split": name,
                    "figures": figures,
                    "gaps": base64.b64encode(gaps.tobytes()).decode(),
                },
            )
    return results


def _load(run: StoredRun) -> Predictions:
    if run.vouched("inference", PREDICTIONS) is None:
        raise _Untestable(_ALTERED)
    return Predictions.load(run.folder / PREDICTIONS)


def _alike(ours: Predicted, theirs: Predicted) -> bool:
    return all(np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in ("ids", "patients", "labels"))


def _cached(contrast: Contrast) -> Paired | None:
    for side in (contrast, Contrast(contrast.second, contrast.first, contrast.split)):
        with suppress(KeyError, TypeError, ValueError, MedbenchError):
            record = files.read_json(_cache_file(side))
            first_value, second_value, low, high, p = map(float, record["figures"])
            gaps = np.frombuffer(base64.b64decode(record["gaps"]), "<f4").reshape(RESAMPLES)
            found = Paired(record["metric"], first_value, second_value, low, high, p, "", gaps, record["split"])
            return found if side is contrast else found.reversed()
    return None


def _cache_file(contrast: Contrast) -> Path:
    sides = [
        [(stages["inference"]["files"].get(PREDICTIONS), stages.get("scoring", {}).get("key")) for stages in side]
        for side in ([run.manifest["stages"] for run in setup.runs] for setup in (contrast.first, contrast.second))
    ]
    manifest = contrast.first.manifest
    scoring = code_of("scoring", installed_benchmark(manifest["benchmark"]), get_task(manifest["dataset"]["task"]))
    code = [scoring, code_digest(__name__, stage="scoring")]
    key = files.fingerprint(contrast.first.manifest["benchmark"], sides, contrast.split, code)
    return settings.cache_folder() / "paired" / f"{key[:32]}.json"
