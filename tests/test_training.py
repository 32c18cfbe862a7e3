import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import QUICK, arrays, flags, refused, save_greedy_network, save_npz
from PIL import Image

from medbench import MedbenchError, Run, stages
from medbench.benchmarks.medmnist.method import PAPER_RECIPES, PaperClassifier
from medbench.data.cases import Images, Split
from medbench.training import classifier, loop
from medbench.training.augmentation import Augmentation
from medbench.training.preprocessing import Preprocessing
from medbench.training.symmetry import symmetries


def scores_of(run):
    return stages.infer(run).split()[1].scores


def auc_of(run):
    return stages.score(run).query("metric == 'auc' and split == 'test' and group == 'all'")["value"].item()


@pytest.mark.parametrize("backend", ["pytorch", pytest.param("mindspore", marks=pytest.mark.long)])
def test_the_fast_recipe_learns_the_phantom_but_not_perfectly(backend):
    run = Run(dataset="phantom", backend=backend)
    assert auc_of(run.but(model="logistic")) + 0.05 < auc_of(run) < 0.999


@pytest.mark.parametrize(
    ("dataset", "task"), [("phantom-rgb", "multilabel"), ("phantom-3d", "ordinal"), ("phantom", "multiclass")]
)
def test_the_frameworks_train_alike_and_each_repeats_itself_exactly(dataset, task, monkeypatch):
    found = {}
    for backend, store in itertools.product(("pytorch", "mindspore"), ("first", "second")):
        monkeypatch.setenv("MEDBENCH_RUNS", store)
        found[backend, store] = scores_of(Run(**QUICK | {"dataset": dataset}, task=task, backend=backend))
    for backend in ("pytorch", "mindspore"):
        np.testing.assert_array_equal(found[backend, "first"], found[backend, "second"])
    np.testing.assert_allclose(found["pytorch", "first"], found["mindspore", "first"], atol=2e-3)
    reseeded = scores_of(Run(**QUICK | {"dataset": dataset}, task=task, seed=1))
    assert np.abs(reseeded - found["pytorch", "first"]).max() > 2e-2


def test_the_test_split_has_no_say_in_the_weights():
    other = {name: array for name, array in arrays(seed=1).items() if name.startswith("test")}
    runs = [
        Run(dataset=save_npz(f"{at}.npz", **arrays() | changes), epochs=3) for at, changes in enumerate(({}, other))
    ]
    first, second = (stages.infer(run).predictions.splits for run in runs)
    np.testing.assert_array_equal(first["val"].scores, second["val"].scores)
    assert not np.array_equal(first["test"].scores, second["test"].scores)


def test_the_earliest_best_epoch_is_the_one_that_predicts(backend, monkeypatch):
    merits, seen = iter([0.6, 0.9, 0.9, 0.7]), []
    monkeypatch.setattr(classifier, "validation", lambda task, val, scores: (seen.append(scores) or next(merits), {}))
    inference = stages.infer(Run(**QUICK | {"epochs": 4}, recipe="paper", model="convnet", backend=backend))
    assert inference.record["selected_epoch"] == 2
    # Prediction folds batch normalisation away, which changes the rounding.
    matches = [np.abs(inference.split("val")[1].scores - scores).max() < 1e-6 for scores in seen]
    assert matches == [False, True, False, False]


