"""Stored predictions of any task as a scorer, so that validation, scoring, comparison and figures all judge alike."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from medbench.data.cases import IGNORED, OBJECT, TEXT_TASKS
from medbench.data.geometry import resize
from medbench.data.predictions import Predicted, Predictions
from medbench.data.report_text import UNKNOWN
from medbench.measuring.scorer import UnderBothRules
from medbench.metrics import detection, ellipses, localization, meteor, reports, retrieval, segmentation
from medbench.metrics.classification import Classification
from medbench.metrics.scorer import ALL, Scorer, Together

AVAILABLE = {
    "segmentation2d": segmentation.METRICS,
    "segmentation3d": segmentation.METRICS,
    "localization": localization.METRICS,
    "detection": detection.METRICS,
    "ellipse": (*ellipses.METRICS, ellipses.CIRCUMFERENCE),
}
# The first of each is the task's headline.
_USUAL = {
    "segmentation2d": ("dice", "pooled_dice", "iou", "hd95"),
    "segmentation3d": ("dice", "pooled_dice", "iou", "hd95"),
    "localization": ("pixel_auc", "auc", "dice"),
    "detection": ("ap50", "ap", "voc07_ap", "voc_ap"),
    "ellipse": ("dice", "iou", ellipses.CIRCUMFERENCE, "angle_error", "ap50"),
}
IN_MILLIMETRES = ("hd95", "surface_dice", ellipses.CIRCUMFERENCE)
GEOMETRY = {"detection": detection.BOX, "ellipse": ellipses.ELLIPSE}
FULL, ZERO_SHOT = "full_", "zero_shot_"  # against whole references; from prompts
_MOST_UNKNOWN = 0.05  # of the references' words, beyond which matching <unk> with <unk> would carry the score
_CASES_PER_BLOCK = 64


def region_metrics(task: str, cases: Predicted) -> tuple[str, ...]:
    """The usual ones that these cases allow: distances need a spacing, and image labels give only an AUC."""
    if cases.truth is None:
        return ("auc",)
    measured = cases.spacing_mm is not None and np.isfinite(cases.spacing_mm).all()
    return tuple(metric for metric in _USUAL[task] if measured or metric not in IN_MILLIMETRES)


def text_metrics(task: str, cases: Predicted) -> tuple[str, ...]:
    if task == "report":
        plain = ("bleu4", *reports.BLEU[:3], "rouge_l", "meteor" if meteor.program() else "meteor_exact")
        full = [FULL + metric for metric in plain]
        return (*full, *plain) if _unknown_share(cases) > _MOST_UNKNOWN else (*plain, *full)
    labelled = cases.labels is not None and cases.labels.shape[1] > 0
    usual = retrieval.usual_metrics(len(cases.ids), labelled=labelled)
    return (*usual, *[f"{ZERO_SHOT}auc"] * (labelled and cases.scores.shape[1] > 0))


def scorer_for(
    predictions: Predictions, split: str, metrics: Sequence[str], *, threshold: float = 0.5, tolerance_mm: float = 1.0
) -> Scorer:
    task, classes, cases = predictions.task, predictions.classes_of(split), predictions.splits[split]
    assert cases.labels is not None
    if task in TEXT_TASKS:
        return _text_scorer(task, cases, classes, metrics)
    if cases.texts is not None:
        return UnderBothRules(cases.ids, cases.texts, [classes[at] for at in cases.labels], task, metrics)
    if cases.truth is None or cases.found is None or cases.spacing_mm is None:
        kind = "multilabel" if task in AVAILABLE else task
        return Classification(kind, cases.labels, cases.scores, metrics, classes, threshold)
    if task in GEOMETRY:
        tables = object_table(cases.truth, task), object_table(cases.found, task)
        if task == "detection":
            return detection.Detection(*tables, len(cases.ids), classes, metrics)
        return ellipses.Ellipses(*tables, len(cases.ids), classes, metrics, cases.spacing_mm)
    pairs = ((truth(), found()) for truth, found in zip(cases.truth, cases.found, strict=True))
    if task == "localization":
        return localization.Localization(_maps(pairs), metrics, threshold)
    masks = (
        _masks(truth, found, tuple(np.nan_to_num(spacing, nan=1.0)))
        for (truth, found), spacing in zip(pairs, cases.spacing_mm, strict=True)
    )
    return segmentation.Segmentation(masks, metrics, dict(enumerate(classes, start=1)), tolerance_mm)


def per_case(scorer: Scorer, metric: str) -> np.ndarray:
    """The metric of each case by itself, and NaN where one case does not define it."""
    everyone = np.arange(scorer.cases)
    blocks = np.array_split(everyone, -(-scorer.cases // _CASES_PER_BLOCK))
    return np.concatenate([scorer.evaluate((rows[:, None] == everyone).astype(float))[metric, ALL] for rows in blocks])


def object_table(per_image: np.ndarray, task: str) -> pd.DataFrame:
    arrays = [load() for load in per_image]
    table = pd.DataFrame(np.concatenate(arrays), columns=[*OBJECT, *GEOMETRY[task]])
    table.insert(0, "image", np.repeat(np.arange(len(arrays)), [len(array) for array in arrays]))
    return table.astype({"label": int, "crowd": bool, "difficult": bool})


def _text_scorer(task: str, cases: Predicted, classes: Sequence[str], metrics: Sequence[str]) -> Scorer:
    prefix, labels = FULL if task == "report" else ZERO_SHOT, cases.labels
    assert labels is not None
    plain = [metric for metric in metrics if not metric.startswith(prefix)]
    prefixed = [metric.removeprefix(prefix) for metric in metrics if metric not in plain]
    parts: dict[str, Scorer] = {}
    if task == "report":
        assert cases.texts is not None
        for name, chosen, column in (("", plain, 1), (prefix, prefixed, 2)):
            if chosen:
                parts[name] = reports.Reports(cases.texts[:, [column]].tolist(), cases.texts[:, 0].tolist(), chosen)
        scorer = Together(dict(reversed(parts.items())) if metrics[0].startswith(FULL) else parts)
        if plain and (share := _unknown_share(cases)) > _MOST_UNKNOWN:
            scorer.notes.append(
                f"{share:.0%} of the truncated references' words are {UNKNOWN}, so go by the {FULL} metrics."
            )
        return scorer
    kinds = np.unique(labels, axis=0, return_inverse=True)[1].ravel() if labels.shape[1] else None
    if plain and cases.embeddings is None:
        parts[""] = retrieval.Chance(len(labels), kinds, plain)
    elif plain and cases.embeddings is not None:
        blocks = retrieval.cosines(cases.embeddings[:, 0], cases.embeddings[:, 1], "The run")
        parts[""] = retrieval.Retrieval(blocks, kinds, plain)
    if prefixed:
        parts[prefix] = Classification("multilabel", labels, cases.scores, prefixed, classes)
    return Together(parts)


def _unknown_share(cases: Predicted) -> float:
    words = [] if cases.texts is None else " ".join(cases.texts[:, 1]).split()
    return words.count(UNKNOWN) / max(len(words), 1)


def _masks(truth: np.ndarray, found: np.ndarray, spacing_mm: tuple[float, ...]) -> segmentation.MaskPair:
    scored = truth != IGNORED
    return segmentation.MaskPair(truth * scored, found, spacing_mm, None if scored.all() else scored)


def _maps(pairs: Iterator[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for truth, scores in pairs:
        scored = truth != IGNORED
        yield truth[scored] > 0, resize(scores, truth.shape)[scored]
