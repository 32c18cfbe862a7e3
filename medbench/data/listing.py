"""What a dataset's folder or table holds, before any image is opened."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from medbench.data.examples import Examples, Form
from medbench.data.faults import Fault

if TYPE_CHECKING:
    from medbench.data.sources import DatasetSource

_NO_FILE = Path()


@dataclass(frozen=True)
class Box:
    """A box of the class `name`. Its `geometry` is x, y, width and height, in pixels from the top left corner."""

    name: str
    geometry: tuple[float, ...]
    place: str = ""  # where it was read, for a message
    crowd: bool = False
    difficult: bool = False


class Drawing(Protocol):
    """A mask that has to be drawn, as from run lengths or polygons."""

    def draw(self, image: Path, side: int) -> np.ndarray: ...


@dataclass(slots=True)
class Case:
    """One image, record or scan, with whichever truth it has. Only `id` and `image` are needed.

    >>> Case("001", Path("images/001.png"), label="effusion|nodule", patient="p1", split="train")
    """

    id: str
    image: Path
    mask: Path | None = None
    boxes: list[Box] | None = None  # None if no annotation was found
    stated_space: tuple[float, ...] | None = None  # the size that an annotation claims
    label: str | None = None  # its classes as they were written, joined by "|"
    patient: str | None = None
    split: str | None = None
    spacing_mm: float | None = None
    fault: Fault | None = None  # why it cannot be used
    channels: tuple[Path, ...] = ()  # its further files: other channels, a second view, a record's samples
    text: str | None = None
    metadata: dict[str, object] = field(default_factory=dict)  # for subgroups, such as its site
    name: str | None = None  # its file, as a table writes it
    alias: str | None = None  # its name in split lists, if that is not its id
    place: str = ""  # where it is listed, for a message
    digest: int = 0  # of its pixels, once they have been read
    # A Fault in one of these two loses the case only in the tasks that need that part.
    classes: tuple[int, ...] | Fault = ()  # its label, as positions in the listing's `label_names`
    drawing: Drawing | Fault | None = None
    # For the cache of examples: how to read it, and whatever bears on the result beside its files, as JSON.
    read: Callable[[Form], Examples] | None = None
    detail: object = None

    @classmethod
    def of(cls, id: str, files: Sequence[Path] | Fault, **fields: Any) -> "Case":
        """Make a case from all its files, or from the fault that finding them gave."""
        if isinstance(files, Fault):
            return cls(id, _NO_FILE, fault=files, **fields)
        return cls(id, files[0] if files else _NO_FILE, channels=tuple(files[1:]), **fields)

    @property
    def files(self) -> tuple[Path, ...]:
        return () if self.image is _NO_FILE else (self.image, *self.channels)

    @property
    def title(self) -> str:
        return self.name or self.id

    @property
    def owner(self) -> str:
        """Return its patient. If that is unknown, the case stands for itself."""
        return self.patient or self.title


@dataclass
class Listing:
    """A dataset's cases, and what its files say of them all."""

    name: str = ""
    root: Path = _NO_FILE
    cases: list[Case] = field(default_factory=list)
    classes: tuple[str, ...] = ()  # of the masks or boxes, if the files declare them
    ignore: int | None = None  # the masks' value for pixels that nobody annotated
    outlines: bool = False  # each mask is the outline of one ellipse
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    label_names: tuple[str, ...] = ()  # the labels in their order, if they are declared
    multilabel: bool = False
    # Labels that this set does not tell apart, by its name for them. Its examples have the first of each.
    merged: dict[str, tuple[int, ...]] = field(default_factory=dict)
    source: "DatasetSource | None" = None  # None for a user's data and for phantoms
    complete: int = 0  # how many cases a whole copy has, if that is known
    official: bool = False  # the splits that the cases state are those of the published figures
    drawn: str = ""  # a note on the splits that are ours
    side: int = 0  # at which the protocol stores its images
    rate_hz: int = 0  # a signal's own
    known: set[str] = field(default_factory=set)  # the ids that a checkpoint has seen
    # These three are as in a `Dataset`.
    read: list[str] = field(default_factory=list)
    objections: tuple[str, ...] = ()
    development: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))

    @property
    def details(self) -> dict[str, Any]:
        """Return the fields of a `Dataset` that follow from its listing."""
        return {
            "origin": "official" if self.source else "user",
            "licence": self.source and self.source.licence,
            "read": tuple(self.read),
            "development": self.development,
            "withheld": len(self.known),
        }

    @property
    def remarks(self) -> tuple[str, ...]:
        return (*self.notes, self.drawn) if self.drawn else tuple(self.notes)

    def shortfall(self, present: int) -> tuple[str, ...]:
        """Return a note if a whole copy has more cases than these."""
        return (f"{self.name} is partial: {present:,} of {self.complete:,}.",) if present < self.complete else ()

    def multi_hot(self, cases: Sequence[Case]) -> np.ndarray:
        """Return which labels each case has, shaped (cases, labels)."""
        table = np.zeros((len(cases), len(self.label_names)), bool)
        for row, case in enumerate(cases):
            for index in () if isinstance(case.classes, Fault) else case.classes:
                table[row, index] = True
        return table


def metadata_of(cases: Iterable[Case]) -> np.ndarray | None:
    """Return the cases' metadata as a column of a split, if they have any."""
    column = np.array([case.metadata for case in cases], object)
    return column if any(column) else None


def split_named_in(path: Path | str) -> str | None:
    """Return the split that a relative path speaks of, as valid/ and instances_train2017.json do."""
    words = re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", str(path).lower())
    return words[-1] if words else None
