"""Figures that show themselves in Jupyter, need no pyplot, and always carry their run's mark."""

import io
import math
import textwrap
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

OURS, THEIRS, WARNING = "#0b6fa4", "#7f7f7f", "#b3261e"
NO_LABELS = "These cases have no labels."


class Canvas(Figure):
    def __init__(self, title: str, mark: str, size: tuple[float, float]) -> None:
        wrapped = fitted(title, size[0], 11)
        super().__init__(figsize=(size[0], size[1] + 0.2 * wrapped.count("\n")), dpi=80, layout="constrained")
        self.suptitle(f"{mark.upper()}\n{wrapped}" if mark else wrapped, color=WARNING if mark else "black", size=11)

    def panels(self, rows: int = 1, columns: int = 1, **options: Any) -> list[Axes]:
        panels = list(self.subplots(rows, columns, squeeze=False, **options).flat)
        for panel in panels:
            panel.spines[["top", "right"]].set_visible(False)
        return panels

    def say(self, message: str) -> "Canvas":
        """In place of a plot that these results cannot give."""
        self.set_figheight(1.4)
        self.text(0.5, 0.25, message, ha="center", color=THEIRS)
        return self

    def draw(self, renderer: Any) -> None:
        # A class name with dollar signs is not a formula, but the ticks of a logarithmic axis are.
        axes = [axis for panel in self.axes for axis in (panel.xaxis, panel.yaxis) if axis.get_scale() != "linear"]
        ticks = {text for axis in axes for text in axis.findobj(Text) if text is not axis.label}
        for text in self.findobj(Text):
            text.set_parse_math(text in ticks)
        super().draw(renderer)

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", metadata={"Software": None})
        return buffer.getvalue()

    _repr_png_ = png


def gallery(title: str, mark: str, images: list[np.ndarray], captions: list[str], columns: int = 8) -> Canvas:
    """Stored images in rows. A volume is shown by its middle slice."""
    rows = max(1, math.ceil(len(images) / columns))
    captions = [fitted(caption, 10 / columns, 8) for caption in captions]
    height = 1.1 + rows * (min(9.4 / columns, 1.9) + captions_height(captions))
    volumes = bool(images) and images[0].ndim == 4
    canvas = Canvas(f"{title} (middle slices)" if volumes else title, mark, (10, height))
    panels = canvas.panels(rows, columns)
    for panel in panels:
        panel.set_axis_off()
    for panel, image, caption in zip(panels, images, captions, strict=False):
        flat = image[len(image) // 2] if volumes else image
        panel.imshow(flat if flat.shape[-1] == 3 else flat[..., 0], cmap="gray", vmin=0, vmax=255, interpolation="none")
        panel.set_title(caption, size=8)
    return canvas


def fitted(text: str, inches: float, points: float) -> str:
    """Wrap each line until it fits that width, with a margin, in type of that size."""

    def wrapped(line: str) -> str:
        letters, lines = len(line), [line]
        while letters > 1 and (widest := max(map(_ems, lines)) * points / 72) > 0.92 * inches:
            letters = max(1, min(letters - 1, math.ceil(max(map(len, lines)) * 0.92 * inches / widest)))
            lines = textwrap.wrap(line, letters) or [""]
        return "\n".join(lines)

    return "\n".join(map(wrapped, text.split("\n")))


def _ems(line: str) -> float:
    return sum(map(_letter_ems, line))


@lru_cache(maxsize=1024)
def _letter_ems(letter: str) -> float:
    """Return how far a letter advances the line, which its outline alone would not tell."""
    with_it, without = (
        text_to_path.get_text_width_height_descent(text, FontProperties(size=1), ismath=False)[0]
        for text in (f"|{letter}|", "||")
    )
    return with_it - without


def captions_height(captions: list[str]) -> float:
    """Return the inches that the tallest of them takes."""
    return 0.16 * max((caption.count("\n") + 1 for caption in captions), default=1)


def best_median_worst(values: np.ndarray) -> dict[str, int]:
    """Return the rows of the highest, the median and the lowest of the values that are defined, if any is."""
    ranked = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()].tolist()
    return {"best": ranked[0], "median": ranked[len(ranked) // 2], "worst": ranked[-1]} if ranked else {}


def short(name: str, most: int = 60) -> str:
    """Cut a name that is too long even to wrap. The longest of a public set's classes is kept whole."""
    return name if len(name) <= most else name[: most - 1] + "…"


def short_id(case: object, most: int = 60) -> str:
    """Cut a long id at its start, since paths differ at their ends."""
    name = str(case)
    return name if len(name) <= most else "…" + name[1 - most :]
