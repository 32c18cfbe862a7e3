"""A grid's dry run: what is cached, what would run and what is missing."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from medbench.core import store
from medbench.core.registry import get_benchmark
from medbench.display.tables import counted
from medbench.grid.file import read_cells
from medbench.grid.folder import check_folder
from medbench.grid.plan import is_current, make_plan
from medbench.grid.profiles import Profile
from medbench.grid.runner import Outcome, stored_timing
from medbench.training.loop import JOURNAL, RESUME_FILE

_SWITCHES = ("MEDBENCH_OFFLINE", "HF_HUB_OFFLINE")  # each turns some downloads off
_OFF = ("", "0", "false", "no", "off")
_IN_THE_NAME = ("benchmark", "task", "modality", "dataset", "model", "backend", "device", "seed")


def preview(grid: Path, folder: Path, profile: Profile) -> Outcome:
    """Downloads nothing, and writes to neither the store nor the report's folder."""
    cells = read_cells(grid)
    check_folder(folder, cells)
    allowed = [name for name in _SWITCHES if os.environ.get(name, "").lower() in _OFF]
    with _offline():
        plan = make_plan(cells, profile, every_cause=True)
    rows, states, causes = [], Counter[str](), Counter[str]()
    for name, cell in plan["cells"].items():
        downloads = {cause: each["name"] for cause, each in cell["lacks"].items() if each and each["switch"] in allowed}
        lines = [
            f"{downloads[cause]} is not on disk. The grid would try to download it." if cause in downloads else cause
            for cause in cell["lacks"]
        ]
        state = cell.get("status") or _work_left(folder, name, plan)
        if lines and len(downloads) == len(lines):
            state = "download"
        states[state] += 1
        causes.update(lines)
        rows.append(f"{state:9} {name} {_particulars(cell)}".rstrip())
    parts = ["\n".join(rows)]
    if causes:
        parts += ["\n".join(["Missing:", *(f"  {counted(count, 'cell')}: {cause}" for cause, count in causes.items())])]
    parts += [f"{counted(len(rows), 'cell')}: {', '.join(f'{count:,} {state}' for state, count in states.items())}."]
    return Outcome("\n\n".join(parts), states[store.FAILED])


def _work_left(folder: Path, name: str, plan: dict[str, Any]) -> str:
    cell = plan["cells"][name]
    if is_current(folder, name, plan):
        return "time" if cell["timed"] and not stored_timing(folder, name, plan) else "cached"
    run = Path(plan["store"]) / cell["run"]
    if not store.finished(run, "inference", cell["keys"]["inference"]):
        return "resume" if any((run / each).exists() for each in (RESUME_FILE, JOURNAL)) else "run"
    return "report" if store.finished(run, "scoring", cell["keys"]["scoring"]) else "rescore"


def _particulars(cell: dict[str, Any]) -> str:
    fields = get_benchmark(cell["params"]["benchmark"]).parameters.model_fields
    changed = {
        name: value
        for name, value in cell["params"].items()
        if name not in _IN_THE_NAME and value != fields[name].default
    }
    return " ".join(f"{name}={value}" for name, value in (changed | cell.get("resources", {})).items())


@contextmanager
def _offline() -> Iterator[None]:
    before = {name: os.environ[name] for name in _SWITCHES if name in os.environ}
    os.environ.update(dict.fromkeys(_SWITCHES, "1"))
    try:
        yield
    finally:
        for name in _SWITCHES:
            del os.environ[name]
        os.environ.update(before)
