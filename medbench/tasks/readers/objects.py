"""Detection and ellipse problems, in which an image has any number of objects. See docs/boxes.md."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.core.problem import Options, Problem
from medbench.errors import MedbenchError, listing, option
from medbench.io import yolo
from medbench.io.table import INDEX
from medbench.metrics import detection, ellipses
from medbench.tasks.readers.shapes import columns
from medbench.tasks.readers.shapes.classes import UNSCORED, pair_classes
from medbench.tasks.readers.shapes.coordinates import Shapes, read_boxes, read_ellipses
from medbench.tasks.readers.shapes.images import image_tables, join_images
from medbench.tasks.readers.shapes.labels import find_classes
from medbench.tasks.readers.shapes.overlaps import Overlaps
from medbench.tasks.readers.shapes.side import Side, open_side, scores_of

GEOMETRY_HEADERS = columns.HEADERS
task_of = columns.task_of


def holds_yolo(path: Path) -> bool:
    """Whether a folder or a text file has YOLO's boxes."""
    return yolo.begin_with_boxes(yolo.labels_of(path))


def detection_problem(truth: Any, pred: Any, options: Options) -> Problem:
    return _problem(detection.Detection, options.choose(detection.METRICS), read_boxes, truth, pred, options)


def ellipse_problem(truth: Any, pred: Any, options: Options) -> Problem:
    if options.spacing is None:
        return _problem(ellipses.Ellipses, options.choose(ellipses.METRICS), read_ellipses, truth, pred, options)
    if len(options.spacing) > 2:
        raise MedbenchError(f"spacing has {len(options.spacing)} values. Give a pixel's side, or its height and width.")

    def measured(true: pd.DataFrame, found: pd.DataFrame, images: int, *rest: Any) -> ellipses.Ellipses:
        return ellipses.Ellipses(true, found, images, *rest, spacing_mm=np.full((images, 2), options.spacing))  # type: ignore[misc]

    return _problem(
        measured, options.choose((*ellipses.METRICS, ellipses.CIRCUMFERENCE)), read_ellipses, truth, pred, options
    )


def _problem(
    scorer_type: Any, metrics: list[str], read_shapes: Callable[..., Shapes], truth: Any, pred: Any, options: Options
) -> Problem:
    boxes = read_shapes is read_boxes
    true, found = open_side(truth, "truth", options, boxes=boxes), open_side(pred, "pred", options, boxes=boxes)
    if not len(true.objects):
        raise MedbenchError(f"{true.source} has no objects, so there is nothing to find. Check the file.")
    if isinstance(truth, list) and isinstance(pred, list) and len(truth) != len(pred):
        raise MedbenchError(f"truth has {len(truth)} images and pred has {len(pred)}. Give one entry per image.")
    images = join_images(true, found, options)
    given_scores = scores_of(found, options, required=boxes)
    scores = np.ones(len(found.objects)) if given_scores is None else given_scores
    find_classes(true, found, options)
    overlaps = Overlaps(true.object_image, found.object_image, scores)
    shapes = read_shapes(true, found, scores, images.ids, overlaps, options)
    covered = overlaps.covered(shapes.boxes)
    if images.numbered_in and not options.id_column:
        _refuse_shifted_ids(true, found, scores, shapes, len(covered[0]), images.numbered_in)
    classes = pair_classes(true, found, covered, options)

    true_table, table = (
        pd.DataFrame(numbers, columns=detection.BOX if boxes else ellipses.ELLIPSE).assign(
            image=side.object_image, label=labels, **side.flags()
        )
        for side, numbers, labels in zip((true, found), shapes.numbers, (classes.true, classes.pred), strict=True)
    )
    table = table.assign(score=scores)[classes.pred != UNSCORED]
    if given_scores is None:
        if table.duplicated(["image", "label"]).any():
            raise MedbenchError(f"{found.source} has no score column. Give each prediction its confidence.")
        if "ap50" in (options.metrics or ()):
            raise MedbenchError(f"ap50 ranks predictions, and {found.source} has no score column. Add one.")
        metrics = [metric for metric in metrics if metric != "ap50"]
    scorer = scorer_type(true_table, table, len(images.ids), classes.names, metrics)
    if classes.unscored:
        scorer.notes.append(f"Predicted classes that the truth lacks, and are not scored: {listing(classes.unscored)}.")
    if silent := len(images.ids) - table["image"].nunique():
        scorer.notes.append(f"Images with no prediction, whose objects count as missed: {silent} of {len(images.ids)}.")
    for name, each in zip(("true", "predicted"), shapes.boxes, strict=True):
        if flat := int((each[:, 2:] == 0).any(axis=1).sum()):
            scorer.notes.append(f"Kept as given: {flat} {name} boxes with no area.")

    # The numbers as written, since their scale may come from the predictions.
    marks = true_table[["image", "label", "crowd", "difficult"]].to_numpy(float)
    answers = files.fingerprint(classes.names, shapes.written[0], files.array_digest(true.numbers, marks))
    read = [
        f"Truth: {_described(true, shapes.written[0])}.",
        f"Predictions: {_described(found, shapes.written[1])}. Images joined on {images.joined_on}; {classes.paired}.",
    ]
    tables = image_tables(true, found, images, options)
    return Problem(scorer, np.array(images.ids, object), tables, answers, given_order=images.order, read=read)


def _refuse_shifted_ids(true: Side, pred: Side, scores: np.ndarray, shapes: Shapes, hits: int, header: str) -> None:
    """Images counted from 0 against images counted from 1 all find a partner, if the one at the end has no row."""
    earlier, later = (
        len(Overlaps(true.object_image, pred.object_image + step, scores).covered(shapes.boxes)[0]) for step in (-1, 1)
    )
    if max(earlier, later) >= 4 + 5 * max(hits, min(earlier, later)):
        raise MedbenchError(
            f"The objects of {pred.source} lie on those of the {'next' if later > earlier else 'previous'} image in "
            f"{true.source}. Number the images alike, or if they are, say so with {option('id_column', header)}."
        )


def _described(side: Side, written: str) -> str:
    if side.given.images or not len(side.rows):
        return f"{side.source} as {side.given.format}, {written}"
    roles = {written: side.geometry.headers, "image size": side.geometry.sides, **side.roles}
    roles["other columns"] = tuple(header for header in side.unclaimed() if header != INDEX)
    parts = [f"{role}: {listing(headers, 8)}" for role, headers in roles.items() if headers and role != "image"]
    return f"{side.source} as {side.given.format} ({'; '.join(parts)})"
