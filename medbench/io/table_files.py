"""Tables from CSV, TSV, xlsx, JSON, JSONL, npy and npz files, and from DataFrames, arrays and tensors."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.errors import MedbenchError, first_line, listing
from medbench.io.archive import DAMAGE, Archive
from medbench.io.header import SAMPLED_ROWS, header_position, regularity
from medbench.io.table import INDEX, Table
from medbench.io.text import DELIMITERS, LARGEST_TEXT_BYTES, parse_json, read_text, rows_of, tidy

Row = tuple[int, list[str]]


def read_table(path: Path, known: Collection[str] = ()) -> Table:
    """Read a table. Its header row and separator are found from its structure, with `known` headers as a hint."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return from_array(read_npy(path), str(path))
    if suffix == ".npz":
        return from_columns(read_npz(path), str(path))
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(path, known)
    text = read_text(path)
    if path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson")):
        return _from_json(path, text)
    top = "\n".join(text.split("\n", SAMPLED_ROWS)[:SAMPLED_ROWS])
    excerpts = {mark: [cells for _, cells in rows_of(path, top, mark, whole=False)] for mark in DELIMITERS}
    # Of two that fit alike, the one that is rarer inside values.
    delimiter = max(DELIMITERS, key=lambda mark: (regularity(excerpts[mark], known), mark in "\t;"))
    return _from_rows(str(path), rows_of(path, text, delimiter), known, "line")


def read_npz(path: Path) -> dict[str, np.ndarray]:
    archive = Archive(path, files.checksum(path))
    return {name: archive.read(name) for name in archive.names}


def read_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except DAMAGE as error:
        raise MedbenchError(
            f"{path} is not a plain .npy array ({first_line(error)}). Save it again with numpy.save, without objects."
        ) from error


def to_numpy(values: Any, source: str) -> np.ndarray:
    """Return an array from a sequence, a pandas object or either framework's tensor."""
    if hasattr(values, "asnumpy"):
        return values.asnumpy()
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    if isinstance(values, list | tuple) and values and any(hasattr(values[0], name) for name in ("asnumpy", "detach")):
        values = [to_numpy(value, source) for value in values]
    try:
        return np.asarray(values)
    except ValueError as error:
        raise MedbenchError(f"The rows of {source} differ in length. Give one row of equal length per case.") from error


def from_array(values: Any, source: str) -> Table:
    array = to_numpy(values, source)
    if array.ndim not in (1, 2) or not array.size:
        raise MedbenchError(f"{source} is shaped {array.shape}. Give one value or one row per case.")
    columns = {str(at): _cells(column) for at, column in enumerate(array.reshape(len(array), -1).T)}
    return Table(source, columns, np.arange(len(array)), "row", named=False)


def from_pandas(table: pd.DataFrame | pd.Series, source: str) -> Table:
    """Make a table of a pandas object. An index that has a name, or is not just 0, 1, 2, …, counts as the ids."""
    named = isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex)
    pairs = [(str(name), _cells(cells.to_numpy())) for name, cells in table.items()] if named else []
    if not named:
        pairs = list(from_array(table.to_numpy(), source).columns.items())
    if table.index.name is not None or not isinstance(table.index, pd.RangeIndex):
        pairs.insert(0, (INDEX, _cells(table.index.to_numpy())))
    return _assemble(source, pairs, np.arange(len(table)), "row", named)


def from_columns(columns: Mapping[str, Any], source: str, lines: np.ndarray | None = None, unit: str = "row") -> Table:
    """Make a table of named arrays. A column of vectors named x becomes the columns x_0, x_1, …"""
    pairs = []
    for name, values in columns.items():
        array = to_numpy(values, f"{name} in {source}")
        if array.ndim not in (1, 2) or not array.size:
            raise MedbenchError(f"{source}: {name} is shaped {array.shape}. Give one value or one row per case.")
        table = array.reshape(len(array), -1)
        pairs += [(f"{name}_{at}" if table.shape[1] > 1 else name, _cells(cells)) for at, cells in enumerate(table.T)]
    if len({len(cells) for _, cells in pairs}) > 1:
        lengths = listing(f"{name} {len(values)}" for name, values in columns.items())
        raise MedbenchError(f"{source}: the arrays differ in length ({lengths}). Give each one row per case.")
    return _assemble(source, pairs, np.arange(len(pairs[0][1]) if pairs else 0) if lines is None else lines, unit)


