"""Reporting on a grid of 5,000 runs, from reading the store to the saved page, tables and figures.

The runs are clones of five short runs on the phantom, under other names and seeds. Each clone has a manifest of its
own, with a hundred epochs of history, and keys of its own, so that no paired test can serve twice.
"""

import json
import os
import time
from itertools import product
from pathlib import Path

from medbench import Run, files, report, settings, stages
from medbench.backends import NAMES
from medbench.core import store
from medbench.core.store import DONE, PLAN

TARGET = "Seconds to read 5,000 stored runs and save their report. Target: under 60, with nothing cached."
# Datasets, models and seeds of each original. With two frameworks, each shape makes 1,000 runs of it.
SHAPES = {"50 boards, 5 seeds": (10, 10, 5), "500 boards": (100, 5, 1), "5 boards, 1,000 rows": (1, 500, 1)}
PARTS = tuple(SHAPES)
ORIGINALS = (
    {"benchmark": "medmnist", "task": "multiclass"},
    {"benchmark": "openmedia", "task": "segmentation2d"},
    {"benchmark": "openmedia", "task": "detection"},
    {"benchmark": "benchmd", "pretrain": "scratch"},
    {"benchmark": "medvision", "task": "TL"},
)


def measure(part: str) -> list[dict[str, object]]:
    originals = [Run(**given, dataset="phantom", epochs=1, threads=1) for given in ORIGINALS]
    for run in originals:
        stages.summarize(run)
    folder = settings.runs_folder() / f"grid-{PARTS.index(part)}"
    write_grid(folder, [run.folder for run in originals], *SHAPES[part])
    os.environ["MEDBENCH_CACHE"] = str(folder / "cache")
    wall, cpu = time.perf_counter(), time.process_time()
    result = report(folder)
    result.save(folder)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    figures = {"runs": result.scores["run"].nunique(), "rows tested": result.leaderboards["p"].count()}
    figures |= {"page MB": (folder / "index.html").stat().st_size / 1e6, "seconds": wall, "CPU seconds": cpu}
    return [{"shape": part, **figures, "met": wall < 60}]


def write_grid(folder: Path, originals: list[Path], datasets: int, models: int, seeds: int) -> None:
    cells = {}
    for inner in ("cells", "notebooks"):
        (folder / inner).mkdir(parents=True)
    for original in originals:
        manifest = store.read_manifest(original)
        manifest["stages"]["inference"]["history"] = manifest["stages"]["inference"]["history"][:1] * 100
        for dataset, model, framework, seed in product(range(datasets), range(models), NAMES, range(seeds)):
            name, data = f"cell-{len(cells)}", f"{manifest['dataset']['task']}-{dataset}"
            run = f"{manifest['benchmark']}/{data}/model-{model}/{framework}-cpu-s{seed}"
            manifest |= {"model": f"model-{model}", "framework": framework}
            manifest["setup_key"] = files.fingerprint(data, model, framework)
            manifest["dataset"] |= {"name": data, "key": data}
            manifest["params"]["seed"], manifest["stages"]["scoring"]["key"] = seed, name
            clone = folder / "store" / run
            clone.mkdir(parents=True)
            for path in original.iterdir():
                if path.name != store.MANIFEST:
                    (clone / path.name).hardlink_to(path)
            (clone / store.MANIFEST).write_text(json.dumps(manifest, indent=2))
            (folder / "cells" / f"{name}.json").write_text(json.dumps({"status": DONE}))
            (folder / "notebooks" / f"{name}.ipynb").touch()
            cells[name] = {"run": run}
    files.write_json(folder / PLAN, {"store": str(folder / "store"), "cells": cells})
