"""Text, CSV rows and JSON as people, Windows and spreadsheets save them."""

import csv
import gzip
import io
import json
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from medbench.errors import MedbenchError

LARGEST_TEXT_BYTES = 1_000_000_000
DELIMITERS = ",;\t|"
DEEPEST_JSON = 100
_END = "\x01"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, with any line ending. A .gz file is unpacked first."""
    try:
        if path.stat().st_size > LARGEST_TEXT_BYTES:
            raise MedbenchError(f"{path} is over the {LARGEST_TEXT_BYTES / 1e9:g} GB limit for text files.")
        content = path.read_bytes()
    except OSError as error:
        raise MedbenchError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    if path.suffix.lower() == ".gz" and content.startswith(b"\x1f\x8b"):  # browsers may unpack it and keep the name
        content = _unpacked(path, content)
    # A table is not prose, and judging it as prose garbles short labels. With a sample of one byte, validity decides.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match).lstrip("\ufeff").rstrip("\0\x1a")):
        raise MedbenchError(f"{path} is not a text file that medbench can decode. Save it as plain text in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unpacked(path: Path, packed: bytes) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(LARGEST_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise MedbenchError(f"{path} is damaged or cut short ({error}). Download it again.") from error
    if len(content) > LARGEST_TEXT_BYTES:
        raise MedbenchError(f"{path} unpacks to over the {LARGEST_TEXT_BYTES / 1e9:g} GB limit for text files.")
    return content


def tidy(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\u200b", "").replace("\xa0", " ")
    return cell.strip()


def rows_of(path: Path, text: str, delimiter: str, *, whole: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line and its cells stripped. `whole` is false for an excerpt."""
    # An unclosed quote would swallow the rest of the file, and this last line with it.
    reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True)
    line, clean = 0, str.strip if text.isascii() else tidy
    try:
        for row in reader:
            if row and row[-1].endswith(_END):
                if whole and row != [_END]:
                    raise csv.Error("a quote is never closed")
                return
            if any(cells := list(map(clean, row))):
                yield line + 1, cells
            line = reader.line_num
    except csv.Error as error:
        raise MedbenchError(f"{path}, line {line + 1}: {error}. Check the quotes in that row.") from error


def parse_json(text: str, source: Path, first_line: int = 1) -> Any:
    if text.count("[") + text.count("{") > DEEPEST_JSON:
        brackets = np.frombuffer(re.sub(r'"(?:[^"\\]|\\.)*+"?|[^][{}"]+', "", text, flags=re.DOTALL).encode(), np.uint8)
        if np.cumsum(np.where(np.isin(brackets, tuple(b"[{")), 1, -1)).max(initial=0) > DEEPEST_JSON:
            raise MedbenchError(f"{source}, line {first_line}: nested over {DEEPEST_JSON} deep, which is the limit.")
    try:
        return json.loads(text, strict=False)
    except ValueError as error:
        line = first_line - 1 + getattr(error, "lineno", 1)
        raise MedbenchError(f"{source}, line {line}: not JSON ({getattr(error, 'msg', error)}). Correct it.") from error
