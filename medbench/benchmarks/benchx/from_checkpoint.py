"""Planning a run that predicts with an earlier run's checkpoint, on the same data or on others."""

from dataclasses import replace
from pathlib import Path

from medbench import files
from medbench.benchmarks.benchx import prompts, resolve_encoder
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.core.benchmark import Plan
from medbench.data.cases import TEXT_TASKS, Dataset
from medbench.errors import MedbenchError
from medbench.methods import planning
from medbench.training.checkpoint import CheckpointMetadata, find_checkpoint, in_terms_of, read_card

_IDLE = ("fraction", "layer_norm", "truncated_normal", "encoder_rate", "search", "size", "pretrain_steps")


def plan(params: BenchXParameters, dataset: Dataset, checkpoint: str) -> Plan:
    card = read_card(find_checkpoint(checkpoint))
    _check_suits(params, card)
    # The shared steps would call zero-shot transfer unused.
    plain = params.model_copy(update={"transfer": None}) if params.needs_text else params
    planned = planning.from_checkpoint(
        plain,
        dataset,
        checkpoint,
        lambda name: _same_model(params, card, name),
        lambda _, data: fitted(params, card, data),
    )
    settings = planned.settings | {"encoder": card.model, "control": params.shuffle_images}
    settings["setting"] = f"{card.variant.partition(', ')[2]} of {card.trained_on}, from a checkpoint"
    notes = [*planned.notes, *planning.unused(params, "A checkpoint", _IDLE)]
    changes = ["shuffled images"] * params.shuffle_images
    if resolve_encoder.is_stored(params.model):
        settings["embeddings"] = files.checksum(Path(params.model).expanduser())
    if params.needs_text and card.head["text"] != resolve_encoder.STORED:
        settings["prompts"] = prompts.prompts_for(params, fitted(params, card, dataset))
        settings["tokenizer"] = resolve_encoder.tokenizer_identity(params.tokenizer)
        changes += [
            f"{name}={Path(given).name}" for name in ("prompts", "tokenizer") if (given := getattr(params, name))
        ]
    if card.vision and card.vision.views > dataset.shape[-1]:
        notes.append("The checkpoint takes two views, and these cases have one, so that is shown twice.")
    comparable = planned.comparable and card.head["comparable"] and dataset.official_splits
    return replace(
        planned,
        model=planned.model + card.variant,
        recipe=", ".join([planned.recipe, *changes]),
        settings=settings,
        comparable=comparable,
        notes=tuple(notes),
    )


def fitted(params: BenchXParameters, card: CheckpointMetadata, dataset: Dataset) -> Dataset:
    """The dataset as a checkpoint's head sees it."""
    if params.transfer == "zero_shot":
        return prompts.with_classes(params, dataset, card)
    return dataset if dataset.task in TEXT_TASKS else in_terms_of(card.model_copy(update={"vision": None}), dataset)


def _check_suits(params: BenchXParameters, card: CheckpointMetadata) -> None:
    if card.vision is None:
        raise MedbenchError("The checkpoint is not one of benchx. Use it in the benchmark that trained it.")
    task = "retrieval" if "text" in card.head else card.head["task"]
    if task != ("retrieval" if params.needs_text else params.task):
        raise MedbenchError(f'The checkpoint is for {task}. Set task="{task}".')
    if (stored := card.vision.kind == "stored") != resolve_encoder.is_stored(params.model):
        remedy = "Give this dataset's as model" if stored else "Leave model unset"
        raise MedbenchError(
            f"The checkpoint was {'' if stored else 'not '}trained on precomputed embeddings. {remedy}."
        )
    if card.head.get("text") == resolve_encoder.STORED and params.task != "retrieval":
        raise MedbenchError(resolve_encoder.NO_PROMPTS)


def _same_model(params: BenchXParameters, card: CheckpointMetadata, name: str) -> str:
    """A pretrained model may have moved or been renamed since."""
    if resolve_encoder.is_stored(name):
        return card.model
    if params.model == "auto" or (choice := resolve_encoder.choose(params)).source is None:
        return name
    return card.model if choice.identity == card.head["identity"] else choice.name
