"""The options of a scoring request, and what a task's reader makes of it."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, ValidationError

from medbench.data.classes import canonical
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError, unknown
from medbench.io.table import Table
from medbench.io.table_files import from_columns
from medbench.metrics import plugins
from medbench.metrics.scorer import Metric, Scorer
from medbench.metrics.scores import RESAMPLES
from medbench.targets import Target, target_of

# `score` takes masks of either dimension under one name.
SCORED_AS = {"segmentation2d": "segmentation", "segmentation3d": "segmentation"}


def _names(value: Any) -> Any:
    values = [value] if isinstance(value, str | os.PathLike | Metric) or callable(value) else value
    if not np.iterable(values):
        return values
    return [
        plugins.of_function(item) if callable(item) else item if isinstance(item, Metric) else str(item)
        for item in values
    ]


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class Options(BaseModel):
    """docs/scoring.md describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    task: str | None = None
    metrics: Annotated[tuple[str | InstanceOf[Metric], ...], BeforeValidator(_names)] | None = None
    resamples: int = Field(RESAMPLES, ge=0, le=1_000_000)
    seed: int = Field(0, ge=0)
    split: str = "test"
    classes: Names | None = None
    positive: str | None = None
    threshold: float = 0.5
    ignore: int | None = None
    spacing: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    tolerance_mm: float = Field(1.0, ge=0)
    id_column: str | None = None
    label_column: str | None = None
    score_columns: Names | None = None
    patient_column: str | None = None
    blank: Literal["negative", "skip"] | None = None
    uncertain: Literal["negative", "positive", "skip"] | None = None
    recode: Names = ()
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None
    box_units: Literal["pixels", "fractions"] | None = None
    nifti_axes: Literal["xy", "yx"] | None = None
    class_axis: Literal["first", "last", "none"] | None = None
    by: Names = ()
    rules: Literal["official", "corrected", "legacy"] | None = None
    label_tables: Names = ()

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "Options":
        for name in given:
            if name not in cls.model_fields:
                raise unknown("option", name, cls.model_fields)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            raise MedbenchError(f"The option {fault['loc'][0]} is {fault['input']!r}. {fault['msg']}.") from None

    @property
    def target(self) -> Target:
        return target_of(self.task)

    @property
    def several_classes(self) -> bool:
        """Tell whether the user chose a task with one of several classes per case, so that two are not binary."""
        return self.task is not None and not self.target.binary and not self.target.multilabel

    def groups_in(self, table: Table) -> list[str | None]:
        """Return the table's headers that the user named as patients or subgroups."""
        return [table.find((), name) for name in (self.patient_column, *self.by)]

    @property
    def recoding(self) -> dict[str, str]:
        """Return the truth's class for each class of the predictions that `recode` names."""
        pairs = [[part.strip() for part in pair.split("=", 1)] for text in self.recode for pair in text.split(",")]
        if any(len(pair) != 2 or not all(pair) for pair in pairs):
            raise MedbenchError(f"recode is {','.join(self.recode)!r}. Give PREDICTED=TRUE pairs, as in 0=1,1=2.")
        return {canonical(predicted): true for predicted, true in pairs}

    def cases_in(self, predictions: Predictions, source: str) -> tuple[Predicted, Table]:
        """Return the split that is asked for, if it can be scored, with a table of its ids and patients."""
        if self.split not in predictions.splits:
            raise unknown("split", self.split, predictions.splits)
        cases, task = predictions.splits[self.split], predictions.task
        if cases.labels is None:
            raise MedbenchError(f"The {self.split} cases of {source} have no labels. Run it again on labelled data.")
        if self.task not in (None, task, SCORED_AS.get(task)):
            raise MedbenchError(f"{source} is a {task} task, not {self.task}. Leave the task out.")
        patients = {} if np.array_equal(cases.patients, cases.ids) else {"patient": cases.patients}
        return cases, from_columns({"id": cases.ids, **patients}, source)

    def choose(self, available: Collection[str], default: Sequence[str] | None = None) -> list[str]:
        """Return those of the task's own metrics that are wanted. Plug-ins are added to its scorer afterwards."""
        wanted = plugins.names_in(plugins.resolve(self.metrics or default or available, available))
        for metric in wanted:
            if metric not in available:
                raise unknown("metric", metric, available)
        return wanted


@dataclass(frozen=True)
class Problem:
    """A scorer, with what is known about its cases.

    `tables` hold one row per case, in the scorer's order, and may have patient and subgroup columns. `truth` is equal
    for two problems only if they were judged against the same answers.
    """

    scorer: Scorer
    ids: np.ndarray | None
    tables: list[Table] = field(default_factory=list)
    truth: object = None
    split: str | None = None
    given_order: np.ndarray | None = None  # where each case stood in the caller's truth
    read: list[str] = field(default_factory=list)  # how each file was read, shown above the figures
    taken: Collection[str] = ()  # the headers in `tables` that were scored, and so hold no patients
    skipped: int = 0  # cases of the caller's truth that were left out on request
