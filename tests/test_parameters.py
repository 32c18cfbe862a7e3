import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from helpers import QUICK, flags, refused

from medbench import Run
from medbench.backends import backend_class
from medbench.cli import main


def test_text_from_a_shell_or_yaml_is_converted():
    params = Run(
        backend="Torch", lr="1e-3", epochs="3", shape_transform="true", limit="None", task="multi-label"
    ).params
    assert (params.backend, params.lr, params.epochs) == ("pytorch", 0.001, 3)
    assert (params.shape_transform, params.limit, params.task) == (True, None, "multilabel")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"bakend": "mindspore"}, "Unknown parameter 'bakend'. Did you mean 'backend'?"),
        ({"backend": "mindsprore"}, "Did you mean 'mindspore'?"),
        ({"task": "binry"}, "Did you mean 'binary'?"),
        ({"dataset": "brestmnist"}, "Did you mean 'breastmnist'?"),
        ({"model": "resnet-18"}, "Did you mean 'resnet18'?"),
        ({"epochs": "ten"}, "epochs is 'ten'. It should be a valid integer."),
        ({"epochs": 2.5}, "epochs is '2.5'"),
        ({"epochs": 0}, "greater than or equal to 1"),
        ({"seed": "[1,2]"}, "seed is '[1,2]'"),
        ({"lr": "nan"}, "finite"),
        ({"dataset": "breastmnist"}, "not on disk"),
        ({"dataset": "vesselmnist3d", "size": 224}, "Choose from: 28, 64"),
        ({"dataset": "breastmnist", "task": "ordinal"}, "is a binary task"),
        ({"dataset": "gone/mine.npz"}, "does not exist"),
        ({"model": "resnet18-acs"}, "does not take 2D data"),
        ({"checkpoint": "gone"}, "does not exist"),
    ],
)
def test_a_mistake_gives_one_message_before_any_work(params, message, capsys):
    assert message in refused(capsys, "run", "medmnist", *flags(**params))
    assert not Path("runs").exists()


def test_a_mistaken_command_gives_one_message(capsys):
    assert "Did you mean 'medmnist'?" in refused(capsys, "run", "medminst")
    assert "medbench run --help" in refused(capsys, "run")
    assert "Give it once" in refused(capsys, "run", "medmnist", "-p", "seed", 1, "-p", "seed", 2)


@pytest.mark.parametrize("device", ["cuda", "ascend"])
def test_an_absent_device_never_falls_back(backend, device, capsys):
    if backend_class(backend).obstacle(device) is None:
        pytest.skip(f"this machine has {device}")
    message = refused(capsys, "run", "medmnist", *flags(backend=backend, device=device))
    assert f'device="{device}" is not available to {backend}' in message
    assert not Path("runs").exists()


def test_an_absent_framework_names_its_extra(backend, monkeypatch, capsys):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)
    library = {"pytorch": "torch", "mindspore": "mindspore"}[backend]
    assert f'pip install "{library}' in refused(capsys, "run", "medmnist", "-p", "backend", backend)


def test_only_the_papers_own_settings_are_called_the_papers():
    paper = Run(dataset="phantom", recipe="paper", epochs=100, model="resnet50-224")
    assert (paper.plan.recipe, paper.plan.reduced) == ("paper", False)
    for name, value in {"epochs": 3, "lr": 0.1, "batch_size": 8, "limit": 9, "model": "convnet", "size": 64}.items():
        plan = paper.but(**{name: value}).plan
        assert (plan.recipe, plan.overrides) == (f"modified paper ({name}={value})", {name: value})
        assert plan.reduced == (name == "limit")


def test_the_baseline_runs_without_importing_a_framework():
    script = (
        "import sys; from medbench.cli import main\n"
        f"assert main({['run', 'medmnist', *flags(**QUICK, model='logistic')]}) == 0\n"
        "assert not {'torch', 'mindspore'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["data", "list"], "synapsemnist3d"),
        (["data", "audit", "phantom", "-p", "task", "ordinal"], "patient shared between splits"),
        (["doctor"], "mindspore cpu      ready"),
        (["parity", "convnet", "--shape", "1", "12", "12"], "passed."),
    ],
)
def test_the_other_commands(arguments, expected, capsys):
    assert main(arguments) == 0
    assert expected in capsys.readouterr().out
