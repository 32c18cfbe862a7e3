import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import MEDBENCH, overall, printed, refused
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from medbench import MedbenchError, score
from medbench.cli import main

RNG = np.random.default_rng(0)
TRUTH = pd.DataFrame(
    {"id": [f"{at:03}" for at in range(40)], "label": np.arange(40) % 2, "patient": np.arange(40) // 4}
)
PRED = pd.DataFrame({"id": TRUTH["id"], "score": (0.2 * TRUTH["label"] + 0.8 * RNG.random(40)).round(3)})
CLEAN = PRED.to_csv(index=False)


@pytest.fixture
def scored(capsys):
    def run(pred="pred.csv", truth="truth.csv", *more):
        return printed(capsys, "score", pred, "--truth", truth, "--resamples", 50, *more)["scores"]

    TRUTH.to_csv("truth.csv", index=False)
    Path("pred.csv").write_text(CLEAN)
    return run


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("Résultats, modèle B\n\n" + CLEAN.replace("\n", "\n\n,\n", 4), "cp1252"),
        (CLEAN.replace("id,score", " ID , Score "), "utf-8"),
        (PRED.sample(frac=1, random_state=0).to_csv(), "utf-8"),
        (PRED.set_index("id").rename_axis(None).to_csv(), "utf-8"),
        (PRED.astype({"id": int}).to_csv(index=False), "utf-8"),
        (PRED.assign(id=PRED["id"] + ".png").to_csv(index=False), "utf-8"),
    ],
)
def test_predictions_as_people_save_them_score_the_same(scored, text, encoding):
    Path("saved.csv").write_bytes(text.encode(encoding))
    assert scored("saved.csv") == scored()
    assert scored()[0]["value"] == pytest.approx(roc_auc_score(TRUTH["label"], PRED["score"]))


@pytest.mark.parametrize(
    "labels", [("0.0", "1.0"), ("False", "TRUE"), ("no", "Yes"), ("normal", "abnormal"), ("-1", "1")]
)
def test_labels_as_people_write_them_score_the_same(scored, labels):
    TRUTH.assign(label=np.array(labels)[TRUTH["label"]])[::-1].to_csv("saved.csv")
    assert scored("pred.csv", "saved.csv") == scored()


def test_every_format_scores_the_same(scored, capsys):
    PRED[::-1].to_excel("pred.xlsx", startrow=2)
    PRED[::-1].to_json("pred.jsonl", orient="records", lines=True)
    np.save("pred.npy", PRED["score"])
    np.savez(
        "pred.npz", ids=PRED["id"].to_numpy(str)[::-1], scores=np.column_stack([1 - PRED["score"], PRED["score"]])[::-1]
    )
    for name in ("pred.xlsx", "pred.jsonl", "pred.npy", "pred.npz"):
        assert scored(name) == scored(), name
    TRUTH.merge(PRED).set_axis(["study", "dx", "mrn", "risk"], axis=1).to_csv("both.tsv", sep="\t", index=False)
    names = ["--id-column", "study", "--label-column", "dx", "--patient-column", "mrn", "--score-columns", "risk"]
    assert printed(capsys, "score", "both.tsv", "--resamples", 50, *names)["scores"] == scored()


def test_pandas_objects_are_joined_by_their_index():
    labels, scores = TRUTH.set_index("id")["label"], PRED.set_index("id")["score"]
    patients = TRUTH.set_index("id")["patient"].sample(frac=1, random_state=0)
    assert score(labels[::-1], scores, patients=patients).equals(score(TRUTH, PRED))
    assert score(TRUTH[::-1][["id", "label"]], PRED, patients=TRUTH["patient"].to_numpy()[::-1]).equals(
        score(TRUTH, PRED)
    )


@pytest.mark.parametrize("header", ["{}", "prob_{}", "P({})", "{} score"])
@pytest.mark.parametrize("named_labels", [False, True])
def test_a_column_per_class(header, named_labels):
    classes, labels = np.array(["nevus", "melanoma", "bcc"]), np.arange(30) % 3
    scores = np.random.default_rng(0).dirichlet([1, 1, 1], 30)
    table = pd.DataFrame(scores, columns=[header.format(name) for name in classes])
    table = table.assign(id=range(30), age=range(40, 70), label=classes[labels] if named_labels else labels)
    if not named_labels:
        with pytest.raises(MedbenchError, match="--classes nevus,melanoma,bcc or"):
            score(None, table)
    result = score(None, table, metrics=["auc"], resamples=0, classes=None if named_labels else classes)
    assert result["group"].tolist() == ["all", *classes]
    assert result["value"][0] == pytest.approx(roc_auc_score(labels, scores, multi_class="ovr"))
    assert "Columns not used: age." in result.attrs["notes"]


