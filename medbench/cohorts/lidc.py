"""LIDC-IDRI: DICOM series, and an XML file of four readers' marks for each."""

import re
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from medbench.cohorts.base import Examples, Form, Item, Listing
from medbench.cohorts.unpacked import files_below, head, near_the_top, read_xml
from medbench.cohorts.volumes import Series, read_series, spans, window_flags, windows
from medbench.data.faults import Fault, Unusable
from medbench.errors import first_line

_SCANS = 1018
_FEWEST_READERS = 3
_FEWEST_SLICES = 4


def holds(folder: Path) -> bool:
    return any(near_the_top(folder, r"LIDC-IDRI-\d{4}|tcia-lidc-xml"))


def list_scans(folder: Path, form: Form) -> Listing:
    folders: dict[Path, list[Path]] = {}
    xmls: list[Path] = []
    for path in files_below(folder, (".dcm", ".xml")):
        (xmls if path.suffix.lower() == ".xml" else folders.setdefault(path.parent, [])).append(path)
    annotations, listing, others = _by_series(xmls), Listing([], _SCANS), 0
    seen: dict[str, Path] = {}
    for parent, paths in folders.items():
        try:
            modality, series, patient = _identity(paths[0])
        except Unusable as error:
            listing.faults.append(error.fault)
            continue
        if modality != "CT":
            others += 1
        elif series not in annotations:
            listing.faults.append(Fault("no label", "case", f"{parent} has no label: no XML file names its series."))
        elif seen.setdefault(series, parent) != parent:
            listing.faults.append(Fault("ambiguous file", "case", f"{parent} repeats the series in {seen[series]}."))
        else:
            read = partial(_read_scan, paths, annotations[series])
            listing.items.append(Item(series, (annotations[series], *paths), read, patient=patient or None))
    if others:
        listing.notes.append(f"Series left out as they are not CT: {others:,}.")
    return listing


def _by_series(xmls: list[Path]) -> dict[str, Path]:
    """Where a series has several files, a correction counts before the XML archive, and that before other copies."""
    annotations: dict[str, Path] = {}
    for path in sorted(xmls, key=lambda path: ("correction" not in path.name, "tcia-lidc-xml" not in path.parts)):
        text = head(path)
        # The radiographs' files have another root.
        if "LidcReadMessage" in text and (uid := re.search(r"<SeriesInstanceUid>\s*([\d.]+)", text, re.IGNORECASE)):
            annotations.setdefault(uid[1], path)
    return annotations


def _identity(path: Path) -> tuple[str, ...]:
    import pydicom

    tags = ["Modality", "SeriesInstanceUID", "PatientID"]
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=tags)
            return str(header.Modality), str(header.SeriesInstanceUID), str(header.get("PatientID") or "")
    except Exception as error:  # damage surfaces from pydicom as almost any exception
        raise Unusable("unreadable file", f"{path} is not a readable DICOM file ({first_line(error)}).") from error


def _read_scan(paths: Sequence[Path], xml: Path, form: Form) -> Examples:
    readers = read_xml(xml).findall("{*}readingSession")
    if len(readers) < _FEWEST_READERS:
        raise Unusable("no label", f"{xml} has {len(readers)} readers, and a label takes {_FEWEST_READERS}.")
    series = read_series(paths, form)
    marks = np.zeros((len(readers), len(series.z_mm), 2), bool)
    for marked, reader in zip(marks, readers, strict=True):
        for nodule in reader.iterfind("{*}unblindedReadNodule"):
            large = nodule.find("{*}characteristics/*") is not None
            for outline in nodule.iterfind("{*}roi"):
                marked[_slice_of(outline, series, xml), int(large)] = True
    cuts = spans(len(series.z_mm), form)
    flags = window_flags(marks.sum(axis=0) >= _FEWEST_READERS, cuts, _FEWEST_SLICES)
    return Examples(windows(series.hounsfield, cuts, form), flags, series.faults)


def _slice_of(outline: Element, series: Series, xml: Path) -> int:
    stated = outline.findtext("{*}imageZposition", "").strip()
    try:
        gaps_mm = np.abs(series.z_mm - float(stated))
    except ValueError:
        gaps_mm = np.array([np.inf])
    if gaps_mm.min() < np.median(np.diff(series.z_mm)) / 2:
        return int(gaps_mm.argmin())
    if (uid := outline.findtext("{*}imageSOP_UID", "").strip()) in series.uids:
        return series.uids[uid]
    raise Unusable("missing slice", f"{xml} marks a nodule at z = {stated!r}, where its series has no slice.")
