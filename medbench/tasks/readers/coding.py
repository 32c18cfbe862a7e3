"""Matching the predictions' classes with the truth's, and refusing two sides that code them differently."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import comparable, in_order, numbered
from medbench.data.columns import Column
from medbench.errors import MedbenchError, listing, option

_MOST_PERMUTED = 3  # more classes have too many orders to print


@dataclass(frozen=True)
class Coding:
    """The classes, and the position among them of each comparable name that a side uses."""

    classes: list[str]
    true: dict[str, int]
    predicted: dict[str, int]

    def order(self, columns: Sequence[Column], names: Sequence[str]) -> np.ndarray:
        """Return the order in which score columns for these classes follow the classes. No two may share one."""
        positions = [self.predicted[comparable(name)] for name in names]
        if len(set(positions)) < len(positions):
            raise repeated_class(columns)
        return np.argsort(positions)


def repeated_class(columns: Sequence[Column]) -> MedbenchError:
    return MedbenchError(
        f"{columns[0].source} has two score columns for one class ({listing(columns, 20)}). Use --score-columns."
    )


def choices(cause: str, flags: Iterable[str]) -> MedbenchError:
    """Return the error that `errors.ask` gives, for readings that different options choose."""
    return MedbenchError(f"{cause} Choose with {' or '.join(dict.fromkeys(flags))}.")


def recoded(names: Sequence[str], options: Options, source: str) -> list[str]:
    recoding = {comparable(name): true for name, true in options.recoding.items()}
    targets = set(map(comparable, recoding.values()))
    if merged := [name for name in names if comparable(name) in targets - set(recoding)]:
        raise MedbenchError(
            f"{source} already has the class {merged[0]}, which recode also makes of another. If they are one class, "
            f"add {merged[0]}={merged[0]}. Recode applies to every model, so all must be coded alike."
        )
    return [recoding.get(comparable(name), name) for name in names]


def order_flags(names: Sequence[str]) -> list[str]:
    """Return `--classes` with each order of a few names."""
    if len(names) > _MOST_PERMUTED:
        return ["--classes FIRST,SECOND,…"]
    return [option("classes", ",".join(order)) for order in itertools.permutations(names)]


def recode_flags(predicted: Sequence[str], true: Sequence[str]) -> list[str]:
    """Return `--recode` with each way to pair a few predicted classes with true ones."""
    if not len(predicted) <= len(true) <= _MOST_PERMUTED:
        return ["--recode PREDICTED=TRUE,…"]
    return [_recode(predicted, order) for order in itertools.permutations(true, len(predicted))]


def _recode(predicted: Iterable[str], true: Iterable[str]) -> str:
    return option("recode", ",".join(map("=".join, zip(predicted, true, strict=True))))


def match_classes(
    true: Sequence[str], predicted: Sequence[str], sources: tuple[str, str], options: Options, *, scored: bool
) -> Coding:
    """Pair the two sides' classes. With `scored`, the predicted ones are those of the score columns."""
    renamed = recoded(predicted, options, sources[1])
    if options.classes:
        classes = list(options.classes)
        if len(set(map(comparable, classes))) < len(classes):
            raise MedbenchError(f"classes repeats a name: {listing(classes, 20)}. Give each class once.")
        shared = numbered([*true, *renamed]) and (not scored or _keys(true) <= _keys(renamed))
        numbers = [*true, *renamed] if shared else None
        ours = _positions(true, classes, numbers)
        theirs = _column_positions(renamed, classes, sources[1]) if scored else _positions(renamed, classes, numbers)
        for source, names, positions in zip(sources, (true, renamed), (ours, theirs), strict=True):
            if positions is None:
                remedy = "Give every class" if not shared else "Give every class, or the true numbers with --recode"
                raise MedbenchError(
                    f"{source} has {listing(names, 20)}, and classes is {listing(classes, 20)}. {remedy}."
                )
        assert ours is not None and theirs is not None
    else:
        _refuse_other_coding(true, predicted, renamed, sources, options, scored=scored)
        shown = {comparable(name): name for name in (renamed if scored else [*renamed, *true])}
        classes = list(shown.values()) if scored and not numbered(shown) else in_order(shown.values())
        index = {comparable(name): at for at, name in enumerate(classes)}
        ours, theirs = ([index.get(comparable(name), -1) for name in names] for names in (true, renamed))
    return Coding(classes, _by_name(true, ours), _by_name(predicted, theirs))


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(comparable, names))


def _by_name(names: Sequence[str], positions: Sequence[int]) -> dict[str, int]:
    return dict(zip(map(comparable, names), positions, strict=True))


