"""Having Snakemake run what is missing from a grid."""

import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from medbench import files, settings
from medbench.core import records
from medbench.core.store import EFFICIENCY, PLAN, read_plan
from medbench.errors import MedbenchError, missing_package
from medbench.grid import folder as grid_folder
from medbench.grid.closing import closing_lines
from medbench.grid.file import read_cells
from medbench.grid.folder import FINISHED, LOG, LOG_HEADING, files_of
from medbench.grid.plan import is_current, make_plan
from medbench.grid.profiles import Profile
from medbench.reporting.publishing.ownership import OUTPUTS
from medbench.reporting.report import report

_CANCELLING_SECONDS, _POLL_SECONDS = 30, 1


class Outcome(NamedTuple):
    text: str
    failures: int


def default_folder(grid: Path) -> Path:
    # reports/reference/ is committed, and `make reference` distils it from this grid's own report.
    return Path("reports") / ("reference-runs" if grid.stem == "reference" else grid.stem)


def run_grid(grid: Path, folder: Path, profile: Profile, cores: int | None = None) -> Outcome:
    cells = read_cells(grid)
    for package in ("snakemake", "papermill"):
        if find_spec(package) is None:
            raise missing_package(package, "grid")
    if profile.executor == "slurm" and not shutil.which("sbatch"):
        raise MedbenchError("The profile is for SLURM, and sbatch is not on the PATH. Start the grid on a login node.")
    shown, folder = folder, folder.absolute()
    grid_folder.check_folder(folder, cells)
    with files.locked(folder / grid_folder.LOCK, "running this grid"):
        plan = make_plan(cells, profile)
        failed = False
        if prepare(folder, plan):
            failed = _snakemake(snakemake_command(folder, profile, cores), folder, plan) != 0
        else:
            print("Nothing has changed since the grid last ran.", file=sys.stderr)
        result = report(folder)
        if failed:
            # A job died without a record, so the summary notebook did not run. The report still says which.
            result.save(folder)
            if not result.failures:
                raise MedbenchError(f"Snakemake or the summary notebook failed. See {shown / LOG}.")
        return Outcome(closing_lines(result, plan, shown), result.failures)


def prepare(folder: Path, plan: dict[str, Any]) -> bool:
    """Tell whether there is work to do. Snakemake sees only which files exist, so outdated records are removed."""
    for inner in (folder, folder / "cells", folder / "notebooks", folder / "timings"):
        files.remove_partials(inner)
    earlier, cells = read_plan(folder), plan["cells"]
    runnable = {name for name, cell in cells.items() if "run" in cell}
    current = {name for name in runnable if is_current(folder, name, plan)}
    timings = {name: stored_timing(folder, name, plan) for name in current if cells[name]["timed"]}
    reported = all((folder / name).exists() for name in (FINISHED, *OUTPUTS))
    if plan == earlier and current == runnable and all(timings.values()) and reported:
        return False

    # The report goes first, so that a kill from here on cannot leave an old one looking finished.
    grid_folder.remove(folder, (*grid_folder.MARKERS, *OUTPUTS, grid_folder.SUMMARY_NOTEBOOK))
    known = {*earlier.get("cells", ()), *cells}
    outdated = [name for cell in known - current for name in files_of(cell)]
    outdated += [files_of(cell)[2] for cell in current if not timings.get(cell) or timings[cell]["busy"]]
    grid_folder.remove(folder, outdated)
    grid_folder.forget_jobs(folder, known)
    files.write_json(folder / PLAN, plan)
    return True


def stored_timing(folder: Path, name: str, plan: dict[str, Any]) -> dict[str, Any]:
    """Return the cell's timing, or nothing unless its job succeeded and the store still has the result."""
    succeeded = files.read_json(folder / "timings" / f"{name}.json").get("cause") == ""
    run = Path(plan["store"]) / plan["cells"][name]["run"]
    return records.read_record(run / EFFICIENCY, records.Timing) if succeeded else {}


def snakemake_command(folder: Path, profile: Profile, cores: int | None) -> list[str]:
    command = [sys.executable, "-P", "-m", "medbench.grid.tethered", "snakemake"]
    command += ["--snakefile", str(Path(__file__).with_name("Snakefile")), "--directory", str(folder)]
    # The grid's own lock dies with its holder; Snakemake's would outlive a kill and block the next start.
    command += ["--nolock", "--keep-going", "--rerun-incomplete", "--drop-metadata", "--rerun-triggers", "mtime"]
    command += ["--scheduler", "greedy", "--quiet", "rules", "host", "reason"]
    if profile.folder:
        command += ["--profile", str(profile.folder)]
    if profile.local:
        cores = cores or (profile.cores if isinstance(profile.cores, int) else settings.usable_cores())
    if cores:
        command += ["--cores", str(cores)]
    return [*command, "--config", f"all_cores={cores if profile.local else 0}"]


def _snakemake(command: list[str], folder: Path, plan: dict[str, Any]) -> int:
    """Its output goes to the log. The bar counts the records that jobs leave, which works on a cluster too."""
    cells = {name: cell for name, cell in plan["cells"].items() if "run" in cell}
    records = [FINISHED, *(files_of(name)[0] for name in cells)]
    records += [files_of(name)[2] for name, cell in cells.items() if cell["timed"]]

    def done() -> int:
        present = {
            f"{path.parent.name}/{path.name}" for inner in ("cells", "timings") for path in folder.glob(f"{inner}/*")
        }
        return len(present.intersection(records)) + (folder / FINISHED).exists()

    lacks = dict.fromkeys(cause for cell in plan["cells"].values() for cause in cell["lacks"])
    files.write_text(folder / LOG, "\n".join([LOG_HEADING, *lacks, ""]))
    # At a terminal the clock ticks on. In a file, the bar is drawn again only when a job ends.
    redraw_after = 0 if sys.stderr.isatty() else 1
    with (
        (folder / LOG).open("ab") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
        tqdm(
            desc=folder.name, total=len(records), initial=done(), unit="job", smoothing=0, miniters=redraw_after
        ) as bar,
    ):
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                bar.update(done() - bar.n)
            return process.returncode
        except KeyboardInterrupt:
            # Snakemake has had the same Ctrl-C, and needs a moment to cancel its jobs on a cluster.
            with suppress(subprocess.TimeoutExpired):
                process.wait(_CANCELLING_SECONDS)
            raise
