"""What the inference stage hands back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from medbench.core.registry import get_task
from medbench.core.task import Task
from medbench.data.cases import marked
from medbench.data.predictions import Predicted, Predictions
from medbench.display import tables
from medbench.errors import MedbenchError, listing, unknown


@dataclass(frozen=True, repr=False)
class Inference:
    """What `stages.infer` returns: the run's predictions, and in `record` what the manifest says about training."""

    title: str
    mark: str
    predictions: Predictions
    record: dict[str, Any]

    @property
    def task(self) -> Task:
        return get_task(self.predictions.task)

    @property
    def history(self) -> pd.DataFrame:
        """A table of the losses and the validation score in each epoch, or at each of the logistic penalties."""
        return marked(pd.DataFrame(self.record.get("history", [])), self.mark)

    @property
    def search(self) -> pd.DataFrame:
        """A table of the settings that were tried, with their validation scores. It is empty without a search."""
        table = pd.DataFrame(self.record.get("search", []))
        if len(table):
            table["chosen"] = [self.record["chosen"].items() <= each.items() for each in self.record["search"]]
        return marked(table, self.mark)

    @property
    def thresholds(self) -> dict[str, float]:
        """The run's threshold for each judged class, as given or as fitted on val. It is empty if the run has none."""
        return self.record.get("thresholds", {})

    def rows_of(self, selection: pd.DataFrame) -> tuple[str, np.ndarray]:
        """Return the split and the rows of a selection of `stages.cases`, in the selection's order."""
        if not {"id", "split"} <= set(selection.columns) or selection["split"].nunique() != 1:
            raise MedbenchError("Give rows of stages.cases(run) from one split, as by .query(\"split == 'test'\").")
        name, cases = self.split(selection["split"].iloc[0])
        rows = pd.Index(cases.ids.astype(str)).get_indexer(selection["id"].astype(str))
        if (rows < 0).any():
            raise MedbenchError(f"{listing(selection['id'][rows < 0])} is not among this run's {name} cases.")
        return name, rows

    def of(self, cases: "str | pd.DataFrame | None") -> tuple["Inference", str]:
        """Return the inference on a selection of `stages.cases`, or all of it for a split's name, with that name."""
        if not isinstance(cases, pd.DataFrame):
            return self, self.split(cases)[0]
        name, rows = self.rows_of(cases)
        predictions = replace(self.predictions, splits={name: self.predictions.splits[name].subset(rows)})
        return replace(self, title=f"{len(rows)} chosen cases of {self.title}", predictions=predictions), name

    def split(self, name: str | None = None) -> tuple[str, Predicted]:
        """Return the named split, or else the test split or the first target."""
        splits = self.predictions.splits
        name = name or self.predictions.headline_split
        if name not in splits:
            raise unknown("split", name, splits)
        return name, splits[name]

    def table(self, split: str | None = None) -> pd.DataFrame:
        """List the predictions of one split.

        Args:
            split: Its name. The default is the test split, or else the first target.

        Returns:
            One row for each case, with its patient, its label and its score for each class. Measurements have their
            target, answer and error instead, and reports have the true text beside the model's.

        >>> stages.infer(run).table("val")
        """
        return marked(self.task.table(self.predictions, self.split(split)[0]), self.mark)

    def failures(self) -> pd.DataFrame:
        """Return a table of why answers in words could not be read, with examples. It is empty if all could."""
        table = self.task.failures(self.predictions)
        return marked(table, self.mark) if len(table.columns) else table

    def cautions(self) -> tuple[str, ...]:
        """Return what to know before reading any score: how many replies in words were cut off or refused."""
        return tuple(self.task.cautions(self.predictions))

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(split.ids)} {name}" for name, split in self.predictions.splits.items())
        epoch = f"; epoch {self.record['selected_epoch']} selected" if "selected_epoch" in self.record else ""
        title = tables.titled(self.title, self.mark)
        size = f"{self.record['parameters']:,} parameters{epoch}; " if self.record.get("parameters") else ""
        lines = [title, *self.cautions(), f"{size}predictions for {counts}", self.record.get("answered")]
        return "\n".join(filter(None, lines))
