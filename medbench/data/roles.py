"""Which column of a user's table of cases is the image, the mask, the label, the split and so on."""

from dataclasses import dataclass, replace

import numpy as np

from medbench.data.choices import Choices
from medbench.data.classes import canonical, means_no_finding
from medbench.data.columns import NO_COLUMN, alike, describes_cases, patient_column, words_in
from medbench.data.labels import MOST_CLASSES
from medbench.data.locating import Locator, folders_of
from medbench.errors import MedbenchError, ask, listing, parameter
from medbench.io.table import INDEX, Table, plain

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
FOLDERS = "folders"  # stands for a column of the images' folders
# Headers that can mean only one thing. The files, the split and the patient are also known by their values.
IMAGE_HEADERS = ("path", "filepath", "imagepath", "filename", "file", "image", "record", "frontal", "image1")
_VIEW_HEADERS = ("image2", "path2", "lateral", "secondview")
_MASK_HEADERS = ("mask", "maskpath", "maskfile", "segmentation", "seg")
_LABEL_HEADERS = ("label", "labels", "class", "target")
_TEXT_HEADERS = ("text", "report", "findings", "caption")
_SPLIT_HEADERS = ("split", "set", "subset")
_SPACING_HEADERS = ("spacing", "spacingmm", "pixelsize", "pixelsizemm")
_MASK_WORDS = {"mask", "masks", "seg", "segmentation", "label", "annotation", "gt", "truth"}
_LABEL_WORDS = {"label", "labels", "class", "classes", "target", "truth", "gt"}
_FINDING_WORDS = {"diagnosis", "dx", "finding", "category", "grade", "level", "stage", "outcome", "disease"}
_FILLER_WORDS = {"name", "id", "true", "ground"}
_NO_CLASS_WORDS = {"male", "female", "id", "index", *SPLIT_NAMES}
_SAMPLED_ROWS, _MOST_SPLITS = 25, 5
_FLAGS_SHARE = 0.8  # of a column's cells, so that a slip in one does not lose the class


@dataclass
class Roles:
    """`labels` is one column of classes, unless `flagged`: then it is a 0/1 column for each class."""

    image: str
    view: str | None = None
    mask: str | None = None
    labels: tuple[str, ...] = ()
    flagged: bool = False
    text: str | None = None
    patient: str | None = None
    split: str | None = None
    spacing: str | None = None

    @property
    def used(self) -> dict[str, tuple[str, ...]]:
        single = {"second view": self.view, "mask": self.mask, "report": self.text, "patient": self.patient}
        single |= {"split": self.split, "spacing": self.spacing}
        columns = {"file": (self.image,), "classes" if self.flagged else "label": self.labels}
        return {role: each for role, each in columns.items() if each} | {
            role: (header,) for role, header in single.items() if header
        }

    @property
    def taken(self) -> set[str]:
        return {header for headers in self.used.values() for header in headers}


def find_roles(table: Table, locator: Locator, choices: Choices, *, needs: str) -> tuple[Table, Roles]:
    """The table with its images' folders as one more column, and each column's part.

    `needs` is "label", "region", "text" or "hypnogram". Doubts about a part that is not needed stop nothing.
    """
    filled = [header for header in table.columns if not table.blanks(header).all()]

    def named(spellings: tuple[str, ...]) -> list[str]:
        return [header for header in filled if plain(header) in spellings]

    files = file_columns(table, locator)
    masks = named(_MASK_HEADERS) or [header for header in files if _MASK_WORDS & set(words_in(header))]
    others = [header for header in files if header not in (*masks, *named(_VIEW_HEADERS))]
    roles = Roles(_image(table, locator, others, named(IMAGE_HEADERS), choices))
    roles.view = _only(table, named(_VIEW_HEADERS), "second view")
    masks = [header for header in masks if header != roles.image]
    roles.mask = _only(table, masks, "mask") if needs == "region" else next(iter(masks), None)
    roles.spacing = _only(table, named(_SPACING_HEADERS), "spacing")
    by_values = [header for header in filled if _holds_splits(table, header)]
    roles.split = _only(table, list(dict.fromkeys([*named(_SPLIT_HEADERS), *by_values])), "split")
    texts = [table.require((), "text", choices.text_column)] if choices.text_column else named(_TEXT_HEADERS)
    if needs == "text" and not alike(table, texts):
        raise ask(f"{table.source} has several columns of text.", parameter, "text_column", texts)
    roles.text = next(iter(texts), None)
    patient = patient_column(table, choices.patient_column, table.columns, parameter)
    table = _with_folders(table, roles.image, locator, choices)
    filled += [FOLDERS] if FOLDERS in table.columns and FOLDERS not in filled else []
    open_columns = [header for header in filled if header not in {*roles.taken, *masks, *texts, patient, INDEX}]
    if needs == "hypnogram":
        roles.mask, roles.labels = None, (table.require(_LABEL_HEADERS, "label", choices.label_column),)
    else:
        roles.labels, roles.flagged = _labels(table, open_columns, choices, needed=needs == "label")
    roles.patient = patient_column(table, choices.patient_column, {*roles.taken, *masks, *texts}, parameter)
    return table, roles


def _with_folders(table: Table, image: str, locator: Locator, choices: Choices) -> Table:
    """They may be the classes or the patients, unless a column already groups the cases as they do."""
    paths = [locator.find(name, table.where(row)) for row, name in enumerate(table.filled(image))]
    folders = np.array(["/".join(parts) for parts in folders_of(paths, locator.folder)], object)
    wider = replace(table, columns={FOLDERS: folders} | table.columns)
    if FOLDERS in (choices.label_column, choices.patient_column):
        return wider
    known = any(alike(wider, [FOLDERS, header]) for header in table.columns)
    return wider if all(folders) and not known else table


