"""A dataset in memory: splits of images with their labels and ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

Task = Literal["binary", "multiclass", "ordinal", "multilabel"]
SPLITS = ("train", "val", "test")
_BYTES_PER_BLOCK = 8_000_000


@dataclass(frozen=True)
class Images:
    """Chosen rows of an 8-bit array shaped (cases, *space, channels), which may be memory-mapped."""

    array: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> "Images":
        return cls(array, np.arange(len(array)))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image: (*space, channels)."""
        return self.array.shape[1:]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        return np.asarray(self.array[self.rows[index]])

    def subset(self, index: np.ndarray) -> "Images":
        return Images(self.array, self.rows[index])

    def blocks(self) -> Iterator[np.ndarray]:
        """Every image in order, a few megabytes at a time."""
        step = max(1, _BYTES_PER_BLOCK // int(np.prod(self.shape)))
        for start in range(0, len(self), step):
            yield self[start : start + step]


@dataclass(frozen=True)
class Split:
    """`labels` holds class indices (cases,), or flags (cases, classes) for a multi-label task; None if unlabelled."""

    images: Images
    labels: np.ndarray | None
    ids: np.ndarray
    patients: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, index: np.ndarray) -> "Split":
        return Split(
            self.images.subset(index),
            None if self.labels is None else self.labels[index],
            self.ids[index],
            None if self.patients is None else self.patients[index],
        )

    def flags(self, classes: int) -> np.ndarray:
        """Class membership, shaped (cases, classes)."""
        if self.labels is None:
            return np.zeros((len(self), classes), bool)
        return self.labels.astype(bool) if self.labels.ndim == 2 else self.labels[:, None] == np.arange(classes)


@dataclass(frozen=True, repr=False)
class Dataset:
    name: str
    task: Task
    classes: tuple[str, ...]
    splits: dict[str, Split]
    checksum: str
    origin: Literal["official", "user", "phantom"]
    licence: str | None = None
    reduced: bool = False
    notes: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image: (*space, channels)."""
        return next(iter(self.splits.values())).images.shape

    @property
    def synthetic(self) -> bool:
        return self.origin == "phantom"

    @property
    def mark(self) -> str:
        return mark(self.synthetic, self.reduced)

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(split)} {name}" for name, split in self.splits.items())
        image = f"{'×'.join(map(str, self.shape[:-1]))} {'grey' if self.shape[-1] == 1 else 'colour'}"
        return f"{self.name} ({self.mark or 'real'}): {self.task}, {len(self.classes)} classes, {image}; {counts}"

    def noting(self, *notes: str) -> "Dataset":
        return replace(self, notes=self.notes + notes)

    def balance(self) -> pd.DataFrame:
        """Cases per class and split."""
        counts = {name: split.flags(len(self.classes)).sum(axis=0) for name, split in self.splits.items()}
        return marked(pd.DataFrame(counts, index=list(self.classes)), self.mark)

    def limited(self, limit: int | None) -> "Dataset":
        """At most `limit` cases per split: always the same ones, with every class kept where there is room."""
        if limit is None or all(len(split) <= limit for split in self.splits.values()):
            return self
        splits = {
            name: split.subset(np.sort(stratified_order(split.flags(len(self.classes)))[:limit]))
            for name, split in self.splits.items()
        }
        return replace(self, splits=splits, reduced=True)


def mark(synthetic: bool, reduced: bool) -> str:
    """What every table and figure must say about a run that cannot stand for the benchmark."""
    return ", ".join(word for word, applies in (("synthetic", synthetic), ("reduced", reduced)) if applies)


def marked(table: pd.DataFrame, text: str) -> pd.DataFrame:
    """The table with `text` in its corner, where it shows both in Jupyter and in print."""
    return table.rename_axis(columns=text or None)


def stratified_order(flags: np.ndarray) -> np.ndarray:
    """A fixed shuffle in which every prefix holds the classes in about their overall proportions."""
    shuffled = np.random.default_rng(0).permutation(len(flags))
    # A case counts towards its rarest class; cases with no class form one more group.
    rarity = np.where(flags, flags.sum(axis=0), np.inf)
    groups = np.column_stack([rarity, np.full(len(flags), len(flags) + 1)]).argmin(axis=1)[shuffled]
    position = np.empty(len(flags))
    for group in np.unique(groups):
        members = groups == group
        position[members] = np.arange(members.sum()) / members.sum()
    return shuffled[np.argsort(position, kind="stable")]
