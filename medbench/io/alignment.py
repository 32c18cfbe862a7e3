"""Laying a mask on its image, or on another mask."""

from dataclasses import replace

import numpy as np

from medbench.errors import MedbenchError, ask, option
from medbench.io.grids import as_stored, gap_mm, orientation_of, turn_of, upright
from medbench.io.masks import Mask
from medbench.io.scan import Scan

_SAME_AFFINE = 0.01


def on_grid_of(scan: Scan, mask: Mask) -> np.ndarray:
    """Return the mask's pixels, turned as the scan's were. Refuse a mask that does not lie on the scan."""
    if mask.pixels.ndim == 3 == len(scan.space) and scan.affine is not None:
        mask = _uncropped(_turned(mask, scan.affine), as_stored(scan.pixels, scan.affine).shape[:3], scan.affine)
    pixels, affine = mask.pixels, scan.affine if mask.affine is None else mask.affine
    if pixels.ndim == 3 == len(scan.space) and scan.affine is None and mask.affine is not None:
        raise MedbenchError(f"{mask.name} has a position in the scanner, and its image has none. Save both as NIfTI.")
    if pixels.ndim == len(scan.space) and (scan.affine is None) != (mask.affine is None):
        # Viewers write a NIfTI's columns first, and scripts often its rows.
        if pixels.shape == pixels.shape[::-1]:
            raise MedbenchError(
                f"{mask.name} and its image are square and only one is NIfTI, MetaImage or NRRD, so which axis is "
                "which is unknown. Save both alike."
            )
        pixels = pixels.T if pixels.ndim == 2 and pixels.T.shape == scan.space else pixels
    if pixels.ndim == 3 == len(scan.space) and affine is not None:
        pixels = upright(pixels, affine)
    if pixels.shape != scan.space:
        raise MedbenchError(f"{mask.name} is shaped {pixels.shape}, and its image {scan.space}.")
    if pixels.ndim == 3 and scan.affine is not None and mask.affine is not None and scan.spacing_mm is not None:
        gap = gap_mm(scan.space, scan.affine, mask.affine)
        if gap > max(scan.spacing_mm) / 2:
            raise MedbenchError(f"{mask.name} lies {gap:.1f} mm from its image: their origin or spacing differs.")
    return pixels


def aligned(true: Mask, predicted: Mask, nifti_axes: str | None) -> tuple[Mask, Mask]:
    """Return both masks on one grid, with the truth's order of axes, or refuse them if there is none."""
    placed = True
    if true.affine is not None and predicted.affine is not None:
        ours, theirs = orientation_of(true.affine), orientation_of(predicted.affine)
        predicted = _uncropped(_turned(predicted, true.affine), true.pixels.shape, true.affine)
        assert predicted.affine is not None
        true = _uncropped(true, predicted.pixels.shape, predicted.affine)
        assert true.affine is not None
        placed = np.allclose(true.affine, predicted.affine, atol=_SAME_AFFINE)
        if not placed and ours != theirs:
            raise MedbenchError(
                f"{predicted.name} is oriented {theirs}, and {true.name} is {ours}, and they lie in different places. "
                "Save the prediction on the truth's grid, with its affine."
            )
    elif (true.affine is None) != (predicted.affine is None) and _is_reversed(true, predicted, nifti_axes):
        predicted = replace(predicted, pixels=predicted.pixels.T, form=f"{predicted.form} (axes reversed)")
    if true.pixels.shape != predicted.pixels.shape:
        turned = sorted(true.pixels.shape) == sorted(predicted.pixels.shape)
        raise MedbenchError(
            f"{predicted.name} is shaped {predicted.pixels.shape}, and {true.name} is {true.pixels.shape}. "
            + ("Put its axes in the truth's order." if turned else "Resample it to the truth's size.")
        )
    if not placed:
        raise MedbenchError(
            f"{predicted.name} has another origin, spacing or tilt than {true.name}. Save it with the truth's affine."
        )
    return true, predicted


def _is_reversed(true: Mask, predicted: Mask, nifti_axes: str | None) -> bool:
    """Tell whether the one with an affine has its axes in the other's reverse order."""
    shape = true.pixels.shape
    if predicted.pixels.shape != shape[::-1]:
        return False
    if nifti_axes is None and len(set(shape)) < len(shape):
        placed, plain = (predicted, true) if true.affine is None else (true, predicted)
        raise ask(
            f"{placed.name} is {placed.form} and {plain.name} is not, and their shape does not show which axis is "
            "which. The order is xy if the first axis runs across the other's columns, as viewers and SimpleITK save "
            "it, and yx if the same array was saved as it stands.",
            option,
            "nifti_axes",
            ["xy", "yx"] if shape == shape[::-1] else ["xy"],
        )
    return nifti_axes != "yx"


def _turned(mask: Mask, affine: np.ndarray) -> Mask:
    """Return a volume with its axes in the order and direction of another affine's."""
    from nibabel.orientations import apply_orientation, inv_ornt_aff, ornt_transform

    if mask.affine is None or mask.pixels.ndim != 3:
        return mask
    turn = ornt_transform(turn_of(mask.affine), turn_of(affine))
    turned = mask.affine @ inv_ornt_aff(turn, mask.pixels.shape)
    return replace(mask, pixels=apply_orientation(mask.pixels, turn), affine=turned)


def _uncropped(mask: Mask, shape: tuple[int, ...], affine: np.ndarray) -> Mask:
    """Put a segmentation that 3D Slicer cropped to its segments back on a grid that it is a part of."""
    if not mask.segments or mask.affine is None or not mask.pixels.ndim == len(shape) == 3:
        return mask
    start = np.rint(np.linalg.pinv(np.nan_to_num(affine)) @ mask.affine[:, 3])[:3].astype(int)
    after = np.array(shape) - start - mask.pixels.shape
    moved = affine @ np.vstack([np.column_stack([np.eye(3), start]), [0, 0, 0, 1]])
    if min(*start, *after) < 0 or not np.allclose(moved, mask.affine, atol=_SAME_AFFINE):
        return mask
    return replace(mask, pixels=np.pad(mask.pixels, np.column_stack([start, after])), affine=affine)
