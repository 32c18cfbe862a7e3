"""What `dataset` means for each task: a public set, the phantom, a user's table, or "auto"."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open

from medbench.benchmarks.benchx.datasets import case_reports, labelled, masked, own, reported
from medbench.benchmarks.benchx.datasets.base import MASKED_SIDE, TASKS, Collection, Film, Source, lost
from medbench.benchmarks.benchx.datasets.lists import apply_lists, find_lists
from medbench.benchmarks.benchx.datasets.masks import MaskFile
from medbench.benchmarks.benchx.datasets.phantom import phantom
from medbench.benchmarks.benchx.datasets.prepare import prepare, summary_of
from medbench.benchmarks.benchx.datasets.splits import complete_splits, split_by_patient
from medbench.benchmarks.benchx.features import digests_of
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.data.cases import SPLITS, Dataset, Split
from medbench.data.choices import Choices
from medbench.data.faults import Fault
from medbench.data.finding import check_suits, existing_path, own_name, stand_in_note
from medbench.data.identifying import identify
from medbench.data.leaks import guarded
from medbench.data.listing import Listing
from medbench.data.own import CASES_TABLE, read_listing
from medbench.data.public.regions import SETS
from medbench.data.splitting import split_listing
from medbench.errors import MedbenchError, Unavailable, listing
from medbench.methods.datasets import choices_of
from medbench.training.checkpoint import find_checkpoint

SEEN = "seen"  # a checkpoint's array of the images that trained or selected it
_KERMANY = SETS["kermany_lung_cxr"]
_BENCHX = (*labelled.SOURCES, *masked.SOURCES, *reported.SOURCES)


def _list_kermany(folder: Path, task: str) -> Collection:
    found = Collection([], MASKED_SIDE, ("NORMAL", "PNEUMONIA"), region="lung")
    for entry in _KERMANY.read(folder).entries:
        image, mask, label = entry.image, entry.mask, str(entry.label).upper()
        film = Film(entry.id, (image,) if image.is_file() else lost("missing image", f"{image} does not exist."))
        film.label = (found.classes.index(label),) if label in found.classes else lost("no label", f"{image}: {label}.")
        film.mask = MaskFile(mask) if mask and mask.is_file() else lost("missing mask", f"{image} has no mask.")
        found.films.append(replace(film, patient=entry.patient))
    return split_by_patient(found)


SOURCES = {
    source.name: source
    for source in (
        Source(
            _KERMANY.name,
            TASKS[:2],
            lambda folder: (folder / _KERMANY.marker).is_file() and (folder / "chest_xray").is_dir(),
            _list_kermany,
            _KERMANY.source,
            _KERMANY.licence,
            f"{_KERMANY.marker}, chest_xray/ and lung_masks/",
        ),
        *case_reports.SOURCES,
        *_BENCHX,
    )
}
NAMES = {name: source.tasks for name, source in SOURCES.items()}


def load(params: BenchXParameters) -> Dataset:
    choices = choices_of(params)
    dataset = _resolve(params, choices)
    dataset = guarded(
        dataset, choices, also_seen=partial(_prepared_alike, params.checkpoint) if params.checkpoint else None
    )
    trains = params.checkpoint is None and params.task != "retrieval" and params.transfer != "zero_shot"
    needed = SPLITS if trains else () if params.checkpoint else ["test"]
    if absent := [split for split in needed if split not in dataset.splits]:
        untrained = "" if "test" in absent else ', or set checkpoint or transfer="zero_shot" to do without training'
        message = (
            f"{dataset.name} has no usable case in {listing(absent)}. Add some{untrained}. {summary_of(dataset.faults)}"
        )
        raise MedbenchError(message.strip())
    return dataset


def seen_in(*splits: Split) -> np.ndarray:
    """Digests of the images as they were prepared."""
    digests = b"".join(digest[:8] for split in splits for digest in digests_of(split.images))
    return np.frombuffer(digests, np.uint64)


def _prepared_alike(checkpoint: str, split: Split) -> np.ndarray:
    with safe_open(find_checkpoint(checkpoint), framework="numpy") as file:
        seen = file.get_tensor(SEEN) if SEEN in file.keys() else []  # noqa: SIM118
    return np.isin(seen_in(split), seen) & (split.digests != 0)


def _resolve(params: BenchXParameters, choices: Choices) -> Dataset:
    name = params.dataset.lower()
    if name == "auto":
        source = SOURCES[_KERMANY.name if params.task in NAMES[_KERMANY.name] else "covid_cxr_notes"]
        if (folder := source.folder()) is None:
            return _phantom(params, source.absent())
        return _public(source, folder, params)
    if name == "phantom":
        return _phantom(params)
    if name in SOURCES:
        return _public(SOURCES[name], SOURCES[name].folder(), params)
    return _from_path(existing_path(params.dataset, ["auto", "phantom", *NAMES]).resolve(), params, choices)


def claims(dataset: str, given: Mapping[str, str]) -> dict[str, str] | None:
    if dataset.lower() in NAMES and dataset.lower() not in SETS:
        return {"task": NAMES[dataset.lower()][0]}
    return {} if given.get("task") in TASKS[1:] else None


def catalogue() -> pd.DataFrame:
    rows = [
        (
            name,
            ", ".join(each.tasks),
            "yes" if each.folder() else "no",
            each.licence,
            each.access,
            f"{name}/: {each.layout}",
        )
        for name, each in SOURCES.items()
    ]
    return pd.DataFrame(rows, columns=["dataset", "tasks", "on disk", "licence", "source", "layout"])


def _phantom(params: BenchXParameters, cause: Unavailable | None = None) -> Dataset:
    if params.splits is not None:
        before = f"{stand_in_note(cause)} " if cause else ""
        raise MedbenchError(f"{before}The phantom takes no split lists. Unset splits, or name a dataset.")
    return replace(phantom(params.task, params.limit), notes=()).standing_in(cause)


def _from_path(path: Path, params: BenchXParameters, choices: Choices) -> Dataset:
    """A folder is a public set if it has that set's layout, unless it holds cases.csv."""
    sources = list(SOURCES.values()) if path.is_dir() and not (path / CASES_TABLE).is_file() else []
    known = [each for each in sources if path.name in (each.name, *each.aliases) and each.holds(path)]
    # The two parts of the COVID-19 collection have one layout.
    known = known or [each for each in sources if each.name != "covid_cxr" and each.holds(path)]
    if len(known) > 1:
        raise MedbenchError(f"{path} holds several sets ({listing(each.name for each in known)}). Name one's folder.")
    if known:
        return _public(known[0], path, params)
    listed = read_listing(path, choices, own.NEEDS[params.task], task=params.task)
    name = listed.name if path.is_dir() or path.name.lower() == CASES_TABLE else path.stem
    listed.name = own_name(name, (*SOURCES, "phantom"))
    found = own.collection_of(listed, identify(listed.entries, choices), params.task, choices)
    dataset = _prepared(listed.name, found, params, partial(_split_own, listed, choices))
    if 2 * len(dataset.faults) > len(found.films):
        raise MedbenchError(
            f"Most of the {len(found.films):,} cases in {path} cannot be used. {summary_of(dataset.faults)}"
        )
    # Split lists may name cases that the table lacks.
    return replace(dataset, official_splits=False, partial=found.complete > len(found.films), **listed.details)


