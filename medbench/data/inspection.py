"""Opening one listed case, and finding what is wrong with its files."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from medbench import files
from medbench.arrays import bounding_box
from medbench.data import geometry
from medbench.data.cases import IGNORED, packed
from medbench.data.faults import Fault, Unusable
from medbench.data.listing import Box, Case, Listing
from medbench.data.mask_files import class_indices, mask_values
from medbench.errors import MedbenchError, Unavailable
from medbench.io.alignment import on_grid_of
from medbench.io.images import files_of, read_image
from medbench.io.mask_values import Coding
from medbench.targets import target_of

_SLACK_PIXELS = 1  # VOC counts from 1, so a box may end one pixel past the edge


@dataclass(frozen=True)
class Inspected:
    """`mask` gives the file's values, and `values` those above 0 in it."""

    entry: Case
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...] | None
    checksum: str
    mask: Callable[[], np.ndarray] | None = None
    values: tuple[int, ...] = ()
    boxes: list[Box] | None = None


def inspect(entry: Case, found: Listing, task: str, faults: list[Fault], coding: Coding | None = None) -> Inspected:
    """Raises `Unusable` for an unusable case, and adds its faulty boxes to `faults`. `coding` is that of all masks."""
    if entry.fault:
        raise Unusable(entry.fault.kind, entry.fault.message)
    for role, path in (*(("image", file) for file in (entry.image, *entry.channels)), ("mask", entry.mask)):
        if path is not None and (len(path.name) > 255 or not path.exists()):
            raise Unusable(f"missing {role}", f"{path} does not exist.")
    kind = "corrupt file"
    try:
        scan = read_image(entry.image, *entry.channels)
        entry.patient, entry.digest = entry.patient or scan.patient, scan.digest
        mask = entry.mask and mask_values(entry.mask, coding)
        sources = [file for path in (entry.image, *entry.channels, entry.mask) if path for file in files_of(path)]
        checksum = files.fingerprint([files.checksum(path) for path in sources])
        kind = "wrong dimensions"
        if len(scan.space) != (dims := target_of(task).dims):
            raise MedbenchError(f"{entry.image} is {len(scan.space)}D, and {task} takes {dims}D images.")
        kind = "shapes differ"
        if entry.stated_space not in (None, scan.space):
            stated = "×".join(f"{side:g}" for side in entry.stated_space or ())
            raise MedbenchError(f"{entry.image} is {scan.space[0]}×{scan.space[1]}, and its annotation says {stated}.")
        pixels = on_grid_of(scan, mask) if mask else None
        kind = "unknown class"
        indices = (
            None
            if pixels is None
            else _indices(str(entry.mask), pixels, found, fill=target_of(task).regions != "ellipses")
        )
    except Unavailable:
        raise
    except MedbenchError as error:
        raise Unusable(kind, str(error)) from error
    # One figure cannot describe a volume whose slices are thick.
    spacing = (entry.spacing_mm,) * 2 if entry.spacing_mm and dims == 2 else scan.spacing_mm
    case = Inspected(entry, scan.pixels.shape, spacing, checksum)
    if indices is not None:
        values = np.flatnonzero(np.bincount(indices[bounding_box(indices)].ravel("K"), minlength=1)[:IGNORED])
        case = replace(case, mask=packed(indices), values=tuple(values[values > 0].tolist()))
    if entry.boxes is not None:
        case = replace(case, boxes=[kept for box in entry.boxes if (kept := _within(box, scan.space, faults))])
    return case


def _indices(name: str, pixels: np.ndarray, found: Listing, *, fill: bool) -> np.ndarray:
    indices = class_indices(name, pixels, found.ignore)
    if indices.max() >= IGNORED:
        raise MedbenchError(f"{name} holds the value {indices.max()}, and classes end at {IGNORED - 1}.")
    indices = indices.astype(np.uint8)
    if found.outlines:
        # By its ellipse, because an outline that the image's edge cuts does not enclose anything.
        ellipse = geometry.fit_outline(geometry.pixel_centres(indices))
        if ellipse is None:
            raise MedbenchError(f"{name} is not the outline of an ellipse.")
        indices = indices | geometry.fill_ellipse(ellipse, indices.shape) if fill else indices
    if found.ignore is not None:
        indices[pixels == found.ignore] = IGNORED
    return indices


def _within(box: Box, space: tuple[int, ...], faults: list[Fault]) -> Box | None:
    corner, size, edge = np.array(box.geometry[:2]), np.array(box.geometry[2:]), np.array(space[::-1])
    low, high = np.maximum(corner, 0), np.minimum(corner + size, edge)
    where = "{}: the box at x={:g}, y={:g} is {:g}×{:g}".format(box.place, *box.geometry)
    outside = f"{where}, in an image {edge[0]} wide and {edge[1]} high"
    if not np.isfinite(box.geometry).all():
        faults.append(Fault("corrupt file", "box", f"{box.place}: the box is not four numbers."))
    elif (size <= 0).any():
        faults.append(Fault("box of zero size" if (size >= 0).all() else "box of negative size", "box", f"{where}."))
    elif (high <= low).any():
        faults.append(Fault("box outside its image", "box", f"{outside}."))
    else:
        if max(*(low - corner), *(corner + size - high)) > _SLACK_PIXELS:
            faults.append(Fault("box outside its image", "clipped", f"{outside}, so it was clipped."))
        return replace(box, geometry=(*low.tolist(), *(high - low).tolist()))
    return None
