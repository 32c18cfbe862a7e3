"""Snakemake's jobs, started in the report's folder: a cell's notebook, its timing, or the summary's notebook."""

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
import papermill
from papermill.exceptions import PapermillExecutionError
from traitlets.config import Config

from medbench import files
from medbench.errors import MedbenchError, Unavailable, first_line
from medbench.runs import store
from medbench.runs.efficiency import time_run
from medbench.runs.report import DONE, FAILED, NOT_RUN, PLAN


def execute(notebook: Path, target: Path, parameters: dict[str, Any]) -> tuple[str, str]:
    """The status and its cause. The executed notebook is kept whatever happens."""
    with tempfile.TemporaryDirectory(prefix="medbench-") as scratch:
        # Local sockets, because kernels that start together race for TCP ports.
        sockets = {} if os.name == "nt" else {"transport": "ipc", "ip": f"{scratch}/kernel"}
        executed = Path(scratch) / "executed.ipynb"
        source = nbformat.read(notebook, as_version=4)
        try:
            papermill.execute_notebook(
                source, executed, parameters, progress_bar=False, config=Config({"KernelManager": sockets})
            )
        except PapermillExecutionError as error:
            return NOT_RUN if error.ename == Unavailable.__name__ else FAILED, str(error.evalue or error.ename)
        except RuntimeError as error:
            return FAILED, f"{first_line(error)}. It may have run out of memory; try a smaller batch_size."
        finally:
            if executed.exists():
                files.write_bytes(target, executed.read_bytes())
    return DONE, ""


def run_cell(folder: Path, plan: dict[str, Any], name: str) -> None:
    """A failure is recorded, not raised, so that the other cells and the summary still run."""
    cell = plan["cells"][name]
    if cell["offline"]:
        os.environ["MEDBENCH_OFFLINE"] = "1"
    executed = folder / "notebooks" / f"{name}.ipynb"
    status, cause = execute(Path(cell["notebook"]), executed, cell["injected"])
    run_folder = Path(plan["store"]) / cell["run"]
    if run_folder.is_dir() and executed.exists():
        with store.claim(run_folder):
            files.write_bytes(run_folder / "executed.ipynb", executed.read_bytes())
    files.write_json(folder / "cells" / f"{name}.json", {"status": status, "cause": cause, "stamp": cell["stamp"]})
    print(f"{name}: {status}. {cause}".strip(), file=sys.stderr)


def time_cell(folder: Path, plan: dict[str, Any], name: str) -> None:
    cell, cause = plan["cells"][name], ""
    if files.read_json(folder / "cells" / f"{name}.json").get("status") == DONE:
        try:
            time_run(Path(plan["store"]) / cell["run"], cell["params"], cell["injected"]["threads"])
        except MedbenchError as error:
            cause = str(error)
    files.write_json(folder / "timings" / f"{name}.json", {"cause": cause})


def main(arguments: list[str]) -> int:
    logging.getLogger("papermill").setLevel(logging.ERROR)
    folder = Path.cwd()
    plan = files.read_json(folder / PLAN)
    # Relative paths in parameters mean what they meant where the grid was started.
    os.chdir(plan["directory"])
    os.environ["MEDBENCH_RUNS"] = plan["store"]
    if arguments:
        (time_cell if arguments[1:] else run_cell)(folder, plan, arguments[0])
        return 0
    status, cause = execute(Path(plan["summary_notebook"]), folder / "summary.ipynb", {"grid": str(folder)})
    if status != DONE:
        print(f"The summary notebook failed: {cause}", file=sys.stderr)
    return int(status != DONE)


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
