"""Users' files beside ours are never replaced or removed, changed files are noticed, and odd records crash nothing."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, refused
from medvision_files import MODEL, parse, parsed, save
from report_runs import planned, stored

from medbench import MedbenchError, files, report
from medbench.benchmarks.medvision import hub
from medbench.cli import main
from medbench.data.example_cache import cached_examples
from medbench.data.examples import Examples, Form
from medbench.data.listing import Case
from medbench.grid.file import read_cells
from medbench.grid.folder import check_folder
from medbench.grid.plan import cell_name
from medbench.grid.runner import prepare
from medbench.medvision import analyze
from medbench.runs import reference

REFERENCE = ROOT / "reports/reference"
SHAPES = [[], "mine", None, -1, {"a": [1]}]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rewrite_in_place(path, old, new):
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size


@pytest.fixture
def cell():
    Path("grid.yaml").write_text("axes: {dataset: phantom}")
    return cell_name(read_cells(Path("grid.yaml"))[0].params)


@pytest.fixture
def released(cell):
    """A grid's folder as the first release left it: with names but no digests in its ledger."""
    folder = Path("out")
    shutil.copytree(REFERENCE, folder, ignore=shutil.ignore_patterns("phantom", "*.jsonl", "[bo]*-*"))
    names = [path.relative_to(folder).as_posix() for path in folder.glob("*/*")]
    files.write_text(folder / ".written", "\n".join(names))
    files.write_json(folder / "plan.json", {"store": "runs", "summary_notebook": "x", "cells": {cell: {}, "gone": {}}})
    notebook = {"metadata": {"papermill": {"output_path": "/tmp/medbench-a1_b/executed.ipynb"}}}
    for name in (cell, "gone"):
        files.write_json(folder / f"cells/{name}.json", {"status": "done", "cause": "", "stamp": ""})
        files.write_json(folder / f"timings/{name}.json", {"cause": ""})
        files.write_json(folder / f"notebooks/{name}.ipynb", notebook)
    files.write_json(folder / "summary.ipynb", notebook)
    files.write_text(folder / ".finished", "")
    files.write_text(folder / ".snakemake/incomplete" / base64.urlsafe_b64encode(b"cells/gone.json").decode(), "")
    return folder


@pytest.mark.parametrize(
    "name",
    [
        *("index.html", "scores.csv", "summary.md", "summary.ipynb", "plan.json", ".lock", ".finished", ".written"),
        *("cells/{}.json", "notebooks/{}.ipynb", "timings/{}.json", "leaderboards/medmnist.tex", "grid.log"),
        "figures/medmnist-breastmnist-binary.png",
    ],
)
def test_a_grid_refuses_a_file_of_the_users_in_a_new_folder_and_in_one_of_ours(name, cell, released, capsys):
    for folder in (Path("new"), released):
        files.write_text(folder / name.format(cell), '{"mine": 1}')
        before = contents(".")
        assert name.format(cell) in refused(capsys, "grid", "grid.yaml", "--output", folder)
        assert contents(".") == before


@pytest.mark.parametrize("name", [".snakemake/metadata/x", "figures", "cells", "scores.csv/x"])
def test_a_grid_refuses_another_workflows_folder_and_what_stands_where_it_needs_one(name, cell, capsys):
    files.write_text(Path("new", name), "mine")
    assert name.split("/")[0] in refused(capsys, "grid", "grid.yaml", "--output", "new", "--dry-run")


def test_an_earlier_releases_folder_is_cleared_of_our_files_alone(released):
    names = ("timings/a100.json", "notebooks/gone.ipynb", "figures/mine.png", ".paper.part", ".snakemake/metadata/bWU=")
    for name in names:
        files.write_text(released / name, '{"cause": ""}')
    check_folder(released, read_cells(Path("grid.yaml")))
    prepare(released, {"cells": {}})
    report([]).save(released)
    ours = (".written", "plan.json", "index.html", "scores.csv", "summary.md")
    assert set(contents(released)) == {released / name for name in (*names, *ours)}


def test_saving_spares_an_edited_file_and_gets_over_an_interruption(monkeypatch):
    stored("net", 1)
    report([]).save("out")
    write = files.write_bytes
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            files, "write_bytes", lambda path, data: 1 / 0 if path.name == "scores.csv" else write(path, data)
        )
        report("runs").save("out", plot=False)
    report("runs").save("out", plot=False)
    with Path("out/leaderboards/medmnist.tex").open("a") as table:
        table.write("% mine")
    before = contents("out")
    with pytest.raises(MedbenchError, match=r"leaderboards/medmnist\.tex"):
        report("runs").save("out", plot=False)
    assert contents("out") == before
    report([]).save("out")
    assert [path.name for path in Path("out/leaderboards").iterdir()] == ["medmnist.tex"]


