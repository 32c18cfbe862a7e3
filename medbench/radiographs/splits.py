"""The splits and fractions that are ours. None depends on a run's seed, or on the order of a table's rows."""

import numpy as np

from medbench.data.cases import DRAWN_SHARES, stratified_order
from medbench.data.faults import Fault
from medbench.radiographs.base import PER_CENTS, Collection, Film


def complete_splits(found: Collection) -> None:
    """Draw from the training films whichever of test and val the set does not state."""
    for film in found.films:
        film.split = film.split or "train"
    stated = {film.split for film in found.films}
    # Over every listed film, so that restoring an image moves no other, unless too few would be left in a split.
    present = [film for film in found.films if not isinstance(film.images, Fault)]
    films = found.films if 2 * len(present) > len(found.films) else present
    wanted = {name: share for name, share in DRAWN_SHARES.items() if name not in stated}
    if drawn := [name for name, share in wanted.items() if hold_out(found, films, name, share)]:
        found.official, found.drawn = False, drawn_note(found.films, " and ".join(reversed(drawn)))
    found.notes += filter(None, [found.drawn])


def drawn_note(films: list[Film], splits: str = "val and test") -> str:
    unit = "patient" if any(film.patient for film in films) else "image, as no patient ids are known"
    return f"Drawn by medbench, by {unit}: {splits}."


def hold_out(found: Collection, films: list[Film], split: str, share: float) -> bool:
    """Move a stratified share of the training patients to `split`. False if there are too few."""
    training = [film for film in films if film.split == "train"]
    patients, patient_of = np.unique([film.patient or film.id for film in training], return_inverse=True)
    flags = np.zeros((len(patients), len(found.classes)), bool)
    np.logical_or.at(flags, patient_of, found.flags(training))
    fewest = max(1, min(len(found.classes), len(patients) // 4))
    count = min(max(round(share * len(patients)), fewest), len(patients) - 1)
    if count < 1:
        return False
    for row in np.flatnonzero(np.isin(patient_of, stratified_order(flags)[:count])):
        training[row].split = split
    return True


def fractions_of(flags: np.ndarray) -> dict[int, np.ndarray]:
    """Nested and stratified. Even the smallest has a case with each class and one without it, if any exists."""
    order = stratified_order(flags)
    columns = [column for column in (*flags[order].T, *~flags[order].T, np.ones(len(flags), bool)) if column.any()]
    needed = np.unique([column.argmax() for column in columns]).astype(int)
    order = np.concatenate([order[needed], np.delete(order, needed)])
    return {per_cent: np.sort(order[: max(len(order) * per_cent // 100, len(needed))]) for per_cent in PER_CENTS}
