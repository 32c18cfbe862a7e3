"""An encoder's inputs: how stored examples become batches, and how its outputs over a split are collected."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

from medbench.backends.compact import Compact, Input
from medbench.data.cases import Images
from medbench.models.encoder import Design
from medbench.training.batches import in_batches

_VALUES_PER_BATCH, _MOST_CASES_PER_BATCH = 800_000, 64


class Encoding(BaseModel):
    """Stored with the weights. `space` and `channels` are an example's, and the rates a signal's.

    With `window`, the network sees that many samples: anywhere in training, and afterwards half-overlapping windows,
    whose outputs are averaged. With `standardise`, it sees them centred by channel, and scaled to unit variance.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    modality: str
    design: Design
    patch: tuple[PositiveInt, ...]
    space: tuple[PositiveInt, ...]
    channels: PositiveInt
    rate_hz: int = 0
    band_hz: int = 0
    window: PositiveInt | None = None
    standardise: bool = False
    shift: int = 0  # the most pixels by which a training image is moved
    softmax: bool = False  # the scores of a single-label task; otherwise each logit's sigmoid

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input to the network, which is (channels, *space)."""
        return (self.channels, *((self.window,) if self.window else self.space))

    @property
    def batch_size(self) -> int:
        """The size of a batch in prediction."""
        return min(_MOST_CASES_PER_BATCH, max(2, _VALUES_PER_BATCH // math.prod(self.shape)))

    def training_batch(self, examples: np.ndarray, rng: np.random.Generator) -> Input:
        if self.window:
            starts = rng.integers(self.space[0] - self.window + 1, size=len(examples))
            examples = np.array([each[at : at + self.window] for each, at in zip(examples, starts, strict=True)])
        elif self.shift:
            moves = rng.integers(-self.shift, self.shift + 1, (len(examples), 2))
            examples = np.array([np.roll(each, move, (0, 1)) for each, move in zip(examples, moves, strict=True)])
        return self.as_batch(examples)

    def outputs(
        self, predictor: Callable[[Input], np.ndarray], examples: Images, progress: str | None = None
    ) -> np.ndarray:
        """Return the network's output for each example."""
        window = self.window or self.space[0]
        starts = np.linspace(0, self.space[0] - window, 2 * self.space[0] // window - 1).astype(int)

        def averaged(rows: np.ndarray) -> np.ndarray:
            block = examples[rows]
            return np.mean([predictor(self.as_batch(block[:, at : at + window])) for at in starts], axis=0)

        return np.concatenate(list(in_batches(averaged, len(examples), self.batch_size, progress)))

    def as_batch(self, examples: np.ndarray) -> Input:
        if examples.dtype == np.float16 and not self.standardise:
            return Compact(examples, channels_last=True)
        x = np.moveaxis(examples, -1, 1).astype(np.float32, order="C")
        if self.standardise:
            x -= x.mean(axis=tuple(range(2, x.ndim)), keepdims=True)
            x /= x.std(axis=tuple(range(1, x.ndim)), keepdims=True) + np.float32(1e-6)
        return x
