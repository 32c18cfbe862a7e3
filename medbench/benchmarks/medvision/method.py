"""MedVision's methods: a specialist that measures its masks, and language models that are asked in words."""

import hashlib
import json
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from tqdm import tqdm

from medbench import backends, files
from medbench.benchmarks.medvision import chat, hub, prompts, server
from medbench.benchmarks.medvision.journal import Answer, add_to_journal, read_journal
from medbench.benchmarks.medvision.parameters import HUB, MODELS, OPEN_TOKENS, SERVER, SPECIALIST, MedVisionParameters
from medbench.benchmarks.medvision.prompts import Framing
from medbench.benchmarks.medvision.questions import Numbers, Question, Questionnaire
from medbench.core import inference
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.planning import unused
from medbench.core.user_method import UserMethod
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError, listing, parameter
from medbench.medvision.scorer import labels, samples
from medbench.medvision.scorer.failures import FINISH_REASON, REFUSAL
from medbench.medvision.scorer.records import ANSWERED
from medbench.medvision.scorer.remarks import dates_note
from medbench.medvision.scorer.tasks import DETECTION, TASKS
from medbench.methods.dense import DensePrediction
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.loop import JOURNAL

_TRAINING, _ASKING = ("epochs", "lr", "batch_size"), ("size", "restate_spacing", "max_tokens")
_REQUESTS = ("base_url", "extra_body", "concurrency", "timeout", "retries", "count_refusals", "asking")


def method_for(params: MedVisionParameters) -> Method:
    if params.base_url is not None:
        server.endpoint(params.base_url)
    server.check_extra_body(params)
    if params.names_code:
        raise MedbenchError(f"{params.model} is not a Method. Choose {MODELS}.")
    if params.kind == SPECIALIST:
        return Specialist(DensePrediction())
    if params.checkpoint is not None:
        raise MedbenchError(f"checkpoint holds the {SPECIALIST}'s weights. For a model in a folder, use {HUB}:FOLDER.")
    return OpenModel() if params.kind == HUB else ServerModel()


def user_specialist(method: Method, reference: str) -> Method:
    """Return a specialist that measures the masks of a user's method."""
    return Specialist(UserMethod(method, reference))


class Respondent(NamedTuple):
    """How each question is put, and a function that gives all the answers."""

    framings: list[Framing]
    answer: Callable[[], list[Answer]]


class Answering(Method):
    """A method whose predictions are the official harness's records. Its `load` returns a `Respondent`."""

    def adapt(self, params: Any, dataset: Any, metadata: CheckpointMetadata | None) -> Dataset:
        groups = np.unique([question.group for question in dataset.questions])
        return replace(dataset, classes=tuple(groups.tolist()), scored=(dataset.asked_of,))

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        dataset, plan, answers = _questions(context), context.plan, checkpoint.model.answer()
        asking = context.params.asking
        dates = [{"time": each.time, "asking": asking} if each.time and plan.remote else None for each in answers]
        lines = list(map(_line, dataset.questions, checkpoint.model.framings, answers, dates))
        if any(dates):
            context.record["answered"] = dates_note(list(filter(None, dates)))
        context.files.extend(_write_samples(dataset, plan, lines, context.folder))
        return _predicted(dataset, lines)

    def baseline(
        self, checkpoint: Checkpoint, predictions: Predictions, context: Context
    ) -> tuple[str, Predictions] | None:
        """Give each question the median answer of its group, as a model that never looks at the image would."""
        dataset = _questions(context)
        if not (practice := dataset.practice()):
            return None
        truths = samples.targets_of([question.target for question in practice], TASKS[dataset.task])
        groups = np.array([question.group for question in practice])
        medians = {group: np.median(truths[groups == group], axis=0).tolist() for group in set(groups.tolist())}
        guesses = [_response(medians.get(question.group), "The usual answer.") for question in dataset.questions]
        cases = _predicted(dataset, list(map(_line, dataset.questions, checkpoint.model.framings, guesses)))
        return "median training answer", replace(predictions, splits={dataset.asked_of: cases})


