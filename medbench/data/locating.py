"""Finding the file that a table or an annotation names."""

import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from medbench.data.classes import canonical
from medbench.data.listing import split_named_in
from medbench.data.mask_names import is_mask
from medbench.errors import MedbenchError, listing
from medbench.io.folders import walk
from medbench.io.names import as_written, by_name, folded, stem_of


def folders_of(paths: Sequence[Path], root: Path) -> list[list[str]]:
    """Return the folders between the root and each file, without those that all share or that name its split."""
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
        stem = stem_of(last, self.suffixes)
        namesakes = [
            path
            for path in self._by_stem.get(folded(canonical(stem)), ())
            if path.name.lower().endswith(last[len(stem) :])
            and folded(path.parent.as_posix()).endswith("/".join(["", *folders]))
            # An image and its mask often share a name.
            and is_mask(path.relative_to(self.folder)) == mask
        ]
        if len(namesakes) > 1:  # links may lead to one folder in several ways
            return sorted({path.parent.resolve() / path.name: path for path in reversed(namesakes)}.values())
        return namesakes

    def find(self, name: str, place: str, *, mask: bool = False) -> Path:
        """Return the file, or where it would be if it is missing. `place` is the row that names it."""
        if len(paths := self.matches(name, mask=mask)) > 1:
            raise MedbenchError(f"{place}: {name!r} could be {listing(paths)}. Write its folder and ending too.")
        return paths[0] if paths else self.folder / as_written(name)

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        cases = (case for _, _, files in walk(self.folder, strict=False) for case in files)
        paths = (Path(case) for case in cases if case.name.lower().endswith(self.suffixes))
        return by_name(paths, lambda path: canonical(stem_of(path.name, self.suffixes)))


class ImageIndex:
    """Finds an annotation's image by its stem, and among namesakes by the folders that their paths share."""

    def __init__(self, root: Path, images: list[Path]) -> None:
        self.root, self.folders = root, {image.parent.name for image in images}
        self.by_stem = by_name(images, lambda image: image.stem)

    def find(self, source: Path, written: Path | None = None) -> Path | None:
        """Return the image that `source` names as `written`, or else the one that has the stem of `source`."""
        split, folder = split_named_in(source.relative_to(self.root)), written.parent.name if written else ""
        namesakes = self.by_stem.get(folded((written or source).stem), ())
        splits = {image: split_named_in(image.relative_to(self.root).parent) for image in namesakes}
        # A missing image must not be replaced by a namesake from another split, or from a folder that was not named.
        candidates = [
            image
            for image in namesakes
            if (split is None or splits[image] in (None, split))
            and (folder not in self.folders or image.parent.name == folder)
        ]

        def likeness(image: Path) -> tuple[bool, bool, int]:
            named = written is not None and image.parts[-len(written.parts) :] == written.parts
            return named, splits[image] == split, len({*image.parents} & {*source.parents})

        return max(candidates, key=likeness, default=None)
