"""Small files that are easy to misread. Each folder's case.json says why, and gives the right figure."""

import json
from pathlib import Path

import pytest

from medbench import Run, stages
from medbench.cli import main

CASES = sorted(Path(__file__).with_name("inputs").glob("*/case.json"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_an_input_is_read_rightly_or_refused(path, monkeypatch, capsys):
    case = json.loads(path.read_text())
    monkeypatch.chdir(path.parent)
    if case["command"][0] == "data":
        dataset, *rest = case["command"][2:]
        data = stages.data(Run("openmedia", dataset=dataset, task=rest[-1]) if rest else Run(dataset=dataset))
        found = {"classes": len(data.classes), "cases": sum(map(len, data.splits.values()))}
    elif main([*case["command"], "--json", "--resamples", "0"]) == 2:
        assert "refuse" in case["expect"], capsys.readouterr().err
        return
    else:
        rows = json.loads(capsys.readouterr().out)["scores"]
        found = {row["metric"]: row["value"] for row in rows if row["group"] == "all"}
    assert case["expect"] != "refuse"
    assert found[case["metric"]] == pytest.approx(case["right"], abs=1e-4)
