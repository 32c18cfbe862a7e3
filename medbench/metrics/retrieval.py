"""Hit rate and precision in the top K. Query i's own candidate is candidate i."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

from medbench.metrics.scorer import ALL, Basis, CaseMeans, Key

CUTOFFS = (1, 5, 10)
METRIC = re.compile(r"(?P<exact>exact_)?(?P<kind>hit|precision)@(?P<k>[1-9]\d{0,8})")


class Retrieval(CaseMeans):
    """`blocks` yields the similarity matrix a few rows at a time. Candidates with equal `labels` match each other.

    Ties take their expected value under a random order, so that equal similarities score exactly chance.
    """

    def __init__(self, blocks: Iterable[np.ndarray], labels: np.ndarray | None, metrics: Sequence[str]) -> None:
        parsed = {metric: match for metric in metrics if (match := METRIC.fullmatch(metric))}
        deepest = max(int(match["k"]) for match in parsed.values())
        parts: dict[Key, list[np.ndarray]] = {(metric, ALL): [] for metric in metrics}
        start = 0
        for block in blocks:
            own = np.arange(start, start := start + len(block))
            top = -np.sort(-np.partition(block, -deepest, axis=1)[:, -deepest:], axis=1)
            # Only candidates that reach the deepest cut-off, ties included, can count.
            rows, columns = np.nonzero(block >= top[:, -1:])
            similarity = block[rows, columns]
            for metric, match in parsed.items():
                k = int(match["k"])
                right = (
                    columns == own[rows] if match["exact"] or labels is None else labels[columns] == labels[own[rows]]
                )
                above, tied = similarity > top[rows, k - 1], similarity == top[rows, k - 1]
                counts = [
                    np.bincount(rows[flags], minlength=len(block))
                    for flags in (above, above & right, tied, tied & right)
                ]
                parts[metric, ALL].append(_expected(match["kind"], k, *counts))
        super().__init__({key: np.concatenate(values) for key, values in parts.items()}, start)

    def basis(self, key: Key) -> Basis:
        return Basis(self.everyone, self.everyone if "hit" in key[0] else None)


def _expected(kind: str, k: int, *counts: np.ndarray) -> np.ndarray:
    above, right_above, tied, right_tied = counts
    places, wrong = k - above, tied - right_tied
    if kind == "precision":
        return (right_above + places * right_tied / tied) / k
    # The chance that every remaining place goes to a wrong candidate.
    miss = np.exp(_log_arrangements(np.maximum(wrong, places), places) - _log_arrangements(tied, places))
    return np.where((right_above > 0) | (wrong < places), 1.0, 1 - miss)


def _log_arrangements(items: np.ndarray, places: np.ndarray) -> np.ndarray:
    return special.gammaln(items + 1) - special.gammaln(items - places + 1)
