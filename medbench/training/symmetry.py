"""Which flips and axis swaps leave a training set looking the same, and so make safe augmentation.

Mirroring turns a left kidney into a right one, and no chest X-ray is upside down. Both show in the classes' mean
images, so one recipe can suit every dataset with no table of exceptions.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np

from medbench.data.cases import Split
from medbench.training.preprocessing import sample_rows

_COARSE_SIDE = 14
_SIGNIFICANT = 3.0  # times the change that sampling noise would give
_GROSS = 0.5  # of the variance among a class's own images


class _ClassMeans:
    def __init__(self, split: Split, classes: int) -> None:
        sample = split.subset(sample_rows(len(split)))
        picks = [_coarse_positions(side) for side in sample.images.shape[:-1]]
        coarse = np.concatenate([block[:, *np.ix_(*picks)] for block in sample.images.blocks()])
        members = [
            coarse[multi_hot].astype(np.float32) for multi_hot in sample.multi_hot(classes).T if multi_hot.sum() > 1
        ]
        self.means = [images.mean(axis=0) for images in members]
        self.variances = [float(images.var(axis=0, ddof=1).mean()) for images in members]
        self.noise = [variance / len(images) for variance, images in zip(self.variances, members, strict=True)]

    def survive(self, change: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Return False if the change alters some class's mean grossly, or carries it to another class's."""
        for own, mean in enumerate(self.means):
            changed = change(mean)
            gaps = [
                float(((changed - other) ** 2).mean()) - self.noise[own] - noise
                for other, noise in zip(self.means, self.noise, strict=True)
            ]
            real = gaps[own] > _SIGNIFICANT * 2 * self.noise[own]
            if real and (gaps[own] > _GROSS * self.variances[own] or min(gaps) < gaps[own] / 2):
                return False
        return True


def _coarse_positions(side: int) -> np.ndarray:
    """Return positions that are mirror-symmetric, so that subsampling adds no asymmetry of its own."""
    half = np.arange(0, side // 2, max(1, side // _COARSE_SIDE))
    return np.r_[half, side - 1 - half[::-1]]


def symmetries(split: Split, classes: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the axes that may be flipped, and the axes that may be swapped among themselves."""
    means = _ClassMeans(split, classes)
    space = split.images.shape[:-1]
    flips = tuple(axis for axis in range(len(space)) if means.survive(partial(np.flip, axis=axis)))
    pairs = [
        (a, b)
        for a, b in combinations(flips, 2)
        if space[a] == space[b] and means.survive(partial(np.swapaxes, axis1=a, axis2=b))
    ]
    if len(pairs) == 3:
        return flips, flips
    return flips, pairs[0] if pairs else ()
