"""A source, split for training and validation, with the targets on which the chosen model is scored."""

import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from medbench import files
from medbench.benchmarks.benchmd import recipes
from medbench.benchmarks.benchmd.parameters import BenchMDParameters
from medbench.cohorts import catalog, ecg
from medbench.cohorts.base import MODALITIES, Form, Item, Modality
from medbench.cohorts.cache import cached_examples
from medbench.cohorts.catalog import Cohort
from medbench.cohorts.phantoms import SITES, phantom_listing
from medbench.cohorts.splits import first_items, split_items
from medbench.data.cases import Dataset, Fault, Split, Task, stratified_order
from medbench.data.labels import canonical
from medbench.errors import MedbenchError, Unavailable, listing
from medbench.training.checkpoint import Card, find_checkpoint, read_card

_LABEL_SEED = 20_234


@dataclass(frozen=True, repr=False)
class Study(Dataset):
    """The splits are `train`, `val` and one for each target. `merged` holds the classes that a target joins.

    `train_inputs` is a checksum of all that pretraining sees.
    """

    modality: str = ""
    form: Form = field(default_factory=lambda: Form((), 0))
    merged: dict[str, dict[str, tuple[int, ...]]] = field(default_factory=dict)
    train_inputs: str = ""

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(split)} {name}" for name, split in self.splits.items())
        size = "×".join(map(str, self.form.shape)) + f" at {self.form.rate_hz} Hz" * bool(self.form.rate_hz)
        return f"{self.name} ({self.mark or 'real'}): {self.task}, {len(self.classes)} classes, {size}; {counts}"


@dataclass
class _Reading:
    """Turns items into splits, and collects what there is to say."""

    params: BenchMDParameters
    modality: Modality
    form: Form
    classes: tuple[str, ...]
    task: Task
    notes: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    digests: dict[str, np.ndarray] = field(default_factory=dict)
    reduced: bool = False

    def split(self, name: str, cohort: Cohort, items: list[Item], *, foreign: bool = False) -> Split | None:
        chosen, own = first_items(items, self.params.limit), cohort.listing.classes or self.modality.classes
        cached = cached_examples(chosen, self.form, len(own), cohort.name)
        self.faults += cached.faults
        if cached.inputs is None:
            return None
        # Two hospitals may both have a patient 1.
        patients = np.array([f"{cohort.name}/" * foreign + (item.patient or item.id) for item in chosen])[
            cached.item_of
        ]
        sources = ids = np.array([item.id for item in chosen])[cached.item_of]
        if (place := np.arange(len(ids)) - np.searchsorted(cached.item_of, cached.item_of)).any():
            ids = np.char.add(np.char.add(ids, ":"), place.astype(f"U{len(str(place.max()))}"))
        pooled, labels = self.modality.name == "ct", self._labels(cached.flags, own, ids, cohort)
        split, rows = (
            Split(cached.inputs, labels, ids, patients, sources=sources if pooled else None),
            np.arange(len(ids)),
        )
        if self.params.limit and len(ids) > self.params.limit and not pooled:
            rows = np.sort(stratified_order(cached.flags)[: self.params.limit])
        self.reduced |= len(chosen) < len(items) or len(rows) < len(ids)
        self.digests[name] = cached.digests[rows]
        return split.subset(rows)

    def _labels(
        self, own_flags: np.ndarray, own: tuple[str, ...], ids: np.ndarray, cohort: Cohort
    ) -> np.ndarray | None:
        if cohort.listing.unlabelled:
            return None
        known = [canonical(name) for name in self.classes]
        if strangers := [name for name in own if canonical(name) not in known]:
            raise MedbenchError(
                f"{cohort.name} has the classes [{listing(strangers)}], and the model [{listing(self.classes, 10)}]. "
                "Give them the same names."
            )
        flags = np.zeros((len(ids), len(known)), np.uint8)
        flags[:, [known.index(canonical(name)) for name in own]] = own_flags
        if self.task == "multilabel":
            return flags
        counts = flags.sum(axis=1)
        if (counts != 1).any() and (self.modality.name != "ecg" or not counts.all()):
            raise MedbenchError(
                f"{ids[counts != 1][0]} of {cohort.name} has {counts[counts != 1][0]} labels, and the task takes one."
            )
        labels = flags.argmax(axis=1)
        for row in np.flatnonzero(counts > 1):
            # By the record alone, so that every run is judged against the same labels.
            rng = np.random.default_rng([_LABEL_SEED, zlib.crc32(str(ids[row]).encode())])
            labels[row] = rng.choice(np.flatnonzero(flags[row]))
        return labels


