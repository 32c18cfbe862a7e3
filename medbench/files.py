"""Writing files whole or not at all, locking them and checksumming them."""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from medbench.errors import MedbenchError


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into an error that names the remedy."""
    try:
        yield
    except OSError as error:
        raise MedbenchError(
            f"Cannot write {target}: {error.strerror or error}. Free some space or choose a writable folder "
            "(MEDBENCH_RUNS for runs, MEDBENCH_CACHE for downloads)."
        ) from error


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a temporary path that takes `target`'s name only if the block succeeds."""
    partial = target.with_name(f".{uuid.uuid4().hex}.part")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Delete what a killed writer left. The caller holds the folder's lock."""
    for partial in folder.glob(f"*.{'[0-9a-f]' * 32}.part"):
        partial.unlink(missing_ok=True)


def write_bytes(target: Path, content: bytes) -> None:
    with atomic(target) as partial:
        partial.write_bytes(content)


def write_text(target: Path, text: str) -> None:
    write_bytes(target, text.encode())


def append_text(target: Path, text: str) -> None:
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("ab") as file:
            file.write(text.encode())


def write_json(target: Path, content: object) -> None:
    write_text(target, json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """One of our own records, or nothing if it is absent or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


@contextmanager
def locked(lock_file: Path, purpose: str) -> Iterator[None]:
    """Exclude other processes. The system releases the lock if its holder is killed."""
    from filelock import FileLock, Timeout  # slow to import, and the scorer's commands lock nothing

    lock = FileLock(lock_file)
    with writing(lock_file.parent):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for another process that is {purpose}.", file=sys.stderr)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def stamp(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever the file does, without reading it. Raises OSError if it is absent.

    They are its size, the times of its last write and of its last change of any kind, and its inode. A program can
    restore the first two, as `cp -p` and `rsync -t` do, but only the system sets the others. A copy has another stamp,
    so use this to renew a cache, and `checksum` to identify a file.
    """
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def checksum(path: Path, algorithm: str = "sha256") -> str:
    """The file's digest, remembered for as long as the file is untouched."""
    try:
        return _checksum(path.resolve(), algorithm, stamp(path))
    except OSError as error:
        raise MedbenchError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


@lru_cache(maxsize=1024)
def _checksum(path: Path, algorithm: str, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def remembered_checksum(path: Path, folder: Path) -> str:
    """The checksum of a large file. It is kept in `folder`, so that other processes need not read the file either."""
    record = folder / f"{fingerprint(str(path.resolve()))}.json"
    known, version = read_json(record), list(stamp(path))
    if known.get("stamp") != version or not isinstance(known.get("checksum"), str):
        known = {"stamp": version, "checksum": checksum(path)}
        write_json(record, known)
    return known["checksum"]


def fingerprint(*parts: object) -> str:
    """A digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def array_digest(*arrays: Any) -> str:
    """A digest of NumPy arrays' contents. Any of them may be None."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"-" if array is None else f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
