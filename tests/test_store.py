import errno
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import MEDBENCH, QUICK, ROOT, arrays, flags, run_json, save_npz, wait_for

from medbench import MedbenchError, Run, report, stages
from medbench.core import store


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_the_command_prints_strict_json_and_the_manifest_says_what_ran(backend):
    printed, errors = run_json("run", "medmnist", *flags(**QUICK | {"dataset": "auto", "size": 28}, backend=backend))
    assert (printed["data"], printed["reduced"], printed["params"]["backend"]) == ("synthetic", True, backend)
    assert list(printed["scores"][0]) == ["metric", "split", "group", "value", "low", "high", "n"]
    assert errors.startswith("SYNTHETIC") and "WARNING" not in errors and "Warning" not in errors
    assert {path.name for path in Path().iterdir()} == {"home", "runs"}
    manifest = store.read_manifest(Path(printed["run_dir"]))
    inference = manifest["stages"]["inference"]
    assert manifest["overrides"] == {"epochs": 2, "batch_size": 16, "limit": 32}
    assert manifest["framework_version"] in inference["versions"].values()
    assert inference["hardware"]["cores"] >= inference["threads"] >= 1
    if (ROOT / ".git").exists():
        assert (
            inference["commit"] == subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
        )


def test_a_second_run_writes_nothing():
    run = Run(**QUICK)
    stages.summarize(run)
    before = stamps(run.folder)
    stages.summarize(run.but(lr=0.005))
    assert stamps(run.folder) == before


@pytest.mark.parametrize(
    ("file", "stages_changed"),
    [
        ("metrics/classification.py", {"scoring", "summary"}),
        ("models/convnet.py", {"inference", "scoring", "summary"}),
        ("methods/classifier.py", {"inference", "scoring", "summary"}),
        ("core/inference.py", {"inference", "scoring", "summary"}),
        ("backends/pytorch/trainer.py", {"inference", "scoring", "summary"}),
        ("data/phantom.py", {"data", "inference", "scoring", "summary"}),
        ("tasks/plots/classes.py", {"summary"}),
        ("backends/mindspore/layers.py", set()),
        ("cli.py", set()),
        ("benchmarks/benchx/recipes.py", set()),
        ("benchmarks/medmnist/published.csv", {"summary"}),
        ("data/public/medmnist.csv", {"data", "inference", "scoring", "summary"}),
    ],
)
def test_editing_code_outdates_just_the_stages_that_run_it(file, stages_changed, edit_source):
    before = Run(**QUICK).keys
    edit_source(file)
    after = Run(**QUICK).keys
    assert {stage for stage in ("data", *store.STAGES) if before[stage] != after[stage]} == stages_changed


def test_the_key_follows_the_data_and_every_parameter_but_not_the_path(monkeypatch):
    run = Run(dataset=save_npz())
    folder = run.folder
    Path("elsewhere").mkdir()
    assert run.but(dataset=shutil.copy("mine.npz", "elsewhere")).folder == folder
    changes = {"seed": 1, "epochs": 3, "lr": 1, "batch_size": 4, "threads": 99, "limit": 9, "recipe": "paper"}
    changes |= {"task": "ordinal", "shape_transform": True, "backend": "mindspore", "model": "resnet18"}
    folders = {folder, *(run.but(**{name: value}).folder for name, value in changes.items())}
    save_npz(**arrays(seed=1))
    folders.add(run.but().folder)
    monkeypatch.setattr("medbench.backends.framework_version", lambda name: "0.0")
    assert len(folders | {run.but().folder}) == len(changes) + 3


def test_altered_scores_are_recomputed_without_retraining():
    run = Run(**QUICK)
    scores = stages.score(run)
    before = stamps(run.folder)
    (run.folder / "scores.csv").write_text("metric\n")
    assert report(run.folder).failures == 1
    assert stages.score(run).equals(scores)
    assert stamps(run.folder)["weights.safetensors"] == before["weights.safetensors"]


def test_a_full_disk_leaves_no_finished_run(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = Run(**QUICK)
    with monkeypatch.context() as patch, pytest.raises(MedbenchError, match="No space left"):
        patch.setattr(os, "fsync", full)
        stages.infer(run)
    assert not run.folder.exists()


def test_a_newer_store_is_refused_and_left_alone():
    run = Run(**QUICK)
    run.folder.mkdir(parents=True)
    (run.folder / store.MANIFEST).write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(MedbenchError, match="Upgrade medbench"):
        stages.infer(run)


def test_training_killed_midway_resumes(backend, monkeypatch):
    params = QUICK | {"epochs": 30, "backend": backend}
    expected = stages.infer(Run(**params)).split()[1].scores
    monkeypatch.setenv("MEDBENCH_RUNS", "killed")
    run = Run(**params)
    # The process is slowed so that the first save falls mid-way on any machine.
    script = (
        "import sys, time; from medbench.cli import main; from medbench.training.recipe import Recipe\n"
        "rate = Recipe.rate; Recipe.rate = lambda *arguments: time.sleep(0.5) or rate(*arguments); main(sys.argv[1:])"
    )
    with subprocess.Popen([MEDBENCH[0], "-c", script, "run", "medmnist", *flags(**params)]) as process:
        wait_for((run.folder / "resume.safetensors").exists, process)
        process.kill()
    assert not (run.folder / store.MANIFEST).exists()
    resumed = stages.infer(run)
    assert 0 < resumed.record["resumed_from_step"] < 60
    np.testing.assert_array_equal(resumed.split()[1].scores, expected)
    assert set(stamps(run.folder)) == {"manifest.json", "predictions.npz", "weights.safetensors"}


def test_two_processes_asking_for_one_run_train_it_once():
    run, logs = Run(**QUICK), [Path("first.log"), Path("second.log")]
    command = [*MEDBENCH, "run", "medmnist", *flags(**QUICK), "--json"]
    with store.claim(run.folder), logs[0].open("w") as first, logs[1].open("w") as second:
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) for log in (first, second)]
        wait_for(lambda: all("Waiting for another process" in log.read_text() for log in logs), processes[0])
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0] and outputs[0] == outputs[1]
    assert sum("training:" in log.read_text() for log in logs) == 1
    assert all(store.finished(run.folder, stage, run.keys[stage]) for stage in store.STAGES)
