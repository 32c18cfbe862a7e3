"""Score maps against masks: pixel AUC, image AUC, and Dice at a threshold fixed beforehand."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from medbench.metrics.ranking import Ranking
from medbench.metrics.scorer import ALL, Basis, Key, Scorer, StreamedCases, Values, ratio, weighted_mean

METRICS = ("pixel_auc", "auc", "dice")
MOST_DISTINCT_SCORES = 2_000_000
_LEVELS_FOR_RESAMPLING = 1024
_FEWEST_BITS = 6

# One image's positive and negative pixels: their distinct scores, and how many have each.
Histograms = list[tuple[np.ndarray, np.ndarray]]


class Localization(Scorer):
    """`pairs` yields each image's boolean mask and score map, of one shape. It is called again for a plug-in metric."""

    by_case = ("dice", "peak", "has_finding", "exact", "coarse")

    def __init__(
        self, pairs: Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]], metrics: Sequence[str], threshold: float
    ) -> None:
        histograms: list[Histograms] = []
        figures, bits, held = [], 53, 0
        for mask, scores in pairs():
            found = scores > threshold
            figures.append(
                (2 * (mask & found).sum(), mask.sum() + found.sum(), mask.any(), scores.max(initial=-np.inf))
            )
            if "pixel_auc" in metrics:
                histograms.append(
                    [_rounded(np.unique(scores[side], return_counts=True), bits) for side in (mask, ~mask)]
                )
                held += sum(len(levels) for levels, _ in histograms[-1])
            while held > MOST_DISTINCT_SCORES and bits > _FEWEST_BITS:
                bits = min(bits - 2, 16)
                histograms = [[_rounded(side, bits) for side in image] for image in histograms]
                held = sum(len(levels) for image in histograms for levels, _ in image)
        super().__init__(len(figures), metrics)
        self.inputs = lambda: StreamedCases(pairs)
        overlap, size, has_finding, peak = np.array(figures, float).T
        self.dice = ratio(overlap, size)
        self.peak, self.has_finding = peak, has_finding > 0
        if "pixel_auc" in metrics:
            self._rank_pixels(histograms)
        if bits < 53:
            self.notes.append(f"To bound memory, pixel_auc rounds the scores to {bits} significant bits.")
        if "dice" in metrics:
            empty = f" Images that are then empty on both sides are left out: {(size == 0).sum()}."
            self.notes.append(f"dice counts the pixels that score above {threshold:g}.{'' if size.all() else empty}")

    @cached_property
    def images(self) -> Ranking:
        return Ranking(self.has_finding, self.peak)

    def _rank_pixels(self, histograms: list[Histograms]) -> None:
        sides = [side for image in histograms for side in image]
        scores, counts = (np.concatenate(column) for column in zip(*sides, strict=True))
        owners, negative = np.divmod(np.repeat(np.arange(len(sides)), [len(levels) for levels, _ in sides]), 2)
        positive = negative == 0
        self.exact = Ranking(positive, scores, owners, counts, self.cases)
        # Resamples use levels that each hold an equal share of the positives, which moves an AUC by under 0.0005.
        order = np.argsort(scores[positive])
        cumulative = np.cumsum(counts[positive][order])
        shares = np.linspace(0, cumulative[-1], _LEVELS_FOR_RESAMPLING + 1) if len(order) else np.empty(0)
        edges = np.unique(scores[positive][order][np.searchsorted(cumulative, shares)])
        coarse = np.searchsorted(edges, scores, "left") + np.searchsorted(edges, scores, "right")
        self.coarse = Ranking(positive, coarse, owners, counts, self.cases)
        self.width += 6 * _LEVELS_FOR_RESAMPLING

    def evaluate(self, weights: np.ndarray) -> Values:
        measures = {
            "pixel_auc": lambda: (self.exact if len(weights) == 1 else self.coarse).auc(weights),
            "auc": lambda: self.images.auc(weights),
            "dice": lambda: weighted_mean(weights, self.dice),
        }
        return {(metric, ALL): measures[metric]() for metric in self.metrics}

    def basis(self, key: Key) -> Basis:
        if key[0] == "dice":
            return Basis(~np.isnan(self.dice))
        sides = [self.has_finding, ~self.has_finding] if key[0] == "auc" else [self.has_finding]
        return Basis(self.everyone, np.column_stack(sides), terms=1)


def _rounded(histogram: tuple[np.ndarray, np.ndarray], bits: int) -> tuple[np.ndarray, np.ndarray]:
    levels, counts = histogram
    if bits == 53:
        return levels.astype(float), counts
    mantissa, exponent = np.frexp(levels.astype(float))
    merged, position = np.unique(np.ldexp(np.rint(np.ldexp(mantissa, bits)), exponent - bits), return_inverse=True)
    return merged, np.bincount(position, counts, len(merged))
