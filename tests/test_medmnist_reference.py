"""Against the official `medmnist` package, as a black box, and against real files."""

import json
import re
import shutil

import numpy as np
import pytest
from helpers import refused

from medbench import Run, stages
from medbench.benchmarks.medmnist import BENCHMARK, scoring
from medbench.cli import main
from medbench.core.scoring import score_splits
from medbench.data.cases import Dataset
from medbench.data.predictions import Predicted, Predictions
from medbench.data.public.medmnist import SETS, SOURCE
from medbench.tasks.readers import standard_file as medmnist_csv


def test_our_metadata_is_the_packages():
    from medmnist import INFO

    assert list(SETS) == list(INFO) and len(SETS) == 18
    for name, entry in SETS.items():
        info = INFO[name]
        assert entry.classes == tuple(info["label"].values())
        assert (entry.counts, entry.channels, entry.licence) == (info["n_samples"], info["n_channels"], info["license"])
        assert info["task"].replace("-", "").startswith(entry.task)
        suffixes = {int(key[4:] or 28): key[3:] for key in info if key.startswith("MD5")}
        assert entry.md5 == {size: info[f"MD5{suffix}"] for size, suffix in suffixes.items()}
        assert all(
            f"{SOURCE}/{entry.at(size).name}.npz?download=1" == info[f"url{end}"] for size, end in suffixes.items()
        )
        assert len(scoring.published(name)) == (8 if name.endswith("3d") else 7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["breastmnist", "bloodmnist", "retinamnist", "chestmnist"])
def test_the_official_evaluator_reads_our_csv_and_agrees(name, seed, tmp_path, monkeypatch):
    from medmnist import Evaluator

    entry, rng, count = SETS[name], np.random.default_rng(seed), 200
    classes = len(entry.classes)
    labels = rng.integers(2, size=(count, classes)) if entry.task == "multilabel" else rng.integers(classes, size=count)
    scores = rng.random((count, classes)).round(seed + 1)
    np.savez(tmp_path / f"{name}.npz", test_labels=labels.reshape(count, -1))
    ids = np.arange(count)
    predictions = Predictions(entry.task, entry.classes, {"test": Predicted(ids, ids, scores, labels)})
    table, _ = score_splits(BENCHMARK, predictions, None)
    dataset = Dataset(name, entry.task, entry.classes, {}, "", "official")
    ((file_name, text),) = scoring.standard_files(predictions, table, dataset, "ours").items()
    (tmp_path / file_name).write_bytes(text)

    monkeypatch.setattr(Evaluator.__init__, "__defaults__", (None, str(tmp_path)))
    theirs = Evaluator.parse_and_evaluate(str(tmp_path / file_name))
    ours = table[table["group"] == "all"].set_index("metric")["value"]
    assert (ours["auc"], ours["acc"]) == pytest.approx((theirs.AUC, theirs.ACC), abs=1e-12)
    # The evaluator saves a copy under the standard name, so a second file would mean that ours is not standard.
    assert [path.name for path in tmp_path.glob("*.csv")] == [file_name]


def test_a_real_run_is_accepted_by_the_evaluator_and_set_beside_the_paper(real_data, tmp_path, monkeypatch):
    from medmnist import Evaluator

    monkeypatch.setattr(Evaluator.__init__, "__defaults__", (None, str(real_data("medmnist/breastmnist.npz").parent)))
    run = Run(model="logistic")
    summary = stages.summarize(run)
    assert (run.dataset.name, run.mark) == ("breastmnist", "")
    assert "| ResNet-18 (28) | 0.901 | 0.863 |" in summary.markdown()
    theirs = Evaluator.parse_and_evaluate(shutil.copy(next(run.folder.glob("breastmnist_test_*.csv")), tmp_path))
    ours = summary.scores.query("split == 'test'").set_index("metric")["value"]
    assert (ours["auc"], ours["acc"]) == pytest.approx(tuple(theirs), abs=1e-12)
    reduced = stages.summarize(run.but(limit=40))
    assert reduced.published.empty and "REDUCED" in reduced.markdown() and "ResNet" not in reduced.markdown()


def test_released_predictions_score_what_their_names_say(real_data, capsys):
    paths = sorted(real_data("medmnist_predictions").glob("*.csv"))
    assert paths
    for path in paths:
        assert main(["score", str(path), "--json"]) == 0
        values = {row["metric"]: f"{row['value']:.3f}" for row in json.loads(capsys.readouterr().out)["scores"]}
        assert (values["auc"], values["acc"]) == re.search(r"AUC\](.{5})_\[ACC\](.{5})", path.name).groups()


def test_the_audit_finds_breastmnists_conflicting_duplicate(real_data):
    real_data("medmnist/breastmnist.npz")
    assert ("duplicates with conflicting labels", "train[115], test[76]") in stages.audit(Run()).rows


def test_other_sizes_and_volumes_open(real_data):
    path = real_data("medmnist/vesselmnist3d_64.npz")
    for params in ({"dataset": "vesselmnist3d", "size": 64}, {"dataset": "VesselMNIST3D_64"}, {"dataset": path}):
        dataset = Run(**params).dataset
        assert (dataset.name, dataset.shape, dataset.origin) == ("vesselmnist3d_64", (64, 64, 64, 1), "official")
    assert isinstance(dataset.splits["train"].images.array, np.memmap)


LINES = [f"{index},{1 - index / 200},{index / 200}" for index in range(156)]


@pytest.mark.parametrize(
    "text",
    [
        "\r\n".join(reversed(LINES)),
        "index,a,b\n" + "\n".join(LINES) + "\n\n",
        "\n".join(LINES).replace(",", ";").replace(".", ","),
    ],
)
def test_a_standard_file_is_joined_by_index_however_it_was_saved(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, encoding="utf-16")
    assert medmnist_csv._read_scores(tmp_path / "a.csv", 156, {1, 2})[:, 1].tolist() == [i / 200 for i in range(156)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([line.rpartition(",")[0] + "," for line in LINES], "line 1: 0, 1.0,  is not an index and scores"),
        (LINES[:-1], "no row for index 155"),
        ([*LINES, LINES[3]], "line 157: index 3 is repeated"),
        ([*LINES[:-1], "155,0.1,nan"], "line 156"),
        ([*LINES[:-1], "155,-3,3"], "not probabilities"),
        ([*LINES[:-1], "155,0.5"], "line 156: 1 scores"),
    ],
)
def test_a_faulty_standard_file_is_refused(lines, message, tmp_path, capsys):
    (tmp_path / "breastmnist_test@a.csv").write_text("\n".join(lines))
    assert message in refused(capsys, "score", "breastmnist_test@a.csv")
