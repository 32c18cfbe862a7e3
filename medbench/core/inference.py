"""Carrying out a plan, for every method: fit a model or load one, predict the held-out splits, and save it all."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from medbench import backends
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.parameters import Parameters
from medbench.core.store import BASELINE_PREDICTIONS, PREDICTIONS
from medbench.data.cases import Dataset, Images, Split
from medbench.data.predictions import Predictions
from medbench.errors import MedbenchError
from medbench.models.custom import blamed_on
from medbench.models.weights import parameter_count, read_weights
from medbench.training.checkpoint import FILE_NAME, find_checkpoint, read_metadata, save_checkpoint
from medbench.training.preprocessing import LARGEST_SIDE, Preprocessing


def run_inference(
    method: Method, params: Parameters, dataset: Dataset, plan: Plan, folder: Path, *, baseline: bool
) -> tuple[list[Path], dict[str, Any]]:
    """Return the files that were written, and the manifest's record. `baseline` adds a trivial model's predictions."""
    context = Context(params, dataset, plan, folder, cache(params.open_backend))
    context.record["accelerator"] = context.backend.accelerator() if plan.framework in backends.NAMES else None
    with blamed_on(params.model if params.names_code else ""):
        if params.checkpoint is None:
            checkpoint, earlier = fit(method, context), None
        else:
            path = find_checkpoint(params.checkpoint)
            checkpoint = Checkpoint(read_weights(path)[0], earlier := read_metadata(path))
        context = replace(context, dataset=method.adapt(params, dataset, earlier))
        context.record["parameters"] = parameter_count(checkpoint.weights)
        if "method" not in plan.settings and (metadata := checkpoint.metadata):
            context.record["input"] = metadata.input_in_words
        predictions = _predict(method, checkpoint, context)
    stored = {PREDICTIONS: predictions}
    if baseline and (named := method.baseline(checkpoint, predictions, context)):
        context.record["baseline"], stored[BASELINE_PREDICTIONS] = named
    if checkpoint.metadata:
        save_checkpoint(folder / FILE_NAME, checkpoint.weights, checkpoint.metadata)
        context.files.insert(0, folder / FILE_NAME)
    for name, each in stored.items():
        each.in_classes_of(dataset).save(folder / name)
    return [*context.files, *(folder / name for name in stored)], context.record


def fit(method: Method, context: Context) -> Checkpoint:
    """Fit the method, with every split but train and val out of its sight."""
    dataset = for_development(context.dataset)
    context = replace(context, dataset=dataset)
    checkpoint = method.fit(dataset.splits["train"], dataset.splits["val"], context)
    checkpoint.weights = {name: np.asarray(array) for name, array in checkpoint.weights.items()}
    if checkpoint.weights and not checkpoint.metadata:
        *sides, channels = dataset.shape
        space = tuple(min(side, LARGEST_SIDE) for side in sides)
        checkpoint.metadata = context.describe(Preprocessing(space=space, channels=channels))
    return checkpoint


def for_development(dataset: Dataset) -> Dataset:
    """Return the dataset with its train and val splits only. One that it lacks has no cases."""
    empty = Split(Images.of(np.empty((0, *dataset.shape), np.uint8)), None, np.empty(0, str))
    return replace(dataset, splits={name: dataset.splits.get(name, empty) for name in ("train", "val")})


def _predict(method: Method, checkpoint: Checkpoint, context: Context) -> Predictions:
    dataset, splits = context.dataset, {}
    checkpoint.model = method.load(checkpoint, context)
    # For an earlier run's checkpoint, `scored` names the splits that it has not seen.
    for name in dataset.scored or [name for name in dataset.splits if name != "train"]:
        splits[name] = method.predict(checkpoint, dataset.splits[name], replace(context, split_name=name))
        if not np.isfinite(splits[name].scores).all():
            raise MedbenchError("The model's output is not finite for some cases. Check its weights, or lower lr.")
    return Predictions(dataset.task, dataset.classes, splits)
