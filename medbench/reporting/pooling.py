"""A cross-validation's folds as one run, whose test split holds every case's out-of-fold prediction.

The pooled run is written to the cache in a stored run's form, so that it is ranked and tested as any other is.
"""

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from medbench import files, settings
from medbench.core import store
from medbench.core.keys import code_of
from medbench.core.parameters import names_in
from medbench.core.registry import get_task, installed_benchmark
from medbench.core.scoring import score_splits
from medbench.core.store import BASELINE_PREDICTIONS, BASELINE_SCORES, NOT_RUN, PREDICTIONS, SCORES
from medbench.core.thresholds import DECISIONS
from medbench.data.predictions import Predicted, Predictions
from medbench.display import tables
from medbench.errors import MedbenchError, listing
from medbench.reporting.gathering import Manifest, Missing, Setup, StoredRun, read_scores, setups_of
from medbench.reporting.sweeps import traits
from medbench.source_code import code_digest
from medbench.targets import target_of

_FOLD = re.compile(r", fold \d+ of \d+$")


def with_folds_pooled(setups: Sequence[Setup]) -> tuple[list[Setup], list[Missing]]:
    """Return the set-ups with each whole cross-validation as one, and say which lack a fold."""
    groups: dict[str, list[tuple[Setup, StoredRun]]] = {}
    for setup in (setup for setup in setups if "folds" in setup.manifest):
        method, tuned = traits(setup.manifest)
        # Each fold chooses from a sweep by its own val split, which has none of its test cases.
        shared = setup.manifest["folds"] | ({"code": ""} if setup.swept else {"tuned": tuned})
        for run in setup.runs:
            groups.setdefault(files.fingerprint(method | {"fold": None}, shared, run.seed), []).append((setup, run))
    pooled, replaced, missing = {}, set(), []
    for group in groups.values():
        by_fold = {run.manifest["params"]["fold"]: (setup, run) for setup, run in group}
        count = group[0][0].manifest["params"]["folds"]
        try:
            if absent := sorted(set(range(count)) - set(by_fold)):
                raise MedbenchError(f"Its {count} folds are not pooled, since these have no result: {listing(absent)}.")
            if len(group) > count:
                raise MedbenchError("Its folds are not pooled, since one has two results. Remove the other.")
            parts, runs = zip(*(by_fold[fold] for fold in range(count)), strict=True)
            pooled[pooled_run(runs)] = _swept(parts)
            replaced |= set(runs)
        except MedbenchError as error:
            missing.append(Missing(group[0][0].name, NOT_RUN, str(error)))
    left = [replace(each, runs=kept) for each in setups if (kept := [run for run in each.runs if run not in replaced])]
    return [*left, *(replace(setup, swept=pooled[setup.runs[0]]) for setup in setups_of(list(pooled)))], missing


def _swept(parts: Sequence[Setup]) -> dict[str, str]:
    """Return each swept parameter's value, or its value in each fold if they differ."""
    columns = {name: [part.swept.get(name, "") for part in parts] for name in parts[0].swept}
    return {name: values[0] if len(set(values)) == 1 else " / ".join(values) for name, values in columns.items()}


def pooled_run(runs: Sequence[StoredRun]) -> StoredRun:
    """Return the pooled run of these folds, which are all of one cross-validation's."""
    first = runs[0].manifest
    benchmark, task = installed_benchmark(first["benchmark"]), get_task(first["dataset"]["task"])
    sources = [[run.manifest["stages"][stage]["files"] for stage in ("inference", "scoring")] for run in runs]
    code = code_of("scoring", benchmark, task), code_digest(__name__, stage="scoring")
    key = files.fingerprint(sources, code, [run.manifest["params"] for run in runs])
    folder = settings.cache_folder() / "pooled" / first["benchmark"] / "folds" / "of" / f"s{runs[0].seed}-{key[:12]}"
    if not store.finished(folder, "scoring", key):
        with store.claim(folder):
            _write(folder, key, runs)
    read_scores(run := StoredRun(folder, store.read_manifest(folder)))
    return run


def _write(folder: Path, key: str, runs: Sequence[StoredRun]) -> None:
    first = runs[0].manifest
    names = [name for name in (PREDICTIONS, BASELINE_PREDICTIONS) if name in first["stages"]["inference"]["files"]]
    pooled = {name: _joined(runs, name) for name in names}
    for name, predictions in pooled.items():
        predictions.save(folder / name)
    # A stored run never chooses code to run, so a user's own metrics are left out.
    more = [name for name in names_in(first["params"].get("metrics")) if ":" not in name]
    more += () if first["params"].get("threshold") is None else DECISIONS
    benchmark = installed_benchmark(first["benchmark"])
    scores, differences = score_splits(benchmark, pooled[PREDICTIONS], pooled.get(BASELINE_PREDICTIONS), more)
    written = {SCORES: scores} | ({BASELINE_SCORES: differences} if len(differences) else {})
    for name, table in written.items():
        files.write_text(folder / name, tables.csv(table))
    header = _header([run.manifest for run in runs], len(pooled[PREDICTIONS].splits["test"].ids))
    for stage, own, details in (("inference", names, {}), ("scoring", written, scores.attrs)):
        entry = {name: value for name, value in first["stages"][stage].items() if name not in ("key", "files")}
        store.record(folder, stage, key, [folder / name for name in own], entry | details, header)


def _joined(runs: Sequence[StoredRun], name: str) -> Predictions:
    if any(run.vouched("inference", name) is None for run in runs):
        raise MedbenchError("Its folds are not pooled, since some predictions are missing or were altered.")
    loaded = [Predictions.load(run.folder / name) for run in runs]
    if any("test" not in each.splits or each.classes != loaded[0].classes for each in loaded):
        raise MedbenchError("Its folds are not pooled, since they do not all score the same classes on test.")
    if target_of(loaded[0].task).ranked:
        raise MedbenchError("Its folds are not pooled, since each retrieves from a pool of its own.")
    return replace(loaded[0], splits={"test": Predicted.joined([each.splits["test"] for each in loaded])})


def _header(manifests: list[Manifest], cases: int) -> Manifest:
    header = copy.deepcopy({name: value for name, value in manifests[0].items() if name not in ("stages", "folds")})
    count, data = len(manifests), files.fingerprint([each["dataset"]["key"] for each in manifests])
    recipes = dict.fromkeys(_FOLD.sub("", each["recipe"]) for each in manifests)
    header["recipe"] = next(iter(recipes)) if len(recipes) == 1 else f"{header['params']['recipe']}, tuned by fold"
    header["params"]["fold"] = None
    header["dataset"] |= {
        "key": data,
        "checksum": files.fingerprint([each["dataset"]["checksum"] for each in manifests]),
        "cases": {"test": cases},
    }
    header["settings"]["setting"] = ", ".join(
        filter(None, [header["settings"].get("setting"), f"{count} folds pooled"])
    )
    header["recipe"] += f", {count} folds"
    header["setup_key"] = files.fingerprint([each["setup_key"] for each in manifests])
    return header
