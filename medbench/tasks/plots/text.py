"""Images beside their reports: the true ones, and those that a model wrote or retrieved."""

import textwrap
from collections.abc import Mapping
from functools import partial

import numpy as np

from medbench.core.results import Inference
from medbench.data.cases import Dataset
from medbench.display.canvas import OURS, Canvas, best_median_worst
from medbench.metrics.scorer import per_case
from medbench.targets import target_of
from medbench.training.preprocessing import sample_rows

_LINE, _MOST_LINES = 105, 12


def samples(dataset: Dataset) -> Canvas:
    name, split = next(iter(dataset.splits.items()))
    rows = [
        (split.images[row], str(split.ids[row]), "" if split.texts is None else split.texts[row], "")
        for row in sample_rows(len(split), 4).tolist()
    ]
    return _beside(f"{dataset.name}: {name} cases", dataset.mark, rows)


def figures(inference: Inference, dataset: Dataset) -> dict[str, Canvas]:
    return {"reports": best_to_worst(inference, dataset, None)}


def best_to_worst(inference: Inference, dataset: Dataset, split: str | None) -> Canvas:
    name, cases = inference.split(split)
    table, images = inference.table(name).reset_index(), dataset.splits[name].images
    what, role = "Best, median and worst", "generated"
    if target_of(dataset.task).ranked:
        role, values = "retrieved", -table["rank_of_own"].to_numpy()
        remarks = [f"its own report ranks {rank:g} of {len(table)}" for rank in -values]
    elif cases.labels is None:
        what, values, remarks = "Some reports", np.zeros(len(table)), ["no reference"] * len(table)
    else:
        values = per_case(inference.task.scorer(inference.predictions, name, ["full_rouge_l"]), "full_rouge_l")
        remarks = [f"full_rouge_l {value:.2f}" for value in values]
    rows = [
        (images[row], f"{table['id'][row]}: {remarks[row]}", table["reference"][row], f"{role}: {table[role][row]}")
        for row in best_median_worst(values).values()
    ]
    return _beside(f"{what} on {name}: {inference.title}", inference.mark, rows)


def draw_cases(inference: Inference, dataset: Dataset, split: str, captions: Mapping[int, str]) -> Canvas:
    table, images = inference.table(split).reset_index(), dataset.splits[split].images
    role = "retrieved" if target_of(dataset.task).ranked else "generated"
    rows = [
        (images[row], caption.replace("\n", ", "), table["reference"][row], f"{role}: {table[role][row]}")
        for row, caption in captions.items()
    ]
    return _beside(f"Cases of {split}: {inference.title}", inference.mark, rows)


def _beside(title: str, mark: str, rows: list[tuple[np.ndarray, str, str, str]]) -> Canvas:
    """A row is an image, a heading, the true report and the model's."""
    wrap = partial(textwrap.wrap, width=_LINE, max_lines=_MOST_LINES, placeholder=" …")
    pages = [(wrap(heading), wrap(true and f"true: {true}"), wrap(ours)) for _, heading, true, ours in rows]
    lines = max([7, *(sum(map(len, page)) + 1 for page in pages)])
    canvas = Canvas(title, mark, (10, 0.8 + (0.15 + 0.18 * lines) * len(rows)))
    panels = canvas.panels(len(rows), 2, width_ratios=[1, 6])
    for picture, panel, (image, *_), page in zip(panels[::2], panels[1::2], rows, pages, strict=True):
        picture.imshow(image[..., 0], cmap="gray", vmin=0, vmax=255)
        above = 0.0
        for text, weight, colour in zip(page, ("bold", "normal", "normal"), ("black", "black", OURS), strict=True):
            panel.text(0, 1 - above / lines, "\n".join(text), va="top", size=9, weight=weight, color=colour)
            above += len(text) + 0.3
        picture.set_anchor("N")
        picture.set_axis_off()
        panel.set_axis_off()
    return canvas
