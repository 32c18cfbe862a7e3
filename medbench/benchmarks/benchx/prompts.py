"""The sentences that stand for each class in zero-shot classification."""

from dataclasses import replace
from pathlib import Path

from medbench.benchmarks.benchx.datasets.phantom import PROMPTS
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.data.cases import Dataset
from medbench.data.classes import canonical
from medbench.errors import MedbenchError, listing
from medbench.io.table_files import read_table
from medbench.targets import target_of
from medbench.training.checkpoint import CheckpointMetadata

_CLASS_HEADERS, _PROMPT_HEADERS = ("class", "label", "finding"), ("prompt", "text", "sentence")
_FINDINGS = {"covidx": "COVID-19 pneumonia", "siim": "pneumothorax", "rsna": "pneumonia"}
_UNINFORMATIVE = ("other", "negative", "positive", "no", "yes", "false", "true", "none")


def prompts_for(params: BenchXParameters, dataset: Dataset) -> list[list[str]]:
    """Return each class's prompts and then, for a multi-label task, those of each one's absence, named "no X".

    Retrieval does without them if some class has none.
    """
    names = list(dataset.classes)
    if is_multilabel(dataset.task):
        names += [_absence(name) for name in names]
    prompts = {_key(name): _usual(dataset, name) for name in names}
    for key, (name, place, texts) in _given(params).items():
        if key not in prompts:
            raise MedbenchError(f"{place}: {name!r} is none of the classes: {listing(names, 30)}.")
        prompts[key] = texts
    if not (lacking := [name for name in names if not prompts[_key(name)]]):
        return [prompts[_key(name)] for name in names]
    if dataset.target.ranked and params.prompts is None:
        return []
    raise MedbenchError(f"The names [{listing(lacking)}] say nothing of an image. Give them a table of prompts.")


def with_classes(params: BenchXParameters, dataset: Dataset, metadata: CheckpointMetadata) -> Dataset:
    """Unlabelled images take the classes of the prompts' table, or else the checkpoint's."""
    if any(split.labels is not None for split in dataset.splits.values()):
        return dataset
    given = _given(params)
    classes = tuple(name for name, *_ in given.values() if not (_denied(name) and _key(_absence(name)) in given))
    several = len(classes) < len(given) or len(classes) == 1 if given else is_multilabel(metadata.task)
    if not (classes := classes or metadata.classes):
        raise MedbenchError(f"{dataset.name} has no labels, so nothing names its classes. Give a table of prompts.")
    return replace(dataset, classes=classes, task="multilabel" if several else "multiclass")


def is_multilabel(task: str) -> bool:
    """Tell whether each class is judged against its own absence, as the findings of a retrieval set are too."""
    return target_of(task).multilabel or target_of(task).ranked


def _given(params: BenchXParameters) -> dict[str, tuple[str, str, list[str]]]:
    """Return each class of the user's table, with where it first appears and its prompts."""
    given: dict[str, tuple[str, str, list[str]]] = {}
    if params.prompts is not None:
        table = read_table(Path(params.prompts).expanduser(), (*_CLASS_HEADERS, *_PROMPT_HEADERS))
        columns = (table.filled(table.require(headers, headers[0])) for headers in (_CLASS_HEADERS, _PROMPT_HEADERS))
        for row, (name, text) in enumerate(zip(*columns, strict=True)):
            given.setdefault(_key(name), (name, table.where(row), []))[2].append(" ".join(text.split()))
    return given


def _key(name: str) -> str:
    return canonical(name.rstrip("."))


def _denied(name: str) -> bool:
    return name.casefold().startswith("no ")


def _absence(name: str) -> str:
    return name[len("no ") :] if _denied(name) else f"no {name}"


def _usual(dataset: Dataset, name: str) -> list[str]:
    if dataset.synthetic and name in PROMPTS:
        return PROMPTS[name]
    if dataset.target.binary and len(dataset.classes) == 2:
        if finding := _FINDINGS.get(dataset.name.removesuffix("-shuffled")):
            name = _absence(finding) if name == dataset.classes[0] else finding
        elif not _informative(name):
            name = _absence(dataset.classes[name == dataset.classes[0]])
    words = name.replace("_", " ")
    return [f"{words[:1].upper()}{words[1:]}."] if _informative(_absence(name) if _denied(name) else name) else []


def _informative(name: str) -> bool:
    return any(map(str.isalpha, name)) and canonical(name) not in _UNINFORMATIVE
