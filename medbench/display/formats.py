"""A table of scores or comparisons, with its notes, in each format that the commands offer."""

import json
from typing import Any

import pandas as pd

from medbench.display import tables

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"},
}


def render(table: pd.DataFrame, form: str) -> str:
    """`form` is table, json, csv, markdown or latex. CSV and JSON keep every digit; CSV has no place for notes."""
    read, notes = table.attrs.get("read", []), table.attrs.get("notes", [])
    if form == "json":
        return as_json(table, read=read, notes=notes)
    if form == "csv":
        return tables.csv(pd.DataFrame(table))
    shown = _rounded(table)
    if form == "latex":
        above, below = ([f"% {' '.join(line.split())}" for line in lines] for lines in (read, notes))
        return "\n".join([*above, tabular(shown), *below])
    if form == "markdown":
        above = [f"{tables.escape(line)}\n" for line in read]
        return "\n".join([*above, tables.markdown(shown), "", *(f"- {tables.escape(note)}" for note in notes)])
    above = [*read, ""] if read else []
    return "\n".join([*above, shown.to_string(index=False), "", *(f"- {note}" for note in notes)])


def as_json(scores: pd.DataFrame, **details: Any) -> str:
    return json.dumps({"scores": records(scores), **details}, allow_nan=False)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    def cell(column: str, value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        if pd.isna(value) and column != "value":
            return ""
        return tables.p_value(value) if column.split("_")[0] == "p" else tables.figure(value)

    return tables.filled(pd.DataFrame({column: [cell(column, value) for value in table[column]] for column in table}))


def tabular(shown: pd.DataFrame) -> str:
    """Return a table of text as LaTeX that needs no package."""
    rows = [" & ".join(map(latex_text, row)) + r" \\" for row in [shown.columns, *shown.to_numpy()]]
    body = [rf"\begin{{tabular}}{{{'l' * shown.shape[1]}}}", r"\hline", rows[0], r"\hline", *rows[1:], r"\hline"]
    return "\n".join([*body, r"\end{tabular}"])


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
