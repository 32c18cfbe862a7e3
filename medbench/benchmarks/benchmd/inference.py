"""Carrying out a plan: pretrain or reuse an encoder, teach it the budget's labels, and score every held-out split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench import files
from medbench.backends import open_backend
from medbench.backends.base import Backend, Weights
from medbench.benchmarks.benchmd import recipes, transfer
from medbench.benchmarks.benchmd.imagenet import PretrainedViT
from medbench.benchmarks.benchmd.parameters import BenchMDParameters
from medbench.benchmarks.benchmd.planning import budget_of, model_of, variant_of
from medbench.benchmarks.benchmd.pretraining import objective_for, pretrain
from medbench.core.benchmark import Outcome, Plan
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted, Predictions
from medbench.methods import inference as shared
from medbench.methods.networks import trained_network
from medbench.models import custom
from medbench.models.freezing import freeze
from medbench.source_code import code_digest
from medbench.training.encoders import Encoder, build_encoder, classifier
from medbench.training.encoding import Encoding
from medbench.training.loop import RESUME_FILE, Progress
from medbench.training.preprocessing import Preprocessing, sample_rows
from medbench.training.pretraining_cache import pretrained_once
from medbench.training.recipe import Recipe


def infer(params: BenchMDParameters, study: Dataset, plan: Plan, folder: Path) -> Outcome:
    backend = open_backend(params.backend, params.device, params.thread_count)
    with custom.blamed_on(params.model):
        card, weights, record = (
            shared.load(params.checkpoint) if params.checkpoint else _train(backend, params, study, plan, folder)
        )
        predictor = backend.predictor(trained_network(backend, card, params.model, weights))
        splits = {
            name: _merged(
                transfer.predict(predictor, card, split, f"predicting {name}"), study.classes, study.merged.get(name)
            )
            for name, split in shared.held_out(study).items()
        }
    predictions = Predictions(study.task, study.classes, splits)
    return shared.saved(backend, (card, weights, record | {"modality": study.modality}), predictions, folder)


def _train(backend: Backend, params: BenchMDParameters, study: Dataset, plan: Plan, folder: Path) -> shared.Trained:
    encoding, model = Encoding(**plan.settings["encoding"]), model_of(params)
    channels, *space = encoding.shape
    card = shared.card_for(
        study,
        replace(plan, model=custom.short_name(model)),
        Preprocessing(space=tuple(space), channels=channels, std=1.0),
        encoding=encoding,
        variant=variant_of(params),
    )
    features, record = build_encoder(backend, encoding, model, params.seed), {}
    if params.pretrain == "imagenet":
        backend.load(features.network, PretrainedViT(params.weights).weights(space[0]))
    elif "pretraining" in plan.settings:
        record["pretraining"] = _pretrain_once(backend, features, params, study, plan, folder.parents[1] / "pretrained")
        # A reused pretraining drew no random numbers, and the run must end alike either way.
        backend.seed(params.seed)
    network, budget = (
        classifier(backend, features, len(study.classes), params.seed),
        study.splits["train"].subset(budget_of(params, study)),
    )
    cached_features = (params.transfer, params.recipe) == ("linear", "fast")
    if params.transfer == "linear" and not cached_features:
        freeze(backend, features.network)
    progress = (transfer.probe if cached_features else transfer.finetune)(
        backend,
        network,
        card,
        budget,
        _for_selection(study.splits["val"], recipes.MOST_VALIDATION_EXAMPLES[params.recipe]),
        recipe=Recipe(**plan.settings["training"]),
        seed=params.seed,
        resume_file=folder / RESUME_FILE,
    )
    positives = dict(zip(study.classes, budget.flags(len(study.classes)).sum(axis=0).tolist(), strict=True))
    return (
        card,
        backend.weights(network),
        record | progress.record | {"budget": {"examples": len(budget), "positives": positives}},
    )


def _pretrain_once(
    backend: Backend, features: Encoder, params: BenchMDParameters, study: Dataset, plan: Plan, shelf: Path
) -> dict[str, Any]:
    """Leave the encoder pretrained. Every transfer and budget shares the result, and no label bears on its key."""
    code = code_digest(type(backend), "medbench.benchmarks.benchmd.pretraining")
    settings = [plan.settings.get(name) for name in ("encoding", "pretrain", "pretraining", "source")]
    runtime = (plan.framework, plan.framework_version, params.device, params.thread_count, params.seed)
    key = files.fingerprint(study.train_inputs, settings, plan.model.partition(",")[0], runtime, code)
    path = shelf / f"{params.pretrain}-{params.backend}-{params.device}-s{params.seed}-{key[:12]}.safetensors"

    def train(resume_file: Path) -> tuple[Weights, Progress]:
        encoding, recipe = Encoding(**plan.settings["encoding"]), Recipe(**plan.settings["pretraining"])
        objective = objective_for(backend, features, encoding, params.pretrain, params.model, params.seed)
        backend.seed(params.seed)
        inputs = study.splits["train"].images
        progress = pretrain(
            backend,
            objective,
            encoding,
            params.pretrain,
            inputs,
            recipe=recipe,
            seed=params.seed,
            resume_file=resume_file,
        )
        return backend.weights(features.network), progress

    weights, record = pretrained_once(path, train)
    backend.load(features.network, weights)
    return record


def _for_selection(val: Split, most: int | None) -> Split:
    """A scan is never cut."""
    if most is None or len(val) <= most:
        return val
    rows = np.sort(np.random.default_rng(0).choice(len(val), most, replace=False))
    if val.sources is not None:
        scans = np.unique(val.sources)
        rows = np.flatnonzero(
            np.isin(val.sources, scans[sample_rows(len(scans), max(1, len(scans) * most // len(val)))])
        )
    return val.subset(rows)


def _merged(cases: Predicted, classes: tuple[str, ...], merged: dict[str, tuple[int, ...]] | None) -> Predicted:
    """In a target's own classes, where it joins some: their scores are summed."""
    if not merged or cases.labels is None:
        return cases
    joined = {at for members in merged.values() for at in members}
    groups = sorted(
        [
            *((members, name) for name, members in merged.items()),
            *(((at,), name) for at, name in enumerate(classes) if at not in joined),
        ]
    )
    belongs = np.array([[at in members for members, _ in groups] for at in range(len(classes))])
    labels = (
        belongs.argmax(axis=1)[cases.labels] if cases.labels.ndim == 1 else (cases.labels @ belongs > 0).astype(int)
    )
    return replace(cases, scores=cases.scores @ belongs, labels=labels, classes=np.array([name for _, name in groups]))
