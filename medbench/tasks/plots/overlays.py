"""Masks, score maps, boxes and ellipses drawn over their images."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Rectangle

from medbench.core.results import Inference
from medbench.data.cases import IGNORED, OBJECT, Dataset, Split
from medbench.display.canvas import Canvas, best_median_worst, captions_height, fitted, gallery, short, short_id
from medbench.metrics.scorer import per_case
from medbench.targets import Target, target_of
from medbench.training.preprocessing import sample_rows

SHOWN_SCORE = 0.3  # objects that score lower are not drawn, unless one is its image's best
_MOST_IN_LEGEND = 8
_COLOURS = ("#00e676", "#ff4081", "#ffea00", "#18ffff", "#ff9100", "#b388ff", *colormaps["tab10"](np.arange(10)))


class Case(NamedTuple):
    caption: str
    image: np.ndarray
    truth: np.ndarray | None
    pred: np.ndarray | None = None


def samples(dataset: Dataset) -> Canvas:
    name, split = next(iter(dataset.splits.items()))
    shown = [_case(split, row, short_id(split.ids[row])) for row in sample_rows(len(split), 8)]
    return overlay(f"{dataset.name}: {name} cases", dataset.mark, target_of(dataset.task), dataset.classes, shown, 4)


def figures(inference: Inference, dataset: Dataset) -> dict[str, Canvas]:
    return {"overlays": best_to_worst(inference, dataset, None)}


def best_to_worst(inference: Inference, dataset: Dataset, split: str | None) -> Canvas:
    (name, cases), classes = inference.split(split), inference.predictions.classes
    metric, values = "", np.full(len(cases.ids), np.nan)
    if cases.truth is not None:
        metric = inference.task.usual_metrics(cases)[0]
        values = per_case(inference.task.scorer(inference.predictions, name, [metric]), metric)
    elif cases.labels is not None:
        truth = cases.labels if cases.labels.ndim == 2 else np.eye(len(classes))[cases.labels]
        metric, values = "true label's score", 1 - np.abs(truth - cases.scores).max(axis=1)
    captions = {short_id(case): row for row, case in enumerate(cases.ids[:3])}
    title = f"First cases of {name}: {inference.title}"
    if rows := best_median_worst(values).items():
        title = f"Best, median and worst on {name}: {inference.title}"
        captions = {f"{rank}: {short_id(cases.ids[row])}\n{metric} {values[row]:.3f}": row for rank, row in rows}
    if cases.found is None:
        images = [dataset.splits[name].images[row] for row in captions.values()]
        return gallery(title, inference.mark, images, list(captions), columns=3)
    shown = [_case(dataset.splits[name], row, caption, cases.found[row]()) for caption, row in captions.items()]
    return overlay(title, inference.mark, target_of(dataset.task), classes, shown, 3)


def draw_cases(inference: Inference, dataset: Dataset, split: str, captions: Mapping[int, str]) -> Canvas:
    found = inference.split(split)[1].found
    assert found is not None
    shown = [_case(dataset.splits[split], row, caption, found[row]()) for row, caption in captions.items()]
    title = f"Cases of {split}: {inference.title}"
    return overlay(title, inference.mark, target_of(dataset.task), inference.predictions.classes, shown, 4)


def _case(split: Split, row: int, caption: str, pred: np.ndarray | None = None) -> Case:
    case = Case(caption, split.images[row], None if split.truth is None else split.truth[row](), pred)
    return _fullest_slice(case) if case.image.ndim == 4 else case


def overlay(
    title: str, mark: str, target: Target, classes: Sequence[str], cases: Sequence[Case], columns: int
) -> Canvas:
    """The truth is dashed where a prediction is drawn too. A volume is shown by the slice that holds most."""
    rows, volumes = math.ceil(len(cases) / columns), target.dims == 3
    aspect = 1.0 if volumes else float(np.clip(cases[0].image.shape[0] / cases[0].image.shape[1], 0.5, 1.2))
    title += " (fullest slices)" if volumes else ""
    captions = [fitted(case.caption, 9 / columns, 9) for case in cases]
    canvas = Canvas(title, mark, (9, 1.3 + rows * (0.1 + captions_height(captions) + 8.6 * aspect / columns)))
    panels = canvas.panels(rows, columns)
    for panel in panels:
        panel.set_axis_off()
    for panel, caption, (_, image, truth, pred) in zip(panels, captions, cases, strict=False):
        height, width, channels = image.shape
        shown = image.astype(np.uint8) if channels == 3 else image[..., 0]
        panel.imshow(shown, cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
        if pred is not None and target.weak:
            heat = pred.astype(float)
            panel.imshow(
                heat, "inferno", vmin=0, vmax=1, alpha=0.55, extent=(0, width, height, 0), interpolation="bilinear"
            )
        elif pred is not None:
            _draw(panel, target, pred, "-")
        if truth is not None:
            _draw(panel, target, truth, "-" if pred is None else "--")
        panel.set(xlim=(0, width), ylim=(height, 0))
        panel.set_title(caption, size=9)
    names = [fitted(short(name), 1.3, 9) for name in classes[:_MOST_IN_LEGEND]]
    keys = [Line2D([], [], color=_colour(at), label=name) for at, name in enumerate(names)]
    if cases[0].pred is not None and cases[0].truth is not None:
        keys.append(Line2D([], [], color="black", linestyle="--", label="truth"))
    if cases[0].pred is not None and not target.weak:
        keys.append(Line2D([], [], color="black", label="predicted"))
    canvas.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return canvas


def _colour(label: int) -> Any:
    return _COLOURS[label % len(_COLOURS)]


def _fullest_slice(case: Case) -> Case:
    masks = [(mask > 0) & (mask != IGNORED) for mask in (case.truth, case.pred) if mask is not None]
    at = int(np.sum([mask.sum(axis=(0, 1)) for mask in masks], axis=0).argmax()) if masks else case.image.shape[2] // 2
    # Axial, with the front at the top.
    return Case(case.caption, *(None if part is None else np.rot90(part[:, :, at]).copy() for part in case[1:]))  # type: ignore[arg-type]


def _draw(panel: Axes, target: Target, regions: np.ndarray, style: str) -> None:
    if not target.shapes:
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
        if target.regions == "boxes":
            panel.add_patch(Rectangle((x, y), first, second, **look))
        else:
            panel.add_patch(Ellipse((x, y), 2 * first, 2 * second, angle=np.degrees(angle[0]), **look))
