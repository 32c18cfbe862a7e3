"""Digests of source code, for the key of anything that the code computes.

A digest covers some files and all that they import, without comments, docstrings or layout.
"""

import ast
import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from medbench import files
from medbench.errors import MedbenchError
from medbench.settings import PACKAGE

Stage = Literal["inference", "scoring", "summary"]
_NO_BEARING = (
    *("__init__.py", "core/", "tasks/readers/", "io/download.py", "backends/interrupts.py"),
    *("errors.py", "extras.py", "files.py", "settings.py", "source_code.py", "user_code.py"),
    *("cell_objects.py", "fingerprints.py"),
)
# Our files and folders of these names bear on a later stage alone. So editing a metric trains nothing again.
_SUMMARY = frozenset({"display", "plots", "published"})
_SCORING = frozenset({"metrics", "scorer", "scoring"})
_LEFT_OUT = {"inference": _SUMMARY | _SCORING, "scoring": _SUMMARY, "summary": frozenset[str]()}
_TABLE = re.compile(r"[\w-]{1,99}\.(csv|json)")


class _Source(NamedTuple):
    digest: str
    imports: tuple[tuple[int, str, str], ...] = ()  # the number of leading dots, the module, and a name in it
    file_names: frozenset[str] = frozenset()


def code_digest(*roots: Any, stage: Stage = "inference") -> str:
    """Return a digest of the roots' code and of what it imports from medbench or from its own package.

    A root is a path, a module's name, a module, a class, a function or None.
    """
    found = list(dict.fromkeys(_file_of(root) for root in roots if root is not None))
    for path in found:
        for other in _uses(path):
            if other not in found and not _is_left_out(other, stage):
                found.append(other)
    return files.fingerprint(sorted(map(file_digest, found)))


def file_digest(path: Path) -> str:
    return _source(path).digest


def imported_files(path: Path, root: Path) -> Iterator[Path]:
    """Yield the files below `root` that this one imports."""
    for dots, module, name in _source(path).imports:
        package = (path.parents[dots - 1] if dots else root).joinpath(*module.split("."))
        options = [file for stem in (package / name, package) for file in (Path(f"{stem}.py"), stem / "__init__.py")]
        found = [option for option in options if option.is_file() and option.is_relative_to(root)]
        # A benchmark's __init__.py imports all its stages, so it counts only if a name is taken from it.
        yield from found[:1] if found and found[0].is_relative_to(PACKAGE) else found


def _file_of(root: Any) -> Path:
    while isinstance(root, partial):
        root = root.func
    if isinstance(root, str):  # found without importing it, or the framework that its package would
        stem = PACKAGE.parent.joinpath(*root.split("."))
        return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    if isinstance(root, Path):
        return root
    with suppress(TypeError, OSError):
        return Path(inspect.getfile(inspect.unwrap(root) if hasattr(root, "__name__") else type(root))).resolve(
            strict=True
        )
    raise MedbenchError(f"{root!r} is defined in no file, so an edit to it would go unnoticed. Move it to a .py file.")


def _is_left_out(path: Path, stage: Stage) -> bool:
    if not path.is_relative_to(PACKAGE):
        return False
    inner = path.relative_to(PACKAGE)
    return inner.as_posix().startswith(_NO_BEARING) or bool({*inner.parent.parts, inner.stem} & _LEFT_OUT[stage])


def _uses(path: Path) -> Iterable[Path]:
    return _our_uses(path) if path.is_relative_to(PACKAGE) else [*_our_uses.__wrapped__(path), *_neighbours(path)]


@cache
def _our_uses(path: Path) -> list[Path]:
    """Return the files of medbench that it imports, and the tables beside it that it names."""
    names = {*_source(path).file_names, f"{path.stem}.json"}
    tables = filter(Path.is_file, (path.with_name(name) for name in sorted(names)))
    return [*(other for other in imported_files(path, PACKAGE.parent) if other.is_relative_to(PACKAGE)), *tables]


def _neighbours(path: Path) -> list[Path]:
    """Return the files that a plug-in imports from its own package, or from its folder if it is in none."""
    own = path.parent
    while (own / "__init__.py").exists() and (own.parent / "__init__.py").exists():
        own = own.parent
    root = own.parent if (own / "__init__.py").exists() else own
    found = [*imported_files(path, root), *imported_files(path, path.parent)]
    return [other for other in found if other.is_relative_to(own) and not other.is_relative_to(PACKAGE)]


def _source(path: Path) -> _Source:
    # Our own files are read once in a process, as their code is. A user's are imported again when they change.
    return _parsed(path, () if path.is_relative_to(PACKAGE) and path.suffix == ".py" else files.stamp(path))


@cache
def _parsed(path: Path, stamp: tuple[int, ...]) -> _Source:
    if path.suffix != ".py":
        return _Source(files.checksum(path))
    try:
        pending: list[Any] = [ast.parse(path.read_bytes())]
    except (SyntaxError, ValueError):
        return _Source(files.checksum(path))
    # Empty fields are left out, since each release of Python adds some.
    words, imports, file_names = [], [], set()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            words.append(repr(node.value))
            if isinstance(node.value, str) and _TABLE.fullmatch(node.value):
                file_names.add(node.value)
        elif isinstance(node, ast.AST):
            words.append(type(node).__name__)
            for name, value in vars(node).items():
                if value and name in node._fields:
                    pending += (value, name)
            if isinstance(node, ast.Import):
                imports += [(0, alias.name, "") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                imports += [(node.level, node.module or "", alias.name) for alias in node.names]
        elif isinstance(node, list):
            kept = [each for each in node if not _is_docstring(each)]
            words.append(str(len(kept)))
            pending += kept
        else:
            words.append(str(node))
    return _Source(hashlib.sha256(" ".join(words).encode()).hexdigest(), tuple(imports), frozenset(file_names))


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
