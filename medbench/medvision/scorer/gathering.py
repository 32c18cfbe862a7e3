"""A model's samples, gathered from its files and put into groups."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from medbench.errors import MedbenchError, listing
from medbench.io.text import parse_json, read_text
from medbench.medvision.scorer import labels, parse_cache, samples
from medbench.medvision.scorer.columns import Columns, NoMetricKey, Place, first, stored_readings
from medbench.medvision.scorer.diagonals import Meta
from medbench.medvision.scorer.failures import FINISH_REASON, Example, ending_of, reason_of
from medbench.medvision.scorer.labels import LabelTables, UnknownLabel
from medbench.medvision.scorer.records import ANSWER_KEY, Record, read_records, response_in
from medbench.medvision.scorer.remarks import IGNORED_FILES, NO_RESPONSE, READ_OTHERWISE, faults_line, other_rules_line
from medbench.medvision.scorer.request import Request
from medbench.medvision.scorer.tasks import CORRECTED, LEGACY, BadInput, SampleFile, TaskType

Removed = Collection[tuple[str, int, int, int]]  # the image within its dataset, slice_dim, slice_idx and the task's id
_NULL = "a null target or prediction"


@dataclass
class Gathered:
    """`unknown` counts the samples left out, by what was lacking.

    `other_rules` are those that parsed the files, and `changes` counts what scoring them again did.
    """

    columns: Columns
    unknown: Counter[str] = field(default_factory=Counter)
    examples: list[Example] = field(default_factory=list)
    other_rules: set[str] = field(default_factory=set)
    changes: Counter[str] = field(default_factory=Counter)
    tally: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def notes(self, rules: str) -> list[str]:
        return list(filter(None, [*self.warnings, faults_line(self.tally, rules)]))


def counted(scores: samples.Scores, task: TaskType, rules: str) -> np.ndarray:
    """Return which samples count in the figures."""
    if task.smallest_target is None or rules == LEGACY:
        return np.ones(len(scores["target"]), bool)
    return scores["target"] >= task.smallest_target


def gather(sources: Sequence[SampleFile], request: Request) -> Gathered:
    """Return the samples of one model's files, which are given in order of time."""
    for file in sources:
        file.require(request.task)
    read = sources
    if (sets := request.task.official_sets) and request.rules != CORRECTED:
        read = [file for file in sources if any(name in file.path.name for name in sets)]
    whole = merged(list(request.each(partial(gather_file, request=request), read)), request)
    whole.tally[IGNORED_FILES] = len(sources) - len(read)
    if request.removed_samples_dir and not any(_removed_list(file, request).is_file() for file in read):
        lists = f"{request.removed_samples_dir}/DATASET/{request.removed_samples_filename}"
        whole.warnings.append(f"Nothing is filtered, as none of these datasets has a list at {lists}.")
    return whole


def gather_file(file: SampleFile, request: Request, removed: Removed | None = None) -> Gathered:
    note = parse_cache.about(file.path)
    usual = request.resps_key == ANSWER_KEY and not request.examples
    if usual and (noted := parse_cache.columns_in(note, file.path, request.task, request.rules)) is not None:
        found = Gathered(noted if request.limit is None else noted.where(np.arange(len(noted)) < request.limit))
    else:
        found = read_samples(first(read_records(file.path, request.resps_key), request.limit), file, request)
    if parse_cache.outdated(note, file.path):
        raise MedbenchError(f"{file.path.name} has changed since it was parsed. Run parse_outputs again.")
    if removed := _read_removed(file, request) if removed is None else removed:
        wanted = [_removal_key(meta, file) not in removed for meta in found.columns.metas]
        found.columns = found.columns.where(np.array(wanted, bool))
    folder = file.path.absolute().parent
    above = [folder.parent] if folder.name == request.parsed_dirname else []
    return grouped(found, file, request.task, LabelTables([*labels.beside([*above, folder]), *request.label_tables]))


def read_samples(batches: Iterable[list[Record]], file: SampleFile, request: Request) -> Gathered:
    found, parts, task, rules = Gathered(Columns()), [], request.task, request.rules
    for records in batches:
        if request.resps_key is None:
            readings = samples.read_answers(records, task, rules)
        else:
            readings = stored_readings(records, file, task, rules, request.resps_key)
            found.other_rules |= {record.rules for record in records} - {rules}
        if found.other_rules and request.resps_key == ANSWER_KEY:
            found.changes.update(
                NO_RESPONSE if record.resps is msgspec.UNSET else READ_OTHERWISE
                for record, (numbers, _) in zip(records, readings, strict=True)
                if record.rules != rules and (record.resps is msgspec.UNSET or record.stored != [numbers])
            )
        parts.append(Columns.of(records, readings, file, task, rules))
        if request.examples:
            parts[-1].remarks[:] = [
                remark and reason_of(remark, record.whole().get(FINISH_REASON))
                for record, remark in zip(records, parts[-1].remarks, strict=True)
            ]
            _add_examples(found.examples, records, parts[-1].remarks, file, request.examples)
    return replace(found, columns=Columns.joined(parts, task))


