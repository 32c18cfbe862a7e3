"""Tables as Markdown and CSV, in which users' text stays text."""

import re
from pathlib import Path

import pandas as pd

from medbench.measuring.scorer import BESIDE

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_MARKUP = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])")


def titled(title: str, mark: str) -> str:
    return f"{title} ({mark.upper()})" if mark else title


def escape(text: str) -> str:
    plain = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", plain)


def figure(value: float) -> str:
    return "undefined" if pd.isna(value) else f"{value:.3f}"


def difference(value: float, low: float, high: float, digits: int = 3) -> str:
    if pd.isna(value):
        return "undefined"
    return f"{value:+.{digits}f}" + ("" if pd.isna(low) else f" ({low:+.{digits}f} to {high:+.{digits}f})")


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
        row = rows.setdefault(score.split, {"split": score.split, "n": score.n})
        row[score.metric] = with_interval(score.value, score.low, score.high)
    return pd.DataFrame(rows.values()).fillna("")


def by_metric(scores: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """One row per split and metric, with the score under the official rules and the baseline's, where there are any."""
    rows: dict[tuple[str, str], dict[str, object]] = {}
    for score in scores.itertuples():
        metric, shown = score.metric.removeprefix(BESIDE), with_interval(score.value, score.low, score.high)
        row = rows.setdefault((score.split, metric), {"split": score.split, "metric": metric, "n": score.n})
        row["ours" if metric == score.metric else "under the official rules"] = shown
    for paired in (each for each in baseline.itertuples() if (each.split, each.metric) in rows):
        rows[paired.split, paired.metric] |= {
            f"baseline: {paired.name}": figure(paired.baseline),
            "paired difference": difference(paired.difference, paired.low, paired.high),
        }
    return pd.DataFrame(rows.values())


def with_interval(value: float, low: float, high: float) -> str:
    return figure(value) + ("" if pd.isna(low) else f" ({figure(low)}–{figure(high)})")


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
