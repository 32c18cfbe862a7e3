"""Telling the files that medbench wrote in a report's folder from the user's, which are never replaced or removed."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from medbench import files
from medbench.errors import MedbenchError, listing

OUTPUTS = PAGE, SCORES, SUMMARY = ("index.html", "scores.csv", "summary.md")  # a report that has these is whole
LEDGER = ".written"  # a line for each file of the last report: its SHA-256, if that is known, and its name
_LINE = re.compile(r"(?:([0-9a-f]{64})  )?((?:[\w-]+/)*[\w-]+\.\w+)")
_NOTE = rb"(### |\**[\d,]+ runs? finished).*\n- A score is the mean over seeds"
# How each file begins. This decides in a folder with no digests: the committed reference, or an earlier release's.
_OPENINGS = {
    "index.html": rb'\s*<!doctype html>.*<p class="kind">medbench report</p>',
    "notebooks/*.html": rb"\s*<!doctype html>.*: medbench notebook</title>",
    "scores.csv": rb"benchmark,dataset,task,model,recipe,backend,device,seed,data,mark,comparable,setup,run,",
    "summary.md": _NOTE + rb"|No run has scores\.\r?\n",
    "manifests.jsonl": rb'\{"run": ',
    "leaderboards/*.md": _NOTE,
    "leaderboards/*.csv": rb"benchmark,dataset,task,setting,split,mark,board,kind,rank,setup,",
    "leaderboards/*.tex": rb"% Needs \\usepackage\{graphicx\}\.",
    "figures/*.pdf": rb"%PDF-1\.4\r?\n%\xac\xdc \xab\xba(?!.*/Producer)",
    "figures/*.png": rb"\x89PNG.{21}\x03.*pHYs\x00\x00\x24\xe9",  # a palette, at 240 dots per inch
}


class ReportFolder:
    """What a folder holds of earlier reports, as it was when this object was made."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = [_LINE.fullmatch(line) for line in _text(path / LEDGER).splitlines()]
        self._has_our_ledger = all(lines)
        self._entries = {(line[2], line[1]) for line in lines if line and self._has_our_ledger}

    @property
    def listed(self) -> list[str]:
        """The names that the last report gave its files."""
        return sorted({name for name, _ in self._entries})

    def is_ours(self, name: str) -> bool:
        """Tell whether medbench wrote this file of a report. One that was edited since counts as the user's."""
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            return False
        if name == LEDGER:
            return self._has_our_ledger
        if any(digest for _, digest in self._entries):
            return (name, files.checksum(path)) in self._entries
        if path.parent.name == "figures" and name not in self.listed:
            page = path.parent.with_name("index.html")
            if self._entries or (page.exists() and f'"figures/{path.name}"' not in _text(page)):
                return False
        openings = (opening for pattern, opening in _OPENINGS.items() if PurePosixPath(name).match(pattern))
        with suppress(OSError):
            return any(re.match(opening, path.read_bytes(), re.DOTALL) for opening in openings)
        return False

    def check_free(self, names: Iterable[str]) -> None:
        refuse(self.path, in_the_way(self.path, names, self.is_ours))

    def write(self, contents: Mapping[str, bytes], outdated: Iterable[str]) -> None:
        """Write `contents` in their order, and remove those of `outdated` that are ours."""
        self.check_free([LEDGER, *contents])
        earlier = {name: files.checksum(self.path / name) for name in {*outdated, *contents} if self.is_ours(name)}
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        # Both versions are entered first, so that an interruption leaves none of our files unaccounted for.
        self._enter([*earlier.items(), *digests.items()])
        for name in earlier.keys() - contents.keys():
            (self.path / name).unlink()
        for name, content in contents.items():
            files.write_bytes(self.path / name, content)
        self._enter(digests.items())

    def _enter(self, entries: Iterable[tuple[str, str]]) -> None:
        files.write_text(self.path / LEDGER, "".join(f"{digest}  {name}\n" for name, digest in entries))


def in_the_way(folder: Path, names: Iterable[str], is_ours: Callable[[str], bool]) -> list[str]:
    """Return those of `names` that exist and are not ours, and any file that stands where they need a folder."""
    names = list(names)
    parents = sorted({parent.as_posix() for name in names for parent in PurePosixPath(name).parents[:-1]})
    taken = [name for name in parents if _exists(folder / name) and not (folder / name).is_dir()]
    return taken + [name for name in names if _exists(folder / name) and not is_ours(name)]


def refuse(folder: Path, names: list[str]) -> None:
    if names:
        raise MedbenchError(
            f"{folder} holds files that medbench did not write, or that were changed since, under names that it needs: "
            f"{listing(dict.fromkeys(names), 20)}. Move them, or choose another folder."
        )


def _exists(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
