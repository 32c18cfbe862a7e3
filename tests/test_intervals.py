from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, check_subset, printed, refused
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from medbench import MedbenchError, Run, compare, score, stages
from medbench.metrics import ellipses, segmentation
from medbench.metrics.classification import Classification
from medbench.metrics.comparison import holm
from medbench.metrics.intervals import bca_interval
from medbench.metrics.resampling import Sample
from medbench.metrics.retrieval import Retrieval
from medbench.metrics.scorer import CaseMeans, Together
from medbench.metrics.segmentation import MaskPair, Segmentation

RNG = np.random.default_rng(0)
LABELS = np.arange(120) % 2
WEAK, STRONG = (special.expit(RNG.normal(LABELS * shift - shift / 2)) for shift in (0.6, 1.8))


def test_the_bootstraps_part_is_scipys_bca_and_the_pseudo_case_matters_less_as_cases_are_added():
    errors = np.random.default_rng(0).beta(0.3, 3, 100)
    scorer, sample, key = CaseMeans({("mean", "all"): errors}, 100), Sample.of(np.arange(100), 0), ("mean", "all")
    ours = bca_interval(errors.mean(), sample.bootstrap(scorer, 40_000)[key], sample.jackknife(scorer)[key], 100)
    level = 2 * stats.norm.cdf(stats.t.ppf(0.975, 99) * np.sqrt(100 / 99)) - 1
    options = {"n_resamples": 40_000, "confidence_level": level, "random_state": 1}
    assert ours == pytest.approx(stats.bootstrap([errors], np.mean, **options).confidence_interval, abs=1e-3)

    errors = np.tile(errors, 50)
    row = score(np.zeros(5000), np.sqrt(errors), metrics=["brier"], resamples=4000).iloc[0]
    assert row.high - row.low == pytest.approx(2 * 1.96 * stats.sem(errors), rel=0.08)


@pytest.mark.parametrize(("right", "cases"), [(320, 400), (396, 400), (400, 400), (20, 20), (0, 20)])
def test_a_share_gets_about_the_exact_binomial_interval_even_when_it_is_perfect(right, cases):
    pred = np.where(np.arange(cases) < right, 0.9, 0.1)
    row = score(np.ones(cases), pred, metrics=["acc"], resamples=4000).iloc[0]
    low, high = stats.binomtest(right, cases).proportion_ci(method="exact")
    assert (row.low, row.high) == pytest.approx((low, high), abs=0.2 * (high - low))


@pytest.mark.parametrize("value", [0.0, 0.4, 1.0])
def test_cases_that_all_score_alike_give_no_interval_of_zero_width(value):
    row = score(np.zeros(30), np.full(30, value), metrics=["brier"]).iloc[0]
    assert 0 <= row.low <= row.value <= row.high <= 1 and row.high - row.low > 0.05


@pytest.mark.parametrize(("cases", "missed"), [(20, 0.05), (50, 0.05), (100, 0.02)])
def test_an_interval_covers_when_a_few_cases_fail_entirely(cases, missed):
    rng, covered = np.random.default_rng(cases), 0
    for seed in range(150):
        errors = np.where(rng.random(cases) < missed, 1, rng.beta(5, 36, cases))
        row = score(np.zeros(cases), np.sqrt(errors), metrics=["brier"], resamples=300, seed=seed).iloc[0]
        covered += row.low <= missed + (1 - missed) * 5 / 41 <= row.high
    assert covered >= 0.93 * 150


def test_a_perfect_auc_on_few_cases_is_not_certain_and_warns():
    table = score([0] * 30 + [1] * 4, np.linspace(0, 1, 34), metrics=["auc"])
    assert table["value"][0] == 1 and table["low"][0] < 0.6
    assert "Small sample" in repr(table) and "of 1000 resamples lost a class" in table._repr_html_()


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    copies, metrics = np.repeat(np.arange(120), 5), ["auc", "acc", "f1", "brier"]
    once = score(LABELS, STRONG, metrics=metrics)
    grouped = score(LABELS[copies], STRONG[copies], metrics=metrics, patients=[f"p{index}" for index in copies])
    ungrouped = score(LABELS[copies], STRONG[copies], metrics=metrics)
    np.testing.assert_allclose(grouped[["low", "high"]], once[["low", "high"]])
    assert (ungrouped.high - ungrouped.low < 0.6 * (once.high - once.low)).all()


def test_the_draws_do_not_depend_on_how_they_are_blocked():
    narrow, wide = (CaseMeans({("mean", "all"): WEAK[:101]}, 101) for _ in range(2))
    wide.width = 111_111
    sample = Sample.of(np.arange(101), seed=3)
    np.testing.assert_allclose(*(sample.bootstrap(scorer, 50)["mean", "all"] for scorer in (narrow, wide)))


def test_a_subgroups_row_is_that_of_its_cases_scored_alone():
    site = np.where(np.arange(120) < 70, "north", "south")
    table = score(LABELS, STRONG, metrics=["auc"], groups={"site": site}).set_index("group")
    alone = score(LABELS[70:], STRONG[70:], metrics=["auc"]).iloc[0]
    assert table.loc["site=south", "value":].tolist() == pytest.approx(alone["value":].tolist())


