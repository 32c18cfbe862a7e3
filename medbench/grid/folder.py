"""A grid's own files in its report's folder, among which there may be files of the user's."""

import base64
import mmap
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from medbench import files
from medbench.core import store
from medbench.core.registry import all_benchmarks, get_benchmark
from medbench.grid.file import Cell
from medbench.grid.plan import cell_name
from medbench.reporting.publishing import ownership
from medbench.reporting.publishing.ownership import OUTPUTS

FINISHED = ".finished"  # written last, once the summary notebook has run
LOCK, LOG, SUMMARY_NOTEBOOK = ".lock", "grid.log", "summary.ipynb"
LOG_HEADING = "The log of `medbench grid`: what its cells lacked, and what Snakemake and its jobs printed.\n"
MARKERS = (FINISHED, ".cells-finished")
_SNAKEMAKE = ".snakemake"
_FIELDS = {"cells": {"status", "cause", "stamp"}, "timings": {"cause"}}
_SCRATCH = re.compile(rb'"output_path": ?"[^"]*medbench-\w+[/\\]+executed\.ipynb"')


def check_folder(folder: Path, cells: Collection[Cell]) -> None:
    """Refuse the folder if the grid, its report or Snakemake might replace or remove a file of the user's."""
    used = [get_benchmark(given) for given in sorted({cell.params["benchmark"] for cell in cells})]
    report, benchmarks = ownership.ReportFolder(folder), [benchmark.name for benchmark in used]
    # Which figures are drawn depends on the results, so this takes every name that one could have.
    added = [each.comparison.figure_names for each in all_benchmarks() if each.comparison]
    figure = "|".join([*(rf"{name}-\w+-[\w-]+" for name in benchmarks), "frameworks", *added])
    present = (f"figures/{path.name}" for path in sorted(folder.glob("figures/*")))
    reported = [
        *(ownership.LEDGER, *OUTPUTS),
        *(f"leaderboards/{name}.{suffix}" for name in benchmarks for suffix in ("md", "csv", "tex")),
        *(name for name in present if re.fullmatch(rf"figures/({figure})\.(pdf|png)", name)),
        "figures/frameworks.pdf",
        *(name for name in report.listed if name.startswith("notebooks/")),
    ]
    records = [store.PLAN, SUMMARY_NOTEBOOK, LOCK, LOG, *MARKERS]
    records += [name for cell in cells for name in files_of(cell_name(cell.params))]
    strangers = ownership.in_the_way(folder, reported, report.is_ours)
    strangers += ownership.in_the_way(folder, records, lambda name: _is_ours(folder, name))
    # The plan is written before Snakemake first starts.
    if (folder / _SNAKEMAKE).exists() and not any(_is_ours(folder, name) for name in (store.PLAN, *MARKERS)):
        strangers.append(_SNAKEMAKE)
    ownership.refuse(folder, strangers)


def files_of(cell: str) -> tuple[str, str, str]:
    """A cell's record, its notebook and its timing's record."""
    return f"cells/{cell}.json", f"notebooks/{cell}.ipynb", f"timings/{cell}.json"


def remove(folder: Path, names: Iterable[str]) -> None:
    """Delete those of the files that medbench wrote."""
    report = ownership.ReportFolder(folder)
    for name in names:
        if report.is_ours(name) if name in OUTPUTS else _is_ours(folder, name):
            (folder / name).unlink()


def forget_jobs(folder: Path, cells: Iterable[str]) -> None:
    """Delete Snakemake's notes on our outputs, which are not written atomically and add nothing to the records."""
    outputs = [*MARKERS, *(name for cell in cells for name in files_of(cell))]
    # It names a note by its output's path in Base64, and cuts a long name into folders that start with @.
    ours = {base64.urlsafe_b64encode(name.encode()).decode() for name in outputs}
    for notes in (folder / _SNAKEMAKE / "metadata", folder / _SNAKEMAKE / "incomplete"):
        for path in list(notes.rglob("*")):
            if "".join(path.relative_to(notes).parts).replace("@", "") in ours:
                path.unlink()


def _is_ours(folder: Path, name: str) -> bool:
    """Jobs write these on many machines at once, so they are known by their content and not from a ledger."""
    path = folder / name
    if path.is_symlink() or not path.is_file():
        return False
    if name == store.PLAN:
        return "summary_notebook" in store.read_plan(folder)
    if path.suffix == ".json":
        return files.read_json(path).keys() - {"run"} == _FIELDS[path.parent.name]
    if path.suffix == ".ipynb":
        return _was_executed_by_a_job(path)
    if name == LOG:
        with path.open("rb") as log:
            return log.read(len(LOG_HEADING)) == LOG_HEADING.encode()
    return path.stat().st_size == 0


def _was_executed_by_a_job(notebook: Path) -> bool:
    """Papermill notes at a notebook's end where it wrote it, which for our jobs is a scratch folder."""
    with (
        suppress(OSError, ValueError),
        notebook.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return bool(_SCRATCH.match(content, max(0, content.rfind(b'"output_path"'))))
    return False
