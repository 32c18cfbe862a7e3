"""Classification problems from tables, from stored runs and from MedMNIST's standard CSV."""

from pathlib import Path
from typing import Any

import numpy as np

from medbench.core.problem import Options, Problem
from medbench.data.classes import positive_class
from medbench.data.columns import (
    columns_of,
    headers_of,
)
from medbench.data.headers import Word
from medbench.data.predictions import Predictions
from medbench.errors import MedbenchError, listing, option
from medbench.io.table import Table
from medbench.metrics.classification import (
    DECISION_METRICS,
    METRICS,
    PROBABILITY_METRICS,
    THRESHOLD,
    Classification,
)
from medbench.targets import Target, target_of
from medbench.tasks.readers.binary import positive_of
from medbench.tasks.readers.classes import read_layout
from medbench.tasks.readers.coding import choices, grade_order
from medbench.tasks.readers.id_columns import Joined, join
from medbench.tasks.readers.joining import open_table, without_wrappers
from medbench.tasks.readers.layout import Layout, Skip
from medbench.tasks.readers.standard_file import read_standard_file


def from_tables(truth: Any, pred: Any, options: Options) -> Problem:
    table = without_wrappers(open_table(pred, "pred", options))
    whole = join(table if truth is None else without_wrappers(open_table(truth, "truth", options)), table, options)
    joined, layout = _read(whole, options)
    task = _task(layout, options, table)
    own = None if "threshold" in options.model_fields_set else layout.threshold
    threshold = own if own is not None else THRESHOLD if layout.decisions else options.threshold
    metrics = _table_metrics(target_of(task), layout, threshold, options)
    _put_in_order(layout, task, metrics, options)
    scorer = Classification(task, layout.labels, layout.scores, metrics, layout.classes, threshold)

    used = headers_of([*layout.label_columns, *layout.score_columns, *layout.agreeing])
    key = joined.pred_id or joined.truth_id or ""
    roles = [key, *key.split(" + "), *options.groups_in(table)]
    roles += [column.header for column in columns_of(table) if column.says(Word.PERSON)]
    scorer.notes += table.unused([*used, *roles])
    if skipped := len(whole.truth) - len(joined.truth):
        scorer.notes.append(f"Skipped for a blank or uncertain label: {skipped} of {len(whole.truth)} cases.")
    how = layout.how if own is None else f"{layout.how}, decided at {own:.4g} as in {layout.agreeing[0]}"
    read = _truth_as_read(layout, task, options), how if table.named else _array_as_read(layout)
    return joined.problem(scorer, _answers(scorer), read, used, skipped)


def _read(joined: Joined, options: Options) -> tuple[Joined, Layout]:
    try:
        return joined, read_layout(joined, options)
    except Skip as skip:
        if skip.rows.all():
            raise MedbenchError(f"Every case in {joined.truth.source} would be skipped. Fill in its labels.") from None
        return _read(joined.take(np.flatnonzero(~skip.rows)), options)


def _truth_as_read(layout: Layout, task: str, options: Options) -> str:
    columns = layout.label_columns
    form = "labels" if len(columns) == 1 else "flags" if target_of(task).multilabel else "one-hot labels"
    place = f" in {listing(columns)}" if columns[0].table.named else ""
    gaps = {"blank": options.blank, "-1": options.uncertain}
    meanings = "".join(f", {gap} as {meaning}" for gap, meaning in gaps.items() if meaning not in (None, "skip"))
    if target_of(task).binary:
        return f"{form}{place}{meanings}; the positive class is {layout.classes[1]}, against {layout.classes[0]}"
    classes = " < ".join(layout.classes) if target_of(task).ordered else listing(layout.classes)
    return f"{form}{place}{meanings}; {task}: {classes}"


def _array_as_read(layout: Layout) -> str:
    if layout.decisions:
        return "predicted labels"
    return "a score per class" if len(layout.score_columns) > 1 else "the positive class's scores"


def _put_in_order(layout: Layout, task: str, metrics: list[str], options: Options) -> None:
    """Put the positive class last, and grades from the lowest up."""
    truth = layout.label_columns[0]
    if target_of(task).binary and not layout.ordered:
        positive = (
            positive_of(layout.classes, truth, layout.labels, options)
            if len(layout.label_columns) == 1
            else positive_class(layout.classes, options.positive, option)
        )
        order = [1 - positive, positive]
    elif (target_of(task).ordered or "quadratic_kappa" in metrics) and not options.classes:
        order = grade_order(layout.classes, truth.source)
    else:
        return
    layout.classes = [layout.classes[at] for at in order]
    layout.labels, layout.scores = np.argsort(order)[layout.labels], layout.scores[:, order]


