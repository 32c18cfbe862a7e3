"""Reading stored runs, each once and without touching its weights."""

import csv
import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from medbench import files
from medbench.core import stages, store
from medbench.core.records import CellRecord, Timing, read_record
from medbench.core.registry import find_task
from medbench.core.run import Run
from medbench.core.store import BASELINE_SCORES, DONE, EFFICIENCY, FAILED, NOT_RUN, PLAN, SCORES
from medbench.display import tables
from medbench.display.tables import Score
from medbench.errors import MedbenchError, Unavailable
from medbench.metrics.scorer import ALL

RUN_COLUMNS = [
    *("benchmark", "dataset", "task", "model", "recipe", "backend", "device"),
    *("seed", "data", "mark", "comparable", "setup", "run", "name", "fold"),
]
Manifest = dict[str, Any]


@dataclass(eq=False)
class StoredRun:
    folder: Path
    manifest: Manifest
    scores: list[Score] = field(default_factory=list)
    baseline: list[dict[str, str]] = field(default_factory=list)  # the rows of its baseline.csv
    notebook: Path | None = None
    selected: dict[str, float] = field(default_factory=dict)  # the validation figures of the epoch that it kept

    @cached_property
    def name(self) -> str:
        return "/".join(self.folder.parts[-4:])

    @property
    def seed(self) -> int:
        return self.manifest["params"]["seed"]

    @cached_property
    def held_out(self) -> dict[str, dict[str, Score]]:
        """Overall scores by split and metric, the headline first. Validation stands in if nothing else is labelled."""
        splits: dict[str, dict[str, Score]] = {}
        for score in self.scores:
            if score.group == ALL:
                splits.setdefault(score.split, {})[score.metric] = score
        return {name: scores for name, scores in splits.items() if name not in ("train", "val")} or splits

    def headline(self, split: str) -> Score:
        return next(iter(self.held_out[split].values()))

    @cached_property
    def timing(self) -> dict[str, Any]:
        return read_record(self.folder / EFFICIENCY, Timing)

    def vouched(self, stage: str, name: str) -> bytes | None:
        """Return a file's content, if it is what the manifest says that the stage wrote."""
        try:
            expected, content = self.manifest["stages"][stage]["files"][name], (self.folder / name).read_bytes()
        except (KeyError, OSError):
            return None
        return content if hashlib.sha256(content).hexdigest() == expected else None


@dataclass(frozen=True, eq=False)
class Setup:
    """Runs that differ only in seed. `manifest` is the first one's. `swept` has its values of a sweep's parameters."""

    name: str
    runs: list[StoredRun]
    swept: dict[str, str] = field(default_factory=dict)

    @property
    def manifest(self) -> Manifest:
        return self.runs[0].manifest


@dataclass(frozen=True)
class Missing:
    cell: str
    status: str
    cause: str
    notebook: Path | None = None


def gather(source: str | os.PathLike[str] | Iterable[Run]) -> tuple[list[StoredRun], list[Missing]]:
    notebooks: dict[Path, Path | None]
    missing: list[Missing] = []
    names: dict[Path, str] = {}
    if not isinstance(source, str | os.PathLike):
        notebooks, missing, names = _carried_out(source)
    elif plan := store.read_plan(Path(source)):
        notebooks, missing = grid_cells(Path(source).absolute(), plan)
    else:
        notebooks = dict.fromkeys(_runs_below(Path(source).absolute()))
        if not notebooks:
            lack = f"its {PLAN} is damaged or is not a grid's" if (Path(source) / PLAN).exists() else f"no {PLAN}"
            raise MedbenchError(f"{source} holds no runs and {lack}. Give a grid's report folder, or the store.")
    runs = []
    for folder, executed in notebooks.items():
        run = StoredRun(folder, store.read_manifest(folder), notebook=executed or _existing(folder / "executed.ipynb"))
        if folder in names:
            run.manifest["params"]["name"] = names[folder]
        if list(run.manifest.get("stages", ())) == ["inference"]:
            missing.append(Missing(run.name, NOT_RUN, "It has predictions, and has not been scored.", run.notebook))
        elif read_scores(run):
            runs.append(run)
        else:
            cause = "Its scores are missing or were altered. Run it again."
            missing.append(Missing(run.name, FAILED, cause, run.notebook))
    _join_submissions(runs)
    return runs, missing


