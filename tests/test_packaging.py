import json
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import QUICK, ROOT, flags

from medbench import extras
from medbench.cli import main


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


@pytest.fixture
def source():
    """A copy to build from, since building leaves files behind."""
    for name in ("medbench", "notebooks", "params"):
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    return Path("source").absolute()


@pytest.fixture
def wheel(source):
    if int(metadata.version("setuptools").split(".")[0]) < 77:
        pytest.skip("building without a network needs setuptools 77")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", source)
    return next(Path().absolute().glob("medbench-*.whl"))


def test_the_wheel_holds_every_file_of_the_package_and_the_notebooks_and_grids(source, wheel):
    wanted = {
        f"medbench/{path.relative_to(source).as_posix().removeprefix('medbench/')}"
        for name in ("medbench", "notebooks", "params")
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted
    assert {"medbench/params/profiles/slurm/config.yaml", "medbench/notebooks/stages/4_summary.ipynb"} < wanted


def test_an_extra_is_spelt_out_and_doctor_says_what_it_lacks(monkeypatch, capsys):
    requires = ["numpy>=1", 'pytest>=1; extra == "inner"', 'medbench[inner]; extra == "grid"']
    ours = SimpleNamespace(requires=[*requires, 'no-such-library<2,>=1; extra == "grid"'])
    real = metadata.distributions
    monkeypatch.setattr(metadata, "distributions", lambda **how: [ours] if how == {"name": "medbench"} else real(**how))
    monkeypatch.setenv("MEDBENCH_DATA", "data")
    Path("data").mkdir()
    Path("data/retinamnist.npz").touch()
    assert extras.install_command("unknown") == 'pip install ".[unknown]"'
    assert main(["doctor"]) == 0
    found = capsys.readouterr().out
    assert 'lacks no-such-library, for medbench grid. Run `pip install "pytest>=1" "no-such-library<2,>=1"`.' in found
    assert "1 of 18: retinamnist\n" in found and "0 of 19\n" in found


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs into a new environment, and gives its medbench command. This needs a package index."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")

    def install(*requirements):
        if not Path("venv").exists():
            run(sys.executable, "-m", "venv", "venv")
        run("venv/bin/pip", "install", "--no-compile", "--no-cache-dir", *requirements)
        return tmp_path / "venv/bin/medbench"

    yield install
    shutil.rmtree("venv", ignore_errors=True)


def check_run_and_score(medbench, backend, other):
    result = json.loads(run(medbench, "run", "medmnist", *flags(**QUICK, backend=backend, threads=1), "--json"))
    scores = json.loads(run(medbench, "score", result["run_dir"], "--json"))["scores"]
    assert scores[0]["value"] == next(row["value"] for row in result["scores"] if row["split"] == "test")
    assert "is not installed" in run(medbench, "run", "medmnist", *flags(**QUICK, backend=other), status=2)


@pytest.mark.slow
def test_from_a_wheel_the_core_works_on_numpy_2_and_then_pytorch_and_grids_do(wheel, installed):
    medbench = installed(wheel)
    assert "numpy 2." in (doctor := run(medbench, "doctor")) and "lacks" in doctor
    Path("mine.csv").write_text("id,label,score\na,0,0.1\nb,0,0.5\nc,1,0.5\nd,1,0.8\n")
    assert json.loads(run(medbench, "score", "mine.csv", "--json"))["scores"][0]["value"] == 0.875
    assert "not run" in run(medbench, "grid", "--dry-run")
    refusals = run(medbench, "run", "medmnist", status=2) + run(medbench, "grid", status=2)

    # A release that has a small build for the CPU.
    check_run_and_score(installed(f"{wheel}[pytorch,grid]", "torch==2.13.0"), "pytorch", "mindspore")
    Path("grid.yaml").write_text(f"axes: {json.dumps(QUICK | {'backend': ['pytorch', 'mindspore'], 'threads': 1})}")
    summary = run(medbench, "grid", "grid.yaml")
    assert " on pytorch" in summary and ": MindSpore is not installed" in summary
    # There is no checkout here, so the remedies may not rest on one.
    assert 'pip install "torch>=' in refusals and '"snakemake>=' in refusals and "checkout" not in refusals


@pytest.mark.slow
def test_from_a_git_url_mindspore_and_grids_work_without_pytorch(source, installed):
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *arguments)
    medbench = installed(f"medbench[mindspore,grid] @ git+file://localhost{source}")
    shutil.rmtree(source)
    check_run_and_score(medbench, "mindspore", "pytorch")
    Path("grid.yaml").write_text(f"axes: {json.dumps(QUICK | {'backend': 'mindspore', 'threads': 1})}")
    assert " on mindspore" in run(medbench, "grid", "grid.yaml")