def _table_metrics(target: Target, layout: Layout, threshold: float, options: Options) -> list[str]:
    """Return the metrics asked for, or all that suit the scores. Those outside 0 to 1 need their own threshold."""
    scores = layout.scores[:, -1:] if target.binary else layout.scores
    probabilities = scores.min() >= -1e-6 and scores.max() <= 1 + 1e-6
    thresholded = target.binary or target.multilabel
    if layout.decisions and not options.metrics:
        return [name for name in _metrics(target, options) if name in DECISION_METRICS]
    metrics = _metrics(target, options)
    needing = [name for name in metrics if name not in DECISION_METRICS]
    if layout.decisions and needing and not all(column.flags and thresholded for column in layout.score_columns):
        raise MedbenchError(f"{needing[0]} needs a score per class, and the predictions are labels. Leave it out.")
    if probabilities:
        return metrics
    if thresholded and threshold != THRESHOLD and not options.metrics:
        return [name for name in metrics if name not in PROBABILITY_METRICS]
    undecided = DECISION_METRICS if thresholded and threshold == THRESHOLD else ()
    if needing := [name for name in metrics if name in (*PROBABILITY_METRICS, *undecided)]:
        percentages = scores.min() >= 0 and 50 < scores.max() <= 100
        flags = [option("metrics", ",".join(name for name in metrics if name not in needing) or "auc")]
        if (
            undecided
            and not set(options.metrics or ()) & set(PROBABILITY_METRICS)
            and (percentages or scores.min() < 0)
        ):
            flags.insert(0, option("threshold", 50 if percentages else 0))
        if target.binary and not (scores % 1).any() and scores.min() >= 0 and not percentages:
            flags.append(option("task", "multiclass"))
        other = "percentages. Divide them by 100" if percentages else "logits. Apply a sigmoid or softmax"
        remedy = str(choices(f"{needing[-1]} needs probabilities, not {other}, or score them as they are.", flags))
        for column in layout.score_columns:
            column.refuse((column.values < -1e-6) | (column.values > 1 + 1e-6), remedy)
    return metrics


def from_standard_file(path: Path, options: Options) -> Problem:
    predictions = read_standard_file(path)
    return from_predictions(
        predictions, str(path), options.model_copy(update={"split": next(iter(predictions.splits))})
    )


def from_predictions(predictions: Predictions, source: str, options: Options) -> Problem:
    task, split, (cases, table) = predictions.task, options.split, options.cases_in(predictions, source)
    assert cases.labels is not None
    target, classes, scores = target_of(task), list(predictions.classes_of(split)), cases.scores
    labels = cases.labels if target.multilabel else cases.labels.ravel()
    if target.binary and scores.shape[1] == 1:
        scores = np.hstack([1 - scores, scores])
    own = None if "threshold" in options.model_fields_set else cases.thresholds
    if target.binary and options.positive is not None and positive_class(classes, options.positive, option) == 0:
        labels, scores, classes = 1 - labels, scores[:, ::-1], classes[::-1]
        if own is not None:
            raise MedbenchError(f"{source} has a threshold for the class {classes[0]}. Give one with --threshold.")
    scorer = Classification(
        task, labels, scores, _metrics(target, options), classes, options.threshold if own is None else own
    )
    kind = f"the positive class is {classes[-1]}" if target.binary else f"{task}: {listing(classes)}"
    kind += "" if own is None else ", decided at the run's threshold"
    return Problem(
        scorer, table.texts("id"), [table], _answers(scorer), split, read=[f"{source}: {split} cases; {kind}."]
    )


def _task(layout: Layout, options: Options, pred: Table) -> str:
    if options.target.binary and len(layout.classes) != 2:
        raise MedbenchError(
            f"{pred.source} has {len(layout.classes)} classes. A binary task has one or two score columns."
        )
    if layout.labels.ndim == 2:
        return "multilabel"
    return options.task or ("binary" if len(layout.classes) == 2 else "multiclass")


def _metrics(target: Target, options: Options) -> list[str]:
    available = [name for name in METRICS if not (name == "quadratic_kappa" and target.multilabel)]
    usual = {"subset_acc": target.multilabel, "quadratic_kappa": target.ordered}
    return options.choose(available, [name for name in available if usual.get(name, True)])


def _answers(scorer: Classification) -> object:
    """Return the truth in a form that ignores the classes' order and spelling, except for which is positive."""
    columns = scorer.truth.T[scorer.judged]
    return sorted(column.tobytes() for column in columns if column.any())
