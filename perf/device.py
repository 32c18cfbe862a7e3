"""How busy the training loop keeps an accelerator, with a stand-in that takes 20 ms a step and computes nothing.

The runs are the package's own, on synthetic images of real sizes. The peer is the same loop with what keeps a device
busy taken out: it makes each batch whole and in turn, and waits for each loss. Neither validates.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from medbench import Run, backends, settings, stages
from medbench.backends.compact import Compact, Input
from medbench.training.loop import Training

PARTS = ("ResNet-18 at 224 px", "BenchX's fine-tuning", "BenchMD's images")
TARGET = "The share of the time in which a stand-in device is busy. Target: 0.9 or more."
STEP_SECONDS, WARM_UP_STEPS, TIMED_STEPS, PEERS_STEPS = 0.02, 5, 300, 20
_CASES, _SIDE = 2000, 256
_ENCODER = """
from torch import nn

def encoder():
    return nn.Sequential(nn.Conv2d(3, 64, 16, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


class Finished(BaseException):
    """Enough steps have been timed."""


@dataclass
class Pending:
    """A loss, which can be read once its step has ended."""

    ready: float

    def __float__(self) -> float:
        time.sleep(max(0.0, self.ready - time.perf_counter()))
        return 1.0


class StandIn:
    """Works through its queue while the host goes on. The host waits only if one whole step is already queued."""

    def __init__(self, *, plain: bool) -> None:
        self.plain, self.steps, self.megabytes = plain, 0, 0.0
        self.free_at = self.started = self.busy = 0.0

    def submit(self, batch: Sequence[Input], seconds: float) -> Pending:
        # The copy stands for that into pinned memory.
        sent = [np.asarray(each) if self.plain or not isinstance(each, Compact) else each.values for each in batch]
        self.megabytes = sum(each.copy().nbytes for each in sent) / 1e6
        float(Pending(self.free_at - STEP_SECONDS))
        self.free_at, self.busy = max(self.free_at, time.perf_counter()) + seconds, self.busy + seconds
        return Pending(self.free_at)

    def step(self, batch: Sequence[Input], lr: float) -> Pending | float:
        loss, self.steps = self.submit(batch, STEP_SECONDS), self.steps + 1
        if self.steps == WARM_UP_STEPS:
            self.started, self.busy = self.free_at, 0.0
        if self.steps == WARM_UP_STEPS + (PEERS_STEPS if self.plain else TIMED_STEPS):
            raise Finished
        return float(loss) if self.plain else loss

    def state(self) -> dict[str, np.ndarray]:
        return {}


def measure(part: str) -> list[dict[str, object]]:
    os.environ["MEDBENCH_CACHE"] = str(settings.runs_folder() / "cache")
    run = _run(part)
    ours, plain = (_trained(run.but(seed=seed), plain=bool(seed)) for seed in (0, 1))
    busy, before = (each.busy / (each.free_at - each.started) for each in (ours, plain))
    sizes = {"MB a batch": ours.megabytes, "peer's MB": plain.megabytes}
    return [{"run": part, "busy": busy, "peer": before, **sizes, "met": busy >= 0.9}]


def _run(part: str) -> Run:
    root, rng = settings.runs_folder(), np.random.default_rng(0)
    if part == PARTS[0]:
        counts = {"train": 128 * (WARM_UP_STEPS + TIMED_STEPS + 1), "val": 8, "test": 8}
        arrays = {f"{name}_images": rng.integers(256, size=(n, 28, 28), dtype=np.uint8) for name, n in counts.items()}
        np.savez(root / "set.npz", **arrays, **{f"{name}_labels": np.arange(n) % 2 for name, n in counts.items()})
        return Run(dataset=root / "set.npz", recipe="paper", model="resnet18-224")
    for case in range(0 if (root / "images").exists() else _CASES):
        (folder := root / "images" / ("healthy", "ill")[case % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(_SIDE, _SIDE), dtype=np.uint8)).save(folder / f"{case}.bmp")
    shared = {"dataset": root / "images", "recipe": "paper", "positive": "ill", "transfer": "finetune"}
    if part == PARTS[2]:
        return Run("benchmd", modality="dermatology", pretrain="scratch", **shared)
    (root / "encoder.py").write_text(_ENCODER)
    return Run("benchx", model=f"{root / 'encoder.py'}:encoder", **shared)


def _trained(run: Run, *, plain: bool) -> StandIn:
    device, kind = StandIn(plain=plain), backends.backend_class("pytorch")

    class OnStandIn(kind):  # type: ignore[valid-type, misc]
        def trainer(self, *_: Any) -> StandIn:
            self.device = "cuda"
            return device

    def unvalidated(recipe: Any, epoch: int) -> bool:
        return False

    workers: Callable[..., int] | property = property(lambda _: 0) if plain else Training.workers
    with (
        patch.object(backends, "backend_class", lambda _: OnStandIn),
        patch.object(Training, "workers", workers),
        patch("medbench.training.recipe.Recipe.validates", unvalidated),
        suppress(Finished),
    ):
        stages.infer(run)
    return device
