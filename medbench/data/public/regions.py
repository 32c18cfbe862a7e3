"""The public datasets: where each lies in a data folder, and who its patients are."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from medbench.data.choices import Choices
from medbench.data.columns import NO_COLUMN
from medbench.data.listing import Listing
from medbench.data.own import read_listing
from medbench.data.sources import DatasetSource, by_name
from medbench.io.table_files import read_table


def _listing(path: Path, task: str | None = None) -> Listing:
    return replace(read_listing(path, Choices(patient_column=NO_COLUMN), "region", task=task), read=[])


def _hc18(folder: Path, task: str) -> Listing:
    found = _listing(folder / "training_set")
    table = read_table(folder / "training_set_pixel_size_and_HC.csv", ["filename"])
    names, sizes = table.require(["filename"], "filename"), table.require(["pixelsizemm"], "pixel size(mm)")
    # Some copies have been through a spreadsheet, which keeps nine decimals. Rounded, they are the same data.
    rounded = (round(size, 9) for size in table.numbers(sizes).tolist())
    spacing = dict(zip(table.filled(names), rounded, strict=True))
    for case in found.cases:
        # 010_HC and 010_2HC are one examination.
        case.patient, case.spacing_mm = case.id.partition("_")[0], spacing.get(case.image.name)
    return replace(found, classes=("head",), outlines=True, complete=999)


def _kermany(folder: Path, task: str) -> Listing:
    found = _listing(folder / "pairs.csv")
    for case in found.cases:
        child = re.match(r"person\d+|.*IM-\d+", case.image.stem)
        # All come from the collection's training split, so ours are drawn afresh.
        case.id, case.patient, case.split = case.image.stem, child and child[0], None
    return replace(found, classes=("lung",), ignore=127, notes=[], complete=172)


def _hippocampus(folder: Path, task: str) -> Listing:
    found = _listing(folder / "Task04_Hippocampus")
    for case in found.cases:
        number = re.search(r"\d+$", case.id)
        case.patient = number and f"{(int(number[0]) + 1) // 2:03}"
    note = "Volumes 2k − 1 and 2k count as one person's two hippocampi: their intensity scales match."
    return replace(found, classes=("anterior", "posterior"), notes=[*found.notes, note], complete=260)


def _bccd(folder: Path, task: str) -> Listing:
    note = "BCCD has no patient ids, so its own split lists are used, and intervals resample images."
    return replace(
        _listing(folder / "BCCD", "detection"), classes=("RBC", "WBC", "Platelets"), notes=[note], complete=364
    )


def _has(marker: str) -> Callable[[Path], bool]:
    return lambda folder: (folder / marker).exists()


SETS = by_name(
    DatasetSource(
        "hc18",
        ("segmentation2d", "ellipse"),
        _hc18,
        holds=_has("training_set"),
        is_open=True,
        access="Zenodo record 1327317",
        licence="CC BY 4.0",
        layout="training_set/ and training_set_pixel_size_and_HC.csv",
    ),
    DatasetSource(
        "kermany_lung_cxr",
        ("classification", "segmentation2d"),
        _kermany,
        holds=_has("pairs.csv"),
        access="doi:10.17632/rscbjbr9sj.2 and V7 Labs' covid-19-xray-dataset",
        licence="CC BY 4.0",
        layout="pairs.csv, chest_xray/ and lung_masks/",
    ),
    DatasetSource(
        "msd_hippocampus",
        ("segmentation3d",),
        _hippocampus,
        holds=_has("Task04_Hippocampus"),
        is_open=True,
        access="the Medical Segmentation Decathlon",
        licence="CC BY-SA 4.0",
        layout="Task04_Hippocampus/",
    ),
    DatasetSource(
        "bccd",
        ("localization", "detection"),
        _bccd,
        holds=_has("BCCD"),
        is_open=True,
        access="Shenggan/BCCD_Dataset on GitHub",
        licence="MIT",
        layout="BCCD/",
    ),
)
FINDINGS = {"bccd": "Platelets"}  # the class to localise, unless the run names another
