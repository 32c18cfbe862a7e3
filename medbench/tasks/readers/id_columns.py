"""Which columns hold the ids, and joining two tables on those whose values match."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from medbench.core.problem import Options, Problem
from medbench.data.columns import (
    NO_COLUMN,
    Column,
    columns_of,
    declined,
    which,
)
from medbench.data.headers import Name, Role, Word
from medbench.errors import MedbenchError, listing
from medbench.io.table import INDEX, Table
from medbench.metrics.scorer import Scorer
from medbench.tasks.readers.joining import Ids, case_order, loose, pair

_FEWEST_IDS = 8  # fewer values may all differ by chance


class Key(Column):
    """A column that may hold ids."""

    @cached_property
    def unique(self) -> bool:
        return len(self.distinct) == len(self.table)

    @cached_property
    def in_order(self) -> bool:
        """Tell whether it only counts the rows."""
        first = self.texts[0]
        return first in ("0", "1") and all(text == str(at) for at, text in enumerate(self.texts, int(first)))

    @cached_property
    def strength(self) -> int:
        """Return 0 for a library's row numbers, 1 for other numbers that count the rows, and 2 for real ids."""
        if not all(text.isdigit() and text == str(int(text)) for text in self.distinct if len(text) < 20):
            return 2
        if self.words and self.words <= Word.ROW.words:
            return 0
        counts = self.in_order or (self.role is not Role.ID and self.unique and self.numbers.max() <= len(self.table))
        return 1 if counts else 2

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Map each distinct cell, in the order of `codes`, to its loose form."""
        return {text: loose(text) for text in dict.fromkeys(self.texts)}

    @cached_property
    def loosely(self) -> set[str]:
        return {self.spellings[text] for text in self.distinct}

    def rows_for(self, other: "Key") -> np.ndarray:
        """Return, for each row of `other`, the first row here that has its id as written or loosely, or else -1."""
        first = np.unique(self.codes, return_index=True)[1].tolist()
        rows = dict(zip(self.spellings.values(), first, strict=True)) | dict(zip(self.spellings, first, strict=True))
        return np.array([rows.get(text, rows.get(key, -1)) for text, key in other.spellings.items()], int)[other.codes]

    @property
    def plausible(self) -> bool:
        if self.header == INDEX or self.is_named(Name.ID):
            return True
        if not self.table.named or len(self.table.columns) == 1 or self.fractional or self.prose:
            return False
        if self.role in (Role.ID, Role.UNKNOWN) or self.says(Word.KEY):
            fewest = {Role.ID: 1, Role.OTHER: 3, Role.UNKNOWN: 3}.get(self.role, _FEWEST_IDS)
            # Ids with a few repeats are a fault to name, and no reason to pair rows by position.
            mostly = len(self.distinct) >= max(_FEWEST_IDS, (0.9 if self.numeric else 0.5) * len(self.table))
            return (self.unique and len(self.table) >= (fewest if self.numeric else min(fewest, 4))) or (
                mostly and fewest < _FEWEST_IDS
            )
        return self.role is Role.OTHER and not self.numeric and self.unique and len(self.table) >= _FEWEST_IDS

    @property
    def ids(self) -> Ids:
        return Ids.of(self.table, self.header)


def _keys(table: Table, options: Options) -> list[Key]:
    """Return the columns that may hold ids, the likeliest first. One that the user chose is the only one."""
    if declined(options.id_column):
        return []
    if options.id_column and (chosen := table.find((), options.id_column)):
        return [Key(table, chosen)]
    others = {table.find((), name) for name in (options.label_column, *(options.score_columns or ())) if name}
    keys = [key for header in table.columns if header not in others and (key := Key(table, header)).plausible]
    return sorted(
        keys, key=lambda key: (not key.strength, not key.unique, key.role is not Role.ID, -key.strength, key.header)
    )


def id_header(table: Table, options: Options) -> str | None:
    """Return the id column of a table that is joined to no other."""
    usable = (key for key in _keys(table, options) if key.unique or options.id_column or key.is_named(Name.ID))
    return next((key.header for key in usable), None)


def _is_file(table: Table) -> bool:
    """Tell whether its rows were saved by themselves, unlike an array's, which a program holds in the truth's order."""
    return table.named and (table.unit != "row" or table.source.lower().endswith((".xlsx", ".xlsm")))


def _overlap(ours: Key, theirs: Key) -> float:
    if ours.distinct == theirs.distinct:
        return 1
    return len(ours.loosely & theirs.loosely) / max(1, min(len(ours.loosely), len(theirs.loosely)))


def matching_keys(left: Table, right: Table, options: Options) -> tuple[Key, Key] | None:
    """Return the column of each table that holds the same ids, or None where rows can only be paired by position."""
    ours, theirs = _keys(left, options), _keys(right, options)
    ranks = {
        (one, other): (
            min(one.strength, other.strength) > 0,
            one.unique and other.unique,
            min(one.strength, other.strength),
            overlap == 1,
            one.plain == other.plain,
            one.strength + other.strength,
        )
        for one in ours
        for other in theirs
        if (overlap := _overlap(one, other)) > 0.5
    }
    if best := [keys for keys, rank in ranks.items() if rank == max(ranks.values())]:
        _refuse_rival_joins(best)
        if not options.id_column:
            _refuse_row_numbers(*best[0], ours, theirs)
        return best[0]
    real = [[key for key in keys if key.strength or not key.in_order] for keys in (ours, theirs)]
    if all(real):
        return real[0][0], real[1][0]  # pairing them names the ids that do not match
    for table, keys in zip((right, left), real, strict=True):
        if _is_file(table) and any(key.strength and key.unique for key in keys):
            cause = (
                f"{table.source} has no id column to match {keys[0]} in {keys[0].source}. Add one, "
                "unless both list the cases in one order."
            )
            raise which(cause, "id_column", [NO_COLUMN])
    return None


def _refuse_rival_joins(pairs: list[tuple[Key, Key]]) -> None:
    if len(pairs) > 1 and len({theirs.rows_for(ours).tobytes() for ours, theirs in pairs}) > 1:
        side = 0 if len({ours.header for ours, _ in pairs}) > 1 else 1
        ways = listing(f"{ours} with {theirs}" for ours, theirs in pairs)
        cause = f"{pairs[0][0].source} and {pairs[0][1].source} can be joined in several ways: {ways}."
        raise which(cause, "id_column", [keys[side] for keys in pairs])


def _refuse_row_numbers(one: Key, other: Key, ours: list[Key], theirs: list[Key]) -> None:
    """Refuse a join on row numbers if anything speaks against it, since they match whatever the rows hold."""
    if min(one.strength, other.strength) == 2:
        return
    real = [
        [key for key in keys if key.strength == 2 and key.role is not Role.OTHER and key.unique]
        for keys in (ours, theirs)
    ]
    if all(real) and one not in real[0] and other not in real[1]:
        cause = (
            f"No {real[0][0]} in {one.source} ({listing(real[0][0].texts, 2)}) matches a "
            f"{real[1][0]} in {other.source} ({listing(real[1][0].texts, 2)}). Spell the ids alike, "
            f"unless the numbers in {one} are the ids."
        )
        raise which(cause, "id_column", [one])
    for key, partner in ((one, other), (other, one)):
        named = key.strength and (key.role is Role.ID or key.header == partner.header)
        if key.in_order and not named and _is_file(key.table) and not np.array_equal(key.texts, partner.texts):
            cause = (
                f"{key} in {key.source} counts its rows. Those numbers may be the ids in {partner} "
                f"of {partner.source}, or both may list the cases in one order."
            )
            raise which(cause, "id_column", [key, NO_COLUMN])


@dataclass(frozen=True)
class Joined:
    """Two tables with the same case in each row. `order` is where each case stood in the truth."""

    truth: Table
    pred: Table
    order: np.ndarray
    truth_id: str | None
    pred_id: str | None

    def take(self, rows: np.ndarray) -> "Joined":
        truth = self.truth.take(rows)
        pred = truth if self.pred is self.truth else self.pred.take(rows)
        return Joined(truth, pred, self.order[rows], self.truth_id, self.pred_id)

    def problem(
        self, scorer: Scorer, answers: object, how: tuple[str, str], taken: list[str], skipped: int = 0
    ) -> Problem:
        """Return the problem of these cases. `how` says what was taken from the truth and from the predictions."""
        own = f"{self.truth.source}: ids in {self.truth_id}; " if self.truth_id else f"{self.truth.source}: "
        joined = f"joined by {self.pred_id}" if self.pred_id else "rows paired by position"
        read = [f"{own}{how[0]}.", f"{self.pred.source}: {joined}; {how[1]}."]
        if self.truth is self.pred:
            read = [f"{own}{how[0]}; {how[1]}."]
        ids = self.truth.texts(self.truth_id) if self.truth_id else None
        return Problem(
            scorer,
            ids,
            [self.truth, self.pred],
            answers,
            given_order=self.order,
            read=read,
            taken=taken,
            skipped=skipped,
        )


def _shared_key(truth: Table, pred: Table, keys: tuple[Key, Key] | None) -> list[str]:
    """Return columns that are ids only together, as patient and slice are, if the tables hold them in unlike orders."""
    if not (truth.named and pred.named) or len(truth) != len(pred):
        return []
    pairs = [
        (ours, Column(pred, header))
        for ours in columns_of(truth)
        if ours.role in (Role.ID, Role.OTHER, Role.UNKNOWN) and (header := pred.find((), ours.header))
    ]
    # A class's flags and its predicted flags may also hold the same values.
    pairs = [
        (ours, theirs)
        for ours, theirs in pairs
        if not theirs.fractional and sorted(ours.texts) == sorted(theirs.texts) and not ours.header.isdigit()
    ]
    if all(ours.flags or np.array_equal(ours.texts, theirs.texts) for ours, theirs in pairs):
        return []
    headers = [ours.header for ours, _ in pairs]
    if len(set(zip(*map(truth.texts, headers), strict=True))) == len(truth):
        return headers
    if keys and not (keys[0].in_order and keys[1].in_order):
        return []
    cause = (
        f"{truth.source} and {pred.source} have no ids, and hold {listing(headers)} in different orders. Add an id "
        "column to each, unless they do list the cases in one order."
    )
    raise which(cause, "id_column", [NO_COLUMN])


def _with_key(table: Table, headers: list[str]) -> Table:
    parts = zip(*(table.texts(table.require((), header, header)) for header in headers), strict=True)
    return replace(table, columns=table.columns | {" + ".join(headers): np.array(list(map(" ".join, parts)), object)})


def join(truth: Table, pred: Table, options: Options) -> Joined:
    """Join two tables by id where both have ids, and by position otherwise. They may be one table."""
    chosen = options.id_column
    if chosen and not declined(chosen) and not pred.find((), chosen):
        truth.require((), "id", chosen)
    keys = None if truth is pred else matching_keys(truth, pred, options)
    doubtful = truth is not pred and not chosen and not (keys and all(key.unique and key.strength for key in keys))
    if doubtful and (shared := _shared_key(truth, pred, keys)):
        truth, pred = (_with_key(table, shared) for table in (truth, pred))
        keys = Key(truth, " + ".join(shared)), Key(pred, " + ".join(shared))
    if keys:
        ours, theirs = keys
        # Both files may have a column such as the patient, in one order, and no ids.
        if ours.unique or chosen or ours.is_named(Name.ID) or not np.array_equal(ours.texts, theirs.texts):
            order, partner = pair(ours.ids, theirs.ids)
            return Joined(truth.take(order), pred.take(partner), order, ours.header, theirs.header)
    if len(truth) != len(pred):
        raise MedbenchError(
            f"{truth.source} has {len(truth)} cases and {pred.source} has {len(pred)}. Give one row per case."
        )
    order = np.arange(len(truth))
    if header := id_header(truth, options):
        order = case_order(list(Ids.of(truth, header).positions()))
    return Joined(truth, pred, np.arange(len(truth)), header, None).take(order)
