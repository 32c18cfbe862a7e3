"""The proper names of benchmarks, datasets and tasks, such as "PTB-XL" for ptbxl. Any other name is shown as it is."""

from medbench.core.registry import all_benchmarks, find_benchmark

_TASKS = {
    "binary": "binary classification",
    "multiclass": "multi-class classification",
    "ordinal": "ordinal classification",
    "multilabel": "multi-label classification",
    "segmentation2d": "2D segmentation",
    "segmentation3d": "3D segmentation",
    "localization": "localisation",
    "ellipse": "ellipse fitting",
    "report": "report generation",
}


def benchmark_title(name: str) -> str:
    benchmark = find_benchmark(name)
    return benchmark.title if benchmark and benchmark.title else name


def task_title(benchmark: str, task: str) -> str:
    known = find_benchmark(benchmark)
    return (known and known.titles.get(task)) or _TASKS.get(task, task)


def dataset_title(benchmark: str, name: str) -> str:
    """Ask the run's own benchmark first. It may have borrowed another's set, as OpenMedIA does MedMNIST's."""
    stem, _, size = name.rpartition("_")
    for each in sorted(all_benchmarks(), key=lambda each: each.name != benchmark):
        titles = {source.name: source.title for source in each.sources} | dict(each.titles)
        if titles.get(name):
            return titles[name]
        if size.isdigit() and titles.get(stem):
            return f"{titles[stem]} ({size})"
    return name
