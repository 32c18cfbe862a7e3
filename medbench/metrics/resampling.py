"""The bootstrap over patients, with resamples expressed as case weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from medbench.metrics.scorer import Basis, Scorer, Values

TAIL = 0.025
_NUMBERS_PER_BLOCK = 1_000_000
_FEWEST_PER_BLOCK = 16
_COUNTS_IN_CACHE = 16_000
_MOST_JACKKNIFE_GROUPS = 100


@dataclass(frozen=True)
class Sample:
    """The cases being scored. `patient_of` numbers each one's patient from 0."""

    patient_of: np.ndarray
    seed: int

    @classmethod
    def of(cls, patients: np.ndarray, seed: int) -> "Sample":
        # Numbered by first appearance, so that the draws do not depend on how the ids are spelt.
        return cls(pd.factorize(patients)[0], seed)

    @property
    def patients(self) -> int:
        return int(self.patient_of.max()) + 1

    def patients_among(self, cases: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.patient_of[cases])))

    def size_of(self, basis: Basis) -> int:
        """Return n such that one more patient could move the score by about 1/n of its range."""
        patients = self.patients_among(basis.counted)
        if basis.strata is None or not (
            sizes := [size for each in basis.strata.T if (size := self.patients_among(each))]
        ):
            return patients if basis.strata is None else 0
        return min((basis.terms or len(sizes)) * min(sizes), self.patients)

    def observed(self, scorer: Scorer) -> dict[tuple[str, str], float]:
        return {key: float(value[0]) for key, value in scorer.evaluate(np.ones((1, scorer.cases))).items()}

    def bootstrap(self, scorer: Scorer, resamples: int) -> Values:
        """Every scorer gets the same draws from the same sample, which is what pairs a comparison."""
        rng, count = np.random.default_rng(self.seed), self.patients

        def draw(rows: np.ndarray) -> np.ndarray:
            drawn = rng.integers(count, size=(len(rows), count), dtype=np.int32)
            # A few rows at a time and in 32 bits, so that the counts stay in the processor's cache.
            for part in np.array_split(drawn, min(len(rows), 1 + drawn.size // _COUNTS_IN_CACHE)):
                places = part + count * np.arange(len(part))[:, None] if len(part) > 1 else part
                part[:] = np.bincount(places.ravel(), minlength=part.size).reshape(part.shape)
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
            # Stored case by case, as the sparse products read them.
            counts = np.ascontiguousarray(counts_of(rows).T, np.int32)
            blocks.append(scorer.evaluate(counts.take(self.patient_of, axis=0).T))
        return {key: np.concatenate([block[key] for block in blocks]) for key in (blocks[0] if blocks else ())}
