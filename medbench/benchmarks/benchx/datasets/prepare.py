"""From listed films to a dataset: what the task can use, read once into the cache, in its splits."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from medbench import files
from medbench.benchmarks.benchx.datasets.base import Collection, Film, lost
from medbench.benchmarks.benchx.datasets.masks import Drawing, MaskFile
from medbench.benchmarks.benchx.datasets.pixels import read_film
from medbench.benchmarks.benchx.datasets.splits import fractions_of
from medbench.data.cases import SPLITS, Dataset, Images, Split, lazy, stratified_order
from medbench.data.example_cache import Cached, cached_examples
from medbench.data.examples import Examples, Form, Item
from medbench.data.faults import Fault, in_split
from medbench.errors import MedbenchError


def prepare(name: str, found: Collection, task: str, limit: int | None, listed: dict[int, set[str]]) -> Dataset:
    """`listed` holds the ids in each fraction, where lists give them."""
    faults = list(found.faults)
    usable = []
    for film in found.films:
        if fault := _fault_in(film, task):
            faults += in_split([fault], film.split)
        else:
            usable.append(film)
    films = _limited(found, usable, limit)
    reduced, notes = len(films) < len(usable), list(found.notes)
    films, cases, digests = _read(name, found, films, task, faults)
    assigned = np.array([film.split for film in films])
    splits = cases.divided(assigned)

    kind, classes = kind_and_classes(found, task)
    training = cases.subset(np.flatnonzero(assigned == "train"))
    fractions = fractions_of(training.flags(len(classes)))
    given = {per_cent: np.flatnonzero([case in ids for case in training.ids]) for per_cent, ids in listed.items()}
    if given and not reduced and all(map(len, given.values())):
        fractions |= given
    elif task == "classification" and len(training) and (found.official or given):
        notes.append("The 1% and 10% fractions are drawn by medbench.")
    if task in ("report", "retrieval"):
        notes += _shared_reports(cases, assigned)
    arrays = files.array_digest(*digests, cases.labels, cases.ids, cases.patients, assigned, *fractions.values())
    return Dataset(
        name,
        kind,
        classes,
        splits,
        files.fingerprint(arrays, kind, classes, None if cases.texts is None else cases.texts.tolist()),
        "user",
        reduced=reduced,
        notes=tuple(notes),
        faults=tuple(faults),
        files_checksum=files.fingerprint([(film.id, _images(film)[0].stat().st_size) for film in usable]),
        objections=found.objections,
        fractions=fractions,
        official_splits=found.official,
    )


def kind_and_classes(found: Collection, task: str) -> tuple[Any, tuple[str, ...]]:
    if task == "segmentation":
        return "segmentation2d", (found.region,)
    single = "binary" if len(found.classes) <= 2 else "multiclass"
    return task if task != "classification" else "multilabel" if found.multilabel else single, found.classes


def summary_of(faults: Sequence[Fault]) -> str:
    """For an error: how many of each kind, and the first few."""
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in Counter(fault.kind for fault in faults).most_common())
    return " ".join([f"Skipped: {kinds}.", *(fault.message for fault in faults[:3])]) if faults else ""


def _fault_in(film: Film, task: str) -> Fault | None:
    for part in (film.images, film.mask if task == "segmentation" else None if task == "report" else film.label):
        if isinstance(part, Fault):
            return part
    if task in ("report", "retrieval") and film.text is not None and not any(map(str.isalnum, film.text)):
        return lost("empty report", f"{film.place}: {film.id} has no report.")
    return None


def _limited(found: Collection, films: list[Film], limit: int | None) -> list[Film]:
    """Chosen before any image is read, so that a trial run does not prepare the whole set."""
    if limit is None:
        return films
    members = ([film for film in films if film.split == split] for split in SPLITS)
    chosen = {each[row].id for each in members for row in stratified_order(found.flags(each))[:limit]}
    return [film for film in films if film.id in chosen]


def _read(
    name: str, found: Collection, films: list[Film], task: str, faults: list[Fault]
) -> tuple[list[Film], Split, list[np.ndarray]]:
    """The films that could be read, their cases, and the digests of their images and masks."""

    def cached(items: list[Item], views: int, what: str) -> tuple[Images, Cached]:
        form = Form((found.side, found.side), views)
        result = cached_examples(items, form, 1, what, np.dtype(np.uint8))
        read = set(result.item_of.tolist())
        unread = [film for row, film in enumerate(films) if row not in read]
        faults.extend(fault._replace(split=film.split) for film, fault in zip(unread, result.faults, strict=True))
        if result.inputs is None:
            raise MedbenchError(f"{name} has no usable case. {summary_of(faults)}".strip())
        return result.inputs, result

    items = [Item(film.id, _images(film), partial(_read_views, _images(film))) for film in films]
    images, read = cached(items, len(items[0].files) if items else 1, name)
    films, digests, truth = [films[at] for at in read.item_of], [read.digests], None
    own = read.item_digests
    if task == "segmentation" and films[0].mask is not None:
        masks, drawn = cached([_mask_item(film) for film in films], 1, f"{name}'s masks")
        films, images = [films[at] for at in drawn.item_of], images.subset(drawn.item_of)
        digests, own = [read.digests[drawn.item_of], drawn.digests], own[drawn.item_of]
        labels: np.ndarray | None = drawn.flags.astype(int)
        truth = lazy([partial(_mask_at, masks, row) for row in range(len(masks))])
    else:
        labels = _labels(found, films, task)
    spacing_mm = np.full((len(films), 2), np.nan) if task == "segmentation" else None
    ids, patients = np.array([film.id for film in films]), np.array([film.patient or film.id for film in films])
    texts = None if films[0].text is None else np.array([film.text for film in films], object)
    return films, Split(images, labels, ids, patients, truth, spacing_mm, texts=texts, digests=own), digests


def _mask_at(masks: Images, row: int) -> np.ndarray:
    return masks[row][..., 0]


def _labels(found: Collection, films: list[Film], task: str) -> np.ndarray | None:
    flags = found.flags(films).astype(int)
    if task == "classification" and found.classes:
        return flags if found.multilabel else flags.argmax(axis=1)
    return flags if task in ("report", "retrieval") and films[0].text is not None else None


def _images(film: Film) -> tuple[Path, ...]:
    return cast(tuple[Path, ...], film.images)


def _read_views(paths: tuple[Path, ...], form: Form) -> Examples:
    views, scans = zip(*(read_film(path, form.space[0]) for path in paths), strict=True)
    return Examples(np.stack(views, axis=-1)[None], np.ones((1, 1), bool), digest=scans[0].digest)


def _mask_item(film: Film) -> Item:
    image, mask = _images(film)[0], cast(Drawing, film.mask)
    sources = (image, mask.path) if isinstance(mask, MaskFile) else (image,)
    return Item(film.id, sources, partial(_read_mask, mask, image), repr(mask))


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
