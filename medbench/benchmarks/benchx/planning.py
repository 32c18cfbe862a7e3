"""Resolving a run's encoder, training cases and recipe, and saying how it departs from them."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench.benchmarks.benchx import from_checkpoint, recipes, resolve_encoder, scoring
from medbench.benchmarks.benchx.parameters import SMALL, BenchXParameters
from medbench.benchmarks.benchx.prompts import prompts_for
from medbench.benchmarks.benchx.resolve_encoder import Choice
from medbench.core.benchmark import Plan
from medbench.data.cases import Dataset, Split
from medbench.errors import MedbenchError, listing
from medbench.methods import planning
from medbench.training.recipe import Recipe

_TUNED = tuple(field.name for field in fields(recipes.Tuning))
_HEADS = {"segmentation": "UPerNet", "report": "R2Gen"}


def plan(params: BenchXParameters, dataset: Dataset) -> Plan:
    if params.task != "classification" and params.transfer is not None:
        raise MedbenchError(f'Only classification takes transfer; task="{params.task}" freezes the encoder. Unset it.')
    if params.shuffle_images and resolve_encoder.is_stored(params.model):
        raise MedbenchError("Precomputed embeddings are found by id, so no image can be shuffled. Shuffle their rows.")
    labelled = any(split.labels is not None for split in dataset.splits.values())
    if params.transfer == "zero_shot" and labelled and dataset.task != "multilabel" and len(dataset.classes) < 2:
        raise MedbenchError(f"The cases of {dataset.name} all have one label. Add cases of another class.")
    if params.checkpoint is not None:
        return from_checkpoint.plan(params, dataset, params.checkpoint)
    choice = resolve_encoder.choose(params)
    settings: dict[str, Any] = {"encoder": choice.name, "identity": choice.identity, "side": _side(params, choice)}
    overrides: dict[str, Any] = {"limit": params.limit} if dataset.reduced else {}
    reduced, notes = False, list[str]()
    if settings["side"] != _side(params.model_copy(update={"size": None}), choice):
        overrides["size"] = params.size
    if choice.name == SMALL:
        notes.append(f"The small encoder is pretrained on {_corpus_name(dataset)}.")
        if params.pretrain_steps:
            overrides["pretrain_steps"], reduced = params.pretrain_steps, _pretrains_less(params, dataset)
    if params.needs_text:
        settings |= {"prompts": prompts_for(params, dataset)} | _text_settings(params, dataset, choice)
        overrides |= {name: Path(given).name for name in ("prompts", "tokenizer") if (given := getattr(params, name))}
        notes += [f"Prompts: {listing((group[0] for group in settings['prompts']), 8)}"] * bool(settings["prompts"])
    if not params.needs_text or settings["align"]:
        standard = _standard_recipe(params, dataset, choice)
        recipe, changes = planning.overridden(standard, params, dataset)
        recipe = planning.with_steps(recipe, changes, len(training_cases(params, dataset)))
        settings["training"] = asdict(recipe)
        reduced = reduced or changes.get("epochs", standard.epochs) < standard.epochs
        overrides |= changes
        notes.append(f"Training cases: {len(training_cases(params, dataset)):,}.")
    if params.task == "classification" and not params.needs_text:
        settings["tunings"], changes = _tunings(params, dataset, choice)
        overrides |= changes
    settings |= {"setting": _setting(params, dataset, choice, settings), "control": params.shuffle_images}
    overrides |= _departures(params, dataset, choice, settings) if params.recipe == "paper" else {}
    overrides |= {"shuffle_images": True} if params.shuffle_images else {}
    label, notes = planning.recipe_label(params.recipe, overrides), notes + _idle(params, choice, settings)
    planned = planning.assemble(params, dataset, "encoder", label, settings, reduced=reduced, notes=tuple(notes))
    model = f"{choice.name}{settings.get('text_name', '')}, {settings['setting']}"
    return replace(planned, model=model, overrides=overrides, comparable=planned.comparable and dataset.official_splits)


def training_cases(params: BenchXParameters, dataset: Dataset) -> Split:
    cases = dataset.splits["train"].subset(dataset.fractions[params.fraction])
    return _reported(cases) if params.needs_text else cases


def own_pairs(dataset: Dataset) -> Split | None:
    """The training images with their reports, if there are any."""
    train = dataset.splits.get("train")
    return pairs if train is not None and len(pairs := _reported(train)) > 1 else None


def _reported(cases: Split) -> Split:
    return cases.subset(np.flatnonzero([] if cases.texts is None else cases.texts != ""))


def _side(params: BenchXParameters, choice: Choice) -> int:
    if choice.kind == "small":
        return params.size or recipes.SMALL_SIDE
    return resolve_encoder.usual_side(params)


def _corpus_name(dataset: Dataset) -> str:
    if dataset.synthetic:
        return "images and reports of other patients of the phantom"
    if own_pairs(dataset) is not None:
        return "all the training images with their reports"
    return "the phantom, as these data have no training reports. It has seen no real X-ray; name a better one as model"


def _pretrains_less(params: BenchXParameters, dataset: Dataset) -> bool:
    pairs = None if dataset.synthetic else own_pairs(dataset)
    usual = recipes.pairing(10**6 if pairs is None else len(pairs))
    return (params.pretrain_steps or 0) < (usual.most_steps or 0)


def _text_settings(params: BenchXParameters, dataset: Dataset, choice: Choice) -> dict[str, Any]:
    """Where the texts' features come from, and whether the two sides have yet to be aligned."""
    if params.text_model is not None:
        source = resolve_encoder.text_source(params.text_model)
        settings = {
            "text": resolve_encoder.text_identity(source, params.tokenizer),
            "text_name": f" + {source.name}",
            "align": True,
        }
    elif choice.kind == "stored":
        settings = {"align": "reports" not in resolve_encoder.Embeddings(params.model).arrays}
        if not settings["align"] and params.task != "retrieval":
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


