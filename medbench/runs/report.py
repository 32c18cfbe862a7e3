"""Gathering stored runs into one table, with the mean and spread over seeds. No network is run."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from medbench import files
from medbench.benchmarks import get_benchmark
from medbench.benchmarks.benchmd.scoring import published_table
from medbench.data.cases import MEASURING_TASKS, REGION_TASKS
from medbench.errors import MedbenchError
from medbench.metrics.scores import COLUMNS
from medbench.reporting import tables, transfer
from medbench.reporting.speed import pairs_markdown
from medbench.runs import store
from medbench.runs.efficiency import EFFICIENCY
from medbench.runs.pairs import side_by_side
from medbench.runs.run import Run
from medbench.runs.stages import stored_baseline

PLAN = "plan.json"
OUTPUTS = ("scores.csv", "summary.md")
DONE, FAILED, NOT_RUN = "done", "failed", "not run"
_IDENTITY = ["benchmark", "dataset", "model", "recipe", "backend", "device"]
_RUN_COLUMNS = [*_IDENTITY, "seed", "data", "mark", "comparable", "setup", "run"]


@dataclass(frozen=True, repr=False)
class Report:
    """`scores` has every run's rows; runs that share a `setup` differ in seed alone. `missing` has the other cells."""

    scores: pd.DataFrame
    missing: pd.DataFrame
    folders: dict[str, Path] = field(default_factory=dict)  # of each `run`

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Set-ups that differ in framework or device: the paired difference in accuracy, and the ratio of speeds."""
        return side_by_side(self.folders.values())

    @property
    def baselines(self) -> pd.DataFrame:
        """Each run's headline test score beside the trivial baseline's."""
        rows = []
        for run, scores in self.scores[self.scores["split"] == "test"].groupby("run", sort=False):
            baseline, headline = stored_baseline(self.folders[run]), scores.iloc[0]
            if len(baseline):
                paired = baseline[baseline["split"] == "test"].iloc[0]
                rows.append(
                    {
                        **headline[["setup", "seed", "metric"]],
                        "ours": tables.with_interval(*headline[["value", "low", "high"]]),
                        "baseline": f"{tables.figure(paired['baseline'])} ({paired['name']})",
                        "paired difference": tables.difference(*paired[["difference", "low", "high"]]),
                    }
                )
        return pd.DataFrame(rows)

    @cached_property
    def transfers(self) -> pd.DataFrame:
        """BenchMD's runs by method, budget and split, as `plots.label_efficiency` and `plots.shift` take them."""
        runs = self.scores.loc[self.scores["benchmark"] == "benchmd", "run"].unique()
        return transfer.transfer_table(self.scores, {run: store.read_manifest(self.folders[run]) for run in runs})

    @property
    def ranks(self) -> pd.DataFrame:
        """Each pretraining method's mean rank on the targets, by modality."""
        return transfer.ranks(self.transfers)

    @property
    def published_transfers(self) -> pd.DataFrame:
        """BenchMD's own table, for these runs' modalities."""
        table = published_table()
        return table[table["modality"].isin(self.transfers["modality"])].dropna(axis=1, how="all")

    @property
    def published_ranks(self) -> pd.DataFrame:
        return transfer.published_ranks()

    @property
    def timings(self) -> pd.DataFrame:
        """One row per timed run and batch size."""
        runs = self.scores.drop_duplicates("run")
        rows = [
            {"setup": run.setup, "seed": run.seed, **row}
            for run in runs.itertuples()
            for row in files.read_json(self.folders[run.run] / EFFICIENCY).get("rows", ())
        ]
        return pd.DataFrame(rows).dropna(axis=1, how="all")

    @property
    def failures(self) -> int:
        return int((self.missing["status"] == FAILED).sum())

    def table(self) -> pd.DataFrame:
        """One row per set-up: each test metric's, or each target's headline's, mean ± standard deviation over seeds."""
        rows = []
        for setup, runs in self.scores[self.scores["group"] == "all"].groupby("setup", sort=False):
            held_out = ~runs["split"].isin(["train", "val"])
            scored = (runs[held_out] if held_out.any() else runs).drop_duplicates(["seed", "split", "metric"])
            figures = {
                metric if split == "test" else f"{metric} on {split}": _spread(group["value"])
                for (split, metric), group in scored.groupby(["split", "metric"], sort=False)
                if split == "test" or metric == runs["metric"].iloc[0]
            }
            rows.append({"setup": setup, "data": runs["data"].iloc[0], "seeds": runs["seed"].nunique(), **figures})
            skipped = store.read_manifest(self.folders[runs["run"].iloc[0]])["stages"]["scoring"].get("skipped", {})
            if lost := [f"{skipped[unit]} {unit}" for unit in ("cases", "boxes") if skipped.get(unit)]:
                rows[-1]["skipped"] = ", ".join(lost)
        return pd.DataFrame(rows).fillna("")

    def markdown(self) -> str:
        parts = []
        if len(self.scores):
            parts += ["**Test scores: mean ± standard deviation over seeds**", tables.markdown(self.table())]
        if len(baselines := self.baselines):
            parts += ["**Against a trivial baseline, with 95% intervals**", tables.markdown(baselines)]
        if len(ranks := self.ranks):
            parts += ["**Pretraining methods: mean rank on the targets**", tables.markdown(ranks.fillna(""))]
        if len(self.pairs):
            parts += ["**Frameworks and devices side by side, with 95% intervals**", pairs_markdown(self.pairs)]
        if len(timings := self.timings):
            parts += ["**Inference, timed alone**", tables.markdown(timings)]
        if len(self.missing):
            parts += ["**Cells with no result**", tables.markdown(self.missing)]
        comparable = self.scores[self.scores["comparable"].astype(bool)]
        for name, dataset in dict.fromkeys(zip(comparable["benchmark"], comparable["dataset"], strict=True)):
            benchmark = get_benchmark(name)
            heading = f"**Published for {dataset}** ({benchmark.published_as}; {benchmark.citation})"
            parts += [heading, "Synthetic and reduced rows are not comparable with these."][
                : 1 + self.scores["mark"].any()
            ]
            parts += [tables.markdown(benchmark.published(dataset))] if benchmark.published else []
        return "\n\n".join(parts or ["No run has scores."]) + "\n"

    __repr__ = _repr_markdown_ = markdown

    def save(self, folder: str | os.PathLike[str]) -> None:
        for name, text in zip(OUTPUTS, (tables.csv(self.scores), self.markdown()), strict=True):
            files.write_text(Path(folder) / name, text)


