"""LNDb: MetaImage scans, a table of each reader's findings, and a mask per reader."""

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from medbench.benchmarks.benchmd.datasets.volumes import read_volume, shrunk, spans, voxels, window_flags, windows
from medbench.data.examples import Examples, Form
from medbench.data.faults import Unusable, lost
from medbench.data.listing import Case, Listing
from medbench.data.unpacked import PublishedTable, by_name, files_below
from medbench.io.volumes import files_of_volume

FINDINGS = PublishedTable("trainNodules.csv", ("LNDbID", "RadID", "FindingID", "x", "y", "z", "Nodule", "Volume"))
_SCANS = PublishedTable("trainCTs.csv", ("LNDbID",))
_READERS = (1, 2, 3)
_SMALL_MM = 3.0
_SMALL_REACH = 2  # slices on either side of the centre
_FEWEST_SLICES = 2


class Finding(NamedTuple):
    """`number` is its value in that reader's mask."""

    reader: int
    number: int
    centre_mm: tuple[float, ...]
    volume_mm3: float


Nodule = list[Finding]


def list_scans(folder: Path, task: str) -> Listing:
    table = FINDINGS.read(folder)
    values = np.column_stack([table.numbers_or_nan(name) for name in FINDINGS.columns])
    table.refuse(~np.isfinite(values[:, 0]), "LNDbID", "Give the scan's number.")
    found = by_name(files_below(folder, (".mhd",)), lambda path: path.stem if files_of_volume(path)[1:] else None)
    findings: dict[str, list[Finding]] = {name: [] for name in _scans_read(folder, found)}
    unsound, reported = {}, set()
    for row, (scan, reader, number, *centre_mm, is_nodule, volume_mm3) in enumerate(values.tolist()):
        name = f"lndb-{int(scan):04}"
        findings.setdefault(name, [])
        reported.add(name)
        if is_nodule == 1 and np.isfinite(values[row]).all() and volume_mm3 >= 0:
            findings[name].append(Finding(int(reader), int(number), tuple(centre_mm), volume_mm3))
        elif is_nodule != 0:
            unsound[name] = f"{table.where(row)} has a blank or unknown value"
    listing = Listing(complete=len(findings) - len(unsound))
    for name, (path, *_) in sorted(found.items()):
        if "_rad" in name:
            continue
        nodules = merged(findings.get(name, []))
        needed = {each.reader: f"{name}_rad{each.reader}" for nodule in nodules if _is_large(nodule) for each in nodule}
        if name not in reported:  # its masks must then be empty
            needed = {reader: mask for reader in _READERS if (mask := f"{name}_rad{reader}") in found}
        if name in unsound:
            listing.faults.append(lost("no label", f"{path} has no label: {unsound[name]}."))
        elif name not in findings:
            # Without the list of scans, this may be one of the set's negatives.
            kind = "no label" if _SCANS.is_in(folder) else "missing annotation"
            reason = f"{table.source} has no row for it, and no {_SCANS.name} says that it was read"
            listing.faults.append(lost(kind, f"{path} has no label: {reason}."))
        elif absent := [reader for reader, mask in needed.items() if mask not in found]:
            message = f"{path} has a large nodule, but its mask {path.stem}_rad{absent[0]}.mhd is missing."
            listing.faults.append(lost("no mask", message))
        else:
            masks = {reader: found[mask][0] for reader, mask in needed.items()}
            files = tuple(file for volume in (path, *masks.values()) for file in files_of_volume(volume))
            read = partial(_read_scan, path, masks, nodules)
            listing.cases.append(Case.of(path.stem, files, read=read, detail=nodules, patient=path.stem))
    return listing


def _scans_read(folder: Path, found: Iterable[str]) -> list[str]:
    """The scans that radiologists read. One in which they found nothing has masks, but no row of findings."""
    if not _SCANS.is_in(folder):
        return [name.partition("_rad")[0] for name in found if "_rad" in name]
    return [f"lndb-{int(scan):04}" for scan in _SCANS.read(folder).numbers("LNDbID")]


def merged(findings: list[Finding]) -> list[Nodule]:
    """Different readers' findings are one nodule if they lie within either's radius, or 3 mm."""
    nodules: list[Nodule] = []
    for finding in findings:
        for nodule in nodules:
            reach_mm = max(_SMALL_MM, *(_diameter_mm(each.volume_mm3) / 2 for each in (finding, *nodule)))
            near = math.dist(finding.centre_mm, _centre_mm(nodule)) < reach_mm
            if near and all(each.reader != finding.reader for each in nodule):
                nodule.append(finding)
                break
        else:
            nodules.append([finding])
    return nodules


def _diameter_mm(volume_mm3: float) -> float:
    return 2 * math.cbrt(3 * volume_mm3 / (4 * math.pi))


def _centre_mm(nodule: Nodule) -> list[float]:
    return np.mean([each.centre_mm for each in nodule], axis=0).tolist()


def _is_large(nodule: Nodule) -> bool:
    # Rounded, since the table can only approximate the volume of a 3 mm sphere.
    return round(_diameter_mm(fmean(each.volume_mm3 for each in nodule)), 3) > _SMALL_MM


def _read_scan(path: Path, masks: dict[int, Path], nodules: list[Nodule], form: Form) -> Examples:
    image = read_volume(path)
    hounsfield, size = shrunk(image, path, form), image.GetSize()
    centres = [image.TransformPhysicalPointToIndex(_centre_mm(nodule))[2] for nodule in nodules]
    del image
    outlined = {reader: _slices_by_number(mask, size) for reader, mask in masks.items()}
    if not nodules and any(outlined.values()):
        raise Unusable("no label", f"{path} has a nodule in its masks, but none in {FINDINGS.name}.")
    marked = np.zeros((len(hounsfield), 2), bool)
    for nodule, centre in zip(nodules, centres, strict=True):
        if not 0 <= centre < len(marked):
            raise Unusable("no label", f"{path} does not reach its nodule at {_centre_mm(nodule)} mm.")
        if not _is_large(nodule):
            marked[max(centre - _SMALL_REACH, 0) : centre + _SMALL_REACH + 1, 0] = True
        elif slices := [at for each in nodule for at in outlined[each.reader].get(each.number, [])]:
            marked[min(slices) : max(slices) + 1, 1] = True
        else:
            raise Unusable("no mask", f"{masks[nodule[0].reader]} does not outline finding {nodule[0].number}.")
    cuts = spans(len(marked), form, stride=form.space[2] // 2)
    return Examples(windows(hounsfield, cuts, form), window_flags(marked, cuts, _FEWEST_SLICES))


def _slices_by_number(path: Path, size: tuple[int, ...]) -> dict[int, list[int]]:
    mask = read_volume(path)
    if mask.GetSize() != size:
        raise Unusable("no mask", f"{path} is shaped {mask.GetSize()}, and its scan {size}.")
    slices: dict[int, list[int]] = {}
    for at, plane in enumerate(voxels(mask)):
        for number in np.unique(plane[plane > 0]).tolist():
            slices.setdefault(number, []).append(at)
    return slices
