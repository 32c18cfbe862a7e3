"""Teaching an encoder's classifier the labels, and turning its outputs into scores."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from medbench.backends.base import Network
from medbench.core.method import Context
from medbench.data.cases import Images, Split
from medbench.data.predictions import Predicted
from medbench.models.catalog import initial_weights
from medbench.targets import target_of
from medbench.training import losses
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.classifier import Predictor, train_classifier
from medbench.training.encoding import Encoding
from medbench.training.features import FeatureCache, Rows
from medbench.training.loop import Progress

_ROWS_FOR_STATISTICS = 4096
_SPREAD_FLOOR = 1e-4


def finetune(context: Context, network: Network, metadata: CheckpointMetadata, train: Split, val: Split) -> Progress:
    """Train every weight that is not frozen."""
    predictor, encoding = context.backend.predictor(network), _encoding(metadata)
    return train_classifier(
        context.training,
        network,
        context.dataset,
        train,
        inputs=lambda rows, rng: encoding.training_batch(train.images[rows], rng),
        predict_val=lambda: predict(predictor, metadata, val),
    )


def probe(context: Context, network: Network, metadata: CheckpointMetadata, train: Split, val: Split) -> Progress:
    """Train the head alone, on features that are computed once and standardised by the training examples'."""
    backend, recipe, seed, _ = context.training
    if recipe.most_steps and len(train) > (seen := recipe.most_steps * recipe.batch_size):
        # No more are encoded than the steps can draw.
        train = train.subset(np.sort(np.random.default_rng([seed, 4]).choice(len(train), seen, replace=False)))
    encode, encoding, dataset = backend.predictor(network.encoder), _encoding(metadata), context.dataset
    features = _features(encode, encoding, train.images)
    held_out = _features(encode, encoding, val.images)(np.arange(len(val)))
    sample = features(np.arange(0, len(train), max(1, len(train) // _ROWS_FOR_STATISTICS)))
    mean, spread = sample.mean(axis=0), np.maximum(sample.std(axis=0), np.float32(_SPREAD_FLOOR))
    layer = backend.layers.linear(len(mean), len(dataset.classes))
    head = backend.place(backend.layers.sequence([layer]), built_in=True)
    # Small, since the features have unit variance.
    backend.load(head, {name: array / 10 for name, array in initial_weights(backend.weights(head), seed).items()})

    def folded() -> dict[str, np.ndarray]:
        weights = backend.weights(head)
        scaled = weights["0.weight"] / spread
        return {"head.weight": scaled, "head.bias": weights["0.bias"] - scaled @ mean}

    def predict_val() -> Predicted:
        weight, bias = folded().values()
        return _predicted(np.einsum("nf,cf->nc", held_out, weight) + bias, metadata, val)

    progress = train_classifier(
        context.training,
        head,
        dataset,
        train,
        inputs=lambda rows, rng: (features(rows) - mean) / spread,
        predict_val=predict_val,
    )
    backend.load(network, backend.weights(network) | folded())
    return progress


def predict(predictor: Predictor, metadata: CheckpointMetadata, split: Split, progress: str | None = None) -> Predicted:
    return _predicted(_encoding(metadata).outputs(predictor, split.images, progress), metadata, split)


def by_scan(cases: Predicted, split: Split) -> Predicted:
    """Give each scan the highest scores and labels among its windows, which the split's `sources` ties together."""
    if split.sources is None:
        return cases
    starts = np.flatnonzero(np.diff(pd.factorize(split.sources)[0], prepend=-1))
    labels = None if cases.labels is None else np.maximum.reduceat(cases.labels, starts)
    return Predicted(split.sources[starts], cases.patients[starts], np.maximum.reduceat(cases.scores, starts), labels)


def merge_classes(cases: Predicted, classes: tuple[str, ...], merged: dict[str, tuple[int, ...]] | None) -> Predicted:
    """Sum the scores of the classes that a target does not tell apart."""
    if not merged or cases.labels is None:
        return cases
    joined = {at for members in merged.values() for at in members}
    alone = [((at,), name) for at, name in enumerate(classes) if at not in joined]
    groups = sorted([*((members, name) for name, members in merged.items()), *alone])
    belongs = np.array([[at in members for members, _ in groups] for at in range(len(classes))])
    several = cases.labels.ndim == 2
    labels = (cases.labels @ belongs > 0).astype(int) if several else belongs.argmax(axis=1)[cases.labels]
    return replace(cases, scores=cases.scores @ belongs, labels=labels, classes=np.array([name for _, name in groups]))


def _encoding(metadata: CheckpointMetadata) -> Encoding:
    assert metadata.encoding is not None
    return metadata.encoding


def _predicted(logits: np.ndarray, metadata: CheckpointMetadata, split: Split) -> Predicted:
    exclusive = _encoding(metadata).softmax and not target_of(metadata.task).multilabel
    scores = losses.probabilities(logits, multilabel=False) if exclusive else special.expit(logits.astype(float))
    return by_scan(Predicted.of(split, scores), split)


def _features(encode: Predictor, encoding: Encoding, examples: Images) -> Rows:
    """Keep the features in temporary files, which last as long as they are mapped."""
    with tempfile.TemporaryDirectory(prefix="medbench-") as folder:
        return FeatureCache(Path(folder)).rows(
            len(examples), lambda rows: encoding.outputs(encode, examples.subset(rows)), encoding.batch_size
        )
