"""CT scans in one orientation, cut into windows.

Rows run from front to back, columns from the patient's right to left, and slices from the feet to the head.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medbench.data.examples import Form
from medbench.data.faults import Fault, Unusable, lost, unusable_as
from medbench.data.geometry import resize
from medbench.io.dicom import dataset_in, modality_values, parsing
from medbench.io.grids import upright
from medbench.io.scan import decoding
from medbench.io.volumes import is_nifti, open_nifti, read_itk, simple_itk

_LOWEST_HU, _HIGHEST_HU, _AIR_HU = -1350, 150, -1000
SAME_PLACE_MM = 0.01
_LEAST_AXIAL = 0.8  # the cosine between a slice's normal and the body's axis


class Series(NamedTuple):
    """`hounsfield` is (slices, side, side). `uids` gives the slice of each SOP instance."""

    hounsfield: np.ndarray
    z_mm: np.ndarray
    uids: dict[str, int]
    faults: tuple[Fault, ...]


class _Slice(NamedTuple):
    z_mm: float
    number: int
    uid: str
    series: str
    hounsfield: np.ndarray


def read_series(paths: Sequence[Path], form: Form, *, gaps: bool = False) -> Series:
    """Each slice is shrunk as it is read. Of those at one position, the lowest instance number is kept.

    A gap between slices means that files are missing, unless `gaps` says that the series was published so.
    """
    slices, folder = sorted((_read_slice(path, form) for path in paths), key=lambda each: each[:3]), paths[0].parent
    if len({each.series for each in slices}) > 1:
        raise Unusable("several series", f"{folder} holds the slices of several series. Give each its own folder.")
    kept, uids = slices[:1], {}
    for each in slices:
        if each.z_mm - kept[-1].z_mm > SAME_PLACE_MM:
            kept.append(each)
        uids[each.uid] = len(kept) - 1
    if len(kept) < 2:
        raise Unusable("missing slice", f"{folder} holds only one slice.")
    z_mm = np.array([each.z_mm for each in kept])
    if (steps := np.diff(z_mm)).max() > 1.5 * np.median(steps) and not gaps:
        raise Unusable("missing slice", f"{folder} lacks slices above z = {z_mm[steps.argmax()]:g} mm.")
    repeats = lost("repeated slice", f"{folder}: {len(slices) - len(kept)} repeated slices were left out.")
    hounsfield = _checked(np.stack([each.hounsfield for each in kept]), folder)
    return Series(hounsfield, z_mm, uids, (repeats,) if len(kept) < len(slices) else ())


def _read_slice(path: Path, form: Form) -> _Slice:
    with unusable_as("unreadable file"), parsing(path):
        dicom = dataset_in(path)
        pixels = modality_values(dicom)
        across, down = np.array(dicom.ImageOrientationPatient, float).reshape(2, 3)
        place = float(dicom.ImagePositionPatient[2]), int(dicom.get("InstanceNumber") or 0)
        uids = str(dicom.SOPInstanceUID), str(dicom.SeriesInstanceUID)
    if pixels.ndim != 2 or abs(np.cross(across, down)[2]) < _LEAST_AXIAL:
        raise Unusable("not axial", f"{path} is not one axial slice. Convert its series to NIfTI.")
    if abs(across[1]) > abs(across[0]):
        pixels, across, down = pixels.T, down, across
    pixels = pixels[:: 1 if down[1] > 0 else -1, :: 1 if across[0] > 0 else -1]
    return _Slice(*place, *uids, resize(np.ascontiguousarray(pixels), form.space[:2]))


def read_volume(path: Path) -> Any:
    """A MetaImage, NRRD or NIfTI file as a SimpleITK image, turned."""
    with unusable_as("unreadable file"), decoding(path, "volume"):
        image = _from_nifti(path) if is_nifti(path) else read_itk(path)
        if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
            raise Unusable("not a volume", f"{path} is shaped {image.GetSize()}, and not one grey volume.")
        return simple_itk().DICOMOrient(image, "LPS")


def _from_nifti(path: Path) -> Any:
    """In LPS order, which is also what a file with no orientation is taken to have."""
    image = open_nifti(path)
    if len(image.shape) < 3 or max(image.shape[3:], default=1) > 1:
        raise Unusable("not a volume", f"{path} is shaped {image.shape}, and not one grey volume.")
    volume = np.asarray(image.dataobj).reshape(image.shape[:3])
    if image.header["sform_code"] or image.header["qform_code"]:
        volume = upright(volume, image.affine)[::-1, ::-1]
    return simple_itk().GetImageFromArray(volume.T.astype(np.float32, "C"))


def voxels(image: Any) -> np.ndarray:
    """(slices, rows, columns), valid only while `image` lives."""
    return simple_itk().GetArrayViewFromImage(image)


def shrunk(image: Any, path: Path, form: Form) -> np.ndarray:
    return _checked(np.stack([resize(plane, form.space[:2]) for plane in voxels(image)]), path)


def spans(slices: int, form: Form, stride: int = 0) -> list[slice]:
    """Windows that cover every slice. Without a `stride`, they do not overlap."""
    depth = form.space[2]
    stride = stride or depth
    return [slice(start, start + depth) for start in range(0, max(slices - depth, 0) + stride, stride)]


def windows(hounsfield: np.ndarray, cuts: Sequence[slice], form: Form) -> np.ndarray:
    """A short last window is filled with air."""
    inputs = np.full((len(cuts), *form.shape), _AIR_HU, np.float32)
    for window, cut in zip(inputs, cuts, strict=True):
        window[:, :, : len(hounsfield[cut])] = np.moveaxis(hounsfield[cut], 0, -1)[..., None]
    np.clip(inputs, _LOWEST_HU, _HIGHEST_HU, out=inputs)
    inputs -= _LOWEST_HU
    inputs /= _HIGHEST_HU - _LOWEST_HU
    return inputs


def window_flags(marked: np.ndarray, cuts: Sequence[slice], fewest: int) -> np.ndarray:
    """From (slices, classes) to (windows, classes): true with at least `fewest` marked slices."""
    return np.array([marked[cut].sum(axis=0) >= fewest for cut in cuts])


def _checked(hounsfield: np.ndarray, path: Path) -> np.ndarray:
    if not np.isfinite(hounsfield).all() or hounsfield.min() >= 0:
        span = f"{hounsfield.min():g} to {hounsfield.max():g}"
        raise Unusable("unknown unit", f"{path} runs from {span}, so it is not in Hounsfield units, with air at -1000.")
    return hounsfield
