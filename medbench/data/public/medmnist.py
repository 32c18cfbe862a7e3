"""The official MedMNIST files: their metadata, and finding or downloading them.

medmnist.csv is the `medmnist` package's metadata (version 3.0.2), and a test holds the two equal. Importing the
package itself would bring in PyTorch, even for someone who runs MindSpore alone.
"""

import csv
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from medbench import files, settings
from medbench.data.cases import SPLITS, LabelTask
from medbench.data.listing import Listing
from medbench.data.sources import DatasetSource
from medbench.errors import MedbenchError
from medbench.io.download import Remote, download, mismatch

SOURCE = "https://zenodo.org/records/10519652/files"
SIZES = (28, 64, 128, 224)
_TASKS: dict[str, LabelTask] = {
    "binary-class": "binary",
    "multi-class": "multiclass",
    "ordinal-regression": "ordinal",
    "multi-label, binary-class": "multilabel",
}


@dataclass(frozen=True, kw_only=True)
class OfficialSet(DatasetSource):
    """A set at one of its sizes. It is one file of arrays, so there are no cases to list."""

    list_cases: Callable[[Path, str], Listing] = lambda path, task: Listing()
    task: LabelTask
    channels: int
    classes: tuple[str, ...]
    counts: dict[str, int]
    md5: dict[int, str]
    size: int = 28

    def at(self, size: int) -> "OfficialSet":
        if size not in self.md5:
            raise MedbenchError(f"{self.title} has no size {size}. Choose from: {', '.join(map(str, self.md5))}.")
        return replace(self, name=self.title if size == 28 else f"{self.title}_{size}", size=size)

    @property
    def remote(self) -> Remote:
        file, md5 = f"{self.name}.npz", f"md5:{self.md5[self.size]}"
        return Remote(f"medmnist/{file}", f"{SOURCE}/{file}?download=1", partial(mismatch, md5))

    def copies(self) -> list[Path]:
        """Return the files of the right name, in the order in which folders are searched."""
        folders = [folder / inner for folder in settings.data_folders() for inner in ("medmnist", "")]
        folders += [Path.home() / ".medmnist", self.remote.cached.parent]
        return [path for folder in folders if (path := folder / f"{self.name}.npz").is_file()]

    def obtain(self, most: float = math.inf) -> Path:
        """Return a copy with the official checksum, downloaded if there is none at all."""
        copies, md5 = self.copies(), self.md5[self.size]
        if not copies:
            # The publisher lists no sizes. A file is no larger than its pixels.
            pixels = sum(self.counts.values()) * self.channels * self.size ** (3 if self.title.endswith("3d") else 2)
            return download([self.remote], f"{self.name}.npz", pixels / 1e6, self.licence, most)[0]
        for path in copies:
            if files.checksum(path, "md5") == md5:
                return path
        raise MedbenchError(
            f"{copies[0]} is corrupt, truncated or from an older release: its MD5 is not {md5}. "
            "Delete it to download a fresh copy, or give its path as dataset to use it as your own data."
        )

    def check_suits(self, task: str | None) -> None:
        if task not in (None, self.task):
            raise MedbenchError(f'{self.title} is a {self.task} task, so task="{task}" does not fit. Leave it unset.')

    def describe(self) -> dict[str, object]:
        return {
            "dataset": self.name,
            "task": self.task,
            "classes": len(self.classes),
            **self.counts,
            "sizes": " ".join(map(str, self.md5)),
            "on disk": " ".join(str(size) for size in self.md5 if self.at(size).copies()),
            "licence": self.licence,
        }


def _read_sets() -> dict[str, OfficialSet]:
    with Path(__file__).with_name("medmnist.csv").open(encoding="utf-8", newline="") as file:
        return {
            row["dataset"]: OfficialSet(
                row["dataset"],
                (_TASKS[row["task"]],),
                title=row["dataset"],
                licence=row["licence"],
                task=_TASKS[row["task"]],
                channels=int(row["channels"]),
                classes=tuple(row["class_names"].split("|")),
                counts={split: int(row[split]) for split in SPLITS},
                md5={size: row[f"md5_{size}"] for size in SIZES if row[f"md5_{size}"]},
            )
            for row in csv.DictReader(file)
        }


SETS = _read_sets()
BY_STEM = {sized.name: sized for entry in SETS.values() for sized in map(entry.at, entry.md5)}
