"""Figures of scores, which serve every task: over epochs, with their intervals, and over seeds."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from medbench.data.predictions import headline_split
from medbench.display.canvas import NO_LABELS, OURS, THEIRS, Canvas, fitted, short
from medbench.display.summary import Summary
from medbench.display.tables import joint_mark
from medbench.metrics.scorer import BESIDE

if TYPE_CHECKING:
    from medbench.core.results import Inference

_MOST_METRICS_SHOWN = 5


def learning_curves(inference: "Inference") -> Canvas:
    """Draw the losses and the validation score over the epochs, and mark the epoch that was selected.

    Args:
        inference: What `stages.infer` returned.

    Returns:
        A matplotlib figure.

    >>> plots.learning_curves(stages.infer(run))
    """
    canvas = Canvas(f"Learning curves: {inference.title}", inference.mark, (9, 3.4))
    history = inference.history
    if history.empty:
        return canvas.say("Nothing was trained: the model came with its weights.")
    by_epoch = "epoch" in history
    x = history["epoch"] if by_epoch else np.log10(history["C"])
    loss, score = canvas.panels(1, 2)
    metric = next((name for name in history if name.startswith("val_") and name != "val_loss"), "val_auc")
    for panel, column, colour in ((loss, "train_loss", THEIRS), (loss, "val_loss", OURS), (score, metric, OURS)):
        if column in history:
            known = history[column].notna()
            panel.plot(x[known], history[column][known], ".-", color=colour, label=column.split("_")[0])
    for panel, label in ((loss, "loss"), (score, f"validation {metric.removeprefix('val_')}")):
        if by_epoch:
            panel.axvline(inference.record["selected_epoch"], color="black", linestyle=":", label="selected")
        panel.set(xlabel="epoch" if by_epoch else "log₁₀ C (weaker penalty to the right)", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    loss.legend(frameon=False)
    return canvas


def intervals(summary: Summary) -> Canvas:
    """Draw a run's scores with their 95% intervals, above the published figures where those are comparable.

    Args:
        summary: What `stages.summarize` returned.

    Returns:
        A matplotlib figure.

    >>> plots.intervals(stages.summarize(run))
    """
    ours = summary.scores[summary.scores["group"] == "all"]
    official = ours["metric"].str.startswith(BESIDE).to_numpy(bool)
    ours = ours.assign(
        split=ours["split"].mask(official, ours["split"] + ", official rules"),
        metric=ours["metric"].str.removeprefix(BESIDE),
    )
    splits, metrics = list(ours["split"].unique()), list(ours["metric"].unique())[:_MOST_METRICS_SHOWN]
    theirs = summary.published
    labels = [f"ours, {split}" for split in splits] + [f"{method}, test" for method in theirs.get("method", [])]
    crosses = f" (×: {summary.baseline['name'].iloc[0]})" if len(summary.baseline) else ""
    canvas = Canvas(f"Scores with 95% intervals{crosses}: {summary.title}", summary.mark, (9, 1.5 + 0.3 * len(labels)))
    if ours.empty:
        return canvas.say(NO_LABELS)
    for panel, metric in zip(canvas.panels(1, len(metrics), sharey=True), metrics, strict=True):
        rows = ours[ours["metric"] == metric]
        panel.hlines(range(len(rows)), rows["low"], rows["high"], color=OURS)
        panel.plot(rows["value"], range(len(rows)), "o", color=OURS)
        if len(summary.baseline):
            baseline = summary.baseline[summary.baseline["metric"] == metric]
            panel.plot(baseline["baseline"], range(len(baseline)), "x", color=THEIRS)
        if metric in theirs and "method" in theirs:
            panel.plot(theirs[metric], range(len(splits), len(labels)), "D", color=THEIRS, markersize=5)
            panel.axvspan(rows["low"].iloc[-1], rows["high"].iloc[-1], color=OURS, alpha=0.1)
        panel.set_yticks(range(len(labels)), labels)
        panel.set(xlabel=metric, ylim=(len(labels) - 0.5, -0.5))
    return canvas


def seeds(scores: pd.DataFrame, metric: str | None = None) -> Canvas:
    """Draw each run's score and interval on the test split or the first target, with its seeds side by side.

    Args:
        scores: A report's `scores`.
        metric: The metric to draw. The default is each run's headline metric.

    Returns:
        A matplotlib figure.

    >>> plots.seeds(report(run.over_seeds(3)).scores)
    """
    wanted = scores.groupby("run")["metric"].transform("first") if metric is None else metric
    metric = metric or " or ".join(pd.unique(wanted)) or "score"
    split = scores.groupby("run")["split"].transform(lambda names: headline_split(list(names)))
    rows = scores[(scores["metric"] == wanted) & (scores["split"] == split) & (scores["group"] == "all")]
    groups = list(rows.groupby("setup", sort=False))
    mark = joint_mark(rows["mark"])
    title = f"Test {metric} of each seed, with 95% intervals"
    canvas = Canvas(title, mark if all(rows["mark"] == mark) else "", (9, 1.4 + 0.55 * min(len(groups), 60)))
    if not groups:
        return canvas.say(f"No run has a test {metric}.")
    (panel,) = canvas.panels()
    for position, (_, runs) in enumerate(groups):
        heights = position + np.linspace(-0.4, 0.4, len(runs) + 2)[1:-1]
        panel.hlines(heights, runs["low"], runs["high"], color=OURS, linewidth=1)
        panel.plot(runs["value"], heights, "o", color=OURS, markersize=4)
    panel.set_yticks(range(len(groups)), [fitted(short(str(setup), 180), 4.8, 9) for setup, _ in groups], size=9)
    panel.set(xlabel=metric, ylim=(len(groups) - 0.5, -0.5))
    return canvas
