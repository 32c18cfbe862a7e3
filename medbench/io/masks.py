"""One mask or score map, from a file or an array. io/mask_values.py says what a set's values mean."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench.errors import MedbenchError
from medbench.io import pictures, volumes
from medbench.io.scan import check_size, decoding

SUFFIXES = (*pictures.SUFFIXES, *volumes.SUFFIXES, ".npy")
_JPEG_WHITE = 192
_JPEG_TINT = 24  # how far apart compression may drive the channels of a grey pixel
_JPEG_NOISE, _JPEG_RINGING = 12, 40


@dataclass(frozen=True)
class Mask:
    """`form` names the format, and `full_scale` is the stored value that stands for a score of 1.

    With `channels`, the file says that the last axis is not one of space. With a `palette`, the pixels are its
    indices. A `min_is_white` mask's pixels are as a viewer shows them, and `from_booleans` says that its writer chose
    that tag by default. `segments` gives the value of each segment that 3D Slicer named.
    """

    name: str
    pixels: np.ndarray
    form: str = "array"
    full_scale: float = 1.0
    spacing_mm: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    channels: bool = False
    palette: np.ndarray | None = None
    min_is_white: bool = False
    from_booleans: bool = False
    segments: dict[str, int] = field(default_factory=dict)

    @classmethod
    def checked(cls, name: str, pixels: np.ndarray, **details: Any) -> "Mask":
        while pixels.ndim > 2 and "affine" not in details and 1 in (pixels.shape[0], pixels.shape[-1]):
            # An axis for one channel, or for a batch of one, would make a picture into a volume that is all surface.
            pixels = pixels[0] if pixels.shape[0] == 1 else pixels[..., 0]
        if pixels.ndim not in (2, 3, 4) or not pixels.size or pixels.dtype.kind not in "biuf":
            raise MedbenchError(
                f"{name} is {pixels.dtype} shaped {pixels.shape}. Give one 2D or 3D array of numbers per case."
            )
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise MedbenchError(
                f"{name} holds NaN or infinity, first at {np.argwhere(~np.isfinite(pixels))[0]}. Replace them."
            )
        return cls(name, pixels.astype(np.uint8) if pixels.dtype == bool else pixels, **details)


def read_mask(path: Path) -> Mask:
    with decoding(path, "mask"):
        if form := volumes.volume_format(path):
            return _from_volume(str(path), volumes.read_volume(path), form)
        if path.suffix.lower() != ".npy":
            return _from_picture(str(path), pictures.read_picture(path))
        pixels = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        check_size(path, pixels.shape, pixels.itemsize, path.stat().st_size)
        return Mask.checked(str(path), pixels, form="npy")


def restored(mask: Mask) -> Mask:
    """Return a JPEG mask as 0 and 255, if it is plainly black and white. Any other mask is returned as it is."""
    # Dim shapes are class indices, while an empty mask comes back flat, if not quite black.
    if mask.form != "JPEG" or (np.ptp(mask.pixels) and mask.pixels.max() < _JPEG_WHITE):
        return mask
    from scipy import ndimage

    white = mask.pixels >= 128
    low, high = ndimage.minimum_filter(mask.pixels, 3), ndimage.maximum_filter(mask.pixels, 3)
    # Ringing and soft edges are thin and steep. A third class is a patch of grey: a wide one, or a level one.
    wide = ndimage.minimum_filter((low > _JPEG_NOISE) & (high < 255 - _JPEG_NOISE), 3)
    grey = (low > _JPEG_RINGING) & (high < 255 - _JPEG_RINGING)
    level = ndimage.minimum_filter(grey & (high - low < _JPEG_RINGING / 2), 3)
    if level.any() or (wide | grey).sum() > min(white.sum(), (~white).sum()) / 200:
        return mask
    return replace(mask, pixels=white * np.uint8(255), form="black and white JPEG")


def _from_picture(name: str, picture: pictures.Picture) -> Mask:
    details: dict[str, Any] = {"form": picture.format, "full_scale": picture.white}
    coloured = picture.palette is not None and np.ptp(picture.palette, axis=1).any()
    if picture.indices is not None and (coloured or picture.alpha is None):
        return Mask.checked(name, picture.indices, palette=picture.palette, **details)
    pixels = picture.pixels if picture.alpha is None else _visible(name, picture.pixels, picture.alpha)
    if pixels.shape[-1] > 1 and np.ptp(pixels, axis=-1).max() > (_JPEG_TINT if picture.format == "JPEG" else 0):
        raise MedbenchError(
            f"{name} marks its classes by colour. Save class indices in one channel, or with a palette."
        )
    details |= {"min_is_white": picture.min_is_white, "from_booleans": picture.from_booleans}
    return Mask.checked(name, pixels[..., 0], **details)


def _visible(name: str, pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Apply the opacity: what is transparent is background, and what is drawn only in it is the object."""
    shown = pixels * (alpha > 0)[..., None]
    if np.ptp(alpha) and ((pixels == pixels[0, 0]).all() and not 0 < pixels.max() < 255):
        return alpha[..., None]
    if np.ptp(alpha) and not shown.any():
        raise MedbenchError(
            f"{name} is black where it is opaque, so either part could be the object. Save it without transparency."
        )
    # White with soft edges keeps them, and a class index is never dimmed.
    soft = np.ptp(alpha[alpha > 0]) if alpha.any() else False
    return np.where(shown == 255, alpha[..., None], shown) if soft else shown


def _from_volume(name: str, volume: volumes.Volume, form: str) -> Mask:
    voxels, segments = volume.voxels, dict[str, int]()
    if "Segment0_ID" in volume.fields:
        voxels, segments = _from_segments(name, volume)
    channels = voxels.shape[-1] > 1
    geometry = {"spacing_mm": volume.spacing_mm, "affine": volume.affine}
    pixels = voxels if channels else voxels[..., 0]
    return Mask.checked(name, pixels, form=form, channels=channels, segments=segments, **geometry)


def _from_segments(name: str, volume: volumes.Volume) -> tuple[np.ndarray, dict[str, int]]:
    """Merge 3D Slicer's layers of segments. Where two layers use one value, segments are numbered in their order."""
    fields, layers = volume.fields, volume.voxels.shape[-1]
    keys = [f"Segment{at}_" for at in range(len(fields)) if f"Segment{at}_ID" in fields]
    # Older files have neither field, and a layer for each segment.
    places = [
        (int(fields.get(f"{key}Layer", at)), int(fields.get(f"{key}LabelValue", 1))) for at, key in enumerate(keys)
    ]
    if not all(0 <= layer < layers and 0 < value < 2**16 for layer, value in places):
        raise ValueError("a segment names a layer or a value that it cannot have")
    values = [value for _, value in places]
    numbers = values if len(set(values)) == len(values) else range(1, len(values) + 1)
    merged = np.zeros(volume.voxels.shape[:-1], np.uint16)
    for (layer, value), number in zip(places, numbers, strict=True):
        inside = volume.voxels[..., layer] == value
        if merged[inside].any():
            raise MedbenchError(f"{name} has segments that overlap. Export each to a file of its own.")
        merged[inside] = number
    return merged[..., None], {fields.get(f"{key}Name", key): at for key, at in zip(keys, numbers, strict=True)}
