"""Geometry, targets, losses, windows and baselines, against other implementations and cases worked on paper."""

import numpy as np
import pytest
from scipy import special

from medbench import Run, score, settings
from medbench.backends import NAMES, open_backend
from medbench.core.registry import get_task
from medbench.data import geometry
from medbench.data.cases import IGNORED, objects
from medbench.methods.networks import DENSE_HEADS
from medbench.metrics.ellipses import circumference, iou
from medbench.models.transformer import encoder_block
from medbench.training import detector, segmenter
from medbench.training.detector import Detector
from medbench.training.views import Jitter, View
from medbench.training.windows import sliding_window, window_starts


def opened(name):
    return open_backend(name, "cpu", settings.default_threads())


def random_ellipse(rng):
    return np.array([*rng.uniform(45, 75, 2), rng.uniform(25, 35), rng.uniform(12, 22), rng.uniform(-1.5, 1.5)])


@pytest.mark.parametrize("seed", range(10))
def test_an_ellipse_is_drawn_as_scikit_image_draws_it_and_found_again(seed):
    from skimage import draw, morphology

    cx, cy, a, b, angle = ellipse = random_ellipse(np.random.default_rng(seed))
    theirs = np.zeros((120, 130), bool)
    theirs[draw.ellipse(cy - 0.5, cx - 0.5, b, a, rotation=-angle)] = True
    filled = geometry.fill_ellipse(ellipse, theirs.shape)
    np.testing.assert_equal(filled, theirs)
    outline = morphology.dilation(filled) & ~morphology.erosion(filled)
    for mask, least in ((filled, 0.99), (outline, 0.98), (outline[: int(cy + 10)], 0.95)):
        (fitted,) = geometry.ellipses_in(mask)
        assert iou(fitted, ellipse) > least


def test_circumference_on_paper():
    assert circumference(np.array([0, 0, 10, 10, 0.3]), np.array([0.5, 0.5])) == pytest.approx(10 * np.pi)
    # Pixels twice as high as wide make this a circle, and the same ellipse upright a longer one.
    assert circumference(np.array([0, 0, 2, 1, 0]), np.array([2.0, 1.0])) == pytest.approx(4 * np.pi)
    assert circumference(np.array([0, 0, 2, 1, np.pi / 2]), np.array([2.0, 1.0])) == pytest.approx(17.15684355)
    table = score([[0, 0, 10, 10, 0]], [[0, 0, 12, 12, 0]], "ellipse", ["circumference_error"], spacing=[0.5])
    assert table["value"].item() == pytest.approx(2 * np.pi)


@pytest.mark.parametrize("space", [(20, 45), (70, 31)])
def test_resizing_is_pytorchs(space):
    import torch

    image = np.random.default_rng(0).random((2, 33, 28), np.float32)
    theirs = torch.nn.functional.interpolate(torch.tensor(image)[None], space, mode="bilinear", antialias=True)[0]
    np.testing.assert_allclose(geometry.resize(image, space), theirs, atol=1e-5)


def perfect_output(targets):
    _, peaks, offsets, shapes, *_ = targets
    heat = special.logit(np.clip(np.where(peaks, 0.9, (1 - targets[0] ** 0.25) ** 4 / 2), 1e-6, 1)) - detector._PRIOR
    return np.concatenate([heat, offsets, shapes])


@pytest.mark.parametrize("seed", range(10))
def test_an_ellipses_targets_move_with_its_image_and_decode_to_it(seed):
    rng, method = np.random.default_rng(seed), DENSE_HEADS["ellipse"](1)
    ellipse, space, working = random_ellipse(rng), (120, 130), (96, 128)
    image = geometry.resize(geometry.fill_ellipse(ellipse, space)[None], working)
    view = Jitter(40, 0.15, 0.1, 0.03).view(working, np.divide(working, 2), (0, 1), rng)
    targets = method.targets(method.prepare(objects(0, ellipse[None]), space, working), view, (24, 32))
    found, _ = method.decode(perfect_output(targets), working)
    assert len(found) == 1 and iou(found[0, 4:], geometry.ellipses_in(view(image)[0] > 0.5)[0]) > 0.98


