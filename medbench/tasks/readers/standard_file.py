"""Reading a prediction file in MedMNIST's standard form."""

import re
from pathlib import Path

import numpy as np

from medbench.data.predictions import Predicted, Predictions
from medbench.data.public.medmnist import BY_STEM
from medbench.errors import MedbenchError, listing
from medbench.io.archive import Archive
from medbench.io.text import DELIMITERS, read_text, rows_of
from medbench.targets import target_of

_STANDARD_NAME = re.compile(r"(?P<stem>[a-z0-9]+(?:_\d+)?)_(?P<split>train|val|test)")


def is_standard_file(path: Path) -> bool:
    named = _STANDARD_NAME.match(path.name.lower())
    return bool(named and named["stem"] in BY_STEM and path.suffix.lower() == ".csv")


def read_standard_file(path: Path) -> Predictions:
    """Read the scores, and join them by index to the labels of the official split that the file's name gives."""
    named = _STANDARD_NAME.match(path.name.lower())
    assert named
    entry = BY_STEM[named["stem"]]
    split, cases = named["split"], entry.counts[named["split"]]
    widths = {len(entry.classes), 1 if target_of(entry.task).binary else len(entry.classes)}
    scores = _read_scores(path, cases, widths)
    # Every size has the same labels, so any copy on disk will do, or else the smallest download.
    entry = next((other for other in (entry.at(28), entry) if other.copies()), entry.at(28))
    labels = Archive(entry.obtain(), entry.md5[entry.size]).read(f"{split}_labels")
    return Predictions(
        entry.task, entry.classes, {split: Predicted(np.arange(cases), np.arange(cases), scores, labels)}
    )


def _read_scores(path: Path, cases: int, widths: set[int]) -> np.ndarray:
    text = read_text(path)
    last_line = text.strip().rpartition("\n")[2]
    delimiter = next((mark for mark in reversed(DELIMITERS) if mark in last_line), ",")
    rows: dict[int, list[float]] = {}
    for line, cells in rows_of(path, text, delimiter):
        while not cells[-1] and len(cells) > 1 + max(widths):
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
