"""Segmentation: UPerNet on the frozen encoder's maps."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import special

from medbench.backends.base import Layers, Network
from medbench.benchmarks.benchx import recipes
from medbench.benchmarks.benchx.encoders import Encoder
from medbench.benchmarks.benchx.heads import Head, HeadMethod, drawable, for_selection, loaded
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.benchx.resolve_encoder import Choice
from medbench.benchmarks.benchx.upernet import Widths, upernet
from medbench.core.method import Checkpoint, Context, Plan
from medbench.core.planning import check_trainable
from medbench.data.cases import IGNORED, Dataset, Split, lazy, packed
from medbench.data.geometry import resize
from medbench.data.predictions import Predicted
from medbench.errors import MedbenchError
from medbench.methods.dense import selection
from medbench.methods.networks import metadata_of
from medbench.models.catalog import initial_weights
from medbench.training.batches import in_batches
from medbench.training.features import Rows
from medbench.training.loop import fit
from medbench.training.segmenter import where_scored

_AUXILIARY_WEIGHT = 0.4
_CASES_PER_BATCH, _MASKS_KEPT = 8, 4096
_FAST_LOSS_SIDE = 112  # beyond which resizing the logits would cost more than the head itself


class Segmentation(HeadMethod):
    checkpoint_task, output, paper_side = "segmentation", "stages", recipes.PAPER_SEGMENTATION_SIDE

    def plan_head(self, plan: Plan, params: BenchXParameters, dataset: Dataset, choice: Choice) -> set[str]:
        check_trainable(dataset)
        if min(len(self.training_cases(params, dataset)), params.batch_size or 2) < 2:
            raise MedbenchError(
                "UPerNet normalises over the batch, so batch_size and the training cases must be 2 or more."
            )
        self.plan_training(plan, params, dataset, partial(recipes.segmentation, params, dataset.name), "loss")
        plan.settings["setting"] = f"UPerNet, {params.fraction}%"
        return set()

    def train_head(self, encoder: Encoder, train: Split, val: Split, context: Context) -> Head:
        backend, vision, fast = context.backend, encoder.vision, context.params.recipe == "fast"
        train, val = drawable(train, context), for_selection(val, context)
        widths = recipes.upernet_widths(context.params.recipe, vit=len(set(vision.shapes)) == 1)
        side = min(vision.side, _FAST_LOSS_SIDE) if fast else vision.side
        backend.seed(context.seed)
        network = backend.place(upernet(backend.layers, vision.shapes, widths, side), built_in=True)
        backend.load(network, initial_weights(backend.weights(network), context.seed))
        margins_of, held_out = backend.predictor(network), encoder.rows(val)
        cached = encoder.rows(train) if fast or vision.kind == "stored" else None

        @lru_cache(_MASKS_KEPT)
        def shares(row: int) -> np.ndarray:
            """Return how much of each pixel is foreground, and how much is scored."""
            assert train.truth is not None
            mask = train.truth[row]()
            return resize(np.stack([mask == 1, mask != IGNORED]), (side, side)).astype(np.float16)

        def make_batch(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
            targets = np.array([shares(row) for row in rows.tolist()], np.float32)
            if cached is not None:
                return [cached(rows), targets]
            images, flipped = np.array(train.images[rows]), rng.random(len(rows)) < 0.5
            images[flipped], targets[flipped] = images[flipped, :, ::-1], targets[flipped, ..., ::-1]
            return [encoder.extractor.encode(images), targets]

        own = context.training.own
        progress = fit(
            context.training._replace(prefetch=cached is not None),
            network,
            own.objective(backend, network, _loss_arguments) if own.loss else _objective(backend.layers, network),
            cases=len(train),
            make_batch=make_batch,
            validate=lambda: selection(context.dataset, _predicted(margins_of, held_out, val), "mdice"),
        )
        context.record.update(progress.record)
        return Head(backend.weights(network), details={"widths": asdict(widths), "side": side})

    def head_predictor(
        self, encoder: Encoder, checkpoint: Checkpoint, context: Context
    ) -> Callable[[Split], Predicted]:
        backend, details = context.backend, metadata_of(checkpoint).head
        network = upernet(backend.layers, encoder.vision.shapes, Widths(**details["widths"]), details["side"])
        margins_of = backend.predictor(loaded(backend, network, checkpoint))
        return lambda split: _predicted(margins_of, encoder.rows(split), split)


def _predicted(margins_of: Callable[[np.ndarray], np.ndarray], features: Rows, split: Split) -> Predicted:
    masks, peaks = [], []
    for margins in in_batches(lambda rows: margins_of(features(rows)), len(split), _CASES_PER_BATCH, "predicting"):
        masks += [packed((resize(margin[0], split.images.shape[:2]) > 0).view(np.uint8)) for margin in margins]
        peaks.append(special.expit(margins.max(axis=(2, 3)).astype(float)))
    return Predicted.of(split, np.concatenate(peaks), lazy(masks))


def _loss_arguments(logits: Any, targets: Any) -> tuple[Any, Any]:
    return where_scored(logits, targets[:, 1:]), targets[:, :1]


def _objective(layers: Layers, network: Network) -> Network:
    class PixelCrossEntropy(layers.Module):  # type: ignore[name-defined]
        """Over two logits, which depends only on their difference."""

        def __init__(self) -> None:
            super().__init__()
            self.network, self.softplus = network, layers.softplus()

        def forward(self, x: Any, targets: Any) -> Any:
            main, auxiliary = self.network(x), self.network.auxiliary(x)
            doubt = self.softplus(main) + _AUXILIARY_WEIGHT * self.softplus(auxiliary)
            return (doubt * targets[:, 1:] - (main + _AUXILIARY_WEIGHT * auxiliary) * targets[:, :1]).mean()

    return PixelCrossEntropy()
