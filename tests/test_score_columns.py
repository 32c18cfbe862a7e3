"""A table whose columns are renamed, reordered or added to gives the right figure or a question that leads to it."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import overall
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from medbench import MedbenchError, score

SEEDS = 120
UNKNOWN = ["xq", "Spalte B", "col_7", "wert", "v2", "resnet", "zz top"]
MISLEADING = {
    "id": ["name", "patient_id", "index", "Image Index", "file", "row", "case no", "study"],
    "label": ["class", "target", "diagnosis", "Actual", "y", "category", "reference", "outcome", "stage"],
    "score": ["confidence", "prediction", "target", "p", "output", "risk", "y_pred", "Probability_1"],
    "prediction": ["label", "class", "output", "pred_idx", "category", "y_hat", "result"],
}


def tables(rng):
    """The truth, the predictions, and scikit-learn's figures for them."""
    cases, kind = (
        rng.integers(16, 40),
        rng.choice(["binary", "binary", "pair", "multiclass", "labels", "flags", "lists"]),
    )
    names = np.array(["benign", "malignant"] if kind in ("binary", "pair") else ["edema", "mass", "nodule"])
    ids = [rng.permutation(cases), np.arange(cases), [f"img{at:03}.png" for at in range(cases)]][rng.integers(3)]
    truth, pred = pd.DataFrame({"id": ids}), pd.DataFrame({"id": ids})
    header = rng.choice(["{}", "prob_{}", "P({})", "{} score"])
    if kind in ("flags", "lists"):
        flags = np.vstack([np.eye(3), [[0, 0, 0], [1, 1, 1]], rng.integers(2, size=(cases - 5, 3))]).astype(int)
        scores = 0.3 * flags + 0.7 * rng.random(flags.shape)
        if kind == "flags":
            truth[[f"true_{name}" for name in names]] = flags
        else:
            truth["label"] = ["|".join(names[row == 1]) or "No Finding" for row in flags]
        pred[[header.format(name) for name in names]] = scores
        return truth, pred, {"auc": roc_auc_score(flags, scores), "acc": ((scores > 0.5) == flags).mean()}

    labels = rng.permutation(np.arange(cases) % len(names))
    scores = np.exp(rng.normal(size=(cases, len(names))) + rng.choice([0, 1]) * np.eye(len(names))[labels])
    scores /= scores.sum(axis=1, keepdims=True)
    decided = scores.argmax(axis=1)
    names = names if rng.random() < 0.6 else np.arange(len(names))
    truth["label"], right = names[labels], {"acc": accuracy_score(labels, decided)}
    if kind == "labels" or rng.random() < 0.4:
        pred["prediction"] = names[decided]
    if kind == "binary":
        pred["score"] = scores.max(axis=1) if "prediction" in pred and rng.random() < 0.4 else scores[:, 1]
    elif kind != "labels":
        pred[[header.format(name) for name in names]] = scores
    if len(names) == 2:
        right |= {"auc": roc_auc_score(labels, scores[:, 1]), "f1": f1_score(labels, decided)}
    elif kind != "labels":
        right["auc"] = roc_auc_score(labels, scores, multi_class="ovr")
    return truth, pred, right


def extra_column(table, truth, rng):
    cases = len(table)
    labels = truth["label"] if "label" in truth else pd.Series(np.arange(cases) % 2)
    headers, values = [
        (["age", "noise", "score_b", "probability", "loss", "prob_other", "resnet"], rng.random(cases)),
        (["age", "weight", "xq", "score"], rng.integers(20, 90, cases)),
        (["sex", "smoker", "fold", "correct", "class", "target"], rng.permutation(np.arange(cases) % 2)),
        (["reader2", "class", "target", "diagnosis", "predicted_b"], rng.permutation(labels)),
        (["index", "Unnamed: 0", "row", "n", "ID "], np.arange(cases)),
        (["rank", "order", "idx"], rng.permutation(cases)),
        (["site", "scanner", "group", "category"], rng.choice(["a", "b", "c"], cases)),
        (["accession", "uid", "file", "note"], [f"A{number}" for number in rng.integers(10**9, size=cases)]),
    ][rng.integers(8)]
    return rng.choice(headers), values


def changed(table, truth, change, rng):
    table, taken = table.copy(), {header.strip().lower() for header in table}
    if change == "add":
        header, values = extra_column(table, truth, rng)
        if header.strip().lower() not in taken:
            table.insert(rng.integers(table.shape[1] + 1), header, values)
    elif change == "rename":
        old = rng.choice(table.columns)
        new = rng.choice(MISLEADING.get(old, UNKNOWN) if rng.random() < 0.6 else UNKNOWN)
        table = table if new.lower() in taken else table.rename(columns={old: new})
    elif change == "rows":
        table = table.iloc[rng.permutation(len(table))]
    return table[rng.permutation(table.columns)] if change == "columns" else table


