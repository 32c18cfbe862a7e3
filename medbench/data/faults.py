"""What is wrong in a dataset's files. A fault loses a case or a box."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from medbench.errors import MedbenchError, Unavailable

SKIPPED_LABEL = "skipped label"  # at the user's own wish
# What a protocol or the annotation itself leaves out. Nothing that should have been scored is lost.
EXCLUSIONS = (
    *("no class", "short record", "unscored epoch", "unequal lengths", "repeated slice"),
    *("box of zero size", "in no split", "missing landmark", "not in one slice"),
)
# What shows that a copy of a public set is not whole.
INCOMPLETE = (
    *("missing image", "missing mask", "missing annotation", "missing file", "no mask", "ambiguous file"),
    *("unreadable file", "unreadable image", "unreadable mask", "unreadable record", "corrupt file", "shapes differ"),
)


class Fault(NamedTuple):
    """`lost` is what was skipped, unless a box was only clipped. `split` is the case's, where that is known."""

    kind: str
    lost: Literal["case", "box", "clipped"]
    message: str
    split: str | None = None


class Unusable(Exception):
    """A case that must be left out. It is counted under `kind`, and the message names its file."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.fault = Fault(kind, "case", message)


def in_split(faults: Iterable[Fault], split: str | None) -> list[Fault]:
    return [fault._replace(split=split) for fault in faults]


@contextmanager
def unusable_as(kind: str) -> Iterator[None]:
    """An error in one file loses only its case. A missing package is no fault of the file's."""
    try:
        yield
    except Unavailable:
        raise
    except MedbenchError as error:
        raise Unusable(kind, str(error)) from error


def summary_of(faults: Sequence[Fault]) -> str:
    """Say, for an error, how many there are of each kind, and name the first few."""
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in Counter(fault.kind for fault in faults).most_common())
    return " ".join([f"Skipped: {kinds}.", *(fault.message for fault in faults[:3])]) if faults else ""


def refuse_if_most(count: int, total: int, what: str, faults: Sequence[Fault]) -> None:
    """Losing most of a dataset points to a wrong layout or option, and not to a few bad files."""
    if 2 * count > total:
        raise MedbenchError(f"{count:,} of the {total:,} {what} cannot be used. {summary_of(faults)}")


def lost(kind: str, message: str) -> Fault:
    """Return a fault that loses a case."""
    return Fault(kind, "case", message)
