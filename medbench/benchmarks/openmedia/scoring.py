"""OpenMedIA's metrics, and what a run found as files that other tools and `medbench score` read."""

import gzip
import io
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np
import pandas as pd
from PIL import Image

from medbench import judging
from medbench.data.cases import REGION_TASKS, Dataset
from medbench.data.geometry import resize
from medbench.data.predictions import Predicted, Predictions
from medbench.io.grids import as_stored
from medbench.io.images import read_scan


def metrics(task: str, cases: Predicted) -> tuple[str, ...]:
    if task in REGION_TASKS:
        return judging.region_metrics(task, cases)
    return ("acc", "f1", "auc") if task == "binary" else ("acc", "f1", "macro_f1", "auc")


def found_files(
    predictions: Predictions, scores: pd.DataFrame, dataset: Dataset, run: str
) -> dict[str, bytes | pd.DataFrame]:
    """The last split's objects as a table, or its masks or score maps in a zip file, at each image's own resolution."""
    name, cases = list(predictions.splits.items())[-1]
    if cases.found is None:
        return {}
    if predictions.task in judging.GEOMETRY:
        table = judging.object_table(cases.found, predictions.task)
        named = table.assign(id=cases.ids[table["image"]], label=np.array(predictions.classes)[table["label"]])
        return {f"{name}_objects.csv": named[["id", "label", *judging.GEOMETRY[predictions.task], "score"]]}
    split, content = dataset.splits[name], io.BytesIO()
    with ZipFile(content, "w") as archive:
        for row, (case, load) in enumerate(zip(cases.ids, cases.found, strict=True)):
            found = load()
            if predictions.task == "localization":
                found = np.rint(255 * resize(found, split.images.space_of(row))).astype(np.uint8)
            source = None if split.sources is None else Path(split.sources[row])
            suffix, saved = (".png", _png(found)) if found.ndim == 2 else (".nii.gz", _nifti(found, source))
            # An id from a user's table must not lead out of the folder that the archive is unpacked in.
            inside = "/".join(part for part in str(case).replace(":", "").split("/") if part not in ("", ".", ".."))
            archive.writestr(ZipInfo(inside + suffix), saved)
    return {f"{name}_{'maps' if predictions.task == 'localization' else 'masks'}.zip": content.getvalue()}


def _png(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=3)
    return content.getvalue()


def _nifti(mask: np.ndarray, source: Path | None) -> bytes:
    """On the grid of the image's own file."""
    import nibabel

    affine = None if source is None else read_scan(source).affine
    image = (
        nibabel.Nifti1Image(mask, np.eye(4)) if affine is None else nibabel.Nifti1Image(as_stored(mask, affine), affine)
    )
    return gzip.compress(image.to_bytes(), 3, mtime=0)
