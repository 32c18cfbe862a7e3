"""From a caller's truth and predictions to a problem, whatever the task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from medbench.core.problem import SCORED_AS, Options, Problem
from medbench.core.registry import all_tasks, find_task
from medbench.core.task import Task
from medbench.errors import MedbenchError, ask, option, unknown
from medbench.io import yolo
from medbench.io.archive import Archive
from medbench.io.folders import files_in
from medbench.io.masks import SUFFIXES
from medbench.io.table_files import read_npy
from medbench.io.text import read_text
from medbench.metrics.plugins import with_plugins
from medbench.scoring.stored import from_run, run_folder
from medbench.targets import target_of
from medbench.tasks.readers import classification, reports, retrieval
from medbench.tasks.readers.joining import as_path, open_table, without_wrappers
from medbench.tasks.readers.shapes import geometry
from medbench.tasks.readers.standard_file import is_standard_file


def read_problem(truth: Any, pred: Any, options: Options) -> Problem:
    if isinstance(pred, Problem):
        return pred
    task = None if options.task is None else _task_named(options.task)
    if folder := run_folder(pred):
        return from_run(folder, options, truth)
    problem = _from_files(truth, pred, task, options)
    return replace(problem, scorer=with_plugins(problem.scorer, options.metrics))


def _from_files(truth: Any, pred: Any, task: Task | None, options: Options) -> Problem:
    path = as_path(pred)
    if path and task is None and truth is None:
        task = next((each for each in all_tasks() if each.recognises(path)), None)
    if (options.rules or options.label_tables) and not (task and task.has_rules):
        raise MedbenchError("rules and label_tables go with MedVision's sample files. Leave them out.")
    if path and truth is None and is_standard_file(path) and "label" not in read_text(path)[:2000].lower():
        return classification.from_standard_file(path, options)
    if task is None:
        name, pred = _infer_task(truth, pred, options)
        task = _task_named(name)
    if truth is None and target_of(task.name).regions:
        raise MedbenchError(f"The task {options.task or name} needs the truth too. Give it with --truth.")
    problem = task.read_predictions(truth, pred, options)
    problem.scorer.declaring(task.metrics)
    return problem


def _task_named(name: str) -> Task:
    if task := find_task(next((own for own, shown in SCORED_AS.items() if shown == name), name)):
        return task
    raise unknown("task", name, dict.fromkeys(SCORED_AS.get(task.name, task.name) for task in all_tasks()))


def _infer_task(truth: Any, pred: Any, options: Options) -> tuple[str, Any]:
    """Return the task that the inputs' form implies, and the predictions, opened if that took reading them."""
    for given in (truth, pred):
        if task := _task_of_form(given):
            return task, pred
    if any(path.is_dir() for given in (truth, pred) if (path := as_path(given))):
        return "segmentation", pred
    if (path := as_path(pred)) and path.suffix.lower() == ".npy" and len(shape := read_npy(path).shape) > 2:
        cause = f"{path} is shaped {shape}, as masks and score maps are."
        raise ask(cause, option, "task", ["segmentation", "localization"])
    table = open_table(pred, "pred", options, geometry.HEADERS)
    if task := geometry.task_of(table):
        return task, table
    # The classification reader tells its four tasks apart.
    return "report" if reports.holds_reports(without_wrappers(table)) else "binary", table


def _task_of_form(given: Any) -> str | None:
    if (path := as_path(given)) is None:
        return "detection" if isinstance(given, list) and given and isinstance(given[0], Mapping) else None
    name = path.name.lower()
    if files_in(path, ".xml") or name.endswith(".xml") or yolo.begin_with_boxes(yolo.labels_of(path)):
        return "detection"
    if path.is_dir():
        return None
    if name.endswith(".json") and '"bbox"' in read_text(path):
        return "detection"
    if name.endswith(".npz"):
        return "retrieval" if set(Archive(path, "").names) & set(retrieval.ARRAYS) else None
    return "segmentation" if name.endswith(SUFFIXES) and not name.endswith(".npy") else None
