"""The training loop. It is given training batches and a validation function, and so can never see a test case."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, SupportsFloat

import numpy as np
from tqdm import tqdm

from medbench.backends.base import Backend, Network, Trainer, Weights
from medbench.errors import Diverged, MedbenchError
from medbench.models.freezing import hold_cut_off
from medbench.models.weights import read_weights, write_weights
from medbench.training.own_code import OwnCode
from medbench.training.prefetch import Batch, prefetched
from medbench.training.recipe import Recipe

RESUME_FILE = "resume.safetensors"
JOURNAL = "resume.journal"  # a method's own progress; both files go when inference has finished
SAVE_EVERY_SECONDS = 3.0
_MOST_TIME_SAVING = 0.02
_MOST_WORKERS = 4
_STEPS_BETWEEN_WAITS = 50  # on an accelerator, whose queue runs empty whenever the host reads a loss

MakeBatch = Callable[[np.ndarray, np.random.Generator], Batch]
Selection = tuple[float, dict[str, float]]  # the score to maximise, and the figures for the learning curves


class Training(NamedTuple):
    """How and where a network is trained."""

    backend: Backend
    recipe: Recipe
    seed: int
    resume_file: Path
    own: OwnCode = OwnCode()
    prefetch: bool = True  # false if a network makes the batches, since a backend serves one thread

    @property
    def workers(self) -> int:
        """How many threads make batches. A user's code may draw on a global generator, so it keeps its turn."""
        if not self.prefetch or (self.own.augment and self.backend.device == "cpu"):
            return 0
        return 1 if self.own.augment else min(_MOST_WORKERS, self.backend.threads)


@dataclass
class Progress:
    step: int = 0
    loss_sum: float = 0.0
    best_score: float = -math.inf
    selected_epoch: int = 0
    resumed_from_step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    selection_scores: list[float] = field(default_factory=list)

    @property
    def record(self) -> dict[str, object]:
        """What the manifest keeps."""
        return {name: getattr(self, name) for name in ("history", "selected_epoch", "resumed_from_step")}


