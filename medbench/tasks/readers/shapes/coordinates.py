"""Bringing two sides' boxes or ellipses to one form and one unit, or asking where their numbers disagree."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from medbench.core.problem import Options
from medbench.errors import MedbenchError, ask, option
from medbench.io.boxes import FORMS, LARGEST_FRACTION, are_fractions, as_xywh, likelier_form
from medbench.io.images import read_scan
from medbench.tasks.readers.shapes.overlaps import CLOSE, Overlaps, Reading
from medbench.tasks.readers.shapes.side import Side

Forms = tuple[str, str]  # the truth's and the predictions'
_UNKNOWN_SIDE = 2**30  # pixels: so many that the one which VOC's rule adds to each box counts for nothing
_LEAST_RESIZING = 1.15


@dataclass(frozen=True)
class Shapes:
    """Each side's shapes as they are scored, the upright boxes round them, and how each side's were written."""

    numbers: tuple[np.ndarray, np.ndarray]
    boxes: Reading
    written: tuple[str, str]


def read_boxes(
    true: Side, pred: Side, scores: np.ndarray, ids: list[str], overlaps: Overlaps, options: Options
) -> Shapes:
    units = _units(true, pred, options)
    numbers, sizes = _in_pixels(true, pred, units, ids, options)
    forms = _Forms(true, pred, numbers, sizes, overlaps).settle(options.box_format)
    boxes = as_xywh(numbers[0], forms[0]), as_xywh(numbers[1], forms[1])
    for side, each in zip((true, pred), boxes, strict=True):
        for header, size in zip(side.geometry.headers[2:], each.T[2:], strict=True):
            side.objects.refuse(size < 0, header, "That makes the box's size negative. Check the order of its numbers.")
    if options.box_units is None:
        others = {"with x and y exchanged. Write x first": boxes[1][:, [1, 0, 3, 2]]}
        if pred.given.format == "YOLO":
            moved = np.column_stack([pred.numbers[:, 1:], scores]) * np.tile(sizes[pred.object_image], 2)
            others["if the confidence comes before the box. Write it last"] = as_xywh(moved, forms[1])
        others |= _resized(boxes, sizes[true.object_image], sizes[pred.object_image], overlaps)
        _refuse_better(true, pred, boxes, others, overlaps, units[1])
    return Shapes(boxes, boxes, (f"{forms[0]} in {units[0]}", f"{forms[1]} in {units[1]}"))


def read_ellipses(
    true: Side, pred: Side, scores: np.ndarray, ids: list[str], overlaps: Overlaps, options: Options
) -> Shapes:
    if options.box_format or options.box_units == "fractions":
        raise MedbenchError("Ellipses are a centre and semi-axes in pixels. Leave box_format and box_units out.")
    numbers = _ellipses(true), _ellipses(pred)
    boxes = _bounds(numbers[0]), _bounds(numbers[1])
    if options.box_units is None:
        for side, other in ((true, pred), (pred, true)):
            if are_fractions(side.numbers[:, :4]) and (other.numbers[:, :2] > 5 * LARGEST_FRACTION).any():
                raise MedbenchError(
                    f"{side.source} has fractions of the image, and {other.source} pixels. Give pixels."
                )
        others = {
            f"with the axes {change}. Give both sides semi-axes": _bounds(numbers[1] * [1, 1, factor, factor, 1])
            for change, factor in (("halved", 0.5), ("doubled", 2))
        }
        others["with x and y exchanged. Write x first"] = boxes[1][:, [1, 0, 3, 2]]
        others |= _resized(boxes, np.ones((len(boxes[0]), 2)), np.ones((len(boxes[1]), 2)), overlaps)
        _refuse_better(true, pred, boxes, others, overlaps, "pixels")
    return Shapes(numbers, boxes, (f"angle in {true.geometry.form}", f"angle in {pred.geometry.form}"))


def _units(true: Side, pred: Side, options: Options) -> tuple[str, str]:
    ours = "fractions" if true.given.format == "YOLO" or are_fractions(true.numbers) else "pixels"
    small = (np.abs(pred.numbers) <= LARGEST_FRACTION).all()
    if pred.given.format == "YOLO" or (are_fractions(pred.numbers) and (true.numbers > LARGEST_FRACTION).any()):
        return ours, "fractions" if pred.given.format == "YOLO" else options.box_units or "fractions"
    return ours, (options.box_units or ours) if small else "pixels"


def _in_pixels(
    true: Side, pred: Side, units: tuple[str, str], ids: list[str], options: Options
) -> tuple[Reading, np.ndarray]:
    """Return both sides' numbers in the truth's pixels, and each image's width and height, which may be NaN."""
    ours = _listed_sizes(true, ids) if true.given.spaces else _stated_sizes(true, len(ids))
    theirs = _stated_sizes(pred, len(ids))
    true_numbers, numbers = true.numbers, pred.numbers
    sizes = np.where(np.isnan(ours), theirs, ours)
    if units == ("fractions", "fractions"):
        sizes = np.nan_to_num(ours, nan=_UNKNOWN_SIDE)
    elif "fractions" in units:
        fractional, other = (true, pred) if units[0] == "fractions" else (pred, true)
        if fractional is true:
            sizes = np.where(np.isnan(theirs), ours, theirs)
        cause = f"The boxes of {fractional.source} are fractions of the image, and those of {other.source} are pixels."
        needed = np.unique(pred.object_image)
        for at in needed[np.isnan(sizes[needed, 0])]:
            if (picture := true.given.pictures.get(ids[at])) is None:
                raise MedbenchError(
                    f"{cause} Neither states the size of {ids[at]!r}. Give both in one unit, or state the sizes: "
                    "in a table, under image_width and image_height."
                )
            sizes[at] = read_scan(picture).space[1::-1]
        if fractional.given.format != "YOLO" and options.box_units is None:
            raise ask(f"{cause} Say which the predictions are.", option, "box_units", [units[1]])
        sizes = np.nan_to_num(sizes, nan=_UNKNOWN_SIDE)  # nothing was predicted there
    elif len(differing := np.flatnonzero((np.abs(ours - theirs) > 1).any(axis=1))) and options.box_units != "pixels":
        if options.box_units is None:
            first, second = ("{:g}×{:g}".format(*each[differing[0]]) for each in (ours, theirs))
            cause = (
                f"{ids[differing[0]]!r} is {first} in {true.source} and {second} in {pred.source}. As fractions, the "
                "predictions are stretched from their size to the truth's; as pixels, they stay as they are."
            )
            raise ask(cause, option, "box_units", ["fractions", "pixels"])
        numbers = numbers * np.tile(np.nan_to_num(ours / theirs, nan=1)[pred.object_image], 2)
    elif options.box_units == "fractions" and np.isnan(theirs).all():
        raise MedbenchError(
            f"The boxes of {pred.source} reach {numbers.max():g}, so they are not fractions of the image."
        )
    if units[0] == "fractions":
        true_numbers = true_numbers * np.tile(sizes[true.object_image], 2)
    if units[1] == "fractions":
        numbers = numbers * np.tile(sizes[pred.object_image], 2)
    return (true_numbers, numbers), sizes


