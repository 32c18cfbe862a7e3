"""A user's NIfTI images with landmarks, and the distances and angles between those."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from medbench import files
from medbench.benchmarks.medvision import slices
from medbench.benchmarks.medvision.building import Probe, key_for
from medbench.benchmarks.medvision.questions import Numbers
from medbench.data import calipers
from medbench.data.cases import SPLITS, Dataset, Scans, Split, lazy
from medbench.data.choices import Choices
from medbench.data.faults import Fault
from medbench.data.identifying import identify
from medbench.data.leaks import guarded
from medbench.data.listing import Case, Listing
from medbench.data.splitting import split_listing
from medbench.errors import MedbenchError, listing
from medbench.io.images import read_scan
from medbench.io.names import stem_of
from medbench.io.text import parse_json, read_text, tidy
from medbench.medvision.scorer.diagonals import in_plane_of

FILE_NAME = "landmarks.json"
_DISC_SHARE, _SMALLEST_DISC_PIXELS = 0.03, 2.5  # the radius of the mark that the specialist learns to find
_MOST_LANDMARKS = 250
Line = tuple[str, str]


class _Image(msgspec.Struct, forbid_unknown_fields=True):
    points: dict[str, Annotated[list[float], msgspec.Meta(min_length=2, max_length=3)]]
    patient: str | int | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    images: Annotated[dict[str, _Image], msgspec.Meta(min_length=1)]
    distances: dict[str, Line] = {}
    angles: dict[str, tuple[Line, Line]] = {}


class _Marked(NamedTuple):
    """`points` are in the upright volume."""

    path: Path
    layout: slices.Layout
    points: dict[str, np.ndarray]
    patient: str | None

    @property
    def axes(self) -> list[int]:
        return [axis for axis, side in enumerate(self.layout.shape) if side > 1]

    @property
    def space(self) -> tuple[int, ...]:
        return tuple(self.layout.shape[axis] for axis in self.axes)


def read_landmarks(folder: Path, slice_dim: int, choices: Choices) -> tuple[Dataset, Callable[[str], list[Probe]]]:
    """Return the cases with a disc at each landmark as their masks, and a function that gives a case's probes."""
    path = folder / FILE_NAME
    try:
        content = msgspec.convert(parse_json(read_text(path), path), _File, strict=False)
    except msgspec.ValidationError as error:
        raise MedbenchError(f"{path} does not list landmarks ({error}). docs/medvision.md shows how.") from error
    wanted = {("distance", name): list(line) for name, line in content.distances.items()}
    wanted |= {("angle", name): [*first, *second] for name, (first, second) in content.angles.items()}
    names = tuple(sorted({name for used in wanted.values() for name in used}))
    placed = {name for image in content.images.values() for name in image.points}
    if not 0 < len(names) <= _MOST_LANDMARKS or set(names) - placed:
        problem = (
            f"no image has {listing(sorted(set(names) - placed))}" if set(names) - placed else f"it uses {len(names)}"
        )
        raise MedbenchError(f"{path} must use 1 to {_MOST_LANDMARKS} of its images' landmarks: {problem}.")
    cases = {name: _marked(path, name, image) for name, image in sorted(content.images.items())}
    if {len(case.axes) for case in cases.values()} not in ({2}, {3}):
        raise MedbenchError(f"{path} must list either single slices or volumes, and not both.")

    faults: list[Fault] = []
    probes = {name: _probes(case, wanted, names, slice_dim, faults) for name, case in cases.items()}
    identity = files.fingerprint(sorted(files.checksum(case.path) for case in cases.values()))
    entries = [
        Case(stem_of(name), case.path, label="landmarks", patient=case.patient, name=name)
        for name, case in cases.items()
    ]
    found = Listing(folder.resolve().name, folder, entries)
    identify(entries, choices)
    split_listing(found, choices)
    assigned, digests = {each.title: each.split for each in entries}, {each.title: each.digest for each in entries}
    splits = {
        split: _split({name: case for name, case in cases.items() if assigned[name] == split}, names, digests)
        for split in SPLITS
        if split in assigned.values()
    }
    task = "segmentation2d" if len(next(iter(cases.values())).axes) == 2 else "segmentation3d"
    checksum = files.fingerprint(
        [files.checksum(case.path) for case in cases.values()], msgspec.to_builtins(content), assigned
    )
    dataset = Dataset(
        found.name,
        task,
        names,
        splits,
        checksum,
        notes=tuple(found.notes),
        faults=tuple(faults),
        files_checksum=identity,
        **found.details,
    )
    return guarded(dataset, choices), probes.__getitem__


