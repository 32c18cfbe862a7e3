import re
import statistics
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import arrays, save_npz
from report_runs import IDS, LABELS, guesses, planned, stored
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score

from medbench import Run, compare, files, report, stages
from medbench.benchmarks import medmnist
from medbench.core import store
from medbench.display import tables
from medbench.reporting import paired

reports = import_module("medbench.reporting.report")


def headlines(result, metric="auc"):
    return result.leaderboards.query("metric == @metric").set_index("model")


def change_benchmark(monkeypatch, **changes):
    monkeypatch.setattr(medmnist, "BENCHMARK", replace(medmnist.BENCHMARK, **changes))


def test_a_board_has_means_intervals_and_tests_corrected_for_every_pair():
    skills, seeds = {"weak": 0.5, "strong": 2.5, "middling": 2}, range(3)
    for model, skill in skills.items():
        for seed in seeds:
            stored(model, skill, seed)
    result = report("runs")
    board, aucs = headlines(result), [roc_auc_score(LABELS, guesses(0.5, seed)) for seed in seeds]
    assert board["rank"].to_dict() == {"strong": 1, "middling": 2, "weak": 3}
    weak, own = board.loc["weak"], result.scores.query("model == 'weak' and metric == 'auc'")
    assert [weak["value"], weak["sd"]] == pytest.approx([statistics.mean(aucs), statistics.stdev(aucs)])
    assert [weak["seeds_low"], weak["seeds_high"]] == pytest.approx(stats.ttest_1samp(aucs, 0).confidence_interval())
    assert [weak["low"], weak["high"]] == pytest.approx([own["low"].mean(), own["high"].mean()])
    sides = {model: {seed: guesses(skills[model], seed) for seed in seeds} for model in board.index}
    expected = compare(LABELS, sides, metrics=["auc"])
    found = board[["leader_difference", "leader_low", "leader_high", "p"]][1:]
    np.testing.assert_allclose(found, expected[["value", "low", "high", "p"]])
    # Three pairs: the smaller p is tripled, and the larger doubled.
    least, most = sorted(expected["p"])
    assert sorted(board["p_holm"][1:]) == pytest.approx([3 * least, max(3 * least, 2 * most)])
    assert set(result.scores["task"]) == {"binary"}


def test_the_benchmark_chooses_the_scorer_and_a_lower_error_leads(monkeypatch):
    usual = medmnist.BENCHMARK.scorer

    def squared(predictions, split, metrics):
        cases = predictions.splits[split]
        return usual(replace(predictions, splits={split: replace(cases, scores=cases.scores**2)}), split, metrics)

    change_benchmark(monkeypatch, metrics=("brier", "auc"), scorer=squared)
    stored("good", 3), stored("good", 2, framework="mindspore"), stored("bad", 0)
    result, errors = report("runs"), [brier_score_loss(LABELS, guesses(skill) ** 2) for skill in (3, 2, 0)]
    assert headlines(result, "brier")["value"].tolist() == pytest.approx(errors)
    assert result.pairs[["metric", "difference"]].values.tolist() == [["brier", pytest.approx(errors[1] - errors[0])]]
    assert result.pairs["low"][0] < result.pairs["difference"][0] < result.pairs["high"][0]
    assert (
        result.rankings["model"].tolist() == ["good", "bad"] and "brier on test (lower is better)" in result.markdown()
    )


def test_marked_runs_have_boards_of_their_own_with_no_published_figures():
    stored("net", 1, dataset="breastmnist")
    stored("net", 2, dataset="breastmnist", reduced=True)
    stored("net", 3, dataset="breastmnist", data="synthetic")
    stored("net", 1, dataset="with a baseline")
    table = report("runs").leaderboards.query("metric == 'auc'")
    assert table.groupby("board")["kind"].agg(set).to_dict() == {
        "breastmnist, binary": {"ours", "published"},
        "breastmnist, binary (REDUCED)": {"ours"},
        "breastmnist, binary (SYNTHETIC)": {"ours"},
        "with a baseline, binary": {"ours", "baseline"},
    }
    assert table.query("model == 'ResNet-18 (28)'")["value"].tolist() == [0.901]
    assert table["baseline_difference"].dropna().tolist() == pytest.approx([roc_auc_score(LABELS, guesses(1)) - 0.5])


