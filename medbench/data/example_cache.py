"""Preprocessed examples, written to the cache one case at a time and then memory-mapped."""

import hashlib
import json
import math
import mmap
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from medbench import files, settings
from medbench.data.cases import Images
from medbench.data.examples import Examples, Form
from medbench.data.faults import Fault, Unusable
from medbench.data.listing import Case
from medbench.errors import MedbenchError, Unavailable
from medbench.io.archive import DAMAGE, require_space
from medbench.source_code import code_digest

_STORED = np.dtype("<f2")
_MOST_READERS = 4  # each may hold a whole scan


@dataclass(frozen=True)
class Mapped(Images):
    """Rows are copied out and their pages given back, so a process stays small however much it reads."""

    mapping: mmap.mmap

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        rows = self.array.take(self.rows[index], axis=0)
        if hasattr(mmap, "MADV_DONTNEED"):
            self.mapping.madvise(mmap.MADV_DONTNEED)
        return rows


@dataclass(frozen=True)
class Cached:
    """One entry per example: its case's position, its classes, a digest of its input, and one of its whole case.

    The last is the reader's own if it gave one, and else covers all the case's examples. `inputs` is None if empty.
    """

    inputs: Mapped | None
    case_of: np.ndarray
    flags: np.ndarray
    digests: np.ndarray
    case_digests: np.ndarray
    faults: list[Fault]


def cached_examples(
    cases: Sequence[Case], form: Form, classes: int, name: str, stored: np.dtype = _STORED, readers: object = None
) -> Cached:
    """An edit to the code that reads the cases renews the cache. `readers` stands for the code that lists them."""
    sources = [(case.title, case.detail, [_version(path) for path in case.files]) for case in cases]
    modules = {getattr(case.read, "func", case.read).__module__ for case in cases}
    code = code_digest(readers, __name__, *(sys.modules[name] for name in modules))
    key = files.fingerprint(sources, astuple(form), classes, stored.str, code)
    folder = settings.cache_folder() / "examples" / key[:32]
    with files.locked(folder / ".lock", f"preparing {name}"):
        try:
            return _open(folder, form, stored)
        except (*DAMAGE, KeyError):
            files.remove_partials(folder)
            require_space(_inputs_in(folder, stored), len(cases) * math.prod(form.shape) * stored.itemsize)
            _write(cases, form, classes, folder, name, stored)
            return _open(folder, form, stored)


def _version(path: Path) -> tuple[str, tuple[int, ...]]:
    try:
        return str(path), files.stamp(path)
    except OSError:
        return str(path), ()


def _inputs_in(folder: Path, stored: np.dtype) -> Path:
    return folder / f"inputs.{stored.kind}{8 * stored.itemsize}"


def _open(folder: Path, form: Form, stored: np.dtype) -> Cached:
    with np.load(folder / "index.npz", allow_pickle=False) as index:
        case_of, flags, digests, case_digests, faults = (
            index[name] for name in ("case_of", "flags", "digests", "case_digests", "faults")
        )
    inputs = None
    if len(case_of):
        with (_inputs_in(folder, stored)).open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        array = np.frombuffer(mapping, stored).reshape(len(case_of), *form.shape)
        inputs = Mapped(array, np.arange(len(array)), mapping)
    return Cached(inputs, case_of, flags, digests, case_digests, [Fault(*fault) for fault in json.loads(str(faults))])


def _write(cases: Sequence[Case], form: Form, classes: int, folder: Path, name: str, stored: np.dtype) -> None:
    counts, flags, digests, faults = [], bytearray(), bytearray(), list[Fault]()
    case_digests = []
    with files.atomic(_inputs_in(folder, stored)) as unfinished, unfinished.open("wb") as file:
        for examples in tqdm(_read(cases, form, classes), f"preparing {name}", len(cases), leave=False, delay=2):
            counts.append(len(examples.inputs))
            flags += examples.flags.astype(bool).tobytes()
            faults += examples.faults
            whole = hashlib.sha256()
            for example in examples.inputs:
                file.write(content := example.astype(stored).tobytes())
                digests += (digest := hashlib.sha256(content).digest())[:8]
                whole.update(digest)
            case_digests.append(int.from_bytes(whole.digest()[:8]) if examples.digest is None else int(examples.digest))
    with files.atomic(folder / "index.npz") as unfinished, unfinished.open("wb") as file:
        np.savez(
            file,
            case_of=np.repeat(np.arange(len(cases), dtype=np.int32), counts),
            flags=np.frombuffer(flags, bool).reshape(-1, classes),
            digests=np.frombuffer(digests, np.uint64),
            case_digests=np.repeat(np.array(case_digests, np.uint64), counts),
            faults=json.dumps(faults),
        )


def _read(cases: Sequence[Case], form: Form, classes: int) -> Iterator[Examples]:
    workers = min(_MOST_READERS, settings.usable_cores())
    # Small examples are not worth a thread each.
    if math.prod(form.shape) < 20_000 and len(form.space) == 1:
        yield from map(partial(_attempt, form, classes), cases)
        return
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(cases), workers):
            yield from pool.map(partial(_attempt, form, classes), cases[start : start + workers])


def _attempt(form: Form, classes: int, case: Case) -> Examples:
    try:
        assert case.read is not None
        examples = case.read(form)
        assert examples.inputs.shape[1:] == form.shape and examples.flags.shape == (len(examples.inputs), classes)
        if np.abs(examples.inputs).max(initial=0) <= np.finfo(_STORED).max:
            return examples
        fault = Fault("not finite", "case", f"{case.files[0]} holds NaN or values out of all range.")
    except Unusable as error:
        fault = error.fault
    except Unavailable:
        raise
    except MedbenchError as error:
        fault = Fault("unreadable file", "case", str(error))
    return Examples(np.empty((0, *form.shape)), np.empty((0, classes), bool), (fault,))
