"""Hit rate and precision in the top K. Query i's own candidate is candidate i."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy import special

from medbench.errors import MedbenchError
from medbench.metrics.scorer import ALL, CaseMeans, Cases, Key

CUTOFFS = (1, 5, 10)
METRIC = re.compile(r"(?P<exact>exact_)?(?P<kind>hit|precision)@(?P<k>[1-9]\d{0,8})")
NUMBERS_PER_BLOCK = 2_000_000


def _cases(similarity: np.ndarray, labels: np.ndarray | None) -> Cases:
    groups = np.arange(similarity.shape[1]) if labels is None else labels
    return Cases(groups[: len(similarity), None] == groups, similarity)


class Retrieval(CaseMeans):
    """`blocks` yields the similarity matrix a few rows at a time. Candidates with equal `labels` match each other.

    Ties take their expected value under a random order, so that equal similarities score exactly chance.
    """

    by_case = CaseMeans.by_case

    def __init__(
        self, blocks: Callable[[], Iterable[np.ndarray]], labels: np.ndarray | None, metrics: Sequence[str]
    ) -> None:
        parsed = {metric: match for metric in metrics if (match := METRIC.fullmatch(metric))}
        deepest = max((int(match["k"]) for match in parsed.values()), default=1)
        parts: dict[Key, list[np.ndarray]] = {(metric, ALL): [] for metric in metrics}
        start = 0
        for block in blocks():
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
        self.inputs = lambda: _cases(np.vstack(list(blocks())), labels)


class Chance(CaseMeans):
    """What a random order of the pool scores, on average."""

    def __init__(self, pool: int, labels: np.ndarray | None, metrics: Sequence[str]) -> None:
        none, alone = np.zeros(pool, int), np.ones(pool, int)
        values = {}
        for metric, match in ((metric, match) for metric in metrics if (match := METRIC.fullmatch(metric))):
            right = alone if match["exact"] or labels is None else np.bincount(labels)[labels]
            values[metric, ALL] = _expected(match["kind"], int(match["k"]), none, none, pool * alone, right)
        super().__init__(values, pool)
        self.inputs = lambda: _cases(np.zeros((pool, pool)), labels)


def usual_metrics(pool: int, *, labelled: bool) -> list[str]:
    forms = ("", "exact_") if labelled else ("exact_",)
    return [f"{form}{kind}@{k}" for form in forms for kind in ("hit", "precision") for k in CUTOFFS if k <= pool]


def cosines(queries: np.ndarray, candidates: np.ndarray, source: str) -> Iterator[np.ndarray]:
    """The similarity matrix, a few rows at a time."""

    def directions(vectors: np.ndarray, name: str, start: int = 0) -> np.ndarray:
        vectors = vectors.astype(float)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        if (wrong := ~np.isfinite(lengths) | (lengths == 0)).any():
            raise MedbenchError(
                f"{source}, row {start + wrong.argmax()} of {name}: the embedding is zero, NaN or infinite. "
                "Compute it again."
            )
        vectors /= lengths[:, None]
        return vectors

    pool, step = directions(candidates, "candidates"), max(1, NUMBERS_PER_BLOCK // len(candidates))
    for start in range(0, len(queries), step):
        # Rounded, so that identical candidates tie wherever they stand in the product.
        yield (directions(queries[start : start + step], "queries", start) @ pool.T).round(12)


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