def _holds_splits(table: Table, header: str) -> bool:
    values = {text.casefold() for text in set(table.texts(header)[~table.blanks(header)])}
    if (words := words_in(header))[:1] == ["is"] and len(words) == 2 and words[1] in SPLIT_NAMES and len(values) == 2:
        raise MedbenchError(
            f"{table.source}: {header} may give the split. Write train, val or test in its place, or else rename it."
        )
    return values <= set(SPLIT_NAMES) or (bool(values & {"train", "training"}) and len(values) <= _MOST_SPLITS)


def file_columns(table: Table, locator: Locator) -> list[str]:
    """Those whose values mostly name files: as written if any column's do, so that a large folder is not searched."""
    samples = {}
    for header in table.columns:
        cells = table.texts(header)[~table.blanks(header)]
        if 2 * len(set(cells)) > len(cells):
            samples[header] = cells[:: -(-len(cells) // _SAMPLED_ROWS)].tolist()
    for find in (locator.exact, lambda name: locator.matches(name) or locator.matches(name, mask=True)):
        if found := [header for header, names in samples.items() if 2 * sum(map(bool, map(find, names))) >= len(names)]:
            return [header for header in found if header != INDEX] or found
    return []


def _image(table: Table, locator: Locator, files: list[str], named: list[str], choices: Choices) -> str:
    if choices.image_column:
        return table.require((), "image", choices.image_column)
    # A folder may only be a patient's, but a header such as `path` is sure even if its files are missing.
    candidates = [header for header in named if header in files] or named[:1] * (len(named) == 1) or files or named
    if not candidates:
        first = listing(f"{header} {table.texts(header)[0]!r}" for header in table.columns)
        raise MedbenchError(
            f"{table.source}: no column names files in {locator.folder}. Its first row has {first}. "
            "Write paths relative to the table."
        )
    if len({str([locator.matches(name) for name in table.texts(header)[:_SAMPLED_ROWS]]) for header in candidates}) > 1:
        raise ask(f"{table.source} has several columns of files.", parameter, "image_column", candidates)
    return max(candidates, key=lambda header: (len(table.texts(header)[0]), header))


def _only(table: Table, headers: list[str], role: str) -> str | None:
    if len({tuple(map(canonical, table.texts(header))) for header in headers}) > 1:
        raise MedbenchError(f"{table.source}: {listing(map(repr, headers))} could each be the {role}. Keep one.")
    return next(iter(headers), None)


def _labels(table: Table, columns: list[str], choices: Choices, *, needed: bool) -> tuple[tuple[str, ...], bool]:
    """The label's column or the classes' columns, and whether it is the latter."""
    if (chosen := choices.label_column) is not None:
        names = [] if plain(chosen) == NO_COLUMN else [chosen] if table.find((), chosen) else chosen.split(",")
        return tuple(table.require((), "label", name.strip()) for name in names), len(names) > 1

    words = {header: set(words_in(header)) for header in columns if not means_no_finding(header)}
    labelled = [header for header in words if words[header] & _LABEL_WORDS]
    worded = [header for header in words if words[header] & (_LABEL_WORDS | _FINDING_WORDS)]
    sure = [header for header in worded if words[header] <= _LABEL_WORDS | _FINDING_WORDS | _FILLER_WORDS]
    others = [header for header in words if header not in worded and not describes_cases(header)]
    flags = [header for header in others if _holds_flags(table, header) and not _NO_CLASS_WORDS & words[header]]
    if set(sure) & set(labelled):
        singles, flags = labelled, []
    else:
        flags += [header for header in worded if header not in sure and _holds_flags(table, header)]
        # A column of unknown meaning may be the patient's, which is asked about if it is not taken here.
        unknown = [header for header in others if needed and _holds_kinds(table, header)]
        singles = [header for header in [*worded, *unknown] if header in sure or not _holds_flags(table, header)]
    if singles and alike(table, singles):
        # Names say more than numbers, unless the header is the plain one.
        named = {header: bool(np.isnan(table.numbers_or_nan(header)).any()) for header in singles}
        singles = [max(singles, key=lambda header: (plain(header) in _LABEL_HEADERS, named[header], header))]
    readings: list[tuple[tuple[str, ...], bool]] = [((header,), False) for header in singles] + (
        [(tuple(sorted(flags, key=canonical)), True)] if flags else []
    )
    if needed and len(readings) == len(singles) == 1 and any(word.startswith("pred") for word in words[singles[0]]):
        cause = f"{table.source}: {singles[0]} may hold a model's labels, and not the truth."
        raise ask(cause, parameter, "label_column", [singles[0], NO_COLUMN])
    if len(readings) > 1 and needed:
        cause = f"{table.source} has several columns that could hold the label."
        raise ask(cause, parameter, "label_column", [",".join(headers) for headers, _ in readings])
    return readings[0] if len(readings) == 1 else ((), False)


def _holds_flags(table: Table, header: str) -> bool:
    values = table.numbers_or_nan(header)[~table.blanks(header)]
    return bool(np.isin(values, (-1, 0, 1)).mean() >= _FLAGS_SHARE) and len(set(values)) <= 4


def _holds_kinds(table: Table, header: str) -> bool:
    cells = table.texts(header)[~table.blanks(header)]
    return 1 < len(set(cells)) < min(len(cells), MOST_CLASSES) and not (table.numbers_or_nan(header) % 1 > 0).any()
