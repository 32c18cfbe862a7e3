"""Building an encoder, ours or a user's, and the classifier on top of it."""

from typing import NamedTuple

import numpy as np

from medbench.backends.base import Backend, Network
from medbench.errors import MedbenchError
from medbench.models import catalog, custom
from medbench.models.backbones import Backbone, Pretrained
from medbench.models.encoder import encoder, with_drawn_tokens, with_head
from medbench.training.encoding import Encoding
from medbench.user_code import blamed


class Encoder(NamedTuple):
    network: Network
    width: int


def build_encoder(backend: Backend, encoding: Encoding, model: str, seed: int) -> Encoder:
    """Return an encoder with fresh weights. `model` counts only if it names a user's factory."""
    backend.seed(seed)
    if custom.is_custom(model):
        network, output = custom.try_custom(backend, model, encoding.shape, encoding.design.width, patch=encoding.patch)
        if output.ndim != 2 or len(output) != 2:
            raise MedbenchError(
                f"{model} turns a batch of 2 into {output.shape}. An encoder returns (batch, features)."
            )
        return Encoder(network, output.shape[1])
    network = backend.place(encoder(backend.layers, encoding.shape, encoding.patch, encoding.design), built_in=True)
    weights = catalog.initial_weights(backend.weights(network), seed)
    backend.load(network, with_drawn_tokens(weights, encoding.design, seed))
    return Encoder(network, encoding.design.width)


def pretrained_encoder(
    backend: Backend, found: Pretrained, backbone: Backbone, shape: tuple[int, ...]
) -> tuple[Backbone, Encoder]:
    """Return the backbone with its width, and its network with the pretrained weights."""
    network, width = found.network(backend, backbone, shape), backbone.width
    if not width:
        with blamed(f"At side {backbone.side}, {found.name}", "Choose another size."):
            width = backend.predictor(network)(np.zeros((2, *shape), np.float32)).shape[1]
    return backbone.model_copy(update={"width": width}), Encoder(network, width)


def classifier(backend: Backend, features: Encoder, classes: int, seed: int) -> Network:
    head = backend.layers.linear(features.width, classes)
    return with_fresh_parts(backend, with_head(backend.layers, features.network, head), seed)


def with_fresh_parts(backend: Backend, network: Network, seed: int) -> Network:
    """Place a network that has an `encoder`, and give all its other layers their initial weights."""
    weights = backend.weights(backend.place(network, built_in=False))
    others = {name: array for name, array in weights.items() if not name.startswith("encoder.")}
    backend.load(network, weights | catalog.initial_weights(others, seed))
    return network


def token_shapes(backend: Backend, features: Encoder, encoding: Encoding) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shape of one example after `embed`, and after `encode`."""
    tokens = backend.predictor(features.network.embed)(np.zeros((2, *encoding.shape), np.float32))
    return tokens.shape[1:], backend.predictor(features.network.encode)(tokens).shape[1:]
