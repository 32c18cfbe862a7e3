"""The names from which a benchmark or a task of your own is built. docs/architecture.md has the contracts."""

from medbench.core.benchmark import Benchmark
from medbench.core.method import Checkpoint, Context, Method, Plan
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
    "Checkpoint",
    "Context",
    "Dataset",
    "DatasetSource",
    "Images",
    "Method",
    "Metric",
    "Parameters",
    "Plan",
    "Predicted",
    "Predictions",
    "Scorer",
    "Split",
    "Task",
]
