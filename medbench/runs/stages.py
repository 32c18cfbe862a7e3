"""The four stages. Each runs those before it if need be, and none repeats work that the store already holds."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.data import audit as auditing
from medbench.data.cases import Dataset, marked
from medbench.data.predictions import Predictions
from medbench.errors import MedbenchError
from medbench.reporting import tables
from medbench.reporting.results import Inference, Summary
from medbench.runs import store
from medbench.runs.provenance import hardware, provenance
from medbench.runs.run import Run
from medbench.training.loop import RESUME_FILE

PREDICTIONS, SCORES, SUMMARY = "predictions.npz", "scores.csv", "summary.md"
Written = tuple[list[Path], dict[str, Any]]


def data(run: Run) -> Dataset:
    """Find, download or generate the cases."""
    return run.dataset


def audit(run: Run | Dataset) -> auditing.Audit:
    """Look for absent classes, blank images, duplicates and leaks. All runs on the same data share the result."""
    if isinstance(run, Dataset):
        return auditing.audit(run)
    path = run.folder.parents[1] / f"audit-{run.keys['audit'][:12]}.json"
    if stored := files.read_json(path):
        return auditing.Audit(run.dataset, [tuple(row) for row in stored["findings"]])
    found = auditing.audit(run.dataset)
    files.write_json(path, {"format": store.FORMAT, "findings": found.rows})
    return found


def infer(run: Run) -> Inference:
    """Train unless there is a checkpoint, then predict."""

    def work() -> Written:
        outcome = run.benchmark.infer(run.params, run.dataset, run.plan, run.folder)
        if not all(np.isfinite(split.scores).all() for split in outcome.predictions.splits.values()):
            raise MedbenchError("The model's output is not finite for some cases. Check its weights, or lower lr.")
        outcome.predictions.save(run.folder / PREDICTIONS)
        where = {"hardware": hardware(), "threads": run.params.thread_count}
        return [*outcome.files, run.folder / PREDICTIONS], outcome.record | where

    record = _cached(run, "inference", work)
    with suppress(OSError):  # a finished run may lie in a read-only store
        (run.folder / RESUME_FILE).unlink()
    return Inference(run.title, run.mark, Predictions.load(run.folder / PREDICTIONS), record)


def score(run: Run) -> pd.DataFrame:
    """One row per metric, split and group, with its 95% interval."""
    predictions = infer(run).predictions

    def work() -> Written:
        scores = run.benchmark.score(predictions)
        texts = {SCORES: tables.csv(scores), **run.benchmark.export(predictions, scores, run.dataset, run.folder.name)}
        return _write(run, {name: text.encode() for name, text in texts.items()}), {"notes": scores.attrs["notes"]}

    record = _cached(run, "scoring", work)
    scores = marked(tables.read_scores(run.folder / SCORES), run.mark)
    scores.attrs["notes"] = record["notes"]
    return scores


def summarize(run: Run) -> Summary:
    """The scores beside the published ones, with what a reader should know. Also saves the figures."""
    scores = score(run)
    published = run.benchmark.published(run.dataset.name) if run.plan.comparable else pd.DataFrame()
    notes = (*run.notes, *audit(run).warnings, *scores.attrs["notes"])
    summary = Summary(run.title, run.mark, scores, published, run.benchmark.citation, notes)
    inference = infer(run)

    def work() -> Written:
        from medbench.reporting import plots

        figures = {
            "intervals": plots.intervals(summary),
            "learning_curves": plots.learning_curves(inference),
            "roc": plots.roc(inference),
            "confusion": plots.confusion(inference),
            "worst_errors": plots.worst_errors(inference, run.dataset),
        }
        pictures = {f"{name}.png": figure.png() for name, figure in figures.items()}
        return _write(run, {SUMMARY: summary.markdown().encode(), **pictures}), {}

    _cached(run, "summary", work)
    return summary


def _write(run: Run, contents: dict[str, bytes]) -> list[Path]:
    for name, content in contents.items():
        files.write_bytes(run.folder / name, content)
    return [run.folder / name for name in contents]


def _cached(run: Run, stage: str, work: Callable[[], Written]) -> dict[str, Any]:
    key = run.keys[stage]
    if entry := store.finished(run.folder, stage, key):
        return entry
    with store.claim(run.folder):
        # Another process may have finished it while this one waited.
        if not store.finished(run.folder, stage, key):
            written, details = work()
            header = _header(run) if stage == "inference" else {}
            store.record(run.folder, stage, key, written, details | provenance(), header)
        return store.read_manifest(run.folder)["stages"][stage]


def _header(run: Run) -> dict[str, Any]:
    dataset, plan = run.dataset, run.plan
    return {
        "benchmark": run.benchmark.name,
        "params": run.params.model_dump(),
        "data": "synthetic" if plan.synthetic else "real",
        "reduced": plan.reduced,
        "comparable": plan.comparable,
        "dataset": {
            "key": run.keys["data"],
            **{name: getattr(dataset, name) for name in ("name", "origin", "checksum", "licence", "task", "classes")},
            "shape": dataset.shape,
            "cases": {name: len(split) for name, split in dataset.splits.items()},
        },
        **{name: getattr(plan, name) for name in ("model", "framework", "framework_version", "recipe", "overrides")},
        "settings": plan.settings,
        "setup_key": run.keys["setup"],
    }
