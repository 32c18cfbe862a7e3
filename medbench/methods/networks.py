"""What the methods that train a network share: its name, its place in the run's key, and rebuilding it."""

from abc import abstractmethod
from typing import Any

from medbench.backends.base import Backend, Network, Weights
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.data.cases import Dataset
from medbench.errors import unknown
from medbench.models import catalog, custom
from medbench.models.backbones import find_backbone
from medbench.models.factory_weights import weights_digest
from medbench.targets import target_of
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.dense_head import DenseHead
from medbench.training.detector import Detector, EllipseDetector
from medbench.training.encoders import Encoder, build_encoder, classifier
from medbench.training.encoding import Encoding
from medbench.training.localizer import Localizer
from medbench.training.segmenter import Segmenter
from medbench.training.vision import part
from medbench.user_code import short_name, source_checksums

DENSE_HEADS: dict[str, type[DenseHead]] = {
    "segmentation2d": Segmenter,
    "segmentation3d": Segmenter,
    "localization": Localizer,
    "detection": Detector,
    "ellipse": EllipseDetector,
}


class NetworkMethod(Method):
    """A method that trains a built-in network or a user's, on the run's backend."""

    @abstractmethod
    def resolve(self, model: str, params: Any, dataset: Dataset) -> str:
        """Return a model's name as a checkpoint holds it, or refuse it."""

    def configure_checkpoint(self, params: Any, dataset: Dataset, metadata: CheckpointMetadata) -> Plan:
        if metadata.backbone:
            metadata.backbone.require(params.backend)
            network = metadata.model if params.model == "auto" else find_backbone(params.model).name
            return Plan(network=network, framework=params.backend)
        network = self.resolve(metadata.model if params.model == "auto" else params.model, params, dataset)
        plan = Plan(network=network, framework=params.backend)
        if metadata.encoding:
            add_encoder_factory(plan, params, metadata.encoding)
        else:
            add_factory(plan, params, metadata.preprocessing.shape, 0 if metadata.vision else output_count(metadata))
        return plan

    def load(self, checkpoint: Checkpoint, context: Context) -> Any:
        backend, model = context.backend, context.params.model
        return backend.predictor(trained_network(backend, metadata_of(checkpoint), model, checkpoint.weights))

    def module(self, checkpoint: Checkpoint, context: Context) -> Network:
        """Return the network as it was trained, for its user to look into."""
        network = network_for(context.backend, metadata_of(checkpoint), context.params.model)
        context.backend.load(network, checkpoint.weights)
        return network


def metadata_of(checkpoint: Checkpoint) -> CheckpointMetadata:
    assert checkpoint.metadata is not None
    return checkpoint.metadata


def network_name(model: str, default: str, dataset: Dataset, choices: tuple[str, ...]) -> str:
    """Return one of the choices, or a factory's short name. A plain ResNet stands for its ACS form on volumes."""
    if custom.names_factory(model):
        return short_name(model)
    name, dims = default if model.lower() == "auto" else model.lower(), len(dataset.shape) - 1
    if dims == 3 and f"{name}-acs" in catalog.RESNETS:
        name = f"{name}-acs"
    if name not in choices:
        raise unknown("model", model, ["auto", *choices])
    catalog.check_fits(name, dims)
    return name


def add_factory(plan: Plan, params: Any, shape: tuple[int, ...], outputs: int, **more: tuple[int, ...]) -> None:
    """If the network is a user's, key the run by its code and by the weights that it starts with."""
    if custom.is_custom(plan.network):
        source = source_checksums(params.model)
        plan.settings["source"] = [*source, weights_digest(params.backend, params.model, shape, outputs, **more)]


def add_encoder_factory(plan: Plan, params: Any, encoding: Encoding) -> None:
    add_factory(plan, params, encoding.shape, encoding.design.width, patch=encoding.patch)


def output_count(metadata: CheckpointMetadata) -> int:
    head, classes = DENSE_HEADS.get(metadata.task), len(metadata.classes)
    return head(classes).outputs if head else classes


def network_for(backend: Backend, metadata: CheckpointMetadata, model: str, seed: int = 0) -> Network:
    """Return the network that the metadata describe, with fresh weights. Of a BenchX model it is the image encoder.

    `model` counts only if it names a user's factory, which a checkpoint is never trusted to do.
    """
    if metadata.vision is not None:
        return metadata.vision.network(backend, model)
    if metadata.backbone is not None:
        encoder = Encoder(metadata.backbone.network(backend, metadata.preprocessing.shape), metadata.backbone.width)
        return classifier(backend, encoder, len(metadata.classes), seed)
    if metadata.encoding is not None:
        return classifier(backend, build_encoder(backend, metadata.encoding, model, seed), len(metadata.classes), seed)
    shape, outputs = metadata.preprocessing.shape, output_count(metadata)
    if custom.is_custom(model):
        return custom.build_custom(backend, model, shape, outputs, seed, grid=bool(target_of(metadata.task).regions))
    return catalog.build(backend, metadata.model, shape, outputs, seed)


def trained_network(backend: Backend, metadata: CheckpointMetadata, model: str, weights: Weights) -> Network:
    """Return the network with these weights, in a form that may only predict."""
    if not custom.is_custom(model) and not (metadata.encoding or metadata.vision or metadata.backbone):
        shape = metadata.preprocessing.shape
        return catalog.build_folded(backend, metadata.model, shape, output_count(metadata), weights)
    network = network_for(backend, metadata, model)
    backend.load(network, part(weights, "encoder") if metadata.vision else weights)
    return network
