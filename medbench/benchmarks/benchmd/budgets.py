"""Label budgets: which training examples keep their labels. A smaller budget is always part of a larger one."""

import numpy as np


def budget_rows(flags: np.ndarray, per_class: int | None, *, multilabel: bool, seed: int) -> np.ndarray:
    """Return up to `per_class` rows of each class, or all for None. `flags` is (examples, classes).

    With several labels, each class in turn adds that many positives and that many negatives not yet chosen.
    """
    if per_class is None:
        return np.arange(len(flags))
    order, chosen = np.random.default_rng([seed, 3]).permutation(len(flags)), np.zeros(len(flags), bool)
    for positive in flags.T:
        for wanted in (positive, ~positive) if multilabel else (positive,):
            chosen[order[(wanted & ~chosen)[order]][:per_class]] = True
    return np.flatnonzero(chosen)