def test_multilabel_columns_are_matched_by_name():
    flags = pd.DataFrame(RNG.integers(2, size=(30, 3)), columns=["Mass", "Edema", "Pleural Effusion"])
    scores = flags * 0.2 + RNG.random((30, 3)) * 0.8
    pred = (
        scores.set_axis(["mass", "edema", "pleural_effusion"], axis=1).iloc[::-1, ::-1].rename_axis("id").reset_index()
    )
    lists = pd.DataFrame({"id": range(30), "label": ["|".join(flags.columns[row == 1]) for row in flags.to_numpy()]})
    for truth in (flags.assign(id=range(30)), lists):
        assert overall(score(truth, pred, resamples=0))["auc"] == pytest.approx(roc_auc_score(flags, scores))


def test_predicted_labels_get_the_metrics_that_need_no_scores():
    for truth, pred in ((["a", "b", "c", "c"], ["a", "b", "c", "a"]), ([0, 1, 2, 2], [0, 1, 2, 0])):
        values = overall(score(truth, pred))
        assert values["acc"] == 0.75 and "auc" not in values
    assert overall(score([1, 2, 10], [2, 2, 10], "ordinal"))["quadratic_kappa"] == pytest.approx(2 / 3)


def test_the_positive_class_can_be_chosen():
    labels, scores = ["cat", "dog", "dog"], [0.1, 0.8, 0.7]
    with pytest.raises(MedbenchError, match="--positive cat or --positive dog"):
        score(labels, scores)
    assert "the positive class is dog" in repr(score(labels, scores, positive="dog"))
    assert overall(score(labels, {"cat": [0.9, 0.2, 0.3]}, positive="dog"))["auc"] == 1
    assert overall(score(labels, scores, positive="Cat"))["auc"] == 0
    assert overall(score(labels, {"cat": scores}))["auc"] == 0


def test_subgroups_and_patients_come_from_any_table(scored):
    TRUTH.assign(site=["A", "a ", "B", ""] * 10)[::-1].to_csv("cases.csv")
    TRUTH[["id", "label"]].to_csv("bare.csv")
    rows = scored("pred.csv", "bare.csv", "--cases", "cases.csv", "--by", "Site", "--metrics", "auc")
    assert {row["group"]: row["n"] for row in rows} == {"all": 40, "Site=A": 20, "Site=B": 10, "Site=missing": 10}
    assert rows[0] == scored()[0] and rows[2]["value"] is None


LINES = CLEAN.splitlines()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LINES[:-1], "truth.csv: '039' (line 41) has no prediction in pred.csv. Predict every case"),
        ([*LINES, "x,0.5"], "pred.csv: 'x' (line 42) has no truth in truth.csv"),
        ([*LINES, LINES[3]], "pred.csv repeats an id: '002' (line 4) and '002' (line 42)"),
        ([*LINES, "2,0.5"], "pred.csv: '2' (line 42) repeats another id"),
        ([*LINES[:-1], "039,NaN"], "pred.csv, line 41: score is 'NaN'. Give a finite number"),
        ([*LINES[:-1], "039"], "pred.csv, line 41: score is ''"),
        ([*LINES[:-1], "039,0,5"], "pred.csv, line 41: 3 cells under 2 headers"),
        ([*LINES[:-1], "039,-2.5"], "line 41: score is '-2.5'. ece needs probabilities, not logits. Apply a sigmoid"),
        ([*LINES[:5], '"' + LINES[5], *LINES[6:]], "line 6: a quote is never closed"),
        ([line.partition(",")[2] for line in LINES], "pred.csv has no id column"),
        (LINES[1:], "no header row"),
    ],
)
def test_a_fault_is_named_with_its_file_row_and_remedy(scored, capsys, lines, message):
    Path("pred.csv").write_text("\n".join(lines))
    assert message in refused(capsys, "score", "pred.csv", "--truth", "truth.csv")


def test_too_few_score_columns_are_refused(capsys):
    Path("a.csv").write_text("id,label,a,b\n1,a,.5,.5\n2,b,.4,.6\n3,c,.3,.7")
    assert "a.csv, line 4: label is 'c'. a.csv has scores for a, b only" in refused(capsys, "score", "a.csv")


