"""A user's listed cases: an image each, with any of labels, a mask, a report and a second view."""

from pathlib import Path

import numpy as np

from medbench.benchmarks.benchx.datasets.base import MASKED_SIDE, PLAIN_SIDE, target_for
from medbench.benchmarks.benchx.datasets.masks import Boxes, MaskFile, check_coded_alike
from medbench.data.cases import multi_hot_of
from medbench.data.choices import Choices
from medbench.data.classes import says_negative
from medbench.data.faults import Fault, lost
from medbench.data.identifying import Contents, identify
from medbench.data.labels import encode_listing
from medbench.data.listing import Case, Listing
from medbench.data.unpacked import stem
from medbench.errors import MedbenchError
from medbench.targets import target_of

NEEDS = {"classification": "label", "segmentation": "region", "report": "text", "retrieval": "text"}
_SIZED_BY, _SIDE_STEP = 16, 32


def fit_for(task: str, listed: Listing, choices: Choices) -> None:
    """Give each case its classes and its mask. For a checkpoint, the truth may be absent."""
    cases, target = listed.cases, target_for(task)
    masked, names = any(case.mask for case in cases), {name for case in cases for name in (case.label or "").split("|")}
    listed.side = _side(cases, identify(cases, choices), MASKED_SIDE if masked else PLAIN_SIDE)
    uses_labels = target.classifies or target.ranked
    for case in cases:
        images = _present(case, "image", *case.files)
        case.fault = (case.fault if uses_labels or target.regions else None) or (
            images if isinstance(images, Fault) else None
        )
        case.alias, case.drawing = stem(case.title), _mask(case, names) if masked else None
    if target.regions:
        check_coded_alike(case.drawing for case in cases)
    labelled = [case for case in cases if case.label is not None and uses_labels]
    encoded = encode_listing(listed, labelled, None, choices)
    listed.classes, listed.label_names, listed.multilabel = (), encoded.classes, target_of(encoded.task).multilabel
    listed.notes[:0] = encoded.notes
    listed.objections = encoded.objections if target.classifies else ()
    for case, flags in zip(
        labelled, multi_hot_of(encoded.labels["all"], len(encoded.classes)) if labelled else (), strict=True
    ):
        case.classes = tuple(np.flatnonzero(flags).tolist())
    truths = {"label": listed.label_names, "region": masked, "text": any(case.text for case in cases)}
    if not truths[NEEDS[task]] and (target.ranked or not choices.seen):
        wanted = {"label": "labels", "region": "masks", "text": "reports"}[NEEDS[task]]
        otherwise = "" if target.ranked else ", or set checkpoint to predict without them"
        cause = " ".join([f"{listed.name} has no {wanted}, which {task} needs.", *listed.read])
        raise MedbenchError(f"{cause} Add a column of them{otherwise}.")
    if target.classifies and len(listed.label_names) == 1 and not listed.multilabel and not choices.seen:
        raise MedbenchError(f"{listed.name} has only the class {listed.label_names[0]!r}. Add cases of another.")


def _present(case: Case, kind: str, *paths: Path) -> tuple[Path, ...] | Fault:
    for path in paths:
        if len(path.name) > 255 or not path.is_file():
            return lost(f"missing {kind}", f"{case.place or case.id}: {path} does not exist.")
    return tuple(path.resolve() for path in paths)


def _mask(case: Case, names: set[str]) -> MaskFile | Boxes | Fault:
    if case.mask is not None:
        paths = _present(case, "mask", case.mask)
        return paths if isinstance(paths, Fault) else MaskFile(paths[0])
    if case.label is not None and all(not name or says_negative(name, names) for name in case.label.split("|")):
        return Boxes()
    return lost("missing mask", f"{case.place or case.image}: the mask is blank.")


def _side(cases: list[Case], contents: list[Contents], most: int) -> int:
    """Small images are not enlarged to `most`."""
    shapes = [each.shape for _, each in sorted(zip((case.title for case in cases), contents, strict=True))]
    longest = max((max(shape[:-1]) for shape in [shape for shape in shapes if shape][:_SIZED_BY]), default=most)
    return min(-(-longest // _SIDE_STEP) * _SIDE_STEP, most)
