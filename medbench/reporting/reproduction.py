"""Did each run reproduce the published reference's score?"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from medbench import files
from medbench.core.records import PublishedRun
from medbench.core.registry import find_benchmark, find_task
from medbench.data.public.downloads import DOWNLOADS
from medbench.errors import MedbenchError
from medbench.reporting.gathering import Manifest, Setup, StoredRun
from medbench.settings import PACKAGE

REFERENCE = PACKAGE.parent / "reports" / "reference"
MANIFESTS, PHANTOM = "manifests.jsonl", "phantom"
SAME, CLOSE, DIFFERENT = "yes, identical", "yes, within tolerance", "NO"
COLUMNS = ["setup", "seed", "split", "metric", "value", "reference", "difference", "tolerance", "reproduced"]
_NOT_OF_THE_DATA = ("dataset", "seed", "threads", "device", "timing", "parity", "max_tokens", "timeout")
IDENTICAL = 1e-6
TOLERANCE = (
    f"Scores within {IDENTICAL:g} are identical. Other threads or hardware round differently, and training magnifies "
    "that as it would a change of seed. So the tolerance is half the width of the reference's 95% interval, or the "
    "range of the reference's seeds if that is larger."
)


def record_of(run: StoredRun) -> str:
    """Return a line of MANIFESTS: the run's manifest, with its headline score and interval on each held-out split."""
    headlines = {
        split: {name: None if pd.isna(value) else value for name, value in run.headline(split)._asdict().items()}
        for split in run.held_out
    }
    return json.dumps({"run": run.name, **run.manifest, "headlines": headlines}, allow_nan=False) + "\n"


def reproduction(setups: Sequence[Setup], reference: Path | None) -> pd.DataFrame:
    """Return one row per held-out split of each run that the reference has too."""
    theirs, rows = _read(reference) if reference else {}, []
    for setup in setups:
        seeds = next((theirs[each] for each in _identities(setup.manifest) if each in theirs), [])
        for run in setup.runs:
            twins = [each for each in seeds if each["params"]["seed"] == run.seed]
            if twins:
                twin = max(twins, key=lambda each: _likeness(run.manifest, each))
                siblings = [each for each in seeds if each["setup_key"] == twin["setup_key"]]
                rows += [(setup.name, run.seed, *row) for row in _judged(run, twin, siblings)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _judged(run: StoredRun, twin: Manifest, siblings: list[Manifest]) -> list[tuple[Any, ...]]:
    rows = []
    for split, headline in twin["headlines"].items():
        ours = run.held_out.get(split, {}).get(headline["metric"])
        value, theirs = math.nan if ours is None else ours.value, _number(headline["value"])
        values = pd.Series([_number(each["headlines"].get(split, {}).get("value")) for each in siblings])
        reaches = [IDENTICAL, (_number(headline["high"]) - _number(headline["low"])) / 2, values.max() - values.min()]
        tolerance, gap = max(reach for reach in reaches if not math.isnan(reach)), value - theirs
        same = abs(gap) <= IDENTICAL or (ours is not None and math.isnan(value) and math.isnan(theirs))
        verdict = SAME if same else CLOSE if abs(gap) <= tolerance else DIFFERENT
        rows.append((split, headline["metric"], value, theirs, gap, tolerance, verdict))
    return rows


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def _identities(manifest: Manifest) -> list[str]:
    """Return digests of the set-up that leave out the code, threads and hardware, whose effect is being checked."""
    dataset = manifest["dataset"]
    setup = [dataset[name] for name in ("task", "classes", "cases")]
    setup += [manifest[name] for name in ("benchmark", "model", "recipe", "framework")]
    contents = [dataset["checksum"]]
    benchmark, task = find_benchmark(manifest["benchmark"]), find_task(dataset["task"])
    # A named subset has the same cases in every copy, though one may have smaller images.
    named = str(manifest["params"].get("dataset")).lower() in DOWNLOADS.keys() - {dataset["name"]}
    if benchmark and (
        dataset["origin"] == "phantom"
        or (dataset["origin"] == "official" and (named or (task and task.computes_truth)))
    ):
        # Processors round differently as they draw a phantom or measure an answer, so the parameters identify it too.
        # Defaults are left out, since an earlier release lacks some of the parameters.
        fields = benchmark.parameters.model_fields
        asked = {
            name: value
            for name, value in manifest["params"].items()
            if name not in _NOT_OF_THE_DATA and value != (fields[name].default if name in fields else None)
        }
        contents.append([dataset["name"], sorted(asked.items())])
    return [files.fingerprint(content, setup) for content in contents]


def _likeness(ours: Manifest, theirs: Manifest) -> tuple[bool, int]:
    shared = sum(theirs["params"].get(name) == value for name, value in ours["params"].items())
    return ours["setup_key"] == theirs["setup_key"], shared


def _read(reference: Path) -> dict[str, list[Manifest]]:
    found: dict[str, list[Manifest]] = {}
    for path in filter(Path.is_file, (reference / MANIFESTS, reference / PHANTOM / MANIFESTS)):
        try:
            for record in map(json.loads, filter(bytes.strip, path.read_bytes().splitlines())):
                msgspec.convert(record, PublishedRun)
                for identity in _identities(record):
                    found.setdefault(identity, []).append(record)
        except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
            raise MedbenchError(f"{path} is damaged. Restore it from git, or delete it.") from error
    return found
