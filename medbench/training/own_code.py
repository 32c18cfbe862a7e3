"""A user's loss, augmentation and optimiser, with checks on what each returns."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from medbench.backends.base import Backend, Network, OptimizerConfig
from medbench.backends.compact import Input
from medbench.cell_objects import copied
from medbench.errors import Diverged, MedbenchError
from medbench.user_code import blamed, load_plugin

_CALLS = {
    "loss": "loss(logits, targets) takes the backend's tensors, and returns one number as a tensor.",
    "augment": "augment(images, rng) takes a NumPy array shaped (cases, *space, channels), and returns one alike.",
    "optimizer": "optimizer(parameters, lr) returns one of the backend's optimizers.",
}
_WITH_MASKS = "For masks, augment(images, masks, rng) returns both as NumPy arrays, moved alike."


def as_given(output: Any, targets: Any) -> tuple[Any, Any]:
    return output, targets


@dataclass(frozen=True)
class OwnCode:
    """The first three are references, or None where the recipe's own is used."""

    loss: str | None = None
    augment: str | None = None
    optimizer: str | None = None
    balanced: bool = False

    def objective(self, backend: Backend, network: Network, arguments: Callable[..., Any] = as_given) -> Network:
        """Join the loss to the network. `arguments` turns its output and a batch's targets into the loss's two."""
        criterion = copied(self._function("loss"))

        class OwnLoss(backend.layers.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.network, self.criterion, self.arguments = network, criterion, arguments

            def forward(self, x: Any, *targets: Any) -> Any:
                logits, wanted = self.arguments(self.network(x), *targets)
                return self.criterion(logits, wanted)

        return backend.place(OwnLoss(), built_in=False)

    def check_loss(self, backend: Backend, objective: Network, batch: Sequence[Input]) -> None:
        with self.blamed("loss"):
            value = backend.predictor(objective)(*batch)
        if value.size != 1:
            raise MedbenchError(f"{self._subject('loss')} returned a tensor shaped {value.shape}. Return its mean.")
        if not np.isfinite(value).all():
            raise MedbenchError(f"{self._subject('loss')} returned {value.item()} before any training. Correct it.")

    def diverged(self, step: int, lr: float) -> Diverged:
        cause = f"{self._subject('loss')} is not finite at step {step + 1}."
        return Diverged(f"{cause} Look for a logarithm or a root of 0 in it, or set lr below {lr:g}.")

    def configured(self, config: OptimizerConfig, lr: float) -> OptimizerConfig:
        return replace(config, own=self._function("optimizer"), lr=lr) if self.optimizer else config

    def augmented(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the batch as the user's function leaves it, or as it is if there is none."""
        if not self.augment:
            return images
        with self.blamed("augment"):
            return self._checked(self._augment(images.copy(), rng), images)

    def with_masks(self, images: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> Sequence[np.ndarray]:
        with blamed(self._subject("augment"), _WITH_MASKS):
            if {"masks", "rng"} <= set(inspect.signature(self._augment).parameters):
                both = self._augment(images.copy(), masks=masks.copy(), rng=rng)
            else:
                both = self._augment(images.copy(), masks.copy(), rng)
            if not isinstance(both, tuple | list) or len(both) != 2:
                raise MedbenchError(f"{self._subject('augment')} returned no pair. {_WITH_MASKS}")
            changed, moved = self._checked(both[0], images), np.asarray(both[1])
        if moved.shape != masks.shape or not np.isin(moved, [0, *np.unique(masks)]).all():
            raise MedbenchError(
                f"{self._subject('augment')} returned masks of another shape, or with values between the classes. "
                f"Keep them shaped {masks.shape}, and move them by the nearest neighbour."
            )
        return changed, moved.astype(masks.dtype)

    def blamed(self, *roles: str) -> AbstractContextManager[None]:
        """Explain a failure as that of the user's code, if any has one of these roles."""
        given = [role for role in roles if getattr(self, role)]
        subject = " or ".join(f"{role} {getattr(self, role).rpartition(':')[2]}" for role in given)
        return blamed(f"The {subject}", " ".join(_CALLS[role] for role in given)) if given else nullcontext()

    @cached_property
    def _augment(self) -> Any:
        return self._function("augment")

    def _function(self, role: str) -> Any:
        if not callable(found := load_plugin(getattr(self, role), "")):
            raise MedbenchError(f"{self._subject(role)} is a {type(found).__name__}. {_CALLS[role]}")
        return found

    def _subject(self, role: str) -> str:
        return f"The {role} {getattr(self, role).rpartition(':')[2]}"

    def _checked(self, returned: Any, images: np.ndarray) -> np.ndarray:
        subject, array = self._subject("augment"), np.asarray(returned)
        if array.shape != images.shape or array.dtype.kind not in "iuf":
            found = "nothing" if returned is None else f"{array.dtype} shaped {array.shape}"
            raise MedbenchError(f"{subject} returned {found} for images shaped {images.shape}. Keep their shape.")
        if not np.isfinite(array).all():
            raise MedbenchError(f"{subject} returned values that are not finite. Correct it.")
        if images.dtype == np.uint8 and array.dtype.kind == "f" and 0 < array.max() <= 1 < images.max() / 16:
            raise MedbenchError(f"{subject} returned values from 0 to 1. Keep them from 0 to 255, as they were given.")
        return np.ascontiguousarray(array)
