"""Prediction in batches of one size, because MindSpore would compile again for a new shape."""

from collections.abc import Callable, Iterator

import numpy as np
from tqdm import tqdm


def in_batches(
    predict: Callable[[np.ndarray], np.ndarray], cases: int, size: int, progress: str | None = None
) -> Iterator[np.ndarray]:
    """Yield what `predict` gives for each batch of rows. The last is padded, and the padding's outputs are dropped."""
    starts = range(0, cases, size)
    for start in tqdm(starts, progress, unit="batch", leave=False, delay=2, mininterval=1) if progress else starts:
        yield predict(padded(np.arange(start, min(start + size, cases)), size))[: cases - start]


def padded(batch: np.ndarray, size: int) -> np.ndarray:
    """Return the batch with its final row repeated up to that size."""
    return batch[np.minimum(np.arange(size), len(batch) - 1)]
