"""Which files of a dataset's folder are masks, and whose."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from medbench.errors import MedbenchError
from medbench.io.masks import read_mask, restored
from medbench.io.names import pair_names, stem_of

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "imagestr", "imagests", "jpegimages")
MASK_FOLDERS = ("masks", "mask", "labels", "label", "labelstr", "labelsts", "segmentations", "annotations")
MASK_ENDING = re.compile(r"[_.-](mask|seg|segmentation|label|gt|annotation)$")
_MOST_MASK_VALUES, _FILES_TRIED = 32, 5


def role_of(folder: str) -> str:
    """Return a folder's name without the split that it may start with, as train_masks does."""
    return re.sub(r"^(train|val|test)(ing|id|idation)?[_ -]", "", folder.lower())


def is_mask(relative: Path) -> bool:
    folders = set(map(role_of, relative.parts[:-1]))
    return bool(folders & set(MASK_FOLDERS) or MASK_ENDING.search(stem_of(relative.name).lower()))


def masks_among(root: Path, scans: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the masks, and the files such as a_mask_1.png that add to another mask."""
    masks = [file for file in scans if is_mask(file.relative_to(root))]
    named = {(mask.parent, stem_of(mask.name)) for mask in masks if MASK_ENDING.search(stem_of(mask.name).lower())}
    further = {file for file in scans if (file.parent, re.sub(r"_\d+$", "", stem_of(file.name))) in named}
    return masks or _masks_by_content(root, list(filter(Path.is_file, scans))), sorted(further - set(masks))


def _masks_by_content(root: Path, scans: list[Path]) -> list[Path]:
    """Return files that share a first or last word, hold only a few values, and are named after images beside them."""
    groups = defaultdict(list)
    for path in scans:
        words = re.split(r"[\s_.-]+", stem_of(path.name).casefold())
        for key in ((words[0], ""), ("", words[-1])):
            groups[key].append(path)
    for group in groups.values():
        if len(group) < max(len(scans) / 4, 2):
            continue
        folders = {mask.parent for mask in group}
        rest = sorted({path for path in scans if path.parent in folders} - set(group))
        names = ([stem_of(path.relative_to(root).as_posix()) for path in side] for side in (rest, group))
        pairs = [(rest[at], group[other]) for at, other in partners_of(*names).items()] if rest else []
        tried = (is_flat(mask) and not is_flat(image) for image, mask in pairs[:_FILES_TRIED])
        if 2 * len(pairs) > len(group) and 2 * sum(tried) > min(len(pairs), _FILES_TRIED):
            return group
    return []


def is_flat(path: Path) -> bool:
    try:
        mask = restored(read_mask(path))
    except MedbenchError:
        return False
    return len(np.unique(mask.pixels)) <= _MOST_MASK_VALUES


def partners_of(images: list[str], masks: list[str]) -> dict[int, int]:
    """Pair over the whole set, and then within each folder, as DRIVE's 21_training and 01_test need."""
    found = pair_names(images, masks).partners
    folders: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, (names, taken) in enumerate(((images, set(found)), (masks, set(found.values())))):
        for at in sorted(set(range(len(names))) - taken):
            folders[names[at].rpartition("/")[0]][side].append(at)
    # What is left of a folder that was partly paired is strays, whose names fit only by chance.
    for folder in folders.keys() - {images[at].rpartition("/")[0] for at in found}:
        ours, theirs = folders[folder]
        last = [images[at].rpartition("/")[2] for at in ours], [masks[at].rpartition("/")[2] for at in theirs]
        found |= {ours[at]: theirs[other] for at, other in pair_names(*last).partners.items()}
    return found
