"""BenchMD: one encoder for seven modalities, with few labels and on other hospitals' data."""

from medbench.benchmarks.benchmd import method, scoring
from medbench.benchmarks.benchmd.comparison import Transfers
from medbench.benchmarks.benchmd.datasets import loading as datasets
from medbench.benchmarks.benchmd.parameters import BenchMDParameters
from medbench.core.benchmark import Benchmark

BENCHMARK = Benchmark(
    name="benchmd",
    title="BenchMD",
    parameters=BenchMDParameters,
    data_parameters=(
        "dataset",
        "modality",
        "targets",
        "label_files",
        "recipe",
        "pretrain",
        "model",
        "size",
        "limit",
        "checkpoint",
    ),
    sources=datasets.SOURCES.values(),
    load=datasets.load,
    method=method.Transfer(),
    user_method=method.OnBudget,
    metrics=("auc", "auc_absent_zero"),
    published=scoring.published,
    published_as="AUROC, with an absent class scoring 0",
    citation="BenchMD's results table (arXiv:2304.08486; rajpurkarlab/BenchMD)",
    scorer=scoring.scorer,
    summary_groups={scoring.COMMON: "auc, common classes"},
    plots="medbench.benchmarks.benchmd.plots",
    comparison=Transfers,
    claims=datasets.claims,
)
