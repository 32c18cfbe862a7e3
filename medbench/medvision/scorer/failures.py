"""Why answers failed, with examples."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from medbench.medvision.scorer import answers

COLUMNS = ["reason", "answers", "share", "sample", "ending of its response"]
EXAMPLES = 2
_EXCERPT = 160
_SHOWN_AS = {answers.DOUBTFUL: "accepted, but refused or read otherwise under the corrected rules"}
_STORED = "not a readable stored answer"

# A record's field that says why its response ended, and those of its values that bear on the scores.
FINISH_REASON, LENGTH, CONTENT_FILTER, REFUSAL = "finish_reason", "length", "content_filter", "refusal"
UNFINISHED = {LENGTH: "cut off at the token limit", CONTENT_FILTER: "cut off by a content filter", REFUSAL: "refused"}


class Example(NamedTuple):
    reason: str
    sample: str
    ending: str


def ending_of(response: str) -> str:
    """Return the last words up to the end of the last answer block, fit to print."""
    end = response.rfind(answers.CLOSE) + len(answers.CLOSE) if answers.CLOSE in response else len(response)
    words = "".join(letter if letter.isprintable() else " " for letter in response[max(0, end - _EXCERPT) : end])
    return f"…{words}" if end > _EXCERPT else words


def reason_of(remark: str, finish_reason: str | None) -> str:
    """An unfinished response that cannot be read failed for being unfinished, whatever its text looks like."""
    return remark if remark in ("", answers.DOUBTFUL) else UNFINISHED.get(str(finish_reason), remark)


def unfinished_notes(finishes: Counter[str], reasons: Counter[str]) -> list[str]:
    """Return a note for each way in which responses were unfinished, from the counts of both kinds of reason."""
    remedy = " That is the limit's doing, not a failure to answer. Raise max_tokens, or the server's context length."
    return [
        f"{finishes[finish]} of {finishes.total()} replies were {reason}. The scores count the {reasons[reason]} "
        f"with no complete answer as unanswered.{remedy if finish == LENGTH and reasons[reason] else ''}"
        for finish, reason in UNFINISHED.items()
        if finishes[finish]
    ]


def breakdown(remarks: list[str], success: Iterable[bool], examples: Iterable[Example]) -> list[tuple[object, ...]]:
    """Return rows of COLUMNS: the commonest reason first, and each with a few examples."""
    counts = Counter(remark or _STORED for remark, read in zip(remarks, success, strict=True) if remark or not read)
    examples = list(examples)
    return [
        (_SHOWN_AS.get(reason, reason), count, count / len(remarks), *example[1:])
        for reason, count in counts.most_common()
        for example in [each for each in examples if each.reason == reason][:EXAMPLES] or [Example(reason, "", "")]
    ]
