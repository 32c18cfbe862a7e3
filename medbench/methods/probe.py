"""A linear probe: a head that is trained alone, on features that are computed once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from medbench.backends.base import Network, Weights
from medbench.core.method import Context
from medbench.data.cases import Images, Split
from medbench.data.predictions import Predicted
from medbench.models.catalog import initial_weights
from medbench.training.classifier import train_classifier
from medbench.training.features import Rows

_ROWS_FOR_STATISTICS = 4096
_SPREAD_FLOOR = 1e-4


@dataclass
class Probe:
    """`features` gives those of some images, and `predicted` turns a split's logits into its predictions."""

    features: Callable[[Images], Rows]
    predicted: Callable[[np.ndarray, Split], Predicted]
    head: Weights | None = None

    def fit(self, context: Context, network: Network, train: Split, val: Split) -> None:
        """Train the network's `head` on standardised features, and fold their scale into it."""
        backend, recipe, seed, *_ = context.training
        if recipe.most_steps and len(train) > (seen := recipe.most_steps * recipe.batch_size):
            # No more are encoded than the steps can draw.
            train = train.subset(np.sort(np.random.default_rng([seed, 4]).choice(len(train), seen, replace=False)))
        features, held_out = self.features(train.images), self.features(val.images)(np.arange(len(val)))
        sample = features(np.arange(0, len(train), max(1, len(train) // _ROWS_FOR_STATISTICS)))
        mean, spread = sample.mean(axis=0), np.maximum(sample.std(axis=0), np.float32(_SPREAD_FLOOR))
        layer = backend.layers.linear(len(mean), len(context.dataset.classes))
        head = backend.place(backend.layers.sequence([layer]), built_in=True)
        # Small, since the features have unit variance.
        backend.load(head, {name: array / 10 for name, array in initial_weights(backend.weights(head), seed).items()})

        def folded() -> Weights:
            weights = backend.weights(head)
            scaled = weights["0.weight"] / spread
            return {"head.weight": scaled, "head.bias": weights["0.bias"] - scaled @ mean}

        progress = train_classifier(
            context.training,
            head,
            context.dataset,
            train,
            inputs=lambda rows, rng: (features(rows) - mean) / spread,
            predict_val=lambda: self.predicted(_logits(held_out, folded()), val),
        )
        self.head = folded()
        backend.load(network, backend.weights(network) | self.head)
        context.record.update(progress.record)

    def predict(self, split: Split) -> Predicted:
        assert self.head is not None
        features, rows = self.features(split.images), np.arange(len(split))
        blocks = np.array_split(rows, -(-len(rows) // _ROWS_FOR_STATISTICS))
        return self.predicted(np.concatenate([_logits(features(block), self.head) for block in blocks]), split)


def _logits(features: np.ndarray, head: Weights) -> np.ndarray:
    return np.einsum("nf,cf->nc", features, head["head.weight"]) + head["head.bias"]
