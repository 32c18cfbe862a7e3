"""Stored runs made from chosen predictions, so that reports are tested without training."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from medbench import files
from medbench.core import store
from medbench.core.registry import get_benchmark
from medbench.core.scoring import score_splits
from medbench.data.predictions import Predicted, Predictions
from medbench.display import tables
from medbench.provenance import hardware

LABELS = np.arange(60) % 2
IDS = np.array([f"scan_{at:04}" for at in range(60)])
HOSTILE = '=1+1 <script>document.title="ran"</script> $\\alpha_1$ 50% & "a|b"'


def guesses(skill, seed=0):
    """Each case's chance of being positive. The noise depends on the seed alone."""
    return expit(np.random.default_rng(seed).normal(size=len(LABELS)) + skill * (LABELS - 0.5))


def predictions(chances, ids=IDS):
    cases = Predicted(ids, ids, np.column_stack([1 - chances, chances]), LABELS)
    return Predictions("binary", ("no", "yes"), {"test": cases})


def stored(model, skill, seed=0, *, root="runs", dataset="cells", threads=1, ids=IDS, note="", params=(), **changes):
    """`changes` replace entries of the manifest. With the dataset "breastmnist", the run is comparable."""
    header = {
        "benchmark": "medmnist",
        "params": {"seed": seed, "device": "cpu", "recipe": "fast", **dict(params)},
        "data": "real",
        "reduced": False,
        "comparable": dataset == "breastmnist",
        "dataset": {
            **{"key": dataset, "name": dataset, "origin": "official", "licence": "CC BY 4.0", "task": "binary"},
            **{"checksum": files.fingerprint(dataset), "classes": ["no", "yes"], "shape": [8, 8, 1]},
            "cases": {"test": len(LABELS)},
        },
        **{"model": model, "framework": "pytorch", "framework_version": "2", "recipe": "fast", "overrides": {}},
        "settings": {},
    } | changes
    header["setup_key"] = files.fingerprint(model, dataset, threads, changes)
    folder = Path(root, "medmnist", "set", "model", f"{header['setup_key'][:12]}-s{seed}").absolute()
    ours = predictions(guesses(skill, seed), ids)
    ours.save(folder / store.PREDICTIONS)
    made = {"time": "2026-01-02T03:04:05", "commit": "c0ffee" * 6, "dirty": False, "versions": {"numpy": "1.26.4"}}
    record = made | {"hardware": hardware(), "threads": threads, "parameters": 10, "baseline": "a coin"}
    store.record(folder, "inference", folder.name, [folder / store.PREDICTIONS], record, header)
    coin = predictions(np.full(len(LABELS), 0.5), ids) if dataset == "with a baseline" else None
    scores, gains = score_splits(get_benchmark("medmnist"), ours, coin)
    written = {folder / "scores.csv": scores} | ({folder / "baseline.csv": gains} if coin else {})
    for path, table in written.items():
        files.write_text(path, tables.csv(table))
    store.record(folder, "scoring", folder.name, list(written), made | {"notes": [note]}, {})
    return folder


def planned(folder, runs, notebooks=(), **others):
    """A grid's report folder, in which each of `runs` is done. `others` give more cells their status and cause.

    `notebooks` maps a cell's name to the content of its executed notebook.
    """
    folder, records = Path(folder), {f"cell #{at}": {"status": "done"} for at in range(len(runs))}
    cells = {name: {"run": "/".join(run.parts[-4:])} for name, run in zip(records, runs, strict=True)}
    records |= {name: {"status": status, "cause": cause} for name, (status, cause) in others.items()}
    for name, record in records.items():
        files.write_json(folder / "cells" / f"{name}.json", record)
        if name in notebooks:
            files.write_json(folder / "notebooks" / f"{name}.ipynb", notebooks[name])
    plan = {"store": str(runs[0].parents[3]), "cells": cells | {name: {} for name in others}}
    files.write_json(folder / "plan.json", plan)
    return folder
