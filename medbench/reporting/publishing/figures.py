"""A report's figures, at a journal's page width, as PDF and PNG."""

import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, zip_longest

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from PIL import Image

from medbench.display.canvas import OURS, THEIRS, WARNING, Canvas
from medbench.reporting.publishing.board import BASELINE, PUBLISHED, Board, Entry
from medbench.reporting.speed import FRAMEWORK_DIFFERENCE

MOST_BOARDS = 15  # that are drawn, in a report that is not made in full
_MOST_ROWS, _MOST_PAIRS = 15, 30
_WIDTH, _DPI = 7, 240
_COLOURS = {"pytorch": OURS, "mindspore": "#d55e00", BASELINE: THEIRS, PUBLISHED: "#444444"}
_MARKERS = {BASELINE: "x", PUBLISHED: "D"}
# Journals refuse the Type 3 fonts that matplotlib embeds by default.
_STYLE = {"pdf.fonttype": 42, "font.size": 8, "text.parse_math": False, "axes.linewidth": 0.6}


@dataclass(frozen=True)
class Drawn:
    """`board` is the position of the board that it shows, and `section` is otherwise where it belongs."""

    stem: str
    description: str
    files: dict[str, bytes]
    board: int | None = None
    section: str = ""


def draw_all(
    boards: Sequence[Board], pairs: pd.DataFrame, added: Iterable[tuple[str, str, Canvas]], most: int | None
) -> list[Drawn]:
    """Draw up to `most` boards, taken from each benchmark in turn, and then the figures that span boards."""
    worthy = [at for at, board in enumerate(boards) if _compares_something(board)]
    by_benchmark = [list(group) for _, group in groupby(worthy, lambda at: boards[at].benchmark)]
    in_turn = [at for at in chain.from_iterable(zip_longest(*by_benchmark)) if at is not None]
    drawn: dict[str, Drawn] = {}
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        for at in sorted(in_turn[:most]):
            stem = re.sub(r"[^a-z0-9]+", "-", f"{boards[at].benchmark} {boards[at].label}".lower())[:90].strip("-")
            stem += f"-{at}" if stem in drawn else ""
            drawn[stem] = Drawn(stem, boards[at].title, _files(stem, leaderboard(boards[at])), board=at)
        paired = [("frameworks", "frameworks", frameworks(pairs))] if pairs["low"].notna().any() else []
        for stem, section, canvas in chain(paired, added):
            drawn[stem] = Drawn(stem, canvas.get_suptitle(), _files(stem, canvas), section=section)
    return list(drawn.values())


def _compares_something(board: Board) -> bool:
    leader = board.entries[0]
    return leader.rank is not None and max(len(board.entries), len(leader.sources)) > 1


def leaderboard(board: Board) -> Canvas:
    """Draw each row's mean and interval, with its seeds beneath, above the baseline and the published figures."""
    others = [entry for entry in board.entries[len(board.ours) :] if board.headline in entry.estimates]
    entries = [*board.ours[:_MOST_ROWS], *others[:_MOST_ROWS]]
    best = f" (the best {_MOST_ROWS} of {len(board.ours)})" if len(board.ours) > _MOST_ROWS else ""
    labels = _wrapped(entry.label for entry in entries)
    canvas = _canvas(board.unmarked_title + best, board.mark, labels)
    (panel,) = canvas.panels()
    for row, entry in enumerate(entries):
        _plot_entry(panel, row, entry, board.headline)
    seeds = "; ticks are seeds" if any(len(entry.sources) > 1 for entry in entries) else ""
    _label(panel, labels, f"{board.heading}, with 95% intervals{seeds}")
    return canvas


def _plot_entry(panel: Axes, row: int, entry: Entry, metric: str) -> None:
    estimate, colour = entry.estimates[metric], _COLOURS.get(entry.framework or entry.kind, "#009e73")
    panel.plot([estimate.low, estimate.high], [row, row], color=colour, linewidth=1.2)
    panel.plot(estimate.value, row, _MARKERS.get(entry.kind, "o"), color=colour, markersize=4)
    if len(entry.sources) > 1:
        values = [source.score.value for source in entry.sources]
        panel.plot(values, [row + 0.3] * len(values), "|", color=colour, markersize=3.5, markeredgewidth=0.7)


