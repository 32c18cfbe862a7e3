"""A run's cases one by one, with the columns of the user's table, and its scores by those columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from medbench.core import stages
from medbench.core.problem import Options
from medbench.core.results import Inference
from medbench.core.run import Run
from medbench.core.scoring import run_metrics, run_scorer
from medbench.data.cases import marked
from medbench.errors import unknown
from medbench.metrics.scores import COLUMNS, score_table
from medbench.scoring.case_details import subgroups_of

_FIRST = ("id", "split", "patient")
_LEADING_ZERO = r"[-+]?0\d"


def case_table(run: Run) -> pd.DataFrame:
    inference, tables = stages.infer(run), []
    for split in inference.predictions.splits:
        ours = inference.task.cases(inference.predictions, split).reset_index().assign(split=split)
        theirs = _columns(run, inference, split).apply(_typed)
        theirs = theirs.rename(columns={name: f"{name} (table)" for name in theirs if name in ours})
        answers = [name for name in ("truth", "prediction") if name in ours]
        rest = ours.drop(columns=[*_FIRST, *answers])
        tables.append(pd.concat([ours[list(_FIRST)], theirs, ours[answers], rest], axis=1))
    return marked(pd.concat(tables, ignore_index=True), run.mark)


def scores_by(run: Run, by: Sequence[str], metrics: Any) -> pd.DataFrame:
    """Return the run's scores with rows for each subgroup, or those of other metrics. They are not stored."""
    inference = stages.infer(run)
    predictions, tables, notes = inference.predictions, [], []
    labelled = [name for name, cases in predictions.splits.items() if cases.labels is not None]
    columns = {split: _columns(run, inference, split) for split in labelled}
    known = dict.fromkeys(name for table in columns.values() for name in table)
    for name in by:
        if name not in known:
            raise unknown("column", name, known or ["none; add one to the dataset's table"])
    for split in labelled:
        more = [*run.further_metrics, *(Options.parse({"metrics": metrics}).metrics or ())]
        scorer = run_scorer(run.benchmark, predictions, split, run_metrics(run.benchmark, predictions, split, more))
        groups = subgroups_of({name: columns[split][name].to_numpy(object) for name in by if name in columns[split]})
        tables.append(score_table(scorer, predictions.splits[split].patients, split=split, groups=groups))
        notes += [f"{split}: {note}" for note in tables[-1].attrs.pop("notes")]
    scores = marked(pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS), run.mark)
    scores.attrs["notes"] = notes
    return scores


def _columns(run: Run, inference: Inference, split: str) -> pd.DataFrame:
    """Return the user's columns as text, with a row for each predicted case."""
    ids = inference.predictions.splits[split].ids
    if (cases := run.dataset.splits.get(split)) is None or cases.metadata is None:
        return pd.DataFrame(index=range(len(ids)))
    rows = inference.task.rows_in(run.dataset, split, ids)
    return cases.columns.iloc[rows].reset_index(drop=True).fillna("").astype(str)


def _typed(column: pd.Series) -> pd.Series:
    """Return numbers as numbers, unless they are codes such as 007."""
    column = column.mask(column == "", np.nan)
    numbers = pd.to_numeric(column, errors="coerce")
    coded = column.dropna().astype(str).str.match(_LEADING_ZERO).any()
    return column if coded or numbers.count() < column.count() else numbers
