"""What every decoder of images gives, and the limits that all of them keep."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medbench.arrays import contiguous
from medbench.errors import MedbenchError, first_line
from medbench.io.archive import DAMAGE

MOST_VOXELS = 2_000_000_000
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_BEST_DEFLATE_RATIO = 1032
_HARMLESS_BYTES = 250_000_000


@dataclass(frozen=True)
class Scan:
    """`pixels` is (*space, channels), and `affine` is the file's own, before any turning.

    `dicom` is a single DICOM file's dataset, for protocols with a scaling of their own. `unscaled` holds the file's
    values where `pixels` were scaled.
    """

    pixels: np.ndarray
    spacing_mm: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    patient: str | None = None
    dicom: Any = None
    unscaled: np.ndarray | None = None

    @property
    def space(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]

    @property
    def digest(self) -> int:
        """The `pixel_digest` of the file's own values."""
        return pixel_digest(self.pixels if self.unscaled is None else self.unscaled)


def pixel_digest(pixels: np.ndarray) -> int:
    """A digest of an image's shape and values, whatever their type. It fits both int64 and uint64.

    Axes of length 1 do not count. An image of one flat value gives 0, since blank images are not copies of each other.
    """
    low, high = pixels.min(), pixels.max()
    if low == high:
        return 0
    if pixels.dtype.kind == "f" and (pixels != np.rint(pixels)).any():
        kind = "<f4"
    else:
        kind = "u1" if low >= 0 and high < 2**8 else "<i2" if low >= -(2**15) and high < 2**15 else "<f4"
    plain = contiguous(pixels, kind)
    if kind == "<f4":
        plain = plain + np.float32(0)  # which turns -0 into 0
    digest = hashlib.sha256(f"{plain.squeeze().shape} {plain.dtype.str}".encode())
    digest.update(plain.data)
    return int.from_bytes(digest.digest()[:8]) >> 1


def check_size(path: Path, shape: Sequence[int], bytes_per_voxel: int, stored_bytes: int) -> None:
    """Refuse, before any memory is set aside, a header that declares too much, or more than its file can hold."""
    voxels = math.prod(map(int, shape))
    if voxels > MOST_VOXELS:
        raise MedbenchError(f"{path} is shaped {tuple(shape)}; the limit is {MOST_VOXELS:,} voxels.")
    if voxels * bytes_per_voxel > max(stored_bytes * _BEST_DEFLATE_RATIO, _HARMLESS_BYTES):
        raise MedbenchError(
            f"{path} declares {voxels * bytes_per_voxel / 1e9:.1f} GB of voxels, and holds {stored_bytes:,} bytes. "
            "It is cut short or damaged, so get it again."
        )


@contextmanager
def decoding(path: Path, what: str) -> Iterator[None]:
    """Turn a decoder's failure into an error that names the file. `what` is the kind of file that was expected."""
    try:
        yield
    except MemoryError as error:
        raise MedbenchError(f"{path} does not fit in memory. Crop it, or use a larger machine.") from error
    except (*DAMAGE, OverflowError, Image.DecompressionBombError) as error:
        raise MedbenchError(f"{path} is not a readable {what} ({first_line(error)}). Save it again.") from error