def _carried_out(source: Iterable[Run]) -> tuple[dict[Path, Path | None], list[Missing], dict[Path, str]]:
    """Train and score the runs that need it. Return their folders, those that this machine cannot run, and names."""
    folders: dict[Path, Path | None] = {}
    names: dict[Path, str] = {}
    missing = []
    for run in [source] if isinstance(source, Run) else source:
        if not isinstance(run, Run):
            raise MedbenchError(f"A report takes runs or one folder, and not a list with a {type(run).__name__}.")
        try:
            stages.score(run)
        except Unavailable as error:
            params = run.params
            missing.append(Missing(tables.named(params.name, f"{params.model}, {params.backend}"), NOT_RUN, str(error)))
        else:
            folders[run.folder] = None
            names |= {run.folder: run.params.name} if run.params.name else {}
    return folders, missing, names


def _join_submissions(runs: list[StoredRun]) -> None:
    """Submissions under one name are the seeds of one set-up, unless a seed comes twice."""
    groups: dict[str, list[StoredRun]] = {}
    for run in (run for run in runs if run.manifest.get("submitted")):
        alike = describe(run.manifest) | {"seed": None, "data": run.manifest["dataset"]["key"]}
        groups.setdefault(files.fingerprint(alike), []).append(run)
    for key, group in groups.items():
        if len({run.seed for run in group}) == len(group):
            for run in group:
                run.manifest["setup_key"] = key


def _runs_below(root: Path) -> list[Path]:
    """Other programs write manifests too. A run's is one of ours, or lies beside predictions if it is damaged."""
    folders = sorted(path.parent for path in root.rglob(store.MANIFEST))
    return [folder for folder in folders if (folder / store.PREDICTIONS).exists() or store.read_manifest(folder)]


def grid_cells(folder: Path, plan: dict[str, Any]) -> tuple[dict[Path, Path | None], list[Missing]]:
    """Return the folder and the notebook of each cell that is done, and the cells that are not."""
    notebooks, missing = {}, []
    for name, cell in plan["cells"].items():
        record = cell if "status" in cell else read_record(folder / "cells" / f"{name}.json", CellRecord)
        notebook = _existing(folder / "notebooks" / f"{name}.ipynb")
        status, run = record.get("status", FAILED), record.get("run", cell.get("run"))
        if status == DONE and run:
            notebooks[Path(plan["store"]) / run] = notebook
            if cause := read_record(folder / "timings" / f"{name}.json", CellRecord).get("cause"):
                missing.append(Missing(f"{name} (timing)", FAILED, cause))
        else:
            cause = record.get("cause", "It did not finish. Run it again.")
            missing.append(Missing(name, NOT_RUN if status == NOT_RUN else FAILED, cause, notebook))
    return notebooks, missing


def read_scores(run: StoredRun) -> bool:
    """Read the run's scores into it, and tell whether they are intact."""
    if (scores := run.vouched("scoring", SCORES)) is None:
        return False
    if BASELINE_SCORES in run.manifest["stages"]["scoring"]["files"]:
        if (baseline := run.vouched("scoring", BASELINE_SCORES)) is None:
            return False
        run.baseline = list(csv.DictReader(io.StringIO(baseline.decode(), newline="")))
    run.scores = tables.score_rows(scores)
    # Learning curves are most of a manifest, and no report shows them.
    inference = run.manifest["stages"]["inference"]
    epochs = [each for each in inference.get("history", ()) if isinstance(each, dict) and "epoch" in each]
    run.selected = next((each for each in epochs if each["epoch"] == inference.get("selected_epoch")), {})
    for record in (inference, *(part for part in inference.values() if isinstance(part, dict))):
        record.pop("history", None)
    return True


