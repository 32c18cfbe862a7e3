"""A report's tables besides its leaderboards, as text."""

from collections.abc import Sequence

import pandas as pd

from medbench.core.records import ParityRecord, read_record
from medbench.core.store import FAILED, PARITY
from medbench.display import tables
from medbench.reporting import speed
from medbench.reporting.gathering import Missing, Setup
from medbench.reporting.publishing.board import Board
from medbench.reporting.publishing.contents import Section
from medbench.reporting.reproduction import DIFFERENT, TOLERANCE
from medbench.reporting.titles import benchmark_title


def frameworks(pairs: pd.DataFrame) -> Section:
    note = (
        "Each set-up against the most similar one on PyTorch or on the CPU: the second's headline score less the "
        "first's, paired on the same cases, with its 95% interval where it was tested. A pair agrees if that interval "
        "includes 0. By chance about one pair in 20 does not, and more if each side has only one seed. Pairs with "
        "unlike recipes, or two scores of 0.000, are not judged."
    )
    shown = tables.filled(speed.pairs_shown(pairs.sort_values("agree", kind="stable")))
    return Section("frameworks", "Frameworks and devices side by side", shown, note, int((~pairs["agree"]).sum()))


def sweeps(table: pd.DataFrame) -> Section:
    shown = table.assign(value=table["value"].map(tables.figure), chosen=table["chosen"].map({True: "yes", False: ""}))
    note = (
        "Runs that differ only in hyperparameters. The best on val stands for them all, and only it shows a test score."
    )
    return Section("sweeps", "Sweeps", _text(shown), note)


def parity(setups: Sequence[Setup]) -> Section:
    rows = []
    for setup in setups:
        for run in setup.runs:
            if checked := read_record(run.folder / PARITY, ParityRecord).get("parity"):
                errors = {check: f"{error:.1e}" for check, _, error, *_ in checked["rows"] if error is not None}
                passed = all(passed is not False for *_, passed in checked["rows"])
                rows.append((passed, {"setup": setup.name, "seed": run.seed, "verdict": checked["verdict"], **errors}))
    failed = sum(not passed for passed, _ in rows)
    table = _text(pd.DataFrame([row for _, row in sorted(rows, key=lambda row: row[0])]))
    note = "One set of weights in both frameworks: each check's relative L2 error at its worst or first failing layer."
    return Section("parity", "Parity", table, note, failed)


def timings(table: pd.DataFrame) -> Section:
    shown = table.drop(columns="calls", errors="ignore").map(
        lambda cell: f"{cell:,.1f}" if isinstance(cell, float) and not pd.isna(cell) else cell
    )
    note = "An input is one image or one window of a volume. Compare rows only under the same conditions."
    return Section("speed", "Inference, timed alone", _text(shown), note)


def data(boards: Sequence[Board]) -> Section:
    rows = [
        {
            "benchmark": benchmark_title(board.benchmark),
            "data": tables.titled(f"{board.dataset}, {board.task}", board.mark),
            **board.facts,
            "checksum": board.facts["checksum"][:12],
        }
        for board in boards
    ]
    note = "The audit looks for absent classes, blank images, duplicates and patients shared between splits."
    return Section("data", "Data and audit", pd.DataFrame(rows).drop_duplicates(), note)


def reproduced(table: pd.DataFrame) -> Section:
    misses = table["reproduced"] == DIFFERENT
    figures = {name: table[name].map("{:.4f}".format) for name in ("value", "reference", "tolerance")}
    shown = table.assign(**figures, difference=table["difference"].map("{:+.4f}".format))
    shown = _text(pd.concat([shown[misses], shown[~misses]]).replace({"nan": "undefined", "+nan": "undefined"}))
    return Section("reproduction", "Reproduction", shown, TOLERANCE, int(misses.sum()), most_rows=None)


def missing(cells: Sequence[Missing]) -> Section:
    ordered = sorted(cells, key=lambda cell: cell.status != FAILED)
    table = pd.DataFrame(
        [(cell.cell, cell.status, cell.cause) for cell in ordered], columns=["cell", "status", "cause"]
    )
    failed = sum(cell.status == FAILED for cell in cells)
    links = {cell.cell: cell.notebook for cell in cells if cell.notebook}
    return Section("missing", "Cells with no result", table, "", failed, links, most_rows=None)


def _text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).where(table.notna(), "").astype(str)
