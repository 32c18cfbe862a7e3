"""From listed cases to splits: read, limited, labelled in the model's classes, and kept apart."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from medbench.benchmarks.benchmd.datasets.catalog import SCORED_ON_A_FIFTH
from medbench.benchmarks.benchmd.datasets.modalities import Modality
from medbench.benchmarks.benchmd.datasets.splits import first_cases, split_by_ids, split_own
from medbench.benchmarks.benchmd.parameters import BenchMDParameters
from medbench.data.cases import SPLITS, LabelTask, Split, stratified_order
from medbench.data.choices import Choices
from medbench.data.classes import canonical, comparable
from medbench.data.example_cache import cached_examples
from medbench.data.examples import Form
from medbench.data.faults import Fault, in_split, summary_of
from medbench.data.listing import Case, Listing, metadata_of
from medbench.errors import MedbenchError, listing
from medbench.targets import target_of
from medbench.training.checkpoint import match_classes

_LABEL_SEED = 20_234


@dataclass
class Reading:
    """Turns cases into splits, and collects what there is to say."""

    params: BenchMDParameters
    modality: Modality
    form: Form
    classes: tuple[str, ...]
    task: LabelTask
    paper: bool
    notes: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    own_faults: list[Fault] = field(default_factory=list)  # those among them of a user's files
    digests: dict[str, np.ndarray] = field(default_factory=dict)
    owners: dict[str, np.ndarray] = field(default_factory=dict)  # as each dataset names its patients
    reduced: bool = False

    def split(self, name: str, listed: Listing, cases: list[Case], *, foreign: bool = False) -> Split | None:
        chosen, own = first_cases(listed, cases, self.params.limit), listed.label_names or self.modality.classes
        cached = cached_examples(chosen, self.form, len(own), listed.name, readers=split_own)
        self.faults += in_split(cached.faults, name)
        self.own_faults += [] if listed.source else in_split(cached.faults, name)
        if cached.inputs is None:
            return None
        # Two hospitals may both have a patient 1.
        owners = np.array([case.owner for case in chosen])[cached.case_of]
        prefix = f"{listed.name}/" if foreign else ""
        patients = np.array([prefix + case.owner for case in chosen])[cached.case_of]
        sources = ids = np.array([case.title for case in chosen])[cached.case_of]
        if (place := np.arange(len(ids)) - np.searchsorted(cached.case_of, cached.case_of)).any():
            ids = np.char.add(np.char.add(ids, ":"), place.astype(f"U{len(str(place.max()))}"))
        pooled, labels = self.modality.name == "ct", self._labels(cached.flags, own, ids, listed)
        split = Split(
            cached.inputs,
            labels,
            ids,
            patients,
            sources=sources if pooled else None,
            digests=cached.case_digests,
            metadata=metadata_of(chosen[at] for at in cached.case_of),
        )
        rows = np.arange(len(ids))
        if self.params.limit and len(ids) > self.params.limit and not pooled:
            rows = np.sort(stratified_order(cached.flags)[: self.params.limit])
        self.reduced |= len(chosen) < len(cases) or len(rows) < len(ids)
        self.digests[name] = cached.digests[rows]
        self.owners[name] = owners[rows]
        return split.subset(rows)

    def _labels(
        self, own_flags: np.ndarray, own: tuple[str, ...], ids: np.ndarray, listed: Listing
    ) -> np.ndarray | None:
        if not listed.label_names:
            return None
        known = [comparable(name) for name in self.classes]
        strangers = [name for name in own if comparable(name) not in known]
        if strangers and self.params.checkpoint is None:
            raise MedbenchError(
                f"{listed.name} has the classes [{listing(strangers)}], and the model [{listing(self.classes, 10)}]. "
                "Give them the same names."
            )
        flags = np.zeros((len(ids), len(known)), np.uint8)
        flags[:, match_classes(self.classes, own, listed.name)] = own_flags
        if target_of(self.task).multilabel:
            return flags
        counts = flags.sum(axis=1)
        if (counts != 1).any() and (self.modality.name != "ecg" or not counts.all()):
            raise MedbenchError(
                f"{ids[counts != 1][0]} of {listed.name} has {counts[counts != 1][0]} labels, and the task takes one."
            )
        labels = flags.argmax(axis=1)
        for row in np.flatnonzero(counts > 1):
            # By the record alone, so that every run is judged against the same labels.
            rng = np.random.default_rng([_LABEL_SEED, zlib.crc32(str(ids[row]).encode())])
            labels[row] = rng.choice(np.flatnonzero(flags[row]))
        return labels


def source_splits(source: Listing, reading: Reading, choices: Choices, *, external: bool) -> dict[str, Split]:
    """Split and read the source. To a checkpoint from other data, every case of a public set is a test case."""
    if any(case.digest for case in source.cases):  # a user's table or folders, whose copies must stay together
        split_own(source, choices)
    elif external:
        for case in source.cases:
            case.split = "test"
    else:
        split_by_ids(source)
    reading.notes += filter(None, [source.drawn])
    if reading.params.label_files is not None:
        reading.notes.append("The labels and splits are the reference's, which split by record and not by patient.")
    cases, splits = usable(source), {}
    for name in SPLITS:
        members = [case for case in cases if case.split == name]
        if members or (name != "test" and not reading.params.checkpoint) or not cases:
            if (split := reading.split(name, source, members)) is None:
                raise nothing_usable(source, reading, f" for {name}")
            splits[name] = split
    return splits


def scored_cases(target: Listing, reading: Reading) -> list[Case]:
    cases = usable(target, target.name)
    if target.source and reading.params.label_files is None:
        if not reading.paper or target.name not in SCORED_ON_A_FIFTH:
            return cases
        split_by_ids(target)
    return [case for case in cases if case.split == "val"] if target.source else cases


def usable(listed: Listing, split: str | None = None) -> list[Case]:
    """Move the faulty cases to the listing's faults, and return the others."""
    listed.faults += [case.fault._replace(split=split or case.split) for case in listed.cases if case.fault]
    listed.cases = [case for case in listed.cases if not case.fault]
    return listed.cases


