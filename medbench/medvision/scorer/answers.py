"""From a model's text to its numbers. The text is only ever scanned, in time proportional to its length."""

import re
from itertools import islice

from medbench.medvision.scorer.tasks import CORRECTED, LEGACY

OPEN, CLOSE = "<answer>", "</answer>"
MILLIMETRES, DEGREES, FRACTION = "mm", "degrees", "fraction"
LARGEST = 3.4028234e38  # of float32, to which predictions are rounded

# Why an answer failed.
EMPTY = "empty response"
NO_BLOCK = "no answer block"
UNCLOSED = "answer block never closed"
NO_NUMBER = "no number"
TOO_FEW = "too few numbers"
SURPLUS = "surplus numbers"
AMBIGUOUS = "ambiguous range or separator"
OTHER_UNIT = "other unit"
OUT_OF_RANGE = "negative length or overflow"
MISSED = "readable under the corrected rules"
# An answer that the official rules accept, and the corrected ones refuse or read otherwise.
DOUBTFUL = "doubtful"
DOUBTS = (DOUBTFUL, MISSED)  # where the two sets of rules differ

Reading = tuple[str, str]  # the numbers with commas between, or "" if it failed; and one of the remarks above, or ""

_LONG_BLOCK = 1000
_EXPONENT = r"(?:[eE][+-]?\d++)?"
_OFFICIAL = re.compile(rf"[+-]?(?:\d{{1,3}}(?:,\d{{3}})++|\d++)(?:\.\d++)?{_EXPONENT}")
_LEGACY = re.compile(r"-?\d++\.?\d*+")
# Most answers are just decimals, on which the official and the corrected rules agree.
_DECIMAL = r"([0-9]{1,9}+\.[0-9]++)"
_PLAIN = {
    count: re.compile(rf"{OPEN}[\s(\[]*+{', ?'.join([_DECIMAL] * count)}[\s)\]]*+{CLOSE}[^<]*+").fullmatch
    for count in (1, 2, 4)
}

# A name such as x1 or x_{1} is matched too, so that its digits are passed over.
_NAME = r"[A-Za-z]++(?:_\{\d++\}|[A-Za-z_\d]*+)"
_TOKEN = re.compile(rf"{_NAME}|([+-]?(?:\d++(?:\.\d++)?|\.\d++){_EXPONENT})")
_SIGNS = str.maketrans({**dict.fromkeys("−–‐‑﹣－", "-"), "．": ".", "，": ","})
_FILLERS = re.compile(
    r"(?<=\d) ?(?:mm)? ?[xX](?=[\d.])(?!\d ?[=:])|\\times|\\approx|approx\.?"  # between or before numbers
    r"|\bL-\d{1,3}-\d{1,3}\b(?!\.\d)"  # a pair of landmarks
)
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_TIGHT_COMMA = re.compile(r"\d,\d")
_UNCLEAR = re.compile(
    r"\d ?(?:mm|°)? ?(?:[-~/—±]|\+/?-|\\pm|to\b|or\b) ?\.?\d|between \.?\d"  # a range or a choice
    r"|\.\d++\.\d|\d\. \d|[A-Za-z](?<!\d[eE])\d*+\.\d"  # a point that could belong to either side
)
_BARE = re.compile(rf"[\s(\[]*+(?:[+-]?[0-9]++(?:\.[0-9]++)?{_EXPONENT}(?:,\s*+|[\s)\]]*+$))*+")  # no words or ranges
_NEVER_ASKED_FOR = (
    r"[cdµμun]ms?|(?:centi|micro)?met(?:er|re)s?|microns?|inch(?:es)?|px|[pv][io]xels?|rad(?:ians?)?|percent"
)
_UNIT_WORDS = {MILLIMETRES: r"mm|millimet(?:er|re)s?", DEGREES: r"deg(?:rees?)?|circ|°"}
_OTHER_SIGNS = r"[%²³″]|厘米|mm\^?\{?[23](?!\d)|\d ?(?:m|in)(?! ?[a-z])"
_UNITS_BUT = {
    unit: "|".join([_NEVER_ASKED_FOR, *(words for name, words in _UNIT_WORDS.items() if name != unit)])
    for unit in (MILLIMETRES, DEGREES, FRACTION)
}
_OTHER_UNITS = {
    unit: re.compile(rf"(?<![a-z])(?:{words})(?![a-z])|{_OTHER_SIGNS}", re.IGNORECASE)
    for unit, words in _UNITS_BUT.items()
}


def read_answer(text: str, count: int, unit: str, rules: str) -> Reading:
    """Return `count` numbers in `unit`, as the rules read them."""
    if rules == LEGACY:
        numbers = _LEGACY.findall(text)
        return (",".join(numbers[-count:]), "") if len(numbers) >= count else ("", _lacking(text, numbers))
    start = text.find(OPEN)
    if start < 0:
        return "", NO_BLOCK if text.strip() else EMPTY
    if plain := _PLAIN[count](text, start):
        return ",".join(plain.groups()), ""
    block, closed, _ = text[start + len(OPEN) :].partition(CLOSE)
    if not closed:
        return "", UNCLOSED
    right, reason = _corrected(text, count, unit)
    if rules == CORRECTED:
        return right, reason
    numbers = [number.replace(",", "") for number in _OFFICIAL.findall(block)[-count:]]
    if len(numbers) < count:
        return "", reason or MISSED
    found = ",".join(numbers)
    agreed = found == right or (right and list(map(float, numbers)) == list(map(float, right.split(","))))
    return found, "" if agreed else DOUBTFUL


def _corrected(text: str, count: int, unit: str) -> Reading:
    """Read the last complete block, which must hold exactly the numbers asked for. Nothing is guessed."""
    start = text.rfind(OPEN, 0, text.rfind(CLOSE)) + len(OPEN)
    block = text[start : text.find(CLOSE, start)]
    if "</think>" in block:
        return "", NO_BLOCK
    if len(block) > _LONG_BLOCK and len(list(islice(_OFFICIAL.finditer(block), _LONG_BLOCK))) > _LONG_BLOCK // 10:
        return "", SURPLUS  # without scanning megabytes several times over
    if not (bare := _BARE.fullmatch(block)):
        block = _FILLERS.sub(" ", block if block.isascii() else block.translate(_SIGNS))
    numbers = _numbers(block)
    if len(numbers) > count and not _TIGHT_COMMA.search(joined := _THOUSANDS.sub(_without_commas, block)):
        block, numbers = joined, _numbers(joined)
    if not numbers:
        return "", NO_NUMBER
    if (not bare and _UNCLEAR.search(block)) or (
        len(numbers) > count and "." not in block and _TIGHT_COMMA.search(block)
    ):
        return "", AMBIGUOUS
    if len(numbers) != count:
        return "", SURPLUS if len(numbers) > count else TOO_FEW
    if not bare and _OTHER_UNITS[unit].search(block):
        return "", OTHER_UNIT
    values = list(map(float, numbers))
    if max(values) > LARGEST or min(values) < (0 if unit == MILLIMETRES else -LARGEST):
        return "", OUT_OF_RANGE
    return ("," + ",".join(numbers)).replace(",.", ",0.").replace("-.", "-0.")[1:], ""


def _numbers(block: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(block)))


def _without_commas(match: re.Match[str]) -> str:
    return match[0].replace(",", "")


def _lacking(text: str, numbers: list[str]) -> str:
    return TOO_FEW if numbers else NO_NUMBER if text.strip() else EMPTY
