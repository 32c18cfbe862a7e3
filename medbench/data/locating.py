"""Finding the files that a table names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from medbench.data.classes import canonical
from medbench.data.layouts import is_mask
from medbench.data.listing import split_named_in
from medbench.errors import MedbenchError, listing
from medbench.io.names import folded


def as_written(name: str) -> str:
    """A table's path with forward slashes, and nothing before or after it."""
    return name.replace("\\", "/").removeprefix("./").rstrip("/")


def folders_of(paths: Sequence[Path], root: Path) -> list[list[str]]:
    """The folders between the root and each file, without those that all share or that name its split."""
    inside = [path.parent.relative_to(root) if path.is_relative_to(root) else path.parent for path in paths]
    divided = len(set(map(split_named_in, set(inside)))) > 1
    parts = {each: [part for part in each.parts if not (divided and split_named_in(part))] for each in set(inside)}
    common = set.intersection(*map(set, parts.values())) if parts else set()
    return [[part for part in parts[each] if part not in common] for each in inside]


class Locator:
    """Finds a path relative to `folder`, or else the one file below it that has that name.

    A name may lack its folders, and its ending if that is among `suffixes`. `known` are a layout's names for its files.
    """

    def __init__(self, folder: Path, suffixes: tuple[str, ...], known: Mapping[str, Path] | None = None) -> None:
        self.folder, self.suffixes, self.known = folder, suffixes, known or {}

    def exact(self, name: str) -> Path | None:
        # macOS may store accented names decomposed.
        for form in ("NFC", "NFD") if name else ():
            with suppress(OSError, ValueError):
                if (path := self.folder / unicodedata.normalize(form, as_written(name))).exists():
                    return path
        return self.known.get(as_written(name))

    def matches(self, name: str, *, mask: bool = False) -> list[Path]:
        if path := self.exact(name):
            return [path]
        *folders, last = folded(as_written(name)).split("/")
        stem, suffix = self._parts(last)
        namesakes = [
            path
            for path in self._by_stem.get(canonical(stem), ())
            if path.name.lower().endswith(suffix) and folded(path.parent.as_posix()).endswith("/".join(["", *folders]))
        ]
        # An image and its mask often share a name.
        return [path for path in namesakes if is_mask(path.relative_to(self.folder)) == mask]

    def find(self, name: str, place: str, *, mask: bool = False) -> Path:
        """The file, or where it would be if it is missing. `place` is the row that names it."""
        if len(paths := self.matches(name, mask=mask)) > 1:
            raise MedbenchError(f"{place}: {name!r} could be {listing(paths)}. Write its folder and ending too.")
        return paths[0] if paths else self.folder / as_written(name)

    def _parts(self, name: str) -> tuple[str, str]:
        suffix = next(filter(name.endswith, self.suffixes), "")
        return name.removesuffix(suffix), suffix

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found, visited = defaultdict(list), set()
        for parent, folders, names in os.walk(self.folder, followlinks=True):
            # A link may lead in a circle.
            fresh = (real := os.path.realpath(parent)) not in visited
            visited.add(real)
            folders[:] = sorted(name for name in folders if fresh and not name.startswith((".", "__MACOSX")))
            for name in sorted(names) if fresh else ():
                stem, suffix = self._parts(folded(name))
                if suffix and not name.startswith("."):
                    found[canonical(stem)].append(Path(parent, name))
        return found
