"""The steps of a summary one by one, on the plain lists and dicts that the official functions pass about."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench.errors import MedbenchError, listing
from medbench.medvision.scorer import diagonals, groups, samples, summaries, text_reports
from medbench.medvision.scorer.columns import Columns
from medbench.medvision.scorer.gathering import Removed, counted, gather_file, merged
from medbench.medvision.scorer.groups import Figures
from medbench.medvision.scorer.remarks import warn
from medbench.medvision.scorer.request import Request
from medbench.medvision.scorer.samples import Scores
from medbench.medvision.scorer.tasks import CORRECTED, BadInput, SampleFile, TaskType

PathLike = str | os.PathLike[str]


def summarize(task: TaskType, **options: Any) -> None:
    """Summarise each model, and then report on all. One model's bad files stop no other."""
    request, errors = Request.of(task, **options), {}
    for folder in request.model_folders():
        try:
            if not summaries.is_baseline(folder, request):
                summaries.summarize_model(folder, request)
        except MedbenchError as error:
            errors[folder.name] = error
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


def read_files(task: TaskType, paths: Iterable[PathLike], removed: Removed | None = None, **options: Any) -> Columns:
    request, sources = Request.of(task, **options), [SampleFile.at(Path(path)) for path in paths]
    found = merged([gather_file(file, request, removed) for file in sources], request)
    for message in found.warnings:
        warn(f"{listing(file.path for file in sources)}: {message}")
    return found.columns


def as_tuples(found: Columns) -> list[tuple[Any, ...]]:
    """Return the modality, label name, target, [numbers], task id and slice_dim; then the meta, where there is one."""
    columns = zip(found.targets, found.answers, found.places, strict=True)
    return [
        (place.modality, place.name, target, [answer], int(place.task_id), place.slice_dim, *found.metas[row : row + 1])
        for row, (target, answer, place) in enumerate(columns)
    ]


def score_sample(task: TaskType, results: Mapping[str, Any], rules: str) -> dict[str, dict[str, Any]]:
    meta = results.get("doc_meta")
    scores = _scores(task, results["filtered_resps"][:1], [results["target"]], [meta], rules)
    mae, mre, nmae, success = (scores[name].item() for name in ("MAE", "MRE", "nMAE", "success"))
    return {
        "avgMAE": {"MAE": mae, "success": success},
        "avgMRE": {"MRE": mre, "success": success},
        "SuccessRate": {"success": success},
        "nMAE": {"NMAE": nmae, "success": not math.isnan(nmae)}
        if rules == CORRECTED
        else diagonals.official_nmae(meta, mae),
    }


def score_group(task: TaskType, data: Mapping[str, Sequence[Any]], rules: str) -> Figures | None:
    """Score `targets`, `responses` and perhaps `doc_metas`. A target with no response has failed."""
    targets = data.get("targets", ())
    responses, metas = (
        [*data.get(name, ()), *[None] * len(targets)][: len(targets)] for name in ("responses", "doc_metas")
    )
    scores = _scores(task, responses, targets, metas, rules)
    rows = np.flatnonzero(counted(scores, task, rules))
    return groups.group_figures(samples.chosen(scores, rows), task, rules) if len(rows) else None


def score_groups(task: TaskType, grouped: Mapping[Any, Mapping[str, Sequence[Any]]], rules: str) -> dict[str, Figures]:
    scored = {key: score_group(task, data, rules) for key, data in grouped.items() if key is not None}
    return {key: figures for key, figures in scored.items() if figures}


def _scores(task: TaskType, numbers: Sequence[Any], targets: Sequence[Any], metas: Sequence[Any], rules: str) -> Scores:
    """Score numbers that are already extracted. An AD answer is known to be a length only if its meta says so."""
    corrected = Request(task, rules=rules).rules == CORRECTED
    lengths = np.full(len(metas), not task.boxes)
    if task.landmarks:
        lengths[:] = [(meta or {}).get("metric_type") == "distance" for meta in metas]
    scores = samples.score_texts(numbers, samples.targets_of(targets, task), task, lengths if corrected else None)
    if not task.boxes:
        errors = scores["MAE"].tolist()
        scores["nMAE"] = samples.official_nmaes(metas, errors)
        if corrected:  # A meta has no pixel size, so its stored value stands where the image is absent.
            anew = np.array(list(map(diagonals.corrected_nmae, (meta or {} for meta in metas), errors)), float)
            scores["nMAE"] = np.where(np.isnan(anew), scores["nMAE"], anew)
    return scores
