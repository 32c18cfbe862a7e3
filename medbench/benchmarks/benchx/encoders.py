"""A run's image encoder, ready to give features: pretrained by us or by others, a user's, or a checkpoint's."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from medbench import files
from medbench.backends.base import Backend, Network, Weights
from medbench.benchmarks.benchx import contrastive, recipes, resolve_encoder
from medbench.benchmarks.benchx.datasets.phantom import pretraining_pairs
from medbench.benchmarks.benchx.parameters import SMALL
from medbench.benchmarks.benchx.resolve_encoder import Choice
from medbench.core.method import Context
from medbench.data.cases import Dataset, Split
from medbench.errors import MedbenchError
from medbench.models.catalog import initial_weights
from medbench.models.pretrained import api
from medbench.models.small_tower import WIDTHS, small_shapes
from medbench.source_code import code_digest
from medbench.training.features import Extractor, FeatureCache, Rows, runtime_of
from medbench.training.loop import Progress, Training
from medbench.training.pretraining_cache import pretrained_once
from medbench.training.vision import X_RAY, ImageEncoderConfig, Output, in_form, output_shape, part

Normalisation = tuple[Any, Any]  # each channel's mean, and each one's spread


@dataclass
class Encoder:
    """`weights` is called only when they are needed. With a `cache`, features are kept there between runs.

    `aligner` holds the weights that take its features and a text's phrases into one space, if it was pretrained so.
    """

    backend: Backend
    vision: ImageEncoderConfig
    model: str
    weights: Callable[[], Weights]
    cache: FeatureCache | None = None
    aligner: Weights | None = None

    def __post_init__(self) -> None:
        self.extractor = Extractor(self.backend, self.vision, self.network, self.cache)

    def network(self) -> Network:
        network = self.vision.network(self.backend, self.model)
        self.backend.load(network, self.weights())
        return network

    def rows(self, split: Split) -> Rows:
        if self.vision.kind != "stored":
            return self.extractor.rows(split.images)
        embeddings = resolve_encoder.Embeddings(self.model)
        shape = output_shape(embeddings.arrays["images"][:1], self.vision.output, self.model)
        if (shape,) != self.vision.shapes:
            raise MedbenchError(
                f"{self.model} has features shaped {shape}, and the head takes {self.vision.shapes[0]}."
            )
        stored = embeddings.rows(split)
        return lambda rows: np.ascontiguousarray(in_form(stored(rows), self.vision.output))


def own_pairs(dataset: Dataset) -> Split | None:
    """Return the training images that have reports, if there are several."""
    train = dataset.splits.get("train")
    return pairs if train is not None and len(pairs := with_reports(train)) > 1 else None


def with_reports(cases: Split) -> Split:
    return cases.subset(np.flatnonzero([] if cases.texts is None else cases.texts != ""))


def open_encoder(context: Context, choice: Choice, output: Output, normalisation: Normalisation) -> Encoder:
    backend, model = context.backend, resolve_encoder.model_of(context.params)
    vision = _vision(context, choice, output, normalisation)
    identity, aligner = context.plan.settings["identity"], None
    if choice.source is not None:
        source = choice.source
        weights = cache(lambda: api.image_weights(source, vision.side, vision.output))
    else:
        own: Weights = {}
        if choice.kind == "stored":
            shape = output_shape(resolve_encoder.Embeddings(model).arrays["images"][:1], vision.output, model)
            vision = vision.model_copy(update={"shapes": (shape,), "views": 1})
        elif choice.kind == "custom":
            network, shape = vision.users_network(backend, model)
            vision, own = vision.model_copy(update={"shapes": (shape,)}), backend.weights(network)
        elif found := choice.pretrained:
            # The protocol has normalised the images already.
            backbone = found.at(found.fixed_side or vision.side, mean=(0,) * 3, std=(1,) * 3, output=output)
            network = found.network(backend, backbone, inputs := (3, vision.side, vision.side))
            shape = output_shape(backend.predictor(network)(np.zeros((2, *inputs), np.float32)), output, model)
            vision = vision.model_copy(update={"shapes": (shape,), "design": backbone.model_dump(mode="json")})
            own = backend.weights(vision.formed(backend, network))
        elif choice.name == SMALL:
            both, context.record["pretraining"] = _pretrained(context, vision)
            own, aligner = part(both, "encoder"), part(both, "head")
        else:
            own = initial_weights(backend.weights(vision.network(backend, model)), 0)
        weights = cache(lambda: own)
        if not choice.pretrained:
            identity = [identity, files.array_digest(*(own[name] for name in sorted(own)))]
    fast = context.params.recipe == "fast"
    features = FeatureCache.shared(backend, identity, vision.model_dump(mode="json")) if fast else None
    return Encoder(backend, vision, model, weights, features, aligner)


def _vision(context: Context, choice: Choice, output: Output, normalisation: Normalisation) -> ImageEncoderConfig:
    settings = context.plan.settings
    # The small encoder is pretrained once for every task, so it keeps one normalisation.
    mean, std = X_RAY if choice.kind == "small" else normalisation
    design, side = choice.source and choice.source.image, settings["side"]
    shapes: list[tuple[int, ...]] = []
    if design:
        if settings.get("align") is False:  # it shares a space with its own text encoder
            output = "embedding"
        shapes = api.output_shapes(design, side, output)
    elif choice.kind == "small":
        stages = small_shapes(side)
        last = (stages[-1][1] ** 2, WIDTHS[-1]) if output == "tokens" else (WIDTHS[-1],)
        shapes = stages if output == "stages" else [last]
    return ImageEncoderConfig(
        kind=cast(Any, choice.kind),
        output=output,
        side=side,
        views=context.dataset.shape[-1] if output == "tokens" else 1,
        mean=mean,
        std=std,
        shapes=tuple(shapes),
        design=design.model_dump(mode="json") if design else None,
        rounded=context.params.recipe == "fast" and output in ("stages", "tokens"),
    )


def _pretrained(context: Context, vision: ImageEncoderConfig) -> tuple[Weights, dict[str, Any]]:
    """Pretrain the small encoder with a seed of its own, so that it is the same to every run, as a published one is."""
    backend, params = context.backend, context.params
    own = None if context.dataset.synthetic else own_pairs(context.dataset)
    pooled = vision.model_copy(update={"output": "pooled", "views": 1})
    if own is None or own.texts is None:
        corpus: object = code_digest(pretraining_pairs)
    else:
        corpus = [own.texts.tolist(), [files.array_digest(block) for block in own.images.blocks()]]
    usual = [asdict(recipes.pairing(cases, params.pretrain_steps)) for cases in (len(own or ()) or 2, 10**6)]
    key = files.fingerprint(
        corpus, usual, vision.side, runtime_of(backend), code_digest(contrastive, ImageEncoderConfig)
    )

    def pretrain(resume_file: Path) -> tuple[Weights, Progress]:
        pairs = pretraining_pairs() if own is None else own
        reports = cast(np.ndarray, pairs.texts)
        return contrastive.align(
            Training(backend, recipes.pairing(len(pairs), params.pretrain_steps), 0, resume_file),
            pooled.network(backend, SMALL),
            lambda rows, rng: pooled.batch(pairs.images[rows], "slight_crop", rng),
            lambda rows: contrastive.phrase_counts(reports[rows]),
            reports,
            image_width=WIDTHS[-1],
        )

    name = f"small-{params.backend}-{params.device}-{key[:12]}.safetensors"
    return pretrained_once(context.folder.parents[2] / "pretrained" / name, pretrain)
