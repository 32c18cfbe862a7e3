"""Recognising a folder's layout, and pairing each image with its mask or boxes. See docs/openmedia-data.md."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from medbench.data import box_layouts, mask_files, scan_files
from medbench.data.case_tables import CASES_TABLE, HEADERS, TABLE_SUFFIXES, filled_column, possible_paths, splits_column
from medbench.data.faults import Fault
from medbench.data.listing import Entry, Listing, split_named_in
from medbench.data.sheet_files import read_sheet
from medbench.data.text import parse_json, read_text
from medbench.errors import MedbenchError, listing

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "imagestr", "imagests", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "labels", "label", "labelstr", "labelsts", "segmentations", "annotations")
_MASK_HEADERS = ("mask", "maskpath", "maskfile", "segmentation", "seg")
_SPACING_HEADERS = ("spacing", "spacingmm", "pixelsize", "pixelsizemm")
_MASK_ENDING = re.compile(r"[_.-](mask|seg|segmentation|label|gt|annotation)$")
_SUFFIXES = (*scan_files.SUFFIXES, *mask_files.SUFFIXES)


def read_listing(path: Path, *, boxes: bool) -> Listing:
    """`path` is a folder, a CSV or a COCO file. Where a folder has both, `boxes` prefers them to masks."""
    path = path.resolve()
    if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
        return _described(Listing(path.parent.name, path.parent, []), path)
    if path.is_file() and path.suffix.lower() != ".json":
        raise MedbenchError(f"The dataset {path} is not a folder, a CSV or a COCO file. Give the folder that holds it.")
    root = path if path.is_dir() else path.parents[path.parent.name.lower() == "annotations"]
    everything = list(_walk(root))
    scans = [file for file in everything if file.is_dir() or file.name.lower().endswith(_SUFFIXES)]
    masks = [file for file in scans if _is_mask(file.relative_to(root))]
    images = sorted(set(scans) - set(masks))
    voc = [file for file in everything if file.suffix.lower() == ".xml" and path.is_dir()]
    coco = [path] if path.is_file() and path.name != "dataset.json" else box_layouts.coco_files(everything)
    if (voc or coco) and (boxes or not masks):
        found = (
            box_layouts.from_coco(root, coco, images) if coco else box_layouts.from_voc(root, voc, _cases(root, images))
        )
    else:
        found = _paired(root, images, masks)
    tables = [file for file in everything if file.parent == root and file.name.lower() == CASES_TABLE]
    found = _described(found, tables[0]) if tables else found
    if not found.entries:
        raise MedbenchError(f"{root} holds no images ({listing(scan_files.SUFFIXES, 20)}). Check the path.")
    return found


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file that is not hidden. A subfolder of an image folder that holds a DICOM series counts as one."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise MedbenchError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error
    in_images = folder.parent.name.lower() in _IMAGE_FOLDERS and above and not split_named_in(folder.name)
    if in_images and any(entry.is_file() and scan_files.is_dicom(entry) for entry in entries[:3]):
        yield folder
        return
    for entry in entries:
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in above:
            yield from _walk(entry, (*above, folder.resolve()))


def _stem(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    return name[: -len(suffix)] if (suffix := next(filter(name.lower().endswith, _SUFFIXES), "")) else name


def _is_mask(relative: Path) -> bool:
    folders = {part.lower() for part in relative.parts[:-1]}
    return bool(folders & set(_MASK_FOLDERS) or _MASK_ENDING.search(_stem(relative.name).lower()))


def _case_id(relative: Path) -> str:
    """The path without the folder that gives its role, and without nnU-Net's channel number."""
    folders = [part for part in relative.parts[:-1] if part.lower() not in (*_IMAGE_FOLDERS, *_MASK_FOLDERS)]
    folders += ["test"] * any(part.lower() in ("imagests", "labelsts") for part in relative.parts)
    stem = _stem(relative.name)
    return "/".join([*folders, stem.removesuffix("_0000") if _decathlon(relative) else stem])


def _decathlon(relative: Path) -> str | None:
    return next((part[-2:].lower() for part in relative.parts if part.lower() in ("imagestr", "imagests")), None)


def _cases(root: Path, images: list[Path]) -> list[Entry]:
    extra = [path for path in images if _decathlon(path.relative_to(root)) and _stem(path.name).endswith("_0001")]
    if extra and extra[0].with_name(extra[0].name.replace("_0001", "_0000")) in images:
        raise MedbenchError(f"{extra[0]} is a case's second channel. Stack each case's channels in one 4D NIfTI file.")
    entries = [
        Entry(
            _case_id(relative), image, split="test" if _decathlon(relative) == "ts" else split_named_in(relative.parent)
        )
        for image in images
        if (relative := image.relative_to(root))
    ]
    _refuse_repeats([(entry.id.casefold(), entry.image) for entry in entries])
    return entries


