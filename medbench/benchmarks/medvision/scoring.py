"""MedVision's three tasks, and each answer as it was read."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.core.problem import Options, Problem
from medbench.core.task import Files, Task
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.medvision.problems import measurement_problem, sample_files_in
from medbench.medvision.scorer import failures
from medbench.medvision.scorer.records import response_in
from medbench.medvision.scorer.scorer import UnderBothRules, run_metrics, score_lines
from medbench.medvision.scorer.tasks import CORRECTED, OFFICIAL, TASKS
from medbench.metrics.scorer import BESIDE, Metric, Scorer, error

_ERRORS = ("mre", "mae", "nmae")


class Measuring(Task):
    """Lengths, angles or boxes, which a model gives in words."""

    has_rules = computes_truth = True
    plots = "medbench.benchmarks.medvision.plots"
    case_columns = MappingProxyType({"target": "truth", "answer": "prediction"})

    def __init__(self, name: str) -> None:
        self.name = name
        self.metrics = [
            error(metric) if metric.removeprefix(BESIDE) in _ERRORS else Metric(metric) for metric in run_metrics(name)
        ]

    def scorer(self, predictions: Predictions, split: str, metrics: Sequence[str]) -> Scorer:
        cases, groups = predictions.splits[split], predictions.classes_of(split)
        assert cases.texts is not None and cases.labels is not None
        return UnderBothRules(cases.ids, cases.texts, [groups[at] for at in cases.labels], self.name, metrics)

    def cautions(self, predictions: Predictions) -> list[str]:
        return unfinished_notes(predictions)

    def table(self, predictions: Predictions, split: str) -> pd.DataFrame:
        return answer_table(predictions)

    def rows_in(self, dataset: Any, split: str, ids: np.ndarray) -> np.ndarray:
        return np.array([question.row for question in dataset.questions], int)

    def failures(self, predictions: Predictions) -> pd.DataFrame:
        return failure_table(answer_table(predictions))

    def export(self, predictions: Predictions, dataset: Dataset) -> Files:
        table = answer_table(predictions)
        return {"answers.csv": table.reset_index(), "failures.csv": failure_table(table)}

    def recognises(self, path: Path) -> bool:
        return bool(sample_files_in(path))

    def read_predictions(self, truth: Any, pred: Any, options: Options) -> Problem:
        return measurement_problem(truth, pred, options)

    def truth_digest(self, cases: Predicted, metrics: Sequence[str]) -> str:
        assert cases.texts is not None
        return files.fingerprint([json.loads(record)["target"] for record in cases.texts])


def answer_table(predictions: Predictions) -> pd.DataFrame:
    """One row per question: its target, the answer under each set of rules, its score, and why it failed if it did."""
    task, (cases,) = TASKS[predictions.task], predictions.splits.values()
    assert cases.texts is not None and cases.labels is not None
    ours, official = (score_lines(cases.ids, cases.texts, task, rules) for rules in (CORRECTED, OFFICIAL))
    score = "IoU" if task.boxes else "MRE"
    records = list(map(json.loads, cases.texts))
    finishes = [record.get(failures.FINISH_REASON) for record in records]
    columns = {
        "patient": cases.patients,
        "group": [predictions.classes[at] for at in cases.labels],
        "target": ours.targets,
        "answer": ours.answers,
        "official answer": official.answers,
        score.lower(): ours.scores[score],
        "failure": list(map(failures.reason_of, ours.remarks, finishes)),
        "ending": [failures.ending_of(response_in(record["resps"])) for record in records],
    }
    return pd.DataFrame(columns, pd.Index(cases.ids, name="id"))


def unfinished_notes(predictions: Predictions) -> list[str]:
    """Say how many replies ended for a cause other than the model's having finished."""
    (cases,) = predictions.splits.values()
    assert cases.texts is not None
    finishes = Counter(json.loads(line).get(failures.FINISH_REASON) for line in cases.texts)
    if not finishes.keys() & failures.UNFINISHED:
        return []
    return failures.unfinished_notes(finishes, Counter(answer_table(predictions)["failure"]))


def failure_table(answers: pd.DataFrame) -> pd.DataFrame:
    examples = map(failures.Example, answers["failure"], answers.index, answers["ending"])
    rows = failures.breakdown(answers["failure"].tolist(), answers["answer"] != "", examples)
    return pd.DataFrame(rows, columns=failures.COLUMNS)
