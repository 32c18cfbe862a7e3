"""BenchX's method for each task, and the protocol to which it holds a user's."""

from dataclasses import replace

import numpy as np

from medbench.benchmarks.benchx import reports
from medbench.benchmarks.benchx.classification import Classification
from medbench.benchmarks.benchx.heads import HeadMethod
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.benchx.retrieval import Retrieval, ZeroShot, with_pool
from medbench.benchmarks.benchx.segmentation import Segmentation
from medbench.core.method import Checkpoint, Context, Plan
from medbench.core.user_method import UserMethod
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError
from medbench.training.preprocessing import Preprocessing

_METHODS: dict[str, type[HeadMethod]] = {
    "classification": Classification,
    "segmentation": Segmentation,
    "report": reports.ReportGeneration,
    "retrieval": Retrieval,
}


def method_for(params: BenchXParameters) -> HeadMethod:
    method = _METHODS[params.task]
    if method is not Classification and params.transfer is not None:
        raise MedbenchError(f'Only classification takes transfer; task="{params.task}" freezes the encoder. Unset it.')
    return ZeroShot() if params.transfer == "zero_shot" else method()


class OnFraction(UserMethod):
    """A user's method gets the run's fraction of the training cases, and is scored against the same references."""

    def configure(self, params: BenchXParameters, dataset: Dataset) -> Plan:
        plan = super().configure(params, dataset)
        plan.model += f", {params.fraction}%"
        return plan

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        dataset = context.dataset
        train = train.subset(dataset.fractions[context.params.fraction])
        inner = replace(context, dataset=replace(dataset, splits={"train": train, "val": val}, fractions={}))
        checkpoint = super().fit(train, val, inner)
        if dataset.target.text and not dataset.target.ranked:
            *space, channels = dataset.shape
            language = reports.language_of(train, context.params.recipe)
            checkpoint.metadata = context.describe(Preprocessing(space=tuple(space), channels=channels), head=language)
        return checkpoint

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        cases, dataset = super().predict(checkpoint, split, context), context.dataset
        if dataset.target.ranked:
            scores = self.checked(cases.scores, "scores", len(split), len(dataset.classes) if cases.scores.size else 0)
            return with_pool(split, scores, self.checked(cases.embeddings, "embeddings", len(split), 2, None))
        if not dataset.target.text:
            return cases
        texts = [] if cases.texts is None else list(cases.texts)
        if len(texts) != len(split) or not all(isinstance(text, str) for text in texts):
            raise self.fault(f"must return a report for each of the {len(split)} cases, as `texts`")
        return reports.beside_references(split, checkpoint, reports.cleaned(replace(split, texts=np.array(texts))))

    def baseline(
        self, checkpoint: Checkpoint, predictions: Predictions, context: Context
    ) -> tuple[str, Predictions] | None:
        return _METHODS[context.params.task]().baseline(checkpoint, predictions, context)