def grouped(found: Gathered, file: SampleFile, task: TaskType, tables: LabelTables) -> Gathered:
    """Give each sample its place, and leave out those that have none."""
    columns = found.columns
    known = {topic: _place(file, task, tables, *topic) for topic in dict.fromkeys(columns.topics)}
    places: list[Any] = list(map(known.__getitem__, columns.topics))
    if None in columns.targets or None in columns.answers:
        pairs = zip(columns.targets, columns.answers, strict=True)
        places = [_NULL if None in pair else place for place, pair in zip(places, pairs, strict=True)]
    unknown = Counter(place for place in places if type(place) is str)
    columns = replace(columns, places=places, topics=[])
    if unknown:
        columns = columns.where(np.array([type(place) is Place for place in places]))
    return replace(found, columns=columns, unknown=unknown)


def merged(parts: Sequence[Gathered], request: Request) -> Gathered:
    whole = Gathered(Columns.joined((part.columns for part in parts), request.task))
    for part in parts:
        whole.unknown += part.unknown
        whole.warnings += part.warnings
        whole.examples += part.examples
        whole.other_rules |= part.other_rules
        whole.changes += part.changes
    if whole.unknown:
        counts = listing((f"{name} ({count})" for name, count in whole.unknown.items()), 20)
        remedy = "" if set(whole.unknown) == {_NULL} else " --label_tables can name further datasets and labels."
        whole.warnings.append(f"{whole.unknown.total()} samples are left out, for unknown: {counts}.{remedy}")
    if whole.other_rules:
        whole.warnings.append(other_rules_line(whole.other_rules, request.rules, whole.changes))
    _check_repeats(whole, request.rules)
    whole.tally = samples.tally_of(whole.columns.remarks, whole.columns.scores)
    return whole


def _place(
    file: SampleFile, task: TaskType, tables: LabelTables, task_id: Any, label: Any, slice_dim: Any, image: str | None
) -> Place | str:
    """Return a topic's place, or else what the tables lack."""
    if task.landmarks and label is None:
        raise NoMetricKey(f"{file.path}: a record of {image} lacks doc.biometric_profile.metric_key, which AD needs.")
    try:
        subject = tables.subject(task, file.dataset, task_id, label, slice_dim)
    except UnknownLabel as lack:
        return str(lack)
    return Place(*subject, file.task_name, volume_of(image, file.dataset), task_id, slice_dim)


def volume_of(image_file: str | None, dataset: str) -> str:
    """Return a name for the image that is the same on every computer, or "" if the record gives none."""
    inner = (image_file or "").replace("\\", "/").split(f"/{dataset}/", 1)[-1]
    return inner and f"{dataset}/{inner}"


def _add_examples(
    examples: list[Example], records: list[Record], remarks: list[str], file: SampleFile, most: int
) -> None:
    counts = Counter(example.reason for example in examples)
    for record, remark in zip(records, remarks, strict=True):
        if remark and counts[remark] < most:
            counts[remark] += 1
            examples.append(Example(remark, f"{file.task_name}:{record.doc_id}", ending_of(response_in(record.resps))))


def _check_repeats(found: Gathered, rules: str) -> None:
    """Report a doc_id that one task has twice. The corrected rules keep the later of two answers to one question."""
    columns = found.columns
    names, ids = np.array([place.task_name for place in columns.places], object), np.fromiter(columns.doc_ids, object)
    repeated, latest = Counter[str](), np.ones(len(ids), bool)
    numbered = np.array([type(each) in (int, str) for each in columns.doc_ids], bool)
    for name in dict.fromkeys(names.tolist()):
        rows = np.flatnonzero((names == name) & numbered)
        if repeats := len(rows) - len(set(ids[rows].tolist())):
            repeated[name], latest[rows] = repeats, False
            questions = {(ids[row], columns.places[row].volume, str(columns.targets[row])): row for row in rows}
            latest[list(questions.values())] = True
    if repeated:
        counts = listing(f"{name} ({count})" for name, count in repeated.items())
        outcome = "Each counts again; --rules corrected keeps the latest"
        if rules == CORRECTED:
            outcome = f"{(~latest).sum()} earlier answers to the same question are left out"
            found.columns = columns.where(latest)
        found.warnings.append(f"Repeated doc_ids, as from a duplicate line or a rerun, in: {counts}. {outcome}.")


def _removed_list(file: SampleFile, request: Request) -> Path:
    return Path(request.removed_samples_dir or "", file.dataset, request.removed_samples_filename)


def _read_removed(file: SampleFile, request: Request) -> Removed:
    if not request.removed_samples_dir or not (path := _removed_list(file, request)).is_file():
        return ()
    entries = parse_json(read_text(path), path)
    try:
        return {
            (each["image_file"], list("xyz").index(each["slice_dim"]), int(each["slice_idx"]), int(each["task_ID"]))
            for each in entries
        }
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise BadInput(
            f"{path} must list objects with image_file, slice_dim (x, y or z), slice_idx and task_ID ({error!r:.80})."
        ) from error


def _removal_key(meta: Meta, file: SampleFile) -> tuple[str, int, int, int] | None:
    path = (meta["image_file"] or "").replace("\\", "/")
    image = path.partition(f"/{file.dataset}/")[2] or path.rpartition("/")[2]
    try:
        return image, int(meta["slice_dim"]), int(meta["slice_idx"]), int(meta["taskID"])
    except (TypeError, ValueError, OverflowError):
        return None
