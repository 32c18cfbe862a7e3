"""BenchMD's comparisons across runs: label efficiency, the cost of another hospital, and the methods' ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from medbench.benchmarks.benchmd.datasets import Study
from medbench.benchmarks.benchmd.parameters import METHODS
from medbench.benchmarks.benchmd.recipes import MODELS
from medbench.benchmarks.benchmd.scoring import published_table
from medbench.reporting.canvas import OURS, THEIRS, Canvas, gallery, short
from medbench.reporting.tables import titled

COLUMNS = [
    "modality",
    "source",
    "kind",
    "pretrain",
    "transfer",
    "labels",
    "examples",
    "split",
    "value",
    "low",
    "high",
    "mark",
]
_COLOURS = dict(zip(METHODS, (THEIRS, "#e69f00", OURS, "#009e73", "#cc79a7"), strict=True))
_NO_RUNS = "There are no BenchMD runs that trained a model."
_OF_THE_METHOD = ("pretrain_steps", "weights", "labels", "model")
_MOST_PANELS, _MOST_TRACES = 4, 3


def transfer_table(scores: pd.DataFrame, manifests: Mapping[str, dict[str, Any]]) -> pd.DataFrame:
    """Each trained BenchMD run's macro AUC on each split. Runs of one `kind` differ only in method, budget and seed."""
    rows = []
    for row in scores.query("benchmark == 'benchmd' and metric == 'auc' and group == 'all'").itertuples():
        settings, record = manifests[row.run]["settings"], manifests[row.run]["stages"]["inference"]
        if "budget" in record:
            manifest, model = manifests[row.run], row.model.partition(",")[0]
            changes = [f"{name}={value}" for name, value in manifest["overrides"].items() if name not in _OF_THE_METHOD]
            chosen = settings["pretrain"] != "imagenet" and model != MODELS[manifest["params"]["recipe"]]
            labelling = ["the reference's labels"] * bool(manifest["params"]["label_files"])
            kind = ", ".join([*[model] * chosen, manifest["params"]["recipe"], *changes, *labelling, row.backend])
            method = [settings[name] for name in ("pretrain", "transfer", "labels")]
            figures = (row.split, row.value, row.low, row.high, row.mark)
            rows.append((record["modality"], row.dataset, kind, *method, record["budget"]["examples"], *figures))
    return pd.DataFrame(rows, columns=COLUMNS)


def ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Each method's mean rank on the targets, 1 being best, over the settings in which every method was run."""
    rows = []
    for (modality, source, kind), runs in table[table["split"] != "val"].groupby(["modality", "source", "kind"]):
        # Budgets that draw every example are one setting.
        runs = runs.assign(labels=runs["labels"].mask(runs["examples"] == runs["examples"].max(), "full"))
        wide = runs.pivot_table("value", ["transfer", "labels", "split"], "pretrain").dropna()
        if wide.shape[1] > 1 and len(wide):
            name = titled(f"{source}, {kind}", _mark(runs))
            rows.append(
                {
                    "modality": modality,
                    "runs": name,
                    "comparisons": len(wide),
                    **wide.rank(axis=1, ascending=False).mean(),
                }
            )
    return _in_order(pd.DataFrame(rows, columns=["modality", "runs", "comparisons", *METHODS]))


def published_ranks() -> pd.DataFrame:
    """The same from BenchMD's own table."""
    targets = published_table().query("role == 'target'")
    ranked = targets[list(METHODS)].rank(axis=1, ascending=False).groupby(targets["modality"], sort=False).mean()
    return _in_order(ranked.reset_index())


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(axis=1, how="all").round(2) if len(table) else table


