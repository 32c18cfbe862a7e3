"""Folders of masks that are compared with a run, and so are scored against that run's truth."""

import gzip
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from medbench.core import store
from medbench.core.problem import Options, Problem
from medbench.core.registry import get_task, installed_benchmark
from medbench.data.cases import IGNORED
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError
from medbench.io.grids import as_stored, turn_of
from medbench.io.masks import Mask
from medbench.metrics.plugins import with_plugins
from medbench.metrics.scorer import ALL
from medbench.scoring.stored import from_run, run_folder
from medbench.targets import target_of
from medbench.tasks.readers.joining import Ids, as_path, locate
from medbench.tasks.readers.mask_pairs import Pairs, Side, open_side, renamed
from medbench.tasks.readers.masks import localization_of, segmentation_of

_SAME_RESIZED_DICE = 0.98


def reader_beside_runs(truth: Any, sources: Sequence[Any], options: Options) -> Callable[[Any], Problem] | None:
    """Return the function that reads each source, if they are runs of a mask task and folders of masks.

    A `truth` is then only checked, since the run's own has its spacing, its patients and its numbering of classes.
    """
    runs = list(filter(None, map(run_folder, sources)))
    if not 0 < len(runs) < len(sources):
        return None
    if not all(run_folder(pred) or ((path := as_path(pred)) and path.is_dir()) for pred in sources):
        return None
    run, predictions = from_run(runs[0], options), Predictions.load(runs[0] / store.PREDICTIONS)
    target = target_of(predictions.task)
    if target.regions != "mask" or predictions.splits[options.split].truth is None:
        return None
    if truth is not None:
        _check_truth(runs[0], predictions, truth, options)
    wanted = tuple(run.scorer.plugins.get(name, name) for name in run.scorer.metrics)
    chosen = options.model_copy(update={"metrics": wanted})

    def problem(pred: Any) -> Problem:
        if folder := run_folder(pred):
            return run if folder == runs[0] else from_run(folder, options)
        own = _scored(runs[0], predictions, pred, chosen, maps=target.weak)
        return replace(
            run,
            scorer=with_plugins(own.scorer.declaring(get_task(predictions.task).metrics), wanted),
            read=own.read[1:],
        )

    return problem


def _check_truth(folder: Path, predictions: Predictions, truth: Any, options: Options) -> None:
    """Refuse a truth that does not score as a perfect prediction of the run's."""
    plain = Options.parse(
        {"metrics": "pooled_dice", "threshold": 0.5, **options.model_dump(include={"split", "nifti_axes"})}
    )
    fault = MedbenchError(f"{truth} is not the truth that {folder} was scored on. Leave it out, to use the run's own.")
    as_path(truth)  # a path that does not exist is reported as such
    try:
        scorer = _scored(folder, predictions, truth, plain, maps=False).scorer
    except MedbenchError as error:
        raise fault from error
    dice = scorer.evaluate(np.ones((1, scorer.cases)))["pooled_dice", ALL][0]
    if dice < (_SAME_RESIZED_DICE if _fit(folder) else 1):
        raise fault


def _fit(folder: Path) -> Callable[[Mask, Mask], Mask] | None:
    """Return how the run's benchmark resizes masks, if it does."""
    return installed_benchmark(store.read_manifest(folder)["benchmark"]).fit_mask


def _scored(folder: Path, predictions: Predictions, pred: Any, options: Options, *, maps: bool) -> Problem:
    volumes = target_of(predictions.task).dims == 3
    affines = _affines(folder, options.split) if volumes else None
    return against_run(str(folder), predictions, pred, options, affines, _fit(folder), maps=maps)


def against_run(
    run: str,
    predictions: Predictions,
    pred: Any,
    options: Options,
    affines: list[Any] | None,
    fit: Callable[[Mask, Mask], Mask] | None,
    *,
    maps: bool,
    exactly: bool = False,
) -> Problem:
    """Score a folder of masks against a run's truth. With `exactly`, it may hold no other cases."""
    cases, side = predictions.splits[options.split], open_side(pred, "pred", options)
    ids = cases.ids.astype(str).tolist()
    if side.names is None:
        raise MedbenchError(f"{side.source} has no ids to join with those of {run}. Give a folder of masks.")
    names, read = renamed(ids, side.names)
    if not set(ids) <= set(names) and len(set(last := [case.rpartition("/")[2] for case in ids])) == len(ids):
        # The run's ids may have folders that the predictions lack.
        (names, read), ids = renamed(last, side.names), last
    rows = locate(Ids(ids, run), Ids(names, side.source), "has no mask", "Predict each of the run's cases.")
    if spare := len(names) - len(ids):
        read.append(f"{side.source} has {spare} more masks, of cases outside the run's {options.split} split.")
        if exactly:
            raise MedbenchError(f"{read[-1]} Give each split a folder of its own.")
    grids = affines or [None] * len(ids)
    truth = Side(f"the truth of {run}", [partial(_truth, cases, row, affine) for row, affine in enumerate(grids)])
    options = options.model_copy(update={"classes": predictions.classes_of(options.split), "ignore": IGNORED})
    pairs = Pairs(truth, side.take(rows), options, maps, read, fit)
    return localization_of(pairs) if maps else segmentation_of(pairs, of_run=True)


def _truth(cases: Predicted, row: int, affine: np.ndarray | None) -> Mask:
    """Return one case's true mask. A volume is turned back to the grid of its file."""
    assert cases.truth is not None and cases.spacing_mm is not None
    pixels, spacing = cases.truth[row](), np.nan_to_num(cases.spacing_mm[row], nan=1.0)
    if affine is not None:
        pixels, spacing = as_stored(pixels, affine), spacing[turn_of(affine)[:, 0]]
    form = "array" if affine is None else "NIfTI"
    return Mask(f"the run's {cases.ids[row]}", pixels, form, spacing_mm=tuple(spacing), affine=affine)


def _affines(folder: Path, split: str) -> list[Any]:
    """Read each volume's affine from the run's exported masks, which are the only place that keeps it."""
    import nibabel

    path = folder / f"{split}_masks.zip"
    if not store.finished(folder, "scoring") or not path.is_file():
        raise MedbenchError(
            f"{folder} has no {path.name}, which gives the grids of its volumes. Finish the run, and compare on its "
            "last split."
        )
    with ZipFile(path) as archive:
        # The files were written in the order of the cases.
        headers = (gzip.open(archive.open(member)) for member in archive.infolist())  # noqa: SIM115
        return [nibabel.Nifti1Header.from_fileobj(header).get_best_affine() for header in headers]
