"""From a caller's truth and predictions to a problem, whatever the task."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from medbench.data.cases import MEASURING_TASKS
from medbench.errors import MedbenchError, ask, option, unknown
from medbench.io.archive import Archive
from medbench.io.masks import SUFFIXES
from medbench.io.table_files import read_npy
from medbench.io.text import read_text
from medbench.metrics.classification import TASKS as CLASSIFICATION_TASKS
from medbench.runs.store import MANIFEST
from medbench.scoring import classification, masks, measurements, objects, reports, retrieval
from medbench.scoring.joining import as_path, open_table
from medbench.scoring.medmnist_csv import is_standard_file
from medbench.scoring.problem import Options, Problem
from medbench.scoring.roles import without_wrappers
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
        return from_run(folder, options, truth)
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
        if task := _task_of_form(given):
            return task, pred
    if any(path.is_dir() for given in (truth, pred) if (path := as_path(given))):
        return "segmentation", pred
    if (path := as_path(pred)) and path.suffix.lower() == ".npy" and len(shape := read_npy(path).shape) > 2:
        cause = f"{path} is shaped {shape}, as masks and score maps are."
        raise ask(cause, option, "task", ["segmentation", "localization"])
    sheet = open_table(pred, "pred", options, objects.GEOMETRY_HEADERS)
    if task := objects.task_of(sheet):
        return task, sheet
    # The classification reader tells its four tasks apart.
    return "report" if reports.holds_reports(without_wrappers(sheet)) else "binary", sheet


def _task_of_form(given: Any) -> str | None:
    if (path := as_path(given)) is None:
        return "detection" if isinstance(given, list) and given and isinstance(given[0], Mapping) else None
    name = path.name.lower()
    if (path.is_dir() or name.endswith(".txt")) and objects.holds_yolo(path):
        return "detection"
    if path.is_dir():
        return "detection" if any(path.glob("*.[xX][mM][lL]")) else None
    if name.endswith(".xml") or (name.endswith(".json") and '"bbox"' in read_text(path)):
        return "detection"
    if name.endswith(".npz"):
        return "retrieval" if set(Archive(path, "").names) & set(retrieval.ARRAYS) else None
    return "segmentation" if name.endswith(tuple(SUFFIXES)) and not name.endswith(".npy") else None
