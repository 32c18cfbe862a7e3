"""Pretraining an encoder without labels. It is handed the training inputs alone."""

from pathlib import Path
from typing import Any

import numpy as np

from medbench import files
from medbench.backends.base import Backend, Network, Weights
from medbench.backends.compact import Input
from medbench.benchmarks.benchmd.objectives import OBJECTIVES, Tiling
from medbench.core.method import Context
from medbench.data.cases import Images
from medbench.errors import MedbenchError
from medbench.models import custom
from medbench.models.encoder import token_count
from medbench.source_code import code_digest
from medbench.training.encoders import Encoder, token_shapes, with_fresh_parts
from medbench.training.encoding import Encoding
from medbench.training.features import runtime_of
from medbench.training.loop import Progress, Training, fit
from medbench.training.pretraining_cache import pretrained_once
from medbench.training.recipe import Recipe


def pretrain_once(context: Context, encoder: Encoder, encoding: Encoding, inputs: Images) -> dict[str, Any]:
    """Leave the encoder pretrained, and return the record. Every transfer and budget shares the result."""
    backend, params, plan, seed = context.backend, context.params, context.plan, context.seed
    settings = [plan.settings.get(name) for name in ("encoding", "pretrain", "pretraining", "source")]
    key = files.fingerprint(
        context.dataset.train_inputs, settings, plan.network, runtime_of(backend), seed, code_digest(__name__)
    )
    name = f"{params.pretrain}-{params.backend}-{params.device}-s{seed}-{key[:12]}.safetensors"

    def train(resume_file: Path) -> tuple[Weights, Progress]:
        objective = objective_for(backend, encoder, encoding, params.pretrain, params.model, seed)
        backend.seed(seed)
        training = Training(backend, Recipe(**plan.settings["pretraining"]), seed, resume_file)
        progress = pretrain(training, objective, encoding, params.pretrain, inputs)
        return backend.weights(encoder.network), progress

    weights, record = pretrained_once(context.folder.parents[1] / "pretrained" / name, train)
    backend.load(encoder.network, weights)
    return record


def objective_for(
    backend: Backend, encoder: Encoder, encoding: Encoding, method: str, model: str, seed: int
) -> Network:
    width = _token_width(backend, encoder, encoding, model) if custom.is_custom(model) else encoder.width
    tiling = Tiling(encoding.shape, encoding.patch, width)
    return with_fresh_parts(backend, OBJECTIVES[method][0](backend.layers, encoder.network, tiling), seed)


def pretrain(training: Training, objective: Network, encoding: Encoding, method: str, inputs: Images) -> Progress:
    """Train the objective. The encoder within it ends with its last weights: nothing is selected."""
    draw, tokens = OBJECTIVES[method][1], token_count(encoding.shape, encoding.patch)

    def make_batch(rows: np.ndarray, rng: np.random.Generator) -> list[Input]:
        drawn = [np.ascontiguousarray(array, np.float32) for array in draw(len(rows), tokens, rng)]
        return [encoding.training_batch(inputs[rows], rng), *drawn]

    activity = f"pretraining by {method}"
    return fit(training, objective, objective, cases=len(inputs), make_batch=make_batch, activity=activity)


def _token_width(backend: Backend, encoder: Encoder, encoding: Encoding, model: str) -> int:
    tokens = token_count(encoding.shape, encoding.patch)
    if all(backend.is_network(getattr(encoder.network, part, None)) for part in ("embed", "encode")):
        embedded, encoded = token_shapes(backend, encoder, encoding)
        if len(embedded) == len(encoded) == 2 and embedded[0] == tokens <= encoded[0]:
            return encoded[1]
    raise MedbenchError(
        f"To be pretrained, {model} needs a layer `embed` that gives (batch, {tokens}, width) for patches of "
        f'{encoding.patch}, and a layer `encode` from tokens to tokens. Add them, or set pretrain="scratch".'
    )
