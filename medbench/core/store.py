"""A run's folder. A stage counts as done only when the manifest, written last, vouches for each of its files."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from medbench import files
from medbench.core import records
from medbench.errors import MedbenchError

FORMAT = 1
MANIFEST = "manifest.json"
PREDICTIONS = "predictions.npz"
STAGES = ("inference", "scoring", "summary")
PLAN = "plan.json"  # in a grid's report folder
DONE, FAILED, NOT_RUN = "done", "failed", "not run"  # the status of a grid's cell
SUBMITTED = "submitted"  # in the place of a recipe, for predictions that were made elsewhere
EFFICIENCY = "efficiency.json"
PARITY = "parity.json"
SCORES, SUMMARY, SKIPPED = "scores.csv", "summary.md", "skipped.csv"
BASELINE_PREDICTIONS, BASELINE_SCORES = "baseline.npz", "baseline.csv"


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the run's manifest, or nothing if it is absent, damaged or not one of ours."""
    manifest = files.read_json(folder / MANIFEST)
    if type(manifest.get("format")) is int and manifest["format"] > FORMAT:
        raise MedbenchError(
            f"{folder} has format {manifest['format']}, and this medbench reads up to {FORMAT}. Upgrade medbench."
        )
    return manifest if records.is_manifest(manifest) else {}


def read_plan(folder: Path) -> dict[str, Any]:
    """Return the plan in a grid's report folder, or nothing if it is absent, damaged or not one of ours."""
    return records.read_record(folder / PLAN, records.GridPlan)


def mark_of(manifest: dict[str, Any]) -> str:
    from medbench.data.cases import mark  # brings in pandas, which a grid's job process does without

    return mark(
        manifest["data"] == "synthetic", manifest["reduced"], manifest.get("partial", False), manifest.get("leak", "")
    )


def finished(folder: Path, stage: str, key: str | None = None) -> dict[str, Any] | None:
    """Return the stage's entry in the manifest, if its files are intact and it was run under `key`."""
    entry = read_manifest(folder).get("stages", {}).get(stage)
    if not entry or key not in (None, entry["key"]):
        return None
    intact = all(
        (folder / name).is_file() and files.checksum(folder / name) == sha for name, sha in entry["files"].items()
    )
    return entry if intact else None


def record(
    folder: Path, stage: str, key: str, written: list[Path], details: dict[str, Any], header: dict[str, Any]
) -> None:
    """Enter a finished stage. Later stages' entries go, as do the files that these entries alone had named."""
    manifest = read_manifest(folder)
    stages = manifest.pop("stages", {})
    outdated = [stages.pop(name, {}) for name in STAGES[STAGES.index(stage) :]]
    stages[stage] = {"key": key, "files": {path.name: files.checksum(path) for path in written}, **details}
    files.write_json(folder / MANIFEST, {"format": FORMAT, **manifest, **header, "stages": stages})
    for name in {Path(name).name for entry in outdated for name in entry.get("files", ())} - set(
        stages[stage]["files"]
    ):
        (folder / name).unlink(missing_ok=True)


def rename(folder: Path, name: str) -> None:
    """Give a stored run another label. A read-only store keeps the old one."""
    with suppress(MedbenchError), claim(folder):
        manifest = read_manifest(folder)
        files.write_json(folder / MANIFEST, manifest | {"params": manifest["params"] | {"name": name}})


def borrow_inference(folder: Path, key: str) -> tuple[list[Path], dict[str, Any]] | None:
    """Copy the files of a neighbour that was only scored differently. Return them with their record."""
    for other in sorted(folder.parent.glob(f"*-{key[:12]}*")):
        if other != folder and (entry := finished(other, "inference", key)):
            names = entry.pop("files")
            for name in names:
                with files.atomic(folder / name) as partial:
                    shutil.copyfile(other / name, partial)
            return [folder / name for name in names], entry
    return None


def extra(
    folder: Path,
    name: str,
    key: str,
    work: Callable[[], dict[str, Any]],
    again: Callable[[dict[str, Any]], bool] = lambda stored: False,
) -> dict[str, Any]:
    """Return a JSON record beside the stages, made anew if its key differs or if `again` rejects it."""
    stored = files.read_json(folder / name)
    if stored.get("key") != key or again(stored):
        content = {"format": FORMAT, "key": key, **work()}
        with claim(folder):
            files.write_json(folder / name, content)
    return files.read_json(folder / name)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder against other processes. A failure before anything is written leaves no folder behind."""
    root = folder.parents[3]
    with files.locked(root / ".locks" / f"{folder.name}.lock", "computing this run"):
        files.remove_partials(folder)
        try:
            yield
        finally:
            with suppress(OSError):
                folder.rmdir()
