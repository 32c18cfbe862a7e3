"""`medbench runs`: the runs in the store, and removing some."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from medbench import files, settings
from medbench.core import store
from medbench.display import tables
from medbench.errors import MedbenchError, listing
from medbench.reporting.gathering import StoredRun, describe, read_scores
from medbench.training.loop import JOURNAL, RESUME_FILE

_BESIDE_THE_STAGES = (store.EFFICIENCY, store.PARITY, "executed.ipynb", RESUME_FILE, JOURNAL)
COLUMNS = ["id", "name", "benchmark", "dataset", "model", "recipe", "backend", "seed", "mark", "score", "made", "MB"]


def stored_runs() -> list[StoredRun]:
    """Return the finished runs, the oldest first."""
    folders = (path.parent for path in settings.runs_folder().glob(f"*/*/*/*/{store.MANIFEST}"))
    runs = [StoredRun(folder, manifest) for folder in folders if (manifest := store.read_manifest(folder))]
    return sorted(runs, key=lambda run: (run.manifest["stages"]["inference"]["time"], run.name))


def id_of(run: StoredRun) -> str:
    """Return the end of its folder's name, from the key on."""
    return run.folder.name.partition(f"-s{run.seed}-")[2] or run.folder.name


def table_of(runs: Sequence[StoredRun]) -> pd.DataFrame:
    rows = []
    for run in runs:
        scores = [run.headline(split) for split in run.held_out][:1] if read_scores(run) else []
        own = {
            "id": id_of(run),
            "score": "".join(f"{each.split} {each.metric} {tables.figure(each.value)}" for each in scores),
            "made": run.manifest["stages"]["inference"]["time"][:16].replace("T", " "),
            "MB": round(sum(path.stat().st_size for path in _own_files(run) if path.exists()) / 1e6, 1),
            "folder": str(run.folder),
        }
        rows.append(describe(run.manifest) | own)
    return pd.DataFrame(rows, columns=[*COLUMNS, "folder"])


def find_run(given: str, runs: Sequence[StoredRun], *, several: bool = False) -> list[StoredRun]:
    """Return the run with this id, name or folder. Unless `several` may be meant, a name must be one run's."""
    found = [run for run in runs if given == id_of(run) or Path(given).expanduser().resolve() == run.folder.resolve()]
    found = found or [run for run in runs if given == run.manifest["params"].get("name")]
    if not found:
        raise MedbenchError(
            f"No run in {settings.runs_folder()} has the id, name or folder {given!r}. See `medbench runs`."
        )
    if len(found) > 1 and not several:
        raise MedbenchError(
            f"{len(found)} runs are called {given!r}: {listing(map(id_of, found), 10)}. Give their ids."
        )
    return found


def remove(run: StoredRun) -> str:
    """Delete the files that medbench wrote, and say what happened. Any other file stays."""
    with store.claim(run.folder), files.writing(run.folder):
        for path in _own_files(run):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        run.folder.parent.rmdir()
    kept = f" Kept, as not medbench's: {listing(sorted(run.folder.iterdir()))}." if run.folder.exists() else ""
    return f"Removed {run.name}.{kept}"


def _own_files(run: StoredRun) -> list[Path]:
    """The manifest comes last, so that an interrupted removal can be repeated."""
    written = (name for stage in run.manifest["stages"].values() for name in stage["files"])
    return [run.folder / name for name in (*written, *_BESIDE_THE_STAGES, store.MANIFEST)]
