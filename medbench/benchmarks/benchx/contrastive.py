"""Teaching images and their reports one space, by telling each pair from the rest of its batch, as ConVIRT does."""

import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from medbench.backends.base import Layers, Network, Weights
from medbench.backends.compact import Input
from medbench.models.catalog import initial_weights
from medbench.models.small_tower import aligner
from medbench.training.loop import Progress, Training, fit

TEMPERATURE = 0.1
PHRASE_BUCKETS = 2048
_LONGEST_PHRASE = 3  # enough to keep a "no" with what it denies


def phrase_counts(texts: Sequence[str]) -> np.ndarray:
    """The small text encoder's input: which runs of words each text has, hashed so that no vocabulary is needed."""
    counts = np.zeros((len(texts), PHRASE_BUCKETS), np.float32)
    for row, text in enumerate(texts):
        for words in (re.findall(r"\w+", sentence) for sentence in re.split(r"[.;]", text.casefold())):
            for length in range(1, _LONGEST_PHRASE + 1):
                for start in range(len(words) - length + 1):
                    phrase = " ".join(words[start : start + length]).encode(errors="replace")
                    counts[row, zlib.crc32(phrase) % PHRASE_BUCKETS] = 1
    return counts


def align(
    training: Training,
    encoder: Network,
    images: Callable[[np.ndarray, np.random.Generator], Input],
    texts: Callable[[np.ndarray], np.ndarray],
    reports: np.ndarray,
    *,
    image_width: int,
) -> tuple[Weights, Progress]:
    """Return the last weights of `encoder` and of a new `head`. `images` and `texts` give the inputs of some rows."""
    backend = training.backend
    head = aligner(backend.layers, image_width, texts(np.arange(1)).shape[1])
    objective = backend.place(_contrastive(backend.layers, encoder, head), built_in=True)
    backend.load(objective, initial_weights(backend.weights(objective), training.seed))
    wording = pd.factorize(reports)[0]

    def make_batch(rows: np.ndarray, rng: np.random.Generator) -> list[Input]:
        # Images with the same report are each other's partners too.
        same = (wording[rows, None] == wording[rows]).astype(np.float32)
        return [images(rows, rng), texts(rows), same / same.sum(axis=1, keepdims=True)]

    activity = "pairing images with reports"
    progress = fit(training, objective, objective, cases=len(reports), make_batch=make_batch, activity=activity)
    return backend.weights(objective), progress


def _contrastive(layers: Layers, encoder: Network, head: Network) -> Network:
    class Contrastive(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.head, self.log_softmax = encoder, head, layers.log_softmax()

        def forward(self, images: Any, texts: Any, partners: Any) -> Any:
            logits = self.head(self.encoder(images), texts) / TEMPERATURE
            both_ways = self.log_softmax(logits) + self.log_softmax(logits.swapaxes(0, 1))
            return -(both_ways * partners).sum(1).mean() / 2

    return Contrastive()
