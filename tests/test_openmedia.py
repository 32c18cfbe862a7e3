"""OpenMedIA's runs from end to end, on the phantom and on small folders."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import MEDBENCH, flags, overall, printed, refused, save_masked

from medbench import Run, check_port, compare, plots, report, score, stages
from medbench.data.cases import lazy
from medbench.metrics.detection import BOX
from medbench.models.weights import read_weights
from medbench.porting import timing
from medbench.reporting.speed import FRAMEWORK_DIFFERENCE, verdict
from medbench.tasks.export import object_table

REGION_TASKS = ("segmentation2d", "segmentation3d", "localization", "detection", "ellipse")
TASKS = ("classification", *REGION_TASKS)
QUIET = {"timing": False, "parity": False}


def quick(task, **params):
    return Run(
        "openmedia", **{"task": task, "dataset": "phantom", "limit": 16, "epochs": 1, "size": 32} | QUIET | params
    )


def headline(run):
    return stages.score(run).query("split == 'test'").iloc[0]


@pytest.mark.parametrize("task", TASKS)
def test_each_task_trains_alike_on_both_frameworks_and_one_checkpoint_scores_alike(task):
    trained, original = quick(task, backend="mindspore", epochs=3), quick(task, epochs=3)
    losses = [stages.infer(run).history["train_loss"] for run in (trained, original)]
    np.testing.assert_allclose(*losses, rtol=0.02)
    ported = quick(task, checkpoint=trained.folder)
    assert headline(ported)["value"] == pytest.approx(headline(trained)["value"], abs=0.001)
    np.testing.assert_allclose(*(stages.infer(run).split()[1].scores for run in (ported, trained)), atol=1e-4)


@pytest.mark.parametrize(
    ("task", "epochs"),
    [
        ("segmentation2d", 6),
        ("segmentation3d", 4),
        ("localization", 20),
        pytest.param("detection", 12, marks=pytest.mark.long),
        pytest.param("ellipse", 24, marks=pytest.mark.long),  # at 12, rounding decides whether it beats the baseline
    ],
)
def test_each_task_beats_its_baseline_on_the_phantom(task, epochs):
    run = quick(task, limit=None, size=None, epochs=epochs)
    summary, ours = stages.summarize(run), headline(run)
    paired = summary.baseline.query("split == 'test'").iloc[0]
    assert paired["baseline"] + paired["difference"] == pytest.approx(ours["value"])
    assert paired["difference"] > 0 and ours["value"] < 0.99
    assert f"baseline: {paired['name']}" in summary.markdown() and (run.folder / "overlays.png").exists()
    assert overall(score(None, run, resamples=0))[ours["metric"]] == ours["value"]

    figure = plots.best_to_worst(stages.infer(run), run.dataset)
    best, median, worst = (float(panel.get_title().split()[-1]) for panel in figure.axes)
    assert best >= median > worst and "SYNTHETIC" in figure.get_suptitle()
    if task == "detection":
        cases = run.dataset.splits["test"]
        truth = object_table(cases.truth, BOX)
        truth = truth.assign(id=cases.ids[truth["image"]], label=np.array(run.dataset.classes)[truth["label"]])
        again = score(truth[["id", "label", "x", "y", "width", "height"]], run.folder / "test_objects.csv", resamples=0)
        assert overall(again)["ap50"] == pytest.approx(ours["value"])


def test_localisation_learns_nothing_from_where_the_findings_are(tmp_path, monkeypatch):
    first = quick("localization", epochs=4)
    monkeypatch.setenv("MEDBENCH_RUNS", str(tmp_path / "other"))
    second = quick("localization", epochs=4)
    moved = {
        name: replace(split, truth=lazy([lambda load=load: load()[::-1] for load in split.truth]))
        for name, split in first.dataset.splits.items()
    }
    second.dataset = replace(first.dataset, splits=moved)
    assert headline(first)["value"] != headline(second)["value"]
    np.testing.assert_equal(*(read_weights(run.folder / "weights.safetensors")[0] for run in (first, second)))


NETWORKS = """
def original(channels, classes):
    from torch import nn
    return nn.Sequential(nn.Conv2d(channels, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, classes, 3, padding=1))

def port(channels, classes, first={"pad_mode": "pad", "padding": 1}):
    from mindspore import nn
    stem = nn.Conv2d(channels, 8, 3, 2, has_bias=True, **first)
    return nn.SequentialCell(stem, nn.ReLU(), nn.Conv2d(8, classes, 3, has_bias=True))

def careless(channels, classes):
    return port(channels, classes, {})

