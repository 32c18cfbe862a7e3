"""Keeping the cases that are scored apart from those that trained the model, and whole."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from medbench import files
from medbench.data.cases import LEAKY, POSSIBLY_LEAKY, SPLITS, Dataset, Split
from medbench.data.choices import Choices, Seen
from medbench.data.faults import EXCLUSIONS, INCOMPLETE, SKIPPED_LABEL, Fault
from medbench.data.folds import folded
from medbench.data.splitting import linked
from medbench.errors import MedbenchError, listing, parameter

_DEVELOPMENT = ("train", "val")
_ALLOW_LEAKS = f"{parameter('allow_leaks', 'true')}, which marks the result as {LEAKY}"


def guarded(
    dataset: Dataset,
    choices: Choices,
    *,
    own_faults: Sequence[Fault] | None = None,
    also_seen: Callable[[Split], np.ndarray] | None = None,
) -> Dataset:
    """The dataset without what a checkpoint has seen, and with an objection or a mark for each leak or lost case.

    `own_faults` are those of the user's files, where a dataset has public ones too.
    """
    if choices.strict and dataset.faults:
        named = " ".join(dataset.remarks[len(dataset.notes) :])
        raise MedbenchError(f"{dataset.name} has {len(dataset.faults)} faults. {named} Repair them, or unset strict.")
    if choices.folds:
        if choices.seen:
            raise MedbenchError("Each fold trains a model of its own, so folds cannot go with a checkpoint. Unset one.")
        dataset = folded(dataset, choices.folds, choices.fold or 0)
    if choices.seen is None:
        dataset = _with_leaks(dataset, choices)
    else:
        dataset = _unseen(replace(dataset, checkpoint_classes=choices.seen.classes), choices, also_seen)
    if own_faults is None:
        own_faults = dataset.faults if dataset.origin == "user" else ()
    return _with_losses(dataset, choices, own_faults)


def development_digests(dataset: Dataset) -> np.ndarray:
    """Of every image that could train or select a model, sorted so that they say nothing of patients or files."""
    parts = [split.pixel_digests() for name, split in dataset.splits.items() if name in _DEVELOPMENT]
    digests = np.unique(np.concatenate([dataset.development, *parts]))
    return digests[digests != 0]


def _with_leaks(dataset: Dataset, choices: Choices) -> Dataset:
    splits = {name: split for name, split in dataset.splits.items() if name in SPLITS}
    patients = _shared([split.patients for split in splits.values() if split.patients is not None])
    causes = [f"patients ({listing(patients, 3)})"] if len(patients) else []
    if dataset.origin != "user":
        # The audit compares a public set's images, and keeps its result.
        note = f"The set's own splits share {' '.join(causes)}. That is a leak, and inflates the scores."
        return dataset.noting(note) if causes else dataset
    digests = {name: split.pixel_digests() for name, split in splits.items()}
    if len(images := _shared([each[each != 0] for each in digests.values()])):
        copies = [f"{name}[{case}]" for name in splits for case in splits[name].ids[digests[name] == images[0]]]
        causes.append(f"identical images ({len(images):,} in all, such as {listing(copies, 3)})")
    if not causes:
        return dataset
    cause = f"The splits of {dataset.name} share {' and '.join(causes)}, which inflates the scores."
    dataset = replace(dataset, leak=LEAKY).noting(cause)
    remedy = (
        f"Keep each in one split, or give no splits and let medbench draw them. To run it as it is, set {_ALLOW_LEAKS}."
    )
    return dataset if choices.allow_leaks else dataset.objecting(f"{cause} {remedy}")


def _shared(columns: list[np.ndarray]) -> np.ndarray:
    """The values that are in more than one of the columns."""
    values, counts = np.unique(np.concatenate([np.unique(each) for each in columns] or [[]]), return_counts=True)
    return values[counts > 1]


def _unseen(dataset: Dataset, choices: Choices, also_seen: Callable[[Split], np.ndarray] | None) -> Dataset:
    seen, named = choices.seen, dataset.origin != "user"
    assert seen is not None
    if all(split.labels is None for split in dataset.splits.values()):
        return replace(dataset, scored=tuple(dataset.splits))
    known = _known(dataset, seen, also_seen)
    count = max(dataset.withheld, sum(int(rows.sum()) for rows in known.values()))
    # A named set's val split may have selected the checkpoint at another size, or for another task.
    idle = ["train"] if named or count else []
    idle += ["val"] if named and "test" in known else []
    candidates = [name for name in known if name not in idle] or list(known)
    if seen.digests is None and not seen.synthetic and not dataset.synthetic:
        dataset = _without_digests(dataset, choices)
    if choices.allow_leaks:
        dataset = replace(dataset, scored=tuple(candidates))
        leaks = sum(int(known[name].sum()) for name in candidates)
        note = f"The checkpoint was trained or selected on {leaks:,} of the scored cases, or on their patients."
        return replace(dataset, leak=LEAKY).noting(note) if leaks else dataset
    scored = tuple(name for name in candidates if not known[name].all())
    if not scored:
        return dataset.objecting(
            f"The checkpoint was trained or selected on every case of {dataset.name} that would be scored, or on its "
            f"patient. Give it other cases, or set {_ALLOW_LEAKS}."
        )
    if count:
        cause = f"The checkpoint was trained or selected on {count:,} of the cases, or on their patients."
        dataset = dataset.noting(f"{cause} Those are not scored, and nor is the train split.")
    cut = {name: np.flatnonzero(~known[name]) for name in scored if known[name].any()}
    splits = dataset.splits | {name: dataset.splits[name].subset(rows) for name, rows in cut.items()}
    checksum = files.fingerprint(dataset.checksum, files.array_digest(*cut.values())) if cut else dataset.checksum
    return replace(
        dataset, splits=splits, scored=scored, checksum=checksum, partial=dataset.partial or (named and bool(cut))
    )


def _known(dataset: Dataset, seen: Seen, also_seen: Callable[[Split], np.ndarray] | None) -> dict[str, np.ndarray]:
    """Which cases of each split the checkpoint has seen, or shares a patient with."""
    splits, unchanged = dataset.splits, dataset.checksum == seen.checksum
    if seen.digests is None:
        unchanged = dataset.identity == seen.identity
    own = unchanged or (dataset.name == seen.name and (seen.digests is None or dataset.origin != "user"))
    known = {name: np.full(len(split), own and name in _DEVELOPMENT) for name, split in splits.items()}
    if unchanged and dataset.origin != "user":
        return known  # a named set keeps its test split, and the audit shows what leaks into it
    digests = {name: split.pixel_digests() for name, split in splits.items()}
    listed = dataset.origin == "official" and dataset.name == seen.name and bool(seen.tested)
    for name, split in splits.items():
        if seen.digests is not None:
            known[name] |= np.isin(digests[name], seen.digests)
        elif listed and name == "test":
            known[name] |= ~np.isin((split.owners if seen.by_patient else split.ids).astype(str), list(seen.tested))
        if also_seen:
            known[name] |= also_seen(split)
    patients = [
        np.char.add(f"{name}/", split.ids.astype(str)) if split.patients is None else split.patients.astype(str)
        for name, split in splits.items()
    ]
    links = linked(np.concatenate(patients), np.concatenate(list(digests.values())))
    reached = np.isin(links, links[np.concatenate(list(known.values()))])
    return dict(zip(splits, np.split(reached, np.cumsum([len(each) for each in patients])[:-1]), strict=True))


def _without_digests(dataset: Dataset, choices: Choices) -> Dataset:
    """A checkpoint that stores no digests knows its data only as a whole."""
    seen = choices.seen
    assert seen is not None
    unchanged = dataset.identity == seen.identity
    if unchanged and "train" not in dataset.splits:
        cause = f"The checkpoint was trained on {dataset.name}, and does not say on which cases."
        remedy = f"Give its run's folder, which lists the test cases, or set {_ALLOW_LEAKS}."
        dataset = replace(dataset, leak=LEAKY)
        return dataset.noting(cause) if choices.allow_leaks else dataset.objecting(f"{cause} {remedy}")
    # A table's splits may have changed although its files have not, unless the run's predictions vouch for them.
    listed = dataset.origin == "user" and any(split.digests is not None for split in dataset.splits.values())
    if unchanged and set(dataset.splits) <= set(SPLITS) and (dataset.withheld or not listed):
        return dataset
    note = "The checkpoint stores no digests of its training images, so it may have seen cases that are scored."
    return replace(dataset, leak=POSSIBLY_LEAKY).noting(f"{note} Train it again to rule that out.")


def _with_losses(dataset: Dataset, choices: Choices, own_faults: Sequence[Fault]) -> Dataset:
    own = set(own_faults)
    incomplete = any(each.lost == "case" and each.kind in INCOMPLETE and each not in own for each in dataset.faults)
    idle = set(SPLITS) - set(dataset.scored) - {"test"} if dataset.scored else {"train"}
    idle = set() if dataset.folded_from else idle  # every case is some fold's test case
    lost = [
        each for each in own_faults if each.lost != "clipped" and each.kind not in EXCLUSIONS and each.split not in idle
    ]
    dataset = replace(dataset, partial=dataset.partial or incomplete or bool(lost))
    if choices.allow_partial or not (lost := [fault for fault in lost if fault.kind != SKIPPED_LABEL]):
        return dataset
    return dataset.objecting(
        f"A score on {dataset.name} would rest on only some of its cases. Faults that may cost held-out ones: "
        f"{len(lost):,}. {' '.join(fault.message for fault in lost[:3])} Repair them (`medbench data audit` names them "
        f"all), or skip them with {parameter('allow_partial', 'true')}, which marks the result as partial."
    )
