"""BenchMD's method: pretrain an encoder or reuse one, teach it a budget of labels, and score every target."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from medbench.benchmarks.benchmd import recipes, transfer
from medbench.benchmarks.benchmd.budgets import budget_rows
from medbench.benchmarks.benchmd.imagenet import PretrainedViT
from medbench.benchmarks.benchmd.objectives import OBJECTIVES
from medbench.benchmarks.benchmd.parameters import BUDGETS, BenchMDParameters
from medbench.benchmarks.benchmd.pretraining import pretrain_once
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.planning import check_trainable, set_recipe, unused
from medbench.core.user_method import UserMethod
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted
from medbench.errors import MedbenchError, listing, unknown
from medbench.methods.networks import NetworkMethod, add_encoder_factory, metadata_of
from medbench.methods.probe import Probe
from medbench.models import custom
from medbench.models.backbones import Backbone, Pretrained, find_backbone, names_backbone
from medbench.models.encoder import DESIGNS
from medbench.models.freezing import freeze
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.encoders import build_encoder, classifier, pretrained_encoder
from medbench.training.encoding import Encoding
from medbench.training.preprocessing import Preprocessing, sample_rows
from medbench.user_code import short_name

_SHIFT_SHARE = 12  # a fast run moves training images by up to this fraction of a side


class Transfer(NetworkMethod):
    training_parameters = (*Method.training_parameters, "pretrain", "transfer", "labels")

    def resolve(self, model: str, params: Any, dataset: Dataset) -> str:
        if custom.names_factory(model):
            return short_name(model)
        if model.lower() not in DESIGNS:
            raise unknown("model", model, DESIGNS)
        return model.lower()

    def configure(self, params: BenchMDParameters, dataset: Dataset) -> Plan:
        check_trainable(dataset)
        found, budget = _backbone(params, dataset), _budget(params, dataset)
        network = usual = found[0].name if found else _usual_network(params)
        if params.model != "auto" and params.pretraining != "imagenet":
            network = self.resolve(params.model, params, dataset)
        encoding = _encoding(params, dataset, network)
        plan = Plan(
            {"encoding": encoding.model_dump(mode="json")}
            | {"pretrain": params.pretraining, "transfer": params.transfer, "labels": params.labels},
            network,
            model=f"{network}, {'pretrained' if found else params.pretrain}, {params.transfer}-{params.labels}",
            framework=params.backend,
            notes=_notes(params, dataset, budget),
        )
        standard = recipes.transfer_recipe(params, dataset.modality, len(budget), len(dataset.classes))
        takes = ("loss", "balanced") if _probes(params) else ("loss", "augment", "balanced")
        set_recipe(plan, standard, params, dataset, len(budget), takes)
        if found:
            plan.settings["backbone"] = found[0].checksum
        else:
            _plan_pretraining(plan, params, dataset)
        add_encoder_factory(plan, params, encoding)
        if dataset.form.space != recipes.form_for(dataset.modality, params.model_copy(update={"size": None})).space:
            plan.overrides["size"] = params.size
        if params.recipe == "paper" and network != usual:
            plan.overrides["model"] = network
        if params.recipe == "paper" and params.labels not in (("full",) if params.transfer == "linear" else BUDGETS):
            plan.overrides["labels"] = params.labels
        return plan

    def adapt(self, params: Any, dataset: Dataset, metadata: CheckpointMetadata | None) -> Dataset:
        """Return the data were loaded in a checkpoint's terms already."""
        return dataset

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        backend, params, dataset = context.backend, context.params, context.dataset
        encoding = Encoding(**context.plan.settings["encoding"])
        channels, *space = encoding.shape
        backbone = None
        if found := _backbone(params, dataset):
            backend.seed(context.seed)
            backbone, encoder = pretrained_encoder(backend, *found, encoding.shape)
        else:
            encoder = build_encoder(backend, encoding, params.model, context.seed)
        preprocessing = Preprocessing(space=tuple(space), channels=channels)
        metadata = context.describe(preprocessing, encoding=encoding, backbone=backbone)
        if params.pretrain == "imagenet" and not found:
            backend.load(encoder.network, PretrainedViT(params.weights).weights(space[0]))
        elif params.pretraining in OBJECTIVES:
            context.record["pretraining"] = pretrain_once(context, encoder, encoding, train.images)
            # A reused pretraining drew no random numbers, and the run must end alike either way.
            backend.seed(context.seed)
        network, budget = classifier(backend, encoder, len(dataset.classes), context.seed), _budget(params, dataset)
        val, probe = _for_selection(val, recipes.MOST_VALIDATION_EXAMPLES[params.recipe]), None
        if _probes(params):
            probe = transfer.probe(context, network, metadata, budget, val)
        else:
            if params.transfer == "linear":
                freeze(backend, encoder.network)
            transfer.finetune(context, network, metadata, budget, val)
        context.record["budget"] = {"examples": len(budget), "positives": _positives(dataset, budget)}
        return Checkpoint(backend.weights(network), metadata, probe if backbone else None)

    def load(self, checkpoint: Checkpoint, context: Context) -> Any:
        return checkpoint.model or super().load(checkpoint, context)

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        dataset, name = context.dataset, context.split_name
        context.record["modality"] = dataset.modality
        if isinstance(checkpoint.model, Probe):
            cases = checkpoint.model.predict(split)
        else:
            cases = transfer.predict(checkpoint.model, metadata_of(checkpoint), split, f"predicting {name}")
        return transfer.merge_classes(cases, dataset.classes, dataset.merged.get(name))


