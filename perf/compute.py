"""The CPU time of a whole `fast` training, against the paper's recipe extrapolated from timed steps."""

import time
from collections.abc import Callable

import numpy as np

from medbench import Run, Unavailable, settings, stages
from medbench.backends import NAMES, open_backend
from medbench.backends.base import Backend
from medbench.benchmarks.medmnist.method import PAPER_RECIPES
from medbench.models.catalog import build
from medbench.training.losses import cross_entropy

PARTS = NAMES
TARGET = "Training, in CPU seconds. Target: paper / fast is 100 or more, or fast is under 300."
SETS = {"breastmnist": "phantom", "pneumoniamnist": "phantom", "vesselmnist3d": "phantom-3d"}
TIMED_STEPS = {2: 3, 3: 1}


def measure(name: str) -> list[dict[str, object]]:
    started = time.process_time()
    backend = open_backend(name, "cpu", settings.default_threads())
    # PyTorch imports a good part of itself only when the first optimiser is made.
    backend.trainer(backend.place(backend.layers.linear(1, 1), built_in=True), 0.0)
    imports = time.process_time() - started
    runs = [_real_or_phantom(name, dataset) for dataset in SETS]
    records = [stages.infer(run).record for run in runs]
    per_case = {dims: _paper_seconds_per_case(backend, dims) for dims in TIMED_STEPS}
    rows = []
    for run, record in zip(runs, records, strict=True):
        dims, splits = len(run.dataset.shape) - 1, run.dataset.splits
        paper = PAPER_RECIPES[dims].epochs * np.dot(per_case[dims], [len(splits["train"]), len(splits["val"])])
        ratio = paper / record["training_cpu_seconds"]
        rows.append(
            {
                "backend": name,
                "dataset": run.dataset.name + " (synthetic)" * run.dataset.synthetic,
                "fast": record["training_cpu_seconds"],
                "paper": paper,
                "ratio": ratio,
                "imports": imports,
                "compiling": record["compile_cpu_seconds"],
                "met": ratio >= 100 or record["training_cpu_seconds"] < 300,
            }
        )
    return rows


def _real_or_phantom(backend: str, dataset: str) -> Run:
    run = Run(backend=backend, dataset=dataset)
    try:
        stages.data(run)
    except Unavailable:
        return run.but(dataset=SETS[dataset])
    return run


def _paper_seconds_per_case(backend: Backend, dims: int) -> tuple[float, float]:
    """To train on one case, and to validate on one. The first call of each is not timed."""
    recipe, shape = PAPER_RECIPES[dims], (3, *[28] * dims)
    network = build(backend, "resnet18-acs" if dims == 3 else "resnet18", shape, 2, seed=0)
    rng = np.random.default_rng(0)
    inputs = rng.random((recipe.batch_size, *shape), np.float32)
    targets = np.eye(2, dtype=np.float32)[rng.integers(2, size=recipe.batch_size)]
    trainer = backend.trainer(cross_entropy(backend.layers, network, multilabel=False), recipe.weight_decay)
    predictor = backend.predictor(network)

    def seconds(call: Callable[[], object]) -> float:
        call()
        started = time.process_time()
        for _ in range(TIMED_STEPS[dims]):
            call()
        return (time.process_time() - started) / TIMED_STEPS[dims] / recipe.batch_size

    return seconds(lambda: trainer.step([inputs, targets], recipe.lr)), seconds(lambda: predictor(inputs))
