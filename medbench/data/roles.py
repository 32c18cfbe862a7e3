"""Which column of a user's table of cases is the image, the mask, the label, the split and so on."""

from dataclasses import dataclass, replace

import numpy as np

from medbench.data.choices import Choices
from medbench.data.classes import canonical, means_no_finding
from medbench.data.columns import NO_COLUMN, Column, alike, columns_of, declined, headers_of, patient_column, which
from medbench.data.headers import Name, Word
from medbench.data.labels import MOST_CLASSES
from medbench.data.locating import Locator, folders_of
from medbench.errors import MedbenchError, listing, parameter
from medbench.io.table import INDEX, Table

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
FOLDERS = "folders"  # stands for a column of the images' folders
IMAGE_HEADERS = Name.FILE.spellings
_SAMPLED_ROWS, _MOST_SPLITS = 25, 5
_FLAGS_SHARE = 0.8  # of a column's cells, so that a slip in one does not lose the class


@dataclass
class Roles:
    """`labels` is one column of classes, unless `flagged`: then it is a 0/1 column for each class."""

    image: Column
    view: Column | None = None
    mask: Column | None = None
    labels: tuple[Column, ...] = ()
    flagged: bool = False
    text: Column | None = None
    patient: Column | None = None
    split: Column | None = None
    spacing: Column | None = None

    @property
    def used(self) -> dict[str, list[str]]:
        """Return the headers of each part that has any."""
        parts = {"file": [self.image], "classes" if self.flagged else "label": self.labels}
        others = {"second view": self.view, "mask": self.mask, "report": self.text, "patient": self.patient}
        others |= {"split": self.split, "spacing": self.spacing}
        parts |= {part: [column] for part, column in others.items() if column}
        return {part: headers_of(columns) for part, columns in parts.items() if columns}

    @property
    def taken(self) -> set[str]:
        return {header for headers in self.used.values() for header in headers}


def find_roles(table: Table, locator: Locator, choices: Choices, *, needs: str) -> Roles:
    """Return each column's part. `needs` is "label", "region", "text" or "hypnogram".

    Doubts about a part that is not needed stop nothing.
    """
    filled = [column for column in columns_of(table, ()) if column.distinct]

    def named(name: Name) -> list[Column]:
        return [column for column in filled if column.is_named(name)]

    headers = file_columns(table, locator)
    files = [column for column in filled if column.header in headers]
    masks = named(Name.MASK) or [column for column in files if column.spells(Word.MASK)]
    images = [column for column in files if column not in (*masks, *named(Name.VIEW))]
    roles = Roles(_image(table, locator, images, named(Name.FILE), choices), _only(named(Name.VIEW), "second view"))
    masks = [column for column in masks if column.header != roles.image.header]
    roles.mask = _only(masks, "mask") if needs == "region" else next(iter(masks), None)
    roles.spacing = _only(named(Name.SPACING), "spacing")
    roles.split = _only(list(dict.fromkeys([*named(Name.SPLIT), *filter(_holds_splits, filled)])), "split")
    texts = [Column.chosen(table, "text", choices.text_column)] if choices.text_column else named(Name.TEXT)
    if needs == "text" and not alike(column.texts for column in texts):
        raise which(f"{table.source} has several columns of text.", "text_column", texts, parameter)
    roles.text = next(iter(texts), None)
    patient = patient_column(table, choices.patient_column, table.columns, parameter)
    table, aside = _with_folders(roles.image, locator, choices), headers_of([*masks, *texts])
    if needs == "hypnogram":
        header = table.require(Name.LABEL.spellings, "label", choices.label_column)
        roles.mask, roles.labels = None, (Column(table, header),)
    else:
        columns = [column for column in columns_of(table, {*roles.taken, *aside, patient, INDEX}) if column.distinct]
        roles.labels, roles.flagged = _labels(table, columns, choices.label_column, needed=needs == "label")
    if patient := patient_column(table, choices.patient_column, {*roles.taken, *aside}, parameter):
        roles.patient = Column(table, patient)
    return roles


def _with_folders(image: Column, locator: Locator, choices: Choices) -> Table:
    """Add the images' folders, which may be classes or patients, unless a column groups the cases as they do."""
    table = image.table
    paths = [locator.find(name, table.where(row)) for row, name in enumerate(image.filled())]
    folders = np.array(["/".join(parts) for parts in folders_of(paths, locator.folder)], object)
    news = all(folders) and not any(alike([folders, table.texts(header)]) for header in table.columns)
    if news or FOLDERS in (choices.label_column, choices.patient_column):
        return replace(table, columns=table.columns | {FOLDERS: table.columns.get(FOLDERS, folders)})
    return table


