"""Recognising a folder's layout, and pairing each image with its mask or boxes. See docs/data.md."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from medbench.data import box_layouts
from medbench.data.faults import Fault
from medbench.data.listing import Case, Listing, split_named_in
from medbench.data.mask_names import (
    IMAGE_FOLDERS,
    MASK_ENDING,
    MASK_FOLDERS,
    is_flat,
    masks_among,
    partners_of,
    role_of,
)
from medbench.errors import MedbenchError, listing
from medbench.io.dicom import dataset_in, parsing
from medbench.io.folders import files_in, named_in, walk
from medbench.io.images import MOST_CHANNELS, is_dicom
from medbench.io.images import SUFFIXES as IMAGE_SUFFIXES
from medbench.io.names import SUFFIXES, stem_of
from medbench.io.text import parse_json, read_text

_CHANNEL = re.compile(r"(.+)_(\d{4})")


def read_layout(path: Path, *, boxes: bool) -> Listing:
    """List a folder or a COCO file with its masks or boxes. Where a folder has both, `boxes` prefers the boxes."""
    # A COCO file may lie in annotations/ or annotations/json/, beside the images' folder.
    above = [folder.parent for folder in path.parents[:2] if folder.name.lower() == "annotations"]
    root = path if path.is_dir() else next(iter(above), path.parent)
    everything = sorted(_files_below(root))
    scans = [file for file in everything if file.is_dir() or file.name.lower().endswith(SUFFIXES)]
    masks, further = masks_among(root, scans)
    if further:
        raise MedbenchError(f"{listing(further)} are further masks of images that have one. Join each image's masks.")
    images = sorted(set(scans) - set(masks))
    boxed = boxes or not masks
    found = box_layouts.read(path, root, everything, images, lambda: _distinct(_cases(root, images))) if boxed else None
    return found or (_paired(root, images, masks) if masks else _plain(root, images))


def read_images(root: Path) -> Listing:
    """List the folder's images, without their masks. A folder that is called mask may also be a class."""
    scans = [file for file in sorted(_files_below(root)) if file.is_dir() or file.name.lower().endswith(IMAGE_SUFFIXES)]
    masks, further = masks_among(root, scans)
    by_folder = defaultdict(list)
    for mask in masks:
        by_folder[mask.parent].append(mask)
    for folder, members in by_folder.items():
        if folder != root and role_of(folder.name) in MASK_FOLDERS:
            beside_images = any(role_of(other.name) in IMAGE_FOLDERS for other in files_in(folder.parent))
            if not beside_images and not any(map(is_flat, members[:3])):
                members.clear()
    return _plain(root, sorted(set(scans).difference(further, *by_folder.values())))


def _files_below(root: Path) -> Iterator[Path]:
    """Yield every file. A subfolder of an image folder that holds a DICOM series counts as one file."""
    for folder, inner, files in walk(root):
        in_images = folder != root and folder.parent.name.lower() in IMAGE_FOLDERS and not split_named_in(folder.name)
        if in_images and _is_series([file for file in files_in(folder)[:3] if file.is_file() and is_dicom(file)]):
            inner.clear()
            yield folder
        else:
            yield from map(Path, files)


def _is_series(files: list[Path]) -> bool:
    """Tell whether DICOM files are one series. Several series are images of their own, as in a folder per class."""
    series = set()
    for file in files:
        with suppress(MedbenchError), parsing(file):
            series.add(str(dataset_in(file, pixels=False).get("SeriesInstanceUID")))
    return bool(files) and len(series) < 2


def _case_id(relative: Path) -> str:
    """Return the path without the folder that gives its role."""
    roles = (*IMAGE_FOLDERS, *MASK_FOLDERS)
    folders = [
        part[: -len(role)].rstrip("_- ") if (role := role_of(part)) in roles else part for part in relative.parts[:-1]
    ]
    folders = list(filter(None, folders))
    folders += ["test"] if any(part.lower() in ("imagests", "labelsts") for part in relative.parts) else []
    return "/".join([*folders, stem_of(relative.name)])


def _decathlon(relative: Path) -> str | None:
    return next((part[-2:].lower() for part in relative.parts if part.lower() in ("imagestr", "imagests")), None)


def _cases(root: Path, images: list[Path], mask_ids: Sequence[str] = ()) -> list[Case]:
    cases = [
        Case(
            _case_id(relative), image, split="test" if _decathlon(relative) == "ts" else split_named_in(relative.parent)
        )
        for image in images
        if (relative := image.relative_to(root))
    ]
    return _stacked(cases) if _numbers_channels(root, cases, set(mask_ids)) else cases


