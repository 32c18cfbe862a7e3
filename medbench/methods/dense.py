"""Training and prediction for every task whose network returns a grid: masks, score maps, boxes and ellipses."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from tqdm import tqdm

from medbench import files
from medbench.arrays import bounding_box
from medbench.backends.base import Network
from medbench.backends.compact import flipped
from medbench.core.method import Checkpoint, Context, Plan
from medbench.core.planning import check_trainable, set_recipe
from medbench.core.registry import get_task
from medbench.data.cases import Dataset, Scans, Split, lazy, packed
from medbench.data.predictions import Predicted, Predictions
from medbench.methods.dense_recipes import CASES_FOR_STATISTICS, RECIPES, Sides, framing, safe_flips, within_views
from medbench.methods.networks import DENSE_HEADS, NetworkMethod, add_factory, metadata_of, network_for, network_name
from medbench.models.custom import is_custom
from medbench.targets import target_of
from medbench.training.augmentation import flip_combinations
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.classifier import Predictor
from medbench.training.dense_head import DenseHead
from medbench.training.loop import Progress, Selection, fit
from medbench.training.own_code import OwnCode
from medbench.training.preprocessing import mean_and_std
from medbench.training.resampled import Reader, on_disk, working_images, working_spaces
from medbench.training.segmenter import Segmenter
from medbench.training.views import Jitter, View
from medbench.training.windows import sliding_window

_MOST_CASES_PER_BATCH, _MOST_PIXELS_PER_BATCH = 16, 200_000
_WINDOWS_ON_FOREGROUND, _MOST_VOXELS_SEARCHED = 0.5, 2_000_000
_Case = tuple[np.ndarray, Any, View]  # a working image, its prepared truth, and what of them is shown


class DensePrediction(NetworkMethod):
    """`size` takes the place of the recipe's bound on the images' sides. The other two are for volumes."""

    training_parameters = (*NetworkMethod.training_parameters, "patch", "spacing")

    def __init__(self, size: int | None = None, patch: Sides | None = None, spacing: Sides | None = None) -> None:
        self.size, self.patch, self.spacing = size, patch, spacing

    def resolve(self, model: str, params: Any, dataset: Dataset) -> str:
        choices = RECIPES[dataset.task].models
        return network_name(model, choices[0], dataset, choices)

    def configure(self, params: Any, dataset: Dataset) -> Plan:
        check_trainable(dataset)
        usual, train = RECIPES[dataset.task], dataset.splits["train"]
        size = self.size or usual.size
        plan = Plan({"size": size}, self.resolve(params.model, params, dataset), framework=params.backend)
        head = DENSE_HEADS[dataset.task](len(dataset.classes))
        set_recipe(plan, within_views(usual.training, usual.views, len(train)), params, dataset, len(train), head.takes)
        if size != usual.size:
            plan.overrides["size"] = size
        preprocessing, voxel_mm = framing(train, size, plan.network, self.patch, self.spacing)
        for name, sides in (("patch", self.patch), ("spacing", self.spacing)):
            if sides:
                plan.settings[name] = plan.overrides[name] = "×".join(f"{side:g}" for side in sides)
        for split in dataset.splits.values():
            working_spaces(split, voxel_mm, preprocessing.space)  # which refuses a volume that is too large
        if is_custom(plan.network):
            add_factory(plan, params, preprocessing.shape, head.outputs)
        return plan

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        dataset, plan = context.dataset, context.plan
        preprocessing, voxel_mm = framing(train, plan.settings["size"], plan.network, self.patch, self.spacing)
        flips = () if context.params.augment else safe_flips(train, dataset.target, len(dataset.classes))
        metadata = context.describe(preprocessing, flips=flips, voxel_mm=voxel_mm, head={"mirrored": True})
        images = working_images(metadata, train, reread=True)
        shapes = [read().shape for read in tqdm(images, "preparing", unit="case", leave=False, delay=2)]
        mean, std = mean_and_std(Scans.of_cases(images, shapes), CASES_FOR_STATISTICS)
        metadata = metadata.model_copy(
            update={"preprocessing": preprocessing.model_copy(update={"mean": mean, "std": std})}
        )
        network = network_for(context.backend, metadata, context.params.model, context.seed)
        progress = _train(context, network, metadata, train, images, val)
        context.record.update(progress.record, augmentation=vars(_jitter(context)) | {"flips": flips})
        return Checkpoint(context.backend.weights(network), metadata)

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        return predict(checkpoint.model, metadata_of(checkpoint), split, f"predicting {context.split_name}")


def _jitter(context: Context) -> Jitter:
    return Jitter() if context.params.augment else RECIPES[context.dataset.task].jitter


def _head(metadata: CheckpointMetadata) -> DenseHead:
    return DENSE_HEADS[metadata.task](len(metadata.classes))


def batch_size_for(metadata: CheckpointMetadata) -> int:
    """Return about as many as stay in a processor's cache, but never 1, for which PyTorch takes slow 3D kernels."""
    return min(_MOST_CASES_PER_BATCH, max(2, _MOST_PIXELS_PER_BATCH // math.prod(metadata.preprocessing.space)))


def _train(
    context: Context, network: Network, metadata: CheckpointMetadata, train: Split, images: list[Reader], val: Split
) -> Progress:
    backend, head, window = context.backend, _head(metadata), metadata.preprocessing.space
    jitter, own = _jitter(context), context.training.own
    if context.dataset.target.weak:
        train, val = replace(train, truth=None), replace(val, truth=None)
    held_out = working_images(metadata, val, reread=True)
    prepared = [_prepared(head, train, row, read().shape[1:]) for row, read in enumerate(images)]
    predictor = backend.predictor(network)
    grid = predictor(np.zeros((batch_size_for(metadata), *metadata.preprocessing.shape), np.float32)).shape[2:]
    unflipped = metadata.model_copy(update={"flips": ()})

    def make_batch(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        cases = []
        for row in rows:
            image, truth = images[row](), prepared[row]()
            centre = _window_centre(image.shape[1:], window, truth, rng)
            cases.append((image, truth, jitter.view(window, centre, metadata.flips, rng)))
        cases = _augmented(own, head, cases, rng) if own.augment else cases
        columns = [[view(image), *head.targets(truth, view, grid)] for image, truth, view in cases]
        inputs, *targets = (np.array(column, np.float32, order="C") for column in zip(*columns, strict=True))
        return [jitter.shade(metadata.preprocessing.normalise(inputs), rng), *targets]

    return fit(
        context.training,
        network,
        own.objective(backend, network, type(head).loss_arguments)
        if own.loss
        else head.objective(backend.layers, network),
        cases=len(train),
        make_batch=make_batch,
        validate=lambda: selection(context.dataset, predict(predictor, unflipped, val, images=held_out)),
    )


def _prepared(head: DenseHead, split: Split, row: int, working: tuple[int, ...]) -> Callable[[], Any]:
    """Return a reader of one case's truth in the form that its targets are made from."""

    def truth() -> np.ndarray:
        return np.asarray(split.labels)[row] if split.truth is None else split.truth[row]()

    def make() -> Any:
        return head.prepare(truth(), split.images.space_of(row), working)

    if not split.has_volume_files:
        return cache(make)
    box = bounding_box(mask := truth())
    return on_disk(make, files.array_digest(mask[box]), repr(box), mask.shape, working, head.classes)


def _augmented(own: OwnCode, head: DenseHead, cases: list[_Case], rng: np.random.Generator) -> list[_Case]:
    """Return each case's window as a user's function leaves it, with a view of the whole of that."""
    window = cases[0][2].space
    images = np.array([np.moveaxis(view(image), 0, -1) for image, _, view in cases])
    truths = [truth for _, truth, _ in cases]
    if isinstance(head, Segmenter):
        masks = np.array([head.mask_of(view(truth)) for _, truth, view in cases])
        images, masks = own.with_masks(images, masks, rng)
        truths = [head.prepare(mask, window, window) for mask in masks]
    else:
        images = own.augmented(images, rng)
    whole = View(window, np.eye(len(window)), np.zeros(len(window)))
    channels_first = np.moveaxis(images, -1, 1).astype(np.float32, order="C")
    return [(image, truth, whole) for image, truth in zip(channels_first, truths, strict=True)]


def selection(dataset: Dataset, cases: Predicted, metric: str | None = None) -> Selection:
    """Return the selection score of the validation cases, which is the task's headline unless a metric is named."""
    if not np.isfinite(cases.scores).all():
        return -math.inf, {}
    task = get_task(dataset.task)
    metric = metric or task.usual_metrics(cases)[0]
    value = task.scorer(Predictions(dataset.task, dataset.classes, {"val": cases}), "val", [metric]).overall()[metric]
    return (0.0, {}) if math.isnan(value) else (value, {f"val_{metric}": value})


def _window_centre(
    space: tuple[int, ...], window: tuple[int, ...], shares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a place where prediction may put a window. It is often near a voxel of some class, which may be rare."""
    half = np.divide(window, 2)
    if space == window:
        return half
    last = np.maximum(space - half, half)
    # A large volume is searched on a coarser grid.
    step = math.ceil((math.prod(space) / _MOST_VOXELS_SEARCHED) ** (1 / 3))
    coarse = shares[rng.integers(len(shares)), ::step, ::step, ::step]
    if rng.random() < _WINDOWS_ON_FOREGROUND and len(marked := np.flatnonzero(coarse)):
        return np.clip(
            np.multiply(np.unravel_index(rng.choice(marked), coarse.shape), step) + rng.uniform(-half, half) / 2,
            half,
            last,
        )
    return rng.uniform(half, last)


def outputs(predictor: Predictor, metadata: CheckpointMetadata, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the network's output for each working image, averaged over its mirror images where the task allows."""
    head = _head(metadata)
    # A detector's checkpoint says so if its run averaged, and then predicts now what it did then.
    mirrors = head.mirrors and (not target_of(metadata.task).shapes or metadata.head.get("mirrored"))
    mirrorings = flip_combinations(metadata.flips if mirrors else ())

    def averaged(batch: np.ndarray) -> np.ndarray:
        batch = metadata.preprocessing.normalise(batch)
        total = predictor(batch)
        for axes in mirrorings[1:]:
            total += head.mirrored_back(predictor(flipped(batch, axes)), axes)
        return total / len(mirrorings) if mirrorings[1:] else total

    return sliding_window(averaged, images, metadata.preprocessing.space, batch_size_for(metadata))


def predict(
    predictor: Predictor,
    metadata: CheckpointMetadata,
    split: Split,
    progress: str | None = None,
    images: list[Reader] | None = None,
) -> Predicted:
    head, decoded, scores = _head(metadata), [], []
    stream = outputs(predictor, metadata, (read() for read in images or working_images(metadata, split)))
    for row, output in enumerate(
        tqdm(stream, progress, len(split), unit="case", leave=False, delay=2, disable=not progress)
    ):
        finite = np.isfinite(output).all()
        regions, peaks = head.decode(output if finite else np.zeros_like(output), split.images.space_of(row))
        decoded.append(packed(regions))
        scores.append(peaks if finite else peaks * np.nan)
    return Predicted.of(split, np.array(scores, float), lazy(decoded))
