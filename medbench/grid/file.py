"""Reading a grid's YAML, and expanding it into the parameters of each cell."""

import itertools
import math
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from medbench.core.registry import get_benchmark
from medbench.errors import MedbenchError, unknown
from medbench.io.text import read_text
from medbench.user_code import is_reference

MOST_CELLS = 100_000
SECTIONS = ("axes", "include", "exclude", "otherwise")
_COUNT, _NAME = r"[0-9]{1,9}", r"[\w.:,-]+"
# What a cell may ask of a cluster, under Snakemake's names: the form of each, and how to say that.
RESOURCES = {
    "mem_mb": (_COUNT, "a whole number of megabytes"),
    "runtime": (_COUNT, "a whole number of minutes"),
    "gpu": (_COUNT, "a whole number of GPUs"),
    "gres": (_NAME, "a generic resource, such as npu:1"),
    "slurm_partition": (_NAME, "a partition's name"),
}
Axes = dict[str, list[str]]


class Cell(NamedTuple):
    """`params` are checked, and have `benchmark` among them. `resources` have no bearing on the result.

    `otherwise` are the parameters that run in their place if the data cannot be had.
    """

    params: dict[str, Any]
    resources: dict[str, int | str]
    otherwise: dict[str, Any] | None = None


class _Loader(yaml.BaseLoader):
    """Leaves every value as text for the parameters to convert, so that YAML's guesses (no, 010, 1e-3) play no part."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        merged = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
        return merged | mapping


def read_cells(path: Path) -> list[Cell]:
    """In the file's order. A cell that is given twice runs once, with the resources of its last mention."""
    text = read_text(path)
    try:
        return _expand(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise MedbenchError(f"{path}, line {line}: {error.problem}. Correct the YAML.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise MedbenchError(f"{path} is not YAML that describes a grid. See docs/grids.md for the form.") from error
    except MedbenchError as error:
        raise MedbenchError(f"{path}: {error}") from error


def _expand(content: Any) -> list[Cell]:
    if not isinstance(content, dict) or not content:
        raise MedbenchError("A grid needs `axes:`, which maps parameters to values or lists of values.")
    for section in content:
        if section not in SECTIONS:
            raise unknown("section", section, SECTIONS)
    axes = _axes(content.get("axes") or {}, "axes")
    includes, excludes = (_entries(content, section) for section in ("include", "exclude"))
    constants = {name: values for name, values in axes.items() if len(values) == 1}
    blocks = [axes, *(constants | entry for entry in includes)]
    if sum(math.prod(map(len, block.values())) for block in [*blocks, *excludes]) > MOST_CELLS:
        raise MedbenchError(f"The grid has over {MOST_CELLS:,} cells. Split it into several files.")

    cells = [_checked(cell) for cell in _product(axes)] if axes else []
    excluded = set()
    for number, rule in enumerate(excludes, start=1):
        matched = {at for pattern in _product(rule) for at in _matching(cells, pattern)}
        if not matched:
            print(f"Exclude entry {number} matches no cell of the axes.", file=sys.stderr)
        excluded |= matched
    cells = [cell for at, cell in enumerate(cells) if at not in excluded]
    cells += [_checked(cell) for block in blocks[1:] for cell in _product(block)]
    if not cells:
        raise MedbenchError("The grid has no cells. Add axes, or exclude less.")
    stand_ins = _entries(content, "otherwise")
    if any(len(values) > 1 for entry in stand_ins for values in entry.values()):
        raise MedbenchError("An otherwise entry takes one value for each parameter, and no list.")
    changes = [_product(entry)[0] for entry in stand_ins]
    return [_with_stand_in(cell, changes) for cell in {tuple(cell.params.items()): cell for cell in cells}.values()]


def _with_stand_in(cell: Cell, entries: list[dict[str, str]]) -> Cell:
    """Take the first entry that names the cell's benchmark, or none."""
    for entry in entries:
        if get_benchmark(entry.get("benchmark", cell.params["benchmark"])) is get_benchmark(cell.params["benchmark"]):
            return cell._replace(otherwise=_checked(cell.params | entry).params)
    return cell


def _entries(content: dict[str, Any], section: str) -> list[Axes]:
    entries = content.get(section) or []
    return [_axes(entry, f"Each {section} entry") for entry in (entries if isinstance(entries, list) else [entries])]


def _axes(mapping: Any, subject: str) -> Axes:
    if not isinstance(mapping, dict):
        raise MedbenchError(f"{subject} must map parameters to values, as in `seed: [0, 1]`.")
    axes = {name: values if isinstance(values, list) else [values] for name, values in mapping.items()}
    for name, values in axes.items():
        if not values or not all(isinstance(value, str) for value in values):
            raise MedbenchError(f"Give {name} one value, or a plain list of at least one.")
    return axes


def _product(axes: Axes) -> list[dict[str, str]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _checked(cell: dict[str, Any]) -> Cell:
    given = {name: value for name, value in cell.items() if name not in RESOURCES}
    benchmark = get_benchmark(reference := given.pop("benchmark", "medmnist"))
    reference = reference if is_reference(reference) else benchmark.name
    fields = benchmark.parameters.model_fields
    if strangers := [name for name in given if name not in fields]:
        raise unknown("parameter", strangers[0], [*fields, *RESOURCES])
    resources = {name: _resource(name, cell[name]) for name in RESOURCES if name in cell}
    return Cell({"benchmark": reference, **benchmark.parameters.parse(given).model_dump()}, resources)


def _resource(name: str, text: str) -> int | str:
    form, wanted = RESOURCES[name]
    if not re.fullmatch(form, text, re.ASCII):
        raise MedbenchError(f"The resource {name} is {text!r}. Give {wanted}.")
    return int(text) if form == _COUNT else text


def _matching(cells: list[Cell], pattern: dict[str, str]) -> list[int]:
    if names := pattern.keys() & RESOURCES:
        raise MedbenchError(f"An exclude entry names the resource {min(names)}. Exclude cells by their parameters.")
    benchmarks = dict.fromkeys(cell.params["benchmark"] for cell in cells)
    wanted = {benchmark: _checked({"benchmark": benchmark, **pattern}).params for benchmark in benchmarks}
    return [
        at
        for at, cell in enumerate(cells)
        if all(cell.params.get(name) == wanted[cell.params["benchmark"]][name] for name in pattern)
    ]
