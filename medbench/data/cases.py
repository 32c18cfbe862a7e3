"""A dataset in memory: splits of images with their labels and ids."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pkgutil import resolve_name
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from medbench.arrays import memory_order
from medbench.data.as_examples import AsExamples
from medbench.data.examples import Form
from medbench.data.faults import Fault
from medbench.errors import Unavailable
from medbench.io.scan import pixel_digest
from medbench.targets import TARGETS, Target, target_of

LabelTask = Literal["binary", "multiclass", "ordinal", "multilabel"]
SPLITS = ("train", "val", "test")
LEAKY, POSSIBLY_LEAKY = "leaky", "possibly leaky"
IGNORED = 255  # a true mask's value for pixels that are neither trained on nor scored
OBJECT = ("label", "score", "crowd", "difficult")  # the columns of a box or an ellipse that precede its geometry
_FAULTS_NAMED = 10
_BYTES_PER_BLOCK = 8_000_000


@dataclass(frozen=True)
class Images:
    """Chosen rows of an 8-bit array shaped (cases, *space, channels), which may be memory-mapped."""

    array: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> "Images":
        return cls(array, np.arange(len(array)))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image: (*space, channels)."""
        return self.array.shape[1:]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        return np.asarray(self.array[self.rows[index]])

    def subset(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows[index])

    def space_of(self, row: int) -> tuple[int, ...]:
        return self.shape[:-1]

    def blocks(self) -> Iterator[np.ndarray]:
        """Every image in order, a few megabytes at a time."""
        step = max(1, _BYTES_PER_BLOCK // int(np.prod(self.shape)))
        for start in range(0, len(self), step):
            yield self[start : start + step]


@dataclass(frozen=True)
class Scans(Images):
    """Images of unlike sizes, from 0 to 255, read one at a time. `array` holds a function that reads each."""

    shapes: np.ndarray
    checksums: Sequence[str] = ()  # of the files that each reads, if it reads any

    @classmethod
    def of_cases(
        cls,
        readers: Sequence[Callable[[], np.ndarray]],
        shapes: Sequence[tuple[int, ...]],
        checksums: Sequence[str] = (),
    ) -> "Scans":
        return cls(lazy(readers), np.arange(len(readers)), np.array(shapes), checksums)

    @property
    def shape(self) -> tuple[int, ...]:
        """The median of each side, and the most channels."""
        shapes = self.shapes[self.rows]
        return (*np.median(shapes[:, :-1], axis=0).astype(int).tolist(), int(shapes[:, -1].max()))

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        return self.array[self.rows[index]]()

    def space_of(self, row: int) -> tuple[int, ...]:
        return tuple(self.shapes[self.rows[row], :-1].tolist())

    def blocks(self) -> Iterator[np.ndarray]:
        return (self[row][None] for row in range(len(self)))


def lazy(readers: Sequence[Callable[[], np.ndarray]]) -> np.ndarray:
    """Functions that each give one case's array, in a form that can be indexed like the cases' other columns."""
    return np.array(readers, object)


def packed(array: np.ndarray) -> Callable[[], np.ndarray]:
    """Held compressed, in which form a whole dataset's masks fit in memory."""
    order = memory_order(array)
    stored = array.transpose(order)
    content, dtype, shape = zlib.compress(stored.tobytes(), 1), array.dtype, stored.shape
    return lambda: np.frombuffer(zlib.decompress(content), dtype).reshape(shape).transpose(np.argsort(order))


def objects(labels: int | np.ndarray, geometry: np.ndarray, scores: float | np.ndarray = 1.0) -> np.ndarray:
    """Boxes or ellipses as rows: the columns of OBJECT, then the geometry."""
    rows = np.hstack([np.zeros((len(geometry), len(OBJECT))), geometry])
    rows[:, 0], rows[:, 1] = labels, scores
    return rows


@dataclass(frozen=True)
class Split:
    """The cases of one split. Every attribute has one entry for each case, or is None.

    Attributes:
        images: Indexed by rows, they give an array shaped (cases, *space, channels).
        labels: Class indices, or a row of 0 and 1 for each case if it can have several classes.
        ids: The cases' ids.
        patients: Their patients, where those are known.
        truth: For masks, boxes and ellipses, a function that gives them at the image's own resolution.
        spacing_mm: The pixel size along each axis, which is NaN where unknown.
        sources: The images' paths.
        texts: The reports.
        digests: Those of the images' own pixels, where `images` holds them resized.
        metadata: For each case, a dict of the other columns of a user's table.
    """

    images: Images
    labels: np.ndarray | None
    ids: np.ndarray
    patients: np.ndarray | None = None
    truth: np.ndarray | None = None
    spacing_mm: np.ndarray | None = None
    sources: np.ndarray | None = None
    texts: np.ndarray | None = None
    digests: np.ndarray | None = None
    metadata: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def owners(self) -> np.ndarray:
        """Each case's patient. Where patients are unknown, each case is its own."""
        return self.ids if self.patients is None else self.patients

    @property
    def has_volume_files(self) -> bool:
        """Whether each case is a volume that is read from its files."""
        return isinstance(self.images, Scans) and bool(self.images.checksums) and self.images.shapes.shape[1] == 4

    @property
    def columns(self) -> pd.DataFrame:
        """A table of the other columns of the user's own, as text, with a row for each case."""
        rows = [{}] * len(self) if self.metadata is None else self.metadata.tolist()
        return pd.DataFrame(rows, pd.Index(self.ids, name="id"))

    def pixel_digests(self) -> np.ndarray:
        if self.digests is not None:
            return self.digests
        return np.fromiter((pixel_digest(image) for block in self.images.blocks() for image in block), np.uint64)

    def subset(self, index: np.ndarray) -> "Split":
        """Return the cases in these rows."""
        columns = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        chosen = {name: column[index] for name, column in columns.items() if column is not None}
        return replace(self, images=self.images.subset(index), **chosen)

    def torch(self) -> Any:
        """Return the cases as a `torch.utils.data.Dataset`, in their order, for a training loop of your own.

        An item is a float32 image from 0 to 1, shaped (channels, *space), with its mask, boxes, label or report.

        >>> loader = DataLoader(split.torch(), batch_size=32, shuffle=True)
        """
        return self._as_dataset("pytorch")

    def mindspore(self) -> Any:
        """Return the same as `torch`, as a `mindspore.dataset.GeneratorDataset`.

        >>> batches = split.mindspore().shuffle(len(split)).batch(32)
        """
        return self._as_dataset("mindspore")

    def _as_dataset(self, backend: str) -> Any:
        examples = AsExamples(self, normalised=self.images.array.dtype.kind == "f")
        # By name, since the backends lie above this package.
        return resolve_name("medbench.backends:backend_class")(backend).dataset(examples, examples.columns)

    def divided(self, assigned: np.ndarray) -> dict[str, "Split"]:
        """Into the splits that `assigned` names, one for each case."""
        return {split: self.subset(np.flatnonzero(assigned == split)) for split in SPLITS if split in assigned}

    def multi_hot(self, classes: int) -> np.ndarray:
        """Class membership, shaped (cases, classes)."""
        if self.labels is None:
            return np.zeros((len(self), classes), bool)
        return multi_hot_of(self.labels, classes)


def multi_hot_of(labels: np.ndarray, classes: int) -> np.ndarray:
    return labels.astype(bool) if labels.ndim == 2 else labels[:, None] == np.arange(classes)


@dataclass(frozen=True, repr=False)
class Dataset:
    """What `stages.data` returns.

    Attributes:
        task: The name of what is predicted, such as "binary" or "segmentation2d".
        classes: The names of the classes, in the order of their indices.
        splits: Each `Split`, by name.
        faults: Why cases or boxes were skipped.
    """

    name: str
    task: str
    classes: tuple[str, ...]
    splits: dict[str, Split]
    checksum: str
    origin: Literal["official", "user", "phantom"]
    licence: str | None = None
    reduced: bool = False
    notes: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    files_checksum: str | None = None  # where `checksum` also covers how the files were read and split
    partial: bool = False  # held-out cases were skipped, or only part of a public set was on disk
    leak: str = ""  # LEAKY or POSSIBLY_LEAKY
    read: tuple[str, ...] = ()  # how the user's files were read
    objections: tuple[str, ...] = ()  # why no run may use it as it is. It can still be looked at and audited
    stands_in: Unavailable | None = None  # why this phantom took the place of a real set
    full_scale: int | None = None  # the value that is white in images of over 8 bits
    # The digests of every listed image that is no test case, whatever `limit` keeps.
    development: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    # For a checkpoint: the splits to predict, the number of cases that it has seen, and its classes in our words.
    scored: tuple[str, ...] = ()
    withheld: int = 0
    checkpoint_classes: tuple[str, ...] = ()
    folded_from: str = ""  # for one fold of a cross-validation, the checksum of the whole
    official_splits: bool = True  # they are those of the published figures
    fractions: dict[int, np.ndarray] = field(default_factory=dict)  # the rows of the training split, by per cent
    # Where the images are normalised examples, and not 8-bit: their kind and form, a checksum of the training ones,
    # the classes that each split does not tell apart, and a function that draws them.
    modality: str = ""
    form: Form = Form((), 0)  # noqa: RUF009 (frozen)
    train_inputs: str = ""
    merged: dict[str, dict[str, tuple[int, ...]]] = field(default_factory=dict)
    drawing: Callable[..., Any] | None = None

    @property
    def target(self) -> Target:
        return target_of(self.task)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image: (*space, channels)."""
        return next(iter(self.splits.values())).images.shape

    @property
    def identity(self) -> str:
        """By which a checkpoint that stores no digests knows the data that it was trained on."""
        return self.files_checksum or self.checksum

    @property
    def synthetic(self) -> bool:
        return self.origin == "phantom"

    @property
    def positive(self) -> str | None:
        return self.classes[1] if self.target.binary and len(self.classes) == 2 else None

    @property
    def mark(self) -> str:
        return mark(self.synthetic, self.reduced, self.partial, self.leak)

    @property
    def shape_in_words(self) -> str:
        *sides, channels = self.shape
        kind = {1: "grey", 3: "colour"}.get(channels) if len(sides) > 1 else None
        rate = f" at {self.form.rate_hz} Hz" if self.form.rate_hz else ""
        return f"{'×'.join(map(str, sides))} {kind or f'in {channels} channels'}{rate}"

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(split)} {name}" for name, split in self.splits.items())
        contents = f"{self.task}, {len(self.classes)} classes, {self.shape_in_words}"
        return f"{self.name} ({self.mark or 'real'}): {contents}; {counts}"

    @property
    def skipped(self) -> dict[str, int]:
        """The numbers of cases and boxes that were skipped, and of boxes that were clipped."""
        lost = Counter(fault.lost for fault in self.faults)
        return {"cases": lost["case"], "boxes": lost["box"], "boxes_clipped": lost["clipped"]}

    @property
    def remarks(self) -> tuple[str, ...]:
        """The notes, then the count of what was skipped and the first few faults of each kind."""
        if not self.faults:
            return self.notes
        kinds: dict[str, list[Fault]] = {}
        for fault in self.faults:
            kinds.setdefault(fault.kind, []).append(fault)
        if self.target.regions:
            counts = "Skipped: {cases} cases and {boxes} boxes. Clipped: {boxes_clipped} boxes.".format(**self.skipped)
        else:
            counts = f"Skipped: {', '.join(f'{kind} {len(alike)}' for kind, alike in kinds.items())}."
        named = [
            f"{kind.capitalize()}: {fault.message}" for kind, alike in kinds.items() for fault in alike[:_FAULTS_NAMED]
        ]
        more = " A run's skipped.csv and `medbench data audit` name them all." if len(named) < len(self.faults) else ""
        return (*self.notes, counts + more, *named)

    def figure(self, title: str = "", split: str = "", ids: Sequence[object] = (), captions: Sequence[str] = ()) -> Any:
        """Draw these cases or a few of each split, if they are not 8-bit images. Return None if they are."""
        return self.drawing and self.drawing(self, title, split, ids, captions)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=self.notes + notes)

    def standing_in(self, cause: Unavailable | None) -> Self:
        """Say, if there is a cause, that this phantom takes the place of a real set."""
        return replace(self, stands_in=cause, notes=(stand_in_note(cause), *self.notes)) if cause else self

    def objecting(self, objection: str) -> Self:
        return replace(self, objections=(*self.objections, objection))

    def balance(self) -> pd.DataFrame:
        """Return a table of the cases in each class and split."""
        counts = {name: split.multi_hot(len(self.classes)).sum(axis=0) for name, split in self.splits.items()}
        return marked(pd.DataFrame(counts, index=list(self.classes)), self.mark)

    def limited(self, limit: int | None) -> "Dataset":
        """At most `limit` cases per split: always the same ones, with every class kept where there is room."""
        if limit is None or all(len(split) <= limit for split in self.splits.values()):
            return self
        splits = {
            name: split.subset(np.sort(stratified_order(split.multi_hot(len(self.classes)))[:limit]))
            for name, split in self.splits.items()
        }
        return replace(self, splits=splits, reduced=True)


def mark(synthetic: bool, reduced: bool, partial: bool = False, leak: str = "") -> str:
    """What every table and figure must say about a run that cannot stand for the benchmark."""
    words = {"synthetic": synthetic, "reduced": reduced, "partial": partial, leak: bool(leak)}
    return ", ".join(word for word, applies in words.items() if applies)


def task_suffix(task: str) -> str:
    """What follows a dataset's name in a title. Classification goes without saying."""
    return "" if task in TARGETS and target_of(task).classifies else f", {task}"


def marked(table: pd.DataFrame, text: str) -> pd.DataFrame:
    """The table with `text` in its corner, where it shows both in Jupyter and in print."""
    return table.rename_axis(columns=text or None)


def stratified_order(flags: np.ndarray) -> np.ndarray:
    """A fixed shuffle in which every prefix holds the classes in about their overall proportions."""
    shuffled = np.random.default_rng(0).permutation(len(flags))
    # A case counts towards its rarest class; cases with no class form one more group.
    rarity = np.where(flags, flags.sum(axis=0), np.inf)
    groups = np.column_stack([rarity, np.full(len(flags), len(flags) + 1)]).argmin(axis=1)[shuffled]
    position = np.empty(len(flags))
    for group in np.unique(groups):
        members = groups == group
        position[members] = np.arange(members.sum()) / members.sum()
    return shuffled[np.argsort(position, kind="stable")]


def stand_in_note(cause: Unavailable) -> str:
    """For "auto", when the real set cannot be had."""
    return f"The phantom stands in for real data. {cause}"
