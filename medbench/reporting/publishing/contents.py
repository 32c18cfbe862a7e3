"""All that a report shows, and its tables as text for Markdown and LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import pandas as pd

from medbench.display import formats, tables
from medbench.reporting.publishing import rankings
from medbench.reporting.publishing.board import OURS, Board, Entry, tidy
from medbench.reporting.titles import benchmark_title

if TYPE_CHECKING:
    from medbench.display.canvas import Canvas
    from medbench.reporting.report import Report

MOST_METRICS = 5
_MOST_ROWS = 20  # of a leaderboard in the summary; its own files have them all
_NO_WIDER_THAN_THE_TEXT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
ALL_ZERO = "Every score rounds to 0.000, so the rows have no ranks."
HOW_TO_READ = (
    "A score is the mean over seeds, ± their standard deviation. Its 95% interval is a bootstrap over patients, "
    "averaged over the seeds.",
    "A difference from the leader is paired on the same cases, and counts both patients and seeds. The leader was "
    "chosen by these very scores, so p is corrected by Holm's method for every pair on its board. The intervals are "
    "not corrected.",
    '"First in" is the share of the resamples of patients in which a row has the best score on its board.',
    "Synthetic, reduced, partial and leaky runs have boards of their own, and never stand beside published figures.",
)


@dataclass(frozen=True)
class Section:
    """A table of text. `links` gives the notebook of a row, by its first cell."""

    anchor: str
    title: str
    table: pd.DataFrame
    note: str = ""
    bad_rows: int = 0  # how many rows, from the top, a reader must not miss
    links: dict[str, Path] = field(default_factory=dict)
    most_rows: int | None = 50  # in the summary


class Answer(NamedTuple):
    """One of the sentences that a report opens with. `anchor` is the section that has the evidence."""

    text: str
    anchor: str = ""
    bad: bool = False


class Comparison:
    """What a benchmark adds to a report. A subclass's properties are tables, which the report offers by their names."""

    figure_names: ClassVar[str] = ""  # a regular expression that every figure's name matches

    def __init__(self, report: "Report") -> None:
        self.report = report

    def sections(self) -> list[Section]:
        return []

    def figures(self) -> Iterator[tuple[str, str, "Canvas"]]:
        """Yield each figure's name, the section that it belongs to, and the figure."""
        return iter(())


