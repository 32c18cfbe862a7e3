"""What BenchX's tasks share: each trains a head on an encoder's features, and predicts with it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench import files
from medbench.backends.base import Backend, Network, Weights
from medbench.benchmarks.benchx import recipes, resolve_encoder, scoring
from medbench.benchmarks.benchx.datasets.loading import SEEN, seen_in
from medbench.benchmarks.benchx.encoders import Encoder, open_encoder, own_pairs
from medbench.benchmarks.benchx.parameters import SMALL, BenchXParameters
from medbench.benchmarks.benchx.resolve_encoder import Choice
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.planning import limit_override, set_recipe, unused
from medbench.data.cases import Dataset, Split, stratified_order
from medbench.data.predictions import Predicted
from medbench.errors import MedbenchError
from medbench.methods.networks import NetworkMethod, metadata_of, trained_network
from medbench.models.weights import parameter_count
from medbench.training.batches import in_batches
from medbench.training.checkpoint import CheckpointMetadata, in_terms_of
from medbench.training.features import Rows
from medbench.training.preprocessing import Preprocessing, sample_rows
from medbench.training.vision import X_RAY, Jitter, Output, joined, part
from medbench.user_code import short_name

_VECTORS_FOR_STATISTICS, _SPREAD_FLOOR, _VECTORS_PER_BATCH = 4096, 1e-4, 256
# The parameters that only some runs use, in the order in which a note names them.
_OPTIONAL = (
    *("size", "pretrain_steps", "mapping", "epochs", "lr", "batch_size", "fraction"),
    *("layer_norm", "truncated_normal", "search", "encoder_rate", "text_model", "tokenizer", "prompts"),
)


@dataclass
class Head:
    """`details` go into the checkpoint's metadata. `finetuned` holds the encoder's weights, if they were trained."""

    weights: Weights
    scale: Weights = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    finetuned: Weights | None = None


class HeadMethod(NetworkMethod):
    """Opens the run's encoder, and stores it with a head. A task says how that head is planned, trained and used."""

    checkpoint_task: str  # the task whose checkpoints it can use
    output: Output = "pooled"
    normalisation = X_RAY
    paper_side = recipes.SIDE
    selects = True  # whether the validation split bears on the head
    training_parameters: tuple[str, ...] = (
        *(*Method.training_parameters, "transfer", "fraction", "layer_norm", "truncated_normal"),
        *("encoder_rate", "search", "size", "pretrain_steps"),
    )

    @abstractmethod
    def plan_head(self, plan: Plan, params: BenchXParameters, dataset: Dataset, choice: Choice) -> set[str]:
        """Add the head's settings to the plan, its `setting` among them. Return the further parameters that it uses."""

    @abstractmethod
    def train_head(self, encoder: Encoder, train: Split, val: Split, context: Context) -> Head:
        """Train the head on the run's fraction of the training cases."""

    @abstractmethod
    def head_predictor(
        self, encoder: Encoder, checkpoint: Checkpoint, context: Context
    ) -> Callable[[Split], Predicted]:
        """Return a function that predicts a split."""

    def training_cases(self, params: BenchXParameters, dataset: Dataset) -> Split:
        return dataset.splits["train"].subset(dataset.fractions[params.fraction])

    def plan_training(
        self,
        plan: Plan,
        params: BenchXParameters,
        dataset: Dataset,
        standard: Callable[[int], recipes.Recipe],
        *takes: str,
    ) -> None:
        """Add the head's recipe to the plan. `standard` gives it for a number of cases."""
        cases = len(self.training_cases(params, dataset))
        set_recipe(plan, standard(cases), params, dataset, cases, takes)
        plan.notes += (f"Training cases: {cases:,}.",)

    def resolve(self, model: str, params: Any, dataset: Dataset) -> str:
        return short_name(model)

    def configure(self, params: BenchXParameters, dataset: Dataset) -> Plan:
        choice = self._choose(params)
        usual_side = recipes.SMALL_SIDE if choice.kind == "small" else self._usual_side(params)
        side = params.size or usual_side
        settings = {"encoder": choice.name, "identity": choice.identity, "side": side, "control": params.shuffle_images}
        plan = Plan(settings, choice.name, framework=params.backend, overrides=limit_override(params, dataset))
        if side != usual_side:
            plan.overrides["size"] = side
        if choice.name == SMALL:
            _plan_pretraining(plan, params, dataset)
        used = self.plan_head(plan, params, dataset, choice)
        plan.model = f"{choice.name}{settings.get('text_name', '')}, {settings['setting']}"
        if params.recipe == "paper":
            plan.overrides |= _departures(params, dataset, choice, settings)
        if params.shuffle_images:
            plan.overrides["shuffle_images"] = True
        applies = {"size": choice.kind != "stored", "pretrain_steps": choice.name == SMALL, "mapping": choice.source}
        applies |= dict.fromkeys(("epochs", "lr", "batch_size", "fraction"), "training" in settings)
        plan.notes += unused(params, "This run", [name for name in _OPTIONAL if not applies.get(name, name in used)])
        return plan

    def configure_checkpoint(self, params: BenchXParameters, dataset: Dataset, metadata: CheckpointMetadata) -> Plan:
        plan = super().configure_checkpoint(params, dataset, metadata)
        if resolve_encoder.is_stored(params.model):
            plan.network = metadata.model
            plan.settings["embeddings"] = files.checksum(Path(params.model).expanduser())
        elif params.model != "auto" and ((choice := self._choose(params)).source or choice.pretrained):
            # A pretrained model may have moved or been renamed since.
            plan.network = metadata.model if choice.identity == metadata.head["identity"] else choice.name
        # Checkpoints keep the setting only as the end of their variant, which may begin with a text encoder's name.
        setting = f"{metadata.variant.partition(', ')[2]} of {metadata.trained_on}, from a checkpoint"
        plan.settings |= {"encoder": metadata.model, "control": params.shuffle_images, "setting": setting}
        plan.recipe = "shuffled images" if params.shuffle_images else ""
        plan.comparable = metadata.head["comparable"]
        if metadata.vision and metadata.vision.views > dataset.shape[-1]:
            plan.notes += ("The checkpoint takes two views, and these cases have one, so that is shown twice.",)
        return plan

    def adapt(self, params: BenchXParameters, dataset: Dataset, metadata: CheckpointMetadata | None) -> Dataset:
        if metadata is None:
            return dataset
        if metadata.vision is None:
            raise MedbenchError("The checkpoint is not one of benchx. Use it in the benchmark that trained it.")
        task = "retrieval" if "text" in metadata.head else metadata.head["task"]
        if task != self.checkpoint_task:
            raise MedbenchError(f'The checkpoint is for {task}. Set task="{task}".')
        if (stored := metadata.vision.kind == "stored") != resolve_encoder.is_stored(params.model):
            remedy = "Give this dataset's as model" if stored else "Leave model unset"
            raise MedbenchError(
                f"The checkpoint was {'' if stored else 'not '}trained on precomputed embeddings. {remedy}."
            )
        _check_control(params)
        return self.in_terms_of(params, dataset, metadata)

    def in_terms_of(self, params: BenchXParameters, dataset: Dataset, metadata: CheckpointMetadata) -> Dataset:
        return dataset if dataset.target.text else in_terms_of(metadata.model_copy(update={"vision": None}), dataset)

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        params, dataset, plan = context.params, context.dataset, context.plan
        encoder = open_encoder(context, self._choose(params), self.output, self.normalisation)
        seen = []  # the splits that shape the model
        if "training" in plan.settings:
            train = self.training_cases(params, dataset)
            seen = [train, val] if self.selects else [train]
        if plan.network == SMALL and not dataset.synthetic and (pairs := own_pairs(dataset)):
            seen.append(pairs)
        head = self.train_head(encoder, train, val, context)
        if (finetuned := head.finetuned) is not None:
            encoder = replace(encoder, weights=lambda: finetuned, cache=None)
        metadata = context.describe(
            Preprocessing(space=(encoder.vision.side,) * 2, channels=3),
            vision=encoder.vision,
            head=head.details
            | {"task": params.task, "identity": plan.settings["identity"], "comparable": plan.comparable},
        )
        if not seen:
            metadata = metadata.model_copy(update={"seen_images": ""})
        weights = joined(encoder=encoder.weights(), head=head.weights, scale=head.scale) | {SEEN: seen_in(*seen)}
        return Checkpoint(weights, metadata, encoder)

    def load(self, checkpoint: Checkpoint, context: Context) -> Callable[[Split], Predicted]:
        weights, vision = part(checkpoint.weights, "encoder"), metadata_of(checkpoint).vision
        assert vision is not None
        # The encoder that `fit` opened has its cache of features.
        encoder = checkpoint.model or Encoder(context.backend, vision, context.params.model, lambda: weights)
        context.record["parameters"] = parameter_count(weights) + parameter_count(part(checkpoint.weights, "head"))
        predict_split = self.head_predictor(encoder, checkpoint, context)

        def predict(split: Split) -> Predicted:
            cases, reused = predict_split(split), encoder.cache
            context.record["features"] = {
                "computed": encoder.extractor.computed,
                "reused": reused.reused if reused else 0,
            }
            return cases

        return predict

    def module(self, checkpoint: Checkpoint, context: Context) -> Network:
        """Return the image encoder."""
        return trained_network(context.backend, metadata_of(checkpoint), context.params.model, checkpoint.weights)

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        return checkpoint.model(split)

    def _usual_side(self, params: BenchXParameters) -> int:
        return self.paper_side if params.recipe == "paper" else recipes.SIDE

    def _choose(self, params: BenchXParameters) -> Choice:
        _check_control(params)
        return resolve_encoder.choose(params, params.size or self._usual_side(params))


