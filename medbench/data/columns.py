"""What a column of a user's table holds, whether the table lists a dataset, predictions or objects."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from medbench.data.classes import canonical, comparable, in_order
from medbench.data.headers import Header, Name, Word
from medbench.errors import Flag, MedbenchError, ask, listing, option
from medbench.io.table import FILE_ENDING, INDEX, MISSING, Table, plain

NO_COLUMN = "none"  # the user's answer that no column has a role
_FEWEST_GROUPS, _FEWEST_CODES = 8, 4  # fewer values are a kind of case, such as a scanner, unless they look like P01
_PATH = re.compile(r"[/\\].*\.\w{2,4}$")
_FEWEST_WORDS, _LONGEST_LABEL_WORDS = 3, 7


class Column(Header):
    """A header with its cells. Each fact about them is worked out once, when it is first asked for."""

    def __init__(self, table: Table, header: str) -> None:
        super().__init__(header)
        self.table, self.source = table, table.source

    @classmethod
    def chosen(cls, table: Table, part: str, name: str) -> "Column":
        """Return the column that the user named, or refuse a table that lacks it."""
        return cls(table, table.require((), part, name))

    @cached_property
    def texts(self) -> np.ndarray:
        return self.table.texts(self.header)

    @cached_property
    def blanks(self) -> np.ndarray:
        return self.table.blanks(self.header)

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.texts[~self.blanks])

    @cached_property
    def codes(self) -> np.ndarray:
        """Return a number for each cell, which counts the distinct texts in the order in which they appear."""
        return pd.factorize(self.texts)[0]

    @cached_property
    def values(self) -> np.ndarray:
        """Return each cell's number, or NaN."""
        return self.table.numbers_or_nan(self.header)

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.values[np.isfinite(self.values)]

    @cached_property
    def numeric(self) -> bool:
        return bool(2 * len(self.numbers) > (~self.blanks).sum())

    @cached_property
    def has_fraction(self) -> bool:
        return bool((self.numbers % 1).any())

    @property
    def fractional(self) -> bool:
        return self.numeric and self.has_fraction

    @cached_property
    def shares(self) -> bool:
        """Tell whether it holds numbers from 0 to 1."""
        return self.numeric and bool(self.numbers.min() >= -1e-6 and self.numbers.max() <= 1 + 1e-6)

    @cached_property
    def flags(self) -> bool:
        """Tell whether it holds 0 and 1, perhaps with -1 and blanks."""
        return (self.numeric or bool(self.blanks.all())) and bool(np.isin(self.numbers, (-1, 0, 1)).all())

    @cached_property
    def prose(self) -> bool:
        """Tell whether it holds sentences, and not labels or file names."""
        if self.table.columns[self.header].dtype != object or not len(texts := self.texts[~self.blanks][:200]):
            return False
        names = (FILE_ENDING.search(text) or _PATH.search(text) or "|" in text for text in texts)
        words = np.median([0 if name else len(text.split()) for text, name in zip(texts, names, strict=True)])
        return bool(words > _LONGEST_LABEL_WORDS or (words >= _FEWEST_WORDS and 2 * len(set(texts)) > len(texts)))

    @cached_property
    def classes(self) -> dict[str, str]:
        """Map each label's comparable form to the label as it is shown."""
        texts = sorted(self.distinct, reverse=True)
        return {key: key if key.isdigit() else text for key, text in zip(map(comparable, texts), texts, strict=True)}

    @property
    def names(self) -> list[str]:
        return in_order(self.classes.values())

    @cached_property
    def labels(self) -> np.ndarray:
        """Return each cell's comparable form, with "" for a blank."""
        positions, texts = pd.factorize(self.texts)
        return np.array(["" if text in MISSING else comparable(text) for text in texts], object)[positions]

    def coded_like(self, other: "Column") -> bool:
        return self.classes.keys() <= other.classes.keys()

    def says_the_same(self, other: "Column") -> bool:
        """Tell whether both hold the same labels, or one holds names and the other their numbers."""
        if self.classes.keys() & other.classes.keys():
            return np.array_equal(self.labels, other.labels)
        return alike([self.labels, other.labels])

    def filled(self) -> np.ndarray:
        return self.table.filled(self.header)

    def refuse(self, wrong: np.ndarray, remedy: str) -> None:
        self.table.refuse(wrong, self.header, remedy)


def columns_of(table: Table, taken: Collection[str | None] = (INDEX,)) -> list[Column]:
    return [Column(table, header) for header in table.columns if header not in taken]


def headers_of(columns: Iterable[Column]) -> list[str]:
    return [column.header for column in columns]


def declined(chosen: str | None) -> bool:
    """Tell whether the user answered that no column has the role."""
    return plain(chosen or "") == NO_COLUMN