def test_delong_is_the_textbooks_and_the_bootstrap_agrees_with_it():
    pairs = [
        np.sign(scores.round(1)[LABELS == 1, None] - scores.round(1)[LABELS == 0]) / 2 for scores in (WEAK, STRONG)
    ]
    gap = pairs[1] - pairs[0]
    z = gap.mean() / np.sqrt(gap.mean(axis=1).var(ddof=1) / 60 + gap.mean(axis=0).var(ddof=1) / 60)
    row = compare(LABELS, {"weak": WEAK.round(1), "strong": STRONG.round(1)}, metrics=["auc"], resamples=4000).iloc[0]
    assert row.value == pytest.approx(roc_auc_score(LABELS, STRONG.round(1)) - roc_auc_score(LABELS, WEAK.round(1)))
    assert row.p_delong == pytest.approx(2 * stats.norm.sf(z), rel=1e-9)
    assert row.high - row.value == pytest.approx(2 * row.value / z, rel=0.05)
    copies = np.repeat(np.arange(120), 3)
    models = {"weak": WEAK.round(1)[copies], "strong": STRONG.round(1)[copies]}
    assert compare(LABELS[copies], models, metrics=["auc"], patients=copies).p_delong[0] == pytest.approx(row.p_delong)


def test_a_mean_metrics_test_is_the_paired_t_test_and_sees_what_separate_intervals_miss():
    better = STRONG + (LABELS - STRONG) * RNG.normal(0.01, 0.05, 120).clip(0)
    row = compare(LABELS, {"a": STRONG, "b": better}, metrics=["brier"], resamples=20_000).iloc[0]
    expected = stats.ttest_rel((better - LABELS) ** 2, (STRONG - LABELS) ** 2).confidence_interval()
    assert (row.low, row.high) == pytest.approx(expected, rel=0.02) and row.p < 1e-3
    assert score(LABELS, STRONG, metrics=["brier"]).low[0] < score(LABELS, better, metrics=["brier"]).value[0]


def test_holm_on_paper_and_across_models():
    np.testing.assert_allclose(holm([0.01, 0.04, np.nan, 0.03, 0.005]), [0.03, 0.06, np.nan, 0.06, 0.02])
    table = compare(LABELS, {"weak": WEAK, "strong": STRONG, "same": WEAK}, metrics=["auc"])
    assert table["p_holm"].tolist() == pytest.approx([2 * table["p"][0], 1]) and table["value"][1] == 0
    assert len(compare(LABELS, {"a": WEAK, "b": STRONG, "c": WEAK}, metrics=["auc"], all_pairs=True)) == 3


def test_seeds_that_disagree_widen_the_difference():
    def row(seeds):
        return compare(LABELS, {"a": WEAK, "b": dict(enumerate(seeds))}, metrics=["auc"]).iloc[0]

    alike, unlike = row([STRONG] * 3), row([STRONG, 1 - WEAK, LABELS * 0.9])
    assert alike.p == pytest.approx(row([STRONG]).p) and np.isnan(alike.p_delong)
    assert unlike.high - unlike.low > 3 * (alike.high - alike.low)


def test_files_with_other_labels_cannot_be_paired():
    first = pd.DataFrame({"id": range(120), "label": LABELS, "score": WEAK})
    with pytest.raises(MedbenchError, match="not scored on the same cases"):
        compare(None, {"a": first, "b": first.assign(label=LABELS[::-1])})
    with pytest.raises(MedbenchError, match="'119' has no prediction in b"):
        compare(None, {"a": first, "b": first[:-1]})


def test_the_command_groups_seeds_of_files_and_of_runs(capsys):
    for name, scores in {"a[x]_1": WEAK, "a[x]_2": WEAK**2, "b1": STRONG, "b2": STRONG**2}.items():
        pd.DataFrame({"id": range(120), "label": LABELS, "score": scores}).to_csv(f"{name}.csv")
    assert (
        "Seeds: a[x]_*.csv 2, b1.csv,b2.csv 2."
        in printed(capsys, "compare", "a[x]_*.csv", "b1.csv,b2.csv")["notes"][-1]
    )
    assert "at least two models" in refused(capsys, "compare", "b1.csv")

    runs = [*Run(**QUICK).over_seeds(2), Run(**QUICK, model="logistic")]
    aucs = [stages.score(run).query("split == 'test' and metric == 'auc'").iloc[0] for run in runs]
    result = printed(capsys, "compare", *(run.folder for run in runs), "--metrics", "auc")
    assert result["scores"][0]["value"] == pytest.approx(aucs[2].value - (aucs[0].value + aucs[1].value) / 2)
    assert result["notes"][0].startswith("SYNTHETIC")
    rescored = printed(capsys, "score", Path(runs[0].folder), "--metrics", "auc")["scores"][0]
    assert rescored == aucs[0].to_dict()


def test_every_kind_of_scorer_gives_a_subset_the_values_of_its_cases():
    rng = np.random.default_rng(0)
    masks = [MaskPair(*rng.integers(3, size=(2, 6, 6)), (1.0, 2.0)) for _ in range(12)]
    true, found = (
        pd.DataFrame(rng.uniform(8, 12, (24, 5)), columns=ellipses.ELLIPSE).assign(
            image=np.arange(24) // 2, label=np.arange(24) % 2, score=rng.random(24)
        )
        for _ in range(2)
    )
    similarity = rng.random((12, 12))

    class Weighted(CaseMeans):
        """A user's subclass, which holds a column that its parent does not know."""

        def evaluate(self, weights):
            return super().evaluate(weights * np.arange(self.cases))

    scorers = [
        Segmentation(lambda: masks, list(segmentation.METRICS), {}, 1.0),
        ellipses.Ellipses(true, found, 12, ["a", "b"], ellipses.METRICS),
        Retrieval(lambda: [similarity], None, ["hit@2"]),
        Weighted({("mean", "all"): rng.random(12)}, 12),
        Classification("binary", LABELS[:12], rng.random((12, 2)), ["macro_f1"], threshold=rng.random((12, 1))),
    ]
    for scorer in (*scorers, Together({"": scorers[0], "own_": scorers[3]})):
        check_subset(scorer)