def _numbers_channels(root: Path, entries: list[Case], mask_ids: set[str]) -> bool:
    """Tell whether the four digits that end the names are nnU-Net's channel, and not the number of a case."""
    matches = [_CHANNEL.fullmatch(case.id.casefold()) for case in entries]
    numbered = [match for match in matches if match]
    if 2 * len(numbered) <= len(matches) or any(match[0] in mask_ids for match in numbered):
        return False
    channels = {int(match[2]) for match in numbered}
    if min(channels) > 0 or max(channels) >= MOST_CHANNELS:
        return False
    if not mask_ids:
        return bool(_decathlon(entries[0].image.relative_to(root)))
    masks, (files, cases) = sorted(mask_ids), (sorted({match[part] for match in numbered}) for part in (0, 1))
    return len(partners_of(cases, masks)) >= max(len(partners_of(files, masks)), 1)


def _stacked(files: list[Case]) -> list[Case]:
    _distinct(files)
    cases: dict[str, dict[str, Case]] = defaultdict(dict)
    entries = [file for file in files if not _CHANNEL.fullmatch(file.id)]
    for file in (file for file in files if _CHANNEL.fullmatch(file.id)):
        case, _, channel = file.id.rpartition("_")
        cases[case][channel] = file
    counts = Counter(channel for found in cases.values() for channel in found)
    usual = sorted(channel for channel, count in counts.items() if 2 * count >= len(cases))
    for case, found in cases.items():
        first, *further = (found[channel] for channel in sorted(found))
        entries.append(replace(first, id=case, channels=tuple(file.image for file in further)))
        if sorted(found) != usual:
            message = f"{first.image} has the channels {listing(sorted(found))}, and most cases {listing(usual)}."
            entries[-1].fault = Fault("missing image", "case", message)
    return entries


def _distinct(cases: list[Case]) -> list[Case]:
    _refuse_repeats([(case.id.casefold(), case.image) for case in cases])
    return cases


def _plain(root: Path, images: list[Path]) -> Listing:
    """List images with no masks. Those that would share an id, as a.png and a.jpg would, keep their whole paths."""
    cases = _cases(root, images)
    counts = Counter(case.id.casefold() for case in cases)
    for case in cases:
        if counts[case.id.casefold()] > 1:
            case.id = case.image.relative_to(root).as_posix()
    return Listing(root.name, root, cases)


def _refuse_repeats(named: list[tuple[str, Path]]) -> None:
    counts = Counter(name for name, _ in named)
    if repeated := [path for name, path in named if counts[name] > 1]:
        raise MedbenchError(f"These files stand for the same case: {listing(repeated)}. Keep one, or rename them.")


def _paired(root: Path, images: list[Path], masks: list[Path]) -> Listing:
    ids = [_case_id(mask.relative_to(root)).casefold() for mask in masks]
    # A set may mix the words that can only mean a mask.
    plain = [MASK_ENDING.sub("", name) for name in ids]
    _refuse_repeats(list(zip(plain, masks, strict=True)))
    found = Listing(root.name, root, _distinct(_cases(root, images, plain)), declared_classes(root))
    names = [case.id.casefold() for case in found.cases]
    partners = max((partners_of(names, each) for each in (plain, ids)), key=len)
    for at, other in partners.items():
        found.cases[at].mask = masks[other]
    unclaimed = sorted(set(masks) - {case.mask for case in found.cases})
    found.faults += [
        Fault("missing image", "case", f"{mask} has no image.", split_named_in(mask.relative_to(root).parent))
        for mask in unclaimed
    ]
    withheld = [case for case in found.cases if _decathlon(case.image.relative_to(root)) == "ts"]
    if withheld and not any(case.mask for case in withheld):
        found.cases = [case for case in found.cases if case not in withheld]
        found.notes.append(f"The {len(withheld)} images in imagesTs have no labels, and are not used.")
    return found


def declared_classes(root: Path) -> tuple[str, ...]:
    """Read the classes in dataset.json, which maps numbers to names (Decathlon) or names to numbers (nnU-Net)."""
    path = named_in(root, "dataset.json")
    content = parse_json(read_text(path), path) if path else {}
    labels = content.get("labels", {}) if isinstance(content, dict) else None
    items = labels.items() if isinstance(labels, dict) else [("", "")]
    pairs = [(str(key), f"{value:g}" if isinstance(value, float) else str(value)) for key, value in items]
    if not all(number.isdecimal() for number, _ in pairs):
        pairs = [(number, name) for name, number in pairs]
    names = {int(number): name for number, name in pairs if number.isdecimal()}
    if len(names) != len(pairs) or sorted({0, *names}) != list(range(len({0, *names}))):
        raise MedbenchError(f'{path}: "labels" must give each class one number, counting from 0 for the background.')
    return tuple(names[number] for number in sorted(names) if number)
