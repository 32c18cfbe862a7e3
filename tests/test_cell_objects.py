"""Networks, losses, augmentations, optimisers and metrics that are given as objects."""

import json
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, overall, printed
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from torch import nn

from medbench import MedbenchError, Run, load, report, score, stages
from medbench.plugins import Checkpoint, Method, Predicted
from medbench.training import loop

MASKS = {"benchmark": "openmedia", "dataset": "phantom", "limit": 8, "epochs": 1, "size": 32, "timing": False}
CELL = """
import torch
GAMMA, WEIGHTS = 2, torch.ones(2)
def softened(p):
    return (1 - p) ** GAMMA
def focal(logits, targets):
    p = logits.softmax(1).gather(1, targets[:, None])[:, 0]
    return -(WEIGHTS[targets] * softened(p) * p.log()).mean()
"""


class Net(nn.Module):
    def __init__(self, channels=1, classes=2):
        super().__init__()
        self.conv, self.head = nn.Conv2d(channels, 4, 3), nn.Linear(4, classes)

    def forward(self, x):
        return self.head(self.conv(x).relu().amax((2, 3)))


def cell(source=CELL):
    """What running a notebook's cell leaves."""
    exec(compile(source, "<cell>", "exec"), namespace := {"__name__": "__main__"})
    return namespace


def weights(run):
    stages.infer(run)
    return load_file(run.folder / "weights.safetensors")


def same(first, second, **tolerance):
    return all(np.allclose(first[name], second[name], **tolerance) for name in first)


def flipped(images, rng):
    return images[:, :, ::-1] if rng.random() < 0.5 else images


def native(backend):
    """Cross-entropy with the fast recipe's smoothing, and SGD, in the framework's own terms."""
    if backend == "pytorch":
        return nn.CrossEntropyLoss(label_smoothing=0.1), lambda parameters, lr: torch.optim.SGD(parameters, lr, 0.9)
    import mindspore

    return mindspore.nn.CrossEntropyLoss(label_smoothing=0.1), lambda parameters, lr: mindspore.nn.SGD(
        parameters, lr, 0.9
    )


def test_the_frameworks_own_cross_entropy_trains_as_ours_does(backend):
    run = Run(**QUICK, backend=backend)
    assert same(weights(run), weights(run.but(loss=native(backend)[0])), atol=2e-4)


def test_a_loss_an_augmentation_and_an_optimizer_train_alike_on_both_frameworks():
    runs = []
    for backend in ("pytorch", "mindspore"):
        loss, optimizer = native(backend)
        runs.append(Run(**QUICK, backend=backend, loss=loss, augment=flipped, optimizer=optimizer, lr=0.05))
    assert same(*map(weights, runs), atol=1e-4)
    assert not same(weights(runs[0]), weights(runs[0].but(optimizer=None)), atol=1e-3)
    assert not same(weights(runs[0]), weights(runs[0].but(augment=None)), atol=1e-4)
    assert "loss=CrossEntropyLoss, augment=flipped, optimizer=lambda" in runs[0].title


def test_an_instance_is_copied_and_never_changed(backend):
    if backend == "pytorch":
        network = Net()
    else:
        from mindspore import nn as cells

        network = cells.SequentialCell([cells.Flatten(), cells.Dense(144, 2)])

    def values():
        if backend == "pytorch":
            return [each.detach().numpy().copy() for each in network.parameters()]
        return [each.asnumpy().copy() for each in network.get_parameters()]

    before, mode = values(), network.training
    run = Run(**QUICK, backend=backend, model=network)
    trained = list(weights(run).values())
    assert all(map(np.array_equal, before, values())) and network.training == mode
    assert not any(np.array_equal(old, new) for old in before for new in trained)
    assert Run(**QUICK, backend=backend, model=network).folder == run.folder


def test_a_class_a_factory_and_a_file_give_the_same_weights():
    Path("mine.py").write_text(f"import sys\nNet = sys.modules[{__name__!r}].Net\n")
    runs = [
        Run(**QUICK, model=model) for model in (Net, lambda channels, classes: Net(channels, classes), "mine.py:Net")
    ]
    assert same(weights(runs[0]), weights(runs[1]), atol=0) and same(weights(runs[0]), weights(runs[2]), atol=0)


