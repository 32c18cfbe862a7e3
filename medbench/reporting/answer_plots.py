"""The figures of a run whose answers are measurements in words."""

import math
import textwrap

import numpy as np
from matplotlib.patches import Rectangle

from medbench.benchmarks.medvision.questions import Question, Questionnaire
from medbench.data.cases import Dataset
from medbench.measuring.samples import targets_of
from medbench.measuring.tasks import DETECTION, TASKS
from medbench.reporting.canvas import OURS, THEIRS, Canvas, short
from medbench.reporting.results import Inference
from medbench.training.preprocessing import sample_rows

_TRUE, _ANSWERED = "#00e676", "#ff4081"


def questions(dataset: Questionnaire) -> Canvas:
    chosen = [dataset.questions[row] for row in sample_rows(len(dataset.questions), 8)]
    shown = [(each, short(each.group.rpartition("_")[2], 30), "") for each in chosen]
    return _slices(f"{dataset.name}: {dataset.task} questions", dataset.mark, dataset.task, shown, 4)


def ranked_answers(inference: Inference, dataset: Dataset) -> Canvas:
    assert isinstance(dataset, Questionnaire)
    table, boxes = inference.table().reset_index(), dataset.task == DETECTION.name
    metric, title = "iou" if boxes else "mre", f"Best, median and worst readable answer: {inference.title}"
    read = table[table["answer"] != ""].sort_values(metric, ascending=not boxes, kind="stable")
    if read.empty:
        return Canvas(title, inference.mark, (9, 2)).say("No answer could be read.")
    shown = [
        (dataset.questions[row], f"{rank}: {metric} {table[metric][row]:.3f}", table["answer"][row])
        for rank, row in zip(("best", "median", "worst"), read.index[[0, len(read) // 2, -1]], strict=True)
    ]
    return _slices(title, inference.mark, dataset.task, shown, 3)


def agreement(inference: Inference) -> Canvas:
    """Each readable answer against its target. A model that ignores the image gives a level line."""
    canvas = Canvas(f"Answers against targets: {inference.title}", inference.mark, (9, 3.8))
    if (task := TASKS.get(inference.predictions.task)) is None:
        return canvas.say("This figure is for measurements.")
    table = inference.table()
    if (read := table[table["answer"] != ""]).empty:
        return canvas.say("No answer could be read.")
    true, said = (targets_of(read[name].tolist(), task) for name in ("target", "answer"))
    if task is DETECTION:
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


def _slices(title: str, mark: str, task: str, shown: list[tuple[Question, str, str]], columns: int) -> Canvas:
    """Each with a caption and perhaps an answer. A true box is dashed."""
    rows = math.ceil(len(shown) / columns)
    canvas = Canvas(
        title + " (true boxes dashed)" * (task == DETECTION.name), mark, (9, 1.0 + rows * (0.6 + 8.4 / columns))
    )
    panels = canvas.panels(rows, columns)
    for panel in panels:
        panel.set_axis_off()
    for panel, (question, caption, answer) in zip(panels, shown, strict=False):
        pixels, tall = question.picture(), np.multiply(question.space, np.nan_to_num(question.spacing_mm, nan=1.0))
        image = pixels if pixels.shape[-1] == 3 else pixels[..., 0]
        panel.imshow(image, cmap="gray", vmin=0, vmax=255, extent=(0, 1, 0, 1), aspect=tall[0] / tall[1])
        lines = [caption]
        for word, text, colour in (("true", question.target, _TRUE), ("answered", answer, _ANSWERED)):
            numbers = targets_of([text], TASKS[task])[0].tolist() if text else []
            if len(numbers) == 4:
                style = "--" if colour == _TRUE else "-"
                panel.add_patch(
                    Rectangle(
                        (numbers[0], numbers[1]),
                        *np.subtract(numbers[2:], numbers[:2]),
                        fill=False,
                        color=colour,
                        ls=style,
                    )
                )
            elif text:
                lines.append(textwrap.shorten(f"{word} " + " × ".join(f"{number:.1f}" for number in numbers), 34))
        panel.set(xlim=(0, 1), ylim=(0, 1))
        panel.set_title("\n".join(lines), size=9)
    return canvas
