"""How a network is trained: the settings, and the learning rate that they give at each step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from medbench.backends.base import OptimizerConfig

_WARM_UP = 0.15
_PLATEAU_FACTOR, _PLATEAU_PATIENCE, _PLATEAU_FLOOR = 0.8, 1, 1e-6


@dataclass(frozen=True)
class Recipe:
    epochs: int
    lr: float
    batch_size: int
    schedule: Literal["cosine", "steps", "constant", "linear", "plateau"]
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    balance: float = 0.0  # 0 shows each case once an epoch; 1 draws every class equally often
    keep_partial_batch: bool = True
    select_after: float = 0.0  # the share of training that passes before an epoch can be selected
    validations: int | None = None  # how many, evenly spread and ending with the last epoch; None for every epoch
    most_steps: int | None = None  # cuts the last epoch short
    epoch_steps: int | None = None  # an epoch is this many steps, however many cases there are
    warm_up_steps: int | None = None  # None takes 15% of the steps
    decay_steps: int | None = None  # the step at which the rate is due to reach zero, if that is not the last
    first_validation: int = 1  # the earliest epoch that may have one
    patience: int | None = None  # training stops after this many validations in a row bring no gain
    optimizer: Literal["adamw", "amsgrad", "sgd"] = "adamw"
    clip: float | None = None
    encoder_rate: float = 1.0

    @property
    def optimizer_config(self) -> OptimizerConfig:
        return OptimizerConfig(self.optimizer, self.clip, self.encoder_rate)

    def validates(self, epoch: int) -> bool:
        """Tell whether this epoch, counted from 1, ends with a validation."""
        if epoch < min(self.first_validation, self.epochs):
            return False
        count = self.validations or self.epochs
        return epoch * count // self.epochs > (epoch - 1) * count // self.epochs

    def steps_per_epoch(self, cases: int) -> int:
        if self.epoch_steps:
            return self.epoch_steps
        return math.ceil(cases / self.batch_size) if self.keep_partial_batch else max(1, cases // self.batch_size)

    def total_steps(self, steps_per_epoch: int) -> int:
        return min(steps_per_epoch * self.epochs, self.most_steps or steps_per_epoch * self.epochs)

    def lasting(self, steps: int, cases: int) -> "Recipe":
        """Return the recipe with as many epochs as that many steps take."""
        return replace(self, epochs=math.ceil(steps / self.steps_per_epoch(cases)), most_steps=steps)

    def rate(self, step: int, steps_per_epoch: int, selection_scores: Sequence[float] = ()) -> float:
        """Steps divide the rate by ten after 50% and 75% of the epochs. Cosine and linear warm up, then decay.

        A plateau lowers it whenever two of the validations' `selection_scores` in a row bring no gain.
        """
        if self.schedule == "constant":
            return self.lr
        if self.schedule == "steps":
            epoch = step // steps_per_epoch
            return self.lr * 0.1 ** sum(epoch >= share * self.epochs for share in (0.5, 0.75))
        if self.schedule == "plateau":
            return max(self.lr * _PLATEAU_FACTOR ** _plateaus(selection_scores), min(self.lr, _PLATEAU_FLOOR))
        total = self.decay_steps or self.total_steps(steps_per_epoch)
        done, warm_up = (step + 0.5) / total, _WARM_UP
        if self.warm_up_steps is not None:
            done, warm_up = step / total, self.warm_up_steps / total
        if done < warm_up:
            return self.lr * done / warm_up
        if self.schedule == "linear":
            return self.lr * (1 - done) / (1 - warm_up)
        return self.lr * (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2

    def has_stalled(self, selection_scores: Sequence[float]) -> bool:
        return bool(
            self.patience
            and selection_scores
            and len(selection_scores) - 1 - selection_scores.index(max(selection_scores)) >= self.patience
        )


def _plateaus(selection_scores: Sequence[float]) -> int:
    best, waited, count = -math.inf, 0, 0
    for score in selection_scores:
        best, waited = max(best, score), 0 if score > best else waited + 1
        if waited > _PLATEAU_PATIENCE:
            waited, count = 0, count + 1
    return count
