"""MindSpore's inference against PyTorch's, and the part of it that its own profiler places in its kernels.

`at best` is the ratio that would remain if everything outside those kernels took no time. The profile is of
other calls than the timing, so on a busy machine the share in kernels can pass 1.
"""

import io
import statistics
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from medbench import settings
from medbench.backends import NAMES, open_backend
from medbench.models import catalog
from medbench.models.encoder import DESIGNS
from medbench.porting.timing import latencies

PARTS = ("all",)
TARGET = (
    "Inference, in ms a batch. Target: MindSpore at 0.6 of PyTorch's speed, or its kernels alone too slow for that."
)
BATCHES = (
    ("convnet", (128, 1, 28, 28)),
    ("convnet", (32, 1, 28, 28, 28)),
    ("resnet", (128, 1, 28, 28)),
    ("resnet18", (8, 3, 28, 28)),
    ("resnet50-224", (1, 3, 224, 224)),
    ("unet", (16, 1, 96, 128)),
    ("unet", (4, 1, 32, 48, 32)),
    ("unetr", (4, 1, 32, 48, 32)),
    ("cam", (16, 3, 64, 80)),
    ("centernet", (8, 3, 128, 192)),
    ("transformer", (64, 12, 250)),
)
PROFILED_CALLS = 10


def measure(_: str) -> list[dict[str, object]]:
    return [_compare(*each) for each in BATCHES]


def _compare(model: str, shape: tuple[int, ...]) -> dict[str, object]:
    batch, ms = np.random.default_rng(0).standard_normal(shape, np.float32), {}
    for name in NAMES:
        backend = open_backend(name, "cpu", settings.default_threads())
        network = catalog.build(backend, model, shape[1:], 2, 0)
        if model not in DESIGNS:
            network = catalog.build_folded(backend, model, shape[1:], 2, backend.weights(network))
        predictor = backend.predictor(network)
        ms[name] = 1000 * statistics.median(latencies(predictor, batch)[1])
    kernels = _kernel_ms(lambda: predictor(batch))
    ratio, share = ms["pytorch"] / ms["mindspore"], kernels.sum() / ms["mindspore"]
    profile = {
        "in kernels": share,
        "at best": ratio / share,
        "dearest": kernels.idxmax(),
        "its share": kernels.max() / kernels.sum(),
    }
    return {"model": model, "batch": shape, **ms, "ratio": ratio, **profile, "met": ratio >= 0.6 or ratio / share < 0.6}


def _kernel_ms(call: Callable[[], object]) -> pd.Series:
    """Return the time that one call spends in each kind of kernel."""
    from mindspore import profiler

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        with profiler.profile(
            [profiler.ProfilerActivity.CPU], on_trace_ready=profiler.tensorboard_trace_handler(folder)
        ):
            for _ in range(PROFILED_CALLS):
                call()
        (table,) = Path(folder).rglob("cpu_op_type_info_*.csv")
        return pd.read_csv(table, index_col="op_type")["total_compute_time"] / PROFILED_CALLS
