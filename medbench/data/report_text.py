"""Reports as the report decoder sees them: R2Gen's cleaning and vocabulary (Chen et al., 2020)."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

UNKNOWN = "<unk>"
BOUNDARY = 0  # the id of the start, the end and padding
FEWEST_USES = 3
_QUOTES = str.maketrans("", "", "\"/\\'")
_PUNCTUATION = str.maketrans("", "", ".,?;*!%^&_+():<=>@[]{}")


def clean(report: str) -> str:
    """Lower case, with no numbering or punctuation but " ." after each sentence. Hyphens and empty sentences stay."""
    for _ in range(3):
        report = report.replace("..", ".")
    report = report.replace("1. ", "")
    for before in (". ", " "):
        for number in range(2, 6):
            report = report.replace(f"{before}{number}. ", ". ")
    sentences = report.strip().lower().split(". ")
    return " . ".join(sentence.translate(_QUOTES).strip().translate(_PUNCTUATION) for sentence in sentences) + " ."


@dataclass(frozen=True)
class Vocabulary:
    """`words` are numbered from 1."""

    words: tuple[str, ...]

    @classmethod
    def of(cls, cleaned_training_reports: Iterable[str]) -> "Vocabulary":
        uses = Counter(word for report in cleaned_training_reports for word in report.split())
        return cls(tuple(sorted({word for word, count in uses.items() if count >= FEWEST_USES} | {UNKNOWN})))

    @property
    def size(self) -> int:
        """How many ids there are, the boundary included."""
        return len(self.words) + 1

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, 1)}

    def encode(self, cleaned: str, length: int) -> list[int]:
        """A boundary, the words and a boundary, cut to `length` ids. So a long report has no end."""
        unknown = self._ids[UNKNOWN]
        return [BOUNDARY, *(self._ids.get(word, unknown) for word in cleaned.split()), BOUNDARY][:length]

    def decode(self, ids: Iterable[int]) -> str:
        """The words before the first boundary, of ids that follow the start."""
        return " ".join(self.words[number - 1] for number in takewhile(lambda number: number != BOUNDARY, ids))

    def reference(self, cleaned: str, length: int) -> str:
        """What BenchX scores against: at most `length` - 1 words, with rare ones as <unk>."""
        return self.decode(self.encode(cleaned, length)[1:])
