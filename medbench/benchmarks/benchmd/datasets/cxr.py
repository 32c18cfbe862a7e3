"""Chest X-rays: MIMIC-CXR-JPG, CheXpert and VinDr-CXR."""

import re
from pathlib import Path

import numpy as np

from medbench.benchmarks.benchmd.datasets.picture_tables import Label, Row, Unknown, list_pictures, stated_splits
from medbench.benchmarks.benchmd.datasets.pictures import Style
from medbench.data.listing import Listing
from medbench.data.public.chest import FINDINGS, MIMIC_FINDINGS, MIMIC_FOLDERS
from medbench.data.sources import DatasetSource
from medbench.data.unpacked import PublishedTable, pictures_in, stem
from medbench.io.table import Table

_MIMIC_SPLITS = PublishedTable("mimic-cxr-2.0.0-split.csv", ("dicom_id", "subject_id", "study_id", "split"))
_CHEXPERT = PublishedTable("valid.csv", ("Path", *FINDINGS), telltale="Frontal/Lateral")
_VINDR = PublishedTable("image_labels_test.csv", ("image_id", *FINDINGS), telltale="Cardiomegaly")
_MIMIC_STYLE = Style((0.4721,), (0.3025,))


def _findings(table: Table, blank: float = 0) -> list[Label]:
    """-1 (uncertain) counts as absent. So does a blank, where it means that a report does not mention the finding."""
    values = np.column_stack([np.where(table.blanks(name), blank, table.numbers_or_nan(name)) for name in FINDINGS])
    labels: list[Label] = [tuple(at for at, value in enumerate(row) if value == 1) for row in values.tolist()]
    for row, column in np.argwhere(~np.isin(values, (-1, 0, 1))):
        name = FINDINGS[column]
        labels[row] = Unknown(f"{name} is {table.columns[name][row]!r} in {table.where(row)}")
    return labels


def _list_mimic(folder: Path, task: str) -> Listing:
    studies, images = MIMIC_FINDINGS.read(folder), _MIMIC_SPLITS.read(folder)
    labels: dict[tuple[str, str], Label] = {}
    for subject, study, label in zip(
        studies.texts("subject_id"), studies.texts("study_id"), _findings(studies), strict=True
    ):
        if labels.setdefault((subject, study), label) != label:
            labels[subject, study] = Unknown(f"its study's rows in {studies.source} disagree")
    unreported = Unknown(f"its study has no row in {studies.source}")
    columns = (images.texts(name) for name in ("dicom_id", "subject_id", "study_id"))
    rows = (
        Row(name, labels.get((subject, study), unreported), subject, split)
        for name, subject, study, split in zip(*columns, stated_splits(images), strict=True)
    )
    return list_pictures(rows, pictures_in(folder), "cxr", _MIMIC_STYLE)


def _view(path: Path | str) -> str:
    """As in patient64541/study1/view1_frontal."""
    return "/".join([*re.split(r"[/\\]", str(path))[-3:-1], stem(path)])


def _list_chexpert(folder: Path, task: str) -> Listing:
    table = _CHEXPERT.read(folder)
    views = map(_view, table.texts("Path"))
    rows = (Row(view, label, view.split("/")[0]) for view, label in zip(views, _findings(table), strict=True))
    found = pictures_in(folder, skipped=r"train|test|.*\(train.*", name_of=_view)
    return list_pictures(rows, found, "cxr", Style((0.5035,), (0.2883,)))


def _list_vindr(folder: Path, task: str) -> Listing:
    table = _VINDR.read(folder)
    # Radiologists gave every finding a 0 or a 1, so a blank is a lost value.
    rows = map(Row, table.texts("image_id"), _findings(table, blank=np.nan))
    # The statistics published for this set are those of HAM10000's red channel.
    return list_pictures(rows, pictures_in(folder, skipped="train"), "cxr", _MIMIC_STYLE)


SOURCES = (
    DatasetSource(
        "mimic_cxr",
        ("cxr",),
        _list_mimic,
        holds=MIMIC_FINDINGS.is_in,
        aliases=MIMIC_FOLDERS[1:],
        title="MIMIC-CXR",
        access="https://physionet.org/content/mimic-cxr-jpg/ (credentialed)",
        licence="believed to be PhysioNet's credentialed licence",
        layout="files/pNN/pSUBJECT/sSTUDY/ID.jpg, mimic-cxr-2.0.0-chexpert.csv.gz and mimic-cxr-2.0.0-split.csv.gz",
    ),
    DatasetSource(
        "chexpert",
        ("cxr",),
        _list_chexpert,
        holds=_CHEXPERT.is_in,
        aliases=("CheXpert", "CheXpert-v1.0", "CheXpert-v1.0-small"),
        title="CheXpert",
        access="https://stanfordmlgroup.github.io/competitions/chexpert/ (registration)",
        licence="believed to be Stanford's research use agreement",
        layout="valid.csv and valid/PATIENT/STUDY/VIEW.jpg",
    ),
    DatasetSource(
        "vindr_cxr",
        ("cxr",),
        _list_vindr,
        holds=_VINDR.is_in,
        aliases=("vindr-cxr",),
        title="VinDr-CXR",
        access="https://physionet.org/content/vindr-cxr/ (credentialed)",
        licence="believed to be PhysioNet's credentialed licence",
        layout="test/ID.dicom and annotations/image_labels_test.csv",
    ),
)
