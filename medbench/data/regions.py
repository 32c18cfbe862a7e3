"""From a listing to a dataset of images with masks, boxes or ellipses."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from medbench import files
from medbench.arrays import bounding_box, contiguous
from medbench.data import geometry
from medbench.data.cases import IGNORED, SPLITS, Dataset, Scans, Split, lazy, objects, packed
from medbench.data.choices import Choices
from medbench.data.classes import canonical, comparable
from medbench.data.columns import NO_COLUMN
from medbench.data.faults import Fault, Unusable, in_split, refuse_if_most
from medbench.data.inspection import Inspected, inspect
from medbench.data.listing import Listing, metadata_of
from medbench.data.mask_files import set_coding
from medbench.data.splitting import split_listing, split_public
from medbench.errors import MedbenchError, listing, unknown
from medbench.io.images import read_scan
from medbench.io.table import TRUTH_VALUES, plain
from medbench.targets import Target, target_of


class _Labelled(NamedTuple):
    case: Inspected
    flags: np.ndarray | None
    truth: Callable[[], np.ndarray] | None


@dataclass(frozen=True)
class _Labelling:
    """`regions` is "mask", "annotation" or empty. To localise, `stated` gives each label's meaning, or else `sought`
    the class to find. `values` holds each class's value in the masks.
    """

    target: Target
    classes: tuple[str, ...]
    regions: str
    sought: int | None = None
    stated: dict[str, bool] | None = None
    outlines: bool = False
    values: tuple[int, ...] = ()

    def __call__(self, case: Inspected, faults: list[Fault]) -> _Labelled:
        truth = self._from_mask(case) if case.mask else None if case.boxes is None else self._from_boxes(case, faults)
        flags = None if truth is None else presence(truth, self.target, len(self.classes))
        if self.stated is not None:
            flags = np.array([self.stated[str(case.entry.label)]])
            if truth is None and self.regions and not flags[0]:
                truth = np.zeros(case.shape[:-1], np.uint8)
        if truth is None and self.regions and not (self.stated and case.entry.split == "train"):
            raise Unusable(f"missing {self.regions}", f"{case.entry.image} has no {self.regions}.")
        return _Labelled(case, flags, None if truth is None else packed(truth))

    def _from_mask(self, case: Inspected) -> np.ndarray:
        assert case.mask is not None
        values = self.values
        if strangers := sorted(set(case.values) - set(values)):
            known = f"the classes are {listing(values, 20)}"
            raise Unusable("unknown class", f"{case.entry.mask} holds the value {listing(strangers)}, and {known}.")
        renumbered = np.zeros(IGNORED + 1, np.uint8)
        for index, value in enumerate(values):
            renumbered[min(value, IGNORED)] = self.sought in (None, index) if self.target.weak else index + 1
        renumbered[[0, IGNORED]] = 0, IGNORED
        box = bounding_box(given := case.mask())
        mask = np.zeros(given.shape, np.uint8)
        mask[box] = renumbered[contiguous(given[box])]
        if not self.target.shapes:
            return mask
        if self.outlines:
            return objects(0, np.array([geometry.fit_outline(geometry.pixel_centres(mask))]))
        find = geometry.boxes_in if self.target.regions == "boxes" else geometry.ellipses_in
        return np.concatenate([objects(index, find(mask == index + 1)) for index in range(max(len(values), 1))])

    def _from_boxes(self, case: Inspected, faults: list[Fault]) -> np.ndarray:
        index, rows = {canonical(name): at for at, name in enumerate(self.classes)}, []
        for box in case.boxes or ():
            if canonical(box.name) in index:
                rows.append([index[canonical(box.name)], 1, box.crowd, box.difficult, *box.geometry])
            else:
                message = f"{box.place}: {box.name!r} is none of {listing(self.classes, 20)}."
                faults.append(Fault("unknown class", "box", message))
        table = np.array(rows, float).reshape(-1, 8)
        if not self.target.weak:
            return table
        chosen = table if self.sought is None else table[table[:, 0] == self.sought]
        return geometry.fill_boxes(chosen[:, 4:], case.shape[:-1]).view(np.uint8)


def read_regions(found: Listing, choices: Choices) -> Dataset:
    """Check and split the listed cases. For a checkpoint, a user's cases may come without their truth."""
    task, finding, own = str(choices.task), choices.finding, found.source is None
    target, classes, seen = target_of(task), _given_classes(found, choices), choices.seen if own else None
    found.ignore = found.ignore if choices.ignore is None else choices.ignore
    entries = found.cases = sorted(found.cases, key=lambda entry: entry.id)
    boxed = any(entry.boxes is not None for entry in entries)
    regions = "mask" if any(entry.mask for entry in entries) else "annotation" * boxed
    stated = _stated_labels(found, finding) if target.weak else None
    if regions != "mask" and not stated and (not target.takes_boxes if boxed else not seen):
        raise MedbenchError(
            f"{found.root} has no {'masks or boxes' if target.takes_boxes else 'masks'}, which {task} needs. "
            "docs/data.md shows the layouts; to predict without them, set checkpoint."
        )
    masks = (entry.mask for entry in entries if entry.mask)
    coding = set_coding(masks, found.ignore, named=bool(classes or found.classes)) if own else None
    cases, kept, troubles = [], [], {entry.id: list[Fault]() for entry in entries}
    for entry in tqdm(entries, "checking", unit="case", leave=False, delay=2, mininterval=1):
        try:
            cases.append(inspect(entry, found, task, troubles[entry.id], coding))
        except Unusable as error:
            troubles[entry.id].append(error.fault)
    identity = files.fingerprint(sorted(case.checksum for case in cases))
    if not own:
        split_public(found)
    else:
        for entry in entries if plain(choices.patient_column or "") == NO_COLUMN else ():
            entry.patient = None
        split_listing(found, choices)

    names = classes or found.classes or _seen_in_training(cases)
    # A class that is named by a number stands for that value in a mask, and others for their position.
    numbered = all(map(str.isdecimal, names))
    value_of = {comparable(name): int(name) if numbered else at for at, name in enumerate(names, start=1)}
    if seen and seen.task == task and not target.weak and set(value_of) == set(map(comparable, seen.classes)):
        names = seen.classes
    # Labels may name a finding that the regions do not, if those have no classes of their own to choose among.
    chosen = target.weak and (not stated or len(names) > 1)
    sought = _sought(names, finding, found) if chosen else None
    values = tuple(value_of[comparable(name)] for name in names)
    labelling = _Labelling(target, names, regions, sought, stated, found.outlines, values)
    for case in cases:
        try:
            kept.append(labelling(case, troubles[case.entry.id]))
        except Unusable as error:
            troubles[case.entry.id].append(error.fault)
    faults = [*found.faults, *(fault for entry in entries for fault in in_split(troubles[entry.id], entry.split))]
    _check_usable(found, [each.case for each in kept], faults)

    members = {split: [each for each in kept if each.case.entry.split == split] for split in SPLITS}
    splits = {
        split: _split(labelled, any(entry.patient for entry in entries))
        for split, labelled in members.items()
        if labelled
    }
    contents = [[_content(each.case) for each in labelled] for labelled in members.values()]
    reordered = [] if values == tuple(value_of.values()) else [values]
    checksum = files.fingerprint(contents, names, found.ignore, found.outlines, sought, stated, *reordered)
    if target.weak:
        names = (finding or "finding",) if sought is None else (names[sought],)
    return Dataset(
        found.name,
        task,
        names,
        splits,
        checksum,
        notes=found.remarks,
        faults=tuple(faults),
        files_checksum=identity,
        **found.details,
    )


