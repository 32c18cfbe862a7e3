"""From a listing of labelled pictures to a dataset at one size."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medbench import files
from medbench.data.cases import Dataset, Split
from medbench.data.choices import Choices
from medbench.data.example_cache import cached_examples
from medbench.data.examples import Examples, Form
from medbench.data.faults import Fault, lost, refuse_if_most, summary_of
from medbench.data.identifying import Contents, identify
from medbench.data.labels import encode_listing
from medbench.data.listing import Case, Listing, metadata_of
from medbench.data.splitting import split_listing, split_public
from medbench.errors import MedbenchError
from medbench.io.images import read_image


def read_pictures(found: Listing, size: int, choices: Choices) -> Dataset:
    """Check, split and decode the listed pictures, each resized to `size` × `size`."""
    contents = identify(found.cases, choices)
    if found.source:
        split_public(found)
    else:
        split_listing(found, choices)
    faults, usable = list(found.faults), []
    for case, each in sorted(zip(found.cases, contents, strict=True), key=lambda pair: pair[0].title):
        if fault := case.fault or _fault_in(case, each):
            faults.append(fault)
        else:
            usable.append((case, each))
    refuse_if_most(len(found.cases) - len(usable), len(found.cases), f"images of {found.name}", faults)
    cases, contents = [case for case, _ in usable], [each for _, each in usable]
    task: Any = choices.task
    encoded = encode_listing(found, cases, task, choices)
    # No held-out image may change the others.
    full_scale = choices.seen and choices.seen.full_scale
    full_scale = full_scale or _full_scale_of(each for case, each in usable if case.split == "train")
    full_scale = full_scale or _full_scale_of(contents)
    readable = [
        Case(case.title, case.image, read=partial(_resized, case.image, full_scale or 255), detail=full_scale)
        for case in cases
    ]
    form = Form((size, size), max(each.shape[-1] for each in contents))
    cached = cached_examples(readable, form, 1, found.name, np.dtype(np.uint8))
    if cached.inputs is None or cached.faults:
        raise MedbenchError(f"{found.name} changed while it was read. {summary_of(cached.faults)}")
    everyone = Split(
        cached.inputs,
        encoded.labels.get("all"),
        np.array([case.title for case in cases]),
        np.array([case.owner for case in cases]) if any(case.patient for case in cases) else None,
        digests=np.array([case.digest for case in cases], np.uint64),
        metadata=metadata_of(cases),
    )
    content = files.fingerprint([files.checksum(case.image) for case in cases], size)
    assigned = np.array([case.split for case in cases])
    columns = [None if each is None else each.tolist() for each in (everyone.ids, everyone.labels, everyone.patients)]
    scale = [f"In images of over 8 bits, {full_scale:,} is white."] if any(each.peak for each in contents) else []
    return Dataset(
        found.name,
        encoded.task,
        encoded.classes,
        everyone.divided(assigned),
        files.fingerprint(content, columns, encoded.classes, assigned.tolist(), *scale),
        notes=(*found.remarks, *encoded.notes, *scale),
        faults=tuple(faults),
        files_checksum=content,
        objections=encoded.objections,
        full_scale=full_scale,
        **found.details,
    )


def _fault_in(case: Case, contents: Contents) -> Fault | None:
    if len(case.image.name) > 255 or not case.image.exists():
        return lost("missing image", f"{case.place or case.id}: there is no image at {case.image}.")
    if contents.error:
        return lost("corrupt file", contents.error)
    if len(contents.shape) != 3 or contents.shape[-1] not in (1, 3):
        return lost("not an image", f"{case.image} is not one 2D image. Save volumes in an .npz file.")
    if contents.peak < 0:
        return lost("not an image", f"{case.image} has signed or fractional pixels. Window it, and save a PNG.")
    return None


def _full_scale_of(contents: Iterable[Contents]) -> int | None:
    """Return the value that becomes white in images of over 8 bits, or None if there are none.

    Scanners store 10 to 14 bits in 16-bit files. One scale for the whole set keeps its images comparable.
    """
    peak = max((each.peak for each in contents), default=0)
    return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits) if peak else None


def _resized(path: Path, full_scale: int, form: Form) -> Examples:
    pixels = read_image(path).pixels
    white = 255 if pixels.dtype == np.uint8 else full_scale
    small = np.rint(np.rint(bilinear(np.minimum(pixels.astype(np.float32), white), *form.space)) * (255 / white))
    return Examples(np.broadcast_to(small, (1, *form.shape)), np.ones((1, 1), bool))


def bilinear(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Resize (rows, columns, channels) as Pillow does, without rounding."""
    bands = (Image.fromarray(band.astype(np.float32)) for band in np.moveaxis(pixels, -1, 0))
    return np.stack([np.asarray(band.resize((columns, rows), Image.Resampling.BILINEAR)) for band in bands], axis=-1)