@pytest.mark.parametrize(
    ("old", "new", "moves"),
    [
        ("import torch", "import torch\n\n# A comment, and blank lines.\nUNUSED = 3", False),
        ("targets):", 'targets):\n    """A docstring."""', False),
        (".mean()", ".sum()", True),
        ("= 2, ", "= 3, ", True),
        ("torch.ones(2)", "torch.tensor([1.0, 2.0])", True),
        ("(1 - p) **", "(1.5 - p) **", True),
    ],
)
def test_an_edit_to_a_function_or_to_what_it_uses_is_a_new_run(old, new, moves):
    first, second = (Run(**QUICK, loss=cell(source)["focal"]) for source in (CELL, CELL.replace(old, new)))
    assert (first.folder != second.folder) == moves


@pytest.mark.parametrize(
    "source",
    [
        "def make(k):\n    return lambda images, rng: images + k\nf = make(VALUE)",
        "def f(images, rng, k=VALUE):\n    return images + k",
        "class Add:\n    k = VALUE\n    def __call__(self, images, rng):\n        return images + self.k\nf = Add()",
        "import functools\n@functools.cache\ndef k():\n    return VALUE\nf = lambda images, rng: images + k()",
        "import types\nown = types.SimpleNamespace(k={'a': [VALUE]})\nf = lambda images, rng: images + own.k['a'][0]",
        "import numpy as np\nnp.save('k.npy', VALUE)\nf = lambda images, rng: images + np.load('k.npy')",
        "import helper\nhelper.K = VALUE\nf = lambda images, rng: images + helper.K",
        "import helper\nhelper.K = VALUE\ndef f(images, rng):\n    from helper import k\n    return images + k()",
        "import os\nos.environ['SHIFT'] = 'VALUE'\nf = lambda images, rng: images + int(os.environ['SHIFT'])",
        "import torch\nK = VALUE\n@torch.no_grad()\ndef f(images, rng):\n    return [each + K for each in images]",
    ],
)
def test_a_value_is_followed_however_it_is_reached(source, monkeypatch):
    Path("helper.py").write_text("K = 0\ndef k():\n    return K\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("SHIFT", "0")
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    folders = [Run(**QUICK, augment=cell(source.replace("VALUE", value))["f"]).folder for value in "112"]
    assert folders[0] == folders[1] != folders[2]


def test_a_value_that_changes_after_the_run_is_made_is_not_trained_under_the_old_key():
    namespace = cell()
    run = Run(**QUICK, loss=namespace["focal"])
    namespace["GAMMA"] = 5
    with pytest.raises(MedbenchError, match="focal, or something that it uses, has changed"):
        stages.infer(run)
    assert not list(Path("runs").rglob("manifest.json"))


def test_a_function_that_keeps_a_log_serves_several_runs():
    log = []

    def logged(images, rng):
        log.append(len(images))
        return images

    first, second = Run(**QUICK, augment=logged).over_seeds(2)
    folder = stages.infer(first) and first.folder
    stages.score(second), stages.score(first)
    assert len(log) == 8 and first.folder == folder  # two epochs of two batches, twice


def test_an_object_with_no_fingerprint_is_never_served_from_the_store():
    lock = threading.Lock()

    def locked(images, rng):
        with lock:
            return images

    run = Run(**QUICK, augment=locked)
    assert "no stored run is reused" in stages.summarize(run).markdown()
    assert len({run.folder, run.but().folder, Run(**QUICK, augment=locked).folder}) == 3


def fails(*_):
    raise RuntimeError("no such luck")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"loss": lambda logits, targets: logits.sum(1)}, r"The loss lambda returned a tensor shaped \(16,\)"),
        ({"loss": lambda logits, targets: logits.sum() * float("nan")}, "The loss lambda returned nan before any"),
        ({"loss": lambda logits, targets: logits.sum() / (not logits.requires_grad)}, "not finite at step 1"),
        ({"loss": lambda logits, targets: 0.5}, "The loss lambda failed.*returns one number as a tensor"),
        ({"loss": fails}, r"The loss fails failed at line \d+ \(RuntimeError: no such luck\)"),
        ({"augment": fails}, r"The augment fails failed at line \d+"),
        ({"augment": lambda images, rng: None}, "returned nothing for images shaped"),
        ({"augment": lambda images, rng: images / 255}, "Keep them from 0 to 255"),
        ({"optimizer": fails}, r"The optimizer fails failed at line \d+"),
        ({"optimizer": lambda parameters, lr: None}, "not a torch.optim.Optimizer"),
        ({"optimizer": torch.optim.SGD, "weight_decay": 0.1}, "give it to yours"),
        ({"model": nn.Sequential(nn.Flatten(), nn.Linear(784, 2))}, r"given a batch shaped \(2, 1, 12, 12\)"),
        ({"model": "logistic", "loss": fails}, "cannot use loss"),
        ({"loss": "focal"}, 'name one as "file.py:name"'),
        (MASKS | {"task": "detection", "augment": flipped}, "cannot use augment for the task detection"),
        (MASKS | {"augment": flipped}, r"augment\(images, masks, rng\)"),
    ],
)
def test_a_faulty_object_gets_one_error_and_leaves_nothing(given, message):
    with pytest.raises(MedbenchError, match=message):
        stages.infer(Run(**QUICK | given))
    assert not [path for path in Path("runs").rglob("*") if path.is_file() and path.suffix != ".lock"]


