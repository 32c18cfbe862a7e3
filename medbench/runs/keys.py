"""Cache keys. Each stage's key covers the stage before it, its own settings and the code that it runs."""

from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path

from medbench import files
from medbench.benchmarks.base import Benchmark, Plan
from medbench.benchmarks.parameters import Parameters
from medbench.data.cases import Dataset
from medbench.metrics import meteor

PACKAGE = Path(__file__).parent.parent

# The first pattern that matches a file gives its stage. Files that match none cannot change a result.
_STAGE_OF_CODE = (
    ("data/audit.py", "audit"),
    ("io/download.py", None),
    ("training/timing.py", None),
    ("io/*.py", "data"),
    ("data/*.py", "data"),
    ("benchmarks/datasets.py", "data"),
    ("cohorts/*.*", "data"),
    ("radiographs/*.*", "data"),
    ("benchmarks/{benchmark}/datasets.*", "data"),
    ("benchmarks/{benchmark}/shuffling.py", "data"),
    ("benchmarks/{benchmark}/public.py", "data"),
    ("benchmarks/{benchmark}/scoring.py", "scoring"),
    ("benchmarks/scoring.py", "scoring"),
    ("benchmarks/inference.py", "inference"),
    ("judging.py", "scoring"),
    ("measuring/*.*", "scoring"),
    ("benchmarks/{benchmark}/published.csv", "summary"),
    ("benchmarks/{benchmark}/*.py", "inference"),
    ("backends/base.py", "inference"),
    ("backends/{framework}/*.py", "inference"),
    ("models/*.py", "inference"),
    ("towers/*.*", "inference"),
    ("training/*.py", "inference"),
    ("metrics/*.py", "scoring"),
    ("reporting/*.py", "summary"),
)


def data_keys(benchmark: Benchmark, dataset: Dataset) -> dict[str, str]:
    """Those that need no plan, since data that no run may use can still be audited."""
    code = _code((benchmark.name, *benchmark.builds_on), "")
    sizes = {name: len(split) for name, split in dataset.splits.items()}
    data = files.fingerprint(dataset.name, dataset.checksum, dataset.task, sizes, code["data"])
    return {"data": data, "audit": files.fingerprint(data, code["audit"])}


def stage_keys(benchmark: Benchmark, params: Parameters, dataset: Dataset, plan: Plan) -> dict[str, str]:
    code = _code((benchmark.name, *benchmark.builds_on), plan.framework)
    data, audit = data_keys(benchmark, dataset).values()
    runtime = (plan.framework, plan.framework_version, params.device, 0 if plan.remote else params.thread_count)
    setup = files.fingerprint(data, dataset.mark, plan.model, plan.recipe, plan.settings, runtime, code["inference"])
    inference = files.fingerprint(setup, params.seed)
    has_meteor = dataset.task == "report" and meteor.program() is not None
    scoring = files.fingerprint(inference, dataset.faults, has_meteor, code["scoring"])
    summary = files.fingerprint(scoring, audit, dataset.read, dataset.notes, plan.notes, code["summary"])
    return {
        "data": data,
        "audit": audit,
        "setup": setup,
        "inference": inference,
        "scoring": scoring,
        "summary": summary,
    }


@cache
def _code(benchmarks: tuple[str, ...], framework: str) -> dict[str | None, str]:
    """Read once per process, as the code itself is."""
    stage_of: dict[Path, str | None] = {}
    for benchmark, (pattern, stage) in product(benchmarks, _STAGE_OF_CODE):
        for path in sorted(PACKAGE.glob(pattern.format(benchmark=benchmark, framework=framework))):
            stage_of.setdefault(path, stage)
    return {stage: digest(path for path in stage_of if stage_of[path] == stage) for stage in set(stage_of.values())}


def digest(paths: Iterable[Path]) -> str:
    return files.fingerprint([files.checksum(path) for path in paths])
