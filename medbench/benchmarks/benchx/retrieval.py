"""Retrieval and zero-shot classification: images and texts in one space."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from medbench.backends.base import Backend
from medbench.benchmarks.benchx import contrastive, recipes, resolve_encoder
from medbench.benchmarks.benchx.encoders import Encoder, own_pairs, with_reports
from medbench.benchmarks.benchx.heads import Head, HeadMethod, applied, drawable, loaded, scale_of, scaled
from medbench.benchmarks.benchx.parameters import SMALL, BenchXParameters
from medbench.benchmarks.benchx.prompts import is_multilabel, prompts_for, with_classes
from medbench.benchmarks.benchx.resolve_encoder import PHRASES, STORED, Choice
from medbench.core.method import Checkpoint, Context, Plan
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError, listing
from medbench.methods.networks import metadata_of
from medbench.models.backbones import IMAGENET
from medbench.models.pretrained import api
from medbench.models.small_tower import aligner
from medbench.source_code import code_digest
from medbench.training import losses
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.features import FeatureCache, Rows
from medbench.training.vision import joined, part


class SharedSpace(HeadMethod):
    """Nothing is trained if the encoder came with a text encoder. Otherwise both stay frozen, and heads align them."""

    checkpoint_task, normalisation, selects = "retrieval", IMAGENET, False
    training_parameters = tuple(name for name in HeadMethod.training_parameters if name != "transfer")

    def training_cases(self, params: BenchXParameters, dataset: Dataset) -> Split:
        return with_reports(super().training_cases(params, dataset))

    def plan_head(self, plan: Plan, params: BenchXParameters, dataset: Dataset, choice: Choice) -> set[str]:
        plan.settings |= {"prompts": prompts_for(params, dataset)} | _text_settings(params, dataset, choice)
        plan.overrides |= _text_files(params)
        if prompts := plan.settings["prompts"]:
            plan.notes += (f"Prompts: {listing((group[0] for group in prompts), 8)}",)
        if plan.settings["align"]:
            if len(self.training_cases(params, dataset)) < 2:
                raise MedbenchError(f"{params.fraction}% of the training cases hold under two reports. Raise fraction.")
            self.plan_training(plan, params, dataset, recipes.pairing)
            plan.settings["setting"] = f"aligned on {params.fraction}%"
        else:
            at_home = choice.name == SMALL and not dataset.synthetic and own_pairs(dataset) is not None
            plan.settings["setting"] = "aligned on 100%" if at_home else "zero-shot"
        return {"text_model", "tokenizer", "prompts"}

    def configure_checkpoint(self, params: BenchXParameters, dataset: Dataset, metadata: CheckpointMetadata) -> Plan:
        plan = super().configure_checkpoint(params, dataset, metadata)
        if metadata.head["text"] != STORED:
            plan.settings["prompts"] = prompts_for(params, self.in_terms_of(params, dataset, metadata))
            plan.settings["tokenizer"] = resolve_encoder.tokenizer_identity(params.tokenizer)
            changes = [f"{name}={file}" for name, file in _text_files(params).items()]
            plan.recipe = ", ".join([plan.recipe, *changes] if plan.recipe else changes)
        return plan

    def train_head(self, encoder: Encoder, train: Split, val: Split, context: Context) -> Head:
        details = {"text": _text_side(encoder, context)}
        if not context.plan.settings["align"]:
            return Head(encoder.aligner or {}, details=details)
        pairs = drawable(train, context)
        reports = cast(np.ndarray, pairs.texts)
        images, texts = encoder.rows(pairs), _text_features(context.backend, details["text"], reports)
        image_scale = scale_of(images, len(pairs))
        text_scale = {} if details["text"] == PHRASES else scale_of(texts, len(pairs))
        weights, progress = contrastive.align(
            context.training,
            context.backend.layers.dropout(0.0),
            lambda rows, rng: scaled(images, image_scale)(rows),
            scaled(texts, text_scale),
            reports,
            image_width=encoder.vision.width,
        )
        context.record.update(progress.record)
        return Head(part(weights, "head"), joined(image=image_scale, text=text_scale), details)

    def head_predictor(
        self, encoder: Encoder, checkpoint: Checkpoint, context: Context
    ) -> Callable[[Split], Predicted]:
        backend, params, dataset = context.backend, context.params, context.dataset
        text_side, weights = metadata_of(checkpoint).head["text"], part(checkpoint.weights, "head")
        if isinstance(text_side, dict) and params.checkpoint is not None:
            # Its files may have moved since.
            moved = params.text_model or (params.model if params.model != "auto" and not weights else None)
            tokenizer = params.tokenizer or text_side["tokenizer"]
            text_side = text_side | {"model": moved or text_side["model"], "tokenizer": tokenizer}
        to_shared: dict[str, Any] = {"image": np.asarray, "text": np.asarray}
        if weights:
            network = aligner(backend.layers, encoder.vision.width, weights["text.0.weight"].shape[1])
            loaded(backend, network, checkpoint)
            to_shared = {side: backend.predictor(getattr(network, side)) for side in to_shared}

        def embedded(side: str, features: Rows, count: int) -> np.ndarray:
            vectors = applied(to_shared[side], scaled(features, part(checkpoint.weights, f"scale.{side}")), count)
            if not (lengths := np.linalg.norm(vectors, axis=1, keepdims=True)).all() or not np.isfinite(lengths).all():
                raise MedbenchError(f"Some {side} embeddings are zero or not finite. Check the encoder's weights.")
            return vectors / lengths

        def of_texts(texts: Sequence[str] | np.ndarray) -> np.ndarray:
            distinct, places = np.unique(np.array(texts, object), return_inverse=True)
            return embedded("text", _text_features(backend, text_side, distinct), len(distinct))[places]

        groups = [] if text_side == STORED else prompts_for(params, dataset)
        ends = np.cumsum([len(group) for group in groups])[:-1]
        each = np.split(of_texts([text for group in groups for text in group]), ends) if groups else []
        anchors = np.array([vectors.mean(axis=0) / np.linalg.norm(vectors.mean(axis=0)) for vectors in each])

        def predict(split: Split) -> Predicted:
            images = embedded("image", encoder.rows(split), len(split))
            scores = (
                _zero_shot(images @ anchors.T, is_multilabel(dataset.task)) if groups else np.zeros((len(split), 0))
            )
            if not dataset.target.ranked:
                return Predicted.of(split, scores)
            if split.texts is None:
                raise MedbenchError(f"{dataset.name} has no reports to retrieve. Add a text column.")
            if text_side == STORED:
                reports = embedded("text", resolve_encoder.Embeddings(encoder.model).rows(split, "reports"), len(split))
            else:
                reports = of_texts(split.texts)
            return with_pool(split, scores, np.stack([images, reports], 1))

        return predict


class Retrieval(SharedSpace):
    def baseline(self, checkpoint: Checkpoint, predictions: Predictions, context: Context) -> tuple[str, Predictions]:
        """With no embeddings, every order of the pool is as likely as any other."""
        splits = {
            name: replace(cases, scores=np.full(cases.scores.shape, 0.5), embeddings=None, texts=None)
            for name, cases in predictions.splits.items()
        }
        return "chance", replace(predictions, splits=splits)


class ZeroShot(SharedSpace):
    def configure(self, params: BenchXParameters, dataset: Dataset) -> Plan:
        _check_classes(dataset)
        return super().configure(params, dataset)

    def in_terms_of(self, params: BenchXParameters, dataset: Dataset, metadata: CheckpointMetadata) -> Dataset:
        _check_classes(dataset)
        if metadata.head["text"] == STORED:
            raise MedbenchError(resolve_encoder.NO_PROMPTS)
        return with_classes(params, dataset, metadata)


def with_pool(split: Split, scores: np.ndarray, embeddings: np.ndarray) -> Predicted:
    """Return a split's predictions for retrieval. `embeddings` holds each image's and its report's."""
    labels = np.zeros((len(split), 0), int) if split.labels is None else split.labels
    return replace(Predicted.of(split, scores), labels=labels, texts=split.texts, embeddings=embeddings)


