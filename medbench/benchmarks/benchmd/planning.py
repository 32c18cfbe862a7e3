"""Resolving a run's encoder, pretraining, label budget and recipe."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from medbench.benchmarks.benchmd import recipes
from medbench.benchmarks.benchmd.budgets import budget_rows
from medbench.benchmarks.benchmd.imagenet import PretrainedViT
from medbench.benchmarks.benchmd.objectives import OBJECTIVES
from medbench.benchmarks.benchmd.parameters import BUDGETS, BenchMDParameters
from medbench.core.benchmark import Plan
from medbench.data.cases import Dataset
from medbench.errors import MedbenchError, listing, unknown
from medbench.methods import planning
from medbench.models import custom
from medbench.models.encoder import DESIGNS
from medbench.training.checkpoint import find_card
from medbench.training.encoding import Encoding

_SHIFT_SHARE = 12  # a fast run moves training images by up to this fraction of a side


def plan(params: BenchMDParameters, study: Dataset) -> Plan:
    if params.checkpoint is not None:
        planned = planning.from_checkpoint(
            params, study, params.checkpoint, _resolved, fit=lambda card, dataset: dataset
        )
        return replace(planned, model=planned.model + find_card(params.checkpoint).variant)
    planning.check_trainable(study)
    model, rows = model_of(params), budget_of(params, study)
    standard = recipes.transfer_recipe(params, study.modality, len(rows), len(study.classes))
    recipe, overrides = planning.overridden(standard, params, study)
    reduced = recipe.epochs < standard.epochs
    recipe = planning.with_steps(recipe, overrides, len(rows))
    encoding = _encoding(params, study, model)
    settings: dict[str, Any] = {"encoding": encoding.model_dump(mode="json"), "training": asdict(recipe)}
    settings |= {name: getattr(params, name) for name in ("pretrain", "transfer", "labels")}
    if params.pretrain in OBJECTIVES:
        usual, chosen = (
            recipes.pretraining_recipe(params, study.modality, len(study.splits["train"]), steps)
            for steps in (None, params.pretrain_steps)
        )
        settings["pretraining"] = asdict(chosen)
        overrides |= {"pretrain_steps": params.pretrain_steps} if chosen != usual else {}
        reduced = reduced or (chosen.most_steps or 0) < (usual.most_steps or 0)
    elif params.pretrain == "imagenet":
        settings["weights"] = PretrainedViT(params.weights).source.checksum
        overrides |= (
            {"weights": params.weights.rpartition("/")[2]}
            if params.weights not in (None, recipes.IMAGENET_WEIGHTS)
            else {}
        )
    if study.form.space != recipes.form_for(study.modality, params.model_copy(update={"size": None})).space:
        overrides["size"] = params.size
    if model != model_of(params.model_copy(update={"model": "auto"})) and params.recipe == "paper":
        overrides["model"] = custom.short_name(model)
    if params.recipe == "paper" and params.labels not in (("full",) if params.transfer == "linear" else BUDGETS):
        overrides["labels"] = params.labels
    label = planning.recipe_label(params.recipe, overrides)
    planned = planning.assemble(
        params, study, model, label, settings, reduced=reduced, notes=_notes(params, study, rows)
    )
    return replace(planned, model=planned.model + variant_of(params), overrides=overrides)


def variant_of(params: BenchMDParameters) -> str:
    return f", {params.pretrain}, {params.transfer}-{params.labels}"


def model_of(params: BenchMDParameters) -> str:
    if params.pretrain == "imagenet":
        if params.model.lower() not in ("auto", "vit"):
            raise MedbenchError(
                f'pretrain="imagenet" brings its own ViT, in place of {params.model}. Leave model unset.'
            )
        return "vit"
    if params.weights is not None:
        raise MedbenchError('weights names a ViT for pretrain="imagenet". Set that too, or leave weights unset.')
    return recipes.MODELS[params.recipe] if params.model == "auto" else _resolved(params.model)


def budget_of(params: BenchMDParameters, study: Dataset) -> np.ndarray:
    flags = study.splits["train"].flags(len(study.classes))
    return budget_rows(flags, params.per_class, multilabel=study.task == "multilabel", seed=params.seed)


def _resolved(model: str) -> str:
    if not custom.names_factory(model) and model.lower() not in DESIGNS:
        raise unknown("model", model, DESIGNS)
    return model if custom.is_custom(model) else model.lower()


def _encoding(params: BenchMDParameters, study: Dataset, model: str) -> Encoding:
    geometry, form, fast = recipes.GEOMETRY[params.recipe][study.modality], study.form, params.recipe == "fast"
    design, patch = DESIGNS.get(model, DESIGNS[recipes.MODELS[params.recipe]]), geometry.patch
    if params.pretrain == "imagenet":
        vit = PretrainedViT(params.weights)
        design, side = vit.design, vit.trunk.patch
        patch = (side, side)
        if form.space[0] % side:
            raise MedbenchError(f"This ViT's patches are {side} pixels wide. Set size to a multiple of that.")
    return Encoding(
        modality=study.modality,
        design=design,
        patch=patch,
        **asdict(form),
        window=geometry.window,
        standardise=fast and params.pretrain != "imagenet",
        shift=form.space[0] // _SHIFT_SHARE if fast and not form.rate_hz else 0,
        softmax=fast,
    )


def _notes(params: BenchMDParameters, study: Dataset, rows: np.ndarray) -> tuple[str, ...]:
    counts = dict(
        zip(study.classes, study.splits["train"].flags(len(study.classes))[rows].sum(axis=0).tolist(), strict=True)
    )
    drawn = ", ".join(f"{name} {count}" for name, count in counts.items())
    notes = [f"Labelled for training: {len(rows)} examples. Positives: {drawn}."]
    if unseen := [name for name, count in counts.items() if not count]:
        notes.append(
            f"No training example has {listing(unseen)}, so an AUC for that is chance. It still counts in the means."
        )
    idle = {"pretrain_steps": params.pretrain not in OBJECTIVES, "size": bool(study.form.rate_hz)}
    notes += planning.unused(params, "This run", (name for name, applies in idle.items() if applies))
    return (*notes, "The epoch is selected on val, so its scores are a little optimistic. The targets' are not.")
