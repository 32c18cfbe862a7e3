"""Thresholds, folds, sweeps, subgroups and rank stability, through runs and reports."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, arrays, overall, save_masked, save_npz
from sklearn import metrics as sk
from torch.nn.functional import cross_entropy

from medbench import MedbenchError, Run, compare, plots, report, score, stages, submit
from medbench.plugins import Checkpoint, Method, Predicted

SHORT = {"dataset": "phantom", "limit": 12, "epochs": 1}


def noise(counts=(60, 60, 60), seed=0):
    rng, content = np.random.default_rng(seed), arrays((6, 6), counts=counts)
    return {
        name: rng.integers(256, size=each.shape, dtype=np.uint8) if "images" in name else each
        for name, each in content.items()
    }


class Guess(Method):
    """A random direction for each learning rate."""

    def fit(self, train, val, context):
        return Checkpoint({"w": np.random.default_rng(round(1e6 * (context.params.lr or 0))).normal(size=36)})

    def predict(self, checkpoint, split, context):
        risk = 1 / (1 + np.exp((split.images[:].reshape(len(split), -1) / 255 - 0.5) @ checkpoint.weights["w"]))
        return Predicted.of(split, np.column_stack([1 - risk, risk]))


class Recall(Method):
    """Copies the label of the nearest training image, and so profits from any leak."""

    def fit(self, train, val, context):
        return Checkpoint(model=(train.images[:].reshape(len(train), -1) / 255, train.labels))

    def predict(self, checkpoint, split, context):
        seen, labels = checkpoint.model
        nearest = sk.pairwise_distances_argmin(split.images[:].reshape(len(split), -1) / 255, seen)
        return Predicted.of(split, np.eye(2)[labels[nearest]])


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("seed", range(3))
def test_the_new_metrics_are_scikit_learns(task, seed):
    rng = np.random.default_rng(seed)
    truth = (
        rng.integers(2, size=(80, 3)) if task == "multilabel" else rng.integers(2 if task == "binary" else 4, size=80)
    )
    pred = rng.random(80) if task == "binary" else rng.random((80, 3 if task == "multilabel" else 4))
    said = pred.argmax(axis=1) if task == "multiclass" else (pred > 0.5).astype(int)
    sides = (
        [(truth == at, said == at) for at in range(4)]
        if task == "multiclass"
        else list(zip(*np.atleast_2d(truth.T, said.T), strict=True))
    )
    expected = {
        "ppv": np.mean([sk.precision_score(*side) for side in sides]),
        "npv": np.mean([sk.precision_score(*side, pos_label=0) for side in sides]),
        "mcc": np.mean([sk.matthews_corrcoef(*side) for side in ([(truth, said)] if task == "multiclass" else sides)]),
    }
    assert overall(score(truth, pred, task, list(expected))) == pytest.approx(expected)


def test_a_constant_answer_has_no_ppv_and_an_mcc_of_zero():
    found = overall(score([0, 1, 0, 1], [0.1] * 4, "binary", ["ppv", "npv", "mcc"]))
    assert np.isnan(found["ppv"]) and (found["npv"], found["mcc"]) == (0.5, 0)


@pytest.mark.parametrize("rule", ["youden", "sensitivity >= 0.9", "specificity>=.8", 0.3])
@pytest.mark.parametrize("task", ["binary", "multilabel"])
def test_a_threshold_is_fitted_on_val_as_scikit_learn_would(task, rule):
    base, rng = Run(dataset="phantom", size=8, task=task, threshold=rule), np.random.default_rng(1)
    truth = {name: base.dataset.splits[name].labels for name in ("val", "test")}
    given = {name: (0.3 * labels + 0.7 * rng.random(labels.shape)).round(2) for name, labels in truth.items()}
    run, expected, found = submit(base, given, name="tied scores"), [], []
    for val, val_scores, test, test_scores in zip(
        *(np.atleast_2d(each[name].T) for name in truth for each in (truth, given)), strict=True
    ):
        alarms, hits, levels = sk.roc_curve(val, val_scores, drop_intermediate=False)
        gains = {"y": hits - alarms, "se": hits >= 0.9, "sp": hits * (1 - alarms >= 0.8 - 1e-12)}
        level = (
            0.3 if rule == 0.3 else levels[np.argmax(next(each for key, each in gains.items() if rule.startswith(key)))]
        )
        said = test_scores > level if rule == 0.3 else test_scores >= level
        expected.append(level), found.append((sk.recall_score(test, said), sk.precision_score(test, said)))
    assert list(stages.infer(run).thresholds.values()) == expected
    for table in (stages.score(run).query("split == 'test'"), score(None, run)):
        assert [overall(table)[name] for name in ("sensitivity", "ppv")] == pytest.approx(np.mean(found, axis=0))


def test_runs_that_differ_in_threshold_share_one_training(monkeypatch):
    run = Run(**QUICK, threshold="youden")
    stages.score(run)
    monkeypatch.setattr("medbench.core.stages.run_inference", None)
    plain = run.but(threshold=None)
    assert not stages.infer(plain).thresholds and "mcc" not in set(stages.score(plain)["metric"])
    test = stages.infer(plain).split("test")[1]
    assert overall(stages.score(plain).query("split == 'test'"))["acc"] == sk.accuracy_score(
        test.labels, test.scores[:, 1] > 0.5
    )
    assert len(report([run, plain]).table()) == 2 and "fitted on val by youden" in repr(stages.summarize(run))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"threshold": "best"}, '"youden"'),
        ({"threshold": "sensitivity>=90"}, "from 0 to 1"),
        ({"threshold": 0.5, "task": "multiclass"}, "two classes or several labels"),
        ({"fold": 1}, "must be below folds"),
        ({"folds": 3, "fold": 3}, "counts from 0"),
        ({"folds": 50, "dataset": "mine.npz", "size": 28}, "too few for 50 folds"),
    ],
)
def test_what_cannot_be_done_is_refused_before_training(params, message):
    save_npz()
    with pytest.raises(MedbenchError, match=message):
        _ = Run(**QUICK | params).plan


def test_test_labels_bear_on_neither_the_threshold_nor_the_chosen_run():
    outcomes = []
    for flip in (0, 1):
        content = noise()
        path = save_npz(f"noise{flip}.npz", **content | {"test_labels": content["test_labels"] ^ flip})
        runs = [Run(dataset=path, model=Guess(), lr=0.001 * at, threshold="youden") for at in range(1, 6)]
        [row] = report(runs).leaderboards.query("metric == 'auc'").to_dict("records")
        outcomes.append((row["lr"], [stages.infer(run).thresholds for run in runs], row["value"]))
    assert outcomes[0][:2] == outcomes[1][:2] and outcomes[0][2] == pytest.approx(1 - outcomes[1][2])


def test_a_sweep_on_noise_reports_the_best_on_val_and_so_chance():
    runs = [Run(dataset=save_npz(**noise()), model=Guess(), lr=0.001 * at) for at in range(1, 21)]
    result = report(runs)
    aucs = result.scores.query("metric == 'auc'").pivot(index="lr", columns="split", values="value")
    [row] = result.leaderboards.query("metric == 'auc'").to_dict("records")
    assert row["lr"] == aucs["val"].idxmax() != aucs["test"].idxmax() and row["value"] == aucs["test"][row["lr"]]
    assert row["low"] < 0.5 < row["high"] and result.table()[["lr", "split"]].to_numpy().tolist() == [
        [row["lr"], "test"]
    ]
    assert len(result.sweeps) == 20 and set(result.sweeps["split"]) == {"val"} and result.sweeps["chosen"].sum() == 1
    result.save("page")
    for text in (result.markdown(), Path("page/index.html").read_text()):
        assert f"{aucs['test'].max():.3f}" not in text.partition("Sweeps")[0] and "on test" in text


def test_names_and_losses_are_methods_and_bound_numbers_are_swept():
    def scaled(logits, targets, by):
        return by * cross_entropy(logits, targets)

    run = Run(**QUICK)
    runs = [run, run.but(lr=0.1, name="hot"), *(run.but(loss=partial(scaled, by=by)) for by in (1, 2))]
    result = report(runs)
    assert len(result.table()) == 3 and result.sweeps["loss"].tolist() == ["scaled(by=1)", "scaled(by=2)"]


def patients_of_noise():
    """Each patient has three nearly equal images, and a label that is the toss of a biased coin."""
    rng = np.random.default_rng(0)
    images = (rng.integers(200, size=(150, 1, 6, 6)) + rng.integers(9, size=(150, 3, 6, 6))).astype(np.uint8)
    labels, content = rng.random(150) < 0.3, {}
    for name, rows in zip(("train", "val", "test"), np.split(np.arange(150), [100, 120]), strict=True):
        content |= {
            f"{name}_images": images[rows].reshape(-1, 6, 6),
            f"{name}_labels": labels[rows].repeat(3).astype(int),
        }
        content |= {f"{name}_patients": rows.repeat(3), f"{name}_site": np.where(rows.repeat(3) % 2, "north", "south")}
    return save_npz(**content)


def test_folds_are_by_patient_stratified_and_cover_every_case_once():
    runs = Run(dataset=patients_of_noise(), model=Recall()).over_folds(5)
    tests = [run.dataset.splits["test"] for run in runs]
    assert len({case for split in tests for case in split.ids}) == 450 == sum(map(len, tests))
    assert np.ptp([split.labels.sum() for split in tests]) <= 3 and np.ptp([len(split) for split in tests]) <= 3
    for run in runs:
        assert sum(len(set(split.patients)) for split in run.dataset.splits.values()) == 150
        assert set(run.dataset.splits["val"].labels) == {0, 1}
    assert np.array_equal(runs[2].but(seed=7).dataset.splits["test"].ids, tests[2].ids)
    original, (split, row) = np.load("mine.npz"), tests[4].ids[-1].split("/")
    assert np.array_equal(tests[4].images[len(tests[4]) - 1][..., 0], original[f"{split}_images"][int(row)])


def test_folds_are_pooled_into_one_row_and_paired():
    base = Run(dataset=patients_of_noise())
    recall, guess = (base.but(model=model(), name=model.__name__).over_folds(5) for model in (Recall, Guess))
    board = report([*recall, *guess]).leaderboards.query("metric == 'auc'").set_index("model")
    cases = pd.concat(stages.cases(run).query("split == 'test'") for run in recall)
    assert board.loc["Recall", "value"] == pytest.approx(sk.roc_auc_score(cases["truth"], cases["score: 1"]))
    assert len(board) == 2 and (board["low"] < 0.5).all() and (board["high"] > 0.5).all()
    paired = compare(None, {"a": recall, "b": guess}, metrics=["auc"]).iloc[0]
    assert board["p"].max() == pytest.approx(paired.p) and paired.n == 450
    partial_report = report(recall[:4])
    assert "these have no result: 4" in partial_report.missing["cause"][0] and len(partial_report.table()) == 4


def test_each_fold_has_its_own_threshold_and_its_own_choice_from_a_sweep():
    base = Run(dataset=patients_of_noise(), model=Guess(), threshold="youden")
    sweep = {lr: base.but(lr=lr).over_folds(3) for lr in (0.002, 0.003, 0.004)}
    board = report([run for runs in sweep.values() for run in runs]).leaderboards.set_index("metric")
    chosen = [
        max((runs[fold] for runs in sweep.values()), key=lambda run: stages.score(run)["value"][0]) for fold in range(3)
    ]
    cases = pd.concat(stages.cases(run).query("split == 'test'") for run in chosen)
    assert board.loc["acc", "value"] == pytest.approx(cases["correct"].mean())
    assert board.loc["acc", "lr"] == " / ".join(str(run.params.lr) for run in chosen)


@pytest.mark.parametrize(
    "params",
    [
        {"benchmark": "openmedia", "task": "detection", "size": 32},
        {"benchmark": "benchmd", "pretrain_steps": 2, "transfer": "linear"},
        {"benchmark": "benchx", "model": "untrained", "task": "report"},
        {"benchmark": "medvision", "task": "Detection"},
    ],
    ids=lambda params: params["benchmark"],
)
def test_every_benchmark_has_folds_cases_and_their_figure(params):
    runs = Run(**SHORT, **params).over_folds(2)
    result = report(runs)
    cases = [stages.cases(run).query("split == 'test'") for run in runs]
    assert result.missing.empty and len(result.table()) == 1 and not set(cases[0]["patient"]) & set(cases[1]["patient"])
    assert list(cases[0].columns[:5]) == ["id", "split", "patient", "truth", "prediction"]
    assert plots.cases(runs[0], cases[0].head(3)).png()
    if params["benchmark"] == "benchmd":
        assert (
            len(list(Path("runs").rglob("pretrained/*.safetensors"))) == 2
        )  # each fold pretrains without its test cases


def save_clinic():
    save_masked("clinic", 60)
    rows = [
        {"path": f"images/case{at}.png", "mask": f"masks/case{at}.png", "label": ["normal", "pneumonia"][at % 2]}
        | {
            "patient": f"p{at // 2}",
            "Site": ["North", "south", ""][at // 2 % 3],
            "age": 20 + at,
            "room": f"{at % 4:03}",
        }
        for at in range(60)
    ]
    pd.DataFrame(rows).to_csv("clinic/cases.csv", index=False)
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"benchmark": "openmedia", "size": 32},
        {"benchmark": "benchmd", "modality": "fundus", "pretrain": "scratch"},
        {"benchmark": "benchx", "model": "untrained", "search": False},
        {"benchmark": "medvision", "task": "Detection"},
    ],
    ids=lambda params: params.get("benchmark", "medmnist"),
)
def test_a_tables_other_columns_reach_the_cases_and_the_scores(params):
    table, run = save_clinic(), Run(dataset="clinic", epochs=2, **params)
    cases, scores = stages.cases(run), stages.score(run, by="Site")
    assert cases["age"].dtype.kind in "if" and set(cases["room"]) <= {"000", "001", "002", "003"}
    assert (table.set_index("age").loc[cases["age"], "patient"].to_numpy() == cases["patient"]).all()
    split = cases["split"].iloc[-1]
    metric, own = next(
        pair
        for pair in (("acc", "correct"), ("dice", "dice"), ("iou", "iou"), ("auc", None))
        if pair[0] in set(scores["metric"])
    )
    for site, members in cases[cases["split"] == split].fillna({"Site": "missing"}).groupby("Site"):
        expected = members[own].mean() if own else sk.roc_auc_score(members["truth"], members["score: pneumonia"])
        row = scores[(scores["group"] == f"Site={site}") & (scores["metric"] == metric) & (scores["split"] == split)]
        assert row["value"].item() == pytest.approx(expected) and row["n"].item() == len(members)
    with pytest.raises(MedbenchError, match="Unknown column 'sight'.*Site, age, room"):
        stages.score(run, by="sight")


def test_plots_take_a_selection_of_cases():
    run = Run(dataset=patients_of_noise(), model=Guess())
    cases, inference = stages.cases(run), stages.infer(run)
    north = cases.query("split == 'test' and site == 'north'")
    legend = plots.roc(inference, north).axes[0].get_legend().get_texts()
    assert f"AUC {sk.roc_auc_score(north['truth'], north['score: 1']):.3f}" in legend[-1].get_text()
    worst = north.nlargest(10, "loss")
    panels = plots.cases(run, worst).axes
    assert [panel.get_title().split("\n")[0] for panel in panels] == list(map(str, worst["id"]))
    for figure in (plots.cases(run, worst), plots.worst_errors(inference, run.dataset, north)):
        assert np.array_equal(
            figure.axes[0].images[0].get_array(), np.load("mine.npz")["test_images"][worst["id"].iloc[0]]
        )
    with pytest.raises(MedbenchError, match="from one split"):
        plots.cases(run, cases)


def test_the_calibration_curve_is_scikit_learns():
    from sklearn.calibration import calibration_curve

    inference = stages.infer(Run(dataset=patients_of_noise(), model=Guess()))
    cases = inference.split("test")[1]
    observed, predicted = calibration_curve(cases.labels, cases.scores[:, 1], n_bins=10)
    np.testing.assert_allclose(
        plots.calibration(inference).axes[0].lines[-1].get_xydata(), np.column_stack([predicted, observed])
    )


def test_a_leaderboard_shows_how_often_each_row_comes_first():
    run, rng = Run(dataset="phantom", size=8), np.random.default_rng(0)
    labels = run.dataset.splits["test"].labels
    risks = {name: (0.3 * labels + 0.7 * rng.random(len(labels))) for name in "ab"}
    risks |= {"twin of a": risks["a"], "poor": rng.random(len(labels))}
    runs = [submit(run, {"test": risk}, name=name) for name, risk in risks.items()]
    shares = [report(runs).leaderboards.query("metric == 'auc'").set_index("model")["first_share"] for _ in range(2)]
    patients, wins = pd.factorize(run.dataset.splits["test"].patients)[0], []
    for _ in range(300):
        weights = np.bincount(rng.integers(patients.max() + 1, size=patients.max() + 1), minlength=len(labels))[
            patients
        ]
        wins.append(np.diff([sk.roc_auc_score(labels, risks[name], sample_weight=weights) for name in "ab"])[0] > 0)
    assert shares[0].equals(shares[1]) and shares[0].sum() == pytest.approx(1) and shares[0]["poor"] == 0
    assert shares[0]["a"] == shares[0]["twin of a"] and shares[0]["b"] == pytest.approx(np.mean(wins), abs=0.08)
    assert "first in" in report(runs).markdown()
