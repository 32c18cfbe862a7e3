"""index.html: one static file, in which all text is escaped."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from medbench.display import tables
from medbench.reporting.publishing import rankings
from medbench.reporting.publishing.board import Board, Estimate
from medbench.reporting.publishing.contents import ALL_ZERO, MOST_METRICS, Contents
from medbench.reporting.publishing.figures import MOST_BOARDS, Drawn
from medbench.reporting.titles import benchmark_title

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
TEMPLATES.filters |= {"figure": tables.figure, "p_value": tables.p_value, "share": tables.share}
TEMPLATES.tests["number"] = lambda value: value is not None and not math.isnan(value)


def render(
    contents: Contents,
    figures: Sequence[Drawn],
    pages: Mapping[Path, str],
    folder: Path,
    title: str,
    links: dict[str, str],
) -> str:
    """`pages` gives the HTML file of each notebook that has one."""

    def link(path: Path) -> str:
        # Relative, so that the folder can be moved or served. Quoting keeps a name from acting as a scheme.
        return quote(os.fsencode(pages.get(path) or Path(os.path.relpath(path, folder)).as_posix()))

    ours = [entry for board in contents.boards for entry in board.ours]
    sources = {source.run: source for entry in ours for source in entry.sources}
    machines = dict.fromkeys((source.hardware, source.versions) for source in sources.values())
    return TEMPLATES.get_template("page.html").render(
        title=title,
        links=links,
        contents=contents,
        figures=[figure for figure in figures if figure.board is None],
        board_figures={figure.board: figure for figure in figures if figure.board is not None},
        most_figures=MOST_BOARDS,
        frameworks=sorted({entry.framework for entry in ours}),
        machines={machine: number for number, machine in enumerate(machines, start=1)},
        most_metrics=MOST_METRICS,
        ranking_note=rankings.NOTE,
        all_zero=ALL_ZERO,
        benchmark_title=benchmark_title,
        scale_of=_scale_of,
        link=link,
    )


def _scale_of(board: Board) -> Callable[[Estimate], str]:
    """Places an estimate and its interval along a bar that the board's rows share, as CSS properties."""
    estimates = [entry.estimates[board.headline] for entry in board.entries if board.headline in entry.estimates]
    ends = [end for estimate in estimates for end in estimate[:3] if math.isfinite(end)] or [0]
    least, span = min(ends), max(ends) - min(ends)

    def place(estimate: Estimate) -> str:
        value, low, high = (end if math.isfinite(end) else estimate.value for end in estimate[:3])
        at, start, stop = (100 * (end - least) / span if span else 50 for end in (value, low, high))
        return f"--at:{at:.1f}%;--from:{start:.1f}%;--to:{stop:.1f}%"

    return place
