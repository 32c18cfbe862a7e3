"""Backbones by their hub names or folders, against the libraries that saved them."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from helpers import hub_model, overall

from medbench import MedbenchError, Run, Unavailable, check_port, load, report, stages
from medbench.models.backbones import find_backbone

SMALL = {"dataset": "phantom", "limit": 12, "epochs": 2}
TOKENS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
FAMILIES = {
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**TOKENS, image_size=70, patch_size=14)),
    "vit": lambda: transformers.ViTModel(transformers.ViTConfig(**TOKENS, intermediate_size=48, image_size=112)),
    "resnet": lambda: transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32, 64], depths=[1, 1])
    ),
    "convnext": lambda: transformers.ConvNextForImageClassification(
        transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])
    ),
    "densenet121": lambda: timm.create_model("densenet121", growth_rate=4, block_config=(2, 2)),
    "convnext_atto": lambda: timm.create_model("convnext_atto"),
}


def saved(family):
    """Save a small model with random weights as its library does. Return it without any classifier."""
    torch.manual_seed(0)
    model = FAMILIES[family]().eval()
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(family)
        Path(family, "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
        return model.base_model
    model.pretrained_cfg |= {"mean": MEAN, "std": STD}
    arguments = {"growth_rate": 4, "block_config": [2, 2]} if family == "densenet121" else None
    timm.models._hub.save_for_hf(model, family, model_args=arguments, safe_serialization=True)
    model.reset_classifier(0)
    return model


@torch.no_grad()
def their_features(model, images, side, mean=MEAN, std=STD):
    x = torch.nn.functional.interpolate(torch.tensor(images / 255).float().movedim(-1, 1), side, mode="bicubic")
    output = model((x - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None])
    if isinstance(output, torch.Tensor):
        return output.numpy()
    if (tokens := output.last_hidden_state).ndim == 3:
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()
    return output.pooler_output.flatten(1).numpy()


def our_features(run, images):
    model = load(run)
    if run.params.backend == "pytorch":
        return model.module.encoder(torch.tensor(model.inputs(images))).detach().numpy()
    import mindspore

    return model.module.encoder(mindspore.Tensor(model.inputs(images))).asnumpy()


@pytest.mark.parametrize(
    ("family", "backend"),
    [*((family, "pytorch") for family in FAMILIES), *((each, "mindspore") for each in list(FAMILIES)[:3])],
)
def test_a_probes_features_are_the_librarys(family, backend):
    theirs, run = saved(family), Run(**SMALL, model=f"./{family}", backend=backend)
    test = stages.data(run).splits["test"]
    expected = their_features(theirs, test.images[:], 112)
    np.testing.assert_allclose(our_features(run, test.images), expected, atol=1e-4 * max(1, np.abs(expected).max()))
    np.testing.assert_allclose(load(run).predict(test.images), stages.infer(run).split("test")[1].scores, atol=1e-5)
    assert "112×112 in 3 channels, scaled to 0–1 and then by the mean 0.4, 0.5, 0.6" in repr(stages.summarize(run))


@pytest.mark.slow
def test_the_real_dinov2_has_transformers_features(backend, monkeypatch):
    name = "facebook/dinov2-small"
    found = hub_model(monkeypatch, lambda: find_backbone(name))
    run = Run(**SMALL, model=name, backend=backend)
    images = stages.data(run).splits["test"].images[:]
    theirs = transformers.AutoModel.from_pretrained(found.stored.path.parent).eval()
    np.testing.assert_allclose(
        our_features(run, images), their_features(theirs, images, 112, *found.normalisation), atol=1e-4
    )


@pytest.mark.parametrize(
    "params",
    [
        {"benchmark": "medmnist"},
        {"benchmark": "openmedia", "task": "classification"},
        {"benchmark": "benchmd", "modality": "cxr", "size": 32},
        {"benchmark": "benchx", "search": False},
    ],
    ids=lambda params: params["benchmark"],
)
@pytest.mark.parametrize("family", ["dinov2", "densenet121"])
def test_each_benchmark_probes_once_and_finetunes(family, params):
    saved(family)
    probe = Run(**SMALL, **params, model=f"./{family}", transfer="linear")
    first, second = (stages.infer(run).record["features"] for run in (probe, probe.but(lr=0.01)))
    assert first["computed"] > 0 and second["computed"] == 0 and second["reused"] > 0
    tuned = probe.but(transfer="finetune")
    encoders = [dict(load(run).module.encoder.state_dict()) for run in (probe, tuned)]
    assert any(not torch.equal(encoders[0][name], encoders[1][name]) for name in encoders[0])
    for run in (probe, tuned):
        name, cases = stages.infer(run).split()
        np.testing.assert_allclose(load(run.folder).predict(run.dataset.splits[name]), cases.scores, atol=1e-5)


def test_a_librarys_backbone_serves_benchxs_other_tasks():
    saved("convnext")
    run = Run("benchx", **SMALL, model="./convnext", task="segmentation", size=64)
    assert 0 < overall(stages.score(run).query("split == 'test'"))["mdice"] <= 1


@pytest.mark.long
def test_mindspore_finetunes_dinov2_as_pytorch_does():
    saved("dinov2")
    runs = [
        Run(**SMALL, model="./dinov2", transfer="finetune", backend=each, input_size=28)
        for each in ("pytorch", "mindspore")
    ]
    np.testing.assert_allclose(*(stages.infer(run).split("test")[1].scores for run in runs), atol=1e-3)


def test_a_family_that_mindspore_lacks_is_not_run_and_says_why():
    saved("convnext")
    run = Run("openmedia", **SMALL, task="classification", model="./convnext", timing=False)
    with pytest.raises(Unavailable, match="A convnext is built by transformers, for PyTorch only"):
        stages.infer(run.but(backend="mindspore"))
    [cell] = report([run, run.but(backend="mindspore")]).missing.to_dict("records")
    assert cell["status"] == "not run" and "PyTorch only" in cell["cause"] and "PyTorch only" in check_port(run).reason


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"dataset": "phantom-3d"}, "takes 2D images"),
        ({"input_size": 100}, "Use a multiple of 14"),
        ({"recipe": "paper"}, "trains from scratch"),
        ({"augment": lambda images, rng: images}, "cannot use augment"),
        ({"model": "convnet", "transfer": "linear"}, "go with a pretrained backbone"),
        ({"benchmark": "openmedia"}, 'Set task="classification"'),
        ({"benchmark": "benchmd", "modality": "cxr", "pretrain": "mae"}, "comes pretrained"),
    ],
)
def test_what_does_not_suit_a_backbone_is_refused(params, message):
    saved("dinov2")
    with pytest.raises(MedbenchError, match=message):
        stages.infer(Run(**SMALL | {"model": "./dinov2"} | params))


@pytest.mark.parametrize("family", ["convnext", "densenet121"])
def test_a_file_that_lacks_weights_is_refused(family):
    from safetensors.numpy import load_file, save_file

    saved(family)
    arrays = load_file(f"{family}/model.safetensors")
    del arrays[next(name for name in arrays if "dwconv" in name or "conv1" in name)]
    save_file(arrays, f"{family}/model.safetensors")
    with pytest.raises(MedbenchError, match="lacks the weights|cannot build"):
        stages.infer(Run(**SMALL, model=f"./{family}"))


def test_medmnist_plus_stands_beside_a_backbone_on_real_data(real_data):
    real_data("medmnist/breastmnist.npz")
    saved("resnet")
    run = Run(dataset="breastmnist", model="./resnet", input_size=32)
    rows = report([run]).leaderboards.query("kind == 'published' and metric == 'auc'").set_index("model")["value"]
    plus = rows[rows.index.str.contains("model-transcribed")]
    assert len(plus) == 10 and plus.index.str.contains("linear").all() and plus.max() <= 0.8915
    assert "ResNet-18 (28)" in rows