def flat(channels, classes):
    from torch import nn
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
"""


@pytest.mark.parametrize("task", REGION_TASKS[2:])
def test_a_users_network_serves_each_task(task):
    Path("nets.py").write_text(NETWORKS)
    assert 0 <= headline(quick(task, model="nets.py:original"))["value"] <= 1


@pytest.mark.long
def test_a_users_network_and_its_port_on_a_users_data(capsys):
    Path("nets.py").write_text(NETWORKS)
    save_masked("mine")
    given = {"dataset": "mine", "model": "nets.py:original", "port": "nets.py:port", "lr": 0.03}
    result = printed(capsys, "run", "openmedia", *flags(**given))
    (pair,) = result["frameworks"]
    assert result["parity"]["passed"] and pair["weights"] == "the same"
    assert pair["first_value"] > 0.85 and abs(pair["difference"]) < 0.001
    assert [row["batch_size"] for row in result["efficiency"]] == [1, 8, 32]
    for row in result["efficiency"]:
        assert 0 < row["median_ms"] <= row["p95_ms"] and row["peak_mb"] > 50 and row["calls"] >= 20
    assert pair["speed_ratio"] == pair["second_per_s"] / pair["first_per_s"] and "differ in" not in pair["verdict"]

    run = Run("openmedia", **given, timing=False)
    assert check_port(run.but(port="nets.py:careless")).parity.first_layer == "0"
    assert "port=" in check_port(run.but(port=None)).reason
    assert "a grid of any size" in refused(capsys, "run", "openmedia", *flags(dataset="mine", model="nets.py:flat"))


def test_a_checkpoint_predicts_on_unlabelled_images_at_their_own_size(capsys):
    save_masked("mine")
    trained = quick("segmentation2d", dataset="mine")
    stages.infer(trained)
    # The training set is known by its content, and not by its folder's name.
    shutil.copytree("mine", "renamed")
    again = quick("segmentation2d", dataset="renamed", checkpoint=trained.folder)
    assert stages.infer(again).split()[1].ids.tolist() == stages.infer(trained).split()[1].ids.tolist()
    shutil.copytree("mine/images", "elsewhere/mine")
    run = quick("segmentation2d", dataset="elsewhere/mine", checkpoint=trained.folder)
    assert stages.summarize(run).scores.empty
    _, cases = stages.infer(run).split()
    assert sorted(load().shape for load in cases.found) == [(30 + at, 40) for at in range(11)]
    for benchmark in (["openmedia", "-p", "task", "detection"], ["medmnist"]):
        message = refused(capsys, "run", *benchmark, *flags(dataset="phantom", checkpoint=trained.folder))
        assert 'task="segmentation2d"' in message


def test_stored_runs_are_compared_by_the_commands_of_any_predictions():
    runs = [quick("ellipse", seed=seed) for seed in (0, 1)]
    values = [headline(run)["value"] for run in runs]
    assert overall(compare(None, dict(zip("ab", runs, strict=True))))["dice"] == pytest.approx(values[1] - values[0])
    assert report(runs).pairs.empty


TIMING = {
    "hardware": {"cpu": "A", "cores": 2, "system": "Linux"},
    "accelerator": None,
    "threads": 2,
    "precision": "float32",
    "batch_size": 8,
    "input": [1, 8, 8],
    "busy": False,
}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"hardware": {"cpu": "B", "cores": 2, "system": "Linux"}}, "hardware (A, 2 cores, Linux against B,"),
        ({"accelerator": "V100"}, "V100"),
        ({"threads": 1}, "threads (2 against 1)"),
        ({"precision": "float16"}, "precision"),
        ({"batch_size": 32}, "batch size (8 against 32)"),
        ({"busy": True}, "other processes"),
    ],
)
def test_a_ratio_is_a_framework_difference_only_if_nothing_else_differs(change, reason):
    frameworks = ("pytorch", "mindspore")
    assert verdict(frameworks, [TIMING, TIMING]) == FRAMEWORK_DIFFERENCE
    refusal = verdict(frameworks, [TIMING, TIMING | change])
    assert refusal.startswith("not a framework difference") and reason in refusal


def test_latencies_leave_out_the_first_call_and_the_warm_up(monkeypatch):
    clock, costs = [0.0], iter([9.0, *[5.0] * timing.WARM_UP_CALLS, *[0.25] * 20])
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    first, seconds = timing.latencies(lambda batch: clock.__setitem__(0, clock[0] + next(costs)), None)
    assert first == 9 and seconds.tolist() == [0.25] * 20


@pytest.mark.slow
def test_a_grid_times_its_cells_last_and_one_at_a_time_and_refuses_an_unfair_ratio():
    save_masked("mine")
    Path("grid.yaml").write_text(
        "axes: {benchmark: openmedia, dataset: mine, epochs: 1, threads: 1, parity: false}\n"
        "include: {backend: mindspore, batch_size: 2}"
    )
    done = subprocess.run([*MEDBENCH, "grid", "grid.yaml", "--cores", "2"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    summary = Path("reports/grid/summary.md").read_text()
    assert "not a framework difference: they differ in batch size (8 against 2)" in summary
    assert "| average mask, baseline |" in summary and "p95_ms" in summary
    cells, timings = (
        sorted(path.stat().st_mtime for path in Path().glob(pattern))
        for pattern in ("reports/grid/cells/*.json", "runs/**/efficiency.json")
    )
    # Each timing takes a second per batch size or 500 calls, so two that overlapped would end together.
    assert len(timings) == 2 and timings[0] > cells[-1] and timings[1] - timings[0] > 1
    assert len(pd.read_csv("reports/grid/scores.csv")["setup"].unique()) == 2
    assert all(json.loads(path.read_text())["threads"] == 1 for path in Path().glob("runs/**/efficiency.json"))
