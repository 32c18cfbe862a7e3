"""The one way in for a user's dataset: its table, its folders of classes, or its masks and boxes, as a listing."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from medbench.data.case_tables import described
from medbench.data.choices import Choices
from medbench.data.classes import refuse_strays
from medbench.data.columns import NO_COLUMN, patient_column
from medbench.data.faults import Fault
from medbench.data.layouts import read_images, read_layout
from medbench.data.listing import Listing
from medbench.data.locating import Locator, folders_of
from medbench.data.roles import FOLDERS, IMAGE_HEADERS, SPLIT_NAMES, file_columns
from medbench.errors import MedbenchError, listing, parameter
from medbench.io.images import SUFFIXES, image_space
from medbench.io.table import Table, plain
from medbench.io.table_files import read_table
from medbench.targets import target_of

CASES_TABLE = "cases.csv"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".jsonl", ".gz")
_PATIENT_IN_PATH = re.compile(r"(?<![a-z])(?:patient|person|subject|sub)[-_ ]?\d+")


def read_listing(
    path: Path,
    choices: Choices,
    needs: str,
    *,
    task: str | None = None,
    suffixes: tuple[str, ...] = SUFFIXES,
) -> Listing:
    """List the cases of a folder, a table or a COCO file, sorted so that the order of a table's rows changes nothing.

    `needs` is the truth that is wanted: "label", "region", "text" or "hypnogram". `suffixes` are those of the files
    that a table may name without one.
    """
    path = path.resolve().parent if path.suffix.lower() in (".yaml", ".yml") else path.resolve()
    tabular = path.is_file() and path.suffix.lower() in TABLE_SUFFIXES and not path.name.lower().endswith(SUFFIXES)
    if path.is_file() and not tabular and (path.suffix.lower() != ".json" or needs != "region"):
        raise MedbenchError(
            f"The dataset {path} is not a folder, a table or a COCO file. Give the folder that holds it."
        )
    root = path.parent if path.is_file() else path
    found, target = Listing(root.name, root), target_of(task)
    labelled = needs == "label" or target.weak or target.ranked  # these use labels if there are any
    if needs == "region" and not tabular:
        found = read_layout(path, boxes=target.takes_boxes)
    found.multilabel = target.multilabel
    names = {case.id: case.image for case in found.cases}
    locator = Locator(found.root, suffixes, names)
    table = read_table(path, IMAGE_HEADERS) if tabular else _table_in(found, locator, choices, needs)
    if table is not None:
        found = described(found, table, locator, choices, needs, labelled=labelled)
    else:
        found = found if needs == "region" else _by_folder(read_images(root), choices, needs)
        _refuse_columns(found, choices)
    if not found.cases:
        raise MedbenchError(
            f"{found.root} holds no images ({listing(suffixes, 20)}) and no table of them. Check the path."
        )
    if found.classes[-1:] == ("ignore",):  # nnU-Net reserves that name for pixels that nobody annotated
        found.classes, found.ignore = found.classes[:-1], len(found.classes)
    found.cases.sort(key=lambda case: case.id)
    _patients_from_paths(found, choices, tabled=table is not None)
    return found


def region_task(path: Path) -> str | None:
    """The task that a folder's masks or boxes imply, unless a table labels its images."""
    if not path.is_dir():
        return None
    with suppress(MedbenchError):
        listed = read_listing(path, Choices(patient_column=NO_COLUMN), "label")
        if any(case.label and case.place for case in listed.cases):
            return None
    with suppress(MedbenchError):
        for case in read_layout(path, boxes=False).cases:
            if case.mask or case.boxes is not None:
                return f"segmentation{len(image_space(case.image))}d" if case.mask else "detection"
    return None


