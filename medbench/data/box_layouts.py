"""Listing a dataset whose boxes are in Pascal VOC's, COCO's or YOLO's files. `io` reads them as it does for `score`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from medbench.data.cases import SPLITS
from medbench.data.classes import canonical, refuse_strays
from medbench.data.faults import Fault
from medbench.data.listing import Box, Case, Listing, split_named_in
from medbench.data.locating import ImageIndex
from medbench.errors import MedbenchError
from medbench.io import yolo
from medbench.io.annotations import CORNERS, read_coco, read_voc
from medbench.io.boxes import FORMS, are_fractions, as_xywh, likelier_form
from medbench.io.folders import files_in, named_in
from medbench.io.images import read_scan
from medbench.io.names import as_written, folded
from medbench.io.table import Table
from medbench.io.text import read_text, tidy

# A split's list of images has the first of these names that is there.
_IMAGE_SETS = {"train": ("train.txt", "trainval.txt"), "val": ("val.txt", "valid.txt"), "test": ("test.txt",)}


def read(
    path: Path, root: Path, everything: list[Path], images: list[Path], cases: Callable[[], list[Case]]
) -> Listing | None:
    """Return None if the folder has no files of boxes. `path` is what the user named, and `cases` lists the images."""
    if path.is_file() and path.name.lower() != "dataset.json":
        return _from_coco(root, [path], images)
    texts = ((file, read_text(file)) for file in everything if file.suffix.lower() == ".json")
    has_boxes = {file: '"bbox"' in text for file, text in texts if '"images"' in text}
    if coco := [file for file in has_boxes if has_boxes[file]]:
        found = _from_coco(root, coco, images)
        found.notes += [f"{file.name} has no boxes, and is not used." for file in has_boxes if file not in coco]
        return found
    if not path.is_dir():
        return None
    if voc := [file for file in everything if file.suffix.lower() == ".xml"]:
        return _from_voc(Listing(root.name, root, cases()), voc)
    labels, stems = yolo.label_files(everything), {folded(image.stem) for image in images}
    if not yolo.begin_with_boxes(file for file in labels if folded(file.stem) in stems):
        return None
    found = Listing(root.name, root, cases())
    stems = {folded(case.image.stem) for case in found.cases}
    return _from_yolo(found, [file for file in labels if folded(file.stem) in stems or yolo.begin_with_boxes([file])])


def _from_voc(found: Listing, paths: list[Path]) -> Listing:
    for path, case in _with_images(found, paths):
        with _fault_of(case):
            annotation = read_voc(path)
            case.boxes, case.stated_space = [], annotation.spaces.get(path.stem)
            if table := annotation.objects:
                places = [f"{path}, object {number + 1}" for number in range(len(table))]
                case.boxes = _boxes(table, _texts(table, "name"), as_xywh(_numbers(table, *CORNERS), "xyxy"), places)
    _check_boxes(found.cases, f"The VOC files of {found.root}", "xyxy")
    _apply_image_sets(found, found.root / "ImageSets" / "Main")
    return found


def _from_yolo(found: Listing, paths: list[Path]) -> Listing:
    """Read YOLO's files. An image with no label file has no object, unless its whole split has none."""
    names = {folder: yolo.class_names(folder) for folder in dict.fromkeys(path.parent for path in paths)}
    found.classes = tuple(dict.fromkeys(name for each in names.values() for name in each.values()))
    described = list(_with_images(found, paths))
    if len({case.split for case in found.cases}) <= 1:  # no folders are named for the splits
        for path in files_in(found.root, (".yaml", ".yml")):
            _apply_folders(found, yolo.read_settings(path))
        _apply_image_sets(found, found.root)
    labelled = {case.split for _, case in described}
    for case in found.cases:
        case.boxes = [] if case.split in labelled else None
    written = [np.empty((0, 4))]
    for path, case in described:
        with _fault_of(case):
            if table := yolo.read_labels([path], str(path.parent)):
                written.append(_numbers(table, *yolo.CENTRED))
                pixels = as_xywh(written[-1], "cxcywh") * np.tile(read_scan(case.image).space[:2][::-1], 2)
                classes = [names[path.parent].get(key, key) for key in map(canonical, table.texts("class_id"))]
                case.boxes = _boxes(table, classes, pixels)
    source, numbers = f"The YOLO files of {found.root}", np.vstack(written)
    _check_form(numbers, np.ones((len(numbers), 2)), source, "cxcywh")
    used = {box.name for case in found.cases for box in case.boxes or ()}
    if found.classes and str(len(found.classes)) in used - set(found.classes) and found.classes[0] not in used:
        raise MedbenchError(f"{source} count their classes from 1. Number them from 0.")
    refuse_strays(found.classes, str(found.root))
    return found


