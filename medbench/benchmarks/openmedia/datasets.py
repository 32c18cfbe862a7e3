"""OpenMedIA's data: the shared sets of masks and boxes, or anything that MedMNIST classifies."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import get_args

from medbench import files
from medbench.benchmarks.openmedia.parameters import OpenMedIAParameters
from medbench.data.cases import Dataset
from medbench.data.choices import Choices
from medbench.data.classification_sets import load_classification
from medbench.data.finding import locate
from medbench.data.leaks import guarded
from medbench.data.own import region_task
from medbench.data.pictures import read_pictures
from medbench.data.public.downloads import set_name
from medbench.data.public.regions import SETS
from medbench.data.region_sets import load_regions, marked_if_partial
from medbench.methods.datasets import choices_of
from medbench.targets import target_of

SOURCES = tuple(SETS.values())
_PICTURE_SIDE = 64  # for classifying pictures that come in no size of their own


def load(params: OpenMedIAParameters) -> Dataset:
    if target_of(params.task).regions:
        return load_regions(choices_of(params, params.classes))
    choices = choices_of(params)
    if set_name(params.dataset) in SETS:
        return guarded(_labelled(choices), choices).limited(params.limit)
    return load_classification(replace(choices, task=None), _PICTURE_SIDE)


def claims(dataset: str, given: Mapping[str, str]) -> dict[str, str] | None:
    if public := SETS.get(set_name(dataset)):
        return {"task": public.tasks[-1]}
    if given.get("task") in get_args(OpenMedIAParameters.model_fields["task"].annotation):
        return {}
    task = None if {"task", "benchmark"} & set(given) else region_task(Path(dataset).expanduser())
    return {"task": task} if task else None


def _labelled(choices: Choices) -> Dataset:
    """Return a public set's images by their labels, in the splits that its masks have too."""
    listed = locate(choices, SETS, choices.dataset).listing(choices, "label")
    for case in listed.cases:
        case.name = None
    dataset = read_pictures(listed, choices.size or _PICTURE_SIDE, replace(choices, task=None, positive=None))
    labels = {case.id: dataset.classes.index(str(case.label)) for case in listed.cases if case.label in dataset.classes}
    checksum = files.fingerprint(dataset.identity, sorted(labels), [labels[case] for case in sorted(labels)])
    return marked_if_partial(replace(dataset, checksum=checksum, files_checksum=None), listed)
