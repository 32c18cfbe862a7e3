"""Image files as one 8-bit array."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from medbench import files, settings
from medbench.data.identifying import Contents, readers_digest
from medbench.io.archive import cached_array, map_array
from medbench.io.images import read_image


def full_scale_of(contents: Iterable[Contents]) -> int | None:
    """The value that becomes white in images of over 8 bits, or None if there are none.

    Scanners store 10 to 14 bits in 16-bit files. One scale for the whole set keeps its images comparable.
    """
    peak = max((each.peak for each in contents), default=0)
    return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits) if peak else None


def decode_all(
    paths: Sequence[Path], contents: Sequence[Contents], size: int, full_scale: int | None, key: str
) -> np.ndarray:
    """The pictures as (cases, size, size, channels), decoded once and then memory-mapped from the cache."""
    target = settings.cache_folder() / "arrays" / files.fingerprint(key, full_scale, readers_digest()) / "images.npy"
    shape = (len(paths), size, size, max(each.shape[-1] for each in contents))
    with cached_array(target, int(np.prod(shape))) as partial:
        if partial:
            images = np.lib.format.open_memmap(partial, "w+", np.uint8, shape)
            for row, path in enumerate(tqdm(paths, desc="decoding", unit="image", leave=False, mininterval=1)):
                images[row] = _resized(read_image(path).pixels, size, full_scale or 255)
            images.flush()
    return map_array(target)


def _resized(pixels: np.ndarray, size: int, full_scale: int) -> np.ndarray:
    white = 255 if pixels.dtype == np.uint8 else full_scale
    bands = (Image.fromarray(np.minimum(band.astype(np.float32), white)) for band in np.moveaxis(pixels, -1, 0))
    small = np.stack([np.asarray(band.resize((size, size), Image.Resampling.BILINEAR)) for band in bands], axis=-1)
    return np.rint(np.rint(small) * (255 / white))
