"""A hidden note beside each parsed file, on how that was made. Without it, the work is simply done again."""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

import medbench
from medbench import files
from medbench.measuring.columns import Columns
from medbench.measuring.tasks import DETECTION, TaskType

_VERSION = f"{medbench.__version__}/1"  # count up when the rules or the packed columns change


class Evidence(msgspec.Struct):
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
    version: str = _VERSION


def note(evidence: Evidence, columns: Columns, parsed: Path) -> None:
    noted = msgspec.structs.replace(evidence, output=version_of(parsed))
    # Text that is not valid Unicode, or an id beyond 64 bits, cannot be packed.
    with suppress(UnicodeEncodeError, OverflowError):
        noted.columns = columns.packed() if evidence.task == DETECTION.name else b""
        content = msgspec.msgpack.encode(noted)
        files.write_bytes(path_beside(parsed), zlib.crc32(content).to_bytes(4) + content)


def about(parsed: Path) -> Evidence | None:
    """If it is intact, and this version made it."""
    with suppress(OSError, msgspec.DecodeError):
        content = path_beside(parsed).read_bytes()
        if zlib.crc32(content[4:]).to_bytes(4) == content[:4]:
            evidence = msgspec.msgpack.decode(content[4:], type=Evidence)
            if evidence.version == _VERSION:
                return evidence
    return None


def columns_in(evidence: Evidence | None, parsed: Path, task: TaskType, rules: str) -> Columns | None:
    wanted = (task.name, rules, version_of(parsed))
    usable = evidence and evidence.columns and (evidence.task, evidence.rules, evidence.output) == wanted
    return Columns.unpacked(evidence.columns) if evidence and usable else None


def outdated(evidence: Evidence | None, parsed: Path) -> bool:
    """Whether the raw file is plainly no longer the one that was parsed."""
    raw = parsed.parent.parent / parsed.name
    return evidence is not None and raw.is_file() and raw.stat().st_size != evidence.origin[0]


def path_beside(parsed: Path) -> Path:
    return parsed.with_name(f".{files.fingerprint(parsed.name)[:16]}.note")


def version_of(path: Path) -> list[int]:
    """The file's stamp as a note keeps it. The size comes first."""
    return list(files.stamp(path))
