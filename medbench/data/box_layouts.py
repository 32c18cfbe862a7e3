"""Listing a dataset whose boxes are in Pascal VOC's or COCO's files."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from medbench.data.cases import SPLITS
from medbench.data.faults import Fault
from medbench.data.listing import Box, Entry, Listing, split_named_in
from medbench.errors import MedbenchError
from medbench.io.annotations import CORNERS, read_coco, read_voc
from medbench.io.table import Table
from medbench.io.text import read_text, tidy


def read(
    path: Path, root: Path, everything: list[Path], images: list[Path], cases: Callable[[], list[Entry]]
) -> Listing | None:
    """None if the folder has no files of boxes. `path` is what the user named, and `cases` lists the images."""
    if coco := [path] if path.is_file() and path.name != "dataset.json" else coco_files(everything):
        return from_coco(root, coco, images)
    voc = [file for file in everything if file.suffix.lower() == ".xml" and path.is_dir()]
    return from_voc(root, voc, cases()) if voc else None


def coco_files(paths: list[Path]) -> list[Path]:
    texts = ((path, read_text(path)) for path in paths if path.suffix.lower() == ".json")
    return [path for path, text in texts if '"images"' in text and '"bbox"' in text]


def from_voc(root: Path, xml_files: list[Path], entries: list[Entry]) -> Listing:
    found = Listing(root.name, root, entries)
    index = _Index(root, [entry.image for entry in entries])
    by_image = {entry.image: entry for entry in entries}
    claimed: dict[Path, Path] = {}
    for path in xml_files:
        if (image := index.find(path.stem, path)) is None:
            found.faults.append(Fault("missing image", "case", f"{path} has no image."))
            continue
        entry = by_image[image]
        if claimed.setdefault(image, path) != path:
            raise MedbenchError(
                f"{claimed[image]} and {path} both describe {image}. Keep one, or add the other's image."
            )
        try:
            annotation = read_voc(path)
        except MedbenchError as error:
            entry.fault = Fault("corrupt file", "case", str(error))
            continue
        entry.boxes, entry.stated_space = [], annotation.spaces.get(path.stem)
        if sheet := annotation.objects:
            corners = _numbers(sheet, *CORNERS)
            corners[:, 2:] -= corners[:, :2]
            places = [f"{path}, object {number + 1}" for number in range(len(sheet))]
            entry.boxes = _boxes(sheet, _texts(sheet, "name"), corners, places)
    _apply_image_sets(found)
    return found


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
            by_id[number] = Entry(case, image or root / written, None, [], coco.spaces.get(number), split=split)
        if sheet := coco.objects:
            names = [coco.classes.get(number, f"category {number}") for number in _texts(sheet, "category_id")]
            geometry = _numbers(sheet, "bbox0", "bbox1", "bbox2", "bbox3")
            boxes = _boxes(sheet, names, geometry, [sheet.where(row) for row in range(len(sheet))])
            for number, box in zip(_texts(sheet, "image_id"), boxes, strict=True):
                if number in by_id:
                    by_id[number].boxes.append(box)  # type: ignore[union-attr]
                else:
                    found.faults.append(Fault("missing image", "box", f"{box.place}: there is no image {number}."))
        found.entries += by_id.values()
        found.classes = tuple(dict.fromkeys([*found.classes, *coco.classes.values()]))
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
            self.by_stem[_folded(image.stem)].append(image)

    def find(self, stem: str, source: Path, written: Path | None = None) -> Path | None:
        split = split_named_in(source.relative_to(self.root))

        namesakes = self.by_stem[_folded(stem)]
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


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _texts(sheet: Table, header: str) -> list[str]:
    return sheet.texts(header).tolist() if header in sheet.columns else [""] * len(sheet)


def _numbers(sheet: Table, *headers: str) -> np.ndarray:
    absent = np.full(len(sheet), np.nan)
    found = [sheet.find([name]) for name in headers]
    return np.column_stack([sheet.numbers_or_nan(header) if header else absent for header in found])


def _boxes(sheet: Table, names: list[str], geometry: np.ndarray, places: list[str]) -> list[Box]:
    flags = np.nan_to_num(_numbers(sheet, "iscrowd", "difficult")) > 0
    rows = zip(names, geometry.tolist(), places, flags.tolist(), strict=True)
    return [Box(name, tuple(box), place, *marks) for name, box, place, marks in rows]


def _apply_image_sets(found: Listing) -> None:
    """ImageSets/Main, where trainval.txt serves only if there is no train.txt."""
    folder = found.root / "ImageSets" / "Main"
    lists = {split: folder / f"{split}.txt" for split in SPLITS}
    if not lists["train"].is_file():
        lists["train"] = folder / "trainval.txt"
    split_of: dict[str, str] = {}
    known = {_folded(entry.image.stem) for entry in found.entries}
    for split, path in lists.items():
        for name in filter(None, map(tidy, read_text(path).splitlines())) if path.is_file() else ():
            stem = _folded(name if _folded(name) in known else Path(name).stem)
            if split_of.setdefault(stem, split) != split and lists[split_of[stem]].stem != "trainval":
                raise MedbenchError(f"{path} and {lists[split_of[stem]]} both list {name}. Keep it in one of them.")
            split_of[stem] = split
            if stem not in known:
                found.faults.append(Fault("missing image", "case", f"{path} lists {name}, which has no image."))
    for entry in found.entries if split_of else ():
        entry.split = split_of.get(_folded(entry.image.stem))
        if entry.split is None and entry.fault is None:
            entry.fault = Fault("in no split", "case", f"{entry.image} is in none of the lists in {folder}.")
