"""The sets that have masks: SIIM-ACR, RSNA, Object-CXR and TBX11K."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medbench.benchmarks.benchx.datasets.base import MASKED_SIDE, TASKS
from medbench.benchmarks.benchx.datasets.joining import Pictures, agreed, flag, parsed, rows_by_image
from medbench.benchmarks.benchx.datasets.masks import (
    Boxes,
    MaskFile,
    RunLengths,
    Shapes,
    checked_box,
    parse_shapes,
    run_lengths,
)
from medbench.data.faults import Fault, lost
from medbench.data.listing import Case, Listing
from medbench.data.sources import DatasetSource
from medbench.data.unpacked import PublishedTable, near_the_top, stem
from medbench.errors import MedbenchError
from medbench.io.annotations import read_coco
from medbench.io.table import Table

_SIIM_PNG = {
    split: PublishedTable(f"stage_1_{split}_images.csv", ("new_filename", "has_pneumo")) for split in ("train", "test")
}
_SIIM_RUNS = [
    PublishedTable(name, ("ImageId", "EncodedPixels"), "ImageId") for name in ("stage_2_train.csv", "train-rle.csv")
]
_RSNA_BOX = ("x", "y", "width", "height")
_RSNA = PublishedTable("stage_2_train_labels.csv", ("patientId", *_RSNA_BOX, "Target"))
_OBJECTS = {
    split: [PublishedTable(f"{name}.csv", (column, "annotation"), column) for column in ("image_name", "image_path")]
    for split, name in (("train", "train"), ("val", "dev"), ("test", "test"))
}
_TBX = PublishedTable("data.csv", ("fname", "target", "bbox"), "fname")
# TBX11K's tuberculosis images are tb/tbNNNN.png. Its others are health/hNNNN.png and sick/sNNNN.png.
_TBX_NAMES = {1: r"(.*/)?tb(/[^/]+|\d+[^/]*)", 0: r"(.*/)?((health|sick)/[^/]+|[hs]\d+[^/]*)"}
_RSNA_SPACE, _TBX_SPACE = (1024, 1024), (512, 512)

_Parsed = list[tuple[float, ...]] | Fault


def _collection(finding: str, complete: int, cases: list[Case], faults: list[Fault]) -> Listing:
    return Listing(
        cases=cases,
        side=MASKED_SIDE,
        label_names=(f"no {finding}", finding),
        classes=(finding,),
        complete=complete,
        faults=faults,
    )


def _list_siim(folder: Path, task: str) -> Listing:
    if not _SIIM_PNG["train"].is_in(folder):
        sheet = next(table for table in _SIIM_RUNS if table.is_in(folder)).read(folder)
        return _collection("pneumothorax", 0, list(_siim_runs(sheet, Pictures(folder))), [])
    images, masks, cases = Pictures(folder, "png_masks"), Pictures(folder, "png_images"), []
    for split, table in _SIIM_PNG.items():
        sheet = table.read(folder)
        for name, rows in rows_by_image(sheet, "new_filename").items():
            place, label = sheet.where(rows[0]), agreed(sheet, rows, partial(flag, sheet, "has_pneumo"))
            found = masks.find(place, name, kind="mask")
            present = None if isinstance(label, Fault) else label == (1,)
            mask = found if isinstance(found, Fault) else MaskFile(found[0], present)
            cases.append(Case.of(name, images.find(place, name), classes=label, drawing=mask, split=split))
    return _collection("pneumothorax", 12_047, cases, images.unclaimed())


def _siim_runs(table: Table, pictures: Pictures) -> Iterator[Case]:
    cells = table.texts("EncodedPixels")
    for name, rows in rows_by_image(table, "ImageId").items():
        case = Case.of(name, pictures.find(table.where(rows[0]), name))
        runs = parsed(table, rows, "malformed run lengths", lambda row: run_lengths(cells[row]))
        if isinstance(runs, Fault):
            case.classes = case.drawing = runs
        else:
            case.classes, case.drawing = (int(any(map(len, runs))),), RunLengths(tuple(cells[rows]))
        yield case


def _with_boxes(case: Case, boxes: _Parsed, space: tuple[float, float]) -> Case:
    """An empty box is a row that has none."""
    return replace(case, drawing=boxes if isinstance(boxes, Fault) else Boxes(tuple(filter(None, boxes)), space))


def _list_rsna(folder: Path, task: str) -> Listing:
    table, pictures = _RSNA.read(folder), Pictures(folder, "stage_2_test_images")
    numbers = np.column_stack([table.numbers_or_nan(column) for column in _RSNA_BOX])

    def target(row: int) -> tuple[int]:
        if (label := flag(table, "Target", row)) == (0,) and np.nan_to_num(numbers[row]).any():
            raise ValueError("Target is 0, and yet there is a box")
        return label

    def box(row: int) -> tuple[float, ...]:
        return checked_box(numbers[row].tolist(), _RSNA_SPACE) if target(row) == (1,) else ()

    cases = []
    for name, rows in rows_by_image(table, "patientId").items():
        case = Case.of(name, pictures.find(table.where(rows[0]), name), classes=agreed(table, rows, target))
        cases.append(_with_boxes(case, parsed(table, rows, "malformed annotation", box), _RSNA_SPACE))
    return _collection("pneumonia", 26_684, cases, pictures.unclaimed())


def _objects_table(folder: Path, split: str) -> PublishedTable | None:
    return next((table for table in _OBJECTS[split] if table.is_in(folder)), None)


def _shapes(table: Table, row: int) -> Shapes:
    return parse_shapes(table.columns["annotation"][row])


def _list_objects(folder: Path, task: str) -> Listing:
    pictures, cases = Pictures(folder), []
    for split, tables in _OBJECTS.items():
        table = _objects_table(folder, split) or tables[0]
        sheet = table.read(folder)
        for name, rows in rows_by_image(sheet, table.columns[0]).items():
            case = Case.of(name, pictures.find(sheet.where(rows[0]), name), split=split)
            drawn = parsed(sheet, rows, "malformed annotation", partial(_shapes, sheet))
            if isinstance(drawn, Fault):
                case.drawing = drawn
            else:
                shapes = tuple(shape for each in drawn for shape in each.shapes)
                case.drawing, case.classes = Shapes(shapes), (int(bool(shapes)),)
            cases.append(case)
    return replace(_collection("foreign object", 10_000, cases, pictures.unclaimed()), official=True)


def _tbx_box(table: Table, row: int) -> tuple[float, ...]:
    target, cell = table.columns["target"][row], table.columns["bbox"][row]
    if target.lower() == "no_tb":
        if "xmin" in cell:
            raise ValueError("the target is no_tb, and yet there is a box")
        return ()
    if target.lower() != "tb":
        raise ValueError(f"the target is {target!r}, and not tb or no_tb")
    try:
        stated = ast.literal_eval(cell[:1000])
        box = [float(stated[key]) for key in ("xmin", "ymin", "width", "height")]
    except (ValueError, SyntaxError, TypeError, KeyError, IndexError, OverflowError) as error:
        raise ValueError(f"{cell[:60]!r} does not give xmin, ymin, width and height") from error
    return checked_box(box, _TBX_SPACE)


def _tbx_film(name: str, place: str, pictures: Pictures, boxes: _Parsed, space: tuple[float, float]) -> Case:
    """The image's name gives its class, since not every tuberculosis image has a box."""
    case = _with_boxes(Case.of(stem(name), pictures.find(place, name)), boxes, space)
    boxed, path = int(isinstance(boxes, Fault) or any(boxes)), name.replace("\\", "/").lower()
    case.classes = (next((label for label, names in _TBX_NAMES.items() if re.fullmatch(names, path)), boxed),)
    if case.classes == (1,) and not boxed:
        case.drawing = lost("no box", f"{place}: {name} is a tuberculosis image with no box, so its mask is unknown.")
    elif case.classes == (0,) and boxed and not isinstance(boxes, Fault):
        case.drawing = lost("malformed annotation", f"{place}: {name} is not a tuberculosis image, and yet has a box.")
    return case


