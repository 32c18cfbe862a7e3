"""Reports: writing one for each image, or finding its own among the others."""

from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.core.task import Files, Task
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.data.report_text import UNKNOWN
from medbench.metrics import meteor, reports, retrieval
from medbench.metrics.classification import Classification
from medbench.metrics.scorer import Metric, Scorer, Together

FULL, ZERO_SHOT = "full_", "zero_shot_"  # against whole references; from prompts
_MOST_UNKNOWN = 0.05  # of the references' words, beyond which matching <unk> with <unk> would carry the score


class TextTask(Task):
    plots, named_in_reports = "medbench.tasks.plots.text", False
    case_columns = MappingProxyType({"reference": "truth", "generated": "prediction", "retrieved": "prediction"})
    pooled_metrics = (f"{ZERO_SHOT}auc",)

    def export(self, predictions: Predictions, dataset: Dataset) -> Files:
        split = predictions.headline_split
        return {f"{split}_reports.csv": self.table(predictions, split).reset_index()}


def _by_prefix(metrics: Sequence[str], prefix: str) -> tuple[list[str], list[str]]:
    """Return the metrics without the prefix, and those with it, which lose it."""
    plain = [metric for metric in metrics if not metric.startswith(prefix)]
    return plain, [metric.removeprefix(prefix) for metric in metrics if metric not in plain]


def _listed(cases: Predicted, **columns: Any) -> pd.DataFrame:
    return pd.DataFrame({"patient": cases.patients, **columns}, pd.Index(cases.ids, name="id"))


def _unknown_share(cases: Predicted) -> float:
    words = [] if cases.texts is None else " ".join(cases.texts[:, 1]).split()
    return words.count(UNKNOWN) / max(len(words), 1)


class Report(TextTask):
    name = "report"
    metrics = tuple(Metric(prefix + name) for prefix in ("", FULL) for name in reports.METRICS)
    reader = "medbench.tasks.readers.reports:report_problem"

    def environment(self) -> object:
        return meteor.program() is not None

    def usual_metrics(self, cases: Predicted) -> tuple[str, ...]:
        plain = ("bleu4", *reports.BLEU[:3], "rouge_l", "meteor" if meteor.program() else "meteor_exact")
        full = [FULL + metric for metric in plain]
        return (*full, *plain) if _unknown_share(cases) > _MOST_UNKNOWN else (*plain, *full)

    def scorer(self, predictions: Predictions, split: str, metrics: Sequence[str]) -> Scorer:
        cases, (plain, full) = predictions.splits[split], _by_prefix(metrics, FULL)
        assert cases.texts is not None
        parts = {
            prefix: reports.Reports(cases.texts[:, [column]].tolist(), cases.texts[:, 0].tolist(), chosen)
            for prefix, chosen, column in (("", plain, 1), (FULL, full, 2))
            if chosen or prefix == FULL
        }
        scorer = Together(dict(reversed(parts.items())) if full and metrics[0] not in plain else parts)
        scorer.inputs = parts[FULL].inputs
        if plain and (share := _unknown_share(cases)) > _MOST_UNKNOWN:
            scorer.notes.append(
                f"{share:.0%} of the truncated references' words are {UNKNOWN}, so go by the {FULL} metrics."
            )
        return scorer

    def table(self, predictions: Predictions, split: str) -> pd.DataFrame:
        cases = predictions.splits[split]
        assert cases.texts is not None
        return _listed(cases, generated=cases.texts[:, 0], reference=cases.texts[:, 2])

    def truth_digest(self, cases: Predicted, metrics: Sequence[str]) -> str:
        assert cases.texts is not None
        # The truncated references depend on a run's vocabulary, and the whole ones do not.
        return files.fingerprint(cases.texts[:, 1 if _by_prefix(metrics, FULL)[0] else 2].tolist())


class Retrieval(TextTask):
    name = "retrieval"
    metrics = (
        *(Metric(f"{kind}@{k}") for kind in ("hit", "precision", "exact_hit") for k in retrieval.CUTOFFS),
        Metric(f"{ZERO_SHOT}auc"),
    )
    reader = "medbench.tasks.readers.retrieval:retrieval_problem"

    def usual_metrics(self, cases: Predicted) -> tuple[str, ...]:
        labelled = cases.labels is not None and cases.labels.shape[1] > 0
        usual = retrieval.usual_metrics(len(cases.ids), labelled=labelled)
        return (*usual, f"{ZERO_SHOT}auc") if labelled and cases.scores.shape[1] else tuple(usual)

    def scorer(self, predictions: Predictions, split: str, metrics: Sequence[str]) -> Scorer:
        cases, (plain, zero_shot) = predictions.splits[split], _by_prefix(metrics, ZERO_SHOT)
        labels, parts = cases.labels, dict[str, Scorer]()
        assert labels is not None
        kinds = np.unique(labels, axis=0, return_inverse=True)[1].ravel() if labels.shape[1] else None
        if cases.embeddings is None:
            parts[""] = retrieval.Chance(len(labels), kinds, plain)
        else:
            parts[""] = retrieval.Retrieval(lambda: _cosines(cases), kinds, plain)
        if zero_shot:
            classes = predictions.classes_of(split)
            parts[ZERO_SHOT] = Classification("multilabel", labels, cases.scores, zero_shot, classes)
        return Together(parts)

    def table(self, predictions: Predictions, split: str) -> pd.DataFrame:
        cases, best, ranks = predictions.splits[split], list[int](), list[float]()
        assert cases.texts is not None
        for block in _cosines(cases):
            own = block[np.arange(len(block)), np.arange(len(block)) + len(best)]
            # Reports that tie share the middle of their places.
            ranks += ((1 + (block > own[:, None]).sum(axis=1) + (block >= own[:, None]).sum(axis=1)) / 2).tolist()
            best += block.argmax(axis=1).tolist()
        return _listed(cases, retrieved=cases.texts[best], reference=cases.texts, rank_of_own=ranks)

    def truth_digest(self, cases: Predicted, metrics: Sequence[str]) -> str:
        assert cases.texts is not None
        return files.fingerprint(cases.texts.tolist())


def _cosines(cases: Predicted) -> Iterator[np.ndarray]:
    assert cases.embeddings is not None
    return retrieval.cosines(cases.embeddings[:, 0], cases.embeddings[:, 1], "The run")
