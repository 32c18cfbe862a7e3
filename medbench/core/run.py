"""One benchmark with one set of parameters."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from medbench import backends, settings
from medbench.backends.interrupts import resumable
from medbench.cell_objects import held, hold, is_held, is_traceless, renewed, running
from medbench.core.benchmark import Benchmark
from medbench.core.keys import benchmark_code, stage_keys
from medbench.core.method import Method, Plan
from medbench.core.notebook import parameters_in
from medbench.core.parameters import names_in
from medbench.core.planning import plan_run
from medbench.core.registry import get_benchmark
from medbench.core.thresholds import DECISIONS
from medbench.core.user_method import find_method
from medbench.data.cases import Dataset, mark, task_suffix
from medbench.data.folds import folded
from medbench.display.tables import escape, named
from medbench.errors import MedbenchError
from medbench.user_code import is_reference


class PlannedRun:
    """A run whose device may be on another machine, as when a grid is planned for a cluster."""

    def __init__(self, benchmark: str | Benchmark = "medmnist", **parameters: Any) -> None:
        self.benchmark = get_benchmark(benchmark)
        self.params = self.benchmark.parameters.parse(parameters)
        self._store = settings.runs_folder()
        if not isinstance(benchmark, str) or is_reference(benchmark):
            benchmark_code(self.benchmark)  # as it was imported, whatever is edited before the run starts

    @cached_property
    def dataset(self) -> Dataset:
        dataset, params = self.benchmark.load(self.params), self.params
        # Our loaders draw the folds themselves, since they go on to derive things from the splits.
        return folded(dataset, params.folds, params.fold or 0) if params.folds and not dataset.folded_from else dataset

    @cached_property
    def method(self) -> Method:
        if found := find_method(self.params):
            return self.benchmark.user_method(*found)
        own = self.benchmark.method
        return own if isinstance(own, Method) else own(self.params)

    @cached_property
    def plan(self) -> Plan:
        dataset, params = self.dataset, self.params
        if is_held(params.model) and not backends.can_borrow(params.backend):
            # Planning builds the network, which no other process can do.
            params.open_backend()
        with running(params.objects):
            return plan_run(self.method, params, dataset, published=self.benchmark.published is not None)

    def check_objects(self) -> None:
        """Refuse objects that their user has changed since the run was made."""
        self.params.with_objects(renewed)

    def renew(self) -> None:
        """Make sure that the run's key describes its objects as they are now."""
        if (params := self.params.with_objects(renewed)) != self.params:
            self.params = params
            for name in ("method", "plan", "keys"):
                vars(self).pop(name, None)

    @property
    def timed(self) -> bool:
        """Whether timing was asked for, and the model is a network that medbench can rebuild and time."""
        params, plan = self.params, self.plan
        return (
            params.timing
            and plan.framework == params.backend
            and not ("method" in plan.settings or is_held(params.model))
        )

    @cached_property
    def keys(self) -> dict[str, str]:
        return stage_keys(self.benchmark, self.params, self.dataset, self.plan)

    @property
    def data_folder(self) -> Path:
        return self._store / self.benchmark.name / slug(self.dataset.name)

    @property
    def folder(self) -> Path:
        """Where the run's files are, or will be."""
        leaf = f"{self.plan.framework}-{self.params.device}-s{self.params.seed}-{self.keys['inference'][:12]}"
        return self.data_folder / slug(self.plan.model) / "-".join(filter(None, [leaf, self.keys["asked"][:6]]))

    @property
    def mark(self) -> str:
        """Words such as "synthetic" or "reduced", if the run cannot stand for the benchmark."""
        return mark(self.plan.synthetic, self.plan.reduced, self.dataset.partial, self.dataset.leak)

    @property
    def recipe(self) -> str:
        """The recipe as reports show it, with the threshold and the fold."""
        params, parts = self.params, [self.plan.recipe]
        parts += [] if params.threshold is None else [f"threshold={params.threshold}"]
        return ", ".join([*parts, f"fold {params.fold} of {params.folds}"] if params.folds else parts)

    @property
    def further_metrics(self) -> tuple[str, ...]:
        """Those that it reports beyond its benchmark's."""
        return (*(() if self.params.threshold is None else DECISIONS), *names_in(self.params.metrics))

    @property
    def title(self) -> str:
        where = f"{self.plan.framework} on {self.params.device}"
        task = task_suffix(self.dataset.task)
        title = f"{self.dataset.name}{task}, {self.plan.model}, {self.recipe}, {where}, seed {self.params.seed}"
        return named(self.params.name, title)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.dataset.remarks + self.plan.notes

    @property
    def verdict(self) -> str:
        words = {
            "SYNTHETIC DATA: the scores say nothing about real images.": self.plan.synthetic,
            "Real data.": not self.plan.synthetic,
            "PARTIAL DATA: some of the set's cases are missing or were skipped.": self.dataset.partial,
            f"{self.dataset.leak.upper()}: the scores may rest on cases that the model has seen.": self.dataset.leak,
            "REDUCED RUN: only some of the dataset's cases.": self.plan.reduced,
        }
        return " ".join(text for text, applies in words.items() if applies)


