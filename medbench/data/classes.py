"""What the names of classes say by themselves: which of two is positive, which mean no finding, which are slips."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from medbench.errors import Flag, MedbenchError, ask, listing
from medbench.io.table import TRUTH_VALUES, plain

_NO_FINDING = ("", "none", "nofinding", "nofindings")
_NEGATIVE = (*_NO_FINDING, "negative", "neg", "normal", "healthy", "control", "absent", "benign", "uninfected", "other")
_POSITIVE = ("positive", "pos", "present", "abnormal", "malignant")
_NEGATIONS = ("no", "non", "not", "without")


def canonical(label: str) -> str:
    """Return a label without what makes no new class: case, padding, full-width letters and a trailing ".0"."""
    text = " ".join(unicodedata.normalize("NFKC", label).split()).casefold()
    whole = re.fullmatch(r"\+?0*(\d+)(?:[.,]0*)?", text)
    return whole[1] if whole else text


def comparable(name: str) -> str:
    """Return the canonical label without spaces and hyphens, and with yes as 1. Signs stay: HER2+ is not HER2-."""
    text = canonical(name)
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", TRUTH_VALUES.get(text, text)) or name


def numbered(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(\.\d+)?", comparable(name)) for name in names)


def in_order(names: Collection[str]) -> list[str]:
    """Sort numbers by value and names by the alphabet, which decides only the order of the rows shown."""
    return sorted(names, key=(lambda name: float(comparable(name))) if numbered(names) else comparable)


def names_in(cell: str, marks: str = "|;,") -> list[str]:
    """Return the classes in `Mass|Edema`, or in a list as Python prints it."""
    if cell.startswith("[") and cell.endswith("]"):
        return [name for part in cell[1:-1].split(",") if (name := part.strip(" '\""))]
    return [name for part in re.split(f"[{marks}]", cell) if (name := part.strip())]


def means_no_finding(name: str) -> bool:
    """Tell whether a name, in a list of a case's classes, says that it has none."""
    return comparable(name.strip()) in _NO_FINDING


def says_negative(name: str, classes: Iterable[str]) -> bool:
    """Tell whether the name means that nothing was found, by itself or as the negation of another class."""
    negations = {negation + plain(other) for other in classes for negation in _NEGATIONS}
    return comparable(name) in ("0", *_NEGATIVE) or plain(name) in negations


def says_positive(classes: Sequence[str]) -> int | None:
    """Return which of two classes their names alone make positive, if either."""
    keys = [comparable(name) for name in classes]
    if all(re.fullmatch(r"-?\d+", key) for key in keys):
        leaning = [key == "1" and bool({"0", "-1"} & set(keys)) for key in keys]
    else:
        negative = [says_negative(name, classes) for name in classes]
        leaning = [key in _POSITIVE or other for key, other in zip(keys, negative[::-1], strict=True)]
    return leaning.index(True) if sum(leaning) == 1 else None


def positive_class(classes: Sequence[str], chosen: str | None, flag: Flag) -> int:
    """Return which of two classes is positive: the chosen one, or the one that their names leave no doubt about."""
    keys = [comparable(name) for name in classes]
    if chosen is not None:
        if comparable(chosen) in keys:
            return keys.index(comparable(chosen))
        cause = f"The positive class {chosen!r} is not one of {listing(classes)}."
    elif (positive := says_positive(classes)) is not None:
        return positive
    else:
        cause = f"The names {classes[0]!r} and {classes[1]!r} do not say which is positive."
    raise ask(cause, flag, "positive", classes)


def refuse_strays(labels: Iterable[str], source: str) -> None:
    """Stop at labels that differ only by punctuation at their ends, as `benign.` does from `benign`."""
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        first = spellings.setdefault(comparable(label.strip(" .,;:!?*'\"`()[]")), label)
        if comparable(first) != comparable(label):
            raise MedbenchError(
                f"{source} has the labels {first!r} and {label!r}, which differ only in punctuation. "
                "Spell them alike if they are one class, and rename one if not."
            )
