"""The encoder, its three objectives, the label budgets and the ViT loader."""

import math
from pathlib import Path

import numpy as np
import pytest
from helpers import hub_model
from safetensors.numpy import save_file
from scipy import special

from medbench import MedbenchError, settings
from medbench.backends import NAMES, open_backend
from medbench.benchmarks.benchmd import objectives
from medbench.benchmarks.benchmd.budgets import budget_rows
from medbench.benchmarks.benchmd.imagenet import PretrainedViT
from medbench.benchmarks.benchmd.objectives import OBJECTIVES, Tiling
from medbench.benchmarks.benchmd.pretraining import objective_for, pretrain
from medbench.data.cases import Images
from medbench.models.encoder import DESIGNS, Design, patches
from medbench.models.hub_files import find_weights, read_arrays
from medbench.models.weights import parameter_count
from medbench.training.encoders import build_encoder
from medbench.training.encoding import Encoding
from medbench.training.loop import Training
from medbench.training.recipe import Recipe

SMALL = Encoding(modality="ecg", design=Design(1, 32, 2, 16, 32), patch=(4,), space=(32,), channels=2)


def opened(name):
    return open_backend(name, "cpu", settings.default_threads())


def floats(*arrays):
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


def loss_with_a_bare_encoder(name, method, weights, x, *drawn):
    """Each sample of a two-channel signal is its own token, and the encoder changes nothing."""
    backend = opened(name)

    class Bare(backend.layers.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.encode = patches(backend.layers, x.shape[1:], (1,)), backend.layers.dropout(0)

    objective = backend.place(
        OBJECTIVES[method][0](backend.layers, Bare(), Tiling(x.shape[1:], (1,), 2)), built_in=False
    )
    backend.load(objective, dict(zip(weights, floats(*weights.values()), strict=True)))
    return float(backend.trainer(objective, 0).step(floats(x, *drawn), 0))


@pytest.mark.parametrize("shape", [(3, 10), (2, 4, 6), (2, 4, 6, 3)])
def test_patches_are_flattened_with_the_channel_fastest(backend, shape):
    patch, opened_backend = (2, 3, 3)[: len(shape) - 1], opened(backend)
    x = np.arange(2 * math.prod(shape), dtype=np.float32).reshape(2, *shape)
    cut = opened_backend.predictor(patches(opened_backend.layers, shape, patch))(x)
    for token, cell in enumerate(np.ndindex(*np.floor_divide(shape[1:], patch))):
        window = tuple(slice(at * side, (at + 1) * side) for at, side in zip(cell, patch, strict=True))
        assert cut[1, token].tolist() == np.moveaxis(x[1], 0, -1)[window].ravel().tolist()


def test_mae_on_paper(backend):
    """Masked tokens are zero, so each is predicted as the bias (1, 1), and errs by (3, 4) or (0, 1)."""
    x = np.array([[[4, 9, 1], [5, 9, 2]]])
    weights = {"restore.1.weight": np.eye(2), "restore.1.bias": np.ones(2)}
    assert loss_with_a_bare_encoder(backend, "mae", weights, x, [[[1], [0], [1]]]) == pytest.approx((5 + 1) / 2)


def test_shed_on_paper(backend):
    """The tokens are their own logits. After the first two swap, the right verdicts have 3/4, 1/2 and 1/5."""
    x = np.log([[[1, 1, 1], [1, 3, 4]]])
    weights = {"detect.weight": np.eye(2), "detect.bias": np.zeros(2)}
    loss = loss_with_a_bare_encoder(backend, "shed", weights, x, [np.eye(3)[[1, 0, 2]]], [[[0, 1], [0, 1], [1, 0]]])
    assert loss == pytest.approx(-np.log(3 / 4 * 1 / 2 * 1 / 5) / 3)


def test_emix_on_paper_weighs_each_example_by_its_own_share(backend):
    """Mixed, the first example is (6, 1) and the second (2.5, 3), so each keeps its direction, at ±1/0.2."""
    x, shares = np.array([[[10], [0]], [[0], [4]]]), np.array([0.6, 0.75])
    weights = {"project.0.weight": np.ones(2), "project.0.bias": np.zeros(2)}
    weights |= {"project.1.weight": np.eye(128, 2), "project.1.bias": np.zeros(128)}
    loss = loss_with_a_bare_encoder(backend, "emix", weights, x, np.diag(shares), np.diag(1 - shares)[:, ::-1])
    near = np.log1p(np.exp(-10))
    assert loss == pytest.approx(np.mean(shares * near + (1 - shares) * (10 + near)), rel=1e-5)


def test_emix_agrees_with_its_formula_and_passes_no_gradient_to_the_partner():
    import torch

    backend, rng = opened("pytorch"), np.random.default_rng(0)
    objective = objective_for(backend, build_encoder(backend, SMALL, "transformer", 0), SMALL, "emix", "transformer", 0)
    x, own, other = map(torch.tensor, floats(rng.normal(size=(5, 2, 32)), *objectives.draw_mixtures(5, 8, rng)))
    share, partner, clean = own.diagonal(), other.argmax(1), objective.encoder.embed(x)
    mixed = share[:, None, None] * clean + (1 - share[:, None, None]) * clean[partner].detach()
    z = [
        torch.nn.functional.normalize(objective.project(objective.encoder.encode(each).mean(1)))
        for each in (mixed, clean)
    ]
    entropy = [
        torch.nn.functional.cross_entropy(z[0] @ z[1].T / 0.2, to, reduction="none")
        for to in (torch.arange(5), partner)
    ]
    losses = [(share * entropy[0] + (1 - share) * entropy[1]).mean(), objective(x, own, other)]
    theirs, ours = (torch.autograd.grad(loss, objective.encoder.embed[1].weight)[0].numpy() for loss in losses)
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=1e-5)
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)


