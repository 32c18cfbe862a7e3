"""The figures of the four stages. Each function returns a matplotlib figure."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from medbench import judging
from medbench.benchmarks.benchmd.datasets import Study
from medbench.benchmarks.medvision.questions import Questionnaire
from medbench.data.cases import MEASURING_TASKS, REGION_TASKS, TEXT_TASKS, Dataset, Split
from medbench.data.predictions import headline_split
from medbench.measuring.scorer import BESIDE
from medbench.metrics.classification import TASKS, Classification
from medbench.metrics.ranking import roc_curve
from medbench.metrics.scorer import ratio
from medbench.reporting import answer_plots, text_plots, transfer
from medbench.reporting.answer_plots import agreement as agreement
from medbench.reporting.canvas import OURS, THEIRS, Canvas, gallery, short
from medbench.reporting.overlays import Case, overlay
from medbench.reporting.results import Inference, Summary
from medbench.reporting.transfer import label_efficiency as label_efficiency
from medbench.reporting.transfer import shift as shift
from medbench.training.preprocessing import sample_rows

_NO_LABELS = "These cases have no labels."
_MOST_CLASSES_SHOWN, _MOST_METRICS_SHOWN = 20, 5


def samples(dataset: Dataset) -> Canvas:
    """The first few cases of each class."""
    if isinstance(dataset, Study):
        return transfer.examples(dataset)
    if isinstance(dataset, Questionnaire):
        return answer_plots.questions(dataset)
    if dataset.task in TEXT_TASKS:
        return text_plots.with_reports(dataset)
    name, split = next(iter(dataset.splits.items()))
    if dataset.task in REGION_TASKS:
        shown = [_case(split, row, _name(split.ids[row])) for row in sample_rows(len(split), 8)]
        return overlay(f"{dataset.name}: {name} cases", dataset.mark, dataset.task, dataset.classes, shown, 4)
    flags = split.flags(len(dataset.classes))
    each = 8 if len(dataset.classes) <= 2 else 4 if len(dataset.classes) <= 6 else 2
    chosen = [
        (row, short(label))
        for label, members in zip(dataset.classes[:_MOST_CLASSES_SHOWN], flags.T, strict=False)
        for row in np.flatnonzero(members)[:each].tolist()
    ] or [(row, short(str(case))) for row, case in enumerate(split.ids[:16])]
    images = [split.images[row] for row, _ in chosen]
    return gallery(f"{dataset.name}: {name} cases", dataset.mark, images, [caption for _, caption in chosen])


def learning_curves(inference: Inference) -> Canvas:
    canvas = Canvas(f"Learning curves: {inference.title}", inference.mark, (9, 3.4))
    history = inference.history
    if history.empty:
        return canvas.say("Nothing was trained: the model came with its weights.")
    by_epoch = "epoch" in history
    x = history["epoch"] if by_epoch else np.log10(history["C"])
    loss, merit = canvas.panels(1, 2)
    metric = next((name for name in history if name.startswith("val_") and name != "val_loss"), "val_auc")
    for panel, column, colour in ((loss, "train_loss", THEIRS), (loss, "val_loss", OURS), (merit, metric, OURS)):
        if column in history:
            known = history[column].notna()
            panel.plot(x[known], history[column][known], ".-", color=colour, label=column.split("_")[0])
    for panel, label in ((loss, "loss"), (merit, f"validation {metric.removeprefix('val_')}")):
        if by_epoch:
            panel.axvline(inference.record["selected_epoch"], color="black", linestyle=":", label="selected")
        panel.set(xlabel="epoch" if by_epoch else "log₁₀ C (weaker penalty to the right)", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    loss.legend(frameon=False)
    return canvas


def roc(inference: Inference, split: str | None = None) -> Canvas:
    """One curve per class against the rest."""
    name, cases = _judged(inference, split)
    canvas = Canvas(f"ROC on {name}: {inference.title}", inference.mark, (7.5, 4.6))
    if cases is None:
        return canvas.say(_why_not(inference))
    (panel,) = canvas.panels()
    areas = cases.class_auc(np.ones((1, len(cases.truth))))[0]
    panel.plot([0, 1], [0, 1], ":", color=THEIRS, label="chance")
    for index, area in zip(range(cases.truth.shape[1])[cases.judged], areas[:_MOST_CLASSES_SHOWN], strict=False):
        label = f"{short(inference.predictions.classes_of(name)[index], 28)}: AUC {area:.3f}"
        panel.plot(*roc_curve(cases.truth[:, index], cases.scores[:, index]), "-" if index < 10 else "--", label=label)
    panel.set(xlabel="false-positive rate", ylabel="true-positive rate", aspect="equal")
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return canvas


def confusion(inference: Inference, split: str | None = None) -> Canvas:
    """Counts, shaded by their share of the row. A multi-label task gets one row of outcomes per label."""
    name, cases = _judged(inference, split)
    classes = [short(label) for label in inference.predictions.classes_of(name)[:_MOST_CLASSES_SHOWN]]
    side = 3.4 + 0.3 * len(classes)
    canvas = Canvas(f"Confusion on {name}: {inference.title}", inference.mark, (side + 2, side))
    if cases is None:
        return canvas.say(_why_not(inference))
    truth, decided = cases.truth[:, : len(classes)], cases.decided[:, : len(classes)]
    (panel,) = canvas.panels()
    if cases.task == "multilabel":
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
    """The wrongly decided cases whose true label got the lowest score."""
    name, cases = _judged(inference, split)
    title = f"Worst errors on {name}: {inference.title}"
    if cases is None or (cases.truth == cases.decided).all():
        return Canvas(title, inference.mark, (10, 2)).say(_why_not(inference) if cases is None else "There are none.")
    scores, classes = inference.split(split)[1].scores, inference.predictions.classes_of(name)
    multilabel = cases.task == "multilabel"
    misses = np.abs(cases.truth - scores) * (multilabel | cases.truth)
    wrong = np.flatnonzero((cases.truth != cases.decided).any(axis=1))
    worst = wrong[np.argsort(-misses[wrong].max(axis=1), kind="stable")[:8]].tolist()
    captions, ids = [], inference.split(split)[1].ids
    for row in worst:
        missed = misses[row].argmax()
        said = missed if multilabel else cases.decided[row].argmax()
        truly = ("" if cases.truth[row, missed] else "not ") + classes[missed]
        case = str(ids[row])[-16:]
        captions.append(f"case {case}\nis {short(truly, 16)}\n{short(classes[said], 13)}: {scores[row, said]:.2f}")
    if isinstance(dataset, Study):
        examples = dataset.splits[name]
        owners = examples.ids if examples.sources is None else examples.sources
        chosen = [(name, int(np.argmax(owners == ids[row]))) for row in worst[:6]]
        return transfer.examples(dataset, chosen, title, captions[:6])
    return gallery(title, inference.mark, [dataset.splits[name].images[row] for row in worst], captions)


def best_to_worst(inference: Inference, dataset: Dataset, split: str | None = None) -> Canvas:
    """The best, the median and the worst case by the task's headline metric, with what was predicted drawn on each."""
    if inference.predictions.task in MEASURING_TASKS:
        return answer_plots.ranked_answers(inference, dataset)
    if inference.predictions.task in TEXT_TASKS:
        return text_plots.ranked_reports(inference, dataset, split)
    (name, cases), (task, classes) = inference.split(split), (inference.predictions.task, inference.predictions.classes)
    metric, values = "", np.full(len(cases.ids), np.nan)
    if cases.truth is not None:
        metric = judging.region_metrics(task, cases)[0]
        values = judging.per_case(judging.scorer_for(inference.predictions, name, [metric]), metric)
    elif cases.labels is not None:
        truth = cases.labels if cases.labels.ndim == 2 else np.eye(len(classes))[cases.labels]
        metric, values = "true label's score", 1 - np.abs(truth - cases.scores).max(axis=1)
    ranked = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()]
    captions = {_name(case): row for row, case in enumerate(cases.ids[:3])}
    title = f"First cases of {name}: {inference.title}"
    if len(ranked):
        title = f"Best, median and worst on {name}: {inference.title}"
        rows = zip(("best", "median", "worst"), ranked[[0, len(ranked) // 2, -1]].tolist(), strict=True)
        captions = {f"{rank}: {_name(cases.ids[row])}\n{metric} {values[row]:.3f}": row for rank, row in rows}
    if cases.found is None:
        images = [dataset.splits[name].images[row] for row in captions.values()]
        return gallery(title, inference.mark, images, list(captions), columns=3)
    shown = [_case(dataset.splits[name], row, caption, cases.found[row]()) for caption, row in captions.items()]
    return overlay(title, inference.mark, task, classes, shown, 3)


def intervals(summary: Summary) -> Canvas:
    """Our scores with their 95% intervals, above the published figures where those are comparable."""
    ours = summary.scores[summary.scores["group"] == "all"]
    official = ours["metric"].str.startswith(BESIDE).to_numpy(bool)
    ours = ours.assign(
        split=[
            f"{split}, official rules" if beside else split
            for split, beside in zip(ours["split"], official, strict=True)
        ],
        metric=ours["metric"].str.removeprefix(BESIDE),
    )
    splits, metrics, theirs = (
        list(ours["split"].unique()),
        list(ours["metric"].unique())[:_MOST_METRICS_SHOWN],
        summary.published,
    )
    labels = [f"ours, {split}" for split in splits] + [f"{method}, test" for method in theirs.get("method", [])]
    crosses = f" (×: {summary.baseline['name'].iloc[0]})" if len(summary.baseline) else ""
    canvas = Canvas(f"Scores with 95% intervals{crosses}: {summary.title}", summary.mark, (9, 1.5 + 0.3 * len(labels)))
    if ours.empty:
        return canvas.say(_NO_LABELS)
    for panel, metric in zip(canvas.panels(1, len(metrics), sharey=True), metrics, strict=True):
        rows = ours[ours["metric"] == metric]
        panel.hlines(range(len(rows)), rows["low"], rows["high"], color=OURS)
        panel.plot(rows["value"], range(len(rows)), "o", color=OURS)
        if len(summary.baseline):
            trivial = summary.baseline[summary.baseline["metric"] == metric]
            panel.plot(trivial["baseline"], range(len(trivial)), "x", color=THEIRS)
        if metric in theirs and "method" in theirs:
            panel.plot(theirs[metric], range(len(splits), len(labels)), "D", color=THEIRS, markersize=5)
            panel.axvspan(rows["low"].iloc[-1], rows["high"].iloc[-1], color=OURS, alpha=0.1)
        panel.set_yticks(range(len(labels)), labels)
        panel.set(xlabel=metric, ylim=(len(labels) - 0.5, -0.5))
    return canvas


def seeds(scores: pd.DataFrame, metric: str | None = None) -> Canvas:
    """Each run's test or first target's score and interval, from a report's `scores`, with seeds side by side.

    Without `metric`, each run is shown by its headline metric, which is its first.
    """
    wanted = scores.groupby("run")["metric"].transform("first") if metric is None else metric
    metric = metric or " or ".join(pd.unique(wanted)) or "score"
    split = scores.groupby("run")["split"].transform(lambda names: headline_split(list(names)))
    rows = scores[(scores["metric"] == wanted) & (scores["split"] == split) & (scores["group"] == "all")]
    groups = list(rows.groupby("setup", sort=False))
    mark = ", ".join(dict.fromkeys(word for text in rows["mark"] for word in text.split(", ") if word))
    title = f"Test {metric} of each seed, with 95% intervals"
    canvas = Canvas(title, mark if all(rows["mark"] == mark) else "", (9, 1.4 + 0.55 * min(len(groups), 60)))
    if not groups:
        return canvas.say(f"No run has a test {metric}.")
    (panel,) = canvas.panels()
    for position, (_, runs) in enumerate(groups):
        heights = position + np.linspace(-0.4, 0.4, len(runs) + 2)[1:-1]
        panel.hlines(heights, runs["low"], runs["high"], color=OURS, linewidth=1)
        panel.plot(runs["value"], heights, "o", color=OURS, markersize=4)
    panel.set_yticks(range(len(groups)), [short(str(setup), 70) for setup, _ in groups], size=9)
    panel.set(xlabel=metric, ylim=(len(groups) - 0.5, -0.5))
    return canvas


def _judged(inference: Inference, split: str | None) -> tuple[str, Classification | None]:
    name, cases = inference.split(split)
    if cases.labels is None or inference.predictions.task not in TASKS:
        return name, None
    return name, Classification(inference.predictions.task, cases.labels, cases.scores)


def _why_not(inference: Inference) -> str:
    return "This figure is for classification." if inference.predictions.task not in TASKS else _NO_LABELS


def _name(case: object) -> str:
    return str(case)[-24:]


def _case(split: Split, row: int, caption: str, found: np.ndarray | None = None) -> Case:
    return Case(caption, split.images[row], None if split.truth is None else split.truth[row](), found)