def label_efficiency(table: pd.DataFrame) -> Canvas:
    """Macro AUC against the examples that had labels: the mean over seeds, with the mean of their intervals."""
    sources = list(table.groupby(["source", "kind"], sort=False))
    canvas = Canvas("Label efficiency, with 95% intervals", _mark(table), (10, 0.9 + 2.8 * max(1, len(sources))))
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
                ylabel="" if at else f"AUC\n{short(f'{source}, {kind}', 34)}",
            )
            panel.set_title("source's val" if split == "val" else short(split, 26), size=10)
    canvas.legend(keys.values(), keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return canvas


def shift(table: pd.DataFrame) -> Canvas:
    """Each run's score on a target against its score at home. Below the diagonal, the other hospital costs it."""
    home = table["value"].where(table["split"] == "val").ffill()
    targets = list(table.assign(home=home)[table["split"] != "val"].groupby(["source", "split"], sort=False))
    rows = max(1, -(-len(targets) // _MOST_PANELS))
    canvas = Canvas("In and out of distribution: one point per run", _mark(table), (10, 1.1 + 2.8 * rows))
    if not targets:
        return canvas.say(_NO_RUNS if table.empty else "These runs have no targets.")
    panels, keys = canvas.panels(rows, min(len(targets), _MOST_PANELS)), {}
    for panel, ((source, split), runs) in zip(panels, targets, strict=False):
        panel.axline((0.5, 0.5), slope=1, color="black", linestyle=":", linewidth=1)
        for method, points in runs.groupby("pretrain", sort=False):
            (keys[method],) = panel.plot(points["home"], points["value"], "o", color=_COLOURS[method], ms=5)
            panel.vlines(points["home"], points["low"], points["high"], color=_COLOURS[method], alpha=0.4)
        panel.set(xlabel=f"AUC on {short(source, 22)}'s val", ylabel=f"AUC on {short(split, 22)}", box_aspect=1)
    for panel in panels[len(targets) :]:
        panel.set_axis_off()
    canvas.legend(keys.values(), keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return canvas


def _mark(table: pd.DataFrame) -> str:
    return ", ".join(dict.fromkeys(word for text in table["mark"] for word in text.split(", ") if word))


def examples(
    study: Study,
    chosen: list[tuple[str, int]] | None = None,
    title: str | None = None,
    captions: list[str] | None = None,
) -> Canvas:
    """The first few of each split, or those chosen by split and row, each under its caption or else its classes."""
    signals = len(study.form.space) == 1
    across = 2 if signals else 6
    chosen = chosen or [
        (name, row) for name, split in study.splits.items() if name != "val" for row in range(min(across, len(split)))
    ]
    inputs = [study.splits[name].images[row].astype(np.float32) for name, row in chosen]
    flags = [study.splits[name].subset(np.array([row])).flags(len(study.classes))[0] for name, row in chosen]
    labels = [", ".join(np.array(study.classes)[each]) or "no finding" for each in flags]
    captions = captions or [
        f"{short(name)}\n{short(label, 50 if signals else 22)}" for (name, _), label in zip(chosen, labels, strict=True)
    ]
    title = title or f"{study.name} and its targets, as stored"
    if not signals:
        pictures = [each[:, :, each.shape[2] // 2] if each.ndim == 4 else each for each in inputs]
        low, high = np.percentile(pictures, (0.5, 99.5))
        shown = [np.clip(255 * (each - low) / ((high - low) or 1), 0, 255).astype(np.uint8) for each in pictures]
        return gallery(title, study.mark, shown, captions, across)
    rows = -(-len(chosen) // across)
    canvas = Canvas(f"{title} (first channels)", study.mark, (10, 0.9 + 1.5 * rows))
    panels = canvas.panels(rows, across, sharex=True)
    for panel, samples, caption in zip(panels, inputs, captions, strict=False):
        traces = samples[:, :_MOST_TRACES] - np.median(samples[:, :_MOST_TRACES], axis=0)
        panel.plot(
            np.arange(len(traces)) / study.form.rate_hz,
            traces - 0.8 * np.ptp(traces) * np.arange(traces.shape[1]),
            color=OURS,
            linewidth=0.6,
        )
        panel.set_yticks([])
        panel.set_title(caption.replace("\n", " · "), size=9)
    canvas.supxlabel("seconds", size=9)
    return canvas