def _split_own(listed: Listing, choices: Choices, found: Collection) -> None:
    """Split lists may have set the films' splits, and left some out."""
    films = {film.id: film for film in found.films}
    listed.entries = [
        replace(entry, split=films[entry.title].split) for entry in listed.entries if entry.title in films
    ]
    split_listing(listed, choices)
    for entry in listed.entries:
        films[entry.title].split = entry.split
    found.notes += listed.notes


def _public(source: Source, folder: Path | None, params: BenchXParameters) -> Dataset:
    check_suits(source.name, source.tasks, params.task)
    if folder is None:
        raise source.absent()
    found = source.list(folder.resolve(), params.task)
    dataset = _prepared(source.name, found, params)
    notes, present = list(dataset.notes), sum(not isinstance(film.images, Fault) for film in found.films)
    if incomplete := present < (whole := max(found.complete, len(found.films))):
        notes.append(f"{source.name} is partial: {present:,} of {whole:,}.")
    if source in _BENCHX and not found.official:
        notes.append("The splits are not BenchX's, so its published scores are not comparable.")
    return replace(dataset, origin="official", licence=source.licence, partial=incomplete, notes=tuple(notes))


def _prepared(
    name: str, found: Collection, params: BenchXParameters, split: Callable[[Collection], None] = complete_splits
) -> Dataset:
    if not found.films:
        raise MedbenchError(f"{name} lists no usable case. {summary_of(found.faults) or 'Check its files.'}")
    found.films.sort(key=lambda film: film.id)
    if repeated := [film.id for film, following in pairwise(found.films) if film.id == following.id]:
        raise MedbenchError(f"{name} lists these cases twice: {listing(repeated)}. Give each one entry, in one split.")
    lists = find_lists(name, params.splits, found.notes)
    fractions = {} if lists is None else apply_lists(found, lists, required=params.splits is not None)
    split(found)
    dataset = prepare(name, found, params.task, params.limit, fractions)
    if params.strict and dataset.faults:
        faults = " ".join(dataset.remarks[len(dataset.notes) :])
        raise MedbenchError(f"{name} has faults. {faults} Repair them, or unset strict.")
    return dataset
