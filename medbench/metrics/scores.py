"""A scorer's metrics as rows of a table, each with its interval."""

from collections.abc import Callable, Iterator, Mapping
from operator import methodcaller

import numpy as np
import pandas as pd

from medbench.errors import listing
from medbench.metrics.intervals import interval
from medbench.metrics.resampling import Sample
from medbench.metrics.scorer import ALL, Scorer

COLUMNS = ["metric", "split", "group", "value", "low", "high", "n"]
RESAMPLES = 1000
FEWEST_PATIENTS = 50


def samples(
    patients: np.ndarray, seed: int, groups: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, Sample, Callable[[Scorer], Scorer]]]:
    """Yield all the cases and then each subgroup: its name, its sample, and what narrows a scorer to it."""
    yield ALL, Sample.of(patients, seed), lambda scorer: scorer
    for column, values in groups.items():
        for value, rows in sorted(pd.Series(values).groupby(values).indices.items()):
            yield f"{column}={value}", Sample.of(patients[rows], seed), methodcaller("subset", rows)


def score_table(
    scorer: Scorer,
    patients: np.ndarray,
    *,
    split: str = "test",
    resamples: int = RESAMPLES,
    seed: int = 0,
    groups: Mapping[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """Overall rows, then per-class rows, then subgroup rows. `attrs["notes"]` says what was left out or is doubtful."""
    rows, notes = [], list(scorer.notes)
    small: dict[str, int] = {}
    for name, sample, narrowed in samples(patients, seed, groups or {}):
        part = narrowed(scorer)
        observed = sample.observed(part)
        replicates = sample.bootstrap(part, resamples)
        jackknife = sample.jackknife(part) if resamples else {}
        lost = np.zeros(resamples, bool)
        for key, value in sorted(observed.items(), key=lambda item: item[0][1] != ALL):
            metric, group = key
            if resamples and not np.isnan(value):
                lost |= np.isnan(replicates[key])
            if name != ALL and group != ALL:
                continue
            label, basis = group if name == ALL else name, part.basis(key)
            count, low, high = sample.size_of(basis), np.nan, np.nan
            if resamples:
                low, high = interval(value, replicates[key], jackknife[key], count, scorer.bounds.get(metric))
            if resamples and 0 < count < FEWEST_PATIENTS:
                small[label] = min(count, small.get(label, count))
            rows.append((metric, split, label, value, low, high, int(basis.counted.sum())))
        if lost.any():
            where = "" if name == ALL else f" of {name}"
            notes.append(f"{lost.sum()} of {resamples} resamples{where} lost a class, which their means leave out.")
    if small:
        counts = listing((f"{label} ({count})" for label, count in small.items()), 10)
        notes.append(f"Small sample: intervals are wide with under {FEWEST_PATIENTS} patients in a class: {counts}.")
    table = pd.DataFrame(rows, columns=COLUMNS)
    table.attrs["notes"] = notes
    return table
