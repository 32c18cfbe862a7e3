"""Planning a grid, and having Snakemake run what is missing from it."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from medbench import files, settings
from medbench.data.cases import Dataset
from medbench.errors import MedbenchError, Unavailable, missing_package
from medbench.runs import store
from medbench.runs.efficiency import EFFICIENCY
from medbench.runs.grid_file import read_grid
from medbench.runs.keys import PACKAGE, digest
from medbench.runs.report import DONE, FAILED, NOT_RUN, OUTPUTS, PLAN, Report, report
from medbench.runs.run import PlannedRun, slug

NOTEBOOKS = PACKAGE.parent / "notebooks"
SUMMARY_NOTEBOOK = NOTEBOOKS / "stages" / "4_summary.ipynb"


def run_grid(grid: Path, folder: Path, *, cores: int | None = None, profile: Path | None = None) -> Report:
    parameters = read_grid(grid)
    for package in ("snakemake", "papermill"):
        if find_spec(package) is None:
            raise missing_package(package, "grid")
    if not SUMMARY_NOTEBOOK.exists():
        raise MedbenchError('Grids run the notebooks of a checkout. Install one with `pip install -e ".[grid]"`.')
    if profile and not profile.is_dir():
        raise MedbenchError(f"The profile {profile} is not a folder. Give one that holds a Snakemake config.yaml.")
    folder = folder.absolute()
    with files.locked(folder / ".lock", "running this grid"):
        plan = {
            "format": store.FORMAT,
            "directory": str(Path.cwd()),
            "store": str(settings.runs_folder()),
            "summary_notebook": str(SUMMARY_NOTEBOOK),
            "summary_stamp": digest([SUMMARY_NOTEBOOK, PACKAGE / "runs" / "report.py"]),
            "cells": _plan_cells(parameters),
        }
        _clear_outdated(folder, plan)
        status = _snakemake(folder, cores, profile)
        result = report(folder)
        if status:
            # A job died without a record, so the summary notebook did not run. The table still says which.
            result.save(folder)
            if not result.failures:
                raise MedbenchError(
                    f"Snakemake or the summary notebook failed. See {folder / 'summary.ipynb'} and above."
                )
    return result


def _plan_cells(parameters: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    datasets: dict[str, Dataset | MedbenchError] = {}
    cells = {}
    for given in parameters:
        run = PlannedRun(**given)
        words = [given[name] for name in ("benchmark", "dataset", "model", "backend", "device")]
        label = "-".join(slug(Path(word).name)[:24] for word in words)
        cell: dict[str, Any] = {"params": given}
        cells[f"{label}-s{given['seed']}-{files.fingerprint(given)[:8]}"] = cell
        request = files.fingerprint(given["benchmark"], [given[name] for name in run.benchmark.data_parameters])
        try:
            if isinstance(known := datasets.get(request), MedbenchError):
                raise known
            datasets[request] = run.dataset = known or run.dataset
            notebook = NOTEBOOKS / f"{run.benchmark.name}.ipynb"
            # Pinned here, so that every node agrees with the plan and none tries a failed download again.
            # Timing waits for a job of its own, when no other cell is running.
            pinned = {"threads": run.params.thread_count, "timing": False}
            cell |= {
                "injected": given | pinned,
                "timed": run.params.timing and run.plan.framework == run.params.backend,
                "offline": run.dataset.synthetic,
                "notebook": str(notebook),
                "run": run.folder.relative_to(settings.runs_folder()).as_posix(),
                "keys": {stage: run.keys[stage] for stage in store.STAGES},
                "stamp": files.fingerprint(run.keys["summary"], files.checksum(notebook)),
            }
        except MedbenchError as error:
            datasets.setdefault(request, error)
            cell |= {"status": NOT_RUN if isinstance(error, Unavailable) else FAILED, "cause": str(error)}
    return cells


def _clear_outdated(folder: Path, plan: dict[str, Any]) -> None:
    """Snakemake sees only which files exist, so remove each record that no longer holds."""
    for inner in (folder, folder / "cells", folder / "notebooks", folder / "timings"):
        files.remove_partials(inner)
    earlier = files.read_json(folder / PLAN)
    current = {name for name, cell in plan["cells"].items() if _is_current(folder, name, cell, Path(plan["store"]))}
    for name in {*earlier.get("cells", ()), *plan["cells"]} - current:
        (folder / "cells" / f"{Path(name).name}.json").unlink(missing_ok=True)
        (folder / "notebooks" / f"{Path(name).name}.ipynb").unlink(missing_ok=True)
    for record in (folder / "timings").glob("*.json"):
        timing = record.stem in current and files.read_json(
            Path(plan["store"]) / plan["cells"][record.stem]["run"] / EFFICIENCY
        )
        if not timing or timing["busy"]:
            record.unlink()
    wanted = [("cells", name) for name, cell in plan["cells"].items() if "run" in cell]
    wanted += [("timings", name) for name, cell in plan["cells"].items() if cell.get("timed")]
    # Snakemake would not remake the missing inputs of a summary that exists.
    if plan != earlier or not all((folder / kind / f"{name}.json").exists() for kind, name in wanted):
        for name in (*OUTPUTS, ".cells-finished"):
            (folder / name).unlink(missing_ok=True)
        files.write_json(folder / PLAN, plan)


def _is_current(folder: Path, name: str, cell: dict[str, Any], runs: Path) -> bool:
    record = files.read_json(folder / "cells" / f"{name}.json")
    return (
        "run" in cell
        and (record.get("status"), record.get("stamp")) == (DONE, cell["stamp"])
        and (folder / "notebooks" / f"{name}.ipynb").exists()
        and all(store.finished(runs / cell["run"], stage, key) for stage, key in cell["keys"].items())
    )


def _snakemake(folder: Path, cores: int | None, profile: Path | None) -> int:
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(Path(__file__).with_name("Snakefile"))]
    # The grid's own lock dies with its holder; Snakemake's would outlive a kill and block the next start.
    command += ["--directory", str(folder), "--nolock", "--keep-going", "--rerun-incomplete"]
    command += ["--rerun-triggers", "mtime", "--scheduler", "greedy", "--quiet", "rules", "host", "reason"]
    if profile:
        command += ["--profile", str(profile.absolute())]
    if cores or not profile:
        cores = cores or settings.usable_cores()
        command += ["--cores", str(cores)]
    command += ["--config", f"all_cores={cores or 0}"]
    return subprocess.run(command, stdout=2, check=False).returncode
