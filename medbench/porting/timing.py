"""Timing a checkpoint's network. Run as a module, it does so in a process that holds no other framework."""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from medbench import files
from medbench.backends import open_backend
from medbench.errors import MedbenchError
from medbench.methods.networks import trained_network
from medbench.models.custom import blamed_on
from medbench.models.weights import read_weights
from medbench.training.checkpoint import read_metadata
from medbench.training.classifier import Predictor

WARM_UP_CALLS = 3
_FEWEST_CALLS, _MOST_CALLS, _SECONDS = 20, 500, 1.0


def latencies(predictor: Predictor, batch: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the seconds that the first call takes, and those of each call after the warm-up.

    A predictor returns a NumPy array, so a call ends only when the device has finished.
    """

    def call() -> float:
        started = time.perf_counter()
        predictor(batch)
        return time.perf_counter() - started

    first, *_ = (call() for _ in range(1 + WARM_UP_CALLS))
    seconds: list[float] = []
    while len(seconds) < _FEWEST_CALLS or (sum(seconds) < _SECONDS and len(seconds) < _MOST_CALLS):
        seconds.append(call())
    return first, np.array(seconds)


def measure(
    checkpoint: str,
    model: str,
    backend: str,
    device: str,
    threads: int,
    batch_sizes: list[int],
    precision: str = "float32",
) -> dict[str, Any]:
    metadata, opened = read_metadata(Path(checkpoint)), open_backend(backend, device, threads, precision)
    framework_mb = peak_megabytes()
    network = trained_network(opened, metadata, model, read_weights(Path(checkpoint))[0])
    predictor, rng, rows = opened.predictor(network), np.random.default_rng(0), []
    started, own, everyone = time.perf_counter(), time.process_time(), _busy_seconds()
    for size in batch_sizes:
        first, seconds = latencies(predictor, rng.standard_normal((size, *metadata.preprocessing.shape), np.float32))
        median = float(np.median(seconds))
        rows.append(
            {
                "batch_size": size,
                "compile_s": max(first - median, 0.0),
                "median_ms": 1000 * median,
                "p95_ms": 1000 * float(np.percentile(seconds, 95)),
                "inputs_per_s": size / median,
                "peak_mb": peak_megabytes(),
                "device_peak_mb": opened.peak_device_megabytes(),
                "calls": len(seconds),
            }
        )
    others = (_busy_seconds() - everyone) - (time.process_time() - own)
    precisions = {array.dtype.name for array in opened.weights(network).values() if array.dtype.kind == "f"}
    return {
        "rows": rows,
        "input": metadata.preprocessing.shape,
        "precision": "+".join(sorted(precisions)) if precision == "float32" else precision,
        "accelerator": opened.accelerator(),
        "framework_mb": framework_mb,
        "other_load": max(others, 0.0) / (time.perf_counter() - started) / len(psutil.cpu_times(percpu=True)),
    }


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.system + getattr(times, "nice", 0.0)


def peak_megabytes() -> float:
    # On Linux, getrusage's peak includes that of the process that started this one.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(peak[1]) * 1024 / 1e6
    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss) / 1e6


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    try:
        with blamed_on(request["model"]):
            result = measure(**request)
    except MedbenchError as error:
        result = {"error": str(error)}
    files.write_json(Path(sys.argv[2]), result)
