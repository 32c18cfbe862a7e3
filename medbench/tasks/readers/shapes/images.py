"""Finding each object's image, by the columns whose values match. Many rows may share an image."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from medbench.core.problem import Options
from medbench.data.classes import canonical
from medbench.data.columns import columns_of, headers_of, which
from medbench.data.headers import Name, Word
from medbench.errors import MedbenchError, listing
from medbench.io.table import INDEX, Table, plain
from medbench.tasks.readers.id_columns import Key
from medbench.tasks.readers.joining import Ids, case_order, locate, loose
from medbench.tasks.readers.shapes.side import Side, is_constant_within, listed_images

_REMEDY = "List every image in the truth, with an empty row for one that has no object."


@dataclass(frozen=True)
class Images:
    """The truth's images in the order of their ids. `order` says where each stood in the truth.

    `numbered_in` is the column that joined the sides, if it holds mere numbers.
    """

    ids: list[str]
    order: np.ndarray
    joined_on: str
    numbered_in: str | None


class _ImageKey(Key):
    """A column that may say which image each row belongs to."""

    @property
    def certainty(self) -> int:
        """Return 2 if the header says image, 1 if it says id of some kind, and otherwise 0."""
        return 2 if self.is_named(Name.IMAGE) else int(self.is_named(Name.ID) or self.is_named(Name.PATIENT))

    @property
    def holds_numbers(self) -> bool:
        return all(canonical(text).isdigit() for text in self.spellings)

    @property
    def names_files(self) -> bool:
        return self.certainty == 2 and (self.plain == "filename" or not self.holds_numbers)

    def determines(self, other: Key) -> bool:
        return is_constant_within(self.codes, other.codes)


Pair = tuple[_ImageKey, _ImageKey]


def join_images(true: Side, pred: Side, options: Options) -> Images:
    """Join the sides on their images, and set each side's `image`."""
    listed = _listed_images(true, pred)
    ours, theirs = _columns(true, pred, listed, options)
    if true.given.images:
        ids, names = listed.texts("image_id").tolist(), ours.texts.tolist()
        true.image = listed_images(true.rows, ids)
    else:
        ours.filled()
        ids = names = list(ours.spellings)
        true.image = ours.codes
    pred.image = locate(theirs.ids, Ids(names, true.source), "is no image", _REMEDY)
    for side, column in ((true, ours), (pred, theirs)):
        side.roles["image"] = ["image_id", "file_name"] if side.given.images else [column.header]
    joined_on = ours.header if ours.header == theirs.header else f"{ours} and {theirs}"
    ids, parts = _divided(true, pred, list(ids))
    order = case_order(ids)
    for side in (true, pred):
        side.image = np.argsort(order)[side.image]
    numbered = ours.header if ours.holds_numbers and not parts else None
    if pred.given.format == "mappings" and theirs.header == "image_id":
        positions = pred.given.images or []
        if names != positions if true.given.images else not set(names) <= set(positions):
            raise MedbenchError(f"{true.source} has ids, and {pred.source} has none. Give each mapping its image_id.")
        joined_on, numbered = "their position", None
    return Images([ids[at] for at in order], order, ", with ".join([joined_on, *parts]), numbered)


def _listed_images(true: Side, pred: Side) -> Table:
    """Return the table of the truth's images: its list of them if it has one, and otherwise its rows."""
    given, ids = true.given, true.given.images
    if not ids:
        return true.rows
    if given.format == "YOLO" and not given.pictures and len(pred.rows):
        # YOLO needs no file for an image without objects, so only the predictions tell of those.
        known = set(map(loose, ids))
        columns = [column for column in _candidates(pred, pred.rows, None) if known & column.loosely]
        best = max(columns, key=lambda column: (column.certainty, len(known & column.loosely)), default=None)
        others = [text for text, key in best.spellings.items() if key not in known] if best else []
        if len(others) > len(ids):
            raise MedbenchError(
                f"{pred.source} has {len(others)} images with no file in {true.source}, such as {others[0]!r}. "
                "Give each an empty file if it has no object, and otherwise remove its predictions."
            )
        ids = [*ids, *others]
    named = {"image_id": ids} | ({"file_name": given.file_names} if given.file_names else {})
    return Table(true.source, {name: np.array(cells, object) for name, cells in named.items()}, np.arange(len(ids)))


def _candidates(side: Side, table: Table, chosen: str | None) -> list[_ImageKey]:
    if chosen and (header := table.find((), chosen)):
        return [_ImageKey(table, header)]
    headers = headers_of(side.open_columns()) if table is side.rows else table.columns
    columns = [column for header in headers if not (column := _ImageKey(table, header)).is_named(Name.CLASS)]
    columns = [
        column
        for column in columns
        if column.certainty or not (column.blanks.any() or column.spells(Word.PROPERTY) or column.has_fraction)
    ]
    # Where a header says image, another column serves only as a second name for the same images.
    if named := [column for column in columns if column.certainty == 2]:
        finest = max(named, key=lambda column: len(column.spellings))
        return [column for column in columns if column.determines(finest) and finest.determines(column)]
    if not columns:
        raise MedbenchError(f"{side.source} has no id column, only: {listing(table.columns, 20)}. Add or rename one.")
    return columns


