"""OpenMedIA: classification, segmentation, localisation and detection, compared between frameworks and devices."""

from collections.abc import Mapping
from pathlib import Path

from medbench.core.benchmark import Benchmark
from medbench.data.cases import REGION_TASKS
from medbench.data.own import region_task
from medbench.data.public.regions import SETS
from medbench.methods.regions import datasets, inference, planning
from medbench.methods.regions.parameters import OpenMedIAParameters


def _claims(dataset: str, given: Mapping[str, str]) -> dict[str, str] | None:
    if public := SETS.get(dataset.lower()):
        return {"task": public.tasks[-1]}
    if given.get("task") in ("classification", *REGION_TASKS):
        return {}
    task = None if {"task", "benchmark"} & set(given) else region_task(Path(dataset).expanduser())
    return {"task": task} if task else None


BENCHMARK = Benchmark(
    name="openmedia",
    parameters=OpenMedIAParameters,
    data_parameters=("dataset", "task", "size", "limit", "checkpoint", "classes", "finding", "ignore", "strict"),
    catalogue=datasets.catalogue,
    load=datasets.load,
    plan=planning.plan,
    infer=inference.infer,
    metrics={
        "binary": ("acc", "f1", "auc"),
        **dict.fromkeys(("multiclass", "ordinal", "multilabel"), ("acc", "f1", "macro_f1", "auc")),
    },
    citation='Zhuang et al., "OpenMedIA", PRCV (2022)',
    claims=_claims,
)
