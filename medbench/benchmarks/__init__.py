"""One folder per benchmark. Each exposes a `BENCHMARK`, and is found by its folder's name."""

import pkgutil
from importlib import import_module

from medbench.benchmarks.base import Benchmark
from medbench.errors import unknown

NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


def get_benchmark(name: object) -> Benchmark:
    if str(name).strip().lower() not in NAMES:
        raise unknown("benchmark", name, NAMES)
    return import_module(f"{__name__}.{str(name).strip().lower()}").BENCHMARK
