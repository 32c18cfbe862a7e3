"""What this machine offers medbench, and how to get what it lacks."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from medbench import backends, extras, settings
from medbench.backends.base import DEVICES
from medbench.core import store
from medbench.core.registry import benchmark_names, installed_benchmark
from medbench.errors import MedbenchError, Unavailable
from medbench.provenance import hardware, versions

Findings = Iterator[tuple[str, str]]
_EXTRAS = {
    "grid": "medbench grid",
    "notebooks": "Jupyter and papermill",
    "baseline": "the logistic baseline",
    "benchmd": "BenchMD's real signals and scans",
    "benchx": "BenchX's pretrained encoders",
    "hf": "MedVision's hf: models",
    "meteor": "METEOR",
}
_PROGRAMS = {"java": "METEOR. Install a Java runtime", "sbatch": "the SLURM profile. Use it on a cluster's login node"}
_LITTLE_SPACE_GB = 2


def diagnose() -> dict[str, list[tuple[str, str]]]:
    """Under each heading, a subject and its finding."""
    sections = {
        "System": _system(),
        "Frameworks and devices": _frameworks(),
        "Data on disk (`medbench data list` says where to get the rest; phantoms need none)": _data(),
        "Optional tools": _tools(),
        "Folders": _folders(),
    }
    return {heading: list(findings) for heading, findings in sections.items()}


def _system() -> Findings:
    yield "versions", ", ".join(f"{name} {version}" for name, version in versions().items())
    yield "hardware", "{system}, {cpu}, {cores} cores".format(**hardware())
    yield "store format", str(store.FORMAT)


def _frameworks() -> Findings:
    for name in backends.NAMES:
        try:
            backend = backends.backend_class(name)
        except Unavailable as error:
            yield name, str(error)
            continue
        for device in DEVICES:
            obstacle = backend.obstacle(device)
            yield f"{name} {device}", f"not available: {obstacle}." if obstacle else "ready"


def _data() -> Findings:
    for name in benchmark_names():
        try:
            rows = [source.describe() for source in installed_benchmark(name).sources]
        except (MedbenchError, OSError) as error:
            yield name, f"cannot be listed: {error}"
            continue
        if rows:
            present = [str(row["dataset"]) for row in rows if row["on disk"] not in ("", "no")]
            yield name, f"{len(present)} of {len(rows)}: {', '.join(present)}".removesuffix(": ")


def _tools() -> Findings:
    for extra in filter(extras.requirements().__contains__, _EXTRAS):
        absent = ", ".join(extras.absent(extra))
        remedy = f"lacks {absent}, for {_EXTRAS[extra]}. Run `{extras.install_command(extra)}`."
        yield extra, remedy if absent else "ready"
    for program, purpose in _PROGRAMS.items():
        yield program, "ready" if shutil.which(program) else f"not on the PATH, and needed only for {purpose}."


def _folders() -> Findings:
    for folder in settings.data_folders():
        yield "MEDBENCH_DATA", f"{folder}{'' if os.access(folder, os.R_OK) else ' cannot be read. Check the path.'}"
    if not settings.data_folders():
        yield "MEDBENCH_DATA", "not set. Set it to the folder that holds your datasets."
    yield "MEDBENCH_CACHE", _writable(settings.cache_folder())
    yield "MEDBENCH_RUNS", _writable(settings.runs_folder())
    yield "MEDBENCH_OFFLINE", "set: no dataset is downloaded" if settings.offline() else "not set"
    yield "MEDBENCH_MIRROR", "set: data come from it, and not from their publishers" if settings.mirror() else "not set"


def _writable(folder: Path) -> str:
    nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return f"{folder} cannot be written to. Choose another folder."
    free = shutil.disk_usage(nearest).free / 1e9
    remedy = ". Free some space, or choose another." if free < _LITTLE_SPACE_GB else ""
    return f"{folder}, {free:.1f} GB free{remedy}"
