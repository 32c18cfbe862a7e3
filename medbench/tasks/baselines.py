"""What each task scores with no network: the majority class, the average mask or ellipse, or a colour rule."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from medbench.data import geometry
from medbench.data.cases import OBJECT, Dataset, Split, lazy, objects, packed
from medbench.data.predictions import Predicted, Predictions
from medbench.training.detector import distinct, peaks_of
from medbench.training.preprocessing import sample_rows
from medbench.training.segmenter import likeliest

_MOST_CASES = 200
_SIDES = {2: 128, 3: 48}
_GEOMETRY = slice(len(OBJECT), None)
# From a split and a row to what is found there.
Rule = Callable[[Split, int], np.ndarray]
Named = tuple[str, Predictions]


def _predictions(
    dataset: Dataset,
    splits: Sequence[str],
    learn: Callable[[Split, int], tuple[str, Rule]] | None = None,
    *,
    scores_by_peak: bool = False,
) -> Named | None:
    """Return the baseline's name and predictions, or None if there is no labelled training split to learn from."""
    train = dataset.splits.get("train")
    if train is None or train.labels is None or "train" in splits:
        return None
    shares = train.multi_hot(len(dataset.classes)).mean(axis=0)
    name, rule = "majority class", None
    if learn:
        sample = train.subset(sample_rows(len(train), _MOST_CASES))
        name, rule = learn(sample, len(dataset.classes))
    predicted = {}
    for split in splits:
        cases = dataset.splits[split]
        regions = None if rule is None else lazy([packed(rule(cases, row)) for row in range(len(cases))])
        scores = np.tile(shares, (len(cases), 1))
        if scores_by_peak and regions is not None:
            scores = np.array([[load().max()] for load in regions], float)
        predicted[split] = Predicted.of(cases, scores, regions)
    return name, Predictions(dataset.task, dataset.classes, predicted)


def _truths(train: Split) -> list[tuple[Callable[[], np.ndarray], tuple[int, ...]]]:
    assert train.truth is not None
    return [(load, train.images.space_of(row)) for row, load in enumerate(train.truth)]


def _average_mask(train: Split, classes: int) -> tuple[str, Rule]:
    """Each pixel's commonest class, with the training masks stretched to one size."""
    grid = np.minimum(train.images.shape[:-1], _SIDES[len(train.images.shape) - 1]).tolist()
    shares = np.zeros((classes + 1, *grid), np.float32)
    for load, _ in _truths(train):
        mask = load()
        shares += [geometry.resize(mask == index, grid) for index in range(classes + 1)]
    return "average mask", lambda split, row: likeliest(shares[1:] - shares[0], split.images.space_of(row))


def _average_ellipse(train: Split, classes: int) -> tuple[str, Rule]:
    """Each class's mean centre and shape, relative to the image's sides."""
    labels, centres, spreads = [], [], []
    for load, space in _truths(train):
        truth, sides = load(), np.array(space[::-1])
        labels.append(truth[:, 0])
        centres.append(truth[:, _GEOMETRY][:, :2] / sides)
        spreads.append(geometry.spread_of(truth[:, _GEOMETRY]) / np.outer(sides, sides))
    seen, owner = np.unique(np.concatenate(labels), return_inverse=True)
    centre, spread = (
        np.array([np.concatenate(parts)[owner == at].mean(axis=0) for at in range(len(seen))])
        for parts in (centres, spreads)
    )

    def rule(split: Split, row: int) -> np.ndarray:
        sides = np.array(split.images.space_of(row)[::-1])
        return objects(seen, geometry.ellipse_of(centre * sides, spread * np.outer(sides, sides)))

    return "average ellipse", rule


def _small(split: Split, row: int) -> np.ndarray:
    """Return the image as (channels, *space), stretched to one size and given the split's channels."""
    *space, channels = split.images.shape
    grid = [max(1, round(side * min(1, _SIDES[2] / max(space)))) for side in space]
    return np.broadcast_to(geometry.resize(np.moveaxis(split.images[row], -1, 0), grid), (channels, *grid))


def _colour_map(train: Split, classes: int) -> tuple[str, Rule]:
    def rule(split: Split, row: int) -> np.ndarray:
        image = _small(split, row) / 255
        return ((1 + image[2] - image[0]) / 2 if len(image) == 3 else image.mean(axis=0)).astype(np.float16)

    return "blue minus red" if train.images.shape[-1] == 3 else "brightness", rule


def _colour_blobs(train: Split, classes: int) -> tuple[str, Rule]:
    """Pixels go to the class with the nearest mean colour. A box of the class's median size goes on each cluster."""
    from scipy import ndimage

    colours: list[list[np.ndarray]] = [[] for _ in range(classes + 1)]
    sizes: list[list[np.ndarray]] = [[] for _ in range(classes)]
    for row, (load, space) in enumerate(_truths(train)):
        image, truth = _small(train, row), load()
        boxes = truth[:, _GEOMETRY] / np.tile(space[::-1], 2)
        colours[classes].append(np.median(image, axis=(1, 2)))
        for label, box in zip(truth[:, 0].astype(int), boxes, strict=True):
            middle = np.array([[*(box[:2] + box[2:] / 4), *(box[2:] / 2)]]) * np.tile(image.shape[:0:-1], 2)
            if (inside := geometry.fill_boxes(middle, image.shape[1:])).any():
                colours[label].append(image[:, inside].mean(axis=1))
                sizes[label].append(box[2:])
        if (background := ~geometry.fill_boxes(boxes * np.tile(image.shape[:0:-1], 2), image.shape[1:])).any():
            colours[classes][-1] = image[:, background].mean(axis=1)
    seen = [label for label in range(classes) if sizes[label]]
    means = np.array([np.mean(colours[label], axis=0) for label in [*seen, classes]])

    def rule(split: Split, row: int) -> np.ndarray:
        image, sides = _small(split, row), np.array(split.images.space_of(row)[::-1])
        nearest = ((image - means[:, :, None, None]) ** 2).sum(axis=1).argmin(axis=0)
        predictions = [objects(0, np.empty((0, 4)))]
        for at, label in enumerate(seen):
            size = np.median(sizes[label], axis=0)
            share = ndimage.gaussian_filter((nearest == at).astype(float), size[::-1] * nearest.shape / 4)
            labels, rows, columns = peaks_of(share[None])
            centres = (np.column_stack([columns, rows]) + 0.5) / nearest.shape[::-1]
            boxes = np.hstack([centres - size / 2, np.tile(size, (len(rows), 1))]) * np.tile(sides, 2)
            predictions.append(objects(label, boxes, share[rows, columns])[distinct(labels, boxes)])
        return np.concatenate(predictions)

    return "colour rule", rule


majority_class = _predictions
average_mask = partial(_predictions, learn=_average_mask)
average_ellipse = partial(_predictions, learn=_average_ellipse)
colour_map = partial(_predictions, learn=_colour_map, scores_by_peak=True)
colour_rule = partial(_predictions, learn=_colour_blobs)
