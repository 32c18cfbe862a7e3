"""Long names are wrapped: no caption is cut short, leaves its figure or runs into another."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from medbench import Run, plots, stages
from medbench.display.canvas import Canvas, gallery
from medbench.tasks.plots import overlays, text

NAMES = ("actinic keratoses and intraepithelial carcinoma", "immature granulocytes(myelocytes, metamyelocytes)")
REPORT = "The cardiomediastinal silhouette is within normal limits for size and contour. " * 7


def assert_whole(figure, *phrases):
    FigureCanvasAgg(figure).draw()
    texts = [*figure.texts, *(each for panel in figure.axes for each in (panel.title, *panel.texts))]
    legends = [*figure.legends, *filter(None, (panel.get_legend() for panel in figure.axes))]
    texts = [each for each in (*texts, *(each for legend in legends for each in legend.texts)) if each.get_text()]
    boxes = [each.get_window_extent() for each in texts]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not [pair for pair in combinations(boxes, 2) if pair[0].overlaps(pair[1])]
    letters = "".join("".join(each.get_text().split()) for each in texts)
    assert all("".join(phrase.split()) in letters for phrase in phrases)


def test_a_title_of_wide_letters():
    title = "WWW MMM " * 20
    assert_whole(Canvas(title, "synthetic", (6, 3)), title)


@pytest.mark.parametrize("columns", [3, 5, 8])
def test_a_gallery(columns):
    captions = [f"case {row}\n{NAMES[row % 2]}" for row in range(2 * columns)]
    assert_whole(gallery("Cases", "synthetic", [np.zeros((8, 8, 1))] * len(captions), captions, columns), *captions)


def test_the_figures_of_a_classifier():
    run = Run("medmnist", dataset="phantom", model="logistic", size=8, limit=32)
    data, inference = replace(stages.data(run), classes=NAMES), stages.infer(run)
    inference = replace(inference, predictions=replace(inference.predictions, classes=NAMES))
    assert_whole(plots.samples(data), *NAMES)
    assert_whole(plots.worst_errors(inference, data), *NAMES)
    assert_whole(plots.roc(inference), NAMES[1])


def test_masks():
    target = overlays.target_of("segmentation2d")
    cases = [overlays.Case(NAMES[1], np.zeros((8, 8, 1)), np.eye(8, dtype=int), np.eye(8, dtype=int))] * 4
    assert_whole(overlays.overlay("Cases", "synthetic", target, NAMES * 3, cases, 4), *NAMES)


def test_reports():
    assert_whole(text._beside("Cases", "synthetic", [(np.zeros((8, 8, 1)), "a case", REPORT, REPORT)] * 2), REPORT)
