"""The fields of our JSON records that their readers rely on. A file without them is damaged, or is someone else's."""

from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec

from medbench import files

_Seed = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
_Path = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]+\Z", max_length=4096)]
_Name = Annotated[str, msgspec.Meta(pattern=r"^(?!\.\.?\Z)[^\x00/\\]+\Z", max_length=240)]
_Status = Literal["done", "failed", "not run"]


class _Hardware(TypedDict):
    cpu: str
    cores: int
    system: str


class _Stage(TypedDict):
    key: str
    files: dict[_Name, str]
    time: str
    commit: str | None
    dirty: bool | None
    versions: dict[str, str]
    notes: NotRequired[list[str]]
    lower_is_better: NotRequired[list[str]]
    audit: NotRequired[dict[str, int]]
    skipped: NotRequired[dict[str, int]]


class _Inference(_Stage):
    hardware: _Hardware
    threads: int
    accelerator: NotRequired[str | None]
    baseline: NotRequired[str]


class _Stages(TypedDict):
    inference: _Inference
    scoring: NotRequired[_Stage]
    summary: NotRequired[_Stage]


class _Params(TypedDict):
    seed: _Seed
    device: Literal["cpu", "cuda", "ascend"]
    recipe: Literal["fast", "paper"]
    name: NotRequired[str | None]
    folds: NotRequired[Annotated[int, msgspec.Meta(ge=2, le=100)] | None]
    fold: NotRequired[int | None]


class _Dataset(TypedDict):
    key: str
    name: str
    origin: str
    checksum: str
    licence: str | None
    task: str
    classes: list[str]
    shape: list[int]
    cases: dict[str, int]


class _Folds(TypedDict):
    data: str
    code: str


class Manifest(TypedDict):
    benchmark: Annotated[str, msgspec.Meta(pattern=r"^\w{1,40}\Z")]
    params: _Params
    data: Literal["real", "synthetic"]
    reduced: bool
    partial: NotRequired[bool]
    leak: NotRequired[str]
    comparable: bool
    folds: NotRequired[_Folds]
    dataset: _Dataset
    model: str
    framework: str
    framework_version: str
    recipe: str
    overrides: dict[str, Any]
    settings: dict[str, Any]
    setup_key: str
    stages: _Stages


class _Headline(TypedDict):
    metric: str
    value: float | None
    low: float | None
    high: float | None


class PublishedRun(Manifest):
    headlines: dict[str, _Headline]


class _Budget(TypedDict):
    examples: int


class _TransferInference(TypedDict):
    """What BenchMD adds to the inference stage of a run that trained."""

    budget: _Budget
    modality: str


class _TransferSettings(TypedDict):
    pretrain: str
    transfer: str
    labels: int | str


class CellRecord(TypedDict, total=False):
    """A cell's entry in the plan, or what its job left."""

    run: _Path
    status: _Status
    cause: str


class GridPlan(TypedDict):
    store: _Path
    cells: dict[_Name, CellRecord]


class _TimedBatch(TypedDict):
    batch_size: int
    inputs_per_s: Annotated[float, msgspec.Meta(gt=0)]


class Timing(TypedDict):
    hardware: _Hardware
    accelerator: str | None
    threads: int
    precision: str
    batch_size: NotRequired[int]
    input: list[int]
    busy: bool
    rows: list[_TimedBatch]


class _Checks(TypedDict):
    rows: list[tuple[str, str, float | None, float | None, bool | None]]
    verdict: str


class ParityRecord(TypedDict):
    parity: _Checks


class AuditRecord(TypedDict):
    findings: list[tuple[str, str]]


def fits(record: object, form: type) -> bool:
    try:
        msgspec.convert(record, form)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


def is_manifest(record: dict[str, Any]) -> bool:
    if not fits(record, Manifest):
        return False
    inference = record["stages"]["inference"]
    return "budget" not in inference or (
        fits(inference, _TransferInference)
        and fits(record["settings"], _TransferSettings)
        and "label_files" in record["params"]
    )


def read_record(path: Path, form: type) -> dict[str, Any]:
    """Return the record with all its fields, or nothing if it is absent or lacks the form."""
    record = files.read_json(path)
    return record if fits(record, form) else {}
