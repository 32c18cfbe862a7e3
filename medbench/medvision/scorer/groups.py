"""The figures of one group of samples, and their averages over groups, under the official keys."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from medbench.medvision.scorer.samples import Scores
from medbench.medvision.scorer.tasks import CORRECTED, ERROR_OF_ONE, TaskType
from medbench.metrics.measurements import OVERLAPS

Figures = dict[str, Any]
FEWEST_IN_REGION = 50
ANATOMY, LESION = "anatomy", "T/L"
MEAN_ACCURACY = "Acc@IoU[0.50:0.95]"


def per_sample(scores: Scores, task: TaskType, rules: str) -> dict[str, np.ndarray]:
    """Return what each figure is the mean of. NaN marks a sample that it leaves out."""

    def finite(name: str) -> np.ndarray:
        return np.where(np.isfinite(scores[name]), scores[name], np.nan)

    error = task.error
    bucket = np.minimum(np.floor(10 * finite(error)), 9)
    if rules == CORRECTED:
        bucket[scores[error] >= ERROR_OF_ONE] = 10
    shares = {f"{error}<{tenths / 10}": bucket < tenths for tenths in range(1, 11)}
    if not task.boxes:
        means = {"avgMAE": finite("MAE"), "avgMRE": finite("MRE"), "avgNMAE": finite("nMAE")}
        return means | {"SuccessRate": scores["success"]} | shares
    # The official keys say ">", and mean "at least".
    shares |= {f"{name}>{tenths / 10}": scores[name] >= tenths / 10 for name in OVERLAPS for tenths in range(5, 10)}
    accuracies = {f"Acc@IoU>={percent / 100:.2f}": scores["IoU"] >= percent / 100 for percent in range(50, 100, 5)}
    means = {"avgMAE": finite("MAE"), **{name: scores[name] for name in OVERLAPS}, "SuccessRate": scores["success"]}
    return means | shares | accuracies | {MEAN_ACCURACY: np.mean(list(accuracies.values()), axis=0)}


def group_figures(scores: Scores, task: TaskType, rules: str) -> Figures:
    figures: Figures = {}
    for name, values in per_sample(scores, task, rules).items():
        known = values if values.dtype == bool else values[~np.isnan(values)]
        figures[name] = float(known.mean()) if len(known) else math.nan
        if name == "SuccessRate":
            figures["num_samples"] = len(values)
    return figures


def _weighted(groups: Iterable[Figures], name: str, undefined_as_zero: bool) -> float:
    """Each group weighs as much as it has samples, even in a mean that skipped its failures."""
    pairs = [(value if (value := group.get(name)) is not None else math.nan, group["num_samples"]) for group in groups]
    total = sum(count for value, count in pairs if undefined_as_zero or math.isfinite(value))
    return sum(value * count for value, count in pairs if math.isfinite(value)) / total if total else math.nan


def pooled(groups: Collection[Figures], names: Iterable[str], *, errors_as_zero: bool = False) -> Figures:
    """Return the weighted figures of several groups. With `errors_as_zero`, an undefined one but for nMAE is 0."""
    figures = {name: _weighted(groups, name, errors_as_zero and name != "avgNMAE") for name in names}
    return figures | {"num_samples": sum(group["num_samples"] for group in groups)}


def region_class(key: str, samples: int) -> str | None:
    """Return whether a Detection group counts as anatomy or as a lesion, if it counts at all."""
    words = key.lower()
    if samples < FEWEST_IN_REGION or "miscellaneous" in words or "others" in words:
        return None
    return LESION if any(word in words for word in ("tumor", "lesion", "metastatic")) else ANATOMY


def anatomy_against_lesions(groups: Mapping[str, Figures]) -> dict[str, Any]:
    result = {}
    for kind in (ANATOMY, LESION):
        members = {key: group for key, group in groups.items() if region_class(key, group["num_samples"]) == kind}
        names = [name for name in next(iter(members.values()), ()) if name != "num_samples"]
        means = {name: mean for name, mean in pooled(members.values(), names).items() if not math.isnan(mean)}
        total = means.pop("num_samples")
        if members:
            means |= {"total_samples": total, "num_regions": len(members)}
        result[kind] = {"mean_metrics": means, "regions": list(members), "detailed_data": members}
    return result