def per_case(logits, targets):
    return logits.sum(1)


def not_a_number(logits, targets):
    return logits.sum() * np.nan


def misshapen(logits, targets):
    return logits.reshape((7, 7)).sum()


@pytest.mark.parametrize(("loss", "message"), [(per_case, "shaped"), (not_a_number, "nan"), (misshapen, "failed")])
def test_a_faulty_loss_on_mindspore(loss, message):
    with pytest.raises(MedbenchError, match=f"The loss {loss.__name__} .*{message}"):
        stages.infer(Run(**QUICK, backend="mindspore", loss=loss))


def soft_dice(logits, targets):
    found = logits.sigmoid()
    return 1 - 2 * (found * targets).sum() / (found + targets).sum()


def test_masks_move_with_their_images(backend):
    seen = []

    def turned(images, masks, rng):
        seen.append((images.shape, images[masks == 1].mean() < images[masks == 0].max(), set(np.unique(masks))))
        return images[:, ::-1], masks[:, ::-1]

    run = Run(**MASKS, backend=backend, loss=soft_dice, augment=turned)
    assert 0 < stages.infer(run).history["train_loss"][0] <= 1
    assert seen[0][0] == (4, 32, 32, 1) and seen[0][1] and {0, 1} <= seen[0][2]


@pytest.mark.parametrize(
    "params",
    [
        {"benchmark": "benchmd", "pretrain": "scratch", "augment": flipped, "balanced": True},
        {"benchmark": "benchx", "model": "untrained", "search": False, "transfer": "finetune", "augment": flipped},
        {"benchmark": "benchx", "model": "untrained", "task": "segmentation"},
        {"benchmark": "openmedia", "task": "localization", "augment": flipped},
        {"benchmark": "medvision"},
    ],
)
def test_every_benchmark_trains_with_the_loss(params):
    def constant(logits, targets):
        return logits.sum() * 0 + 7

    run = Run(dataset="phantom", limit=8, epochs=1, loss=constant, optimizer=torch.optim.RMSprop, **params)
    assert stages.infer(run).history["train_loss"][0] == pytest.approx(7)


@pytest.mark.parametrize("task", ["binary", "multilabel"])
def test_balanced_sampling_draws_a_rare_class_as_often(task):
    images = np.random.default_rng(0).integers(256, size=(3, 400, 8, 8), dtype=np.uint8)
    rare = (np.arange(400) % 20 == 0).astype(int)
    labels = rare if task == "binary" else np.column_stack([rare, 1 - rare])
    splits = dict(zip(("train", "val", "test"), images, strict=True))
    np.savez(
        "rare.npz",
        **{f"{name}_images": splits[name] for name in splits},
        **{f"{name}_labels": labels for name in splits},
    )

    def share_of_rare(logits, targets):
        return logits.sum() * 0 + (targets if targets.ndim == 1 else targets[:, 0]).float().mean()

    run = Run(dataset="rare.npz", task=task, epochs=2, batch_size=40, loss=share_of_rare)
    shares = [stages.infer(each).history["train_loss"].mean() for each in (run, run.but(balanced=True))]
    assert shares[0] == pytest.approx(0.05) and shares[1] == pytest.approx(0.5, abs=0.06)


def test_weight_decay_shrinks_the_weights_and_fewer_epochs_only_modify_a_run():
    run = Run(dataset="phantom", size=12, epochs=1, weight_decay=0)
    sizes = [
        sum(np.abs(array).sum() for array in weights(each).values() if array.ndim == 4)
        for each in (run, run.but(weight_decay=20))
    ]
    assert sizes[1] < 0.7 * sizes[0]
    text = stages.summarize(run).markdown()
    assert run.mark == "synthetic" and "modified fast (epochs=1, weight_decay=0.0)" in run.title
    train = stages.data(run).splits["train"].images[:] / 255
    assert f"size 12×12 in 1 channel, scaled to 0–1 and then by the mean {train.mean():.3g} and" in text


