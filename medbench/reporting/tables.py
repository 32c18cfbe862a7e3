"""Tables as Markdown and CSV, in which users' text stays text."""

import re
from pathlib import Path

import pandas as pd

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_MARKUP = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])")


def titled(title: str, mark: str) -> str:
    return f"{title} ({mark.upper()})" if mark else title


def escape(text: str) -> str:
    plain = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", plain)


def figure(value: float) -> str:
    return "undefined" if pd.isna(value) else f"{value:.3f}"


def markdown(table: pd.DataFrame) -> str:
    def row(cells: list[object]) -> str:
        return (
            "| " + " | ".join(figure(cell) if isinstance(cell, float) else escape(str(cell)) for cell in cells) + " |"
        )

    rows = [row(list(cells)) for cells in table.itertuples(index=False)]
    return "\n".join([row(list(table.columns)), "|" + " --- |" * len(table.columns), *rows])


def by_split(scores: pd.DataFrame) -> pd.DataFrame:
    """One row per split and one column per metric, each value followed by its interval."""
    rows: dict[str, dict[str, object]] = {}
    for score in scores.itertuples():
        interval = "" if pd.isna(score.low) else f" ({figure(score.low)}–{figure(score.high)})"
        rows.setdefault(score.split, {"split": score.split, "n": score.n})[score.metric] = (
            figure(score.value) + interval
        )
    return pd.DataFrame(rows.values())


def csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `read_scores` takes off again."""
    guarded = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell)
    return guarded.to_csv(index=False, lineterminator="\n")


def read_scores(path: Path) -> pd.DataFrame:
    numbers = {"value": float, "low": float, "high": float}
    table = pd.read_csv(
        path,
        dtype={"metric": str, "split": str, "group": str, "n": int, **numbers},
        keep_default_na=False,
        na_values=dict.fromkeys(numbers, ""),
        float_precision="round_trip",
    )
    return table.assign(group=[name[1:] if _FORMULA.match(name) else name for name in table["group"]])
