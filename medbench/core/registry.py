"""Finding benchmarks and tasks by name.

A benchmark is a folder in medbench/benchmarks, an entry point of the group `medbench.benchmarks`, or a reference such
as "file.py:BENCHMARK". Only a user's parameters and environment give references, and never a stored file.
"""

import os
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from medbench.errors import MedbenchError, first_line, unknown
from medbench.settings import PACKAGE
from medbench.user_code import installed, is_reference, load_plugin

if TYPE_CHECKING:
    from medbench.core.benchmark import Benchmark
    from medbench.core.task import Task

GROUP, PLUGINS = "medbench.benchmarks", "MEDBENCH_PLUGINS"
_given: dict[str, "Benchmark"] = {}  # by reference or as objects, in this process


@cache
def _installed() -> dict[str, metadata.EntryPoint]:
    folders = (module.name for module in pkgutil.iter_modules([str(PACKAGE / "benchmarks")]) if module.ispkg)
    own = {name: metadata.EntryPoint(name, f"{GROUP}.{name}:BENCHMARK", GROUP) for name in folders}
    return own | {name: point for name, point in installed(GROUP).items() if name not in own}


def benchmark_names() -> list[str]:
    for reference in filter(None, os.environ.get(PLUGINS, "").split(",")):
        get_benchmark(reference.strip())
    return [*_installed(), *_given]


def all_benchmarks() -> Iterator["Benchmark"]:
    return map(installed_benchmark, benchmark_names())


def find_benchmark(name: str) -> "Benchmark | None":
    """Return the benchmark of this name, if any. The name may come from a stored file, as it is never a reference."""
    if name not in _installed():
        return _given[name] if name in benchmark_names() else None
    point = _installed()[name]
    try:
        benchmark = _checked(point.load(), point.value)
    except (ImportError, AttributeError) as error:
        cause = first_line(error)
        raise MedbenchError(f"The benchmark {name} cannot be loaded ({cause}). Install it again.") from error
    if benchmark.name != name:
        raise MedbenchError(f"{point.value} is called {benchmark.name}, but is installed as {name}. Use one name.")
    return benchmark


def installed_benchmark(name: str) -> "Benchmark":
    if benchmark := find_benchmark(name):
        return benchmark
    raise MedbenchError(f"The benchmark {name} is not installed. Name its file in {PLUGINS}.")


def get_benchmark(given: Any) -> "Benchmark":
    """Return the benchmark that a user gave as a name, a reference or an object."""
    from medbench.core.benchmark import Benchmark

    if is_reference(given):
        given = _checked(load_plugin(given, GROUP), given)
    if not isinstance(given, Benchmark):
        if found := find_benchmark(str(given).strip().lower()):
            return found
        raise unknown("benchmark", given, benchmark_names())
    if given.name not in _installed():
        _given[_checked(given, given.name).name] = given
    elif given is not find_benchmark(given.name):
        raise MedbenchError(f"Another benchmark is called {given.name}. Give yours a name of its own.")
    return given


def _checked(found: Any, source: str) -> "Benchmark":
    from medbench.core.benchmark import Benchmark

    if not isinstance(found, Benchmark):
        raise MedbenchError(f"{source} is a {type(found).__name__}, not a Benchmark.")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", found.name):
        raise MedbenchError(f"A benchmark's name has lower-case letters, digits and _ only, unlike {found.name!r}.")
    if isinstance(found.metrics, str):
        raise MedbenchError(f"The metrics of {source} must be a list, a dict of lists by task, or a function.")
    if taken := [task.name for task in found.tasks if task.name in _shared_tasks()]:
        raise MedbenchError(f"medbench has a task called {taken[0]}. Give that of {source} another name.")
    return found


def _shared_tasks() -> dict[str, "Task"]:
    return import_module("medbench.tasks.catalog").TASKS


def all_tasks() -> Iterator["Task"]:
    """Yield the shared tasks, and then each benchmark's own, which takes importing it."""
    yield from _shared_tasks().values()
    for benchmark in all_benchmarks():
        yield from benchmark.tasks


def find_task(name: str) -> "Task | None":
    if name in _shared_tasks():
        return _shared_tasks()[name]
    found = {task for task in all_tasks() if task.name == name}
    if len(found) > 1:
        raise MedbenchError(f"Two benchmarks each define a task called {name}. Rename one of them.")
    return found.pop() if found else None


def get_task(name: str) -> "Task":
    if task := find_task(name):
        return task
    raise unknown("task", name, [task.name for task in all_tasks()])
