"""Masks, score maps, boxes and ellipses drawn over their images."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Rectangle

from medbench.data.cases import IGNORED, OBJECT
from medbench.reporting.canvas import Canvas, short

SHOWN_SCORE = 0.3  # objects that score lower are not drawn, unless one is its image's best
_MOST_IN_LEGEND = 8
_COLOURS = ("#00e676", "#ff4081", "#ffea00", "#18ffff", "#ff9100", "#b388ff", *colormaps["tab10"](np.arange(10)))


class Case(NamedTuple):
    caption: str
    image: np.ndarray
    truth: np.ndarray | None
    found: np.ndarray | None = None


def overlay(title: str, mark: str, task: str, classes: Sequence[str], cases: Sequence[Case], columns: int) -> Canvas:
    """The truth is dashed where a prediction is drawn too. A volume is shown by the slice that holds most."""
    rows, volumes = math.ceil(len(cases) / columns), cases[0].image.ndim == 4
    aspect = 1.0 if volumes else float(np.clip(cases[0].image.shape[0] / cases[0].image.shape[1], 0.5, 1.2))
    canvas = Canvas(title + " (fullest slices)" * volumes, mark, (9, 1.1 + rows * (0.35 + 8.4 * aspect / columns)))
    panels = canvas.panels(rows, columns)
    for panel in panels:
        panel.set_axis_off()
    for panel, case in zip(panels, cases, strict=False):
        caption, image, truth, found = _fullest_slice(case) if volumes else case
        height, width, channels = image.shape
        shown = image.astype(np.uint8) if channels == 3 else image[..., 0]
        panel.imshow(shown, cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
        if found is not None and task == "localization":
            heat = found.astype(float)
            panel.imshow(
                heat, "inferno", vmin=0, vmax=1, alpha=0.55, extent=(0, width, height, 0), interpolation="bilinear"
            )
        elif found is not None:
            _draw(panel, task, found, "-")
        if truth is not None:
            _draw(panel, task, truth, "-" if found is None else "--")
        panel.set(xlim=(0, width), ylim=(height, 0))
        panel.set_title(caption, size=9)
    keys = [Line2D([], [], color=_colour(at), label=short(name)) for at, name in enumerate(classes[:_MOST_IN_LEGEND])]
    if cases[0].found is not None:
        keys += [Line2D([], [], color="black", linestyle="--", label="truth")] * (cases[0].truth is not None)
        keys += [Line2D([], [], color="black", label="predicted")] * (task != "localization")
    canvas.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return canvas


def _colour(label: int) -> Any:
    return _COLOURS[label % len(_COLOURS)]


def _fullest_slice(case: Case) -> Case:
    masks = [(mask > 0) & (mask != IGNORED) for mask in (case.truth, case.found) if mask is not None]
    at = int(np.sum(masks, axis=(0, 1, 2)).argmax()) if masks else case.image.shape[2] // 2
    # Axial, with the front at the top.
    return Case(case.caption, *(None if part is None else np.rot90(part[:, :, at]) for part in case[1:]))  # type: ignore[arg-type]


def _draw(panel: Axes, task: str, regions: np.ndarray, style: str) -> None:
    if task not in ("detection", "ellipse"):
        # Padded, so that an outline closes at the image's edge.
        y, x = (np.arange(-1, side + 1) + 0.5 for side in regions.shape)
        for value in np.setdiff1d(np.unique(regions), [0, IGNORED]).tolist():
            inside = np.pad(regions == value, 1)
            panel.contour(x, y, inside, [0.5], colors=[_colour(value - 1)], linestyles=style, linewidths=1.2)
        return
    scores = regions[:, OBJECT.index("score")]
    for row in regions[scores >= min(SHOWN_SCORE, scores.max(initial=0))]:
        x, y, first, second, *angle = row[len(OBJECT) :]
        look: dict[str, Any] = {"fill": False, "edgecolor": _colour(int(row[0])), "linestyle": style, "linewidth": 1.2}
        if task == "detection":
            panel.add_patch(Rectangle((x, y), first, second, **look))
        else:
            panel.add_patch(Ellipse((x, y), 2 * first, 2 * second, angle=np.degrees(angle[0]), **look))
