"""The reports' figures in a form that can be resampled, which gives them intervals and paired tests."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy import sparse

from medbench.medvision.scorer import groups, samples
from medbench.medvision.scorer.columns import Columns
from medbench.medvision.scorer.gathering import counted
from medbench.medvision.scorer.records import ANSWERED, decode_lines
from medbench.medvision.scorer.remarks import dates_note, faults_line
from medbench.medvision.scorer.tasks import (
    AD,
    CORRECTED,
    DETECTION,
    DROPPED,
    EXACT,
    OFFICIAL,
    TASKS,
    TL,
    SampleFile,
    TaskType,
)
from medbench.metrics.scorer import ALL, BESIDE, Basis, Cases, Key, Scorer, Together, Values, group_names, ratio

_LENGTHS = {"mre": "avgMRE", "mae": "avgMAE", "nmae": "avgNMAE", "success_rate": "SuccessRate"}
_LENGTHS |= {f"mre<{limit}": f"MRE<{limit}" for limit in (0.1, 0.2, 0.3)}
_BOXES = {"iou": "IoU", "f1": "F1", "precision": "Precision", "recall": "Recall", "success_rate": "SuccessRate"}
_BOXES |= {"iou>=0.5": "IoU>0.5", "acc_iou": groups.MEAN_ACCURACY}
METRICS = {AD.name: _LENGTHS, TL.name: _LENGTHS, DETECTION.name: _BOXES}  # our names, and the official keys


class Measurements(Scorer):
    """A row for each group, and overall rows in which each group weighs as much as it has samples."""

    by_case = ("_counted", "_group", "_values")

    def __init__(
        self, columns: Columns, members: Sequence[str], task: TaskType, rules: str, metrics: Sequence[str]
    ) -> None:
        """`members` names each sample's group."""
        super().__init__(len(columns), metrics)
        self._unanswered = None if rules == CORRECTED else task.unanswered
        self._counted = counted(columns.scores, task, rules)
        self.inputs = lambda: Cases(list(columns.targets), list(columns.answers))
        names, self._group = np.unique(np.array(members, str), return_inverse=True)
        figures = groups.per_sample(columns.scores, task, rules)
        self._values = {metric: figures[key] for metric, key in METRICS[task.name].items()}
        sizes = np.bincount(self._group[self._counted], minlength=len(names))
        unions = {ALL: sizes > 0, **_unions(names.tolist(), sizes, task)}
        alone = {name: np.arange(len(names)) == at for at, name in enumerate(group_names(names)) if sizes[at]}
        self._rows = unions | (alone if len(alone) > 1 else {})
        self._groups = len(names)
        self.unanswered_groups = np.count_nonzero(sizes) - len(
            set(self._group[self._counted & columns.scores["success"]])
        )

    @cached_property
    def _membership(self) -> sparse.csr_array:
        rows = np.flatnonzero(self._counted)
        return sparse.csr_array((np.ones(len(rows)), (self._group[rows], rows)), (self._groups, self.cases))

    def evaluate(self, weights: np.ndarray) -> Values:
        by_case = np.ascontiguousarray(weights.T, float)

        def mean(metric: str) -> np.ndarray:
            values = self._values[metric].astype(float)
            known = ~np.isnan(values)
            count = sizes if known.all() else self._membership.multiply(known) @ by_case
            return ratio(self._membership.multiply(np.where(known, values, 0)) @ by_case, count)

        sizes = self._membership @ by_case
        shown = sizes * ~np.isnan(mean("mre")) if self._unanswered == DROPPED else sizes
        results = {}
        for metric in self.metrics:
            means = mean(metric)
            for name, chosen in self._rows.items():
                counts, defined = (shown if name == ALL else sizes)[chosen], ~np.isnan(means[chosen])
                as_zero = self._unanswered == EXACT and name == ALL and metric != "nmae"
                total = (counts * (defined | as_zero)).sum(axis=0)
                results[metric, name] = ratio((np.nan_to_num(means[chosen]) * counts).sum(axis=0), total)
        return results

    def basis(self, key: Key) -> Basis:
        values, inside = self._values[key[0]], self._rows[key[1]][self._group] & self._counted
        return Basis(inside & ~np.isnan(values))


def _unions(names: list[str], sizes: np.ndarray, task: TaskType) -> dict[str, np.ndarray]:
    """Return the official reports' larger groups, where they tell more than the overall rows."""
    kinds: list[str | None] = []
    if task.boxes:
        kinds = [groups.region_class(name, size) for name, size in zip(names, sizes, strict=True)]
    elif task.landmarks:
        kinds = ["Angle" if "_angle_" in name else "Distance" for name in names]
    chosen = {
        kind: np.array([each == kind for each in kinds]) & (sizes > 0) for kind in sorted(set(filter(None, kinds)))
    }
    return {kind: each for kind, each in chosen.items() if each.any() and (each != (sizes > 0)).any()}


class UnderBothRules(Together):
    """A run's answers under the corrected rules and, for metrics named so, under the official ones."""

    by_case = Together.by_case

    def __init__(
        self, ids: np.ndarray, records: np.ndarray, members: Sequence[str], task: str, metrics: Sequence[str]
    ) -> None:
        answered = [each for line in records if ANSWERED in line and (each := json.loads(line).get(ANSWERED))]
        parts, notes = {}, [dates_note(answered)] if answered else []
        for prefix, rules in (("", CORRECTED), (BESIDE, OFFICIAL)):
            own = [name.removeprefix(BESIDE) for name in metrics if name.startswith(BESIDE) == bool(prefix)]
            if own or not (metrics or prefix):  # plug-in metrics alone need the corrected answers too
                columns = score_lines(ids, records, TASKS[task], rules)
                parts[prefix] = Measurements(columns, members, TASKS[task], rules, own)
                tally = samples.tally_of(columns.remarks, columns.scores)
                if clause := TASKS[task].unanswered:
                    tally[clause] = parts[prefix].unanswered_groups
                notes += filter(None, [faults_line(tally, rules, hint="")])
        super().__init__(parts)
        self.metrics, self.notes = list(metrics), notes

    def evaluate(self, weights: np.ndarray) -> Values:
        """Return the values in the order of `metrics`, which sets each beside its official twin."""
        return dict(sorted(super().evaluate(weights).items(), key=lambda item: self.metrics.index(item[0][0])))


def run_metrics(task: str) -> tuple[str, ...]:
    """Return the metrics that a run reports. The first is the headline."""
    return tuple(prefix + metric for metric in METRICS[task] for prefix in ("", BESIDE))


def sample_id(task_name: str, doc_id: object) -> str:
    return f"{task_name}:{doc_id}"


def score_lines(ids: np.ndarray, records: np.ndarray, task: TaskType, rules: str) -> Columns:
    """Score raw records that are held as text, each with its `sample_id`."""
    parts = []
    for name, pairs in groupby(zip(ids.tolist(), records, strict=True), lambda pair: pair[0].rpartition(":")[0]):
        file = SampleFile(Path(name), "", name)
        decoded = decode_lines((line.encode() for _, line in pairs), file.path)
        parts.append(Columns.of(decoded, samples.read_answers(decoded, task, rules), file, task, rules))
    return Columns.joined(parts, task)
