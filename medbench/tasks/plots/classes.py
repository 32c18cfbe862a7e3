"""Figures for classification."""

import numpy as np
import pandas as pd

from medbench.core import stages
from medbench.core.results import Inference
from medbench.core.run import Run
from medbench.data.cases import Dataset
from medbench.display.canvas import NO_LABELS, OURS, THEIRS, Canvas, fitted, gallery, short, short_id
from medbench.metrics.classification import Classification
from medbench.metrics.ranking import roc_curve
from medbench.metrics.scorer import ALL, Basis, Key, Scorer, Values, ratio
from medbench.metrics.scores import score_table
from medbench.tasks.classification import ClassificationTask
from medbench.tasks.plots.overlays import best_to_worst
from medbench.tasks.plots.plain import MOST_CLASSES_SHOWN, draw_cases, samples

__all__ = ["best_to_worst", "draw_cases", "figures", "samples"]


def figures(inference: Inference, dataset: Dataset) -> dict[str, Canvas]:
    return {"roc": roc(inference), "confusion": confusion(inference), "worst_errors": worst_errors(inference, dataset)}


def roc(inference: Inference | Run, split: str | pd.DataFrame | None = None) -> Canvas:
    """Draw the ROC curve of each class against the rest.

    Args:
        inference: A run or what `stages.infer` returned, for a classification task.
        split: A split's name, or some rows of `stages.cases`. By default the test split, or else the first target.

    Returns:
        A matplotlib figure.

    >>> plots.roc(stages.infer(run))
    """
    inference, name, cases = _judged(inference, split)
    canvas = Canvas(f"ROC on {name}: {inference.title}", inference.mark, (9, 4.6))
    if cases is None:
        return canvas.say(_why_not(inference))
    (panel,) = canvas.panels()
    areas = cases.class_auc(np.ones((1, len(cases.truth))))[0]
    panel.plot([0, 1], [0, 1], ":", color=THEIRS, label="chance")
    for index, area in zip(range(cases.truth.shape[1])[cases.judged], areas[:MOST_CLASSES_SHOWN], strict=False):
        label = fitted(f"{short(inference.predictions.classes_of(name)[index])}: AUC {area:.3f}", 3.6, 9)
        panel.plot(*roc_curve(cases.truth[:, index], cases.scores[:, index]), "-" if index < 10 else "--", label=label)
    panel.set(xlabel="false-positive rate", ylabel="true-positive rate", aspect="equal")
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return canvas


def calibration(inference: Inference | Run, split: str | pd.DataFrame | None = None, bins: int = 10) -> Canvas:
    """Draw how often a class is true against the probability that it was given, with 95% intervals.

    Args:
        inference: A run or what `stages.infer` returned, for a classification task.
        split: A split's name, or some rows of `stages.cases`. By default the test split, or else the first target.
        bins: The number of equal bins of probability. Labels are pooled, and of several classes the top one counts.

    Returns:
        A matplotlib figure.

    >>> plots.calibration(stages.infer(run))
    """
    inference, name, judged = _judged(inference, split)
    canvas = Canvas(f"Calibration on {name}: {inference.title}", inference.mark, (7.5, 5.4))
    if judged is None:
        return canvas.say(_why_not(inference))
    confidence, right = judged.confidences
    places = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], confidence)
    members = {at: places == at for at in np.unique(places).tolist()}
    sums = {at: (np.where(inside, right, 0).sum(axis=1), inside.sum(axis=1)) for at, inside in members.items()}
    rates = score_table(_Rates(sums), inference.split(name)[1].patients)
    curve, counts = canvas.panels(2, 1, sharex=True, height_ratios=[3, 1])
    x = [confidence[inside].mean() for inside in members.values()]
    curve.plot([0, 1], [0, 1], ":", color=THEIRS, label="calibrated")
    curve.vlines(x, rates["low"], rates["high"], color=OURS)
    curve.plot(x, rates["value"], "o-", color=OURS, label="observed")
    curve.set(ylabel="share that is true", ylim=(-0.03, 1.03))
    curve.legend(frameon=False)
    counts.bar(
        (np.array(list(members)) + 0.5) / bins, [each.sum() for each in members.values()], 0.9 / bins, color=THEIRS
    )
    counts.set(xlabel="predicted probability", ylabel="count", xlim=(0, 1))
    return canvas


