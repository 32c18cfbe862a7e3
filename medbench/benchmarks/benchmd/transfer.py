"""Teaching an encoder's classifier the labels, and turning its outputs into scores."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from medbench.backends.base import Network
from medbench.core.method import Context
from medbench.data.cases import Images, Split
from medbench.data.predictions import Predicted
from medbench.methods.probe import Probe
from medbench.models.backbones import Backbone
from medbench.source_code import code_digest
from medbench.targets import target_of
from medbench.training import losses
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.classifier import Predictor, train_classifier
from medbench.training.encoding import Encoding
from medbench.training.features import FeatureCache, Rows, shared_features


def finetune(context: Context, network: Network, metadata: CheckpointMetadata, train: Split, val: Split) -> None:
    """Train every weight that is not frozen."""
    predictor, encoding = context.backend.predictor(network), _encoding(metadata)
    if (own := context.training.own).augment:
        encoding = encoding.model_copy(update={"shift": 0})
    progress = train_classifier(
        context.training,
        network,
        context.dataset,
        train,
        inputs=lambda rows, rng: encoding.training_batch(own.augmented(train.images[rows], rng), rng),
        predict_val=lambda: predict(predictor, metadata, val),
    )
    context.record.update(progress.record)


def probe(context: Context, network: Network, metadata: CheckpointMetadata, train: Split, val: Split) -> Probe:
    """Train the head alone. A backbone's features are kept for other runs, and any other encoder's for this one."""
    encode, encoding = context.backend.predictor(network.encoder), _encoding(metadata)
    features: Callable[[Images], Rows] = partial(_features, encode, encoding)
    if metadata.backbone:
        identity = [context.plan.settings["backbone"], metadata.backbone.side, code_digest(Backbone, Encoding)]
        outputs = partial(encoding.outputs, encode)
        features = shared_features(context.backend, identity, outputs, encoding.batch_size, context.record)
    fitted = Probe(features, lambda logits, split: _predicted(logits, metadata, split))
    fitted.fit(context, network, train, val)
    return fitted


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
