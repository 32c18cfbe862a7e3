"""The stages of a run. Each runs those before it if need be, and none repeats work that the store already holds."""

import pandas as pd

from medbench.backends.interrupts import resumable
from medbench.core.run import Run
from medbench.core.stages import audit, data, infer, score, summarize
from medbench.display import tables
from medbench.porting.efficiency import time_run
from medbench.reporting.speed import timing_table

__all__ = ["audit", "data", "efficiency", "infer", "score", "summarize"]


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
