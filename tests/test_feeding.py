"""What keeps a device busy changes no result: batches made ahead, completed on the device, and losses read late."""

import threading

import numpy as np
import pytest
from encoder_files import opened
from helpers import QUICK

from medbench import MedbenchError, Run, stages
from medbench.backends.compact import Compact, flipped
from medbench.training import loop, prefetch
from medbench.training.preprocessing import Preprocessing

RNG = np.random.default_rng(0)
SMALL = RNG.random((2, 3, 4, 6), np.float32)
GREY, STORED = RNG.integers(256, size=(2, 1, 4, 6), dtype=np.uint8), RNG.random((2, 4, 6, 5, 3)).astype(np.float16)
MEAN, STD = RNG.uniform(50, 150, (2, 3, 1, 1)).astype(np.float32)
DOUBLED = Compact(SMALL, picks=(np.arange(8) // 2, np.arange(12) // 2))
FORMS = [
    (DOUBLED, SMALL.repeat(2, 2).repeat(2, 3)),
    (flipped(DOUBLED, [1]), SMALL.repeat(2, 2).repeat(2, 3)[..., ::-1]),
    (Compact(GREY, mean=MEAN, std=STD), (GREY.astype(np.float32) - MEAN) / STD),
    (Compact(STORED, channels_last=True), np.moveaxis(STORED, -1, 1).astype(np.float32)),
]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_compact_batch_reaches_the_network_as_the_whole_one_would(backend, device):
    framework = opened(backend)
    predict = framework.predictor(framework.layers.stop_gradient())
    framework.device = device  # which chooses the path, while the tensors stay on the CPU
    for compact, whole in FORMS:
        np.testing.assert_array_equal(np.asarray(compact), whole, strict=True)
        np.testing.assert_allclose(
            predict(compact), whole, rtol=2e-7 if (backend, device) == ("mindspore", "cuda") else 0
        )


def test_a_batch_for_the_224_forms_stays_small():
    batch = Preprocessing(space=(28, 28), channels=3, enlarge_to=224).batch(np.zeros((128, 28, 28, 1), np.uint8))
    assert batch.nbytes < 2e6 and np.asarray(batch).shape == (128, 3, 224, 224)


@pytest.fixture
def as_accelerator(monkeypatch):
    """The loop takes the CPU for an accelerator."""
    trainer = loop._trainer

    def on_accelerator(training, *arguments):
        training.backend.device = "cuda"
        return trainer(training, *arguments)

    return lambda: monkeypatch.setattr(loop, "_trainer", on_accelerator)


def test_working_ahead_changes_no_bit(backend, as_accelerator, monkeypatch):
    def trained(store):
        monkeypatch.setenv("MEDBENCH_RUNS", store)
        inference = stages.infer(Run(**QUICK | {"batch_size": 4}, backend=backend))
        return inference.record["history"], inference.split()[1].scores.tolist()

    in_turn, pools, pool = trained("in turn"), [], prefetch.ThreadPoolExecutor
    monkeypatch.setattr(prefetch, "ThreadPoolExecutor", lambda *given: pools.append(given) or pool(*given))
    as_accelerator()
    assert trained("ahead") == in_turn and pools


def test_a_late_reading_names_the_step_that_diverged(as_accelerator):
    class Spoilt(opened("pytorch").layers.Module):
        steps = 0

        def forward(self, logits, targets):
            self.steps += self.training
            return logits.mean() * (np.nan if self.steps > 4 else 1.0)

    causes = []
    for _ in range(2):
        with pytest.raises(MedbenchError, match=r"not finite at step \d") as caught:
            stages.infer(Run(**QUICK | {"batch_size": 4}, loss=Spoilt()))
        causes.append(str(caught.value))
        as_accelerator()
    assert causes[0] == causes[1]


def test_a_failure_in_a_thread_is_raised_in_its_turn_and_no_thread_is_left():
    jobs = (lambda at=at: [np.array(6 / (3 - at))] for at in range(1000))
    batches = prefetch.prefetched(jobs, 2, small_too=True)
    assert [next(batches)[0] for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert len(list(jobs)) > 990 and not any("medbench-batches" in each.name for each in threading.enumerate())
