"""DICOM files and series, through pydicom."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench.errors import MedbenchError, first_line
from medbench.io.pictures import grey_if_it_is
from medbench.io.scan import LPS_TO_RAS, Scan

SUFFIXES = (".dcm", ".dicom", ".ima")


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Wrap every use of a dataset in this, because pydicom parses an element only when it is asked for."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # damage surfaces from pydicom as almost any exception
        raise MedbenchError(f"{path} is not a readable DICOM image ({first_line(error)}).") from error


def dataset_in(path: Path, *, pixels: bool = True) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=not pixels)


def modality_values(dicom: Any) -> np.ndarray:
    """The stored values after their rescaling, such as Hounsfield units."""
    from pydicom.pixels import apply_modality_lut

    return apply_modality_lut(dicom.pixel_array, dicom)


def windowed_values(dicom: Any) -> np.ndarray:
    """The modality's values after the file's own window or VOI table."""
    from pydicom.pixels import apply_voi_lut

    return apply_voi_lut(modality_values(dicom), dicom)


def is_grey(dicom: Any) -> bool:
    return dicom is not None and dicom.PhotometricInterpretation.startswith("MONOCHROME")


def is_inverted(dicom: Any) -> bool:
    return dicom.PhotometricInterpretation == "MONOCHROME1"


def read_dicom(path: Path) -> Scan:
    """One file, or a folder that holds one series."""
    paths = (
        sorted(file for file in path.glob("[!.]*") if file.is_file() and is_dicom(file)) if path.is_dir() else [path]
    )
    with parsing(path):
        slices = [dataset_in(file) for file in paths]
        scan = _series(slices) if len(slices) != 1 else _single(slices[0])
        return replace(scan, patient=str(slices[0].get("PatientID") or "") or None)


def _frames(dicom: Any) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        return grey_if_it_is(apply_color_lut(dicom.pixel_array, dicom))
    if dicom.SamplesPerPixel == 3:
        return grey_if_it_is(dicom.pixel_array)
    rescaled = (dicom.get("RescaleSlope") or 1, dicom.get("RescaleIntercept") or 0) != (1, 0)
    pixels = modality_values(dicom) if rescaled or "ModalityLUTSequence" in dicom else dicom.pixel_array
    if is_inverted(dicom):
        pixels = 255 - pixels if pixels.dtype == np.uint8 else pixels.max() - pixels.astype(np.float32)
    return pixels[..., None]


def _single(dicom: Any) -> Scan:
    pixels = _frames(dicom)
    spacing = np.atleast_1d(dicom.get("PixelSpacing") or dicom.get("ImagerPixelSpacing") or ()).tolist()
    if pixels.ndim == 4:
        spacing.insert(0, dicom.get("SpacingBetweenSlices") or dicom.get("SliceThickness") or 0)
    known = len(spacing) == pixels.ndim - 1 and all(isinstance(side, float) and side > 0 for side in spacing)
    return Scan(pixels, tuple(map(float, spacing)) if known else None, dicom=dicom)


def _series(slices: list[Any]) -> Scan:
    if len({dicom.get("SeriesInstanceUID") for dicom in slices}) != 1:
        raise ValueError("the folder must hold the slices of exactly one series")
    across, down = np.array(slices[0].ImageOrientationPatient, float).reshape(2, 3)
    positions = np.array([dicom.ImagePositionPatient for dicom in slices], float)
    order = np.argsort(positions @ np.cross(across, down))
    steps = np.diff(positions[order], axis=0)
    if np.abs(steps - steps.mean(axis=0)).max() >= 0.1 * np.linalg.norm(steps.mean(axis=0)):
        raise ValueError("its slices are unevenly spaced, so one is missing or repeated")
    row_mm, column_mm = map(float, slices[0].PixelSpacing)
    affine = np.eye(4)
    affine[:3] = np.column_stack([down * row_mm, across * column_mm, steps.mean(axis=0), positions[order[0]]])
    spacing = tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
    return Scan(np.stack([_frames(slices[at]) for at in order], axis=2), spacing, LPS_TO_RAS @ affine)
