"""The three task types, the three sets of rules, and what a sample file's name says."""

import re
from dataclasses import dataclass
from pathlib import Path

from medbench.errors import MedbenchError, unknown

OFFICIAL, CORRECTED, LEGACY = RULES = ("official", "corrected", "legacy")
PLANES = ("Sagittal", "Coronal", "Axial")
# What becomes of groups with no answer, as clauses of the line that names the official rules' faults.
DROPPED = "the overall figures leave out {} groups in which every answer failed"
EXACT = "the overall errors count {} labels in which every answer failed as exact"
# MRE adds 1e-15 to the target, so an answer of 0, whose error is exactly 1, can score a hair less.
ERROR_OF_ONE = 1 - 1e-12
SUFFIXES = (".jsonl", ".jsonl.gz")
_NAME = re.compile(r"(?:(.*)_)?samples_(.+?)\.jsonl(?:\.gz)?", re.DOTALL)
_NOT_SAMPLES = ("_proc_acc", "_eq_acc")


class BadInput(MedbenchError, ValueError):
    """Also a ValueError, which is what programs written for the official scorer catch."""


@dataclass(frozen=True, eq=False)
class TaskType:
    """All that differs between MedVision's tasks, with the official scorer's quirks."""

    name: str
    count: int  # of the numbers in an answer
    family: str  # the word in its sample files' names
    stem: str  # the word in its summaries' names
    boxes: bool = False  # answers are fractions of the image, and are scored by overlap. Otherwise they are lengths
    landmarks: bool = False  # a record names its measurement, which may be an angle, and has no label
    label: str = "label"  # the attribute of a record's doc that says what is asked about
    error: str = "MRE"  # the error whose shares below 0.1, 0.2 and so on are reported
    plans: str = "biometry"  # the part of the label tables that names its labels
    groups: str = "canonical_name"  # the label table that merges those names
    scale_mode: str = "uniform"  # how a scaledPS prompt misstates the pixel size
    smallest_target: float | None = None  # relative errors mean nothing near zero, so smaller targets do not count
    official_sets: tuple[str, ...] = ()  # the official summary reads only files with one of these in their name
    unanswered: str | None = None  # what the official report does with a group in which every answer failed
    removable: bool = False  # samples may be left out by a list
    names_parsed_folder: bool = False  # a model's summaries say in their names which folder they were read from

    def task_name(self, dataset: str, number: int, slice_dim: int, measurement: str = "") -> str:
        """Return the name of one of a dataset's sample files. `measurement` is "angle" or "distance" for landmarks."""
        kind = f"_{measurement.capitalize()}" if measurement.isalpha() else ""
        return f"{dataset}_{self.family}{kind}_Task{number:02}_{PLANES[slice_dim]}"

    def __reduce__(self) -> tuple[object, ...]:
        # They are compared by identity, in other processes too.
        return task_named, (self.name,)


AD = TaskType(
    "AD",
    count=1,
    family="BiometricsFromLandmarks",
    stem="AD",
    landmarks=True,
    label="measurement",
    scale_mode="anisotropic",
    smallest_target=0.1,
    official_sets=("Ceph-Biometrics-400", "FeTA24_BiometricsFromLandmarks_Task01"),
    unanswered=EXACT,
)
TL = TaskType(
    "TL", count=2, family="TumorLesionSize", stem="TL", unanswered=DROPPED, removable=True, names_parsed_folder=True
)
DETECTION = TaskType(
    "Detection",
    count=4,
    family="BoxCoordinate",
    stem="detect",
    boxes=True,
    error="MAE",
    plans="segmentation",
    groups="anatomy_group",
)
TASKS = {task.name: task for task in (AD, TL, DETECTION)}


def task_named(name: object) -> TaskType:
    for task in TASKS.values():
        if task.name.lower() == str(name).strip().lower():
            return task
    raise BadInput(str(unknown("task type", name, TASKS)))


@dataclass(frozen=True)
class SampleFile:
    """`<stamp>_samples_<task_name>.jsonl`, where the task's name starts with its dataset's."""

    path: Path
    stamp: str
    task_name: str

    @classmethod
    def at(cls, path: Path) -> "SampleFile":
        if not (match := _NAME.fullmatch(path.name)):
            raise BadInput(f"{path} is not named STAMP_samples_DATASET_TASK.jsonl, so its dataset is unknown.")
        return cls(path, match[1] or "", match[2])

    @property
    def dataset(self) -> str:
        return self.task_name.partition("_")[0]

    @property
    def task(self) -> TaskType | None:
        return next((task for task in TASKS.values() if task.family in self.task_name), None)

    @property
    def scaled(self) -> bool:
        """Whether its prompts gave a pixel size other than the true one."""
        return "scaledPS" in self.task_name

    @property
    def results_name(self) -> str:
        return f"{self.stamp}_results.json"

    def require(self, task: TaskType) -> None:
        if self.task not in (None, task):
            raise BadInput(
                f"{self.path} holds {self.task.name} samples, not {task.name}. Choose the task type to suit."
            )


def is_sample_file(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name)) and not path.name.startswith(".") and path.is_file()


def sample_files(folder: Path, *, everything: bool = False) -> list[SampleFile]:
    """Return the files in order of name, and so of time. A gzipped file counts only if it has no unpacked twin.

    Without `everything`, the harness's side files are left out.
    """
    paths = [path for path in contents(folder) if is_sample_file(path)]
    return [
        SampleFile.at(path)
        for path in paths
        if path.with_suffix("") not in paths and (everything or not any(word in path.name for word in _NOT_SAMPLES))
    ]


def contents(folder: Path) -> list[Path]:
    """Return what the folder holds, but for hidden entries such as .ipynb_checkpoints."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise BadInput(f"Cannot list {folder}: {error.strerror}. Check the path.") from error
