"""A stored run as a scoring problem."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from medbench.core import stages, store
from medbench.core.problem import Options, Problem
from medbench.core.registry import find_benchmark, get_task
from medbench.core.run import Run
from medbench.core.scoring import run_metrics
from medbench.data.classes import positive_class
from medbench.data.predictions import Predictions
from medbench.errors import MedbenchError, option
from medbench.metrics.plugins import with_plugins
from medbench.metrics.scorer import Metric
from medbench.reporting.gathering import gather, setups_of
from medbench.reporting.pooling import with_folds_pooled
from medbench.targets import target_of
from medbench.tasks.readers.joining import as_path


def run_folder(pred: Any) -> Path | None:
    """Return the run's folder, if `pred` is a `Run`, its folder or its predictions file. A `Run` is carried out.

    The runs of a cross-validation stand for their pooled predictions.
    """
    if isinstance(pred, list) and pred and all(isinstance(each, Run) for each in pred):
        setups, missing = with_folds_pooled(setups_of(gather(pred)[0]))
        if len(setups) != 1 or len(setups[0].runs) != 1 or missing:
            cause = missing[0].cause if missing else "A list of runs must be the folds of one cross-validation."
            raise MedbenchError(f"{cause} Give seeds as a dict, such as dict(enumerate(run.over_seeds(3))).")
        return setups[0].runs[0].folder
    if isinstance(pred, Run):
        stages.infer(pred)
    path = as_path(getattr(pred, "folder", None) if hasattr(pred, "params") else pred)
    if path is not None and path.name == store.PREDICTIONS:
        path = path.parent
    return path if path is not None and (path / store.MANIFEST).is_file() else None


def from_run(folder: Path, options: Options, truth: Any = None) -> Problem:
    if truth is not None:
        raise MedbenchError(f"{folder} is a run, which holds its own labels. Leave the truth out.")
    if not store.finished(folder, "inference"):
        raise MedbenchError(f"{folder} is not a finished run, or its files were altered. Run it again.")
    predictions = Predictions.load(folder / store.PREDICTIONS)
    if options.rules or options.label_tables:
        raise MedbenchError(f"{folder} is a run, which is scored by its own rules and labels. Leave those options out.")
    manifest, task = store.read_manifest(folder), get_task(predictions.task)
    benchmark = find_benchmark(manifest["benchmark"])
    if benchmark and options.split in predictions.splits:
        usual = run_metrics(benchmark, predictions, options.split)
        plugins: dict[str | Metric, Metric] = {each.name: each for each in usual if isinstance(each, Metric)}
        if options.metrics or plugins or target_of(task.name).regions:
            wanted = tuple(plugins.get(each, each) for each in options.metrics or usual)
            options = options.model_copy(update={"metrics": wanted})
    own = manifest["dataset"]["origin"] == "user" and "positive" not in manifest["dataset"]
    if own and target_of(task.name).binary and len(predictions.classes) == 2:
        # A run that does not state its positive class has its classes in alphabetical order.
        positive = predictions.classes[positive_class(predictions.classes, options.positive, option)]
        options = options.model_copy(update={"positive": positive})
    problem = task.read_stored(predictions, str(folder), options)
    problem = replace(problem, scorer=with_plugins(problem.scorer.declaring(task.metrics), options.metrics))
    if not problem.read:
        problem.read.append(f"{folder}: {options.split} cases; {predictions.task}, against the run's own truth.")
    problem.scorer.notes[:0] = task.cautions(predictions)
    if marks := store.mark_of(manifest):
        problem.scorer.notes.insert(0, f"{marks.upper()}: these scores do not stand for the benchmark.")
    return problem
