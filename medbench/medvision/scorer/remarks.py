"""Telling the user, on stderr, what was left out and where a known fault bears on a figure."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from medbench.medvision.scorer.tasks import CORRECTED

# Keys of a tally. Each is a clause of the one line that the official and legacy rules print.
AMBIGUOUS_ANSWERS = "{} answers are ambiguous or misread"
NO_IMAGE = "nMAE is missing for {} samples whose image or stored value could not be read"
STALE_NMAE = "{} stored nMAE values disagree with their sample's error"
TINY_TARGETS = "the results files' MRE includes {} targets below 0.1"
LAST_BUCKET = "the share below 1.0 counts {} errors of 1 or more"
IGNORED_FILES = "{} files of datasets other than Ceph-Biometrics-400 and FeTA24 are not read"
# What a summary says of records that other rules parsed.
READ_OTHERWISE = "{} answers are read otherwise"
NO_RESPONSE = "{} records hold no response to read, and keep their numbers"


def warn(message: str) -> None:
    print(f"medbench: {message}", file=sys.stderr)


def dates_note(answered: Sequence[dict[str, Any]]) -> str:
    """Say when a server gave its answers, and how to ask again. Each has its `asking`, and its `time` in UTC."""
    minutes = sorted({each["time"][:16].replace("T", " at ") for each in answered})
    when = f"between {minutes[0]} and {minutes[-1]}" if len(minutes) > 1 else f"on {minutes[0]}"
    return f"The server gave these answers {when} UTC. To ask it again, use -p asking {answered[0]['asking'] + 1}."


def other_rules_line(others: Collection[str], rules: str, changes: Counter[str]) -> str:
    return (
        f"Parsed under the {' and '.join(sorted(others))} rules, and scored again under the {rules} ones"
        f"{': ' if changes else ''}{_clauses(changes)}. The parsed records and results files keep their figures until "
        f"you run parse_outputs with --rules {rules}."
    )


def _clauses(tally: Counter[str]) -> str:
    return "; ".join(clause.format(count) for clause, count in tally.items() if count)


def faults_line(tally: Counter[str], rules: str, hint: str = " See --rules corrected.") -> str:
    """Return a line on the known faults that bear on the figures, or "" if none does."""
    clauses = _clauses(tally)
    return f"Under the {rules} rules, {clauses}.{hint}" if clauses and rules != CORRECTED else ""
