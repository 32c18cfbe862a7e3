"""What a task with masks, boxes or ellipses adds to a network that maps an image to a grid of outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from medbench.backends.base import Layers, Network
from medbench.training.views import View


class DenseHead(ABC):
    """`truth` and what is found are at the image's own resolution, `space`; `working` is the size that is shown."""

    mirrors: ClassVar[bool] = True  # whether the outputs of a mirrored image can be mirrored back
    takes: ClassVar[tuple[str, ...]] = ()  # those of a user's loss and augment that suit it
    # From the network's output and a batch's targets to what that loss takes.
    loss_arguments: ClassVar[Callable[..., Any]]

    def __init__(self, classes: int) -> None:
        self.classes = self.outputs = classes

    @abstractmethod
    def prepare(self, truth: np.ndarray, space: Sequence[int], working: Sequence[int]) -> Any:
        """Return one case's truth, in the form that `targets` takes."""

    @abstractmethod
    def targets(self, prepared: Any, view: View, grid: Sequence[int]) -> list[np.ndarray]:
        """Return what the objective takes beside one view, for a network whose output is shaped `grid`."""

    @abstractmethod
    def objective(self, layers: Layers, network: Network) -> Network: ...

    @abstractmethod
    def decode(self, output: np.ndarray, space: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """What one image's (outputs, *grid) shows, and each class's highest probability in it."""

    def mirrored_back(self, outputs: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        """Return the outputs (cases, outputs, *grid) of images mirrored along these axes, as if they had not been."""
        return np.flip(outputs, [axis + 2 for axis in axes])
