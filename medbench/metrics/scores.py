"""A scorer's metrics as rows of a table, each with its interval."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from medbench.errors import listing
from medbench.metrics.intervals import interval
from medbench.metrics.resampling import Sample
from medbench.metrics.scorer import ALL, Scorer

COLUMNS = ["metric", "split", "group", "value", "low", "high", "n"]
RESAMPLES = 1000
FEWEST_PATIENTS = 50


def samples(patients: np.ndarray, seed: int, groups: Mapping[str, np.ndarray]) -> Iterator[tuple[str, Sample]]:
    """All the cases, then each subgroup, which is resampled by itself."""
    yield ALL, Sample.of(patients, seed)
    for column, values in groups.items():
        for value in np.unique(values):
            yield f"{column}={value}", Sample.of(patients, seed, values == value)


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
    for name, sample in samples(patients, seed, groups or {}):
        observed = sample.observed(scorer)
        replicates = sample.bootstrap(scorer, resamples)
        jackknife = sample.jackknife(scorer) if resamples else {}
        lost = np.zeros(resamples, bool)
        for key, value in sorted(observed.items(), key=lambda item: item[0][1] != ALL):
            (metric, group), basis = key, scorer.basis(key)
            if resamples and not np.isnan(value):
                lost |= np.isnan(replicates[key])
            if name != ALL and group != ALL:
                continue
            label = group if name == ALL else name
            count, low, high = sample.size_of(basis), np.nan, np.nan
            if resamples:
                low, high = interval(value, replicates[key], jackknife[key], count, scorer.bounds.get(metric))
            if resamples and 0 < count < FEWEST_PATIENTS:
                small[label] = min(count, small.get(label, count))
            rows.append((metric, split, label, value, low, high, int((basis.counted & sample.members).sum())))
        if lost.any():
            where = "" if name == ALL else f" of {name}"
            notes.append(f"{lost.sum()} of {resamples} resamples{where} lost a class, which their means leave out.")
    if small:
        counts = listing((f"{label} ({count})" for label, count in small.items()), 10)
        notes.append(f"Small sample: intervals are wide with under {FEWEST_PATIENTS} patients in a class: {counts}.")
    table = pd.DataFrame(rows, columns=COLUMNS)
    table.attrs["notes"] = notes
    return table
