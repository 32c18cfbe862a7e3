"""`medbench.score` and `medbench.compare`. docs/scoring.md describes their inputs and options."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from medbench.core.problem import Options, Problem
from medbench.data.columns import alike
from medbench.display.noted import NotedFrame
from medbench.errors import MedbenchError, listing
from medbench.metrics.comparison import comparison_table
from medbench.metrics.scorer import Metric
from medbench.metrics.scores import RESAMPLES, score_table
from medbench.scoring.case_details import case_details
from medbench.scoring.mask_runs import reader_beside_runs
from medbench.scoring.reading import read_problem
from medbench.tasks.readers.joining import Ids, pair

_FEWEST_RESAMPLES_TO_COMPARE = 50


def score(
    truth: Any,
    pred: Any,
    task: str | None = None,
    metrics: Sequence[str | Metric | Callable[[Any, Any], float]] | None = None,
    patients: Any = None,
    resamples: int = RESAMPLES,
    *,
    groups: Mapping[str, Any] | None = None,
    cases: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Score predictions, with 95% intervals.

    Args:
        truth: An array, a tensor, a DataFrame or a path. None if `pred` holds the truth too.
        pred: The predictions in one of those forms, or a run.
        task: By default, what the inputs imply.
        metrics: Their names, or your own as `f(truth, pred)`. By default, all that suit the task.
        patients: Each case's patient, if no table has them. Intervals resample patients.
        resamples: How many the intervals rest on. 0 gives no intervals.
        groups: For each name, each case's subgroup.
        cases: A table of ids, with columns of patients and subgroups.
        **options: How to read the inputs, such as `positive` or `classes`. docs/scoring.md lists them.

    Returns:
        One row for each metric and group. `attrs["read"]` says how each input was read, and `attrs["notes"]` what
        was left out.

    >>> score([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], metrics=["auc"])
    >>> score("truth.csv", "pred.csv", positive="malignant")
    """
    settings = Options.parse({"task": task, "metrics": metrics, "resamples": resamples, **options})
    problem = read_problem(truth, pred, settings)
    owners, subgroups, note, read = case_details(problem, settings, patients, groups, cases)
    split = problem.split or settings.split
    table = score_table(
        problem.scorer, owners, split=split, resamples=settings.resamples, seed=settings.seed, groups=subgroups
    )
    return NotedFrame.of(
        table, [*table.attrs["notes"], *([note] if settings.resamples else [])], [*problem.read, *read]
    )


def compare(
    truth: Any,
    models: Mapping[str, Any],
    task: str | None = None,
    metrics: Sequence[str | Metric | Callable[[Any, Any], float]] | None = None,
    patients: Any = None,
    resamples: int = RESAMPLES,
    *,
    groups: Mapping[str, Any] | None = None,
    cases: Any = None,
    all_pairs: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Test each model's paired difference from the first.

    Args:
        truth: As in `score`.
        models: For each name, predictions as `score` takes them, or a dict from seed numbers to such predictions.
        task: As in `score`.
        metrics: As in `score`.
        patients: As in `score`.
        resamples: How many the tests rest on; at least 50.
        groups: As in `score`.
        cases: As in `score`.
        all_pairs: Whether to compare every two models.
        **options: As in `score`.

    Returns:
        One row for each pair, metric and group, with the difference, its 95% interval and its p-values.

    >>> compare("truth.csv", {"old": "old.csv", "new": "new.csv"})
    """
    settings = Options.parse({"task": task, "metrics": metrics, "resamples": resamples, **options})
    if not isinstance(models, Mapping) or len(models) < 2:
        raise MedbenchError("A comparison needs at least two models, each under a name. Give another.")
    if settings.resamples < _FEWEST_RESAMPLES_TO_COMPARE:
        raise MedbenchError(f"A comparison needs at least {_FEWEST_RESAMPLES_TO_COMPARE} resamples. Ask for more.")
    given = {str(name): _seeds(model) for name, model in models.items()}
    sources = [pred for seeds in given.values() for pred in seeds]
    reader = reader_beside_runs(truth, sources, settings) or partial(read_problem, truth, options=settings)
    problems = {name: list(map(reader, seeds)) for name, seeds in given.items()}
    everything = [(name, problem) for name, seeds in problems.items() for problem in seeds]
    first_name, first = everything[0]
    for name, problem in everything[1:]:
        _check_paired(first, problem, first_name, name)
    details = [case_details(problem, settings, patients, groups, cases) for _, problem in everything]
    owners, subgroups, note, described = min(details, key=lambda each: len(set(each.patients)))
    if not alike(each.patients for each in details if len(set(each.patients)) < len(each.patients)):
        raise MedbenchError("The files disagree on which cases share a patient. Give the patients once, with --cases.")
    scorers = {name: [problem.scorer for problem in seeds] for name, seeds in problems.items()}
    table = comparison_table(
        scorers,
        owners,
        split=first.split or settings.split,
        resamples=settings.resamples,
        seed=settings.seed,
        groups=subgroups,
        all_pairs=all_pairs,
    )
    notes: dict[str, list[str]] = {}
    for name, problem in everything:
        for text in problem.scorer.notes:
            notes.setdefault(text, []).append(name)
    own = [
        text if set(names) == set(problems) else f"{', '.join(dict.fromkeys(names))}: {text}"
        for text, names in notes.items()
    ]
    counts = ", ".join(f"{name} {len(seeds)}" for name, seeds in problems.items())
    seeds = f"Seeds: {counts}. With one seed, a test speaks of that trained model, not of its method."
    read = _once([*(line for _, problem in everything for line in problem.read), *described])
    return NotedFrame.of(table, [*own, *table.attrs["notes"], note, seeds], read)


def _once(lines: list[str]) -> list[str]:
    """Join the lines of files that were read in the same way."""
    sources: dict[str, list[str]] = {}
    for line in dict.fromkeys(lines):
        source, _, how = line.partition(": ")
        sources.setdefault(how or line, []).append(source)
    return [f"{listing(names)}: {how}" if how not in names else how for how, names in sources.items()]


def _seeds(given: Any) -> list[Any]:
    by_seed = isinstance(given, Mapping) and given and all(isinstance(seed, int | np.integer) for seed in given)
    return list(given.values()) if by_seed else [given]


def _check_paired(first: Problem, other: Problem, first_name: str, name: str) -> None:
    if first.ids is not None and other.ids is not None:
        order, partner = pair(Ids(first.ids.tolist(), first_name), Ids(other.ids.tolist(), name))
        if (order != partner).any():
            raise MedbenchError(f"{first_name} and {name} hold the cases in different orders. Save them in one order.")
    if (first.scorer.cases, first.truth, first.split) != (other.scorer.cases, other.truth, other.split):
        raise MedbenchError(
            f"{first_name} and {name} were not scored on the same cases, labels and positive class, so they cannot be "
            "paired. Give one truth for both. For runs' reports with unlike vocabularies, ask for full_ metrics."
        )
