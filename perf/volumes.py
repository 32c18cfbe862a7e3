"""Full CT volumes against MONAI: from a file to its mask, the metrics of one pair, and memory as volumes are added."""

import os
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

import medbench
from medbench import Run, settings, stages
from medbench.porting.timing import peak_megabytes
from medbench.training.checkpoint import find_metadata

PARTS = ("run", "predict", "metrics", "memory")
TARGET = "Synthetic CT volumes of 512×512×200. CPU seconds unless a unit is given; `ratio` must be at most `target`."
SPACE, SPACING_MM = (512, 512, 200), (0.8, 0.8, 2.0)
FEW, MANY, REPEATS = 3, 12, 3
Row = dict[str, object]


def measure(part: str) -> list[Row]:
    os.environ["MEDBENCH_CACHE"] = str(settings.runs_folder() / "cache")
    warnings.simplefilter("ignore")  # MONAI's
    return {"run": _run, "predict": _predict, "metrics": _metrics, "memory": _memory}[part]()


def _row(what: str, ours: float, peer: float, target: float | None) -> Row:
    met = ours / peer <= target if target else None
    return {"what": what, "ours": ours, "peer": peer, "ratio": ours / peer, "target": target, "met": met}


def _organs(case: int, error: float = 0.0) -> np.ndarray:
    """Return the mask of a liver-sized organ and a kidney-sized one, with surfaces that wave by `error`."""
    x, y, z = np.ogrid[tuple(map(slice, SPACE))]
    mask = np.zeros(SPACE, np.uint8, order="F")
    for label, centre, radii in ((1, (190, 240, 110), (110, 90, 40)), (2, (350, 320, 80), (35, 40, 28))):
        parts = [
            np.float32((at - mid - case) / radius) ** 2
            for at, mid, radius in zip((x, y, z), centre, radii, strict=True)
        ]
        mask[sum(parts) < 1 + np.float32(error * np.sin(x / 9) * np.cos(y / 13))] = label
    return mask


def _dataset(count: int) -> Path:
    """Write a table of that many noisy volumes, which are a third each of train, val and test."""
    root, rows = settings.runs_folder() / "ct", ["image,mask,split"]
    root.mkdir(exist_ok=True)
    x, y, _ = np.ogrid[tuple(map(slice, SPACE))]
    for case in range(count):
        rows.append(f"ct{case}.nii.gz,organs{case}.nii.gz,{('train', 'val', 'test')[case % 3]}")
        if not (root / f"ct{case}.nii.gz").exists():
            mask, noise = _organs(case), np.random.default_rng(case).integers(-20, 21, SPACE, np.int16)
            body = ((x - 256) / 230) ** 2 + ((y - 256) / 180) ** 2 < 1
            hounsfield = np.where(body, np.array([0, 120, 240], np.int16)[mask] + noise, np.int16(-1024))
            for name, voxels in (("ct", hounsfield), ("organs", mask)):
                image = nibabel.Nifti1Image(voxels, np.diag([-SPACING_MM[0], *SPACING_MM[1:], 1]))
                nibabel.save(image, root / f"{name}{case}.nii.gz")
    (table := root / f"{count}.csv").write_text("\n".join(rows))
    return table


def _segmenter(table: Path) -> Run:
    return Run("openmedia", task="segmentation3d", dataset=table, epochs=30, parity=False, timing=False)


def _seconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    return time.process_time() - started


def _in_turn(ours: Callable[[], object], peer: Callable[[], object]) -> list[float]:
    rounds = [(_seconds(ours), _seconds(peer)) for _ in range(REPEATS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def _run() -> list[Row]:
    table = _dataset(FEW)
    first, second = (_seconds(lambda seed=seed: stages.summarize(_segmenter(table).but(seed=seed))) for seed in (0, 1))
    return [_row("four stages on 3 volumes: another seed / the first", second, first, None)]


def _predict() -> list[Row]:
    """Both sides have the same network, spacing, windows and mirroring, and enlarge the logits linearly."""
    import torch
    from monai import transforms
    from monai.inferers import sliding_window_inference

    run = _segmenter(table := _dataset(FEW))
    model, path = medbench.load(run), table.with_name("ct2.nii.gz")
    metadata, network, masks = find_metadata(str(run.folder)), model.module, {}
    preprocessing, flips = metadata.preprocessing, [axis + 2 for axis in metadata.flips]
    load = transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.Spacing(metadata.voxel_mm, dtype=np.float32),
            transforms.ScaleIntensityRange(-1000, 1000, 0, 1, clip=True),
            transforms.NormalizeIntensity(preprocessing.mean, preprocessing.std),
        ]
    )

    def averaged(x: Any) -> Any:
        return (network(x) + network(x.flip(flips)).flip(flips)) / 2 if flips else network(x)

    @torch.no_grad()
    def peer() -> None:
        image = load(path).as_tensor()[None]
        logits = sliding_window_inference(image, preprocessing.space, 2, averaged, 0.5, "gaussian")
        best, label = torch.nn.functional.interpolate(logits, SPACE, mode="trilinear")[0].max(0)
        masks["peer"] = ((label + 1) * (best > 2)).numpy()

    def ours() -> None:
        os.environ["MEDBENCH_CACHE"] += "+"  # so that nothing is reused
        (masks["ours"],) = model.predict([path])

    seconds = _in_turn(ours, peer)
    sizes = [np.count_nonzero(mask) for mask in masks.values()]
    assert min(sizes) > 0.8 * max(sizes), sizes
    return [_row("load, resample and predict / MONAI", *seconds, 1)]


def _metrics() -> list[Row]:
    import torch
    from monai import metrics

    truth, pred = _organs(0), _organs(2, 0.1)
    hot = [torch.from_numpy(np.stack([mask == 1, mask == 2]))[None] for mask in (pred, truth)]
    values = {}

    def ours() -> None:
        table = medbench.score([truth], [pred], "segmentation3d", ["dice", "hd95"], spacing=SPACING_MM)
        values["ours"] = table["value"][:2].tolist()

    def peer() -> None:
        distances = metrics.compute_hausdorff_distance(*hot, True, percentile=95, spacing=SPACING_MM)
        values["peer"] = [float(metrics.compute_dice(*hot).mean()), float(distances.mean())]

    seconds = _in_turn(ours, peer)
    np.testing.assert_allclose(*values.values(), rtol=1e-4)
    return [_row("Dice and HD95 of one pair / MONAI", *seconds, 0.25)]


def _peak(table: Path) -> float:
    os.environ["MEDBENCH_CACHE"] += table.stem
    stages.summarize(_segmenter(table).but(epochs=8))
    return peak_megabytes()


def _memory() -> list[Row]:
    peaks = []
    for count in (FEW, MANY):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peaks.append(process.submit(_peak, _dataset(count)).result())
    return [_row(f"peak MB of a run: {MANY} volumes / {FEW}", peaks[1], peaks[0], 1.1)]
