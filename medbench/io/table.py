"""A table of named columns that remembers where each row came from, so that a fault can be named."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from medbench.errors import MedbenchError, listing

FILE_ENDING = re.compile(
    r"(?<=.)\.(png|jpe?g|tiff?|bmp|webp|dcm|mha|mhd|nrrd|nhdr|npy|xml|nii|(nii\.)?gz)$", re.IGNORECASE
)
TRUTH_VALUES = {"false": "0", "no": "0", "true": "1", "yes": "1"}
INDEX = "(index)"  # what a column with no header is called
MISSING = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "-", "?"))


def plain(header: str) -> str:
    """Return a header without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", header).casefold()


@dataclass(frozen=True)
class Table:
    """Each column holds numbers, or strings as objects. `named` is false for an array, whose headers are 0, 1, …"""

    source: str
    columns: dict[str, np.ndarray]
    lines: np.ndarray
    unit: str = "line"
    named: bool = True
    # The columns that were read as numbers, which is most of the work in a large table.
    _parsed: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Table":
        table = replace(
            self, columns={name: cells[rows] for name, cells in self.columns.items()}, lines=self.lines[rows]
        )
        table._parsed.update({name: values[rows] for name, values in self._parsed.items()})
        return table

    def find(self, spellings: Sequence[str], chosen: str | None = None) -> str | None:
        """Return the header that the user chose if this table has it, or else the first of `spellings` that it has."""
        if chosen in self.columns:
            return chosen
        for spelling in [plain(chosen), *spellings] if chosen else spellings:
            matches = [header for header in self.columns if plain(header) == spelling and header != INDEX]
            if len(matches) > 1:
                raise MedbenchError(f"{self.source} has columns {listing(map(repr, matches))}. Rename all but one.")
            if matches:
                return matches[0]
        return None

    def require(self, spellings: Sequence[str], role: str, chosen: str | None = None) -> str:
        if (header := self.find(() if chosen else spellings, chosen)) is None:
            raise MedbenchError(
                f"{self.source} has no {chosen or role} column, only: {listing(self.columns, 20)}. Add or rename one."
            )
        return header

    def unused(self, used: Iterable[str | None]) -> list[str]:
        others = [header for header in self.columns if header not in {*used, INDEX}]
        return [f"Columns not used: {listing(others, 10)}."] if others else []

    def texts(self, header: str) -> np.ndarray:
        cells = self.columns[header]
        if cells.dtype == object:
            return cells
        distinct, positions = np.unique(cells, return_inverse=True)
        return np.array([str(value).removesuffix(".0") for value in distinct.tolist()], object)[positions]

    def blanks(self, header: str) -> np.ndarray:
        cells = self.columns[header]
        return pd.Series(cells).isin(MISSING).to_numpy() if cells.dtype == object else np.isnan(cells)

    def filled(self, header: str) -> np.ndarray:
        if (blank := self.blanks(header)).any():
            raise MedbenchError(
                f"{self.source}: no {header} on {self.unit} {listing(np.sort(self.lines[blank]))}. "
                "Fill it in, or remove the row."
            )
        return self.texts(header)

    def numbers_or_nan(self, header: str) -> np.ndarray:
        cells = self.columns[header]
        if cells.dtype != object:
            return cells.astype(float)
        if header not in self._parsed:
            try:
                self._parsed[header] = cells.astype(float)
            except ValueError:
                positions, distinct = pd.factorize(cells)
                self._parsed[header] = np.array([_number(cell) for cell in distinct])[positions]
        return self._parsed[header].copy()

    def numbers(self, header: str) -> np.ndarray:
        values, cells = self.numbers_or_nan(header), self.columns[header]
        self.refuse(~np.isfinite(values), header, "Give a finite number, or remove the case from every file.")
        if cells.dtype == object and "," in "".join(cells):
            commas = np.array(["," in cell for cell in cells])
            thousands = np.array([bool(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell)) for cell in cells])
            # Only another comma in the column, as in 0,5, shows that 1,200 is a decimal.
            if (thousands == commas).all() or "." in "".join(cells):
                self.refuse(thousands, header, "The comma may mark thousands or decimals. Remove it, or use a point.")
        return values

    def refuse(self, wrong: np.ndarray, header: str, remedy: str) -> None:
        if wrong.any():
            row = int(np.flatnonzero(wrong)[self.lines[wrong].argmin()])
            more = f" ({wrong.sum()} rows are wrong)" if wrong.sum() > 1 else ""
            column = header if self.named else f"column {header}"
            raise MedbenchError(
                f"{self.where(row)}: {column} is {str(self.columns[header][row])[:60]!r}{more}. {remedy}"
            )


def _number(cell: str) -> float:
    """Read a number that may have a decimal comma, a typographic minus or a per cent sign, or be a word for 0 or 1."""
    text = TRUTH_VALUES.get(cell.casefold(), cell).replace(",", ".").replace("−", "-").removeprefix("'")
    try:
        return float(text[:-1].strip() + "e-2") if text.endswith("%") else float(text)
    except ValueError:
        return np.nan
