"""Reading and rewriting sample files: JSON Lines, in which bare NaN and Infinity occur."""

import codecs
import gzip
import json
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from medbench.errors import MedbenchError, first_line
from medbench.io.text import parse_json, read_text
from medbench.medvision.scorer.tasks import OFFICIAL, BadInput

ANSWER_KEY, RULES_KEY = "filtered_resps", "medbench_rules"
RAW_NMAE_KEY = "medbench_raw_nMAE"  # the harness's own nMAE, which the official rules trust
ANSWERED = "medbench_answered"  # the field that says when a server gave the response
_BYTES_PER_BATCH = 1 << 20
# msgspec refuses NaN. This stands in for it: an empty list as a value, and an error inside a string, where no newline
# may be. No line holds it already, so the swap can be undone exactly.
MASKED_NAN = b"[\n]"
_REFUSALS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Boxes(msgspec.Struct, gc=False):
    dimensions: Any = None


class Profile(msgspec.Struct, gc=False):
    metric_type: Any = None
    metric_key: Any = None


class Doc(msgspec.Struct, gc=False):
    taskID: Any = None
    label: Any = None
    slice_dim: Any = None
    slice_idx: Any = None
    image_file: str | None = None
    mask_file: str | None = None
    image_size_2d: Any = None
    pixel_size: Any = None
    biometric_profile: Profile | None = None
    bounding_boxes: Boxes | None = None

    @property
    def measurement(self) -> str | None:
        """The kind of measurement and its key, which stand for the label of a question about landmarks."""
        profile = self.biometric_profile
        return None if profile is None or profile.metric_key is None else f"{profile.metric_type}_{profile.metric_key}"


class Record(msgspec.Struct, gc=False):
    """The fields that scoring reads. The reader adds the `line` number and the `source`, which holds all the rest."""

    doc: Doc = msgspec.field(default_factory=Doc)
    doc_id: Any = None
    target: Any = None
    resps: Any = msgspec.UNSET
    nMAE: dict[str, Any] | None = None
    raw_nmae: dict[str, Any] | None = msgspec.field(default=None, name=RAW_NMAE_KEY)
    pixel_size_scale: dict[str, Any] | None = None
    rules: str = msgspec.field(default=OFFICIAL, name=RULES_KEY)
    stored: Any = msgspec.field(default=msgspec.UNSET, name="<stored>")
    line: Any = msgspec.field(default=0, name="<line>")
    source: Any = msgspec.field(default=b"", name="<source>")

    def whole(self) -> dict[str, Any]:
        return dict(self.source) if type(self.source) is dict else _decode_slowly(unmasked(self.source))


def response_in(resps: Any) -> str:
    """Return the first text, however deeply the harness nested it. A null counts as an empty one."""
    while type(resps) is list and resps:
        resps = resps[0]
    return resps if type(resps) is str else str(resps) if type(resps) in (int, float) else ""


def fault_in(path: Path, record: Record, problem: str) -> BadInput:
    return BadInput(f"{path}, line {record.line}: {problem}.")


def read_records(path: Path, stored_key: str | None = None) -> Iterator[list[Record]]:
    """Yield about a megabyte of records at a time, without blank lines and `{}`.

    `stored_key` names the field to read as `stored`.
    """
    return filter(None, (decode_lines(lines, path, first, stored_key) for first, lines in read_lines(path)))


def read_lines(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """Yield batches of lines, each with the number of its first line."""
    before = 0
    try:
        for lines in _batches(path):
            yield before + 1, lines
            before += len(lines)
    except (OSError, EOFError, zlib.error) as error:
        where = f", after line {before}" if before else ""
        raise BadInput(f"Cannot read {path}{where} ({first_line(error)}). Check the file.") from error


def decode_lines(lines: Iterable[bytes], path: Path, first: int = 1, stored_key: str | None = None) -> list[Record]:
    kind, decode = _decoder(stored_key)
    records = []
    for number, line in enumerate(lines, first):
        source: Any = line
        try:
            try:
                record = decode(source)
            except msgspec.DecodeError:
                source = source.replace(b"NaN", MASKED_NAN)
                record = decode(source)
                for nmae in (record.nMAE, record.raw_nmae):
                    if nmae and nmae.get("NMAE") == []:
                        nmae["NMAE"] = math.nan
        except _REFUSALS:
            if not line.strip(b" \t\r\n\0\x1a"):
                continue
            record, source = _leniently(line, kind, path, number)
        if record.target is not None or not _is_empty(source):
            record.line, record.source = number, source
            records.append(record)
    return records


@cache
def _decoder(stored_key: str | None) -> tuple[type[Record], Callable[[bytes], Record]]:
    if stored_key in Record.__struct_encode_fields__:
        raise BadInput(f"{stored_key} does not hold extracted numbers. Name a field such as {ANSWER_KEY}.")
    fields = [("stored", Any, msgspec.field(default=msgspec.UNSET, name=stored_key or "<stored>"))]
    kind: Any = msgspec.defstruct("Record", fields, bases=(Record,), gc=False)
    return kind, msgspec.json.Decoder(kind).decode


def _leniently(line: bytes, kind: type[Record], path: Path, number: int) -> tuple[Record, dict[str, Any]]:
    """Decode what msgspec refuses and Python writes: Infinity, half an emoji, or text in a Windows code page."""
    try:
        content = parse_json(_text(line), path, number)
        return msgspec.convert(content, kind), content
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}, line {number}: not a MedVision record ({error}).") from error
    except MedbenchError as error:
        raise BadInput(f"{error} If the line was cut short, delete it or run that sample again.") from error


def _text(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace").strip()


def _decode_slowly(line: bytes) -> dict[str, Any]:
    return json.loads(_text(line), strict=False)


def unmasked(line: bytes) -> bytes:
    return line.replace(MASKED_NAN, b"NaN")


def _is_empty(source: bytes | dict[str, Any]) -> bool:
    return not (source if isinstance(source, dict) else msgspec.json.decode(source, type=dict[str, msgspec.Raw]))


def _batches(path: Path) -> Iterator[list[bytes]]:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb", _BYTES_PER_BATCH) as file:
        start = file.read(_BYTES_PER_BATCH)
        file.seek(0)
        wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:2]
        if path.suffix != ".gz" and (wide or (b"\r" in start and b"\n" not in start)):
            yield read_text(path).encode().split(b"\n")
            return
        while lines := file.readlines(_BYTES_PER_BATCH):
            yield lines
