"""BenchX's metrics, what a run wrote or found as files, and the published tables."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from medbench.benchmarks.benchx.datasets.masks import resized
from medbench.core.registry import get_task
from medbench.core.task import Files
from medbench.data.cases import Dataset
from medbench.data.predictions import Predictions
from medbench.io.masks import Mask
from medbench.tasks.classification import ClassificationTask

METRICS = {
    "binary": ("f1", "auc", "macro_f1"),
    "multiclass": ("auc", "acc", "macro_f1"),
    "multilabel": ("auc",),
    "segmentation2d": ("mdice", "pooled_dice", "dice"),
}


def export(predictions: Predictions, scores: pd.DataFrame, dataset: Dataset, run: str) -> Files:
    if not isinstance(task := get_task(predictions.task), ClassificationTask):
        return task.export(predictions, dataset)
    split = predictions.headline_split
    cases = predictions.splits[split]
    table = pd.DataFrame(cases.scores, columns=[f"score: {name}" for name in predictions.classes])
    return {f"{split}_scores.csv": pd.concat([pd.Series(cases.ids, name="id"), table], axis=1)}


def is_published(dataset: str, model: str, task: str) -> bool:
    table = pd.read_csv(Path(__file__).with_name("published.csv"))
    headlines = {
        "classification": ("auc", "f1"),
        "segmentation": ("mdice",),
        "report": ("bleu4",),
        "retrieval": ("hit@1",),
    }
    rows = (table["dataset"] == dataset) & (table["model"].str.lower() == model) & table["metric"].isin(headlines[task])
    return bool(rows.any())


def published(dataset: str, fraction: int | None = None) -> pd.DataFrame:
    """Return the means over three seeds, on a scale of 0 to 1. With a `fraction` that has any, return only those."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"))
    table = table[table["dataset"] == dataset]
    several = table["fraction"].nunique() > 1
    if (alike := table["fraction"] == fraction).any():
        table = table[alike]
    share = (", " + table["fraction"].astype(str) + "%") if several else ""
    wide = table.assign(method=table["model"] + share).pivot_table("mean", "method", "metric", sort=False)
    return wide.rename_axis(columns=None).reset_index()


def published_beside(manifest: dict[str, Any]) -> pd.DataFrame:
    """Return the figures at the run's own fraction of the labels, if it trained a head on that."""
    params = manifest["params"]
    trained = params.get("checkpoint") is None and "prompts" not in manifest["settings"]
    return published(manifest["dataset"]["name"], params.get("fraction") if trained else None)


def fit_mask(true: Mask, predicted: Mask) -> Mask:
    """Stretch a user's mask to the square, as the truth was."""
    pixels, side = predicted.pixels, len(true.pixels)
    if pixels.ndim != 2 or predicted.affine is not None or pixels.shape == true.pixels.shape:
        return predicted
    low, high = pixels.min(), pixels.max()
    if np.isin(pixels, (low, high)).all():
        return replace(predicted, pixels=np.where(resized(pixels == high, side), high, low))
    nearest = Image.fromarray(pixels.astype(np.float32)).resize((side, side), Image.Resampling.NEAREST)
    return replace(predicted, pixels=np.asarray(nearest).astype(pixels.dtype))
