import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from medbench import MedbenchError, score
from medbench.metrics.classification import Classification, roc_curve
from medbench.metrics.resampling import bootstrap_weights


def overall(table):
    return table[table["group"] == "all"].set_index("metric")["value"].to_dict()


def tied_cases(task, seed, count=60):
    rng = np.random.default_rng(seed)
    classes = 2 if task == "binary" else 4
    labels = rng.integers(2, size=(count, classes)) if task == "multilabel" else rng.permutation(count) % classes
    return labels, rng.random((count, classes)).round(1)


@pytest.mark.parametrize(
    ("task", "labels", "scores", "expected"),
    [
        ("binary", [0, 0, 1, 1], [0.1, 0.5, 0.5, 0.8], {"auc": 0.875, "acc": 0.75, "f1": 2 / 3}),
        (
            "multiclass",
            [0, 1, 2, 2],
            [[0.5, 0.3, 0.2], [0.4, 0.4, 0.2], [0.2, 0.2, 0.6], [0.3, 0.5, 0.2]],
            {"auc": 29 / 36, "acc": 0.5, "macro_f1": 4 / 9},
        ),
        (
            "multilabel",
            [[1, 0], [0, 1], [1, 1], [0, 0]],
            [[0.9, 0.2], [0.6, 0.7], [0.8, 0.4], [0.1, 0.3]],
            {"auc": 1.0, "acc": 0.75, "subset_acc": 0.5, "macro_f1": (4 / 5 + 2 / 3) / 2},
        ),
    ],
)
def test_cases_worked_on_paper(task, labels, scores, expected):
    assert overall(score(labels, scores, task)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_a_weighting_scores_as_scikit_learn_scores_the_repeated_cases(task, seed):
    labels, scores = tied_cases(task, seed)
    cases = Classification(task, labels, scores)
    weights = next(bootstrap_weights(np.arange(len(labels)), 1, seed))
    drawn = np.repeat(np.arange(len(labels)), weights[0].astype(int))
    labels, scores = labels[drawn], scores[drawn]
    decided = {"binary": scores[:, 1] > 0.5, "multiclass": scores.argmax(1), "multilabel": scores > 0.5}[task]
    truth = labels if task == "multilabel" else np.eye(scores.shape[1])[labels]
    assert cases.class_auc(weights)[0, 1:] == pytest.approx(
        sk.roc_auc_score(truth, scores, average=None)[1:], abs=1e-12
    )
    assert cases.class_f1(weights)[0] == pytest.approx(sk.f1_score(labels, decided, average=None), abs=1e-12)
    assert cases.subset_acc(weights)[0] == pytest.approx(sk.accuracy_score(labels, decided), abs=1e-12)
    assert cases.acc(weights)[0] == pytest.approx(1 - sk.hamming_loss(labels, decided), abs=1e-12)


def test_the_roc_curve_is_scikit_learns():
    labels, scores = tied_cases("binary", 0)
    expected = sk.roc_curve(labels, scores[:, 1], drop_intermediate=False)[:2]
    np.testing.assert_allclose(roc_curve(labels == 1, scores[:, 1]), expected)


def test_the_interval_is_about_as_wide_as_the_binomial_one():
    right = np.arange(400) < 320
    row = score(np.ones(400), right * 1.0, "binary", ["acc"], resamples=4000).iloc[0]
    assert (row.low, row.high) == pytest.approx((0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02), abs=0.004)


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    labels, scores = tied_cases("binary", 0)
    copies = np.repeat(np.arange(len(labels)), 5)
    once = score(labels, scores, "binary")
    grouped = score(labels[copies], scores[copies], "binary", patients=[f"p{index}" for index in copies])
    ungrouped = score(labels[copies], scores[copies], "binary")
    np.testing.assert_allclose(grouped[["low", "high"]], once[["low", "high"]])
    assert (ungrouped.high - ungrouped.low < 0.6 * (once.high - once.low)).all()


def test_an_absent_class_is_undefined_and_left_out_of_the_mean():
    table = score([0, 0, 1, 1], np.eye(3)[[0, 0, 1, 1]], "multiclass", classes="abc")
    absent = table[table["group"] == "c"]
    assert absent["value"].isna().all() and (absent["n"] == 0).all()
    assert overall(table) == {"auc": 1, "acc": 1, "macro_f1": 1}


def test_labels_in_a_column_are_not_multilabel_and_any_container_will_do():
    import torch

    table = score(pd.DataFrame({"y": [0, 1, 1]}), torch.tensor([0.2, 0.7, 0.9], requires_grad=True), "binary")
    assert overall(table) == {"auc": 1, "acc": 1, "f1": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0.1, np.nan], "binary"), "nan in row 1"),
        (([0, 1], [-2.0, 3.0], "binary"), "needs probabilities"),
        (([0, 1, 1], [0.1, 0.9], "binary"), "3 cases and pred has 2"),
        (([0, 2], [[0.5, 0.5]] * 2, "multiclass"), "whole numbers 0 to 1"),
        (([0, 1], [0.1, 0.9], "multiclass"), "one score per class"),
        (([[0, 1]], [[0.1, 0.2, 0.3]], "multilabel"), "2 labels and pred has 3"),
        (([0, 1], [0.1, 0.9], "binnary"), "Did you mean 'binary'"),
        (([0, 1], [0.1, 0.9], "binary", ["auroc"]), "Did you mean 'auc'"),
        (([0, 1], [0.1, 0.9], "binary", None, ["a", None]), "1 ids for 2 cases"),
        (([], [], "binary"), "shaped"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(MedbenchError, match=message):
        score(*arguments)
