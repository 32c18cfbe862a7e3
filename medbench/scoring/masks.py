"""Segmentation and localisation problems from folders of masks or from arrays, one case in memory at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from medbench.errors import MedbenchError, listing
from medbench.io.masks import SUFFIXES, Mask, class_indices, read_mask
from medbench.io.table_files import read_npy, to_numpy
from medbench.metrics import localization, segmentation
from medbench.metrics.localization import Localization
from medbench.metrics.segmentation import MaskPair, Segmentation
from medbench.scoring.joining import Ids, as_path, pair
from medbench.scoring.problem import Options, Problem

_CLUTTER = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class _Side:
    """Files with their ids, or a sequence of arrays with none."""

    source: str
    cases: Sequence[Any]
    ids: Ids | None = None
    skipped: Sequence[str] = ()

    def read(self, at: int) -> Mask:
        if self.ids:
            return read_mask(Path(self.cases[at]))
        name = f"{self.source}[{at}]"
        return Mask.checked(name, to_numpy(self.cases[at], name))


def segmentation_problem(truth: Any, pred: Any, options: Options) -> Problem:
    metrics = options.choose(segmentation.METRICS)
    ids, masks, notes = _open(truth, pred)
    conventions: set[str] = set()

    def pairs() -> Iterator[MaskPair]:
        for true, predicted in masks:
            spacing = options.spacing or true.spacing_mm
            if spacing is None:
                conventions.add("No spacing is known, so distances take a pixel as 1 mm. Set --spacing if not.")
            spacing = tuple(spacing or (1.0,)) * (true.pixels.ndim if len(spacing or (1.0,)) == 1 else 1)
            if len(spacing) != true.pixels.ndim:
                raise MedbenchError(
                    f"{true.name} has {true.pixels.ndim} axes, and spacing {len(spacing)}. Give one per axis."
                )
            scored = None if options.ignore is None else true.pixels != options.ignore
            yield MaskPair(_indices(true, options.ignore), _indices(predicted, options.ignore), spacing, scored)

    names = dict(enumerate(options.classes or (), start=1))
    scorer = Segmentation(pairs(), metrics, names, options.tolerance_mm)
    scorer.notes += [*notes, *(conventions if {"hd95", "surface_dice"} & set(metrics) else ())]
    scorer.notes += [f"surface_dice allows {options.tolerance_mm:g} mm."] * ("surface_dice" in metrics)
    return Problem(scorer, ids)


def localization_problem(truth: Any, pred: Any, options: Options) -> Problem:
    metrics = options.choose(localization.METRICS)
    ids, masks, notes = _open(truth, pred)

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for true, predicted in masks:
            scores = predicted.pixels / predicted.full_scale
            if "dice" in metrics and options.threshold == 0.5 and not 0 <= scores.min() <= scores.max() <= 1:
                raise MedbenchError(
                    f"{predicted.name} runs from {scores.min():g} to {scores.max():g}, but dice at 0.5 needs "
                    "probabilities. Apply a sigmoid, or set the threshold."
                )
            scored = true.pixels != options.ignore
            yield _indices(true, options.ignore)[scored] > 0, scores[scored]

    scorer = Localization(pairs(), metrics, options.threshold)
    scorer.notes += notes
    return Problem(scorer, ids)


def _open(truth: Any, pred: Any) -> tuple[np.ndarray | None, Iterator[tuple[Mask, Mask]], list[str]]:
    ours, theirs = _side(truth, "truth"), _side(pred, "pred")
    order = partner = np.arange(len(ours.cases))
    if ours.ids and theirs.ids:
        if len(ours.cases) > 1 or len(theirs.cases) > 1 or Path(ours.source).is_dir():
            order, partner = pair(ours.ids, theirs.ids)
    elif ours.ids or theirs.ids or len(ours.cases) != len(theirs.cases):
        raise MedbenchError(
            f"{ours.source} has {len(ours.cases)} cases and {theirs.source} has {len(theirs.cases)}. "
            "Give two folders, or two arrays with one mask per case."
        )
    rows = tqdm(zip(order, partner, strict=True), "masks", len(order), unit="case", leave=False, delay=2)
    masks = (_aligned(ours.read(first), theirs.read(second)) for first, second in rows)
    notes = [
        f"Not masks, so not read, in {side.source}: {listing(side.skipped)}." for side in (ours, theirs) if side.skipped
    ]
    return np.array(ours.ids.values, object)[order] if ours.ids else None, masks, notes


def _side(given: Any, role: str) -> _Side:
    path = as_path(given)
    if path is None or (path.suffix.lower() == ".npy" and path.is_file()):
        cases: Any = read_npy(path) if path else given if isinstance(given, list | tuple) else to_numpy(given, role)
        if getattr(cases, "ndim", 1) == 0 or not len(cases):
            raise MedbenchError(f"{path or role} has no cases. Give one mask per case.")
        return _Side(str(path or role), cases)
    entries = sorted(path.iterdir()) if path.is_dir() else [path]
    entries = [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER]
    found = [str(entry) for entry in entries if entry.name.lower().endswith(SUFFIXES)]
    if not found:
        raise MedbenchError(
            f"{path} holds no masks. Save them as {listing(SUFFIXES, 10)}; JPEG would alter their values."
        )
    skipped = [entry.name for entry in entries if not entry.name.lower().endswith(SUFFIXES)]
    return _Side(str(path), found, Ids([Path(name).name for name in found], str(path)), skipped)


def _aligned(true: Mask, predicted: Mask) -> tuple[Mask, Mask]:
    if true.orientation and predicted.orientation and true.orientation != predicted.orientation:
        raise MedbenchError(
            f"{predicted.name} is oriented {predicted.orientation}, and {true.name} is {true.orientation}. "
            "Save the prediction on the truth's grid, with its affine."
        )
    if true.pixels.shape != predicted.pixels.shape:
        turned = sorted(true.pixels.shape) == sorted(predicted.pixels.shape)
        raise MedbenchError(
            f"{predicted.name} is shaped {predicted.pixels.shape}, and {true.name} is {true.pixels.shape}. "
            + ("Put its axes in the truth's order." if turned else "Resample it to the truth's size.")
        )
    if (
        true.affine is not None
        and predicted.affine is not None
        and not np.allclose(true.affine, predicted.affine, atol=0.01)
    ):
        raise MedbenchError(
            f"{predicted.name} has another origin, spacing or tilt than {true.name}. Save it with the truth's affine."
        )
    return true, predicted


def _indices(mask: Mask, ignore: int | None) -> np.ndarray:
    return class_indices(mask.name, mask.pixels, ignore)
