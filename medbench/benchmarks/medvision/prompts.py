"""What a model is sent: a picture at the size at which it sees, and a prompt whose pixel size is true of that."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from medbench.benchmarks.medvision.questions import Question
from medbench.errors import MedbenchError
from medbench.medvision.scorer.tasks import AD, DETECTION, TASKS, TL

Space = tuple[int, int]  # height and width
View = Callable[[Space], Space]  # from a picture's size to the size at which a model sees it

_FORMATS = {
    AD.name: "one decimal number, in {unit}",
    TL.name: "two decimal numbers in millimetres with a comma between them, the major axis first",
    DETECTION.name: "four decimal numbers with commas between them: x and y of the box's lower-left corner, then x "
    "and y of its upper-right corner. Give them as fractions of the image's width and height, from 0 to 1, counted "
    "from its lower-left corner",
}
_STATED = r"(\d{{1,6}}(?:\.\d{{1,20}})?) {unit} \(width\) x (\d{{1,6}}(?:\.\d{{1,20}})?) {unit} \(height\)"
_STATED_SPACING, _STATED_SIZE = (re.compile(_STATED.format(unit=unit).replace(" ", r"\s")) for unit in ("mm", "pixels"))
_LARGEST_SIDE = 16_384
_HALF_PRECISION = 0.0015
_SLACK = 32  # pixels to add, so that a model that rounds sizes down still has room


class Framing(NamedTuple):
    """The slice is resized to `content`, and lies in the middle of a black `canvas`."""

    prompt: str
    content: Space
    canvas: Space
    restated: bool = False


def frame(question: Question, task: str, view: View, restate: bool = False) -> Framing:
    if not question.verbatim:
        space = view(question.space)
        return Framing(_prompt(question, task, space), space, space)
    prompt = question.wording
    if TASKS[task].boxes:
        return Framing(prompt, view(question.space), view(question.space))
    implied = _implied_space(question)
    if _holds_at(question, view(implied)):
        return Framing(prompt, view(implied), view(implied))
    for canvas in (view(implied), view((implied[0] + _SLACK, implied[1] + _SLACK))):
        # Padding keeps every length, but would belie a stated image size.
        fits = canvas[0] >= implied[0] and canvas[1] >= implied[1] and not _STATED_SIZE.search(prompt)
        if fits:
            return Framing(prompt, implied, canvas)
    space = view(implied)
    if not restate or not _STATED_SPACING.search(prompt):
        raise MedbenchError(
            f"The prompt of {question.id} gives the pixel size of an image {implied[1]} wide and {implied[0]} high, "
            f"and this model sees it at {space[1]} by {space[0]}. Use records that were made for that size, or set "
            "restate_spacing=true to correct the sizes in such prompts."
        )
    prompt = _STATED_SIZE.sub(_size(space), _STATED_SPACING.sub(_spacing(question, space), prompt))
    return Framing(prompt, space, space, restated=True)


def states_sizes(prompt: str) -> bool:
    return bool(_STATED_SPACING.search(prompt) or _STATED_SIZE.search(prompt))


def picture(question: Question, framing: Framing, size: int | None) -> Image.Image:
    """The official harness applies a fixed `size` before windowing. Other resizing follows it, as a processor's does.

    That harness aligns the centres of the corner pixels, which stretches a slice a little, so our own are spared it.
    """
    fixed = question.verbatim and framing.content == framing.canvas
    pixels = question.picture(size) if fixed else question.picture()
    image = Image.fromarray(pixels if pixels.shape[-1] == 3 else np.ascontiguousarray(pixels[..., 0])).convert("RGB")
    canvas = Image.new("RGB", framing.canvas[::-1])
    top, left = ((outer - inner) // 2 for outer, inner in zip(framing.canvas, framing.content, strict=True))
    canvas.paste(image.resize(framing.content[::-1], Image.Resampling.BICUBIC), (left, top))
    return canvas


def _prompt(question: Question, task: str, space: Space) -> str:
    sizes = f"The image size is {_size(space)}. The pixel size is {_spacing(question, space)}."
    unit = "degrees" if question.doc.get("biometric_profile", {}).get("metric_type") == "angle" else "millimetres"
    form = (
        "Reason between <think> and </think>. Then write only the result between <answer> and </answer>, without "
        f"units: {_FORMATS[task].format(unit=unit)}."
    )
    return "\n".join([question.wording, form] if TASKS[task].boxes else [question.wording, sizes, form])


def _size(space: Space) -> str:
    return f"{space[1]} pixels (width) x {space[0]} pixels (height)"


def _spacing(question: Question, space: Space) -> str:
    height, width = np.multiply(question.spacing_mm, question.space) / space
    return f"{width:.5f} mm (width) x {height:.5f} mm (height)"


def _implied_space(question: Question) -> Space:
    """Return the size of the picture for which an official prompt was written."""
    if size := _STATED_SIZE.search(question.wording):
        sides = [round(float(text)) for text in size.groups()[::-1]]
    elif spacing := _STATED_SPACING.search(question.wording):
        if _holds_at(question, question.space):
            return question.space
        stated = [float(text) or np.inf for text in spacing.groups()[::-1]]
        sides = np.rint(np.multiply(question.spacing_mm, question.space) / stated).astype(int).tolist()
    else:
        return question.space
    if not all(0 < side <= _LARGEST_SIDE for side in sides):
        raise MedbenchError(f"The prompt of {question.id} implies an image of {sides} pixels. Check its NIfTI file.")
    return sides[0], sides[1]


def _holds_at(question: Question, space: Space) -> bool:
    """Return whether an official prompt is true of a picture of this size."""
    if size := _STATED_SIZE.search(question.wording):
        return tuple(map(float, size.groups()[::-1])) == space
    if not (spacing := _STATED_SPACING.search(question.wording)):
        return space == question.space
    actual = np.multiply(question.spacing_mm, question.space) / space
    # The prompt's figures are rounded, from ones that were worked out in half precision.
    return all(
        abs(float(text) - true_mm) <= 0.5 * 10.0 ** -len(text.partition(".")[2]) + _HALF_PRECISION * true_mm
        for text, true_mm in zip(spacing.groups()[::-1], actual, strict=True)
    )
