"""What `dataset` means: a public set, the phantom, a user's images, or the real benchmark's records."""

from collections import Counter
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from medbench import files
from medbench.benchmarks.medvision import building, landmarks, official
from medbench.benchmarks.medvision.building import Subject
from medbench.benchmarks.medvision.parameters import MedVisionParameters
from medbench.benchmarks.medvision.questions import Question, Questionnaire, selected
from medbench.benchmarks.medvision.windows import UNSTATED
from medbench.data.cases import OBJECT, Dataset, lazy
from medbench.data.choices import Choices
from medbench.data.finding import Located, locate
from medbench.data.geometry import fill_ellipse
from medbench.data.public.downloads import set_name
from medbench.data.public.regions import SETS
from medbench.data.region_sets import load_regions
from medbench.data.sources import by_name
from medbench.errors import MedbenchError
from medbench.io.images import read_scan
from medbench.medvision.scorer.tasks import AD, TASKS
from medbench.methods.datasets import choices_of
from medbench.training.preprocessing import sample_rows

_PRACTICE_CASES = 64
_SETS = {
    "hc18": (
        "ellipse",
        Subject("ultrasound", {1: "fetal head"}, ("occipitofrontal diameter", "biparietal diameter"), False),
    ),
    "msd_hippocampus": ("segmentation3d", Subject("MRI", {1: "anterior hippocampus", 2: "posterior hippocampus"})),
    "phantom": ("segmentation2d", Subject("synthetic", {1: "dark lesion"})),
}


SOURCES = tuple(replace(source, tasks=tuple(TASKS)) for name, source in SETS.items() if name in _SETS)


def load(params: MedVisionParameters) -> Dataset:
    # `size` is that of the pictures that a model is shown, and the masks keep their own.
    choices = replace(choices_of(params, params.classes), task=None, size=None)
    if set_name(params.dataset) in ("auto", *_SETS):
        regions, subject = _named(replace(choices, order=()))
    else:
        located = locate(choices, by_name(*SOURCES), "hc18")
        path = located.own_path
        if path and params.task == AD.name and (path / landmarks.FILE_NAME).is_file():
            regions, subject = _own_landmarks(path, params)
        elif path and official.record_files(path):
            return official.read_official(path, params)
        else:
            regions, subject = _own_masks(located, choices)
    if params.images is not None:
        raise MedbenchError(f"images goes with official records, and {params.dataset} holds none. Leave it unset.")
    return _questionnaire(
        regions, replace(subject, modality=params.modality or subject.modality, passed_over=Counter()), params
    )


def _named(choices: Choices) -> tuple[Dataset, Subject]:
    regions = load_regions(replace(choices, task=_SETS.get(set_name(choices.dataset), _SETS["hc18"])[0]))
    if regions.name == "hc18":
        regions = _filled(regions)
    elif regions.target.shapes:
        # The phantom stands in for hc18, and is asked about by its masks.
        masks = load_regions(replace(choices, task=_SETS["phantom"][0], dataset="phantom"))
        regions = masks.standing_in(regions.stands_in)
    return regions, _SETS[regions.name][1]


def _own_landmarks(folder: Path, params: MedVisionParameters) -> tuple[Dataset, Subject]:
    regions, probes = landmarks.read_landmarks(folder, params.slice_dim, choices_of(params))
    return regions.limited(params.limit), Subject(UNSTATED, {1: "landmark"}, landmarks=probes)


def _own_masks(located: Located, choices: Choices) -> tuple[Dataset, Subject]:
    regions = load_regions(replace(choices, task=f"segmentation{_dimensions(located, choices)}d"))
    names = [f"structure labelled {each}" if each.isdecimal() else each for each in regions.classes]
    return regions, Subject(UNSTATED, dict(enumerate(names, start=1)))


def _filled(ellipses: Dataset) -> Dataset:
    """Masks of the annotated ellipses themselves. OpenMedIA's include the drawn line, which adds up to 1%."""

    def mask(load: Callable[[], np.ndarray], space: tuple[int, ...]) -> np.ndarray:
        return fill_ellipse(load()[0, len(OBJECT) :], space).view(np.uint8)

    splits = {
        name: replace(
            split, truth=lazy([partial(mask, load, split.images.space_of(row)) for row, load in enumerate(split.truth)])
        )
        for name, split in ellipses.splits.items()
        if split.truth is not None
    }
    return replace(ellipses, task="segmentation2d", splits=splits)


def _dimensions(located: Located, choices: Choices) -> int:
    """Of the first image that can be read."""
    errors = []
    for case in located.listing(choices, "region").cases:
        try:
            return len(read_scan(case.image).space)
        except MedbenchError as error:
            errors.append(error)
    raise errors[0]


def _questionnaire(regions: Dataset, subject: Subject, params: MedVisionParameters) -> Questionnaire:
    split = regions.splits.get(params.split)
    if params.checkpoint and params.split not in regions.scored:
        unseen = (
            f"The checkpoint may have been selected on the {params.split} cases of {regions.name}, or there are none."
        )
        raise MedbenchError(regions.objections[0] if regions.objections else f"{unseen} Choose another split.")
    if split is None or split.truth is None or not subject.names:
        raise MedbenchError(f"{regions.name} has no {params.split} cases with masks, so there is nothing to ask about.")
    everything = building.questions_on(regions, split, subject, params)
    reasons = ", ".join(f"{count} {reason}" for reason, count in subject.passed_over.items())
    notes = (f"Structures that were not asked about, slice by slice: {reasons}.",) * bool(reasons)
    if not everything:
        causes = " ".join([*notes, *(fault.message for fault in regions.faults[:3])])
        raise MedbenchError(
            f"The {params.split} cases of {regions.name} give no {params.task} question. {causes}".strip()
        )
    questions = selected(everything, lambda question: question.task_name, params)
    content = [(each.id, each.target, each.group, each.wording) for each in questions]
    shared = {each.name: getattr(regions, each.name) for each in fields(regions)}
    shared |= {
        "task": params.task,
        "checksum": files.fingerprint(regions.checksum, params.split, params.window, content),
        "reduced": regions.reduced or len(questions) < len(everything),
        "notes": regions.notes + notes,
    }
    return Questionnaire(
        **shared,
        questions=tuple(questions),
        asked_of=params.split,
        regions=regions,
        practice=partial(_practice, regions, subject, params),
        unnamed=() if subject.landmarks else tuple(filter(str.isdecimal, regions.classes)),
        label_tables=building.label_tables(regions, subject),
    )


def _practice(regions: Dataset, subject: Subject, params: MedVisionParameters) -> list[Question]:
    if (train := regions.splits.get("train")) is None:
        return []
    cases = train.subset(np.array(sample_rows(len(train), _PRACTICE_CASES)))
    return building.questions_on(regions, cases, replace(subject, passed_over=Counter()), params)