def _from_coco(root: Path, sources: list[Path], images: list[Path]) -> Listing:
    found, index = Listing(root.name, root, []), ImageIndex(root, images)
    for source in sources:
        coco = read_coco(source)
        if coco.images is None or coco.file_names is None:
            raise MedbenchError(f"{source} does not list its images with a file_name each. Give a whole COCO dataset.")
        # One file is the whole dataset, whatever its name.
        split = split_named_in(source.relative_to(root)) if len(sources) > 1 else None
        boxes: dict[str, list[Box]] = {number: [] for number in coco.images}
        if table := coco.objects:
            names = [coco.classes.get(number, f"category {number}") for number in _texts(table, "category_id")]
            geometry = _numbers(table, "bbox0", "bbox1", "bbox2", "bbox3")
            for number, box in zip(_texts(table, "image_id"), _boxes(table, names, geometry), strict=True):
                if number in boxes:
                    boxes[number].append(box)
                else:
                    found.faults.append(Fault("missing image", "box", f"{box.place}: there is no image {number}."))
        if len(boxes) < len(coco.images):
            raise MedbenchError(f"{source} gives two images one id, so their boxes are mixed. Number each image once.")
        cases = []
        for number, name in zip(coco.images, coco.file_names, strict=True):
            image = index.find(source, written := Path(as_written(name)))
            stem = (image.relative_to(root) if image else written).with_suffix("").as_posix()
            cases.append(Case(stem, image or root / written, None, boxes[number], coco.spaces.get(number), split=split))
        _check_boxes(cases, str(source), "xywh")
        found.cases += cases
        found.classes = tuple(dict.fromkeys([*found.classes, *coco.classes.values()]))
    refuse_strays(found.classes, str(root))
    seen: dict[str, Case] = {}
    for case in found.cases:
        if seen.setdefault(case.id, case) is not case:
            raise MedbenchError(f"The COCO files of {root} list {case.image} twice. Keep one entry, or name one file.")
    if empty := sum(not case.boxes for case in found.cases):
        found.notes.append(f"Images with no box, which count as having no object: {empty:,} of {len(seen):,}.")
    return found


def _with_images(found: Listing, paths: list[Path]) -> Iterator[tuple[Path, Case]]:
    """Yield each file that describes one image, with that image's case."""
    by_image = {case.image: case for case in found.cases}
    index, claimed = ImageIndex(found.root, list(by_image)), dict[Path, Path]()
    for path in paths:
        if (image := index.find(path)) is None:
            found.faults.append(Fault("missing image", "case", f"{path} has no image."))
        elif claimed.setdefault(image, path) != path:
            raise MedbenchError(
                f"{claimed[image]} and {path} both describe {image}. Keep one, or add the other's image."
            )
        else:
            yield path, by_image[image]


@contextmanager
def _fault_of(case: Case) -> Iterator[None]:
    try:
        yield
    except MedbenchError as error:
        case.fault = Fault("corrupt file", "case", str(error))


def _texts(table: Table, header: str) -> list[str]:
    return table.texts(header).tolist() if header in table.columns else [""] * len(table)