def _marked(source: Path, name: str, image: _Image) -> _Marked:
    path = (source.parent / name.replace("\\", "/")).absolute()
    layout, points = slices.layout_of(path, trust_default=True), {}
    for landmark, indices in image.points.items():
        if len(indices) == 2 and 1 in layout.shape:
            indices.insert(2 - layout.shape[::-1].index(1), 0)
        if len(indices) != 3 or not all(
            -0.5 <= at <= side - 0.5 for at, side in zip(indices, layout.stored_shape, strict=True)
        ):
            raise MedbenchError(
                f"{source}: {landmark} lies outside {name}, which is {layout.stored_shape}. Give voxel indices."
            )
        points[landmark] = layout.upright(np.array(indices))
    return _Marked(path, layout, points, None if image.patient is None else tidy(str(image.patient)))


def _probes(
    case: _Marked, wanted: dict[tuple[str, str], list[str]], names: tuple[str, ...], preferred: int, faults: list[Fault]
) -> list[Probe]:
    probes = []
    for (kind, name), used in wanted.items():
        if missing := [each for each in used if each not in case.points]:
            faults.append(Fault("missing landmark", "case", f"{case.path} has no {listing(missing)}, so no {name}."))
            continue
        points = np.array([case.points[each] for each in used])
        shared = [axis for axis in range(3) if np.ptp(np.rint(points[:, axis])) == 0]
        if not (planes := [axis for axis in shared if len(case.axes) == 3 or axis not in case.axes]):
            faults.append(Fault("not in one slice", "case", f"The landmarks of {name} in {case.path} share no slice."))
            continue
        dim = preferred if preferred in planes else planes[-1]
        take = partial(_taken, kind, dim, in_plane_of(case.layout.spacing_mm, dim))
        lines = [f"the line from {first} to {second}" for first, second in zip(used[::2], used[1::2], strict=True)]
        what = (
            f"the length of {lines[0]}" if kind == "distance" else f"the acute angle between {lines[0]} and {lines[1]}"
        )
        measure = partial(_measured, case.layout.shape, [names.index(each) + 1 for each in used], take)
        slice_idx = int(np.clip(np.rint(points[0, dim]), 0, case.layout.shape[dim] - 1))
        probes.append(Probe(dim, slice_idx, key_for(name), kind, f"Measure the {name}: {what}.", take(points), measure))
    return probes


def _taken(kind: str, slice_dim: int, spacing_mm: list[float], points: np.ndarray) -> Numbers:
    take = calipers.distance_mm if kind == "distance" else calipers.angle_degrees
    return [take(np.delete(points, slice_dim, axis=1), spacing_mm)]


def _measured(
    shape: tuple[int, ...], labels: list[int], take: Callable[[np.ndarray], Numbers], mask: np.ndarray
) -> Numbers | None:
    """Each landmark is the centre of the largest region of its label."""
    regions = [calipers.largest_region(mask.reshape(shape) == label) for label in labels]
    if not all(pieces for _, pieces in regions):
        return None
    return take(np.array([np.argwhere(region).mean(axis=0) for region, _ in regions]))


def _discs(case: _Marked, names: tuple[str, ...]) -> np.ndarray:
    """Where two overlap, the nearer landmark's wins."""
    radius = max(_SMALLEST_DISC_PIXELS, _DISC_SHARE * max(case.space))
    mask, nearest = np.zeros(case.space, np.uint8), np.full(case.space, radius**2, np.float32)
    for label, name in enumerate(names, start=1):
        if name in case.points:
            centre = case.points[name][case.axes]
            near = tuple(
                slice(max(0, int(at - radius)), min(side, int(at + radius) + 2))
                for at, side in zip(centre, case.space, strict=True)
            )
            squares = sum((grid - at) ** 2 for grid, at in zip(np.ogrid[near], centre, strict=True))
            mask[near][squares < nearest[near]] = label
            nearest[near] = np.minimum(nearest[near], squares)
    return mask


def _first_channel(path: Path) -> np.ndarray:
    return read_scan(path).pixels[..., :1]


def _split(cases: dict[str, _Marked], names: tuple[str, ...], digests: dict[str, int]) -> Split:
    members = list(cases.values())
    return Split(
        Scans.of_cases(
            [partial(_first_channel, case.path) for case in members], [(*case.space, 1) for case in members]
        ),
        np.array([[name in case.points for name in names] for case in members], int),
        np.array(list(cases)),
        np.array([case.patient or name for name, case in cases.items()]),
        truth=lazy([partial(_discs, case, names) for case in members]),
        spacing_mm=np.array([[case.layout.spacing_mm[axis] for axis in case.axes] for case in members]),
        sources=np.array([str(case.path) for case in members]),
        digests=np.array([digests[name] for name in cases], np.uint64),
    )
