"""Faults in a dataset that inflate or distort its scores."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from medbench.data.cases import Dataset, Split, marked

CHECKS = (
    "class absent from a split",
    "blank image",
    "duplicates within a split",
    "duplicates shared between splits",
    "duplicates with conflicting labels",
    "patient shared between splits",
)
_ABSENT, _BLANK, _WITHIN, _BETWEEN, _CONFLICT, _PATIENT = CHECKS


class _Case(NamedTuple):
    split: str
    id: str
    label: str | None


@dataclass(frozen=True, repr=False)
class Audit:
    """What `stages.audit` returns. A finding is a class, an image, a group of copies or a patient."""

    dataset: Dataset
    rows: list[tuple[str, str]]

    @property
    def findings(self) -> pd.DataFrame:
        """A table of each finding, with the cases that it concerns."""
        return marked(pd.DataFrame(self.rows, columns=["check", "cases"]), self.dataset.mark)

    @property
    def counts(self) -> pd.DataFrame:
        """A table of the number of findings of each check."""
        found = self.found
        counts = pd.DataFrame({"found": [found[check] for check in CHECKS]}, CHECKS, dtype=object)
        if all(split.patients is None for split in self.dataset.splits.values()):
            counts.loc[_PATIENT, "found"] = "no patient ids"
        return marked(counts, self.dataset.mark)

    @property
    def found(self) -> Counter[str]:
        return Counter(check for check, _ in self.rows)

    @property
    def warnings(self) -> list[str]:
        return [f"Audit: {check} ({count})." for check, count in self.found.items()]

    def __repr__(self) -> str:
        return self.counts.to_string()


def audit(dataset: Dataset) -> Audit:
    """Duplicates are identical in every pixel; two photographs of one lesion show only through patient ids."""
    balance = dataset.balance()
    rows = [
        (_ABSENT, f"{name} in {split}")
        for split in balance
        for name in balance.index[balance[split] == 0]
        if dataset.splits[split].labels is not None
    ]
    rows += [*_image_findings(dataset), *_patient_findings(dataset)]
    return Audit(dataset, sorted(rows, key=lambda row: CHECKS.index(row[0])))


def _image_findings(dataset: Dataset) -> Iterator[tuple[str, str]]:
    names = list(dataset.splits)
    starts = np.cumsum([0, *map(len, dataset.splits.values())])

    def case_at(position: int) -> _Case:
        number = int(np.searchsorted(starts, position, side="right")) - 1
        split, row = dataset.splits[names[number]], position - starts[number]
        return _Case(names[number], str(split.ids[row]), None if split.labels is None else str(split.labels[row]))

    # One array of digests, since an object per case would outgrow memory long before the images do.
    digests = np.empty(starts[-1], "V16")
    for position, (digest, blank) in enumerate(each for split in dataset.splits.values() for each in _contents(split)):
        digests[position] = digest
        if blank:
            yield _BLANK, _named([case_at(position)])
    _, kinds, counts = np.unique(digests, return_inverse=True, return_counts=True)
    copies = defaultdict(list)
    for position in np.flatnonzero(counts[kinds] > 1):
        copies[kinds[position]].append(case_at(position))
    for group in copies.values():
        splits = {case.split for case in group}
        if len(splits) < len(group):
            yield _WITHIN, _named(group)
        if len(splits) > 1:
            yield _BETWEEN, _named(group)
        if len({case.label for case in group} - {None}) > 1:
            yield _CONFLICT, _named(group)


def _contents(split: Split) -> Iterator[tuple[bytes, bool]]:
    """Yield a digest of each image, and whether it is blank. Files of volumes are too large to read again for this."""
    if split.has_volume_files and split.digests is not None:
        yield from ((digest.to_bytes(16), not digest) for digest in split.digests.tolist())
        return
    for image in (image for block in split.images.blocks() for image in block):
        pixels = image.tobytes()
        blank = pixels == pixels[: image.shape[-1] * image.itemsize] * (image.size // image.shape[-1])
        yield hashlib.sha256(pixels).digest()[:16], blank


def _patient_findings(dataset: Dataset) -> Iterator[tuple[str, str]]:
    seen_in = defaultdict(list)
    for name, split in dataset.splits.items():
        for patient in sorted(set(() if split.patients is None else split.patients.tolist())):
            seen_in[patient].append(name)
    for patient, splits in seen_in.items():
        if len(splits) > 1:
            yield _PATIENT, f"{patient} in {', '.join(splits)}"


def _named(cases: Iterable[_Case]) -> str:
    return ", ".join(f"{case.split}[{case.id}]" for case in cases)
