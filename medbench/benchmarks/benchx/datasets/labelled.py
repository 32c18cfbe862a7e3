"""The sets that have image labels alone: NIH ChestX-ray14, VinDr-CXR and COVIDx."""

import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from medbench.benchmarks.benchx.datasets.base import MASKED_SIDE
from medbench.benchmarks.benchx.datasets.joining import Pictures, agreed, parsed, rows_by_image
from medbench.benchmarks.benchx.datasets.splits import hold_out
from medbench.data.cases import SPLITS
from medbench.data.faults import Fault, lost
from medbench.data.listing import Case, Listing
from medbench.data.sources import DatasetSource
from medbench.data.unpacked import PublishedTable, head, near_the_top, stem
from medbench.errors import MedbenchError
from medbench.io.table import Table, plain
from medbench.io.text import read_text

NIH_CLASSES = (
    *("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Effusion", "Emphysema", "Fibrosis", "Hernia"),
    *("Infiltration", "Mass", "Nodule", "Pleural_Thickening", "Pneumonia", "Pneumothorax"),
)
VINDR_CLASSES = (
    *("Aortic enlargement", "Atelectasis", "Calcification", "Cardiomegaly", "Consolidation", "Pleural effusion", "ILD"),
    *("Infiltration", "Other lesion", "Lung Opacity", "Nodule/Mass", "Pleural thickening", "Pneumothorax"),
    "Pulmonary fibrosis",
)
# VinDr has these too, and BenchX does not score them.
_VINDR_OTHERS = (
    *("Clavicle fracture", "Edema", "Emphysema", "Enlarged PA", "Lung cavity", "Lung cyst", "Mediastinal shift"),
    *("Rib fracture", "COPD", "Lung tumor", "Pneumonia", "Tuberculosis", "Other disease", "Other diseases"),
)
_NIH = [
    PublishedTable(f"Data_Entry_2017{edition}.csv", ("Image Index", "Finding Labels")) for edition in ("_v2020", "")
]
_VINDR = {split: PublishedTable(f"annotations_{split}.csv", ("image_id", "class_name")) for split in ("train", "test")}
_COVIDX_CLASSES = ("negative", "positive")
# A patient's id may hold spaces.
_COVIDX_ROW = re.compile(r"(.+?)\s+(\S+\.[a-z]{3,4})\s+(\S+)(?:\s+.*)?", re.IGNORECASE)
_SMALL_SIDE = 224
_VINDR_VAL_SHARE = 0.2


@cache
def _indices(cell: str, classes: Sequence[str], unscored: Sequence[str]) -> tuple[int, ...]:
    known, names = [plain(name) for name in classes], {plain(name): name for name in cell.split("|")}
    if strangers := sorted(set(names) - {*known, *map(plain, unscored), "nofinding"}):
        raise ValueError(f"{names[strangers[0]]!r} is none of the set's findings")
    return tuple(at for at, name in enumerate(known) if name in names)


def _findings(table: Table, column: str, classes: Sequence[str], unscored: Sequence[str], row: int) -> tuple[int, ...]:
    return _indices(table.columns[column][row], classes, unscored)


def _list_nih(folder: Path, task: str) -> Listing:
    sheet = next((table for table in _NIH if table.is_in(folder)), _NIH[0]).read(folder)
    pictures, label = Pictures(folder), partial(_findings, sheet, "Finding Labels", NIH_CLASSES, ())
    cases = [
        Case.of(
            name,
            pictures.find(sheet.where(rows[0]), name),
            classes=agreed(sheet, rows, label),
            patient=name.split("_")[0],
        )
        for name, rows in rows_by_image(sheet, "Image Index").items()
    ]
    return Listing(
        cases=cases,
        side=_SMALL_SIDE,
        label_names=NIH_CLASSES,
        multilabel=True,
        complete=112_120,
        faults=pictures.unclaimed(),
    )


