"""Sliding-window inference, in batches of one fixed shape so that a graph is compiled once."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add, lt

import numpy as np

from medbench.data.geometry import resize

_EDGE_WEIGHT_SIGMA = 0.25  # of a window's side; windows are trusted less towards their edges


@dataclass
class _Canvas:
    space: tuple[int, ...]
    pending: int
    total: np.ndarray | None = None


def window_starts(side: int, window: int) -> list[int]:
    """Return starts that are evenly spread from edge to edge, so that windows overlap by at least half."""
    count = math.ceil(2 * max(side - window, 0) / window) + 1
    return np.rint(np.linspace(0, max(side - window, 0), count)).astype(int).tolist()


@lru_cache(maxsize=256)
def _places(space: tuple[int, ...], window: tuple[int, ...]) -> list[tuple[slice, ...]]:
    starts = (window_starts(*sides) for sides in zip(space, window, strict=True))
    return [tuple(map(slice, corner, map(add, corner, window))) for corner in itertools.product(*starts)]


def _bell(side: int) -> np.ndarray:
    return np.exp(-((np.linspace(-0.5, 0.5, side) / _EDGE_WEIGHT_SIGMA) ** 2) / 2).astype(np.float32)


@lru_cache(maxsize=1024)
def _inverse_weights(side: int, window: int) -> np.ndarray:
    """Return the inverse weights along one axis. Those of a grid of windows are the product of each axis's."""
    total = np.zeros(max(side, window), np.float32)
    for start in window_starts(side, window):
        total[start : start + window] += _bell(window)
    return 1 / total


def sliding_window(
    predictor: Callable[[np.ndarray], np.ndarray],
    inputs: Iterable[np.ndarray],
    window: tuple[int, ...],
    batch_size: int,
) -> Iterator[np.ndarray]:
    """Yield each image's (outputs, *space). An image that is exactly one window keeps the network's own grid."""
    bell = reduce(np.multiply.outer, map(_bell, window))
    canvases: deque[_Canvas] = deque()

    def windows() -> Iterator[tuple[_Canvas, tuple[slice, ...], np.ndarray]]:
        for x in inputs:
            space, places = x.shape[1:], _places(x.shape[1:], window)
            canvases.append(_Canvas(space, len(places)))
            if any(map(lt, space, window)):
                x = np.pad(x, [(0, 0), *((0, extra) for extra in np.maximum(np.subtract(window, space), 0))])
            for place in places:
                yield canvases[-1], place, x[:, *place]

    stream = windows()
    while batch := list(itertools.islice(stream, batch_size)):
        crops = [crop for _, _, crop in batch]
        outputs = predictor(np.array(crops + crops[-1:] * (batch_size - len(crops)), np.float32, order="C"))
        for (canvas, place, _), output in zip(batch, outputs, strict=False):
            canvas.pending -= 1
            if canvas.space == window:
                canvas.total = output
                continue
            if canvas.total is None:
                canvas.total = np.zeros((len(output), *map(max, canvas.space, window)), np.float32)
            weighted = resize(output, window)
            weighted *= bell
            region = canvas.total[:, *place]
            region += weighted
        while canvases and not canvases[0].pending:
            done = canvases.popleft()
            assert done.total is not None
            if done.space != window:
                done.total *= reduce(np.multiply.outer, map(_inverse_weights, done.space, window))
                done.total = done.total[:, *map(slice, done.space)]
            yield done.total
