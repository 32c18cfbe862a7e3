"""Skin lesions: ISIC 2019, HAM10000 and PAD-UFES-20."""

import re
from pathlib import Path

import numpy as np

from medbench.benchmarks.benchmd.datasets.picture_tables import Excluded, Label, Row, Unknown, coded, list_pictures
from medbench.benchmarks.benchmd.datasets.pictures import Style
from medbench.data.listing import Listing
from medbench.data.sources import DatasetSource
from medbench.data.unpacked import PublishedTable, pictures_in, stem
from medbench.io.table import Table

_SPELLINGS = ("mel", "nv nev", "bcc", "akiec ak ack scc", "bkl df vasc sek")
_DIAGNOSES: dict[str, int | Excluded] = {
    **{name: index for index, names in enumerate(_SPELLINGS) for name in names.split()},
    "unk": Excluded("as UNK"),
}
_ISIC = PublishedTable(
    "ISIC_2019_Training_GroundTruth.csv", ("image", "MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")
)
_ISIC_LESIONS = PublishedTable("ISIC_2019_Training_Metadata.csv", ("image", "lesion_id"))
_HAM = PublishedTable(
    "ISIC2018_Task3_Training_GroundTruth.csv", ("image", "MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
)
_HAM_LESIONS = PublishedTable("ISIC2018_Task3_Training_LesionGroupings.csv", ("image", "lesion_id"))
_HAM_METADATA = PublishedTable("HAM10000_metadata.csv", ("image_id", "lesion_id", "dx"))
_PAD = PublishedTable("metadata.csv", ("img_id", "diagnostic", "patient_id"), telltale="img_id")
_HAM_NUMBERS = range(24306, 34321)
_OTHER_PARTS = r"ISIC.*_(Test|Validation)_(Input|Images)|.*segmentations.*"


def _one_hot(table: Table) -> list[Label]:
    names = [name for name in table.columns if name != "image"]
    values = np.column_stack([table.numbers_or_nan(name) for name in names])
    sound = np.isin(values, (0, 1)).all(axis=1) & (values.sum(axis=1) == 1)
    codes = (_DIAGNOSES[names[at].lower()] for at in values.argmax(axis=1))
    labels: list[Label] = [code if isinstance(code, Excluded) else (code,) for code in codes]
    for row in np.flatnonzero(~sound):
        labels[row] = Unknown(f"{table.where(row)} does not mark exactly one diagnosis")
    return labels


def _rows(folder: Path, truth: PublishedTable, *groupings: PublishedTable) -> list[Row]:
    """A lesion stands for its patient, as these sets name no patients."""
    lesions: dict[str, str] = {}
    for table in groupings:
        if table.is_in(folder):
            sheet = table.read(folder)
            sheet = sheet.take(~sheet.blanks("lesion_id"))
            lesions |= zip(map(stem, sheet.texts(table.columns[0])), sheet.texts("lesion_id"), strict=True)
    sheet = truth.read(folder)
    labels = coded(sheet, "dx", _DIAGNOSES) if truth is _HAM_METADATA else _one_hot(sheet)
    names = [stem(name) for name in sheet.texts(truth.columns[0])]
    return list(map(Row, names, labels, map(lesions.get, names)))


def _is_from_ham(name: str) -> bool:
    number = re.match(r"ISIC_(\d+)", name, re.IGNORECASE)
    return number is not None and int(number[1]) in _HAM_NUMBERS


def _list_isic(folder: Path, task: str) -> Listing:
    target = Excluded("as they belong to HAM10000, a target")
    rows = (Row(row.name, target) if _is_from_ham(row.name) else row for row in _rows(folder, _ISIC, _ISIC_LESIONS))
    style = Style((0.6678, 0.5298, 0.5245), (0.2231, 0.2029, 0.2145))
    return list_pictures(rows, pictures_in(folder, _OTHER_PARTS), "dermatology", style)


def _holds_ham(folder: Path) -> bool:
    return _HAM.is_in(folder) or _HAM_METADATA.is_in(folder)


def _list_ham(folder: Path, task: str) -> Listing:
    truth = _HAM_METADATA if _HAM_METADATA.is_in(folder) and not _HAM.is_in(folder) else _HAM
    style = Style((0.7635, 0.5462, 0.5705), (0.1404, 0.1520, 0.1693))
    rows = _rows(folder, truth, _HAM_LESIONS, _HAM_METADATA)
    return list_pictures(rows, pictures_in(folder, _OTHER_PARTS), "dermatology", style)


def _list_pad(folder: Path, task: str) -> Listing:
    table = _PAD.read(folder)
    names = map(stem, table.texts("img_id"))
    rows = map(Row, names, coded(table, "diagnostic", _DIAGNOSES), table.filled("patient_id"))
    style = Style((0.6653, 0.5225, 0.4622), (0.1419, 0.1409, 0.1476))
    return list_pictures(rows, pictures_in(folder), "dermatology", style)


SOURCES = (
    DatasetSource(
        "isic2019",
        ("dermatology",),
        _list_isic,
        holds=_ISIC.is_in,
        aliases=("isic_2019", "ISIC_2019", "bcn20000"),
        title="BCN20000",
        access="https://challenge.isic-archive.com/data/#2019",
        licence="believed to be CC BY-NC 4.0",
        layout="ISIC_2019_Training_Input/ID.jpg and ISIC_2019_Training_GroundTruth.csv",
    ),
    DatasetSource(
        "ham10000",
        ("dermatology",),
        _list_ham,
        holds=_holds_ham,
        aliases=("HAM10000", "isic2018"),
        title="HAM10000",
        access="https://challenge.isic-archive.com/data/#2018 (task 3, training)",
        licence="believed to be CC BY-NC 4.0",
        layout="ISIC2018_Task3_Training_Input/ID.jpg and ISIC2018_Task3_Training_GroundTruth.csv",
    ),
    DatasetSource(
        "pad_ufes_20",
        ("dermatology",),
        _list_pad,
        holds=_PAD.is_in,
        aliases=("PAD-UFES-20", "pad-ufes-20"),
        title="PAD-UFES-20",
        access="https://data.mendeley.com/datasets/zr7vgbcyr2",
        licence="believed to be CC BY 4.0",
        layout="images/imgs_part_N/ID.png and metadata.csv",
    ),
)
