"""Building a public set's folder in the cache, from its publisher's files, wherever those are found."""

import csv
import math
import re
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatch
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from medbench import files, settings
from medbench.data.unpacked import files_below, stem
from medbench.errors import Unavailable, listing
from medbench.io.archive import DAMAGE
from medbench.io.download import Remote, download, mismatch
from medbench.io.names import by_name, folded

LISTS = Path(__file__).with_name("public") / "lists"
SUMS = "SHA256SUMS.txt"
_RECORD = ".record.json"


class Packed(NamedTuple):
    """A publisher's archive. `supplies` is a pattern for the paths of the files that it gives the set."""

    name: str
    url: str
    digest: str
    supplies: str


@dataclass(frozen=True)
class Download:
    """The files of a whole set, or of a subset that has a name such as "hc18-208".

    Args:
        name: If lists/NAME.csv exists, it has a row for each case: an id, and a digest under each file's path.
        place: The folder of its files in a mirror, in the cache and in a data folder.
        address: That folder at the publisher.
        digests: Those of further files, as `mismatch` takes them.
        archive: It is unpacked whole, unless its files are listed. Then any archive that holds them serves.
        summed: A pattern for the files to take from the publisher's own SHA256SUMS.txt.
        is_original: Knows a publisher's file by its path and content, where no digest of it is known.
    """

    name: str
    place: str
    megabytes: int
    address: str = ""
    _: KW_ONLY
    digests: Mapping[str, str] = field(default_factory=dict)
    archive: Packed | None = None
    summed: str = ""
    is_original: Callable[[str, Path], bool] = lambda path, file: False

    @property
    def folder(self) -> Path:
        return settings.cache_folder() / "unpacked" / self.name

    def is_packed_in(self, folder: Path) -> bool:
        """Whether the folder holds the archive in place of its content."""
        packed = self.archive
        return packed is not None and (folder / packed.name).is_file() and not any(folder.rglob(packed.supplies))

    def listed(self) -> dict[str, str]:
        """Return the digests that medbench ships, by each file's path in the set."""
        if not (path := LISTS / f"{self.name}.csv").exists():
            return dict(self.digests)
        (_, *forms), *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
        pairs = ((form.format(name), each) for name, *row in rows for form, each in zip(forms, row, strict=True))
        return {**self.digests, **{path: digests for path, digests in pairs if digests}}

    def all_remotes(self) -> list[Remote]:
        """Return the publisher's files. Those that its SHA256SUMS.txt names are known only once that is on disk."""
        wanted = self.listed()
        if self.summed:
            sums = self._remotes(wanted)[SUMS]
            copies = (folder / sums.name for folder in (*settings.data_folders(), settings.cache_folder()))
            wanted |= next((self._summed(copy) for copy in copies if copy.is_file() and not sums.fault(copy)), {})
        return list(self._remotes(wanted).values())

    def _summed(self, sums: Path) -> dict[str, str]:
        lines = (line.split(maxsplit=1) for line in sums.read_text().splitlines())
        return {path: digest for digest, path in lines if re.fullmatch(self.summed, path)}

    def _remotes(self, wanted: Mapping[str, str]) -> dict[str, Remote]:
        """Return the publisher's files that supply these, by their paths in the set."""
        remotes = {
            path: Remote(f"{self.place}/{path}", f"{self.address}/{path}", partial(self._fault, path, digests))
            for path, digests in wanted.items()
            if not self._is_member(path)
        }
        if packed := self.archive:
            remotes[packed.name] = Remote(f"{self.place}/{packed.name}", packed.url, self._archive_fault)
        return remotes

    def obtain(self, nearby: Iterable[Path], licence: str, most: float = math.inf) -> Path:
        """Return the folder, built from the files below `nearby` that pass their checks and from downloads."""
        if self._is_built():
            return self.folder
        namesakes = by_name((file for folder in nearby for file in files_below(folder, ("",))), stem)
        refused: list[Path] = []

        def on_disk(path: str, fault: Callable[[Path], str]) -> Path | None:
            copies = namesakes.get(folded(stem(path)), [])
            if (good := next((copy for copy in copies if not fault(copy)), None)) is None:
                refused.extend(copy for copy in copies if copy.match(path))
            return good

        def gather(wanted: Mapping[str, str]) -> dict[str, Path]:
            found = {path: on_disk(path, partial(self._fault, path, digests)) for path, digests in wanted.items()}
            remotes = self._remotes({path: digests for path, digests in wanted.items() if not found[path]})
            if packed := self.archive:
                members = [found[path] for path in wanted if self._is_member(path)]
                unpacked = bool(members) and all(members)
                found[packed.name] = None if unpacked else on_disk(packed.name, self._archive_fault)
                if unpacked or found[packed.name]:
                    del remotes[packed.name]
            fetched = download(list(remotes.values()), self.name, self.megabytes, licence, most)
            return {path: file for path, file in found.items() if file} | dict(zip(remotes, fetched, strict=True))

        try:
            found = gather(self.listed())
            found = gather(self._summed(found[SUMS])) if self.summed else found
        except Unavailable as error:
            before = f"Cut, altered or of another release, and so not used: {listing(refused)}. " if refused else ""
            raise Unavailable(f"{before}{error}", error.download) from None
        with files.locked(self.folder.with_name(f".{self.name}.lock"), f"unpacking {self.name}"):
            if not self._is_built():
                if self.folder.exists():
                    print(f"The files in {self.folder} were altered, and are unpacked again.", file=sys.stderr)
                self._build(found)
        return self.folder

    def _is_member(self, path: str) -> bool:
        return self.archive is not None and fnmatch(path, self.archive.supplies)

    def _fault(self, path: str, digests: str, file: Path) -> str:
        return "" if not (fault := mismatch(digests, file)) or self.is_original(path, file) else fault

    def _archive_fault(self, file: Path) -> str:
        assert self.archive is not None
        members = set(filter(self._is_member, self.listed()))
        if not (fault := mismatch(self.archive.digest, file)) or not members:
            return fault
        try:
            absent = members - {path for path, _ in self._members(file)}
        except (*DAMAGE, tarfile.TarError):
            return fault
        return f"the archive lacks an unaltered {listing(sorted(absent), 3)}" if absent else ""

    def _members(self, file: Path) -> Iterator[tuple[str, bytes]]:
        """Yield the set's files in an archive. The publisher's own is trusted by name, and any other by digest."""
        assert self.archive is not None
        published = not mismatch(self.archive.digest, file)
        listed = {path: digests for path, digests in self.listed().items() if self._is_member(path)}
        paths = by_name(map(Path, listed), stem)
        for name, read in _entries(file):
            if not listed:
                yield name, read()
            for path in map(Path.as_posix, paths.get(folded(stem(name)), ())):
                content = read()
                if sha256(content).hexdigest().startswith(tuple(listed[path].split())) or (
                    published and name.endswith(path)
                ):
                    yield path, content

    def _build(self, found: dict[str, Path]) -> None:
        """Fill a folder that then takes the set's name. The caller holds the lock."""
        staging = self.folder.with_name(f".{self.name}.part")
        archive = found.pop(self.archive.name, None) if self.archive else None

        def write(contents: Iterable[tuple[str, bytes]]) -> None:
            for path, content in contents:
                (staging / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / path).write_bytes(content)

        with files.writing(self.folder):
            shutil.rmtree(staging, ignore_errors=True)  # a kill or a full disk may have left one
            write((path, file.read_bytes()) for path, file in found.items())
            write(self._members(archive) if archive else ())
            files.write_json(staging / _RECORD, {"files": _state(staging)})
            shutil.rmtree(self.folder, ignore_errors=True)
            staging.rename(self.folder)

    def _is_built(self) -> bool:
        """Whether the folder is as it was when it was built."""
        recorded = files.read_json(self.folder / _RECORD).get("files")
        return recorded is not None and recorded == _state(self.folder)


def _state(folder: Path) -> str:
    statuses = ((file.name, file.stat()) for file in files_below(folder, ("",)))
    return files.fingerprint([(name, status.st_size, status.st_mtime_ns) for name, status in statuses])


def _entries(archive: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Yield the name of each ordinary file in a zip or tar archive, with a function that reads it."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            yield from ((each.filename, partial(zipped.read, each)) for each in zipped.infolist() if not each.is_dir())
        return

    def read(member: tarfile.TarInfo) -> bytes:
        return file.read() if (file := tar.extractfile(member)) else b""

    with tarfile.open(archive) as tar:
        yield from ((member.name, partial(read, member)) for member in tar if member.isfile())
