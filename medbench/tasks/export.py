"""What a run predicted, as files that other tools and `medbench score` read."""

import gzip
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np
import pandas as pd
from PIL import Image

from medbench.arrays import contiguous
from medbench.data.cases import OBJECT, Dataset
from medbench.data.predictions import Predictions
from medbench.io.grids import as_stored
from medbench.io.images import read_image


def object_table(per_image: np.ndarray | None, geometry: Sequence[str]) -> pd.DataFrame:
    assert per_image is not None
    arrays = [load() for load in per_image]
    table = pd.DataFrame(np.concatenate(arrays), columns=[*OBJECT, *geometry])
    table.insert(0, "image", np.repeat(np.arange(len(arrays)), [len(array) for array in arrays]))
    return table.astype({"label": int, "crowd": bool, "difficult": bool})


def objects(predictions: Predictions, geometry: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Return the last split's boxes or ellipses as a table."""
    name, cases = list(predictions.splits.items())[-1]
    table = object_table(cases.found, geometry)
    named = table.assign(id=cases.ids[table["image"]], label=np.array(predictions.classes)[table["label"]])
    return {f"{name}_objects.csv": named[["id", "label", *geometry, "score"]]}


def masks(
    predictions: Predictions, dataset: Dataset, what: str, pixels: Callable[[np.ndarray, tuple[int, ...]], np.ndarray]
) -> dict[str, bytes]:
    """Return the last split's masks or score maps in a zip file. `pixels` brings each to its image's own size."""
    name, cases = list(predictions.splits.items())[-1]
    assert cases.found is not None
    split, content = dataset.splits[name], io.BytesIO()
    with ZipFile(content, "w") as archive:
        for row, (case, load) in enumerate(zip(cases.ids, cases.found, strict=True)):
            mask = pixels(load(), split.images.space_of(row))
            source = None if split.sources is None else Path(split.sources[row])
            suffix, saved = (".png", _png(mask)) if mask.ndim == 2 else (".nii.gz", _nifti(mask, source))
            # An id from a user's table must not lead out of the folder that the archive is unpacked in.
            inside = "/".join(part for part in str(case).replace(":", "").split("/") if part not in ("", ".", ".."))
            archive.writestr(ZipInfo(inside + suffix), saved)
    return {f"{name}_{what}.zip": content.getvalue()}


def _png(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=3)
    return content.getvalue()


def _nifti(mask: np.ndarray, source: Path | None) -> bytes:
    """Return a NIfTI file on the grid of the image's own file."""
    import nibabel

    affine = None if source is None else read_image(source).affine
    image = (
        nibabel.Nifti1Image(mask, np.eye(4))
        if affine is None
        else nibabel.Nifti1Image(contiguous(as_stored(mask, affine).T).T, affine)
    )
    return gzip.compress(image.to_bytes(), 3, mtime=0)
