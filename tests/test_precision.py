import numpy as np
import pytest
import torch
from helpers import QUICK, flags, refused
from safetensors.numpy import load_file

import medbench
from medbench import Run, Unavailable, stages
from medbench.backends import backend_class
from medbench.porting import timing

PYTORCH = backend_class("pytorch")


@pytest.fixture
def bfloat16(monkeypatch):
    """A processor that lacks the instructions emulates them."""
    monkeypatch.setattr(PYTORCH, "bfloat16_obstacle", staticmethod(lambda device: None))


def test_bfloat16_is_another_run_with_nearly_the_same_scores_and_float32_weights(bfloat16, monkeypatch):
    plain, mixed = (Run(**QUICK, precision=name) for name in ("float32", "bf16"))
    first, second = (stages.infer(run).split()[1].scores for run in (plain, mixed))
    assert 0 < np.abs(first - second).max() < 0.05
    assert mixed.folder != plain.folder and mixed.plan.recipe == f"{plain.plan.recipe}, bfloat16"
    weights = mixed.folder / "weights.safetensors"
    assert {array.dtype.name for array in load_file(weights).values()} == {"float32"}
    np.testing.assert_array_equal(medbench.load(mixed).predict(mixed.dataset.splits["test"].images), second)
    monkeypatch.setattr(timing, "_SECONDS", 0)
    assert timing.measure(str(weights), "auto", "pytorch", "cpu", 1, [2], "bfloat16")["precision"] == "bfloat16"


def test_features_of_one_precision_never_serve_the_other(bfloat16):
    run = Run("benchx", dataset="phantom", limit=8, pretrain_steps=1, epochs=1, search=False)
    counts = [stages.infer(each).record["features"] for each in (run, run.but(precision="bfloat16"))]
    assert counts[0] == counts[1] and counts[1]["computed"]


def test_where_it_is_unsupported_the_cause_is_named(capsys, monkeypatch):
    assert "MindSpore has bfloat16" in refused(
        capsys, "run", "medmnist", *flags(backend="mindspore", precision="bfloat16")
    )
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False, raising=False)
    with pytest.raises(Unavailable, match="no bfloat16 instructions"):
        Run(precision="bfloat16")


def test_a_model_on_no_framework_says_that_it_makes_no_use_of_it(bfloat16):
    plan = Run(dataset="phantom", model="logistic", precision="bfloat16").plan
    assert "bfloat16" not in plan.recipe and "logistic makes no use of: precision." in plan.notes
