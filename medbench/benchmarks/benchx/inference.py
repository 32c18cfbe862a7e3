"""Carrying out a plan: open the encoder, train the task's head, and predict beside a baseline."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from medbench.backends import open_backend
from medbench.backends.base import Backend
from medbench.benchmarks.benchx import classification, reports, retrieval, segmentation
from medbench.benchmarks.benchx.datasets.loading import SEEN, seen_in
from medbench.benchmarks.benchx.encoders import Encoder, open_encoder
from medbench.benchmarks.benchx.from_checkpoint import fitted
from medbench.benchmarks.benchx.heads import Head, Job
from medbench.benchmarks.benchx.parameters import SMALL, BenchXParameters
from medbench.benchmarks.benchx.planning import own_pairs, training_cases
from medbench.core.benchmark import Outcome, Plan
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predictions
from medbench.methods import inference as shared
from medbench.models.catalog import parameter_count
from medbench.models.custom import blamed_on
from medbench.tasks.baselines import trivial_predictions
from medbench.training import checkpoint
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.preprocessing import Preprocessing
from medbench.training.vision import joined, part

_TASKS: dict[str, Any] = {"classification": classification, "segmentation": segmentation, "report": reports}


def infer(params: BenchXParameters, dataset: Dataset, plan: Plan, folder: Path) -> Outcome:
    backend = open_backend(params.backend, params.device, params.thread_count)
    task = retrieval if params.needs_text else _TASKS[params.task]
    with blamed_on(params.model):
        if params.checkpoint is None:
            card, encoder, head = _train(task, backend, params, dataset, plan, folder)
        else:
            card, encoder, head = _load(backend, params.checkpoint, params.model)
        in_terms = dataset if params.checkpoint is None else fitted(params, card, dataset)
        predict = task.predictor(encoder, head, in_terms, params)
        splits = {name: predict(split) for name, split in shared.held_out(in_terms).items()}
    predictions = Predictions(in_terms.task, in_terms.classes, splits)
    weights = joined(encoder=encoder.weights(), head=head.weights)
    checkpoint.save_checkpoint(
        folder / checkpoint.FILE_NAME, weights | joined(scale=head.scale) | {SEEN: head.seen}, card
    )
    record = (
        head.record | encoder.record | {"parameters": parameter_count(weights), "accelerator": backend.accelerator()}
    )
    record["features"] = {"computed": encoder.extractor.computed, "reused": encoder.extractor.reused}
    name, baseline = _baseline(in_terms, head, predictions) or (None, None)
    return Outcome(
        predictions, [folder / checkpoint.FILE_NAME], record | ({"baseline": name} if name else {}), baseline
    )


def _train(
    task: Any, backend: Backend, params: BenchXParameters, dataset: Dataset, plan: Plan, folder: Path
) -> tuple[CheckpointMetadata, Encoder, Head]:
    encoder = open_encoder(backend, params, dataset, plan, folder.parents[2] / "pretrained")
    head, vision = task.train(Job(backend, params, dataset, plan, encoder, folder)), encoder.vision
    if (finetuned := head.finetuned) is not None:
        encoder = replace(encoder, weights=lambda: finetuned, cache=None)
    name = plan.settings["encoder"]
    seen = list[Split | None]()
    if "training" in plan.settings:
        seen += [training_cases(params, dataset), *[dataset.splits.get("val")] * (not params.needs_text)]
    if name == SMALL and not dataset.synthetic:
        seen.append(own_pairs(dataset))
    head.seen = seen_in(*filter(None, seen))
    card = shared.card_for(
        dataset,
        replace(plan, model=name),
        Preprocessing(space=(vision.side, vision.side), channels=3, std=1.0),
        vision=vision,
        head=head.details | {"task": params.task, "identity": plan.settings["identity"], "comparable": plan.comparable},
        variant=plan.model.removeprefix(name),
    )
    return card if len(head.seen) else card.model_copy(update={"seen_images": ""}), encoder, head


def _load(backend: Backend, given: str, model: str) -> tuple[CheckpointMetadata, Encoder, Head]:
    card, weights, _ = shared.load(given)
    assert card.vision is not None
    encoder = Encoder(backend, card.vision, model, lambda: part(weights, "encoder"))
    return card, encoder, Head(part(weights, "head"), part(weights, "scale"), card.head, seen=weights[SEEN])


def _baseline(dataset: Dataset, head: Head, predictions: Predictions) -> tuple[str, Predictions] | None:
    if dataset.task == "report":
        splits = {name: reports.commonest(dataset.splits[name], head) for name in predictions.splits}
        return reports.BASELINE, replace(predictions, splits=splits)
    if dataset.task == "retrieval":
        splits = {name: retrieval.chance(cases) for name, cases in predictions.splits.items()}
        return retrieval.BASELINE, replace(predictions, splits=splits)
    return trivial_predictions(dataset, list(predictions.splits))
