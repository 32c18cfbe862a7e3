"""MedMNIST's scores, its standard prediction files and its published figures."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from medbench.benchmarks.medmnist.official import BY_STEM
from medbench.data.archive import Archive
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.data.text import DELIMITERS, read_text, rows_of
from medbench.errors import MedbenchError, listing
from medbench.metrics.scores import COLUMNS, score

_STANDARD_NAME = re.compile(r"(?P<stem>[a-z0-9]+(?:_\d+)?)_(?P<split>train|val|test)")


def score_splits(predictions: Predictions) -> pd.DataFrame:
    tables = [
        score(
            split.labels, split.scores, predictions.task, None, split.patients, classes=predictions.classes, split=name
        )
        for name, split in predictions.splits.items()
        if split.labels is not None
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def published(dataset: str) -> pd.DataFrame:
    """The authors' test results, which all come from the 28-pixel files."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"))
    return table[table["dataset"] == BY_STEM[dataset][0].name].drop(columns="dataset").reset_index(drop=True)


def standard_files(predictions: Predictions, scores: pd.DataFrame, dataset: Dataset, run: str) -> dict[str, str]:
    """Each split in MedMNIST's standard CSV: no header, the case's index, then one score per class."""
    overall = scores[scores["group"] == "all"].set_index(["split", "metric"])["value"]
    # A subset numbers its cases afresh, so its files must not pass for the official split's.
    stem = re.sub(r"[^\w.-]+", "-", dataset.name)[:80] + ("-reduced" if dataset.reduced else "")
    contents = {}
    for name, split in predictions.splits.items():
        figures = "" if split.labels is None else f"_[AUC]{overall[name, 'auc']:.3f}_[ACC]{overall[name, 'acc']:.3f}"
        lines = (",".join(map(repr, [index, *row])) + "\n" for index, row in enumerate(split.scores.tolist()))
        contents[f"{stem}_{name}{figures}@{run}.csv"] = "".join(lines)
    return contents


def read_standard_file(path: Path) -> Predictions:
    """A standard CSV, joined by index to the labels of the official split that its name gives."""
    named = _STANDARD_NAME.match(path.name.lower())
    if not named or named["stem"] not in BY_STEM:
        raise MedbenchError(
            f"{path.name} does not name a MedMNIST set and split. Name it like breastmnist_test@run1.csv, or score "
            "other predictions with medbench.score in Python."
        )
    entry, size = BY_STEM[named["stem"]]
    split, cases = named["split"], entry.counts[named["split"]]
    widths = {len(entry.classes), 1 if entry.task == "binary" else len(entry.classes)}
    scores = _read_scores(path, cases, widths)
    # Every size has the same labels, so any copy on disk will do, or else the smallest download.
    size = next((other for other in (28, size) if entry.copies(other)), 28)
    labels = Archive(entry.obtain(size), entry.md5[size]).read(f"{split}_labels")
    return Predictions(
        entry.task, entry.classes, {split: Predicted(np.arange(cases), np.arange(cases), scores, labels)}
    )


def _read_scores(path: Path, cases: int, widths: set[int]) -> np.ndarray:
    text = read_text(path)
    last_line = text.strip().rpartition("\n")[2]
    delimiter = next((mark for mark in reversed(DELIMITERS) if mark in last_line), ",")
    rows: dict[int, list[float]] = {}
    for line, cells in rows_of(path, text, delimiter):
        while not cells[-1]:
            cells.pop()
        try:
            index, *scores = (float(cell.replace(",", ".")) for cell in cells)
        except ValueError:
            if not rows and not cells[0][:1].isdigit():
                continue  # a title or a header
            raise MedbenchError(
                f"{path}, line {line}: {listing(cells)} is not an index and scores. Correct it."
            ) from None
        if len(scores) not in widths:
            raise MedbenchError(
                f"{path}, line {line}: {len(scores)} scores. Give each case {max(widths)}, after its index."
            )
        if not all(0 <= value <= 1 for value in scores):
            raise MedbenchError(
                f"{path}, line {line}: {listing(scores)} are not probabilities. Apply a softmax or sigmoid."
            )
        if not (index.is_integer() and 0 <= index < cases) or int(index) in rows:
            raise MedbenchError(
                f"{path}, line {line}: index {index:g} is repeated or not from 0 to {cases - 1}. Correct it."
            )
        rows[int(index)], widths = scores, {len(scores)}
    if missing := [index for index in range(cases) if index not in rows]:
        raise MedbenchError(f"{path} has no row for index {listing(missing)}. Give scores for all {cases} cases.")
    return np.array([rows[index] for index in range(cases)])
