"""The figures of a run whose answers are measurements in words."""

import math
import textwrap
from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from medbench.benchmarks.medvision.questions import Question, Questionnaire
from medbench.core.results import Inference
from medbench.data import calipers
from medbench.data.cases import Dataset
from medbench.display.canvas import OURS, THEIRS, Canvas, captions_height, fitted, short
from medbench.medvision.scorer.samples import targets_of
from medbench.medvision.scorer.tasks import TASKS
from medbench.training.preprocessing import sample_rows

__all__ = ["agreement"]
_TRUE, _ANSWERED = "#00e676", "#ff4081"


def samples(dataset: Questionnaire) -> Canvas:
    chosen = [dataset.questions[row] for row in sample_rows(len(dataset.questions), 8)]
    shown = [(each, short(each.group.rpartition("_")[2]), "") for each in chosen]
    return _slices(f"{dataset.name}: {dataset.task} questions", dataset.mark, dataset, shown, 4)


def figures(inference: Inference, dataset: Dataset) -> dict[str, Canvas]:
    return {"agreement": agreement(inference), "answers": best_to_worst(inference, dataset, None)}


def best_to_worst(inference: Inference, dataset: Dataset, split: str | None) -> Canvas:
    assert isinstance(dataset, Questionnaire)
    table, boxes = inference.table().reset_index(), TASKS[dataset.task].boxes
    metric, title = "iou" if boxes else "mre", f"Best, median and worst readable answer: {inference.title}"
    read = table[table["answer"] != ""].sort_values(metric, ascending=not boxes, kind="stable")
    if read.empty:
        return Canvas(title, inference.mark, (9, 2)).say("No answer could be read.")
    shown = [
        (dataset.questions[row], f"{rank}: {metric} {table[metric][row]:.3f}", table["answer"][row])
        for rank, row in zip(("best", "median", "worst"), read.index[[0, len(read) // 2, -1]], strict=True)
    ]
    return _slices(title, inference.mark, dataset, shown, 3)


def draw_cases(inference: Inference, dataset: Dataset, split: str, captions: Mapping[int, str]) -> Canvas:
    assert isinstance(dataset, Questionnaire)
    answers = inference.table()["answer"].tolist()
    shown = [(dataset.questions[row], caption, answers[row]) for row, caption in captions.items()]
    return _slices(f"Questions: {inference.title}", inference.mark, dataset, shown, min(4, len(shown)))


def agreement(inference: Inference) -> Canvas:
    """Draw each readable answer against its target. A model that ignores the image gives a level line.

    Args:
        inference: What `stages.infer` returned, for a MedVision run.

    Returns:
        A matplotlib figure.

    >>> plots.agreement(stages.infer(run))
    """
    canvas = Canvas(f"Answers against targets: {inference.title}", inference.mark, (9, 3.8))
    if (task := TASKS.get(inference.predictions.task)) is None:
        return canvas.say("This figure is for measurements.")
    table = inference.table()
    if (read := table[table["answer"] != ""]).empty:
        return canvas.say("No answer could be read.")
    true, said = (targets_of(read[name].tolist(), task) for name in ("target", "answer"))
    if task.boxes:
        true, said = (
            np.hstack([(box[:, :2] + box[:, 2:]) / 2, np.abs(box[:, 2:] - box[:, :2])]) for box in (true, said)
        )
        parts = {
            name: (true[:, at], said[:, at]) for at, name in enumerate(("centre x", "centre y", "width", "height"))
        }
    elif task.count == 2:
        parts = {name: (true[:, at], said[:, at]) for at, name in enumerate(("major axis, mm", "minor axis, mm"))}
    else:
        angle = read["group"].str.contains("_angle_").to_numpy()
        kinds = {"distance, mm": ~angle, "angle, degrees": angle}
        parts = {name: (true[rows, 0], said[rows, 0]) for name, rows in kinds.items() if rows.any()}
    for panel, (name, (x, y)) in zip(canvas.panels(1, len(parts)), parts.items(), strict=True):
        panel.axline((x[0], x[0]), slope=1, color=THEIRS, linestyle=":")
        panel.plot(x, y, ".", color=OURS, alpha=0.5)
        panel.set(xlabel=f"true {name}", box_aspect=1)
    canvas.supylabel(f"answered ({len(read)} of {len(table)})", size=10)
    return canvas


def _slices(
    title: str, mark: str, dataset: Questionnaire, shown: list[tuple[Question, str, str]], columns: int
) -> Canvas:
    """Each with a caption and perhaps an answer. What is true is dashed."""
    rows, task = math.ceil(len(shown) / columns), TASKS[dataset.task]
    measured = [[] if task.boxes else _measured_lines(dataset, question) for question, _, _ in shown]
    key = " (true boxes dashed)" if task.boxes else " (true lines dashed)" if any(measured) else ""
    above = captions_height([fitted(caption, 9 / columns, 9) for _, caption, _ in shown])
    height = 1.0 + rows * (0.5 + above + 8.4 / max(3, columns)) + (0.7 if shown[0][2] else 0)
    canvas = Canvas(title + key, mark, (9, height))
    panels, laid = canvas.panels(rows, columns), False
    for panel in panels:
        panel.set_axis_off()
    for panel, (question, caption, answer), lines in zip(panels, shown, measured, strict=False):
        pixels, tall = question.picture(), np.multiply(question.space, np.nan_to_num(question.spacing_mm, nan=1.0))
        image = pixels if pixels.shape[-1] == 3 else pixels[..., 0]
        panel.imshow(image, cmap="gray", vmin=0, vmax=255, extent=(0, 1, 0, 1), aspect=tall[0] / tall[1])
        true, said = (targets_of([text], task)[0] if text else np.empty(0) for text in (question.target, answer))
        words = [caption]
        for word, numbers, colour, style in (("true", true, _TRUE, "--"), ("answered", said, _ANSWERED, "-")):
            if len(numbers) == 4:
                left, bottom, right, top = numbers.tolist()
                panel.add_patch(Rectangle((left, bottom), right - left, top - bottom, fill=False, ec=colour, ls=style))
            elif len(numbers):
                figures = " × ".join(f"{number:.1f}" for number in numbers)
                words.append(textwrap.shorten(f"{word} {figures}{'°' if _is_angle(question) else ' mm'}", 34))
        if not _is_angle(question):
            for ends, length in zip(lines, said, strict=False):
                half = (ends - ends.mean(axis=0)) * length / (calipers.distance_mm(ends, question.spacing_mm) or 1)
                _draw(panel, question, ends.mean(axis=0) + half, color=_ANSWERED, linewidth=4, solid_capstyle="butt")
                laid = True
        for ends in lines:
            _draw(panel, question, ends, color=_TRUE, linewidth=1.2, linestyle="--", marker=".", markersize=5)
        panel.set(xlim=(0, 1), ylim=(0, 1))
        panel.set_title(fitted("\n".join(words), 9 / columns, 9), size=9)
    if laid:
        canvas.supxlabel("An answer has no position, so its length is laid along the true line, in pink.", size=9)
    return canvas


def _draw(panel: Axes, question: Question, ends: np.ndarray, **look: Any) -> None:
    down, across = ((ends + 0.5) / question.space).T
    panel.plot(across, 1 - down, **look)


def _is_angle(question: Question) -> bool:
    return "," not in question.target and "_angle_" in question.group


def _measured_lines(dataset: Questionnaire, question: Question) -> list[np.ndarray]:
    """The ends of each line that a TL or AD question is about, as (row, column). Official records do not say."""
    truth = None if dataset.regions is None else dataset.regions.splits[dataset.asked_of].truth
    if truth is None or question.measure is None or question.measure(mask := truth[question.row]()) is None:
        return []
    cut = mask if mask.ndim == 2 else mask.take(question.doc["slice_idx"], question.doc["slice_dim"])
    # A question is about the labels without which it has no answer: one structure, or several landmarks.
    needed = [label for label in np.unique(cut).tolist() if question.measure(np.where(mask == label, 0, mask)) is None]
    if len(needed) > 1:
        points = {dataset.classes[label - 1]: np.argwhere(cut == label).mean(axis=0) for label in needed}
        named = [pair for pair in permutations(points, 2) if _asks_for_line(question.wording, *pair)]
        return [np.array([points[first], points[second]]) for first, second in named]
    if not needed or (ends := calipers.axis_ends(cut == needed[0], question.spacing_mm)) is None:
        return []
    major, minor = ends[:2], ends[2:]
    if _is_angle(question):
        reach = calipers.distance_mm(major, question.spacing_mm) / question.spacing_mm[1] / 2
        return [major, major.mean(axis=0) + np.array([[0, -reach], [0, reach]])]
    if TASKS[dataset.task].count == 2:
        return [major, minor]
    length = float(question.target)
    return [min(major, minor, key=lambda axis: abs(calipers.distance_mm(axis, question.spacing_mm) - length))]


def _asks_for_line(wording: str, first: str, second: str) -> bool:
    return any(f"the line from {first} to {second}{after}" in wording for after in (".", " and "))
