"""Detection and ellipse problems, in which an image has any number of objects. See docs/data.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.core.problem import Options, Problem
from medbench.errors import MedbenchError, listing, option
from medbench.io.table import INDEX
from medbench.metrics import detection, ellipses
from medbench.tasks.readers.shapes.classes import UNSCORED, pair_classes
from medbench.tasks.readers.shapes.coordinates import Shapes, read_boxes, read_ellipses
from medbench.tasks.readers.shapes.images import image_tables, join_images
from medbench.tasks.readers.shapes.labels import find_classes
from medbench.tasks.readers.shapes.overlaps import Overlaps
from medbench.tasks.readers.shapes.side import Side, open_side, scores_of


def detection_problem(truth: Any, pred: Any, options: Options) -> Problem:
    return _problem(truth, pred, options, options.choose(detection.METRICS), boxes=True)


def ellipse_problem(truth: Any, pred: Any, options: Options) -> Problem:
    if len(spacing := options.spacing or ()) > 2:
        raise MedbenchError(f"spacing has {len(spacing)} values. Give a pixel's side, or its height and width.")
    metrics = options.choose((*ellipses.METRICS, ellipses.CIRCUMFERENCE) if spacing else ellipses.METRICS)
    return _problem(truth, pred, options, metrics, boxes=False)


def _problem(truth: Any, pred: Any, options: Options, metrics: list[str], *, boxes: bool) -> Problem:
    true, predicted = open_side(truth, "truth", options, boxes=boxes), open_side(pred, "pred", options, boxes=boxes)
    if not len(true.objects):
        raise MedbenchError(f"{true.source} has no objects, so there is nothing to find. Check the file.")
    if isinstance(truth, list) and isinstance(pred, list) and len(truth) != len(pred):
        raise MedbenchError(f"truth has {len(truth)} images and pred has {len(pred)}. Give one entry per image.")
    images = join_images(true, predicted, options)
    given_scores = scores_of(predicted, options, required=boxes)
    scores = np.ones(len(predicted.objects)) if given_scores is None else given_scores
    find_classes(true, predicted, options)
    overlaps = Overlaps(true.object_image, predicted.object_image, scores)
    shapes = (read_boxes if boxes else read_ellipses)(true, predicted, scores, images.ids, overlaps, options)
    covered = overlaps.covered(shapes.boxes)
    if images.numbered_in and not options.id_column:
        _refuse_shifted_ids(true, predicted, scores, shapes, len(covered[0]), images.numbered_in)
    classes = pair_classes(true, predicted, covered, options)

    true_table, table = (
        pd.DataFrame(numbers, columns=detection.BOX if boxes else ellipses.ELLIPSE).assign(
            image=side.object_image, label=labels, **side.flags()
        )
        for side, numbers, labels in zip((true, predicted), shapes.numbers, (classes.true, classes.pred), strict=True)
    )
    table = table.assign(score=scores)[classes.pred != UNSCORED]
    if given_scores is None:
        if table.duplicated(["image", "label"]).any():
            raise MedbenchError(f"{predicted.source} has no score column. Give each prediction its confidence.")
        if "ap50" in (options.metrics or ()):
            raise MedbenchError(f"ap50 ranks predictions, and {predicted.source} has no score column. Add one.")
        metrics = [metric for metric in metrics if metric != "ap50"]
    given = true_table, table, len(images.ids), classes.names, metrics
    spacing_mm = None if boxes or not options.spacing else np.full((len(images.ids), 2), options.spacing)
    scorer = detection.Detection(*given) if boxes else ellipses.Ellipses(*given, spacing_mm)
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
    joined = f"Images joined on {images.joined_on}; {classes.paired}."
    read = [
        f"Truth: {_described(true, shapes.written[0])}.",
        f"Predictions: {_described(predicted, shapes.written[1])}. {joined}",
    ]
    tables = image_tables(true, predicted, images, options)
    return Problem(scorer, np.array(images.ids, object), tables, answers, given_order=images.order, read=read)


def _refuse_shifted_ids(true: Side, pred: Side, scores: np.ndarray, shapes: Shapes, hits: int, header: str) -> None:
    """Refuse images that are counted from 0 on one side and from 1 on the other, as their objects show."""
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
    roles: dict[str, Sequence[str]] = {written: side.geometry.headers, "image size": side.geometry.sides, **side.roles}
    roles["other columns"] = [column.header for column in side.unclaimed() if column.header != INDEX]
    parts = [f"{role}: {listing(headers, 8)}" for role, headers in roles.items() if headers and role != "image"]
    return f"{side.source} as {side.given.format} ({'; '.join(parts)})"
