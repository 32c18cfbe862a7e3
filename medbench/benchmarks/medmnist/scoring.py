"""MedMNIST's scores, its standard prediction files and its published figures."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from medbench.data.cases import Dataset
from medbench.data.predictions import Predictions
from medbench.data.public.medmnist import BY_STEM

METRICS = {
    "binary": ("auc", "acc", "f1"),
    "multiclass": ("auc", "acc", "f1", "macro_f1"),
    "ordinal": ("auc", "acc", "f1", "macro_f1"),
    "multilabel": ("auc", "acc", "subset_acc", "f1", "macro_f1"),
}


def published(dataset: str) -> pd.DataFrame:
    """The authors' test results, which all come from the 28-pixel files."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"))
    return table[table["dataset"] == BY_STEM[dataset].title].drop(columns="dataset").reset_index(drop=True)


def published_beside(manifest: dict[str, Any]) -> pd.DataFrame:
    """Return those, and for a backbone also MedMNIST+'s at the run's size and kind of transfer."""
    name, table = manifest["dataset"]["name"], pd.read_csv(Path(__file__).with_name("plus.csv"))
    wanted = BY_STEM[name].title, manifest["settings"].get("transfer"), manifest["dataset"]["shape"][0]
    rows = table[(table[["dataset", "transfer", "size"]] == wanted).all(axis=1)]
    plus = rows.assign(method=rows["model"] + f", {wanted[1]} (MedMNIST+, model-transcribed)")[["method", "auc", "acc"]]
    return pd.concat([published(name), plus]) if len(plus) else published(name)


def standard_files(predictions: Predictions, scores: pd.DataFrame, dataset: Dataset, run: str) -> dict[str, bytes]:
    """Each split in MedMNIST's standard CSV: no header, the case's index, then one score per class."""
    overall = scores[scores["group"] == "all"].set_index(["split", "metric"])["value"]
    # A subset numbers its cases afresh, so its files must not pass for the official split's.
    stem = re.sub(r"[^\w.-]+", "-", dataset.name)[:80] + ("-reduced" if dataset.reduced else "")
    contents = {}
    for name, split in predictions.splits.items():
        figures = "" if split.labels is None else f"_[AUC]{overall[name, 'auc']:.3f}_[ACC]{overall[name, 'acc']:.3f}"
        lines = (",".join(map(repr, [index, *row])) + "\n" for index, row in enumerate(split.scores.tolist()))
        contents[f"{stem}_{name}{figures}@{run}.csv"] = "".join(lines).encode()
    return contents
