"""Running a cell in MindSpore's graph mode."""

import atexit
import linecache
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import mindspore as ms
import numpy as np

from medbench.backends import base
from medbench.backends.base import Network
from medbench.backends.compact import Compact, Input


@contextmanager
def executing(mode: int) -> Iterator[None]:
    """The mode is the whole process's, so it is put back for the user's own code."""
    before = ms.get_context("mode")
    ms.set_context(mode=mode)
    try:
        yield
    finally:
        ms.set_context(mode=before)


def save_notebook_cells() -> None:
    """The compiler logs an error for each line whose file it cannot open, and a kernel's files are only names."""
    for path in [path for path in map(Path, linecache.cache) if path.parent.name.startswith("ipykernel_")]:
        with suppress(OSError):
            path.parent.mkdir(0o700, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                atexit.register(path.unlink, missing_ok=True)
                file.writelines(linecache.getlines(str(path)))


def set_mode(network: Network, training: bool) -> None:
    network.set_train(training)
    for _, cell in network.cells_and_names():
        if getattr(cell, base.HELD, False):
            cell.set_train(False)


class Graph:
    """A cell that is compiled once per input shape, with that time accounted for."""

    def __init__(self, backend: base.Backend, cell: Network, training: bool) -> None:
        self.backend, self.cell, self.training = backend, cell, training
        self.shapes: set[tuple[tuple[int, ...], ...]] = set()

    @executing(ms.GRAPH_MODE)
    def __call__(self, *arrays: Input) -> ms.Tensor:
        tensors = [self._tensor(array) for array in arrays]
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self.shapes:
            # The mode is fixed in the graph, so it need not be set again for later calls.
            set_mode(self.cell, self.training)
            started, cpu_started = time.perf_counter(), time.process_time()
            self.cell.compile(*tensors)
            self.backend.compile_seconds += time.perf_counter() - started
            self.backend.compile_cpu_seconds += time.process_time() - cpu_started
            self.shapes.add(shapes)
        return self.cell(*tensors)

    def _tensor(self, batch: Input) -> ms.Tensor:
        if not isinstance(batch, Compact) or self.backend.device == "cpu":  # where NumPy is the faster
            return ms.from_numpy(np.asarray(batch))
        with executing(ms.PYNATIVE_MODE):
            return batch.completed(ms.Tensor).contiguous()
