"""From a caller's truth and predictions to a problem, whatever the task, with its patients and subgroups."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench.data.cases import MEASURING_TASKS
from medbench.data.classes import canonical
from medbench.errors import MedbenchError, unknown
from medbench.io.archive import Archive
from medbench.io.table import PATIENT_HEADERS, Table
from medbench.io.table_files import from_array
from medbench.io.text import read_text
from medbench.metrics.classification import TASKS as CLASSIFICATION_TASKS
from medbench.runs.store import MANIFEST
from medbench.scoring import classification, masks, measurements, objects, reports, retrieval
from medbench.scoring.joining import Ids, as_path, id_header, locate, open_table
from medbench.scoring.medmnist_csv import is_standard_file
from medbench.scoring.problem import Options, Problem
from medbench.scoring.stored import from_run

READERS: dict[str, Callable[[Any, Any, Options], Problem]] = {
    **dict.fromkeys(CLASSIFICATION_TASKS, classification.from_tables),
    "segmentation": masks.segmentation_problem,
    "localization": masks.localization_problem,
    "detection": objects.detection_problem,
    "ellipse": objects.ellipse_problem,
    "retrieval": retrieval.retrieval_problem,
    "report": reports.report_problem,
    **dict.fromkeys(MEASURING_TASKS, measurements.measurement_problem),
}
MOST_SUBGROUPS = 100
_NEEDS_TRUTH = ("segmentation", "localization", "detection", "ellipse")


def run_folder(pred: Any) -> Path | None:
    """Where `pred` is a `Run`, a run's folder or its predictions file."""
    path = as_path(getattr(pred, "folder", None) if hasattr(pred, "params") else pred)
    if path is not None and path.name == "predictions.npz":
        path = path.parent
    return path if path is not None and (path / MANIFEST).is_file() else None


def read_problem(truth: Any, pred: Any, options: Options) -> Problem:
    if isinstance(pred, Problem):
        return pred
    if options.task not in (None, *READERS):
        raise unknown("task", options.task, READERS)
    if folder := run_folder(pred):
        if truth is not None:
            raise MedbenchError(f"{folder} is a run, which holds its own labels. Leave the truth out.")
        return from_run(folder, options)
    path = as_path(pred)
    if options.task in MEASURING_TASKS or (
        options.task is None and measurements.sample_files_in(path) and truth is None
    ):
        return measurements.measurement_problem(truth, pred, options)
    if options.rules or options.label_tables:
        raise MedbenchError("rules and label_tables go with MedVision's sample files. Leave them out.")
    if path and truth is None and is_standard_file(path) and not _has_labels(path):
        return classification.from_standard_file(path, options)
    task, pred = (options.task, pred) if options.task else _infer_task(truth, pred, options)
    if truth is None and task in _NEEDS_TRUTH:
        raise MedbenchError(f"The task {task} needs the truth too. Give it with --truth.")
    return READERS[task](truth, pred, options)


def _has_labels(path: Path) -> bool:
    return "label" in read_text(path)[:2000].lower()


def _infer_task(truth: Any, pred: Any, options: Options) -> tuple[str, Any]:
    """The task that the inputs' form implies, and the predictions, opened if that took reading them."""
    for given in (truth, pred):
        path = as_path(given)
        if path is None:
            if isinstance(given, list) and given and isinstance(given[0], Mapping):
                return "detection", pred
        elif path.suffix.lower() == ".xml" or (path.is_dir() and any(path.glob("*.[xX][mM][lL]"))):
            return "detection", pred
        elif path.is_dir() or path.name.lower().endswith((".nii", ".nii.gz", ".png")):
            return "segmentation", pred
        elif path.suffix.lower() == ".json" and '"bbox"' in read_text(path):
            return "detection", pred
        elif path.suffix.lower() == ".npz" and set(Archive(path, "").names) & set(retrieval.ARRAYS):
            return "retrieval", pred
    sheet = open_table(pred, "pred", options, (*objects.GEOMETRY_HEADERS, *reports.REPORT_HEADERS))
    if sheet.find(["cx"]):
        return "ellipse", sheet
    if sheet.find(["xmin", "x1"]) or (sheet.find(["x"]) and sheet.find(["width", "w"])):
        return "detection", sheet
    if sheet.find(reports.REFERENCE_HEADERS[:2]) or (sheet.find(reports.REPORT_HEADERS) and not sheet.find(["score"])):
        return "report", sheet
    # The classification reader tells its four tasks apart.
    return "binary", sheet


def case_details(
    problem: Problem, options: Options, patients: Any, groups: Any, cases: Any
) -> tuple[np.ndarray, dict[str, np.ndarray], str]:
    """Each case's patient, its value in each subgroup column, and a note on what is resampled."""
    sheets = [
        *([] if cases is None else [_in_case_order(open_table(cases, "cases", options), problem, options)]),
        *problem.sheets,
    ]

    def column(spellings: tuple[str, ...], chosen: str | None) -> tuple[Table, str] | None:
        found = next(
            ((sheet, header) for sheet in sheets if (header := sheet.find(() if chosen else spellings, chosen))), None
        )
        if chosen and not found:
            raise unknown(
                "column", chosen, [header for sheet in sheets for header in sheet.columns] or ["none; give --cases"]
            )
        return found

    def given(values: Any, name: str) -> tuple[Table, str]:
        sheet = open_table(values, name, options) if isinstance(values, pd.Series) else from_array(values, name)
        return _in_case_order(sheet, problem, options), "0"

    source = column(PATIENT_HEADERS, options.patient_column) if patients is None else given(patients, "patients")
    owners = source[0].filled(source[1]) if source else np.arange(problem.scorer.cases)
    columns = {name: found for name in options.by if (found := column((), name))}
    columns |= {str(name): given(values, str(name)) for name, values in ({} if groups is None else groups).items()}
    unit = f"{len(set(owners))} patients" if source else f"{len(owners)} cases, as no patient ids were given"
    return owners, {name: _subgroups(name, *found) for name, found in columns.items()}, f"Intervals resample {unit}."


def _in_case_order(sheet: Table, problem: Problem, options: Options) -> Table:
    """By id where both have ids; a table may describe further cases. Otherwise in the order of the caller's truth."""
    header = id_header(sheet, options)
    if header and problem.ids is not None:
        wanted = Ids(problem.ids.tolist(), "The cases scored")
        return sheet.take(locate(wanted, Ids.of(sheet, header), "has no row", "Add one for every case."))
    if len(sheet) != problem.scorer.cases or (sheet.unit == "line" and problem.ids is not None):
        raise MedbenchError(
            f"{sheet.source} has {len(sheet)} rows for {problem.scorer.cases} cases. Give one row per case, "
            "and in a file an id column."
        )
    return sheet if problem.given_order is None else sheet.take(problem.given_order)


def _subgroups(name: str, sheet: Table, header: str) -> np.ndarray:
    cells = np.where(sheet.blanks(header), "missing", sheet.texts(header))
    spelling = {canonical(text): text for text in sorted(set(cells), reverse=True)}
    if len(spelling) > MOST_SUBGROUPS:
        raise MedbenchError(
            f"{name} has {len(spelling)} values; the limit is {MOST_SUBGROUPS}. Put them into bands first."
        )
    return np.array([spelling[canonical(text)] for text in cells], object)