def presence(truth: np.ndarray, target: Target, classes: int) -> np.ndarray:
    """Which classes a case's truth holds."""
    if target.shapes:
        return np.isin(np.arange(classes), truth[:, 0])
    truth = truth[bounding_box(truth)]
    return np.array([(truth == index + 1).any() for index in range(1 if target.weak else classes)])


def _given_classes(found: Listing, choices: Choices) -> tuple[str, ...]:
    """Boxes take a checkpoint's classes by name. Unnamed masks take them only where no pairing is guessed."""
    seen = choices.seen
    if choices.order or seen is None or seen.task != choices.task or target_of(seen.task).weak:
        return choices.order
    if any(case.boxes is not None for case in found.cases):
        return seen.classes
    certain = len(seen.classes) == 1 or all(map(str.isdecimal, seen.classes)) or choices.checkpoint_classes
    return seen.classes if certain and not found.classes else ()


def _seen_in_training(cases: list[Inspected]) -> tuple[str, ...]:
    """A class that only held-out cases have cannot be learnt, and is most often a slip."""
    cases = [case for case in cases if case.entry.split == "train" and (case.values or case.boxes)] or cases
    spellings = Counter(box.name for case in cases for box in case.boxes or () if box.name)
    commonest = {canonical(name): name for name, _ in reversed(spellings.most_common())}
    values = sorted({value for case in cases for value in case.values})
    return tuple(commonest[key] for key in sorted(commonest)) or tuple(map(str, values))


