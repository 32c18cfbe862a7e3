"""Beam search with no length penalty, for a batch of cases at once."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from medbench.data.report_text import BOUNDARY

# Given the step's number, the row that each row continues and the id that it adds, the logits (rows, ids) of the next.
# A case has `beam` rows, one after another.
Advance = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


def beam_search(advance: Advance, cases: int, beam: int, length: int) -> np.ndarray:
    """Return each case's likeliest sequence (cases, length), padded with the boundary.

    Each step keeps the `beam` likeliest continuations. Those that end are set aside, as all are at the last step.
    """
    each_case, rows = np.arange(cases), np.arange(cases * beam)
    scores = np.full((cases, beam), -np.inf)
    scores[:, 0] = 0
    written = np.full((cases * beam, length), BOUNDARY, np.int32)
    best, best_scores = written[:cases].copy(), np.full(cases, -np.inf)
    parents, words = rows, written[:, 0].copy()
    for step in range(length):
        probabilities = log_softmax(advance(step, parents, words).astype(float), axis=1)
        candidates = (scores.reshape(-1, 1) + probabilities).reshape(cases, -1)
        chosen = np.argsort(-candidates, axis=1, kind="stable")[:, :beam]
        scores = np.take_along_axis(candidates, chosen, 1)
        parents = (beam * each_case[:, None] + chosen // probabilities.shape[1]).ravel()
        words = (chosen % probabilities.shape[1]).astype(np.int32).ravel()
        written = written[parents]
        written[:, step] = words

        ends = (words == BOUNDARY).reshape(cases, beam) | (step == length - 1)
        ended = np.where(ends, scores, -np.inf)
        better = ended.max(1) > best_scores
        best[better] = written[beam * each_case + ended.argmax(1)][better]
        best_scores = np.maximum(best_scores, ended.max(1))
        scores[ends] = -np.inf
        # A score can only fall, so nothing that is still open could win.
        if (best_scores >= scores.max(1)).all():
            break
    return best
