"""The names from which a benchmark or a task of your own is built. docs/architecture.md has the contracts."""

from medbench.core.benchmark import Benchmark, Outcome, Plan
from medbench.core.parameters import Parameters
from medbench.core.task import Task
from medbench.data.cases import Dataset, Images, Split
from medbench.data.listing import Box, Case
from medbench.data.predictions import Predicted, Predictions
from medbench.data.sources import DatasetSource
from medbench.metrics.scorer import CaseMeans, Cases, Metric, Scorer

__all__ = [
    "Benchmark",
    "Box",
    "Case",
    "CaseMeans",
    "Cases",
    "Dataset",
    "DatasetSource",
    "Images",
    "Metric",
    "Outcome",
    "Parameters",
    "Plan",
    "Predicted",
    "Predictions",
    "Scorer",
    "Split",
    "Task",
]
