"""Synthetic scenes with known geometry, so that everything runs with no data and no network.

A scene is an organ with one lesion, and perhaps small calcifications and a ring. Labels follow from that geometry
through overlapping distributions, so no model can be perfect.
"""

from dataclasses import asdict, dataclass
from functools import lru_cache

import numpy as np

from medbench import files
from medbench.data.cases import Dataset, Images, LabelTask, Split
from medbench.targets import target_of

CLASSES: dict[LabelTask, tuple[str, ...]] = {
    "binary": ("round", "elongated"),
    "multiclass": ("round", "elongated", "calcified", "ringed"),
    "ordinal": ("tiny", "small", "medium", "large"),
    "multilabel": ("elongated", "calcified", "ringed"),
}
PATIENTS = {"train": 192, "val": 48, "test": 96}
IMAGES_PER_PATIENT = 2
_SEED = 20_231


@dataclass(frozen=True)
class Ellipsoid:
    """In units of half the image's side, about its centre. The columns of `rotation` are the axes."""

    centre: np.ndarray
    radii: np.ndarray
    rotation: np.ndarray

    def distance(self, grid: np.ndarray) -> np.ndarray:
        """Below 1 inside, and 1 on the surface."""
        return np.linalg.norm((grid - self.centre) @ self.rotation / self.radii, axis=-1)


@dataclass(frozen=True)
class Findings:
    elongated: bool
    calcified: bool
    ringed: bool
    grade: int


@dataclass(frozen=True)
class Scene:
    organ: Ellipsoid
    lesion: Ellipsoid
    calcifications: tuple[Ellipsoid, ...]
    lesion_contrast: float
    ring_contrast: float
    speck_contrast: float = 0.35


def phantom(name: str, task: LabelTask, *, size: int, dims: int, channels: int) -> Dataset:
    """The same cases on every call, whatever the run's seed."""
    splits = {}
    for split, count in PATIENTS.items():
        images, labels = (array.copy() for array in _drawn(split, task, size, dims, channels))
        patients = np.repeat([f"{split}-{patient:03}" for patient in range(count)], IMAGES_PER_PATIENT)
        splits[split] = Split(Images.of(images), labels, np.arange(len(images)), patients)
    checksum = files.fingerprint(_SEED, task, size, dims, channels)
    return Dataset(name, task, CLASSES[task], splits, checksum, "phantom", licence="MIT")


@lru_cache(4 * len(PATIENTS))
def _drawn(split: str, task: LabelTask, size: int, dims: int, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a split's images and labels. Every run of a notebook asks for them again."""
    axis = (np.arange(size) + 0.5) * 2 / size - 1
    grid = np.stack(np.meshgrid(*[axis] * dims, indexing="ij"), axis=-1)
    images, labels = np.empty((PATIENTS[split] * IMAGES_PER_PATIENT, *grid.shape[:-1], channels), np.uint8), []
    for patient in range(PATIENTS[split]):
        rng = np.random.default_rng([_SEED, list(PATIENTS).index(split), patient])
        findings, label = _draw_findings(task, patient, rng)
        scene = draw_scene(findings, dims, rng)
        for view in range(IMAGES_PER_PATIENT):
            moved = grid + rng.uniform(-0.08, 0.08, dims)
            images[patient * IMAGES_PER_PATIENT + view] = render(scene, moved, channels, rng)
            labels.append(label)
    return images, np.array(labels)


def _draw_findings(task: LabelTask, patient: int, rng: np.random.Generator) -> tuple[Findings, int | list[int]]:
    grade, target = int(rng.integers(1, 3)), target_of(task)
    if target.multilabel:
        findings = Findings(rng.random() < 0.4, rng.random() < 0.3, rng.random() < 0.2, grade)
        return findings, [int(asdict(findings)[name]) for name in CLASSES[task]]
    if target.binary:
        label = int(patient % 3 == 0)
        return Findings(bool(label), False, False, grade), label
    label = patient % 4
    if target.ordered:
        return Findings(False, False, False, label), label
    return Findings(label == 1, label == 2, label == 3, grade), label


def draw_scene(findings: Findings, dims: int, rng: np.random.Generator) -> Scene:
    def rotation() -> np.ndarray:
        return np.linalg.qr(rng.normal(size=(dims, dims)))[0]

    radius = max(0.1, rng.normal(0.17 + 0.06 * findings.grade, 0.03))
    stretch = np.exp(abs(rng.normal(0.75 if findings.elongated else 0.0, 0.3)))
    radii = radius * np.array([stretch, *[1.0] * (dims - 1)]) / stretch ** (1 / dims)
    specks = rng.poisson(3.0 if findings.calcified else 0.2)
    return Scene(
        organ=Ellipsoid(rng.uniform(-0.05, 0.05, dims), rng.uniform(0.8, 0.95, dims), rotation()),
        lesion=Ellipsoid(rng.uniform(-0.25, 0.25, dims), radii, rotation()),
        calcifications=tuple(
            Ellipsoid(rng.uniform(-0.5, 0.5, dims), np.full(dims, 0.08), np.eye(dims)) for _ in range(specks)
        ),
        lesion_contrast=rng.uniform(0.18, 0.35),
        ring_contrast=max(0.0, rng.normal(0.16 if findings.ringed else 0.0, 0.05)),
    )


def render(scene: Scene, grid: np.ndarray, channels: int, rng: np.random.Generator) -> np.ndarray:
    """One view of the scene, with its own uneven lighting and noise."""
    dims = grid.shape[-1]

    def inside(distance: np.ndarray) -> np.ndarray:
        return np.clip(0.5 + 4 * (1 - distance), 0, 1)

    lesion = scene.lesion.distance(grid)
    tissue = 0.15 + 0.35 * inside(scene.organ.distance(grid)) + grid @ rng.normal(0, 0.04, dims)
    bright = scene.ring_contrast * np.exp(-(((lesion - 1.3) / 0.2) ** 2))
    for speck in scene.calcifications:
        bright += scene.speck_contrast * inside(speck.distance(grid))
    dark = scene.lesion_contrast * inside(lesion)
    tissue_tint, lesion_tint = ([1.0], [1.0]) if channels == 1 else ([1.3, 0.9, 1.1], [1.1, 1.2, 0.6])
    image = (tissue + bright)[..., None] * tissue_tint - dark[..., None] * lesion_tint
    return np.clip(255 * (image + rng.normal(0, 0.06, image.shape)), 0, 255).astype(np.uint8)
