"""BenchMD's runs side by side: their scores by method and budget, and the methods' ranks."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from medbench.benchmarks.benchmd.parameters import METHODS
from medbench.benchmarks.benchmd.recipes import MODELS
from medbench.benchmarks.benchmd.scoring import published_table
from medbench.display.tables import joint_mark, named, titled
from medbench.models.custom import is_custom
from medbench.reporting.publishing.contents import Comparison, Section
from medbench.user_code import short_name

METHOD = ["pretrain", "transfer", "labels"]
COLUMNS = ["modality", "source", "kind", *METHOD, "examples", "split", "value", "low", "high", "mark"]
_OF_THE_METHOD = ("pretrain_steps", "weights", "labels", "model")
_MOST_KINDS = 6  # that are drawn


class Transfers(Comparison):
    figure_names = "(label-efficiency|shift)(-synthetic|-reduced|-partial)*"

    @cached_property
    def transfers(self) -> pd.DataFrame:
        """A table of BenchMD's runs by method, budget and split, for `plots.label_efficiency` and `plots.shift`."""
        return transfer_table(self.report.scores, {run.name: run.manifest for run in self.report.runs})

    @property
    def ranks(self) -> pd.DataFrame:
        """A table of each pretraining method's mean rank on the targets, by modality."""
        return ranks(self.transfers)

    @property
    def published_transfers(self) -> pd.DataFrame:
        """The table that BenchMD published, for these runs' modalities."""
        table = published_table()
        return table[table["modality"].isin(self.transfers["modality"])].dropna(axis=1, how="all")

    @property
    def published_ranks(self) -> pd.DataFrame:
        """A table of each pretraining method's mean rank on the targets, in BenchMD's own results."""
        targets = published_table().query("role == 'target'")
        ranked = targets[list(METHODS)].rank(axis=1, ascending=False).groupby(targets["modality"], sort=False).mean()
        return _in_order(ranked.reset_index())

    def sections(self) -> list[Section]:
        shown = self.ranks.map(
            lambda cell: "" if pd.isna(cell) else f"{cell:.2f}" if isinstance(cell, float) else str(cell)
        )
        return [Section("methods", "Pretraining methods", shown, "Each method's mean rank on the targets; 1 is best.")]

    def figures(self) -> Iterator[tuple[str, str, Any]]:
        from medbench.benchmarks.benchmd import plots

        for mark, runs in self.transfers.groupby("mark"):
            budgets = runs.groupby(["source", "kind"])["labels"].nunique()
            if len(budgets) <= _MOST_KINDS and budgets.max() > 1:
                for name, plot in (("label-efficiency", plots.label_efficiency), ("shift", plots.shift)):
                    yield "-".join([name, *filter(None, mark.split(", "))]), "benchmd", plot(runs)


def transfer_table(scores: pd.DataFrame, manifests: Mapping[str, dict[str, Any]]) -> pd.DataFrame:
    """List each trained run's macro AUC on each split. Runs of one `kind` differ only in method, budget and seed."""
    rows = []
    for row in scores.query("benchmark == 'benchmd' and metric == 'auc' and group == 'all' and chosen").itertuples():
        manifest = manifests[row.run]
        if "budget" in (record := manifest["stages"]["inference"]):
            method = [manifest["settings"][name] for name in METHOD]
            figures = (record["budget"]["examples"], row.split, row.value, row.low, row.high, row.mark)
            rows.append((record["modality"], row.dataset, _kind(manifest), *method, *figures))
    return pd.DataFrame(rows, columns=COLUMNS)


def _kind(manifest: dict[str, Any]) -> str:
    params = manifest["params"]
    model = short_name(params["model"]) if is_custom(params["model"]) else params["model"].lower()
    usual = model in ("auto", MODELS[params["recipe"]]) or (model, manifest["settings"]["pretrain"]) == (
        "vit",
        "imagenet",
    )
    words = [params["recipe"]] if usual else [model, params["recipe"]]
    words += [f"{name}={value}" for name, value in manifest["overrides"].items() if name not in _OF_THE_METHOD]
    if params["label_files"]:
        words.append("the reference's labels")
    return named(params.get("name"), ", ".join([*words, manifest["framework"]]))


def ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean rank on the targets, 1 being best, over the settings in which every method was run."""
    rows = []
    for (modality, source, kind), runs in table[table["split"] != "val"].groupby(["modality", "source", "kind"]):
        # Budgets that draw every example are one setting.
        runs = runs.assign(labels=runs["labels"].mask(runs["examples"] == runs["examples"].max(), "full"))
        wide = runs.pivot_table("value", ["transfer", "labels", "split"], "pretrain").dropna()
        if wide.shape[1] > 1 and len(wide):
            name = titled(f"{source}, {kind}", joint_mark(runs["mark"]))
            places = wide.rank(axis=1, ascending=False).mean()
            rows.append({"modality": modality, "runs": name, "comparisons": len(wide), **places})
    return _in_order(pd.DataFrame(rows, columns=["modality", "runs", "comparisons", *METHODS]))


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(axis=1, how="all").round(2) if len(table) else table
