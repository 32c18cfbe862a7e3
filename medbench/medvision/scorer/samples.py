"""Scoring each sample: the step that parsing, summaries and intervals share."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, compress, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from medbench.medvision.scorer import answers, diagonals
from medbench.medvision.scorer.diagonals import Meta
from medbench.medvision.scorer.records import Record, fault_in, response_in
from medbench.medvision.scorer.remarks import AMBIGUOUS_ANSWERS, NO_IMAGE, STALE_NMAE
from medbench.medvision.scorer.tasks import CORRECTED, BadInput, SampleFile, TaskType
from medbench.metrics import measurements

Scores = dict[str, np.ndarray]  # "success", "target" (its first number), "MAE", and "MRE" and "nMAE" or the overlaps
_decode_rows = msgspec.json.Decoder(list[list[float]]).decode
_STALE = 0.01  # the records' pixel sizes are rounded to half precision


def units_of(records: Sequence[Record], task: TaskType) -> list[str]:
    if not task.landmarks:
        return [answers.FRACTION if task.boxes else answers.MILLIMETRES] * len(records)
    profiles = (record.doc.biometric_profile for record in records)
    return [answers.DEGREES if each and each.metric_type == "angle" else answers.MILLIMETRES for each in profiles]


def read_answers(records: Sequence[Record], task: TaskType, rules: str) -> list[answers.Reading]:
    texts = map(response_in, map(attrgetter("resps"), records))
    return list(map(answers.read_answer, texts, repeat(task.count), units_of(records, task), repeat(rules)))


def targets_of(texts: Sequence[Any], task: TaskType, blame: Callable[[int, str], BadInput] | None = None) -> np.ndarray:
    """Return (samples, numbers) from Python literals, which are not evaluated. A null gives NaN.

    `blame` makes the error for a position.
    """
    with suppress(TypeError, ValueError, msgspec.DecodeError):
        quick = _decode_rows("[[" + "],[".join(texts) + "]]" if task.count == 1 else "[" + ",".join(texts) + "]")
        if len(quick) == len(texts) and set(map(len, quick)) == {task.count}:
            return np.fromiter(chain.from_iterable(quick), float).reshape(-1, task.count)
    rows = []
    for at, text in enumerate(texts):
        row = _floats(str(text).strip().strip("[]()").rstrip(", "), task.count)
        if text is None:
            row = [math.nan] * task.count
        elif row is None or not all(map(math.isfinite, row)):
            problem = f"the target is {text!r:.80}, where {task.name} needs {task.count} finite number(s)"
            raise blame(at, problem) if blame else BadInput(f"In sample {at}, {problem}.")
        rows.append(row)
    return np.array(rows, float).reshape(len(texts), task.count)


def score_texts(
    extracted: Sequence[Any], true: np.ndarray, task: TaskType, lengths: np.ndarray | None = None
) -> Scores:
    """`lengths` marks the samples that must not be negative, and asks for the corrected rules' check of range."""
    success = np.array([text != "" for text in extracted], bool)
    given = list(compress(extracted, success.tolist()))
    if (values := _all_at_once(given, task.count)) is None:
        rows = [_floats(text, task.count) for text in given]
        success[success] = [row is not None for row in rows]
        values = np.array(list(filter(None, rows)), float).reshape(-1, task.count)
    predicted = np.full(true.shape, np.nan, np.float32)
    with np.errstate(over="ignore"):
        predicted[success] = values
    success &= ~np.isnan(true[:, 0])
    if lengths is not None:
        success &= np.isfinite(predicted).all(axis=1) & ~(lengths & (predicted < 0).any(axis=1))
        predicted[~success] = np.nan
    scores = {"success": success, "target": true[:, 0], "MAE": measurements.absolute_error(predicted, true)}
    if task.boxes:
        return scores | measurements.overlaps(predicted, true)
    return scores | {"MRE": measurements.relative_error(predicted, true)}


def score_records(
    records: Sequence[Record],
    extracted: Sequence[Any],
    targets: Sequence[Any],
    file: SampleFile,
    task: TaskType,
    rules: str,
) -> tuple[Scores, list[Meta]]:
    """Return the scores and, for AD and TL, each record's meta."""
    true = targets_of(targets, task, lambda at, problem: fault_in(file.path, records[at], problem))
    lengths = np.array(units_of(records, task), str) == answers.MILLIMETRES if rules == CORRECTED else None
    scores = score_texts(extracted, true, task, lengths)
    if task.boxes:
        return scores | {"area": np.abs((true[:, 2] - true[:, 0]) * (true[:, 3] - true[:, 1]))}, []
    metas, errors = [diagonals.meta_of(record, file, task) for record in records], scores["MAE"].tolist()
    sizes = (record.doc.pixel_size for record in records)
    right = np.array(list(map(diagonals.corrected_nmae, metas, errors, sizes)), float)
    used = right if rules == CORRECTED else official_nmaes(metas, errors)
    for meta, record, value in zip(metas, records, used.tolist(), strict=True):
        if rules == CORRECTED or (record.rules != rules and not record.nMAE):  # as parsing under these rules leaves it
            meta["nmae_precomputed"] = {"NMAE": value, "success": not math.isnan(value)}
    stale = np.isfinite(used + right) & ~np.isclose(used, right, _STALE, 1e-6)
    return scores | {"nMAE": used, NO_IMAGE: np.isnan(used) & np.isfinite(right), STALE_NMAE: stale}, metas


def tally_of(remarks: list[str], scores: Scores) -> Counter[str]:
    """Count how many of these samples a known fault bears on."""
    tally = Counter({AMBIGUOUS_ANSWERS: sum(map(remarks.count, answers.DOUBTS))})
    return tally + Counter({clause: int(scores[clause].sum()) for clause in (NO_IMAGE, STALE_NMAE) if clause in scores})


def official_nmaes(metas: Sequence[Meta | None], errors: Sequence[float]) -> np.ndarray:
    found = map(diagonals.official_nmae, metas, errors)
    return np.array([each["NMAE"] if each["success"] else math.nan for each in found], float)


def joined(parts: Sequence[Scores], task: TaskType) -> Scores:
    parts = parts or [score_records([], [], [], SampleFile(Path(), "", ""), task, CORRECTED)[0]]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def chosen(scores: Scores, rows: np.ndarray) -> Scores:
    return {name: column[rows] for name, column in scores.items()}


def _all_at_once(texts: Sequence[Any], count: int) -> np.ndarray | None:
    """Read the texts quickly if each is `count` numbers with commas between, and otherwise return None."""
    with suppress(TypeError, ValueError):
        if set(map(str.count, texts, repeat(","))) == {count - 1}:
            return np.fromiter(map(float, ",".join(texts).split(",")), float).reshape(-1, count)
    return None


def _floats(text: Any, count: int) -> list[float] | None:
    try:
        parts = text.split(",")
        return [*map(float, parts)] if len(parts) == count else None
    except (AttributeError, ValueError):
        return None
