"""Training R2Gen on a frozen encoder's tokens, and writing reports with it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from medbench.backends.base import Backend, Layers, Network, Weights
from medbench.benchmarks.benchx import r2gen
from medbench.benchmarks.benchx.beam_search import Advance, beam_search
from medbench.benchmarks.benchx.r2gen import ReporterDesign
from medbench.benchmarks.benchx.r2gen_parts import first_memory
from medbench.data.report_text import BOUNDARY, Vocabulary
from medbench.errors import MedbenchError, listing, unknown
from medbench.metrics.reports import Reports
from medbench.training.batches import padded
from medbench.training.loop import Progress, Selection, Training, fit
from medbench.training.recipe import Recipe

# The float32 features (rows, tokens, feature width) of the given rows.
Tokens = Callable[[np.ndarray], np.ndarray]
_BATCH = 16
_FAST_PASSES, _FAST_FEWEST_STEPS, _FAST_MOST_STEPS, _FAST_VALIDATIONS = 6, 80, 800, 4
_WRITING_WIDTH = 4096  # cases written at once × the design's width, which bounds the caches


def recipe_for(name: str, cases: int) -> Recipe:
    """Under "fast", an epoch is the steps between two validations. More passes only memorise a small set."""
    if name == "paper":
        return Recipe(100, 1e-3, _BATCH, "plateau", weight_decay=5e-5, patience=10, optimizer="amsgrad", clip=1.0)
    if name != "fast":
        raise unknown("recipe", name, ("fast", "paper"))
    steps = min(max(_FAST_PASSES * cases // _BATCH, _FAST_FEWEST_STEPS), _FAST_MOST_STEPS)
    epoch_steps = steps // _FAST_VALIDATIONS
    return Recipe(_FAST_VALIDATIONS, 1e-2, _BATCH, "cosine", weight_decay=0.05, epoch_steps=epoch_steps, clip=1.0)


def build_reporter(backend: Backend, design: ReporterDesign, features: int, vocabulary: Vocabulary) -> Network:
    """Return R2Gen, with its weights still to be loaded."""
    return backend.place(r2gen.r2gen(backend.layers, design, features, vocabulary.size), built_in=True)


def word_loss(layers: Layers, network: Network) -> Network:
    """Return the mean cross-entropy of the words that count, for a batch from `teacher_forcing`."""

    class WordLoss(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.network, self.log_softmax = network, layers.log_softmax()

        def forward(self, tokens: Any, words: Any, targets: Any) -> Any:
            return -(self.log_softmax(self.network(tokens, words).reshape(targets.shape)) * targets).sum()

    return WordLoss()


def teacher_forcing(sequences: Sequence[Sequence[int]], shape: tuple[int, int], ids: int) -> list[np.ndarray]:
    """The input words, padded to `shape`, and a row for each with a share of the loss on the id that follows it."""
    words, targets = np.full(shape, BOUNDARY, np.int32), np.zeros((*shape, ids), np.float32)
    for row, sequence in enumerate(sequences):
        words[row, : len(sequence) - 1] = sequence[:-1]
        targets[row, np.arange(len(sequence) - 1), sequence[1:]] = 1
    return [words, targets.reshape(-1, ids) / targets.sum()]


def _finite(tokens: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if len(faulty := rows[~np.isfinite(tokens).all((1, 2))]):
        raise MedbenchError(
            f"The image features are not finite in rows {listing(faulty)}. Check the encoder and those images."
        )
    return tokens.astype(np.float32, copy=False)


class Writer:
    """A network of its own that only writes, one word at a time."""

    def __init__(self, backend: Backend, design: ReporterDesign, features: int, vocabulary: Vocabulary) -> None:
        self.design, self.vocabulary = design, vocabulary
        self.network = build_reporter(backend, design, features, vocabulary)
        parts = r2gen.image_cache(backend.layers, self.network), r2gen.next_word(backend.layers, self.network, design)
        self._image_cache, self._next_word = map(backend.predictor, parts)

    def write(self, tokens: Tokens, count: int) -> list[str]:
        design = self.design
        reports: list[str] = []
        batches = np.array_split(np.arange(count), -(-count * design.width // _WRITING_WIDTH))
        for rows in batches:
            batch = padded(_finite(tokens(rows), rows), len(batches[0]))
            written = beam_search(self.start(batch), len(batch), design.beam, design.length)
            reports += map(self.vocabulary.decode, written[: len(rows)])
        return reports

    def start(self, tokens: np.ndarray) -> Advance:
        design, rows = self.design, len(tokens) * self.design.beam
        image, positions = self._image_cache(tokens), r2gen.sinusoids(design.length, design.width)
        memory = np.tile(first_memory(design.width, design.slots), (rows, 1, 1))
        earlier = np.zeros((len(image), rows, design.length - 1, design.width), np.float32)
        state_width = (design.slots + len(image)) * design.width

        def advance(step: int, parents: np.ndarray, words: np.ndarray) -> np.ndarray:
            memory[:], earlier[:, :, :step] = memory[parents], earlier[:, parents, :step]
            # The new word comes last, after the cache's unused places.
            mask = np.zeros(design.length, np.float32)
            mask[step:-1] = r2gen.MASKED
            output = self._next_word(words[:, None], positions[step], mask, memory, *image, *earlier)[:, 0]
            state = output[:, :state_width].reshape(rows, -1, design.width)
            memory[:] = state[:, : design.slots]
            earlier[:, :, step : step + 1] = state[:, design.slots :, None].swapaxes(0, 1)
            return output[:, state_width:]

        return advance


def train_reporter(
    training: Training,
    design: ReporterDesign,
    vocabulary: Vocabulary,
    *,
    train_tokens: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    train_reports: Sequence[str],
    val_tokens: Tokens,
    val_reports: Sequence[str],
) -> tuple[Weights, Progress]:
    """Return the weights with the best BLEU-4 on the validation reports, as `Vocabulary.reference` gives them.

    The reports are already cleaned.
    """
    backend, recipe, seed, *_ = training
    for split, reports in (("training", train_reports), ("validation", val_reports)):
        if not len(reports):
            raise MedbenchError(f"There are no {split} reports. Give each split at least one image with a report.")
    sequences = [vocabulary.encode(report, design.length) for report in train_reports]
    references = [[vocabulary.reference(report, design.length)] for report in val_reports]
    shape = recipe.batch_size, max(map(len, sequences)) - 1
    features = val_tokens(np.arange(1)).shape[2]

    backend.seed(seed)
    network = build_reporter(backend, design, features, vocabulary)
    backend.load(network, r2gen.xavier_weights(backend.weights(network), seed))
    writer = Writer(backend, design, features, vocabulary)

    def make_batch(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        tokens = padded(_finite(train_tokens(rows, rng), rows), recipe.batch_size)
        return [tokens, *teacher_forcing([sequences[row] for row in rows], shape, vocabulary.size)]

    def validate() -> Selection:
        backend.load(writer.network, backend.weights(network))
        bleu4 = Reports(references, writer.write(val_tokens, len(references)), ["bleu4"]).overall()["bleu4"]
        return bleu4, {"val_bleu4": bleu4}

    objective = word_loss(backend.layers, network)
    progress = fit(training, network, objective, cases=len(sequences), make_batch=make_batch, validate=validate)
    return backend.weights(network), progress


def write_reports(
    backend: Backend, design: ReporterDesign, vocabulary: Vocabulary, weights: Weights, tokens: Tokens, count: int
) -> list[str]:
    """Return the reports of rows 0 to `count` - 1, by beam search."""
    if not count:
        return []
    writer = Writer(backend, design, tokens(np.arange(1)).shape[2], vocabulary)
    backend.load(writer.network, weights)
    return writer.write(tokens, count)
