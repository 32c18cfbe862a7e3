"""A trained model on disk: its weights, and what is needed to rebuild it and its preprocessing."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator

from medbench.backends.base import Weights
from medbench.data.cases import Dataset
from medbench.data.classes import comparable
from medbench.data.labels import MOST_CLASSES
from medbench.errors import MedbenchError, ask, listing, parameter
from medbench.models.backbones import Backbone
from medbench.models.weights import read_weights, write_weights
from medbench.targets import TARGETS, target_of
from medbench.training.encoding import Encoding
from medbench.training.preprocessing import Preprocessing
from medbench.training.vision import ImageEncoderConfig

FILE_NAME = "weights.safetensors"


class CheckpointMetadata(BaseModel):
    """The description stored with the weights. Scores are averaged over every combination of `flips`.

    With `voxel_mm`, volumes are resampled to that spacing, and the preprocessing's `space` is a sliding window.
    With `encoding`, the network is an encoder with a head, and the preprocessing gives only its input's shape.
    So too with `vision`, where `head` describes what the task puts on that encoder.
    With `backbone`, the network is that with a linear head.

    `seen_images` holds a 64-bit digest of each image of the train and val splits, in base64.
    """

    model_config = ConfigDict(frozen=True)

    model: str
    task: str
    classes: tuple[str, ...] = Field(max_length=MOST_CLASSES)
    preprocessing: Preprocessing
    flips: tuple[int, ...] = Field((), max_length=3)
    voxel_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    encoding: Encoding | None = None
    vision: ImageEncoderConfig | None = None
    backbone: Backbone | None = None
    head: dict[str, Any] = {}
    variant: str = ""  # what follows the model's name in reports
    recipe: str
    trained_on: str
    data_identity: str = ""
    data_checksum: str = ""
    seen_images: str | None = Field(None, repr=False)
    full_scale: int | None = Field(None, ge=1)
    synthetic: bool
    reduced: bool

    @property
    def seen_digests(self) -> np.ndarray | None:
        return None if self.seen_images is None else np.frombuffer(base64.b64decode(self.seen_images), "<u8")

    @property
    def input_in_words(self) -> str:
        """A sentence on the size, the channels and the scaling of what the network is given."""
        (channels, *space), ours = self.preprocessing.shape, self.preprocessing
        scaling = _scaling([ours.mean], [ours.std])
        if self.vision and self.vision.kind == "stored":
            return f"The network was given precomputed features of width {self.vision.width}."
        if pretrained := self.backbone or self.vision:
            channels, space, scaling = 3, [pretrained.side] * 2, _scaling(pretrained.mean, pretrained.std)
        if self.encoding:
            each = ", and then each to unit variance" if self.encoding.standardise else ""
            scaling = f"normalised as the dataset's reader does{each}"
        size = f"{'×'.join(map(str, space))} in {channels} channel{'' if channels == 1 else 's'}"
        if self.voxel_mm:
            size += f", at {'×'.join(f'{side:.3g}' for side in self.voxel_mm)} mm"
        return f"The network was given inputs of size {size}, {scaling}."

    @model_validator(mode="after")
    def _consistent(self) -> "CheckpointMetadata":
        if not set(self.flips) <= set(range(len(self.preprocessing.space))):
            raise ValueError("flips names an axis that the input does not have")
        if not self.classes and not self.vision and self.task in TARGETS and not target_of(self.task).text:
            raise ValueError("classes")
        _ = self.seen_digests
        return self


def _scaling(mean: Sequence[float], std: Sequence[float]) -> str:
    less, over = (
        ", ".join(f"{value:.3g}" for value in (values if len(set(values)) > 1 else values[:1]))
        for values in (mean, std)
    )
    return f"scaled to 0–1 and then by the mean {less} and the standard deviation {over}"


def save_checkpoint(path: Path, weights: Weights, metadata: CheckpointMetadata) -> None:
    write_weights(path, weights, metadata.model_dump(mode="json"))


def find_checkpoint(given: str) -> Path:
    path = Path(given).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise MedbenchError(f"The checkpoint {path} does not exist. Give a run's folder or its {FILE_NAME}.")
    return path


def read_metadata(path: Path) -> CheckpointMetadata:
    try:
        return CheckpointMetadata.model_validate(read_weights(path, arrays=False)[1])
    except ValidationError as error:
        fields = listing(".".join(map(str, fault["loc"])) or fault["msg"] for fault in error.errors())
        raise MedbenchError(
            f"{path} does not describe a model (missing or wrong: {fields}). Give a finished run's {FILE_NAME}."
        ) from error


def find_metadata(given: str) -> CheckpointMetadata:
    return read_metadata(find_checkpoint(given))


def in_terms_of(metadata: CheckpointMetadata, dataset: Dataset) -> Dataset:
    """Return the dataset with its labels renumbered to the checkpoint's classes."""
    if metadata.encoding or metadata.vision:
        home = "benchx" if metadata.vision else "benchmd"
        raise MedbenchError(f"The checkpoint is an encoder's, with preprocessing of its own. Use it in {home}.")
    dims = len(metadata.preprocessing.space)
    target = target_of(metadata.task)
    if target.text or dataset.target.text or not {metadata.task, dataset.task} <= set(TARGETS):
        if metadata.task != dataset.task:
            raise MedbenchError(f"The checkpoint was trained for {metadata.task}, not for {dataset.task}.")
        return dataset
    if metadata.task != dataset.task and (target.regions or dataset.target.regions):
        task = metadata.task if target.regions else "classification"
        raise MedbenchError(f'The checkpoint was trained for {task}. Use it in openmedia, with task="{task}".')
    if len(dataset.shape) - 1 != dims:
        raise MedbenchError(f"The checkpoint takes {dims}D data, and {dataset.name} is not. Choose a {dims}D dataset.")
    if (channels := {dataset.shape[-1], metadata.preprocessing.channels}) != {1, 3} and len(channels) > 1:
        raise MedbenchError(
            f"The checkpoint takes {metadata.preprocessing.channels} channels, and {dataset.name} has "
            f"{dataset.shape[-1]}."
        )
    trained = dataset.checkpoint_classes or metadata.classes
    if all(split.labels is None for split in dataset.splits.values()):
        return replace(dataset, task=metadata.task, classes=trained)
    if target.regions:
        single = len(trained) == len(dataset.classes) == 1
        if single or match_classes(trained, dataset.classes, dataset.name) == list(range(len(trained))):
            return dataset
        raise MedbenchError(
            f"The checkpoint's classes are [{listing(trained)}], and those of {dataset.name} are "
            f"[{listing(dataset.classes)}]. Number the masks as the checkpoint does, and set classes."
        )
    if dataset.target.multilabel and not target.multilabel:
        raise MedbenchError(
            f"{dataset.name} is multi-label and the checkpoint is {metadata.task}. Choose ones that agree."
        )
    columns = match_classes(trained, dataset.classes, dataset.name)
    splits = {}
    for name, split in dataset.splits.items():
        multi_hot = np.zeros((len(split), len(metadata.classes)), int)
        multi_hot[:, columns] = split.multi_hot(len(dataset.classes))
        splits[name] = (
            split
            if split.labels is None
            else replace(split, labels=multi_hot if target.multilabel else multi_hot.argmax(1))
        )
    return replace(dataset, task=metadata.task, classes=trained, splits=splits)


def match_classes(trained: Sequence[str], given: Sequence[str], source: str) -> list[int]:
    """Return the checkpoint's column for each of a dataset's classes, matched by name and never by position."""
    ours, theirs = ([comparable(name) for name in names] for names in (trained, given))
    if set(theirs) <= set(ours):
        return [ours.index(name) for name in theirs]
    cause = f"The checkpoint predicts [{listing(trained, 30)}], and {source} has [{listing(given, 30)}]."
    if len(given) > len(trained):
        raise MedbenchError(
            f"{cause} Give its labels the checkpoint's names, or remove them to predict without scoring."
        )
    names = [*given, *(f"other{at}" for at in range(len(given), len(trained)))]
    joiner = "|" if any("," in name for name in names) else ","
    orders = [joiner.join(order) for order in ([names, names[::-1]] if len(names) == 2 else [names])]
    advice = "Name the dataset's class for each of the checkpoint's, in the checkpoint's order."
    raise ask(f"{cause} {advice}", parameter, "checkpoint_classes", orders)