class Run(PlannedRun):
    """One benchmark with one set of parameters, which are checked here, before any work. `stages` carries it out.

    Args:
        benchmark: "medmnist", "openmedia", "benchmd", "benchx" or "medvision", or your own as "file.py:BENCHMARK".
        **parameters: Most often `dataset` (a name or a path), `model` (a built-in or hub name, or a network, class
            or factory of your own), `backend` ("pytorch" or "mindspore"), `device`, `recipe`, `seed`, `epochs` and
            `name`. `loss(logits, targets)`, `augment(images, rng)` and `optimizer(parameters, lr)` take functions.
            Any object can also be given as "file.py:name". docs/runs.md lists them all.

    Attributes:
        benchmark: The benchmark, with its `name`.
        params: Every parameter, as an attribute.

    >>> run = Run("medmnist", dataset="phantom", backend="mindspore")
    >>> stages.score(run.but(seed=1))
    """

    def __init__(self, benchmark: str | Benchmark = "medmnist", **parameters: Any) -> None:
        super().__init__(benchmark, **parameters)
        if (self.params.device, self.params.precision) != ("cpu", "float32"):
            backends.backend_class(self.params.backend).require(self.params.device, self.params.precision)

    @classmethod
    @resumable()
    def from_notebook(cls, namespace: Mapping[str, Any], *, own: tuple[str, ...] = (), load: bool = True) -> "Run":
        """Take the parameters from a notebook's `globals()`. `own` names those that are the notebook's alone.

        With `load`, the data are opened now, so that a wrong dataset or model stops the notebook at this cell. So
        does a near miss among the parameters, such as `epoch` for `epochs`.
        """
        run = cls(**parameters_in(namespace, own))
        if load:
            _ = run.plan
        return run

    def but(self, **changes: Any) -> "Run":
        """Return the same run with some parameters changed."""
        params = self.params.with_objects(lambda each: hold(held(each)) if is_traceless(each) else each)
        return Run(self.benchmark, **params.model_dump() | changes)

    def over_seeds(self, count: int) -> list["Run"]:
        """Return this run and those with the seeds that follow its own."""
        if not isinstance(count, int) or count < 1:
            raise MedbenchError(f"The number of seeds is {count!r}. Give a whole number, 1 or more.")
        given = self.params.model_dump()
        return [Run(self.benchmark, **given | {"seed": self.params.seed + offset}) for offset in range(count)]

    def over_folds(self, count: int) -> list["Run"]:
        """Return the runs of a cross-validation. A report pools their test cases into one row."""
        given = self.params.model_dump() | {"folds": count, "fold": 0}
        folds = self.benchmark.parameters.parse(given).folds or 0
        return [Run(self.benchmark, **given | {"fold": fold}) for fold in range(folds)]

    def __repr__(self) -> str:
        return "\n".join([self.verdict, self.title, *self.dataset.read, *self.notes])

    def _repr_markdown_(self) -> str:
        return "\n\n".join([f"**{self.verdict}**", *map(escape, [self.title, *self.dataset.read, *self.notes])])


def slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-")[:60] or "unnamed"
