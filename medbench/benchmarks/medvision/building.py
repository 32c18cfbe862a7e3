"""Questions and their true answers, from cases with masks or landmarks and a known pixel spacing."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medbench.benchmarks.medvision import slices, windows
from medbench.benchmarks.medvision.parameters import MedVisionParameters
from medbench.benchmarks.medvision.questions import Numbers, Question
from medbench.data import calipers
from medbench.data.cases import Dataset, Split
from medbench.errors import MedbenchError
from medbench.io.volumes import is_nifti
from medbench.medvision.scorer.diagonals import in_plane_of
from medbench.medvision.scorer.labels import LabelTables
from medbench.medvision.scorer.tasks import AD, DETECTION, TASKS, TL

SEVERAL, SMALL = "in several pieces", "too small or fit no ellipse"
_SMALLEST_BOX_PIXELS, _SHORTEST_AXIS_MM = 3, 2.0
_LEAST_ELONGATION = 1.3  # a rounder region's long axis has no direction to speak of
_ELLIPSE = "the ellipse that best fits the outline of the"
_HORIZONTAL = np.array([[0.0, 0.0], [0.0, 1.0]])


class Probe(NamedTuple):
    """One thing to ask about one slice. For AD, `label` is a key, and `kind` is "distance" or "angle"."""

    slice_dim: int
    slice_idx: int
    label: int | str
    kind: str
    wording: str
    truth: Numbers
    measure: Callable[[np.ndarray], Numbers | None]
    structure: str | None = None  # its name, which chooses a CT window


@dataclass(frozen=True)
class Subject:
    """How questions speak of a dataset. `names` covers the mask values that are asked about.

    `diameters` names a region's long and short one. `landmarks` gives a case's probes in place of the masks'.
    """

    modality: str
    names: dict[int, str]
    diameters: tuple[str, str] = ("long diameter", "short diameter")
    angles: bool = True
    landmarks: Callable[[str], list[Probe]] | None = None
    passed_over: Counter[str] = field(default_factory=Counter)


def official_name(dataset: Dataset) -> str:
    """In a sample file's name, an underscore ends the dataset's."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", dataset.name).strip("-.")[:60] or "unnamed"


def label_tables(dataset: Dataset, subject: Subject) -> dict[str, Any]:
    plan = {
        "image_modality": subject.modality,
        "labels_map": {str(label): name for label, name in subject.names.items()},
    }
    # The official tools find a task by its position, so none may be missing.
    sizes = {str(label): plan | {"target_label": label} for label in range(1, max(subject.names) + 1)}
    own = {name: name for name in subject.names.values()}
    plans = {official_name(dataset): {"segmentation": {"1": plan}, "biometry": sizes}}
    return {"datasets": plans, "anatomy_group": own, "canonical_name": own}


def questions_on(dataset: Dataset, split: Split, subject: Subject, params: MedVisionParameters) -> list[Question]:
    """Return the questions by task, and within one by case and slice."""
    task, name, counts, questions = TASKS[params.task], official_name(dataset), Counter[str](), []
    tables = LabelTables([label_tables(dataset, subject)])
    for row in range(len(split)):
        case = _Case.of(dataset, split, row, params)
        for probe in subject.landmarks(str(split.ids[row])) if subject.landmarks else _probes(case, subject, params):
            # Each label has a task of its own for its size, and one task holds all boxes or all landmarks.
            number = 1 if task.boxes or task.landmarks else int(probe.label)
            doc: dict[str, Any] = {"dataset_name": name, "taskID": f"{number:02}"} | case.described(probe)
            if task.landmarks:
                profile = {"metric_type": probe.kind, "metric_key": probe.label, "metric_value": probe.truth[0]}
                doc["biometric_profile"] = profile
            else:
                doc["label"] = probe.label
            task_name = task.task_name(name, number, probe.slice_dim, probe.kind)
            label = f"{probe.kind}_{probe.label}" if task.landmarks else probe.label
            height_mm, width_mm = doc["pixel_size"] or (np.nan, np.nan)
            questions.append(
                Question(
                    task_name,
                    counts[task_name],
                    doc,
                    target=str(probe.truth[0] if task.count == 1 else probe.truth),
                    group=tables.subject(task, name, number, label, probe.slice_dim).group,
                    patient=str(split.owners[row]),
                    picture=partial(case.picture, probe, subject.modality, params.grey_limits),
                    spacing_mm=(height_mm, width_mm),
                    wording=f"Imaging modality: {subject.modality}. {probe.wording}",
                    row=row,
                    measure=probe.measure,
                )
            )
            counts[task_name] += 1
    return sorted(questions, key=lambda question: question.task_name)


