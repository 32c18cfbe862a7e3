"""The steps of planning that benchmarks share: overrides, users' networks and checkpoints."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from medbench import backends, files
from medbench.core.benchmark import Plan
from medbench.core.parameters import Parameters
from medbench.data.cases import REGION_TASKS, Dataset
from medbench.errors import MedbenchError, unknown
from medbench.methods import logistic
from medbench.methods.networks import factory_digest, outputs_for
from medbench.models import catalog, custom
from medbench.models.factory_weights import weights_digest
from medbench.training.checkpoint import CheckpointMetadata, find_card, find_checkpoint, in_terms_of, read_card
from medbench.training.encoding import Encoding
from medbench.training.recipe import Recipe
from medbench.user_code import source_checksums

_RECIPE_PARAMETERS = ("epochs", "lr", "batch_size")
_TRAINING_PARAMETERS = ("recipe", *_RECIPE_PARAMETERS, "shape_transform", "pretrain", "transfer", "labels")


def model_name(model: str, default: str, dims: int, choices: tuple[str, ...]) -> str:
    """Checked, and with "auto" resolved. A plain ResNet stands for its ACS form on volumes."""
    if custom.names_factory(model):
        return model
    name = default if model.lower() == "auto" else model.lower()
    if dims == 3 and f"{name}-acs" in catalog.RESNETS:
        name = f"{name}-acs"
    if name not in choices:
        raise unknown("model", model, ["auto", *choices])
    if name != logistic.NAME:
        catalog.check_fits(name, dims)
    return name


def overridden(standard: Recipe, params: Parameters, dataset: Dataset) -> tuple[Recipe, dict[str, Any]]:
    given = {name: getattr(params, name) for name in _RECIPE_PARAMETERS}
    overrides = {name: value for name, value in given.items() if value not in (None, getattr(standard, name))}
    return replace(standard, **overrides), overrides | ({"limit": params.limit} if dataset.reduced else {})


def with_steps(recipe: Recipe, overrides: dict[str, Any], cases: int) -> Recipe:
    """A recipe that lasts a number of steps keeps to that under another batch size, but not under given epochs."""
    if "epochs" in overrides:
        return replace(recipe, most_steps=None)
    return recipe.lasting(recipe.most_steps, cases) if recipe.most_steps else recipe


def recipe_label(recipe: str, overrides: dict[str, Any]) -> str:
    changes = ", ".join(f"{name}={value}" for name, value in overrides.items())
    return f"modified {recipe} ({changes})" if overrides else recipe


def from_checkpoint(
    params: Parameters,
    dataset: Dataset,
    checkpoint: str,
    resolve: Callable[[str], str],
    fit: Callable[[CheckpointMetadata, Dataset], Dataset] = in_terms_of,
) -> Plan:
    """`resolve` checks a model's name and spells it out, and `fit` checks that the dataset suits the checkpoint."""
    path = find_checkpoint(checkpoint)
    card = read_card(path)
    notes = fit(card, replace(dataset, notes=())).notes + unused(params, "A checkpoint")
    if custom.is_custom(card.model) and not custom.is_custom(params.model):
        raise MedbenchError(
            f"The checkpoint holds the weights of your own network, {card.model}, and a checkpoint never chooses code "
            'to run. Name the factory too: model="file.py:factory".'
        )
    model = resolve(card.model if params.model == "auto" else params.model)
    if model != card.model and not custom.is_custom(model):
        raise MedbenchError(f"The checkpoint holds a {card.model}, not a {model}. Leave model unset.")
    label = f"checkpoint ({card.recipe}, trained on {card.trained_on})"
    settings = {"checkpoint": files.checksum(path), "classes": dataset.checkpoint_classes, "splits": dataset.scored}
    planned = assemble(params, dataset, model, label, settings, reduced=card.reduced, notes=notes)
    comparable = planned.comparable and card.trained_on == dataset.name and not card.synthetic
    return replace(planned, synthetic=planned.synthetic or card.synthetic, comparable=comparable)


def assemble(
    params: Parameters,
    dataset: Dataset,
    model: str,
    label: str,
    settings: dict[str, Any],
    *,
    reduced: bool = False,
    notes: tuple[str, ...] = (),
    input_shape: Callable[[], tuple[int, ...]] | None = None,
) -> Plan:
    """`input_shape` gives the (channels, *space) for a user's factory, where that is not the images' own."""
    if model == logistic.NAME:
        if params.device != "cpu":
            raise MedbenchError(
                f'The logistic baseline runs on the CPU only, not on {params.device}. Use device="cpu".'
            )
        framework, version = "sklearn", logistic.version()
    else:
        framework, version = params.backend, backends.framework_version(params.backend)
    if custom.is_custom(model):
        source = source_checksums(model)
        if params.checkpoint is not None:
            weights = factory_digest(framework, model, find_card(params.checkpoint))
        elif "encoding" in settings:
            weights = factory_digest(framework, model, Encoding(**settings["encoding"]))
        else:
            shape = input_shape() if input_shape else (dataset.shape[-1], *dataset.shape[:-1])
            weights = weights_digest(framework, model, shape, outputs_for(dataset.task, len(dataset.classes)))
        model, settings = custom.short_name(model), settings | {"source": [*source, weights]}
    reduced = reduced or dataset.reduced
    comparable = dataset.origin == "official" and not reduced and not dataset.partial and not dataset.leak
    return Plan(model, framework, version, label, settings, {}, dataset.synthetic, reduced, comparable, notes)


def check_trainable(dataset: Dataset) -> None:
    for name in ("train", "val"):
        if name not in dataset.splits or dataset.splits[name].labels is None:
            raise MedbenchError(
                f"{dataset.name} has no labelled {name} split. Add one, or set checkpoint to predict without training."
            )
    counts = dataset.balance()["train"]
    if dataset.task in REGION_TASKS and not counts.any():
        raise MedbenchError(
            f"No training case of {dataset.name} has anything to find. Check its masks, boxes or labels."
        )
    several = dataset.task in ("multilabel", *REGION_TASKS)
    if (counts > 0).sum() < (1 if several else 2) or (
        dataset.task == "localization" and counts.max() == len(dataset.splits["train"])
    ):
        raise MedbenchError(f"The training cases of {dataset.name} all have one label. Add cases of another class.")


def unused(params: Parameters, subject: str, names: Iterable[str] = _TRAINING_PARAMETERS) -> tuple[str, ...]:
    """A note on those of `names` that were set, if any were."""
    changed = [name for name in names if name in params.model_dump(exclude_defaults=True)]
    return (f"{subject} makes no use of: {', '.join(changed)}.",) if changed else ()
