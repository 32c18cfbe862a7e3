"""The options of the scorer's commands, as flags and as keyword arguments."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from medbench.errors import MedbenchError, listing, unknown
from medbench.io.pipes import closed_pipe_exits
from medbench.medvision.scorer.records import ANSWER_KEY
from medbench.medvision.scorer.remarks import warn
from medbench.medvision.scorer.tasks import CORRECTED, RULES, TASKS, BadInput, TaskType, contents

PARSED = "parsed"
REMOVED_NAME = "multi_cluster_samples_v1.0.0_to_v1.1.0.json"
Item = TypeVar("Item")
Result = TypeVar("Result")

_FLAGS: dict[str, dict[str, Any]] = {
    "task_type": {"choices": list(TASKS), "required": True},
    "task_dir": {"help": "a folder with one subfolder per model"},
    "model_dir": {"help": "one model's folder"},
    "limit": {"type": int, "metavar": "N", "help": "only each file's first N samples"},
    "processes": {"type": int, "metavar": "N", "help": "work on N files at once"},
    "rules": {"choices": RULES, "default": CORRECTED, "help": "default: %(default)s; official is medvision-bm 1.2.1"},
    "skip_existing": {"action": "store_true", "help": "keep parsed files that are up to date"},
    "rm_old": {"action": "store_true", "help": "remove what earlier runs wrote in parsed/"},
    "parsed_dirname": {"default": PARSED, "help": "the subfolder to read; default: %(default)s"},
    "resps_key": {"default": ANSWER_KEY, "help": "the field with the numbers; default: %(default)s"},
    "models": {"nargs": "+", "metavar": "NAME", "help": "only these subfolders of --task_dir"},
    "skip_model_wo_parsed_files": {"action": "store_true", "help": "pass over unparsed models without a warning"},
    "label_tables": {"nargs": "+", "metavar": "JSON", "help": "the labels of further datasets"},
    "removed_samples_dir": {"help": "leave out the samples listed in DIR/DATASET/FILENAME", "metavar": "DIR"},
    "removed_samples_filename": {"default": REMOVED_NAME, "metavar": "FILENAME"},
    "resamples": {"type": int, "default": 1000, "metavar": "N", "help": "default: %(default)s"},
    "output_dir": {"metavar": "DIR", "help": "also save the tables there, as CSV"},
}
_COMMON = ("task_dir", "model_dir", "limit", "processes", "rules")
PARSING = ("task_type", *_COMMON, "skip_existing", "rm_old")
SUMMARY = (*_COMMON, "parsed_dirname", "resps_key", "models", "skip_model_wo_parsed_files")
REMOVAL = ("removed_samples_dir", "removed_samples_filename")


@dataclass(frozen=True)
class Request:
    task: TaskType
    task_dir: Path | None = None
    model_dir: Path | None = None
    limit: int | None = None
    processes: int | None = None
    rules: str = CORRECTED
    skip_existing: bool = False
    rm_old: bool = False
    parsed_dirname: str = PARSED
    resps_key: str | None = ANSWER_KEY  # None reads each response afresh
    models: tuple[str, ...] = ()
    skip_model_wo_parsed_files: bool = False
    label_tables: tuple[Path, ...] = ()
    removed_samples_dir: Path | None = None
    removed_samples_filename: str = REMOVED_NAME
    examples: int = 0  # of each kind of failure, to keep from each file

    @classmethod
    def of(cls, task: TaskType, **given: Any) -> "Request":
        """Make a request from keyword arguments, in which None means the default."""
        known = {field.name for field in fields(cls)}
        if strangers := sorted(set(given) - known):
            warn(f"These arguments mean nothing here: {listing(strangers)}.")
        values = {name: value for name, value in given.items() if name in known and value is not None and value != ""}
        for name in {"task_dir", "model_dir", "removed_samples_dir"} & set(values):
            values[name] = Path(values[name]).expanduser()
        for name, kind in (("models", lambda name: Path(name).name), ("label_tables", Path)):
            several = values.get(name, ())
            values[name] = tuple(map(kind, [several] if isinstance(several, str | os.PathLike) else several))
        return cls(task, **values)

    def __post_init__(self) -> None:
        if self.rules not in RULES:
            raise BadInput(str(unknown("rules", self.rules, RULES)))
        for name in ("limit", "processes"):
            if (value := getattr(self, name)) is not None and not (hasattr(value, "__index__") and value >= 0):
                raise BadInput(f"--{name} is {value!r}. Give a whole number, 0 or more.")
        if Path(self.parsed_dirname).name != self.parsed_dirname or self.parsed_dirname == "..":
            raise BadInput(f"--parsed_dirname is {self.parsed_dirname!r}. Give the bare name of a subfolder.")
        if self.removed_samples_dir and not self.task.removable:
            raise BadInput("--removed_samples_dir applies to TL only. Leave it out.")
        if self.removed_samples_dir and not self.removed_samples_dir.is_dir():
            raise BadInput(f"--removed_samples_dir {self.removed_samples_dir} is not a folder. Check the path.")

    def model_folders(self) -> list[Path]:
        if self.task_dir is None:
            if self.model_dir is None:
                raise BadInput("Give --task_dir or --model_dir.")
            if self.models:
                raise BadInput("--models chooses among the subfolders of --task_dir. Leave it out with --model_dir.")
            contents(self.model_dir)
            return [self.model_dir]
        folders = {path.name: path for path in contents(self.task_dir) if path.is_dir() and path.name != PARSED}
        for name in self.models:
            if name not in folders:
                raise BadInput(str(unknown("model", name, folders)))
        return [folder for name, folder in folders.items() if name in (self.models or folders)]

    def named(self, stem: str, extension: str, *, per_model: bool = False) -> str:
        """Return an output's name, which tells which samples it covers."""
        if self.removed_samples_dir:
            stem += "_filtered"
        if self.limit is not None:
            stem += f"_limit{self.limit}"
        if self.parsed_dirname != PARSED and (self.task.names_parsed_folder or not per_model):
            stem += f"__{self.parsed_dirname}"
        return f"{stem}.{extension}"

    def each(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield the results in order, from several processes if the user asked for them."""
        if min(self.processes or 1, len(items)) <= 1:
            yield from map(work, items)
            return
        from concurrent.futures import ProcessPoolExecutor

        with ProcessPoolExecutor(min(self.processes or 1, len(items))) as pool:
            yield from pool.map(work, items)


def parse_flags(description: str | None, names: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name in names:
        parser.add_argument(f"--{name}", *(["-p"] if name == "processes" else []), **_FLAGS[name])
    with closed_pipe_exits():
        flags = parser.parse_args()
    if flags.task_dir is None and flags.model_dir is None:
        parser.error("give --task_dir or --model_dir")
    if flags.task_dir is None and getattr(flags, "skip_model_wo_parsed_files", False):
        parser.error("--skip_model_wo_parsed_files needs --task_dir")
    if flags.task_dir and flags.model_dir:
        warn("--task_dir is given, so --model_dir is not used.")
    return flags


@closed_pipe_exits()
def run_command(main: Callable[..., None], flags: argparse.Namespace) -> None:
    """A user's mistake ends in one message and exit status 2."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    gc.disable()  # records form no cycles, and looking for them takes a tenth of the time
    try:
        main(**vars(flags))
    except MedbenchError as error:
        warn(str(error))
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
