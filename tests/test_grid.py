import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import requests
from helpers import MEDBENCH, QUICK, ROOT, refused, save_npz

from medbench import Run, backends, files, report, stages
from medbench.cli import main
from medbench.errors import missing_package
from medbench.grid.file import read_cells
from medbench.grid.plan import make_plan
from medbench.grid.profiles import read_profile
from medbench.grid.runner import default_folder
from medbench.grid.shipped import PARAMS

TINY = json.dumps(QUICK | {"threads": 1})
no_ascend = pytest.mark.skipif(shutil.which("npu-smi") is not None, reason="this machine has an Ascend")


def cells(text, *names):
    Path("grid.yaml").write_text(text)
    return [tuple(cell.params[name] for name in names) for cell in read_cells(Path("grid.yaml"))]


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
    assert {cell.params["backend"] for cell in read_cells(path)} == {"pytorch", "mindspore"}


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
        ("axes: {mem: 8000}", "Did you mean 'mem_mb'?"),
        ("axes: {runtime: 2h}", "whole number of minutes"),
        ("axes: {slurm_partition: 'my partition'}", "a partition's name"),
        ("axes: {gpu: 1}\nexclude: {gpu: 1}", "by their parameters"),
    ],
)
def test_a_faulty_grid_is_refused_before_any_work(text, message, capsys):
    Path("grid.yaml").write_text(text)
    assert message in refused(capsys, "grid", "grid.yaml")
    assert {path.name for path in Path().iterdir()} == {"home", "grid.yaml"}


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["defualt"], "", "one of: benchmd-ecg, default"),
        (["--profile", "pbs"], "", "one of: slurm"),
        (["--profile", "home"], "", "holds no config.yaml"),
        (["--profile", "."], "default-resources: [", "is not a Snakemake profile"),
        (["--profile", "."], "default-resources: {cpus_per_task: many}", "is not a Snakemake profile"),
        (["hardware", "--profile", "slurm"], "", "sbatch is not on the PATH"),
    ],
)
def test_a_wrong_grid_or_profile_is_refused(arguments, config, message, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    Path("config.yaml").write_text(config)
    assert message in refused(capsys, "grid", *arguments)


def test_the_reference_grid_keeps_out_of_the_committed_folder():
    assert default_folder(ROOT / "params/reference.yaml") == Path("reports/reference-runs")


@pytest.mark.parametrize(
    ("name", "count"), [("paper-medmnist", (12 * 4 + 6 * 6) * 3), ("paper-benchmd", (7 * 4 + 4) * 5)]
)
def test_the_papers_grids_have_a_cell_for_each_published_figure(name, count):
    assert len(read_cells(ROOT / "params" / f"{name}.yaml")) == 2 * count


def test_a_cell_takes_its_resources_from_the_grid_and_then_from_the_profile():
    Path("grid.yaml").write_text(
        "axes: {dataset: phantom, size: 8, device: [cpu, cuda], seed: [0, 1], runtime: 5}\n"
        "include: [{device: cuda, seed: 1, gpu: 2, mem_mb: 500}, {device: ascend, threads: 2, gres: 'npu:1'}]"
    )
    plan = make_plan(read_cells(Path("grid.yaml")), read_profile(Path("slurm")))
    usual = {"mem_mb": 8000, "runtime": 5}
    assert [(cell["injected"]["threads"], cell["resources"]) for cell in plan["cells"].values()] == [
        (4, usual),
        (4, usual),
        (4, usual | {"gpu": 1}),
        (4, usual | {"gpu": 2, "mem_mb": 500}),
        (2, usual | {"gres": "npu:1"}),
    ]


def dry_run(capsys, status=0):
    """Each cell's state, and the text that follows."""
    assert main(["grid", "grid.yaml", "--dry-run"]) == status
    rows, _, rest = capsys.readouterr().out.partition("\n\n")
    return [row[:9].strip() for row in rows.splitlines()], rest


def test_a_stand_in_runs_only_where_the_data_cannot_be_had():
    save_npz("mine.npz")
    Path("grid.yaml").write_text(
        "axes: {dataset: [mine.npz, retinamnist, absent.npz], epochs: 3}\n"
        "include: {benchmark: openmedia, dataset: hc18, task: ellipse}\n"
        "otherwise: [{benchmark: benchmd, dataset: shhs}, {benchmark: medmnist, dataset: phantom, epochs: 1}]"
    )
    mine, lacking, misspelt, other = make_plan(read_cells(Path("grid.yaml")), read_profile(None))["cells"].values()
    assert [(cell["params"]["dataset"], cell["params"]["epochs"]) for cell in (mine, lacking)] == [
        ("mine.npz", 3),
        ("phantom", 1),
    ]
    assert not mine["lacks"] and "retinamnist.npz is not on disk" in next(iter(lacking["lacks"]))
    assert (misspelt["status"], other["status"]) == ("failed", "not run")


def test_make_reproduce_runs_cells_that_the_reference_has():
    real, phantoms, ours = (read_cells(PARAMS / f"{name}.yaml") for name in ("reference", "phantoms", "default"))
    assert len({(cell.params["benchmark"], cell.params["backend"]) for cell in ours}) == len(ours) == 10
    assert all(cell.params in [each.params for each in real] for cell in ours)
    assert all(cell.otherwise in [each.params for each in phantoms] for cell in ours)


@no_ascend
def test_a_dry_run_says_what_is_missing_and_neither_downloads_nor_writes(capsys, monkeypatch):
    def version(name, real=backends.framework_version):
        if name == "mindspore":
            raise missing_package("MindSpore", name)
        return real(name)

    monkeypatch.setattr(backends, "framework_version", version)
    monkeypatch.setattr(requests.Session, "request", lambda *_, **__: pytest.fail("it downloaded"))
    monkeypatch.delenv("MEDBENCH_OFFLINE")
    Path("grid.yaml").write_text(
        "axes: {dataset: [phantom, auto, retinamnist]}\n"
        "include: [{dataset: phantom, backend: mindspore}, {benchmark: benchmd, dataset: shhs, device: ascend},"
        " {dataset: phantom, model: resnet19}]"
    )
    states, rest = dry_run(capsys, status=1)
    assert states == ["run", "download", "download", "not run", "not run", "failed"]
    for cause in ("retinamnist.npz is not on disk. The grid would", "MindSpore is not installed", "Did you mean"):
        assert cause in rest
    assert 'device="ascend" is not available' in rest and "shhs is not on disk. Get it from" in rest
    assert rest.endswith("6 cells: 1 run, 2 download, 2 not run, 1 failed.\n")
    assert {path.name for path in Path().iterdir()} == {"home", "grid.yaml"} and "MEDBENCH_OFFLINE" not in os.environ


def edit(package, file):
    with (package / file).open("a") as source:
        source.write("CHANGED = True\n")


def test_a_dry_run_says_how_much_of_each_run_the_store_holds(capsys, edit_source):
    Path("grid.yaml").write_text(f"axes: {TINY}\ninclude: {{seed: [1, 2, 3]}}")
    scored, trained, interrupted, _ = Run(**QUICK, threads=1).over_seeds(4)
    stages.score(scored)
    stages.infer(trained)
    files.write_bytes(interrupted.folder / "resume.safetensors", b"")
    assert dry_run(capsys)[0] == ["report", "rescore", "resume", "run"]

    edit_source("metrics/classification.py")
    assert dry_run(capsys)[0][0] == "rescore"
    edit_source("models/convnet.py")
    assert dry_run(capsys)[0][0] == "run"


def run_grid(name="grid.yaml", status=0):
    done = subprocess.run([*MEDBENCH, "grid", name], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def written(pattern):
    return {path: path.stat().st_mtime_ns for path in Path().glob(pattern) if path.name != ".lock"}


@no_ascend
def test_cells_that_fail_or_cannot_run_stay_visible_and_a_finished_grid_does_nothing(capsys, monkeypatch):
    # A kernel of the user's own, under the usual name, must not be taken.
    kernel = {"argv": ["false"], "display_name": "Another", "language": "python"}
    files.write_json(Path("home/.local/share/jupyter/kernels/python3/kernel.json"), kernel)
    Path("nets.py").write_text("def broken():\n    raise ValueError('no such layer')")
    grid, folder = Path("my {grid}.yaml"), Path("reports/my {grid}")
    text = f"axes: {TINY}\ninclude:\n- {{device: ascend}}\n- {{dataset: breastmnist, size: 28}}\n"
    grid.write_text(text + "- {model: 'nets.py:broken'}")
    done, summary = run_grid(grid, status=1), (folder / "summary.md").read_text()
    assert {state.partition(":")[0] for state in done.stderr.strip().splitlines()} == {
        "my {grid}"
    } and "3/3" in done.stderr
    score, failed, ascend, absent, log, _, *answers, path = done.stdout.splitlines()
    assert score.startswith("MedMNIST: phantom, binary classification (SYNTHETIC, REDUCED): auc 0.")
    assert re.match(r"FAILED: \S*broken\S*: .*no such layer", failed) and str(folder / "grid.log") in log
    assert re.match(r"NOT RUN: .*ascend", ascend) and re.match(r"NOT RUN: .*breastmnist.npz is not on disk", absent)
    assert answers == report(folder).answers and path == f"Report: {folder / 'index.html'}"
    assert all(cause in (folder / "grid.log").read_text() for cause in ("no such layer", "breastmnist.npz is not"))
    assert "phantom, convnet" in summary
    assert "| failed | The model nets.py:broken failed at line 2 (ValueError: no such layer)" in summary
    assert '| not run | device="ascend"' in summary and "| not run | breastmnist.npz is not on disk" in summary
    assert "no such layer" in next(folder.glob("notebooks/*broken*.html")).read_text()
    assert len(written("reports/*/notebooks/*.ipynb")) == 2 and len(written("runs/**/executed.ipynb")) == 1

    grid.write_text(text)
    stored = written("runs/*/*/*/*/*")
    assert main(["grid", str(grid)]) == 0
    summary, reported = capsys.readouterr().out, written("reports/*/*")
    assert "broken" not in summary and not list(folder.glob("notebooks/*broken*"))
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("it started a process"))
    assert main(["grid", str(grid)]) == 0
    assert (capsys.readouterr().out, written("reports/*/*"), written("runs/*/*/*/*/*")) == (summary, reported, stored)
    grid.rename("grid.yaml")
    folder.rename("reports/grid")
    assert dry_run(capsys)[0] == ["cached", "not run", "not run"]


@pytest.mark.slow
def test_editing_a_metric_rescores_a_grid_and_editing_a_network_retrains_it(tmp_path, monkeypatch):
    for name in ("medbench", "notebooks"):
        shutil.copytree(ROOT / name, tmp_path / "copy" / name)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "copy"))
    Path("grid.yaml").write_text(f"axes: {TINY}")
    run_grid()
    weights, scores = written("runs/**/weights.safetensors"), written("runs/**/scores.csv")

    edit(Path("copy/medbench"), "metrics/classification.py")
    run_grid()
    rescored = written("runs/**/scores.csv")
    assert written("runs/**/weights.safetensors") == weights
    assert rescored.keys() == scores.keys() and rescored != scores

    edit(Path("copy/medbench"), "models/convnet.py")
    run_grid()
    (new,) = written("runs/**/weights.safetensors").keys() - weights.keys()
    assert set(pd.read_csv("reports/grid/scores.csv")["run"]) == {new.parent.relative_to("runs").as_posix()}
