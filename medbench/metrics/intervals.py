"""The 95% interval of any metric: the bootstrap's, widened for a kind of case that the sample happens to lack.

A bootstrap knows only the cases that it was given. If one patient in fifty is missed entirely, a sample of twenty
usually has none, and its bootstrap is confidently wrong. So each limit also allows for part of a pseudo-case at the
metric's bound on that side, with the weight that a Dirichlet posterior would give it (Rubin, 1981).
"""

import math

import numpy as np
from scipy import special

from medbench.metrics.resampling import TAIL

_BEYOND_THE_FURTHEST = 2.5  # with no bound, the pseudo-case lies this many times as far out as any case does


def interval(
    value: float, replicates: np.ndarray, jackknife: np.ndarray, patients: int, bounds: tuple[float, float] | None
) -> tuple[float, float]:
    """Return the limits. `patients` is `Sample.size_of`'s, and `bounds` are the metric's, if they were declared."""
    if np.isnan(plain := bca_interval(value, replicates, jackknife, patients)).any():
        return np.nan, np.nan
    bounds = bounds or ((0, 1) if 0 <= value <= 1 else (-math.inf, math.inf))
    # Leaving out a patient moves the score by 1/n of that patient's distance from it.
    furthest = np.nanmax(np.abs(jackknife - value)) * (patients - 1)
    unbounded = _BEYOND_THE_FURTHEST * furthest if furthest > 1e-12 else abs(value) or 1.0
    rooms = [abs(bound - value) if math.isfinite(bound) else unbounded for bound in bounds]
    # Half a case, and up to a whole one as the cases spread to both bounds. A share then gets about Clopper and
    # Pearson's interval, whose coverage has no dips.
    widest = rooms[0] * rooms[1]
    weight = (1 + (min(1, patients * np.nanvar(replicates) / widest) if widest > 1e-24 else 1)) / 2
    usual, most = weight / (patients + weight), special.betaincinv(weight, patients, 1 - TAIL)
    # The two sources of doubt add as independent errors do.
    below, above = (
        usual * room + math.hypot(limit - value, (most - usual) * room)
        for limit, room in zip(plain, rooms, strict=True)
    )
    return float(min(value, max(value - below, bounds[0]))), float(max(value, min(value + above, bounds[1])))


def bca_interval(value: float, replicates: np.ndarray, jackknife: np.ndarray, patients: int) -> tuple[float, float]:
    """Return the bias-corrected and accelerated limits (Efron, 1987).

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
    return min(low, value), max(high, value)
