"""Finding each case's true and predicted mask, and reading the two onto one grid."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from medbench.core.problem import Options
from medbench.errors import MedbenchError, ask, listing, option
from medbench.io.alignment import aligned
from medbench.io.folders import files_in
from medbench.io.images import files_of
from medbench.io.mask_channels import class_axis_of, class_indices_along, foreground_along
from medbench.io.masks import SUFFIXES, Mask, read_mask, restored
from medbench.io.names import pair_names, stem_of
from medbench.io.table_files import read_npy, to_numpy
from medbench.tasks.readers.joining import Ids, as_path, pair

_THINNEST_VOLUME = 4
_SHORT_AXIS = 4  # how many times longer the other axes are than one that may hold classes


@dataclass(frozen=True)
class Side:
    """`names` are the files' paths below their folder. Arrays have none."""

    source: str
    readers: Sequence[Callable[[], Mask]]
    names: list[str] | None = None
    skipped: Sequence[str] = ()

    def take(self, rows: Sequence[int] | np.ndarray) -> "Side":
        names = self.names and [self.names[row] for row in rows]
        return Side(self.source, [self.readers[row] for row in rows], names, self.skipped)


@dataclass(frozen=True)
class Pairs:
    """Two sides with their cases in one order. Each pass over them reads one case at a time.

    With `scores`, the predictions are score maps. `fit` may change a prediction's size to the truth's.
    """

    truth: Side
    pred: Side
    options: Options
    scores: bool = False
    read: list[str] = field(default_factory=list)
    fit: Callable[[Mask, Mask], Mask] | None = None

    def __iter__(self) -> Iterator[tuple[Mask, Mask]]:
        rows = zip(self.truth.readers, self.pred.readers, strict=True)
        for first, second in tqdm(rows, "masks", len(self.truth.readers), unit="case", leave=False, delay=2):
            true, predicted = first(), second()
            if self.scores and (axis := class_axis_of(predicted.pixels)) is not None:
                predicted = foreground_along(predicted, axis)
            true = _one_channel(restored(true), predicted, self.options)
            if not self.scores:
                predicted = _one_channel(restored(predicted), true, self.options)
            yield aligned(true, self.fit(true, predicted) if self.fit else predicted, self.options.nifti_axes)

    @property
    def notes(self) -> list[str]:
        sides = (side for side in (self.truth, self.pred) if side.skipped)
        return [f"Not masks, so not read, in {side.source}: {listing(side.skipped)}." for side in sides]


def open_pairs(truth: Any, pred: Any, options: Options, *, scores: bool = False) -> Pairs:
    ours, theirs = open_side(truth, "truth", options), open_side(pred, "pred", options)
    single = len(ours.readers) == 1 == len(theirs.readers) and not Path(ours.source).is_dir()
    if ours.names and theirs.names and not single:
        names, read = renamed(ours.names, theirs.names)
        order, partner = pair(Ids(ours.names, ours.source), Ids(names, theirs.source))
        return Pairs(ours.take(order), theirs.take(partner), options, scores, read)
    if not single and (ours.names or theirs.names or len(ours.readers) != len(theirs.readers)):
        raise MedbenchError(
            f"{ours.source} has {len(ours.readers)} cases and {theirs.source} has {len(theirs.readers)}. "
            "Give two folders, or two arrays with one mask per case."
        )
    return Pairs(ours, theirs, options, scores)


