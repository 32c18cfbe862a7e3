"""Answers saved one by one as they arrive, so that an interrupted run asks nothing twice."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from medbench import files


def read_journal(path: Path) -> dict[str, str]:
    """By question. A line that a kill cut short is passed over."""
    answers = {}
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, TypeError):
            key, text = json.loads(line)
            answers[key] = text
    return answers


def add_to_journal(path: Path, answers: Iterable[tuple[str, str]]) -> None:
    for answer in answers:
        # The newline comes first, to end any line that was cut short.
        files.append_text(path, "\n" + json.dumps(answer))
