"""Do 95% intervals cover a known truth, are they no wider than they need be, and are paired tests honest?

Each setting draws its patients from a large population, whose own score is the truth.
"""

from collections.abc import Callable

import numpy as np

from medbench.metrics.comparison import comparison_table
from medbench.metrics.intervals import bca_interval, interval
from medbench.metrics.resampling import Sample
from medbench.metrics.scorer import ALL, Scorer
from medbench.metrics.scores import RESAMPLES
from perf.populations import EASY, HARD, Population

TARGET = (
    "Per cent of simulations. Targets: coverage of 93 from 30 patients and of 90 at 20; in easy settings at 100 "
    "patients, at most 1.5 times the width of the plain BCa interval; under 7 false alarms."
)
PARTS = ("easy", "hard", "false alarms")
SIMULATIONS = 1000
SIZES = (20, 30, 50, 100)
PAIRED = ("auc", "acc", "dice", "dice, 5% missed", "auc, a class of 4%", "mre, skewed", "auc, 4 images each")


def measure(part: str) -> list[dict[str, object]]:
    if part == "false alarms":
        rows = [_false_alarms(name, (EASY | HARD)[name], size, 1) for name in PAIRED for size in (20, 100)]
        return [*rows, _false_alarms("auc, 3 seeds a side", EASY["auc"], 100, 3)]
    settings = EASY if part == "easy" else HARD
    return [coverage(name, make(), SIMULATIONS, easy=part == "easy") for name, make in settings.items()]


def coverage(name: str, population: Population, simulations: int, *, easy: bool) -> dict[str, object]:
    row: dict[str, object] = {"setting": name}
    met = True
    for size in SIZES:
        rng = np.random.default_rng([0, size])
        limits = np.array([_limits(population, *population.draw(rng, size), seed) for seed in range(simulations)])
        # A sample that lacks a class has no interval, or one for a mean over other classes than the truth's.
        limits = limits[~np.isnan(limits[:, 0])]
        covered = 100 * np.mean((limits[:, 0] <= population.truth) & (population.truth <= limits[:, 1]))
        row[f"of {size}"] = covered
        met = met and covered >= (93 if size >= 30 else 90) and (limits[:, 1] > limits[:, 0]).all()
    row["width"] = width = np.diff(limits[:, :2]).mean() / np.diff(limits[:, 2:]).mean()
    return row | {"met": bool(met and (width <= 1.5 or not easy))}


def _limits(population: Population, scorer: Scorer, patients: np.ndarray, seed: int) -> tuple[float, ...]:
    """Return our interval and the plain one, as `score_table` does for the overall row."""
    if any(note.startswith("Left out") for note in scorer.notes):
        return (np.nan,) * 4
    sample, key = Sample.of(patients, seed), (population.metric.name, ALL)
    figures = sample.observed(scorer)[key], sample.bootstrap(scorer, RESAMPLES)[key], sample.jackknife(scorer)[key]
    size = sample.size_of(scorer.basis(key))
    return *interval(*figures, size, population.metric.bounds), *bca_interval(*figures, size)


def _false_alarms(name: str, make: Callable[[], Population], size: int, seeds: int) -> dict[str, object]:
    """Equally good methods, which share half of each case's luck."""
    population, rng, p_values = make(), np.random.default_rng(1), []
    for simulation in range(2 * SIMULATIONS):
        scorers, patients = population.draw_several(rng, size, 2 * seeds)
        models = {"a": scorers[:seeds], "b": scorers[seeds:]}
        p_values.append(comparison_table(models, patients, seed=simulation, resamples=300)["p"][0])
    percent = 100 * np.mean(np.array(p_values) < 0.05)
    return {"setting": f"false alarms: {name}", f"of {size}": percent, "met": percent < 7}
