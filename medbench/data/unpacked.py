"""Finding tables and files in a download, wherever unpacking put them."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from medbench.data.faults import Fault, Unusable
from medbench.errors import MedbenchError, first_line, listing
from medbench.io.folders import entries_of, walk
from medbench.io.names import as_written, by_name, stem_of
from medbench.io.table import Table, plain
from medbench.io.table_files import read_table

_DEEPEST_TABLE = 7  # physionet.org/files/vindr-cxr/1.0.0/annotations/, inside two more folders
_MOST_WRAPPERS = 30  # a folder with more subfolders holds cases, and no table lies below it
_MOST_FOLDERS = 300
_HEAD_BYTES = 16_384
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".dcm", ".dicom")


@dataclass(frozen=True)
class PublishedTable:
    """A file that a download includes. A name as common as train.csv counts only if it has the `telltale` column.

    `renamed` gives the names that a widespread edition has for `columns`, in their order.
    """

    name: str
    columns: tuple[str, ...]
    telltale: str = ""
    renamed: tuple[str, ...] = ()

    def find(self, folder: Path) -> Path | None:
        pattern = re.escape(self.name.removesuffix(".csv")) + r"(\.csv|\.csv\.gz|\.tab)?"
        paths = (path for path in near_the_top(folder, pattern) if path.is_file())
        return next((path for path in paths if not self.telltale or plain(self.telltale) in plain(head(path))), None)

    def is_in(self, folder: Path) -> bool:
        return self.find(folder) is not None

    def read(self, folder: Path) -> Table:
        """Read only `columns`, under the spellings given there."""
        if (path := self.find(folder)) is None:
            raise MedbenchError(
                f"{folder} has no {self.name} with the columns {listing(self.columns)}. Download it into that folder."
            )
        table = read_table(path, [plain(column) for column in (*self.columns, *self.renamed)])
        headers = {
            name: table.require([plain(name), plain(other)], name)
            for name, other in zip(self.columns, self.renamed or self.columns, strict=True)
        }
        return replace(table, columns={name: table.texts(header) for name, header in headers.items()})


def near_the_top(folder: Path, pattern: str) -> Iterator[Path]:
    """Yield the files and folders whose name matches in any case, shallowest first. Large downloads are sampled."""
    wanted, queue = re.compile(pattern, re.IGNORECASE), deque([(folder, 0)])
    for _ in range(_MOST_FOLDERS):
        if not queue:
            return
        parent, depth = queue.popleft()
        cases = entries_of(parent, strict=False)
        yield from (Path(case) for case in cases if wanted.fullmatch(case.name))
        inner = [case for case in cases if case.is_dir()]
        if depth < _DEEPEST_TABLE:
            # The first of many is enough to show a layout.
            queue.extend((Path(case), depth + 1) for case in (inner if len(inner) <= _MOST_WRAPPERS else inner[:1]))


def files_below(folder: Path, suffixes: tuple[str, ...], skipped: str = "") -> Iterator[Path]:
    """Yield the files with these endings in a fixed order, but none from a folder whose name matches `skipped`."""
    for _, inner, files in walk(folder):
        inner[:] = [case for case in inner if not re.fullmatch(skipped, case.name, re.IGNORECASE)]
        yield from (Path(case) for case in files if case.name.lower().endswith(suffixes) and case.is_file())


def rivalry(paths: Sequence[Path]) -> Fault | None:
    """Return a fault if namesakes differ in size. Others are copies, as some archives hold every image twice."""
    if len(paths) > 1 and len({path.stat().st_size for path in paths}) > 1:
        return Fault("ambiguous file", "case", f"{listing(paths)} differ, but stand for the same case. Keep one.")
    return None


def head(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES).decode("ascii", "ignore")
    except OSError as error:
        raise MedbenchError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise Unusable("unreadable file", f"{path} is not readable XML ({first_line(error)}).") from error


def stem(name: str | Path) -> str:
    """Return a file's name without its folders or an image's extension."""
    return stem_of(as_written(str(name)).rpartition("/")[2], SUFFIXES)


def pictures_in(folder: Path, skipped: str = "", name_of: Callable[[Path], str | None] = stem) -> dict[str, list[Path]]:
    return by_name(files_below(folder, SUFFIXES, skipped), name_of)