def test_encoders_are_ranked_over_the_settings_that_they_share():
    skills = {"linear, 10%": {"a": 3, "b": 2, "c": 1}, "linear, 5%": {"a": 1, "b": 2, "c": 1}, "full": {"a": 0, "b": 3}}
    for setting, encoders in skills.items():
        for encoder, skill in encoders.items():
            settings = {"encoder": encoder, "setting": setting}
            stored(f"{encoder}, {setting}", skill, dataset="breastmnist", settings=settings)
    result = report("runs")
    # Places 1, 2, 3 and then 2.5, 1, 2.5. The board that lacks c is shown, and not counted.
    places = result.rankings[["model", "mean_rank", "boards"]].values.tolist()
    assert places == [["b", 1.5, 2], ["a", 1.75, 2], ["c", 2.75, 2]]
    columns = [f"breastmnist, binary, {setting}: auc on test" for setting in ("full", "linear, 5%", "linear, 10%")]
    assert list(result.rankings.columns[5:]) == columns
    assert result.rankings[columns[0]].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("params", "settings", "shares"),
    [
        ({"fraction": 10}, {}, {"10%"}),
        ({"fraction": 1}, {}, {"1%"}),
        ({"fraction": 5}, {}, {"1%", "10%", "100%"}),
        ({"fraction": 100}, {"prompts": []}, {"1%", "10%", "100%"}),
        ({"fraction": 100, "checkpoint": "runs/other"}, {}, {"1%", "10%", "100%"}),
    ],
)
def test_a_head_stands_beside_the_figures_published_for_its_share_of_the_labels(params, settings, shares):
    stored("ours", 1, benchmark="benchx", dataset="nih", comparable=True, params=params, settings=settings)
    published = report("runs").leaderboards.query("kind == 'published'")
    assert {name for name in published["model"] if name.startswith("ConVIRT")} == {
        f"ConVIRT, {each}" for each in shares
    }


def scored(aucs, **changes):
    for model, auc in aucs.items():
        folder = stored(model, 1, **changes)
        scores, entry = tables.read_scores(folder / "scores.csv"), store.read_manifest(folder)["stages"]["scoring"]
        scores.loc[scores["metric"] == "auc", "value"] = auc
        files.write_text(folder / "scores.csv", tables.csv(scores))
        store.record(folder, "scoring", entry.pop("key"), [folder / name for name in entry.pop("files")], entry, {})


def test_scores_that_differ_only_by_rounding_share_a_place():
    scored({"a": 0.7, "b": 0.7 + 1e-9, "c": 0.7001})
    assert report("runs").rankings[["model", "mean_rank"]].values.tolist() == [["c", 1], ["a", 2.5], ["b", 2.5]]


def test_scores_that_all_show_as_zero_have_no_ranks():
    scored({"a": 4e-4, "b": 1e-9}, dataset="hopeless")
    scored({"a": 0.0, "b": 1e-3}, dataset="barely")
    result = report("runs")
    board = headlines(result).set_index("dataset")
    assert board.loc["barely", "rank"].tolist() == [1, 2]
    assert board.loc["hopeless", ["rank", "p", "first_share"]].isna().all(axis=None)
    assert result.rankings[["model", "mean_rank", "boards"]].values.tolist() == [["b", 1, 1], ["a", 2, 1]]
    assert result.markdown().count("Every score rounds to 0.000") == 1


def test_a_report_opens_with_what_ran_and_whether_the_frameworks_agree():
    runs = [stored("alike", 2), stored("alike", 2.01, framework="mindspore")]
    assert report("runs").answers[:2] == [
        "2 runs finished, on real data (MedMNIST); nothing failed or is missing.",
        "The frameworks agree in 1 of 1 pair, within the 95% intervals.",
    ]
    runs += [stored("apart", 3), stored("apart", 0, framework="mindspore")]
    runs += [stored("ghost", 1, benchmark="benchx", data="synthetic")]
    result = report(planned("grid", runs, lost=("failed", "No."), one=("not run", "No."), two=("not run", "No.")))
    assert result.answers[:2] == [
        "5 runs finished, 4 on real data (MedMNIST) and 1 on synthetic data (BenchX); 1 cell failed and 2 cells did "
        "not run.",
        'The frameworks differ in 1 of 2 pairs, beyond the 95% intervals: "cells, binary, apart".',
    ]
    assert [line.strip("*") for line in result.markdown().split("\n\n")[:3]] == result.answers
    assert result.pairs["agree"].tolist() == [True, False] and result.markdown().count("| NO |") == 1


def test_unlike_recipes_and_scores_of_zero_say_nothing_about_the_frameworks():
    stored("net", 3, settings={"checkpoint": "one"})
    stored("net", 0, settings={"checkpoint": "other"}, framework="mindspore", recipe="paper")
    stored("always wrong", -20), stored("always wrong", -20, framework="mindspore")
    result = report("runs")
    assert result.pairs["low"].count() == 2 and result.answers[1].startswith("The frameworks were not compared")


