"""What a user's table says in its columns, whether it lists a dataset or holds predictions: patients and flags."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from medbench.data.classes import canonical
from medbench.errors import Flag, ask, listing
from medbench.io.table import INDEX, Table, plain

NO_COLUMN = "none"  # the user's answer that no column has a role
_PATIENT = re.compile(
    r"(anon|pseudo)?(patient|subject|participant|person|pat|subj)s?(u?id|no|nr|num|number|code|key|name)?|mrn"
)
_HOLDERS = {"patient", "subject", "case", "accession"}
_NUMBERING = ("id", "uid", "no", "nr", "number", "code")
# Words that say what else a column is, however its values group the cases.
_DESCRIPTIVE = {
    *("age", "sex", "gender", "race", "ethnicity", "weight", "height", "bmi", "width", "size", "spacing", "rows"),
    *("site", "hospital", "centre", "center", "institution", "country", "scanner", "manufacturer", "modality"),
    *(
        "date",
        "time",
        "year",
        "month",
        "fold",
        "view",
        "frontal",
        "ap",
        "slice",
        "frame",
        "rad",
        "reader",
        "rater",
        "annotator",
    ),
    *("class", "label", "category", "diagnosis", "grade", "stage", "location", "localization", "note", "notes"),
}
_FEWEST_GROUPS, _FEWEST_CODES = 8, 4  # fewer values are a kind of case, such as a scanner, unless they look like P01


def words_in(header: str) -> list[str]:
    """In lower case, so that `PatientID` and `patient_id` have the same."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*|\d+", header)]


def describes_cases(header: str) -> bool:
    """Whether the header names a property such as age or site, which is neither an id nor a patient."""
    return bool(_DESCRIPTIVE & set(words_in(header)))


def names_patients(header: str) -> bool:
    return bool(_PATIENT.fullmatch(plain(header)))


def alike(table: Table, headers: Sequence[str]) -> bool:
    """Whether the columns group the rows in the same way."""
    return len({pd.factorize(table.texts(header))[0].tobytes() for header in headers}) <= 1


def patient_column(table: Table, chosen: str | None, taken: Collection[str | None], flag: Flag) -> str | None:
    """The column that holds each case's patient, in a table with one row per case. `taken` have other roles.

    A column that groups the cases as patients would, under a header that does not say so, is asked about.
    """
    if chosen is not None:
        return None if plain(chosen) == NO_COLUMN else table.require((), "patient", chosen)
    filled = [header for header in table.columns if not table.blanks(header).all()]
    named = [header for header in filled if names_patients(header)]
    if named and alike(table, named):
        return named[0]
    if doubtful := named or [header for header in filled if header not in taken and _groups_cases(table, header)]:
        cause = (
            f"{table.source}: {listing(map(repr, doubtful))} may hold patient ids. A patient's cases must be "
            "split and resampled together."
        )
        raise ask(cause, flag, "patient_column", [*doubtful, NO_COLUMN])
    return None


def _groups_cases(table: Table, header: str) -> bool:
    known = ~table.blanks(header)
    values = set(table.texts(header)[known])
    if not 1 < len(values) < known.sum() or header == INDEX:
        return False
    # The last word says what a column is: site_patient_id is a patient's, and patient_age is not.
    subject = [word for word in words_in(header) if word not in _NUMBERING][-1:]
    if _HOLDERS.intersection(subject) or plain(header) == "hospitalnumber":
        return True
    if describes_cases(header):
        return False
    if {"id", "uid", "patient", "subject"}.intersection(words_in(header)):
        return True
    numbers = table.numbers_or_nan(header)[known]
    if (numbers % 1 > 0).any() or np.median([len(value.split()) for value in values]) > 3:
        return False  # measurements, or prose
    coded = np.isnan(numbers).all() and all(any(map(str.isdigit, value)) for value in values)
    return len(values) >= (_FEWEST_CODES if coded else _FEWEST_GROUPS)


def flag_columns(
    table: Table, headers: Sequence[str], blank: str | None, uncertain: str | None, flag: Flag
) -> tuple[np.ndarray, np.ndarray]:
    """A 0/1 column for each class as (cases, classes), and which rows `blank` or `uncertain` say to skip."""
    values = np.column_stack([table.numbers_or_nan(header) for header in headers])
    blanks = np.column_stack([table.blanks(header) for header in headers])
    for header, column, empty in zip(headers, values.T, blanks.T, strict=True):
        table.refuse(~np.isin(column, (-1, 0, 1)) & ~empty, header, "Flags are 0 or 1. Recode it.")
    flags, skipped = values == 1, np.zeros(len(table), bool)
    for cells, name, meaning, what, choices in (
        (blanks, "blank", blank, "is blank", ("negative", "skip")),
        (values == -1, "uncertain", uncertain, "is -1", ("negative", "positive", "skip")),
    ):
        if cells.any() and meaning is None:
            row, at = np.argwhere(cells)[0]
            cause = f"{table.where(row)}: {headers[at]} {what}, as are {cells.sum():,} cells in all."
            raise ask(f"{cause} That can mean absent or unknown.", flag, name, choices)
        flags |= cells & (meaning == "positive")
        skipped |= cells.any(axis=1) & (meaning == "skip")
    return flags.astype(int), skipped


def one_spelling(cells: np.ndarray) -> np.ndarray:
    """Patient ids without the differences that typing and spreadsheets leave, such as 007 and 7."""
    spelling = {canonical(text): text for text in sorted(set(cells), reverse=True)}
    same = {text: spelling[canonical(text)] for text in set(cells)}
    return np.array([same[text] for text in cells], object)
