"""MedMNIST's data."""

from medbench.benchmarks.medmnist.parameters import MedMNISTParameters
from medbench.data.cases import Dataset
from medbench.data.classification_sets import load_classification
from medbench.data.public.medmnist import SETS
from medbench.methods.datasets import choices_of

SOURCES = tuple(SETS.values())


def load(params: MedMNISTParameters) -> Dataset:
    return load_classification(choices_of(params, params.classes))
