"""JSON as the official scorer writes it: indented by two, with bare NaN."""

import json
from pathlib import Path
from typing import Any

import msgspec

from medbench import files
from medbench.io.text import parse_json, read_text
from medbench.measuring.tasks import BadInput


def save_texts(path: Path, content: Any) -> None:
    """Much quicker, for content without floats."""
    try:
        files.write_bytes(path, msgspec.json.format(msgspec.json.encode(content), indent=2))
    except UnicodeEncodeError:
        save(path, content)


def save(path: Path, content: Any) -> None:
    with files.atomic(path) as partial, partial.open("w", encoding="ascii") as file:
        json.dump(content, file, indent=2)


def load(path: Path) -> dict[str, Any]:
    content = parse_json(read_text(path), path)
    if not isinstance(content, dict):
        raise BadInput(f"{path} does not hold a JSON object.")
    return content
