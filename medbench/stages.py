"""The stages of a run. Each runs those before it if need be, and none repeats work that the store already holds."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from medbench.backends.interrupts import resumable
from medbench.core import stages as stored_stages
from medbench.core.run import Run
from medbench.core.stages import audit, data, infer, summarize
from medbench.display import tables
from medbench.porting.efficiency import time_run
from medbench.reporting.speed import timing_table
from medbench.scoring.by_case import case_table, scores_by

__all__ = ["audit", "cases", "data", "efficiency", "infer", "score", "summarize"]


@resumable()
def score(run: Run, by: str | Sequence[str] = (), metrics: Any = None) -> pd.DataFrame:
    """Score the run's predictions.

    Args:
        run: The run, which is trained first if need be.
        by: One or more columns of the dataset's table. Each of their values gets rows of its own.
        metrics: Further metrics, by name or as `f(truth, pred)`.

    Returns:
        One row for each metric, split and group, with its 95% interval.

    >>> stages.score(run).query("split == 'test' and group == 'all'")
    >>> stages.score(run, by="site")
    """
    stored = stored_stages.score(run)
    return scores_by(run, [by] if isinstance(by, str) else by or (), metrics) if by or metrics else stored


@resumable()
def cases(run: Run) -> pd.DataFrame:
    """List the held-out cases.

    Args:
        run: The run, which is trained first if need be.

    Returns:
        One row for each case: `id`, `split`, `patient`, the other columns of the dataset's table, `truth`,
        `prediction`, and its own scores, such as `loss` or `dice`.

    >>> worst = stages.cases(run).query("split == 'test'").nlargest(10, "loss")
    >>> plots.cases(run, worst)
    """
    return case_table(run)


@resumable()
def efficiency(run: Run) -> pd.DataFrame:
    """Time the run's network in a process of its own.

    Args:
        run: The run, which is trained first if need be.

    Returns:
        One row for each batch size, with the compile time, latency, throughput and peak memory.

    >>> stages.efficiency(run)
    """
    infer(run)
    timing = time_run(run.folder, run.params.model_dump(), run.params.thread_count)
    return timing_table(timing, tables.titled(run.title, run.mark))
