"""The steps of inference that benchmarks share: describing, loading and saving a model, and predicting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from medbench.backends.base import Backend, Weights
from medbench.benchmarks.base import Outcome, Plan
from medbench.benchmarks.parameters import Parameters
from medbench.data.cases import Dataset, RegionTask, Split, Task
from medbench.data.predictions import Predicted, Predictions
from medbench.models.catalog import parameter_count
from medbench.models.weights import read_weights
from medbench.training import baseline, checkpoint
from medbench.training.checkpoint import Card
from medbench.training.classifier import Predictor
from medbench.training.networks import trained_network
from medbench.training.preprocessing import Preprocessing

Trained = tuple[Card, Weights, dict[str, Any]]


def card_for(dataset: Dataset, plan: Plan, preprocessing: Preprocessing, **details: Any) -> Card:
    return Card(
        model=plan.model,
        task=cast(Task | RegionTask, dataset.task),
        classes=dataset.classes,
        preprocessing=preprocessing,
        recipe=plan.recipe,
        trained_on=dataset.name,
        data_identity=dataset.identity,
        synthetic=plan.synthetic,
        reduced=plan.reduced,
        **details,
    )


def load(given: str) -> Trained:
    path = checkpoint.find_checkpoint(given)
    return checkpoint.read_card(path), read_weights(path)[0], {}


def held_out(params: Parameters, card: Card, dataset: Dataset) -> dict[str, Split]:
    """The splits to predict. For external validation, every case that the user brought is a test case."""
    everything = params.checkpoint is not None and dataset.origin == "user" and dataset.identity != card.data_identity
    return {
        name: split
        for name, split in dataset.splits.items()
        if name != "train" or everything or len(dataset.splits) == 1
    }


def conclude(
    backend: Backend | None,
    params: Parameters,
    dataset: Dataset,
    trained: Trained,
    predict: Callable[[Predictor, Card, Split, str], Predicted],
    folder: Path,
) -> Outcome:
    """Predict the held-out splits, and save the checkpoint."""
    card, weights, _ = trained
    if backend is None:
        predictor = baseline.linear_predictor(weights, card)
    else:
        predictor = backend.predictor(trained_network(backend, card, params.model, weights))
    if params.checkpoint is not None:
        dataset = checkpoint.in_terms_of(card, dataset)
    splits = {
        name: predict(predictor, card, split, f"predicting {name}")
        for name, split in held_out(params, card, dataset).items()
    }
    return saved(backend, trained, Predictions(dataset.task, dataset.classes, splits), folder)


def saved(backend: Backend | None, trained: Trained, predictions: Predictions, folder: Path) -> Outcome:
    card, weights, record = trained
    checkpoint.save_checkpoint(folder / checkpoint.FILE_NAME, weights, card)
    record = record | {"parameters": parameter_count(weights), "accelerator": backend and backend.accelerator()}
    return Outcome(predictions, [folder / checkpoint.FILE_NAME], record)