def test_an_interrupted_run_ends_as_an_undisturbed_one_does(backend, monkeypatch):
    params = QUICK | {"epochs": 4, "backend": backend, "recipe": "paper", "model": "convnet"}
    undisturbed = stages.infer(Run(**params))
    monkeypatch.setenv("MEDBENCH_RUNS", "other")
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(loop, "_MOST_TIME_SAVING", np.inf)
    calls, augment = itertools.count(), Augmentation.__call__

    def interrupted(*arguments):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return augment(*arguments)

    monkeypatch.setattr(Augmentation, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        stages.infer(Run(**params))
    resumed = stages.infer(Run(**params))
    assert resumed.record["resumed_from_step"] == 5
    assert resumed.record["history"] == undisturbed.record["history"]
    np.testing.assert_array_equal(resumed.split()[1].scores, undisturbed.split()[1].scores)


def test_running_out_of_memory_is_one_message(capsys):
    message = refused(capsys, "run", "medmnist", *flags(**QUICK, model=save_greedy_network()))
    assert "The run on cpu is out of memory" in message and "Lower batch_size" in message


def test_divergence_is_an_error_and_not_a_score():
    run = Run(**QUICK | {"epochs": 20}, lr=1e6)
    with pytest.raises(MedbenchError, match="diverged"):
        stages.infer(run)
    assert not run.folder.exists()


@pytest.mark.parametrize(
    ("dataset", "model", "built"), [("phantom", "auto", "resnet18"), ("phantom-3d", "resnet18", "resnet18-acs")]
)
@pytest.mark.parametrize("backend", ["pytorch", pytest.param("mindspore", marks=pytest.mark.long)])
def test_the_papers_recipe_takes_a_few_steps(backend, dataset, model, built):
    run = Run(
        dataset=dataset, model=model, recipe="paper", backend=backend, size=8, limit=4, epochs=4, shape_transform=True
    )
    inference = stages.infer(run)
    assert (run.plan.model, inference.record["parameters"]) == (built, 11_169_858)
    assert inference.history["lr"].tolist() == pytest.approx([1e-3, 1e-3, 1e-4, 1e-5])
    assert inference.history["train_loss"].nunique() == 4


def test_the_papers_settings():
    flat, solid = PAPER_RECIPES.values()
    assert (flat.batch_size, solid.batch_size, flat.steps_per_epoch(546)) == (128, 32, 5)
    assert replace(solid, batch_size=128) == flat and (flat.weight_decay, flat.label_smoothing, flat.balance) == (
        0,
        0,
        0,
    )
    assert [flat.rate(epoch, 1) for epoch in (0, 49, 50, 74, 75, 99)] == pytest.approx(
        [1e-3] * 2 + [1e-4] * 2 + [1e-5] * 2
    )
    for space, expected in (((28, 28), [-1, 1]), ((28, 28, 28), [0, 1])):
        images = np.stack([np.zeros((*space, 1), np.uint8), np.full((*space, 1), 255, np.uint8)])
        inputs = PaperClassifier().preprocessing(Split(Images.of(images), None, np.arange(2)), "resnet18")(images)
        assert inputs.shape == (2, 3, *space) and inputs.reshape(2, -1).mean(axis=1) == pytest.approx(
            expected, abs=1e-6
        )


@pytest.mark.parametrize(
    ("options", "side", "method"),
    [({"space": (28, 28), "enlarge_to": 224}, 224, "NEAREST"), ({"space": (12, 12)}, 12, "BILINEAR")],
)
def test_resizing_is_pillows(options, side, method):
    image = np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)
    expected = Image.fromarray(image).convert("F").resize((side, side), Image.Resampling[method])
    np.testing.assert_allclose(
        Preprocessing(channels=1, **options)(image[None, ..., None])[0, 0] * 255, expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("augmentation", "places"),
    [
        (Augmentation(), {(1, 2)}),
        (Augmentation(flips=(1,)), {(1, 2), (1, 4)}),
        (Augmentation(swaps=(0, 1)), {(1, 2), (2, 1)}),
        (Augmentation(shift=1), set(itertools.product((0, 1, 2), (1, 2, 3)))),
    ],
)
def test_augmentation_moves_a_dot_to_just_the_right_places(augmentation, places):
    images = np.zeros((200, 7, 7, 1), np.uint8)
    images[:, 1, 2] = 255
    moved = augmentation(images, np.random.default_rng(0))
    assert {tuple(place) for place in np.argwhere(moved)[:, 1:3].tolist()} == places


def test_zooming_keeps_a_ramp_straight_and_within_its_bounds():
    ramps = np.broadcast_to(np.indices((20, 30)).transpose(1, 2, 0).astype(np.uint8), (200, 20, 30, 2))
    zoomed = Augmentation(zoom=0.1, slide=0.05)(ramps, np.random.default_rng(0))[:, 5:15, 5:25]
    down, across = np.diff(zoomed[..., 0], axis=1), np.diff(zoomed[..., 1], axis=2)
    np.testing.assert_allclose(down, np.broadcast_to(across[:, :1, :1], down.shape), atol=1e-4)
    assert np.log([down.min(), down.max()]) == pytest.approx([-0.1, 0.1], abs=0.01)
    assert np.abs(zoomed.mean(axis=(1, 2)) - [9.5, 14.5]).max(axis=0) == pytest.approx([1, 1.5], abs=0.05)


@pytest.mark.parametrize(
    ("scene", "expected"),
    [("anywhere", ((0, 1), (0, 1))), ("bright top", ((1,), ())), ("left or right", ((0,), ()))],
)
def test_only_flips_that_keep_the_label_and_the_look_are_used(scene, expected):
    images = np.random.default_rng(0).integers(0, 100, (600, 28, 28, 1), np.uint8)
    labels = np.arange(600) % 2
    if scene == "left or right":
        images[labels == 0, 8:20, 2:10] += 20
        images[labels == 1, 8:20, 18:26] += 20
    else:
        images[labels == 1, 10:18, 10:18] += 20
        images[:, :6] += np.uint8(100 * (scene == "bright top"))
    assert symmetries(Split(Images.of(images), labels, np.arange(600)), 2) == expected


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_the_baseline_predicts_what_scikit_learn_does(task):
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    run = Run(dataset="phantom", model="logistic", task=task, size=8)
    inference, splits = stages.infer(run), run.dataset.splits
    train, test = (splits[name].images[:].reshape(-1, 64).astype(float) for name in ("train", "test"))
    model = LogisticRegression(C=inference.history.set_index("C")["val_auc"].idxmax(), max_iter=500)
    model = OneVsRestClassifier(model) if task == "multilabel" else model
    model.fit((train - train.mean()) / train.std(), splits["train"].labels)
    expected = model.predict_proba((test - train.mean()) / train.std())
    np.testing.assert_allclose(inference.split()[1].scores, expected, atol=5e-3)
