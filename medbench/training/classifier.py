"""Training a network to classify images or volumes, and predicting with it."""

import math
from collections.abc import Callable

import numpy as np

from medbench.backends.base import Network
from medbench.backends.compact import Input, flipped
from medbench.data.cases import Dataset, Images, Split, multi_hot_of
from medbench.data.predictions import Predicted
from medbench.metrics.classification import macro_auc
from medbench.targets import target_of
from medbench.training import losses
from medbench.training.augmentation import flip_combinations
from medbench.training.batches import in_batches
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.loop import Progress, Selection, Training, fit

Predictor = Callable[[Input], np.ndarray]
Inputs = Callable[[np.ndarray, np.random.Generator], Input]  # from rows to a training batch
_MOST_CASES_PER_BATCH, _MOST_PIXELS_PER_BATCH = 128, 800_000


def train_classifier(
    training: Training,
    network: Network,
    dataset: Dataset,
    train: Split,
    *,
    inputs: Inputs,
    predict_val: Callable[[], Predicted],
    select: Callable[[Predicted], Selection] | None = None,
) -> Progress:
    """Train a network on the labels of `train`, whose rows `inputs` turns into images or features.

    The epoch is selected by `select`, or else by the validation AUC.
    """
    backend, recipe, own = training.backend, training.recipe, training.own
    multilabel, multi_hot = dataset.target.multilabel, train.multi_hot(len(dataset.classes))
    # Smoothing would drown a rare label's few positives, so multi-label targets stay as they are.
    smoothing = 0.0 if multilabel else recipe.label_smoothing
    targets = (multi_hot * (1 - smoothing) + smoothing / multi_hot.shape[1]).astype(np.float32)
    if own.loss and not multilabel:
        targets = multi_hot.argmax(axis=1).astype(backend.index_type)
    balances = recipe.balance and (own.balanced or not multilabel)

    def validate() -> Selection:
        cases = predict_val()
        return select(cases) if select else validation(dataset.task, cases.labels, cases.scores)

    return fit(
        training,
        network,
        own.objective(backend, network)
        if own.loss
        else losses.cross_entropy(backend.layers, network, multilabel=multilabel),
        cases=len(train),
        sample_weights=_sample_weights(multi_hot, recipe.balance) if balances else None,
        make_batch=lambda rows, rng: [inputs(rows, rng), targets[rows]],
        validate=validate,
    )


def _sample_weights(multi_hot: np.ndarray, balance: float) -> np.ndarray:
    """Weigh each case by its rarest class. Cases with no class form one more."""
    groups = np.column_stack([multi_hot, ~multi_hot.any(axis=1)])
    weights = np.where(groups, groups.sum(axis=0), np.inf).min(axis=1) ** -balance
    return weights / weights.sum()


def validation(task: str, labels: np.ndarray | None, scores: np.ndarray) -> Selection:
    """Return the selection score, which is the AUC or, where the split has none, the negated loss."""
    assert labels is not None
    if not np.isfinite(scores).all():
        return -math.inf, {}
    loss = losses.log_loss(multi_hot_of(labels, scores.shape[1]), scores, multilabel=target_of(task).multilabel)
    auc = macro_auc(task, labels, scores)
    return (-loss, {"val_loss": loss}) if math.isnan(auc) else (auc, {"val_loss": loss, "val_auc": auc})


def largest_batch(metadata: CheckpointMetadata, images: Images) -> int:
    enlarged = (metadata.backbone.side,) * 2 if metadata.backbone else metadata.preprocessing.shape[1:]
    pixels = max(math.prod(images.shape[:-1]), math.prod(enlarged))
    return min(_MOST_CASES_PER_BATCH, max(1, _MOST_PIXELS_PER_BATCH // pixels))


def predict(
    predictor: Predictor, metadata: CheckpointMetadata, images: Images, progress: str | None = None
) -> np.ndarray:
    """Return probabilities shaped (cases, classes)."""
    multilabel = target_of(metadata.task).multilabel
    batches = math.ceil(len(images) / largest_batch(metadata, images))

    def scores(rows: np.ndarray) -> np.ndarray:
        batch = metadata.preprocessing.batch(images[rows])
        logits = [predictor(flipped(batch, axes)) for axes in flip_combinations(metadata.flips)]
        return np.mean([losses.probabilities(view, multilabel=multilabel) for view in logits], 0)

    return np.concatenate(list(in_batches(scores, len(images), math.ceil(len(images) / batches), progress)))
