"""Drawing splits. None depends on a run's seed, on its benchmark, or on the order of a table's rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from medbench import files
from medbench.data.cases import SPLITS
from medbench.data.choices import Choices
from medbench.data.classes import canonical
from medbench.data.listing import Case, Listing
from medbench.errors import ask, parameter

SHARES = {"test": 0.2, "val": 0.125}  # of the patients; val's is of those that test leaves
# From the rows that still train to their groups in the order of leaving, and the fewest that must leave.
Ranking = Callable[[np.ndarray], tuple[Sequence[str], int]]


def draw_splits(
    groups: Sequence[str],
    given: Sequence[str | None],
    rank: Ranking | None = None,
    shares: Mapping[str, float] = SHARES,
) -> tuple[list[str], list[str]]:
    """Each case's split, and the splits that had to be drawn. The cases of a group leave training together."""
    assigned, owners = np.array([split or "train" for split in given], "U5"), np.array(groups)
    wanted = {split: share for split, share in shares.items() if split not in assigned}
    for split, share in wanted.items():
        rows = np.flatnonzero(assigned == "train")
        ranked, fewest = rank(rows) if rank else (hash_order(dict.fromkeys(owners[rows].tolist(), "")), 1)
        count = min(max(round(share * len(ranked)), fewest, 1), len(ranked) - 1)
        assigned[rows[np.isin(owners[rows], ranked[: max(count, 0)])]] = split
    return assigned.tolist(), [split for split in SPLITS if split in wanted and split in assigned]


def hash_order(stratum_of: Mapping[str, str]) -> list[str]:
    """The names by their hash, and interleaved so that any first part holds the strata in proportion."""
    sizes, taken, position = Counter(stratum_of.values()), defaultdict[str, int](int), {}
    for name in sorted(stratum_of, key=files.fingerprint):
        position[name] = (taken[stratum_of[name]] + 0.5) / sizes[stratum_of[name]]
        taken[stratum_of[name]] += 1
    return sorted(position, key=position.__getitem__)


def drawn_note(splits: Sequence[str], by_patient: bool) -> str:
    unit = "patient" if by_patient else "image, as no patient ids are known"
    return f"Drawn by medbench, by {unit}: {' and '.join(splits)}."


def linked(patients: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """A number for each case, shared by those that a patient or an identical image joins. A digest of 0 joins none."""
    from scipy.sparse import coo_array, csgraph

    owners, images = (np.unique(column, return_inverse=True)[1] for column in (patients, digests))
    count, known = len(owners), digests != 0
    edges = coo_array((np.ones(known.sum()), (owners[known], count + images[known])), shape=(2 * count, 2 * count))
    return csgraph.connected_components(edges, directed=False)[1][owners]


def split_public(
    found: Listing,
    cases: Sequence[Case] | None = None,
    rank: Ranking | None = None,
    shares: Mapping[str, float] = SHARES,
) -> bool:
    """Give a named set's cases, or just these, their splits. Return whether any had to be drawn.

    Without `rank`, the patients' ids alone decide, so that every task and benchmark has the same splits.
    """
    cases = found.cases if cases is None else cases
    owners, stated = [case.patient or case.id for case in cases], [case.split for case in cases]
    assigned, drawn = draw_splits(owners, stated, rank, shares)
    for case, split in zip(cases, assigned, strict=True):
        case.split = split
    if drawn:
        found.drawn = drawn_note(drawn, any(case.patient for case in found.cases))
    return bool(drawn)


def split_listing(found: Listing, choices: Choices, shares: Mapping[str, float] = SHARES) -> None:
    """Give each case of a user's data its split. Faulty cases take part, so that repairing a file moves no other.

    For a checkpoint, the cases that it has seen are training cases, and the others that have no split are test cases.
    """
    cases = found.cases
    owners = np.array(_owners(cases))
    digests = np.array([case.digest or 0 for case in cases], np.uint64)
    links = linked(owners, digests)
    first = dict(sorted(zip(links.tolist(), owners.tolist(), strict=True), reverse=True))
    groups, stated = [first[link] for link in links.tolist()], [case.split for case in cases]
    assigned, drawn = draw_splits(groups, stated, partial(_stratified, groups, _rarest_labels(cases)), shares)
    if choices.seen is not None:
        # Cases with no truth are only predicted, which leaks nothing.
        judged = any((each.label, each.mask, each.boxes, each.text) != (None,) * 4 for each in cases)
        known = np.isin(links, links[_known_to(found, digests, choices)]) & judged
        found.known = {case.id for case, old in zip(cases, known, strict=True) if old}
        if not known.any() or (known == (np.array(assigned) == "test")).any():
            # These are not the checkpoint's own splits.
            moved = known & (not choices.allow_leaks)
            assigned = ["train" if old else split or "test" for old, split in zip(moved, stated, strict=True)]
            drawn = []
    elif len(set(groups)) == 1 < len(cases) and cases[0].patient:
        cause = f"Every case of {found.name} is the patient {cases[0].patient!r}, so none can be held out."
        raise ask(cause, parameter, "patient_column", ["none"])
    for case, split in zip(cases, assigned, strict=True):
        case.split = split
    found.development = digests[np.array(assigned) != "test"]
    if drawn:
        found.notes.append(drawn_note(drawn, any(case.patient for case in cases)))
        if copies := len(set(owners)) - len(set(groups)):
            found.notes.append(f"Identical images were kept in one split: {copies:,} copies.")


def _owners(cases: Sequence[Case]) -> list[str]:
    """A case with no patient goes by its file's name, which is the same in every layout."""
    names = [case.id.rpartition("/")[2] for case in cases]
    if len(set(names)) < len(names):
        names = [case.id for case in cases]
    patients = {case.patient for case in cases}
    return [case.patient or (f"/{name}" if name in patients else name) for case, name in zip(cases, names, strict=True)]


def _known_to(found: Listing, digests: np.ndarray, choices: Choices) -> np.ndarray:
    seen = choices.seen
    assert seen is not None
    if seen.digests is not None:
        return np.isin(digests, seen.digests)
    ids = [{case.patient} if seen.by_patient and case.patient else {case.id, case.title} for case in found.cases]
    own = seen.lists(found.name, set().union(*ids))
    return np.array([own and not names & seen.tested for names in ids])


def _rarest_labels(cases: Sequence[Case]) -> list[tuple[int, str]]:
    """Each case's rarest label, after the number of cases that have it."""
    labels = [{canonical(name) for name in (case.label or "").split("|")} for case in cases]
    counts = Counter(name for names in labels for name in names)
    return [min((counts[name], name) for name in names) for names in labels]


def _stratified(groups: list[str], labels: list[tuple[int, str]], rows: np.ndarray) -> tuple[list[str], int]:
    """A group counts towards its rarest label. Each label that can spare a group gives one, where there is room."""
    stratum_of = {groups[row]: labels[row][1] for row in sorted(rows, key=labels.__getitem__, reverse=True)}
    order, sizes = hash_order(stratum_of), Counter(stratum_of.values())
    leaders = set({stratum_of[name]: name for name in reversed(order) if sizes[stratum_of[name]] > 1}.values())
    return sorted(order, key=lambda name: name not in leaders), min(len(leaders), len(order) // 3)
