"""A hidden note beside each parsed file, on how that was made. Without it, the work is simply done again."""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

import medbench
from medbench import files
from medbench.medvision.scorer.columns import Columns
from medbench.medvision.scorer.tasks import TASKS, BadInput, TaskType

_VERSION = f"{medbench.__version__}/3"  # count up when the rules or the packed columns change


class Note(msgspec.Struct):
    """`origin` identifies the raw file and the limit, and `output` the parsed file as it was left.

    `columns` spares a Detection summary from decoding that again. AD and TL figures depend on images too.
    """

    task: str
    rules: str
    origin: list[Any]
    samples: int
    figures: dict[str, Any]
    tally: dict[str, int]
    warnings: list[str]
    columns: bytes = b""
    output: list[int] = []
    raw: list[int] = []  # the raw file's stamp, which spares a summary from reading that
    version: str = _VERSION


def save(note: Note, columns: Columns, parsed: Path) -> None:
    noted = msgspec.structs.replace(note, output=version_of(parsed))
    # Text that is not valid Unicode, or an id beyond 64 bits, cannot be packed.
    with suppress(UnicodeEncodeError, OverflowError):
        noted.columns = columns.packed() if TASKS[note.task].boxes else b""
        content = msgspec.msgpack.encode(noted)
        files.write_bytes(path_beside(parsed), zlib.crc32(content).to_bytes(4) + content)


def about(parsed: Path) -> Note | None:
    """Return the file's note, if that is intact and this version made it."""
    with suppress(OSError, msgspec.DecodeError):
        content = path_beside(parsed).read_bytes()
        if zlib.crc32(content[4:]).to_bytes(4) == content[:4]:
            note = msgspec.msgpack.decode(content[4:], type=Note)
            if note.version == _VERSION:
                return note
    return None


def columns_in(note: Note | None, parsed: Path, task: TaskType, rules: str) -> Columns | None:
    wanted = (task.name, rules, version_of(parsed))
    usable = note and note.columns and (note.task, note.rules, note.output) == wanted
    return Columns.unpacked(note.columns) if note and usable else None


def outdated(note: Note | None, parsed: Path) -> bool:
    """Return whether the raw file is no longer the one that was parsed."""
    raw = parsed.parent.parent / parsed.name
    if note is None or not raw.is_file() or version_of(raw) == note.raw:
        return False
    return content_of(raw) != note.origin[:2]


def content_of(raw: Path) -> list[int]:
    """Return the size and CRC-32, which a copy of the file shares. A stronger digest would slow parsing down."""
    crc = 0
    try:
        with raw.open("rb") as file:
            while block := file.read(1 << 20):
                crc = zlib.crc32(block, crc)
            return [file.tell(), crc]
    except OSError as error:
        raise BadInput(f"Cannot read {raw}: {error.strerror}. Check its permissions.") from error


def path_beside(parsed: Path) -> Path:
    return parsed.with_name(f".{files.fingerprint(parsed.name)[:16]}.note")


def version_of(path: Path) -> list[int]:
    """Return the file's stamp as a note keeps it. The size comes first."""
    return list(files.stamp(path))
