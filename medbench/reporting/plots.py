"""The public figures, and the two that choose their form by the task. Each function returns a matplotlib figure."""

import numpy as np

from medbench import judging
from medbench.benchmarks.benchmd.datasets import Study
from medbench.benchmarks.medvision.questions import Questionnaire
from medbench.data.cases import MEASURING_TASKS, REGION_TASKS, TEXT_TASKS, Dataset, Split
from medbench.reporting import answer_plots, text_plots, transfer
from medbench.reporting.answer_plots import agreement
from medbench.reporting.canvas import Canvas, gallery
from medbench.reporting.class_plots import by_class, confusion, roc, worst_errors
from medbench.reporting.overlays import Case, overlay
from medbench.reporting.results import Inference
from medbench.reporting.score_plots import intervals, learning_curves, seeds
from medbench.reporting.transfer import label_efficiency, shift
from medbench.training.preprocessing import sample_rows

__all__ = [
    "agreement",
    "best_to_worst",
    "confusion",
    "intervals",
    "label_efficiency",
    "learning_curves",
    "roc",
    "samples",
    "seeds",
    "shift",
    "worst_errors",
]


def samples(dataset: Dataset) -> Canvas:
    """A few cases with their truth."""
    if isinstance(dataset, Study):
        return transfer.examples(dataset)
    if isinstance(dataset, Questionnaire):
        return answer_plots.questions(dataset)
    if dataset.task in TEXT_TASKS:
        return text_plots.with_reports(dataset)
    if dataset.task not in REGION_TASKS:
        return by_class(dataset)
    name, split = next(iter(dataset.splits.items()))
    shown = [_case(split, row, _name(split.ids[row])) for row in sample_rows(len(split), 8)]
    return overlay(f"{dataset.name}: {name} cases", dataset.mark, dataset.task, dataset.classes, shown, 4)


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


def _name(case: object) -> str:
    return str(case)[-24:]


def _case(split: Split, row: int, caption: str, found: np.ndarray | None = None) -> Case:
    return Case(caption, split.images[row], None if split.truth is None else split.truth[row](), found)
