"""A split as a sequence of examples, from which each backend makes its own kind of dataset."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from medbench.data.cases import Split


class AsExamples(Sequence[tuple[Any, ...]]):
    """Each is a float32 image shaped (channels, *space), and then its regions, its report or its label, if any."""

    def __init__(self, split: "Split", *, normalised: bool) -> None:
        self.split, self.full_scale = split, np.float32(1 if normalised else 255)
        classless = split.labels is None or (split.labels.ndim == 2 and not split.labels.shape[1])
        present = {"truth": split.truth is not None, "label": not classless, "text": split.texts is not None}
        self.columns = ["image", *[name for name, there in present.items() if there][:1]]

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, row: Any) -> Any:
        split, row = self.split, int(row)
        image = np.moveaxis(split.images[row], -1, 0).astype(np.float32, order="C") / self.full_scale
        if len(self.columns) == 1:
            return (image,)
        target = {"truth": split.truth, "label": split.labels, "text": split.texts}[self.columns[1]]
        assert target is not None
        if isinstance(value := target[row], str):
            return image, value
        array = np.asarray(value() if callable(value) else value)
        # Losses take class indices as integers, and several labels as floats.
        return image, array.astype(np.float32 if array.dtype.kind == "f" or array.ndim == 1 else np.int32)