def _numbers(table: Table, *names: str) -> np.ndarray:
    headers, absent = [table.find((), name) for name in names], np.full(len(table), np.nan)
    return np.column_stack([table.numbers_or_nan(header) if header else absent for header in headers])


def _boxes(table: Table, names: list[str], geometry: np.ndarray, places: list[str] | None = None) -> list[Box]:
    marks = np.nan_to_num(_numbers(table, "iscrowd", "difficult")) > 0
    rows = zip(names, geometry.tolist(), places or map(table.where, range(len(table))), marks.tolist(), strict=True)
    return [Box(name, tuple(box), place, *each) for name, box, place, each in rows]


def _check_boxes(cases: list[Case], source: str, form: str) -> None:
    """Refuse boxes that were not written as their format prescribes: in pixels, and in `form`."""
    boxed = [(case, box) for case in cases for box in case.boxes or () if np.isfinite(box.geometry).all()]
    refuse_strays((box.name for _, box in boxed), source)
    numbers = np.array([box.geometry for _, box in boxed]).reshape(-1, 4)
    if form == "xyxy":
        numbers[:, 2:] += numbers[:, :2]
    if are_fractions(numbers):
        raise MedbenchError(
            f"{source}: every box lies within two pixels of its image's corner, so the boxes are fractions of the "
            "image. Multiply them by its width and height, or give them as YOLO's text files."
        )
    spaces = {case.image: case.stated_space for case, _ in boxed}
    # Opening the images takes long, so it waits for a sign that sizes may be corners.
    if form == "xywh" and (numbers[:, 2:] >= numbers[:, :2]).all():
        for image, space in spaces.items():
            with suppress(MedbenchError):  # it is reported when its case is opened
                spaces[image] = space or read_scan(image).space[:2]
    sizes = np.array([spaces[case.image] or (np.nan, np.nan) for case, _ in boxed]).reshape(-1, 2)[:, ::-1]
    _check_form(numbers, sizes, source, form)


def _check_form(numbers: np.ndarray, sizes: np.ndarray, source: str, form: str) -> None:
    if other := likelier_form(numbers, form, sizes):
        raise MedbenchError(
            f"{source}: the boxes fit their images as {FORMS[other]} ({other}), and the format prescribes "
            f"{FORMS[form]} ({form}). Convert them."
        )


def _apply_folders(found: Listing, settings: Mapping[str, list[object]]) -> None:
    """Split the cases by the folders that data.yaml gives to each split."""
    for split in SPLITS:
        given = settings.get(split, [])
        for place in [given] if isinstance(given, str) else [each for each in given if isinstance(each, str)]:
            parts = tuple(part for part in Path(as_written(place)).parts if part != "..")
            for case in found.cases:
                if parts and case.image.parent.parts[-len(parts) :] == parts:
                    case.split = case.split or split


def _apply_image_sets(found: Listing, folder: Path) -> None:
    """Split the cases by the folder's lists of images, such as train.txt."""
    lists = {split: path for split, names in _IMAGE_SETS.items() if (path := named_in(folder, *names))}
    split_of: dict[str, str] = {}
    known = {folded(case.image.stem) for case in found.cases}
    for split, path in lists.items():
        for name in filter(None, map(tidy, read_text(path).splitlines())):
            stem = folded(name if folded(name) in known else Path(as_written(name)).stem)
            if split_of.setdefault(stem, split) != split and lists[split_of[stem]].stem.lower() != "trainval":
                raise MedbenchError(f"{path} and {lists[split_of[stem]]} both list {name}. Keep it in one of them.")
            split_of[stem] = split
            if stem not in known:
                found.faults.append(Fault("missing image", "case", f"{path} lists {name}, which has no image."))
    for case in found.cases if split_of else ():
        case.split = split_of.get(folded(case.image.stem))
        if case.split is None and case.fault is None:
            case.fault = Fault("in no split", "case", f"{case.image} is in none of the lists in {folder}.")
