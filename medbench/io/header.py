"""Finding a table's header row and its separator from the structure of its first rows."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum
from functools import lru_cache

from medbench.io.table import FILE_ENDING, MISSING, plain

MOST_TITLE_ROWS = 50
SAMPLED_ROWS = 3 * MOST_TITLE_ROWS
_NUMBER = re.compile(r"'?[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?%?", re.IGNORECASE)
_FEWEST_WORDS_IN_PROSE = 5
Rows = Sequence[list[str]]


class _Vote(Enum):
    """What a cell is, to judge by the cells below it."""

    NUMBER = "a number above numbers"
    VALUE = "text like that below it"
    NAME = "a word above numbers, codes or file names"


def header_position(rows: Rows, known: Collection[str] = ()) -> int | None:
    """Return which of the first rows is the header, or None if they start with data. Rows above it are titles.

    The header stands above the first row that is like the rows below it. `known` plain headers settle a doubt.
    """
    width = _usual_width(rows)
    candidates = {}
    for at, cells in enumerate(rows[:MOST_TITLE_ROWS]):
        below = [row for row in rows[at + 1 :] if row != cells]
        each = [_vote(cell, [row[column] for row in below if column < len(row)]) for column, cell in enumerate(cells)]
        votes = Counter(each)
        recognised = _recognised(
            [cell for cell, vote in zip(cells, each, strict=True) if vote is not _Vote.VALUE], known
        )
        names = votes[_Vote.NAME] or recognised > votes[_Vote.VALUE]
        if (names or not cells[0]) and _numbers_columns(cells, rows[at + 1 :]):
            names, votes = len(cells), Counter({_Vote.NAME: len(cells)})
        if not names and (votes[_Vote.NUMBER] or votes[_Vote.VALUE]):
            if 2 * _width(cells) > width:
                break
        elif not votes[_Vote.NUMBER] and (_width(cells) > 1 or width == 1 or recognised):
            # Where nothing tells two rows apart the upper one is taken, which loses no row.
            candidates[at] = (_width(cells) >= width, recognised, votes[_Vote.NAME], at if votes[_Vote.NAME] else -at)
    return max(candidates, key=candidates.__getitem__, default=None)


def regularity(rows: Rows, known: Collection[str] = ()) -> tuple[int, bool, float, int]:
    """Measure how much rows that were split at one separator look like a table. The right one gives the most."""
    position = header_position(rows, known)
    table = list(itertools.dropwhile(lambda row: len(row) == 1, rows)) if position is None else rows[position:]
    # A single column with decimal commas also splits evenly.
    if position is None and all(_NUMBER.fullmatch(",".join(row)) for row in table):
        return 0, False, 0, 0
    even = sum(len(row) == len(table[0]) or _width(row) == _width(table[0]) for row in table) / len(table)
    recognised = 0 if position is None else _recognised(table[0], known)
    return recognised, len(table[0]) > 1 and even >= (1 if position is None else 0.5), even, len(table[0])


def _recognised(cells: list[str], known: Collection[str]) -> int:
    return sum(plain(cell) in known and not _NUMBER.fullmatch(cell) for cell in cells)


def _width(cells: list[str]) -> int:
    return max(at for at, cell in enumerate(cells, start=1) if cell)


def _usual_width(rows: Rows) -> int:
    """Return the commonest width in the lower half of the rows, which titles seldom reach."""
    return max(Counter(map(_width, rows[len(rows) // 2 :])).items(), key=lambda item: item[::-1], default=(0, 0))[0]


def _numbers_columns(cells: list[str], below: Rows) -> bool:
    """Tell whether the row's numbers count its columns, as in `id,0,1,2`, or in the `,0` that pandas writes."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    counts = any(numbers == [str(start + at) for at in range(len(numbers))] for start in (0, 1))
    return counts and (len(numbers) > 1 or (cells == ["", "0"] and all(row[0] for row in below)))


def _vote(cell: str, column: list[str]) -> _Vote | None:
    values = [value for value in column if value not in MISSING]
    if cell in MISSING or not values:
        return None
    forms = Counter(map(_form, values))
    usual, count = forms.most_common(1)[0]
    if _form(cell) == "number" and forms["number"]:
        # A whole number above fractions may be a class's number.
        fractions = sum(not value.isdigit() for value in values if _NUMBER.fullmatch(value))
        return None if cell.isdigit() and 2 * fractions > len(values) else _Vote.NUMBER
    if cell in values:
        return _Vote.VALUE
    if usual == "word" or 2 * count <= len(values):
        return None
    if _form(cell) == usual:
        return _Vote.VALUE
    return _Vote.NAME if usual == "number" or (usual != "prose" and _form(cell) == "word") else None


@lru_cache(maxsize=1 << 16)
def _form(cell: str) -> str:
    if _NUMBER.fullmatch(cell):
        return "number"
    if len(cell.split(maxsplit=_FEWEST_WORDS_IN_PROSE)) >= _FEWEST_WORDS_IN_PROSE:
        return "prose"
    if FILE_ENDING.search(cell):
        return "file"
    return "code" if any(map(str.isdigit, cell)) else "word"
