"""Figures for classification."""

import numpy as np

from medbench.core.results import Inference
from medbench.data.cases import Dataset
from medbench.display.canvas import NO_LABELS, THEIRS, Canvas, gallery, short
from medbench.metrics.classification import Classification
from medbench.metrics.ranking import roc_curve
from medbench.metrics.scorer import ratio
from medbench.tasks.classification import ClassificationTask
from medbench.tasks.plots.overlays import best_to_worst
from medbench.tasks.plots.plain import MOST_CLASSES_SHOWN, samples

__all__ = ["best_to_worst", "figures", "samples"]


def figures(inference: Inference, dataset: Dataset) -> dict[str, Canvas]:
    return {"roc": roc(inference), "confusion": confusion(inference), "worst_errors": worst_errors(inference, dataset)}


def roc(inference: Inference, split: str | None = None) -> Canvas:
    """Draw the ROC curve of each class against the rest.

    Args:
        inference: What `stages.infer` returned, for a classification task.
        split: The split to draw. The default is the test split, or else the first target.

    Returns:
        A matplotlib figure.

    >>> plots.roc(stages.infer(run))
    """
    name, cases = _judged(inference, split)
    canvas = Canvas(f"ROC on {name}: {inference.title}", inference.mark, (7.5, 4.6))
    if cases is None:
        return canvas.say(_why_not(inference))
    (panel,) = canvas.panels()
    areas = cases.class_auc(np.ones((1, len(cases.truth))))[0]
    panel.plot([0, 1], [0, 1], ":", color=THEIRS, label="chance")
    for index, area in zip(range(cases.truth.shape[1])[cases.judged], areas[:MOST_CLASSES_SHOWN], strict=False):
        label = f"{short(inference.predictions.classes_of(name)[index], 28)}: AUC {area:.3f}"
        panel.plot(*roc_curve(cases.truth[:, index], cases.scores[:, index]), "-" if index < 10 else "--", label=label)
    panel.set(xlabel="false-positive rate", ylabel="true-positive rate", aspect="equal")
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return canvas


def confusion(inference: Inference, split: str | None = None) -> Canvas:
    """Draw the confusion matrix, shaded by each count's share of its row. A multi-label task gets a row per label.

    Args:
        inference: What `stages.infer` returned, for a classification task.
        split: The split to draw. The default is the test split, or else the first target.

    Returns:
        A matplotlib figure.

    >>> plots.confusion(stages.infer(run))
    """
    name, cases = _judged(inference, split)
    classes = [short(label) for label in inference.predictions.classes_of(name)[:MOST_CLASSES_SHOWN]]
    side = 3.4 + 0.3 * len(classes)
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


def worst_errors(inference: Inference, dataset: Dataset, split: str | None = None) -> Canvas:
    """Draw the wrongly decided cases whose true label got the lowest score.

    Args:
        inference: What `stages.infer` returned, for a classification task.
        dataset: The same run's dataset, which has the images.
        split: The split to draw. The default is the test split, or else the first target.

    Returns:
        A matplotlib figure.

    >>> plots.worst_errors(stages.infer(run), stages.data(run))
    """
    name, cases = _judged(inference, split)
    title = f"Worst errors on {name}: {inference.title}"
    if cases is None or (cases.truth == cases.decided).all():
        return Canvas(title, inference.mark, (10, 2)).say(_why_not(inference) if cases is None else "There are none.")
    scores, classes = inference.split(split)[1].scores, inference.predictions.classes_of(name)
    multilabel = cases.multilabel
    misses = np.abs(cases.truth - scores) * (multilabel | cases.truth)
    wrong = np.flatnonzero((cases.truth != cases.decided).any(axis=1))
    worst = wrong[np.argsort(-misses[wrong].max(axis=1), kind="stable")[:8]].tolist()
    captions, ids = [], inference.split(split)[1].ids
    for row in worst:
        missed = misses[row].argmax()
        said = missed if multilabel else cases.decided[row].argmax()
        answer = "scored" if multilabel else f"{short(classes[said], 13)}:"
        truly = ("" if cases.truth[row, missed] else "not ") + classes[missed]
        case = str(ids[row])[-16:]
        captions.append(f"case {case}\nis {short(truly, 16)}\n{answer} {scores[row, said]:.2f}")
    if figure := dataset.figure(title, name, ids[worst], captions):
        return figure
    return gallery(title, inference.mark, [dataset.splits[name].images[row] for row in worst], captions)


def _judged(inference: Inference, split: str | None) -> tuple[str, Classification | None]:
    name, cases = inference.split(split)
    if cases.labels is None or not isinstance(inference.task, ClassificationTask):
        return name, None
    return name, Classification(inference.predictions.task, cases.labels, cases.scores)


def _why_not(inference: Inference) -> str:
    return "This figure is for classification." if not isinstance(inference.task, ClassificationTask) else NO_LABELS
