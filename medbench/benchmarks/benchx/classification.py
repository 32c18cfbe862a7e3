"""Classification: a linear probe or finetuning, with the settings chosen on the validation split."""

import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np

from medbench.backends.base import Layers, Network, Weights
from medbench.backends.compact import Input
from medbench.benchmarks.benchx import recipes
from medbench.benchmarks.benchx.encoders import Encoder
from medbench.benchmarks.benchx.heads import Head, HeadMethod, applied, drawable, loaded, scaled, training_features
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.benchx.recipes import Tuning
from medbench.benchmarks.benchx.resolve_encoder import Choice
from medbench.core.method import Checkpoint, Context, Plan
from medbench.core.planning import check_trainable
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted
from medbench.errors import Diverged, MedbenchError
from medbench.methods.networks import metadata_of
from medbench.metrics import classification as metrics
from medbench.models.catalog import initial_weights
from medbench.models.encoder import with_head
from medbench.models.weights import read_weights, write_weights
from medbench.training import losses
from medbench.training.batches import in_batches
from medbench.training.classifier import Predictor, train_classifier, validation
from medbench.training.loop import JOURNAL, Progress, Selection
from medbench.training.vision import Jitter, part

_TRUNCATED_NORMAL_STD = 2e-5  # its bounds of ±2 lie 100,000 of these away
_LOSS_WEIGHT = 1e-3  # enough to decide between equal AUCs, which a small validation split often gives
_IMAGES_PER_BATCH = 16


class Classification(HeadMethod):
    checkpoint_task = "classification"

    def plan_head(self, plan: Plan, params: BenchXParameters, dataset: Dataset, choice: Choice) -> set[str]:
        check_trainable(dataset)
        transfer, standard = (
            recipes.transfer_of(params),
            partial(recipes.classification, params, dataset.name, choice.published_as),
        )
        if transfer == "finetune" and choice.kind == "stored":
            raise MedbenchError('Precomputed embeddings cannot be finetuned. Use transfer="linear".')
        if transfer == "finetune" and choice.source and params.size == 32:
            raise MedbenchError(
                "At size=32 a pretrained encoder's last map is one pixel, too few to finetune. Raise size."
            )
        takes = ["loss", "balanced", *(["augment"] if transfer == "finetune" else [])]
        self.plan_training(plan, params, dataset, lambda cases: standard(cases)[0], *takes)
        usual = standard(len(self.training_cases(params, dataset)))[1]
        # What the user gave is fixed in every setting that is tried.
        tuned = [each.name for each in fields(Tuning) if transfer == "finetune" or each.name != "encoder_rate"]
        given = {name: value for name in tuned if (value := getattr(params, name)) is not None}
        search = params.recipe == "fast" if params.search is None else params.search
        tunings = [replace(each, **given) for each in (recipes.searched(usual, transfer) if search else [usual])]
        plan.settings["tunings"] = [asdict(each) for each in dict.fromkeys(tunings)]
        plan.settings["setting"] = f"{transfer}, {params.fraction}%"
        plan.overrides |= {name: value for name, value in given.items() if search or value != getattr(usual, name)}
        if search != (params.recipe == "fast"):
            plan.overrides["search"] = search
        return {"search", *tuned}

    def train_head(self, encoder: Encoder, train: Split, val: Split, context: Context) -> Head:
        backend, dataset, vision, training = context.backend, context.dataset, encoder.vision, context.training
        train, finetunes = drawable(train, context), recipes.transfer_of(context.params) == "finetune"
        jitter: Jitter = "slight_crop" if context.params.recipe == "fast" else "resized_crop"

        def images(rows: np.ndarray, rng: np.random.Generator) -> Input:
            if training.own.augment:
                return vision.batch(training.own.augmented(train.images[rows], rng).astype(np.float32))
            return vision.batch(train.images[rows], jitter, rng)

        inputs, scale = (images, Weights()) if finetunes else training_features(encoder, train, "resized_crop", context)
        held_out = cache(lambda: applied(np.asarray, scaled(encoder.rows(val), scale), len(val)))

        def predict_val(predictor: Predictor) -> Predicted:
            if not finetunes:
                return _predicted(predictor(held_out()), val, dataset)
            batches = in_batches(lambda rows: predictor(vision.batch(val.images[rows])), len(val), _IMAGES_PER_BATCH)
            return _predicted(np.concatenate(list(batches)), val, dataset)

        def attempt(tuning: Tuning) -> tuple[Weights, Progress]:
            backend.seed(context.seed)
            head = _linear(backend.layers, vision.width, len(dataset.classes), tuning.layer_norm)
            backend.load(backend.place(head, built_in=True), _initial(backend.weights(head), tuning, context.seed))
            trunk = encoder.network() if finetunes else backend.layers.dropout(0.0)
            network = backend.place(with_head(backend.layers, trunk, head), built_in=False)
            progress = train_classifier(
                training._replace(
                    recipe=replace(training.recipe, lr=tuning.lr, encoder_rate=tuning.encoder_rate), prefetch=finetunes
                ),
                network,
                dataset,
                train,
                inputs=inputs,
                predict_val=partial(predict_val, backend.predictor(network)),
                select=partial(_selection, context),
            )
            return backend.weights(network), progress

        weights = _search(context, attempt)
        details = {"layer_norm": context.record["chosen"]["layer_norm"]}
        return Head(part(weights, "head"), scale, details, part(weights, "encoder") if finetunes else None)

    def head_predictor(
        self, encoder: Encoder, checkpoint: Checkpoint, context: Context
    ) -> Callable[[Split], Predicted]:
        backend, dataset, scale = context.backend, context.dataset, part(checkpoint.weights, "scale")
        layer_norm = metadata_of(checkpoint).head["layer_norm"]
        network = _linear(backend.layers, encoder.vision.width, len(dataset.classes), layer_norm)
        logits = backend.predictor(loaded(backend, network, checkpoint))
        return lambda split: _predicted(applied(logits, scaled(encoder.rows(split), scale), len(split)), split, dataset)

    def module(self, checkpoint: Checkpoint, context: Context) -> Network:
        """Return the encoder with its head."""
        backend, metadata, scale = context.backend, metadata_of(checkpoint), part(checkpoint.weights, "scale")
        assert metadata.vision is not None
        head = _linear(backend.layers, metadata.vision.width, len(metadata.classes), metadata.head["layer_norm"])
        parts = [*([_standardising(backend.layers, scale)] if scale else []), loaded(backend, head, checkpoint)]
        network = with_head(backend.layers, super().module(checkpoint, context), backend.layers.sequence(parts))
        return backend.place(network, built_in=False)


