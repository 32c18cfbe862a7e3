"""BenchMD's comparisons across runs: label efficiency, the cost of another hospital, and the methods' ranks."""

import numpy as np
import pandas as pd

from medbench.benchmarks.benchmd.parameters import METHODS
from medbench.data.cases import Dataset
from medbench.display.canvas import OURS, THEIRS, Canvas, fitted, gallery, short
from medbench.display.tables import joint_mark

__all__ = ["label_efficiency", "shift"]
_COLOURS = dict(zip(METHODS, (THEIRS, "#e69f00", OURS, "#009e73", "#cc79a7"), strict=True))
_NO_RUNS = "There are no BenchMD runs that trained a model."
_MOST_PANELS, _MOST_TRACES = 4, 3


def label_efficiency(table: pd.DataFrame) -> Canvas:
    """Draw BenchMD's macro AUC against the number of labelled examples, averaging values and intervals over seeds.

    Args:
        table: A report's `transfers`.

    Returns:
        A matplotlib figure.

    >>> plots.label_efficiency(report("runs").transfers)
    """
    sources = list(table.groupby(["source", "kind"], sort=False))
    height = 0.9 + 2.8 * max(1, len(sources))
    canvas = Canvas("Label efficiency, with 95% intervals", joint_mark(table["mark"]), (10, height))
    if table.empty:
        return canvas.say(_NO_RUNS)
    columns = min(_MOST_PANELS, table.groupby("source")["split"].nunique().max())
    panels, keys = iter(canvas.panels(len(sources), columns, sharey="row")), {}
    for (source, kind), runs in sources:
        splits = list(runs.groupby("split", sort=False))[:columns]
        for at in range(columns):
            panel = next(panels)
            if at >= len(splits):
                panel.set_axis_off()
                continue
            split, rows = splits[at]
            for (method, transfer), line in rows.groupby(["pretrain", "transfer"], sort=False):
                points = line.groupby("labels")[["examples", "value", "low", "high"]].mean().sort_values("examples")
                style = "o--" if transfer == "linear" else "s-"
                (keys[f"{method}, {transfer}"],) = panel.plot(
                    points["examples"], points["value"], style, color=_COLOURS[method], ms=4
                )
                panel.vlines(points["examples"], points["low"], points["high"], color=_COLOURS[method], alpha=0.4)
            panel.axhline(0.5, color="black", linestyle=":", linewidth=1)
            panel.set(
                xlabel="labelled examples",
                xlim=(0, None),
                ylabel="" if at else fitted(f"AUC\n{short(source)}, {kind}", 2.4, 10),
            )
            panel.set_title("source's val" if split == "val" else fitted(short(split), 8.5 / columns, 10), size=10)
    canvas.legend(keys.values(), keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return canvas


def shift(table: pd.DataFrame) -> Canvas:
    """Draw each BenchMD run's score on a target against its score on the source. Below the diagonal, shift costs it.

    Args:
        table: A report's `transfers`.

    Returns:
        A matplotlib figure.

    >>> plots.shift(report("runs").transfers)
    """
    home = table["value"].where(table["split"] == "val").ffill()
    targets = list(table.assign(home=home)[table["split"] != "val"].groupby(["source", "split"], sort=False))
    rows = max(1, -(-len(targets) // _MOST_PANELS))
    canvas = Canvas("In and out of distribution: one point per run", joint_mark(table["mark"]), (10, 1.1 + 2.8 * rows))
    if not targets:
        return canvas.say(_NO_RUNS if table.empty else "These runs have no targets.")
    panels, keys = canvas.panels(rows, min(len(targets), _MOST_PANELS)), {}
    for panel, ((source, split), runs) in zip(panels, targets, strict=False):
        panel.axline((0.5, 0.5), slope=1, color="black", linestyle=":", linewidth=1)
        for method, points in runs.groupby("pretrain", sort=False):
            (keys[method],) = panel.plot(points["home"], points["value"], "o", color=_COLOURS[method], ms=5)
            panel.vlines(points["home"], points["low"], points["high"], color=_COLOURS[method], alpha=0.4)
        across, up = (fitted(f"AUC on {name}", 2.2, 10) for name in (f"{short(source)}'s val", short(split)))
        panel.set(xlabel=across, ylabel=up, box_aspect=1)
    for panel in panels[len(targets) :]:
        panel.set_axis_off()
    canvas.legend(keys.values(), keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return canvas


def examples(
    dataset: Dataset,
    chosen: list[tuple[str, int]] | None = None,
    title: str | None = None,
    captions: list[str] | None = None,
) -> Canvas:
    """Draw the first few cases of each split, or those chosen by split and row, under their captions or classes."""
    signals = len(dataset.form.space) == 1
    across = 2 if signals else 6
    chosen = chosen or [
        (name, row) for name, split in dataset.splits.items() if name != "val" for row in range(min(across, len(split)))
    ]
    inputs = [dataset.splits[name].images[row].astype(np.float32) for name, row in chosen]
    flags = [dataset.splits[name].subset(np.array([row])).multi_hot(len(dataset.classes))[0] for name, row in chosen]
    labels = [", ".join(np.array(dataset.classes)[each]) or "no finding" for each in flags]
    captions = captions or [
        f"{short(name)}\n{short(label, 120)}" for (name, _), label in zip(chosen, labels, strict=True)
    ]
    title = title or f"{dataset.name} and its targets, as stored"
    if not signals:
        pictures = [each[:, :, each.shape[2] // 2] if each.ndim == 4 else each for each in inputs]
        low, high = np.percentile(pictures, (0.5, 99.5))
        shown = [np.clip(255 * (each - low) / ((high - low) or 1), 0, 255).astype(np.uint8) for each in pictures]
        return gallery(title, dataset.mark, shown, captions, across)
    rows = -(-len(chosen) // across)
    canvas = Canvas(f"{title} (first channels)", dataset.mark, (10, 0.9 + 1.5 * rows))
    panels = canvas.panels(rows, across, sharex=True)
    for panel, samples, caption in zip(panels, inputs, captions, strict=False):
        traces = samples[:, :_MOST_TRACES] - np.median(samples[:, :_MOST_TRACES], axis=0)
        panel.plot(
            np.arange(len(traces)) / dataset.form.rate_hz,
            traces - 0.8 * np.ptp(traces) * np.arange(traces.shape[1]),
            color=OURS,
            linewidth=0.6,
        )
        panel.set_yticks([])
        panel.set_title(fitted(caption.replace("\n", " · "), 10 / across, 9), size=9)
    canvas.supxlabel("seconds", size=9)
    return canvas
