"""The public figures. Each function returns a matplotlib figure. A benchmark may add its own."""

from importlib import import_module
from typing import Any

import pandas as pd

from medbench.core import stages
from medbench.core.registry import all_benchmarks, get_task
from medbench.core.results import Inference
from medbench.core.run import Run
from medbench.data.cases import Dataset
from medbench.display.canvas import Canvas, short, short_id
from medbench.display.figures import intervals, learning_curves, seeds
from medbench.errors import MedbenchError
from medbench.tasks.plots.classes import calibration, confusion, roc, worst_errors

__all__ = [
    "best_to_worst",
    "calibration",
    "cases",
    "confusion",
    "intervals",
    "learning_curves",
    "roc",
    "samples",
    "seeds",
    "worst_errors",
]
_MOST_CASES = 40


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


def cases(run: Run, selection: pd.DataFrame) -> Canvas:
    """Draw some of a run's cases, with what was predicted.

    Args:
        run: The run.
        selection: Up to 40 rows of `stages.cases(run)`, from one split.

    Returns:
        A matplotlib figure.

    >>> plots.cases(run, stages.cases(run).query("split == 'test'").nlargest(10, "loss"))
    """
    inference = stages.infer(run)
    split, rows = inference.rows_of(selection)
    if len(rows) > _MOST_CASES:
        raise MedbenchError(f"The selection has {len(rows):,} cases, and the limit is {_MOST_CASES}. Use .head().")
    headline = inference.task.usual_metrics(inference.split(split)[1])[0]
    shown = [name for name in ([headline] if headline in selection else ["truth", "prediction"]) if name in selection]
    captions = {
        row: "\n".join([short_id(case["id"]), *(f"{name}: {_cell(case[name])}" for name in shown)])
        for row, case in zip(rows.tolist(), selection.to_dict("records"), strict=True)
    }
    return inference.task.draw_cases(inference, run.dataset, split, captions)


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else short(str(value))


def _of_benchmarks() -> dict[str, Any]:
    modules = [import_module(benchmark.plots) for benchmark in all_benchmarks() if benchmark.plots]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and (figure := _of_benchmarks().get(name)):
        return figure
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_of_benchmarks()]