def _check_control(params: BenchXParameters) -> None:
    if params.shuffle_images and resolve_encoder.is_stored(params.model):
        raise MedbenchError("Precomputed embeddings are found by id, so no image can be shuffled. Shuffle their rows.")


def _plan_pretraining(plan: Plan, params: BenchXParameters, dataset: Dataset) -> None:
    pairs = None if dataset.synthetic else own_pairs(dataset)
    if dataset.synthetic:
        corpus = "images and reports of other patients of the phantom"
    elif pairs:
        corpus = "all the training images with their reports"
    else:
        corpus = (
            "the phantom, as these data have no training reports. It has seen no real X-ray; name a better one as model"
        )
    plan.notes += (f"The small encoder is pretrained on {corpus}.",)
    if params.pretrain_steps:
        plan.overrides["pretrain_steps"] = params.pretrain_steps


def _departures(params: BenchXParameters, dataset: Dataset, choice: Choice, settings: dict[str, Any]) -> dict[str, Any]:
    """Return what the run has and the published protocol does not."""
    departs = {
        "settings": ("ours", not scoring.is_published(dataset.name, choice.published_as, params.task)),
        "alignment": ("learnt", settings.get("align")),
        "fraction": (params.fraction, params.fraction != 100 and "training" in settings and "tunings" not in settings),
        "transfer": (params.transfer, params.transfer not in (None, "finetune")),
    }
    return {name: value for name, (value, applies) in departs.items() if applies}


