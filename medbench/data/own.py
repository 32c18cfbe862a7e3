"""A user's dataset as a listing: its folder's layout, with what its table adds."""

from collections import Counter
from pathlib import Path

from medbench.data.case_tables import CASES_TABLE, HEADERS, TABLE_SUFFIXES, filled_column, possible_paths, splits_column
from medbench.data.layouts import declared_classes, read_layout, refuse_repeats, stem_of
from medbench.data.listing import Entry, Listing, split_named_in
from medbench.errors import MedbenchError, listing
from medbench.io.images import SUFFIXES
from medbench.io.table_files import read_table

_MASK_HEADERS = ("mask", "maskpath", "maskfile", "segmentation", "seg")
_SPACING_HEADERS = ("spacing", "spacingmm", "pixelsize", "pixelsizemm")


def read_listing(path: Path, *, boxes: bool) -> Listing:
    """`path` is a folder, a CSV or a COCO file. Where a folder has both, `boxes` prefers them to masks."""
    path = path.resolve()
    if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
        return _described(Listing(path.parent.name, path.parent, []), path)
    if path.is_file() and path.suffix.lower() != ".json":
        raise MedbenchError(f"The dataset {path} is not a folder, a CSV or a COCO file. Give the folder that holds it.")
    found = read_layout(path, boxes=boxes)
    tables = [file for file in found.root.iterdir() if file.name.lower() == CASES_TABLE]
    found = _described(found, tables[0]) if tables else found
    if not found.entries:
        raise MedbenchError(f"{found.root} holds no images ({listing(SUFFIXES, 20)}). Check the path.")
    return found


def _described(found: Listing, source: Path) -> Listing:
    """Add what a table says of each case. One that names masks or labels lists the cases itself."""
    table = read_table(source, HEADERS["path"])
    roles = {**HEADERS, "mask": _MASK_HEADERS, "spacing": _SPACING_HEADERS}
    headers = {role: table.find(spellings) for role, spellings in roles.items()}
    names = table.filled(table.require(HEADERS["path"], "image"))
    counts = Counter(entry.image.name for entry in found.entries)
    known: dict[object, Entry] = {entry.image.name: entry for entry in found.entries if counts[entry.image.name] == 1}
    known |= {key: entry for entry in found.entries for key in (entry.id, entry.image)}
    rows = [known.get(_relative(source, name)) or known.get(name) or _listed(source, name) for name in names]
    if headers["mask"] or not any(entry.mask or entry.boxes is not None for entry in found.entries):
        found = Listing(found.name, found.root, rows, declared_classes(found.root))
    elif unlisted := {entry.id for entry in found.entries} - {entry.id for entry in rows}:
        raise MedbenchError(f"{source} has no row for {listing(sorted(unlisted))}. Give every image one.")
    refuse_repeats([(entry.id, Path(table.where(row))) for row, entry in enumerate(rows)])
    columns = {
        "patient": filled_column(table, headers["patient"]),
        "label": filled_column(table, headers["label"]),
        "split": splits_column(table, headers["split"]),
    }
    if header := headers["spacing"]:
        columns["spacing_mm"] = spacing = table.numbers(header)
        table.refuse(spacing <= 0, header, "Give a pixel's side in mm.")
    for role, cells in columns.items():
        for entry, cell in zip(rows, () if cells is None else cells.tolist(), strict=False):
            setattr(entry, role, cell)
    if header := headers["mask"]:
        for entry, name, blank in zip(rows, table.texts(header), table.blanks(header), strict=True):
            entry.mask = None if blank else _relative(source, name)
    found.notes += table.unused(headers.values())
    return found


def _listed(source: Path, name: str) -> Entry:
    written = Path(name.replace("\\", "/"))
    split = None if written.is_absolute() else split_named_in(written.parent)
    return Entry(stem_of(written.as_posix()), _relative(source, name), split=split)


def _relative(source: Path, name: str) -> Path:
    paths = possible_paths(source.parent, name)
    return next((path for path in paths if len(path.name) < 256 and path.exists()), paths[0])
