"""Users' code, named as "file.py:name" or "package.module:name", by an entry point, or held as an object.

Only parameters and the environment give such references, and never a stored file.
"""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from medbench import files
from medbench.cell_objects import held, is_held
from medbench.errors import MedbenchError, first_line, is_out_of_memory
from medbench.fingerprints import is_library
from medbench.source_code import file_digest, imported_files

Plugin = TypeVar("Plugin")


def is_reference(given: object) -> bool:
    return isinstance(given, str) and (":" in given or given.endswith(".py"))


@cache
def installed(group: str) -> dict[str, metadata.EntryPoint]:
    """Return the entry points of a group such as "medbench.metrics", by name."""
    return {point.name: point for point in metadata.entry_points(group=group)}


def find_plugin(given: str, kind: type[Plugin], group: str) -> Plugin | None:
    """Return the `kind` that a reference or an entry point's name gives, or None if `given` is neither."""
    if not is_reference(given) and given not in installed(group):
        return None
    found = load_plugin(given, group)
    if not isinstance(found, kind):
        raise MedbenchError(f"{given} is a {type(found).__name__}, not a {kind.__name__}.")
    return found


def load_plugin(given: str, group: str) -> object:
    """Return whatever a reference or an entry point names. A file is run again only after an edit."""
    if is_held(given):
        return held(given)
    if not is_reference(given):
        with _loading(given):
            return installed(group)[given].load()
    if given.endswith(".py"):
        raise MedbenchError(f'Name what to take from the file too: "{given}:name".')
    return _imported(given, Path.cwd(), tuple(source_checksums(given)))


@cache
def _imported(reference: str, directory: Path, checksums: tuple[str, ...]) -> object:
    with searching(reference), _loading(reference):
        return getattr(import_source(reference), reference.rpartition(":")[2])


@contextmanager
def _loading(reference: str) -> Iterator[None]:
    try:
        yield
    except MedbenchError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise MedbenchError(f"{reference} cannot be loaded ({first_line(error)}).") from error


def source_checksums(reference: str) -> list[str]:
    """Return a digest of the reference's file, and of each file beside it that it imports."""
    return [reference] if is_held(reference) else [file_digest(path) for path in _sources(reference)[1]]


def source_files(reference: str) -> list[Path]:
    """Return the reference's file, and each file beside it that it imports."""
    return _sources(reference)[1]


def short_name(given: str) -> str:
    """Return a reference without the folders that lead to it, and any other name as it is."""
    source, _, name = given.rpartition(":")
    return f"{Path(source).name}:{name}" if source else given


@contextmanager
def blamed(subject: str, advice: str) -> Iterator[None]:
    """Turn a failure in a user's code into one message that says where it happened."""
    try:
        yield
    except MedbenchError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
        frames = [frame for frame in frames if not frame.filename.endswith((".pyx", ".pxd"))]
        place = f" at line {frames[-1].lineno}" if frames else ""
        raise MedbenchError(f"{subject} failed{place} ({first_line(error)}). {advice}") from error


def _is_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


@contextmanager
def searching(reference: str) -> Iterator[Path]:
    """Let imports find the file's neighbours, or a package in the working directory."""
    root = _source_file(reference).parent if _is_file(reference) else Path.cwd()
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    # Cached bytecode is dated to the second, and would hide a quick edit.
    cached, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield root
    finally:
        sys.dont_write_bytecode = cached
        sys.path.remove(str(root))


def _source_file(reference: str) -> Path:
    source = reference.rpartition(":")[0]
    if _is_file(reference):
        path = Path(source).expanduser().resolve()
        if not path.is_file():
            raise MedbenchError(f"The file {path} does not exist. Check the path in {reference!r}.")
        return path
    with _loading(reference):
        spec = importlib.util.find_spec(source)
    if spec is None or spec.origin is None:
        raise MedbenchError(f'No module named {source!r}. Install it, or name a file: "file.py:name".')
    return Path(spec.origin)


def _sources(reference: str) -> tuple[Path, list[Path]]:
    """The folder from which imports start, and the user's own files among those that the reference imports."""
    with searching(reference) as root:
        found = [_source_file(reference)]
    if not _is_file(reference):
        root = found[0].parents[reference.rpartition(":")[0].count(".") + (found[0].name == "__init__.py")]
    package = found[0].relative_to(root).parts[0]
    for path in found:
        for other in imported_files(path, root):
            top = other.relative_to(root).parts[0]
            if other not in found and top != "medbench" and (top == package or not _holds_libraries(root)):
                found.append(other)
    return root, found


def _holds_libraries(root: Path) -> bool:
    return root.name in ("site-packages", "dist-packages")


def import_source(reference: str) -> ModuleType:
    """Run the user's files as they are now: in a notebook, an earlier import may be out of date."""
    root, sources = _sources(reference)
    for path in () if _holds_libraries(root) else sources:
        sys.modules.pop(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"), None)
    if not _is_file(reference):
        return importlib.import_module(reference.rpartition(":")[0])
    spec = importlib.util.spec_from_file_location(f"medbench_model_{files.checksum(sources[0])[:12]}", sources[0])
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
