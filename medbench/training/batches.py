"""Prediction in batches of one size, because MindSpore would compile again for a new shape."""

from collections.abc import Callable, Iterator

import numpy as np
from tqdm import tqdm


def in_batches(
    predict: Callable[[np.ndarray], np.ndarray], cases: int, size: int, progress: str | None = None
) -> Iterator[np.ndarray]:
    """`predict` takes rows. The last batch repeats its final row, and the repeats' outputs are dropped."""
    starts = range(0, cases, size)
    for start in tqdm(starts, progress, unit="batch", leave=False, delay=2, mininterval=1) if progress else starts:
        yield predict(np.minimum(np.arange(start, start + size), cases - 1))[: cases - start]
