import os
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import MEDBENCH, ROOT, refused, wait_for

from medbench.backends import backend_class
from medbench.runs.grid_file import read_grid


def cells(text, *names):
    Path("grid.yaml").write_text(text)
    return [tuple(cell[name] for name in names) for cell in read_grid(Path("grid.yaml"))]


def test_axes_excludes_and_includes():
    text = """
    axes: {dataset: phantom, backend: [torch, mindspore], lr: [1e-3, null]}
    exclude: [{backend: pytorch, lr: 0.001}]
    include: [{seed: [7, 010]}, {backend: mindspore}]
    """
    assert cells(text, "dataset", "backend", "lr", "seed") == [
        ("phantom", "pytorch", None, 0),
        ("phantom", "mindspore", 0.001, 0),
        ("phantom", "mindspore", None, 0),
        ("phantom", "pytorch", None, 7),
        ("phantom", "pytorch", None, 10),
    ]


@pytest.mark.parametrize("path", sorted((ROOT / "params").glob("*.yaml")), ids=lambda path: path.name)
def test_our_grids_cover_both_frameworks(path):
    assert {cell["backend"] for cell in read_grid(path)} == {"pytorch", "mindspore"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("axis: {seed: 1}", "Did you mean 'axes'?"),
        ("axes: {sead: [0, 1]}", "Did you mean 'seed'?"),
        ("axes: {seed: [0, one]}", "seed is 'one'"),
        ("axes: {seed: []}", "at least one"),
        ("axes:\n  seed: 0\n  seed: 1", "line 3: seed is given twice"),
        ("axes: {seed: [0", "line 1"),
        ("axes: {seed: 0}\nexclude: [{sead: 0}]", "Did you mean 'seed'?"),
        ("axes: {seed: 0}\nexclude: [{seed: 0}]", "no cells"),
        ("axes: {seed: !!python/object/apply:os.mkdir [sprung]}", "seed is 'sprung'"),
        ("", "needs `axes:`"),
    ],
)
def test_a_faulty_grid_is_refused_before_any_work(text, message, capsys):
    Path("grid.yaml").write_text(text)
    assert message in refused(capsys, "grid", "grid.yaml")
    assert {path.name for path in Path().iterdir()} == {"home", "grid.yaml"}


def run_grid():
    return subprocess.run([*MEDBENCH, "grid", "my {grid}.yaml"], capture_output=True, text=True, check=False)


def written(pattern):
    return {path: path.stat().st_mtime_ns for path in Path().glob(pattern)}


def test_a_killed_grid_resumes_and_a_finished_one_does_nothing():
    Path("my {grid}.yaml").write_text("axes: {dataset: phantom, size: 12, limit: 32, epochs: 2, seed: [0, 1]}")
    with subprocess.Popen([*MEDBENCH, "grid", "my {grid}.yaml"], start_new_session=True) as process:
        wait_for(lambda: written("runs/**/manifest.json"), process)
        os.killpg(process.pid, signal.SIGKILL)
    first = written("runs/**/weights.safetensors")
    assert len(first) == 1 and not written("reports/*/summary.md")

    resumed = run_grid()
    assert resumed.returncode == 0, resumed.stderr
    assert first.items() < written("runs/**/weights.safetensors").items()
    folder = Path("reports/my {grid}")
    assert len(written("reports/*/notebooks/*.ipynb")) == len(written("runs/**/executed.ipynb")) == 2
    assert "±" in (folder / "summary.md").read_text() and "±" in (folder / "summary.ipynb").read_text()
    assert set(pd.read_csv(folder / "scores.csv")["seed"]) == {0, 1}

    before = written("runs/*/*/*/*/*") | written("reports/**/*.ipynb")
    assert run_grid().stdout == resumed.stdout
    assert written("runs/*/*/*/*/*") | written("reports/**/*.ipynb") == before


def test_cells_that_fail_or_cannot_run_stay_visible():
    if backend_class("pytorch").obstacle("ascend") is None:
        pytest.skip("this machine has an Ascend")
    Path("nets.py").write_text("def broken():\n    raise ValueError('no such layer')")
    Path("my {grid}.yaml").write_text(
        "axes: {dataset: phantom, size: 8, model: logistic}\n"
        "include: [{model: 'nets.py:broken'}, {model: auto, device: ascend}, {dataset: breastmnist, size: 28}]"
    )
    assert run_grid().returncode == 1
    summary = Path("reports/my {grid}/summary.md").read_text()
    assert "phantom, logistic" in summary
    assert "| failed | The model nets.py:broken failed at line 2 (ValueError: no such layer)" in summary
    assert '| not run | device="ascend"' in summary and "| not run | breastmnist.npz is not on disk" in summary
    assert "no such layer" in next(Path("reports").rglob("*broken*.ipynb")).read_text()
