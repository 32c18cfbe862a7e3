"""BenchX: chest X-ray encoders on classification, segmentation, report generation and retrieval."""

from medbench.benchmarks.benchx import method, scoring
from medbench.benchmarks.benchx.datasets import loading as datasets
from medbench.benchmarks.benchx.datasets import shuffling
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.core.benchmark import Benchmark

BENCHMARK = Benchmark(
    name="benchx",
    title="BenchX",
    titles={
        "kermany_lung_cxr": "Kermany's chest X-rays",
        "covid_cxr": "COVID-19 chest X-rays",
        "covid_cxr_notes": "COVID-19 chest X-rays with notes",
        "nih": "NIH ChestX-ray14",
        "vindr": "VinDr-CXR",
        "covidx": "COVIDx",
        "siim": "SIIM-ACR Pneumothorax",
        "rsna": "RSNA Pneumonia",
        "object_cxr": "Object-CXR",
        "tbx11k": "TBX11K",
        "iu_xray": "IU X-ray",
        "mimic_5x200": "MIMIC 5x200",
    },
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
    sources=datasets.SOURCES.values(),
    load=shuffling.load,
    method=method.method_for,
    user_method=method.OnFraction,
    baseline=True,
    metrics=scoring.METRICS,
    export=scoring.export,
    published=scoring.published,
    published_beside=scoring.published_beside,
    published_as="test results (means of three seeds; classification is finetuned)",
    citation='Zhou et al., "BenchX" (arXiv:2410.21969, 2024)',
    claims=datasets.claims,
    fit_mask=scoring.fit_mask,
)
