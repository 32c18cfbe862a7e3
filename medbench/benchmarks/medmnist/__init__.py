"""MedMNIST v2: 18 classification sets of small 2D and 3D medical images."""

from medbench.benchmarks.medmnist import datasets, method, scoring
from medbench.benchmarks.medmnist.parameters import MedMNISTParameters
from medbench.core.benchmark import Benchmark

_TITLES = (
    *("PathMNIST", "ChestMNIST", "DermaMNIST", "OCTMNIST", "PneumoniaMNIST", "RetinaMNIST", "BreastMNIST"),
    *("BloodMNIST", "TissueMNIST", "OrganAMNIST", "OrganCMNIST", "OrganSMNIST", "OrganMNIST3D", "NoduleMNIST3D"),
    *("AdrenalMNIST3D", "FractureMNIST3D", "VesselMNIST3D", "SynapseMNIST3D"),
)

BENCHMARK = Benchmark(
    name="medmnist",
    title="MedMNIST",
    titles={title.lower(): title for title in _TITLES},
    parameters=MedMNISTParameters,
    data_parameters=("dataset", "task", "size", "limit", "checkpoint", "classes"),
    sources=datasets.SOURCES,
    load=datasets.load,
    method=method.method_for,
    metrics=scoring.METRICS,
    export=scoring.standard_files,
    published=scoring.published,
    published_beside=scoring.published_beside,
    published_as="test results on the 28-pixel data",
    citation='Yang et al., "MedMNIST v2", Scientific Data 10:41 (2023)',
)
