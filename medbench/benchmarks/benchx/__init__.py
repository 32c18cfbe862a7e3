"""BenchX: chest X-ray encoders on classification, segmentation, report generation and retrieval."""

from medbench.benchmarks.base import Benchmark
from medbench.benchmarks.benchx import datasets, inference, planning, scoring, shuffling
from medbench.benchmarks.benchx.parameters import BenchXParameters

BENCHMARK = Benchmark(
    name="benchx",
    parameters=BenchXParameters,
    data_parameters=(
        "dataset",
        "task",
        "splits",
        "strict",
        "limit",
        "checkpoint",
        "transfer",
        "shuffle_images",
        "text_column",
    ),
    catalogue=datasets.catalogue,
    load=shuffling.load,
    plan=planning.plan,
    infer=inference.infer,
    metrics=scoring.metrics,
    export=scoring.export,
    published=scoring.published,
    published_as="test results (means of three seeds; classification is finetuned)",
    citation='Zhou et al., "BenchX" (arXiv:2410.21969, 2024)',
    builds_on=("openmedia",),
)
