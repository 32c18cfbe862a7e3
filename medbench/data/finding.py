"""What the `dataset` parameter names, in every benchmark: a public set, a phantom, a plug-in or a user's files."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from medbench.data.choices import Choices
from medbench.data.listing import Listing
from medbench.data.own import read_listing
from medbench.data.plugged import GROUP, plugged_listing
from medbench.data.public.downloads import set_name
from medbench.data.sources import DatasetSource
from medbench.errors import MedbenchError, Unavailable, unknown
from medbench.io.images import SUFFIXES
from medbench.user_code import find_plugin, installed

AUTO_MEGABYTES = 500


@dataclass(frozen=True)
class Located:
    """A dataset that has been found, and not yet listed. Only a phantom has no `path`."""

    name: str
    path: Path | None = None
    source: DatasetSource | None = None  # one of the benchmark's public sets
    plugin: DatasetSource | None = None  # its cases count as the user's own
    stands_in: Unavailable | None = None  # why this phantom takes the place of a real set

    @property
    def own_path(self) -> Path | None:
        """Return the path that the user gave, if they gave one."""
        return None if self.source or self.plugin else self.path

    def listing(self, choices: Choices, needs: str, suffixes: tuple[str, ...] = SUFFIXES) -> Listing:
        """List the cases for the task in `choices`. `needs` and `suffixes` are as in `read_listing`."""
        assert self.path is not None
        if self.source:
            return self.source.listing(self.path, choices.task or "")
        if self.plugin:
            return plugged_listing(self.plugin, self.path, choices, needs)
        return read_listing(self.path, choices, needs, task=choices.task, suffixes=suffixes)


def locate(
    choices: Choices, sources: Mapping[str, DatasetSource], auto: str, phantoms: Sequence[str] = ("phantom",)
) -> Located:
    """Find `choices.dataset`. "auto" means the source named `auto`, or the first phantom if that cannot be had."""
    name, path = choices.dataset.lower(), Path(choices.dataset).expanduser()
    if name == "auto":
        try:
            return _public(sources[auto], choices, AUTO_MEGABYTES)
        except Unavailable as error:
            return Located(phantoms[0], stands_in=error)
    if name in phantoms:
        return Located(name)
    if set_name(name) in sources:
        return _public(sources[set_name(name)], choices)
    if path.exists():
        return Located(path.name, path)
    if plugin := find_plugin(choices.dataset, DatasetSource, GROUP):
        plugin.check_suits(choices.task)
        return Located(plugin.name, plugin.obtain().resolve(), plugin=plugin)
    if path.suffix or len(path.parts) > 1:
        raise MedbenchError(f"The dataset {path.absolute()} does not exist. Check the path.")
    suitable = {name: source for name, source in sources.items() if choices.task in (None, *source.tasks)}
    subsets = (source.subset.name for source in suitable.values() if source.subset)
    raise unknown("dataset", choices.dataset, ["auto", *phantoms, *suitable, *subsets, *installed(GROUP)])


def _public(source: DatasetSource, choices: Choices, most: float = math.inf) -> Located:
    """A subset goes by its set's name, so that its runs compare with those on any copy of the same cases."""
    source.check_suits(choices.task)
    subset = source.subset if source.subset and source.subset.name == choices.dataset.lower() else None
    return Located(source.name, source.built(subset) if subset else source.obtain(most), source)


def own_name(name: str, reserved: Container[str]) -> str:
    """Keep a user's data from passing for a public set, in a report or in the name of a prediction file."""
    return f"own-{name}" if name.lower() in reserved else name
