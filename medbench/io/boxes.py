"""The ways of writing a box as four numbers, and what the numbers show of the way that was used."""

import numpy as np

FORMS = {"xyxy": "two corners", "xywh": "a corner and a size", "cxcywh": "a centre and a size"}
LARGEST_FRACTION = 2  # a box in fractions may reach past its image's edge
_PAST_THE_EDGE = 0.02  # of the image's side
_FEWEST_TO_CORRELATE = 12


def as_xywh(numbers: np.ndarray, form: str) -> np.ndarray:
    """Return boxes shaped (boxes, 4) as their top left corner, width and height."""
    first, second = numbers[:, :2], numbers[:, 2:]
    if form == "xyxy":
        return np.hstack([first, second - first])
    return np.hstack([first - second / 2 if form == "cxcywh" else first, second])


def are_fractions(numbers: np.ndarray) -> bool:
    """Tell whether the boxes are fractions of their image. As pixels, they would all lie within two of its corner."""
    return bool((np.abs(numbers) <= LARGEST_FRACTION).all() and (numbers % 1).any())


def likelier_form(numbers: np.ndarray, form: str, sizes: np.ndarray) -> str | None:
    """Return another form, if many boxes are impossible in `form` and next to none in that one.

    `sizes` holds the width and height of each box's image, or NaN.
    """

    def impossible(reading: str) -> int:
        boxes = as_xywh(numbers, reading)
        beyond = np.maximum(-boxes[:, :2], boxes[:, :2] + boxes[:, 2:] - sizes) > _PAST_THE_EDGE * sizes
        return int((beyond | (boxes[:, 2:] < 0)).any(axis=1).sum())

    faults = impossible(form)
    for other in FORMS:
        # Any box past the right or lower edge fits better as a centre, and a corner's box is always larger as a size.
        needed = len(numbers) / (2 if other == "cxcywh" else 5)
        if faults >= max(2, needed) and impossible(other) <= faults / 20:
            return other
    if form == "xywh" and not impossible("xyxy") and _grow_with_position(numbers / np.tile(sizes, 2)):
        return "xyxy"
    return None


def _grow_with_position(fractions: np.ndarray) -> bool:
    """Tell whether the last two numbers move with the first two, as a second corner does and a size does not."""
    if len(fractions) < _FEWEST_TO_CORRELATE or not (fractions.std(axis=0) > 0.1).all():
        return False
    return bool((np.corrcoef(fractions.T).diagonal(2) > 0.8).all())
