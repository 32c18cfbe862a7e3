import statistics

import numpy as np
import pytest
from helpers import QUICK, arrays, save_npz

from medbench import Run, plots, report, stages
from medbench.display import tables


@pytest.mark.parametrize(
    ("dataset", "task", "params"),
    [("phantom", "binary", {"model": "logistic"}), ("phantom-3d-rgb", "multilabel", {"epochs": 1, "limit": 32})],
)
def test_every_table_and_figure_of_a_synthetic_run_says_so(dataset, task, params):
    run = Run(dataset=dataset, task=task, size=8, **params)
    summary, inference, data = stages.summarize(run), stages.infer(run), stages.data(run)
    figures = [plots.samples(data), plots.intervals(summary), plots.worst_errors(inference, data)]
    figures += [plot(inference) for plot in (plots.learning_curves, plots.roc, plots.confusion)]
    for figure in [*figures, plots.seeds(report([run]).scores)]:
        assert figure.get_suptitle().startswith("SYNTHETIC") and figure.axes and figure.png().startswith(b"\x89PNG")
    shown = [run, data, data.balance(), stages.audit(run), inference, inference.table(), summary, summary.scores]
    assert all("synthetic" in repr(each).lower() for each in [*shown, report([run])])
    assert summary.published.empty


def test_the_confusion_matrix_is_scikit_learns():
    from sklearn.metrics import confusion_matrix

    inference = stages.infer(Run(dataset="phantom", task="multiclass", model="logistic", size=8))
    _, test = inference.split()
    printed = [int(text.get_text()) for text in plots.confusion(inference).axes[0].texts]
    assert printed == confusion_matrix(test.labels, test.scores.argmax(axis=1)).ravel().tolist()


def test_class_names_stay_text():
    names = np.array(["$\\oops$", "'=quoted", "<b>x</b>", "=1+1", "NA", "all"])
    content = arrays(classes=6, counts=(36, 12, 12))
    content |= {key: names[labels] for key, labels in content.items() if key.endswith("labels")}
    content["test_labels"][content["test_labels"] == "<b>x</b>"] = "NA"
    run = Run(dataset=save_npz(**content), model="logistic")
    summary = stages.summarize(run)
    assert set(summary.scores["group"]) == {*names.tolist(), "class all"}
    assert ",=1+1," not in (run.folder / "scores.csv").read_text()
    assert "no positive case (1): &lt;b&gt;x" in summary.markdown() and "<b>" not in summary.markdown()
    assert tables.escape("a|b *c* [d](e) macro_f1 _g_") == r"a\|b \*c\* \[d\](e) macro_f1 \_g\_"


def test_only_runs_that_differ_in_seed_alone_are_averaged():
    seeds = Run(**QUICK).over_seeds(3)
    others = [seeds[0].but(size=10), seeds[0].but(task="ordinal")]
    aucs = [stages.score(run).query("split == 'test' and metric == 'auc'")["value"].iloc[0] for run in seeds + others]
    table = report(seeds + others).table()
    assert table["seeds"].tolist() == [3, 1, 1]
    assert table["auc"][0] == f"{statistics.mean(aucs[:3]):.3f} ± {statistics.stdev(aucs[:3]):.3f}"
    assert table["setup"][1].endswith("task=binary, size=10")
    assert sorted(report("runs").table()["auc"]) == sorted(table["auc"])
