"""The names of labels and modalities, which records lack: from a user's JSON, from `medvision_ds`, or our own copy."""

import json
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from medbench.errors import first_line
from medbench.io.text import parse_json, read_text, tidy
from medbench.medvision.scorer.remarks import warn
from medbench.medvision.scorer.tasks import PLANES, BadInput, TaskType

FILE_NAME = "label_tables.json"  # ours, and the one that is picked up from a model's folder
_SHORT_MODALITIES = {"mri": "MR", "ultrasound": "US", "x-ray": "XR"}


class _Plan(msgspec.Struct):
    image_modality: str
    labels_map: dict[str, str]
    target_label: int | None = None


class _Plans(msgspec.Struct, forbid_unknown_fields=True):
    segmentation: dict[str, _Plan] = {}
    biometry: dict[str, _Plan] = {}


class _Tables(msgspec.Struct):
    datasets: dict[str, _Plans]
    anatomy_group: dict[str, str] = {}
    canonical_name: dict[str, str] = {}
    dataset_package: dict[str, str] = {}


class Subject(NamedTuple):
    modality: str
    name: str
    group: str  # the key under which it is summarised


class UnknownLabel(LookupError):
    """Its message names what the tables lack."""


class LabelTables:
    """A later file overrides an earlier one. A name that no table regroups is a group by itself."""

    def __init__(self, sources: Iterable[Path | dict[str, Any]] = ()) -> None:
        self._own = [_read(source) for source in sources][::-1]

    def subject(self, task: TaskType, dataset: str, task_id: Any, label: Any, slice_dim: Any) -> Subject:
        if task.landmarks:
            return Subject("", label, f"{dataset}_{label}")
        number = whole_number(task_id)

        def plan_in(tables: _Tables) -> _Plan | None:
            return _numbered(getattr(tables.datasets.get(dataset, _Plans()), task.plans), number)

        plan = next(filter(None, map(plan_in, self._own)), None)
        plan = plan or _installed(dataset, task.plans, number) or plan_in(_shipped())
        if plan is None:
            raise UnknownLabel(f"dataset {dataset}, task {task_id}")
        label = label if task.boxes or plan.target_label is None else plan.target_label
        if (name := _numbered(plan.labels_map, whole_number(label))) is None:
            raise UnknownLabel(f"label {label} of {dataset}, task {task_id}")
        if (dim := whole_number(slice_dim)) not in range(len(PLANES)):
            raise UnknownLabel(f"slice_dim {slice_dim} of {dataset}")
        tables = (getattr(each, task.groups) for each in (*self._own, _shipped()))
        group = next((table[name] for table in tables if name in table), tidy(name))
        modality = _SHORT_MODALITIES.get(tidy(plan.image_modality).lower(), tidy(plan.image_modality))
        return Subject(plan.image_modality, name, f"{group} @ {modality} ({PLANES[dim][0]})")


def beside(folders: Iterable[Path]) -> list[Path]:
    return [folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()]


def _numbered(table: dict[str, Any], number: int) -> Any:
    """Look a number up in a table whose keys may be written as 1 or as 01."""
    found = table.get(str(number)) or next((value for key, value in table.items() if whole_number(key) == number), None)
    return found if number >= 0 else None


def whole_number(value: Any) -> int:
    """Return 2 for 2, 2.0 or "02", and -1 for what is no whole number."""
    try:
        return int(value) if float(value).is_integer() else -1
    except (TypeError, ValueError, OverflowError):
        return -1


def _read(path: Path | dict[str, Any]) -> _Tables:
    content = path if isinstance(path, dict) else parse_json(read_text(path), path)
    try:
        return msgspec.convert(content, _Tables, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path} is not a label table ({error}). docs/medvision.md shows one.") from error


@cache
def _shipped() -> _Tables:
    return msgspec.json.decode(Path(__file__).with_name(FILE_NAME).read_bytes(), type=_Tables)


@cache
def _installed(dataset: str, kind: str, number: int) -> _Plan | None:
    package = _shipped().dataset_package.get(dataset, dataset.replace("-", "_"))
    if number < 1 or not package.isidentifier() or find_spec("medvision_ds") is None:
        return None
    module = f"medvision_ds.datasets.{package}.preprocess_{kind}"
    try:
        plan = import_module(module).benchmark_plan["tasks"][number - 1]
        needed = json.dumps({name: plan[name] for name in _Plan.__struct_fields__ if name in plan})
        return msgspec.json.decode(needed, type=_Plan, strict=False)
    except Exception as error:  # it imports many packages of its own
        absent = isinstance(error, ModuleNotFoundError) and module.startswith(str(error.name))
        if not absent and not isinstance(error, IndexError):
            warn(f"medvision_ds gave no plan for {dataset} ({first_line(error)}), so medbench's tables are used.")
        return None
