"""A leaderboard: set-ups that were scored on the same cases, the best first."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from scipy import special

from medbench.display import tables
from medbench.metrics.resampling import TAIL
from medbench.reporting.titles import benchmark_title

NAN = math.nan
OURS, BASELINE, PUBLISHED = "ours", "baseline", "published"


def mean(values: Sequence[float]) -> float:
    """Return the mean, which is undefined if any value is, so that a seed that broke is not averaged away."""
    return math.fsum(values) / len(values)


class Estimate(NamedTuple):
    """A mean over seeds. `low` and `high` are the means of the seeds' own 95% limits, over cases."""

    value: float
    low: float = NAN
    high: float = NAN
    sd: float = NAN
    seeds_low: float = NAN  # Student's 95% interval for the mean over seeds
    seeds_high: float = NAN

    @classmethod
    def over(cls, seeds: Sequence[Sequence[float]]) -> "Estimate":
        """Combine each seed's value and limits."""
        values, lows, highs = zip(*seeds, strict=True)
        value, count = mean(values), len(values)
        if count == 1:
            return cls(value, *lows, *highs)
        sd = math.sqrt(sum((each - value) ** 2 for each in values) / (count - 1))
        reach = float(special.stdtrit(count - 1, 1 - TAIL)) * sd / math.sqrt(count)
        return cls(value, mean(lows), mean(highs), sd, value - reach, value + reach)

    @property
    def with_spread(self) -> str:
        return tables.figure(self.value) + ("" if math.isnan(self.sd) else f" ± {self.sd:.3f}")

    @property
    def over_cases(self) -> str:
        return _span(self.low, self.high)

    @property
    def over_seeds(self) -> str:
        return _span(self.seeds_low, self.seeds_high)


def _span(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{low:.3f}{' to ' if low < 0 else '–'}{high:.3f}"


class Difference(NamedTuple):
    """One set-up's headline less another's, on the same cases. Without a test, `remark` says why."""

    value: float
    low: float = NAN
    high: float = NAN
    p: float = NAN
    p_holm: float = NAN
    remark: str = ""

    def __str__(self) -> str:
        return tables.difference(self.value, self.low, self.high) + (f" ({self.remark})" if self.remark else "")


class Source(NamedTuple):
    """The run behind a number."""

    run: str
    seed: int
    score: tables.Score
    time: str
    commit: str
    hardware: str
    versions: str
    notebook: Path | None


@dataclass
class Entry:
    """A row. `contestant` is what is ranked across boards: the encoder where there is one, or else the model."""

    kind: str
    model: str
    estimates: dict[str, Estimate]
    setup: str = ""
    details: str = ""  # the recipe, and whatever else tells it from the other rows
    framework: str = ""
    device: str = ""
    control: bool = False  # a run that should fail, and so has no place in a ranking
    contestant: tuple[str, str] = ("", "")  # with its recipe
    swept: dict[str, str] = field(default_factory=dict)  # the values that were chosen on validation
    rank: int | None = None
    differs_from: str = ""  # the framework and device on which the same set-up scores differently
    first_share: float = NAN  # of the resamples, in which it has the best score
    against_leader: Difference | None = None
    against_baseline: Difference | None = None
    sources: list[Source] = field(default_factory=list)

    @property
    def where(self) -> str:
        return f"{self.framework} on {self.device}" if self.kind == OURS else self.kind

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.model, self.details, self.where]))


@dataclass
class Board:
    """`entries` are ours, in order, then baselines, then published figures. The first metric is the headline."""

    benchmark: str
    dataset: str
    task: str
    setting: str
    split: str
    mark: str
    subject: str  # what `name` says, in proper names
    metrics: list[str]
    entries: list[Entry]
    facts: dict[str, str]  # about the data: origin, licence, checksum, cases, audit, skipped
    notes: list[str]
    published_as: str = ""
    published_apart: pd.DataFrame | None = None  # figures that are not one row per method
    variant: str = ""  # tells apart boards that would otherwise have one name
    lower_is_better: Collection[str] = ()

    @property
    def headline(self) -> str:
        return self.metrics[0]

    @property
    def ours(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == OURS]

    @property
    def swept(self) -> list[str]:
        return list(dict.fromkeys(name for entry in self.entries for name in entry.swept))

    @property
    def name(self) -> str:
        split = "" if self.split == "test" else f"on {self.split}"
        return ", ".join(filter(None, [self.dataset, self.task, self.setting, split, self.variant]))

    @property
    def title(self) -> str:
        return tables.titled(self.unmarked_title, self.mark)

    @cached_property
    def unmarked_title(self) -> str:
        return f"{benchmark_title(self.benchmark)}: {self.subject}"

    @property
    def label(self) -> str:
        """Its name in the CSV and in its figure's file name."""
        return tables.titled(self.name, self.mark)

    @cached_property
    def all_zero(self) -> bool:
        """Whether every score shows as 0.000, so that any order would rest on rounding or on BLEU's smoothing."""
        values = [entry.estimates[self.headline].value for entry in self.ours]
        return {round(value, 3) for value in values if not math.isnan(value)} == {0}

    @property
    def heading(self) -> str:
        return self.directed(self.headline, f" on {self.split}")

    def directed(self, metric: str, where: str = "") -> str:
        return f"{metric}{where} (lower is better)" if metric in self.lower_is_better else metric + where

    def badness(self, value: float) -> float:
        """Sort the headline's best value first, and an undefined one last."""
        return math.inf if math.isnan(value) else value if self.headline in self.lower_is_better else -value


def tidy(boards: Sequence[Board]) -> pd.DataFrame:
    """Return one row per board, entry and metric, with every digit. Differences stand in the headline's rows."""
    shared = ["benchmark", "dataset", "task", "setting", "split", "mark"]
    own = ["kind", "rank", "setup", "model", "framework", "device"]
    against = ["leader_difference", "leader_low", "leader_high", "p", "p_holm"]
    against += ["baseline_difference", "baseline_low", "baseline_high", "first_share"]
    swept = list(dict.fromkeys(name for board in boards for name in board.swept))
    rows, untested = [], Difference(NAN)
    for board in boards:
        for entry in board.entries:
            names = [*(getattr(board, name) for name in shared), board.label, *(getattr(entry, name) for name in own)]
            tests = (
                *(entry.against_leader or untested)[:5],
                *(entry.against_baseline or untested)[:3],
                entry.first_share,
            )
            values = [entry.swept.get(name, "") for name in swept]
            rows += [
                (
                    *names,
                    len(entry.sources),
                    metric,
                    *estimate,
                    *(tests if metric == board.headline else [NAN] * 9),
                    *values,
                )
                for metric, estimate in entry.estimates.items()
            ]
    table = pd.DataFrame(
        rows,
        columns=[
            *shared,
            "board",
            *own,
            "seeds",
            "metric",
            *Estimate._fields,
            *against,
            *(f"swept {name}" if name in own else name for name in swept),
        ],
    )
    return table.astype({"rank": "Int64"})
