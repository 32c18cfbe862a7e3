"""The steps of a summary one by one, on the plain lists and dicts that the official functions pass about."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench.measuring import diagonals, groups, samples, summaries, text_reports
from medbench.measuring.columns import Columns
from medbench.measuring.gathering import Removed, gather_file, merged
from medbench.measuring.groups import Figures
from medbench.measuring.remarks import warn
from medbench.measuring.request import Request
from medbench.measuring.tasks import AD, DETECTION, OFFICIAL, SMALLEST_AD_TARGET, BadInput, SampleFile, TaskType

PathLike = str | os.PathLike[str]


def summarize(task: TaskType, **options: Any) -> None:
    request = Request.of(task, **options)
    errors = summaries.summarize_models(request)
    sound = tuple(folder.name for folder in request.model_folders() if folder.name not in errors)
    try:
        if request.task_dir and (sound or not errors):
            text_reports.report_models(replace(request, models=sound))
    finally:
        if errors:
            raise BadInput("\n".join(map(str, errors.values())))


def summarize_one(task: TaskType, model_dir: PathLike, **options: Any) -> None:
    summaries.summarize_model(Path(model_dir), Request.of(task, **options))


def report(task: TaskType, **options: Any) -> None:
    text_reports.report_models(Request.of(task, **options))


def read_file(task: TaskType, path: PathLike, removed: Removed | None = None, **options: Any) -> Columns:
    request = Request.of(task, **options)
    found = merged([gather_file(SampleFile.at(Path(path)), request, removed)], request)
    for message in found.warnings:
        warn(f"{path}: {message}")
    return found.columns


def as_tuples(found: Columns) -> list[tuple[Any, ...]]:
    """Modality, label name, target, [numbers], task id and slice_dim; then the meta, where there is one."""
    columns = zip(found.targets, found.answers, found.places, strict=True)
    return [
        (place.modality, place.name, target, [answer], int(place.task_id), place.slice_dim, *found.metas[row : row + 1])
        for row, (target, answer, place) in enumerate(columns)
    ]


def score_sample(task: TaskType, results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    scores = samples.score_texts(results["filtered_resps"][:1], samples.targets_of([results["target"]], task), task)
    mae, success = float(scores["MAE"][0]), bool(scores["success"][0])
    return {
        "avgMAE": {"MAE": mae, "success": success},
        "avgMRE": {"MRE": float(scores["MRE"][0]), "success": success},
        "SuccessRate": {"success": success},
        "nMAE": diagonals.official_nmae(results.get("doc_meta"), mae),
    }


def score_group(task: TaskType, data: Mapping[str, Sequence[Any]]) -> Figures | None:
    """From `targets`, `responses` and perhaps `doc_metas`. A target with no response has failed."""
    targets = data.get("targets", ())
    responses, metas = (
        [*data.get(name, ()), *[None] * len(targets)][: len(targets)] for name in ("responses", "doc_metas")
    )
    scores = samples.score_texts(responses, samples.targets_of(targets, task), task)
    if task is not DETECTION:
        scores["nMAE"] = samples.official_nmaes(metas, scores["MAE"].tolist())
    counted = np.flatnonzero((scores["target"] >= SMALLEST_AD_TARGET) | (task is not AD))
    return groups.group_figures(samples.chosen(scores, counted), task, OFFICIAL) if len(counted) else None


def score_groups(task: TaskType, grouped: Mapping[Any, Mapping[str, Sequence[Any]]]) -> dict[str, Figures]:
    return {key: figures for key, data in grouped.items() if key is not None and (figures := score_group(task, data))}