def load(params: BenchMDParameters) -> Study:
    card = None if params.checkpoint is None else _encoder_card(params.checkpoint)
    modality = _modality(params, card)
    form = recipes.form_for(modality.name, params)
    if card and (stored := card.encoding):
        form = Form(stored.space, stored.channels, stored.rate_hz, stored.band_hz)
    source, notes = _source(params, modality, form)
    synthetic = source.name.startswith("phantom-") and not source.listing.items[0].files
    if form.rate_hz and not form.band_hz:
        form = replace(form, band_hz=min(form.rate_hz, source.listing.rate_hz or form.rate_hz))
    several = modality.multilabel if source.listing.multilabel is None else source.listing.multilabel
    task: Task = "multilabel" if several and (modality.name, params.recipe) != ("ecg", "paper") else "multiclass"
    if source.listing.unlabelled and card is None:
        raise MedbenchError(f"{source.name} has no label column. Add one, or set checkpoint to predict without it.")
    classes = source.listing.classes or modality.classes
    if card:
        classes, task = card.classes, "multilabel" if card.task == "multilabel" else "multiclass"
    reading = _Reading(params, modality, form, classes, task, notes)
    source = _relabelled(source, reading)
    identity = files.fingerprint(
        [(item.id, [path.stat().st_size for path in item.files[:1]]) for item in source.listing.items]
    )
    splits = _source_splits(source, reading, external=card is not None and card.data_identity != identity)
    targets = [
        _relabelled(each, reading) for each in _targets(params, modality, form, source, synthetic, reading.notes)
    ]
    for target in targets:
        if (split := reading.split(target.name, target, _scored_items(target, reading), foreign=True)) is not None:
            splits[target.name] = split
        elif params.targets is not None:
            raise _nothing_usable(target, reading)
    if "train" in splits:
        splits["train"] = _apart(splits["train"], source, targets, reading)
    cohorts = [source, *targets]
    for cohort in cohorts:
        _describe(cohort, source, reading)
    contents = [
        (name, files.array_digest(reading.digests[name], each.labels, each.ids, each.patients))
        for name, each in splits.items()
    ]
    return Study(
        source.name,
        task,
        classes,
        splits,
        files.fingerprint(contents, classes, [target.listing.merged for target in targets]),
        "phantom" if synthetic else "official" if source.reader else "user",
        licence="MIT" if synthetic else source.reader.licence if source.reader else None,
        reduced=reading.reduced,
        partial=any(map(_is_partial, cohorts)),
        notes=tuple(reading.notes),
        faults=tuple(reading.faults),
        files_checksum=identity,
        modality=modality.name,
        form=form,
        merged={target.name: target.listing.merged for target in targets if target.listing.merged},
        train_inputs=files.array_digest(reading.digests.get("train")),
    )


def catalogue() -> pd.DataFrame:
    rows = [
        (
            each.name,
            each.modality,
            each.role,
            "yes" if catalog.folder_of(each) else "no",
            each.licence,
            each.access,
            f"{each.folders[0]}/: {each.layout}",
        )
        for each in catalog.READERS.values()
    ]
    return pd.DataFrame(rows, columns=["dataset", "modality", "role", "on disk", "licence", "source", "layout"])


def _encoder_card(checkpoint: str) -> Card:
    card = read_card(find_checkpoint(checkpoint))
    if card.encoding is None or card.encoding.modality not in MODALITIES:
        raise MedbenchError(f"{checkpoint} is no checkpoint of benchmd. Use it in the benchmark that trained it.")
    return card


def _modality(params: BenchMDParameters, card: Card | None) -> Modality:
    trained = card and card.encoding and card.encoding.modality
    if trained and params.modality not in (None, trained):
        raise MedbenchError(f"The checkpoint is for {trained}, and the modality is {params.modality}. Leave it unset.")
    name = params.modality or trained or catalog.modality_of(params.dataset) or "ecg"
    if params.pretrain == "imagenet" and len(recipes.GEOMETRY["paper"][name].space) != 2 and card is None:
        raise Unavailable(f"ImageNet weights are for 2D images, and {name} is none. Choose another pretrain.")
    if params.label_files is not None and name != "ecg":
        raise MedbenchError(f"label_files are the reference's for ECG, and the modality is {name}. Leave it unset.")
    return MODALITIES[name]


def _source(params: BenchMDParameters, modality: Modality, form: Form) -> tuple[Cohort, list[str]]:
    name, notes = params.dataset.lower(), list[str]()
    if name != "phantom":
        try:
            given = catalog.readers_of(modality.name)[0].name if name == "auto" else params.dataset
            return catalog.cohorts_in(given, modality, form)[0], notes
        except Unavailable as error:
            if name != "auto":
                raise
            notes.append(f"The phantom stands in for real data. {error}")
    return Cohort(f"phantom-{modality.name}", phantom_listing(modality, SITES[0])), notes


