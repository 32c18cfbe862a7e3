"""Report generation: R2Gen on the frozen encoder's tokens."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from medbench.benchmarks.benchx import recipes
from medbench.benchmarks.benchx.encoders import Encoder
from medbench.benchmarks.benchx.heads import Head, HeadMethod, drawable, for_selection, scaled, training_features
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.benchx.r2gen import DESIGNS, ReporterDesign
from medbench.benchmarks.benchx.report_generation import train_reporter, write_reports
from medbench.benchmarks.benchx.resolve_encoder import Choice
from medbench.core.method import Checkpoint, Context, Plan
from medbench.core.planning import check_trainable
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted, Predictions
from medbench.data.report_text import Vocabulary, clean
from medbench.methods.networks import metadata_of
from medbench.models.backbones import IMAGENET
from medbench.training.vision import part


class ReportGeneration(HeadMethod):
    checkpoint_task, output, normalisation = "report", "tokens", IMAGENET

    def plan_head(self, plan: Plan, params: BenchXParameters, dataset: Dataset, choice: Choice) -> set[str]:
        check_trainable(dataset)
        self.plan_training(plan, params, dataset, partial(recipes.report, params, choice.published_as))
        plan.settings["setting"] = f"R2Gen, {params.fraction}%"
        return set()

    def train_head(self, encoder: Encoder, train: Split, val: Split, context: Context) -> Head:
        details = language_of(train, context.params.recipe)
        train, val = drawable(train, context), for_selection(val, context)
        tokens, scale = training_features(encoder, train, "crop", context)
        weights, progress = train_reporter(
            context.training._replace(prefetch=context.params.recipe == "fast"),
            *_decoder(details),
            train_tokens=tokens,
            train_reports=cleaned(train),
            val_tokens=scaled(encoder.rows(val), scale),
            val_reports=cleaned(val),
        )
        context.record.update(progress.record)
        return Head(weights, scale, details)

    def head_predictor(
        self, encoder: Encoder, checkpoint: Checkpoint, context: Context
    ) -> Callable[[Split], Predicted]:
        decoder, weights = _decoder(metadata_of(checkpoint).head), part(checkpoint.weights, "head")

        def predict(split: Split) -> Predicted:
            tokens = scaled(encoder.rows(split), part(checkpoint.weights, "scale"))
            return beside_references(
                split, checkpoint, write_reports(context.backend, *decoder, weights, tokens, len(split))
            )

        return predict

    def baseline(self, checkpoint: Checkpoint, predictions: Predictions, context: Context) -> tuple[str, Predictions]:
        """Give every image the most common training report, held to the decoder's words and length."""
        details, cases = metadata_of(checkpoint).head, context.dataset.splits
        design, vocabulary = _decoder(details)
        report = vocabulary.reference(details["commonest"], design.length)
        splits = {
            name: beside_references(cases[name], checkpoint, [report] * len(cases[name])) for name in predictions.splits
        }
        return "most common report", replace(predictions, splits=splits)


def language_of(train: Split, recipe: str) -> dict[str, Any]:
    """Return what a checkpoint keeps of the training reports, with the design that bounds a report's length."""
    reports = cleaned(train)
    commonest = Counter(reports).most_common(1)[0][0]
    return {"design": asdict(DESIGNS[recipe]), "words": Vocabulary.of(reports).words, "commonest": commonest}


def cleaned(split: Split) -> list[str]:
    return [""] * len(split) if split.texts is None else [clean(text) for text in split.texts]


def beside_references(split: Split, checkpoint: Checkpoint, reports: Sequence[str]) -> Predicted:
    """Return each report with its truncated and its full reference. Cases count as labelled if they have those."""
    (design, vocabulary), full = _decoder(metadata_of(checkpoint).head), cleaned(split)
    truncated = [text and vocabulary.reference(text, design.length) for text in full]
    scores, texts = np.zeros((len(split), 0)), np.array([*zip(reports, truncated, full, strict=True)], object)
    return Predicted(split.ids, split.owners, scores, None if split.texts is None else scores.astype(int), texts=texts)


def _decoder(details: dict[str, Any]) -> tuple[ReporterDesign, Vocabulary]:
    return ReporterDesign(**details["design"]), Vocabulary(tuple(details["words"]))
