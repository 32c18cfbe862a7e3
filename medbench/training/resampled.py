"""Cases at a network's size or spacing. Volumes are resampled once, kept on disk, and read a window at a time."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from medbench import files, settings
from medbench.data.cases import Scans, Split
from medbench.errors import MedbenchError
from medbench.io.archive import DAMAGE
from medbench.source_code import code_digest
from medbench.training.checkpoint import CheckpointMetadata

Reader = Callable[[], np.ndarray]
MOST_VOXELS = 500_000_000


def working_spaces(split: Split, voxel_mm: tuple[float, ...] | None, window: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return each case's sides at that spacing, or else the window's. Where its own is unknown, it keeps its sides."""
    if voxel_mm is None or split.spacing_mm is None:
        return [window] * len(split)
    spaces = []
    for row, scale in enumerate(np.nan_to_num(split.spacing_mm / voxel_mm, nan=1.0)):
        spaces.append(space := tuple(max(1, round(side)) for side in (scale * split.images.space_of(row)).tolist()))
        if math.prod(space) > MOST_VOXELS:
            raise MedbenchError(
                f"{split.ids[row]} would be resampled to {'×'.join(map(str, space))} voxels; the limit is "
                f"{MOST_VOXELS:,}. Check the spacing in its file, or train with a coarser one."
            )
    return spaces


def working_images(metadata: CheckpointMetadata, split: Split, *, reread: bool = False) -> list[Reader]:
    """Return a reader of each case as (channels, *space), from 0 to 255.

    With `reread`, those that are not kept on disk are kept in memory.
    """
    images, preprocessing = split.images, metadata.preprocessing

    def resampled(row: int, space: tuple[int, ...]) -> np.ndarray:
        working = preprocessing.conform((image := images[row])[None], space)[0]
        return np.rint(working).astype(np.uint8) if image.dtype == np.uint8 else np.ascontiguousarray(working)

    def reader(row: int, space: tuple[int, ...]) -> Reader:
        make = partial(resampled, row, space)
        if isinstance(images, Scans) and split.has_volume_files:
            return on_disk(make, images.checksums[images.rows[row]], space, preprocessing.channels)
        return cache(make) if reread else make

    return list(map(reader, range(len(split)), working_spaces(split, metadata.voxel_mm, preprocessing.space)))


def on_disk(make: Reader, *identity: object) -> Reader:
    """Return a reader of what `make` gives. `identity` is all that bears on that, beside the package's code."""
    return partial(
        _read, settings.cache_folder() / "resampled" / f"{files.fingerprint(identity, _code())[:32]}.npy", make
    )


@cache
def _code() -> str:
    return code_digest(__name__, "medbench.io.images", "medbench.training.segmenter")


def _read(path: Path, make: Reader) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except DAMAGE:  # or it is not there yet
        array = np.ascontiguousarray(make())
    with files.atomic(path) as unfinished, unfinished.open("wb") as file:
        np.save(file, array, allow_pickle=False)
    return array
