"""Setting some fields of records, while the others pass through without being decoded."""

import json
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from medbench.measuring.records import Record, unmasked

KEEP = msgspec.UNSET  # in place of a value, where a record's own should stay
_SPELLINGS = {"nan": msgspec.Raw(b"NaN"), "inf": msgspec.Raw(b"Infinity"), "-inf": msgspec.Raw(b"-Infinity")}
_MOST_KEYS = 100
_encode = msgspec.json.Encoder().encode


def spelt(values: np.ndarray) -> list[Any]:
    """The floats, with NaN and infinity as the official files spell them."""
    cells = values.tolist()
    for at in np.flatnonzero(~np.isfinite(values)).tolist():
        cells[at] = _SPELLINGS[repr(cells[at])]
    return cells


def rewritten(records: Sequence[Record], changes: Mapping[str, Sequence[Any]]) -> list[bytes]:
    """Each record's line, with its value from each column of `changes`. Floats come from `spelt`."""
    keys, shells, slow = tuple(changes), [], []
    open_shell = _opener(keys)
    for at, record in enumerate(records):
        try:
            shells.append(open_shell(record.source))
        except (TypeError, msgspec.ValidationError):
            # A key not seen before, or a line that only Python's own decoder could read.
            try:
                known = tuple(dict.fromkeys([*record.whole(), *keys]))
                shells.append(_opener(known)(record.source))
                keys, open_shell = known, _opener(known)
            except (TypeError, ValueError):
                shells.append(open_shell(b"{}"))
                slow.append(at)
    for name, column in changes.items():
        attribute = _attribute(name)
        for shell, value in zip(shells, column, strict=True):
            if value is not KEEP:
                setattr(shell, attribute, value)
    lines = [unmasked(line) if b"\n" in line else line for line in map(_encode, shells)]
    for at in slow:
        changed = {name: column[at] for name, column in changes.items() if column[at] is not KEEP}
        lines[at] = json.dumps(records[at].whole() | changed, default=lambda raw: float(bytes(raw))).encode()
    return lines


def _attribute(key: str) -> str:
    return sys.intern(f"field_{key.encode(errors='replace').hex()}")


@lru_cache(maxsize=32)
def _opener(keys: tuple[str, ...]) -> Any:
    """Decodes a line that has no other keys into a struct of raw values, which is twice as quick as a dict."""
    if len(keys) > _MOST_KEYS:
        raise ValueError("too many keys")
    fields = [(_attribute(key), msgspec.Raw, msgspec.field(default=msgspec.UNSET, name=key)) for key in keys]
    return msgspec.json.Decoder(msgspec.defstruct("Shell", fields, forbid_unknown_fields=True, gc=False)).decode
