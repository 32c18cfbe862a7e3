"""What medbench reads from the environment."""

import os
from pathlib import Path

from platformdirs import user_cache_path

_MOST_DEFAULT_THREADS = 8  # small networks have too little work to share among more
PACKAGE = Path(__file__).resolve().parent


def data_folders() -> list[Path]:
    """Where datasets are looked for. These folders are never written to."""
    return [Path(part).expanduser() for part in os.environ.get("MEDBENCH_DATA", "").split(os.pathsep) if part]


def cache_folder() -> Path:
    """Where downloads and derived arrays go."""
    return Path(os.environ.get("MEDBENCH_CACHE") or user_cache_path("medbench")).expanduser().absolute()


def runs_folder() -> Path:
    return Path(os.environ.get("MEDBENCH_RUNS") or "runs").expanduser().absolute()


def offline() -> bool:
    return os.environ.get("MEDBENCH_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off")


def mirror() -> str:
    """The address of a folder that stands in for every publisher of data, or nothing."""
    return os.environ.get("MEDBENCH_MIRROR", "").strip().rstrip("/")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    return min(usable_cores(), _MOST_DEFAULT_THREADS)
