"""BenchMD's metrics, and its published table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from medbench.benchmarks.benchmd.datasets.catalog import SOURCES, sources_of
from medbench.data.predictions import Predictions
from medbench.metrics.classification import Classification
from medbench.metrics.scorer import ALL, Basis, Key, Scorer, Values, mean_of_defined

COMMON, FEWEST_IN_COMMON = "common", 10


class _WithCommon(Classification):
    """Adds the mean AUC over the classes that have enough positives for theirs to mean something."""

    by_case = Classification.by_case

    def evaluate(self, weights: np.ndarray) -> Values:
        values, positives = super().evaluate(weights), self.truth.sum(axis=0)
        common = [
            name for name, count in zip(self.names, positives, strict=True) if FEWEST_IN_COMMON <= count < self.cases
        ]
        if "auc" in self.metrics and common and COMMON not in self.names:
            columns = np.stack([values.get(("auc", name), values["auc", ALL]) for name in common], axis=1)
            values = {("auc", ALL): values["auc", ALL], ("auc", COMMON): mean_of_defined(columns)} | values
        return values

    def basis(self, key: Key) -> Basis:
        if key[1] == COMMON not in self.names:
            return Basis(self.everyone, self.truth[:, self.truth.sum(axis=0) >= FEWEST_IN_COMMON])
        return super().basis(key)


def scorer(predictions: Predictions, split: str, metrics: Sequence[str]) -> Scorer:
    return _WithCommon.of(predictions, split, metrics)


def published_table() -> pd.DataFrame:
    """One row per dataset and setting, and one column per pretraining method."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"))
    by_title = {reader.title: reader for reader in SOURCES.values()}
    table.insert(0, "modality", [by_title[title].tasks[0] for title in table["dataset"]])
    return table.assign(dataset=[by_title[title].name for title in table["dataset"]])


def published(dataset: str) -> pd.DataFrame:
    """The rows of a source and its targets. Other sources have none."""
    table, reader = published_table(), SOURCES.get(dataset)
    modality = reader.tasks[0] if reader and reader is sources_of(reader.tasks[0])[0] else None
    return table[table["modality"] == modality].drop(columns="modality").dropna(axis=1, how="all")
