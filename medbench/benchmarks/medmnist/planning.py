"""Resolving a run's model and recipe, and saying how it departs from them."""

from dataclasses import asdict, replace
from typing import Any

from medbench import backends, files
from medbench.benchmarks.base import Plan
from medbench.benchmarks.medmnist.parameters import MedMNISTParameters
from medbench.benchmarks.medmnist.recipes import DEFAULT_MODELS, RECIPES, SHAPE_SETS
from medbench.data.cases import Dataset
from medbench.errors import MedbenchError, unknown
from medbench.models import catalog, custom
from medbench.training import baseline
from medbench.training.checkpoint import find_checkpoint, in_terms_of, read_card

_RECIPE_PARAMETERS = ("epochs", "lr", "batch_size")
_TRAINING_PARAMETERS = ("recipe", *_RECIPE_PARAMETERS, "shape_transform")


def plan(params: MedMNISTParameters, dataset: Dataset) -> Plan:
    if params.checkpoint is not None:
        return _from_checkpoint(params, dataset, params.checkpoint)
    _check_trainable(dataset)
    dims = len(dataset.shape) - 1
    model = _model_name(params.model, params.recipe, dims)
    if model == baseline.NAME:
        return _assemble(params, dataset, model, "baseline", {}, notes=_unused(params, "The logistic baseline"))

    standard = RECIPES[params.recipe][dims]
    given = {name: getattr(params, name) for name in _RECIPE_PARAMETERS}
    overrides: dict[str, Any] = {
        name: value for name, value in given.items() if value not in (None, getattr(standard, name))
    }
    recipe = replace(standard, **overrides)
    if params.shape_transform and not (params.recipe == "paper" and dataset.name in SHAPE_SETS):
        overrides["shape_transform"] = True
    if dataset.reduced:
        overrides["limit"] = params.limit
    if params.recipe == "paper":
        if model not in catalog.RESNETS:
            overrides["model"] = custom.short_name(model) if custom.is_custom(model) else model
        if set(dataset.shape[:-1]) != {28}:
            overrides["size"] = dataset.shape[0]
    changes = ", ".join(f"{name}={value}" for name, value in overrides.items())
    label = f"modified {params.recipe} ({changes})" if overrides else params.recipe
    settings = {"recipe": params.recipe, "training": asdict(recipe), "shape_transform": params.shape_transform}
    planned = _assemble(params, dataset, model, label, settings, reduced=recipe.epochs < standard.epochs)
    return replace(planned, overrides=overrides)


def _from_checkpoint(params: MedMNISTParameters, dataset: Dataset, checkpoint: str) -> Plan:
    path = find_checkpoint(checkpoint)
    card = read_card(path)
    dims = len(card.preprocessing.space)
    if custom.is_custom(card.model) and not custom.is_custom(params.model):
        raise MedbenchError(
            f"The checkpoint holds the weights of your own network, {card.model}, and a checkpoint never chooses code "
            'to run. Name the factory too: model="file.py:factory".'
        )
    model = _model_name(card.model if params.model == "auto" else params.model, params.recipe, dims)
    if model != card.model and not custom.is_custom(model):
        raise MedbenchError(f"The checkpoint holds a {card.model}, not a {model}. Leave model unset.")
    notes = in_terms_of(card, replace(dataset, notes=())).notes + _unused(params, "A checkpoint")
    label = f"checkpoint ({card.recipe}, trained on {card.trained_on})"
    settings = {"checkpoint": files.checksum(path)}
    planned = _assemble(params, dataset, model, label, settings, reduced=card.reduced, notes=notes)
    comparable = planned.comparable and card.trained_on == dataset.name and not card.synthetic
    return replace(planned, synthetic=planned.synthetic or card.synthetic, comparable=comparable)


def _assemble(
    params: MedMNISTParameters,
    dataset: Dataset,
    model: str,
    label: str,
    settings: dict[str, Any],
    *,
    reduced: bool = False,
    notes: tuple[str, ...] = (),
) -> Plan:
    if model == baseline.NAME:
        if params.device != "cpu":
            raise MedbenchError(
                f'The logistic baseline runs on the CPU only, not on {params.device}. Use device="cpu".'
            )
        framework, version = "sklearn", baseline.version()
    else:
        framework, version = params.backend, backends.framework_version(params.backend)
    if custom.is_custom(model):
        model, settings = custom.short_name(model), settings | {"source": custom.source_checksums(model)}
    reduced = reduced or dataset.reduced
    comparable = dataset.origin == "official" and not reduced
    return Plan(model, framework, version, label, settings, {}, dataset.synthetic, reduced, comparable, notes)


def _model_name(model: str, recipe: str, dims: int) -> str:
    if custom.is_custom(model):
        return model
    if model.endswith(".py"):
        raise MedbenchError(f'Name the function that builds the network too: model="{model}:factory".')
    name = DEFAULT_MODELS[recipe][dims] if model.lower() == "auto" else model.lower()
    if dims == 3 and f"{name}-acs" in catalog.RESNETS:
        name = f"{name}-acs"
    if name not in (baseline.NAME, *catalog.NETWORKS):
        raise unknown("model", model, ["auto", baseline.NAME, *catalog.NETWORKS])
    if name != baseline.NAME:
        catalog.check_fits(name, dims)
    return name


def _check_trainable(dataset: Dataset) -> None:
    for name in ("train", "val"):
        if name not in dataset.splits or dataset.splits[name].labels is None:
            raise MedbenchError(
                f"{dataset.name} has no labelled {name} split. Add one, or set checkpoint to predict without training."
            )
    if (dataset.balance()["train"] > 0).sum() < (1 if dataset.task == "multilabel" else 2):
        raise MedbenchError(f"The training cases of {dataset.name} all have one label. Add cases of another class.")


def _unused(params: MedMNISTParameters, subject: str) -> tuple[str, ...]:
    changed = [name for name in _TRAINING_PARAMETERS if name in params.model_dump(exclude_defaults=True)]
    return (f"{subject} makes no use of: {', '.join(changed)}.",) if changed else ()