def outcomes(files, options, messages):
    """The figures that the files give, or else those that following the flags of each refusal leads to."""
    try:
        yield overall(score(*files, resamples=2, **options))
    except MedbenchError as error:
        messages.append(str(error))
        for answer in re.findall(r"(?:Choose with|or) (--.*?)(?= or --|\.$)", str(error)):
            words = [
                part for word in shlex.split(answer) for part in (word.split("=", 1) if word[:2] == "--" else [word])
            ]
            more = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
            more |= {name: more[name].split(",") for name in ("classes", "score_columns", "metrics") if name in more}
            if len(messages) < 30 and options | more != options:
                yield from outcomes(files, options | more, messages)


def check(seed, changes=1):
    """Whether the table was refused at first."""
    rng = np.random.default_rng(seed)
    truth, pred, right = tables(rng)
    parts = [truth, pred] if rng.random() < 0.5 else [truth.merge(pred)]
    for change in rng.choice(["none", "rename", "rename", "add", "add", "rows", "columns"], changes):
        at = rng.integers(len(parts))
        parts[at] = changed(parts[at], truth, change, rng)
    if rng.random() < 0.5:
        parts[-1] = changed(parts[-1], truth, "rows", rng)
    files = [None, "pred.csv"] if len(parts) == 1 else ["truth.csv", "pred.csv"]
    for part, name in zip(parts[::-1], files[::-1], strict=False):
        part.to_csv(name, index=False)

    messages = []
    found = outcomes(files, {}, messages)
    story = "\n".join(part.head(3).to_csv(index=False) for part in parts)
    assert any(all(figures.get(name) == pytest.approx(right[name]) for name in right) for figures in found), (
        f"seed {seed}\n{story}{messages[:4]}"
    )
    assert not messages or change in ("rename", "add") or changes > 1, f"seed {seed}\n{story}{messages}"
    return bool(messages)


def test_a_changed_table_gives_the_same_figure_or_the_flag_that_does():
    refusals = sum(check(seed) for seed in range(SEEDS))
    assert 0 < refusals < SEEDS / 3


SICK, RISK = np.array([0, 1, 1, 0, 1, 0]), np.array([0.1, 0.8, 0.3, 0.6, 0.9, 0.2])


def answers(truth, pred, metric="auc"):
    """Whether the tables were refused at first, and each figure that they lead to."""
    messages, tables = [], [table and pd.DataFrame({"id": list("abcdef"), **table}) for table in (truth, pred)]
    figures = [found.get(metric) for found in outcomes(tables, {}, messages)]
    return bool(messages), figures


@pytest.mark.parametrize(
    ("header", "names"), [("class", [0, 1]), *((header, ["benign", "malignant"]) for header in ("label", "target"))]
)
def test_an_unknown_column_with_the_labels_classes_is_asked_about(header, names):
    truth = {"biopsy": np.take(names, SICK), header: np.take(names, [1, 0, 1, 0, 1, 0])}
    for tables in ((truth, {"score": RISK}), (None, truth | {"score": RISK})):
        asked, figures = answers(*tables)
        assert asked
        assert pytest.approx(8 / 9) in figures


def test_a_yes_or_no_property_beside_the_label_needs_no_flag():
    truth = {"label": SICK, "smoker": [1, 0, 1, 0, 1, 0]}
    for tables in ((truth, {"score": RISK}), (None, truth | {"score": RISK})):
        asked, figures = answers(*tables)
        assert not asked and list(figures) == [pytest.approx(8 / 9)]


def test_the_truth_is_asked_about_before_a_confidence():
    table = {"relapse": SICK, "Label": RISK.round(), "Score": np.maximum(RISK, 1 - RISK)}
    assert pytest.approx(8 / 9) in answers(None, table)[1]


@pytest.mark.parametrize("more", [{"sex": SICK[::-1], "fold": [0, 1] * 3}, {"result": RISK.round()}])
def test_properties_and_thresholded_scores_are_not_taken_for_the_truth(more):
    assert answers(None, {"label": SICK, "score": RISK, **more}) == (False, [pytest.approx(8 / 9)])


def test_a_few_cases_are_joined_on_an_id_whose_header_says_prediction():
    truth = pd.DataFrame({"prediction_id": [f"{at}_L" for at in range(6)], "cancer": SICK})
    assert overall(score(truth, truth.assign(cancer=RISK)[::-1], resamples=0))["auc"] == pytest.approx(8 / 9)


def test_the_rank_in_a_header_is_no_class():
    table = {"label": SICK + 1, "top1": RISK.round() + 1, "top1_prob": 0.5 + RISK / 4, "top2_prob": RISK / 4}
    table["label"][0] = 3
    assert pytest.approx(3 / 6) in answers(None, table, "acc")[1]


def test_two_score_columns_for_one_of_a_lists_classes_are_refused():
    truth = pd.DataFrame({"label": ["edema|mass", "mass", "edema", "No Finding", "mass", "edema"]})
    pred = pd.DataFrame({"edema": RISK, "mass": RISK[::-1], "Edema": RISK / 2})
    with pytest.raises(MedbenchError, match="two score columns for one class"):
        score(truth, pred, resamples=0)
