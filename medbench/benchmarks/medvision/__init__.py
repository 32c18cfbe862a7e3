"""MedVision: angles, distances, lesion sizes and boxes, asked of a model in words."""

from medbench.benchmarks.medvision import datasets, method, scoring
from medbench.benchmarks.medvision.parameters import MedVisionParameters
from medbench.core.benchmark import Benchmark
from medbench.medvision.scorer.tasks import TASKS

BENCHMARK = Benchmark(
    name="medvision",
    title="MedVision",
    titles={
        "AD": "angles and distances",
        "TL": "tumour and lesion size",
        "Detection": "detection",
        "hc18": "HC18",
        "msd_hippocampus": "MSD Hippocampus",
    },
    parameters=MedVisionParameters,
    data_parameters=(
        *("dataset", "task", "limit", "checkpoint", "images", "split", "sample_indices"),
        *("plane", "classes", "modality", "window", "orientation"),
    ),
    sources=datasets.SOURCES,
    load=datasets.load,
    method=method.method_for,
    user_method=method.user_specialist,
    baseline=True,
    tasks=tuple(map(scoring.Measuring, TASKS)),
    plots="medbench.benchmarks.medvision.plots",
    citation="MedVision, by Yongcheng Yao and colleagues (arXiv:2511.18676)",
    claims=lambda dataset, given: {} if given.get("task") in TASKS else None,
)
