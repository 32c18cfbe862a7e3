"""Which cases train, which validate and which `limit` keeps. None depends on a run's seed."""

from collections.abc import Sequence

from medbench.data.choices import Choices
from medbench.data.faults import Fault
from medbench.data.listing import Case, Listing
from medbench.data.splitting import hash_order, split_listing, split_public

SHARES = {"val": 0.2}


def split_by_ids(listed: Listing) -> None:
    """Unless the set states its splits, validate on a fifth of its patients, within each class."""
    strata = sorted((_stratum(listed, case), case.owner) for case in listed.cases)
    stratum_of = {owner: stratum for stratum, owner in strata}
    split_public(listed, rank=lambda _: (hash_order(stratum_of), 1), shares=SHARES)


def split_own(listed: Listing, choices: Choices) -> None:
    """To a checkpoint, every case that it has not seen is a test case."""
    split_listing(listed, choices, SHARES)
    if choices.seen and len(listed.known) < len(listed.cases):
        for case in listed.cases:
            case.split = "train" if case.id in listed.known and not choices.allow_leaks else "test"


def first_cases(listed: Listing, cases: Sequence[Case], limit: int | None) -> list[Case]:
    """Return a fixed choice that keeps the classes' proportions."""
    if limit is None or len(cases) <= limit:
        return list(cases)
    chosen = set(hash_order({case.title: _stratum(listed, case) for case in cases})[:limit])
    return [case for case in cases if case.title in chosen]


def _stratum(listed: Listing, case: Case) -> str:
    if listed.multilabel or not listed.label_names or isinstance(case.classes, Fault) or not case.classes:
        return ""
    return listed.label_names[case.classes[0]]