def _holds_splits(column: Column) -> bool:
    values = {text.casefold() for text in column.distinct}
    if column.written in (["is", name] for name in SPLIT_NAMES) and len(values) == 2:
        raise MedbenchError(
            f"{column.source}: {column} may give the split. Write train, val or test in its place, or else rename it."
        )
    return values <= set(SPLIT_NAMES) or (bool(values & {"train", "training"}) and len(values) <= _MOST_SPLITS)


def file_columns(table: Table, locator: Locator) -> list[str]:
    """Return the headers whose values mostly name files. The folder is searched only if none does so as written."""
    samples = {}
    for column in columns_of(table, ()):
        if 2 * len(column.distinct) > len(cells := column.texts[~column.blanks]):
            samples[column.header] = cells[:: -(-len(cells) // _SAMPLED_ROWS)].tolist()
    for find in (locator.exact, lambda name: locator.matches(name) or locator.matches(name, mask=True)):
        if found := [header for header, names in samples.items() if 2 * sum(map(bool, map(find, names))) >= len(names)]:
            return [header for header in found if header != INDEX] or found
    return []


def _image(table: Table, locator: Locator, files: list[Column], named: list[Column], choices: Choices) -> Column:
    if choices.image_column:
        return Column.chosen(table, "image", choices.image_column)
    # A folder may only be a patient's, but a header such as `path` is sure even if its files are missing.
    candidates = named if len(named) == 1 else [column for column in named if column in files] or files or named
    if not candidates:
        first = listing(f"{header} {table.texts(header)[0]!r}" for header in table.columns)
        raise MedbenchError(
            f"{table.source}: no column names files in {locator.folder}. Its first row has {first}. "
            "Write paths relative to the table."
        )
    if len({str([locator.matches(name) for name in column.texts[:_SAMPLED_ROWS]]) for column in candidates}) > 1:
        raise which(f"{table.source} has several columns of files.", "image_column", candidates, parameter)
    return max(candidates, key=lambda column: (len(column.texts[0]), column.header))


def _only(columns: list[Column], part: str) -> Column | None:
    if len({tuple(map(canonical, column.texts)) for column in columns}) > 1:
        headers = listing(map(repr, headers_of(columns)))
        raise MedbenchError(f"{columns[0].source}: {headers} could each be the {part}. Keep one.")
    return next(iter(columns), None)


def _labels(
    table: Table, columns: list[Column], chosen: str | None, *, needed: bool
) -> tuple[tuple[Column, ...], bool]:
    """Return the label's column or the classes' columns, and whether it is the latter."""
    if chosen is not None:
        names = [] if declined(chosen) else [chosen] if table.find((), chosen) else chosen.split(",")
        return tuple(Column.chosen(table, "label", name.strip()) for name in names), len(names) > 1

    columns = [column for column in columns if not means_no_finding(column.header)]
    labelled = [column for column in columns if column.spells(Word.TARGET)]
    worded = [column for column in columns if column.spells(Word.FINDING)]
    sure = [column for column in worded if set(column.written) <= Word.ONLY_FINDING.words]
    others = [column for column in columns if not column.spells(Word.FINDING, Word.PROPERTY)]
    if set(sure) & set(labelled):
        singles, flags = labelled, []
    else:
        flags = [column for column in others if _holds_flags(column) and not column.spells(Word.NO_FINDING)]
        flags += [column for column in worded if column not in sure and _holds_flags(column)]
        # A column of unknown meaning may be the patient's, which is asked about if it is not taken here.
        unknown = [column for column in others if needed and _holds_kinds(column)]
        singles = [column for column in [*worded, *unknown] if column in sure or not _holds_flags(column)]
    if singles and alike(column.texts for column in singles):
        # Names say more than numbers, unless the header is the plain one.
        singles = [max(singles, key=lambda each: (each.is_named(Name.LABEL), np.isnan(each.values).any(), each.header))]
    readings: list[tuple[Column, ...]] = [(column,) for column in singles]
    if flags:
        readings.append(tuple(sorted(flags, key=lambda column: canonical(column.header))))
    if needed and len(readings) == len(singles) == 1 and any(word.startswith("pred") for word in singles[0].written):
        cause = f"{table.source}: {singles[0]} may hold a model's labels, and not the truth."
        raise which(cause, "label_column", [singles[0], NO_COLUMN], parameter)
    if needed and len(readings) > 1:
        cause = f"{table.source} has several columns that could hold the label."
        raise which(cause, "label_column", readings, parameter)
    return (readings[0], bool(flags)) if len(readings) == 1 else ((), False)


def _holds_flags(column: Column) -> bool:
    values = column.values[~column.blanks]
    return bool(np.isin(values, (-1, 0, 1)).mean() >= _FLAGS_SHARE) and len(set(values)) <= 4


def _holds_kinds(column: Column) -> bool:
    return 1 < len(column.distinct) < min((~column.blanks).sum(), MOST_CLASSES) and not column.has_fraction
