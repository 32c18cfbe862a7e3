"""How fast a finished run's network predicts on this machine."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from medbench import files, settings
from medbench.cell_objects import is_held
from medbench.core import records, store
from medbench.core.store import EFFICIENCY
from medbench.errors import MedbenchError
from medbench.provenance import hardware
from medbench.source_code import code_digest
from medbench.training.checkpoint import FILE_NAME, read_metadata

MOST_OTHER_LOAD = 0.15  # the share of the machine that other processes may take before a timing is doubted
_BATCH_SIZES = {1: (1, 8, 32), 2: (1, 8, 32), 3: (1, 2, 4)}


def time_run(folder: Path, params: dict[str, Any], threads: int) -> dict[str, Any]:
    """Return the stored timing if it was taken on this hardware while it was idle, and otherwise a new one."""
    manifest = store.read_manifest(folder)
    if manifest["framework"] != params["backend"]:
        raise MedbenchError(f"The model {manifest['model']} runs on neither framework, so it is not timed.")
    if "method" in manifest["settings"]:
        raise MedbenchError(f"The method {manifest['model']} builds its own model, so it is not timed.")
    if is_held(params["model"]):
        raise MedbenchError('A network is timed in a process of its own. Put it in a file, and give "file.py:name".')
    sizes = _BATCH_SIZES[len(read_metadata(folder / FILE_NAME).preprocessing.space)]
    batch_size = params["batch_size"] or sizes[1]
    request = {name: params[name] for name in ("model", "backend", "device")} | {"threads": threads}
    request["precision"] = manifest["settings"].get("precision", "float32")
    request |= {"checkpoint": str(folder / FILE_NAME), "batch_sizes": sorted({*sizes, batch_size})}
    conditions = {"hardware": hardware(), "device": params["device"], "threads": threads, "batch_size": batch_size}
    key = files.fingerprint(manifest["stages"]["inference"]["key"], conditions, code_digest("medbench.porting.timing"))

    def measure() -> dict[str, Any]:
        with (
            files.locked(settings.cache_folder() / ".timing.lock", "timing a network"),
            tempfile.TemporaryDirectory(prefix="medbench-") as scratch,
        ):
            answer = Path(scratch) / "timing.json"
            # -P keeps a user's own timing.py or random.py in the working directory from being imported.
            command = [sys.executable, "-P", "-m", "medbench.porting.timing", json.dumps(request), str(answer)]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            result = files.read_json(answer)
        if "rows" not in result:
            cause = (
                result.get("error") or "".join(done.stderr.strip().splitlines()[-1:]) or "It may have run out of memory"
            )
            raise MedbenchError(f"Timing failed. {cause.rstrip('.')}. Try a smaller batch_size, or timing=false.")
        return conditions | result | {"busy": result["other_load"] > MOST_OTHER_LOAD}

    return store.extra(
        folder,
        EFFICIENCY,
        key,
        measure,
        again=lambda stored: not records.fits(stored, records.Timing) or stored["busy"],
    )
