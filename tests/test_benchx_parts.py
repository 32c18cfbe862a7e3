"""BenchX's networks, preprocessing, feature cache and scorers, each by itself."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from medbench.backends import open_backend
from medbench.benchmarks.benchx import recipes, scoring
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.benchmarks.benchx.upernet import Widths, upernet
from medbench.core.registry import get_task
from medbench.data.cases import Images
from medbench.data.predictions import Predicted, Predictions
from medbench.metrics import retrieval
from medbench.models.backbones import IMAGENET
from medbench.models.catalog import initial_weights
from medbench.settings import default_threads
from medbench.training.features import Extractor, FeatureCache
from medbench.training.vision import X_RAY, ImageEncoderConfig

STAGES = [(3, 28, 28), (4, 14, 14), (5, 7, 7), (6, 4, 4)]


def built(backend, shapes):
    opened = open_backend(backend, "cpu", default_threads())
    network = opened.place(upernet(opened.layers, shapes, Widths(8, 4, 0.0), 32), built_in=True)
    opened.load(network, initial_weights(opened.weights(network), 0))
    maps = [np.random.default_rng(at).standard_normal((2, *shape), np.float32) for at, shape in enumerate(shapes)]
    return opened, network, maps, np.hstack([each.reshape(2, -1) for each in maps])


def test_upernet_is_the_one_in_transformers(backend):
    from transformers import UperNetConfig
    from transformers.models.upernet.modeling_upernet import UperNetHead

    opened, network, maps, flat = built(backend, STAGES)
    theirs = UperNetHead(UperNetConfig(hidden_size=8, num_labels=2), [shape[0] for shape in STAGES]).eval()
    ours, deepest = opened.weights(network), "levels.deeper.deeper.deeper.fuse"
    convolutions = {"bottleneck": f"{deepest}.2", "fpn_bottleneck": "fuse.0"}
    convolutions |= {f"psp_modules.{at}.1": f"{deepest}.1.{at + 1}.1" for at in range(4)}
    for at in range(3):
        level = "levels" + ".deeper" * at
        convolutions |= {f"lateral_convs.{at}": f"{level}.lateral.1", f"fpn_convs.{at}": f"{level}.smooth.0"}
    names = {f"{name}.conv.weight": f"{own}.weight" for name, own in convolutions.items()}
    names |= {f"classifier.{role}": f"fuse.4.{role}" for role in ("weight", "bias")}
    assert not theirs.load_state_dict(
        {name: torch.tensor(ours[own]) for name, own in names.items()}, False
    ).unexpected_keys
    with torch.no_grad():
        logits = torch.nn.functional.interpolate(theirs([*map(torch.tensor, maps)]), 32, mode="bilinear").numpy()
    expected = logits[:, 1:] - logits[:, :1]
    assert np.abs(opened.predictor(network)(flat) - expected).max() < 1e-3 * expected.std()


def test_upernets_gradients_agree_between_the_frameworks_through_a_vits_neck():
    found = []
    for backend in ("pytorch", "mindspore"):
        opened, network, _, flat = built(backend, [(4, 4, 4)] * 4)
        flat, cotangent = (
            np.vstack([flat, flat[:, ::-1]]),
            np.random.default_rng(0).standard_normal((4, 1, 32, 32), np.float32),
        )
        found.append(opened.gradients({"": network}, [flat], [cotangent]))
    for ours, theirs in ((each.outputs[0] for each in found), (each.inputs[0] for each in found)):
        assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(ours)


def vision(statistics=X_RAY, **changes):
    usual = {"kind": "small", "output": "pooled", "side": 32, "shapes": ((96,),)}
    return ImageEncoderConfig(**usual | changes, mean=statistics[0], std=statistics[1])


@pytest.mark.parametrize("statistics", [X_RAY, IMAGENET])
def test_preprocessing_is_torchvisions(statistics):
    from PIL import Image
    from torchvision import transforms

    image = np.random.default_rng(0).integers(256, size=(50, 50, 1), dtype=np.uint8)
    steps = [transforms.Resize(32), transforms.CenterCrop(32), transforms.Grayscale(3), transforms.ToTensor()]
    expected = transforms.Compose([*steps, transforms.Normalize(*statistics)])(Image.fromarray(image[..., 0]))
    np.testing.assert_allclose(np.asarray(vision(statistics).batch(image[None]))[0], expected, atol=1e-5)


def test_random_crops_cover_the_areas_that_torchvisions_do():
    from torchvision.transforms import RandomResizedCrop

    from medbench.training.vision import _box

    torch.manual_seed(0)
    rng, blank = np.random.default_rng(0), torch.zeros(1, 224, 224)
    theirs = [math.prod(RandomResizedCrop.get_params(blank, (0.08, 1), (3 / 4, 4 / 3))[2:]) for _ in range(2000)]
    ours = [
        (right - left) * (low - top) for left, top, right, low in (_box(224, "resized_crop", rng) for _ in range(2000))
    ]
    np.testing.assert_allclose(*(np.percentile(areas, (5, 50, 95)) / 224**2 for areas in (ours, theirs)), atol=0.03)


def test_features_are_computed_once_for_each_image_and_again_if_their_file_is_damaged():
    backend, described = (
        open_backend("pytorch", "cpu", default_threads()),
        vision(output="tokens", views=2, shapes=((4, 96),)),
    )
    images = Images.of(np.random.default_rng(0).integers(256, size=(9, 40, 40, 2), dtype=np.uint8))

    def build():
        network = described.network(backend, "small")
        backend.load(network, initial_weights(backend.weights(network), 0))
        return network

    def features(rows):
        extractor = Extractor(backend, described, build, FeatureCache(Path("features")))
        return extractor.rows(images.subset(np.array(rows)))(np.arange(len(rows))), extractor.computed

    direct = Extractor(backend, described, build, None).encode(images[:])
    assert direct.shape == (9, 8, 96)
    for rows, computed in (([0, 1, 2], 3), ([8, 2, 8, 0], 1), ([2, 8], 0)):
        found, count = features(rows)
        assert count == computed
        np.testing.assert_allclose(found, direct[rows], atol=1e-6)
    for shard in Path("features").glob("*.npy"):
        shard.write_bytes(shard.read_bytes()[:-7])
    assert features([2, 8])[1] == 2


def test_chance_is_the_mean_over_every_order_of_the_pool():
    labels, metrics = np.array([0, 0, 1, 0, 2]), ["hit@2", "precision@3", "exact_hit@2", "exact_precision@1"]
    everyone = np.ones((1, 5))
    orders = [
        retrieval.Retrieval([np.tile(order, (5, 1))].copy, labels, metrics).evaluate(everyone)
        for order in itertools.permutations(range(5))
    ]
    for key, value in retrieval.Chance(5, labels, metrics).evaluate(everyone).items():
        assert value[0] == pytest.approx(np.mean([order[key] for order in orders]))


def test_a_report_is_scored_against_both_references_after_a_trip_to_disk():
    texts, ids = np.array([["a <unk> c", "a <unk> c", "a b c d"]] * 2, object), np.array(["x", "y"])
    cases = Predicted(ids, ids, np.zeros((2, 0)), np.zeros((2, 0), int), texts=texts)
    Predictions("report", (), {"test": cases}).save(Path("p.npz"))
    values = (
        get_task("report")
        .scorer(Predictions.load(Path("p.npz")), "test", ["bleu1", "full_bleu1"])
        .evaluate(np.ones((1, 2)))
    )
    # Two of three words are right, and three words stand for four.
    expected = {("bleu1", "all"): 1, ("full_bleu1", "all"): 2 / 3 * math.exp(1 - 4 / 3)}
    assert {key: value[0] for key, value in values.items()} == pytest.approx(expected)


def test_the_published_settings_and_figures_are_found_by_dataset_and_model():
    params = BenchXParameters(recipe="paper")
    recipe, tuning = recipes.classification(params, "covidx", "convirt", 1000)
    assert (recipe.batch_size, recipe.warm_up_steps, recipe.decay_steps, recipe.clip) == (64, 60, 1200, 1.0)
    assert tuning == recipes.Tuning(5e-4, True, True, 0.1)
    assert scoring.published("nih").set_index("method")["auc"]["MRM, 10%"] == 0.835
    assert scoring.published("siim").set_index("method").loc["MGCA-ViT, 100%"].to_dict() == {
        "f1": 0.733,
        "mdice": 0.7722,
    }
    assert scoring.published("mimic_5x200").set_index("method")["precision@10"]["ConVIRT"] == 0.525
