"""Listing a dataset whose boxes are in Pascal VOC's, COCO's or YOLO's files."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from medbench.data.box_checks import check_boxes, check_form
from medbench.data.cases import SPLITS
from medbench.data.classes import canonical, refuse_strays
from medbench.data.faults import Fault
from medbench.data.listing import Box, Case, Listing, split_named_in
from medbench.errors import MedbenchError
from medbench.io import yolo
from medbench.io.annotations import CORNERS, read_coco, read_voc
from medbench.io.boxes import as_xywh
from medbench.io.images import read_scan
from medbench.io.names import folded
from medbench.io.table import Table
from medbench.io.text import read_text, tidy


def read(
    path: Path, root: Path, everything: list[Path], images: list[Path], cases: Callable[[], list[Case]]
) -> Listing | None:
    """None if the folder has no files of boxes. `path` is what the user named, and `cases` lists the images."""
    if coco := [path] if path.is_file() and path.name != "dataset.json" else coco_files(everything):
        return from_coco(root, coco, images)
    if not path.is_dir():
        return None
    if voc := [file for file in everything if file.suffix.lower() == ".xml"]:
        return from_voc(root, voc, cases())
    texts, stems = yolo.label_files(everything), {folded(image.stem) for image in images}
    if yolo.begin_with_boxes(file for file in texts if folded(file.stem) in stems):
        return from_yolo(root, texts, cases())
    return None


def coco_files(paths: list[Path]) -> list[Path]:
    texts = ((path, read_text(path)) for path in paths if path.suffix.lower() == ".json")
    return [path for path, text in texts if '"images"' in text and '"bbox"' in text]


def from_voc(root: Path, xml_files: list[Path], entries: list[Case]) -> Listing:
    found = Listing(root.name, root, entries)
    for path, entry in _with_images(found, xml_files):
        try:
            annotation = read_voc(path)
        except MedbenchError as error:
            entry.fault = Fault("corrupt file", "case", str(error))
            continue
        entry.boxes, entry.stated_space = [], annotation.spaces.get(path.stem)
        if sheet := annotation.objects:
            places = [f"{path}, object {number + 1}" for number in range(len(sheet))]
            entry.boxes = _boxes(sheet, _texts(sheet, "name"), as_xywh(_numbers(sheet, *CORNERS), "xyxy"), places)
    check_boxes(entries, f"The VOC files of {root}", "xyxy")
    _apply_image_sets(found, root / "ImageSets" / "Main")
    return found


def from_yolo(root: Path, texts: list[Path], entries: list[Case]) -> Listing:
    """An image with no label file has no object, unless its whole split has none."""
    found, stems = Listing(root.name, root, entries), {folded(entry.image.stem) for entry in entries}
    labels = [path for path in texts if folded(path.stem) in stems or yolo.begin_with_boxes([path])]
    names = {folder: yolo.class_names(folder) for folder in dict.fromkeys(path.parent for path in labels)}
    found.classes = tuple(dict.fromkeys(name for each in names.values() for name in each.values()))
    described = list(_with_images(found, labels))
    _apply_yolo_splits(found)
    labelled = {entry.split for _, entry in described}
    for entry in entries:
        entry.boxes = [] if entry.split in labelled else None
    written = []
    for path, entry in described:
        try:
            if sheet := yolo.read_labels([path], str(path.parent)):
                written.append(numbers := _numbers(sheet, *yolo.CENTRED))
                pixels = as_xywh(numbers, "cxcywh") * np.tile(read_scan(entry.image).space[:2][::-1], 2)
                classes = [canonical(number) for number in sheet.texts("class_id")]
                places = [sheet.where(row) for row in range(len(sheet))]
                entry.boxes = _boxes(sheet, [names[path.parent].get(key, key) for key in classes], pixels, places)
        except MedbenchError as error:
            entry.fault = Fault("corrupt file", "case", str(error))
    if written:
        numbers = np.vstack(written)
        check_form(numbers, np.ones((len(numbers), 2)), f"The YOLO files of {root}", "cxcywh")
    used = {box.name for entry in entries for box in entry.boxes or ()}
    if found.classes and str(len(found.classes)) in used - set(found.classes) and found.classes[0] not in used:
        raise MedbenchError(f"The YOLO files of {root} count their classes from 1. Number them from 0.")
    refuse_strays(found.classes, str(root))
    return found


def _with_images(found: Listing, paths: list[Path]) -> Iterator[tuple[Path, Case]]:
    """Each file that describes one image, with that image's entry."""
    index = _Index(found.root, [entry.image for entry in found.entries])
    by_image = {entry.image: entry for entry in found.entries}
    claimed: dict[Path, Path] = {}
    for path in paths:
        if (image := index.find(path.stem, path)) is None:
            found.faults.append(Fault("missing image", "case", f"{path} has no image."))
        elif claimed.setdefault(image, path) != path:
            raise MedbenchError(
                f"{claimed[image]} and {path} both describe {image}. Keep one, or add the other's image."
            )
        else:
            yield path, by_image[image]


