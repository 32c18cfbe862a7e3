"""Tables as Markdown and CSV, in which users' text stays text."""

import io
import math
import re
from collections.abc import Iterable
from csv import reader
from pathlib import Path
from typing import NamedTuple

import pandas as pd

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_MARKUP = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])")
SCORE_TYPES = {"value": float, "low": float, "high": float, "n": int}


class Score(NamedTuple):
    metric: str
    split: str
    group: str
    value: float
    low: float
    high: float
    n: int


def titled(title: str, mark: str) -> str:
    return f"{title} ({mark.upper()})" if mark else title


def named(name: str | None, title: str) -> str:
    return f"{name}: {title}" if name else title


def joint_mark(marks: Iterable[str]) -> str:
    """Return one mark that says all that any of these does."""
    return ", ".join(dict.fromkeys(word for mark in marks for word in mark.split(", ") if word))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def escape(text: str) -> str:
    plain = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", plain)


def figure(value: float) -> str:
    return "undefined" if pd.isna(value) else f"{value:.3f}"


def share(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.0%}"


def difference(value: float, low: float, high: float, digits: int = 3) -> str:
    if pd.isna(value):
        return "undefined"
    return f"{value:+.{digits}f}" + ("" if pd.isna(low) else f" ({low:+.{digits}f} to {high:+.{digits}f})")


def filled(shown: pd.DataFrame) -> pd.DataFrame:
    """Return a table of text without its empty columns."""
    return shown.loc[:, (shown != "").any()]


def markdown(table: pd.DataFrame) -> str:
    def row(cells: Iterable[object]) -> str:
        texts = (figure(cell) if isinstance(cell, float) else escape(str(cell)) for cell in cells)
        return f"| {' | '.join(texts)} |"

    rows = map(row, table.itertuples(index=False))
    return "\n".join([row(table.columns), "|" + " --- |" * len(table.columns), *rows])


def p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else figure(p)


def csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `score_rows` takes off again."""
    guarded = table.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(_guarded))
    return guarded.rename(columns=_guarded).to_csv(index=False, lineterminator="\n")


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def score_rows(content: bytes) -> list[Score]:
    """Read a run's scores.csv, without the cost of a DataFrame."""
    _, *rows = reader(io.StringIO(content.decode(), newline=""))
    return [
        Score(metric, _unguarded(split), _unguarded(group), number(value), number(low), number(high), int(n))
        for metric, split, group, value, low, high, n in rows
    ]


def _unguarded(text: str) -> str:
    return text[1:] if _FORMULA.match(text) else text


def number(text: str) -> float:
    return float(text or "nan")


def read_scores(path: Path) -> pd.DataFrame:
    return pd.DataFrame(score_rows(path.read_bytes()), columns=Score._fields).astype(SCORE_TYPES)