class Specialist(Answering):
    """Segments the images, and then measures its masks as the truth was measured."""

    def __init__(self, segmenter: Method) -> None:
        self.segmenter, self.submitted = segmenter, segmenter.submitted

    def configure(self, params: MedVisionParameters, dataset: Any) -> Plan:
        return _as_specialist(self.segmenter.configure(_for_segmenter(params), _regions(dataset)), params)

    def configure_checkpoint(self, params: MedVisionParameters, dataset: Any, metadata: CheckpointMetadata) -> Plan:
        return _as_specialist(
            self.segmenter.configure_checkpoint(_for_segmenter(params), _regions(dataset), metadata), params
        )

    def adapt(self, params: Any, dataset: Any, metadata: CheckpointMetadata | None) -> Dataset:
        regions = self.segmenter.adapt(params, _regions(dataset), metadata)
        return super().adapt(params, replace(dataset, regions=regions), metadata)

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        return inference.fit(self.segmenter, replace(context, dataset=_regions(context.dataset)))

    def load(self, checkpoint: Checkpoint, context: Context) -> Respondent:
        dataset, regions = _questions(context), _regions(context.dataset)
        inner = replace(context, dataset=regions, split_name=dataset.asked_of)
        segmenter = replace(checkpoint, model=self.segmenter.load(checkpoint, inner))

        def measure() -> list[Answer]:
            masks = self.segmenter.predict(segmenter, regions.splits[dataset.asked_of], inner).found
            answers: dict[str, Numbers | None] = {}
            assert masks is not None
            for row, questions in groupby(sorted(dataset.questions, key=lambda each: each.row), lambda each: each.row):
                mask = masks[row]()
                answers |= {each.id: each.measure(mask) for each in questions if each.measure}
            return [_response(answers[each.id], "Measured on the mask.") for each in dataset.questions]

        return Respondent(
            [prompts.frame(each, dataset.task, lambda space: space) for each in dataset.questions], measure
        )


class LanguageModel(Answering):
    """Is asked each question in words, with no training. Its answers are kept as they arrive."""

    @abstractmethod
    def open(self, context: Context) -> hub.HubModel | server.ServedModel: ...

    def configure(self, params: MedVisionParameters, dataset: Any) -> Plan:
        if dataset.unnamed:
            raise MedbenchError(
                f"The masks' values {listing(dataset.unnamed)} have no names, so no prompt can say what to measure. "
                f"Name them in order, as in {parameter('classes', 'liver,tumour')}."
            )
        plan = Plan(params.model_dump(include=set(_ASKING)), f"{params.kind}:{params.model_name}", recipe="zero-shot")
        if params.restate_spacing and dataset.regions is None:
            plan.recipe += ", pixel sizes restated"
        if params.max_tokens:
            plan.recipe += f", {params.max_tokens} tokens"
        return plan

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        return Checkpoint()

    def load(self, checkpoint: Checkpoint, context: Context) -> Respondent:
        params, questions, journal = context.params, _questions(context).questions, context.folder / JOURNAL
        model = self.open(context)
        framings = [prompts.frame(each, params.task, model.view, params.restate_spacing) for each in questions]

        def ask() -> list[Answer]:
            if done := read_journal(journal):
                print(f"Continuing after {len(done)} of {len(framings)} answers.", file=sys.stderr)
            pending = [pair for pair in zip(questions, framings, strict=True) if pair[0].id not in done]
            # One volume's questions together, so that it is read once.
            pending.sort(key=lambda pair: pair[0].doc["image_file"])
            answers = model.answers(
                (each.id, shown.prompt, prompts.picture(each, shown, params.size)) for each, shown in pending
            )
            add_to_journal(journal, tqdm(answers, "asking", len(pending), unit="question", leave=False, delay=2))
            done, refusals = read_journal(journal), model.refusals if isinstance(model, server.ServedModel) else {}
            if not done:
                raise next(iter(refusals.values()))
            context.record.update(
                refused=sorted(refusals),
                parameters=model.parameters,
                accelerator=model.backend.accelerator() if isinstance(model, hub.HubModel) else None,
                padded=sum(framing.content != framing.canvas for framing in framings),
                restated=sum(framing.restated for framing in framings),
            )
            return [done.get(each.id, Answer("", finish_reason=REFUSAL)) for each in questions]

        return Respondent(framings, ask)


class OpenModel(LanguageModel):
    """A model that transformers runs in this process."""

    def configure(self, params: MedVisionParameters, dataset: Any) -> Plan:
        plan = super().configure(params, dataset)
        if params.backend != "pytorch":
            raise MedbenchError(f'transformers runs on PyTorch only. Use backend="pytorch" with {params.model}.')
        plan.framework, plan.framework_version = hub.FRAMEWORK, hub.version()
        plan.settings |= {"torch": backends.framework_version("pytorch"), "revision": hub.revision(params.model_name)}
        plan.settings |= {"max_tokens": params.max_tokens or OPEN_TOKENS, "precision": params.precision}
        plan.notes = unused(params, plan.network, (*_TRAINING, *_REQUESTS))
        return plan

    def open(self, context: Context) -> hub.HubModel:
        return hub.HubModel(context.params, context.plan.settings["revision"])


