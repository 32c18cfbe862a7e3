"""Text files and tables as people, Windows and spreadsheets save them."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from medbench.errors import MedbenchError, listing

LARGEST_TEXT_BYTES = 1_000_000_000
DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_BYTE_ORDER_MARKS = (
    ("utf-32", (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)),
    ("utf-16", (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)),
)


@dataclass(frozen=True)
class Table:
    """The wanted columns that the file has, and the line on which each row ends."""

    columns: dict[str, list[str]]
    lines: list[int]
    unused: list[str]


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ending."""
    try:
        if path.stat().st_size > LARGEST_TEXT_BYTES:
            raise MedbenchError(f"{path} is over the {LARGEST_TEXT_BYTES / 1e9:g} GB limit for text files.")
        content = path.read_bytes()
    except OSError as error:
        raise MedbenchError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    encodings = [name for name, marks in _BYTE_ORDER_MARKS if content.startswith(marks)]
    if not encodings and b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding).lstrip("\ufeff").rstrip("\0\x1a")
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise MedbenchError(f"{path} is not a text file that medbench can decode. Save it as plain text in UTF-8.")


def rows_of(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number and its cells stripped."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [unicodedata.normalize("NFC", cell).replace("\u200b", "").strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise MedbenchError(f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote.") from error


def read_table(path: Path, wanted: Mapping[str, Sequence[str]], required: str) -> Table:
    """Read the columns in `wanted`, which maps each to the headers that it may have, in order of preference."""
    text = read_text(path)
    delimiter, header_line, header = _find_header(path, text, wanted[required])
    plain = [_plain(cell) for cell in header]
    positions = {}
    for name, spellings in wanted.items():
        if spelling := next((spelling for spelling in spellings if spelling in plain), None):
            if plain.count(spelling) > 1:
                raise MedbenchError(f"{path}, line {header_line}: two columns are named {spelling!r}. Rename one.")
            positions[name] = plain.index(spelling)
    columns: dict[str, list[str]] = {name: [] for name in positions}
    lines = []
    for line, cells in rows_of(path, text, delimiter):
        if line <= header_line or cells == header:
            continue
        if any(cells[len(header) :]):
            raise MedbenchError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headers. "
                f"Put quotes round any value that contains {delimiter!r}."
            )
        lines.append(line)
        for name, position in positions.items():
            columns[name].append(cells[position] if position < len(cells) else "")
    if not lines:
        raise MedbenchError(f"{path} has a header but no rows. Add one row per case.")
    return Table(columns, lines, [cell for at, cell in enumerate(header) if cell and at not in positions.values()])


def _find_header(path: Path, text: str, spellings: Sequence[str]) -> tuple[str, int, list[str]]:
    top = "\n".join(text.split("\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS])
    found = [
        (delimiter, line, cells)
        for delimiter in DELIMITERS
        for line, cells in rows_of(path, top, delimiter)
        if any(_plain(cell) in spellings for cell in cells)
    ]
    if not found:
        raise MedbenchError(f"{path} has no header row with a column named one of: {listing(spellings, 10)}. Add one.")
    return max(found, key=lambda candidate: (sum(map(bool, candidate[2])), -candidate[1]))


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header).casefold()
