"""A file's samples as columns, scored but not yet grouped."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from medbench.medvision.scorer import samples
from medbench.medvision.scorer.answers import Reading
from medbench.medvision.scorer.diagonals import Meta
from medbench.medvision.scorer.records import ANSWER_KEY, Record, fault_in
from medbench.medvision.scorer.samples import Scores
from medbench.medvision.scorer.tasks import BadInput, SampleFile, TaskType


class NoMetricKey(BadInput, AssertionError):
    """Also what the official scorer raises."""


class Place(NamedTuple):
    """What a sample is about, and where it came from. Many samples share one."""

    modality: str
    name: str
    group: str
    task_name: str
    volume: str
    task_id: Any
    slice_dim: Any


@dataclass
class Columns:
    """Parallel lists. A topic is a sample's taskID, label, slice_dim and image; grouping turns it into a place."""

    doc_ids: list[Any] = field(default_factory=list)
    targets: list[Any] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    topics: list[tuple[Any, ...]] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    metas: list[Meta] = field(default_factory=list)  # empty for Detection
    scores: Scores = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.targets)

    @classmethod
    def of(
        cls, records: Sequence[Record], readings: Sequence[Reading], file: SampleFile, task: TaskType, rules: str
    ) -> Self:
        extracted, targets = [reading[0] for reading in readings], [record.target for record in records]
        scores, metas = samples.score_records(records, extracted, targets, file, task, rules)
        topics = list(map(attrgetter("doc.taskID", f"doc.{task.label}", "doc.slice_dim", "doc.image_file"), records))
        try:
            shared: dict[Any, Any] = {}
            topics = list(map(shared.setdefault, topics, topics))
        except TypeError:
            odd = next(at for at, topic in enumerate(topics) if {list, dict} & set(map(type, topic)))
            raise fault_in(file.path, records[odd], "taskID, label and slice_dim must be numbers") from None
        ids, remarks = [record.doc_id for record in records], [reading[1] for reading in readings]
        return cls(ids, targets, extracted, remarks, topics, [], metas, scores)

    @classmethod
    def joined(cls, parts: Iterable["Columns"], task: TaskType) -> Self:
        parts = list(parts)
        lists = {name: list(chain.from_iterable(getattr(part, name) for part in parts)) for name in _LISTS}
        return cls(**lists, scores=samples.joined([part.scores for part in parts], task))

    def where(self, wanted: np.ndarray) -> Self:
        return self if wanted.all() else self.at(np.flatnonzero(wanted).tolist())

    def at(self, rows: Sequence[int]) -> Self:
        filled = {name: column for name in _LISTS if (column := getattr(self, name))}
        lists: dict[str, Any] = {name: [column[row] for row in rows] for name, column in filled.items()}
        return replace(self, **lists, scores=samples.chosen(self.scores, np.array(rows, int)))

    def packed(self) -> bytes:
        """Return the columns as bytes, without places and metas."""
        numbers = {topic: number for number, topic in enumerate(dict.fromkeys(self.topics))}
        scores = {name: (column.dtype.str, column.tobytes()) for name, column in self.scores.items()}
        topics = [list(numbers), list(map(numbers.__getitem__, self.topics))]
        return msgspec.msgpack.encode([self.doc_ids, self.targets, self.answers, self.remarks, *topics, scores])

    @classmethod
    def unpacked(cls, content: bytes) -> Self:
        doc_ids, targets, answers, remarks, distinct, numbers, arrays = msgspec.msgpack.decode(content)
        topics = list(map([tuple(topic) for topic in distinct].__getitem__, numbers))
        scores = {name: np.frombuffer(data, dtype) for name, (dtype, data) in arrays.items()}
        return cls(doc_ids, targets, answers, remarks, topics, scores=scores)


_LISTS = [each.name for each in fields(Columns) if each.name != "scores"]


def first(batches: Iterator[list[Record]], limit: int | None) -> Iterator[list[Record]]:
    for batch in batches:
        yield batch[:limit]
        if limit is not None and (limit := limit - len(batch)) <= 0:
            return


def stored_readings(records: Sequence[Record], file: SampleFile, task: TaskType, rules: str, key: str) -> list[Reading]:
    """Return the numbers under `key`, unless other rules extracted them and the response is still there."""
    stored = [each[0] if type(each := record.stored) is list and each else each for record in records]
    if msgspec.UNSET in stored:
        lacking = records[stored.index(msgspec.UNSET)]
        raise fault_in(file.path, lacking, f"there is no {key}. Check --resps_key and --parsed_dirname")
    for record in (each for each in records if each.rules != rules):
        record.nMAE = record.raw_nmae  # as before it was parsed
    if key != ANSWER_KEY:
        return [(numbers, "") for numbers in stored]
    return [
        fresh if numbers == fresh[0] or (record.rules != rules and record.resps is not msgspec.UNSET) else (numbers, "")
        for record, numbers, fresh in zip(records, stored, samples.read_answers(records, task, rules), strict=True)
    ]
