"""A user's own table: an image a row, with any of labels, a mask, a report, a patient and a split."""

import re
import unicodedata
from contextlib import suppress
from pathlib import Path

import numpy as np

from medbench.cohorts.picture_tables import stem
from medbench.data.case_tables import CASES_TABLE, HEADERS, TABLE_SUFFIXES, filled_column, possible_paths, splits_column
from medbench.data.cases import flags_of
from medbench.data.classes import canonical
from medbench.data.faults import Fault, Unusable
from medbench.data.labels import encode_labels
from medbench.errors import MedbenchError, listing
from medbench.io.table import INDEX, Table, plain
from medbench.io.table_files import read_table
from medbench.radiographs.base import MASKED_SIDE, PLAIN_SIDE, Collection, Film, lost
from medbench.radiographs.joining import texts_in
from medbench.radiographs.masks import Boxes, MaskFile
from medbench.radiographs.pixels import space_of

ROLES = {
    **HEADERS,
    "path": (*HEADERS["path"], "frontal", "image1"),
    "label": (*HEADERS["label"], "findinglabels"),
    "second": ("image2", "path2", "lateral", "secondview"),
    "mask": ("mask", "maskpath", "maskfile", "segmentation"),
    "text": ("text", "report", "findings", "caption"),
}
_NEEDED = {"classification": "label", "segmentation": "mask", "report": "text", "retrieval": "text"}
_NO_FINDING = ("", "none", "nofinding", "nofindings")
_NEGATIVE = (*_NO_FINDING, "0", "no", "false", "negative", "normal", "healthy", "control", "absent")
_NOT_CLASSES = ("sex", "gender", "male", "female", "fold", "view", "id", "index", *_NO_FINDING)
_FLAGS_SHARE = 0.8  # of a column's cells, so that a slip in one does not lose the class
_SIZED_BY, _SIDE_STEP = 16, 32
Labels = list[tuple[int, ...] | Fault]


def table_in(folder: Path) -> Path:
    tables = [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in TABLE_SUFFIXES]
    tables = [path for path in tables if path.name.lower() == CASES_TABLE] or tables
    if len(tables) != 1:
        held = f"several tables ({listing(table.name for table in tables)})" if tables else "no CSV file"
        raise MedbenchError(
            f"{folder} holds {held}, and the layout of no known set. Set dataset to the path of a table, "
            "as in docs/benchx-data.md."
        )
    return tables[0]


def list_own(source: Path, task: str, *, predicting: bool) -> Collection:
    """When `predicting`, the truth may be absent, and cases that have no split are all test cases."""
    sheet = read_table(source, dict.fromkeys(spelling for spellings in ROLES.values() for spelling in spellings))
    headers = {role: sheet.find(spellings) for role, spellings in ROLES.items()}
    views = [sheet.require(ROLES["path"], "image"), *filter(None, [headers["second"]])]
    patients, splits = filled_column(sheet, headers["patient"]), splits_column(sheet, headers["split"])
    # A column that was left blank is no column.
    headers = {role: None if not header or sheet.blanks(header).all() else header for role, header in headers.items()}
    views = views if headers["second"] else views[:1]
    flagged = [] if headers["label"] else _flag_columns(sheet, set(headers.values()))
    found = Collection([], MASKED_SIDE if headers["mask"] else PLAIN_SIDE)
    found.notes += sheet.unused([*headers.values(), *flagged])
    labels = _named(sheet, headers["label"], found) if headers["label"] else _flagged(sheet, flagged, found)
    _check_task(sheet, task, headers, found, predicting)
    texts = texts_in(sheet, headers["text"]) if headers["text"] else None
    first_rows: dict[object, int] = {}
    for row, name in enumerate(sheet.filled(views[0])):
        film = Film(name.replace("\\", "/").removeprefix("./"), _located(source, sheet, row, "image", *views))
        if (first := first_rows.setdefault(film.id if isinstance(film.images, Fault) else film.images[0], row)) != row:
            raise MedbenchError(
                f"{source}: {sheet.unit}s {sheet.lines[first]} and {sheet.lines[row]} both name {name}. "
                'Give each image one row, and join several labels with "|".'
            )
        film.label, film.text, film.place = labels[row], None if texts is None else texts[row], sheet.where(row)
        film.listed_as = stem(name)
        film.patient = None if patients is None else str(patients[row])
        film.split = ("test" if predicting else None) if splits is None else str(splits[row])
        if headers["mask"]:
            film.mask = _mask(source, sheet, row, headers["mask"], _is_negative(film, found))
        found.films.append(film)
    found.side = _side(sorted(found.films, key=lambda film: film.id), found.side)
    return found


def _check_task(sheet: Table, task: str, headers: dict[str, str | None], found: Collection, predicting: bool) -> None:
    needed = _NEEDED[task]
    if not (found.classes if needed == "label" else headers[needed]) and (task == "retrieval" or not predicting):
        flags = ", or a 0/1 column for each class" * (needed == "label")
        raise MedbenchError(
            f"{sheet.source} has no filled {needed} column, which {task} needs; it has {listing(sheet.columns, 20)}. "
            f"Add one{flags}{', or set checkpoint to predict without it' * (task != 'retrieval')}."
        )
    if task == "classification" and len(found.classes) == 1 and not found.multilabel and not predicting:
        raise MedbenchError(f"{sheet.source} has only the class {found.classes[0]!r}. Add cases of another.")
    if task == "classification" and len(found.classes) == 2 and not found.multilabel:
        found.notes.append(f"The positive class is {found.classes[1]!r}.")


