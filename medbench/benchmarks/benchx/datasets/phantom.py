"""Synthetic chest films with findings, masks and matching reports, so that all four tasks run with no data.

A finding's size and contrast overlap with what a normal chest shows, so no model can be perfect.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from medbench import files
from medbench.benchmarks.benchx.datasets.base import target_for
from medbench.benchmarks.benchx.datasets.prepare import kind_and_classes
from medbench.benchmarks.benchx.datasets.splits import fractions_of
from medbench.data.cases import Dataset, Images, Split, lazy, packed
from medbench.data.listing import Listing
from medbench.data.phantom import IMAGES_PER_PATIENT

CLASSES = ("cardiomegaly", "consolidation", "effusion", "nodule")
PATIENTS = {"train": 300, "val": 60, "test": 120}
PRETRAINING_PATIENTS = 1000
SIDE = 64
PROMPTS = {
    "cardiomegaly": ["The heart is mildly enlarged.", "The heart is markedly enlarged.", "Mild cardiomegaly."],
    "consolidation": [f"There is {side} lung consolidation." for side in ("left", "right")],
    "effusion": [f"{size} {side} pleural effusion." for size in ("Small", "Large") for side in ("left", "right")],
    "nodule": [f"A nodule in the {side} {zone} zone." for side in ("left", "right") for zone in ("upper", "lower")],
}
# For each class, the wordings of its absence and then of its presence. The first is the usual one.
_WORDINGS = {
    "cardiomegaly": (
        ("The heart size is normal.", "No cardiomegaly."),
        ("The heart is {size}ly enlarged.", "{size} cardiomegaly."),
    ),
    "consolidation": (
        ("No focal consolidation.", "There is no consolidation."),
        ("There is {side} lung consolidation.", "Patchy {side} lung consolidation."),
    ),
    "effusion": (
        ("No pleural effusion.", "The costophrenic angles are sharp."),
        ("{size} {side} pleural effusion.", "There is a {size} {side} effusion."),
    ),
    "nodule": (
        ("", "No nodule is seen."),
        ("A nodule in the {side} {size} zone.", "{side} {size} zone nodule."),
    ),
}
_SIZES = {"cardiomegaly": ("mild", "marked"), "effusion": ("small", "large"), "nodule": ("upper", "lower")}
_PREVALENCE, _USUAL_WORDING = 0.3, 0.85
_SEED = 20_237
_AXIS = ((np.arange(SIDE) + 0.5) * 2 / SIDE - 1).astype(np.float32)


class _Finding(NamedTuple):
    """`side` is 1 for the patient's left, which is the image's right, and -1 for the other."""

    side: int
    grade: int


def phantom(task: str, limit: int | None = None) -> Dataset:
    """The same cases on every call, whatever the run's seed."""
    kind, classes = kind_and_classes(Listing(label_names=CLASSES, multilabel=True, classes=("opacity",)), task)
    splits = {name: _cases(name, number, count) for number, (name, count) in enumerate(PATIENTS.items())}
    for name, split in splits.items():
        if target_for(task).regions and split.truth is not None:
            present = np.array([[mask().any()] for mask in split.truth], int)
            splits[name] = replace(split, labels=present, spacing_mm=np.full((len(split), 2), np.nan))
        else:
            splits[name] = replace(split, truth=None)
    identity = files.fingerprint(_SEED, [files.array_digest(split.images.array) for split in splits.values()])
    whole = Dataset("phantom", kind, classes, splits, "", "phantom", "MIT", files_checksum=identity)
    splits = whole.limited(limit).splits
    contents = [
        [None if column is None else column.tolist() for column in (split.ids, split.labels, split.texts)]
        for split in splits.values()
    ]
    return replace(
        whole,
        splits=splits,
        checksum=files.fingerprint(identity, kind, contents),
        reduced=splits is not whole.splits,
        fractions=fractions_of(splits["train"].multi_hot(len(classes))),
    )


def pretraining_pairs() -> Split:
    """Images and reports of other patients, which stand for a pretraining corpus."""
    return replace(_cases("pretraining", len(PATIENTS), PRETRAINING_PATIENTS), truth=None)


