"""Which columns of two tables of objects hold their classes."""

import itertools

from medbench.core.problem import Options
from medbench.data.classes import comparable, refuse_strays
from medbench.data.columns import NO_COLUMN, Column, alike, declined, headers_of, which
from medbench.data.headers import Header, Name, Word
from medbench.errors import MedbenchError
from medbench.io.table import INDEX, plain
from medbench.tasks.readers.shapes.side import Side

_MOST_NUMBERED_CLASSES = 100


def find_classes(true: Side, pred: Side, options: Options) -> None:
    """Give each side that has classes the role "class": one column, or one of names and one of numbers."""
    chosen, sides = options.label_column, (true, pred)
    if declined(chosen):
        return
    if chosen and not any(side.rows.find((), chosen) for side in sides):
        true.rows.require((), "class", chosen)
    named = [_named(side, chosen) for side in sides]
    for side, columns in zip(sides, named, strict=True):
        if columns and _alike(columns):
            side.roles["class"] = headers_of(columns)
    if not any(named):
        _find_in_both(true, pred, options)
    for side, other, columns in zip(sides, sides[::-1], named, strict=True):
        if "class" not in side.roles and len(side.objects) and (columns or "class" in other.roles):
            _find_like(side, other, columns, options)


def holds_numbers(column: Column) -> bool:
    return all(value.removeprefix("-").isdigit() for value in _values(column))


def _values(column: Column) -> set[str]:
    return {*column.classes, ""} if column.blanks.any() else set(column.classes)


def _alike(columns: list[Column]) -> bool:
    return alike(column.labels for column in columns)


def _named(side: Side, chosen: str | None) -> list[Column]:
    """Return the columns whose headers say class, with those that name or number the same classes."""
    certain = [column for column in side.open_columns() if column.is_named(Name.CLASS)]
    # RSNA's Target is 1 wherever there is a box.
    usual = [each for each in side.open_columns() if each.is_named(Name.USUALLY_CLASS) and _values(each) != {"1"}]
    picked = side.objects.find((), chosen)
    first = [side.columns[picked]] if picked else certain or usual
    return first + [column for column in certain + usual if column not in first and _alike([first[0], column])]


def _possible(side: Side, options: Options) -> list[Column]:
    """Return the columns that could hold classes, whatever their headers."""
    others = set(map(plain, (*options.by, options.patient_column or "")))

    def could_be(column: Column) -> bool:
        if column.header == INDEX or column.is_named(Name.PATIENT) or column.plain in others or column.blanks.any():
            return False
        if column.spells(Word.PROPERTY) and not column.spells(Word.CLASS):
            return False
        count, numeric = len(column.classes), len(column.numbers) == len(side.objects)
        repeats = count < len(side.objects) or (count < 5 and "id" not in column.written)
        return repeats and (not numeric or (holds_numbers(column) and count <= _MOST_NUMBERED_CLASSES))

    return list(filter(could_be, side.open_columns()))


def _find_like(side: Side, other: Side, named: list[Column], options: Options) -> None:
    """Find the column that has the other side's classes, among several named ones or among those not named."""
    known = {value for header in other.roles.get("class", ()) for value in _values(other.columns[header])}
    known |= set(map(comparable, (*other.given.classes, *other.given.classes.values(), *(options.classes or ()))))
    chosen, possible = options.label_column, named or _possible(side, options)
    matching = [column for column in named or side.open_columns() if _values(column) & known]
    # Small numbers match by chance, unless the user has said that there is such a column to look for.
    trusted = [column for column in matching if not holds_numbers(column) or (chosen and column in possible)]
    if chosen and not trusted and len(possible) == 1:
        trusted = possible
    for column in named:
        refuse_strays(column.texts, side.source)
    if len(set(map(holds_numbers, named))) > 1:
        raise _which(named)  # its names and its numbers disagree
    if trusted and _alike(trusted):
        side.roles["class"] = [trusted[0].header]
    elif doubtful := [each for each in possible if len(_values(each)) > 1 or (each in matching and len(known) > 1)]:
        if chosen and other.rows.find((), chosen) and not Header(chosen).is_named(Name.CLASS):
            headers = " or ".join(headers_of(doubtful))
            raise MedbenchError(f"{side.source} may have its classes in {headers}. Name that column label.")
        raise _which(doubtful)


def _find_in_both(true: Side, pred: Side, options: Options) -> None:
    ours, theirs = _possible(true, options), _possible(pred, options)
    pairs = [
        (first, second)
        for first, second in itertools.product(ours, theirs)
        if len(first.classes | second.classes) > 1
        and (first.classes.keys() & second.classes.keys() or (first.header == second.header and len(first.classes) > 1))
    ]
    varying = [column for column in ours if true.varies_within_images(column) and (theirs or not holds_numbers(column))]
    if len(pairs) == 1 and varying == [pairs[0][0]] and not holds_numbers(varying[0]):
        # Names that both sides give to objects, and not to whole images.
        true.roles["class"], pred.roles["class"] = ([column.header] for column in pairs[0])
    elif doubtful := list(dict.fromkeys([*(first for first, _ in pairs), *varying])):
        raise _which(doubtful)


def _which(columns: list[Column]) -> MedbenchError:
    cause = f"{columns[0].source} may have its classes in {' or '.join(headers_of(columns))}."
    return which(f"{cause} With {NO_COLUMN}, all objects are one class.", "label_column", [*columns, NO_COLUMN])
