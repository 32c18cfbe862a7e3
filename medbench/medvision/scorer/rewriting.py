"""Setting some fields of records, while the others pass through without being decoded."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count, repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from medbench.medvision.scorer.records import MASKED_NAN, RULES_KEY, Doc, Record, unmasked
from medbench.medvision.scorer.tasks import OFFICIAL

KEEP = msgspec.UNSET  # in place of a value, where a record's own should stay
_SPELLINGS = {"nan": msgspec.Raw(b"NaN"), "inf": msgspec.Raw(b"Infinity"), "-inf": msgspec.Raw(b"-Infinity")}
_MOST_KEYS = 100
_NEWLINE = ord("\n")
_READ_AT_ONCE: dict[str, Any] = {  # in the order of a Record's fields
    "doc": msgspec.json.Decoder(list[Doc]).decode,
    **dict.fromkeys(("doc_id", "target", "resps"), msgspec.json.decode),
}
_encode = msgspec.json.Encoder().encode


def spelt(values: np.ndarray) -> list[Any]:
    """Return the floats, with NaN and infinity as the official files spell them."""
    cells = values.tolist()
    for at in np.flatnonzero(~np.isfinite(values)).tolist():
        cells[at] = _SPELLINGS[repr(cells[at])]
    return cells


def opened_at_once(lines: list[bytes], first: int, new_keys: Sequence[str]) -> tuple[list[Record], list[Any]] | None:
    """Return Detection's records and their shells from one pass, if the lines are all alike and well formed."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        if RULES_KEY in (keys := json.loads(lines[0])):
            return None
        open_shell, shells = _opener(tuple(dict.fromkeys([*keys, *new_keys]))), []
        for line in lines:
            try:
                shells.append(open_shell(line))
            except msgspec.DecodeError:
                shells.append(open_shell(line.replace(b'": NaN', b'": ' + MASKED_NAN)))
        columns = [
            decode(b"[%b]" % b",".join(map(attrgetter(_attribute(key)), shells)))
            for key, decode in _READ_AT_ONCE.items()
        ]
        absent = map(repeat, (None, None, None, OFFICIAL, msgspec.UNSET))
        return list(map(Record, *columns, *absent, count(first), lines)), shells
    return None


def rewritten(records: Sequence[Record], changes: Mapping[str, Sequence[Any]], shells: list[Any] | None) -> list[bytes]:
    """Return each record's line, with its value from each column of `changes`. Floats come from `spelt`."""
    slow = [at for at, record in enumerate(records) if type(record.source) is dict]
    shells = shells or _shells(records, tuple(changes), slow)
    for name, column in changes.items():
        attribute = _attribute(name)
        for shell, value in zip(shells, column, strict=True):
            if value is not KEEP:
                setattr(shell, attribute, value)
    lines = [unmasked(line) if _NEWLINE in line else line for line in map(_encode, shells)]
    for at in slow:
        changed = {name: column[at] for name, column in changes.items() if column[at] is not KEEP}
        lines[at] = json.dumps(records[at].whole() | changed, default=lambda raw: json.loads(bytes(raw))).encode()
    return lines


def _shells(records: Sequence[Record], keys: tuple[str, ...], slow: list[int]) -> list[Any]:
    """Adds to `slow` the positions of records that no shell can hold."""
    shells, open_shell = [], _opener(keys)
    for at, record in enumerate(records):
        source = b"{}" if type(record.source) is dict else record.source
        try:
            shells.append(open_shell(source))
        except msgspec.ValidationError:
            try:
                known = tuple(dict.fromkeys([*record.whole(), *keys]))
                shells.append(_opener(known)(source))
                keys, open_shell = known, _opener(known)
            except ValueError:
                shells.append(open_shell(b"{}"))
                slow.append(at)
    return shells


def _attribute(key: str) -> str:
    return sys.intern(f"field_{key.encode(errors='replace').hex()}")


@lru_cache(maxsize=32)
def _opener(keys: tuple[str, ...]) -> Any:
    """Decodes a line that has no other keys into a shell: a struct of raw values, which is quicker than a dict."""
    if len(keys) > _MOST_KEYS:
        raise ValueError("too many keys")
    fields = [(_attribute(key), msgspec.Raw, msgspec.field(default=msgspec.UNSET, name=key)) for key in keys]
    return msgspec.json.Decoder(msgspec.defstruct("Shell", fields, forbid_unknown_fields=True, gc=False)).decode
