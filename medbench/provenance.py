"""Which code, libraries and hardware produced a result."""

import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import medbench
from medbench import settings
from medbench.settings import PACKAGE

_LIBRARIES = ("numpy", "pandas", "pillow", "scikit-learn", "torch", "mindspore")


def provenance() -> dict[str, Any]:
    return {"time": datetime.now(UTC).isoformat(timespec="seconds"), **_commit(), "versions": versions()}


def versions() -> dict[str, str]:
    found = {"medbench": medbench.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)$", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": named[1] if named else platform.processor(),
        "cores": settings.usable_cores(),
    }


def _commit() -> dict[str, Any]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(PACKAGE.parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.strip()

    # An installed copy may lie inside someone else's repository, whose commit says nothing about medbench.
    if (PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            return {"commit": git("rev-parse", "HEAD"), "dirty": bool(git("status", "--porcelain", "--", PACKAGE.name))}
    return {"commit": None, "dirty": None}
