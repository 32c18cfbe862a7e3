"""What a run says about its data: which it wants, its answers to our questions, and what its checkpoint has seen."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

_SAME_DATA_SHARE = 0.9  # of a run's held-out ids that a set under another name must have, to be taken for its data


@dataclass(frozen=True)
class Seen:
    """The data on which a checkpoint was trained and selected.

    `digests` are its images'. A checkpoint that stores none is known by its run's predictions, if those lie beside it:
    `held_out` are all their ids, and `tested` those of the test split, or their patients' if `by_patient`.
    `classes` are in the new dataset's words.
    """

    name: str
    identity: str
    checksum: str
    synthetic: bool
    task: str
    classes: tuple[str, ...]
    positive: str | None = None
    full_scale: int | None = None
    digests: np.ndarray | None = None
    held_out: frozenset[str] = frozenset()
    tested: frozenset[str] = frozenset()
    by_patient: bool = False
    side: int = 0  # of the images that it takes

    def lists(self, name: str, ids: Collection[str]) -> bool:
        """Whether the held-out ids show these to be the checkpoint's own data."""
        present = len(self.held_out.intersection(ids))
        return present > 0 and (name == self.name or present >= _SAME_DATA_SHARE * len(self.held_out))


@dataclass(frozen=True)
class Choices:
    """docs/runs.md describes each. `order` holds the classes in the order that the user gave."""

    dataset: str = "auto"
    task: str | None = None
    size: int | None = None
    limit: int | None = None
    strict: bool = False
    finding: str | None = None
    ignore: int | None = None
    checkpoint_classes: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    patient_column: str | None = None
    text_column: str | None = None
    positive: str | None = None
    blank: str | None = None
    uncertain: str | None = None
    allow_leaks: bool = False
    allow_partial: bool = False
    folds: int | None = None
    fold: int | None = None
    order: tuple[str, ...] = ()
    seen: Seen | None = None