class OnBudget(UserMethod):
    """A user's method gets the budget's labels. The context has every training example, without its label."""

    def configure(self, params: BenchMDParameters, dataset: Dataset) -> Plan:
        plan = super().configure(params, dataset)
        plan.model += f", labels-{params.labels}"
        return plan

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        unlabelled = replace(context.dataset, splits={"train": replace(train, labels=None), "val": val})
        return super().fit(_budget(context.params, context.dataset), val, replace(context, dataset=unlabelled))

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        cases, dataset = transfer.by_scan(super().predict(checkpoint, split, context), split), context.dataset
        return transfer.merge_classes(cases, dataset.classes, dataset.merged.get(context.split_name))


def _probes(params: BenchMDParameters) -> bool:
    """Tell whether the head is trained on features that are computed once."""
    return params.transfer == "linear" and (params.recipe == "fast" or names_backbone(params.model))


def _backbone(params: BenchMDParameters, dataset: Dataset) -> tuple[Pretrained, Backbone] | None:
    if not names_backbone(params.model):
        return None
    if params.pretrain not in ("shed", "imagenet") or params.weights:
        raise MedbenchError(f"{params.model} comes pretrained. Leave pretrain and weights unset.")
    found, side = find_backbone(params.model), dataset.form.space[0]
    # The readers have normalised the images already.
    backbone = found.at(found.fixed_side or -(-side // found.step) * found.step, mean=(0,) * 3, std=(1,) * 3)
    backbone.require(params.backend)
    return found, backbone


def _usual_network(params: BenchMDParameters) -> str:
    if params.pretrain == "imagenet":
        if params.model.lower() not in ("auto", "vit"):
            raise MedbenchError(
                f'pretrain="imagenet" brings its own ViT, in place of {params.model}. Leave model unset.'
            )
        return "vit"
    if params.weights is not None:
        raise MedbenchError('weights names a ViT for pretrain="imagenet". Set that too, or leave weights unset.')
    return recipes.MODELS[params.recipe]


def _plan_pretraining(plan: Plan, params: BenchMDParameters, dataset: Dataset) -> None:
    if params.pretrain in OBJECTIVES:
        cases = len(dataset.splits["train"])
        usual = recipes.pretraining_recipe(params, dataset.modality, cases)
        chosen = recipes.pretraining_recipe(params, dataset.modality, cases, params.pretrain_steps)
        plan.settings["pretraining"] = asdict(chosen)
        if chosen != usual:
            plan.overrides["pretrain_steps"] = params.pretrain_steps
    elif params.pretrain == "imagenet":
        plan.settings["weights"] = PretrainedViT(params.weights).source.checksum
        if params.weights not in (None, recipes.IMAGENET_WEIGHTS):
            plan.overrides["weights"] = params.weights.rpartition("/")[2]


def _budget(params: BenchMDParameters, dataset: Dataset) -> Split:
    """Return the training examples that keep their labels."""
    train = dataset.splits["train"]
    multi_hot = train.multi_hot(len(dataset.classes))
    return train.subset(
        budget_rows(multi_hot, params.per_class, multilabel=dataset.target.multilabel, seed=params.seed)
    )


def _positives(dataset: Dataset, budget: Split) -> dict[str, int]:
    return dict(zip(dataset.classes, budget.multi_hot(len(dataset.classes)).sum(axis=0).tolist(), strict=True))


def _encoding(params: BenchMDParameters, dataset: Dataset, network: str) -> Encoding:
    geometry, form, fast = recipes.GEOMETRY[params.recipe][dataset.modality], dataset.form, params.recipe == "fast"
    design, patch = DESIGNS.get(network, DESIGNS[recipes.MODELS[params.recipe]]), geometry.patch
    if params.pretrain == "imagenet" and not names_backbone(params.model):
        vit = PretrainedViT(params.weights)
        design, side = vit.design, vit.trunk.patch
        patch = (side, side)
        if form.space[0] % side:
            raise MedbenchError(f"This ViT's patches are {side} pixels wide. Set size to a multiple of that.")
    return Encoding(
        modality=dataset.modality,
        design=design,
        patch=patch,
        **asdict(form),
        window=geometry.window,
        standardise=fast and params.pretraining != "imagenet",
        shift=form.space[0] // _SHIFT_SHARE if fast and not form.rate_hz else 0,
        softmax=fast,
    )


def _notes(params: BenchMDParameters, dataset: Dataset, budget: Split) -> tuple[str, ...]:
    counts = _positives(dataset, budget)
    drawn = ", ".join(f"{name} {count}" for name, count in counts.items())
    notes = [f"Labelled for training: {len(budget)} examples. Positives: {drawn}."]
    if unseen := [name for name, count in counts.items() if not count]:
        notes.append(
            f"No training example has {listing(unseen)}, so an AUC for that is chance. It still counts in the means."
        )
    idle = {"pretrain_steps": params.pretraining not in OBJECTIVES, "size": bool(dataset.form.rate_hz)}
    notes += unused(params, "This run", (name for name, applies in idle.items() if applies))
    return (*notes, "The epoch is selected on val, so its scores are a little optimistic. The targets' are not.")


def _for_selection(val: Split, most: int | None) -> Split:
    """Return about `most` examples of the split, in whole scans where it has scans."""
    if most is None or len(val) <= most:
        return val
    if val.sources is None:
        return val.subset(np.sort(np.random.default_rng(0).choice(len(val), most, replace=False)))
    scans = np.unique(val.sources)
    kept = scans[sample_rows(len(scans), max(1, len(scans) * most // len(val)))]
    return val.subset(np.flatnonzero(np.isin(val.sources, kept)))
