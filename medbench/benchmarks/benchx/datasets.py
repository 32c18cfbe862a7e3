"""What `dataset` means for each task: a public set, the phantom, a user's table, or "auto"."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pandas as pd

from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.openmedia.public import SETS
from medbench.data.case_tables import CASES_TABLE
from medbench.data.cases import SPLITS
from medbench.data.faults import Fault
from medbench.data.finding import check_suits, existing_path, own_name, stand_in_note
from medbench.errors import MedbenchError, listing
from medbench.radiographs import case_reports, labelled, masked, own, reported
from medbench.radiographs.base import MASKED_SIDE, TASKS, Collection, Film, Radiographs, Source, lost
from medbench.radiographs.joining import split_by_patient
from medbench.radiographs.lists import apply_lists, find_lists
from medbench.radiographs.masks import MaskFile
from medbench.radiographs.phantom import phantom
from medbench.radiographs.prepare import prepare, summary_of
from medbench.radiographs.splits import complete_splits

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


def load(params: BenchXParameters) -> Radiographs:
    name = params.dataset.lower()
    if name == "auto":
        source = SOURCES[_KERMANY.name if params.task in NAMES[_KERMANY.name] else "covid_cxr_notes"]
        if (folder := source.folder()) is None:
            return _phantom(params, stand_in_note(source.absent()))
        return _public(source, folder, params)
    if name == "phantom":
        return _phantom(params)
    if name in SOURCES:
        return _public(SOURCES[name], SOURCES[name].folder(), params)
    return _from_path(existing_path(params.dataset, ["auto", "phantom", *NAMES]).resolve(), params)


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


def _phantom(params: BenchXParameters, *notes: str) -> Radiographs:
    if params.splits is not None:
        raise MedbenchError(" ".join([*notes, "The phantom takes no split lists. Unset splits, or name a dataset."]))
    return replace(phantom(params.task, params.limit), notes=notes)


def _from_path(path: Path, params: BenchXParameters) -> Radiographs:
    """A folder is a public set if it has that set's layout, unless it holds cases.csv."""
    sources = list(SOURCES.values()) if path.is_dir() and not (path / CASES_TABLE).is_file() else []
    known = [each for each in sources if path.name in (each.name, *each.aliases) and each.holds(path)]
    # The two parts of the COVID-19 collection have one layout.
    known = known or [each for each in sources if each.name != "covid_cxr" and each.holds(path)]
    if len(known) > 1:
        raise MedbenchError(f"{path} holds several sets ({listing(each.name for each in known)}). Name one's folder.")
    if known:
        return _public(known[0], path, params)
    table = own.table_in(path) if path.is_dir() else path
    name = table.parent.name if path.is_dir() or table.name.lower() == CASES_TABLE else table.stem
    found = own.list_own(table, params.task, predicting=params.checkpoint is not None)
    dataset = _prepared(own_name(name, (*SOURCES, "phantom")), found, params)
    if 2 * len(dataset.faults) > len(found.films):
        raise MedbenchError(
            f"Most of the {len(found.films):,} cases in {table} cannot be used. {summary_of(dataset.faults)}"
        )
    return replace(dataset, official_splits=False)


def _public(source: Source, folder: Path | None, params: BenchXParameters) -> Radiographs:
    check_suits(source.name, source.tasks, params.task)
    if folder is None:
        raise source.absent()
    found = source.list(folder.resolve(), params.task)
    dataset = _prepared(source.name, found, params)
    notes, present = list(dataset.notes), sum(not isinstance(film.images, Fault) for film in found.films)
    if partial := present < (whole := max(found.complete, len(found.films))):
        notes.append(f"{source.name} is partial: {present:,} of {whole:,}.")
    if source in _BENCHX and not found.official:
        notes.append("The splits are not BenchX's, so its published scores are not comparable.")
    return replace(dataset, origin="official", licence=source.licence, partial=partial, notes=tuple(notes))


def _prepared(name: str, found: Collection, params: BenchXParameters) -> Radiographs:
    if not found.films:
        raise MedbenchError(f"{name} lists no usable case. {summary_of(found.faults) or 'Check its files.'}")
    found.films.sort(key=lambda film: film.id)
    if repeated := [film.id for film, following in pairwise(found.films) if film.id == following.id]:
        raise MedbenchError(f"{name} lists these cases twice: {listing(repeated)}. Give each one entry, in one split.")
    lists = find_lists(name, params.splits, found.notes)
    fractions = {} if lists is None else apply_lists(found, lists, required=params.splits is not None)
    complete_splits(found)
    dataset = prepare(name, found, params.task, params.limit, fractions)
    if params.strict and dataset.faults:
        faults = " ".join(dataset.remarks[len(dataset.notes) :])
        raise MedbenchError(f"{name} has faults. {faults} Repair them, or unset strict.")
    trains = params.checkpoint is None and params.task != "retrieval" and params.transfer != "zero_shot"
    if absent := [split for split in (SPLITS if trains else ["test"]) if split not in dataset.splits]:
        untrained = ', or set checkpoint or transfer="zero_shot" to do without training' * ("test" not in absent)
        message = f"{name} has no usable case in {listing(absent)}. Add some{untrained}. {summary_of(dataset.faults)}"
        raise MedbenchError(message.strip())
    return dataset
