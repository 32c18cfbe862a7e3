"""The paper's settings and ours, for each task. docs/benchx.md says how ours were chosen."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from medbench.benchmarks.benchx import report_generation
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.benchx.upernet import Widths
from medbench.training.recipe import Recipe

SIDE, SMALL_SIDE, PAPER_SEGMENTATION_SIDE = 224, 64, 512
PAPER_MODEL = "convirt"
MOST_FOR_SELECTION = 256  # validation cases on which a fast run selects masks or reports; all are scored afterwards

_FAST = Recipe(1, 3e-3, 32, "cosine", weight_decay=0.05, keep_partial_batch=False, validations=10)
_PROBE_STEPS, _FINETUNING_STEPS, _FINETUNING_EPOCHS = 300, 300, 8
_SEGMENTATION_STEPS, _PAIRING_STEPS, _PAIRING_EPOCHS = 300, 400, 40
_PAPER_CLASSIFICATION = Recipe(200, 1e-4, 64, "cosine", validations=40, first_validation=10, patience=10, clip=1.0)
_PAPER_SEGMENTATION = Recipe(10, 1e-3, 8, "linear", weight_decay=0.05, epoch_steps=2000, warm_up_steps=1500)
_PATIENT_REPORTERS = ("convirt", "gloria")


@dataclass(frozen=True)
class Tuning:
    """What a search varies."""

    lr: float
    layer_norm: bool = False
    truncated_normal: bool = False
    encoder_rate: float = 1.0


def transfer_of(params: BenchXParameters) -> str:
    return params.transfer or ("finetune" if params.recipe == "paper" else "linear")


def published_settings(dataset: str, model: str) -> dict[str, Any] | None:
    table = pd.read_csv(Path(__file__).with_name("settings.csv"))
    return next(iter(table[(table["dataset"] == dataset) & (table["model"] == model)].to_dict("records")), None)


def classification(params: BenchXParameters, dataset: str, model: str, cases: int) -> tuple[Recipe, Tuning]:
    if params.recipe == "paper":
        if (row := published_settings(dataset, model)) is None:
            return replace(_PAPER_CLASSIFICATION, warm_up_steps=50, decay_steps=3000), Tuning(_PAPER_CLASSIFICATION.lr)
        recipe = replace(
            _PAPER_CLASSIFICATION,
            lr=row["lr"],
            batch_size=row["batch_size"],
            optimizer="sgd" if row["optimizer"] == "sgd" else "adamw",
            warm_up_steps=row["warmup_steps"],
            decay_steps=row["cosine_steps"],
        )
        options = bool(row["layer_norm"]), bool(row["trunc_normal_init"]), row["encoder_lr_multiplier"]
        return recipe, Tuning(recipe.lr, *options)
    if transfer_of(params) == "linear":
        return _FAST.lasting(_PROBE_STEPS, cases), Tuning(_FAST.lr, truncated_normal=True)
    recipe = replace(_FAST, lr=3e-4, batch_size=16, validations=4, clip=1.0)
    return _bounded(recipe, _FINETUNING_STEPS, _FINETUNING_EPOCHS, cases), Tuning(recipe.lr)


def searched(usual: Tuning, transfer: str) -> list[Tuning]:
    """The recipe's own settings come first, and so win a tie."""
    if transfer == "linear":
        heads = [usual, replace(usual, layer_norm=not usual.layer_norm)]
        return [replace(head, lr=usual.lr * factor) for head in heads for factor in (1, 0.1, 10)]
    heads = [usual, Tuning(usual.lr), Tuning(usual.lr, True, True, 0.1)]
    return [replace(head, lr=usual.lr * factor) for head in heads for factor in (1, 10)]


def segmentation(params: BenchXParameters, dataset: str, cases: int) -> Recipe:
    if params.recipe == "paper":
        return replace(_PAPER_SEGMENTATION, lr=1e-4) if dataset == "rsna" else _PAPER_SEGMENTATION
    return replace(_FAST, lr=1e-2, batch_size=8, validations=5).lasting(_SEGMENTATION_STEPS, cases)


def upernet_widths(recipe: str, *, vit: bool) -> Widths:
    return Widths(768 if vit else 512, 256, 0.1) if recipe == "paper" else Widths(32, 16, 0.0)


def report(params: BenchXParameters, model: str, cases: int) -> Recipe:
    recipe = report_generation.recipe_for(params.recipe, cases)
    return replace(recipe, patience=50) if params.recipe == "paper" and model in _PATIENT_REPORTERS else recipe


def pairing(cases: int, steps: int | None = None) -> Recipe:
    """Return the recipe for pretraining the small encoder, and for aligning any other with reports."""
    recipe = replace(_FAST, batch_size=48, validations=1)
    return recipe.lasting(steps, cases) if steps else _bounded(recipe, _PAIRING_STEPS, _PAIRING_EPOCHS, cases)


def _bounded(recipe: Recipe, steps: int, epochs: int, cases: int) -> Recipe:
    return recipe.lasting(min(steps, epochs * recipe.steps_per_epoch(cases)), cases)
