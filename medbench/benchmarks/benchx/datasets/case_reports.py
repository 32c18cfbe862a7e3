"""The COVID-19 image data collection: films from published case reports, with clinical notes and lung masks."""

from pathlib import Path

import numpy as np

from medbench.benchmarks.benchx.datasets.base import MASKED_SIDE, TASKS, target_for
from medbench.benchmarks.benchx.datasets.joining import Pictures, rows_by_image, texts_in
from medbench.benchmarks.benchx.datasets.masks import MaskFile
from medbench.data.faults import Fault, lost
from medbench.data.listing import Case, Listing
from medbench.data.public.downloads import SUBSET_OF
from medbench.data.sources import DatasetSource
from medbench.data.splitting import split_public
from medbench.data.unpacked import PublishedTable, stem
from medbench.errors import listing

_TABLE = PublishedTable(
    "metadata.csv", ("patientid", "finding", "modality", "filename", "clinical_notes"), "clinical_notes"
)
_MASKS, _COVID = "lung_masks", "COVID-19"
_UNDIAGNOSED = {"", "todo", "Unknown"}


def _list(folder: Path, task: str) -> Listing:
    table = _TABLE.read(folder)
    table = table.take(table.texts("modality") != "CT")
    images, masks = Pictures(folder, _MASKS), Pictures(folder, "images")
    if folder.name in SUBSET_OF.values():  # it has the publisher's whole table
        table = table.take(np.isin([stem(name) for name in table.texts("filename")], list(images.paths)))
    notes = texts_in(table, "clinical_notes")
    findings = [{name.strip() for name in cell.split(",")} - {"No Finding"} for cell in table.texts("finding")]
    target = target_for(task)
    classes = ("other", _COVID) if target.classifies else tuple(sorted(set().union(*findings) - _UNDIAGNOSED))
    found = Listing(side=MASKED_SIDE, label_names=classes, multilabel=not target.classifies, classes=("lung",))
    listed = rows_by_image(table, "filename")
    if repeated := [name for name, rows in listed.items() if len(rows) > 1]:
        found.notes.append(f"Images that have several rows count once, by the first: {listing(repeated)}.")
    for name, (row, *_) in listed.items():
        place, patient = table.where(row), table.columns["patientid"][row]
        case = Case.of(name, images.find(place, name), text=notes[row], patient=patient)
        if findings[row] & _UNDIAGNOSED:
            case.classes = lost("no label", f"{place}: the finding is blank or not yet known.")
        elif found.multilabel:
            case.classes = tuple(map(classes.index, findings[row]))
        else:
            case.classes = (int(any(_COVID in finding for finding in findings[row])),)
        mask = masks.find(place, name)
        case.drawing, case.place = None if isinstance(mask, Fault) else MaskFile(mask[0]), place
        found.cases.append(case)
    split_public(found)
    if target.regions and (unmasked := sum(case.drawing is None for case in found.cases)):
        found.cases = [case for case in found.cases if case.drawing]
        found.notes.append(f"Images left out, as the set has no lung mask for them: {unmasked}.")
    if target.text:
        found.notes.append("The texts are clinical notes from case reports, and often say more than the image shows.")
    return found


SOURCES = tuple(
    DatasetSource(
        name,
        tasks,
        _list,
        holds=_TABLE.is_in,
        is_open=name in SUBSET_OF,
        access="ieee8023/covid-chestxray-dataset on GitHub, with V7 Labs' lung masks",
        licence=f"{licence} by image; masks CC BY 4.0",
        layout=f"metadata.csv, images/ and {_MASKS}/",
    )
    for name, tasks, licence in (("covid_cxr_notes", TASKS, "CC BY-NC-SA"), ("covid_cxr", TASKS[:2], "CC BY or BY-SA"))
)
