"""A model's scores for each case, kept with everything that scoring needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from medbench import files
from medbench.data.cases import Task

_FIELDS = ("ids", "patients", "scores", "labels")


@dataclass(frozen=True)
class Predicted:
    """One split. `scores` is (cases, classes). A case whose patient is unknown counts as its own patient."""

    ids: np.ndarray
    patients: np.ndarray
    scores: np.ndarray
    labels: np.ndarray | None = None


@dataclass(frozen=True)
class Predictions:
    task: Task
    classes: tuple[str, ...]
    splits: dict[str, Predicted]

    def save(self, path: Path) -> None:
        arrays = {"task": np.array(self.task), "classes": np.array(self.classes), "splits": np.array(list(self.splits))}
        for name, split in self.splits.items():
            arrays |= {f"{name}_{field}": array for field in _FIELDS if (array := getattr(split, field)) is not None}
        with files.atomic(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        with np.load(path, allow_pickle=False) as arrays:
            splits = {
                name: Predicted(**{field: arrays[key] for field in _FIELDS if (key := f"{name}_{field}") in arrays})
                for name in arrays["splits"].tolist()
            }
            return cls(cast(Task, str(arrays["task"])), tuple(arrays["classes"].tolist()), splits)
