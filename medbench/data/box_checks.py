"""Refusing a dataset whose boxes were written in another way than its format prescribes."""

from pathlib import Path

import numpy as np

from medbench.data.classes import refuse_strays
from medbench.data.listing import Case
from medbench.errors import MedbenchError
from medbench.io.boxes import FORMS, are_fractions, likelier_form
from medbench.io.images import read_scan


def check_boxes(entries: list[Case], source: str, form: str) -> None:
    """Stop at boxes that were not written as their format prescribes: in pixels, and in `form`."""
    boxed = [(entry, box) for entry in entries for box in entry.boxes or () if np.isfinite(box.geometry).all()]
    refuse_strays((box.name for _, box in boxed), source)
    numbers = np.array([box.geometry for _, box in boxed]).reshape(-1, 4)
    if form == "xyxy":
        numbers[:, 2:] += numbers[:, :2]
    if are_fractions(numbers):
        raise MedbenchError(
            f"{source}: every box lies within two pixels of its image's corner, so the boxes are fractions of the "
            "image. Multiply them by its width and height, or give them as YOLO's text files."
        )
    spaces = {entry.image: entry.stated_space for entry, _ in boxed}
    # Opening the images takes long, so it waits for a sign that sizes may be corners.
    if form == "xywh" and (numbers[:, 2:] >= numbers[:, :2]).all():
        spaces = {image: space or _space_of(image) for image, space in spaces.items()}
    sizes = np.array([spaces[entry.image] or (np.nan, np.nan) for entry, _ in boxed]).reshape(-1, 2)[:, ::-1]
    check_form(numbers, sizes, source, form)


def _space_of(image: Path) -> tuple[int, ...] | None:
    """None for an image that cannot be read, which is reported when its case is opened."""
    try:
        return read_scan(image).space[:2]
    except MedbenchError:
        return None


def check_form(numbers: np.ndarray, sizes: np.ndarray, source: str, form: str) -> None:
    if other := likelier_form(numbers, form, sizes):
        raise MedbenchError(
            f"{source}: the boxes fit their images as {FORMS[other]} ({other}), and the format prescribes "
            f"{FORMS[form]} ({form}). Convert them."
        )
