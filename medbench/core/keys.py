"""Cache keys. Each stage's key covers the stage before it, its own settings and the code that it runs."""

from collections.abc import Mapping
from functools import cache, partial

from medbench import backends, files
from medbench.core.benchmark import Benchmark
from medbench.core.method import Plan
from medbench.core.parameters import SCORING, Parameters, names_in
from medbench.core.registry import get_benchmark, get_task
from medbench.core.task import Task
from medbench.data.cases import Dataset
from medbench.metrics import plugins
from medbench.source_code import code_digest

_SHOWN = ("medbench.display.summary", "medbench.display.figures")


def data_keys(benchmark: Benchmark, dataset: Dataset) -> dict[str, str]:
    """Return the keys that need no plan, since data that no run may use can still be audited."""
    code = partial(code_of, benchmark=benchmark, task=get_task(dataset.task))
    sizes = {name: len(split) for name, split in dataset.splits.items()}
    data = files.fingerprint(dataset.name, dataset.checksum, dataset.task, sizes, code("data"))
    return {"data": data, "audit": files.fingerprint(data, code("audit"))}


def stage_keys(benchmark: Benchmark, params: Parameters, dataset: Dataset, plan: Plan) -> dict[str, str]:
    task = get_task(dataset.task)
    code, keys = partial(code_of, benchmark=benchmark, task=task), data_keys(benchmark, dataset)
    runtime = (plan.framework, plan.framework_version, params.device, 0 if plan.remote else params.thread_count)
    run = (
        dataset.mark,
        plan.model,
        plan.recipe,
        plan.settings,
        runtime,
        _backend_code(plan.framework),
        benchmark.baseline,
    )
    keys["setup"] = files.fingerprint(keys["data"], *run, code("inference"))
    keys["inference"] = files.fingerprint(keys["setup"], params.seed)
    asked = params.model_dump(include=set(SCORING), exclude_none=True)
    keys["asked"] = files.fingerprint(asked, code_digest("medbench.metrics.thresholds")) if asked else ""
    scoring = (asked, list(map(plugins.digest, names_in(params.metrics))), code("scoring"))
    keys["scoring"] = files.fingerprint(keys["inference"], dataset.faults, task.environment(), *scoring)
    words = (params.name, dataset.read, dataset.notes, plan.notes, benchmark.citation, benchmark.published_as)
    return keys | {"summary": files.fingerprint(keys["scoring"], keys["audit"], *words, code("summary"))}


@cache
def benchmark_code(benchmark: Benchmark) -> dict[str, str]:
    """Return a digest of the benchmark's own code for each stage."""
    borrowed = [get_benchmark(name).method for name in benchmark.builds_on]
    for task in benchmark.tasks:
        _task_code(task)
    for name in benchmark.metrics if isinstance(benchmark.metrics, Mapping) else [""]:
        list(map(plugins.digest, benchmark.metrics_for(name)))  # before their files can be edited
    choosing = benchmark.metrics if callable(benchmark.metrics) else None
    return {
        "data": code_digest(benchmark.load),
        "inference": code_digest(benchmark.method, *borrowed, "medbench.core.method", "medbench.core.inference"),
        "scoring": code_digest(benchmark.scorer, benchmark.export, choosing, stage="scoring"),
        "summary": code_digest(benchmark.load, benchmark.published, stage="summary"),
    }


@cache
def _task_code(task: Task) -> dict[str, str]:
    return {
        "audit": code_digest("medbench.data.audit"),
        "inference": code_digest(task.baseline),
        "scoring": code_digest("medbench.core.scoring", type(task), stage="scoring"),
        "summary": code_digest("medbench.core.results", *_SHOWN, type(task), task.plots, stage="summary"),
    }


@cache
def _backend_code(framework: str) -> str:
    return code_digest(f"medbench.backends.{framework}.backend" if framework in backends.NAMES else None)


def code_of(stage: str, benchmark: Benchmark, task: Task) -> list[str | None]:
    metrics = [*benchmark.metrics_for(task.name), *(metric for metric in task.metrics if metric.compute)]
    chosen = files.fingerprint(list(map(plugins.digest, metrics))) if stage == "scoring" else None
    return [benchmark_code(benchmark).get(stage), _task_code(task).get(stage), chosen]