def _refuse_repeats(named: list[tuple[str, Path]]) -> None:
    counts = Counter(name for name, _ in named)
    if repeated := [path for name, path in named if counts[name] > 1]:
        raise MedbenchError(f"These files stand for the same case: {listing(repeated)}. Keep one, or rename them.")


def _paired(root: Path, images: list[Path], masks: list[Path]) -> Listing:
    named = [(_MASK_ENDING.sub("", _case_id(mask.relative_to(root)).casefold()), mask) for mask in masks]
    _refuse_repeats(named)
    unclaimed, found = dict(named), Listing(root.name, root, _cases(root, images), _declared_classes(root))
    for entry in found.entries:
        entry.mask = unclaimed.pop(entry.id.casefold(), None)
    found.faults += [Fault("missing image", "case", f"{mask} has no image.") for mask in unclaimed.values()]
    withheld = [entry for entry in found.entries if _decathlon(entry.image.relative_to(root)) == "ts"]
    if masks and withheld and not any(entry.mask for entry in withheld):
        found.entries = [entry for entry in found.entries if entry not in withheld]
        found.notes.append(f"The {len(withheld)} images in imagesTs have no labels, and are not used.")
    return found


def _declared_classes(root: Path) -> tuple[str, ...]:
    """From dataset.json, whose labels map numbers to names (Decathlon) or names to numbers (nnU-Net)."""
    path = root / "dataset.json"
    content = parse_json(read_text(path), path) if path.is_file() else {}
    labels = content.get("labels", {}) if isinstance(content, dict) else None
    pairs = [(str(key), str(value)) for key, value in labels.items()] if isinstance(labels, dict) else [("", "")]
    if not all(number.isdecimal() for number, _ in pairs):
        pairs = [(number, name) for name, number in pairs]
    names = {int(number): name for number, name in pairs if number.isdecimal()}
    if len(names) != len(pairs) or sorted({0, *names}) != list(range(len({0, *names}))):
        raise MedbenchError(f'{path}: "labels" must give each class one number, counting from 0 for the background.')
    return tuple(names[number] for number in sorted(names) if number)


def _described(found: Listing, source: Path) -> Listing:
    """Add what a table says of each case. One that names masks or labels lists the cases itself."""
    table = read_sheet(source, HEADERS["path"])
    roles = {**HEADERS, "mask": _MASK_HEADERS, "spacing": _SPACING_HEADERS}
    headers = {role: table.find(spellings) for role, spellings in roles.items()}
    names = table.filled(table.require(HEADERS["path"], "image"))
    counts = Counter(entry.image.name for entry in found.entries)
    known: dict[object, Entry] = {entry.image.name: entry for entry in found.entries if counts[entry.image.name] == 1}
    known |= {key: entry for entry in found.entries for key in (entry.id, entry.image)}
    rows = [known.get(_relative(source, name)) or known.get(name) or _listed(source, name) for name in names]
    if headers["mask"] or not any(entry.mask or entry.boxes is not None for entry in found.entries):
        found = Listing(found.name, found.root, rows, _declared_classes(found.root))
    elif unlisted := {entry.id for entry in found.entries} - {entry.id for entry in rows}:
        raise MedbenchError(f"{source} has no row for {listing(sorted(unlisted))}. Give every image one.")
    _refuse_repeats([(entry.id, Path(table.where(row))) for row, entry in enumerate(rows)])
    columns = {
        "patient": filled_column(table, headers["patient"]),
        "label": filled_column(table, headers["label"]),
        "split": splits_column(table, headers["split"]),
    }
    if header := headers["spacing"]:
        columns["spacing_mm"] = spacing = table.numbers(header)
        table.refuse(spacing <= 0, header, "Give a pixel's side in mm.")
    for role, cells in columns.items():
        for entry, cell in zip(rows, () if cells is None else cells.tolist(), strict=False):
            setattr(entry, role, cell)
    if header := headers["mask"]:
        for entry, name, blank in zip(rows, table.texts(header), table.blanks(header), strict=True):
            entry.mask = None if blank else _relative(source, name)
    found.notes += table.unused(headers.values())
    return found


def _listed(source: Path, name: str) -> Entry:
    written = Path(name.replace("\\", "/"))
    split = None if written.is_absolute() else split_named_in(written.parent)
    return Entry(_stem(written.as_posix()), _relative(source, name), split=split)


def _relative(source: Path, name: str) -> Path:
    paths = possible_paths(source.parent, name)
    return next((path for path in paths if len(path.name) < 256 and path.exists()), paths[0])
