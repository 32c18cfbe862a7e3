"""Mammograms: VinDr-Mammo and CBIS-DDSM."""

import re
from functools import partial
from pathlib import Path

from medbench.benchmarks.benchmd.datasets.picture_tables import (
    Excluded,
    Label,
    Row,
    coded,
    list_pictures,
    stated_splits,
)
from medbench.benchmarks.benchmd.datasets.pictures import Style
from medbench.data.listing import Listing
from medbench.data.sources import DatasetSource
from medbench.data.unpacked import PublishedTable, pictures_in

_GRADES = {f"{prefix}{grade}": grade - 1 for grade in range(1, 6) for prefix in ("", "bi-rads ")}
_INCOMPLETE = Excluded("for assessment 0")
_VINDR = PublishedTable("breast-level_annotations.csv", ("image_id", "study_id", "breast_birads", "split"))
_CBIS_VIEW = ("patient_id", "left or right breast", "image view")
_CBIS = tuple(
    PublishedTable(f"{kind}_case_description_test_set.csv", (*_CBIS_VIEW, "assessment", "image file path"))
    for kind in ("mass", "calc")
)
_CBIS_CASE = re.compile(r"(mass|calc)-test_p_\d+_(left|right)_(cc|mlo)", re.IGNORECASE)


def _list_vindr(folder: Path, task: str) -> Listing:
    table = _VINDR.read(folder)
    labels = coded(table, "breast_birads", _GRADES)
    rows = map(Row, table.texts("image_id"), labels, table.filled("study_id"), stated_splits(table))
    return list_pictures(rows, pictures_in(folder), "mammography", Style((0.1180,), (1.0,)))


def _holds_cbis(folder: Path) -> bool:
    return any(table.is_in(folder) for table in _CBIS)


def _list_cbis(folder: Path, task: str) -> Listing:
    views: dict[tuple[str, ...], list[Row]] = {}
    case_of_series: dict[str, str] = {}
    for sheet in (table.read(folder) for table in _CBIS):
        labels = coded(sheet, "assessment", {**_GRADES, "0": _INCOMPLETE})
        for label, path, *view in zip(labels, *map(sheet.filled, ("image file path", *_CBIS_VIEW)), strict=True):
            parts = re.split(r"[/\\]", path)
            case_of_series |= dict.fromkeys(parts[-2:-1], parts[0])
            views.setdefault(tuple(map(str.casefold, view)), []).append(Row(parts[0], label, view[0]))
    rows = []
    for findings in views.values():
        worst = max(findings, key=lambda row: _rank(row.label))
        repeat = Excluded("as a second copy of a view") if isinstance(worst.label, tuple) else worst.label
        rows += [worst, *(Row(row.name, repeat) for row in findings if row.name != worst.name)]
    found = pictures_in(folder, name_of=partial(_cbis_case, case_of_series))
    return list_pictures(rows, found, "mammography", Style((0.2003,), (1.0,)))


def _rank(label: Label) -> float:
    """An unknown assessment might be the highest, so it leaves the view without a label."""
    return label[0] if isinstance(label, tuple) else -1 if label == _INCOMPLETE else float("inf")


def _cbis_case(case_of_series: dict[str, str], path: Path) -> str | None:
    """TCIA's folders are named for the case, and the JPEG copy's for the series. Crops and masks get no name."""
    return next((part for part in path.parts[-4:] if _CBIS_CASE.fullmatch(part)), case_of_series.get(path.parent.name))


SOURCES = (
    DatasetSource(
        "vindr_mammo",
        ("mammography",),
        _list_vindr,
        holds=_VINDR.is_in,
        aliases=("vindr-mammo",),
        title="VinDr-Mammo",
        access="https://physionet.org/content/vindr-mammo/ (use agreement)",
        licence="believed to be PhysioNet's restricted licence",
        layout="images/STUDY/ID.dicom and breast-level_annotations.csv",
    ),
    DatasetSource(
        "cbis_ddsm",
        ("mammography",),
        _list_cbis,
        holds=_holds_cbis,
        aliases=("CBIS-DDSM", "cbis-ddsm"),
        title="CBIS-DDSM",
        access="https://www.cancerimagingarchive.net/collection/cbis-ddsm/",
        licence="believed to be CC BY 3.0",
        layout="CBIS-DDSM/CASE/STUDY/SERIES/1-1.dcm, and mass_ and calc_case_description_test_set.csv",
    ),
)
