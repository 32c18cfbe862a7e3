"""A grid's plan: each cell's run and cache keys, or why it cannot run."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from medbench import backends, files, settings
from medbench.core import store
from medbench.core.parameters import READING
from medbench.core.registry import get_benchmark
from medbench.core.run import PlannedRun, slug
from medbench.data.cases import Dataset, stand_in_note
from medbench.errors import MedbenchError, Unavailable
from medbench.grid.file import Cell
from medbench.grid.profiles import Profile
from medbench.grid.shipped import NOTEBOOKS
from medbench.models import custom, factory_weights
from medbench.reporting import reproduction
from medbench.settings import PACKAGE
from medbench.source_code import code_digest

SUMMARY_NOTEBOOK = NOTEBOOKS / "stages" / "4_summary.ipynb"


class _SharedData:
    """The dataset of the cells that ask for the same one. It is opened at most once, even if that fails."""

    outcome: Dataset | MedbenchError | None = None

    def give_to(self, run: PlannedRun) -> None:
        if self.outcome is None:
            try:
                self.outcome = run.dataset
            except MedbenchError as error:
                self.outcome = error
        if isinstance(self.outcome, MedbenchError):
            raise self.outcome.with_traceback(None)
        run.dataset = self.outcome


def make_plan(cells: list[Cell], profile: Profile, *, every_cause: bool = False) -> dict[str, Any]:
    """A cell that lacks its device opens no data, unless `every_cause` is wanted."""
    sharing = defaultdict(list)
    for cell in cells:
        benchmark = get_benchmark(cell.params["benchmark"])
        names = benchmark.data_parameters or benchmark.parameters.model_fields
        sharing[tuple(repr(cell.params[name]) for name in ("benchmark", *READING, *names))].append(cell)
    planned: dict[str, Any] = dict.fromkeys(cell_name(cell.params) for cell in cells)
    with factory_weights.remembering():
        for group in sharing.values():
            data = _SharedData()
            planned |= {cell_name(cell.params): _plan_cell(cell, profile, data, every_cause) for cell in group}
    code = [path for path in (PACKAGE / "reporting").rglob("*.*") if path.suffix != ".pyc"]
    references = reproduction.REFERENCE.rglob(reproduction.MANIFESTS)
    return {
        "format": store.FORMAT,
        "directory": str(Path.cwd()),
        "store": str(settings.runs_folder()),
        "summary_notebook": str(SUMMARY_NOTEBOOK),
        "summary_stamp": code_digest(SUMMARY_NOTEBOOK, *code, *references, stage="summary"),
        "cells": planned,
    }


def cell_name(params: dict[str, Any]) -> str:
    names = ("benchmark", "task", "modality", "dataset", "model", "backend", "device")
    label = "-".join(slug(Path(params[name]).name)[:24] for name in names if params.get(name))
    return f"{label}-s{params['seed']}-{files.fingerprint(params)[:8]}"


def is_current(folder: Path, name: str, plan: dict[str, Any]) -> bool:
    """Whether the report's folder holds the cell's notebook, and the store its intact run, as they are planned."""
    cell, record = plan["cells"][name], files.read_json(folder / "cells" / f"{name}.json")
    if "run" not in cell or (record.get("status"), record.get("stamp")) != (store.DONE, cell["stamp"]):
        return False
    # Cells whose notes alone differ share a run, which keeps the summary of the last. The stamp vouches for this one's.
    keys = cell["keys"] | {"summary": None}
    return (folder / "notebooks" / f"{name}.ipynb").exists() and all(
        store.finished(Path(plan["store"]) / cell["run"], stage, key) for stage, key in keys.items()
    )


def _plan_cell(cell: Cell, profile: Profile, data: _SharedData, every_cause: bool) -> dict[str, Any]:
    given = cell.params
    threads: dict[str, Any] = {"threads": given["threads"] or profile.threads}
    run = PlannedRun(**given | threads)
    # A cluster's nodes may have devices that this machine lacks.
    errors = list(_device_errors(given["backend"], given["device"], given["precision"])) if profile.local else []
    if every_cause or not errors:
        try:
            data.give_to(run)
            entry = _runnable(run, cell, profile)
        except MedbenchError as error:
            errors.append(error)
    if cell.otherwise and len(errors) == 1 and isinstance(cause := data.outcome, Unavailable) and cause in errors:
        entry = _plan_cell(Cell(cell.otherwise, cell.resources), profile, _SharedData(), every_cause)
        return entry | {"lacks": {stand_in_note(cause): cause.download} | entry["lacks"]}
    if not errors:
        return entry
    status = store.NOT_RUN if all(isinstance(error, Unavailable) for error in errors) else store.FAILED
    lacks = {str(error): error.download if isinstance(error, Unavailable) else None for error in errors}
    return {"params": given, "status": status, "cause": "\n".join(lacks), "lacks": lacks}


def _runnable(run: PlannedRun, cell: Cell, profile: Profile) -> dict[str, Any]:
    notebook = run.benchmark.notebook or NOTEBOOKS / f"{run.benchmark.name}.ipynb"
    if not run.benchmark.notebook and not notebook.is_file():
        notebook = Path(__file__).with_name("four_stages.ipynb")
    gpu = {"gpu": profile.resources.get("gpu", 1) if run.params.device == "cuda" else None}
    resources = profile.resources | gpu | cell.resources
    return {
        "params": cell.params,
        # Pinned here, so that every node agrees with the plan and none tries a failed download again.
        # Timing waits for a job of its own, when no other cell is running.
        "injected": cell.params | {"threads": run.params.thread_count, "timing": False},
        "factory": "source" in run.plan.settings or custom.is_custom(str(run.plan.settings.get("encoder"))),
        "offline": run.dataset.synthetic,
        "lacks": {stand_in_note(cause): cause.download} if (cause := run.dataset.stands_in) else {},
        "timed": run.timed,
        "resources": {name: value for name, value in resources.items() if value},
        "notebook": str(notebook),
        "run": run.folder.relative_to(settings.runs_folder()).as_posix(),
        "keys": {stage: run.keys[stage] for stage in store.STAGES},
        "stamp": files.fingerprint(run.keys["summary"], files.checksum(notebook)),
    }


@cache
def _device_errors(backend: str, device: str, precision: str) -> tuple[MedbenchError, ...]:
    try:
        if (device, precision) != ("cpu", "float32"):
            backends.backend_class(backend).require(device, precision)
    except Unavailable as error:
        return (error,)
    return ()
