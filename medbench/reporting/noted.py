"""A DataFrame that shows its notes, so that a warning cannot be missed by someone who only looks at the table."""

import html
from collections.abc import Iterable

import pandas as pd


class NotedFrame(pd.DataFrame):
    @classmethod
    def of(cls, table: pd.DataFrame, notes: Iterable[str]) -> "NotedFrame":
        noted = cls(table)
        noted.attrs["notes"] = list(notes)
        return noted

    def __repr__(self) -> str:
        return "\n".join([self.to_string(), *(f"- {note}" for note in self.attrs.get("notes", ()))])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{html.escape(note)}</li>" for note in self.attrs.get("notes", ()))
        return f"{super()._repr_html_()}<ul>{items}</ul>"
