"""What can be drawn for any task. Each module here has these four functions, which `Task` calls."""

from collections.abc import Mapping

import numpy as np

from medbench.core.results import Inference
from medbench.data.cases import Dataset
from medbench.display.canvas import Canvas, gallery, short, short_id
from medbench.errors import MedbenchError

MOST_CLASSES_SHOWN = 20


def samples(dataset: Dataset) -> Canvas:
    """Draw the first few cases of each class."""
    name, split = next(iter(dataset.splits.items()))
    flags = split.multi_hot(len(dataset.classes))
    each = 8 if len(dataset.classes) <= 2 else 4 if len(dataset.classes) <= 6 else 2
    chosen = [
        (row, short(label))
        for label, members in zip(dataset.classes[:MOST_CLASSES_SHOWN], flags.T, strict=False)
        for row in np.flatnonzero(members)[:each].tolist()
    ] or [(row, short_id(case)) for row, case in enumerate(split.ids[:16])]
    images = [split.images[row] for row, _ in chosen]
    return gallery(f"{dataset.name}: {name} cases", dataset.mark, images, [caption for _, caption in chosen])


def best_to_worst(inference: Inference, dataset: Dataset, split: str | None) -> Canvas:
    raise MedbenchError(f"The task {inference.task.name} does not rank its cases.")


def draw_cases(inference: Inference, dataset: Dataset, split: str, captions: Mapping[int, str]) -> Canvas:
    title, ids = f"Cases of {split}: {inference.title}", inference.split(split)[1].ids[list(captions)]
    images = (dataset.splits[split].images[row] for row in inference.task.rows_in(dataset, split, ids))
    texts = list(captions.values())
    return dataset.figure(title, split, ids.tolist(), texts) or gallery(
        title, inference.mark, list(images), texts, columns=5
    )


def figures(inference: Inference, dataset: Dataset) -> dict[str, Canvas]:
    return {}
