"""Answers saved one by one as they arrive, so that an interrupted run asks nothing twice."""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from medbench import files


class Answer(NamedTuple):
    text: str
    time: str  # when it arrived, in ISO 8601


def read_journal(path: Path) -> dict[str, Answer]:
    """By question. A line that a kill cut short is passed over."""
    answers = {}
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, TypeError):
            key, text, time = json.loads(line)
            answers[key] = Answer(text, time)
    return answers


def add_to_journal(path: Path, answers: Iterable[tuple[str, str]]) -> None:
    for key, text in answers:
        entry = [key, text, datetime.now(UTC).isoformat(timespec="seconds")]
        # The newline comes first, to end any line that was cut short.
        files.append_text(path, "\n" + json.dumps(entry))
