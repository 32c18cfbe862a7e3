"""The speed and memory of `medbench.score` with 1,000 resamples, on synthetic predictions."""

import io
import json
import re
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from medbench import score, settings

TARGET = "Scoring. Seconds unless a unit is given; `figure` must meet `target`."
PARTS = ("auc", "growth", "subgroups", "coco", "masks", "help")
CHEST_CASES = 22_433
CHEST_PREVALENCES = np.geomspace(0.002, 0.18, 14)
TIMED_RESAMPLES = 100
GROUPED_CASES, SITES = 20_000, 50
Row = dict[str, object]


def measure(part: str) -> list[Row]:
    parts = (_auc, _growth, _subgroups, _coco, _masks, _help)
    return dict(zip(PARTS, parts, strict=True))[part]()


def _row(what: str, ours: float, peer: float, figure: float, *, least: float = 0, most: float = np.inf) -> Row:
    target = f">= {least}" if least else f"<= {most}"
    return {
        "what": what,
        "ours": ours,
        "peer": peer,
        "figure": figure,
        "target": target,
        "met": least <= figure <= most,
    }


def _seconds(call: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def _chest(cases: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    labels = rng.random((cases, len(CHEST_PREVALENCES))) < CHEST_PREVALENCES
    return labels, 1 / (1 + np.exp(-rng.normal(labels)))


def _auc() -> list[Row]:
    labels, scores = _chest(CHEST_CASES)
    ours = _seconds(lambda: score(labels, scores, "multilabel", ["auc"]))
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    from sklearn.metrics import roc_auc_score

    draws = np.random.default_rng(0).integers(CHEST_CASES, size=(TIMED_RESAMPLES, CHEST_CASES))
    peer = _seconds(lambda: [roc_auc_score(labels[rows], scores[rows]) for rows in draws], 1) * 1000 / TIMED_RESAMPLES
    return [
        _row("macro AUC: scikit-learn loop / ours", ours, peer, peer / ours, least=50),
        _row("macro AUC: the process's peak MB", peak, np.nan, peak, most=500),
    ]


def _growth() -> list[Row]:
    small, large = (
        _seconds(lambda data=data: score(*data, "multilabel", ["auc"]))
        for data in (_chest(CHEST_CASES), _chest(10 * CHEST_CASES))
    )
    return [_row("macro AUC: ten times the rows / once", large, small, large / small, most=15)]


def _subgroups() -> list[Row]:
    rows = []
    for task, columns in (("binary", -1), ("multilabel", slice(None))):

        def seconds(cases: int, sites: int, task: str = task, columns: int | slice = columns) -> float:
            labels, scores = (table[:, columns] for table in _chest(cases))
            groups = {"site": np.random.default_rng(0).integers(sites, size=cases)} if sites else None
            return _seconds(lambda: score(labels, scores, task, groups=groups), 3 if cases <= GROUPED_CASES else 1)

        plain, grouped = seconds(GROUPED_CASES, 0), seconds(GROUPED_CASES, SITES)
        large = seconds(10 * GROUPED_CASES, SITES)
        rows.append(_row(f"{task}: by {SITES} sites / ungrouped", grouped, plain, grouped / plain, most=3))
        rows.append(_row(f"{task}: by sites, ten times the rows / once", large, grouped, large / grouped, most=15))
    return rows


def _coco() -> list[Row]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rng, images, classes, count = np.random.default_rng(0), 1000, 10, 7000
    places = [
        {"image_id": image, "category_id": label}
        for image, label in rng.integers((images, classes), size=(count, 2)).tolist()
    ]
    boxes = rng.uniform([0, 0, 20, 20], [400, 400, 150, 150], (count, 4))
    annotations = [
        {"id": at + 1, **place, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for at, (place, box) in enumerate(zip(places, boxes.tolist(), strict=True))
    ]
    results = [
        {**place, "bbox": box, "score": rng.random() / spread}
        for spread in (3, 8, 20, 60)
        for place, box in zip(places, np.abs(rng.normal(boxes, spread)).tolist(), strict=True)
    ]
    truth, pred = (settings.runs_folder() / name for name in ("truth.json", "pred.json"))
    categories = [{"id": at, "name": f"kind {at}"} for at in range(classes)]
    truth.write_text(
        json.dumps(
            {"images": [{"id": at} for at in range(images)], "annotations": annotations, "categories": categories}
        )
    )
    pred.write_text(json.dumps(results))

    def plain() -> None:
        with redirect_stdout(io.StringIO()):
            dataset = COCO(truth)
            scorer = COCOeval(dataset, dataset.loadRes(str(pred)), "bbox")
            scorer.evaluate()
            scorer.accumulate()

    ours, peer = _seconds(lambda: score(truth, pred, metrics=["ap", "ap50", "ap75"])), _seconds(plain)
    return [_row("COCO AP: ours / one pycocotools evaluation", ours, peer, ours / peer, most=5)]


def _masks() -> list[Row]:
    rows, columns = np.mgrid[:512, :512]
    peaks = []
    for count in (5, 30, 300):
        folders = [settings.runs_folder() / f"{side}-{count}" for side in ("truth", "pred")]
        for offset, folder in enumerate(folders):
            folder.mkdir()
            for case in range(count):
                Image.fromarray(np.hypot(rows - 256, columns - 250 - 5 * offset) < 60 + case % 30).save(
                    folder / f"{case}.png"
                )
        tracemalloc.start()
        # Without resamples, whose blocks have a fixed ceiling. The first folder only pays for the imports.
        score(*folders, resamples=0)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return [_row("masks: peak MB for 300 / for 30", peaks[2], peaks[1], peaks[2] / peaks[1], most=1.2)]


def _help() -> list[Row]:
    ours, bare = (
        _seconds(lambda words=words: subprocess.run([sys.executable, *words], capture_output=True, check=True))
        for words in (["-m", "medbench", "--help"], ["-c", "pass"])
    )
    return [_row("medbench --help (peer: bare Python)", ours, bare, ours, most=0.5)]
