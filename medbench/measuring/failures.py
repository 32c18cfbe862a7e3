"""Why answers failed, with examples."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from medbench.measuring import answers

COLUMNS = ["reason", "answers", "share", "sample", "ending of its response"]
EXAMPLES = 2
_EXCERPT = 160
_SHOWN_AS = {answers.DOUBTFUL: "accepted, but refused or read otherwise under the corrected rules"}
_STORED = "not a readable stored answer"


class Example(NamedTuple):
    reason: str
    sample: str
    ending: str


def ending_of(response: str) -> str:
    """The last words up to the end of the last answer block, fit to print."""
    end = response.rfind(answers.CLOSE) + len(answers.CLOSE) if answers.CLOSE in response else len(response)
    words = "".join(letter if letter.isprintable() else " " for letter in response[max(0, end - _EXCERPT) : end])
    return "…" * (end > _EXCERPT) + words


def breakdown(remarks: list[str], success: Iterable[bool], examples: Iterable[Example]) -> list[tuple[object, ...]]:
    """Rows of COLUMNS: the commonest reason first, and each with a few examples."""
    counts = Counter(remark or _STORED for remark, read in zip(remarks, success, strict=True) if remark or not read)
    examples = list(examples)
    return [
        (_SHOWN_AS.get(reason, reason), count, count / len(remarks), *example[1:])
        for reason, count in counts.most_common()
        for example in [each for each in examples if each.reason == reason][:EXAMPLES] or [Example(reason, "", "")]
    ]