def _tbx_coco(folder: Path) -> list[Path]:
    """TBX11K withholds its test boxes, and its trainval file repeats these two."""
    found = [next(near_the_top(folder, rf"TBX11K_{part}\.json"), None) for part in ("train", "val", "trainval")]
    return [found[2]] if found[2] else [path for path in found if path]


def _coco_films(path: Path, pictures: Pictures, faults: list[Fault]) -> Iterator[Case]:
    coco = read_coco(path)
    if coco.images is None or coco.file_names is None:
        raise MedbenchError(f"{path} does not list its images with a file_name each. Download it again.")
    table = coco.objects or Table(str(path), {"image_id": np.empty(0, object)}, np.empty(0, int))
    rows = rows_by_image(table, table.require(["imageid"], "image_id"))
    numbers = np.array([table.numbers_or_nan(name) for name in table.columns if name.startswith("bbox_")]).T
    for number, name in zip(coco.images, coco.file_names, strict=True):
        height, width = coco.spaces.get(number) or _TBX_SPACE
        space = (height, width)
        box = partial(_coco_box, numbers, space)
        boxes = parsed(table, rows.pop(number, []), "malformed annotation", box)
        yield _tbx_film(name, str(path), pictures, boxes, space)
    for number, (row, *_) in rows.items():
        faults.append(Fault("malformed annotation", "box", f"{table.where(row)}: there is no image {number}."))


