"""The truth or the predictions as a table with a row for each object, and which of its columns have a role so far."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from medbench.core.problem import Options
from medbench.data.columns import NO_COLUMN, Column, declined, which
from medbench.data.headers import Name
from medbench.errors import MedbenchError
from medbench.io import annotations, yolo
from medbench.io.annotations import Annotations
from medbench.io.boxes import LARGEST_FRACTION
from medbench.io.folders import files_in
from medbench.io.table import INDEX, Table
from medbench.metrics.ellipses import ELLIPSE
from medbench.tasks.readers.joining import Ids, as_path, locate, open_table
from medbench.tasks.readers.shapes.geometry import (
    HEADERS,
    PREDICTION_STRING,
    Geometry,
    box_columns,
    ellipse_columns,
    is_geometry,
    with_box_cells_split,
)

_FLAGS = {"crowd": ["iscrowd", "crowd"], "difficult": ["difficult"]}


@dataclass
class Side:
    """`rows` includes the rows that only list an image. `objects` are the others, and `numbers` their geometry.

    `roles` holds the headers that each role has claimed, and `image` each row's image once the sides are joined.
    """

    given: Annotations
    rows: Table
    geometry: Geometry
    has_object: np.ndarray
    objects: Table
    numbers: np.ndarray
    roles: dict[str, list[str]] = field(default_factory=dict)
    image: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def source(self) -> str:
        return self.given.source

    @property
    def object_image(self) -> np.ndarray:
        return self.image[self.has_object]

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {header: Column(self.objects, header) for header in self.objects.columns}

    def unclaimed(self) -> list[Column]:
        claimed = {*self.geometry.headers, *self.geometry.sides}.union(*self.roles.values())
        return [column for header, column in self.columns.items() if header not in claimed]

    def open_columns(self) -> list[Column]:
        """Return the unclaimed columns that are neither measures of the shape nor confidences."""
        return [
            each for each in self.unclaimed() if not is_geometry(each.header) and not each.is_named(Name.CONFIDENCE)
        ]

    def varies_within_images(self, column: Column) -> bool:
        return not is_constant_within(self.object_image, column.codes)

    def flags(self) -> dict[str, np.ndarray]:
        absent = np.zeros(len(self.objects), bool)
        return {
            flag: np.nan_to_num(self.columns[self.roles[flag][0]].values) > 0 if flag in self.roles else absent
            for flag in _FLAGS
        }


def is_constant_within(groups: np.ndarray, cells: np.ndarray) -> bool:
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return bool((cells[first][group] == cells).all())


def listed_images(rows: Table, images: list[str]) -> np.ndarray:
    """Return each row's place among the images that its own file lists."""
    own = Ids.of(rows, rows.require(["imageid"], "image_id"))
    return locate(own, Ids(images, f"the images of {rows.source}"), "is no image", "List every image.")


def open_side(given: Any, role: str, options: Options, *, boxes: bool) -> Side:
    opened = _open_boxes(given, role, options) if boxes else _open_ellipses(given, role, options)
    rows = opened.objects
    if rows is None:
        headers = ("image_id", *annotations.CORNERS)
        rows = Table(opened.source, dict.fromkeys(headers, np.empty(0, object)), np.empty(0, int))
    if opened.file_names and opened.images:
        at = listed_images(rows, opened.images)
        rows = replace(rows, columns=rows.columns | {"file_name": np.array(opened.file_names, object)[at]})
    geometry = box_columns(rows) if boxes else ellipse_columns(rows)
    has_object = np.ones(len(rows), bool) if opened.images else _has_object(rows, geometry, boxes=boxes)
    objects = rows.take(has_object)
    numbers = np.column_stack([objects.numbers(header) for header in geometry.headers])
    roles = {flag: [header] for flag in _FLAGS if (header := rows.find(_FLAGS[flag]))}
    return Side(opened, rows, geometry, has_object, objects, numbers, roles)


def scores_of(side: Side, options: Options, *, required: bool) -> np.ndarray | None:
    """Return the predictions' confidences, or None if they have none and need none."""
    table, chosen = side.objects, options.score_columns or ()
    if len(chosen) > 1:
        raise MedbenchError("An object has one confidence. Give score_columns one column.")
    if not len(table):
        return np.empty(0)
    if chosen:
        named = [] if declined(chosen[0]) else [Column.chosen(table, "score", chosen[0])]
    else:
        named = [column for column in side.unclaimed() if column.is_named(Name.CONFIDENCE)]
    if len({np.argsort(table.numbers(column.header), kind="stable").tobytes() for column in named}) == 1:
        side.roles["confidence"] = [named[0].header]
        return named[0].values
    others = [column for column in side.open_columns() if column.header != INDEX and not column.is_named(Name.CLASS)]
    numeric = [column for column in others if "id" not in column.written and len(column.numbers) == len(table)]
    fractional = [column for column in numeric if column.fractional]
    several = len(set(side.object_image.tolist())) < len(table)
    doubtful = [column for column in fractional if several or column.shares]
    if not chosen and (choices := named or ((fractional or numeric) if required else doubtful)):
        cause = f"{side.source} does not say which column is the confidence."
        raise which(cause, "score_columns", choices if required else [*choices, NO_COLUMN])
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
    table = open_table(given, role, options, HEADERS)
    if header := table.find([PREDICTION_STRING]):
        return Annotations(table.source, header, annotations.from_prediction_strings(table, header))
    return Annotations(table.source, "table", with_box_cells_split(table))


def _open_ellipses(given: Any, role: str, options: Options) -> Annotations:
    table = open_table(given, role, options, HEADERS)
    if not table.named and len(headers := [header for header in table.columns if header.isdigit()]) in (5, 6):
        named = dict(zip([*ELLIPSE, "score"], map(table.columns.__getitem__, headers), strict=False))
        ids = table.columns.get(INDEX, np.arange(len(table)))
        table = Table(table.source, {"id": ids, **named}, table.lines, table.unit)
    return Annotations(table.source, "table", table)


def _has_object(rows: Table, geometry: Geometry, *, boxes: bool) -> np.ndarray:
    """Tell which rows have an object. One with no geometry, or with a stand-in for none, only lists its image."""
    empty = np.all([rows.blanks(header) for header in geometry.headers], axis=0)
    if boxes:
        numbers = np.column_stack([rows.numbers_or_nan(header) for header in geometry.headers])
        empty |= (numbers == 0).all(axis=1) | (numbers == -1).all(axis=1)
        if (numbers > LARGEST_FRACTION).any():  # among fractions, Kaggle's 0 0 1 1 is the whole image
            empty |= (numbers == (0, 0, 1, 1)).all(axis=1)
    return ~empty