def _sought(names: tuple[str, ...], finding: str | None, found: Listing) -> int | None:
    keys = [canonical(name) for name in names]
    if finding is None and len(names) > 1:
        raise MedbenchError(f"{found.root} has several classes. Set finding to one of: {listing(names, 20)}.")
    if finding is not None and names and canonical(finding) not in keys:
        raise unknown("finding", finding, names)
    return None if not names else 0 if finding is None else keys.index(canonical(finding))


def _stated_labels(found: Listing, finding: str | None) -> dict[str, bool] | None:
    """Whether each of a table's labels says that the finding is there. None if there are no labels."""
    labels = sorted({case.label for case in found.cases if case.label is not None})
    words = {label: [canonical(word) for word in label.split("|")] for label in labels}
    flags = {label: TRUTH_VALUES.get(canonical(label), canonical(label)) for label in labels}
    if set(flags.values()) <= {"0", "1"}:
        return {label: flag == "1" for label, flag in flags.items()} or None
    choices = sorted({word for each in words.values() for word in each})
    if finding is None:
        raise MedbenchError(
            f"The labels of {found.root} are not 0 or 1. Set finding to one of: {listing(choices, 20)}."
        )
    if canonical(finding) not in choices:
        raise unknown("finding", finding, choices)
    return {label: canonical(finding) in each for label, each in words.items()}


def _check_usable(found: Listing, cases: list[Inspected], faults: list[Fault]) -> None:
    total, boxes = len(found.cases), sum(len(entry.boxes or ()) for entry in found.cases)
    lost_cases, lost_boxes = ([fault for fault in faults if fault.lost == unit] for unit in ("case", "box"))
    refuse_if_most(total - len(cases), total, f"cases in {found.root}", lost_cases[::-1])
    refuse_if_most(len(lost_boxes), boxes, f"boxes in {found.root}", lost_boxes[::-1])
    channels = {case.shape[-1]: case.entry.image for case in cases}
    if len(channels) > 1 and set(channels) != {1, 3}:
        examples = listing(f"{path} has {count}" for count, path in channels.items())
        raise MedbenchError(f"The images differ in their channels: {examples}. Give them all the same ones.")


def _pixels(*paths: Path) -> np.ndarray:
    return read_scan(*paths).pixels


def _split(members: list[_Labelled], known_patients: bool) -> Split:
    cases, flags, truths = zip(*members, strict=True)
    return Split(
        Scans.of_cases(
            [partial(_pixels, case.entry.image, *case.entry.channels) for case in cases],
            [case.shape for case in cases],
            [case.checksum for case in cases],
        ),
        None if flags[0] is None else np.array(flags, int),
        np.array([case.entry.id for case in cases]),
        np.array([case.entry.patient or case.entry.id for case in cases]) if known_patients else None,
        truth=None if None in truths else lazy(truths),
        spacing_mm=np.array([case.spacing_mm or [np.nan] * len(case.shape[:-1]) for case in cases]),
        sources=np.array([str(case.entry.image) for case in cases]),
        digests=np.array([case.entry.digest for case in cases], np.uint64),
        metadata=metadata_of(case.entry for case in cases),
    )


def _content(case: Inspected) -> list[object]:
    boxes = [(box.name, box.geometry, box.crowd, box.difficult) for box in case.boxes or ()]
    return [case.entry.id, case.entry.patient, case.entry.label, case.spacing_mm, case.checksum, boxes]
