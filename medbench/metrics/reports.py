"""BLEU, ROUGE-L and METEOR as the COCO caption scorers define them, on text split at white space."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from medbench.metrics import meteor
from medbench.metrics.scorer import ALL, CaseMeans, Cases, Values, ratio

BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")
METRICS = (*BLEU, "rouge_l", "meteor", "meteor_exact")
_ROUGE_BETA = 1.2
Tokens = list[str]


class Reports(CaseMeans):
    """BLEU and METEOR are corpus scores, so each case keeps its counts and a resample sums them."""

    by_case = ("values", "bleu_counts", "meteor_counts")

    def __init__(self, references: Sequence[Sequence[str]], reports: Sequence[str], metrics: Sequence[str]) -> None:
        cases = [
            ([text.split() for text in texts], report.split())
            for texts, report in zip(references, reports, strict=True)
        ]
        measures = {"rouge_l": rouge_l, "meteor_exact": meteor_exact}
        means = {
            (metric, ALL): np.array([measure(*case) for case in cases])
            for metric, measure in measures.items()
            if metric in metrics
        }
        super().__init__(means, len(cases))
        self.metrics, self.inputs = list(metrics), lambda: Cases(list(map(list, references)), list(reports))
        if set(BLEU) & set(metrics):
            self.bleu_counts = np.array([_bleu_counts(*case) for case in cases], float)
        if "meteor" in metrics:
            self.meteor_counts = meteor.alignment_counts(references, reports)
        if "meteor_exact" in metrics:
            self.notes.append(f"meteor_exact is not comparable with published METEOR. {meteor.REMEDY}.")
        if empty := sum(not report for _, report in cases):
            self.notes.append(f"Empty reports match nothing, and count: {empty}.")

    def evaluate(self, weights: np.ndarray) -> Values:
        values = super().evaluate(weights)
        if set(BLEU) & set(self.metrics):
            values |= {
                (metric, ALL): column for metric, column in zip(BLEU, _bleu(weights @ self.bleu_counts).T, strict=True)
            }
        if "meteor" in self.metrics:
            values["meteor", ALL] = meteor.corpus_score(weights @ self.meteor_counts)
        return {(metric, ALL): values[metric, ALL] for metric in self.metrics}


def _bleu_counts(references: list[Tokens], report: Tokens) -> list[int]:
    """Clipped matches of 1 to 4 words, how many such runs there are, and the closest reference's length."""

    def runs(words: Tokens, n: int) -> Counter[tuple[str, ...]]:
        return Counter(zip(*(words[start:] for start in range(n)), strict=False))

    matches = []
    for n in range(1, 5):
        allowed: Counter[tuple[str, ...]] = Counter()
        for reference in references:
            allowed |= runs(reference, n)
        matches.append((runs(report, n) & allowed).total())
    closest = min((abs(len(reference) - len(report)), len(reference)) for reference in references)[1]
    return [*matches, *(max(0, len(report) - n) for n in range(4)), closest]


def _bleu(sums: np.ndarray) -> np.ndarray:
    """Papineni et al. (2002), with the COCO scorer's guards against 0/0."""
    precision = (sums[:, :4] + 1e-15) / (sums[:, 4:8] + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - ratio(sums[:, 8:] + 1e-9, sums[:, 4:5] + 1e-15)))
    return np.cumprod(precision, axis=1) ** (1 / np.arange(1, 5)) * brevity


def rouge_l(references: list[Tokens], report: Tokens) -> float:
    """The F-measure of the longest common subsequence (Lin, 2004), at the best precision and the best recall."""
    common = [_longest_common_subsequence(reference, report) for reference in references]
    if not max(common):
        return 0.0
    precision = max(common) / len(report)
    recall = max(length / len(reference) for length, reference in zip(common, references, strict=True))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _longest_common_subsequence(first: Tokens, second: Tokens) -> int:
    """With a row of the usual table held in one integer's bits (Hyyrö, 2004)."""
    places: dict[str, int] = defaultdict(int)
    for position, word in enumerate(first):
        places[word] |= 1 << position
    row = full = (1 << len(first)) - 1
    for word in second:
        matched = row & places[word]
        row = ((row + matched) | (row - matched)) & full
    return len(first) - row.bit_count()


def meteor_exact(references: list[Tokens], report: Tokens) -> float:
    """Banerjee and Lavie's (2005) formula at the best reference, pairing identical words from left to right."""
    scores = []
    for reference in references:
        places = defaultdict(list)
        for position in reversed(range(len(reference))):
            places[reference[position].lower()].append(position)
        pairs = {(at, places[word.lower()].pop()) for at, word in enumerate(report) if places[word.lower()]}
        if pairs:
            chunks = sum((ours - 1, theirs - 1) not in pairs for ours, theirs in pairs)
            scores.append(
                len(pairs) / (0.9 * len(reference) + 0.1 * len(report)) * (1 - 0.5 * (chunks / len(pairs)) ** 3)
            )
    return max(scores, default=0.0)
