"""A user's listed cases as films: an image each, with any of labels, a mask, a report and a second view."""

from pathlib import Path

import numpy as np

from medbench.benchmarks.benchx.datasets.base import MASKED_SIDE, PLAIN_SIDE, Collection, Film, lost
from medbench.benchmarks.benchx.datasets.masks import Boxes, MaskFile, check_coded_alike
from medbench.data.cases import flags_of
from medbench.data.choices import Choices
from medbench.data.classes import says_negative
from medbench.data.faults import Fault
from medbench.data.identifying import Contents
from medbench.data.labels import encode_listing
from medbench.data.listing import Case, Listing
from medbench.data.unpacked import stem
from medbench.errors import MedbenchError

NEEDS = {"classification": "label", "segmentation": "region", "report": "text", "retrieval": "text"}
_SIZED_BY, _SIDE_STEP = 16, 32


def collection_of(listed: Listing, contents: list[Contents], task: str, choices: Choices) -> Collection:
    """One film for each entry, in their order. For a checkpoint, the truth may be absent."""
    entries, masked = listed.entries, any(entry.mask for entry in listed.entries)
    found = Collection([], _side(entries, contents, MASKED_SIDE if masked else PLAIN_SIDE), faults=listed.faults)
    names = {name for entry in entries for name in (entry.label or "").split("|")}
    for entry in entries:
        images = (entry.fault if task != "report" else None) or _present(entry, "image", entry.image, *entry.channels)
        film = Film(entry.title, images, text=entry.text, patient=entry.patient, split=entry.split, place=entry.place)
        film.listed_as, film.mask = stem(entry.title), _mask(entry, names) if masked else None
        found.films.append(film)
    if task == "segmentation":
        check_coded_alike(film.mask for film in found.films)
    if task in ("classification", "retrieval"):
        _label(found, listed, task, choices)
    truths = {"label": found.classes, "region": masked, "text": any(entry.text for entry in entries)}
    if not truths[NEEDS[task]] and (task == "retrieval" or not choices.seen):
        wanted = {"label": "labels", "region": "masks", "text": "reports"}[NEEDS[task]]
        otherwise = "" if task == "retrieval" else ", or set checkpoint to predict without them"
        cause = " ".join([f"{listed.name} has no {wanted}, which {task} needs.", *listed.read])
        raise MedbenchError(f"{cause} Add a column of them{otherwise}.")
    if task == "classification" and len(found.classes) == 1 and not found.multilabel and not choices.seen:
        raise MedbenchError(f"{listed.name} has only the class {found.classes[0]!r}. Add cases of another.")
    return found


def _label(found: Collection, listed: Listing, task: str, choices: Choices) -> None:
    rows = [row for row, entry in enumerate(listed.entries) if entry.label is not None]
    if not rows:
        return
    encoded = encode_listing(listed, [listed.entries[row] for row in rows], None, choices)
    found.classes, found.multilabel = encoded.classes, encoded.task == "multilabel"
    found.notes += encoded.notes
    found.objections = encoded.objections if task == "classification" else ()
    for row, flags in zip(rows, flags_of(encoded.labels["all"], len(found.classes)), strict=True):
        found.films[row].label = tuple(np.flatnonzero(flags).tolist())


def _present(entry: Case, kind: str, *paths: Path) -> tuple[Path, ...] | Fault:
    for path in paths:
        if len(path.name) > 255 or not path.is_file():
            return lost(f"missing {kind}", f"{entry.place or entry.id}: {path} does not exist.")
    return tuple(path.resolve() for path in paths)


def _mask(entry: Case, names: set[str]) -> MaskFile | Boxes | Fault:
    if entry.mask is not None:
        paths = _present(entry, "mask", entry.mask)
        return paths if isinstance(paths, Fault) else MaskFile(paths[0])
    if entry.label is not None and all(not name or says_negative(name, names) for name in entry.label.split("|")):
        return Boxes()
    return lost("missing mask", f"{entry.place or entry.image}: the mask is blank.")


def _side(entries: list[Case], contents: list[Contents], most: int) -> int:
    """Small images are not enlarged to `most`."""
    shapes = [each.shape for _, each in sorted(zip((entry.title for entry in entries), contents, strict=True))]
    longest = max((max(shape[:-1]) for shape in [shape for shape in shapes if shape][:_SIZED_BY]), default=most)
    return min(-(-longest // _SIDE_STEP) * _SIDE_STEP, most)