class _Rates(Scorer):
    """The share of true predictions in each bin, from each case's hits and trials there."""

    def __init__(self, sums: dict[int, tuple[np.ndarray, np.ndarray]]) -> None:
        super().__init__(len(next(iter(sums.values()))[0]), list(map(str, sums)))
        self.sums = {(str(at), ALL): pair for at, pair in sums.items()}

    def evaluate(self, weights: np.ndarray) -> Values:
        return {key: ratio(weights @ hits, weights @ trials) for key, (hits, trials) in self.sums.items()}

    def basis(self, key: Key) -> Basis:
        return Basis(self.sums[key][1] > 0)


def confusion(inference: Inference | Run, split: str | pd.DataFrame | None = None) -> Canvas:
    """Draw the confusion matrix, shaded by each count's share of its row. A multi-label task gets a row per label.

    Args:
        inference: A run or what `stages.infer` returned, for a classification task.
        split: A split's name, or some rows of `stages.cases`. By default the test split, or else the first target.

    Returns:
        A matplotlib figure.

    >>> plots.confusion(stages.infer(run))
    """
    inference, name, cases = _judged(inference, split)
    classes = [fitted(short(label), 2.4, 10) for label in inference.predictions.classes_of(name)[:MOST_CLASSES_SHOWN]]
    side = 3.4 + 0.3 * len(classes) + 0.04 * max(map(len, classes), default=0)
    canvas = Canvas(f"Confusion on {name}: {inference.title}", inference.mark, (side + 2, side))
    if cases is None:
        return canvas.say(_why_not(inference))
    truth, decided = cases.truth[:, : len(classes)], cases.decided[:, : len(classes)]
    (panel,) = canvas.panels()
    if cases.multilabel:
        columns = ["found", "missed", "false alarm", "rightly absent"]
        counts = np.stack([truth & decided, truth & ~decided, ~truth & decided, ~truth & ~decided], axis=2).sum(axis=0)
    else:
        columns, counts = classes, truth.T.astype(int) @ decided
        panel.set(xlabel="predicted", ylabel="true")
    shares = np.nan_to_num(ratio(counts, counts.sum(axis=1, keepdims=True)))
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        panel.text(column, row, str(count), ha="center", va="center", color="w" if shares[row, column] > 0.6 else "k")
    panel.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
    panel.set_yticks(range(len(classes)), classes)
    return canvas


def worst_errors(inference: Inference, dataset: Dataset, split: str | pd.DataFrame | None = None) -> Canvas:
    """Draw the wrongly decided cases whose true label got the lowest score.

    Args:
        inference: What `stages.infer` returned, for a classification task.
        dataset: The same run's dataset, which has the images.
        split: A split's name, or some rows of `stages.cases`. By default the test split, or else the first target.

    Returns:
        A matplotlib figure.

    >>> plots.worst_errors(stages.infer(run), stages.data(run))
    """
    inference, name, cases = _judged(inference, split)
    title = f"Worst errors on {name}: {inference.title}"
    if cases is None or (cases.truth == cases.decided).all():
        return Canvas(title, inference.mark, (10, 2)).say(_why_not(inference) if cases is None else "There are none.")
    scores, classes = inference.split(name)[1].scores, inference.predictions.classes_of(name)
    multilabel = cases.multilabel
    misses = np.abs(cases.truth - scores) * (multilabel | cases.truth)
    wrong = np.flatnonzero((cases.truth != cases.decided).any(axis=1))
    worst = wrong[np.argsort(-misses[wrong].max(axis=1), kind="stable")[:8]].tolist()
    captions, ids = [], inference.split(name)[1].ids
    for row in worst:
        missed = misses[row].argmax()
        said = missed if multilabel else cases.decided[row].argmax()
        answer = "scored" if multilabel else f"{short(classes[said])}:"
        truly = ("" if cases.truth[row, missed] else "not ") + classes[missed]
        captions.append(f"case {short_id(ids[row])}\nis {short(truly)}\n{answer} {scores[row, said]:.2f}")
    if figure := dataset.figure(title, name, ids[worst], captions):
        return figure
    return gallery(
        title,
        inference.mark,
        [dataset.splits[name].images[row] for row in inference.task.rows_in(dataset, name, ids[worst])],
        captions,
    )


def _judged(given: Inference | Run, split: str | pd.DataFrame | None) -> tuple[Inference, str, Classification | None]:
    inference, name = (stages.infer(given) if isinstance(given, Run) else given).of(split)
    if inference.split(name)[1].labels is None or not isinstance(inference.task, ClassificationTask):
        return inference, name, None
    return inference, name, Classification.of(inference.predictions, name)


def _why_not(inference: Inference) -> str:
    return "This figure is for classification." if not isinstance(inference.task, ClassificationTask) else NO_LABELS
