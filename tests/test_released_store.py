"""What a released medbench stored still opens. That release's own code, from git's history, writes it."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from medbench import Run, load, report, score, stages
from medbench.cli import main

RELEASE = "e242897"
SHORT = {"dataset": "phantom", "limit": 16, "epochs": 1, "threads": 1, "timing": False, "parity": False}
RUNS = {
    "openmedia": {"task": "detection"},
    "benchmd": {"modality": "ecg", "pretrain": "scratch", "transfer": "linear"},
    "benchx": {"task": "classification", "pretrain_steps": 2, "search": False},
    "medvision": {"task": "Detection"},
}
WRITE = """
import json, sys
from medbench import Run, stages
from medbench.cli import main
for benchmark, params in json.loads(sys.argv[1]).items():
    stages.summarize(Run(benchmark, **params))
sys.exit(main(["grid", "grid.yaml", "--output", "grid"]))
"""
COLUMNS = ["metric", "split", "group", "value", "low", "high", "n"]


@pytest.fixture
def store():
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall("release")
    Path("grid.yaml").write_text(json.dumps({"axes": SHORT | {"benchmark": "medmnist", "size": 12}}))
    runs = json.dumps({benchmark: SHORT | params for benchmark, params in RUNS.items()})
    environment = os.environ | {"PYTHONPATH": str(Path("release").absolute())}
    done = subprocess.run([sys.executable, "-c", WRITE, runs], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {path.parts[1]: path.parent for path in Path("runs").glob("*/*/*/*/manifest.json")}


def rows(scores):
    return sorted(map(repr, scores[COLUMNS].round(9).astype({"n": int}).to_numpy().tolist()))


def test_runs_checkpoints_and_a_grid_open_whole_and_are_left_as_they_were(store):
    assert set(store) == {"medmnist", *RUNS}
    before = {path: path.read_bytes() for folder in store.values() for path in folder.iterdir()}
    stored = {benchmark: pd.read_csv(folder / "scores.csv") for benchmark, folder in store.items()}
    everything = report("runs")
    assert everything.missing.empty and rows(everything.scores) == rows(pd.concat(stored.values()))
    assert rows(report("grid").scores) == rows(stored["medmnist"])
    assert main(["report", "grid"]) == 0

    for benchmark, folder in store.items():
        assert "seen_images" not in str(before[folder / "weights.safetensors"][:100_000])  # so the release wrote it
        split = "shifted" if benchmark == "benchmd" else "test"
        headline = stored[benchmark].query(f"split == '{split}'").iloc[0]
        assert score(None, folder, metrics=[headline.metric], split=split)["value"].iloc[0] == pytest.approx(
            headline.value
        )
        params = SHORT | RUNS.get(benchmark, {"size": 12})
        again = Run(benchmark, **params, checkpoint=folder)
        stages.infer(again)
        old, new = (np.load(each / "predictions.npz") for each in (folder, again.folder))
        assert new[f"{split}_ids"].tolist() == old[f"{split}_ids"].tolist()
        np.testing.assert_allclose(new[f"{split}_scores"], old[f"{split}_scores"], atol=1e-6)
        if benchmark != "medvision":  # whose stored predictions are measurements of its model's masks
            predictions = load(folder).predictions(again.dataset.splits[split])[0]
            np.testing.assert_allclose(predictions.splits["test"].scores, old[f"{split}_scores"], atol=1e-5)
        else:
            assert len(load(folder).predict(again.dataset.splits[split])) == len(again.dataset.splits[split])
        assert stages.score(again).query(f"split == '{split}'")["value"].iloc[0] == pytest.approx(
            headline.value, abs=1e-6
        )
    assert before == {path: path.read_bytes() for path in before}
