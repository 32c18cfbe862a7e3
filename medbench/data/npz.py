"""Datasets in MedMNIST's layout: one .npz with `{train,val,test}_{images,labels}`."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from medbench import files
from medbench.data.cases import SPLITS, Dataset, Images, LabelTask, Split
from medbench.data.choices import Choices
from medbench.data.labels import encode_labels, settled
from medbench.errors import MedbenchError, listing
from medbench.io.archive import Archive, cached_array, map_array

_FEWEST_BRIGHT = 0.01  # of the pixels that must exceed 1 for a set to run from 0 to 255


def read_npz(path: Path, checksum: str, task: LabelTask | None = None, choices: Choices | None = None) -> Dataset:
    """Splits may be missing or unlabelled. `{split}_patients` is used when present. A user's file has `choices`."""
    archive = Archive(path, checksum)
    present = [split for split in SPLITS if f"{split}_images" in archive.names]
    if not present:
        raise MedbenchError(
            f"{path} holds {listing(archive.names) or 'no arrays'}. Save it with train_images, train_labels, "
            "val_images, val_labels, test_images and test_labels."
        )
    arrays = {split: _images(archive, f"{split}_images") for split in present}
    if len({array.shape[1:] for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{split} {array.shape[1:]}" for split, array in arrays.items())
        raise MedbenchError(f"{path}: the splits' images differ in shape ({shapes}). Save them all at one size.")
    notes = []
    if any(array.dtype != np.uint8 for array in arrays.values()):
        scale = _scale_to_bytes(path, arrays)
        arrays = {split: _as_bytes(archive, split, array, scale) for split, array in arrays.items()}
        notes = ["Pixel values between 0 and 1 were scaled to 8 bits."] if scale > 1 else []

    def per_case(kind: str) -> dict[str, np.ndarray]:
        found = {split: archive.read(f"{split}_{kind}") for split in present if f"{split}_{kind}" in archive.names}
        for split, values in found.items():
            if values.ndim not in (1, 2) or len(values) != len(arrays[split]):
                raise MedbenchError(
                    f"{path}: {split}_{kind} is shaped {values.shape}, for {len(arrays[split])} images. "
                    "Give one row per image."
                )
        return found

    encoded = encode_labels(per_case("labels"), task, str(path))
    encoded = settled(encoded, choices) if choices else encoded
    patients = {split: ids.ravel().astype(str) for split, ids in per_case("patients").items()}
    splits = {
        split: Split(
            Images.of(array),
            encoded.labels.get(split),
            np.arange(len(array)),
            patients.get(split),
            metadata=_metadata(archive, split, len(array)),
        )
        for split, array in arrays.items()
    }
    return Dataset(
        path.stem,
        encoded.task,
        encoded.classes,
        splits,
        files.fingerprint(checksum, encoded.classes) if choices else checksum,
        "user",
        notes=(*notes, *encoded.notes),
        files_checksum=checksum,
        objections=encoded.objections,
    )


def _metadata(archive: Archive, split: str, cases: int) -> np.ndarray | None:
    """Return the split's other arrays of one value for each case, such as `test_site`."""
    columns = {}
    for name in (name for name in archive.names if name.startswith(f"{split}_")):
        if (header := name.removeprefix(f"{split}_")) not in ("images", "labels", "patients"):
            with suppress(MedbenchError):  # such as a pickled array, which no run needs
                if (values := archive.read(name)).shape in ((cases,), (cases, 1)):
                    columns[header] = values.ravel().astype(str).tolist()
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return np.array(rows, object) if rows else None


def _images(archive: Archive, name: str) -> np.ndarray:
    """The array as (cases, *space, channels)."""
    array = archive.read(name)
    stored = array.shape
    if array.ndim in (4, 5) and stored[1] in (1, 3) and stored[-1] not in (1, 3):
        array = np.moveaxis(array, 1, -1)
    elif array.ndim == 3 or (array.ndim == 4 and stored[-1] not in (1, 3)):
        array = array[..., None]
    usable = array.ndim in (4, 5) and array.shape[-1] in (1, 3) and min(array.shape[1:-1]) > 4
    if not usable or not array.size or array.dtype.kind not in "buif":
        raise MedbenchError(
            f"{archive.path}: {name} is {array.dtype} shaped {stored}. Save 8-bit images at least 5 pixels a side, "
            "as (N, H, W) for grey, (N, H, W, 3) for colour or (N, D, H, W) for volumes."
        )
    return array


def _scale_to_bytes(path: Path, arrays: dict[str, np.ndarray]) -> int:
    """The factor that brings every split to 0-255."""
    highest = {}
    for split, array in arrays.items():
        ranges = np.array([(block.min(), block.max()) for block in Images.of(array).blocks()], float)
        low, highest[split] = ranges.min(), ranges.max()
        if not 0 <= low <= highest[split] <= 255:
            raise MedbenchError(
                f"{path}: {split}_images runs from {low:g} to {highest[split]:g}. Window it to 0-255 and save it as "
                "uint8; medbench does not guess a window."
            )
    if min(highest.values()) <= 1 < max(highest.values()):
        peaks = ", ".join(f"{split} {value:g}" for split, value in highest.items())
        raise MedbenchError(f"{path}: the splits' brightest pixels differ in scale ({peaks}). Save them all as uint8.")
    blocks = (block for array in arrays.values() for block in Images.of(array).blocks())
    if max(highest.values()) > 1 and next(iter(arrays.values())).dtype.kind == "f":
        over = np.concatenate([(block.reshape(len(block), -1) > 1).mean(axis=1) for block in blocks])
        if over.mean() < _FEWEST_BRIGHT:
            raise MedbenchError(
                f"{path}: nearly all pixels lie within 0-1, but the brightest is {max(highest.values()):g}. "
                "Clip them to 0-1, or save them as uint8."
            )
    return 255 if max(highest.values()) <= 1 else 1


def _as_bytes(archive: Archive, split: str, array: np.ndarray, scale: int) -> np.ndarray:
    target = archive.cache / f"{split}_images_8bit.npy"
    with cached_array(target, array.size) as partial:
        if partial:
            with partial.open("wb") as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(file, header)
                for block in Images.of(array).blocks():
                    file.write(np.rint(block.astype(np.float32) * scale).astype(np.uint8).tobytes())
    return map_array(target)
