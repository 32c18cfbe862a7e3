import itertools
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import overall, printed, resampled
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from sklearn.metrics import top_k_accuracy_score
from sklearn.metrics.pairwise import cosine_similarity

from medbench import MedbenchError, Unavailable, score
from medbench.metrics import meteor, retrieval
from medbench.metrics.reports import BLEU, Reports

WORDS = ["the", "heart", "is", "are", "normal", "lung", "lungs", "clear", "no", "big", "large", "effusion", "."]


def corpus(seed):
    rng = np.random.default_rng(seed)

    def sentence():
        return " ".join(rng.choice(WORDS, rng.integers(1, 15)))

    references = [[sentence() for _ in range(rng.integers(1, 4))] for _ in range(40)]
    return references, [references[0][0], "", *(sentence() for _ in range(38))]


def by_coco(references, reports, with_meteor=False):
    arguments = dict(enumerate(references)), {at: [report] for at, report in enumerate(reports)}
    scores = dict(zip(BLEU, Bleu(4).compute_score(*arguments)[0], strict=True))
    return (
        scores
        | {"rouge_l": Rouge().compute_score(*arguments)[0]}
        | ({"meteor": Meteor().compute_score(*arguments)[0]} if with_meteor else {})
    )


@pytest.mark.parametrize("seed", range(5))
def test_bleu_and_rouge_are_the_coco_scorers_on_the_corpus_and_on_a_resample(seed):
    references, reports = corpus(seed)
    expected = by_coco(references, reports)
    assert overall(score(references, reports, "report", list(expected))) == pytest.approx(expected, abs=1e-9)
    drawn, ours = resampled(Reports(references, reports, list(expected)), seed)
    expected = by_coco([references[at] for at in drawn], [reports[at] for at in drawn])
    assert {metric: ours[metric, "all"] for metric in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.skipif(meteor.program() is None, reason=meteor.REMEDY)
@pytest.mark.parametrize("source", ["generated", pytest.param("real", marks=pytest.mark.long)])
def test_meteor_is_the_java_scorers(source, real_data):
    references, reports = corpus(0)
    if source == "real":
        with tarfile.open(real_data("iu_xray_reports/NLMCXR_reports.tgz")) as archive:
            members = itertools.islice((member for member in archive if member.isfile()), 150)
            found = [
                ElementTree.parse(archive.extractfile(member)).findtext(".//*[@Label='FINDINGS']") for member in members
            ]
        texts = [" ".join(text.lower().split()) for text in found if text]
        references, reports = [[text] for text in texts], [texts[0], *texts[:-1]]
    assert overall(score(references, reports, "report")) == pytest.approx(by_coco(references, reports, True), abs=1e-9)


def test_without_java_the_variant_has_another_name(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    Path("a.csv").write_text('id,reference,report\n1,a b c d,"c d\na x"')
    result = printed(capsys, "score", "a.csv")
    # Three words match, in two pieces: 3/4 × (1 − (2/3)³ / 2).
    assert (result["scores"][-1]["metric"], result["scores"][-1]["value"]) == ("meteor_exact", pytest.approx(23 / 36))
    assert "not comparable with published METEOR" in result["notes"][0]
    with pytest.raises(Unavailable, match="needs Java"):
        score(None, "a.csv", metrics=["meteor"])
    with pytest.raises(MedbenchError, match="truth, row 1: .* Give it a reference"):
        score(["a", ""], ["a", "b"], "report")


@pytest.mark.parametrize("seed", range(4))
def test_retrieval_agrees_with_a_full_sort(seed, monkeypatch):
    monkeypatch.setattr(retrieval, "NUMBERS_PER_BLOCK", 300)
    rng = np.random.default_rng(seed)
    queries, labels = rng.normal(size=(40, 5)), rng.integers(2, size=(40, 3))
    candidates = (queries + rng.normal(size=(40, 5))) * rng.uniform(1, 9, (40, 1))
    similarity = cosine_similarity(queries, candidates)
    right = (labels[np.argsort(-similarity, axis=1)] == labels[:, None]).all(axis=2)
    expected = {}
    for k in (1, 5, 10):
        own = top_k_accuracy_score(np.arange(40), similarity, k=k)
        expected |= {f"hit@{k}": right[:, :k].any(axis=1).mean(), f"precision@{k}": right[:, :k].mean()}
        expected |= {f"exact_hit@{k}": own, f"exact_precision@{k}": own / k}
    for pred in (similarity, (queries, candidates)):
        assert overall(score(labels, pred, "retrieval", resamples=0)) == pytest.approx(expected, abs=1e-12)


def test_tied_candidates_score_the_mean_over_every_order():
    rng, labels = np.random.default_rng(0), np.array([0, 0, 1, 1, 1, 2])
    similarity = rng.integers(3, size=(6, 6))
    tops = np.array(
        [np.argsort(-(similarity + np.array(order) / 10), axis=1)[:, :2] for order in itertools.permutations(range(6))]
    )
    right = labels[tops] == labels[:, None]
    expected = {"hit@2": right.any(axis=2).mean(), "precision@2": right.mean()}
    assert overall(score(labels, similarity, "retrieval", list(expected))) == pytest.approx(expected)
    assert overall(score(None, np.ones((20, 20)), "retrieval"))["exact_hit@5"] == pytest.approx(0.25)


def test_retrieval_files_are_joined_by_id(capsys):
    np.savez("pred.npz", ids=["c", "a", "b"], similarity=[[0, 1, 0], [1, 0, 0], [1, 0, 0]])
    pd.DataFrame({"id": list("abc"), "label": ["x", "y", "x"]}).to_csv("truth.csv")
    rows = printed(capsys, "score", "pred.npz", "--truth", "truth.csv", "--metrics", "hit@1")["scores"]
    assert rows[0]["value"] == pytest.approx(2 / 3)
    with pytest.raises(MedbenchError, match="row 1 of similarity: a value is NaN"):
        score(None, [[1, 0], [np.nan, 1]], "retrieval")
    with pytest.raises(MedbenchError, match="deeper than the 2 candidates"):
        score(None, np.eye(2), "retrieval", ["exact_hit@5"])


def test_reports_are_found_and_joined_under_any_headers():
    texts = ["the heart is not big", "the lungs are both clear", "there is a large effusion"]
    truth = pd.DataFrame({"uid": ["a1", "b2", "c3"], "findings": texts})
    pred = pd.DataFrame(
        {"study": truth["uid"], "prompt": "say what you see in this scan of the chest", "output": texts}
    )
    assert overall(score(truth, pred[::-1], metrics=["rouge_l"]))["rouge_l"] == 1
    truth["impression"] = texts[::-1]
    with pytest.raises(MedbenchError, match="--label-column findings or --label-column impression"):
        score(truth, pred, metrics=["rouge_l"])


def test_retrieval_labels_are_found_and_joined_under_any_headers():
    pred = {"ids": ["c", "a", "b"], "similarity": [[0, 1, 0], [1, 0, 0], [1, 0, 0]]}
    truth = pd.DataFrame({"scan": list("abc"), "Befund": ["x", "y", "x"]})
    assert overall(score(truth, pred, "retrieval", ["hit@1"]))["hit@1"] == pytest.approx(2 / 3)
    with pytest.raises(MedbenchError, match="--label-column Befund or --label-column other"):
        score(truth.assign(other=["u", "u", "v"]), pred, "retrieval", ["hit@1"])