@dataclass(frozen=True)
class _Case:
    """An image counts as a volume of one slice. `layout` is known for a NIfTI file."""

    split: Split
    row: int
    source: str
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    slice_dim: int
    layout: slices.Layout | None

    @classmethod
    def of(cls, dataset: Dataset, split: Split, row: int, params: MedVisionParameters) -> "_Case":
        assert split.spacing_mm is not None
        source = f"{dataset.name}/{split.ids[row]}" if split.sources is None else str(split.sources[row])
        layout = slices.layout_of(Path(source), trust_default=True) if is_nifti(Path(source)) else None
        shape = layout.shape if layout else (*split.images.space_of(row), 1)[:3]
        flat = [axis for axis in range(3) if shape[axis] == 1]
        spacing = split.spacing_mm[row].tolist()
        if len(spacing) == 2:
            spacing.insert(flat[-1], 1.0)
        if not TASKS[params.task].boxes and np.isnan(spacing).any():
            raise MedbenchError(f"{source} has no pixel spacing, which {params.task} needs. Give it in cases.csv.")
        return cls(split, row, source, shape, tuple(spacing), flat[-1] if flat else params.slice_dim, layout)

    def described(self, probe: Probe) -> dict[str, Any]:
        spacing = in_plane_of(self.spacing_mm, probe.slice_dim)
        return {
            "image_file": self.source,
            "slice_dim": probe.slice_dim,
            "slice_idx": probe.slice_idx,
            "image_size_2d": in_plane_of(self.shape, probe.slice_dim),
            "pixel_size": None if np.isnan(spacing).any() else spacing,
        }

    def cut(self, volume: np.ndarray, slice_idx: int, slice_dim: int | None = None) -> np.ndarray:
        whole = volume.reshape(*self.shape, *volume.shape[len(self.split.images.space_of(self.row)) :])
        return np.moveaxis(whole, self.slice_dim if slice_dim is None else slice_dim, 0)[slice_idx]

    def picture(self, probe: Probe, modality: str, window: windows.Window) -> np.ndarray:
        if self.layout:
            path, ct = Path(self.source), windows.is_ct(modality)
            undecided = window is None and (ct or modality == windows.UNSTATED)
            if undecided and probe.structure and slices.in_hounsfield_units(path, known_ct=ct):
                window = windows.ct_window(probe.structure)
            return slices.render_slice(path, self.layout, probe.slice_dim, probe.slice_idx, window)
        pixels = self.cut(self.split.images[self.row], probe.slice_idx, probe.slice_dim)
        return np.rint(pixels if pixels.shape[-1] == 3 else pixels[..., :1]).astype(np.uint8)


def _probes(case: _Case, subject: Subject, params: MedVisionParameters) -> Iterator[Probe]:
    """A question must have one answer, so a structure is asked about only where it is in one piece."""
    assert case.split.truth is not None
    mask, spacing = case.split.truth[case.row](), in_plane_of(case.spacing_mm, case.slice_dim)
    for slice_idx in range(case.shape[case.slice_dim]):
        for label, name in subject.names.items():
            if not (present := case.cut(mask, slice_idx) == label).any():
                continue
            region, pieces = calipers.largest_region(present)
            asks = list(_ASKS[params.task](region, spacing, label, subject)) if pieces == 1 else []
            if not asks:
                subject.passed_over[SEVERAL if pieces > 1 else SMALL] += 1
            for key, kind, wording, take in asks:
                measure = partial(_measured, case, slice_idx, label, take)
                yield Probe(case.slice_dim, slice_idx, key, kind, wording, take(region), measure, name)


Take = Callable[[np.ndarray], Numbers]
Asks = Iterator[tuple[int | str, str, str, Take]]  # a probe's label, kind and wording, and how to measure a region


def _ask_box(region: np.ndarray, spacing: list[float], label: int, subject: Subject) -> Asks:
    if min(last - first + 1 for first, last in calipers.extent_of(region)) >= _SMALLEST_BOX_PIXELS:
        yield label, "", f"Find the tightest box around the {subject.names[label]}.", calipers.box_of


def _ask_axes(region: np.ndarray, spacing: list[float], label: int, subject: Subject) -> Asks:
    if _fitted_axes(region, spacing):
        wording = f"Measure the major and the minor axis of {_ELLIPSE} {subject.names[label]}."
        yield label, "", wording, partial(_lengths, spacing, (0, 1))


def _ask_diameters_and_tilt(region: np.ndarray, spacing: list[float], label: int, subject: Subject) -> Asks:
    if not (axes := _fitted_axes(region, spacing)):
        return
    name = subject.names[label]
    for at, (diameter, axis) in enumerate(zip(subject.diameters, ("major", "minor"), strict=True)):
        wording = f"Measure the {diameter}: the distance between the ends of the {axis} axis of {_ELLIPSE} {name}."
        yield key_for(f"{name} {diameter}"), "distance", wording, partial(_lengths, spacing, (at,))
    if subject.angles and axes[0] >= _LEAST_ELONGATION * axes[1]:
        wording = f"Measure the acute angle between the horizontal and the major axis of {_ELLIPSE} {name}."
        yield key_for(f"{name} tilt"), "angle", wording, partial(_tilt, spacing)


_ASKS = {DETECTION.name: _ask_box, TL.name: _ask_axes, AD.name: _ask_diameters_and_tilt}


def _fitted_axes(region: np.ndarray, spacing: list[float]) -> Numbers | None:
    """Return the major and the minor axis in millimetres, unless the region fits no ellipse or is too small."""
    if (ends := calipers.axis_ends(region, spacing)) is None:
        return None
    axes = [calipers.distance_mm(pair, spacing) for pair in (ends[:2], ends[2:])]
    return None if axes[0] < max(_SHORTEST_AXIS_MM, 2 * max(spacing)) else axes


def key_for(name: str) -> str:
    return "-".join(name.replace("_", " ").split())


def _ends(region: np.ndarray, spacing: list[float]) -> np.ndarray:
    ends = calipers.axis_ends(region, spacing, always=True)
    assert ends is not None
    return ends


def _lengths(spacing: list[float], axes: tuple[int, ...], region: np.ndarray) -> Numbers:
    ends = _ends(region, spacing).reshape(2, 2, 2)
    return [calipers.distance_mm(ends[axis], spacing) for axis in axes]


def _tilt(spacing: list[float], region: np.ndarray) -> Numbers:
    return [calipers.angle_degrees(np.vstack([_ends(region, spacing)[:2], _HORIZONTAL]), spacing)]


def _measured(case: _Case, slice_idx: int, label: int, take: Take, mask: np.ndarray) -> Numbers | None:
    region, pieces = calipers.largest_region(case.cut(mask, slice_idx) == label)
    return take(region) if pieces else None
