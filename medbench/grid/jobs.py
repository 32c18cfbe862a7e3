"""Snakemake's jobs, started in the report's folder: a cell's notebook, its timing, or the summary's notebook.

There is a process for each job, so this module imports little: the kernel does the work.
"""

import json
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from medbench import files
from medbench.core import store
from medbench.core.registry import PLUGINS
from medbench.core.store import DONE, FAILED, NOT_RUN, PLAN
from medbench.errors import MedbenchError, Unavailable, first_line
from medbench.user_code import is_reference

WORKED = "worked"  # the tag of cells that only teach, which a grid leaves out
# Each library would otherwise start a thread for every core of the machine.
_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "RAYON")
_OUTPUT_SECONDS = 300  # on a busy node, a finished cell's output can take longer to arrive than the usual 4


def execute(notebook: Path, target: Path, parameters: dict[str, Any]) -> tuple[str, str]:
    """The status and its cause. The executed notebook is kept whatever happens."""
    import nbformat
    import papermill
    from traitlets.config import Config

    with tempfile.TemporaryDirectory(prefix="medbench-", ignore_cleanup_errors=True) as scratch:
        _prepare_kernel(Path(scratch))
        # Local sockets, because kernels that start together race for TCP ports.
        sockets = {} if os.name == "nt" else {"transport": "ipc", "ip": f"{scratch}/kernel"}
        executed = Path(scratch) / "executed.ipynb"
        source = nbformat.read(notebook, as_version=4)
        source.cells = [cell for cell in source.cells if WORKED not in cell.metadata.get("tags", ())]
        client = {"shutdown_kernel": "immediate", "iopub_timeout": _OUTPUT_SECONDS}
        config = Config({"KernelManager": sockets, "NotebookClient": client})
        try:
            papermill.execute_notebook(source, executed, parameters, progress_bar=False, config=config)
        except papermill.PapermillExecutionError as error:
            return NOT_RUN if error.ename == Unavailable.__name__ else FAILED, str(error.evalue or error.ename)
        except RuntimeError as error:
            return FAILED, f"{first_line(error)}. It may have run out of memory; try a smaller batch_size."
        except TimeoutError:
            return FAILED, f"The kernel was silent for {_OUTPUT_SECONDS} s after a cell. The machine may be overloaded."
        except OSError as error:
            executed.unlink(missing_ok=True)
            return FAILED, f"Cannot write to {Path(scratch).parent}: {error.strerror}. Free some space, or set TMPDIR."
        finally:
            if executed.exists():
                files.write_bytes(target, executed.read_bytes())
    return DONE, ""


def _prepare_kernel(scratch: Path) -> None:
    # A user's own kernel named python3 may belong to another environment, whose medbench is not the one planned.
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel = {"argv": command, "display_name": "Python 3", "language": "python"}
    files.write_text(scratch / "kernels" / "python3" / "kernel.json", json.dumps(kernel))
    # The kernel is killed once it has finished, as unloading a framework takes a second. Its temporary files go here.
    os.environ |= {"JUPYTER_PATH": str(scratch), "TMPDIR": str(scratch)}


def run_cell(folder: Path, plan: dict[str, Any], name: str) -> None:
    """A failure is recorded, not raised, so that the other cells and the summary still run."""
    cell = plan["cells"][name]
    if cell["offline"]:
        os.environ["MEDBENCH_OFFLINE"] = "1"
    executed = folder / "notebooks" / f"{name}.ipynb"
    try:
        status, cause = execute(Path(cell["notebook"]), executed, cell["injected"])
    except MedbenchError as error:  # a disk with no room for the notebook may still have some for the record
        status, cause = FAILED, str(error)
    run_folder, key = Path(plan["store"]) / cell["run"], cell["keys"]["scoring"]
    if status == DONE and cell["factory"] and not store.finished(run_folder, "scoring", key):
        # Where the grid was planned, the factory may have lacked a GPU that it needs, or have rounded differently.
        from medbench.core.run import PlannedRun

        run = PlannedRun(**cell["injected"])
        run_folder, key = run.folder, run.keys["scoring"]
    if status == DONE and not store.finished(run_folder, "scoring", key):
        status, cause = FAILED, "Its code, data or libraries are not those that were planned. Run the grid again."
    if run_folder.is_dir() and executed.exists():
        with store.claim(run_folder):
            files.write_bytes(run_folder / "executed.ipynb", executed.read_bytes())
    record = {"status": status, "cause": cause, "stamp": cell["stamp"]}
    record["run"] = run_folder.relative_to(plan["store"]).as_posix()
    files.write_json(folder / "cells" / f"{name}.json", record)
    print(f"{name}: {status}. {cause}".strip(), file=sys.stderr)


def time_cell(folder: Path, plan: dict[str, Any], name: str) -> None:
    from medbench.porting.efficiency import time_run

    cell, cause = plan["cells"][name], ""
    record = files.read_json(folder / "cells" / f"{name}.json")
    if record.get("status") == DONE:
        try:
            time_run(Path(plan["store"]) / record.get("run", cell["run"]), cell["params"], cell["injected"]["threads"])
        except MedbenchError as error:
            cause = str(error)
    files.write_json(folder / "timings" / f"{name}.json", {"cause": cause})


def summarize(folder: Path, plan: dict[str, Any]) -> None:
    # A report imports nothing that a stored file names, so it is told which of the user's benchmarks the grid ran.
    references = {name for cell in plan["cells"].values() if is_reference(name := cell["params"]["benchmark"])}
    os.environ[PLUGINS] = ",".join([os.environ.get(PLUGINS, ""), *sorted(references)])
    status, cause = execute(Path(plan["summary_notebook"]), folder / "summary.ipynb", {"grid": str(folder)})
    if status != DONE:
        raise MedbenchError(f"The summary notebook failed: {cause}")


def main(kind: str, name: str = "") -> int:
    logging.getLogger("papermill").setLevel(logging.ERROR)
    folder = Path.cwd()
    plan = files.read_json(folder / PLAN)
    # Relative paths in parameters mean what they meant where the grid was started.
    os.chdir(plan["directory"])
    os.environ["MEDBENCH_RUNS"] = plan["store"]
    try:
        if kind == "summary":
            summarize(folder, plan)
        else:
            threads = str(plan["cells"][name]["injected"]["threads"])
            os.environ |= {f"{pool}_NUM_THREADS": threads for pool in _THREAD_POOLS}
            (time_cell if kind == "timing" else run_cell)(folder, plan, name)
    except MedbenchError as error:
        print(f"{name or kind}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
