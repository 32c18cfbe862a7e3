"""Segmentation and localisation problems from folders of masks or from arrays, one case in memory at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from medbench.core.problem import Options, Problem
from medbench.errors import MedbenchError, listing
from medbench.io.mask_values import Coding, Tally
from medbench.io.masks import Mask
from medbench.metrics import localization, segmentation
from medbench.metrics.localization import Localization
from medbench.metrics.scorer import Scorer
from medbench.metrics.segmentation import MaskPair, Segmentation
from medbench.tasks.readers.mask_classes import Reading, pred_reading, recode, truth_reading
from medbench.tasks.readers.mask_overlaps import Overlaps
from medbench.tasks.readers.mask_pairs import Pairs, open_pairs


def segmentation_problem(truth: Any, pred: Any, options: Options) -> Problem:
    options.choose(segmentation.METRICS)
    return segmentation_of(open_pairs(truth, pred, options))


def localization_problem(truth: Any, pred: Any, options: Options) -> Problem:
    options.choose(localization.METRICS)
    return localization_of(open_pairs(truth, pred, options, scores=True))


def segmentation_of(pairs: Pairs, *, of_run: bool = False) -> Problem:
    """Score the pairs. With `of_run`, the truth is a run's, and has the options' classes and no others."""
    options, conventions = pairs.options, set[str]()
    metrics = options.choose(segmentation.METRICS)
    truth, coding = _surveyed(pairs)
    pred = pred_reading(pairs.pred.source, coding, truth, options)
    numbers = {int(name): index for index, name in enumerate(options.classes or (), start=1) if name.isdecimal()}
    if of_run and coding.values <= {0, *numbers}:
        # A run numbers its classes from 1, and names them by their values in its dataset's masks.
        pred.classes = numbers
    recode(truth, pred, options)
    overlaps = Overlaps(truth, pred)

    def measured() -> Iterator[MaskPair]:
        for true, predicted in pairs:
            spacing = options.spacing or true.spacing_mm
            if spacing is None:
                conventions.add("No spacing is known, so distances take a pixel as 1 mm. Set --spacing if not.")
            spacing = tuple(spacing or (1.0,))
            spacing = spacing * true.pixels.ndim if len(spacing) == 1 else spacing
            if len(spacing) != true.pixels.ndim:
                raise MedbenchError(
                    f"{true.name} has {true.pixels.ndim} axes, and spacing {len(spacing)}. Give one per axis."
                )
            scored = _scored(truth.coding, true, options)
            ours, theirs = truth.values_in(true, scored), pred.values_in(predicted, scored)
            overlaps.add(ours, theirs, scored)
            yield MaskPair(truth.indices(ours), pred.indices(theirs), spacing, scored)

    scorer = Segmentation(measured, metrics, dict(enumerate(options.classes or (), start=1)), options.tolerance_mm)
    overlaps.check(options, closed=of_run)
    scorer.notes += conventions if {"hd95", "surface_dice"} & set(metrics) else ()
    scorer.notes += [f"surface_dice allows {options.tolerance_mm:g} mm."] if "surface_dice" in metrics else []
    return _problem(scorer, pairs, truth.described(), pred.described())


def localization_of(pairs: Pairs) -> Problem:
    options = pairs.options
    metrics = options.choose(localization.METRICS)
    truth, coding = _surveyed(pairs)
    truth.check_background(options)
    binary = coding.values <= {0, 1}

    def measured() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for true, predicted in pairs:
            scores = coding.shown(predicted) / (1 if binary else predicted.full_scale)
            if "dice" in metrics and options.threshold == 0.5 and not 0 <= scores.min() <= scores.max() <= 1:
                raise MedbenchError(
                    f"{predicted.name} runs from {scores.min():g} to {scores.max():g}, but dice at 0.5 needs "
                    "probabilities. Apply a sigmoid, or set the threshold."
                )
            scored = _scored(truth.coding, true, options)
            inside = truth.values_in(true, scored) > 0
            yield (inside.ravel(), scores.ravel()) if scored is None else (inside[scored], scores[scored])

    scorer = Localization(measured, metrics, options.threshold)
    return _problem(scorer, pairs, truth.described(), f"{pairs.pred.source}: {listing(coding.forms)}, as scores.")


def _surveyed(pairs: Pairs) -> tuple[Reading, Coding]:
    """Read every mask once to find each side's coding, since one file does not show what its values mean."""
    ours, theirs, ignore = [], [], pairs.options.ignore
    for true, predicted in pairs:
        ours.append(Tally.of(true))
        # What a prediction holds where the truth is not scored says nothing of its coding.
        theirs.append(Tally.of(predicted, _scored(Coding(ours[-1:]), true, pairs.options)))
    truth, pred = Coding(ours, ignore), Coding(theirs)
    soft = pairs.scores or bool(pred.graded)
    return truth_reading(pairs.truth.source, truth, pairs.options, soft_pred=soft), pred


def _scored(coding: Coding, true: Mask, options: Options) -> np.ndarray | None:
    return None if options.ignore is None else coding.shown(true) != options.ignore


def _problem(scorer: Scorer, pairs: Pairs, *read: str) -> Problem:
    scorer.notes += pairs.notes
    ids = None if pairs.truth.names is None else np.array(pairs.truth.names, object)
    return Problem(scorer, ids, read=[*read, *pairs.read])
