"""Matching files by name: looking them up, and pairing two sets that differ by a constant prefix or suffix."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from medbench.io import images, masks

SUFFIXES = (*images.SUFFIXES, *masks.SUFFIXES)
_TOKEN = re.compile(r"\d+|[^\W\d_]+|[\W_]+")
_MOST_TOKENS = 12  # in a prefix or a suffix
# What tells cases apart, as in frame01 and frame02, or train_1 and test_1. nnU-Net's _0000 numbers a channel.
_TELLING = re.compile(r"(?<![a-z\d])(?:train|val|test|left|right)(?:ing|id|idation)?(?![a-z])|0*[1-9]\d*")
Affix = tuple[str, str]


class Pairing(NamedTuple):
    """`partners` maps positions among the first names to positions among the second, for those that have a partner.

    `patterns` shows each side's prefix and suffix, as in `*_seg`.
    """

    partners: dict[int, int]
    patterns: tuple[str, str] = ("*", "*")


def folded(name: str) -> str:
    """Return a name without the differences of case and of composed accents that file systems make."""
    return unicodedata.normalize("NFC", name).casefold()


def as_written(name: str) -> str:
    """Return a path from a table or an annotation with forward slashes, and with nothing before or after it."""
    return name.replace("\\", "/").removeprefix("./").rstrip("/")


def stem_of(name: str, suffixes: tuple[str, ...] = (".seg.nrrd", *SUFFIXES)) -> str:
    """Return a name without its ending, if that is an image's or a mask's."""
    name = unicodedata.normalize("NFC", name)
    return name[: len(name) - len(next(filter(name.lower().endswith, suffixes), ""))]


def by_name(paths: Iterable[Path], name_of: Callable[[Path], str | None]) -> dict[str, list[Path]]:
    """Group files under their names in lower case. Those with no name are passed over."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        if name := name_of(path):
            groups.setdefault(folded(name), []).append(path)
    return groups


def pair_names(first: Sequence[str], second: Sequence[str]) -> Pairing:
    """Pair the names as they are, unless taking a prefix and a suffix off most names of each side pairs more."""
    for spelling in (str, str.casefold):
        ours, theirs = [spelling(name) for name in first], [spelling(name) for name in second]
        best = Pairing(_joined(_cores(ours, ("", "")), _cores(theirs, ("", ""))))
        if len(best.partners) == min(len(first), len(second)):
            return best
    cores = [{affix: _cores(names, affix) for affix in _affixes(names)} for names in (ours, theirs)]
    holders = defaultdict(list)
    for affix, found in cores[1].items():
        for core in found:
            holders[core].append(affix)
    votes = Counter((affix, other) for affix, found in cores[0].items() for core in found for other in holders[core])
    for (affix, other), count in sorted(votes.items(), key=lambda vote: (-vote[1], len(str(vote[0])), vote[0])):
        if count <= len(best.partners):
            break
        shared = cores[0][affix].keys() & cores[1][other].keys()
        # One shared word, as in a_mask and b_mask, is no evidence.
        identifying = count > 1 or ("", "") in (affix, other) or any(map(str.isdigit, "".join(shared)))
        if identifying and not _tell_apart(affix, other):
            return Pairing(_joined(cores[0][affix], cores[1][other]), ("*".join(affix), "*".join(other)))
    return best


def _affixes(names: Sequence[str]) -> list[Affix]:
    """Return the prefixes and suffixes that most names have, cut between words, numbers and separators."""
    prefixes, suffixes = Counter({"": len(names)}), Counter({"": len(names)})
    for name in names:
        cuts = [match.end() for match in _TOKEN.finditer(name)][:-1]
        prefixes.update(name[:cut] for cut in cuts[:_MOST_TOKENS])
        suffixes.update(name[cut:] for cut in cuts[-_MOST_TOKENS:])
    starts, ends = ([text for text, count in each.items() if 2 * count > len(names)] for each in (prefixes, suffixes))
    return [(start, end) for start in starts for end in ends]


def _cores(names: Sequence[str], affix: Affix) -> dict[str, int]:
    """Return what is left of each name that has the affix, where no other name leaves the same."""
    prefix, suffix = affix
    left = [
        (name[len(prefix) : len(name) - len(suffix)], at)
        for at, name in enumerate(names)
        if name.startswith(prefix) and name.endswith(suffix)
    ]
    left = [((core.lstrip("0") or "0") if core.isdecimal() and any(affix) else core, at) for core, at in left]
    counts = Counter(core for core, _ in left)
    return {core: at for core, at in left if core and counts[core] == 1}


def _joined(ours: dict[str, int], theirs: dict[str, int]) -> dict[int, int]:
    return {at: theirs[core] for core, at in ours.items() if core in theirs}


def _tell_apart(affix: Affix, other: Affix) -> bool:
    ours, theirs = (
        {word.lstrip("0")[:3] if word.isalpha() else word.lstrip("0") for word in _TELLING.findall("*".join(each))}
        for each in (affix, other)
    )
    return any(
        (mine := set(filter(kind, ours))) and (yours := set(filter(kind, theirs))) and mine - yours and yours - mine
        for kind in (str.isalpha, str.isdecimal)
    )
