"""Paired comparison of models that were scored on the same cases."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from medbench.metrics.ranking import delong
from medbench.metrics.resampling import TAIL, Sample
from medbench.metrics.scorer import ALL, Key, Scorer
from medbench.metrics.scores import FEWEST_PATIENTS, RESAMPLES, samples

COLUMNS = ["model", "against", "metric", "split", "group", "value", "low", "high", "n", "p", "p_holm", "p_delong"]


class _Side:
    """One model's seeds on one sample: each metric observed (seeds,) and resampled (seeds, resamples)."""

    def __init__(self, seeds: Sequence[Scorer], sample: Sample, resamples: int) -> None:
        observed = [sample.observed(scorer) for scorer in seeds]
        replicates = [sample.bootstrap(scorer, resamples) for scorer in seeds]
        keys = [key for key in observed[0] if key[1] == ALL and all(key in other for other in observed)]
        self.observed = {key: np.array([values[key] for values in observed]) for key in keys}
        self.replicates = {key: np.array([values[key] for values in replicates]) for key in keys}

    def seed_variance(self, key: Key) -> tuple[float, int]:
        """The variance that the choice of seeds adds to their mean, and its degrees of freedom."""
        observed = self.observed[key]
        shifts = self.replicates[key] - observed[:, None]
        shifts = shifts[:, ~np.isnan(shifts).any(axis=0)]
        if len(observed) < 2 or not shifts.size:
            return 0.0, 1
        # Part of the seeds' spread is the luck of these cases, which the bootstrap already counts.
        from_cases = shifts.var(axis=0, ddof=1).mean()
        return max(0.0, observed.var(ddof=1) - from_cases) / len(observed), len(observed) - 1


def comparison_table(
    models: Mapping[str, Sequence[Scorer]],
    patients: np.ndarray,
    *,
    split: str = "test",
    resamples: int = RESAMPLES,
    seed: int = 0,
    groups: Mapping[str, np.ndarray] | None = None,
    all_pairs: bool = False,
    resampled: dict[tuple[str, str], np.ndarray] | None = None,
) -> pd.DataFrame:
    """`value` is a model's mean over its seeds, less the first model's or, with `all_pairs`, each earlier one's.

    `resampled` is filled with that difference in each resample of all the cases, by model and metric.
    """
    names = list(models)
    pairs = list(combinations(names, 2)) if all_pairs else [(names[0], name) for name in names[1:]]
    rows, fewest = [], len(patients)
    for group, sample, narrowed in samples(patients, seed, groups or {}):
        parts = {name: list(map(narrowed, seeds)) for name, seeds in models.items()}
        sides = {name: _Side(seeds, sample, resamples) for name, seeds in parts.items()}
        for first, second in pairs:
            for key in (key for key in sides[first].observed if key in sides[second].observed):
                basis = parts[first][0].basis(key)
                count = sample.size_of(basis)
                fewest = min(fewest, count)
                paired = sides[second].replicates[key].mean(axis=0) - sides[first].replicates[key].mean(axis=0)
                bounds = models[first][0].bounds.get(key[0], (0, 1))
                value, low, high, p = _difference(sides[first], sides[second], key, paired, count, bounds)
                if resampled is not None and group == ALL:
                    resampled[second, key[0]] = paired
                exact = _delong([*parts[first], *parts[second]], sample) if key[0] == "auc" else np.nan
                n = int(basis.counted.sum())
                rows.append((second, first, key[0], split, group, value, low, high, n, p, np.nan, exact))
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["p_holm"] = table.groupby(["metric", "group"])["p"].transform(holm)
    small = f"Small sample: some rows rest on {fewest} patients, and tests on under {FEWEST_PATIENTS} are rough."
    table.attrs["notes"] = [small] if fewest < FEWEST_PATIENTS else []
    return table


def _difference(
    first: _Side, second: _Side, key: Key, paired: np.ndarray, patients: int, bounds: tuple[float, float]
) -> tuple[float, float, float, float]:
    """A t test on the bootstrap's standard error, with Welch's degrees of freedom where seeds add to it."""
    value = float(second.observed[key].mean() - first.observed[key].mean())
    paired = paired[~np.isnan(paired)]
    if np.isnan(value) or patients < 2 or len(paired) < 2:
        return value, np.nan, np.nan, np.nan
    # A bootstrap's variance falls short by a factor of (n - 1) / n.
    parts = [
        (paired.var(ddof=1) * patients / (patients - 1), patients - 1),
        first.seed_variance(key),
        second.seed_variance(key),
    ]
    variance = sum(part for part, _ in parts)
    if variance < 1e-24:
        # Every patient moved alike, which a sign test can judge. A share of others might move the other way.
        unseen, moved, span = 1 - TAIL ** (1 / patients), abs(value) >= 1e-12, bounds[1] - bounds[0]
        reach = unseen * (2 * abs(value) if moved else span if np.isfinite(span) else abs(first.observed[key][0]) or 1)
        return value, value - reach, value + reach, 0.5 ** (patients - 1) if moved else 1.0
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    reach = float(special.stdtrit(freedom, 1 - TAIL) * np.sqrt(variance))
    return value, value - reach, value + reach, float(2 * special.stdtr(freedom, -abs(value) / np.sqrt(variance)))


def _delong(scorers: Sequence[Scorer], sample: Sample) -> float:
    binary = [scorer.binary for scorer in scorers if scorer.binary]
    if len(binary) != 2:
        return np.nan
    (truth, first), (_, second) = binary
    return delong(truth, first, second, sample.patient_of)


def holm(p_values: Sequence[float], family: int = 0) -> np.ndarray:
    """Apply Holm's (1979) step-down correction to the p-values that are defined.

    A `family` may hold further tests, which were not made and so count as p = 1.
    """
    p = np.asarray(p_values, float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * ((family or len(order)) - np.arange(len(order)))))
    return adjusted
