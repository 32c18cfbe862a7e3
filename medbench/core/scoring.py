"""Scoring a run's predictions, alone and against a baseline's."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from medbench.core.benchmark import Benchmark
from medbench.core.registry import get_task
from medbench.data.predictions import Predictions
from medbench.errors import unknown
from medbench.metrics import plugins
from medbench.metrics.comparison import comparison_table
from medbench.metrics.scorer import Metric, Scorer
from medbench.metrics.scores import COLUMNS, score_table

BASELINE_COLUMNS = ["metric", "split", "baseline", "difference", "low", "high", "n", "p"]


def run_metrics(
    benchmark: Benchmark | None, predictions: Predictions, split: str, more: Sequence[str | Metric] = ()
) -> list[str | Metric]:
    """Return the metrics that a run reports, with the headline first. Each plug-in is a `Metric`, and not a name."""
    task = get_task(predictions.task)
    listed = benchmark.metrics_for(task.name, predictions.splits[split]) if benchmark else ()
    wanted = [*(listed or task.usual_metrics(predictions.splits[split])), *more]
    computed: dict[str | Metric, Metric] = {metric.name: metric for metric in task.metrics if metric.compute}
    ours = [metric.name for metric in task.metrics if not metric.compute]
    metrics = plugins.resolve([computed.get(each, each) for each in wanted], ours)
    usual = () if listed else wanted[: len(wanted) - len(more)]
    if strangers := [name for name in plugins.names_in(metrics) if name not in (*ours, *usual)]:
        raise unknown("metric", strangers[0], ours)
    return metrics


def run_scorer(benchmark: Benchmark, predictions: Predictions, split: str, metrics: Sequence[str | Metric]) -> Scorer:
    scorer = benchmark.scorer(predictions, split, plugins.names_in(metrics))
    scorer.declaring(get_task(predictions.task).metrics)
    scorer.inputs = scorer.inputs or partial(plugins.stored_cases, predictions, split)
    return plugins.with_plugins(scorer, metrics)


def score_splits(
    benchmark: Benchmark, predictions: Predictions, baseline: Predictions | None, more: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the scores, and then the baseline's scores with our differences from them.

    The first table's `attrs` hold the notes, and the names of the metrics for which lower is better.
    """
    task = get_task(predictions.task)
    scores, differences, notes = [], [], [*task.cautions(predictions), *task.notes(predictions)]
    lower_is_better = task.lower_is_better
    for name, split in predictions.splits.items():
        if split.labels is None:
            continue
        metrics = run_metrics(benchmark, predictions, name, more)
        scorer = run_scorer(benchmark, predictions, name, metrics)
        lower_is_better += [metric.name for metric in scorer.plugins.values() if not metric.higher_is_better]
        scores.append(score_table(scorer, split.patients, split=name))
        notes += [f"{name}: {note}" for note in scores[-1].attrs.pop("notes")]
        if baseline is not None:
            theirs = run_scorer(benchmark, baseline, name, metrics)
            table = comparison_table({"baseline": [theirs], "model": [scorer]}, split.patients, split=name)
            table = table.assign(baseline=table["metric"].map(theirs.overall()), difference=table["value"])
            table.attrs.clear()
            differences.append(table[BASELINE_COLUMNS])
    joined = _joined(scores, COLUMNS)
    joined.attrs = {"notes": notes, "lower_is_better": list(dict.fromkeys(lower_is_better))}
    return joined, _joined(differences, BASELINE_COLUMNS)


def _joined(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)
