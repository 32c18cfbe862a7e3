"""Which columns of a table hold scores, and which class a header or a label names."""

import re
from dataclasses import dataclass, field

import numpy as np

from medbench.data.classes import canonical
from medbench.errors import MedbenchError, listing
from medbench.io.table import TRUTH_VALUES, Table, plain
from medbench.scoring.joining import DECISION_HEADERS, SCORE_HEADERS
from medbench.scoring.problem import Options

_SCORE_WORDS = r"(?:y_?)?(?:scores?|prob(?:s|a|ability|abilities)?|logits?|pred(?:ictions?)?|class|p)"
_SCORE_AFFIX = re.compile(rf"^{_SCORE_WORDS}(?:[\s_:.(\[-]+|(?=\d))|[\s_]{_SCORE_WORDS}$", re.IGNORECASE)
LABEL_AFFIX = re.compile(r"^(?:labels?|y_?true|truth|true|targets?)[\s_:.-]+", re.IGNORECASE)


@dataclass
class Layout:
    """`labels` and `scores` as the metrics take them. With `decisions`, the scores only flag predicted labels."""

    classes: list[str]
    labels: np.ndarray
    scores: np.ndarray
    score_headers: list[str]
    used: list[str]
    decisions: bool = False
    notes: list[str] = field(default_factory=list)


def key(label: str) -> str:
    text = canonical(label)
    return TRUTH_VALUES.get(text, text)


def class_of(header: str, affix: re.Pattern[str] = _SCORE_AFFIX) -> str:
    bare = affix.sub("", header)
    return bare.rstrip(")]") if bare != header else header


def comparable(name: str) -> str:
    """Signs and decimal points stay, since -1 is not 1 and HER2+ is not HER2-."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", key(name)) or name


def score_headers(pred: Table, columns: list[str], present: set[str], options: Options) -> list[str]:
    """Those named after a class or like a score; and others only if they hold nothing but scores."""
    if options.score_columns or not pred.named:
        return columns
    if affixed := [header for header in columns if class_of(header) != header and comparable(header) not in present]:
        return affixed
    named = [header for header in columns if comparable(header) in present]

    def holds_scores(header: str) -> bool:
        values = pred.numbers_or_nan(header)
        values = values[~np.isnan(values)]
        shares = len(values) > 0 and 0 <= values.min() <= values.max() <= 1
        fractional = bool((values % 1).any()) or not values.any()
        return 2 * len(values) > len(pred) and (shares and fractional if named else shares or fractional)

    others = [header for header in columns if plain(header) not in (*DECISION_HEADERS, *SCORE_HEADERS)]
    return [header for header in others if header in named or holds_scores(header)]


def class_names(pred: Table, headers: list[str], present: set[str], options: Options) -> list[str]:
    if options.classes and len(options.classes) != len(headers):
        raise MedbenchError(
            f"classes has {len(options.classes)} names, and {pred.source} has {len(headers)} score columns "
            f"({listing(headers)}). Give one name per column."
        )
    return list(
        options.classes or (header if comparable(header) in present else class_of(header) for header in headers)
    )


def numbers_in(pred: Table, headers: list[str]) -> np.ndarray:
    return np.column_stack([pred.numbers(header) for header in headers])


def refuse_unscored(truth: Table, label: str, wrong: np.ndarray, pred: Table, classes: list[str]) -> None:
    truth.refuse(wrong, label, f"{pred.source} has scores for {listing(classes, 20)} only. Give one column per class.")
