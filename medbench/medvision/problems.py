"""MedVision sample files as a scoring problem, whose intervals resample image volumes."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from medbench import files
from medbench.core.problem import Options, Problem
from medbench.errors import MedbenchError
from medbench.io.table_files import from_columns
from medbench.medvision.scorer import summaries
from medbench.medvision.scorer.columns import Columns
from medbench.medvision.scorer.gathering import Gathered, gather
from medbench.medvision.scorer.request import PARSED, Request
from medbench.medvision.scorer.scorer import METRICS, Measurements, sample_id
from medbench.medvision.scorer.tasks import CORRECTED, TASKS, SampleFile, is_sample_file, sample_files
from medbench.tasks.readers.joining import as_path


def sample_files_in(path: Path | None) -> list[SampleFile]:
    """Return the file itself, or a model folder's raw files, or else its parsed ones."""
    if path is None or not path.is_dir():
        return [SampleFile.at(path)] if path and is_sample_file(path) else []
    return sample_files(path) or (sample_files(path / PARSED) if (path / PARSED).is_dir() else [])


def measurement_problem(truth: Any, pred: Any, options: Options) -> Problem:
    if not (sources := sample_files_in(as_path(pred))):
        raise MedbenchError(f"The task {options.task} takes a STAMP_samples_TASK.jsonl file, or a folder of them.")
    if truth is not None:
        raise MedbenchError(f"{pred} holds its own targets. Leave the truth out.")
    named = {file.task.name for file in sources if file.task} if options.task is None else {options.task}
    if len(named) != 1:
        raise MedbenchError(f"The names of the files in {pred} do not show one task. Give it: {', '.join(TASKS)}.")
    tables = tuple(map(Path, options.label_tables))
    request = Request(TASKS[named.pop()], rules=options.rules or CORRECTED, resps_key=None, label_tables=tables)
    found = gather(sources, request)
    return problem_of(found, found.columns, request, options, str(pred))


def sample_ids(columns: Columns) -> list[str]:
    """A doc_id that is missing or repeated is told apart by its position."""
    seen, ids = Counter[str](), []
    for place, doc_id in zip(columns.places, columns.doc_ids, strict=True):
        seen[name := sample_id(place.task_name, doc_id)] += 1
        ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return ids


def problem_of(found: Gathered, columns: Columns, request: Request, options: Options, source: str) -> Problem:
    """`columns` are those of `found` that are to be scored."""
    if not columns:
        raise MedbenchError(" ".join([f"{source} has no samples to score.", *found.notes(request.rules)]))
    ids = np.array(sample_ids(columns), object)
    order = np.argsort(ids).tolist()
    columns, ids = columns.at(order), ids[order]
    members = [place.group for place in columns.places]
    scorer = Measurements(columns, members, request.task, request.rules, options.choose(METRICS[request.task.name]))
    summaries.figures_by_group(found, request)
    scorer.notes.append(f"Under the {request.rules} rules. A patient here is an image volume.")
    scorer.notes += found.notes(request.rules)
    volumes = np.array([place.volume or each for place, each in zip(columns.places, ids, strict=True)], object)
    table = from_columns({"id": ids, "patient": volumes}, source)
    return Problem(scorer, ids, [table], files.fingerprint(list(map(str, columns.targets))))
