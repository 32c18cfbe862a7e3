"""A report on stored runs: scores, leaderboards, frameworks side by side, and what is missing."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path

import pandas as pd

from medbench.core.registry import all_benchmarks, find_benchmark
from medbench.core.run import Run
from medbench.core.store import FAILED
from medbench.display import tables
from medbench.errors import MedbenchError
from medbench.reporting import answers, boards, reproduction, sections, speed
from medbench.reporting.gathering import (
    Manifest,
    Missing,
    Setup,
    StoredRun,
    gather,
    setups_of,
    tidy_scores,
)
from medbench.reporting.paired import BUDGET_BYTES, NOT_TESTED, Contrast, paired_tests
from medbench.reporting.pairs import pair_table, twins
from medbench.reporting.pooling import with_folds_pooled
from medbench.reporting.publishing import board, ownership, rankings
from medbench.reporting.publishing.board import Board, Estimate
from medbench.reporting.publishing.contents import Answer, Comparison, Contents, Section
from medbench.reporting.sweeps import Sweep, sweep_table, sweeps_of

MOST_RUNS_IN_FULL = 200


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` returns. Each of its tables is worked out when it is first asked for."""

    runs: list[StoredRun]
    cells_missing: list[Missing] = field(default_factory=list)
    in_full: bool = True  # or else paired tests and figures are bounded
    reference: Path | None = None

    @cached_property
    def _every_setup(self) -> list[Setup]:
        return setups_of(self.runs)

    @cached_property
    def _sweeps(self) -> list[Sweep]:
        return sweeps_of(self._every_setup)

    @cached_property
    def _passed_over(self) -> set[Setup]:
        return {setup for sweep in self._sweeps for setup in sweep.candidates if setup is not sweep.chosen}

    @cached_property
    def _pooled(self) -> tuple[list[Setup], list[Missing]]:
        return with_folds_pooled([setup for setup in self._every_setup if setup not in self._passed_over])

    @property
    def _setups(self) -> list[Setup]:
        """The rows of its tables: one of each sweep, and one for each cross-validation."""
        return self._pooled[0]

    @property
    def sweeps(self) -> pd.DataFrame:
        """A table of every setting of each sweep, with its validation score and whether it was chosen."""
        return sweep_table(self._sweeps)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A table of every run's scores. Runs that share a `setup` differ in seed alone.

        `chosen` is false for the settings that a sweep passed over, and each swept parameter has a column.
        """
        scores, passed_over = tidy_scores(self._every_setup), {setup.name for setup in self._passed_over}
        swept = pd.DataFrame.from_dict({setup.name: setup.swept for setup in self._every_setup if setup.swept}, "index")
        swept = swept.rename(columns={name: f"swept {name}" for name in swept if name in scores})
        return scores.assign(chosen=~scores["setup"].isin(passed_over)).join(swept, on="setup")

    @property
    def missing(self) -> pd.DataFrame:
        """A table of the cells that failed or were not run, each with its cause."""
        return sections.missing(self._missing).table

    @property
    def _missing(self) -> list[Missing]:
        return [*self.cells_missing, *self._pooled[1]]

    @property
    def failures(self) -> int:
        return sum(cell.status == FAILED for cell in self.cells_missing)

    @cached_property
    def _untested_boards(self) -> list[Board]:
        return boards.boards_of(self._setups)

    @cached_property
    def _twins(self) -> list[Contrast]:
        return twins(self._setups)

    @cached_property
    def _tested(self) -> tuple[list[Board], pd.DataFrame, str]:
        """The boards with their tests, the frameworks' pairs, and a note if the budget ran out."""
        by_name, pairs = {setup.name: setup for setup in self._setups}, self._twins
        contrasts = [boards.against_leader(each, by_name) for each in self._untested_boards]
        queues: dict[str, list[Contrast]] = {}
        for pair in pairs:
            queues.setdefault(pair.first.manifest["dataset"]["key"], []).append(pair)
        tests = paired_tests([*contrasts, *queues.values()], math.inf if self.in_full else BUDGET_BYTES)
        for each, own in zip(self._untested_boards, contrasts, strict=True):
            boards.enter_tests(each, [tests[contrast] for contrast in own])
        table = pair_table(pairs, tests)
        boards.mark_differing(self._untested_boards, compress(pairs, ~table["agree"].fillna(True)))
        left = sum(test.remark == NOT_TESTED for test in tests.values())
        bound = (
            f"To keep a report of over {MOST_RUNS_IN_FULL} runs quick, {left:,} of its {len(tests):,} paired tests "
            "were left out, lower and costlier rows first. report(folder, in_full=True) makes them all."
        )
        return self._untested_boards, table, bound if left else ""

    @property
    def leaderboards(self) -> pd.DataFrame:
        """A table of each board, set-up and metric, with the mean over seeds, its intervals and paired differences."""
        return board.tidy(self._tested[0])

    @cached_property
    def _rankings(self) -> list[pd.DataFrame]:
        return rankings.rankings(self._untested_boards)

    @property
    def rankings(self) -> pd.DataFrame:
        """A table of each model's or encoder's mean rank over a benchmark's shared boards, with its score on each."""
        return pd.concat(self._rankings or [pd.DataFrame(columns=rankings.COLUMNS)], ignore_index=True)

    @property
    def pairs(self) -> pd.DataFrame:
        """A table of set-ups that differ in framework or device, with their paired difference and ratio of speeds."""
        return self._tested[1]

    @cached_property
    def reproduction(self) -> pd.DataFrame:
        """A table of each run that the reference results have too, and whether its score came out the same."""
        return reproduction.reproduction(self._every_setup, self.reference)

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        return [benchmark.comparison(self) for benchmark in all_benchmarks() if benchmark.comparison]

    def __getattr__(self, name: str) -> pd.DataFrame:
        """Return a table that a benchmark adds, such as BenchMD's `transfers`."""
        for comparison in () if name.startswith("_") or name in vars(Report) else self._comparisons:
            if hasattr(type(comparison), name):
                return getattr(comparison, name)
        return object.__getattribute__(self, name)

    @property
    def timings(self) -> pd.DataFrame:
        """A table with one row for each timed run and batch size."""
        rows = [
            {"setup": setup.name, "seed": run.seed, **row, "conditions": speed.circumstances(run.timing)}
            for setup in self._every_setup
            for run in setup.runs
            for row in run.timing.get("rows", ())
        ]
        return pd.DataFrame(rows).dropna(axis=1, how="all")

    def table(self) -> pd.DataFrame:
        """Return one row for each set-up, with the mean ± standard deviation over seeds of each test metric.

        A split other than the test split gives only its headline metric.
        """
        rows = []
        for setup in (setup for setup in self._setups if setup.runs[0].scores):
            row = {"setup": setup.name, "data": setup.manifest["data"], "seeds": len(setup.runs), **setup.swept}
            row["split"] = ", ".join(setup.runs[0].held_out)
            for split, scores in setup.runs[0].held_out.items():
                for metric in list(scores)[: None if split == "test" else 1]:
                    seeds = [found[3:6] for run in setup.runs if (found := run.held_out.get(split, {}).get(metric))]
                    row[metric if split == "test" else f"{metric} on {split}"] = Estimate.over(seeds).with_spread
            skipped = setup.manifest["stages"]["scoring"].get("skipped", {})
            if lost := [f"{skipped[unit]} {unit}" for unit in ("cases", "boxes") if skipped.get(unit)]:
                row["skipped"] = ", ".join(lost)
            rows.append(row)
        return pd.DataFrame(rows).fillna("")

    @cached_property
    def contents(self) -> Contents:
        tested, pairs, bound = self._tested
        parity, (reproduced, verdict) = sections.parity(self._every_setup), self._reproduced()
        agree = answers.frameworks_agree(pairs, self._twins, parity.bad_rows)
        others = [
            *(section for comparison in self._comparisons for section in comparison.sections()),
            sections.sweeps(self.sweeps),
            sections.frameworks(pairs),
            parity,
            sections.timings(self.timings),
            sections.data(tested),
            reproduced,
            sections.missing(self._missing),
        ]
        citations = {run.manifest["benchmark"]: _citation(run.manifest) for run in self.runs}
        opening = [answers.what_ran(self.runs, self._missing), agree, verdict]
        return Contents(opening, tested, self._rankings, [each for each in others if len(each.table)], citations, bound)

    def _reproduced(self) -> tuple[Section, Answer]:
        table = pd.DataFrame(columns=reproduction.COLUMNS)
        if self.reference is None:
            answer = Answer("These are the reference results, against which other reports are checked.")
        elif not self.reference.is_dir():
            answer = Answer("The reference results were not checked, since only a checkout has them.")
        else:
            try:
                table = self.reproduction
                answer = answers.reproduced(table, self._every_setup)
            except MedbenchError as error:  # a damaged reference must not cost a grid its report
                answer = Answer(f"The reference results were not checked: {error}", bad=True)
        return sections.reproduced(table), answer

    @property
    def answers(self) -> list[str]:
        """Three sentences: what ran, whether the frameworks agree, and whether the reference was reproduced."""
        return [answer.text for answer in self.contents.answers]

    def markdown(self) -> str:
        """Return the report's tables as Markdown, as its summary.md has them."""
        return self.contents.markdown()

    __repr__ = _repr_markdown_ = markdown

    def latex(self) -> str:
        """Return the leaderboards as LaTeX tables, for a manuscript."""
        return "\n".join(map(self.contents.latex_of, self.contents.citations))

    def save(
        self, folder: str | os.PathLike[str], *, title: str = "", links: dict[str, str] | None = None, plot: bool = True
    ) -> None:
        """Write the report as index.html, with its tables and figures beside it.

        Nothing is written if one of their names belongs to a file that medbench did not write.

        Args:
            folder: Where to write it. An earlier report there is replaced.
            title: The page's heading. The default is the folder's name.
            links: Addresses for the head of the page, by their text.
            plot: Whether to draw each leaderboard.

        >>> report("runs").save("reports/mine")
        """
        # Jinja is imported only when a report is saved.
        from medbench.reporting.publishing import figures, notebooks, page

        target, most = Path(folder).absolute(), None if self.in_full else figures.MOST_BOARDS
        ownership.ReportFolder(target).check_free(ownership.OUTPUTS)  # before the slow work
        added = (figure for comparison in self._comparisons for figure in comparison.figures())
        drawn = figures.draw_all(self.contents.boards, self.pairs, added, most if plot else 0)
        earlier = ownership.ReportFolder(target)
        executed = [cell.notebook for cell in self.cells_missing if cell.notebook]
        executed += [run.notebook for run in self.runs if run.notebook]
        pages, converted = notebooks.as_pages(executed[: None if self.in_full else notebooks.MOST], earlier)
        html = page.render(self.contents, drawn, pages, target, title or target.name, links or {})
        texts = dict(self.contents.leaderboard_files())
        texts |= {ownership.PAGE: html, ownership.SCORES: tables.csv(self.scores), ownership.SUMMARY: self.markdown()}
        images = {name: content for figure in drawn for name, content in figure.files.items()}
        earlier.write(
            images | converted | {name: text.encode() for name, text in texts.items()}, outdated=earlier.listed
        )


def _citation(manifest: Manifest) -> str:
    benchmark = find_benchmark(manifest["benchmark"])
    return benchmark.citation if benchmark else str(manifest.get("citation", manifest["benchmark"]))


def report(source: str | os.PathLike[str] | Iterable[Run], *, in_full: bool = False) -> Report:
    """Gather stored runs into a report, with scores, leaderboards and paired tests.

    Args:
        source: A grid's report folder, any folder with runs below it, or runs, which are trained and scored if need be.
        in_full: Make every paired test and figure. Otherwise these are bounded beyond 200 runs.

    Returns:
        A report, whose attributes are tables such as `scores` and `leaderboards`. Its `save` writes a web page.

    >>> report("runs").leaderboards
    >>> report(run.over_seeds(3)).save("reports/mine")
    """
    runs, missing = gather(source)
    return Report(runs, missing, in_full or len(runs) <= MOST_RUNS_IN_FULL, reproduction.REFERENCE)
