"""Sleep EEG: SHHS-1 and ISRUC's subgroup I."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from medbench.benchmarks.benchmd.datasets.nights import Convention, rate_of_night, read_night
from medbench.data.faults import Unusable, lost
from medbench.data.listing import Case, Listing
from medbench.data.sources import DatasetSource
from medbench.data.unpacked import by_name, files_below, near_the_top, rivalry

# SHHS was scored with stages 3 and 4, which together are N3. It calls C3 its second EEG.
_SHHS = Convention({"0": 0, "1": 1, "2": 2, "3": 3, "4": 3, "5": 4}, 125, (("eegsec", "eeg2"), ("eeg",)))
_ISRUC = Convention({"0": 0, "1": 1, "2": 2, "3": 3, "5": 4}, 25)
_SHHS_EDF, _SHHS_STAGES = r"(shhs1-\d+)\.edf", r"(shhs1-\d+)-profusion\.xml"
_ISRUC_EDF, _ISRUC_STAGES = r"(\d+)\.(?:rec|edf)", r"(\d+)_1\.txt"
_ISRUC_EXCLUDED = ("8", "18")
_ISRUC_OTHER_GROUPS = r".*subgroup[ _-]?(II|III|2|3)"
_SHHS_NIGHTS, _ISRUC_NIGHTS = 5793, 98


def _subject(pattern: str, path: Path) -> str | None:
    return match[1] if (match := re.fullmatch(pattern, path.name, re.IGNORECASE)) else None


def _by_subject(folder: Path, pattern: str, skipped: str = "") -> dict[str, list[Path]]:
    return by_name(files_below(folder, (".edf", ".rec", ".xml", ".txt"), skipped), partial(_subject, pattern))


def _list_nights(
    edfs: dict[str, list[Path]], hypnograms: dict[str, list[Path]], convention: Convention, complete: int
) -> Listing:
    listing = Listing(complete=complete)
    for subject, paths in sorted(edfs.items()):
        if subject not in hypnograms:
            listing.faults.append(lost("no label", f"{paths[0]} has no hypnogram."))
        elif fault := rivalry(paths) or rivalry(hypnograms[subject]):
            listing.faults.append(fault)
        else:
            files = (paths[0], hypnograms[subject][0])
            read = partial(read_night, *files, convention)
            listing.cases.append(Case.of(subject, files, read=read, detail=convention, patient=subject))
            with suppress(Unusable):  # it is named when it is read
                listing.rate_hz = listing.rate_hz or rate_of_night(paths[0], convention)
    return listing


def _holds_shhs(folder: Path) -> bool:
    return any(near_the_top(folder, _SHHS_EDF))


def _list_shhs(folder: Path, task: str) -> Listing:
    return _list_nights(_by_subject(folder, _SHHS_EDF), _by_subject(folder, _SHHS_STAGES), _SHHS, _SHHS_NIGHTS)


def _holds_isruc(folder: Path) -> bool:
    return any(near_the_top(folder, r"\d+\.rec")) or (
        any(near_the_top(folder, _ISRUC_EDF)) and any(near_the_top(folder, _ISRUC_STAGES))
    )


def _list_isruc(folder: Path, task: str) -> Listing:
    edfs, hypnograms = (_by_subject(folder, pattern, _ISRUC_OTHER_GROUPS) for pattern in (_ISRUC_EDF, _ISRUC_STAGES))
    excluded = [subject for subject in _ISRUC_EXCLUDED if edfs.pop(subject, None)]
    listing = _list_nights(edfs, hypnograms, _ISRUC, _ISRUC_NIGHTS)
    if excluded:
        listing.notes.append(f"Subjects left out, as in the protocol: {', '.join(excluded)}.")
    return listing


SOURCES = (
    DatasetSource(
        "shhs",
        ("eeg",),
        _list_shhs,
        holds=_holds_shhs,
        aliases=("SHHS", "shhs1"),
        title="SHHS",
        access="https://sleepdata.org/datasets/shhs (approval by the NSRR)",
        licence="believed to be the NSRR's data use agreement",
        layout="shhs1-ID.edf and shhs1-ID-profusion.xml, in any subfolders",
    ),
    DatasetSource(
        "isruc",
        ("eeg",),
        _list_isruc,
        holds=_holds_isruc,
        aliases=("ISRUC", "ISRUC-Sleep", "subgroupI"),
        title="ISRUC",
        access="https://sleeptight.isr.uc.pt (subgroup I)",
        licence="believed to be open for research",
        layout="ID/ID.rec and ID/ID_1.txt",
    ),
)
