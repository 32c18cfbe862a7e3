"""The bootstrap over patients, with resamples expressed as case weights, and its intervals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from medbench.metrics.scorer import Scorer, Values

TAIL = 0.025
_NUMBERS_PER_BLOCK = 1_000_000
_FEWEST_PER_BLOCK = 16
_MOST_JACKKNIFE_GROUPS = 100


@dataclass(frozen=True)
class Sample:
    """The cases being scored. `patient_of` numbers each one's patient from 0, and is -1 outside the sample."""

    patient_of: np.ndarray
    seed: int

    @classmethod
    def of(cls, patients: np.ndarray, seed: int, members: np.ndarray | None = None) -> "Sample":
        inside = np.ones(len(patients), bool) if members is None else members
        patient_of = np.full(len(patients), -1)
        # Numbered by first appearance, so that the draws do not depend on how the ids are spelt.
        patient_of[inside] = pd.factorize(patients[inside])[0]
        return cls(patient_of, seed)

    @property
    def members(self) -> np.ndarray:
        return self.patient_of >= 0

    @property
    def patients(self) -> int:
        return int(self.patient_of.max()) + 1

    def patients_among(self, cases: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.patient_of[cases & self.members])))

    def observed(self, scorer: Scorer) -> dict[tuple[str, str], float]:
        return {key: float(value[0]) for key, value in scorer.evaluate(self.members[None].astype(float)).items()}

    def bootstrap(self, scorer: Scorer, resamples: int) -> Values:
        """Every scorer gets the same draws from the same sample, which is what pairs a comparison."""
        rng, count = np.random.default_rng(self.seed), self.patients

        def draw(rows: np.ndarray) -> np.ndarray:
            drawn = rng.integers(count, size=(len(rows), count), dtype=np.int32)
            # Row by row and in 32 bits, so that the counts stay in the processor's cache.
            for row in drawn:
                row[:] = np.bincount(row, minlength=count)
            return drawn

        return self._evaluate(scorer, resamples, draw)

    def jackknife(self, scorer: Scorer) -> Values:
        """With each patient left out in turn or, in a large sample, each of a hundred random groups of them."""
        groups = min(self.patients, _MOST_JACKKNIFE_GROUPS)
        group_of = np.random.default_rng(self.seed).permutation(self.patients) % groups
        return self._evaluate(scorer, groups, lambda rows: group_of != rows[:, None])

    def _evaluate(self, scorer: Scorer, total: int, counts_of: Callable[[np.ndarray], np.ndarray]) -> Values:
        """`counts_of` gives how often each patient appears in each of a block of rows."""
        size, blocks = max(_FEWEST_PER_BLOCK, _NUMBERS_PER_BLOCK // scorer.width), []
        for start in range(0, total, size):
            rows = np.arange(start, min(start + size, total))
            # Stored case by case, as the sparse products read them. The spare last row serves cases outside the sample.
            counts = np.zeros((self.patients + 1, len(rows)), np.int32)
            counts[:-1] = counts_of(rows).T
            blocks.append(scorer.evaluate(counts.take(self.patient_of, axis=0).T))
        return {key: np.concatenate([block[key] for block in blocks]) for key in (blocks[0] if blocks else ())}


def bca_interval(value: float, replicates: np.ndarray, jackknife: np.ndarray, patients: int) -> tuple[float, float]:
    """The bias-corrected and accelerated 95% interval (Efron, 1987), over the resamples that have a value.

    Student's t stands in for the normal quantile, as a small sample's bootstrap is too narrow (Hesterberg, 2015).
    """
    replicates, jackknife = replicates[~np.isnan(replicates)], jackknife[~np.isnan(jackknife)]
    if np.isnan(value) or patients < 2 or len(replicates) < 2 or not len(jackknife):
        return np.nan, np.nan
    tied = np.abs(replicates - value) < 1e-12
    below = (((replicates < value) & ~tied).sum() + tied.sum() / 2) / len(replicates)
    bias = special.ndtri(np.clip(below, TAIL, 1 - TAIL))
    influence = jackknife.mean() - jackknife
    spread = (influence**2).sum()
    acceleration = (influence**3).sum() / (6 * spread**1.5) if spread > 1e-24 else 0.0
    reach = special.stdtrit(patients - 1, 1 - TAIL) * np.sqrt(patients / (patients - 1))
    ends = bias + np.array([-reach, reach])
    low, high = np.quantile(replicates, special.ndtr(bias + ends / np.maximum(1 - acceleration * ends, 1e-3)))
    return float(min(low, value)), float(max(high, value))


def share_interval(value: float, replicates: np.ndarray, patients: int) -> tuple[float, float]:
    """Wilson's interval for a share of successes, at the number of independent trials that the bootstrap implies."""
    variance = np.nanvar(replicates)
    trials = value * (1 - value) / variance if variance > 1e-24 else patients
    reach = special.stdtrit(patients - 1, 1 - TAIL) ** 2 / trials
    centre, half = value + reach / 2, np.sqrt(reach * value * (1 - value) + reach**2 / 4)
    low, high = (centre - half) / (1 + reach), (centre + half) / (1 + reach)
    return float(np.clip(low, 0, value)), float(np.clip(high, value, 1))
