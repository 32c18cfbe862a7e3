"""What a folder of images with masks or boxes holds, before any image is opened."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from medbench import files
from medbench.data.cases import DRAWN_SHARES, SPLITS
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
class Entry:
    """One case. `boxes` is None where no annotation was found, and `stated_space` is the size that one claims."""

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


@dataclass
class Listing:
    """`classes` is empty unless the files declare them. With `outlines`, each mask is the outline of one ellipse."""

    name: str
    root: Path
    entries: list[Entry]
    classes: tuple[str, ...] = ()
    ignore: int | None = None
    outlines: bool = False
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def split_named_in(path: Path | str) -> str | None:
    """The split that a relative path speaks of, as valid/ and instances_train2017.json do."""
    words = re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", str(path).lower())
    return words[-1] if words else None


def draw_splits(patients: Sequence[str], given: Sequence[str | None]) -> tuple[list[str], list[str]]:
    """Each case's split, and the splits that had to be drawn.

    Patients are ranked by a hash of their id, so the draw depends neither on the files' order nor on the run's seed.
    """
    assigned, owners = np.array([split or "train" for split in given], "U5"), np.array(patients)
    wanted = {split: share for split, share in DRAWN_SHARES.items() if split not in assigned}
    for split, share in wanted.items():
        ranked = sorted(set(owners[assigned == "train"].tolist()), key=files.fingerprint)
        count = min(max(1, round(share * len(ranked))), len(ranked) - 1)
        assigned[(assigned == "train") & np.isin(owners, ranked[: max(count, 0)])] = split
    return assigned.tolist(), [split for split in SPLITS if split in wanted and split in assigned]