def _standard_recipe(params: BenchXParameters, dataset: Dataset, choice: Choice) -> Recipe:
    if not params.needs_text and params.task != "report":
        planning.check_trainable(dataset)
    elif params.task == "report" and not {"train", "val"} <= set(dataset.splits):
        raise MedbenchError(f"{dataset.name} needs train and val splits. Add them, or set checkpoint.")
    cases = len(training_cases(params, dataset))
    if params.task == "segmentation" and min(cases, params.batch_size or 2) < 2:
        raise MedbenchError(
            "UPerNet normalises over the batch, so batch_size and the training cases must be 2 or more."
        )
    if params.needs_text:
        if cases < 2:
            raise MedbenchError(f"{params.fraction}% of the training cases hold under two reports. Raise fraction.")
        return recipes.pairing(cases)
    if params.task == "classification":
        return recipes.classification(params, dataset.name, choice.published_as, cases)[0]
    if params.task == "report":
        return recipes.report(params, choice.published_as, cases)
    return recipes.segmentation(params, dataset.name, cases)


def _departures(params: BenchXParameters, dataset: Dataset, choice: Choice, settings: dict[str, Any]) -> dict[str, Any]:
    """What the published protocol does not have."""
    departs = {
        "settings": ("ours", not scoring.is_published(dataset.name, choice.published_as, params.task)),
        "alignment": ("learnt", settings.get("align")),
        "fraction": (params.fraction, params.fraction != 100 and "training" in settings and "tunings" not in settings),
        "transfer": (params.transfer, params.transfer not in (None, "finetune")),
    }
    return {name: value for name, (value, applies) in departs.items() if applies}


def _tunings(params: BenchXParameters, dataset: Dataset, choice: Choice) -> tuple[list[Any], dict[str, Any]]:
    """The settings to try, in which those that the user gave are fixed; and how they depart from the recipe."""
    transfer, cases = recipes.transfer_of(params), len(training_cases(params, dataset))
    if transfer == "finetune" and choice.kind == "stored":
        raise MedbenchError('Precomputed embeddings cannot be finetuned. Use transfer="linear".')
    if transfer == "finetune" and choice.source and params.size == 32:
        raise MedbenchError("At size=32 a pretrained encoder's last map is one pixel, too few to finetune. Raise size.")
    usual = recipes.classification(params, dataset.name, choice.published_as, cases)[1]
    given = {name: value for name in _TUNED if (value := getattr(params, name)) is not None}
    given.pop("encoder_rate" if transfer == "linear" else "", None)
    search = params.recipe == "fast" if params.search is None else params.search
    tunings = dict.fromkeys(
        replace(each, **given) for each in (recipes.searched(usual, transfer) if search else [usual])
    )
    changes = {name: value for name, value in given.items() if search or value != getattr(usual, name)}
    changes |= {"search": search} if search != (params.recipe == "fast") else {}
    return [asdict(each) for each in tunings], changes


def _setting(params: BenchXParameters, dataset: Dataset, choice: Choice, settings: dict[str, Any]) -> str:
    if params.needs_text and settings["align"]:
        return f"aligned on {params.fraction}%"
    if params.needs_text:
        at_home = choice.name == SMALL and not dataset.synthetic and own_pairs(dataset) is not None
        return "aligned on 100%" if at_home else "zero-shot"
    return f"{_HEADS.get(params.task) or recipes.transfer_of(params)}, {params.fraction}%"


def _idle(params: BenchXParameters, choice: Choice, settings: dict[str, Any]) -> list[str]:
    used = {"size": choice.kind != "stored", "pretrain_steps": choice.name == SMALL, "mapping": bool(choice.source)}
    used |= dict.fromkeys(("epochs", "lr", "batch_size", "fraction"), "training" in settings)
    used |= dict.fromkeys(("layer_norm", "truncated_normal", "search"), "tunings" in settings)
    used["encoder_rate"] = "tunings" in settings and recipes.transfer_of(params) == "finetune"
    used |= dict.fromkeys(("text_model", "tokenizer", "prompts"), params.needs_text)
    return list(planning.unused(params, "This run", [name for name, applies in used.items() if not applies]))