def test_a_run_with_its_own_optimizer_resumes_exactly(backend, monkeypatch):
    if backend == "pytorch":
        optimizer = torch.optim.Adam
    else:
        from mindspore.nn import Adam as optimizer
    run = Run(**QUICK, backend=backend, optimizer=optimizer)
    whole = weights(run)
    (run.folder / "manifest.json").unlink()
    write, saves = loop.write_weights, iter(range(2))

    def interrupted(*arguments):
        write(*arguments)
        if next(saves):
            raise MedbenchError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SAVE_EVERY_SECONDS", 0), patch.setattr(loop, "_MOST_TIME_SAVING", 1e9)
        patch.setattr(loop, "write_weights", interrupted)
        with pytest.raises(MedbenchError, match="stopped"):
            stages.infer(run)
    assert stages.infer(run).record["resumed_from_step"] == 2 and same(whole, weights(run), atol=0, rtol=0)


def test_references_serve_the_command_and_follow_their_file(capsys):
    Path("parts.py").write_text(CELL)
    arguments = ["run", "medmnist", *(word for item in QUICK.items() for word in ("-p", *item)), "-p", "loss"]
    first = printed(capsys, *arguments, "parts.py:focal")["run_dir"]
    assert same(load_file(Path(first, "weights.safetensors")), weights(Run(**QUICK, loss=cell()["focal"])), atol=0)
    Path("parts.py").write_text(CELL.replace("= 2, ", "= 3, "))
    assert printed(capsys, *arguments, "parts.py:focal")["run_dir"] != first


def test_a_method_from_a_cell():
    class Brightness(Method):
        def fit(self, train, val, context):
            return Checkpoint({"scale": np.array([255.0])})

        def predict(self, checkpoint, split, context):
            mean = split.images[:].mean(axis=(1, 2, 3)) / checkpoint.weights["scale"]
            return Predicted.of(split, np.column_stack([1 - mean, mean]))

    run = Run(dataset="phantom", model=Brightness())
    test = stages.data(run).splits["test"]
    expected = roc_auc_score(test.labels, test.images[:].mean(axis=(1, 2, 3)))
    assert overall(stages.score(run).query("split == 'test'"))["auc"] == pytest.approx(expected)
    assert load(run).predict(test.images[:3]).shape == (3, 2)


def test_a_plain_function_is_a_metric_with_an_interval():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=80)
    pred = np.clip(truth * 0.3 + rng.random(80) * 0.7, 0, 1)
    table = score(truth, pred, metrics=[roc_auc_score, "auc"], resamples=200).set_index("metric")
    assert table.loc["roc_auc_score", "value"] == pytest.approx(table.loc["auc", "value"])
    assert table.loc["roc_auc_score", "low"] == pytest.approx(table.loc["auc", "low"], abs=0.03)
    masks = [np.ones((4, 4), int) * (np.arange(4) < count) for count in (1, 2, 3)]
    assert overall(score(masks, masks, "segmentation", [lambda truth, pred: pred.sum()]))["lambda"] == 8


def test_a_runs_own_metric_reaches_its_report_without_training_again(monkeypatch):
    def gap(truth, pred):
        return pred[truth == 1].mean() - pred[truth == 0].mean()

    run = Run(**QUICK)
    table = stages.infer(run).table("test")
    monkeypatch.setattr("medbench.core.stages.run_inference", fails)
    expected = table.groupby("label")[table.columns[-1]].mean()[list(run.dataset.classes)].diff().iloc[-1]
    assert report([run.but(metrics=[gap])]).leaderboards.set_index("metric")["value"]["gap"] == pytest.approx(expected)
    assert overall(stages.score(run, metrics=gap).query("split == 'test'"))["gap"] == pytest.approx(expected)


def test_bound_numbers_show_in_the_label():
    def scaled(logits, targets, by):
        return by * nn.functional.cross_entropy(logits, targets)

    run = Run(**QUICK, loss=partial(scaled, by=2))
    stages.infer(run)
    assert json.loads((run.folder / "manifest.json").read_text())["overrides"]["loss"] == "scaled(by=2)"


def test_a_run_follows_the_users_own_use_of_mindspore():
    code = (
        "import mindspore as ms; from medbench import Run, stages; print(ms.ops.ones(2) + 1); "
        f"stages.score(Run(**{QUICK!r}, backend='mindspore')); print(ms.get_context('mode') == ms.PYNATIVE_MODE)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and done.stdout.endswith("True\n"), done.stderr
