"""JSON as the official scorer writes it: indented by two, with bare NaN."""

import json
from pathlib import Path
from typing import Any

import msgspec

from medbench import files
from medbench.io.text import parse_json, read_text
from medbench.medvision.scorer.tasks import OFFICIAL, BadInput

_MARK = ".rules.txt"


def save_texts(path: Path, content: Any) -> None:
    """Do as `save` does, but much faster. The content must hold no floats."""
    try:
        files.write_bytes(path, msgspec.json.format(msgspec.json.encode(content), indent=2))
    except UnicodeEncodeError:
        save(path, content)


def save(path: Path, content: Any) -> None:
    with files.atomic(path) as partial, partial.open("w", encoding="ascii") as file:
        json.dump(content, file, indent=2)


def mark_rules(path: Path, rules: str) -> None:
    """Name a file's rules beside it, as its keys leave no room for them. The official rules go unmarked."""
    mark = path.with_suffix(_MARK)
    if rules == OFFICIAL:
        mark.unlink(missing_ok=True)
    else:
        files.write_text(mark, f"{rules}\n{files.checksum(path)}\n")


def rules_of(path: Path) -> str:
    """The official scorer replaces a file and leaves our mark, which its checksum then gives away."""
    mark = path.with_suffix(_MARK)
    words = read_text(mark).split() if mark.is_file() and path.is_file() else []
    return words[0] if words and words[1:] in ([], [files.checksum(path)]) else OFFICIAL


def load(path: Path) -> dict[str, Any]:
    content = parse_json(read_text(path), path)
    if not isinstance(content, dict):
        raise BadInput(f"{path} does not hold a JSON object.")
    return content