def from_coco(root: Path, sources: list[Path], images: list[Path]) -> Listing:
    found, index = Listing(root.name, root, []), _Index(root, images)
    for source in sources:
        coco = read_coco(source)
        if coco.images is None or coco.file_names is None:
            raise MedbenchError(f"{source} does not list its images with a file_name each. Give a whole COCO dataset.")
        # One file is the whole dataset, whatever its name.
        split = split_named_in(source.relative_to(root)) if len(sources) > 1 else None
        by_id = {}
        for number, name in zip(coco.images, coco.file_names, strict=True):
            written = Path(name.replace("\\", "/"))
            image = index.find(written.stem, source, written)
            case = (image.relative_to(root) if image else written).with_suffix("").as_posix()
            by_id[number] = Case(case, image or root / written, None, [], coco.spaces.get(number), split=split)
        if sheet := coco.objects:
            names = [coco.classes.get(number, f"category {number}") for number in _texts(sheet, "category_id")]
            geometry = _numbers(sheet, "bbox0", "bbox1", "bbox2", "bbox3")
            boxes = _boxes(sheet, names, geometry, [sheet.where(row) for row in range(len(sheet))])
            for number, box in zip(_texts(sheet, "image_id"), boxes, strict=True):
                if number in by_id:
                    by_id[number].boxes.append(box)  # type: ignore[union-attr]
                else:
                    found.faults.append(Fault("missing image", "box", f"{box.place}: there is no image {number}."))
        check_boxes(list(by_id.values()), str(source), "xywh")
        found.entries += by_id.values()
        found.classes = tuple(dict.fromkeys([*found.classes, *coco.classes.values()]))
    refuse_strays(found.classes, str(root))
    seen: set[str] = set()
    for entry in found.entries:
        if entry.id in seen:
            raise MedbenchError(f"The COCO files of {root} list {entry.image} twice. Keep one entry, or name one file.")
        seen.add(entry.id)
    return found


class _Index:
    """Finds an annotation's image by its stem, and among namesakes by the folders that their paths share."""

    def __init__(self, root: Path, images: list[Path]) -> None:
        self.root, self.folders = root, {image.parent.name for image in images}
        self.by_stem = defaultdict(list)
        for image in images:
            self.by_stem[folded(image.stem)].append(image)

    def find(self, stem: str, source: Path, written: Path | None = None) -> Path | None:
        split = split_named_in(source.relative_to(self.root))

        namesakes = self.by_stem[folded(stem)]
        folder = written.parent.name if written else ""
        # A missing image must not be replaced by a namesake from another split, or from a folder that was not named.
        candidates = [
            image
            for image in namesakes
            if (split is None or split_named_in(image.relative_to(self.root).parent) in (None, split))
            and (folder not in self.folders or image.parent.name == folder)
        ]

        def likeness(image: Path) -> tuple[bool, bool, int]:
            named = written is not None and image.parts[-len(written.parts) :] == written.parts
            same_split = split_named_in(image.relative_to(self.root).parent) == split
            return named, same_split, len({*image.parents} & {*source.parents})

        return max(candidates, key=likeness, default=None)


def _texts(sheet: Table, header: str) -> list[str]:
    return sheet.texts(header).tolist() if header in sheet.columns else [""] * len(sheet)


def _numbers(sheet: Table, *headers: str) -> np.ndarray:
    absent = np.full(len(sheet), np.nan)
    found = [sheet.find((), name) for name in headers]
    return np.column_stack([sheet.numbers_or_nan(header) if header else absent for header in found])


def _boxes(sheet: Table, names: list[str], geometry: np.ndarray, places: list[str]) -> list[Box]:
    flags = np.nan_to_num(_numbers(sheet, "iscrowd", "difficult")) > 0
    rows = zip(names, geometry.tolist(), places, flags.tolist(), strict=True)
    return [Box(name, tuple(box), place, *marks) for name, box, place, marks in rows]


def _apply_yolo_splits(found: Listing) -> None:
    """Unless folders are named for the splits: those that data.yaml gives to each, or lists such as train.txt."""
    if len({entry.split for entry in found.entries}) > 1:
        return
    for settings in map(yolo.read_settings, sorted(found.root.glob("[!.]*.y*ml"))):
        for split in SPLITS:
            given = settings.get(split, [])
            for place in [given] if isinstance(given, str) else [each for each in given if isinstance(each, str)]:
                parts = tuple(part for part in Path(place.replace("\\", "/")).parts if part != "..")
                for entry in found.entries:
                    if parts and entry.image.parent.parts[-len(parts) :] == parts:
                        entry.split = entry.split or split
    _apply_image_sets(found, found.root)


def _apply_image_sets(found: Listing, folder: Path) -> None:
    """A list of images for each split, where trainval.txt serves only if there is no train.txt."""
    lists = {split: folder / f"{split}.txt" for split in SPLITS}
    for split, other in (("train", "trainval.txt"), ("val", "valid.txt")):
        if not lists[split].is_file():
            lists[split] = folder / other
    split_of: dict[str, str] = {}
    known = {folded(entry.image.stem) for entry in found.entries}
    for split, path in lists.items():
        for name in filter(None, map(tidy, read_text(path).splitlines())) if path.is_file() else ():
            stem = folded(name if folded(name) in known else Path(name.replace("\\", "/")).stem)
            if split_of.setdefault(stem, split) != split and lists[split_of[stem]].stem != "trainval":
                raise MedbenchError(f"{path} and {lists[split_of[stem]]} both list {name}. Keep it in one of them.")
            split_of[stem] = split
            if stem not in known:
                found.faults.append(Fault("missing image", "case", f"{path} lists {name}, which has no image."))
    for entry in found.entries if split_of else ():
        entry.split = split_of.get(folded(entry.image.stem))
        if entry.split is None and entry.fault is None:
            entry.fault = Fault("in no split", "case", f"{entry.image} is in none of the lists in {folder}.")
