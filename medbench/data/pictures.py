"""Decoding image files into one 8-bit array."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from medbench import settings
from medbench.errors import MedbenchError, first_line
from medbench.io.archive import cached_array, map_array
from medbench.io.images import FORMATS


def decode_all(paths: Sequence[Path], size: int, key: str) -> np.ndarray:
    """The pictures as (cases, size, size, channels), decoded once and then memory-mapped from the cache."""
    target = settings.cache_folder() / "arrays" / key / "images.npy"
    shape = (len(paths), size, size)
    with cached_array(target, 9 * int(np.prod(shape))) as partial:
        if partial:
            scratch = partial.with_name(f".scratch{partial.name}")
            try:
                _decode_into(paths, np.memmap(scratch, np.uint16, "w+", shape=(*shape, 3)), partial)
            finally:
                scratch.unlink(missing_ok=True)
    return map_array(target)


def _decode_into(paths: Sequence[Path], decoded: np.ndarray, target: Path) -> None:
    deep = np.zeros(len(paths), bool)
    colour, brightest = False, 0
    for row, path in enumerate(tqdm(paths, desc="decoding", unit="image", leave=False, mininterval=1)):
        decoded[row], peak = _decode(path, decoded.shape[1])
        deep[row], brightest = peak is not None, max(brightest, peak or 0)
        colour = colour or bool((decoded[row] != decoded[row, ..., :1]).any())
    # Scanners store 10 to 14 bits in 16-bit files. One scale for the whole set keeps images comparable.
    full_scale = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)
    channels = 3 if colour else 1
    images = np.lib.format.open_memmap(target, "w+", np.uint8, (*decoded.shape[:3], channels))
    for row, image in enumerate(decoded):
        images[row] = np.rint(image[..., :channels] * (255 / full_scale if deep[row] else 1))
    images.flush()


def _decode(path: Path, size: int) -> tuple[np.ndarray, int | None]:
    """The resized picture, and its brightest pixel if it has more than 8 bits."""
    try:
        with Image.open(path, formats=FORMATS) as opened:
            if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
                raise MedbenchError(f"{path} has several pages. Save volumes in an .npz file.")
            picture = ImageOps.exif_transpose(opened)
            peak = None
            if picture.mode.startswith(("I", "F")):
                pixels = np.asarray(picture)
                if picture.mode == "F" or pixels.min() < 0 or pixels.max() > 65535:
                    raise MedbenchError(f"{path} has signed or fractional pixels. Window it and save it as a PNG.")
                bands, peak = [Image.fromarray(pixels.astype(np.float32))], int(pixels.max())
            else:
                plain = picture if picture.mode == "L" else picture.convert("RGBA").convert("RGB")
                bands = [band.convert("F") for band in plain.split()]
            resized = [np.asarray(band.resize((size, size), Image.Resampling.BILINEAR)) for band in bands]
            return np.rint(np.stack(resized, axis=-1)), peak
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise MedbenchError(
            f"{path} is not a readable {'/'.join(FORMATS)} image ({first_line(error)}). Replace it or remove its row."
        ) from error
