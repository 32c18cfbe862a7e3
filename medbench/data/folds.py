"""Cross-validation: a dataset's cases, pooled and divided again by patient. No fold depends on a run's seed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from medbench import files
from medbench.data.cases import SPLITS, Dataset, Images, Scans, Split
from medbench.data.splitting import SHARES, linked
from medbench.errors import MedbenchError


def folded(dataset: Dataset, folds: int, fold: int) -> Dataset:
    """Return the dataset with that fold as its test split. Its val split is drawn from the other folds."""
    own = {name: split for name, split in dataset.splits.items() if name in SPLITS}
    if type(dataset) is not Dataset or len({_columns(split) for split in own.values()}) != 1:
        raise MedbenchError(f"The splits of {dataset.name} do not all have their truth to learn from. Unset folds.")
    cases = _pooled(own)
    digests = cases.pixel_digests()
    links = linked(cases.owners.astype(str), digests)
    if (count := len(set(links.tolist()))) < max(folds, 4):
        raise MedbenchError(f"{dataset.name} has {count} separate patients, too few for {folds} folds. Lower folds.")
    strata, names = _strata(cases.multi_hot(len(dataset.classes))), cases.owners.astype(str)
    assigned = np.where(_parts(links, names, strata, folds) == fold, "test", "train").astype("U5")
    rest = np.flatnonzero(assigned == "train")
    assigned[rest[_parts(links[rest], names[rest], strata[rest], round(1 / SHARES["val"])) == 0]] = "val"
    unit = "image, as no patient ids are known" if cases.patients is None else "patient"
    note = f"Fold {fold} of {folds}, counted from 0: all splits were pooled and divided again, by {unit}."
    return replace(
        dataset,
        splits=cases.divided(assigned) | {name: split for name, split in dataset.splits.items() if name not in own},
        checksum=files.fingerprint(dataset.checksum, folds, fold, files.array_digest(assigned)),
        files_checksum=files.fingerprint(dataset.identity, folds, fold),
        folded_from=dataset.checksum,
        notes=(*dataset.notes, note),
        development=digests[assigned != "test"],
        official_splits=False,
        train_inputs=files.fingerprint(dataset.train_inputs, files.array_digest(assigned)),
        merged=dataset.merged | ({"test": dataset.merged["val"]} if "val" in dataset.merged else {}),
    )


def _columns(split: Split) -> tuple[bool, ...]:
    return tuple(column is None for column in (split.labels, split.truth, split.texts))


def _strata(multi_hot: np.ndarray) -> np.ndarray:
    """Return the rank of each case's rarest class, from the rarest up. Cases with no class come last."""
    ranks = np.argsort(np.argsort(multi_hot.sum(axis=0), kind="stable"))
    return np.where(multi_hot, ranks, len(ranks)).min(axis=1, initial=len(ranks))


def _parts(links: np.ndarray, names: np.ndarray, strata: np.ndarray, count: int) -> np.ndarray:
    """Return each case's part. Linked cases go together, to the part that has fewest of their rarest class."""
    groups = defaultdict(list)
    for row, link in enumerate(links.tolist()):
        groups[link].append(row)
    listed = strata.tolist()
    ranked = sorted(
        (min(listed[row] for row in rows), -len(rows), files.fingerprint(min(names[rows].tolist())), rows)
        for rows in groups.values()
    )
    parts, held, sizes = np.empty(len(links), int), np.zeros((max(listed) + 1, count), int), np.zeros(count, int)
    for stratum, _, _, rows in ranked:
        parts[rows] = part = np.lexsort((sizes, held[stratum], sizes > 0))[0]
        np.add.at(held[:, part], strata[rows], 1)
        sizes[part] += len(rows)
    return parts


def _pooled(splits: dict[str, Split]) -> Split:
    parts = list(splits.values())
    if len(set(np.concatenate([split.ids for split in parts]).tolist())) < sum(map(len, parts)):
        # Each split numbers its cases from 0.
        parts = [replace(split, ids=np.char.add(f"{name}/", split.ids.astype(str))) for name, split in splits.items()]
    if any(split.patients is not None for split in parts):
        parts = [replace(split, patients=split.owners.astype(str)) for split in parts]
    columns = {each.name: [getattr(split, each.name) for split in parts] for each in fields(Split)[1:]}
    whole = {
        name: None if any(part is None for part in column) else np.concatenate(column)
        for name, column in columns.items()
    }
    return Split(_joined([split.images for split in parts]), **whole)  # type: ignore[arg-type]


def _joined(parts: Sequence[Images]) -> Images:
    if all(part.array is parts[0].array for part in parts):
        return replace(parts[0], rows=np.concatenate([part.rows for part in parts]))
    if scans := [part for part in parts if isinstance(part, Scans)]:
        shapes = [shape for part in scans for shape in part.shapes[part.rows]]
        return Scans.of_cases([read for part in scans for read in part.array[part.rows]], shapes)
    array: Any = _Stacked(parts)
    return Images.of(array)


class _Stacked:
    """Several splits' images, indexed as one array. None is copied, since each may be mapped from a large file."""

    def __init__(self, parts: Sequence[Images]) -> None:
        self.parts, self.starts = parts, np.cumsum([0, *map(len, parts)])
        self.shape, self.dtype = (int(self.starts[-1]), *parts[0].shape), parts[0].array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        flat = np.ravel(rows)
        images, places = (
            np.empty((len(flat), *self.shape[1:]), self.dtype),
            np.searchsorted(self.starts, flat, "right") - 1,
        )
        for at, part in enumerate(self.parts):
            images[places == at] = part[flat[places == at] - self.starts[at]]
        return images.reshape(*np.shape(rows), *self.shape[1:])
