"""Carrying out a plan: train or load a classifier, then predict."""

import time
from pathlib import Path
from typing import Any

from medbench.backends import open_backend
from medbench.backends.base import Backend, Network, Weights
from medbench.benchmarks.base import Outcome, Plan
from medbench.benchmarks.medmnist import recipes
from medbench.benchmarks.medmnist.parameters import MedMNISTParameters
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.models import catalog, custom
from medbench.models.weights import read_weights
from medbench.training import baseline, checkpoint
from medbench.training.checkpoint import Card
from medbench.training.classifier import Predictor, predict, train_classifier
from medbench.training.loop import RESUME_FILE
from medbench.training.preprocessing import Preprocessing
from medbench.training.recipe import Recipe

Trained = tuple[Card, Weights, Predictor, dict[str, Any]]


def infer(params: MedMNISTParameters, dataset: Dataset, plan: Plan, folder: Path) -> Outcome:
    backend = None if plan.model == baseline.NAME else open_backend(params.backend, params.device, params.thread_count)
    with custom.blamed_on(params.model):
        if params.checkpoint is not None:
            card, weights, predictor, record = _load(backend, params, plan, params.checkpoint)
            dataset = checkpoint.in_terms_of(card, dataset)
        elif backend is None:
            card, weights, predictor, record = _train_baseline(params, dataset, plan)
        else:
            card, weights, predictor, record = _train_network(backend, params, dataset, plan, folder)
        # For external validation, every case that the user brought is a test case.
        everything = params.checkpoint is not None and dataset.origin == "user" and dataset.name != card.trained_on
        splits = {
            name: Predicted(
                split.ids,
                split.ids if split.patients is None else split.patients,
                predict(predictor, card, split.images, progress=f"predicting {name}"),
                split.labels,
            )
            for name, split in dataset.splits.items()
            if name != "train" or everything or len(dataset.splits) == 1
        }
    checkpoint.save_checkpoint(folder / checkpoint.FILE_NAME, weights, card)
    record |= {"parameters": catalog.parameter_count(weights), "accelerator": backend and backend.accelerator()}
    return Outcome(Predictions(dataset.task, dataset.classes, splits), [folder / checkpoint.FILE_NAME], record)


def _load(backend: Backend | None, params: MedMNISTParameters, plan: Plan, given: str) -> Trained:
    path = checkpoint.find_checkpoint(given)
    card, weights = checkpoint.read_card(path), read_weights(path)[0]
    if backend is None:
        return card, weights, baseline.linear_predictor(weights, card), {}
    network = _build(backend, params, plan, card)
    backend.load(network, weights)
    return card, weights, backend.predictor(network), {}


def _train_baseline(params: MedMNISTParameters, dataset: Dataset, plan: Plan) -> Trained:
    train, val = dataset.splits["train"], dataset.splits["val"]
    card = _card(dataset, plan, baseline.coarse_pixels(train))
    weights, history = baseline.train_baseline(card, train, val, params.thread_count)
    return card, weights, baseline.linear_predictor(weights, card), {"history": history}


def _train_network(backend: Backend, params: MedMNISTParameters, dataset: Dataset, plan: Plan, folder: Path) -> Trained:
    started = time.process_time()
    train, val = dataset.splits["train"], dataset.splits["val"]
    augmentation = recipes.augmentation_for(
        params.recipe, train, len(dataset.classes), shape_transform=params.shape_transform
    )
    training = evaluation = recipes.preprocessing_for(params.recipe, plan.model, train)
    if params.shape_transform:
        # Halving the input is the same as doubling its mean and spread.
        evaluation = training.model_copy(update={"mean": 2 * training.mean, "std": 2 * training.std})
    card = _card(dataset, plan, evaluation, augmentation.flips)
    network = _build(backend, params, plan, card)
    progress = train_classifier(
        backend,
        network,
        card,
        train,
        val,
        recipe=Recipe(**plan.settings["training"]),
        augmentation=augmentation,
        preprocessing=training,
        seed=params.seed,
        resume_file=folder / RESUME_FILE,
    )
    record = {
        "history": progress.history,
        "selected_epoch": progress.selected_epoch,
        "resumed_from_step": progress.resumed_from_step,
        "augmentation": vars(augmentation),
        "training_cpu_seconds": time.process_time() - started - backend.compile_cpu_seconds,
        "compile_cpu_seconds": backend.compile_cpu_seconds,
    }
    return card, backend.weights(network), backend.predictor(network), record


def _build(backend: Backend, params: MedMNISTParameters, plan: Plan, card: Card) -> Network:
    if custom.is_custom(params.model):
        return custom.build_custom(backend, params.model, card.preprocessing.shape, len(card.classes), params.seed)
    return catalog.build(backend, plan.model, card.preprocessing.shape, len(card.classes), params.seed)


def _card(dataset: Dataset, plan: Plan, preprocessing: Preprocessing, flips: tuple[int, ...] = ()) -> Card:
    return Card(
        model=plan.model,
        task=dataset.task,
        classes=dataset.classes,
        preprocessing=preprocessing,
        flips=flips,
        recipe=plan.recipe,
        trained_on=dataset.name,
        synthetic=plan.synthetic,
        reduced=plan.reduced,
    )
