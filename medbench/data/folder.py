"""From a listing of labelled pictures to a dataset at one size."""

import numpy as np

from medbench import files
from medbench.data.cases import Dataset, Images, Split, Task
from medbench.data.choices import Choices
from medbench.data.faults import Fault
from medbench.data.identifying import Contents
from medbench.data.labels import encode_listing
from medbench.data.listing import Case, Listing
from medbench.data.pictures import decode_all, full_scale_of
from medbench.errors import MedbenchError


def read_pictures(found: Listing, contents: list[Contents], size: int, task: Task | None, choices: Choices) -> Dataset:
    """The entries have their splits, and `contents` is what `identify` found in them."""
    faults, usable = [], []
    for entry, each in sorted(zip(found.entries, contents, strict=True), key=lambda pair: pair[0].title):
        if fault := entry.fault or _fault_in(entry, each):
            faults.append(fault)
        else:
            usable.append((entry, each))
    if 2 * len(usable) < len(found.entries):
        raise MedbenchError(f"Most images of {found.name} cannot be used. {' '.join(f.message for f in faults[:3])}")
    entries, contents = [entry for entry, _ in usable], [each for _, each in usable]
    encoded = encode_listing(found, entries, task, choices)
    # No held-out image may change the others.
    full_scale = choices.seen and choices.seen.full_scale
    full_scale = full_scale or full_scale_of(each for entry, each in usable if entry.split == "train")
    full_scale = full_scale or full_scale_of(contents)
    paths = [entry.image for entry in entries]
    content = files.fingerprint([files.checksum(path) for path in paths], size)
    cases = Split(
        Images.of(decode_all(paths, contents, size, full_scale, content)),
        encoded.labels.get("all"),
        np.array([entry.title for entry in entries]),
        np.array([entry.patient or entry.title for entry in entries]) if any(e.patient for e in entries) else None,
        digests=np.array([entry.digest for entry in entries], np.uint64),
    )
    assigned = np.array([entry.split for entry in entries])
    columns = [None if column is None else column.tolist() for column in (cases.ids, cases.labels, cases.patients)]
    scale = [f"In images of over 8 bits, {full_scale:,} is white."] if any(each.peak for each in contents) else []
    return Dataset(
        found.name,
        encoded.task,
        encoded.classes,
        cases.divided(assigned),
        files.fingerprint(content, columns, encoded.classes, assigned.tolist(), *scale),
        "user",
        notes=(*found.notes, *encoded.notes, *scale),
        faults=tuple(faults),
        files_checksum=content,
        objections=encoded.objections,
        full_scale=full_scale,
        **found.details,
    )


def _fault_in(entry: Case, contents: Contents) -> Fault | None:
    if len(entry.image.name) > 255 or not entry.image.exists():
        return Fault("missing image", "case", f"{entry.place or entry.id}: there is no image at {entry.image}.")
    if contents.error:
        return Fault("corrupt file", "case", contents.error)
    if len(contents.shape) != 3 or contents.shape[-1] not in (1, 3):
        return Fault("not an image", "case", f"{entry.image} is not one 2D image. Save volumes in an .npz file.")
    if contents.peak < 0:
        return Fault(
            "not an image", "case", f"{entry.image} has signed or fractional pixels. Window it, and save a PNG."
        )
    return None