def _table_in(found: Listing, locator: Locator, choices: Choices, needs: str) -> Table | None:
    """cases.csv, or else the one table that names the folder's images."""
    paths = [path for path in sorted(found.root.glob("[!.]*")) if path.suffix.lower() in TABLE_SUFFIXES[:2]]
    if named := [path for path in paths if path.name.lower() == CASES_TABLE]:
        return read_table(named[0], IMAGE_HEADERS)
    complete = any(case.mask or case.boxes is not None for case in found.cases)
    tables = []
    for path in paths:
        try:
            table = read_table(path, IMAGE_HEADERS)
        except MedbenchError:
            if complete:
                continue
            raise
        if (files := file_columns(table, locator)) and (not complete or _adds_to(found, table, files, choices)):
            tables.append(table)
        elif not complete and any(plain(header) in IMAGE_HEADERS for header in table.columns):
            tables.append(table)  # its files are missing, which reading it will show
    if len(tables) > 1:
        raise MedbenchError(
            f"{found.root} holds several tables ({listing(Path(table.source).name for table in tables)}). Set dataset "
            f"to the path of one, or join them into one {CASES_TABLE} with a split column."
        )
    return next(iter(tables), None)


def _adds_to(found: Listing, table: Table, files: list[str], choices: Choices) -> bool:
    """Beside masks or boxes, a table counts if it has a row for each case, or says who its patients or splits are."""
    if len(table) == len(set(table.texts(files[0]))) == len(found.cases):
        return True
    splits = any({text.casefold() for text in table.texts(header)} <= set(SPLIT_NAMES) for header in table.columns)
    with suppress(MedbenchError):
        return splits or patient_column(table, choices.patient_column, table.columns, parameter) not in (None, *files)
    return True


def _by_folder(found: Listing, choices: Choices, needs: str) -> Listing:
    """Label each image by its folder, if one level of folders varies apart from the splits."""
    own = folders_of([case.image for case in found.cases], found.root)
    undivided = len({case.split for case in found.cases}) == 1
    for case in found.cases:
        case.name, case.split = case.image.relative_to(found.root).as_posix(), None if undivided else case.split
    if needs != "label" or plain(choices.label_column or "") == NO_COLUMN or not any(own):
        return found
    if deep := next((case for case, parts in zip(found.cases, own, strict=True) if len(parts) > 1), None):
        raise MedbenchError(
            f"{found.root} has folders within folders, as in {deep.name}, so it is unknown which are classes and which "
            f"patients. Add a {CASES_TABLE} with the columns path, label and patient."
        )
    classes = sorted({name for parts in own for name in parts})
    refuse_strays(classes, str(found.root))
    for case, parts in zip(found.cases, own, strict=True):
        case.label = parts[0] if parts else None
        if not parts:
            case.fault = Fault("no label", "case", f"{case.image} is in no class's folder.")
    found.read = [f"{found.name}: {len(own):,} images; label from the folders {listing(map(repr, classes), 30)}."]
    return found


def _refuse_columns(found: Listing, choices: Choices) -> None:
    for name in ("image_column", "label_column", "patient_column", "text_column"):
        if plain(getattr(choices, name) or NO_COLUMN) not in (NO_COLUMN, FOLDERS):
            raise MedbenchError(f"{name} is set, and {found.root} has no table of its images. Add a {CASES_TABLE}.")


def _patients_from_paths(found: Listing, choices: Choices, *, tabled: bool) -> None:
    """Where no column has them: from names such as patient001_frame01, or from folders that the user vouches for."""
    cases = found.cases
    if any(case.patient for case in cases) or plain(choices.patient_column or "") == NO_COLUMN:
        return
    patients = [match and match[0] for match in (_PATIENT_IN_PATH.search(case.id.casefold()) for case in cases)]
    named = [patient for patient in patients if patient]
    if choices.patient_column or 2 * len(named) <= len(cases) or not 1 < len(set(named)) < len(named):
        if tabled or any(case.label for case in cases):
            return
        patients = ["/".join(parts) for parts in folders_of([case.image for case in cases], found.root)]
        table = Table(str(found.root), {FOLDERS: np.array(patients, object)}, np.arange(len(cases)))
        if not patient_column(table, choices.patient_column, (), parameter):
            return
    for case, patient in zip(cases, patients, strict=True):
        case.patient = patient or None
    example = next(filter(None, patients), None)
    found.read.append(f"Patients are read from the files' paths, such as {example!r}.")
