"""A question about a slice, and a dataset of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from medbench.benchmarks.medvision.parameters import MedVisionParameters
from medbench.data.cases import Dataset
from medbench.errors import MedbenchError
from medbench.medvision.eval_utils import parse_range
from medbench.medvision.scorer.scorer import sample_id

Numbers = list[float]
Numbered = TypeVar("Numbered")


@dataclass(frozen=True)
class Question:
    """`picture` renders the slice as 8-bit (height, width, channels), whose pixels measure `spacing_mm`.

    For an official record it also takes the side of a square, to which the slice is resized before it is windowed.
    `wording` is a whole official prompt if `verbatim`, and otherwise what to measure. `measure` takes the answer from
    a mask of case `row`, or gives None. `extra` holds an official record's further fields that scoring reads.
    """

    task_name: str
    doc_id: int
    doc: dict[str, Any]
    target: str
    group: str
    patient: str
    picture: Callable[..., np.ndarray]
    spacing_mm: tuple[float, float]
    wording: str
    verbatim: bool = False
    row: int = 0
    measure: Callable[[np.ndarray], Numbers | None] | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return sample_id(self.task_name, self.doc_id)

    @property
    def space(self) -> tuple[int, int]:
        height, width = self.doc["image_size_2d"]
        return int(height), int(width)


@dataclass(frozen=True, repr=False)
class Questionnaire(Dataset):
    """The questions on one split. `regions` is the same cases as a segmentation dataset, where they have masks.

    `practice` builds the training split's questions. `label_tables` names the labels for the scorer's commands.
    """

    questions: tuple[Question, ...] = ()
    asked_of: str = "test"
    regions: Dataset | None = None
    practice: Callable[[], list[Question]] = list
    label_tables: dict[str, Any] = field(default_factory=dict)
    unnamed: tuple[str, ...] = ()  # the masks' values that have no name to put in a prompt

    def __repr__(self) -> str:
        groups, patients = ({getattr(each, name) for each in self.questions} for name in ("group", "patient"))
        counts = f"{len(self.questions)} questions in {len(groups)} {'groups' if len(groups) > 1 else 'group'}"
        return (
            f"{self.name} ({self.mark or 'real'}): {self.task}, {counts}, on {len(patients)} {self.asked_of} patients"
        )


def selected(
    items: Iterable[Numbered], task_of: Callable[[Numbered], str], params: MedVisionParameters
) -> list[Numbered]:
    """Return each task's items at `sample_indices`, and of these the first `limit`."""
    chosen, longest = [], 0
    wanted = None if params.sample_indices is None else parse_range(params.sample_indices)
    for _, members in groupby(items, task_of):
        numbered = list(enumerate(members))
        chosen += [item for at, item in numbered if wanted is None or at in wanted][: params.limit]
        longest = max(longest, len(numbered))
    if longest and not chosen:
        raise MedbenchError(f"sample_indices is {params.sample_indices}, and no task has over {longest} questions.")
    return chosen
