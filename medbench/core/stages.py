"""The four stages. Each runs those before it if need be, and none repeats work that the store already holds."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from medbench import files
from medbench.backends.interrupts import resumable
from medbench.cell_objects import running
from medbench.core import store
from medbench.core.inference import run_inference
from medbench.core.keys import code_of, data_keys
from medbench.core.parameters import OWN_CODE
from medbench.core.records import AuditRecord, read_record
from medbench.core.registry import get_task
from medbench.core.results import Inference
from medbench.core.run import Run
from medbench.core.scoring import score_splits
from medbench.core.store import BASELINE_PREDICTIONS, BASELINE_SCORES, PREDICTIONS, SCORES, SKIPPED, SUMMARY
from medbench.core.thresholds import with_threshold
from medbench.data import audit as auditing
from medbench.data.cases import Dataset, marked
from medbench.data.predictions import Predictions
from medbench.display import tables
from medbench.display.summary import Summary
from medbench.errors import listing, within_memory
from medbench.provenance import hardware, provenance
from medbench.training.loop import JOURNAL, RESUME_FILE

Written = tuple[list[Path], dict[str, Any]]


@resumable()
def data(run: Run) -> Dataset:
    """Find, download or generate the run's cases.

    Args:
        run: The run. Nothing is trained.

    Returns:
        Its dataset, with a split for each of train, val and test.

    >>> stages.data(Run("medmnist", dataset="phantom")).splits["test"].labels
    """
    return run.dataset


@resumable()
def audit(run: Run | Dataset) -> auditing.Audit:
    """Look for absent classes, blank images, duplicates and leaks. All runs on the same data share the result.

    Args:
        run: A run, or a dataset.

    Returns:
        The `counts`, by check, and the `findings`, by case.

    >>> stages.audit(run).findings
    """
    if isinstance(run, Dataset):
        return auditing.audit(run)
    path = run.data_folder / f"audit-{data_keys(run.benchmark, run.dataset)['audit'][:12]}.json"
    if stored := read_record(path, AuditRecord):
        return auditing.Audit(run.dataset, [tuple(row) for row in stored["findings"]])
    found = auditing.audit(run.dataset)
    files.write_json(path, {"format": store.FORMAT, "findings": found.rows})
    return found


@resumable()
def infer(run: Run) -> Inference:
    """Train the run's model, unless it has a checkpoint, and predict the held-out cases.

    Args:
        run: The run. If an earlier call was interrupted, this one resumes.

    Returns:
        The training's `history`, and a `table(split)` of predictions.

    >>> stages.infer(run).table("test")
    """

    def work() -> Written:
        if borrowed := store.borrow_inference(run.folder, run.keys["inference"]):
            written, record = borrowed
        else:
            with within_memory(run.params.device), running(run.params.objects):
                written, record = run_inference(
                    run.method, run.params, run.dataset, run.plan, run.folder, baseline=run.benchmark.baseline
                )
            record |= {"hardware": hardware(), "threads": run.params.thread_count}
        if record.pop("thresholds", None) or run.params.threshold is not None:
            predictions, record["thresholds"] = with_threshold(
                Predictions.load(run.folder / PREDICTIONS), run.params.threshold
            )
            predictions.save(run.folder / PREDICTIONS)
        return written, record

    if run.params.objects and not store.finished(run.folder, "inference", run.keys["inference"]):
        run.renew()
    record = _cached(run, "inference", work)
    if run.params.name not in (None, store.read_manifest(run.folder)["params"].get("name")):
        store.rename(run.folder, str(run.params.name))
    for name in (RESUME_FILE, JOURNAL):
        with suppress(OSError):  # a finished run may lie in a read-only store
            (run.folder / name).unlink()
    return Inference(run.title, run.mark, Predictions.load(run.folder / PREDICTIONS), record)


@resumable()
def score(run: Run) -> pd.DataFrame:
    """Score the run's predictions, and return one row for each metric, split and group."""
    inference = infer(run)

    def work() -> Written:
        baseline = Predictions.load(run.folder / BASELINE_PREDICTIONS) if "baseline" in inference.record else None
        scores, differences = score_splits(run.benchmark, inference.predictions, baseline, run.further_metrics)
        scores.attrs["notes"] += _threshold_note(run, inference.thresholds)
        optional = {BASELINE_SCORES: differences, SKIPPED: pd.DataFrame(run.dataset.faults)}
        contents = {SCORES: scores, **{name: table for name, table in optional.items() if len(table)}}
        contents |= run.benchmark.export(inference.predictions, scores, run.dataset, run.folder.name)
        return _write(run, contents), scores.attrs | {"skipped": run.dataset.skipped}

    record = _cached(run, "scoring", work)
    scores = marked(tables.read_scores(run.folder / SCORES), run.mark)
    scores.attrs["notes"] = record["notes"]
    return scores