def fit(
    training: Training,
    network: Network,
    objective: Network,
    *,
    cases: int,
    make_batch: MakeBatch,
    sample_weights: np.ndarray | None = None,
    validate: Callable[[], Selection] = lambda: (0.0, {}),
    activity: str = "training",
) -> Progress:
    """Train, and leave `network` with the weights of its best epoch on validation (the earliest, on a tie).

    An epoch is a shuffle of the cases, or as many draws by `sample_weights`. Each step's randomness depends only on
    the seed and the step's number, so a run that continues from its resume file ends exactly as an undisturbed one.
    """
    backend, recipe, seed, resume_file, own, _ = training
    trainer = _trainer(
        training, objective, lambda: make_batch(np.arange(min(cases, recipe.batch_size)), np.random.default_rng(0))
    )
    saved = objective if own.loss else network  # a user's loss may have weights of its own
    progress, best = _resume(resume_file, backend, saved, trainer)
    per_epoch = recipe.steps_per_epoch(cases)
    total = recipe.total_steps(per_epoch)
    next_save = time.monotonic() + SAVE_EVERY_SECONDS
    on_cpu = backend.device == "cpu"

    @lru_cache(2)
    def order(epoch: int) -> np.ndarray:
        return _order(np.random.default_rng([seed, 1, epoch]), recipe, cases, sample_weights)

    def rows_at(step: int) -> np.ndarray:
        epoch, position = divmod(step, per_epoch)
        return order(epoch)[position * recipe.batch_size : (position + 1) * recipe.batch_size]

    jobs = (
        partial(make_batch, rows_at(step), np.random.default_rng([seed, 2, step]))
        for step in range(progress.step, total)
    )
    unread: list[tuple[SupportsFloat, int]] = []  # the latest steps' losses, and their numbers of cases

    def read_losses() -> None:
        for step, (loss, count) in enumerate(unread, start=progress.step - len(unread)):
            if not math.isfinite(value := float(loss)):
                resume_file.unlink(missing_ok=True)
                raise own.diverged(step, recipe.lr) if own.loss else diverged(recipe.lr)
            progress.loss_sum += value * count
        unread.clear()

    with (
        tqdm(desc=activity, total=total, initial=progress.step, unit="step", mininterval=1) as bar,
        closing(prefetched(jobs, training.workers, small_too=not on_cpu)) as batches,
    ):
        while progress.step < total and not recipe.has_stalled(progress.selection_scores):
            epoch, position = divmod(progress.step, per_epoch)
            rate, batch = recipe.rate(progress.step, per_epoch, progress.selection_scores), next(batches)
            with own.blamed("loss", "optimizer"):
                unread.append((trainer.step(batch, rate), len(rows_at(progress.step))))
            progress.step += 1
            ends_epoch = position == per_epoch - 1 or progress.step == total
            if on_cpu or ends_epoch or len(unread) == _STEPS_BETWEEN_WAITS:
                read_losses()

            if ends_epoch:
                score, figures = -math.inf, dict[str, float]()
                if recipe.validates(epoch + 1):
                    score, figures = validate()
                    progress.selection_scores.append(score)
                train_loss = progress.loss_sum / min(len(order(epoch)), (position + 1) * recipe.batch_size)
                progress.loss_sum = 0.0
                progress.history.append({"epoch": epoch + 1, "lr": rate, "train_loss": train_loss, **figures})
                if epoch + 1 > recipe.select_after * recipe.epochs and score > progress.best_score:
                    progress.best_score, progress.selected_epoch, best = score, epoch + 1, backend.weights(network)
                bar.set_postfix({"epoch": epoch + 1, **figures}, refresh=False)
            if not unread and (started := time.monotonic()) >= next_save:
                parts = {"current": backend.weights(saved), "best": best, "trainer": trainer.state()}
                arrays = {f"{part}/{name}": array for part, named in parts.items() for name, array in named.items()}
                write_weights(resume_file, arrays, asdict(progress))
                next_save = started + max(SAVE_EVERY_SECONDS, (time.monotonic() - started) / _MOST_TIME_SAVING)
            bar.update()
    if not best:
        raise diverged(recipe.lr)
    backend.load(network, best)
    return progress


def _trainer(training: Training, objective: Network, first_batch: Callable[[], Batch]) -> Trainer:
    backend, recipe, own = training.backend, training.recipe, training.own
    if own.loss:
        own.check_loss(backend, objective, first_batch())
    with own.blamed("loss"):
        hold_cut_off(backend, objective, first_batch)
    with own.blamed("optimizer"):
        return backend.trainer(objective, recipe.weight_decay, own.configured(recipe.optimizer_config, recipe.lr))


def _order(rng: np.random.Generator, recipe: Recipe, cases: int, sample_weights: np.ndarray | None) -> np.ndarray:
    """Return the rows that one epoch draws."""
    draws = recipe.steps_per_epoch(cases) * recipe.batch_size
    order = rng.permutation(cases) if sample_weights is None else rng.choice(cases, cases, p=sample_weights)
    while recipe.epoch_steps and len(order) < draws:
        order = np.append(order, rng.permutation(cases))
    return order[:draws]


def diverged(lr: float) -> Diverged:
    return Diverged(f"Training diverged: the network's output is no longer finite. Set lr below {lr:g}.")


def _resume(path: Path, backend: Backend, network: Network, trainer: Trainer) -> tuple[Progress, Weights]:
    if not path.exists():
        return Progress(), {}
    try:
        arrays, description = read_weights(path)
    except MedbenchError:
        tqdm.write(f"{path} is damaged, so training starts again.", file=sys.stderr)
        return Progress(), {}
    parts: dict[str, Weights] = {"current": {}, "best": {}, "trainer": {}}
    for key, array in arrays.items():
        part, _, name = key.partition("/")
        parts[part][name] = array
    progress = Progress(**description | {"resumed_from_step": description["step"]})
    backend.load(network, parts["current"])
    trainer.restore(parts["trainer"], progress.step)
    tqdm.write(f"Resuming from step {progress.step}.", file=sys.stderr)
    return progress, parts["best"]