def test_limits_and_pickles_are_refused_at_once(scored, capsys):
    Path("deep.jsonl").write_text('{"id": ' + "[" * 100_000)
    assert "nested over 100 deep" in refused(capsys, "score", "deep.jsonl")
    with Path("huge.csv").open("wb") as file:
        file.truncate(2 * 10**9)
    assert "1 GB limit" in refused(capsys, "score", "huge.csv")
    np.save("objects.npy", np.array([{}], object))
    assert "not a plain .npy" in refused(capsys, "score", "objects.npy", "--truth", "truth.csv")
    Path("fake.xlsx").write_text(CLEAN)
    assert "not a readable workbook" in refused(capsys, "score", "fake.xlsx")


def test_output_formats_keep_names_as_text(capsys):
    Path("a.csv").write_text(
        "id,label,=cmd,a|b_$%,c\n1,=cmd,.5,.3,.2\n2,a|b_$%,.2,.6,.2\n3,c,.1,.2,.7".replace("|", "&")
    )

    def output(form):
        assert main(["score", "a.csv", "--metrics", "f1", "--format", form]) == 0
        return capsys.readouterr().out

    assert pd.read_csv(io.StringIO(output("csv")))["group"].tolist() == ["'=cmd", "a&b_$%", "c"]
    assert [row["group"] for row in json.loads(output("json"))["scores"]] == ["=cmd", "a&b_$%", "c"]
    assert r"f1 & test & a\&b\_\$\% & 1.000" in output("latex")
    assert r"| f1 | test | a&amp;b\_\$% | 1.000 |" in output("markdown")
    assert "a&b_$% 1.000" in output("table")


def test_signs_tell_classes_apart():
    assert overall(score(["HER2-", "HER2+", "HER2+"], [0.1, 0.8, 0.7], positive="her2+"))["auc"] == 1
    assert overall(score(["-1", "0", "1"], ["1", "0", "1"], "ordinal"))["acc"] == pytest.approx(2 / 3)


LABELS, SCORES, IDS = TRUTH["label"].to_numpy(), PRED["score"].to_numpy(), PRED["id"] + ".png"
DECIDED, NAMES = (SCORES > 0.5).astype(int), np.array(["normal", "pneumonia"])
RIGHT = {"auc": roc_auc_score(LABELS, SCORES), "acc": (DECIDED == LABELS).mean()}


def figures(truth, pred, **options):
    """Through files, with the predictions' rows in another order."""
    pd.DataFrame({"scan": IDS, **truth}).to_csv("truth.csv")
    pd.DataFrame({"Image Index": IDS, **pred})[::-1].reset_index(drop=True).to_csv("pred.csv")
    values = overall(score("truth.csv", "pred.csv", resamples=2, **options))
    return {name: values[name] for name in RIGHT if name in values}


@pytest.mark.parametrize(
    "pred",
    [
        {"label": NAMES[DECIDED], "score": np.maximum(SCORES, 1 - SCORES)},
        {"Predicted": NAMES[DECIDED], "Confidence (%)": 100 * np.maximum(SCORES, 1 - SCORES)},
        {"y_pred": NAMES[DECIDED], "prob": 1 - SCORES},
        {"logit": np.log(SCORES / (1 - SCORES)), "prob": SCORES},
        {"probability": 100 * SCORES, "age": 40.5 + np.arange(40)},
        {"out": [f"tensor([{value}], device='cuda:0')" for value in SCORES]},
        {"probs": [str(np.array([1 - value, value])) for value in SCORES], "pred": NAMES[DECIDED]},
    ],
)
def test_scores_in_other_forms_need_no_flag(pred):
    assert figures({"Befund": NAMES[LABELS]}, pred) == pytest.approx(RIGHT)


