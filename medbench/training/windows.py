"""Sliding-window inference, in batches of one fixed shape so that a graph is compiled once."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from medbench.data.geometry import resize

_EDGE_WEIGHT_SIGMA = 0.25  # of a window's side; windows are trusted less towards their edges


@dataclass
class _Canvas:
    space: tuple[int, ...]
    pending: int
    total: np.ndarray | None = None
    weight: np.ndarray | None = None


def window_starts(side: int, window: int) -> list[int]:
    """Evenly spread from edge to edge, each overlapping the last by at least half."""
    count = math.ceil(2 * max(side - window, 0) / window) + 1
    return np.rint(np.linspace(0, max(side - window, 0), count)).astype(int).tolist()


def sliding_window(
    predictor: Callable[[np.ndarray], np.ndarray],
    inputs: Iterable[np.ndarray],
    window: Sequence[int],
    batch_size: int,
    padding: float = 0.0,
) -> Iterator[np.ndarray]:
    """The (outputs, *space) of each (channels, *space). One that is exactly a window keeps the network's own grid."""
    bells = [np.exp(-((np.linspace(-0.5, 0.5, side) / _EDGE_WEIGHT_SIGMA) ** 2) / 2) for side in window]
    bell = reduce(np.multiply.outer, bells).astype(np.float32)
    canvases: deque[_Canvas] = deque()

    def windows() -> Iterator[tuple[_Canvas, tuple[slice, ...], np.ndarray]]:
        for x in inputs:
            space = x.shape[1:]
            starts = [window_starts(*sides) for sides in zip(space, window, strict=True)]
            canvases.append(_Canvas(space, math.prod(map(len, starts))))
            if (short := np.maximum(np.subtract(window, space), 0)).any():
                x = np.pad(x, [(0, 0), *((0, extra) for extra in short)], constant_values=padding)
            for corner in itertools.product(*starts):
                place = tuple(slice(start, start + side) for start, side in zip(corner, window, strict=True))
                yield canvases[-1], place, x[:, *place]

    stream = windows()
    while batch := list(itertools.islice(stream, batch_size)):
        crops = [crop for _, _, crop in batch]
        outputs = predictor(np.stack(crops + crops[-1:] * (batch_size - len(crops))))
        for (canvas, place, _), output in zip(batch, outputs, strict=False):
            canvas.pending -= 1
            if canvas.space == tuple(window):
                canvas.total = output
                continue
            if canvas.total is None or canvas.weight is None:
                canvas.weight = np.zeros(np.maximum(canvas.space, window), np.float32)
                canvas.total = np.zeros((len(output), *canvas.weight.shape), np.float32)
            canvas.total[:, *place] += resize(output, window) * bell
            canvas.weight[place] += bell
        while canvases and not canvases[0].pending:
            done = canvases.popleft()
            assert done.total is not None
            yield done.total if done.weight is None else (done.total / done.weight)[:, *map(slice, done.space)]
