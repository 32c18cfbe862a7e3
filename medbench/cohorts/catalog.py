"""The 19 datasets, and which of them a name or a folder means."""

from dataclasses import dataclass
from pathlib import Path

from medbench import settings
from medbench.cohorts import ct, cxr, dermatology, ecg, eeg, fundus, mammography, own
from medbench.cohorts.base import Form, Listing, Modality, Reader
from medbench.errors import MedbenchError, Unavailable, unknown

READERS = {
    reader.name: reader for module in (ecg, eeg, cxr, mammography, dermatology, fundus, ct) for reader in module.READERS
}


@dataclass(frozen=True)
class Cohort:
    """`reader` is None for a user's own data and for phantoms."""

    name: str
    listing: Listing
    reader: Reader | None = None


def readers_of(modality: str) -> list[Reader]:
    """The source first."""
    return [reader for reader in READERS.values() if reader.modality == modality]


def folder_of(reader: Reader) -> Path | None:
    candidates = (root / name for name in reader.folders for root in settings.data_folders())
    return next((folder for folder in candidates if folder.is_dir() and reader.holds(folder)), None)


def modality_of(given: str) -> str | None:
    """That of a known dataset, by its name or its folder's layout."""
    if given.lower() in READERS:
        return READERS[given.lower()].modality
    path = Path(given).expanduser()
    known = path.is_dir() and not own.holds(path)
    return next((reader.modality for reader in READERS.values() if known and reader.holds(path)), None)


def cohorts_in(given: str, modality: Modality, form: Form) -> list[Cohort]:
    """One for a name. A folder may hold several of the known datasets."""
    readers, path = readers_of(modality.name), Path(given).expanduser()
    if reader := READERS.get(given.lower()):
        if reader not in readers:
            raise MedbenchError(f"{reader.name} is {reader.modality} data, and the modality is {modality.name}.")
        if (folder := folder_of(reader)) is None:
            raise Unavailable(
                f"{reader.name} is not on disk. Get it from {reader.access}, and put it in {reader.folders[0]}/ within "
                f"a folder that MEDBENCH_DATA names. Its layout: {reader.layout}."
            )
        return [Cohort(reader.name, reader.list(folder, form), reader)]
    if not path.exists():
        if path.suffix or len(path.parts) > 1:
            raise MedbenchError(f"The dataset {path.absolute()} does not exist. Check the path.")
        raise unknown("dataset", given, ["auto", "phantom", *(reader.name for reader in readers)])
    path = path.resolve()
    name = path.name if path.is_dir() else path.parent.name if path.stem.lower() == "cases" else path.stem
    # Nothing may pass for a public set, or for one of the source's splits.
    name = f"own-{name}" if name.lower() in (*READERS, "phantom", "train", "val", "test") else name
    if path.is_file() or own.holds(path):
        return [Cohort(name, own.list_own(path, modality, form))]
    if known := [Cohort(reader.name, reader.list(path, form), reader) for reader in readers if reader.holds(path)]:
        return known
    if modality.name == "ecg" and ecg.holds_records(path):
        return [Cohort(name, ecg.list_records(path, form))]
    raise MedbenchError(
        f"{path} has no cases.csv, nor the layout of a known {modality.name} dataset. See docs/benchmd-data.md."
    )