def from_records(records: list[Any], source: str, lines: Iterable[int], unit: str) -> Table:
    numbers = np.fromiter(lines, int)
    for line, record in zip(numbers, records, strict=True):
        if not isinstance(record, dict):
            raise MedbenchError(f'{source}, {unit} {line}: not an object. Give one {{"id": …, …}} per case.')
    columns: dict[str, np.ndarray] = {}
    for name in dict.fromkeys(key for record in records for key in record):
        values = [record.get(name) for record in records]
        if all(isinstance(value, dict) for value in values):
            inner = from_records(values, source, numbers, unit).columns
            columns |= {f"{name}_{key}": cells for key, cells in inner.items()}
        elif isinstance(values[0], list) and values[0] and _is_vector(name, values[0]):
            for line, value in zip(numbers, values, strict=True):
                if not isinstance(value, list) or len(value) != len(values[0]):
                    raise MedbenchError(f"{source}, {unit} {line}: {name} needs {len(values[0])} numbers, as before.")
            columns[name] = np.array([[_text(item) for item in value] for value in values], object)
        else:
            columns[name] = np.array([_text(value) for value in values], object)
    return from_columns(columns, source, numbers, unit)


def _is_vector(name: str, items: list[Any]) -> bool:
    """Tell whether a list holds numbers, and not class names."""
    return name == "bbox" or any(isinstance(item, int | float) for item in items)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(map(_text, value))
    if isinstance(value, bytes):
        return tidy(value.decode(errors="replace"))
    return "" if value is None or value is pd.NA or (isinstance(value, float) and np.isnan(value)) else tidy(str(value))


def _cells(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.kind in "biuf" else np.array([_text(value) for value in array.tolist()], object)


def _assemble(
    source: str, pairs: list[tuple[str, np.ndarray]], lines: np.ndarray, unit: str, named: bool = True
) -> Table:
    if not len(lines):
        raise MedbenchError(f"{source} has no rows. Add one row per case.")
    columns: dict[str, np.ndarray] = {}
    for header, cells in pairs:
        if not header or re.fullmatch(r"Unnamed: [\d.]+", header):
            # Each saving by pandas adds row numbers in front of the index that was there.
            if (cells.dtype != object or any(cells)) and (INDEX not in columns or _counts_rows(columns[INDEX])):
                columns[INDEX] = cells
        elif columns.setdefault(header, cells) is not cells:
            raise MedbenchError(f"{source} has two columns named {header!r}. Rename one.")
    return Table(source, columns, lines, unit, named)


def _counts_rows(cells: np.ndarray) -> bool:
    return all(str(cell) == str(at) for at, cell in enumerate(cells))


def _from_rows(source: str, rows: Iterator[Row], known: Collection[str], unit: str) -> Table:
    top = list(itertools.islice(rows, SAMPLED_ROWS))
    if not top:
        raise MedbenchError(f"{source} has no rows. Add a header row, and one row per case.")
    if (position := header_position([cells for _, cells in top], known)) is None:
        raise MedbenchError(
            f"{source} has no header row above its data ({unit} {top[0][0]} is {listing(top[0][1])[:80]!r}). "
            "Add one that names the columns."
        )
    header, body, lines = top[position][1], [], []
    width = max(at for at, cell in enumerate(header, start=1) if cell)
    for line, cells in itertools.chain(top[position + 1 :], rows):
        if any(cells[width:]):
            raise MedbenchError(
                f"{source}, {unit} {line}: {len(cells)} cells under {width} headers. "
                "Put quotes round any value that contains the delimiter, or name the other columns."
            )
        if cells != header:
            body.append(cells[:width] + [""] * (width - len(cells)))
            lines.append(line)
    return _assemble(source, list(zip(header, np.array(body, object).T, strict=False)), np.array(lines), unit)


def _from_json(path: Path, text: str) -> Table:
    if text.lstrip().startswith("["):
        records = parse_json(text, path)
        return from_records(records, str(path), range(1, len(records) + 1), "entry")
    lines = {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip()}
    return from_records([parse_json(line, path, number) for number, line in lines.items()], str(path), lines, "line")


def _from_workbook(path: Path, known: Collection[str]) -> Table:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_TEXT_BYTES:
                raise MedbenchError(f"{path} unpacks to over {LARGEST_TEXT_BYTES / 1e9:g} GB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            tabs = {}
            for tab in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                tab.reset_dimensions()
                rows = [(line, [_text(cell) for cell in row]) for line, row in enumerate(tab.values, start=1)]
                tabs[tab.title] = [row for row in rows if any(row[1])]
    except (*DAMAGE, KeyError, TypeError) as error:
        raise MedbenchError(f"{path} is not a readable workbook ({first_line(error)}). Save it again.") from error
    # A sheet with known headers is the table, then one with several columns; the others hold notes.
    forms = {
        name: regularity([cells for _, cells in rows[:SAMPLED_ROWS]], known) for name, rows in tabs.items() if rows
    }
    ranks = {name: (recognised > 0, recognised > 0 or even) for name, (recognised, even, *_) in forms.items()}
    tables = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(tables) > 1:
        raise MedbenchError(
            f"{path} has tables on several sheets ({listing(tables)}). Save the one to score by itself."
        )
    return _from_rows(str(path), iter(tabs[tables[0]] if tables else []), known, "row")
