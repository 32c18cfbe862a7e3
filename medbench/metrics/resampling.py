"""The bootstrap, with resamples expressed as case weights."""

from collections.abc import Iterator

import numpy as np

LEVEL = 0.95
_WEIGHTS_PER_BLOCK = 1_000_000


def bootstrap_weights(patients: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of resamples, shaped (resamples, cases), in which a patient's cases are drawn together."""
    _, owner = np.unique(patients, return_inverse=True)
    count = int(owner.max()) + 1
    rng = np.random.default_rng(seed)
    block = max(1, _WEIGHTS_PER_BLOCK // len(owner))
    for start in range(0, resamples, block):
        draws = rng.integers(count, size=(min(block, resamples - start), count))
        yield np.stack([np.bincount(draw, minlength=count) for draw in draws]).take(owner, axis=1).astype(float)


def percentile_interval(replicates: np.ndarray) -> tuple[float, float]:
    """The central 95% of the resamples in which the metric was defined."""
    defined = replicates[~np.isnan(replicates)]
    if not len(defined):
        return np.nan, np.nan
    low, high = np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)
