"""OpenMedIA: classification, segmentation, localisation and detection, compared between frameworks and devices."""

from medbench.benchmarks.openmedia import datasets, method
from medbench.benchmarks.openmedia.parameters import OpenMedIAParameters
from medbench.core.benchmark import Benchmark

BENCHMARK = Benchmark(
    name="openmedia",
    title="OpenMedIA",
    titles={
        "hc18": "HC18",
        "kermany_lung_cxr": "Kermany's chest X-rays",
        "msd_hippocampus": "MSD Hippocampus",
        "bccd": "BCCD",
    },
    parameters=OpenMedIAParameters,
    data_parameters=("dataset", "task", "size", "limit", "checkpoint", "classes", "finding", "ignore", "strict"),
    sources=datasets.SOURCES,
    load=datasets.load,
    method=method.method_for,
    baseline=True,
    metrics={
        "binary": ("acc", "f1", "auc"),
        **dict.fromkeys(("multiclass", "ordinal", "multilabel"), ("acc", "f1", "macro_f1", "auc")),
    },
    citation='Zhuang et al., "OpenMedIA", PRCV (2022)',
    claims=datasets.claims,
)
