"""BenchX's split lists: finding or downloading them, and giving each case the split that they name."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from medbench import settings
from medbench.data.cases import SPLITS
from medbench.data.listing import Case, Listing
from medbench.data.unpacked import stem
from medbench.errors import MedbenchError, Unavailable, listing
from medbench.io.download import Remote, download, mismatch
from medbench.io.table import plain
from medbench.io.text import read_text, tidy

SOURCE = "https://raw.githubusercontent.com/yangzhou12/BenchX/b874fa6/preprocess/datasets"
FOLDER = "benchx-splits"
_MOST_MEGABYTES, _LICENCE = 3, "MIT"
FRACTIONS = {"train_1": 1, "train_10": 10}
# For each set, its folder in the reference and the MD5 of each list. VinDr's ids are credentialed, and not fetched.
OFFICIAL: dict[str, dict[str, Any]] = json.loads(Path(__file__).with_suffix(".json").read_text())


@dataclass(frozen=True)
class Lists:
    """`official` unless they are the user's own, or an official list has been changed."""

    folder: Path
    names: dict[str, list[str]]
    official: bool


def find_lists(name: str, given: str | None, notes: list[str]) -> Lists | None:
    """Those in `given`, or else in a data folder, or else the reference's."""
    if given is not None:
        path = Path(given).expanduser()
        if (folder := _folder_for(name, path) or _folder_for(name, path / FOLDER) or _holding_lists(path)) is None:
            raise MedbenchError(
                f"{path.absolute()} has no split lists for {name}. Set splits to a folder with train.txt, val.txt and "
                f"test.txt, or to one that has them in {name}/."
            )
        return _read(name, folder)
    if name not in OFFICIAL:
        return None
    supplied = (_folder_for(name, root / FOLDER) for root in settings.data_folders())
    try:
        return _read(name, next(filter(None, supplied), None) or _downloaded(name))
    except Unavailable as error:
        notes.append(f"BenchX's split lists are not used. {error}")
        return None


def apply_lists(found: Listing, lists: Lists, *, required: bool) -> dict[int, set[str]]:
    """Sets the cases' splits, and returns the ids in each fraction. Unless `required`, alien lists are passed over."""
    index = _index(found.cases)
    named = {part: _films(names, index) for part, names in lists.names.items()}
    if not any(named.values()):
        example = f"They have names such as {next(iter(lists.names.values()))[0]}, and the set {found.cases[0].title}."
        if required:
            raise MedbenchError(f"The lists in {lists.folder} name no case of this set. {example} Unset splits.")
        found.notes.append(f"The lists in {lists.folder} name no case of this set, and are not used. {example}")
        return {}
    if splits := [split for split in SPLITS if split in named]:
        _assign(found, {split: named[split] for split in splits}, lists)
    if not lists.official:
        found.official = False
        found.notes.append(f"The lists in {lists.folder} are not BenchX's own, or have been changed.")
    training = {case.title for case in found.cases if case.split == "train"}
    fractions = {
        per_cent: {case.title for case in named[part]} for part, per_cent in FRACTIONS.items() if part in named
    }
    for per_cent, ids in fractions.items():
        if strays := sorted(ids - training):
            raise MedbenchError(
                f"train_{per_cent}.txt in {lists.folder} has cases that do not train: {listing(strays)}. Remove them."
            )
    return fractions


def _assign(found: Listing, named: dict[str, list[Case]], lists: Lists) -> None:
    for case in found.cases:
        case.split = None
    for split, cases in named.items():
        for case in cases:
            if case.split not in (None, split):
                raise MedbenchError(f"{lists.folder} lists {case.title} for both {case.split} and {split}. Keep one.")
            case.split = split
    if unlisted := [case.title for case in found.cases if case.split is None]:
        found.notes.append(f"Left out, as no split list names them: {listing(unlisted)}.")
    found.cases = [case for case in found.cases if case.split]
    if absent := max(sum(len(set(lists.names[split])) for split in named) - len(found.cases), 0):
        found.notes.append(f"The split lists name {absent:,} cases that the set's table does not have.")
    found.official, found.drawn, found.complete = True, "", len(found.cases) + absent


def _key(name: str) -> str:
    """Without an extension, and without the leading zeros that a spreadsheet drops."""
    folder, _, last = name.replace("\\", "/").removeprefix("./").rpartition("/")
    return f"{folder}/{stem(last).lstrip('0')}".casefold()


def _index(cases: list[Case]) -> dict[str, list[Case]]:
    index: dict[str, list[Case]] = {}
    for case in cases:
        for key in set(map(_key, {case.title, case.alias or case.title})):
            index.setdefault(key, []).append(case)
    return index


def _films(names: list[str], index: dict[str, list[Case]]) -> list[Case]:
    """A name that several cases share stands for as many of them as it has lines."""
    return [case for key, count in Counter(map(_key, names)).items() for case in index.get(key, [])[:count]]


def _holding_lists(folder: Path) -> Path | None:
    return folder if any((folder / f"{part}.txt").is_file() for part in (*SPLITS, *FRACTIONS)) else None


def _folder_for(name: str, root: Path) -> Path | None:
    spellings = {plain(name), plain(OFFICIAL.get(name, {}).get("folder", name))}
    return next(
        (each for each in sorted(root.glob("*")) if plain(each.name) in spellings and _holding_lists(each)), None
    )


def _read(name: str, folder: Path) -> Lists:
    checksums = OFFICIAL.get(name, {}).get("md5", {})
    # COVIDx's own lists give its splits, and the reference's copies lack a row each.
    parts = [*FRACTIONS] if checksums and "train" not in checksums else [*SPLITS, *FRACTIONS]
    paths = {part: path for part in parts if (path := folder / f"{part}.txt").is_file()}
    if not paths or (absent := [f"{split}.txt" for split in SPLITS if split in parts and split not in paths]):
        raise MedbenchError(f"{folder} lacks {listing(absent) if paths else 'train_1.txt'}. Add the missing lists.")
    names = {
        part: [line for raw in read_text(path).split("\n") if (line := tidy(raw).strip('"'))]
        for part, path in paths.items()
    }
    if empty := [paths[part] for part, lines in names.items() if not lines]:
        raise MedbenchError(f"{empty[0]} is empty. Give one case's name a line.")
    return Lists(folder, names, name in OFFICIAL and all(_is_official(name, part, names[part]) for part in names))


def _is_official(name: str, part: str, lines: list[str]) -> bool:
    if "md5" not in OFFICIAL[name]:
        return len(lines) == OFFICIAL[name]["lines"][part]
    content = "".join(f"{line}\n" for line in lines).encode()
    return hashlib.md5(content, usedforsecurity=False).hexdigest() == OFFICIAL[name]["md5"][part]


def _downloaded(name: str) -> Path:
    case = OFFICIAL[name]
    remedy = f"Put the reference's preprocess/datasets/{case['folder']}/ in {FOLDER}/ in a data folder, or set splits."
    if "md5" not in case:
        raise Unavailable(f"They are not downloaded for a credentialed set. {remedy}")
    source = f"{SOURCE}/{case['folder']}"
    remotes = [
        Remote(f"{FOLDER}/{name}/{part}.txt", f"{source}/{part}.txt", partial(mismatch, f"md5:{md5}"))
        for part, md5 in case["md5"].items()
    ]
    try:
        return download(remotes, f"{FOLDER}/{name}", _MOST_MEGABYTES, _LICENCE)[0].parent
    except Unavailable as error:
        raise Unavailable(f"{str(error).partition('. Fetch ')[0]}. {remedy}") from error