def renamed(ids: Sequence[str], names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Replace each name by the id that it stands for, and report any prefix or suffix that was taken off."""
    # A run names its files by their ids, which may have an ending already.
    pairing = pair_names(*([stem_of(stem_of(name)) for name in side] for side in (ids, names)))
    found = {at: ids[row] for row, at in pairing.partners.items()}
    read = [] if pairing.patterns == ("*", "*") else ["Files were paired as {} and {}.".format(*pairing.patterns)]
    return [found.get(at, name) for at, name in enumerate(names)], read


def open_side(given: Any, role: str, options: Options) -> Side:
    path = as_path(given)
    if path is None or (path.suffix.lower() == ".npy" and path.is_file()):
        source = str(path or role)
        cases: Any = read_npy(path) if path else given if isinstance(given, list | tuple) else to_numpy(given, role)
        if getattr(cases, "ndim", 1) == 0 or not len(cases):
            raise MedbenchError(f"{source} has no cases. Give one mask per case.")
        if getattr(cases, "ndim", 0) == 2 or (getattr(cases, "ndim", 0) > 2 and _is_one_case(cases, options)):
            cases = [cases]
        return Side(source, [partial(_from_array, case, f"{source}[{at}]") for at, case in enumerate(cases)])
    entries = files_in(path) if path.is_dir() else [path]
    while not any(map(_is_mask, entries)) and any(map(_is_folder, entries)):
        entries = [inner for entry in entries for inner in (files_in(entry) if _is_folder(entry) else [entry])]
    if not (found := list(filter(_is_mask, entries))):
        raise MedbenchError(f"{path} holds no masks. Save them as {listing(SUFFIXES, 20)}.")
    used = {file for mask in found for file in files_of(mask)} | set(found)
    names = [mask.relative_to(path if path.is_dir() else path.parent).as_posix() for mask in found]
    skipped = [entry.name for entry in entries if entry not in used]
    return Side(str(path), [partial(read_mask, mask) for mask in found], names, skipped)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_mask(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _from_array(values: Any, name: str) -> Mask:
    return Mask.checked(name, to_numpy(values, name))


def _is_one_case(stack: np.ndarray, options: Options) -> bool:
    """Tell whether what looks like a stack of cases is one case with a channel for each class."""
    if options.class_axis == "none" or stack.dtype.kind not in "biuf" or not stack.size or stack.ndim > 4:
        return False
    return class_axis_of(stack) in ((0, -1) if stack.ndim == 3 else (0,))


def _one_channel(mask: Mask, other: Mask, options: Options) -> Mask:
    """Remove the mask's axis of classes, if the values or the user say that it has one."""
    pixels, chosen = mask.pixels, options.class_axis
    must = mask.channels or pixels.ndim == 4 or (pixels.ndim, other.pixels.ndim) == (3, 2)
    if pixels.ndim == 2 or (chosen == "none" and not must):
        return mask
    may = must or (mask.affine is None and other.affine is None and other.pixels.ndim == 3)
    axis = class_axis_of(pixels)
    if axis is None and may and chosen in ("first", "last"):
        axis = 0 if chosen == "first" else -1
    if axis is not None:
        return class_indices_along(mask, axis, options.threshold)
    ends = {"first": pixels.shape[1:], "last": pixels.shape[:-1]}
    if must:
        fitting = [end for end, shape in ends.items() if sorted(shape) == sorted(other.pixels.shape)]
        choices = ["last"] if mask.channels else fitting or (list(ends) if pixels.ndim == 4 else [])
    else:
        volume = not may or len(options.spacing or ()) == 3
        choices = [] if volume else [end for end, at in (("first", 0), ("last", -1)) if _like_channels(pixels, at)]
    if choices:
        cause = f"{mask.name} is shaped {pixels.shape}, and may have a channel for each class."
        raise ask(cause, option, "class_axis", choices if must else [*choices, "none"])
    return mask


def _like_channels(pixels: np.ndarray, axis: int) -> bool:
    """Tell whether an axis is too short for a volume's, or its slices exclude each other as classes do."""
    channels = np.moveaxis(pixels, axis, 0)
    if len(channels) * _SHORT_AXIS > min(channels.shape[1:]):
        return False
    if pixels.dtype.kind != "f" and ((pixels > 1) & (pixels != 255)).any():
        return False
    marked = channels > pixels.max() / 2
    return len(channels) < _THINNEST_VOLUME or bool(marked.sum(axis=0).max() == 1 < marked.any(axis=(1, 2)).sum())
