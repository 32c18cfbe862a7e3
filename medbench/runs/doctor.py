"""What this machine offers medbench, and how to get what it lacks."""

from collections.abc import Iterator

from medbench import backends, settings
from medbench.backends.base import DEVICES
from medbench.errors import Unavailable
from medbench.runs.provenance import hardware, versions


def diagnose() -> Iterator[tuple[str, str]]:
    yield "versions", ", ".join(f"{name} {version}" for name, version in versions().items())
    yield "hardware", "{system}, {cpu}, {cores} cores".format(**hardware())
    for name in backends.NAMES:
        try:
            backend = backends.backend_class(name)
        except Unavailable as error:
            yield name, str(error)
            continue
        for device in DEVICES:
            obstacle = backend.obstacle(device)
            yield f"{name} {device}", f"not available: {obstacle}." if obstacle else "ready"
    folders = [f"{folder}{'' if folder.is_dir() else ' (does not exist)'}" for folder in settings.data_folders()]
    yield "MEDBENCH_DATA", ", ".join(folders) or "not set"
    yield "MEDBENCH_CACHE", str(settings.cache_folder())
    yield "MEDBENCH_RUNS", str(settings.runs_folder())
    yield "MEDBENCH_OFFLINE", "set: nothing is downloaded" if settings.offline() else "not set"