def _check_classes(dataset: Dataset) -> None:
    labelled = any(split.labels is not None for split in dataset.splits.values())
    if labelled and not dataset.target.multilabel and len(dataset.classes) < 2:
        raise MedbenchError(f"The cases of {dataset.name} all have one label. Add cases of another class.")


def _text_files(params: BenchXParameters) -> dict[str, str]:
    return {name: Path(given).name for name in ("prompts", "tokenizer") if (given := getattr(params, name))}


def _text_settings(params: BenchXParameters, dataset: Dataset, choice: Choice) -> dict[str, Any]:
    """Return where the texts' features come from, and whether the two sides have yet to be aligned."""
    if params.text_model is not None:
        source = resolve_encoder.text_source(params.text_model)
        text = resolve_encoder.text_identity(source, params.tokenizer)
        settings = {"text": text, "text_name": f" + {source.name}", "align": True}
    elif choice.kind == "stored":
        settings = {"align": "reports" not in resolve_encoder.Embeddings(params.model).arrays}
        if not settings["align"] and not dataset.target.ranked:
            raise MedbenchError(resolve_encoder.NO_PROMPTS)
    else:
        own = choice.source if choice.knows_text else None
        settings = {
            "text": own and resolve_encoder.text_identity(own, params.tokenizer),
            "align": not choice.knows_text,
        }
    if settings["align"] and own_pairs(dataset) is None:
        raise MedbenchError(
            f"{choice.name} shares no space with a text encoder, and {dataset.name} has no training reports from "
            "which to learn one. Choose a vision-language model, such as convirt or small."
        )
    return settings


