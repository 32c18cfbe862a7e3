"""What a reader lists, before any image is opened, and the dataset that is made of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medbench.benchmarks.benchx.datasets.masks import Drawing
from medbench.data.faults import Fault
from medbench.data.finding import folders_named, not_on_disk
from medbench.errors import Unavailable

TASKS = ("classification", "segmentation", "report", "retrieval")
PER_CENTS = (1, 10, 100)
MASKED_SIDE, PLAIN_SIDE = 512, 256


@dataclass(slots=True)
class Film:
    """One case. A part that is a Fault loses the case only in the tasks that need that part.

    `label` holds the indices of the classes that are present. `place` says where the case is listed, for a message.
    """

    id: str
    images: tuple[Path, ...] | Fault
    label: tuple[int, ...] | Fault = ()
    mask: Drawing | Fault | None = None
    text: str | None = None
    patient: str | None = None
    split: str | None = None
    place: str = ""
    listed_as: str | None = None  # where the split lists do not use its id


@dataclass
class Collection:
    """`region` names what the masks mark. With `official`, the splits that the films state are BenchX's.

    `drawn` is the note for stated splits that are ours. `complete` is how many films the whole set has, if known.
    """

    films: list[Film]
    side: int
    classes: tuple[str, ...] = ()
    multilabel: bool = False
    region: str = "finding"
    official: bool = False
    drawn: str | None = None
    complete: int = 0
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    objections: tuple[str, ...] = ()

    def flags(self, films: list[Film]) -> np.ndarray:
        table = np.zeros((len(films), len(self.classes)), bool)
        for row, film in enumerate(films):
            for index in () if isinstance(film.label, Fault) else film.label:
                table[row, index] = True
        return table


@dataclass(frozen=True)
class Source:
    """A public set. `holds` tells quickly whether a folder has its layout, and `list` takes that folder and the task.

    `aliases` are its other names in a data folder.
    """

    name: str
    tasks: tuple[str, ...]
    holds: Callable[[Path], bool]
    list: Callable[[Path, str], Collection]
    access: str
    licence: str
    layout: str
    aliases: tuple[str, ...] = ()

    def folder(self) -> Path | None:
        return next(filter(self.holds, folders_named(self.name, *self.aliases)), None)

    def absent(self) -> Unavailable:
        if folder := next(folders_named(self.name, *self.aliases), None):
            return Unavailable(f"{folder} lacks a readable copy of {self.name}'s tables. Its layout: {self.layout}.")
        return not_on_disk(self.name, self.access, self.name, self.layout)


def lost(kind: str, message: str) -> Fault:
    return Fault(kind, "case", message)