def test_boxes_decode_at_the_original_resolution():
    method, truth = (
        DENSE_HEADS["detection"](2),
        objects(np.array([0, 1]), np.array([[11.0, 30, 90, 41], [150, 9, 22, 25]])),
    )
    view = View((32, 64), np.eye(2), np.zeros(2))
    targets = method.targets(method.prepare(truth, (100, 200), (32, 64)), view, (16, 32))
    found, peaks = method.decode(perfect_output(targets), (100, 200))
    np.testing.assert_allclose(found[:, [0, 4, 5, 6, 7]], truth[:, [0, 4, 5, 6, 7]], atol=0.01)
    assert peaks == pytest.approx([0.9, 0.9])


def test_a_view_of_a_volume_is_a_mirrored_crop_with_zeros_outside():
    volume = np.arange(1, 61).reshape(1, 3, 4, 5)
    shown = View((2, 2, 3), np.diag([-1.0, 1, 1]), np.array([3.0, 1, 3]))(volume)
    np.testing.assert_equal(shown[..., :2], volume[:, :0:-1, 1:3, 3:])
    assert not shown[..., 2].any()


def test_windows_cover_each_volume_and_blend_to_what_a_pointwise_network_gives():
    rng, shapes = np.random.default_rng(0), set()

    def predictor(batch):
        shapes.add(batch.shape)
        return np.concatenate([2 * batch, -batch], axis=1)

    volumes = [rng.random((1, *rng.integers(3, 22, 3)), np.float32) for _ in range(12)] + [np.ones((1, 8, 8, 4), "f")]
    for volume, output in zip(volumes, sliding_window(predictor, volumes, (8, 8, 4), 5), strict=True):
        np.testing.assert_allclose(output, np.concatenate([2 * volume, -volume]), rtol=1e-5)
    assert shapes == {(5, 1, 8, 8, 4)} and window_starts(21, 8) == [0, 3, 6, 10, 13]


def test_windows_blend_as_monais_do():
    import torch
    from monai.inferers import sliding_window_inference

    volume = np.random.default_rng(0).random((1, 32, 48, 16), np.float32)
    (ours,) = sliding_window(lambda x: x - x.mean((2, 3, 4), keepdims=True) * 9, [volume], (16, 16, 16), 3)
    theirs = sliding_window_inference(
        torch.tensor(volume)[None], 16, 3, lambda x: x - x.mean((2, 3, 4), keepdim=True) * 9, 0.5, "gaussian", 0.25
    )
    np.testing.assert_allclose(ours, theirs[0], atol=0.01)


def test_the_transformer_block_is_pytorchs():
    import torch

    backend, x = opened("pytorch"), torch.randn(2, 5, 16, generator=torch.Generator().manual_seed(0))
    theirs = torch.nn.TransformerEncoderLayer(16, 4, 32, 0.0, "gelu", 1e-6, batch_first=True, norm_first=True)
    ours, known = encoder_block(backend.layers, 16, 4, 32), backend.weights(theirs)
    names = {
        "attend.0": "norm1",
        "attend.1.out": "self_attn.out_proj",
        "mlp.0": "norm2",
        "mlp.1": "linear1",
        "mlp.3": "linear2",
    }
    weights = {}
    for role in ("weight", "bias"):
        weights |= {f"{name}.{role}": known[f"{other}.{role}"] for name, other in names.items()}
        parts = zip(("query", "key", "value"), np.split(known[f"self_attn.in_proj_{role}"], 3), strict=True)
        weights |= {f"attend.1.{name}.{role}": part for name, part in parts}
    backend.load(ours, weights)
    np.testing.assert_allclose(ours(x).detach(), theirs(x).detach(), atol=1e-5)


def loss_and_gradient(name, method, logits, targets):
    """Of the objective around a network that only adds zeros. Adam's first moment is a tenth of the gradient."""
    backend = opened(name)
    network = backend.place(backend.layers.offset(logits.shape), built_in=False)
    trainer = backend.trainer(method.objective(backend.layers, network), 0.0)
    loss = float(trainer.step([np.asarray(array, np.float32) for array in (logits, *targets)], 0.0))
    return loss, 10 * trainer.state()["first.0"]