def _zero_shot(cosines: np.ndarray, multilabel: bool) -> np.ndarray:
    logits = cosines / contrastive.TEMPERATURE
    return losses.probabilities(
        np.subtract(*np.split(logits, 2, axis=1)) if multilabel else logits, multilabel=multilabel
    )


def _text_side(encoder: Encoder, context: Context) -> Any:
    """Return PHRASES, STORED, or how to find the text encoder again, which is too large to store with every run."""
    params, vision = context.params, encoder.vision
    if params.text_model is None and vision.output != "embedding":
        return STORED if vision.kind == "stored" and not context.plan.settings["align"] else PHRASES
    name, mapping = (params.text_model, None) if params.text_model else (encoder.model, params.mapping)
    located = {
        key: given and (str(Path(given).resolve()) if Path(given).exists() else given)
        for key, given in (("model", name), ("tokenizer", params.tokenizer))
    }
    return located | {"mapping": mapping, "checksum": api.identify(name, mapping).checksum}


def _text_features(backend: Backend, side: Any, texts: np.ndarray) -> Rows:
    if side == PHRASES:
        return lambda rows: contrastive.phrase_counts(texts[rows].tolist())
    if Path(side["model"]).is_absolute() and not Path(side["model"]).exists():
        raise MedbenchError(f"The text encoder {side['model']} is gone. Give its new path as text_model.")
    source = api.identify(side["model"], side["mapping"])
    if source.checksum != side["checksum"]:
        raise MedbenchError(
            f"The text encoder {side['model']} is not the one that this model was made with. Give that one."
        )
    # Texts are padded to the longest, so each list of them is encoded together and has a cache of its own.
    identity = resolve_encoder.text_identity(source, side["tokenizer"]), texts.tolist(), code_digest(api)
    return FeatureCache.shared(backend, *identity).rows(
        len(texts), lambda rows: api.embed_texts(backend, source, texts[rows].tolist(), side["tokenizer"]), len(texts)
    )
