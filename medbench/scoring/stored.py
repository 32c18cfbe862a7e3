"""A stored run as a scoring problem."""

import hashlib
from pathlib import Path

from medbench import judging
from medbench.data.cases import REGION_TASKS, mark
from medbench.data.predictions import Predictions
from medbench.errors import MedbenchError
from medbench.runs import store
from medbench.scoring.classification import cases_of, from_predictions
from medbench.scoring.problem import Options, Problem


def from_run(folder: Path, options: Options) -> Problem:
    if not store.finished(folder, "inference"):
        raise MedbenchError(f"{folder} is not a finished run, or its files were altered. Run it again.")
    predictions = Predictions.load(folder / store.PREDICTIONS)
    read = _regions if predictions.task in REGION_TASKS else from_predictions
    problem = read(predictions, options.split, str(folder), options)
    manifest = store.read_manifest(folder)
    if marks := mark(manifest["data"] == "synthetic", manifest["reduced"]):
        problem.scorer.notes.insert(0, f"{marks.upper()}: these scores do not stand for the benchmark.")
    return problem


def _regions(predictions: Predictions, split: str, source: str, options: Options) -> Problem:
    task, (cases, sheet) = predictions.task, cases_of(predictions, split, source, options)
    if fixed := [name for name in ("classes", "ignore", "spacing") if getattr(options, name) is not None]:
        raise MedbenchError(f"{source} is a run, which has its own {fixed[0]}. Leave that option out.")
    usual = judging.region_metrics(task, cases)
    measured = set(judging.IN_MILLIMETRES) & set(usual)
    available = [name for name in judging.AVAILABLE[task] if measured or name not in judging.IN_MILLIMETRES]
    metrics = options.choose(usual if cases.truth is None else available, usual)
    scorer = judging.scorer_for(
        predictions, split, metrics, threshold=options.threshold, tolerance_mm=options.tolerance_mm
    )
    answers = hashlib.sha256(b"" if cases.labels is None else cases.labels.tobytes())
    for load in () if cases.truth is None else cases.truth:
        answers.update(load().tobytes())
    return Problem(scorer, sheet.texts("id"), [sheet], answers.hexdigest(), split)
