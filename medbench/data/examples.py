"""What the reader of a public set gives for each record, night, image or scan."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medbench.data.faults import Fault


@dataclass(frozen=True)
class Form:
    """What every example is brought to. `space` is (samples,), (side, side) or (side, side, slices).

    A signal is sampled at `rate_hz`, after passing through `band_hz`: the source's rate, if that is lower.
    """

    space: tuple[int, ...]
    channels: int
    rate_hz: int = 0
    band_hz: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.space, self.channels)


class Examples(NamedTuple):
    """`inputs` is (examples, *form.shape) and `flags` (examples, classes). `faults` names what the case lost.

    `digest` is a 64-bit number for the whole case's content, from a reader that has one which no `form` changes.
    """

    inputs: np.ndarray
    flags: np.ndarray
    faults: tuple[Fault, ...] = ()
    digest: int | None = None
