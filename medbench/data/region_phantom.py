"""The phantom's scenes as masks, boxes and ellipses, in images of unlike sizes with a known pixel spacing."""

from dataclasses import replace

import numpy as np

from medbench import files
from medbench.data import geometry, phantom
from medbench.data.cases import Dataset, Scans, Split, lazy, objects, packed
from medbench.data.regions import presence
from medbench.targets import Target, target_of

CLASSES: dict[str, tuple[str, ...]] = {
    "segmentation2d": ("lesion", "calcification"),
    "segmentation3d": ("lesion", "calcification"),
    "localization": ("calcification",),
    "detection": ("lesion", "calcification"),
    "ellipse": ("lesion",),
}
PATIENTS = {"train": 48, "val": 12, "test": 52}
_SIDES = {2: (56, 73), 3: (18, 25)}
_FIELD_MM = 60.0
_SEED = 20_232


def region_phantom(task: str) -> Dataset:
    """The same cases on every call, whatever the run's seed. A patient has two images, or one volume."""
    target = target_of(task)
    dims = target.dims
    splits = {}
    for number, (split, count) in enumerate(PATIENTS.items()):
        rows = []
        for patient in range(count):
            rng = np.random.default_rng([_SEED, number, patient])
            findings = phantom.Findings(rng.random() < 0.6, patient % 2 == 0, rng.random() < 0.3, int(rng.integers(4)))
            scene = phantom.draw_scene(findings, dims, rng)
            # Fainter than in the classification phantom, or every outline would be found exactly.
            scene = replace(scene, lesion_contrast=scene.lesion_contrast / 2, speck_contrast=rng.uniform(0.04, 0.25))
            for view in range(4 - dims):
                space = rng.integers(*_SIDES[dims], dims)
                pitch = 2 / space.max()
                axes = [(np.arange(side) + 0.5 - side / 2) * pitch for side in space]
                grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1) + rng.uniform(-0.08, 0.08, dims)
                image, truth = phantom.render(scene, grid, 1, rng), _truth(target, scene, grid, pitch)
                rows.append((image, truth, f"{split}-{patient:03}", view, [_FIELD_MM / 2 * pitch] * dims))
        images, truths, patients, views, spacing = zip(*rows, strict=True)
        splits[split] = Split(
            Scans.of_cases([image.copy for image in images], [image.shape for image in images]),
            np.array([presence(truth, target, len(CLASSES[task])) for truth in truths], int),
            np.array([f"{patient}-{view}" for patient, view in zip(patients, views, strict=True)]),
            np.array(patients),
            truth=lazy([packed(truth) for truth in truths]),
            spacing_mm=np.array(spacing),
        )
    return Dataset("phantom", task, CLASSES[task], splits, files.fingerprint(_SEED, task), "phantom", licence="MIT")


def _truth(target: Target, scene: phantom.Scene, grid: np.ndarray, pitch: float) -> np.ndarray:
    if target.regions == "ellipses":
        axes = (scene.lesion.rotation * scene.lesion.radii)[::-1] / pitch
        centre = ((scene.lesion.centre - grid[0, 0]) / pitch + 0.5)[::-1]
        return objects(0, geometry.ellipse_of(centre, axes @ axes.T)[None])
    lesion, specks = scene.lesion.distance(grid) < 1, [speck.distance(grid) < 1 for speck in scene.calcifications]
    if target.regions == "boxes":
        regions = [(0, lesion), *((1, speck) for speck in specks)]
        return np.concatenate([objects(label, geometry.boxes_in(region)) for label, region in regions])
    calcified = np.any([np.zeros_like(lesion), *specks], axis=0)
    return (calcified if target.weak else np.where(calcified, 2, lesion)).astype(np.uint8)
