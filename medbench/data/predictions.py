"""A model's scores for each case, kept with everything that scoring needs."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from medbench import files
from medbench.data.cases import Dataset, Split, lazy
from medbench.data.classes import comparable
from medbench.targets import target_of

_COLUMNS = ("ids", "patients", "scores", "labels", "spacing_mm", "classes", "embeddings", "thresholds")
_PER_CASE = ("found", "truth")


@dataclass(frozen=True)
class Predicted:
    """The predictions for one split, with all the truth that scoring needs. `Predicted.of` builds it from a `Split`.

    Attributes:
        ids: Each case's id.
        patients: Each case's patient. A case whose patient is unknown counts as its own patient.
        scores: An array shaped (cases, classes).
        labels: The true labels, if the split has any. For a measurement, the number of its group.
        found: For each case, a function that gives its predicted mask, score map or objects.
        truth: The same for its true regions.
        texts: Answers in words. A measurement is its whole record, and retrieval has its pool of reports. A generated
            report is a row of three: itself, its truncated reference and its full one.
        embeddings: For retrieval, each image's and its report's, shaped (cases, 2, width).
        thresholds: Where the run has a threshold, the score that each case must exceed, for each judged class.
    """

    ids: np.ndarray
    patients: np.ndarray
    scores: np.ndarray
    labels: np.ndarray | None = None
    found: np.ndarray | None = None
    truth: np.ndarray | None = None
    spacing_mm: np.ndarray | None = None
    texts: np.ndarray | None = None
    classes: np.ndarray | None = None  # where this split has its own
    embeddings: np.ndarray | None = None
    thresholds: np.ndarray | None = None

    @property
    def threshold(self) -> float | np.ndarray:
        return 0.5 if self.thresholds is None else self.thresholds

    def subset(self, rows: np.ndarray) -> "Predicted":
        """Return the cases in these rows."""
        columns = {name: column for name, column in vars(self).items() if column is not None and name != "classes"}
        return replace(self, **{name: column[rows] for name, column in columns.items()})

    @classmethod
    def joined(cls, parts: Sequence["Predicted"]) -> "Predicted":
        """Return the cases of all the parts, which have the same columns."""
        names = [name for name, column in vars(parts[0]).items() if column is not None and name != "classes"]
        return replace(parts[0], **{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})

    @classmethod
    def of(cls, split: Split, scores: np.ndarray, found: np.ndarray | None = None) -> "Predicted":
        """Join predicted `scores`, and any regions that were `found`, to the ids and the truth of a split."""
        return cls(split.ids, split.owners, scores, split.labels, found, split.truth, split.spacing_mm)


@dataclass(frozen=True)
class Predictions:
    """All that a run predicted, as its predictions.npz holds it.

    Attributes:
        task: The task's name.
        classes: The names of the scores' columns.
        splits: A `Predicted` for each split, by name.
    """

    task: str
    classes: tuple[str, ...]
    splits: dict[str, Predicted]

    @property
    def headline_split(self) -> str:
        return headline_split(list(self.splits))

    def classes_of(self, split: str) -> tuple[str, ...]:
        own = self.splits[split].classes
        return self.classes if own is None else tuple(own.tolist())

    def in_classes_of(self, dataset: Dataset) -> "Predictions":
        """Bring a checkpoint's classes into line with the data's: the positive one second, or only those labelled."""
        keys, own = ([comparable(name) for name in names] for names in (self.classes, dataset.classes))
        if target_of(self.task).binary and dataset.positive and own == keys[::-1]:
            columns = [1, 0]
        elif target_of(self.task).multilabel and own and set(own) < set(keys):
            columns = [at for at, key in enumerate(keys) if key in own]
        else:
            return self

        def chosen(cases: Predicted) -> Predicted:
            labels = cases.labels
            if labels is not None:
                labels = labels[:, columns] if labels.ndim == 2 else 1 - labels
            return replace(cases, scores=cases.scores[:, columns], labels=labels)

        splits = {name: chosen(cases) for name, cases in self.splits.items()}
        return Predictions(self.task, tuple(self.classes[at] for at in columns), splits)

    def save(self, path: Path) -> None:
        """Write an .npz file, one array at a time."""
        with files.atomic(path) as unfinished, ZipFile(unfinished, "w", ZIP_DEFLATED, compresslevel=3) as archive:

            def write(name: str, array: Any) -> None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)

            for name, array in (("task", self.task), ("classes", self.classes), ("splits", list(self.splits))):
                write(name, array)
            for name, split in self.splits.items():
                if split.texts is not None:
                    # As JSON, since an array of strings gives each the room of the longest.
                    write(f"{name}_texts", np.frombuffer(json.dumps(split.texts.tolist()).encode(), np.uint8))
                for field in _COLUMNS:
                    if (column := getattr(split, field)) is not None:
                        write(f"{name}_{field}", column)
                for field in _PER_CASE:
                    for row, load in enumerate(() if (column := getattr(split, field)) is None else column):
                        write(f"{name}_{field}_{row}", load())

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        # The archive stays in memory, compressed, and each case's arrays are unpacked when they are asked for.
        arrays = np.load(io.BytesIO(path.read_bytes()), allow_pickle=False)
        splits = {}
        for name in arrays["splits"].tolist():
            columns = {field: arrays[key] for field in _COLUMNS if (key := f"{name}_{field}") in arrays}
            for field in (field for field in _PER_CASE if f"{name}_{field}_0" in arrays):
                keys = (f"{name}_{field}_{row}" for row in range(len(columns["ids"])))
                columns[field] = lazy([partial(arrays.__getitem__, key) for key in keys])
            if f"{name}_texts" in arrays:
                columns["texts"] = np.array(json.loads(arrays[f"{name}_texts"].tobytes()), object)
            splits[name] = Predicted(**columns)
        return cls(str(arrays["task"]), tuple(arrays["classes"].tolist()), splits)


def headline_split(names: list[str]) -> str:
    """Return the test split, or else the first target, or else whatever there is."""
    return "test" if "test" in names else next((name for name in names if name not in ("train", "val")), names[-1])
