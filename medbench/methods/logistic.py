"""Logistic regression on coarse pixels: what a dataset yields with no convolution at all."""

import warnings
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.planning import check_trainable, require_cpu, unused
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted
from medbench.errors import MedbenchError, missing_package
from medbench.methods.networks import metadata_of
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.classifier import Predictor, predict, validation
from medbench.training.preprocessing import Preprocessing, mean_and_std

INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0)
_SIDES = {2: 14, 3: 7}
_NEVER = -30.0  # the logit of a class that no training case has


class Logistic(Method):
    name = "logistic"

    def configure(self, params: Any, dataset: Dataset) -> Plan:
        check_trainable(dataset)
        notes = unused(params, "The logistic baseline", self.training_parameters)
        return replace(_plan(params), recipe="baseline", notes=notes)

    def configure_checkpoint(self, params: Any, dataset: Dataset, metadata: CheckpointMetadata) -> Plan:
        return _plan(params)

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        """Return the fit whose penalty does best on validation."""
        from threadpoolctl import threadpool_limits

        metadata = context.describe(_coarse_pixels(train))
        blocks = [metadata.preprocessing(block).reshape(len(block), -1) for block in train.images.blocks()]
        features, multi_hot = np.concatenate(blocks).astype(float), train.multi_hot(len(metadata.classes))
        fits, scores, history = [], [], []
        for inverse_penalty in INVERSE_PENALTIES:
            with threadpool_limits(context.params.thread_count):
                if context.dataset.target.multilabel:
                    pairs = [_fit(features, column.astype(int), 2, inverse_penalty) for column in multi_hot.T]
                    table = np.stack([pair[1] - pair[0] for pair in pairs])
                else:
                    table = _fit(features, multi_hot.argmax(axis=1), len(metadata.classes), inverse_penalty)
            fits.append(Checkpoint({"weight": table[:, :-1], "bias": table[:, -1]}, metadata))
            probabilities = predict(self.load(fits[-1], context), metadata, val.images)
            score, figures = validation(metadata.task, val.labels, probabilities)
            scores.append(score)
            history.append({"C": inverse_penalty, **figures})
        context.record["history"] = history
        return fits[int(np.argmax(scores))]

    def load(self, checkpoint: Checkpoint, context: Context) -> Predictor:
        weights, metadata = checkpoint.weights, metadata_of(checkpoint)
        classes, features = len(metadata.classes), int(np.prod(metadata.preprocessing.shape))
        shapes = {name: array.shape for name, array in weights.items()}
        if shapes != {"weight": (classes, features), "bias": (classes,)}:
            raise MedbenchError("The checkpoint's weights do not fit its own description. Train the baseline again.")
        return lambda batch: np.asarray(batch).reshape(-1, features) @ weights["weight"].T + weights["bias"]

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        progress = f"predicting {context.split_name}"
        return Predicted.of(split, predict(checkpoint.model, metadata_of(checkpoint), split.images, progress))


def _plan(params: Any) -> Plan:
    require_cpu(params, "The logistic baseline")
    try:
        return Plan(framework="sklearn", framework_version=version("scikit-learn"))
    except PackageNotFoundError as error:
        raise missing_package("scikit-learn", "baseline") from error


def _coarse_pixels(train: Split) -> Preprocessing:
    *space, channels = train.images.shape
    mean, std = mean_and_std(train.images)
    coarse = tuple(min(side, _SIDES[len(space)]) for side in space)
    return Preprocessing(space=coarse, channels=channels, mean=mean, std=std)


def _fit(features: np.ndarray, labels: np.ndarray, classes: int, inverse_penalty: float) -> np.ndarray:
    """Return one row of coefficients per class, with the intercept last."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    present = np.unique(labels)
    table = np.zeros((classes, features.shape[1] + 1))
    table[~np.isin(range(classes), present), -1] = _NEVER
    if len(present) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(C=inverse_penalty, max_iter=500).fit(features, labels)
        table[present[-len(model.coef_) :]] = np.column_stack([model.coef_, model.intercept_])
    return table
