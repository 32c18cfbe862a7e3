import json
from pathlib import Path

import pandas as pd
import pytest
from report_runs import LABELS, guesses, planned, stored
from sklearn.metrics import roc_auc_score

from medbench import MedbenchError, files, report
from medbench.core import store
from medbench.reporting import reproduction
from medbench.runs import reference


@pytest.fixture(autouse=True)
def in_this_folder(monkeypatch):
    monkeypatch.setattr(reproduction, "REFERENCE", Path("reports/reference").absolute())


def published_text():
    paths = [path for path in Path("reports/reference").rglob("*.*") if path.suffix not in (".pdf", ".png")]
    return "".join(path.read_text() for path in paths)


def test_reports_are_merged_and_published_with_nothing_private(tmp_path):
    private = {"dataset": str(tmp_path / "cells.npz"), "base_url": "http://localhost:8000", "images": r"C:\scans\a"}
    private["checkpoint"] = "/my scans/best"
    note = "test: scan_0007.png is unreadable."
    first = stored(f"hf:{tmp_path}/net", 2, params=private, note=note)
    planned("one", [first], {"cell #0": {}, "lost": {}}, lost=("failed", f"{tmp_path}/scan_0001.png is damaged."))
    planned("two", [first, stored("other", 1), stored("fallback", 1, dataset="phantom", data="synthetic")])
    planned("default", [stored("ghost", 1, dataset="phantom-3d", data="synthetic"), stored("stray", 1)])
    assert reference.main(["one", "two", "--phantom", "default"]) == 0
    folder, text = Path("reports/reference"), published_text()
    assert set(pd.read_csv(folder / "scores.csv")["model"]) == {"hf:net", "other"}
    assert set(pd.read_csv(folder / "phantom/scores.csv")["model"]) == {"fallback", "ghost"}
    assert not any(secret in text for secret in (str(tmp_path), "scan_000", "localhost", "scans", ".ipynb"))
    assert "These are the reference results" in text
    assert "| lost | failed |" in text and (folder / "figures/medmnist-cells-binary.pdf").exists()
    assert 'href="phantom/index.html"' in (folder / "index.html").read_text()
    manifest = json.loads((folder / "manifests.jsonl").read_text().splitlines()[0])
    assert manifest["params"]["dataset"] == "cells.npz" and manifest["stages"]["inference"]["commit"]
    assert len(report("default").reproduction) == 1
    assert reference.main(["one"]) == 0 and not (folder / "phantom").exists()


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("notebooks/a.ipynb", "{}", "is not a table or a plot"),
        ("predictions.npz", "", "is not a table or a plot"),
        ("figures/overlay.pdf", "/Subtype /Image", "holds a picture"),
        ("index.html", '<img src="data:image/png;base64,AA">', "holds a picture"),
        ("scores.csv", "a,/home/me/data", "holds the path or address /home/me/data"),
        ("index.html", "<td>/home/me/data</td>", "holds the path or address /home/me/data"),
        ("summary.md", "see scan_0001.png", "names the cases scan_0001"),
    ],
)
def test_the_check_refuses_what_must_not_be_published(name, content, fault):
    Path("draft", name).parent.mkdir(parents=True)
    Path("draft", name).write_text(content)
    with pytest.raises(MedbenchError, match=fault):
        reference.check(Path("draft"), {"scan_0001"})


def test_a_refused_publication_changes_nothing(capsys):
    planned("grid", [stored("tuned on scan_0003", 1)])
    planned("ghosts", [stored("ghost", 1, data="synthetic")])
    refusals = {
        "names the cases scan_0003": ["grid"],
        "holds something other than reference results": ["grid", "--output", "grid"],
        "No run on real data": ["ghosts"],
        "No synthetic run": ["grid", "--phantom", "grid"],
        "holds no runs": ["nowhere"],
    }
    for message, arguments in refusals.items():
        assert reference.main(arguments) == 2 and message in capsys.readouterr().err
    assert not Path("reports").exists() and Path("grid/plan.json").exists()


def test_each_shared_cell_is_judged_against_the_reference():
    for model in ("same", "close", "far"):
        stored(model, 2, root="theirs", dataset=model)
    stored("ours alone", 2, dataset="same"), stored("same", 2, seed=1, dataset="same")
    stored("same", 2, dataset="same", framework="mindspore"), stored("same", 2, dataset="other data")
    for model, skill in {"same": 2, "close": 1.9, "far": 0}.items():
        stored(model, skill, dataset=model, threads=8)
    assert report("runs").reproduction.empty and "only a checkout has them" in report("runs").answers[2]
    assert reference.main(["theirs"]) == 0
    result = report("runs")
    table = result.reproduction.set_index(result.reproduction["setup"].str.partition(",")[0])
    assert table["reproduced"].to_dict() == {"same": "yes, identical", "close": "yes, within tolerance", "far": "NO"}
    theirs = report("theirs").scores.iloc[0]
    assert table["tolerance"].tolist() == pytest.approx([(theirs["high"] - theirs["low"]) / 2] * 3)
    assert table["difference"]["far"] == pytest.approx(roc_auc_score(LABELS, guesses(0)) - theirs["value"])
    result.save("out", plot=False)
    for name in ("summary.md", "index.html"):
        text = Path("out", name).read_text()
        assert "were NOT reproduced by 1 of 3 runs that they include: " in text
    assert result.answers[2].endswith('"far, far, fast, pytorch on cpu".')
    assert report("theirs").answers[2].endswith("by 3 of 3 runs that they include (3 on real data, 3 identical).")
    assert "they include none of these runs" in report(stored("new", 1)).answers[2]


@pytest.mark.parametrize(
    ("origin", "task", "compared"),
    [
        ("phantom", "binary", 1),
        ("official", "TL", 1),
        ("official", "binary", 0),
        ("user", "binary", 0),
        ("user", "TL", 0),
    ],
)
def test_data_that_another_processor_rounded_differently_is_still_compared(origin, task, compared):
    def drawn(model, checksum, root="runs", **params):
        dataset = {"key": checksum, "name": origin, "origin": origin, "licence": "MIT", "task": task}
        dataset |= {"checksum": checksum, "classes": ["no", "yes"], "shape": [8, 8, 1], "cases": {"test": len(LABELS)}}
        folder = stored(model, 2, root=root, params=params)
        files.write_json(folder / "manifest.json", store.read_manifest(folder) | {"dataset": dataset})

    for model in ("alike", "other questions"):
        drawn(model, "theirs", root="theirs", window=None)
    drawn("alike", "ours", window=None, threads=8), drawn("other questions", "ours", window="lung")
    assert reference.main(["theirs"]) == 0
    assert ["alike" in setup for setup in report("runs").reproduction["setup"]] == [True] * compared


def test_seeds_that_disagree_widen_the_tolerance_and_a_damaged_reference_is_named():
    stored("net", 0, root="theirs"), stored("net", 3, seed=1, root="theirs"), stored("net", 2)
    assert reference.main(["theirs"]) == 0
    spread = roc_auc_score(LABELS, guesses(3, 1)) - roc_auc_score(LABELS, guesses(0))
    judged = report("runs").reproduction
    assert judged[["tolerance", "reproduced"]].values.tolist() == [[pytest.approx(spread), "yes, within tolerance"]]
    Path("reports/reference/manifests.jsonl").write_text("<<<<<<< HEAD\n")
    assert "manifests.jsonl is damaged" in report("runs").markdown()