def _list_vindr(folder: Path, task: str) -> Listing:
    found, pictures = (
        Listing(side=MASKED_SIDE, label_names=VINDR_CLASSES, multilabel=True, complete=18_000),
        Pictures(folder),
    )
    for split, table in _VINDR.items():
        sheet = table.read(folder)
        marked = partial(_findings, sheet, "class_name", VINDR_CLASSES, _VINDR_OTHERS)
        for name, rows in rows_by_image(sheet, "image_id").items():
            marks = parsed(sheet, rows, "no label", marked)
            label = marks if isinstance(marks, Fault) else tuple(sorted(set().union(*marks)))
            found.cases.append(Case.of(name, pictures.find(sheet.where(rows[0]), name), classes=label, split=split))
    hold_out(found, found.cases, {"val": _VINDR_VAL_SHARE})
    found.faults = pictures.unclaimed()
    return found


def _covidx_list(folder: Path, split: str) -> Path | None:
    """BenchX's own lists have the same names, and no labels."""
    paths = (path for path in near_the_top(folder, rf"{split}\.txt") if path.is_file())
    return next((path for path in paths if re.search(r"\s(posi|nega)tive\s", head(path).replace("\0", ""), re.I)), None)


def _within_split(path: Path | str) -> str:
    return "/".join(Path(path).parts[-2:])


def _list_covidx(folder: Path, task: str) -> Listing:
    found = Listing(side=_SMALL_SIDE, label_names=_COVIDX_CLASSES, official=True, complete=84_815)
    pictures = Pictures(folder, name_of=_within_split)
    cases: dict[str, Case] = {}
    for split in SPLITS:
        if (path := _covidx_list(folder, split)) is None:
            raise MedbenchError(f"{folder} has no {split}.txt with labels. Download version 9 of COVIDx CXR-4.")
        for number, line in enumerate(read_text(path).split("\n"), start=1):
            place = f"{path}, line {number}"
            if row := _COVIDX_ROW.fullmatch(line.strip()):
                patient, name, word = row.groups()
                case = Case.of(f"{split}/{name}", pictures.find(place, f"{split}/{name}"), patient=patient, split=split)
                # BenchX's lists cut a name at its first dot.
                case.alias, word = f"{split}/{stem(name).split('.')[0]}", word.lower()
                case.classes = (_COVIDX_CLASSES.index(word),) if word in _COVIDX_CLASSES else ()
                if not case.classes or cases.setdefault(case.id, case).classes != case.classes:
                    case.classes = lost("no label", f"{place}: {word!r} is not positive or negative, or not as before.")
                    cases[case.id] = case
            elif line.strip():
                found.faults.append(lost("malformed row", f"{place} is not a patient, a file, a label and a source."))
    found.cases = list(cases.values())
    return found


SOURCES = (
    DatasetSource(
        "nih",
        ("classification",),
        _list_nih,
        holds=lambda folder: any(table.is_in(folder) for table in _NIH),
        access="https://nihcc.app.box.com/v/ChestXray-NIHCC",
        licence="believed to be unrestricted, with attribution",
        layout="Data_Entry_2017_v2020.csv and images/ID.png, or images_NNN/images/ID.png",
        aliases=("NIH_Chest_Xray", "ChestXray-NIHCC", "NIH-Chest-X-ray-dataset"),
    ),
    DatasetSource(
        "vindr",
        ("classification",),
        _list_vindr,
        holds=_VINDR["train"].is_in,
        access="https://physionet.org/content/vindr-cxr/ (credentialed)",
        licence="believed to be PhysioNet's credentialed licence",
        layout="train/ID.dicom, test/ID.dicom, annotations/annotations_train.csv and annotations_test.csv",
        aliases=("vindr_cxr", "vindr-cxr", "VinDr_CXR"),
    ),
    DatasetSource(
        "covidx",
        ("classification",),
        _list_covidx,
        holds=lambda folder: _covidx_list(folder, "train") is not None,
        access="https://www.kaggle.com/datasets/andyczhao/covidx-cxr2 (version 9)",
        licence="believed to be that of each source collection",
        layout="train.txt, val.txt, test.txt, and the images in train/, val/ and test/",
        aliases=("covidx-cxr2", "COVIDx-CXR4"),
    ),
)
