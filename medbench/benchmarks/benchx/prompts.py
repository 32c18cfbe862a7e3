"""The sentences that stand for each class in zero-shot classification."""

from pathlib import Path

from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.data.cases import Dataset
from medbench.data.labels import canonical
from medbench.data.sheet_files import read_sheet
from medbench.errors import MedbenchError, listing
from medbench.radiographs.phantom import PROMPTS

_CLASS_HEADERS, _PROMPT_HEADERS = ("class", "label", "finding"), ("prompt", "text", "sentence")
# Class names that say nothing by themselves.
_FINDINGS = {"covidx": "COVID-19 pneumonia", "siim": "pneumothorax", "rsna": "pneumonia"}


def prompts_for(params: BenchXParameters, dataset: Dataset) -> list[list[str]]:
    """Each class's prompts and then, for a multi-label task, those of each one's absence, which is named "no X"."""
    names = list(dataset.classes)
    names += [f"no {name}" for name in names] * is_multilabel(dataset)
    prompts = {canonical(name): _usual(dataset, name) for name in names}
    if params.prompts is not None:
        sheet = read_sheet(Path(params.prompts).expanduser(), (*_CLASS_HEADERS, *_PROMPT_HEADERS))
        classes = sheet.filled(sheet.require(_CLASS_HEADERS, "class"))
        given: dict[str, list[str]] = {}
        for row, (name, text) in enumerate(
            zip(classes, sheet.filled(sheet.require(_PROMPT_HEADERS, "prompt")), strict=True)
        ):
            if canonical(name) not in prompts:
                raise MedbenchError(f"{sheet.where(row)}: {name!r} is none of the classes: {listing(names, 30)}.")
            given.setdefault(canonical(name), []).append(" ".join(text.split()))
        prompts |= given
    return [prompts[canonical(name)] for name in names]


def is_multilabel(dataset: Dataset) -> bool:
    return dataset.task in ("multilabel", "retrieval")


def _usual(dataset: Dataset, name: str) -> list[str]:
    if dataset.synthetic and name in PROMPTS:
        return PROMPTS[name]
    if dataset.name in _FINDINGS and dataset.task == "binary":
        name = ("no " if name == dataset.classes[0] else "") + _FINDINGS[dataset.name]
    return [f"{name.replace('_', ' ').capitalize()}."]