def kept_apart(name: str, split: Split, source: Listing, targets: list[Listing], reading: Reading) -> Split:
    """Without what a later step sees: an identical input, or any record of a patient whom a target has too."""
    later = [digests for other, digests in reading.digests.items() if other not in (name, "train")]
    shared = np.isin(reading.digests[name], np.concatenate([np.empty(0, np.uint64), *later]))
    twins = {case.title for each in targets if each.source and each.name == source.name for case in each.cases}
    if patients := [case.owner for case in source.cases if case.title in twins]:
        shared |= np.isin(split.owners, patients)
    for target in (each.name for each in targets if not each.source and each.name in reading.digests):
        common = np.isin(split.owners, reading.owners[target]) & any(case.patient for case in source.cases)
        ours, theirs = (zip(reading.digests[each], reading.owners[each], strict=True) for each in (name, target))
        # One input under one id shows that the two tables number their patients alike.
        if common.any() and not set(ours).isdisjoint(theirs):
            shared |= common
        elif common.any():
            reading.notes.append(f"Ids in both {name} and {target} count as other people, as at another hospital.")
    if not source.source:
        shared = np.isin(split.owners, split.owners[shared])
    if shared.all():
        raise MedbenchError(f"Every {name} example of {source.name} is also in another split. Choose other targets.")
    if shared.any():
        which = listing(split.ids[shared])
        reading.notes.append(f"{shared.sum()} examples are left out of {name}, as another split has them too: {which}.")
    reading.digests[name] = reading.digests[name][~shared]
    return split.subset(np.flatnonzero(~shared))


def merged_classes(listed: Listing, reading: Reading) -> dict[str, tuple[int, ...]]:
    """By the model's numbers for the classes."""
    own, known = listed.label_names or reading.modality.classes, list(map(canonical, reading.classes))
    return {name: tuple(known.index(canonical(own[at])) for at in each) for name, each in listed.merged.items()}


def nothing_usable(listed: Listing, reading: Reading, where: str = "") -> MedbenchError:
    causes = summary_of([*listed.faults, *reading.faults][::-1])
    return MedbenchError(f"{listed.name} has no usable example{where}, of {len(listed.cases)} listed. {causes}".strip())