@dataclass(frozen=True)
class Contents:
    answers: list[Answer]
    boards: list[Board]
    rankings: list[pd.DataFrame]
    sections: list[Section]
    citations: dict[str, str]  # of each benchmark that has a board
    bound: str = ""  # what a large report leaves out

    def boards_of(self, benchmark: str) -> list[Board]:
        return [board for board in self.boards if board.benchmark == benchmark]

    def rankings_of(self, benchmark: str) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield each ranking's title, and its table as text."""
        for table in (table for table in self.rankings if table["benchmark"].iloc[0] == benchmark):
            mark = table["mark"].iloc[0]
            headings = {
                rankings.column_of(board): f"{board.subject}: {board.heading}"
                for board in self.boards_of(benchmark)
                if board.mark == mark
            }
            figures = {headings[name]: table[name].map("{:.3f}".format, "ignore") for name in table.columns[5:]}
            places = {"mean rank": table["mean_rank"].map("{:.2f}".format, "ignore"), "boards": table["boards"]}
            shown = pd.DataFrame({"model": table["model"], **places, **figures}).fillna("").astype(str)
            yield tables.titled(f"{benchmark_title(benchmark)}: mean rank over shared boards", mark), shown

    def markdown(self) -> str:
        parts = [f"**{tables.escape(text)}**" if bad else tables.escape(text) for text, _, bad in self.answers]
        parts += [self._markdown_of(benchmark, _MOST_ROWS) for benchmark in self.citations]
        parts += [tables.bullets(self.notes) if self.boards else "No run has scores."]
        for section in self.sections:
            parts += [f"### {section.title}", tables.escape(section.note)]
            parts += _cut(section.table, section.most_rows)
        return "\n\n".join(filter(None, parts)) + "\n"

    @property
    def notes(self) -> list[str]:
        return [*HOW_TO_READ, *filter(None, [self.bound])]

    def leaderboard_files(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the text of each benchmark's leaderboards, in each format."""
        for name in self.citations:
            yield f"leaderboards/{name}.md", f"{self._markdown_of(name)}\n\n{tables.bullets(self.notes)}\n"
            yield f"leaderboards/{name}.csv", tables.csv(tidy(self.boards_of(name)))
            yield f"leaderboards/{name}.tex", self.latex_of(name)

    def _markdown_of(self, benchmark: str, most: int | None = None) -> str:
        parts = [f"### {tables.escape(benchmark_title(benchmark))}"]
        for title, table in self.rankings_of(benchmark):
            parts += [f"**{tables.escape(title)}**", *_cut(table, most), rankings.NOTE]
        for board in self.boards_of(benchmark):
            hidden = board.ours[most:] if most else []
            entries = board.entries[:most] + board.entries[len(board.ours) :] if hidden else board.entries
            table = _shown(board, entries, [entry.setup or entry.label for entry in entries])
            parts += [f"**{tables.escape(board.title)}**", tables.markdown(table), _more(len(hidden))]
            if board.all_zero:
                parts.append(ALL_ZERO)
            if board.published_as:
                parts.append(f"Published: {tables.escape(board.published_as)}.")
            if board.published_apart is not None:
                parts.append(tables.markdown(board.published_apart.fillna("")))
        return "\n\n".join(filter(None, parts))

    def latex_of(self, benchmark: str) -> str:
        boards = self.boards_of(benchmark)
        floats = [(f"{title}. {rankings.NOTE}", table) for title, table in self.rankings_of(benchmark) if boards[1:]]
        for board in boards:
            published = f" Published: {board.published_as}." if board.published_as else ""
            caption = f"{board.title}. Means ± standard deviations over seeds, and 95% intervals.{published}"
            floats.append((caption, _shown(board, board.entries, [entry.label for entry in board.entries])))
        lines = [r"% Needs \usepackage{graphicx}."]
        for caption, table in floats:
            lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{formats.latex_text(caption)}}}"]
            lines += [_NO_WIDER_THAN_THE_TEXT, formats.tabular(table) + "}", r"\end{table}"]
        return "\n".join(lines) + "\n"


def _shown(board: Board, entries: Sequence[Entry], names: Sequence[str]) -> pd.DataFrame:
    """Return the board as text, without the columns that no row fills."""

    def scores(metric: str) -> list[str]:
        return [entry.estimates[metric].with_spread if metric in entry.estimates else "" for entry in entries]

    headlines = [entry.estimates.get(board.headline) for entry in entries]
    columns = {
        "rank": [str(entry.rank or "") for entry in entries],
        "setup": names,
        **{f"chosen {name}": [entry.swept.get(name, "") for entry in entries] for name in board.swept},
        "seeds": [str(len(entry.sources)) if entry.kind == OURS else "" for entry in entries],
        board.heading: scores(board.headline),
        "95% interval": [each.over_cases if each else "" for each in headlines],
        "first in": [tables.share(entry.first_share) for entry in entries],
        "less the leader": [str(entry.against_leader or "") for entry in entries],
        "p (Holm)": [tables.p_value(each.p_holm) if (each := entry.against_leader) else "" for entry in entries],
        "less the baseline": [str(entry.against_baseline or "") for entry in entries],
        **{board.directed(metric): scores(metric) for metric in board.metrics[1:MOST_METRICS]},
    }
    return pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)})


def _cut(table: pd.DataFrame, most: int | None) -> list[str]:
    shown = table.iloc[:most]
    return [tables.markdown(shown), _more(len(table) - len(shown))]


def _more(count: int) -> str:
    return f"And {count:,} more, which index.html has." if count else ""
