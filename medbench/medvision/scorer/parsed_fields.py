"""What parsing adds to each record, and to a results file, under the official keys."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from medbench.errors import MedbenchError
from medbench.medvision.scorer import diagonals, outputs, samples
from medbench.medvision.scorer.columns import Columns
from medbench.medvision.scorer.records import ANSWER_KEY, RAW_NMAE_KEY, RULES_KEY, Record
from medbench.medvision.scorer.remarks import TINY_TARGETS, warn
from medbench.medvision.scorer.request import PARSED, Request
from medbench.medvision.scorer.rewriting import KEEP, spelt
from medbench.medvision.scorer.samples import Scores
from medbench.medvision.scorer.tasks import CORRECTED, ERROR_OF_ONE, OFFICIAL
from medbench.metrics.measurements import OVERLAPS


def new_fields(records: list[Record], columns: Columns, request: Request) -> dict[str, list[Any]]:
    """Return a column of values for each key."""
    scores, success = columns.scores, columns.scores["success"].tolist()

    def flagged(name: str, values: np.ndarray, flags: list[bool]) -> list[Any]:
        return [{name: value, "success": flag} for value, flag in zip(spelt(values), flags, strict=True)]

    fields: dict[str, list[Any]] = {
        ANSWER_KEY: [[numbers] for numbers in columns.answers],
        "avgMAE": flagged("MAE", scores["MAE"], success),
        "SuccessRate": [{"success": flag} for flag in success],
    }
    if request.task.boxes:
        for name in OVERLAPS:
            fields["avgIoU" if name == "IoU" else name] = [{name: value} for value in scores[name].tolist()]
        fields["box_img_ratio"] = list(map(_box_share, records, spelt(scores["area"])))
    else:
        fields["avgMRE"] = flagged("MRE", scores["MRE"], success)
        fresh, keeps = flagged("NMAE", scores["nMAE"], (~np.isnan(scores["nMAE"])).tolist()), request.rules != CORRECTED
        fields["nMAE"] = [KEEP if keeps and record.nMAE else new for record, new in zip(records, fresh, strict=True)]
        if request.rules != OFFICIAL:
            own = (record.nMAE if record.rules == OFFICIAL else None for record in records)
            fields[RAW_NMAE_KEY] = [msgspec.Raw(json.dumps(each).encode()) if each else KEEP for each in own]
    if {request.rules, *(record.rules for record in records)} != {OFFICIAL}:
        fields[RULES_KEY] = [request.rules] * len(records)
    return fields


def _box_share(record: Record, target_area: Any) -> Any:
    """Return the true box's share of the image, from its sizes in pixels if the record has them.

    An image size that is read from the mask is stored in the record.
    """
    doc = record.doc
    try:
        if doc.image_size_2d is None and (header := diagonals.read_header(doc.mask_file)):
            doc.image_size_2d, whole = diagonals.in_plane_of(header.shape, doc.slice_dim), record.whole()
            record.source = whole | {"doc": whole["doc"] | {"image_size_2d": doc.image_size_2d}}
        if doc.bounding_boxes is None:
            return target_area
        (height, width), (rows, columns) = doc.bounding_boxes.dimensions[0], doc.image_size_2d
        return height * width / (rows * columns)
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return target_area


def file_figures(scores: Scores, request: Request, tally: Counter[str]) -> dict[str, Any]:
    """Return a file's entry in its results file."""
    if request.task.smallest_target is not None:
        tiny = scores["target"] < request.task.smallest_target
        tally[TINY_TARGETS] += int((tiny & scores["success"]).sum())
        scores = samples.chosen(scores, ~tiny) if request.rules == CORRECTED else scores

    def mean(values: np.ndarray) -> float:
        return sum(values.tolist()) / len(values) if len(values) else math.nan

    absent = np.empty(0)
    means = {f"avg{name},none": scores.get(name, absent) for name in ("MAE", "MRE", "IoU")}
    limits = {f"MRE<{tenths / 10}": tenths / 10 for tenths in range(1, 11)}
    if request.rules == CORRECTED:
        limits["MRE<1.0"] = ERROR_OF_ONE
    return {
        **{key: str(mean(values[~np.isnan(values)])) for key, values in means.items()},
        "SuccessRate,none": mean(scores["success"]),
        **{key: mean(scores["MRE"] < limit) if "MRE" in scores else "N/A" for key, limit in limits.items()},
    }


def results_file(raw: Path, members: dict[str, dict[str, Any]], rules: str) -> dict[str, Any]:
    """Return the raw results file with our figures. Several tasks may share one."""
    try:
        content = outputs.load(raw)
    except MedbenchError as error:
        warn(f"{error} Its copy in {PARSED}/ holds only the new figures.")
        content = {}
    entries = content["results"] = content["results"] if isinstance(content.get("results"), dict) else {}
    for name, figures in members.items():
        key = next(iter(entries), name) if len(members) == 1 and name not in entries else name
        entries[key] = (entries[key] if isinstance(entries.get(key), dict) else {"alias": name}) | figures
    return content | ({} if rules == OFFICIAL else {RULES_KEY: rules})