def report(source: str | os.PathLike[str] | Iterable[Run]) -> Report:
    """From a grid's report folder, from every run stored below any other folder, or from runs that were scored."""
    missing: list[tuple[str, str, str]] = []
    if not isinstance(source, str | os.PathLike):
        folders = [run.folder for run in source]
    elif plan := files.read_json(Path(source) / PLAN):
        folders, missing = _grid_cells(Path(source), plan)
    else:
        folders = sorted(path.parent for path in Path(source).absolute().rglob(store.MANIFEST))
        if not folders:
            raise MedbenchError(f"{source} holds no runs and no {PLAN}. Give a grid's report folder, or the store.")
    scored = {}
    for folder in dict.fromkeys(folders):
        if store.finished(folder, "scoring"):
            scored[folder] = store.read_manifest(folder)
        else:
            missing.append((_short(folder), FAILED, "Its scores are missing or were altered. Run it again."))
    scores = [
        tables.read_scores(folder / "scores.csv").assign(**_describe(manifest), setup=setup, run=_short(folder))
        for (folder, manifest), setup in zip(scored.items(), setup_names(list(scored.values())), strict=True)
    ]
    scores = [table for table in scores if len(table)] or [pd.DataFrame(columns=[*_RUN_COLUMNS, *COLUMNS])]
    return Report(
        pd.concat(scores, ignore_index=True)[[*_RUN_COLUMNS, *COLUMNS]],
        pd.DataFrame(missing, columns=["cell", "status", "cause"]),
        {_short(folder): folder for folder in scored},
    )


def _grid_cells(folder: Path, plan: dict[str, Any]) -> tuple[list[Path], list[tuple[str, str, str]]]:
    folders, missing = [], []
    for name, cell in plan["cells"].items():
        record = cell if "status" in cell else files.read_json(folder / "cells" / f"{name}.json")
        if record.get("status") == DONE:
            folders.append(Path(plan["store"]) / cell["run"])
            if cause := files.read_json(folder / "timings" / f"{name}.json").get("cause"):
                missing.append((f"{name} (timing)", FAILED, cause))
        else:
            missing.append(
                (name, record.get("status", FAILED), record.get("cause", "It did not finish. Run it again."))
            )
    return folders, missing


def _describe(manifest: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: manifest[name] for name in ("benchmark", "model", "recipe", "data", "comparable")},
        **{name: manifest["params"][name] for name in ("device", "seed")},
        "dataset": manifest["dataset"]["name"],
        "backend": manifest["framework"],
        "mark": store.mark_of(manifest),
    }


def setup_names(manifests: list[dict[str, Any]]) -> list[str]:
    """A name per run, equal only for runs that differ in nothing but the seed."""
    names, variants = [], dict[str, list[dict[str, Any]]]()
    for manifest in manifests:
        run, inference = _describe(manifest), manifest["stages"]["inference"]
        task = f", {task}" if (task := manifest["dataset"]["task"]) in (*REGION_TASKS, *MEASURING_TASKS) else ""
        label = f"{run['dataset']}{task}, {run['model']}, {run['recipe']}, {run['backend']} on {run['device']}"
        details = {
            "task": manifest["dataset"]["task"],
            "size": manifest["dataset"]["shape"][0],
            "threads": inference["threads"],
            "variant": manifest["setup_key"][:6],
        }
        names.append((tables.titled(label, run["mark"]), details))
        if details not in variants.setdefault(names[-1][0], []):
            variants[names[-1][0]].append(details)

    def telling(name: str, details: dict[str, Any]) -> str:
        keys = [key for key in details if len({other[key] for other in variants[name]}) > 1]
        plain = [key for key in keys if key != "variant"]
        enough = len({tuple(other[key] for key in plain) for other in variants[name]}) == len(variants[name])
        return "".join(f", {key}={details[key]}" for key in (plain if enough else keys))

    return [name + telling(name, details) for name, details in names]


def _spread(values: pd.Series) -> str:
    mean = tables.figure(values.mean(skipna=False))
    return mean if len(values) == 1 or values.isna().any() else f"{mean} ± {values.std():.3f}"


def _short(folder: Path) -> str:
    return "/".join(folder.parts[-4:])
