"""Detection and ellipse problems, in which an image has any number of objects."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from medbench.data.classes import canonical
from medbench.errors import MedbenchError, listing
from medbench.io import annotations
from medbench.io.annotations import Annotations
from medbench.io.table import Table
from medbench.metrics import detection, ellipses
from medbench.scoring.joining import (
    ID_HEADERS,
    LABEL_HEADERS,
    SCORE_HEADERS,
    Ids,
    as_path,
    case_order,
    locate,
    open_table,
)
from medbench.scoring.problem import Options, Problem

_BOX_FORMS = (
    ("bbox0", "bbox1", "bbox2", "bbox3"),
    ("x", "y", "width", "height"),
    ("x", "y", "w", "h"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
)
_FORMS_WITH_SIZES = 3
_TABLE_GEOMETRY = (*(name for form in _BOX_FORMS[1:] for name in form), *ellipses.ELLIPSE)
_IMAGE_HEADERS = ("imageid", *ID_HEADERS, "patientid")
_CLASS_HEADERS = (*LABEL_HEADERS[:2], "categoryid", "name", "class", "category")
GEOMETRY_HEADERS = ("cx", "cy", "xmin", "x1", "width", "w", "bbox0")
Geometry = Callable[[Table], pd.DataFrame]


def detection_problem(truth: Any, pred: Any, options: Options) -> Problem:
    return _problem(detection.Detection, options.choose(detection.METRICS), _boxes, truth, pred, options)


def ellipse_problem(truth: Any, pred: Any, options: Options) -> Problem:
    if options.spacing is None:
        return _problem(ellipses.Ellipses, options.choose(ellipses.METRICS), _ellipses, truth, pred, options)
    if len(options.spacing) > 2:
        raise MedbenchError(f"spacing has {len(options.spacing)} values. Give a pixel's side, or its height and width.")

    def measured(true: pd.DataFrame, found: pd.DataFrame, images: int, *rest: Any) -> ellipses.Ellipses:
        return ellipses.Ellipses(true, found, images, *rest, spacing_mm=np.full((images, 2), options.spacing))  # type: ignore[misc]

    return _problem(
        measured, options.choose((*ellipses.METRICS, ellipses.CIRCUMFERENCE)), _ellipses, truth, pred, options
    )


def _problem(
    scorer_type: Any, metrics: list[str], geometry: Geometry, truth: Any, pred: Any, options: Options
) -> Problem:
    true, predicted = _open(truth, "truth", options, geometry), _open(pred, "pred", options, geometry)
    if true.objects is None:
        raise MedbenchError(f"{true.source} has no objects, so there is nothing to find. Check the file.")
    if isinstance(truth, list) and isinstance(pred, list) and len(truth) != len(pred):
        raise MedbenchError(f"truth has {len(truth)} images and pred has {len(pred)}. Give one entry per image.")
    listed = true.images or list(dict.fromkeys(_image_ids(true.objects, options).values))
    order = case_order(listed)
    images = Ids([listed[at] for at in order], true.source)
    file_names = Ids([true.file_names[at] for at in order], true.source) if true.file_names else None

    true_table, true_labels = _table(true, geometry, options, images, None)
    table, labels = _table(predicted, geometry, options, images, file_names)
    if true_table.empty:
        raise MedbenchError(f"{true.source} has no objects, so there is nothing to find. Check the file.")
    classes = {canonical(name): name for name in options.classes or [*true.classes.values(), *sorted(set(true_labels))]}
    numbered = dict(enumerate(options.classes or ())) if options.classes else true.classes
    index = {str(number): list(classes).index(canonical(name)) for number, name in numbered.items()}
    index |= {name: at for at, name in enumerate(classes)}
    if labels and not set(labels) - {""} and len(classes) == 1:
        index[""] = 0
    notes = []
    if strangers := sorted({name for name in labels if canonical(name) not in index}):
        if options.classes or true.classes or len(strangers) == len(set(labels)):
            raise MedbenchError(
                f"{predicted.source} has the classes {listing(map(repr, strangers))}, and {true.source} has "
                f"{listing(classes.values(), 20)}. Name them alike, or give classes in the order of their numbers."
            )
        for name in strangers:
            index.setdefault(canonical(name), len(classes))
            classes.setdefault(canonical(name), name)
    if unlisted := sorted({name for name in true_labels if canonical(name) not in index}):
        raise MedbenchError(f"{true.source} has the classes {listing(unlisted)}, which classes leaves out. Add them.")
    true_table["label"], table["label"] = (
        np.array([index[canonical(name)] for name in names], int) for names in (true_labels, labels)
    )

    if table["score"].isna().any():
        if scorer_type is detection.Detection or table.duplicated(["image", "label"]).any():
            raise MedbenchError(f"{predicted.source} has no score column. Give each prediction its confidence.")
        if "ap50" in (options.metrics or ()):
            raise MedbenchError(f"ap50 ranks predictions, and {predicted.source} has no score column. Add one.")
        metrics, table["score"] = [metric for metric in metrics if metric != "ap50"], 1.0
    if silent := len(listed) - table["image"].nunique():
        notes.append(f"Images with no prediction, whose objects count as missed: {silent} of {len(listed)}.")
    for name, boxes in (("true", true_table), ("predicted", table)):
        if "width" in boxes and (flat := int((boxes[["width", "height"]] == 0).any(axis=1).sum())):
            notes.append(f"Kept as given: {flat} {name} boxes with no area.")
    scorer = scorer_type(true_table, table, len(listed), [name or "object" for name in classes.values()], metrics)
    scorer.notes += notes
    sheets = [] if true.images else [_one_row_per_image(true.objects, images, options)]
    return Problem(scorer, np.array(images.values, object), sheets, given_order=order)


def _open(given: Any, role: str, options: Options, geometry: Geometry) -> Annotations:
    path = as_path(given)
    if geometry is _boxes and path and (path.is_dir() or path.suffix.lower() == ".xml"):
        return annotations.read_voc(path)
    if geometry is _boxes and path and path.suffix.lower() == ".json":
        return annotations.read_coco(path)
    if geometry is _boxes and isinstance(given, list | tuple):
        return annotations.from_images(given, role)
    sheet = open_table(given, role, options, GEOMETRY_HEADERS)
    if not sheet.named and len(headers := [header for header in sheet.columns if header.isdigit()]) in (5, 6):
        columns = dict(zip([*ellipses.ELLIPSE, "score"], map(sheet.columns.__getitem__, headers), strict=False))
        sheet = Table(sheet.source, {"id": np.arange(len(sheet)), **columns}, sheet.lines, sheet.unit)
    return Annotations(sheet.source, sheet)


def _image_ids(sheet: Table, options: Options) -> Ids:
    return Ids.of(sheet, sheet.find(_IMAGE_HEADERS, options.id_column) or sheet.require(_IMAGE_HEADERS, "id"))


def _table(
    given: Annotations, geometry: Geometry, options: Options, images: Ids, file_names: Ids | None
) -> tuple[pd.DataFrame, list[str]]:
    """The objects with their image's index, and the name of each one's class."""
    sheet = given.objects
    if sheet is None:
        return pd.DataFrame({"image": np.empty(0, int), **dict.fromkeys([*detection.BOX, "score"], np.empty(0))}), []
    ids = _image_ids(sheet, options)
    remedy = "List every image in the truth, with an empty row for one that has no object."
    try:
        image = locate(ids, images, "is no image", remedy)
    except MedbenchError:
        if file_names is None or all(value.isdigit() for value in ids.values):
            raise
        image = locate(ids, file_names, "is no image", remedy)
    # A table's row with no geometry at all only says that its image exists.
    blanks = [sheet.blanks(header) for name in _TABLE_GEOMETRY if (header := sheet.find([name]))]
    kept = ~np.all(blanks, axis=0) if blanks and sheet.unit != "object" else np.ones(len(sheet), bool)
    sheet = sheet.take(kept)
    table = geometry(sheet).assign(image=image[kept])
    score = sheet.find(SCORE_HEADERS, next(iter(options.score_columns or ()), None))
    table["score"] = sheet.numbers(score) if score else np.nan
    for flag, spellings in (("crowd", ["iscrowd", "crowd"]), ("difficult", ["difficult"])):
        header = sheet.find(spellings)
        table[flag] = np.nan_to_num(sheet.numbers_or_nan(header)) > 0 if header else False
    label = sheet.find(_CLASS_HEADERS, options.label_column)
    names = sheet.filled(label).tolist() if label else [""] * len(sheet)
    return table, [given.classes.get(name, name) for name in names]


def _boxes(sheet: Table) -> pd.DataFrame:
    for number, form in enumerate(_BOX_FORMS):
        if len(headers := [header for name in form if (header := sheet.find([name]))]) == 4 and not sheet.find(
            ["bbox4"]
        ):
            boxes = np.column_stack([sheet.numbers(header) for header in headers])
            if number >= _FORMS_WITH_SIZES:
                boxes[:, 2:] -= boxes[:, :2]
            for header, size in zip(headers[2:], boxes.T[2:], strict=True):
                sheet.refuse(size < 0, header, "That makes the box's size negative. Check the order of its numbers.")
            return pd.DataFrame(boxes, columns=detection.BOX)
    raise MedbenchError(f"{sheet.source} has no boxes. Give columns xmin, ymin, xmax, ymax, or x, y, width, height.")


def _ellipses(sheet: Table) -> pd.DataFrame:
    headers = [sheet.require([name], name) for name in ellipses.ELLIPSE[:4]]
    degrees = sheet.find(["angledeg", "angledegrees", "degrees", "thetadeg"])
    headers.append(degrees or sheet.require(["angle", "theta", "anglerad"], "angle"))
    table = pd.DataFrame({name: sheet.numbers(header) for name, header in zip(ellipses.ELLIPSE, headers, strict=True)})
    for name, header in zip("ab", headers[2:4], strict=True):
        sheet.refuse(
            (table[name] <= 0).to_numpy(), header, "A semi-axis must be above 0. Remove the row if nothing was found."
        )
    if degrees:
        return table.assign(angle=np.radians(table["angle"]))
    sheet.refuse(
        (table["angle"].abs() > 2 * np.pi + 1e-3).to_numpy(), headers[4], "Give radians, or name the column angle_deg."
    )
    return table


def _one_row_per_image(sheet: Table, images: Ids, options: Options) -> Table:
    """The columns that are constant within each image, such as its patient or site."""
    image = locate(_image_ids(sheet, options), images, "is no image", "")
    first = np.unique(image, return_index=True)[1]
    constant = {name: cells[first] for name, cells in sheet.columns.items() if (cells[first][image] == cells).all()}
    return Table(sheet.source, constant, sheet.lines[first], sheet.unit)
