"""The public figures. Each function returns a matplotlib figure. A benchmark may add its own."""

from importlib import import_module
from typing import Any

from medbench.core.registry import all_benchmarks, get_task
from medbench.core.results import Inference
from medbench.data.cases import Dataset
from medbench.display.canvas import Canvas
from medbench.display.figures import intervals, learning_curves, seeds
from medbench.tasks.plots.classes import confusion, roc, worst_errors

__all__ = ["best_to_worst", "confusion", "intervals", "learning_curves", "roc", "samples", "seeds", "worst_errors"]


def samples(dataset: Dataset) -> Canvas:
    """Draw a few cases with their truth.

    Args:
        dataset: What `stages.data` returned.

    Returns:
        A matplotlib figure.

    >>> plots.samples(stages.data(run))
    """
    return dataset.figure() or get_task(dataset.task).samples(dataset)


def best_to_worst(inference: Inference, dataset: Dataset, split: str | None = None) -> Canvas:
    """Draw the best, the median and the worst case by the task's headline metric, with what was predicted.

    Args:
        inference: What `stages.infer` returned.
        dataset: The same run's dataset, which has the images.
        split: The split to draw from. The default is the test split, or else the first target.

    Returns:
        A matplotlib figure.

    >>> plots.best_to_worst(stages.infer(run), stages.data(run))
    """
    return inference.task.best_to_worst(inference, dataset, split)


def _of_benchmarks() -> dict[str, Any]:
    modules = [import_module(benchmark.plots) for benchmark in all_benchmarks() if benchmark.plots]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and (figure := _of_benchmarks().get(name)):
        return figure
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_of_benchmarks()]