def test_the_segmentation_loss_on_paper_and_unscored_pixels(backend):
    method = DENSE_HEADS["segmentation2d"](1)
    prepared = method.prepare(np.array([[1, 0], [0, IGNORED]], np.uint8), (2, 2), (2, 2))
    targets = [target[None] for target in method.targets(prepared, View((2, 2), np.eye(2), np.zeros(2)), (2, 2))]
    loss, gradient = loss_and_gradient(backend, method, np.full((1, 1, 2, 2), -segmenter._PRIOR), targets)
    # Three scored pixels at one half: Dice is (2 × 0.5 + 1) / (1.5 + 1 + 1).
    assert loss == pytest.approx(0.75 * np.log(2) + 1 - 2 / 3.5, rel=1e-5)
    assert np.sign(gradient).ravel().tolist() == [-1, 1, 1, 0]


def test_the_localisation_loss_on_paper(backend):
    # The mean of 161 and 1 is 81, whose fourth root makes the image's odds 3 to 1.
    loss, _ = loss_and_gradient(backend, DENSE_HEADS["localization"](1), np.log([[[[161.0, 1.0]]]]) / 4, [[[1]]])
    assert loss == pytest.approx(np.log(4 / 3), rel=1e-5)


@pytest.mark.parametrize("task", ["detection", "ellipse"])
def test_a_detectors_loss_agrees_between_frameworks_and_is_least_at_the_truth(task):
    rng, method = np.random.default_rng(0), DENSE_HEADS[task](2)
    truth = objects(1, random_ellipse(rng)[None, : 4 + (task == "ellipse")])
    targets = method.targets(
        method.prepare(truth, (128, 128), (64, 64)), View((64, 64), np.eye(2), np.zeros(2)), (16, 16)
    )
    perfect, batch = perfect_output(targets)[None], [target[None] for target in targets]
    noisy = perfect + rng.normal(0, 0.3, perfect.shape)
    (loss, gradient), (other_loss, other) = (loss_and_gradient(name, method, noisy, batch) for name in NAMES)
    assert loss == pytest.approx(other_loss, rel=1e-4)
    np.testing.assert_allclose(gradient, other, atol=1e-5)
    assert loss_and_gradient("pytorch", method, perfect, batch)[0] < loss / 10


def test_the_average_mask_and_the_majority_class_come_from_the_training_split():
    dataset = Run("openmedia", task="classification", dataset="phantom", size=8).dataset
    name, guessed = get_task(dataset.task).baseline(dataset, ["test"])
    assert name == "majority class" and np.allclose(guessed.splits["test"].scores, [2 / 3, 1 / 3])

    dataset = Run("openmedia", dataset="phantom").dataset
    name, guessed = get_task(dataset.task).baseline(dataset, ["test"])
    often = np.mean([geometry.resize(truth() == 1, (64, 64)) for truth in dataset.splits["train"].truth], axis=0)
    mask = geometry.resize(guessed.splits["test"].found[0]() == 1, (64, 64))
    assert name == "average mask" and (mask[often > 0.6] > 0.5).all() and not (mask[often < 0.4] > 0.5).any()


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_detectors_output_for_a_mirrored_image_is_mirrored_back_to_the_same_box(axes):
    head, space, box = Detector(1), (32, 48), np.array([9.0, 5.0, 13.0, 11.0])
    mirrored = box.copy()
    for axis in axes:
        mirrored[1 - axis] = space[axis] - box[1 - axis] - box[3 - axis]
    whole = View(space, np.eye(2), np.zeros(2))
    _, peaks, offsets, shapes, *_ = head.targets(head.prepare(objects(0, mirrored[None]), space, space), whole, (8, 12))
    output = np.concatenate([40 * peaks - 20, offsets, shapes])
    found, _ = head.decode(head.mirrored_back(output[None], axes)[0], space)
    np.testing.assert_allclose(found[0, 4:], box, atol=1e-3)
