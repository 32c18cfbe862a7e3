"""How a network is trained: the settings, and the learning rate that they give at each step."""

import math
from dataclasses import dataclass, replace
from typing import Literal

_WARM_UP = 0.15


@dataclass(frozen=True)
class Recipe:
    epochs: int
    lr: float
    batch_size: int
    schedule: Literal["cosine", "steps", "constant"]
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    balance: float = 0.0  # 0 shows each case once an epoch; 1 draws every class equally often
    keep_partial_batch: bool = True
    select_after: float = 0.0  # the share of training that passes before an epoch can be selected
    validations: int | None = None  # how many, evenly spread and ending with the last epoch; None for every epoch
    most_steps: int | None = None  # cuts the last epoch short

    def validates(self, epoch: int) -> bool:
        """`epoch` counts from 1."""
        count = self.validations or self.epochs
        return epoch * count // self.epochs > (epoch - 1) * count // self.epochs

    def steps_per_epoch(self, cases: int) -> int:
        return math.ceil(cases / self.batch_size) if self.keep_partial_batch else max(1, cases // self.batch_size)

    def total_steps(self, steps_per_epoch: int) -> int:
        return min(steps_per_epoch * self.epochs, self.most_steps or steps_per_epoch * self.epochs)

    def lasting(self, steps: int, cases: int) -> "Recipe":
        """With as many epochs as that many steps take."""
        return replace(self, epochs=math.ceil(steps / self.steps_per_epoch(cases)), most_steps=steps)

    def rate(self, step: int, steps_per_epoch: int) -> float:
        """Steps divide the rate by ten after 50% and 75% of the epochs; cosine warms up linearly, then decays."""
        if self.schedule == "constant":
            return self.lr
        if self.schedule == "steps":
            epoch = step // steps_per_epoch
            return self.lr * 0.1 ** sum(epoch >= share * self.epochs for share in (0.5, 0.75))
        done = (step + 0.5) / self.total_steps(steps_per_epoch)
        if done < _WARM_UP:
            return self.lr * done / _WARM_UP
        return self.lr * (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2
