"""A user's metric is scored, compared, stored and ranked as ours are."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import medvision_files
import numpy as np
import pandas as pd
import pytest
from helpers import overall, printed, refused
from sklearn import metrics as sklearn

from medbench import MedbenchError, Run, compare, report, score, stages, user_code
from medbench.plugins import Metric

SOURCE = """
import numpy as np
from sklearn.metrics import matthews_corrcoef
from medbench.plugins import Metric

def matthews(cases, weights):
    return [matthews_corrcoef(cases.truth, cases.pred > 0.5, sample_weight=row) for row in weights]

def squared(cases):
    return np.array([(pred[0] - truth.sum()) ** 2 for truth, pred in cases])

MCC = Metric("phi", bounds=(-1, 1), compute=matthews)
RMSE = Metric("rmse", False, (0, np.inf), lambda errors, weights: (weights @ errors / weights.sum(1)) ** 0.5, squared)
"""
RNG = np.random.default_rng(0)
TRUTH = RNG.integers(0, 2, 80)
GOOD, POOR = (np.clip(0.5 + signal * (TRUTH - 0.5) + RNG.normal(0, 0.2, 80), 0, 1) for signal in (0.5, 0.1))
FIGURES = ["group", "value", "low", "high", "n"]


def mean_of(function, **declared):
    def compute(values, weights):
        return weights @ values / weights.sum(axis=1)

    return Metric(
        "mine", compute=compute, prepare=lambda cases: np.array([function(*each) for each in cases]), **declared
    )


def dice(truth, pred):
    return 2 * ((truth > 0) & (pred > 0.5)).sum() / ((truth > 0).sum() + (pred > 0.5).sum())


@pytest.fixture(autouse=True)
def mine(monkeypatch):
    monkeypatch.setattr("medbench.core.registry._given", {})
    Path("mine.py").write_text(SOURCE)


def test_scikit_learns_auc_gets_the_intervals_subgroups_and_tests_of_ours():
    def compute(cases, weights):
        return [sklearn.roc_auc_score(cases.truth, cases.pred, sample_weight=row) for row in weights]

    options = {"metrics": [Metric("theirs", compute=compute), "auc"], "patients": np.arange(80) // 2, "resamples": 50}
    scores = score(TRUTH, POOR, groups={"site": ["a"] * 40 + ["b"] * 40}, **options)
    assert scores["metric"].tolist() == ["theirs", "auc"] * 3
    # Our interval counts the patients of the rarer class, and a plug-in's counts all.
    theirs, ours = (scores[scores["metric"] == name][FIGURES].reset_index(drop=True) for name in ("theirs", "auc"))
    pd.testing.assert_frame_equal(theirs, ours, atol=0.05)
    np.testing.assert_allclose(theirs["value"], ours["value"])
    theirs, ours = compare(TRUTH, {"poor": POOR, "good": GOOD}, **options).itertuples()
    assert theirs.value == pytest.approx(ours.value) and theirs.low == pytest.approx(ours.low, abs=0.005)
    assert theirs.p < 0.01 and ours.p_delong < 0.01


def test_the_command_finds_it_in_a_file_or_by_its_entry_point_even_for_predicted_labels(capsys, monkeypatch):
    pd.DataFrame({"id": range(80), "label": TRUTH, "prediction": (GOOD > 0.5).astype(int)}).to_csv("p.csv", index=False)
    info = Path("mine-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[medbench.metrics]\nphi = mine:MCC\nacc = mine:MCC\n")
    monkeypatch.syspath_prepend(Path.cwd())
    user_code.installed.cache_clear()
    expected = {"phi": sklearn.matthews_corrcoef(TRUTH, GOOD > 0.5), "acc": sklearn.accuracy_score(TRUTH, GOOD > 0.5)}
    try:
        for names, count in (("mine.py:MCC", 1), ("phi,acc", 2)):
            shown = printed(capsys, "score", "p.csv", "--metrics", names, "--resamples", "0")
            values = {row["metric"]: row["value"] for row in shown["scores"]}
            assert values == pytest.approx(dict(list(expected.items())[:count]))
    finally:
        user_code.installed.cache_clear()


MASKS = [RNG.random((4, 8, 8)) > 0.5 for _ in range(2)]
BOXES = pd.DataFrame({"id": [*"aab"], "x": [1, 20, 3], "y": [1, 20, 3], "width": 9, "height": 9, "score": 0.9})
SHAPES = pd.DataFrame({"id": [*"ab"], "cx": [20, 30], "cy": [20, 30], "a": 9, "b": 5, "angle": 0.5})
SCORES = RNG.dirichlet([1, 1, 1], 30)


@pytest.mark.parametrize(
    ("task", "truth", "pred", "function", "expected"),
    [
        ("multiclass", np.arange(30) % 3, SCORES, lambda truth, pred: pred.argmax() == truth, "acc"),
        ("multilabel", SCORES[::-1] > 0.3, SCORES, lambda truth, pred: ((pred > 0.5) == truth).all(), "subset_acc"),
        ("segmentation", *MASKS, dice, "dice"),
        ("localization", MASKS[0], RNG.random((4, 8, 8)), dice, "dice"),
        ("detection", BOXES.drop(columns="score"), BOXES[:2], lambda truth, pred: len(pred) / len(truth), 0.5),
        ("ellipse", SHAPES, SHAPES.assign(a=8.5), lambda truth, pred: truth["a"][0] - pred["a"][0], "major_axis_error"),
        (
            "retrieval",
            None,
            RNG.random((5, 5)) + np.eye(5) / 3,
            lambda truth, pred: truth[pred.argmax()],
            "exact_hit@1",
        ),
        ("report", ["no change", "clear lungs"], ["no change", "edema"], lambda truth, pred: pred in truth, "rouge_l"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_task_gives_its_cases_as_documented(task, truth, pred, function, expected):
    if isinstance(expected, str):
        expected = overall(score(truth, pred, task, [expected], resamples=0))[expected]
    assert 0 < expected < 1
    assert overall(score(truth, pred, task, [mean_of(function)], resamples=0)) == {"mine": pytest.approx(expected)}


def test_measurements_are_given_as_text():
    path = medvision_files.save("TL", ["20, 10", "<no answer>"])
    right = mean_of(lambda truth, pred: json.loads(truth) == json.loads(f"[{pred}]"))
    assert overall(score(None, path, metrics=[right])) == {"mine": 0.5}


def test_a_stored_run_is_scored_by_it():
    run = Run("medmnist", dataset="phantom", task="binary", model="logistic", size=12, limit=40)
    table = stages.infer(run).table("test")
    expected = sklearn.matthews_corrcoef(stages.data(run).splits["test"].labels, table.iloc[:, -1] > 0.5)
    assert overall(score(None, run, metrics=["mine.py:MCC"], resamples=0)) == {"phi": pytest.approx(expected)}


def test_a_run_of_masks_is_compared_with_a_folder_by_it():
    run = Run("openmedia", dataset="phantom", task="segmentation2d", limit=8, epochs=1, threads=1)
    stages.score(run)
    shutil.unpack_archive(run.folder / "test_masks.zip", "masks")
    share = mean_of(lambda truth, pred: (truth == pred).mean())
    assert 0 < overall(score(None, run, metrics=[share]))["mine"] < 1
    table = compare(None, {"run": run, "folder": "masks"}, metrics=[share])
    assert table[["metric", "value"]].values.tolist() == [["mine", 0]]


@pytest.mark.parametrize(
    ("metrics", "message"), [(["pixel_off"], "Did you mean 'pixels_off'"), ("auc", "must be a list")]
)
def test_a_benchmark_that_misnames_its_metrics_is_refused(metrics, message):
    shutil.copy(Path(__file__).with_name("lesion_area.py"), "area.py")
    with pytest.raises(MedbenchError, match=message):
        stages.score(Run(replace(Run("area.py:BENCHMARK").benchmark, metrics=metrics)))


def test_a_benchmark_is_ranked_by_it_and_an_edit_only_rescores():
    shutil.copy(Path(__file__).with_name("lesion_area.py"), "area.py")
    good = Run(replace(Run("area.py:BENCHMARK").benchmark, metrics=("mine.py:RMSE", "within_10")))
    runs = [good.but(penalty=1e6), good]
    areas = [mask().sum() for mask in stages.data(good).splits["test"].truth]
    expected = sklearn.root_mean_squared_error(areas, stages.infer(good).table()["score: lesion"])
    for run in runs:
        assert stages.score(run)["metric"].tolist() == ["rmse", "within_10"] * 2
    board = report(runs).leaderboards.query("metric == 'rmse'")
    assert board["value"].iloc[0] == pytest.approx(expected) and board["p"].iloc[1] < 0.01
    assert overall(score(None, good, metrics=["rmse"], resamples=0)) == {"rmse": pytest.approx(expected)}

    Path("mine.py").write_text(SOURCE.replace("** 0.5", "** 1"))
    again = good.but()
    assert again.folder == good.folder
    assert stages.score(again).query("split == 'test'")["value"].iloc[0] == pytest.approx(expected**2)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"compute": lambda cases, weights: 1 / 0}, r"mine failed \(ZeroDivisionError"),
        ({"compute": len, "prepare": lambda cases: cases.absent}, r"mine failed \(AttributeError"),
        ({"compute": lambda cases, weights: 0.5}, r"shaped \(\), for weights shaped \(1, 80\)"),
        ({"compute": lambda cases, weights: [0.5]}, r"shaped \(1,\), for weights shaped \(1000, 80\)"),
        ({"compute": lambda cases, weights: [None] * len(weights)}, "returned object"),
        ({"compute": lambda cases, weights: weights.sum(axis=1)}, "gave 80, but must be .* 0 to 1"),
        ({"compute": lambda cases, weights: [np.inf] * len(weights), "bounds": (0, np.inf)}, "must be finite"),
        ({}, "has no compute function"),
        ({"compute": len, "name": "f1"}, "Another metric is called f1"),
        ({"compute": len, "name": "=1+1"}, "cannot be called"),
    ],
)
def test_a_faulty_metric_is_named(declared, message):
    with pytest.raises(MedbenchError, match=message):
        score(TRUTH, GOOD, metrics=[Metric(**{"name": "mine"} | declared)])


def test_a_reference_to_something_else_is_refused(capsys):
    pd.DataFrame({"id": range(80), "label": TRUTH, "score": GOOD}).to_csv("p.csv", index=False)
    assert "not a Metric or a function" in refused(capsys, "score", "p.csv", "--metrics", "mine.py:np")
    assert "does not exist" in refused(capsys, "score", "p.csv", "--metrics", "absent.py:MCC")
