"""The summarize step: each model's figures by group, saved beside its parsed files."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from medbench.medvision.scorer import groups, outputs, samples
from medbench.medvision.scorer.columns import Columns
from medbench.medvision.scorer.gathering import Gathered, counted, gather
from medbench.medvision.scorer.groups import Figures
from medbench.medvision.scorer.remarks import LAST_BUCKET, warn
from medbench.medvision.scorer.request import Request
from medbench.medvision.scorer.tasks import (
    ERROR_OF_ONE,
    BadInput,
    SampleFile,
    TaskType,
    sample_files,
)


def metrics_name(request: Request, kind: str = "metrics") -> str:
    return request.named(f"summary_{kind}_{request.task.stem}_Task", "json", per_model=True)


def classes_name(request: Request) -> str:
    return metrics_name(request, "metrics_anatomy_vs_lesion")


def is_baseline(folder: Path, request: Request) -> bool:
    """Return whether a folder holds random boxes, whose figures are made elsewhere and are the same under all rules."""
    return request.task.boxes and request.task_dir is not None and folder.name == "random_detection"


def parsed_files(folder: Path, request: Request) -> list[SampleFile]:
    parsed = folder / request.parsed_dirname
    sources = sample_files(parsed) if parsed.is_dir() else []
    if not sources and not request.skip_model_wo_parsed_files:
        warn(f"{folder} has no parsed files in {request.parsed_dirname}/, and is skipped. Run parse_outputs first.")
    return sources


def summarize_model(folder: Path, request: Request) -> None:
    if not (sources := parsed_files(folder, request)):
        return
    found, parsed = gather(sources, request), folder / request.parsed_dirname
    if found.unknown and not found.columns:
        raise BadInput(f"{folder}: {' '.join(found.warnings)}")
    rows, figures = figures_by_group(found, request)
    save_values = outputs.save_texts if request.task.boxes else outputs.save
    save_values(parsed / metrics_name(request, "values"), _values(found.columns, rows, request.task))
    outputs.save(parsed / metrics_name(request), figures)
    outputs.mark_rules(parsed / metrics_name(request), request.rules)
    if request.task.boxes:
        regroup(parsed, request)
    for message in found.notes(request.rules):
        warn(f"{folder}: {message}")
    if request.task_dir is None:
        print(f"Rules: {request.rules}\nSummary saved to {parsed / metrics_name(request)}")


def figures_by_group(found: Gathered, request: Request) -> tuple[dict[str, list[int]], dict[str, Figures]]:
    """Return each group's rows and figures. The faults that bear on those go into the tally."""
    task, scores, rows = request.task, found.columns.scores, defaultdict(list)
    for row, place in enumerate(found.columns.places):
        rows[place.group].append(row)
    wanted = counted(scores, task, request.rules)
    figures = {
        key: groups.group_figures(samples.chosen(scores, members), task, request.rules)
        for key, each in rows.items()
        if len(members := np.array(each)[wanted[each]])
    }
    error = scores[task.error][wanted]
    found.tally[LAST_BUCKET] = int((np.isfinite(error) & (error >= ERROR_OF_ONE)).sum())
    if task.unanswered:
        found.tally[task.unanswered] = sum(math.isnan(group["avgMRE"]) for group in figures.values())
    return rows, figures


def _values(found: Columns, rows: dict[str, list[int]], task: TaskType) -> Any:
    """Return the content of a values file."""
    if task.landmarks:
        return landmark_values(found)
    columns = {"targets": found.targets, "responses": found.answers, "doc_metas": found.metas}
    return {
        key: {name: [column[row] for row in each] for name, column in columns.items() if column}
        for key, each in rows.items()
    }


def landmark_values(found: Columns) -> list[dict[str, Any]]:
    return [
        {"label": place.group, "targets": target, "responses": [answer], "doc_meta": meta}
        for place, target, answer, meta in zip(found.places, found.targets, found.answers, found.metas, strict=True)
    ]


def regroup(folder: Path, request: Request) -> None:
    """Set anatomy against lesions, from the metrics file in the folder or in its parsed/."""
    folder = folder if (folder / metrics_name(request)).exists() else folder / request.parsed_dirname
    outputs.save(
        folder / classes_name(request), groups.anatomy_against_lesions(outputs.load(folder / metrics_name(request)))
    )
