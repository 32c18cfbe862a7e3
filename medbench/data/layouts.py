"""Recognising a folder's layout, and pairing each image with its mask or boxes. See docs/openmedia-data.md."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from medbench.data import box_layouts
from medbench.data.faults import Fault
from medbench.data.listing import Entry, Listing, split_named_in
from medbench.errors import MedbenchError, listing
from medbench.io.images import SUFFIXES as IMAGE_SUFFIXES
from medbench.io.images import is_dicom
from medbench.io.masks import SUFFIXES as MASK_SUFFIXES
from medbench.io.text import parse_json, read_text

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "imagestr", "imagests", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "labels", "label", "labelstr", "labelsts", "segmentations", "annotations")
_MASK_ENDING = re.compile(r"[_.-](mask|seg|segmentation|label|gt|annotation)$")
_SUFFIXES = (*IMAGE_SUFFIXES, *MASK_SUFFIXES)


def read_layout(path: Path, *, boxes: bool) -> Listing:
    """`path` is a folder or a COCO file. Where a folder has both, `boxes` prefers them to masks."""
    root = path if path.is_dir() else path.parents[path.parent.name.lower() == "annotations"]
    everything = list(_walk(root))
    scans = [file for file in everything if file.is_dir() or file.name.lower().endswith(_SUFFIXES)]
    masks = [file for file in scans if _is_mask(file.relative_to(root))]
    images = sorted(set(scans) - set(masks))
    boxed = boxes or not masks
    found = box_layouts.read(path, root, everything, images, lambda: _cases(root, images)) if boxed else None
    return found or _paired(root, images, masks)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file that is not hidden. A subfolder of an image folder that holds a DICOM series counts as one."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise MedbenchError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error
    in_images = folder.parent.name.lower() in _IMAGE_FOLDERS and above and not split_named_in(folder.name)
    if in_images and any(entry.is_file() and is_dicom(entry) for entry in entries[:3]):
        yield folder
        return
    for entry in entries:
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in above:
            yield from _walk(entry, (*above, folder.resolve()))


def stem_of(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    return name[: -len(suffix)] if (suffix := next(filter(name.lower().endswith, _SUFFIXES), "")) else name


def _is_mask(relative: Path) -> bool:
    folders = {part.lower() for part in relative.parts[:-1]}
    return bool(folders & set(_MASK_FOLDERS) or _MASK_ENDING.search(stem_of(relative.name).lower()))


def _case_id(relative: Path) -> str:
    """The path without the folder that gives its role, and without nnU-Net's channel number."""
    folders = [part for part in relative.parts[:-1] if part.lower() not in (*_IMAGE_FOLDERS, *_MASK_FOLDERS)]
    folders += ["test"] * any(part.lower() in ("imagests", "labelsts") for part in relative.parts)
    stem = stem_of(relative.name)
    return "/".join([*folders, stem.removesuffix("_0000") if _decathlon(relative) else stem])


def _decathlon(relative: Path) -> str | None:
    return next((part[-2:].lower() for part in relative.parts if part.lower() in ("imagestr", "imagests")), None)


def _cases(root: Path, images: list[Path]) -> list[Entry]:
    extra = [path for path in images if _decathlon(path.relative_to(root)) and stem_of(path.name).endswith("_0001")]
    if extra and extra[0].with_name(extra[0].name.replace("_0001", "_0000")) in images:
        raise MedbenchError(f"{extra[0]} is a case's second channel. Stack each case's channels in one 4D NIfTI file.")
    entries = [
        Entry(
            _case_id(relative), image, split="test" if _decathlon(relative) == "ts" else split_named_in(relative.parent)
        )
        for image in images
        if (relative := image.relative_to(root))
    ]
    refuse_repeats([(entry.id.casefold(), entry.image) for entry in entries])
    return entries


def refuse_repeats(named: list[tuple[str, Path]]) -> None:
    counts = Counter(name for name, _ in named)
    if repeated := [path for name, path in named if counts[name] > 1]:
        raise MedbenchError(f"These files stand for the same case: {listing(repeated)}. Keep one, or rename them.")


def _paired(root: Path, images: list[Path], masks: list[Path]) -> Listing:
    named = [(_MASK_ENDING.sub("", _case_id(mask.relative_to(root)).casefold()), mask) for mask in masks]
    refuse_repeats(named)
    unclaimed, found = dict(named), Listing(root.name, root, _cases(root, images), declared_classes(root))
    for entry in found.entries:
        entry.mask = unclaimed.pop(entry.id.casefold(), None)
    found.faults += [Fault("missing image", "case", f"{mask} has no image.") for mask in unclaimed.values()]
    withheld = [entry for entry in found.entries if _decathlon(entry.image.relative_to(root)) == "ts"]
    if masks and withheld and not any(entry.mask for entry in withheld):
        found.entries = [entry for entry in found.entries if entry not in withheld]
        found.notes.append(f"The {len(withheld)} images in imagesTs have no labels, and are not used.")
    return found


def declared_classes(root: Path) -> tuple[str, ...]:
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
