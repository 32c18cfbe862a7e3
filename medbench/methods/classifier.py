"""A network that classifies images or volumes, trained from scratch."""

import time
from dataclasses import replace
from typing import Any

from medbench.backends.base import Network
from medbench.core.method import Checkpoint, Context, Plan
from medbench.core.planning import check_trainable, set_recipe
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted
from medbench.methods.networks import NetworkMethod, add_factory, metadata_of, network_for, network_name
from medbench.models import catalog, custom
from medbench.training.augmentation import Augmentation
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.classifier import predict, train_classifier
from medbench.training.preprocessing import Preprocessing, mean_and_std
from medbench.training.recipe import Recipe
from medbench.training.symmetry import symmetries

# docs/medmnist.md says how these were chosen.
_FAST = Recipe(
    epochs=40,
    lr=5e-3,
    batch_size=32,
    schedule="cosine",
    weight_decay=0.05,
    label_smoothing=0.1,
    keep_partial_batch=False,
    select_after=0.9,
)
FAST_RECIPES = {2: _FAST, 3: replace(_FAST, epochs=24, balance=0.5)}  # by the number of spatial dimensions
_FEWEST_VIEWS, _MOST_EPOCHS = 400_000, 100  # a small set of images is shown more often
_OF_IMAGES = Augmentation(zoom=0.12, stretch=0.05, slide=0.05, contrast=0.15, brightness=0.15)
_SHIFT_PER_SIDE = 1 / 28  # of a volume


class Classifier(NetworkMethod):
    """Our own recipe. A benchmark with another overrides `recipe`, `preprocessing` or `augmentation`."""

    default_network = "convnet"
    choices: tuple[str, ...] = catalog.CLASSIFIERS

    def resolve(self, model: str, params: Any, dataset: Dataset) -> str:
        return network_name(model, self.default_network, dataset, self.choices)

    def recipe(self, dataset: Dataset) -> Recipe:
        recipe = FAST_RECIPES[dims := len(dataset.shape) - 1]
        wanted = min(_MOST_EPOCHS, round(_FEWEST_VIEWS / len(dataset.splits["train"]))) if dims == 2 else 0
        return replace(recipe, epochs=max(recipe.epochs, wanted))

    def preprocessing(self, train: Split, network: str) -> Preprocessing:
        *space, channels = train.images.shape
        mean, std = mean_and_std(train.images)
        enlarge_to = 224 if network.endswith("-224") else None
        return Preprocessing(space=tuple(space), channels=channels, mean=mean, std=std, enlarge_to=enlarge_to)

    def augmentation(self, train: Split, classes: int) -> Augmentation:
        space, (flips, swaps) = train.images.shape[:-1], symmetries(train, classes)
        usual = _OF_IMAGES if len(space) == 2 else Augmentation(round(_SHIFT_PER_SIDE * min(space)))
        return replace(usual, flips=flips, swaps=swaps)

    def fades(self, params: Any) -> bool:
        """Tell whether each training image is dimmed by a random factor, and every other image by a half."""
        return False

    def build(self, metadata: CheckpointMetadata, context: Context) -> tuple[CheckpointMetadata, Network]:
        """Return the network as training starts, with its description."""
        return metadata, network_for(context.backend, metadata, context.params.model, context.seed)

    def configure(self, params: Any, dataset: Dataset) -> Plan:
        check_trainable(dataset)
        plan = Plan(network=self.resolve(params.model, params, dataset), framework=params.backend)
        train = dataset.splits["train"]
        set_recipe(plan, self.recipe(dataset), params, dataset, len(train), ("loss", "augment", "balanced"))
        if custom.is_custom(plan.network):
            add_factory(plan, params, self.preprocessing(train, plan.network).shape, len(dataset.classes))
        return plan

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        backend, own, started = context.backend, context.training.own, time.process_time()
        augmentation = Augmentation() if own.augment else self.augmentation(train, len(context.dataset.classes))
        augmentation = replace(augmentation, fade=self.fades(context.params))
        preprocessing = evaluation = self.preprocessing(train, context.plan.network)
        if augmentation.fade:
            # Halving the input is the same as doubling its mean and spread.
            evaluation = evaluation.model_copy(update={"mean": 2 * evaluation.mean, "std": 2 * evaluation.std})
        metadata, network = self.build(context.describe(evaluation, flips=augmentation.flips), context)
        predictor, unflipped = backend.predictor(network), metadata.model_copy(update={"flips": ()})
        progress = train_classifier(
            context.training,
            network,
            context.dataset,
            train,
            inputs=lambda rows, rng: preprocessing.batch(augmentation(own.augmented(train.images[rows], rng), rng)),
            predict_val=lambda: Predicted.of(val, predict(predictor, unflipped, val.images)),
        )
        context.record.update(
            progress.record,
            augmentation=vars(augmentation),
            training_cpu_seconds=time.process_time() - started - backend.compile_cpu_seconds,
            compile_cpu_seconds=backend.compile_cpu_seconds,
        )
        return Checkpoint(backend.weights(network), metadata)

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        progress = f"predicting {context.split_name}"
        return Predicted.of(split, predict(checkpoint.model, metadata_of(checkpoint), split.images, progress))