def drawable(train: Split, context: Context) -> Split:
    """Return no more training cases than the steps can draw, so that none is encoded in vain."""
    recipe = context.training.recipe
    return _at_most(train, recipe.most_steps * recipe.batch_size) if recipe.most_steps else train


def for_selection(val: Split, context: Context) -> Split:
    return _at_most(val, recipes.MOST_FOR_SELECTION) if context.params.recipe == "fast" else val


def training_features(
    encoder: Encoder, train: Split, jitter: Jitter, context: Context
) -> tuple[Callable[[np.ndarray, np.random.Generator], np.ndarray], Weights]:
    """Return the features and their scale. A fast run's are cached and standardised, and others' of jittered images."""
    fast = context.params.recipe == "fast"
    if not fast and encoder.vision.kind != "stored":
        return lambda rows, rng: encoder.extractor.encode(train.images[rows], jitter, rng), {}
    features = encoder.rows(train)
    scale = scale_of(features, len(train)) if fast else {}
    return lambda rows, rng: scaled(features, scale)(rows), scale


def scale_of(features: Rows, cases: int) -> Weights:
    """Return each feature's mean and spread. Encoders differ so much in these that no one rate would suit them all."""
    first = features(np.arange(1))
    sample = features(sample_rows(cases, _VECTORS_FOR_STATISTICS * first.shape[-1] // first.size + 2))
    vectors = sample.reshape(-1, first.shape[-1])
    spread = vectors.std(axis=0)
    # A unit that hardly ever fires in training must not swamp the others when it does.
    floor = max(0.1 * float(np.median(spread)), _SPREAD_FLOOR * float(spread.max()), 1e-7)
    return {"mean": vectors.mean(axis=0), "spread": np.maximum(spread, np.float32(floor))}


def scaled(features: Rows, scale: Weights) -> Rows:
    return (lambda rows: (features(rows) - scale["mean"]) / scale["spread"]) if scale else features


def applied(predictor: Callable[[np.ndarray], np.ndarray], features: Rows, cases: int) -> np.ndarray:
    """Return a small network's outputs for every row."""
    size = min(cases, _VECTORS_PER_BATCH)
    return np.concatenate(list(in_batches(lambda rows: predictor(features(rows)), cases, size, "predicting")))


def loaded(backend: Backend, network: Network, checkpoint: Checkpoint) -> Network:
    """Return the network, placed and with the weights of the checkpoint's head."""
    backend.load(backend.place(network, built_in=True), part(checkpoint.weights, "head"))
    return network


def _at_most(cases: Split, count: int) -> Split:
    if len(cases) <= count:
        return cases
    labels = np.zeros((len(cases), 0)) if cases.labels is None else cases.labels
    multi_hot = cases.multi_hot(int(labels.max(initial=0)) + 1)
    return cases.subset(np.sort(stratified_order(multi_hot)[:count]))