def _standardising(layers: Layers, scale: Weights) -> Network:
    class Standardising(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.mean, self.spread = layers.constant(scale["mean"]), layers.constant(scale["spread"])

        def forward(self, x: Any) -> Any:
            return (x - self.mean()) / self.spread()

    return Standardising()


def _predicted(logits: np.ndarray, split: Split, dataset: Dataset) -> Predicted:
    return Predicted.of(split, losses.probabilities(logits, multilabel=dataset.target.multilabel))


def _search(context: Context, attempt: Callable[[Tuning], tuple[Weights, Progress]]) -> Weights:
    """Return the best attempt's weights, and record them all. An interrupted search goes on from its journal."""
    best, state, journal = Weights(), dict[str, Any](search=[]), context.folder / JOURNAL
    with suppress(MedbenchError):
        best, state = read_weights(journal)
    tunings = [Tuning(**each) for each in context.plan.settings["tunings"]]
    for tuning in tunings[len(state["search"]) :]:
        try:
            weights, progress = attempt(tuning)
        except Diverged:
            if not best and tuning == tunings[-1]:
                raise
            state["search"].append(asdict(tuning))
        else:
            figures = progress.history[progress.selected_epoch - 1]
            state["search"].append(asdict(tuning) | {name: figures[name] for name in figures if "val_" in name})
            if not best or progress.best_score > state["best_score"]:
                best = weights
                state.update(progress.record, best_score=progress.best_score, chosen=asdict(tuning))
        # In this order, so that one attempt can never resume from another's state.
        context.training.resume_file.unlink(missing_ok=True)
        if tuning != tunings[-1]:
            write_weights(journal, best, state)
    del state["best_score"]
    context.record.update(state)
    return best


def _selection(context: Context, cases: Predicted) -> Selection:
    """Select by AUC, except that the paper's recipe selects by F1 where there are two classes."""
    score, figures = validation(context.dataset.task, cases.labels, cases.scores)
    if context.params.recipe == "fast" or not figures:
        return score - _LOSS_WEIGHT * figures.get("val_loss", 0), figures
    if not context.dataset.target.binary or cases.labels is None:
        return score, figures
    f1 = metrics.Classification("binary", cases.labels, cases.scores, ["f1"]).overall()["f1"]
    f1 = 0.0 if math.isnan(f1) else f1
    return f1, {"val_f1": f1, **figures}


def _linear(layers: Layers, width: int, classes: int, layer_norm: bool) -> Network:
    return layers.sequence(
        [layers.layer_norm(width) if layer_norm else layers.dropout(0.0), layers.linear(width, classes)]
    )


def _initial(template: Weights, tuning: Tuning, seed: int) -> Weights:
    weights = initial_weights(template, seed)
    if tuning.truncated_normal:
        rng = np.random.default_rng([seed, zlib.crc32(b"head")])
        weights["1.weight"] = rng.normal(0, _TRUNCATED_NORMAL_STD, weights["1.weight"].shape).astype(np.float32)
    return weights
