"""NIfTI through nibabel, and MetaImage and NRRD through SimpleITK. The first axis is x, and the affine is RAS."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from medbench.errors import MedbenchError, first_line, missing_package
from medbench.io.scan import LPS_TO_RAS, check_size

_FORMATS = {
    ".nii.gz": "NIfTI",
    ".nii": "NIfTI",
    ".mha": "MetaImage",
    ".mhd": "MetaImage",
    ".nrrd": "NRRD",
    ".nhdr": "NRRD",
}
SUFFIXES = tuple(_FORMATS)
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for metres and microns
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Volume:
    """`voxels` is (*space, channels), without the axes of space that have length 1. `fields` is an NRRD's own."""

    voxels: np.ndarray
    spacing_mm: tuple[float, ...]
    affine: np.ndarray
    fields: dict[str, str] = field(default_factory=dict)


def volume_format(path: Path) -> str | None:
    return next((name for suffix, name in _FORMATS.items() if path.name.lower().endswith(suffix)), None)


def is_nifti(path: Path) -> bool:
    return volume_format(path) == "NIfTI"


def read_volume(path: Path) -> Volume:
    if is_nifti(path):
        image, fields = open_nifti(path), {}
        voxels, affine = np.asarray(image.dataobj), image.affine
        spacing = [millimetres_per_unit(image.header) * float(zoom) for zoom in image.header.get_zooms()[:3]]
    else:
        image = read_itk(path)
        fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
        axes, voxels = image.GetDimension(), simple_itk().GetArrayFromImage(image)
        voxels = voxels.transpose(*range(axes)[::-1], *range(axes, voxels.ndim))
        spacing, affine, axes = list(image.GetSpacing()[:3]), np.eye(4), min(axes, 3)
        affine[:axes, :axes] = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:axes, :axes] * spacing
        affine[:axes, 3] = image.GetOrigin()[:axes]
        affine = LPS_TO_RAS @ affine
    kept = [axis for axis in range(len(spacing)) if voxels.shape[axis] > 1 or len(spacing) == 2]
    further = [side for side in voxels.shape[len(spacing) :] if side > 1] or [1]
    if len(further) > 1:
        raise MedbenchError(f"{path} is shaped {voxels.shape}. Save one volume in a file, with or without channels.")
    shape = [*(voxels.shape[axis] for axis in kept), *further]
    return Volume(voxels.reshape(shape), tuple(spacing[axis] for axis in kept), affine, fields)


def open_nifti(path: Path) -> Any:
    """nibabel's image, with its voxels not yet read."""
    import nibabel

    try:
        image = nibabel.load(path)
    except Exception as error:  # damage surfaces from nibabel as almost any exception
        raise MedbenchError(f"{path} is not a readable NIfTI file ({first_line(error)}).") from error
    if not isinstance(image, nibabel.Nifti1Pair) or image.get_data_dtype().kind not in "biuf":
        raise MedbenchError(f"{path} is not a NIfTI file of grey values.")
    check_size(path, image.shape, image.get_data_dtype().itemsize, path.stat().st_size)
    return image


def millimetres_per_unit(header: Any) -> float:
    """A unit that is unset, or has a code that NIfTI does not define, is the millimetre."""
    return _MILLIMETRES.get(int(header["xyzt_units"]) & 0b111, 1.0)


def read_itk(path: Path) -> Any:
    """A MetaImage or NRRD file as a SimpleITK image."""
    itk = simple_itk()
    reader = itk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        components = reader.GetNumberOfComponents()
        sample = itk.Image([1, 1], reader.GetPixelID())
        stored = sum(file.stat().st_size for file in files_of_volume(path))
        check_size(path, reader.GetSize(), components * sample.GetSizeOfPixelComponent(), stored)
        return reader.Execute()
    except RuntimeError as error:
        if "allocate memory" in str(error):
            raise MemoryError from error
        # ITK's own reason is the last error of the system, which is often another file's.
        raise MedbenchError(
            f"{path} is not a readable MetaImage or NRRD file: its header or its voxels are missing, cut short or "
            "damaged. Get it again."
        ) from error


def files_of_volume(path: Path) -> tuple[Path, ...]:
    """The file, and the one that holds its voxels if it is only a header and that one is there."""
    if path.suffix.lower() not in (".mhd", ".nhdr") or not path.is_file():
        return (path,)
    with path.open("rb") as file:
        named = [path.parent / name.decode(errors="replace") for name in _DATA_FILE.findall(file.read(100_000))]
    return (path, *[file for file in named if len(file.name) < 256 and file.is_file()])


def simple_itk() -> Any:
    try:
        import SimpleITK
    except ImportError as error:
        raise missing_package("SimpleITK", "benchmd") from error
    return SimpleITK