def alike(columns: Iterable[np.ndarray]) -> bool:
    """Tell whether these columns' cells group the rows in the same way."""
    return len({pd.factorize(cells)[0].tobytes() for cells in columns}) <= 1


def without_repeats(columns: Sequence[Column]) -> list[Column]:
    """Return the columns that do not say the same as an earlier one."""
    return [column for at, column in enumerate(columns) if not any(map(column.says_the_same, columns[:at]))]


def which(
    cause: str, name: str, readings: Iterable[Column | Sequence[Column] | str], flag: Flag = option
) -> MedbenchError:
    """Return the question whose answers are these columns, sets of columns or words."""
    answers = (",".join(headers_of(each)) if isinstance(each, list | tuple) else str(each) for each in readings)
    return ask(cause, flag, name, dict.fromkeys(answers))


def which_one(columns: Sequence[Column], what: str, name: str) -> MedbenchError:
    return which(f"{columns[0].source}: each of {listing(columns, 20)} could be the {what}.", name, columns)


def patient_column(table: Table, chosen: str | None, taken: Collection[str | None], flag: Flag) -> str | None:
    """Return the header of each case's patient, in a table with one row per case. `taken` have other roles.

    A column that groups the cases as patients would, under a header that does not say so, is asked about.
    """
    if chosen is not None:
        return None if declined(chosen) else table.require((), "patient", chosen)
    columns = columns_of(table)
    named = [column for column in columns if column.is_named(Name.PATIENT) and column.distinct]
    if named and alike(column.texts for column in named):
        return named[0].header
    if doubtful := named or [column for column in columns if column.header not in taken and _groups_cases(column)]:
        cause = (
            f"{table.source}: {listing(map(repr, headers_of(doubtful)))} may hold patient ids. A patient's cases "
            "must be split and resampled together."
        )
        raise which(cause, "patient_column", [*doubtful, NO_COLUMN], flag)
    return None


def _groups_cases(column: Column) -> bool:
    if not 1 < len(column.distinct) < (~column.blanks).sum():
        return False
    # The last word says what a column is: site_patient_id is a patient's, and patient_age is not.
    last = [word for word in column.written if word not in Word.NUMBERING.words][-1:]
    if Word.HOLDER.words.intersection(last) or column.plain == "hospitalnumber":
        return True
    if column.spells(Word.PROPERTY):
        return False
    if column.spells(Word.PERSON) or {"id", "uid"} & set(column.written):
        return True
    if column.has_fraction or np.median([len(text.split()) for text in column.distinct]) > 3:
        return False  # measurements, or prose
    coded = np.isnan(column.values).all() and all(any(map(str.isdigit, text)) for text in column.distinct)
    return len(column.distinct) >= (_FEWEST_CODES if coded else _FEWEST_GROUPS)


def meaning_of(column: Column, gaps: np.ndarray, name: str, given: str | None, possible: list[str], flag: Flag) -> str:
    """Return what the option `name`, blank or uncertain, says that these cells mean. Ask if it is not `possible`."""
    if given is None or given not in possible:
        lines = f"{column.table.unit} {listing(np.sort(column.table.lines[gaps]))}"
        fault = f"no {column} on {lines}" if name == "blank" else f"{column} is -1 on {lines}"
        raise ask(f"{column.source}: {fault}. Fill it in, or say what that means.", flag, name, possible)
    return given


def flag_columns(
    columns: Sequence[Column], blank: str | None, uncertain: str | None, flag: Flag
) -> tuple[np.ndarray, np.ndarray]:
    """Return a 0/1 column for each class as (cases, classes), and the rows that `blank` or `uncertain` say to skip."""
    for column in columns:
        column.refuse(~np.isin(column.values, (-1, 0, 1)) & ~column.blanks, "Flags are 0 or 1. Recode it.")
    values = np.column_stack([column.values for column in columns])
    flags, skipped = values == 1, np.zeros(len(values), bool)
    for gaps, name, given, possible in (
        (np.isnan(values), "blank", blank, ["negative", "skip"]),
        (values == -1, "uncertain", uncertain, ["negative", "positive", "skip"]),
    ):
        if gaps.any():
            first = np.argwhere(gaps)[0, 1]
            meaning = meaning_of(columns[first], gaps[:, first], name, given, possible, flag)
            flags |= gaps & (meaning == "positive")
            skipped |= gaps.any(axis=1) & (meaning == "skip")
    return flags.astype(int), skipped


def one_spelling(cells: np.ndarray) -> np.ndarray:
    """Return the cells without the differences that typing and spreadsheets leave, such as 007 and 7."""
    spelling = {canonical(text): text for text in sorted(set(cells), reverse=True)}
    same = {text: spelling[canonical(text)] for text in set(cells)}
    return np.array([same[text] for text in cells], object)