@resumable()
def summarize(run: Run) -> Summary:
    """Set the run's scores beside the baseline's and the published ones, and save its figures.

    Args:
        run: The run, which is trained and scored first if need be.

    Returns:
        A summary with `scores`, `baseline`, `published`, `notes` and `markdown()`.

    >>> print(stages.summarize(run))
    """
    scores = score(run)
    inference, published = infer(run), pd.DataFrame()
    if run.plan.comparable and run.benchmark.published:
        published = run.benchmark.published(run.dataset.name)
        if others := [
            name for name in published if "method" in published and name not in {"method", *scores["metric"]}
        ]:
            # A dataset may serve several tasks.
            published = published.drop(columns=others).dropna(thresh=2)
    audited = audit(run)
    summary = Summary(
        run.title,
        run.mark,
        scores,
        published,
        citation=f"{run.benchmark.published_as}, from {run.benchmark.citation}",
        notes=(*run.notes, *filter(None, [inference.record.get("input")]), *audited.warnings, *scores.attrs["notes"]),
        baseline=stored_baseline(run.folder),
        failures=inference.failures(),
        read=run.dataset.read,
        cautions=inference.cautions(),
        groups=run.benchmark.summary_groups,
    )

    def work() -> Written:
        from medbench.display import figures as plots

        figures = {"intervals": plots.intervals(summary), "learning_curves": plots.learning_curves(inference)}
        figures |= inference.task.figures(inference, run.dataset)
        pictures = {f"{name}.png": figure.png() for name, figure in figures.items()}
        return _write(run, {SUMMARY: summary.markdown().encode(), **pictures}), {"audit": audited.found}

    _cached(run, "summary", work)
    return summary


def _threshold_note(run: Run, thresholds: dict[str, float]) -> list[str]:
    if not isinstance(rule := run.params.threshold, str):
        return [] if rule is None else [f"A case is positive if its score is above {rule:g}."]
    fitted = listing((f"{value:.6g} for {name!r}" for name, value in thresholds.items()), 20)
    return [f"A case is positive from a score of {fitted}, fitted on val by {rule}. So val's scores are optimistic."]


def stored_baseline(folder: Path) -> pd.DataFrame:
    """Return the baseline's name and scores, and the run's paired differences from them, if it has a baseline."""
    entries = store.read_manifest(folder)["stages"]
    if BASELINE_SCORES not in entries["scoring"]["files"]:
        return pd.DataFrame()
    return pd.read_csv(folder / BASELINE_SCORES, float_precision="round_trip").assign(
        name=entries["inference"]["baseline"]
    )


def _write(run: Run, contents: Mapping[str, bytes | pd.DataFrame]) -> list[Path]:
    for name, content in contents.items():
        files.write_bytes(run.folder / name, content if isinstance(content, bytes) else tables.csv(content).encode())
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
            store.record(run.folder, stage, key, written, provenance() | details, header)
        return store.read_manifest(run.folder)["stages"][stage]


def _header(run: Run) -> dict[str, Any]:
    dataset, plan = run.dataset, run.plan
    return {
        "benchmark": run.benchmark.name,
        "citation": run.benchmark.citation,
        "params": run.params.model_dump(),
        "data": "synthetic" if plan.synthetic else "real",
        "reduced": plan.reduced,
        "partial": dataset.partial,
        "leak": dataset.leak,
        "comparable": plan.comparable,
        "dataset": {
            "key": run.keys["data"],
            **{
                name: getattr(dataset, name)
                for name in ("name", "origin", "checksum", "licence", "task", "classes", "positive")
            },
            "shape": dataset.shape,
            "cases": {name: len(split) for name, split in dataset.splits.items()},
        },
        **{name: getattr(plan, name) for name in ("model", "framework", "framework_version", "overrides")},
        "recipe": run.recipe,
        **({"folds": _folds(run)} if dataset.folded_from else {}),
        "settings": plan.settings,
        "submitted": bool(run.method.submitted),
        "setup_key": files.fingerprint(run.keys["setup"], run.keys["asked"]),
    }


def _folds(run: Run) -> dict[str, str]:
    """Return what the runs of one cross-validation share: their data, and their code."""
    own = [] if run.method.submitted else [run.plan.settings.get(name) for name in ("source", "backbone", *OWN_CODE)]
    code = code_of("inference", run.benchmark, get_task(run.dataset.task))
    return {"data": run.dataset.folded_from, "code": files.fingerprint(code, run.plan.framework_version, own)}
