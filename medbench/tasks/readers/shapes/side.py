"""The truth or the predictions as a table with a row for each object, and which of its columns have a role so far."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from medbench.core.problem import Options
from medbench.data.columns import NO_COLUMN, words_in
from medbench.errors import MedbenchError, ask, option
from medbench.io import annotations, yolo
from medbench.io.annotations import Annotations
from medbench.io.boxes import LARGEST_FRACTION
from medbench.io.folders import files_in
from medbench.io.table import INDEX, Table, plain
from medbench.metrics.ellipses import ELLIPSE
from medbench.tasks.readers.joining import Ids, as_path, locate, open_table
from medbench.tasks.readers.shapes import columns

CLASS_HEADER = re.compile(
    r"(pred|predicted|true|gt|object|box|finding|lesion)?(labels?|class(es)?|category|cls)(names?|ids?|idx|index)?"
)
_SCORE = re.compile(r".*(score|conf|confidence|prob|proba|probability|probabilitie|logit|objectness)s?|p")
_FLAGS = {"crowd": ["iscrowd", "crowd"], "difficult": ["difficult"]}


@dataclass
class Side:
    """`rows` includes the rows that only list an image. `objects` are the others, and `numbers` their geometry.

    `roles` holds the headers that each role has claimed, and `image` each row's image once the sides are joined.
    """

    given: Annotations
    rows: Table
    geometry: columns.Geometry
    has_object: np.ndarray
    objects: Table
    numbers: np.ndarray
    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    image: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def source(self) -> str:
        return self.given.source

    @property
    def object_image(self) -> np.ndarray:
        return self.image[self.has_object]

    def unclaimed(self) -> list[str]:
        claimed = {*self.geometry.headers, *self.geometry.sides, *(h for each in self.roles.values() for h in each)}
        return [header for header in self.rows.columns if header not in claimed]

    def open_headers(self) -> list[str]:
        """The unclaimed columns that are neither measures of the shape nor confidences."""
        return [
            name for name in self.unclaimed() if not columns.is_geometry(name) and not _SCORE.fullmatch(plain(name))
        ]

    def flags(self) -> dict[str, np.ndarray]:
        absent = np.zeros(len(self.objects), bool)
        return {
            flag: np.nan_to_num(self.objects.numbers_or_nan(self.roles[flag][0])) > 0 if flag in self.roles else absent
            for flag in _FLAGS
        }


def open_side(given: Any, role: str, options: Options, *, boxes: bool) -> Side:
    opened = _open_boxes(given, role, options) if boxes else _open_ellipses(given, role, options)
    rows = opened.objects
    if rows is None:
        headers = ("image_id", *annotations.CORNERS)
        rows = Table(opened.source, dict.fromkeys(headers, np.empty(0, object)), np.empty(0, int))
    if opened.file_names and opened.images:
        listed = Ids(opened.images, f"the images of {opened.source}")
        at = locate(Ids.of(rows, rows.require(["imageid"], "image_id")), listed, "is no image", "List every image.")
        rows = replace(rows, columns=rows.columns | {"file_name": np.array(opened.file_names, object)[at]})
    geometry = columns.box_columns(rows) if boxes else columns.ellipse_columns(rows)
    has_object = np.ones(len(rows), bool) if opened.images else _has_object(rows, geometry, boxes=boxes)
    objects = rows.take(has_object)
    numbers = np.column_stack([objects.numbers(header) for header in geometry.headers])
    roles: dict[str, tuple[str, ...]] = {flag: (found,) for flag in _FLAGS if (found := rows.find(_FLAGS[flag]))}
    return Side(opened, rows, geometry, has_object, objects, numbers, roles)


def scores_of(side: Side, options: Options, *, required: bool) -> np.ndarray | None:
    """The predictions' confidences. None if they have none, and need none."""
    table, chosen = side.objects, options.score_columns or ()
    if len(chosen) > 1:
        raise MedbenchError("An object has one confidence. Give score_columns one column.")
    if not len(table):
        return np.empty(0)
    if chosen and plain(chosen[0]) != NO_COLUMN:
        named = [table.require((), "score", chosen[0])]
    else:
        named = [] if chosen else [header for header in side.unclaimed() if _SCORE.fullmatch(plain(header))]
    if named and len({np.argsort(table.numbers(header), kind="stable").tobytes() for header in named}) == 1:
        side.roles["confidence"] = (named[0],)
        return table.numbers(named[0])
    others = [header for header in side.open_headers() if header != INDEX and not CLASS_HEADER.fullmatch(plain(header))]
    values = {header: table.numbers_or_nan(header) for header in others if "id" not in words_in(header)}
    numeric = [header for header, column in values.items() if np.isfinite(column).all()]
    fractional = [header for header in numeric if (values[header] % 1).any()]
    several = len(set(side.object_image.tolist())) < len(table)
    doubtful = [header for header in fractional if several or np.abs(values[header] - 0.5).max() <= 0.5]
    if not chosen and (choices := named or ((fractional or numeric) if required else doubtful)):
        cause = f"{side.source} does not say which column is the confidence."
        raise ask(cause, option, "score_columns", choices if required else [*choices, NO_COLUMN])
    if required:
        raise MedbenchError(f"{side.source} has no score column. Give each prediction its confidence.")
    return None


def _open_boxes(given: Any, role: str, options: Options) -> Annotations:
    path = as_path(given)
    if isinstance(given, list | tuple):
        return annotations.from_images(given, role)
    if path and (path.suffix.lower() == ".xml" or files_in(path, ".xml")):
        return annotations.read_voc(path)
    if path and (labels := yolo.labels_of(path)) and (path.is_dir() or yolo.begin_with_boxes(labels)):
        return yolo.read_yolo(path)
    if path and path.is_dir():
        raise MedbenchError(f"{path} holds no VOC XML or YOLO text files. Give the folder that does, for one split.")
    if path and path.suffix.lower() == ".json":
        return annotations.read_coco(path)
    table = open_table(given, role, options, columns.HEADERS)
    if header := table.find([columns.PREDICTION_STRING]):
        return Annotations(table.source, header, annotations.from_prediction_strings(table, header))
    return Annotations(table.source, "table", columns.with_box_cells_split(table))


def _open_ellipses(given: Any, role: str, options: Options) -> Annotations:
    table = open_table(given, role, options, columns.HEADERS)
    if not table.named and len(headers := [header for header in table.columns if header.isdigit()]) in (5, 6):
        named = dict(zip([*ELLIPSE, "score"], map(table.columns.__getitem__, headers), strict=False))
        ids = table.columns.get(INDEX, np.arange(len(table)))
        table = Table(table.source, {"id": ids, **named}, table.lines, table.unit)
    return Annotations(table.source, "table", table)


def _has_object(rows: Table, geometry: columns.Geometry, *, boxes: bool) -> np.ndarray:
    """A row with no geometry only says that its image exists. So do the stand-ins that tables have for no box."""
    empty = np.all([rows.blanks(header) for header in geometry.headers], axis=0)
    if boxes:
        numbers = np.column_stack([rows.numbers_or_nan(header) for header in geometry.headers])
        empty |= (numbers == 0).all(axis=1) | (numbers == -1).all(axis=1)
        if (numbers > LARGEST_FRACTION).any():  # among fractions, Kaggle's 0 0 1 1 is the whole image
            empty |= (numbers == (0, 0, 1, 1)).all(axis=1)
    return ~empty
