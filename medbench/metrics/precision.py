"""Average precision of detections that have been matched once, under any weighting of their images."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from medbench.metrics.scorer import Cases, ratio

COCO_RECALLS = np.linspace(0, 1, 101)
VOC_2007_RECALLS = np.arange(11) / 10


class Matches:
    """One class at one overlap threshold: each detection's image and outcome, and each image's number of objects."""

    def __init__(self, images: np.ndarray, scores: np.ndarray, hit: np.ndarray, objects: np.ndarray) -> None:
        order = np.argsort(-scores, kind="stable")
        self.images, self.hit = images, hit = images[order], hit[order]
        self.objects, self.hit_images = objects.astype(float), images[hit]
        # Precision peaks only at hits, so false alarms are just counted between one hit and the next.
        gaps = np.cumsum(hit)[~hit]
        shape = (len(self.hit_images) + 1, len(objects))
        self.alarms = sparse.csr_array((np.ones(len(gaps)), (gaps, images[~hit])), shape)[:-1]

    def subset(self, rows: np.ndarray) -> "Matches":
        """Return the matches in these images."""
        place = np.full(len(self.objects), -1)
        place[rows] = np.arange(len(rows))
        kept = np.flatnonzero(place[self.images] >= 0)
        return Matches(place[self.images[kept]], -kept, self.hit[kept], self.objects[rows])

    def average_precision(self, weights: np.ndarray, recalls: np.ndarray | None) -> np.ndarray:
        """The mean interpolated precision at `recalls` or, with None, the exact area under it."""
        objects = weights @ self.objects
        if not len(self.hit_images):
            return ratio(np.zeros(len(weights)), objects)
        hits = weights.T.take(self.hit_images, axis=0)
        found = np.cumsum(hits, axis=0)
        seen = np.cumsum(self.alarms @ weights.T, axis=0)
        seen += found
        precision = np.divide(found, np.maximum(seen, 1, out=seen), out=seen)
        envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
        if recalls is None:
            return ratio(np.einsum("hr,hr->r", hits, envelope), objects)
        # The fewest hits that reach each recall, by the same floating-point comparison as the COCO scorer's.
        total = np.maximum(objects, 1)[:, None]
        needed = np.rint(recalls * total)
        needed += needed / total < recalls
        offsets = np.arange(len(weights))[:, None]
        stride = total.max() + 1
        first = np.searchsorted((found.T + offsets * stride).ravel(), needed + offsets * stride) - offsets * len(hits)
        reached = np.where(first < len(hits), envelope[np.minimum(first, len(hits) - 1), offsets], 0)
        return np.where(objects > 0, reached.mean(axis=1), np.nan)


def object_cases(truth: pd.DataFrame, pred: pd.DataFrame, images: int, classes: Sequence[str]) -> Cases:
    """Return a table of true objects and a table of predicted ones for each image."""

    def by_image(table: pd.DataFrame) -> list[pd.DataFrame]:
        rows = table.groupby("image").indices
        return [table.iloc[rows.get(image, [])].reset_index(drop=True) for image in range(images)]

    true = truth.drop(columns="score", errors="ignore")
    return Cases(by_image(true), by_image(pred.drop(columns=["crowd", "difficult"], errors="ignore")), classes)


def match_greedily(overlaps: np.ndarray, threshold: float, ignored: np.ndarray, *, second_choice: bool) -> np.ndarray:
    """1 for a hit, 0 for a false alarm and -1 for neither, for detections (rows) in order of falling score.

    With `second_choice` a detection takes the best object that is still free, as in COCO. Without, as in VOC, it is a
    false alarm if its best object is taken.
    """
    outcomes, taken = np.zeros(len(overlaps), int), np.zeros(overlaps.shape[1], bool)
    for row in np.flatnonzero((overlaps >= threshold).any(axis=1)):
        options = np.where(taken, 0, overlaps[row]) if second_choice else overlaps[row]
        best = options.argmax()
        if ignored[best]:
            outcomes[row] = -1
        elif options[best] >= threshold and not taken[best]:
            outcomes[row] = taken[best] = 1
    return outcomes
