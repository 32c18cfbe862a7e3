"""A classifier on a pretrained backbone, as a linear probe or fine-tuned."""

from dataclasses import replace
from typing import Any

import numpy as np

from medbench.backends.base import Network
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.planning import check_trainable, set_recipe
from medbench.data.cases import Dataset, Images, Split
from medbench.data.predictions import Predicted
from medbench.errors import MedbenchError
from medbench.methods.classifier import Classifier
from medbench.methods.parameters import BackboneParameters
from medbench.methods.probe import Probe
from medbench.models.backbones import Backbone, find_backbone, names_backbone
from medbench.source_code import code_digest
from medbench.training import losses
from medbench.training.batches import padded
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.classifier import largest_batch
from medbench.training.encoders import classifier, pretrained_encoder
from medbench.training.features import shared_features
from medbench.training.preprocessing import Preprocessing
from medbench.training.recipe import Recipe

# docs/methods.md says how these were chosen.
_PROBE = Recipe(
    epochs=100,
    lr=3e-3,
    batch_size=64,
    schedule="cosine",
    weight_decay=3.0,
    label_smoothing=0.1,
    select_after=0.8,
    validations=10,
)
_PROBE_STEPS = 1000
_FINETUNING = Recipe(8, 1e-3, 32, "cosine", 0.05, 0.1, keep_partial_batch=False, select_after=0.5, clip=1.0)
_FINETUNING_VIEWS = 100_000
_ENCODER_RATES = {True: 0.3, False: 0.02}  # by whether it has batch normalisation, which bears a higher rate


def or_backbone(params: BackboneParameters, usual: Method, *, classifies: bool = True) -> Method:
    """Return the method for a backbone if `model` names one, and otherwise the usual one."""
    if names_backbone(params.model):
        if not classifies:
            raise MedbenchError(f'{params.model} is a backbone, which serves to classify. Set task="classification".')
        return Finetuning(params.model) if params.transfer == "finetune" else LinearProbe(params.model)
    if params.checkpoint is None and (params.transfer or params.input_size):
        raise MedbenchError(
            'transfer and input_size go with a pretrained backbone, such as model="facebook/dinov2-small". Unset them.'
        )
    return usual


class Finetuning(Classifier):
    transfer = "finetune"
    takes: tuple[str, ...] = ("loss", "augment", "balanced")
    training_parameters = (*Method.training_parameters, "transfer", "input_size")

    def __init__(self, model: str) -> None:
        self.found = find_backbone(model)

    def recipe(self, dataset: Dataset) -> Recipe:
        epochs = min(_FINETUNING.epochs, max(1, round(_FINETUNING_VIEWS / len(dataset.splits["train"]))))
        return replace(_FINETUNING, epochs=epochs, encoder_rate=_ENCODER_RATES[self.found.has_batch_norm])

    def configure(self, params: Any, dataset: Dataset) -> Plan:
        check_trainable(dataset)
        *space, channels = dataset.shape
        if len(space) != 2 or channels not in (1, 3):
            raise MedbenchError(f"{self.found.name} takes 2D images, and {dataset.name} is {dataset.shape_in_words}.")
        if params.recipe == "paper" or getattr(params, "shape_transform", False):
            raise MedbenchError('The paper\'s recipe trains from scratch. For a backbone, use recipe="fast" alone.')
        usual = self.found.side_for(max(space))
        self.backbone = self.found.at(params.input_size or usual)
        self.backbone.require(params.backend)
        name, settings = self.found.name, {"backbone": self.found.checksum, "transfer": self.transfer}
        plan = Plan(settings, name, f"{name}, {self.transfer}", params.backend)
        plan.settings["input"] = self.backbone.model_dump(mode="json", include={"side", "mean", "std"})
        set_recipe(plan, self.recipe(dataset), params, dataset, len(dataset.splits["train"]), self.takes)
        if self.backbone.side != usual:
            plan.overrides["input_size"] = self.backbone.side
        return plan

    def preprocessing(self, train: Split, network: str) -> Preprocessing:
        """The network itself enlarges and normalises. Larger images are shrunk before, against aliasing."""
        *space, channels = train.images.shape
        return Preprocessing(space=tuple(min(side, self.backbone.side) for side in space), channels=channels)

    def build(self, metadata: CheckpointMetadata, context: Context) -> tuple[CheckpointMetadata, Network]:
        backend = context.backend
        backend.seed(context.seed)
        backbone, encoder = pretrained_encoder(backend, self.found, self.backbone, metadata.preprocessing.shape)
        network = classifier(backend, encoder, len(metadata.classes), context.seed)
        return metadata.model_copy(update={"backbone": backbone}), network


class LinearProbe(Finetuning):
    transfer, takes = "linear", ("loss", "balanced")

    def recipe(self, dataset: Dataset) -> Recipe:
        steps = _PROBE.steps_per_epoch(len(dataset.splits["train"]))
        return replace(_PROBE, epochs=min(_PROBE.epochs, max(10, round(_PROBE_STEPS / steps))))

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        backend, multilabel = context.backend, context.dataset.target.multilabel
        metadata, network = self.build(context.describe(self.preprocessing(train, "")), context)
        predictor, size = backend.predictor(network.encoder), largest_batch(metadata, train.images)

        def encode(images: Images) -> np.ndarray:
            return predictor(padded(metadata.preprocessing(images[:]), size))[: len(images)]

        identity = [self.found.checksum, context.plan.settings["input"], code_digest(Backbone, Preprocessing)]
        probe = Probe(
            shared_features(backend, identity, encode, size, context.record),
            lambda logits, split: Predicted.of(split, losses.probabilities(logits, multilabel=multilabel)),
        )
        probe.fit(context, network, train, val)
        return Checkpoint(backend.weights(network), metadata, probe)

    def load(self, checkpoint: Checkpoint, context: Context) -> Any:
        return checkpoint.model or super().load(checkpoint, context)

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        if isinstance(checkpoint.model, Probe):
            return checkpoint.model.predict(split)
        return super().predict(checkpoint, split, context)
