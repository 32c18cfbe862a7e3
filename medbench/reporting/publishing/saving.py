"""Writing a report's folder."""

import re
from contextlib import suppress
from pathlib import Path

import pandas as pd

from medbench import files
from medbench.reporting import tables
from medbench.reporting.publishing import board
from medbench.reporting.publishing.contents import Contents

OUTPUTS = PAGE, SCORES, SUMMARY = ("index.html", "scores.csv", "summary.md")
_LISTING = ".written"  # the tables and figures of the last report here, so that only those are ever removed
_OURS = re.compile(r"^(?:figures|leaderboards)/[\w-]+\.\w+$", re.MULTILINE)


def save(folder: Path, contents: Contents, scores: pd.DataFrame, images: dict[str, bytes], html: str) -> None:
    """OUTPUTS come last, so that a report that has them is whole."""
    written = dict(images)
    for benchmark in contents.citations:
        notes = "\n".join(f"- {note}" for note in contents.notes)
        texts = {
            "md": f"{contents.leaderboards_markdown(benchmark)}\n\n{notes}\n",
            "csv": tables.csv(board.tidy(contents.boards_of(benchmark))),
            "tex": contents.leaderboards_latex(benchmark),
        }
        written |= {f"leaderboards/{benchmark}.{suffix}": text.encode() for suffix, text in texts.items()}
    with suppress(OSError, ValueError):
        for name in set(_OURS.findall((folder / _LISTING).read_text())) - set(written):
            (folder / name).unlink(missing_ok=True)
    files.write_text(folder / _LISTING, "".join(f"{name}\n" for name in written))
    for name, content in written.items():
        files.write_bytes(folder / name, content)
    for name, text in {PAGE: html, SCORES: tables.csv(scores), SUMMARY: contents.markdown()}.items():
        files.write_text(folder / name, text)