def setups_of(runs: Sequence[StoredRun]) -> list[Setup]:
    setups: dict[str, Setup] = {}
    for run, name in zip(runs, setup_names([run.manifest for run in runs]), strict=True):
        setups.setdefault(name, Setup(name, [])).runs.append(run)
    for setup in setups.values():
        setup.runs.sort(key=lambda run: run.seed)
    return list(setups.values())


def tidy_scores(setups: Sequence[Setup]) -> pd.DataFrame:
    runs = [(setup.name, run) for setup in setups for run in setup.runs]
    described = pd.DataFrame(
        [describe(run.manifest) | {"setup": name, "run": run.name} for name, run in runs], columns=RUN_COLUMNS
    )
    repeated = described.loc[described.index.repeat([len(run.scores) for _, run in runs])].reset_index(drop=True)
    scores = pd.DataFrame([score for _, run in runs for score in run.scores], columns=Score._fields)
    return pd.concat([repeated, scores.astype(tables.SCORE_TYPES)], axis=1)


def describe(manifest: Manifest) -> dict[str, Any]:
    return {
        **{name: manifest[name] for name in ("benchmark", "model", "recipe", "data", "comparable")},
        **{name: manifest["params"][name] for name in ("device", "seed")},
        "name": manifest["params"].get("name") or "",
        "fold": manifest["params"].get("fold"),
        "dataset": manifest["dataset"]["name"],
        "task": manifest["dataset"]["task"],
        "backend": manifest["framework"],
        "mark": store.mark_of(manifest),
    }


def lower_is_better(manifest: Manifest) -> list[str]:
    """Return what the run recorded, which covers its plug-ins. The first release left that to the task."""
    task = find_task(manifest["dataset"]["task"])
    return manifest["stages"]["scoring"].get("lower_is_better", task.lower_is_better if task else [])


def setup_names(manifests: list[Manifest]) -> list[str]:
    """Return a name per run, equal only for runs that differ in nothing but the seed."""
    if not all(manifests):
        raise MedbenchError(f"A run's {store.MANIFEST} is damaged or was not written by medbench. Run it again.")
    names = []
    for run in map(describe, manifests):
        task = "" if (known := find_task(run["task"])) and not known.named_in_reports else f", {run['task']}"
        label = f"{run['dataset']}{task}, {run['model']}, {run['recipe']}, {run['backend']} on {run['device']}"
        names.append(tables.titled(tables.named(run["name"], label), run["mark"]))
    endings = telling_apart(names, [setup_details(manifest) for manifest in manifests])
    return [f"{name}, {ending}" if ending else name for name, ending in zip(names, endings, strict=True)]


def setup_details(manifest: Manifest) -> dict[str, Any]:
    return {
        "task": manifest["dataset"]["task"],
        "size": next(iter(manifest["dataset"]["shape"]), None),
        "threads": manifest["stages"]["inference"]["threads"],
        "variant": manifest["setup_key"][:6],
    }


def telling_apart(names: Sequence[object], details: Sequence[dict[str, Any]]) -> list[str]:
    """Return, for each name, the details in which its namesakes differ. The last serves if the rest fall short."""
    variants: dict[object, set[tuple[Any, ...]]] = {}
    for name, each in zip(names, details, strict=True):
        variants.setdefault(name, set()).add(tuple(each.values()))
    shown = {}
    for name, found in variants.items():
        enough = len({values[:-1] for values in found}) == len(found)
        differing = [len(set(column)) > 1 for column in zip(*found, strict=True)]
        shown[name] = [*differing[:-1], not enough]
    return [
        ", ".join(f"{key}={value}" for (key, value), wanted in zip(each.items(), shown[name], strict=True) if wanted)
        for name, each in zip(names, details, strict=True)
    ]


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
