"""A source, split for training and validation, with the targets on which the chosen model is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from medbench import files
from medbench.benchmarks.benchmd import recipes
from medbench.benchmarks.benchmd.datasets import catalog, ecg_labels
from medbench.benchmarks.benchmd.datasets.base import MODALITIES, Modality
from medbench.benchmarks.benchmd.datasets.catalog import Cohort
from medbench.benchmarks.benchmd.datasets.phantoms import SITES, phantom_listing
from medbench.benchmarks.benchmd.datasets.splitting import (
    Reading,
    kept_apart,
    merged_classes,
    nothing_usable,
    scored_items,
    source_splits,
)
from medbench.benchmarks.benchmd.parameters import BenchMDParameters
from medbench.data.cases import Dataset, Task
from medbench.data.choices import Choices
from medbench.data.examples import Form
from medbench.data.leaks import guarded
from medbench.errors import MedbenchError, Unavailable, listing, parameter
from medbench.methods.datasets import choices_of
from medbench.training.checkpoint import CheckpointMetadata, find_card


def _figure(dataset: Dataset, title: str, split: str, ids: Sequence[object], captions: Sequence[str]) -> Any:
    from medbench.benchmarks.benchmd.plots import examples

    if not split:
        return examples(dataset)
    cases = dataset.splits[split]
    owners = cases.ids if cases.sources is None else cases.sources
    return examples(dataset, [(split, int((owners == case).argmax())) for case in ids[:6]], title, list(captions[:6]))


def load(params: BenchMDParameters) -> Dataset:
    card = None if params.checkpoint is None else _encoder_card(params.checkpoint)
    modality, choices = _modality(params, card), choices_of(params)
    form = recipes.form_for(modality.name, params)
    if card and (stored := card.encoding):
        form = Form(stored.space, stored.channels, stored.rate_hz, stored.band_hz)
    source, absent = _source(params, modality, form, choices)
    synthetic = source.name.startswith("phantom-") and not source.listing.items[0].files
    if form.rate_hz and not form.band_hz:
        form = replace(form, band_hz=min(form.rate_hz, source.listing.rate_hz or form.rate_hz))
    # A checkpoint is scored as its own run was.
    paper = not card.encoding.softmax if card and card.encoding else params.recipe == "paper"
    several = modality.multilabel if source.listing.multilabel is None else source.listing.multilabel
    task: Task = "multilabel" if several and not (paper and modality.name == "ecg") else "multiclass"
    if source.listing.unlabelled and card is None:
        raise MedbenchError(f"{source.name} has no label column. Add one, or set checkpoint to predict without it.")
    classes = source.listing.classes or modality.classes
    if choices.seen:
        classes, task = choices.seen.classes, "multilabel" if choices.seen.task == "multilabel" else "multiclass"
    reading = Reading(params, modality, form, classes, task, paper)
    source = _relabelled(source, reading)
    sizes = [(item.id, item.split, [path.stat().st_size for path in item.files[:1]]) for item in source.listing.items]
    identity, trained_on = files.fingerprint(sizes), card.trained_on if card else None
    changed = card is not None and card.data_identity != identity
    splits = source_splits(source, reading, external=changed and source.name != trained_on)
    targets = [_relabelled(each, reading) for each in _targets(reading, source, synthetic, choices)]
    targets = [each for each in targets if each.name != trained_on or params.targets is not None]
    named = [each.name for each in targets if each.reader]
    if card and card.seen_digests is None and trained_on in named and not choices.allow_leaks:
        raise MedbenchError(
            f"The checkpoint was trained on {trained_on}, and does not say on which cases. "
            f"Take that out of targets, or set {parameter('allow_leaks', 'true')}."
        )
    for target in targets:
        if (split := reading.split(target.name, target, scored_items(target, reading), foreign=True)) is not None:
            splits[target.name] = split
        elif params.targets is not None:
            raise nothing_usable(target, reading)
    for name in ("val", "train") if card is None else ():
        splits[name] = kept_apart(name, splits[name], source, targets, reading)
    by_name = {target.name: target for target in targets}
    cohorts = [source, *targets]
    for cohort in cohorts:
        _describe(cohort, source, reading)
    contents = [
        (name, files.array_digest(reading.digests[name], each.labels, each.ids, each.patients))
        for name, each in splits.items()
    ]
    study = Dataset(
        source.name,
        task,
        classes,
        splits,
        files.fingerprint(contents, classes, [cohort.listing.merged for cohort in cohorts]),
        "phantom" if synthetic else "official" if source.reader else "user",
        licence="MIT" if synthetic else source.reader.licence if source.reader else None,
        reduced=reading.reduced,
        partial=any(map(_is_partial, cohorts)),
        notes=tuple(reading.notes),
        faults=tuple(reading.faults),
        files_checksum=identity,
        modality=modality.name,
        form=form,
        drawing=_figure,
        merged={name: merged_classes(by_name.get(name, source), reading) for name in splits},
        train_inputs=files.array_digest(reading.digests.get("train")),
        **source.listing.details,
    )
    study = replace(
        study.standing_in(absent), read=tuple(line for each in cohorts for line in each.listing.details.get("read", ()))
    )
    own = [fault for cohort in cohorts if not cohort.reader for fault in cohort.listing.faults]
    return guarded(study, choices, own_faults=[*own, *reading.own_faults])


def claims(dataset: str, given: Mapping[str, str]) -> dict[str, str] | None:
    return {} if dataset.lower() in catalog.READERS or ("modality" in given and "task" not in given) else None


def catalogue() -> pd.DataFrame:
    rows = [
        (
            each.name,
            each.modality,
            each.role,
            "yes" if each.folder() else "no",
            each.licence,
            each.access,
            f"{each.folders[0]}/: {each.layout}",
        )
        for each in catalog.READERS.values()
    ]
    return pd.DataFrame(rows, columns=["dataset", "modality", "role", "on disk", "licence", "source", "layout"])


def _encoder_card(checkpoint: str) -> CheckpointMetadata:
    card = find_card(checkpoint)
    if card.encoding is None or card.encoding.modality not in MODALITIES:
        raise MedbenchError(f"{checkpoint} is no checkpoint of benchmd. Use it in the benchmark that trained it.")
    return card


def _modality(params: BenchMDParameters, card: CheckpointMetadata | None) -> Modality:
    trained = card and card.encoding and card.encoding.modality
    if trained and params.modality not in (None, trained):
        raise MedbenchError(f"The checkpoint is for {trained}, and the modality is {params.modality}. Leave it unset.")
    name = params.modality or trained or catalog.modality_of(params.dataset) or "ecg"
    if params.pretrain == "imagenet" and len(recipes.GEOMETRY["paper"][name].space) != 2 and card is None:
        raise Unavailable(f"ImageNet weights are for 2D images, and {name} is none. Choose another pretrain.")
    if params.label_files is not None and name != "ecg":
        raise MedbenchError(f"label_files are the reference's for ECG, and the modality is {name}. Leave it unset.")
    return MODALITIES[name]


def _source(
    params: BenchMDParameters, modality: Modality, form: Form, choices: Choices
) -> tuple[Cohort, Unavailable | None]:
    name, absent = params.dataset.lower(), None
    if name != "phantom":
        try:
            given = catalog.readers_of(modality.name)[0].name if name == "auto" else params.dataset
            return catalog.cohorts_in(given, modality, form, choices, source=True)[0], None
        except Unavailable as error:
            if name != "auto":
                raise
            absent = error
    return Cohort(f"phantom-{modality.name}", phantom_listing(modality, SITES[0])), absent


def _targets(reading: Reading, source: Cohort, synthetic: bool, choices: Choices) -> list[Cohort]:
    params, modality = reading.params, reading.modality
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
        names = [each.name for each in others if each.folder()]
        if absent := [each.name for each in others if each.name not in names]:
            reading.notes.append(
                f"Targets that are not on disk: {listing(absent)}. `medbench data list` says where to get them."
            )
    targets: dict[str, Cohort] = {}
    for name in names:
        found = catalog.cohorts_in(name, modality, reading.form, choices, source=False)
        for cohort in [each for each in found if not each.reader or each.reader is not source.reader] or found:
            if targets.setdefault(cohort.name, cohort) is not cohort:
                raise MedbenchError(f"Two targets are called {cohort.name}. Name each once, or rename a folder.")
    return list(targets.values())


def _relabelled(cohort: Cohort, reading: Reading) -> Cohort:
    if reading.params.label_files is None or cohort.reader is None:
        return cohort
    path = Path(reading.params.label_files).expanduser() / ecg_labels.label_file_name(cohort.name)
    if not path.is_file():
        raise MedbenchError(f"{path} does not exist. label_files takes the folder of the reference's ECG label files.")
    return replace(cohort, listing=ecg_labels.relabelled(cohort.listing, path, single=reading.task != "multilabel"))


def _is_partial(cohort: Cohort) -> bool:
    return len(cohort.listing.items) + len(cohort.listing.faults) < cohort.listing.complete


def _describe(cohort: Cohort, source: Cohort, reading: Reading) -> None:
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
