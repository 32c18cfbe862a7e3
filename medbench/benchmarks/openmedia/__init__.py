"""OpenMedIA: classification, segmentation, localisation and detection, compared between frameworks and devices."""

from medbench.benchmarks.base import Benchmark
from medbench.benchmarks.openmedia import datasets, inference, planning, scoring
from medbench.benchmarks.openmedia.parameters import OpenMedIAParameters

BENCHMARK = Benchmark(
    name="openmedia",
    parameters=OpenMedIAParameters,
    data_parameters=("dataset", "task", "size", "limit", "checkpoint", "classes", "finding", "ignore", "strict"),
    catalogue=datasets.catalogue,
    load=datasets.load,
    plan=planning.plan,
    infer=inference.infer,
    metrics=scoring.metrics,
    export=scoring.found_files,
    citation='Zhuang et al., "OpenMedIA", PRCV (2022)',
    builds_on=("medmnist",),
)
