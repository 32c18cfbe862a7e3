"""BenchX's metrics, what a run wrote or found as files, and the published tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from medbench import judging
from medbench.benchmarks.openmedia.scoring import found_files
from medbench.data.cases import TEXT_TASKS, Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.metrics.retrieval import cosines

_METRICS = {
    "binary": ("f1", "auc", "macro_f1"),
    "multiclass": ("auc", "acc", "macro_f1"),
    "multilabel": ("auc",),
    "segmentation2d": ("mdice", "pooled_dice", "dice"),
}


def metrics(task: str, cases: Predicted) -> tuple[str, ...]:
    return judging.text_metrics(task, cases) if task in TEXT_TASKS else _METRICS[task]


def text_table(predictions: Predictions, split: str) -> pd.DataFrame:
    """Each image's own report beside the one that was written for it, or that came first for it."""
    cases = predictions.splits[split]
    assert cases.texts is not None
    table = pd.DataFrame({"id": cases.ids, "patient": cases.patients})
    if cases.embeddings is None:
        return table.assign(generated=cases.texts[:, 0], reference=cases.texts[:, 2])
    best, ranks = list[int](), list[float]()
    for block in cosines(cases.embeddings[:, 0], cases.embeddings[:, 1], "The run"):
        own = block[np.arange(len(block)), np.arange(len(block)) + len(best)]
        # Reports that tie share the middle of their places.
        ranks += ((1 + (block > own[:, None]).sum(axis=1) + (block >= own[:, None]).sum(axis=1)) / 2).tolist()
        best += block.argmax(axis=1).tolist()
    return table.assign(retrieved=cases.texts[best], reference=cases.texts, rank_of_own=ranks)


def export(
    predictions: Predictions, scores: pd.DataFrame, dataset: Dataset, run: str
) -> dict[str, bytes | pd.DataFrame]:
    split = predictions.headline_split
    if predictions.task in TEXT_TASKS:
        return {f"{split}_reports.csv": text_table(predictions, split)}
    if (cases := predictions.splits[split]).found is not None:
        return found_files(predictions, scores, dataset, run)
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


def published(dataset: str) -> pd.DataFrame:
    """The means over three seeds, on a scale of 0 to 1."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"))
    table = table[table["dataset"] == dataset]
    share = (", " + table["fraction"].astype(str) + "%") if table["fraction"].nunique() > 1 else ""
    wide = table.assign(method=table["model"] + share).pivot_table("mean", "method", "metric", sort=False)
    return wide.rename_axis(columns=None).reset_index()
