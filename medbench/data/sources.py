"""How a named dataset is declared. Our public sets and users' plug-ins take the same form."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from medbench import settings
from medbench.data.downloads import Download
from medbench.data.faults import Fault
from medbench.data.listing import Case, Listing
from medbench.data.public.downloads import DOWNLOADS, SUBSET_OF
from medbench.errors import MedbenchError, Unavailable


@dataclass(frozen=True)
class DatasetSource:
    """A dataset that has a name: where it lies, and how to list its cases.

    Args:
        name: Also its folder's name, within a folder that MEDBENCH_DATA names.
        tasks: The values of the parameter `task` that it suits, or BenchMD's modality. Empty for any.
        list_cases: From its folder and the task to its `Case`s, with a `Fault` for each that is lost.
        holds: Tells quickly whether a folder has its layout.
        fetch: Returns its folder, downloading it if need be. It is called if no data folder has the set.
        is_open: Whether medbench has its download, in `data/public/downloads.py`.
        aliases: Its folder's other names.
        title, access, licence, layout: For people: its published name, where to get it, its terms and its files.

    >>> SCANS = DatasetSource("scans", (), lambda root, task: [Case(png.stem, png) for png in root.glob("*.png")])
    """

    name: str
    tasks: tuple[str, ...]
    list_cases: Callable[[Path, str], Iterable[Case | Fault] | Listing]
    _: KW_ONLY
    holds: Callable[[Path], bool] = Path.is_dir
    fetch: Callable[[], Path] | None = None
    is_open: bool = False
    aliases: tuple[str, ...] = ()
    title: str = ""
    access: str = "its publisher"
    licence: str = "unknown"
    layout: str = "as published"

    @property
    def download(self) -> Download | None:
        """Return what its name fetches, if it is one of our open sets."""
        return DOWNLOADS.get(self.name, self.subset) if self.is_open else None

    @property
    def subset(self) -> Download | None:
        """Return the part of it on which the reference results rest."""
        return DOWNLOADS.get(SUBSET_OF.get(self.name, "")) if self.is_open else None

    def find(self) -> Path | None:
        """Return the copy in a data folder or else the downloaded one, if there is one."""
        download = self.download
        return self._supplied() or (download.folder if download and download.folder.is_dir() else None)

    def _supplied(self) -> Path | None:
        folders = filter(self.holds, folders_named(self.name, *self.aliases))
        return next((each for each in folders if not (self.download and self.download.is_packed_in(each))), None)

    def built(self, download: Download, most: float = math.inf) -> Path:
        """Return the folder of the set's download or subset. Any copy on disk saves fetching the files that it has."""
        downloaded = [self.download.folder] if self.download and self.download is not download else []
        nearby = [*folders_named(self.name, *self.aliases), *filter(Path.is_dir, downloaded)]
        return download.obtain(nearby, self.licence, most)

    def obtain(self, most: float = math.inf) -> Path:
        """Return a copy, or raise `Unavailable` to say how to get one. At most `most` MB are downloaded."""
        if folder := self._supplied() or (self.fetch and Path(self.fetch())):
            return folder
        if download := self.download:
            too_large = download.megabytes > most and not download.folder.is_dir()
            download = self.subset if self.subset and too_large else download
            try:
                return self.built(download, most)
            except Unavailable as error:
                # Nobody would fetch thousands of files by hand.
                other = f" Or get the whole archive from {self.access}, and unpack it in {self.name}/."
                raise Unavailable(f"{error}{other if download.summed else ''}", error.download) from None
        if folder := next(folders_named(self.name, *self.aliases), None):
            cause = f"{folder} lacks a readable copy of {self.name}. Get it from {self.access}."
        else:
            cause = (
                f"{self.name} is not on disk. Get it from {self.access}, and put it in {self.name}/ within a folder "
                "that MEDBENCH_DATA names."
            )
        raise Unavailable(f"{cause} Its layout: {self.layout}.")

    def check_suits(self, task: str | None) -> None:
        if task and self.tasks and task not in self.tasks:
            raise MedbenchError(f'{self.name} does not suit task="{task}". Set task to {" or ".join(self.tasks)}.')

    def listing(self, folder: Path, task: str) -> Listing:
        """List the copy in `folder`."""
        listed = self.list_cases(folder, task)
        if not isinstance(listed, Listing):
            items = list(listed)
            faults = [each for each in items if isinstance(each, Fault)]
            listed = Listing(cases=[each for each in items if not isinstance(each, Fault)], faults=faults)
        root = listed.root if listed.root.parts else folder
        return replace(listed, name=self.name, root=root, source=self)

    def describe(self) -> dict[str, object]:
        """Return its row in `medbench data list`."""
        downloads = {f"{each.name} ({each.megabytes:,} MB)": None for each in (self.download, self.subset) if each}
        return {
            "dataset": self.name,
            "tasks": ", ".join(self.tasks),
            "on disk": "yes" if self.find() else "no",
            "download": ", ".join(downloads) or "no",
            "licence": self.licence,
            "source": self.access,
            "layout": f"{self.name}/: {self.layout}",
        }


def by_name(*sources: DatasetSource) -> dict[str, DatasetSource]:
    return {source.name: source for source in sources}


def folders_named(*names: str) -> Iterator[Path]:
    """Yield those that exist within the data folders."""
    return filter(Path.is_dir, (root / name for name in names for root in settings.data_folders()))
