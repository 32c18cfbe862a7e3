"""What `medbench grid` prints at its end: about a dozen lines, however large the grid."""

from collections.abc import Iterator
from pathlib import Path
from textwrap import shorten
from typing import Any

from medbench.core.store import FAILED, NOT_RUN
from medbench.display import tables
from medbench.errors import listing
from medbench.grid.folder import LOG
from medbench.reporting.publishing.board import Board
from medbench.reporting.publishing.ownership import PAGE
from medbench.reporting.report import Report

_MOST_CAUSES, _LONGEST_CAUSE = 2, 240  # for each status


def closing_lines(result: Report, plan: dict[str, Any], folder: Path) -> str:
    contents = result.contents
    lines = [_scores(boards) for name in contents.citations if (boards := contents.boards_of(name))]
    lines += [*_causes(result, FAILED), *_causes(result, NOT_RUN)]
    if len(result.missing):
        lines.append(f"The report has each cause in full, and each failure's notebook. The log is {folder / LOG}.")
    if stand_ins := [cell["lacks"] for cell in plan["cells"].values() if "run" in cell and cell["lacks"]]:
        # Being offline is the user's own choice, and a failed download is not.
        failures = dict.fromkeys(cause for lacks in stand_ins for cause, offline in lacks.items() if not offline)
        lines += [shorten(cause, _LONGEST_CAUSE, placeholder=" …") for cause in list(failures)[: 2 * _MOST_CAUSES]]
        cells = tables.counted(len(stand_ins), "cell")
        lines.append(f"A phantom stood in for real data in {cells}. {folder / LOG} says why, and how to get the data.")
    return "\n".join([*lines, "", *result.answers, f"Report: {folder / PAGE}"]).lstrip()


def _scores(boards: list[Board]) -> str:
    """Give each framework's best score on a benchmark's first board. Those on real data come first."""
    board, best = boards[0], dict[str, str]()
    for entry in board.ours:
        best.setdefault(entry.framework, tables.figure(entry.estimates[board.headline].value))
    scores = ", ".join(f"{score} on {framework}" for framework, score in best.items())
    more = f" (and {tables.counted(len(boards) - 1, 'more board')})" if boards[1:] else ""
    return f"{board.title}: {board.directed(board.headline)} {scores}{more}"


def _causes(result: Report, status: str) -> Iterator[str]:
    """Yield a line for each cause, which names its first cell."""
    missing = result.missing
    groups = missing[missing["status"] == status].groupby("cause", sort=False)["cell"].agg(list)
    for cause, cells in groups[:_MOST_CAUSES].items():
        yield f"{status.upper()}: {listing(cells, 1)}: {shorten(cause, _LONGEST_CAUSE, placeholder=' …')}"
    if others := [cell for cells in groups[_MOST_CAUSES:] for cell in cells]:
        yield f"{status.upper()}, for other causes: {listing(others, 2)}"
