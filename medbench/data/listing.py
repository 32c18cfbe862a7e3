"""What a dataset's folder or table holds, before any image is opened."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from medbench.data.faults import Fault


@dataclass(frozen=True)
class Box:
    """`place` says where it was read, for a message."""

    name: str
    geometry: tuple[float, ...]
    place: str
    crowd: bool = False
    difficult: bool = False


@dataclass
class Case:
    """One case. `boxes` is None where no annotation was found, and `stated_space` is the size that one claims.

    `label` holds its classes, joined by "|". `name` is its file as a table writes it, and `place` that table's row.
    """

    id: str
    image: Path
    mask: Path | None = None
    boxes: list[Box] | None = None
    stated_space: tuple[float, ...] | None = None
    label: str | None = None
    patient: str | None = None
    split: str | None = None
    spacing_mm: float | None = None
    fault: Fault | None = None
    channels: tuple[Path, ...] = ()  # further files of the same case: nnU-Net's other channels, or a second view
    text: str | None = None
    name: str | None = None
    place: str = ""
    digest: int = 0  # of its pixels, once they have been read

    @property
    def title(self) -> str:
        return self.name or self.id


@dataclass
class Listing:
    """`classes` is empty unless the files declare them. With `outlines`, each mask is the outline of one ellipse.

    `label_names` are the labels in their order, where columns declare them. `read` and `development` are as in a
    `Dataset`, and `known` holds the ids that a checkpoint has seen.
    """

    name: str
    root: Path
    entries: list[Case]
    classes: tuple[str, ...] = ()
    ignore: int | None = None
    outlines: bool = False
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    label_names: tuple[str, ...] = ()
    multilabel: bool = False
    read: list[str] = field(default_factory=list)
    development: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    known: set[str] = field(default_factory=set)

    @property
    def details(self) -> dict[str, Any]:
        return {"read": tuple(self.read), "development": self.development, "withheld": len(self.known)}


def split_named_in(path: Path | str) -> str | None:
    """The split that a relative path speaks of, as valid/ and instances_train2017.json do."""
    words = re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", str(path).lower())
    return words[-1] if words else None
