"""Listing folders in a fixed order, without the clutter that systems and archives leave in them."""

import os
from collections.abc import Iterator
from pathlib import Path

from medbench.errors import MedbenchError

_CLUTTER = (".", "__macosx", "thumbs.db", "desktop.ini")
Entries = list[os.DirEntry[str]]


def entries_of(folder: Path, *, strict: bool = True) -> Entries:
    """Return a folder's files and subfolders by name. Unless `strict`, one that cannot be listed has none."""
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.lower().startswith(_CLUTTER)]
    except OSError as error:
        if strict:
            raise MedbenchError(f"Cannot read {folder}: {error.strerror}. Check its path and permissions.") from error
        return []
    return sorted(visible, key=lambda entry: entry.name)


def files_in(folder: Path, suffixes: str | tuple[str, ...] = "") -> list[Path]:
    """Return what lies directly in a folder and has one of these endings, in any case. A file holds nothing."""
    return [Path(entry) for entry in entries_of(folder, strict=False) if entry.name.lower().endswith(suffixes)]


def named_in(folder: Path, *names: str) -> Path | None:
    """Return the folder's file with the first of these lower-case names that it has, in any case."""
    files = {path.name.lower(): path for path in files_in(folder, names) if path.is_file()}
    return next((files[name] for name in names if name in files), None)


def walk(root: Path, *, strict: bool = True) -> Iterator[tuple[Path, Entries, Entries]]:
    """Yield each folder with its subfolders and files. Links are followed, except those that lead in a circle.

    As with `os.walk`, a subfolder that the caller removes from its list is not entered.
    """
    stack: list[tuple[Path, tuple[Path, ...]]] = [(root, (root.resolve(),))]
    while stack:
        folder, above = stack.pop()
        entries = entries_of(folder, strict=strict)
        inner = [entry for entry in entries if entry.is_dir()]
        yield folder, inner, [entry for entry in entries if not entry.is_dir()]
        for entry in reversed(inner):
            real = Path(entry).resolve() if entry.is_symlink() else above[-1] / entry.name
            if real not in above:
                stack.append((Path(entry), (*above, real)))
