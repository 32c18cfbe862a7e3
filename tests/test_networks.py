import platform
import re
import subprocess
import sys

import numpy as np
import pytest

from medbench import MedbenchError, settings
from medbench.backends import open_backend
from medbench.models.catalog import GRID_NETWORKS, RESNETS, build, build_folded, spatial_dims
from medbench.models.weights import parameter_count
from medbench.training.losses import cross_entropy, log_loss, probabilities


def opened(name):
    return open_backend(name, "cpu", settings.default_threads())


def small_input(model):
    return (3, 40, 40) if model.endswith("-224") else (3, *[9] * spatial_dims(model)[0])


@pytest.mark.parametrize("model", RESNETS)
def test_parameter_counts_are_the_protocols(model):
    import torchvision

    depth = RESNETS[model][0]
    expected = {18: 33_144_258, 50: 46_142_402} if model.endswith("-3d") else {18: 11_169_858, 50: 23_504_450}
    if model.endswith("-224"):
        reference = torchvision.models.get_model(f"resnet{depth}", num_classes=2)
        expected[depth] = sum(parameter.numel() for parameter in reference.parameters())
    backend = opened("pytorch")
    assert parameter_count(backend.weights(build(backend, model, small_input(model), 2, 0))) == expected[depth]


@pytest.mark.parametrize("depth", [18, 50])
def test_the_224_form_computes_what_torchvisions_resnet_does(depth):
    import torch
    import torchvision

    torch.manual_seed(0)
    backend, reference = opened("pytorch"), torchvision.models.get_model(f"resnet{depth}", num_classes=2).eval()
    network = build(backend, f"resnet{depth}-224", (3, 64, 64), 2, 0)
    backend.load(network, dict(zip(backend.weights(network), backend.weights(reference).values(), strict=True)))
    batch = np.random.default_rng(0).standard_normal((2, 3, 64, 64), np.float32)
    expected = reference(torch.tensor(batch)).detach().numpy()
    # Rounding errors follow the size of the largest logit, however near to 0 another is.
    np.testing.assert_allclose(backend.predictor(network)(batch), expected, atol=1e-5 * np.abs(expected).max())


def test_the_3d_forms_have_the_protocols_kernels():
    backend = opened("pytorch")
    flat, acs, full = (
        backend.weights(build(backend, f"resnet18-{form}", (3, 9, 9, 9), 2, 0)) for form in ("2.5d", "acs", "3d")
    )
    assert flat["stem.0.weight"].shape == (64, 3, 1, 3, 3)
    assert [acs[f"stem.0.{at}.weight"].shape for at in range(3)] == [
        (22, 3, 1, 3, 3),
        (21, 3, 3, 1, 3),
        (21, 3, 3, 3, 1),
    ]
    np.testing.assert_allclose(full["stem.0.weight"], flat["stem.0.weight"].repeat(3, axis=2) / 3, rtol=1e-6)
    assert np.abs(flat["stem.0.weight"]).max() == pytest.approx(27**-0.5, rel=0.01)


def test_a_seed_gives_both_frameworks_the_same_weights():
    first, second, reseeded = (
        backend.weights(build(backend, "convnet", (1, 12, 12), 2, seed))
        for backend, seed in ((opened("pytorch"), 3), (opened("mindspore"), 3), (opened("pytorch"), 4))
    )
    np.testing.assert_equal(first, second)
    assert not np.array_equal(first["head.weight"], reseeded["head.weight"])


@pytest.mark.parametrize(("multilabel", "expected"), [(False, np.log(4 / 3)), (True, np.log(2 * 4 / 3) / 2)])
def test_losses_on_a_case_worked_on_paper(backend, multilabel, expected):
    backend = opened(backend)
    logits, targets = np.array([[0, np.log(3)]], np.float32), np.array([[0, 1]], np.float32)
    identity = backend.place(backend.layers.linear(2, 2), built_in=True)
    backend.load(identity, {"weight": np.eye(2, dtype=np.float32), "bias": np.zeros(2, np.float32)})
    trainer = backend.trainer(cross_entropy(backend.layers, identity, multilabel=multilabel), 0.0)
    assert float(trainer.step([logits, targets], lr=0.1)) == pytest.approx(expected, rel=1e-5)
    # Adam's first step moves each weight by the learning rate, against its gradient.
    assert backend.weights(identity)["bias"] == pytest.approx([-0.1, 0.1], rel=1e-4)
    scores = probabilities(logits, multilabel=multilabel)
    assert log_loss(targets == 1, scores, multilabel=multilabel) == pytest.approx(expected, rel=1e-5)


def test_loading_is_strict(backend):
    backend = opened(backend)
    network = build(backend, "convnet", (1, 12, 12), 2, 0)
    weights = backend.weights(network) | {"extra": np.zeros(1), "head.bias": np.zeros(3)}
    del weights["head.weight"]
    with pytest.raises(MedbenchError, match=r"missing: head.weight; surplus: extra; misshapen: head.bias \(3,\)"):
        backend.load(network, weights)


@pytest.mark.parametrize("model", ["convnet", "resnet", "resnet18-acs", *GRID_NETWORKS])
def test_folding_batch_normalisation_changes_no_output(model):
    backend, rng = opened("pytorch"), np.random.default_rng(0)
    shape = (2, 8, 8, 8) if 3 in spatial_dims(model) else (2, 32, 32)
    network = build(backend, model, shape, 3, 0)
    weights = {
        name: array + (array.ndim == 1) * rng.uniform(-0.3, 0.3, array.shape).astype(np.float32)
        for name, array in backend.weights(network).items()
    }
    backend.load(network, weights)
    folded, batch = build_folded(backend, model, shape, 3, weights), rng.standard_normal((2, *shape), np.float32)
    assert not any("running" in name for name in backend.weights(folded))
    np.testing.assert_allclose(
        backend.predictor(folded)(batch), backend.predictor(network)(batch), rtol=1e-4, atol=1e-5
    )


CONVOLVE = """
import sys
import numpy as np
from medbench.backends import open_backend
from medbench.models.catalog import build
for backend in [open_backend(name, "cpu", 1) for name in sys.argv[1:]]:
    for shape in ((1, 12, 12), (1, 12, 12, 12)):
        backend.predictor(build(backend, "convnet", shape, 2, 0))(np.ones((16, *shape), np.float32))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's kernels are chosen on x86-64 only")
def test_mindspore_convolves_with_fast_kernels_and_leaves_pytorchs_choice_alone(monkeypatch):
    def kernels(*backends):
        """The instruction sets and the convolutions that oneDNN says it used."""
        log = subprocess.run([sys.executable, "-c", CONVOLVE, *backends], capture_output=True, text=True, check=True)
        return re.findall(r"isa:(.*)", log.stdout), re.findall(r"exec,cpu,convolution,([^,]*)", log.stdout)

    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    sets, convolutions = kernels("mindspore", "pytorch")
    assert convolutions and not [name for name in convolutions if "ref" in name]
    assert sets[1:] == kernels("pytorch")[0]