class ServerModel(LanguageModel):
    """A model behind OpenAI's API."""

    def configure(self, params: MedVisionParameters, dataset: Any) -> Plan:
        plan = replace(super().configure(params, dataset), framework=server.FRAMEWORK, framework_version="unknown")
        plan.remote = True
        plan.settings |= {"endpoint": server.endpoint(params.base_url), "asking": params.asking}
        plan.settings["request"] = chat.first_fields(params) | params.extra_fields
        plan.recipe += "".join(f", {name}={json.dumps(value)}" for name, value in sorted(params.extra_fields.items()))
        if params.asking > 1:
            plan.recipe += f", asking {params.asking}"
        if params.size is None and TASKS[params.task] is not DETECTION:
            plan.notes = ("If the server resizes images, the prompts' pixel sizes are wrong. Set size to its model's.",)
        plan.notes += unused(params, plan.network, (*_TRAINING, "backend", "device"))
        return plan

    def open(self, context: Context) -> server.ServedModel:
        return server.ServedModel(context.params)


def _questions(context: Context) -> Questionnaire:
    return cast(Questionnaire, context.dataset)


def _regions(dataset: Any) -> Dataset:
    if dataset.regions is None:
        raise MedbenchError(
            f"The {SPECIALIST} learns from training masks, which official records lack. Set model to {HUB}:NAME or "
            f"{SERVER}:MODEL."
        )
    return dataset.regions


def _for_segmenter(params: MedVisionParameters) -> MedVisionParameters:
    return params if params.names_code else params.model_copy(update={"model": "auto"})


def _as_specialist(plan: Plan, params: MedVisionParameters) -> Plan:
    plan.model = f"{SPECIALIST}, {plan.model}" if params.names_code else SPECIALIST
    plan.notes += unused(params, plan.model, (*_ASKING, *_REQUESTS))
    return plan


def _response(numbers: Numbers | None, reasoning: str) -> Answer:
    if numbers is None:
        return Answer("<think>Nothing was found to measure.</think> <answer></answer>")
    return Answer(f"<think>{reasoning}</think> <answer>{', '.join(f'{number:.6f}' for number in numbers)}</answer>")


def _line(question: Question, framing: Framing, answer: Answer, answered: dict[str, Any] | None = None) -> str:
    hashed = {"doc": json.dumps(question.doc), "prompt": framing.prompt, "target": question.target}
    optional = {FINISH_REASON: answer.finish_reason, "request_sent": answer.request, ANSWERED: answered}
    return json.dumps(
        {
            "doc_id": question.doc_id,
            "doc": question.doc,
            "target": question.target,
            "resps": [[answer.text]],
            "filtered_resps": [answer.text],
            **{
                f"{name}_hash": hashlib.sha256(text.encode(errors="replace")).hexdigest()
                for name, text in hashed.items()
            },
            **question.extra,
            "input": framing.prompt,
            "image_sent": {"slice": framing.content, "canvas": framing.canvas},
            **{name: value for name, value in optional.items() if value is not None},
        }
    )


def _predicted(dataset: Questionnaire, lines: list[str]) -> Predicted:
    ids, patients, groups = (
        np.array([getattr(each, name) for each in dataset.questions]) for name in ("id", "patient", "group")
    )
    members = np.unique(groups, return_inverse=True)[1]
    return Predicted(ids, patients, np.empty((len(ids), 0)), members, texts=np.array(lines, object))


def _write_samples(dataset: Questionnaire, plan: Plan, lines: list[str], folder: Path) -> list[Path]:
    """The run's folder becomes a model folder. Each task has its own stamp, as the official scorer needs."""
    for stale in [*folder.glob("*_samples_*.jsonl"), *folder.glob("*_results.json")]:
        stale.unlink()
    contents, now = {}, datetime.now(UTC)
    for number, (name, count) in enumerate(Counter(question.task_name for question in dataset.questions).items()):
        stamp = f"{now + timedelta(seconds=number):%Y%m%d_%H%M%S}"
        own = (line for question, line in zip(dataset.questions, lines, strict=True) if question.task_name == name)
        contents[f"{stamp}_samples_{name}.jsonl"] = "".join(f"{line}\n" for line in own)
        results = {
            "results": {name: {"alias": name}},
            "n-samples": {name: {"effective": count}},
            "model_name": plan.model,
        }
        marks = {"data": "synthetic" if plan.synthetic else "real", "reduced": plan.reduced, "recipe": plan.recipe}
        contents[f"{stamp}_results.json"] = json.dumps(results | {"medbench": marks}, indent=2)
    if dataset.label_tables:
        contents[labels.FILE_NAME] = json.dumps(dataset.label_tables, indent=2)
    for name, text in contents.items():
        files.write_text(folder / name, text)
    return [folder / name for name in contents]
