"""Which items train and which validate. It depends on the patients' ids alone, and never on a run's seed."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from medbench import files
from medbench.cohorts.base import Item

_VAL_SHARE = 0.2


def split_items(items: Sequence[Item]) -> tuple[dict[str, list[Item]], bool]:
    """And whether the split had to be drawn: a fifth of the patients, within each stratum, ranked by a hash."""
    held_out = {item.id for item in items if item.split == "val"}
    if drawn := not held_out:
        stratum_of = {item.patient or item.id: item.stratum for item in sorted(items, key=lambda item: item.stratum)}
        position = _positions(stratum_of)
        ranked = sorted(position, key=position.__getitem__)
        patients = set(ranked[: min(max(1, round(_VAL_SHARE * len(ranked))), len(ranked) - 1)])
        held_out = {item.id for item in items if (item.patient or item.id) in patients}
    parts = {name: [item for item in items if (item.id in held_out) == (name == "val")] for name in ("train", "val")}
    return parts, drawn


def first_items(items: Sequence[Item], limit: int | None) -> list[Item]:
    """A fixed choice that keeps the strata's proportions."""
    if limit is None or len(items) <= limit:
        return list(items)
    position = _positions({item.id: item.stratum for item in items})
    chosen = set(sorted(position, key=position.__getitem__)[:limit])
    return [item for item in items if item.id in chosen]


def _positions(stratum_of: dict[str, str]) -> dict[str, float]:
    """From 0 to 1 within each stratum, so that any first part of the order holds each in proportion."""
    sizes, seen, positions = Counter(stratum_of.values()), defaultdict[str, int](int), {}
    for name in sorted(stratum_of, key=files.fingerprint):
        positions[name] = (seen[stratum_of[name]] + 0.5) / sizes[stratum_of[name]]
        seen[stratum_of[name]] += 1
    return positions
