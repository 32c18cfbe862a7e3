"""nMAE: a length's error as a share of the image's diagonal in millimetres."""

import hashlib
import math
import os
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medbench import files
from medbench.medvision.scorer.records import Record
from medbench.medvision.scorer.tasks import BadInput, SampleFile, TaskType

Meta = dict[str, Any]  # what the official values files keep of a record
_HASHED = ("image_file", "slice_dim", "slice_idx", "taskID", "label")
_SCALE_LIMITS = {"MEDVISION_SCALED_PS_LOW": 0.5, "MEDVISION_SCALED_PS_HIGH": 3.0}
_ODD_VALUES = (TypeError, ValueError, KeyError, IndexError)


class Header(NamedTuple):
    """`upright_mm` is the spacing along the axes of the volume once it is turned to RAS."""

    shape: tuple[int, ...]
    stored_mm: tuple[float, ...]
    upright_mm: tuple[float, ...]


def meta_of(record: Record, file: SampleFile, task: TaskType) -> Meta:
    doc = record.doc
    return {
        "image_file": doc.image_file,
        "slice_dim": doc.slice_dim,
        "slice_idx": doc.slice_idx,
        "image_size_2d": doc.image_size_2d,
        **({"metric_type": doc.biometric_profile and doc.biometric_profile.metric_type} if task.landmarks else {}),
        "scale_mode": task.scale_mode if file.scaled else None,
        "nmae_precomputed": record.nMAE,
        "taskID": doc.taskID,
        "label": doc.label,
        "pixel_size_scale": record.pixel_size_scale,
    }


def official_nmae(meta: Meta | None, mae: float) -> dict[str, Any]:
    """Return the stored value if there is one, and otherwise from the image's header."""
    if meta and not math.isnan(mae):
        if stored := meta.get("nmae_precomputed"):
            value = stored["NMAE"] if isinstance(stored.get("NMAE"), int | float) else math.nan
            return {"NMAE": value, "success": bool(stored.get("success")) and math.isfinite(value)}
        header = read_header(meta.get("image_file"))
        if header and not math.isnan(diagonal := _diagonal(meta, header.stored_mm)):
            return {"NMAE": mae / diagonal, "success": True}
    return {"NMAE": math.nan, "success": False}


def corrected_nmae(meta: Meta, mae: float, pixel_size: Any = None) -> float:
    """Work the value out anew, from the record's own pixel size if the image is absent."""
    header = read_header(meta.get("image_file"))
    diagonal = _diagonal(meta, header.upright_mm) if header else math.nan
    return mae / (_diagonal(meta, pixel_size, in_plane=True) if math.isnan(diagonal) else diagonal)


def is_length(meta: Meta) -> bool:
    return meta.get("metric_type", "distance") == "distance"


def in_plane_of(values: Any, slice_dim: int) -> list[Any]:
    return [values[axis] for axis in ((1, 2), (0, 2), (0, 1))[slice_dim]]


def pixel_scale(meta: Meta) -> tuple[float, float]:
    """Return by how much a scaledPS prompt overstates the pixel's height and width."""
    if stored := meta.get("pixel_size_scale"):
        return float(stored["s_h"]), float(stored["s_w"])
    if not meta.get("scale_mode"):
        return 1.0, 1.0
    try:
        low, high = (float(os.environ.get(name, default)) for name, default in _SCALE_LIMITS.items())
    except ValueError as error:
        raise BadInput(f"{' and '.join(_SCALE_LIMITS)} must be numbers.") from error
    key = "|".join(str(meta.get(name)) for name in _HASHED).encode(errors="replace")
    seed = int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) % 2**32
    height, width = np.random.RandomState(seed).uniform(low, high, 2).tolist()
    return height, width if meta["scale_mode"] == "anisotropic" else height


def _diagonal(meta: Meta, spacing: Any, *, in_plane: bool = False) -> float:
    try:
        height_mm, width_mm = map(float, spacing if in_plane else in_plane_of(spacing, int(meta["slice_dim"])))
        (height, width), (taller, wider) = map(float, meta["image_size_2d"]), pixel_scale(meta)
        diagonal = math.sqrt((height * height_mm * taller) ** 2 + (width * width_mm * wider) ** 2)
    except BadInput:
        raise
    except (*_ODD_VALUES, OverflowError):
        return math.nan
    return diagonal if 0 < diagonal < math.inf and is_length(meta) else math.nan


def read_header(path: str | None) -> Header | None:
    """Return None if the file cannot be read here, as when it lay on the computer that ran the model."""
    try:
        version = files.stamp(Path(path or ""))
    except (OSError, ValueError):
        return None
    return _header(str(path), version) if version[0] else None


@lru_cache(maxsize=65_536)
def _header(path: str, version: tuple[int, ...]) -> Header | None:
    import nibabel

    from medbench.io.volumes import millimetres_per_unit

    try:
        image = nibabel.load(path)
        stored = tuple(map(float, image.header.get_zooms()[:3]))
        order = np.argsort(nibabel.io_orientation(image.affine)[:, 0]) if min((*image.shape, 1)[:3]) > 1 else range(3)
        unit = millimetres_per_unit(image.header)
        return Header(image.shape, stored, tuple(unit * stored[axis] for axis in order if axis < len(stored)))
    except Exception:  # damage surfaces from nibabel as almost any exception
        return None