def _stated_sizes(side: Side, images: int) -> np.ndarray:
    """Return the width and height that the side gives each image with a row."""
    sizes, stated = np.full((images, 2), np.nan), np.full((len(side.rows), 2), np.nan)
    if side.geometry.sides:
        stated = np.column_stack([side.rows.numbers_or_nan(header) for header in side.geometry.sides])
    elif side.given.spaces:
        stated = _listed_sizes(side, side.rows.texts("image_id"))
    known = (stated > 0).all(axis=1)
    sizes[side.image[known]] = stated[known]
    return sizes


def _listed_sizes(side: Side, ids: Iterable[str]) -> np.ndarray:
    return np.array([side.given.spaces.get(image, (np.nan, np.nan))[::-1] for image in ids], float).reshape(-1, 2)


class _Forms:
    """Weighs the forms that two sides' boxes may have."""

    def __init__(self, true: Side, pred: Side, numbers: Reading, sizes: np.ndarray, overlaps: Overlaps) -> None:
        self.sides, self.numbers, self.overlaps = (true, pred), numbers, overlaps
        self.declared = true.geometry.form, pred.geometry.form
        self.sizes = sizes[true.object_image], sizes[pred.object_image]

    def settle(self, chosen: str | None) -> Forms:
        if chosen:
            return self._given(chosen)
        ours, theirs = self.declared
        doubts = [
            (side, form)
            for form in FORMS
            for side, forms in ((1, (ours, form)), (0, (form, theirs)))
            if self._beats(forms, self.declared)
        ]
        if form := self._likelier(0, ours):
            doubts.append((0, form))
        # A poor detector may well put every box past the edge, where any would pass for a centre.
        form = self._likelier(1, theirs)
        if (
            form
            and (form != "cxcywh" or not self._valid(self.declared))
            and not self._beats(self.declared, (ours, form))
        ):
            doubts.append((1, form))
        if theirs == "xywh" and self._sized_as_corners():
            doubts.append((1, "xyxy"))
        if not doubts:
            return self.declared
        readings = {form: self._given(form) for form in FORMS}
        fits = {form: self.overlaps.fit(self._boxes(forms)) for form, forms in readings.items() if self._valid(forms)}
        doubted = {form: side for side, form in reversed(doubts)}
        choices = sorted({*fits, *doubted}, key=lambda form: (form not in doubted, -fits.get(form, 0)))
        side = doubted[choices[0]]
        cause = (
            f"The boxes of {self.sides[side].source} are declared as {FORMS[self.declared[side]]}, "
            f"and fit far better as {FORMS[choices[0]]}."
        )
        raise ask(cause, option, "box_format", choices)

    def _given(self, form: str) -> Forms:
        """Return both forms, given the predictions'. The numbers may show that it is the truth's, or both sides'."""
        ours, theirs = self.declared
        forms = ours, form
        negative = (as_xywh(self.numbers[0], ours)[:, 2:] < 0).any()
        if ours != form and (negative or self._likelier(0, ours) == form):
            forms = form, form if self._valid((form, form)) else theirs
        for other in ((form, form), (form, theirs)):
            forms = other if self._beats(other, forms) else forms
        return forms

    def _sized_as_corners(self) -> bool:
        """Tell whether every prediction could be two corners, and only then has about the size of a true box."""
        (true, declared), corners = self._boxes(self.declared), as_xywh(self.numbers[1], "xyxy")
        if len(np.unique(corners, axis=0)) < 5 or (corners[:, 2:] <= 0).any():
            return False
        usual, as_sizes, as_corners = (np.median(boxes[:, 2:].prod(axis=1)) for boxes in (true, declared, corners))
        return bool(as_sizes > 4 * usual and usual / 3 < as_corners < min(3 * usual, as_sizes / 3))

    def _boxes(self, forms: Forms) -> Reading:
        return as_xywh(self.numbers[0], forms[0]), as_xywh(self.numbers[1], forms[1])

    def _valid(self, forms: Forms) -> bool:
        return all((boxes[:, 2:] >= 0).all() for boxes in self._boxes(forms))

    def _beats(self, new: Forms, old: Forms) -> bool:
        return new != old and self.overlaps.favour(self._boxes(new), self._boxes(old))

    def _likelier(self, side: int, form: str) -> str | None:
        return likelier_form(self.numbers[side], form, self.sizes[side])


