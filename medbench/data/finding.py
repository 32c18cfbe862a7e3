"""From the `dataset` parameter to a place on disk, and what every benchmark says when it is not there."""

from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from medbench import settings
from medbench.errors import MedbenchError, Unavailable, unknown


def existing_path(dataset: str, names: Iterable[str]) -> Path:
    """For a `dataset` that is none of `names`. One that does not look like a path is taken for a misspelt name."""
    path = Path(dataset).expanduser()
    if path.exists():
        return path
    if path.suffix or len(path.parts) > 1:
        raise MedbenchError(f"The dataset {path.absolute()} does not exist. Check the path.")
    raise unknown("dataset", dataset, names)


def own_name(name: str, reserved: Container[str]) -> str:
    """A user's data must not pass for a public set, in a report or in the name of a prediction file."""
    return f"own-{name}" if name.lower() in reserved else name


def folders_named(*names: str) -> Iterator[Path]:
    """Those that exist within the data folders."""
    return filter(Path.is_dir, (root / name for name in names for root in settings.data_folders()))


def check_suits(name: str, tasks: Sequence[str], task: str) -> None:
    if task not in tasks:
        raise MedbenchError(f'{name} does not suit task="{task}". Set task to {" or ".join(tasks)}.')


def not_on_disk(name: str, access: str, folder: str, layout: str) -> Unavailable:
    return Unavailable(
        f"{name} is not on disk. Get it from {access}, and put it in {folder}/ within a folder that MEDBENCH_DATA "
        f"names. Its layout: {layout}."
    )


def stand_in_note(cause: Unavailable) -> str:
    """For "auto", when the real set cannot be had."""
    return f"The phantom stands in for real data. {cause}"
