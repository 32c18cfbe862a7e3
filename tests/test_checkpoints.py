import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, flags, refused, save_npz
from test_npz import Trap

from medbench import MedbenchError, Run, stages
from medbench.models.weights import read_weights, write_weights

NETWORKS = """
from widths import HIDDEN

def pytorch(channels, classes):
    from torch import nn
    conv = nn.Conv2d(channels, HIDDEN, 12)
    return nn.Sequential(conv, nn.BatchNorm2d(HIDDEN), nn.Flatten(), nn.Linear(HIDDEN, classes))

def mindspore(channels, classes):
    from mindspore import nn
    conv = nn.Conv2d(channels, HIDDEN, 12, pad_mode="valid", has_bias=True)
    return nn.SequentialCell(conv, nn.BatchNorm2d(HIDDEN), nn.Flatten(), nn.Dense(HIDDEN, classes))

def three_outputs():
    return pytorch(1, 3)

def broken():
    return 1 / 0
"""


@pytest.fixture
def networks():
    Path("nets.py").write_text(NETWORKS)
    Path("widths.py").write_text("HIDDEN = 4\n")
    yield
    sys.modules.pop("nets", None)


def trained(**params):
    run = Run(**QUICK | params)
    return run, stages.infer(run).split()[1].scores


def other(backend):
    return {"pytorch": "mindspore", "mindspore": "pytorch"}[backend]


def test_a_checkpoint_predicts_the_same_on_the_other_framework(backend):
    run, scores = trained(backend=backend)
    moved = stages.infer(run.but(backend=other(backend), checkpoint=run.folder))
    np.testing.assert_allclose(moved.split()[1].scores, scores, atol=1e-5)
    assert moved.history.empty


@pytest.mark.parametrize("model", ["convnet", "logistic"])
def test_unlabelled_images_of_another_size_and_colour_are_predicted(model):
    run, scores = trained(model=model)
    images = run.dataset.splits["test"].images[:]
    same = stages.infer(Run(dataset=save_npz(test_images=images.repeat(3, axis=3)), checkpoint=run.folder))
    np.testing.assert_allclose(same.split()[1].scores, scores, atol=1e-5)
    larger = Run(dataset=save_npz(test_images=images.repeat(2, axis=1).repeat(2, axis=2)), checkpoint=run.folder)
    summary = stages.summarize(larger)
    assert summary.scores.empty and "no labels" in summary.markdown()
    assert summary.mark == "synthetic, reduced", "the weights never saw real data"
    assert np.corrcoef(stages.infer(larger).split()[1].scores[:, 1], scores[:, 1])[0, 1] > 0.5


def test_classes_are_matched_by_name_and_not_by_alphabet():
    run, _ = trained()
    test = run.dataset.splits["test"]
    names = np.array(["Round", "Elongated"])[test.labels]
    external = Run(dataset=save_npz(test_images=test.images[:], test_labels=names), checkpoint=run.folder)
    np.testing.assert_array_equal(stages.infer(external).split()[1].labels, test.labels)


@pytest.mark.parametrize("names", [("a", "b"), (0, 1)])
def test_classes_with_other_names_are_paired_only_as_the_user_says(names):
    run, scores = trained()
    test = run.dataset.splits["test"]
    given = {"dataset": save_npz(test_images=test.images[:], test_labels=np.array(names)[1 - test.labels])}
    given |= {"checkpoint": run.folder, "positive": names[1]}
    with pytest.raises(
        MedbenchError, match="-p checkpoint_classes {0},{1} or -p checkpoint_classes {1},{0}".format(*names)
    ):
        stages.infer(Run(**given))
    inference = stages.infer(Run(**given, checkpoint_classes="{1},{0}".format(*names)))
    assert inference.predictions.classes == tuple(map(str, names))
    np.testing.assert_allclose(inference.split()[1].scores, scores[:, ::-1], atol=1e-6)
    np.testing.assert_array_equal(inference.split()[1].labels, 1 - test.labels)


def test_every_split_of_other_data_is_scored():
    run, _ = trained()
    external = Run(dataset=save_npz(), checkpoint=run.folder, checkpoint_classes="0,1")
    assert set(stages.score(external)["split"]) == {"train", "val", "test"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "multiclass"}, "The checkpoint predicts [round, elongated]"),
        ({"task": "multilabel"}, "is multi-label"),
        ({"dataset": "phantom-3d"}, "takes 2D data"),
        ({"model": "resnet18"}, "holds a convnet, not a resnet18"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(changes, message, capsys):
    run, _ = trained()
    assert message in refused(capsys, "run", "medmnist", *flags(**QUICK | changes, checkpoint=run.folder))


def test_no_checkpoint_can_run_code(capsys):
    run, _ = trained()
    Path("model.pt").write_bytes(pickle.dumps(Trap()))
    assert "never loaded" in refused(capsys, "run", "medmnist", *flags(**QUICK, checkpoint="model.pt"))
    Path("evil.py").write_text("open('sprung', 'w')")
    weights, description = read_weights(run.folder / "weights.safetensors")
    write_weights(Path("evil.safetensors"), weights, description | {"model": "evil.py:factory"})
    assert "never chooses code" in refused(capsys, "run", "medmnist", *flags(**QUICK, checkpoint="evil.safetensors"))
    assert not Path("sprung").exists()


def test_a_truncated_or_newer_checkpoint_is_refused(capsys):
    run, _ = trained()
    Path("cut").write_bytes((run.folder / "weights.safetensors").read_bytes()[:-100])
    assert "damaged" in refused(capsys, "run", "medmnist", *flags(**QUICK, checkpoint="cut"))
    write_weights(Path("newer"), {}, {"format": 2})
    assert "Upgrade medbench" in refused(capsys, "run", "medmnist", *flags(**QUICK, checkpoint="newer"))


@pytest.mark.parametrize("source", ["nets.py", "nets"])
def test_a_users_network_trains_and_moves_to_its_port(networks, backend, source):
    run, scores = trained(backend=backend, model=f"{source}:{backend}", epochs=6)
    losses = stages.infer(run).history["train_loss"]
    assert losses.iloc[-1] < losses.iloc[0]
    port = run.but(backend=other(backend), model=f"{source}:{other(backend)}", checkpoint=run.folder)
    np.testing.assert_allclose(stages.infer(port).split()[1].scores, scores, atol=1e-5)


def test_editing_a_users_network_or_what_it_imports_retrains(networks):
    run = Run(**QUICK, model="nets.py:pytorch")
    assert stages.infer(run).record["parameters"] == 147 * 4 + 2 * 4 + 2
    Path("unrelated.py").write_text("")
    assert run.but().folder == run.folder
    Path("widths.py").write_text("HIDDEN = 10\n")
    assert stages.infer(run.but()).record["parameters"] == 147 * 10 + 2 * 10 + 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("gone.py:f", "does not exist"),
        ("gone:f", "No module named 'gone'"),
        ("nets.py", "Name the function"),
        ("nets.py:pytroch", "Did you mean 'pytorch'"),
        ("nets.py:mindspore", "needs a torch.nn.Module"),
        ("nets.py:three_outputs", r"into \(2, 3\)"),
        ("nets.py:broken", r"failed at line 18 \(ZeroDivisionError"),
    ],
)
def test_a_faulty_network_is_named_and_leaves_no_run(networks, model, message):
    with pytest.raises(MedbenchError, match=message):
        stages.infer(Run(**QUICK, model=model))
    assert not list(Path().glob("runs/*/*/*/*"))
