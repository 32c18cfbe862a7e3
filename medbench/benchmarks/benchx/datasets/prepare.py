"""From listed films to a dataset: what the task can use, read once into the cache, in its splits."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from medbench import files
from medbench.benchmarks.benchx.datasets.base import SEGMENTATION, target_for
from medbench.benchmarks.benchx.datasets.masks import MaskFile
from medbench.benchmarks.benchx.datasets.pixels import read_film
from medbench.benchmarks.benchx.datasets.splits import fractions_of
from medbench.data.cases import SPLITS, Dataset, Images, Split, lazy, stratified_order
from medbench.data.example_cache import Cached, cached_examples
from medbench.data.examples import Examples, Form
from medbench.data.faults import Fault, in_split, lost, summary_of
from medbench.data.listing import Case, Drawing, Listing, metadata_of
from medbench.errors import MedbenchError
from medbench.targets import Target


def prepare(found: Listing, task: str, limit: int | None, listed: dict[int, set[str]]) -> Dataset:
    """`listed` holds the ids in each fraction, where lists give them."""
    faults, target = list(found.faults), target_for(task)
    usable = []
    for film in found.cases:
        if fault := _fault_in(film, target):
            faults += in_split([fault], film.split)
        else:
            usable.append(film)
    films = _limited(found, usable, limit)
    reduced, notes = len(films) < len(usable), list(found.remarks)
    films, cases, digests = _read(found, films, target, faults)
    assigned = np.array([film.split for film in films])
    splits = cases.divided(assigned)

    kind, classes = kind_and_classes(found, task)
    training = cases.subset(np.flatnonzero(assigned == "train"))
    fractions = fractions_of(training.multi_hot(len(classes)))
    given = {per_cent: np.flatnonzero([case in ids for case in training.ids]) for per_cent, ids in listed.items()}
    if given and not reduced and all(map(len, given.values())):
        fractions |= given
    elif target.classifies and len(training) and (found.official or given):
        notes.append("The 1% and 10% fractions are drawn by medbench.")
    if target.text:
        notes += _shared_reports(cases, assigned)
    arrays = files.array_digest(*digests, cases.labels, cases.ids, cases.patients, assigned, *fractions.values())
    return Dataset(
        found.name,
        kind,
        classes,
        splits,
        files.fingerprint(arrays, kind, classes, None if cases.texts is None else cases.texts.tolist()),
        reduced=reduced,
        notes=tuple(notes),
        faults=tuple(faults),
        files_checksum=files.fingerprint([(film.title, film.image.stat().st_size) for film in usable]),
        objections=found.objections,
        fractions=fractions,
        official_splits=found.official and found.source is not None,
        **found.details,
    )


def kind_and_classes(found: Listing, task: str) -> tuple[Any, tuple[str, ...]]:
    if target_for(task).regions:
        return SEGMENTATION, found.classes or ("finding",)
    single = "binary" if len(found.label_names) <= 2 else "multiclass"
    return task if target_for(task).text else "multilabel" if found.multilabel else single, found.label_names


def _fault_in(case: Case, target: Target) -> Fault | None:
    truth = case.drawing if target.regions else case.classes if target.classifies or target.ranked else None
    for part in (case.fault, truth):
        if isinstance(part, Fault):
            return part
    if target.text and case.text is not None and not any(map(str.isalnum, case.text)):
        return lost("empty report", f"{case.place}: {case.title} has no report.")
    return None


def _limited(found: Listing, cases: list[Case], limit: int | None) -> list[Case]:
    """Chosen before any image is read, so that a trial run does not prepare the whole set."""
    if limit is None:
        return cases
    members = ([case for case in cases if case.split == split] for split in SPLITS)
    chosen = {each[row].title for each in members for row in stratified_order(found.multi_hot(each))[:limit]}
    return [case for case in cases if case.title in chosen]


def _read(
    found: Listing, cases: list[Case], target: Target, faults: list[Fault]
) -> tuple[list[Case], Split, list[np.ndarray]]:
    """The films that could be read, their cases, and the digests of their images and masks."""

    def cached(readable: list[Case], views: int, what: str) -> tuple[Images, Cached]:
        form = Form((found.side, found.side), views)
        result = cached_examples(readable, form, 1, what, np.dtype(np.uint8))
        read = set(result.case_of.tolist())
        unread = [case for row, case in enumerate(cases) if row not in read]
        faults.extend(fault._replace(split=case.split) for case, fault in zip(unread, result.faults, strict=True))
        if result.inputs is None:
            raise MedbenchError(f"{found.name} has no usable case. {summary_of(faults)}".strip())
        return result.inputs, result

    readable = [Case.of(case.title, case.files, read=partial(_read_views, case.files)) for case in cases]
    images, read = cached(readable, len(readable[0].files) if readable else 1, found.name)
    cases, digests, truth = [cases[at] for at in read.case_of], [read.digests], None
    own = read.case_digests
    if target.regions and cases[0].drawing is not None:
        masks, drawn = cached([_mask_case(case) for case in cases], 1, f"{found.name}'s masks")
        cases, images = [cases[at] for at in drawn.case_of], images.subset(drawn.case_of)
        digests, own = [read.digests[drawn.case_of], drawn.digests], own[drawn.case_of]
        labels: np.ndarray | None = drawn.flags.astype(int)
        truth = lazy([partial(_mask_at, masks, row) for row in range(len(masks))])
    else:
        labels = _labels(found, cases, target)
    spacing_mm = np.full((len(cases), 2), np.nan) if target.regions else None
    ids, patients = np.array([case.title for case in cases]), np.array([case.owner for case in cases])
    texts = None if cases[0].text is None else np.array([case.text for case in cases], object)
    return (
        cases,
        Split(images, labels, ids, patients, truth, spacing_mm, texts=texts, digests=own, metadata=metadata_of(cases)),
        digests,
    )


def _mask_at(masks: Images, row: int) -> np.ndarray:
    return masks[row][..., 0]


def _labels(found: Listing, cases: list[Case], target: Target) -> np.ndarray | None:
    flags = found.multi_hot(cases).astype(int)
    if target.classifies and found.label_names:
        return flags if found.multilabel else flags.argmax(axis=1)
    return flags if target.text and cases[0].text is not None else None


def _read_views(paths: tuple[Path, ...], form: Form) -> Examples:
    views, scans = zip(*(read_film(path, form.space[0]) for path in paths), strict=True)
    return Examples(np.stack(views, axis=-1)[None], np.ones((1, 1), bool), digest=scans[0].digest)


def _mask_case(case: Case) -> Case:
    image, mask = case.image, cast(Drawing, case.drawing)
    sources = (image, mask.path) if isinstance(mask, MaskFile) else (image,)
    return Case.of(case.title, sources, read=partial(_read_mask, mask, image), detail=repr(mask))


def _read_mask(mask: Drawing, image: Path, form: Form) -> Examples:
    pixels = mask.draw(image, form.space[0]).astype(np.uint8)
    return Examples(pixels[None, ..., None], np.array([[(pixels == 1).any()]]))


def _shared_reports(cases: Split, assigned: np.ndarray) -> list[str]:
    if cases.texts is None or cases.patients is None:
        return []
    texts = [" ".join(text.casefold().split()) for text in cases.texts]
    if len(set(texts)) == len(texts):
        return []
    owners = Counter(text for text, _ in set(zip(texts, cases.patients.tolist(), strict=True)))
    trained = {text for text, split in zip(texts, assigned, strict=True) if split == "train"}
    seen = [text in trained for text, split in zip(texts, assigned, strict=True) if split == "test"]
    return [
        f"The {len(texts):,} cases have {len(owners):,} distinct reports, of which "
        f"{sum(count > 1 for count in owners.values()):,} are shared between patients. "
        f"Test cases whose report is also a training case's: {sum(seen):,} of {len(seen):,}."
    ]