def _targets(
    params: BenchMDParameters, modality: Modality, form: Form, source: Cohort, synthetic: bool, notes: list[str]
) -> list[Cohort]:
    if params.targets is not None:
        names = [name.strip() for name in params.targets.split(",") if name.strip()]
    elif synthetic:
        return [Cohort(SITES[1], phantom_listing(modality, SITES[1]))]
    elif source.listing.classes or source.listing.unlabelled:
        names = []
    else:
        others = [
            each for each in catalog.readers_of(modality.name) if each is not source.reader and each.role == "target"
        ]
        names = [each.name for each in others if catalog.folder_of(each)]
        if absent := [each.name for each in others if each.name not in names]:
            notes.append(
                f"Targets that are not on disk: {listing(absent)}. `medbench data list` says where to get them."
            )
    targets: dict[str, Cohort] = {}
    for name in names:
        found = catalog.cohorts_in(name, modality, form)
        for cohort in [each for each in found if not each.reader or each.reader is not source.reader] or found:
            if targets.setdefault(cohort.name, cohort) is not cohort:
                raise MedbenchError(f"Two targets are called {cohort.name}. Name each once, or rename a folder.")
    return list(targets.values())


def _relabelled(cohort: Cohort, reading: _Reading) -> Cohort:
    if reading.params.label_files is None or cohort.reader is None:
        return cohort
    path = Path(reading.params.label_files).expanduser() / ecg.label_file_name(cohort.name)
    if not path.is_file():
        raise MedbenchError(f"{path} does not exist. label_files takes the folder of the reference's ECG label files.")
    return replace(cohort, listing=ecg.relabelled(cohort.listing, path, single=reading.task != "multilabel"))


def _source_splits(source: Cohort, reading: _Reading, *, external: bool) -> dict[str, Split]:
    """To a checkpoint from other data, every case is a test case."""
    parts, drawn = ({"test": source.listing.items}, False) if external else split_items(source.listing.items)
    if drawn:
        known = any(item.patient for item in source.listing.items)
        reading.notes.append(
            f"Drawn by medbench, by {'patient' if known else 'case, as no patient ids are known'}: val."
        )
    if reading.params.label_files is not None:
        reading.notes.append("The labels and splits are the reference's, which split by record and not by patient.")
    splits = {}
    for name, items in parts.items():
        if (split := reading.split(name, source, items)) is None:
            raise _nothing_usable(source, reading, f" for {name}")
        splits[name] = split
    return splits


def _scored_items(target: Cohort, reading: _Reading) -> list[Item]:
    params, items = reading.params, target.listing.items
    if target.reader and params.label_files is not None:
        return [item for item in items if item.split == "val"]
    paper = params.recipe == "paper" and target.reader and target.reader.scores_a_fifth
    return split_items(items)[0]["val"] if paper else items


def _apart(train: Split, source: Cohort, targets: list[Cohort], reading: _Reading) -> Split:
    """Without what is also scored: an identical input, or any record of a patient whom a target has too."""
    others = np.concatenate([digests for name, digests in reading.digests.items() if name != "train"])
    shared = np.isin(reading.digests["train"], others)
    twins = {item.id for each in targets if each.reader and each.reader is source.reader for item in each.listing.items}
    if patients := [item.patient or item.id for item in source.listing.items if item.id in twins]:
        shared |= np.isin(train.ids if train.patients is None else train.patients, patients)
    if shared.all():
        raise MedbenchError(f"Every training example of {source.name} is also scored. Choose other targets.")
    if shared.any():
        reading.notes.append(
            f"{shared.sum()} training examples are left out for being scored too: {listing(train.ids[shared])}."
        )
    reading.digests["train"] = reading.digests["train"][~shared]
    return train.subset(np.flatnonzero(~shared))


def _is_partial(cohort: Cohort) -> bool:
    return len(cohort.listing.items) + len(cohort.listing.faults) < cohort.listing.complete


def _describe(cohort: Cohort, source: Cohort, reading: _Reading) -> None:
    found, band_hz = cohort.listing, reading.form.band_hz
    reading.faults += found.faults
    reading.notes += found.notes
    if _is_partial(cohort):
        reading.notes.append(f"{cohort.name} is partial: {len(found.items):,} of {found.complete:,}.")
    if cohort is not source and cohort.name not in reading.digests:
        reading.notes.append(f"{cohort.name} has no usable example, and is not scored.")
    if found.rate_hz > band_hz > 0:
        reading.notes.append(f"{cohort.name} is brought from {found.rate_hz} Hz to the bandwidth of {band_hz} Hz.")
    elif 0 < found.rate_hz < band_hz:
        reading.notes.append(
            f"{cohort.name} has only {found.rate_hz} Hz, against the source's {band_hz}, which may cost it."
        )


def _nothing_usable(cohort: Cohort, reading: _Reading, where: str = "") -> MedbenchError:
    causes = " ".join(fault.message for fault in [*cohort.listing.faults, *reading.faults][-3:])
    return MedbenchError(
        f"{cohort.name} has no usable example{where}, of {len(cohort.listing.items)} listed. {causes}".strip()
    )
