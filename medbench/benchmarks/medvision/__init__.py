"""MedVision: angles, distances, lesion sizes and boxes, asked of a model in words."""

from medbench.benchmarks.base import Benchmark
from medbench.benchmarks.medvision import datasets, inference, planning, scoring
from medbench.benchmarks.medvision.parameters import MedVisionParameters

BENCHMARK = Benchmark(
    name="medvision",
    parameters=MedVisionParameters,
    data_parameters=(
        *("dataset", "task", "limit", "checkpoint", "images", "split", "sample_indices"),
        *("plane", "classes", "modality", "window"),
    ),
    catalogue=datasets.catalogue,
    load=datasets.load,
    plan=planning.plan,
    infer=inference.infer,
    metrics=scoring.metrics,
    export=scoring.export,
    citation="MedVision, by Yongcheng Yao and colleagues (arXiv:2511.18676)",
    builds_on=("openmedia", "medmnist"),
)
