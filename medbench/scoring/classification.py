"""Classification problems from tables, from stored runs and from MedMNIST's standard CSV."""

from pathlib import Path
from typing import Any

import numpy as np

from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError, unknown
from medbench.io.table import PATIENT_HEADERS, Table
from medbench.io.table_files import from_columns
from medbench.metrics import classification
from medbench.metrics.classification import DECISION_METRICS, METRICS, PROBABILITY_METRICS, Classification
from medbench.scoring.class_columns import Layout, key
from medbench.scoring.classes import read_layout
from medbench.scoring.joining import id_header, join, open_table
from medbench.scoring.medmnist_csv import read_standard_file
from medbench.scoring.problem import Options, Problem

_ONLY_FOR = {"subset_acc": "multilabel", "quadratic_kappa": "ordinal"}


def from_tables(truth: Any, pred: Any, options: Options) -> Problem:
    pred_sheet = open_table(pred, "pred", options)
    joined = join(pred_sheet if truth is None else open_table(truth, "truth", options), pred_sheet, options)
    layout = read_layout(joined.truth, joined.pred, options)
    task = _task(layout, options, pred_sheet)
    metrics = _metrics(task, options, layout.decisions)
    thresholded = task in ("binary", "multilabel") and options.threshold == classification.THRESHOLD
    if needing := [
        name for name in metrics if name in PROBABILITY_METRICS or (thresholded and name in DECISION_METRICS)
    ]:
        remedy = f"{needing[-1]} needs probabilities, not logits. Apply a sigmoid or softmax, or ask for auc alone."
        for header in () if layout.decisions else layout.score_headers:
            values = joined.pred.numbers(header)
            joined.pred.refuse((values < -1e-6) | (values > 1 + 1e-6), header, remedy)
    scorer = Classification(task, layout.labels, layout.scores, metrics, layout.classes, options.threshold)
    roles = [id_header(pred_sheet, options), pred_sheet.find(PATIENT_HEADERS, options.patient_column)]
    roles += [pred_sheet.find((), name) for name in options.by]
    scorer.notes += [*joined.notes, *layout.notes, *pred_sheet.unused([*layout.used, *roles])]
    return Problem(scorer, joined.ids, [joined.truth, joined.pred], _answers(scorer), given_order=joined.order)


def from_standard_file(path: Path, options: Options) -> Problem:
    predictions = read_standard_file(path)
    return from_predictions(predictions, next(iter(predictions.splits)), str(path), options)


def cases_of(predictions: Predictions, split: str, source: str, options: Options) -> tuple[Predicted, Table]:
    """A split that can be scored, and its ids and patients."""
    if split not in predictions.splits:
        raise unknown("split", split, predictions.splits)
    cases, task = predictions.splits[split], predictions.task
    if cases.labels is None:
        raise MedbenchError(f"The {split} cases of {source} have no labels. Run it again on labelled data.")
    if options.task not in (None, task, task.removesuffix("2d").removesuffix("3d")):
        raise MedbenchError(f"{source} is a {task} task, not {options.task}. Leave the task out.")
    patients = {} if np.array_equal(cases.patients, cases.ids) else {"patient": cases.patients}
    return cases, from_columns({"id": cases.ids, **patients}, source)


def from_predictions(predictions: Predictions, split: str, source: str, options: Options) -> Problem:
    task, (cases, sheet) = predictions.task, cases_of(predictions, split, source, options)
    assert cases.labels is not None
    labels = cases.labels if task == "multilabel" else cases.labels.ravel()
    scores = (
        cases.scores if cases.scores.shape[1] > 1 or task != "binary" else np.hstack([1 - cases.scores, cases.scores])
    )
    classes = list(predictions.classes_of(split))
    if options.positive is not None and task == "binary":
        if key(options.positive) not in (keys := [key(name) for name in classes]):
            raise unknown("positive class", options.positive, classes)
        if keys.index(key(options.positive)) == 0:
            labels, scores, classes = 1 - labels, scores[:, ::-1], classes[::-1]
    scorer = Classification(task, labels, scores, _metrics(task, options), classes, options.threshold)
    scorer.notes += [f"The positive class is {classes[-1]}."] * (task == "binary")
    return Problem(scorer, sheet.texts("id"), [sheet], _answers(scorer), split)


def _task(layout: Layout, options: Options, pred: Table) -> str:
    if options.task == "binary" and len(layout.classes) != 2:
        raise MedbenchError(
            f"{pred.source} has {len(layout.classes)} classes. A binary task has one or two score columns."
        )
    if layout.labels.ndim == 2:
        return "multilabel"
    return options.task or ("binary" if len(layout.classes) == 2 else "multiclass")


def _metrics(task: str, options: Options, decisions: bool = False) -> list[str]:
    available = [name for name in METRICS if not (name == "quadratic_kappa" and task == "multilabel")]
    usual = [
        name for name in available if _ONLY_FOR.get(name, task) == task and (name in DECISION_METRICS or not decisions)
    ]
    metrics = options.choose(available, usual)
    if decisions and (needing := [name for name in metrics if name not in DECISION_METRICS]):
        raise MedbenchError(f"{needing[0]} needs a score per class, and the predictions are labels. Leave it out.")
    return metrics


def _answers(scorer: Classification) -> object:
    """Independent of the order and spelling of the classes, except for which is positive."""
    columns = scorer.truth.T[scorer.judged]
    return sorted(column.tobytes() for column in columns if column.any())
