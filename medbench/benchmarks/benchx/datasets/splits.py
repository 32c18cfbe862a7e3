"""The named sets' splits and fractions that are ours. None depends on a run's seed."""

from collections.abc import Mapping

import numpy as np

from medbench.benchmarks.benchx.datasets.base import PER_CENTS
from medbench.data.cases import stratified_order
from medbench.data.listing import Case, Listing
from medbench.data.splitting import SHARES, split_public


def complete_splits(found: Listing) -> None:
    """Draw from a named set's training cases whichever of test and val it does not state."""
    for case in found.cases:
        case.split = case.split or "train"
    stated = {case.split for case in found.cases}
    # Over every listed case, so that restoring an image moves no other, unless too few would be left in a split.
    present = [case for case in found.cases if not case.fault]
    cases = found.cases if 2 * len(present) > len(found.cases) else present
    if hold_out(found, cases, {name: share for name, share in SHARES.items() if name not in stated}):
        found.official = False


def hold_out(found: Listing, cases: list[Case], shares: Mapping[str, float]) -> bool:
    """Move these shares of the training patients to their splits. False if there are too few."""
    owners, flags = np.array([case.patient or case.id for case in cases]), found.multi_hot(cases)

    def rank(rows: np.ndarray) -> tuple[list[str], int]:
        patients, patient_of = np.unique(owners[rows], return_inverse=True)
        own = np.zeros((len(patients), len(found.label_names)), bool)
        np.logical_or.at(own, patient_of, flags[rows])
        return patients[stratified_order(own)].tolist(), min(len(found.label_names), len(patients) // 4)

    return split_public(found, cases, rank, shares)


def fractions_of(flags: np.ndarray) -> dict[int, np.ndarray]:
    """Nested and stratified. Even the smallest has a case with each class and one without it, if any exists."""
    order = stratified_order(flags)
    columns = [column for column in (*flags[order].T, *~flags[order].T, np.ones(len(flags), bool)) if column.any()]
    needed = np.unique([column.argmax() for column in columns]).astype(int)
    order = np.concatenate([order[needed], np.delete(order, needed)])
    return {per_cent: np.sort(order[: max(len(order) * per_cent // 100, len(needed))]) for per_cent in PER_CENTS}