def _columns(true: Side, pred: Side, listed: Table, options: Options) -> Pair:
    chosen = options.id_column
    if chosen and not any(table.find((), chosen) for table in (listed, pred.rows)):
        listed.require((), "id", chosen)
    pairs = list(itertools.product(_candidates(true, listed, chosen), _candidates(pred, pred.rows, chosen)))
    # A pair that matches in part is kept, so that its strangers are named and no worse pair takes its place.
    matching = [pair for pair in pairs if _share(pair) >= 0.5]
    expected = max(pairs, key=_rank)
    best = max(matching, key=_rank, default=expected)
    if not len(pred.rows):
        return max((ours for ours, _ in pairs), key=lambda ours: ours.certainty), expected[1]
    if _rank(expected)[0] > _rank(best)[0]:
        cause = f"{true.source} and {pred.source} name different files, such as {expected[0].texts[0]!r} and "
        cause += f"{expected[1].texts[0]!r}. Name them alike, unless their {best[0]} means the same images."
        raise which(cause, "id_column", best[:1])
    if _rank(expected)[1] and not max(column.certainty for column in best):
        return expected
    if best[0].is_named(Name.PATIENT):
        finer = [pair for pair in matching if _refines(pair, best) and INDEX not in (pair[0].header, pair[1].header)]
        best = max(finer, key=_rank, default=best)
    rivals = [pair for pair in matching if _rivals(pair, best)]
    if rivals:
        side = int(all(pair[0] is best[0] for pair in rivals))
        headers = list(dict.fromkeys(pair[side].header for pair in (best, *rivals)))
        cause = f"The images of {true.source} and {pred.source} can be joined on {' or '.join(headers)}."
        raise which(cause, "id_column", headers)
    return best


def _share(pair: Pair) -> float:
    known, keys = set(pair[0].spellings.values()), pair[1].spellings.values()
    return sum(key in known for key in keys) / max(len(keys), 1)


def _rank(pair: Pair) -> tuple[bool, int, bool, bool, int]:
    ours, theirs = pair
    certainties = (ours.certainty, theirs.certainty)
    numbered = INDEX in (ours.header, theirs.header)
    same = ours.plain == theirs.plain and min(certainties) > 0
    return ours.names_files and theirs.names_files, min(certainties), same, not numbered, max(certainties)


def _refines(pair: Pair, other: Pair) -> bool:
    """Tell whether `pair` divides the images of `other`, as images divide patients, and never contradicts it."""
    rows, other_rows, groups = Key.rows_for(*pair), Key.rows_for(*other), other[0].codes
    return pair[0].determines(other[0]) and bool(((groups[rows] == groups[other_rows]) | (rows < 0)).all())


def _rivals(pair: Pair, best: Pair) -> bool:
    """Tell whether `pair` joins the rows in another way than `best`, and the headers do not settle which is meant."""
    if _refines(best, pair) and (_refines(pair, best) or pair[0].is_named(Name.PATIENT)):
        return False
    if (_share(pair) < _share(best) and _rank(pair) != _rank(best)) or INDEX in (pair[0].header, pair[1].header):
        return False
    counts_rows = best[1].unique and best[1].certainty < 2 and best[1].holds_numbers
    numbers_rows = counts_rows and pair[1] is not best[1] and not _refines(best, pair)
    return _rank(pair) == _rank(best) or numbers_rows or _refines(pair, best)


def _divided(true: Side, pred: Side, ids: list[str]) -> tuple[list[str], list[str]]:
    """Make each slice, frame or view an image of its own, where rows of one id differ in them."""
    parts = []
    for side, other in ((true, pred), (pred, true)):
        for column in side.open_columns():
            if not (kind := Word.PART.words & column.words) or not side.varies_within_images(column):
                continue
            twin = next((each for each in other.open_columns() if kind & each.words), None)
            if twin is None and len(other.rows):
                raise MedbenchError(
                    f"{side.source} has several values of {column} for one image, and {other.source} has no such "
                    "column. Add it there, or give each its own id."
                )
            named = []
            for each in (true, pred):
                header = (column if each is side else twin or column).header
                each.roles["image"].append(header)
                cells = zip(each.image, each.rows.texts(header) if len(each.rows) else (), strict=True)
                named.append([f"{ids[at]} {min(kind)} {canonical(cell)}" for at, cell in cells])
            true.image, distinct = pd.factorize(np.array(named[0], object))
            ids = distinct.tolist()
            pred.image = locate(Ids(named[1], pred.source, pred.rows), Ids(ids, true.source), "is no image", _REMEDY)
            parts.append(column.header)
    return ids, parts


def image_tables(true: Side, pred: Side, images: Images, options: Options) -> list[Table]:
    """Return what the sides say of each image, such as its patient or site, in columns that are constant within it."""
    tables = []
    if (details := true.given.details) is not None:
        routine = ("id", "width", "height", "license", "date_captured", "coco_url", "flickr_url")
        columns = {name: cells for name, cells in details.columns.items() if name not in routine or name in options.by}
        tables.append(replace(details, columns=columns).take(images.order))
    for side in (true, pred):
        present, first = np.unique(side.image, return_index=True)
        if side.given.images or len(present) < len(images.ids):
            continue
        constant, free = {}, {*headers_of(side.open_columns()), *side.roles["image"]}
        for column in columns_of(side.rows, ()):
            patient = column.is_named(Name.PATIENT) or column.plain == plain(options.patient_column or "")
            if patient or column.plain in map(plain, options.by) or column.header in free:
                differs = column.texts[first][side.image] != column.texts
                if patient:
                    column.refuse(differs, "The image's first row has another. Give its rows the same.")
                if not differs.any():
                    constant[column.header] = side.rows.columns[column.header][first]
        tables.append(Table(side.source, constant, side.rows.lines[first], side.rows.unit))
    return tables