def frameworks(pairs: pd.DataFrame) -> Canvas:
    """Draw the paired difference in each pair's headline and, where both were timed, the ratio of their speeds."""
    tested = pairs[pairs["low"].notna()].sort_values("agree", kind="stable")
    shown, rows = tested[:_MOST_PAIRS], np.arange(min(len(tested), _MOST_PAIRS))
    sides = shown["second"] + " against " + shown["first"]
    usual, timed = sides.mode()[0], shown["speed_ratio"].notna().any()
    first = f" (the first {_MOST_PAIRS} of {len(tested)})" if len(tested) > _MOST_PAIRS else ""
    differ = ~shown["agree"].to_numpy(bool, na_value=True)
    names = shown["setup"] + ": " + shown["metric"] + (", " + sides).where(sides != usual, "")
    labels = _wrapped(names.mask(differ, "DIFFER: " + names))
    canvas = _canvas(usual + first, "", labels)
    panels = canvas.panels(1, 1 + timed, sharey=True, width_ratios=[3, 2][: 1 + timed])
    panels[0].axvline(0, color=THEIRS, linewidth=0.6)
    colours = [WARNING if each else OURS for each in differ]
    panels[0].hlines(rows, shown["low"], shown["high"], colors=colours, linewidth=1.2)
    panels[0].scatter(shown["difference"], rows, 16, colours, zorder=3)
    _label(panels[0], labels, "paired difference,\nwith its 95% interval")
    if timed:
        panels[1].axvline(1, color=THEIRS, linewidth=0.6)
        faces = np.where(shown["verdict"] == FRAMEWORK_DIFFERENCE, OURS, "white")
        panels[1].scatter(shown["speed_ratio"].astype(float), rows, 16, faces, edgecolors=OURS, zorder=3)
        panels[1].set(xlabel="speed ratio (hollow:\nconditions unlike or busy)")
        panels[1].set_xlim(0, 1.1 * max(1, shown["speed_ratio"].max()))
        panels[1].tick_params(axis="y", length=0)
        panels[1].grid(color="#e6e6e6", linewidth=0.5)
    return canvas


def _wrapped(labels: Iterable[str]) -> list[str]:
    return [textwrap.fill(label, 56, max_lines=3, placeholder="…", break_on_hyphens=False) for label in labels]


def _canvas(title: str, mark: str, rows: list[str]) -> Canvas:
    each = 0.22 + 0.09 * max(row.count("\n") for row in rows)
    canvas = Canvas(title, mark, (_WIDTH, 0.85 + 0.15 * bool(mark) + each * len(rows)))
    canvas.texts[0].set_fontsize(9)
    return canvas


def _label(panel: Axes, rows: list[str], measure: str) -> None:
    panel.set_yticks(range(len(rows)), rows, size=7.5, linespacing=1)
    panel.set(xlabel=measure, ylim=(len(rows) - 0.4, -0.6), axisbelow=True)
    panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    panel.tick_params(axis="y", length=0)
    panel.grid(color="#e6e6e6", linewidth=0.5)


def _files(stem: str, canvas: Canvas) -> dict[str, bytes]:
    pdf, raw, png = io.BytesIO(), io.BytesIO(), io.BytesIO()
    canvas.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
    canvas.set_layout_engine("none")  # it has been laid out once
    canvas.savefig(raw, format="png", dpi=_DPI, pil_kwargs={"compress_level": 0})
    # A few colours and their blends: a palette makes the file a third of the size.
    picture = Image.open(raw).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
    picture.putpalette([255 if level > 250 else level for level in picture.getpalette() or ()])  # paper stays white
    picture.save(png, "PNG", dpi=(_DPI, _DPI))
    return {f"figures/{stem}.pdf": pdf.getvalue(), f"figures/{stem}.png": png.getvalue()}
