"""How well predicted boxes lie on the true ones, whatever their classes, as evidence of how they were written."""

import numpy as np
import pandas as pd

Reading = tuple[np.ndarray, np.ndarray]  # the true and the predicted boxes, as x, y, width and height
HIT, CLOSE = 0.5, 0.6  # IoU
_GAIN = 0.1
_MOST_PAIRS, _MOST_PER_IMAGE = 100_000, 100


class Overlaps:
    """Compares each true box with the top-scoring predictions of its image, in a sample of the images."""

    def __init__(self, true_image: np.ndarray, pred_image: np.ndarray, scores: np.ndarray) -> None:
        true_rows, pred_rows = (pd.Series(image).groupby(image).indices for image in (true_image, pred_image))
        groups, count = [], 0
        for image in np.random.default_rng(0).permutation(sorted(true_rows.keys() & pred_rows.keys())):
            ours, theirs = true_rows[image][:_MOST_PER_IMAGE], pred_rows[image]
            groups.append((ours, theirs[np.argsort(-scores[theirs], kind="stable")[: 3 * len(true_rows[image])]]))
            if (count := count + len(ours) * len(groups[-1][1])) > _MOST_PAIRS:
                break
        self.possible = sum(min(map(len, group)) for group in groups)
        self.pairs = _every_pair(groups)
        # Each image's predictions against the next one's truth show what a reading gains by chance.
        self.strangers = _every_pair([(ours, groups[at - 1][1]) for at, (ours, _) in enumerate(groups)])

    def fit(self, reading: Reading) -> float:
        return float(_best(reading, self.pairs).sum())

    def favour(self, new: Reading, old: Reading, hit: float = HIT) -> bool:
        """Tell whether `new` fits far better than `old`: for most boxes, or for many more than chance would give."""

        def gains(better: Reading, worse: Reading, pairs: tuple[np.ndarray, np.ndarray]) -> int:
            overlap = _best(better, pairs)
            return int(((overlap >= hit) & (overlap >= _best(worse, pairs) + _GAIN)).sum())

        won, lost = gains(new, old, self.pairs), gains(old, new, self.pairs)
        if won < max(2, 5 * lost):
            return False
        by_chance = gains(new, old, self.strangers)
        return won > self.possible / 2 or won >= max(5 + 3 * (by_chance + lost), self.possible / 20)

    def covered(self, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
        """Return the true boxes that were found, each with the top-scoring prediction that lies on it."""
        hits = _iou(reading, self.pairs) >= HIT
        found, first = np.unique(self.pairs[0][hits], return_index=True)
        return found, self.pairs[1][hits][first]

    def scale(self, reading: Reading) -> np.ndarray:
        """Return the commonest factors, across and down, from a prediction's centre and size to a true box's."""
        true, pred = (boxes[rows] for boxes, rows in zip(reading, self.pairs, strict=True))
        with np.errstate(divide="ignore", invalid="ignore"):
            centres = np.log((true[:, :2] + true[:, 2:] / 2) / (pred[:, :2] + pred[:, 2:] / 2))
            factors = centres[(np.abs(centres - np.log(true[:, 2:] / pred[:, 2:])) < 0.25).all(axis=1)][:1000]
        if not len(factors):
            return np.ones(2)
        near = (np.abs(factors[:, None] - factors) < 0.04).all(axis=2)
        return np.exp(np.median(factors[near[near.sum(axis=1).argmax()]], axis=0))


def _every_pair(groups: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    none = np.empty(0, int)
    return (
        np.concatenate([none, *(np.repeat(ours, len(theirs)) for ours, theirs in groups)]),
        np.concatenate([none, *(np.tile(theirs, len(ours)) for ours, theirs in groups)]),
    )


def _iou(reading: Reading, pairs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    true, pred = reading[0][pairs[0]], reading[1][pairs[1]]
    sides = np.minimum(true[:, :2] + true[:, 2:], pred[:, :2] + pred[:, 2:]) - np.maximum(true[:, :2], pred[:, :2])
    shared = sides.clip(0).prod(axis=1)
    union = true[:, 2:].prod(axis=1) + pred[:, 2:].prod(axis=1) - shared
    return np.divide(shared, union, out=np.zeros(len(shared)), where=shared > 0)


def _best(reading: Reading, pairs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    best = np.zeros(len(reading[0]))
    np.maximum.at(best, pairs[0], _iou(reading, pairs))
    return best
