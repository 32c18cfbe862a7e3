"""Benchmarks are plug-ins: anyone can add one, and none needs another."""

import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import MEDBENCH, ROOT, refused

from medbench import MedbenchError, Run, compare, plots, report, stages

EXAMPLE = Path(__file__).with_name("lesion_area.py")
FIVE = ("benchmd", "benchx", "medmnist", "medvision", "openmedia")


def command(*arguments, status=0, **environment):
    done = subprocess.run([*MEDBENCH, *arguments], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def no_plug_in_outlives_its_test(monkeypatch):
    monkeypatch.setattr("medbench.core.registry._given", {})


@pytest.fixture
def mine():
    shutil.copy(EXAMPLE, "mine.py")
    return "mine.py:BENCHMARK"


def test_a_sixth_benchmark_passes_the_four_stages_and_is_ranked_by_its_own_metric(mine):
    good = Run(mine)
    runs = [good.but(penalty=1e6), good]
    test = stages.data(good).splits["test"]
    assert len(test) == 120 and stages.audit(good).findings.empty and plots.samples(good.dataset).axes
    errors = stages.infer(good).table()["score: lesion"] - [mask().sum() for mask in test.truth]
    headline = stages.score(good).query("split == 'test'").iloc[0]
    assert (headline.metric, headline.value) == ("pixels_off", pytest.approx(np.abs(errors).mean()))
    assert headline.low < headline.value < headline.high < 6
    assert all("pixels_off" in stages.summarize(run).markdown() for run in runs)
    board = report(runs).leaderboards.query("metric == 'pixels_off'")
    assert board["setup"].str.contains("penalty 1,").tolist() == [True, False] and board["p"].iloc[1] < 0.01
    assert compare(None, {"flat": runs[0], "good": good})["value"].iloc[0] < -20


@pytest.mark.long
def test_it_runs_in_a_grid_and_its_report_opens_with_or_without_its_code(mine):
    Path("grid.yaml").write_text(json.dumps({"axes": {"benchmark": mine, "penalty": [1e6, 1], "threads": 1}}))
    assert "pixels_off (lower is better)" in command("grid", "grid.yaml", "--output", "out")
    board = pd.read_csv("out/leaderboards/lesion_area.csv").query("metric == 'pixels_off'")
    assert board["value"].is_monotonic_increasing and board["p"].iloc[1] < 0.01
    assert "2 cached" in command("grid", "grid.yaml", "--output", "out", "--dry-run")
    # A stored file never chooses code to import.
    Path("mine.py").write_text("open('imported', 'w')\n" + EXAMPLE.read_text())
    alone = command("report", "out", MEDBENCH_CACHE="empty")
    assert "pixels_off on test (lower is better)" in alone and alone.index("penalty 1,") < alone.index("penalty 1e+06")
    assert not Path("imported").exists() and "MEDBENCH_PLUGINS" in alone
    assert "MEDBENCH_PLUGINS" not in command("report", "out", MEDBENCH_PLUGINS=mine) and Path("imported").exists()


def test_an_installed_package_names_its_benchmark_in_an_entry_point(mine):
    info = Path("mine-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[medbench.benchmarks]\nlesion_area = mine:BENCHMARK\n")
    assert "pixels_off" in command("run", "lesion_area")  # `python -m` has the working directory on its path


def test_editing_its_file_moves_the_run_unless_only_words_change(mine):
    first = Run(mine).folder
    Path("mine.py").write_text("# A comment.\n" + EXAMPLE.read_text().replace("Discs on a", "Circles on a"))
    assert Run(mine).folder == first
    Path("mine.py").write_text(EXAMPLE.read_text().replace("100 * masks", "90 * masks"))
    assert Run(mine).folder != first
    Path("mine.py").write_text(EXAMPLE.read_text().replace("SIDE = 16", "SIDE = 18"))
    waiting = Run(mine)
    Path("mine.py").write_text(EXAMPLE.read_text().replace("SIDE = 16", "SIDE = 20"))
    assert waiting.folder != Run(mine).folder and waiting.dataset.shape[0] == 18


def test_code_that_lies_in_no_file_is_refused(mine):
    with pytest.raises(MedbenchError, match="defined in no file"):
        Run(replace(Run(mine).benchmark, load=eval("lambda params: None")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name="lesion_area"', 'name="medmnist"', "Another benchmark is called medmnist"),
        ('name="lesion_area"', 'name="../up"', "lower-case letters"),
        ('name = "area"', 'name = "binary"', "has a task called binary"),
        ("BENCHMARK = plugins.Benchmark(", "BENCHMARK = dict(", "is a dict, not a Benchmark"),
        ("BENCHMARK =", "OTHER =", "cannot be loaded (AttributeError"),
        ("SIDE = 16", "SIDE = 1 / 0", "cannot be loaded (ZeroDivisionError"),
    ],
)
def test_a_faulty_plug_in_is_named(capsys, old, new, message):
    Path("mine.py").write_text(EXAMPLE.read_text().replace(old, new))
    assert message in refused(capsys, "run", "mine.py:BENCHMARK")


def test_two_tasks_of_one_name_are_refused(mine):
    Path("other.py").write_text(EXAMPLE.read_text().replace('"lesion_area"', '"other"'))
    first, _ = Run(mine), Run("other.py:BENCHMARK")
    with pytest.raises(MedbenchError, match="each define a task called area"):
        stages.score(first)


def test_a_file_that_is_absent_or_names_nothing_is_refused(mine):
    for given in ("other.py:BENCHMARK", "mine.py"):
        with pytest.raises(MedbenchError, match=r"does not exist|mine\.py:name"):
            Run(given)


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(ROOT / "medbench", "copy/medbench", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "copy/medbench"


def in_copy(copy, code):
    environment = os.environ | {"PYTHONPATH": str(copy.parent)}
    start = f"import medbench; from medbench import *; assert medbench.__path__ == [{str(copy)!r}]\n"
    done = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("gone", FIVE)
def test_without_one_benchmark_the_others_run_and_are_reported(copy, gone):
    shutil.rmtree(copy / "benchmarks" / gone)
    short = {"dataset": "phantom", "limit": 8, "epochs": 1, "threads": 1}
    runs = {name: short | ({"pretrain_steps": 1} if name.startswith("bench") else {}) for name in FIVE if name != gone}
    code = f"for name, params in {runs}.items(): stages.summarize(Run(name, **params))\n"
    shown = in_copy(copy, code + "report('runs').save('out'); print(*sorted(set(report('runs').scores.benchmark)))")
    assert shown.split() == list(runs)


KEYS = """
import json
runs = [Run(name, dataset="phantom", limit=8) for name in %r]
print(json.dumps({run.benchmark.name: [run.folder.name, run.keys["scoring"], run.keys["summary"]] for run in runs}))
"""


def test_an_edit_outdates_only_the_stages_and_benchmarks_that_run_its_code(copy):
    before = json.loads(in_copy(copy, KEYS % (FIVE,)))

    def outdated(*paths, addition="\nEDITED = True\n"):
        """The first stage that each benchmark would repeat."""
        for path in paths:
            (copy / path).write_text((copy / path).read_text() + addition)
        now, stages = json.loads(in_copy(copy, KEYS % (FIVE,))), ("inference", "scoring", "summary")
        changed = {name: [a != b for a, b in zip(before[name], now[name], strict=True)] for name in FIVE}
        before.update(now)
        return {name: stages[each.index(True)] for name, each in changed.items() if any(each)}

    assert outdated(*copy.rglob("*.py"), addition='\n# A comment.\n"""A docstring."""\n') == {}
    assert outdated(*(copy / "metrics").glob("*.py"), "medvision/scorer/groups.py") == dict.fromkeys(FIVE, "scoring")
    assert outdated("models/resnet.py") == dict.fromkeys(FIVE, "inference")
    assert outdated(
        *(copy / "benchmarks/benchx").rglob("*.py"), "backends/mindspore/layers.py", "display/canvas.py"
    ) == (dict.fromkeys(FIVE, "summary") | {"benchx": "inference"})
    assert outdated("benchmarks/medmnist/method.py", "benchmarks/benchmd/scoring.py") == {
        "medmnist": "inference",
        "benchmd": "scoring",
    }


def test_shared_code_compares_no_task_with_a_name():
    """It asks `dataset.target` or the `Task`, so that a new task needs no edit there."""
    from medbench.targets import TARGETS

    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (ROOT / "medbench").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare) and "task" in ast.unparse(node).lower()
        for side in (node.left, *node.comparators)
        for each in getattr(side, "elts", [side])
        if isinstance(each, ast.Constant) and each.value in TARGETS
    ]
    assert found == []