@pytest.mark.parametrize(
    ("truth", "pred", "flag", "options"),
    [
        ({"label": LABELS}, {"a": SCORES[::-1], "b": SCORES}, "--score-columns b", {"score_columns": "b"}),
        ({"label": DECIDED, "gt": LABELS}, {"score": SCORES}, "--label-column gt", {"label_column": "gt"}),
        ({"label": LABELS + 1}, {"score": SCORES}, "--positive 2", {"positive": 2}),
        ({"label": LABELS}, {"prob_normal": 1 - SCORES}, "--positive 0", {"positive": 0}),
        (
            {"label": LABELS},
            {"logit_0": 5 * SCORES[::-1], "logit_1": 5 * SCORES[::-1] + np.log(SCORES / (1 - SCORES))},
            "--threshold 0",
            {"threshold": 0},
        ),
        ({"label": LABELS}, {"score": 100 * SCORES}, "--threshold 50", {"threshold": 50}),
        ({"label": np.where(LABELS, "1", "")}, {"score": SCORES}, "--blank negative", {"blank": "negative"}),
        (
            {"label": np.where(np.arange(40) == 1, -1, LABELS)},
            {"score": SCORES},
            "--uncertain positive",
            {"uncertain": "positive"},
        ),
        (
            {"label": LABELS, "lesion_id": np.arange(40) // 2},
            {"score": SCORES},
            "--patient-column none",
            {"patient_column": "none"},
        ),
        (
            {"label": NAMES[LABELS]},
            {"p1": SCORES, "p0": 1 - SCORES},
            "--classes normal,pneumonia",
            {"classes": NAMES},
        ),
        (
            {"label": NAMES[LABELS]},
            {"N": 1 - SCORES, "PN": SCORES},
            "--recode N=normal,PN=pneumonia",
            {"recode": "N=normal,PN=pneumonia"},
        ),
    ],
)
def test_a_doubt_is_refused_with_the_flag_that_settles_it(truth, pred, flag, options):
    with pytest.raises(MedbenchError, match=flag):
        figures(truth, pred)
    assert figures(truth, pred, **options) == pytest.approx(RIGHT)


def test_predicted_labels_set_the_threshold_and_need_not_cover_every_class():
    low = (SCORES > 0.3).astype(int)
    expected = RIGHT | {"acc": (low == LABELS).mean()}
    assert figures({"label": LABELS}, {"pred": low, "prob": SCORES}) == pytest.approx(expected)
    assert figures({"label": NAMES[LABELS]}, {"pred": "normal"}) == {"acc": 0.5}
    for slip in ("normal.", "norml"):
        with pytest.raises(MedbenchError, match=slip):
            figures({"label": NAMES[LABELS]}, {"pred": [slip, *NAMES[DECIDED][1:]]})


def test_grades_are_ranked_by_their_numbers_or_as_listed():
    true, predicted = np.arange(40) % 4, np.arange(40) // 3 % 4
    right = pytest.approx(cohen_kappa_score(true, predicted, weights="quadratic"))
    for names, options in (
        (["G1", "G2", "G3", "G10"], {}),
        (grades := ["nil", "mild", "moderate", "bad"], {"classes": grades}),
    ):
        sides = np.array(names)[true], np.array(names)[predicted]
        assert overall(score(*sides, "ordinal", resamples=0, **options))["quadratic_kappa"] == right
    with pytest.raises(MedbenchError, match="give no order"):
        score(*sides, metrics=["quadratic_kappa"])


def test_skipped_cases_take_their_patients_with_them():
    truth = TRUTH[["id", "label"]].assign(label=np.where(np.arange(40) < 5, np.nan, LABELS))[::-1]
    skipped = score(truth, PRED, patients=TRUTH["patient"].to_numpy()[::-1], blank="skip", resamples=50)
    assert skipped.equals(score(TRUTH[5:], PRED[5:], resamples=50))
    assert "5 of 40 cases" in repr(skipped)


def test_columns_that_are_ids_together_join_the_tables():
    cases = pd.DataFrame({"patient": np.arange(40) // 2, "eye": ["left", "right"] * 20})
    result = score(cases.assign(label=LABELS), cases.assign(score=SCORES)[::-1], resamples=0)
    assert overall(result)["auc"] == pytest.approx(RIGHT["auc"])
    with pytest.raises(MedbenchError, match="--id-column none"):
        score(cases[["patient"]].assign(label=LABELS)[:12], cases[["patient"]].assign(score=SCORES)[11::-1])


def test_every_format_says_first_how_the_files_were_read(scored, capsys):
    Path("copy.csv").write_text(CLEAN)
    for form in ("table", "markdown", "latex", "csv"):
        assert main(["score", "pred.csv", "--truth", "truth.csv", "--resamples", "0", "--format", form]) == 0
        shown = capsys.readouterr()
        assert "the positive class is 1" in (shown.err if form == "csv" else shown.out).splitlines()[0]
    assert score("truth.csv", "pred.csv", resamples=0)._repr_html_().startswith("<div>truth.csv: ids in id")
    read = printed(capsys, "compare", "pred.csv", "copy.csv", "--truth", "truth.csv", "--resamples", 50)["read"]
    assert read[1:] == ["pred.csv, copy.csv: joined by id; scores in score."]


@pytest.mark.parametrize("arguments", [["--help"], ["score", "pred.csv", "--truth", "truth.csv", "--resamples", "0"]])
def test_a_closed_pipe_gives_no_traceback(scored, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*MEDBENCH, *arguments], stdout=writing, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writing)
    assert done.stderr == ""