def test_the_draws_have_the_protocols_counts():
    rng = np.random.default_rng(0)
    for tokens in (7, 20, 125, 200):
        order, verdicts = objectives.draw_shuffles(4, tokens, rng)
        assert (order.sum(1) == 1).all() and (order.sum(2) == 1).all()
        assert (verdicts[..., 0] == order.diagonal(axis1=1, axis2=2)).all()
        assert (verdicts[..., 1].sum(1) == -(-85 * tokens // 100)).all()
        assert (objectives.draw_masks(4, tokens, rng)[0].sum(1) == -(-3 * tokens // 4)).all()
    own, other = objectives.draw_mixtures(2000, 1, rng)
    assert np.allclose((own + other).sum(1), 1) and ((other > 0).sum(0) == 1).all()
    assert own.diagonal().min() >= 0.5 and own.diagonal().mean() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("method", OBJECTIVES)
def test_each_objective_learns_above_chance_and_alike_on_both_frameworks(method):
    """The signals are waves. For ShED their phases are alike, so that a patch tells where it belongs."""
    rng = np.random.default_rng(0)
    waves = (
        np.sin(np.arange(32)[:, None] * 0.2 + rng.uniform(0, 1 if method == "shed" else 7, (64, 1, 1)) + [0, 1.5]) * 3
    )
    recipe, curves = Recipe(1, 1e-2, 16, "cosine", validations=1).lasting(240, 64), []
    for backend in map(opened, NAMES):
        objective = objective_for(
            backend, build_encoder(backend, SMALL, "transformer", 0), SMALL, method, "transformer", 0
        )
        resume = Path(f"{backend.name}.resume")
        progress = pretrain(Training(backend, recipe, 0, resume), objective, SMALL, method, Images.of(waves))
        curves.append([epoch["train_loss"] for epoch in progress.history])
    assert curves[1][:3] == pytest.approx(curves[0][:3], rel=1e-4)
    # Without looking at the input: one of 16; moved 7 times in 8; a patch of zeros.
    chance = {
        "emix": np.log(16),
        "shed": special.entr([1 / 8, 7 / 8]).sum(),
        "mae": np.linalg.norm(waves.reshape(-1, 8), axis=1).mean(),
    }
    assert all(np.mean(curve[-5:]) < 0.85 * chance[method] for curve in curves)


def test_the_papers_encoder_has_the_protocols_weights():
    encoding = Encoding(modality="ecg", design=DESIGNS["transformer-12"], patch=(25,), space=(5000,), channels=12)
    backend = opened("pytorch")
    weights = backend.weights(build_encoder(backend, encoding, "transformer-12", 0).network)
    block = 2 * 2 * 256 + 3 * 256 * 512 + (512 * 256 + 256) + (256 * 512 + 512) + (512 * 256 + 256)
    assert parameter_count(weights) == (300 * 256 + 256) + 256 + 201 * 256 + 12 * block
    assert weights["encode.position.weight"].std() == pytest.approx(1, abs=0.02)


def test_budgets_follow_their_rules_and_are_nested():
    rng = np.random.default_rng(0)
    for seed in range(20):
        single, several = (
            rng.choice(4, 90, p=[0.6, 0.3, 0.07, 0.03])[:, None] == np.arange(4),
            rng.random((90, 3)) < 0.15,
        )
        for flags, multilabel in ((single, False), (several, True)):
            rows = [budget_rows(flags, count, multilabel=multilabel, seed=seed) for count in (2, 8, 20, None)]
            assert set(rows[0]) <= set(rows[1]) <= set(rows[2]) <= set(rows[3]) == set(range(90))
            assert (flags[rows[1]].sum(0) >= np.minimum(8, flags.sum(0))).all() and len(rows[1]) <= 8 * flags.shape[
                1
            ] * (1 + multilabel)
            assert set(rows[1]) != set(budget_rows(flags, 8, multilabel=multilabel, seed=seed + 1))
        assert (
            single[budget_rows(single, 8, multilabel=False, seed=seed)].sum(0) == np.minimum(8, single.sum(0))
        ).all()
    # The one positive and two negatives for the first class; then two positives, and no negative left, for the second.
    flags = np.array([[1, 0], [0, 1], [0, 1], [0, 1], [0, 1], [0, 1]], bool)
    assert len(budget_rows(flags, 2, multilabel=True, seed=0)) == 5


def vit_features(name, path, x):
    backend, vit = opened(name), PretrainedViT(str(path))
    encoding = Encoding(modality="cxr", design=vit.design, patch=(vit.trunk.patch,) * 2, space=x.shape[2:], channels=3)
    network = build_encoder(backend, encoding, "vit", 0).network
    backend.load(network, vit.weights(x.shape[2]))
    return backend.predictor(network)(x)


@pytest.mark.slow
def test_a_published_vit_gives_the_features_that_transformers_does(monkeypatch):
    import torch
    import transformers

    path = hub_model(monkeypatch, lambda: find_weights("google/vit-base-patch16-224"))
    x = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    with torch.no_grad():
        theirs = (
            transformers.ViTModel.from_pretrained(path.parent, add_pooling_layer=False)(torch.tensor(x))
            .last_hidden_state[:, 0]
            .numpy()
        )
    for name in NAMES:
        assert np.linalg.norm(vit_features(name, path, x) - theirs) < 1e-4 * np.linalg.norm(theirs)


def test_timms_names_load_strictly():
    import timm
    import torch

    model = timm.models.VisionTransformer(32, 8, embed_dim=128, depth=2, num_heads=2, num_classes=3).eval()
    rng = np.random.default_rng(0)
    model.load_state_dict(
        {name: value + torch.tensor(rng.normal(0, 0.1, value.shape)) for name, value in model.state_dict().items()}
    )
    save_file({name: value.numpy() for name, value in model.state_dict().items()}, path := Path("vit.safetensors"))
    x = rng.standard_normal((2, 3, 32, 32), np.float32)
    theirs = model.forward_features(torch.tensor(x))[:, 0].detach().numpy()
    assert np.linalg.norm(vit_features("pytorch", path, x) - theirs) < 1e-4 * np.linalg.norm(theirs)
    assert PretrainedViT(str(path)).weights(48)["encode.position.weight"].shape == (37, 128)
    weights = read_arrays(path)
    save_file(weights | {"blocks.0.ls1.gamma": np.ones(128)}, "scaled.safetensors")
    with pytest.raises(MedbenchError, match="surplus: blocks.0.ls1.gamma"):
        PretrainedViT("scaled.safetensors")
    save_file({name: array for name, array in weights.items() if name != "blocks.1.norm2.bias"}, "short.safetensors")
    with pytest.raises(MedbenchError, match="missing: blocks.1.norm2.bias"):
        vit_features("pytorch", Path("short.safetensors"), x)
    save_file({name: value.numpy() for name, value in timm.create_model("resnet18").state_dict().items()}, path)
    with pytest.raises(MedbenchError, match="not a plain ViT"):
        PretrainedViT(str(path))