def _resized(boxes: Reading, true_sizes: np.ndarray, sizes: np.ndarray, overlaps: Overlaps) -> dict[str, np.ndarray]:
    """Return the predictions as they would be if every image had been resized by one factor, or else to one size."""
    found = {}
    for factors in (
        np.tile(overlaps.scale(boxes), (len(sizes), 1)),
        overlaps.scale((boxes[0] / np.tile(true_sizes, 2), boxes[1])) * sizes,
    ):
        if len(factors) and np.median(np.abs(np.log(factors)).max(axis=1)) > np.log(_LEAST_RESIZING):
            across, down = np.median(factors, axis=0)
            how = f"when multiplied by about {across:.3g} across and {down:.3g} down, as after resizing the images"
            found[f"{how}. Scale them back to the truth's pixels"] = boxes[1] * np.tile(factors, 2)
    return found


def _refuse_better(
    true: Side, pred: Side, boxes: Reading, others: dict[str, np.ndarray], overlaps: Overlaps, units: str
) -> None:
    for how, other in others.items():
        if overlaps.favour((boxes[0], other), boxes, CLOSE):
            raise MedbenchError(
                f"The objects of {pred.source} fit those of {true.source} far better {how}. "
                f"If they are right as they are, say so with {option('box_units', units)}."
            )


def _ellipses(side: Side) -> np.ndarray:
    numbers, headers = side.numbers.copy(), side.geometry.headers
    for axis, header in zip(numbers.T[2:4], headers[2:4], strict=True):
        side.objects.refuse(axis <= 0, header, "A semi-axis must be above 0. Remove the row if nothing was found.")
    if side.geometry.form == "degrees":
        numbers[:, 4] = np.radians(numbers[:, 4])
    else:
        wrong = np.abs(numbers[:, 4]) > 2 * np.pi + 1e-3
        side.objects.refuse(wrong, headers[4], "Give radians, or name the column angle_deg.")
    return numbers


def _bounds(ellipses: np.ndarray) -> np.ndarray:
    a, b, cos, sin = ellipses[:, 2], ellipses[:, 3], np.cos(ellipses[:, 4]), np.sin(ellipses[:, 4])
    reach = np.column_stack([np.hypot(a * cos, b * sin), np.hypot(a * sin, b * cos)])
    return np.hstack([ellipses[:, :2] - reach, 2 * reach])
