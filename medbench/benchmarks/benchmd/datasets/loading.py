"""A source, split for training and validation, with the targets on which the chosen model is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from medbench import files
from medbench.benchmarks.benchmd import recipes
from medbench.benchmarks.benchmd.datasets import catalog, ecg_labels
from medbench.benchmarks.benchmd.datasets.catalog import SOURCES
from medbench.benchmarks.benchmd.datasets.modalities import MODALITIES, Modality
from medbench.benchmarks.benchmd.datasets.phantoms import SITES, phantom_listing
from medbench.benchmarks.benchmd.datasets.splitting import (
    Reading,
    kept_apart,
    merged_classes,
    nothing_usable,
    scored_cases,
    source_splits,
)
from medbench.benchmarks.benchmd.parameters import BenchMDParameters
from medbench.data.cases import Dataset, LabelTask
from medbench.data.choices import Choices
from medbench.data.examples import Form
from medbench.data.finding import Located, locate
from medbench.data.leaks import guarded
from medbench.data.listing import Listing
from medbench.data.public.downloads import set_name
from medbench.data.sources import DatasetSource, by_name
from medbench.errors import MedbenchError, Unavailable, listing, parameter
from medbench.methods.datasets import choices_of
from medbench.targets import target_of
from medbench.training.checkpoint import CheckpointMetadata, find_metadata


def _figure(dataset: Dataset, title: str, split: str, ids: Sequence[object], captions: Sequence[str]) -> Any:
    from medbench.benchmarks.benchmd.plots import examples

    if not split:
        return examples(dataset)
    cases = dataset.splits[split]
    owners = cases.ids if cases.sources is None else cases.sources
    return examples(dataset, [(split, int((owners == case).argmax())) for case in ids[:6]], title, list(captions[:6]))


def load(params: BenchMDParameters) -> Dataset:
    metadata = None if params.checkpoint is None else _encoder_card(params.checkpoint)
    modality, choices = _modality(params, metadata), choices_of(params)
    form = recipes.form_for(modality.name, params)
    if metadata and (stored := metadata.encoding):
        form = Form(stored.space, stored.channels, stored.rate_hz, stored.band_hz)
    located = _locate(params.dataset, modality, choices)
    synthetic = located.path is None
    source = (
        phantom_listing(modality, SITES[0]) if synthetic else catalog.listings_in(located, modality, form, choices)[0]
    )
    if form.rate_hz and not form.band_hz:
        form = replace(form, band_hz=min(form.rate_hz, source.rate_hz or form.rate_hz))
    # A checkpoint is scored as its own run was.
    paper = not metadata.encoding.softmax if metadata and metadata.encoding else params.recipe == "paper"
    task: LabelTask = "multilabel" if source.multilabel and not (paper and modality.name == "ecg") else "multiclass"
    if not source.label_names and metadata is None:
        raise MedbenchError(f"{source.name} has no label column. Add one, or set checkpoint to predict without it.")
    classes = source.label_names or modality.classes
    if choices.seen:
        classes, task = choices.seen.classes, "multilabel" if target_of(choices.seen.task).multilabel else "multiclass"
    reading = Reading(params, modality, form, classes, task, paper)
    source = _relabelled(source, reading)
    sizes = [
        (case.title, case.split, [path.stat().st_size for path in case.files[:1]])
        for case in source.cases
        if not case.fault
    ]
    identity, trained_on = files.fingerprint(sizes), metadata.trained_on if metadata else None
    changed = metadata is not None and metadata.data_identity != identity
    splits = source_splits(source, reading, choices, external=changed and source.name != trained_on)
    targets = [_relabelled(each, reading) for each in _targets(reading, source, synthetic, choices)]
    targets = [each for each in targets if each.name != trained_on or params.targets is not None]
    named = [each.name for each in targets if each.source]
    if metadata and metadata.seen_digests is None and trained_on in named and not choices.allow_leaks:
        raise MedbenchError(
            f"The checkpoint was trained on {trained_on}, and does not say on which cases. "
            f"Take that out of targets, or set {parameter('allow_leaks', 'true')}."
        )
    for target in targets:
        if (split := reading.split(target.name, target, scored_cases(target, reading), foreign=True)) is not None:
            splits[target.name] = split
        elif params.targets is not None:
            raise nothing_usable(target, reading)
    for name in ("val", "train") if metadata is None else ():
        splits[name] = kept_apart(name, splits[name], source, targets, reading)
    listing_of = {target.name: target for target in targets}
    listings = [source, *targets]
    for listed in listings:
        _describe(listed, source, reading)
    contents = [
        (name, files.array_digest(reading.digests[name], each.labels, each.ids, each.patients))
        for name, each in splits.items()
    ]
    dataset = Dataset(
        source.name,
        task,
        classes,
        splits,
        files.fingerprint(contents, classes, [listed.merged for listed in listings]),
        reduced=reading.reduced,
        partial=any(map(_shortfall, listings)),
        notes=tuple(reading.notes),
        faults=tuple(reading.faults),
        files_checksum=identity,
        modality=modality.name,
        form=form,
        drawing=_figure,
        merged={name: merged_classes(listing_of.get(name, source), reading) for name in splits},
        train_inputs=files.array_digest(reading.digests.get("train")),
        **source.details,
    )
    dataset = replace(
        dataset.standing_in(located.stands_in), read=tuple(line for each in listings for line in each.read)
    )
    dataset = replace(dataset, origin="phantom", licence="MIT") if synthetic else dataset
    own = [fault for listed in listings if not listed.source for fault in listed.faults]
    return guarded(dataset, choices, own_faults=[*own, *reading.own_faults])


def claims(dataset: str, given: Mapping[str, str]) -> dict[str, str] | None:
    return {} if set_name(dataset) in SOURCES or ("modality" in given and "task" not in given) else None


def _encoder_card(checkpoint: str) -> CheckpointMetadata:
    metadata = find_metadata(checkpoint)
    if metadata.encoding is None or metadata.encoding.modality not in MODALITIES:
        raise MedbenchError(f"{checkpoint} is no checkpoint of benchmd. Use it in the benchmark that trained it.")
    return metadata


def _modality(params: BenchMDParameters, metadata: CheckpointMetadata | None) -> Modality:
    trained = metadata and metadata.encoding and metadata.encoding.modality
    if trained and params.modality not in (None, trained):
        raise MedbenchError(f"The checkpoint is for {trained}, and the modality is {params.modality}. Leave it unset.")
    name = params.modality or trained or catalog.modality_of(params.dataset) or "ecg"
    if params.pretraining == "imagenet" and len(recipes.GEOMETRY["paper"][name].space) != 2 and metadata is None:
        raise Unavailable(
            f"ImageNet weights and backbones are for 2D images, and {name} is none. Choose another pretrain or model."
        )
    if params.label_files is not None and name != "ecg":
        raise MedbenchError(f"label_files are the reference's for ECG, and the modality is {name}. Leave it unset.")
    return MODALITIES[name]


def _locate(given: str, modality: Modality, choices: Choices) -> Located:
    sources = catalog.sources_of(modality.name)
    if (source := SOURCES.get(set_name(given))) and source not in sources:
        raise MedbenchError(f"{source.name} is {source.tasks[0]} data, and the modality is {modality.name}.")
    return locate(replace(choices, dataset=given, task=modality.name), by_name(*sources), sources[0].name)


def _targets(reading: Reading, source: Listing, synthetic: bool, choices: Choices) -> list[Listing]:
    params, modality = reading.params, reading.modality
    if params.targets is not None:
        names = [name.strip() for name in params.targets.split(",") if name.strip()]
    elif synthetic:
        return [phantom_listing(modality, SITES[1])]
    elif source.label_names != modality.classes:
        names = []
    else:
        others = [each for each in catalog.sources_of(modality.name)[1:] if each.name != source.name]
        own = source.source and source.source.subset
        if own and source.root == own.folder:
            names = [each.subset.name for each in others if each.subset and _has_subset(each, reading)]
        else:
            names = [each.name for each in others if each.find()]
            if absent := [each.name for each in others if each.name not in names]:
                reading.notes.append(
                    f"Targets that are not on disk: {listing(absent)}. `medbench data list` says where to get them."
                )
    targets: dict[str, Listing] = {}
    for name in names:
        if name.lower() in ("auto", "phantom"):
            raise MedbenchError(f"targets takes names and paths of real datasets, and not {name}.")
        found = catalog.listings_in(_locate(name, modality, choices), modality, reading.form, choices)
        for listed in [each for each in found if not each.source or each.name != source.name] or found:
            if targets.setdefault(listed.name, listed) is not listed:
                raise MedbenchError(f"Two targets are called {listed.name}. Name each once, or rename a folder.")
    return list(targets.values())


def _has_subset(target: DatasetSource, reading: Reading) -> bool:
    """A subset is scored on the other subsets alone, so that its run does not depend on what else is on disk."""
    try:
        return bool(target.subset and target.built(target.subset))
    except Unavailable as error:
        reading.notes.append(f"{target.name} is not scored. {error}")
        return False


def _relabelled(listed: Listing, reading: Reading) -> Listing:
    if reading.params.label_files is None or listed.source is None:
        return listed
    path = Path(reading.params.label_files).expanduser() / ecg_labels.label_file_name(listed.name)
    if not path.is_file():
        raise MedbenchError(f"{path} does not exist. label_files takes the folder of the reference's ECG label files.")
    return ecg_labels.relabelled(listed, path, single=not target_of(reading.task).multilabel)


def _shortfall(listed: Listing) -> tuple[str, ...]:
    """A case that is there and cannot be used is a fault, and does not make the copy partial."""
    whole = len(listed.cases) + len(listed.faults) >= listed.complete
    return () if whole else listed.shortfall(len(listed.cases))


def _describe(listed: Listing, source: Listing, reading: Reading) -> None:
    band_hz = reading.form.band_hz
    reading.faults += listed.faults
    reading.notes += [*listed.notes, *_shortfall(listed)]
    if listed is not source and listed.name not in reading.digests:
        reading.notes.append(f"{listed.name} has no usable example, and is not scored.")
    if listed.rate_hz > band_hz > 0:
        reading.notes.append(f"{listed.name} is brought from {listed.rate_hz} Hz to the bandwidth of {band_hz} Hz.")
    elif 0 < listed.rate_hz < band_hz:
        reading.notes.append(
            f"{listed.name} has only {listed.rate_hz} Hz, against the source's {band_hz}, which may cost it."
        )
