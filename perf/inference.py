"""Our inference against a bare native loop, on the same network, batches and number of inputs.

The bare loop gets its batches ready as float32, and runs the network as it was trained: channels-last on PyTorch, in
graph mode on MindSpore. Ours starts from cases at the working size, so it also normalises them, cuts and pads batches,
blends sliding windows and copies each output; but its network has batch normalisation folded away. Mirror averaging is
off, as it only repeats the work. Two more loops show what the folding and the frameworks' settings are worth.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from medbench import settings
from medbench.backends import NAMES, open_backend
from medbench.backends.base import Backend
from medbench.data.cases import Images
from medbench.methods import dense
from medbench.methods.networks import network_for, trained_network
from medbench.training import classifier
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.preprocessing import Preprocessing
from medbench.training.windows import window_starts

PARTS = NAMES
TARGET = "Inference in inputs per second on random images, median of alternating repeats. Target: ours / bare ≥ 0.9."
# Task, model, the network's input, each case's size and the number of cases, as on the reference datasets.
SETUPS = (
    ("binary", "resnet", (1, 28, 28), (28, 28), 3072),
    ("segmentation2d", "unet", (1, 96, 128), (96, 128), 192),
    ("segmentation3d", "unet", (1, 32, 48, 32), (35, 51, 35), 4),
    ("segmentation3d", "unetr", (1, 32, 48, 32), (35, 51, 35), 4),
    ("localization", "cam", (3, 64, 80), (64, 80), 512),
    ("detection", "centernet", (3, 128, 192), (128, 192), 96),
    ("ellipse", "centernet", (1, 64, 96), (64, 96), 384),
)
REPEATS = 7


def measure(name: str) -> list[dict[str, object]]:
    backend = open_backend(name, "cpu", settings.default_threads())
    return [_compare(backend, *setup) for setup in SETUPS]


def _compare(
    backend: Backend, task: Any, model: str, shape: tuple[int, ...], space: tuple[int, ...], count: int
) -> dict:
    preprocessing = Preprocessing(space=shape[1:], channels=shape[0], mean=0.5, std=0.25)
    origin = {"recipe": "fast", "trained_on": "noise", "synthetic": True, "reduced": True}
    metadata = CheckpointMetadata(
        model=model,
        task=task,
        classes=("a", "b")[: 1 + (task != "localization")],
        preprocessing=preprocessing,
        **origin,
    )
    cases = np.random.default_rng(0).integers(256, size=(count, shape[0], *space), dtype=np.uint8)
    inputs = count * math.prod(len(window_starts(*sides)) for sides in zip(space, shape[1:], strict=True))
    size = 128 if task == "binary" else dense.batch_size_for(metadata)
    images, network = Images.of(np.moveaxis(cases, 1, -1)), network_for(backend, metadata, model)

    def through(predictor: classifier.Predictor) -> Callable[[], object]:
        if task == "binary":
            return lambda: classifier.predict(predictor, metadata, images)
        return lambda: deque(dense.outputs(predictor, metadata, cases), 0)

    folded = trained_network(backend, metadata, model, backend.weights(network))
    ours, unfolded = (through(backend.predictor(each)) for each in (folded, network))
    batches = np.random.default_rng(1).standard_normal((inputs // size, size, *shape), np.float32)
    assert inputs % size == 0

    def looped(forward: Callable[[np.ndarray], object]) -> Callable[[], object]:
        return lambda: deque(map(forward, batches), 0)

    def speed(loop: Callable[[], object]) -> float:
        started = time.perf_counter()
        loop()
        return inputs / (time.perf_counter() - started)

    native = {"pytorch": _pytorch, "mindspore": _mindspore}[backend.name]
    bare, untuned = (looped(native(network_for(backend, metadata, model), tuned)) for tuned in (True, False))
    # The first round warms up and compiles.
    loops = {"ours": ours, "bare": bare, "unfolded": unfolded, "untuned": untuned}
    rounds = pd.DataFrame([{name: speed(loop) for name, loop in loops.items()} for _ in range(1 + REPEATS)][1:])
    ratios = rounds.div(rounds["bare"], axis=0).median()
    row = {"backend": backend.name, "task": task, "model": model, **rounds[["ours", "bare"]].median()}
    others = {f"{name} / bare": ratios[name] for name in ("unfolded", "untuned")}
    return row | {"ratio": ratios["ours"], **others, "met": ratios["ours"] >= 0.9}


def _pytorch(network: Any, tuned: bool) -> Callable[[np.ndarray], object]:
    """Untuned is the default memory layout."""
    import torch

    network = (network if tuned else network.to(memory_format=torch.contiguous_format)).eval()
    return torch.inference_mode()(lambda batch: network(torch.from_numpy(batch)).numpy())


def _mindspore(network: Any, tuned: bool) -> Callable[[np.ndarray], object]:
    """Untuned is eager mode, the default."""
    import mindspore as ms

    ms.set_context(mode=ms.GRAPH_MODE)

    network.set_train(False)

    def forward(batch: np.ndarray) -> object:
        if tuned:
            return network(ms.Tensor.from_numpy(batch)).asnumpy()
        ms.set_context(mode=ms.PYNATIVE_MODE)
        output = network(ms.Tensor.from_numpy(batch)).asnumpy()
        ms.set_context(mode=ms.GRAPH_MODE)
        return output

    return forward