def _positions(names: Sequence[str], classes: Sequence[str], numbers: Sequence[str] | None = None) -> list[int] | None:
    """Return each name's place among the classes. Numbers count through them: from 0, or else the lowest first."""
    used = _keys(numbers or names)
    orders = [list(map(comparable, classes)), list(map(str, range(len(classes))))]
    orders += [in_order(used)] if numbered(used) and len(used) == len(classes) else []
    order = next((order for order in orders if used <= set(order)), None)
    return None if order is None else [order.index(comparable(name)) for name in names]


def _column_positions(names: Sequence[str], classes: Sequence[str], source: str) -> list[int]:
    """Score columns that bear neither a class's name nor a number take the remaining names in turn."""
    if len(names) != len(classes):
        raise MedbenchError(
            f"classes has {len(classes)} names, and {source} has {len(names)} score columns ({listing(names)}). "
            "Give one name per column."
        )
    index = _by_name(classes, range(len(classes)))
    remaining = (at for name, at in index.items() if name not in _keys(names))
    return _positions(names, classes) or [
        index[comparable(name)] if comparable(name) in index else next(remaining) for name in names
    ]


def _refuse_other_coding(
    true: Sequence[str],
    predicted: Sequence[str],
    renamed: Sequence[str],
    sources: tuple[str, str],
    options: Options,
    *,
    scored: bool,
) -> None:
    """Refuse sides that each have classes of their own, since those are probably the same ones coded differently."""
    ours, theirs, settled = _keys(true), _keys(renamed), _keys(options.recoding.values())
    unpredicted = [name for name in in_order(true) if comparable(name) not in theirs]
    strangers = [name for name, new in zip(predicted, renamed, strict=True) if comparable(new) not in ours | settled]
    if not scored and not unpredicted and not numbered(strangers):
        for name in strangers:
            if near := [other for other in get_close_matches(name, true, 1, 0.8) if _digits(other) == _digits(name)]:
                cause = f"{sources[1]} predicts {name!r}, which no case has. It may be {near[0]!r}, or another class."
                raise choices(cause, [_recode([name, near[0]], near * 2), _recode([name], [name])])
    if not unpredicted or not strangers:
        return
    if scored and numbered(true) and "0" in ours and theirs == set(map(str, range(len(theirs)))) and "-1" not in ours:
        return  # both count from 0, so a column is missing
    if numbered([*true, *predicted]):
        flags = _renumbering_flags(in_order(true), in_order(predicted))
        if not flags or not _consecutive(predicted):
            flags += recode_flags(strangers, unpredicted)
    elif numbered(predicted) and len(true) >= len(predicted) and not ours & theirs:
        flags = order_flags(in_order(true))
    elif numbered(true) and len(predicted) >= len(true) and not ours & theirs:
        flags = order_flags(predicted)
    else:
        flags = recode_flags(strangers, unpredicted)
    counted = " The classes count from the lowest number up." if flags[0].startswith("--classes") else ""
    if ours & theirs and not scored and not (numbered(true) and len(true) == len(predicted)):
        flags.append(_recode(strangers, strangers))
        counted = " A class that is recoded as itself is scored as it is."
    raise choices(
        f"{sources[0]} has the classes {listing(in_order(true), 20)}, and {sources[1]} "
        f"{'has scores for' if scored else 'predicts'} {listing(predicted, 20)}. They are not coded alike.{counted}",
        flags,
    )


def _digits(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def _consecutive(numbers: Sequence[str]) -> bool:
    values = [float(comparable(number)) for number in numbers]
    return max(values) - min(values) == len(values) - 1


def _renumbering_flags(true: Sequence[str], predicted: Sequence[str]) -> list[str]:
    """Return `--recode` for numbers that start one higher or lower, or that are others in the same order."""
    if len(true) == len(predicted):
        return [_recode(predicted, true)]
    shifted = ([f"{float(comparable(name)) + step:g}" for name in predicted] for step in (1, -1))
    fitting = [names for names in shifted if set(names) <= _keys(true) or _keys(true) <= set(names)]
    return [_recode(predicted, names) for names in fitting]


def grade_order(classes: Sequence[str], source: str) -> list[int]:
    """Return the classes' positions from the lowest grade up, where their names hold numbers, as in `grade 2`."""
    if numbered(classes) or len(classes) < 3:
        return list(range(len(classes)))
    numbers = list(map(_digits, classes))
    if all(len(found) == 1 for found in numbers) and len({int(found[0]) for found in numbers}) == len(classes):
        return sorted(range(len(classes)), key=lambda at: int(numbers[at][0]))
    cause = f"{source} has the grades {listing(classes, 20)}, whose names give no order. List them from the lowest up."
    raise choices(cause, order_flags(classes))