@cache
def _cases(name: str, number: int, count: int) -> Split:
    images, masks, labels, texts = [], [], [], []
    for patient in range(count):
        rng = np.random.default_rng([_SEED, number, patient])
        findings = {
            each: _Finding(2 * int(rng.integers(2)) - 1, int(rng.integers(2)))
            for each in CLASSES
            if rng.random() < _PREVALENCE
        }
        for view in range(IMAGES_PER_PATIENT):
            # The same body each time, but placed, exposed and reported afresh.
            body = np.random.default_rng([_SEED, number, patient, IMAGES_PER_PATIENT])
            image, mask = _render(findings, body, np.random.default_rng([_SEED, number, patient, 10 + view]))
            images.append(image)
            masks.append(packed(mask))
            labels.append([int(each in findings) for each in CLASSES])
            texts.append(_report(findings, rng))
    patients = [f"{name}-{patient:03}" for patient in range(count) for _ in range(IMAGES_PER_PATIENT)]
    ids = [f"{patient}-{row % IMAGES_PER_PATIENT}" for row, patient in enumerate(patients)]
    pixels = np.array(images)[..., None]
    pixels.flags.writeable = False
    columns = np.array(labels), np.array(ids), np.array(patients)
    return Split(Images.of(pixels), *columns, truth=lazy(masks), texts=np.array(texts, object))


def _report(findings: dict[str, _Finding], rng: np.random.Generator) -> str:
    sentences = []
    for name in CLASSES:
        side, grade = findings.get(name, (0, 0))
        wording = _WORDINGS[name][name in findings][int(rng.random() > _USUAL_WORDING)]
        size = _SIZES.get(name, ("", ""))[grade]
        sentences.append(wording.format(side="left" if side > 0 else "right", size=size).capitalize())
    return " ".join(filter(None, sentences))


def _render(
    findings: dict[str, _Finding], body: np.random.Generator, view: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One film, and the mask of the opacities in its lungs."""
    zoom, (across, down) = view.uniform(0.96, 1.04), view.uniform(-0.05, 0.05, 2).tolist()
    x, y = (_AXIS * zoom + across)[None], (_AXIS * zoom + down)[:, None]

    def ellipse(centre_x: float, centre_y: float, half_width: float, half_height: float) -> np.ndarray:
        distance = np.sqrt(((x - centre_x) / half_width) ** 2 + ((y - centre_y) / half_height) ** 2)
        return _edge((1 - distance) * min(half_width, half_height))

    width, height, floor = body.uniform(0.31, 0.35), body.uniform(0.68, 0.76), body.uniform(0.56, 0.64)
    lungs = {side: ellipse(0.43 * side, 0.02, width, height) * _edge(floor - y) for side in (-1, 1)}
    enlarged = 0.1 + 0.1 * findings["cardiomegaly"].grade if "cardiomegaly" in findings else 0.0
    heart = ellipse(0.1, 0.32, 0.25 + enlarged + body.normal(0, 0.028), 0.26 + enlarged / 3)
    air = (lungs[-1] + lungs[1]) * (1 - heart)
    ribs = np.sin(21 * (y - 0.3 * x**2) + body.uniform(0, 6.3))
    image = 0.08 + 0.52 * ellipse(0, 0.2, 0.92, 1.25) + 0.12 * heart + air * (0.035 * ribs - 0.38)
    # Vessels seen end on, which look like faint nodules.
    for _ in range(body.poisson(1.0)):
        image += (
            body.uniform(0.05, 0.2) * air * ellipse(body.uniform(-0.65, 0.55), body.uniform(-0.65, 0.55), 0.05, 0.05)
        )
    mask = np.zeros((SIDE, SIDE), bool)
    for name, (side, grade) in findings.items():
        if name == "consolidation":
            place = side * body.uniform(0.38, 0.48), body.uniform(-0.25, 0.05)
            region, contrast = ellipse(*place, *body.uniform(0.17, 0.26, 2).tolist()) * air, body.uniform(0.02, 0.28)
        elif name == "effusion":
            level = floor - body.normal(0.17 + 0.2 * grade, 0.045) - 0.25 * (side * x - 0.43)
            region, contrast = lungs[side] * (1 - heart) * _edge(y - level), body.uniform(0.26, 0.38)
        elif name == "nodule":
            place = side * body.uniform(0.42 + 0.1 * grade, 0.5 + 0.1 * grade), body.normal(0.52 * grade - 0.42, 0.05)
            region, contrast = ellipse(*place, *[body.uniform(0.07, 0.12)] * 2), body.uniform(0.2, 0.45)
        else:
            continue
        image += contrast * region
        mask |= region > 0.5
    image = view.uniform(0.9, 1.1) * image + view.normal(0, 0.02) * x + view.normal(0, 0.02) * y
    image += 0.04 * view.standard_normal((SIDE, SIDE), np.float32)
    return np.clip(255 * image, 0, 255).astype(np.uint8), mask.view(np.uint8)


def _edge(depth: np.ndarray) -> np.ndarray:
    """From 0 outside to 1 inside, over about a pixel."""
    return np.minimum(np.maximum(0.5 + 25 * depth, 0), 1)