def test_boards_have_the_proper_names_of_their_benchmark_and_data():
    for benchmark, dataset in (("medmnist", "octmnist_64"), ("openmedia", "octmnist_64"), ("benchmd", "ptbxl")):
        stored("net", 1, benchmark=benchmark, dataset=dataset)
    mine = stored("net", 1, benchmark="openmedia", dataset="hc18")
    manifest = store.read_manifest(mine)
    files.write_json(mine / "manifest.json", manifest | {"dataset": manifest["dataset"] | {"origin": "user"}})
    titles = re.findall(r"^\*\*(.+), binary classification\*\*$", report("runs").markdown(), re.MULTILINE)
    assert sorted(titles) == [
        "BenchMD: PTB-XL",
        "MedMNIST: OCTMNIST (64)",
        "OpenMedIA: OCTMNIST (64)",
        "OpenMedIA: hc18",
    ]


def test_a_large_report_bounds_its_tests_says_so_and_is_the_same_from_the_cache(monkeypatch):
    sizes = [
        (stored(f"net {skill}", skill, dataset=dataset) / "predictions.npz").stat().st_size
        for dataset in ("one", "two")
        for skill in (1, 2, 3)
    ]
    monkeypatch.setattr(reports, "MOST_RUNS_IN_FULL", 5)
    monkeypatch.setattr(reports, "BUDGET_BYTES", 4 * (max(sizes) + 8000))
    bounded = report("runs")
    assert headlines(bounded)["p"].notna().tolist() == [False, True, False] * 2
    assert "2 of its 4 paired tests were left out" in bounded.markdown() and "(not tested)" in bounded.markdown()
    full = report("runs", in_full=True)
    assert headlines(full)["p"].count() == 4 and "left out" not in full.markdown()
    monkeypatch.setattr(paired, "comparison_table", None)
    assert report("runs").markdown() == bounded.markdown()
    assert report("runs", in_full=True).leaderboards.equals(full.leaderboards)


def test_runs_that_cannot_be_paired_keep_their_rows_and_say_why():
    stored("best", 4), stored("shuffled", 3, ids=IDS[::-1]), stored("sound", 1)
    (stored("cut", 2) / "predictions.npz").write_bytes(b"PK")
    (stored("edited", 2) / "scores.csv").write_text("metric,split,group,value,low,high,n\nauc,test,all,1,1,1,60\n")
    Path("cache").write_text("not a folder")
    result = report("runs")
    board = headlines(result)
    assert board["p_holm"].notna().to_dict() == {"best": False, "shuffled": False, "cut": False, "sound": True}
    assert board["p_holm"]["sound"] == pytest.approx(6 * board["p"]["sound"])
    assert "(other cases)" in result.markdown() and "(predictions missing or altered)" in result.markdown()
    assert result.failures == 1


def test_a_real_runs_audit_parity_and_timing_reach_the_report():
    content = arrays()
    content["test_images"][0] = content["train_images"][0]
    run = Run(dataset=save_npz(**content), model="logistic", allow_leaks=True)
    stages.infer(run)
    assert report(run.folder).missing["status"].tolist() == ["not run"]
    assert "| not audited |" in report([run]).markdown()
    stages.summarize(run)
    checked = {"rows": [["outputs", "", 0.25, 1e-4, False]], "verdict": "Parity FAILED in: outputs."}
    files.write_json(run.folder / "parity.json", {"parity": checked})
    timing = {"hardware": {"cpu": "A", "cores": 2, "system": "B"}, "accelerator": None, "threads": 1, "busy": True}
    timing |= {"precision": "float32", "input": [1, 8, 8], "rows": [{"batch_size": 8, "inputs_per_s": 1234.5}]}
    files.write_json(run.folder / "efficiency.json", timing)
    text = report([run]).markdown()
    assert "| duplicates shared between splits (1) |" in text
    assert "; 1 parity check failed.**" in text and "| Parity FAILED in: outputs. | 2.5e-01 |" in text
    assert "| 1,234.5 |" in text and "other processes were busy" in text


def test_scores_read_back_as_they_were_written():
    names = ["=1+1", "'=quoted", "NA", 'a,"b"\nc', "", "-"]
    table = pd.DataFrame({"metric": "auc", "split": "@site", "group": names, "value": 0.1 + 0.2})
    table = table.assign(low=np.nan, high=-1e-17, n=3)
    Path("scores.csv").write_text(tables.csv(table))
    assert tables.read_scores(Path("scores.csv")).equals(table)
    assert tables.csv(pd.DataFrame({"=head": [-1.5]})) == "'=head\n-1.5\n"