def test_the_committed_reference_can_be_replaced_but_not_a_users_file_in_it(capsys):
    stored("net", 1)
    folder = shutil.copytree(REFERENCE, Path("reports/reference"))
    (folder / ".gitattributes").write_text("mine")
    for name in ("figures/kept.png", "leaderboards/mine.csv"):
        shutil.copy(folder / "figures/frameworks.png", folder / name)
        assert reference.main(["runs"]) == 2 and name in capsys.readouterr().err
        (folder / name).unlink()
    assert reference.main(["runs"]) == 0 and not (folder / "phantom").exists()
    assert [path.name for path in folder.glob(".*")] == [".gitattributes"]


def variants(value):
    """The value, and each of its parts in turn, in every other shape or left out."""
    yield from SHAPES
    for key in value if isinstance(value, dict) else ():
        yield {name: part for name, part in value.items() if name != key}
        yield from (value | {key: variant} for variant in variants(value[key]))


@pytest.mark.parametrize("name", ["manifest.json", "plan.json", "cells/cell #0.json"])
def test_no_shape_of_a_record_gives_a_traceback(name, cell):
    run = stored("net", 1)
    planned("out", [run])
    path = (run if name == "manifest.json" else Path("out")) / name
    commands = [["report", "runs"], ["score", run, "--resamples", 0], ["compare", run, run, "--resamples", 0]]
    if name != "manifest.json":
        commands = [["report", "out"], ["grid", "grid.yaml", "--output", "out", "--dry-run"]]
    damaged = list(variants(json.loads(path.read_text())))
    for at in np.random.default_rng(0).permutation(len(damaged))[:12]:
        path.write_text(json.dumps(damaged[at]))
        assert all(main(list(map(str, command))) in (0, 2) for command in commands)


def test_another_programs_plan_and_manifest_are_passed_over():
    stored("net", 1)
    files.write_json(Path("runs/plan.json"), {"cells": 96})
    files.write_json(Path("runs/site/manifest.json"), {"format": "zip", "stages": ["build"]})
    found = report("runs")
    assert len(found.runs) == 1 and found.missing.empty


def test_prepared_examples_follow_a_file_of_the_same_size_and_date():
    def read(form):
        return Examples(np.frombuffer(path.read_bytes(), np.uint8).reshape(2, 1, 1), np.ones((2, 1), bool))

    (path := Path("record")).write_bytes(b"\1\2")
    items = [Case("a", path, read=read), Case.of("b", (), read=lambda form: read(form)._replace(digest=2**64 - 1))]
    first = cached_examples(items, Form((1,), 1), 1, "records")
    rewrite_in_place(path, b"\2", b"\3")
    second = cached_examples(items, Form((1,), 1), 1, "records")
    assert second.inputs[:2].ravel().tolist() == [1, 3]
    assert first.case_digests[0] == first.case_digests[1] != second.case_digests[0]
    assert second.case_digests[2:].tolist() == [2**64 - 1] * 2


@pytest.mark.parametrize("name", ["adapter/model.bin", "adapter/templates/chat.jinja", "base/model.safetensors"])
def test_a_model_folders_revision_follows_all_that_is_loaded(name):
    files.write_json(Path("adapter/adapter_config.json"), {"base_model_name_or_path": "base"})
    for each in ("base/config.json", name):
        files.write_text(Path(each), "old")
    before = hub.revision("adapter")
    rewrite_in_place(Path(name), b"old", b"new")
    assert hub.revision("adapter") != before


def test_the_scorer_notices_a_record_of_the_same_size_and_date_and_spares_the_users_files():
    path = save("AD", ["11.25"])
    parse("AD")
    rewrite_in_place(path, b"11.25", b"12.75")
    parse("AD", skip_existing=True)
    assert parsed(path)[0]["filtered_resps"] == ["12.75"]
    mine = [MODEL / "parsed/notes.txt", MODEL / "parsed/plots/a.png", Path("tables/failures.csv")]
    for each in mine:
        files.write_text(each, "mine")
    files.write_text(outdated := MODEL / "parsed/20200101_000000_results.json", "{}")
    parse("AD", rm_old=True)
    with pytest.raises(MedbenchError, match=r"failures\.csv"):
        analyze.main(task_type="AD", model_dir=MODEL, output_dir="tables", resamples=0)
    assert not outdated.exists() and all(each.read_text() == "mine" for each in mine)
    for _ in range(2):
        analyze.main(task_type="AD", model_dir=MODEL, output_dir="others", resamples=0)


def test_the_scorer_ends_quietly_when_its_reader_has_gone():
    save("AD", ["11"])
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "medbench.medvision.parse_outputs", "--task_type", "AD", "--model_dir", MODEL]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert done.returncode == 141 and "Error" not in done.stderr
