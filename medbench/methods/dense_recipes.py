"""Our recipe for each task that finds regions. docs/openmedia.md says how these were chosen."""

import math
from dataclasses import dataclass, replace

import numpy as np

from medbench.arrays import bounding_box
from medbench.data.cases import Split
from medbench.errors import MedbenchError
from medbench.models import catalog
from medbench.targets import Target
from medbench.training.preprocessing import Preprocessing, sample_rows
from medbench.training.recipe import Recipe
from medbench.training.views import Jitter

_LARGEST_WINDOW_SIDE = 48
CASES_FOR_STATISTICS = 64
Sides = tuple[float, ...]  # along each axis of a volume that is turned to RAS


@dataclass(frozen=True)
class TaskRecipe:
    """`training.epochs` is a ceiling: a large dataset gets as many as show the network about `views` cases.

    `size` bounds the longer side of the images as the network sees them, or each side of a median volume.
    """

    models: tuple[str, ...]  # the first is the default
    training: Recipe
    views: int
    size: int
    jitter: Jitter


_DENSE = Recipe(
    epochs=100,
    lr=4e-3,
    batch_size=4,
    schedule="cosine",
    weight_decay=0.05,
    keep_partial_batch=False,
    select_after=0.8,
    validations=4,
)
_SEGMENTERS = ("unet", "unetr")
RECIPES = {
    "segmentation2d": TaskRecipe(_SEGMENTERS, _DENSE, 15_000, 128, Jitter(15, 0.15, 0.08, 0.05, gain=0.3)),
    "segmentation3d": TaskRecipe(
        _SEGMENTERS,
        replace(_DENSE, epochs=30, lr=8e-3, batch_size=2, validations=2),
        5_600,
        96,
        Jitter(shift=0.06, gain=0.15),
    ),
    "localization": TaskRecipe(
        ("cam",), replace(_DENSE, lr=1e-2, batch_size=8), 20_000, 80, Jitter(shift=0.02, gain=0.1)
    ),
    "detection": TaskRecipe(
        ("centernet",), replace(_DENSE, lr=5e-3), 12_000, 192, Jitter(0, 0.15, 0.05, 0.1, gain=0.2, tint=0.1)
    ),
    "ellipse": TaskRecipe(
        ("centernet",), replace(_DENSE, epochs=130), 19_000, 96, Jitter(20, 0.2, 0.08, 0.08, gain=0.3)
    ),
}


def within_views(recipe: Recipe, views: int, cases: int) -> Recipe:
    """Return the recipe with no more epochs than show the network about `views` cases."""
    return replace(recipe, epochs=min(recipe.epochs, max(1, round(views / cases))))


def framing(
    train: Split, size: int, model: str, patch: Sides | None = None, spacing: Sides | None = None
) -> tuple[Preprocessing, Sides | None]:
    """Return the network's input, not yet normalised, and, for volumes, the spacing that they are resampled to."""
    *sides, channels = train.images.shape
    # A user's network gets sides that it can halve as often as our U-Net does.
    multiple = max(8, catalog.side_multiple(model if model in catalog.NETWORKS else "unet", len(sides)))
    voxel_mm = None
    if len(sides) == 2:
        space = [max(1, round(side * min(1, size / max(sides)) / multiple)) * multiple for side in sides]
    else:
        assert train.spacing_mm is not None
        if spacing and np.isnan(train.spacing_mm).any():
            raise MedbenchError("Some volumes have no spacing of their own, so none can be set. Set size in its place.")
        if patch and any(side % multiple for side in patch):
            raise MedbenchError(f"{model} needs a patch whose sides are multiples of {multiple}. Change patch.")
        own = np.nan_to_num(train.spacing_mm, nan=1.0)
        extent = np.median([train.images.space_of(row) for row in range(len(train))] * own, axis=0)
        voxel_mm = spacing or tuple(np.maximum(np.median(own, axis=0), extent / size).tolist())
        usual = np.minimum(extent / voxel_mm, _LARGEST_WINDOW_SIDE)
        space = [max(1, math.floor(side / multiple + 1e-6)) * multiple for side in patch or usual]
    return Preprocessing(space=tuple(space), channels=channels), voxel_mm


def safe_flips(train: Split, target: Target, classes: int) -> tuple[int, ...]:
    """Return the axes to mirror: left to right and, for colour images, up and down too.

    An axis is left out if some class keeps to one side of it.
    """
    *sides, channels = train.images.shape
    candidates = (0,) if len(sides) == 3 else (0, 1) if channels == 3 else (1,)
    if classes == 1 or train.truth is None:
        return candidates
    positions: list[list[np.ndarray]] = [[] for _ in range(classes)]
    for row in sample_rows(len(train), CASES_FOR_STATISTICS):
        truth, space = train.truth[row](), train.images.space_of(row)
        box = bounding_box(truth)
        for label, places in enumerate(positions):
            if not target.shapes:
                points = np.argwhere(truth[box] == label + 1) + [side.start + 0.5 for side in box]
            else:
                shapes = truth[truth[:, 0] == label, 4:]
                centres = shapes[:, :2] + shapes[:, 2:4] / 2 if target.regions == "boxes" else shapes[:, :2]
                points = centres[:, ::-1]
            if len(points):
                places.append(points.mean(axis=0) / space - 0.5)
    sided = [np.abs(np.mean(each, axis=0)) > 2 * np.std(each, axis=0) + 0.02 for each in positions if len(each) > 1]
    return tuple(axis for axis in candidates if not any(each[axis] for each in sided))