def _located(source: Path, sheet: Table, row: int, kind: str, *columns: str) -> tuple[Path, ...] | Fault:
    paths = []
    for column in columns:
        name = str(sheet.columns[column][row]).replace("\\", "/")
        for path in possible_paths(source.parent, name):
            with suppress(OSError):
                if path.is_file():
                    paths.append(path.resolve())
                    break
        else:
            cause = f"{source.parent / name} does not exist" if name else f"{column} is blank"
            return lost(f"missing {kind}", f"{sheet.where(row)}: {cause}.")
    return tuple(paths)


def _is_negative(film: Film, found: Collection) -> bool:
    if isinstance(film.label, Fault) or not found.classes:
        return False
    return all(_says_negative(found.classes[at], found.classes) for at in film.label)


def _says_negative(name: str, classes: tuple[str, ...]) -> bool:
    return plain(name) in _NEGATIVE or plain(name) in (f"no{plain(other)}" for other in classes)


def _mask(source: Path, sheet: Table, row: int, column: str, negative: bool) -> MaskFile | Boxes | Fault:
    if negative and sheet.columns[column][row] == "":
        return Boxes()
    paths = _located(source, sheet, row, "mask", column)
    return paths if isinstance(paths, Fault) else MaskFile(paths[0])


def _named(sheet: Table, column: str, found: Collection) -> Labels:
    """From a column of class names. Sets the collection's classes."""
    cells = np.array([unicodedata.normalize("NFKC", cell).rstrip(".") for cell in sheet.texts(column)])
    singles = {canonical(name) for cell in cells for name in cell.split("|")}
    parts = [[canonical(name) for name in re.split("[,;]", canonical(cell))] for cell in cells]
    joined = np.array([len(names) > 1 and any(name in singles for name in names) for names in parts])
    sheet.refuse(joined, column, 'Join several labels with "|".')
    found.multilabel = any("|" in cell for cell in cells)
    usable = ~sheet.blanks(column) & (cells != "") | (found.multilabel & (sheet.texts(column) == ""))
    if found.multilabel:
        cells = np.array(["|".join(n for n in cell.split("|") if plain(n) not in _NO_FINDING) for cell in cells])
    encoded = encode_labels(
        {"all": cells[usable].astype(str)}, "multilabel" if found.multilabel else None, sheet.source
    )
    flags = np.zeros((len(sheet), len(encoded.classes)), bool)
    flags[usable], found.classes = flags_of(encoded.labels["all"], len(encoded.classes)), encoded.classes
    if encoded.task == "binary" and [_says_negative(name, found.classes) for name in found.classes] == [False, True]:
        flags, found.classes = flags[:, ::-1], found.classes[::-1]
    if lone := [repr(name) for name, count in zip(found.classes, flags.sum(axis=0), strict=True) if count == 1]:
        found.notes.append(f"Classes that have one case, and may be slips: {listing(lone)}.")
    return _labels(sheet, flags, [column], ~usable[:, None])


def _flag_columns(sheet: Table, used: set[str | None]) -> list[str]:
    """In alphabetical order, as named classes are."""
    columns = []
    for header in sorted(set(sheet.columns) - {*used, INDEX}, key=canonical):
        values = sheet.numbers_or_nan(header)[~sheet.blanks(header)]
        if len(values) and np.isin(values, (-1, 0, 1)).mean() >= _FLAGS_SHARE and plain(header) not in _NOT_CLASSES:
            columns.append(header)
    return columns


def _flagged(sheet: Table, columns: list[str], found: Collection) -> Labels:
    """From a 0/1 column for each class. Sets the collection's classes."""
    if not columns:
        return [()] * len(sheet)
    blank = np.column_stack([sheet.texts(column) == "" for column in columns])
    values = np.where(blank, -1, np.column_stack([sheet.numbers_or_nan(column) for column in columns]))
    flags, wrong = values == 1, ~np.isin(values, (-1, 0, 1))
    found.notes.append(f"The classes are the columns {listing(columns, 30)}.")
    if unsure := int((values == -1).sum()):
        found.notes.append(f"Cells that are blank or -1 count as absent: {unsure:,}.")
    if len(columns) == 1:
        found.classes, flags = (f"no {columns[0]}", columns[0]), np.hstack([~flags, flags])
    else:
        found.classes, found.multilabel = tuple(columns), True
    return _labels(sheet, flags, columns, wrong)


def _labels(sheet: Table, flags: np.ndarray, columns: list[str], wrong: np.ndarray) -> Labels:
    labels: Labels = [tuple(np.flatnonzero(row).tolist()) for row in flags]
    for row, at in np.argwhere(wrong):
        labels[row] = lost("no label", f"{sheet.where(row)}: {columns[at]} is {sheet.columns[columns[at]][row]!r}.")
    return labels


def _side(films: list[Film], most: int) -> int:
    """Small images are not enlarged to `most`."""
    sides = []
    for images in [film.images for film in films if not isinstance(film.images, Fault)][:_SIZED_BY]:
        with suppress(Unusable):
            sides.append(max(space_of(images[0])))
    return min(-(-max(sides, default=most) // _SIDE_STEP) * _SIDE_STEP, most)