def _coco_box(numbers: np.ndarray, space: tuple[float, float], row: int) -> tuple[float, ...]:
    return checked_box(numbers[row].tolist() if numbers.size else [], space)


def _list_tbx(folder: Path, task: str) -> Listing:
    pictures, cases, faults = Pictures(folder, "test|extra"), [], list[Fault]()
    if _TBX.is_in(folder):
        table = _TBX.read(folder)
        for rows in rows_by_image(table, "fname").values():
            boxes = parsed(table, rows, "malformed annotation", partial(_tbx_box, table))
            cases.append(_tbx_film(table.columns["fname"][rows[0]], table.where(rows[0]), pictures, boxes, _TBX_SPACE))
    else:
        cases = [case for path in _tbx_coco(folder) for case in _coco_films(path, pictures, faults)]
    return _collection("tuberculosis", 8399, cases, faults)


SOURCES = (
    DatasetSource(
        "siim",
        TASKS[:2],
        _list_siim,
        holds=lambda folder: any(table.is_in(folder) for table in (_SIIM_PNG["train"], *_SIIM_RUNS)),
        access="https://www.kaggle.com/datasets/vbookshelf/pneumothorax-chest-xray-images-and-masks",
        licence="believed to be the SIIM-ACR challenge's terms",
        layout="png_images/, png_masks/, stage_1_train_images.csv and stage_1_test_images.csv; "
        "or the competition's train-rle.csv and ID.dcm",
        aliases=("SIIM", "siim-acr-pneumothorax", "pneumothorax-chest-xray-images-and-masks"),
    ),
    DatasetSource(
        "rsna",
        TASKS[:2],
        _list_rsna,
        holds=_RSNA.is_in,
        access="https://www.kaggle.com/competitions/rsna-pneumonia-detection-challenge",
        licence="believed to be the RSNA challenge's terms",
        layout="stage_2_train_labels.csv and stage_2_train_images/ID.dcm",
        aliases=("RSNA", "rsna-pneumonia-detection-challenge"),
    ),
    DatasetSource(
        "object_cxr",
        ("segmentation",),
        _list_objects,
        holds=lambda folder: _objects_table(folder, "val") is not None,
        access="https://www.kaggle.com/datasets/raddar/foreign-objects-in-chest-xrays",
        licence="believed to be CC BY-NC 4.0",
        layout="train.csv, dev.csv, test.csv, and ID.jpg in train/, dev/ and test/",
        aliases=("object-cxr", "object-CXR", "Object-CXR", "foreign-objects-in-chest-xrays"),
    ),
    DatasetSource(
        "tbx11k",
        ("segmentation",),
        _list_tbx,
        holds=lambda folder: _TBX.is_in(folder) or bool(_tbx_coco(folder)),
        access="https://www.kaggle.com/datasets/vbookshelf/tbx11k-simplified",
        licence="CC BY-NC-SA 2.0",
        layout="data.csv and images/ID.png; or annotations/json/TBX11K_train.json, TBX11K_val.json and imgs/",
        aliases=("TBX11K", "tbx11k-simplified"),
    ),
)
