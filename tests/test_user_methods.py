"""A user's method takes the place of a benchmark's own."""

import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import MEDBENCH, refused
from sklearn.metrics import roc_auc_score

from medbench import MedbenchError, Run, check_port, report, stages

CENTROIDS = """
import numpy as np, zlib
from medbench.plugins import Checkpoint, Method, Predicted

def flat(split):
    return split.images[:].reshape(len(split), -1) / 255

class Centroids(Method):
    def fit(self, train, val, context):
        splits = [train, val, *context.dataset.splits.values()]
        context.record["seen"] = sorted({zlib.crc32(each.tobytes()) for split in splits for each in split.images[:]})
        context.record["labelled"] = len({case for each in splits if each.labels is not None for case in each.ids})
        members = train.multi_hot(len(context.dataset.classes)).T
        return Checkpoint({"means": members @ flat(train) / np.maximum(members.sum(1, keepdims=True), 1)})

    def predict(self, checkpoint, split, context):
        splits = [split, *context.dataset.splits.values()]
        assert all(each.labels is None and each.truth is None for each in splits)
        nearness = 1 / (1 + np.linalg.norm(flat(split)[:, None] - checkpoint.weights["means"], axis=2))
        scores = nearness / nearness.sum(axis=1, keepdims=True)
        return Predicted.of(split, scores)

METHOD = Centroids()
"""
OTHERS = """
from dataclasses import replace
import numpy as np
from medbench.plugins import Checkpoint, Method, Predicted

class Untrained(Method):
    def fit(self, train, val, context):
        context.record["has_truth"] = train.truth is not None
        return Checkpoint()

class Dark(Untrained):
    tasks = ("segmentation2d", "localization")

    def predict(self, checkpoint, split, context):
        masks = [split.images[row][..., 0] < 60 for row in range(len(split))]
        return Predicted.of(split, np.ones((len(split), len(context.dataset.classes))), masks)

class Middle(Untrained):
    def predict(self, checkpoint, split, context):
        boxes = [np.array([[0, 0.9, 0, 0, 20, 20, 30, 30]])] * len(split)
        return Predicted.of(split, np.ones((len(split), len(context.dataset.classes))), boxes)

class Normal(Untrained):
    def predict(self, checkpoint, split, context):
        assert split.texts is None
        return replace(Predicted.of(split, np.zeros((len(split), 0))), texts=["The lungs are clear."] * len(split))

class Paired(Untrained):
    def predict(self, checkpoint, split, context):
        vectors = np.stack([np.eye(len(split))] * 2, axis=1)
        return replace(Predicted.of(split, np.zeros((len(split), 0))), embeddings=vectors)
"""
SMALL = {"dataset": "phantom", "limit": 24}
MINE = "mine.py:METHOD"


@pytest.fixture(autouse=True)
def files():
    Path("mine.py").write_text(CENTROIDS)
    Path("others.py").write_text(OTHERS)


def headline(run, metric):
    return stages.score(run).query("split == 'test' and group == 'all' and metric == @metric")["value"].item()


@pytest.mark.parametrize(
    ("benchmark", "params"),
    [("medmnist", {}), ("openmedia", {"task": "classification"}), ("benchmd", {"modality": "cxr"}), ("benchx", {})],
)
def test_it_is_scored_and_labelled_and_its_fit_sees_no_test_case(benchmark, params):
    run = Run(benchmark, model=MINE, **SMALL | params)
    splits, inference = run.dataset.splits, stages.infer(run)
    shown = {zlib.crc32(image.tobytes()) for name in ("train", "val") for image in splits[name].images[:]}
    assert set(inference.record["seen"]) == shown
    assert set(inference.predictions.splits) == set(splits) - {"train"} != {"val"}
    assert all(words in stages.summarize(run).title for words in (MINE, "own method (limit=24)", "numpy"))
    assert ("baseline" in inference.record) == (benchmark in ("openmedia", "benchx"))
    assert report([run]).leaderboards["setup"].str.contains(f"{MINE}.*own method").any()


def test_the_test_cases_have_no_bearing_on_its_weights_and_its_scores_are_its_own():
    run = Run(model=MINE, **SMALL)
    train, test = (run.dataset.splits[name] for name in ("train", "test"))
    pixels = [split.images[:].reshape(24, -1) / 255 for split in (train, test)]
    far = [1 + np.linalg.norm(pixels[1] - pixels[0][train.labels == label].mean(0), axis=1) for label in (0, 1)]
    assert headline(run, "auc") == pytest.approx(roc_auc_score(test.labels, far[0] / far[1]))
    Path("mine.py").write_text(CENTROIDS.replace("members = train", 'members = context.dataset.splits["test"]'))
    with pytest.raises(MedbenchError, match=r"failed at line 13 \(KeyError: 'test'"):
        stages.infer(run.but())


def test_it_gets_only_the_labels_that_the_protocol_allows():
    budget = Run("benchmd", model=MINE, modality="fundus", labels=1, **SMALL)
    assert stages.infer(budget).record["labelled"] <= 24 + len(budget.dataset.classes) and "labels-1" in budget.title
    tenth = Run("benchx", model=MINE, dataset="phantom", fraction=10)
    cases = len(tenth.dataset.fractions[10]) + len(tenth.dataset.splits["val"])
    assert len(stages.infer(tenth).record["seen"]) == cases and "10%" in tenth.title
    weak = Run("openmedia", model="others.py:Dark", task="localization", **SMALL)
    assert not stages.infer(weak).record["has_truth"] and len(stages.score(weak))


def test_the_windows_of_a_scan_are_scored_as_one_case():
    run = Run("benchmd", model=MINE, modality="ct", **SMALL)
    assert stages.infer(run).split("val")[1].ids.tolist() == list(dict.fromkeys(run.dataset.splits["val"].sources))


def test_its_masks_are_scored_as_they_are_and_measured_by_medvision():
    run = Run("openmedia", model="others.py:Dark", **SMALL)
    test = run.dataset.splits["test"]
    np.testing.assert_array_equal(stages.infer(run).split()[1].found[3](), test.images[3][..., 0] < 60)
    assert 0 < stages.score(run)["value"].iloc[0] < 1
    for benchmark, params in (("benchx", {"task": "segmentation"}), ("medvision", {})):
        summary = stages.summarize(Run(benchmark, model="others.py:Dark", **SMALL | params))
        assert "others.py:Dark" in summary.title and len(summary.baseline)


def test_boxes_reports_and_embeddings_are_scored():
    assert len(stages.summarize(Run("openmedia", model="others.py:Middle", task="detection", **SMALL)).scores)
    written = Run("benchx", model="others.py:Normal", task="report", **SMALL)
    assert 0 < headline(written, "bleu1") < 1 and len(stages.summarize(written).baseline)
    assert headline(Run("benchx", model="others.py:Paired", task="retrieval", **SMALL), "hit@1") == 1


def test_its_code_and_parameters_are_in_the_key():
    first = Run(model=MINE, **SMALL)
    folders = {first.folder, first.but(epochs=3).folder}
    Path("mine.py").write_text(f"# A comment.\n{CENTROIDS}")
    assert first.but().folder == first.folder
    Path("mine.py").write_text(CENTROIDS.replace("/ 255", "/ 256"))
    assert len(folders | {first.but().folder}) == 3


def test_its_checkpoint_predicts_again_but_never_chooses_code():
    run = Run(model=MINE, **SMALL)
    scores = stages.infer(run).split()[1].scores
    np.testing.assert_array_equal(stages.infer(run.but(checkpoint=run.folder)).split()[1].scores, scores)
    for model, message in (("auto", "never chooses code"), ("others.py:Middle", f"holds a {MINE}")):
        with pytest.raises(MedbenchError, match=message):
            stages.infer(run.but(checkpoint=run.folder, model=model))


def test_one_that_uses_a_backend_is_neither_timed_nor_ported():
    plan = "    def configure(self, params, dataset):\n        return Plan(framework=params.backend)\n\n    def fit("
    Path("mine.py").write_text(CENTROIDS.replace("    def fit(", plan).replace("Method, ", "Method, Plan, "))
    run = Run("openmedia", model=MINE, task="classification", **SMALL)
    assert "pytorch" in run.title and not run.timed and "cannot port" in check_port(run).reason
    assert run.but(lr=0.5).folder != run.folder
    with pytest.raises(MedbenchError, match="not timed"):
        stages.efficiency(run)


def test_an_installed_package_names_its_method_in_an_entry_point():
    info = Path("mine-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[medbench.methods]\ncentroids = mine:METHOD\n")
    command = [*MEDBENCH, "run", "medmnist", "-p", "dataset", "phantom", "-p", "model", "centroids"]
    assert "mine:METHOD, own method" in subprocess.check_output(command, text=True)


def test_planning_imports_no_framework():
    code = f"""
import sys
from medbench import Run
for name, model in [("medmnist", {MINE!r}), *((name, "auto") for name in ("openmedia", "benchmd", "benchx"))]:
    Run(name, dataset="phantom", limit=8, model=model).folder
assert not {{"torch", "mindspore"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


RETURN = "return Predicted.of(split, scores)"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (RETURN, "return Predicted.of(split, scores[:, 1])", "scores shaped (24,). The shape must be (24, 2)"),
        (RETURN, "return Predicted.of(split, scores[1:])", "scores shaped (23, 2)"),
        (RETURN, "return Predicted.of(split.subset(np.arange(5)), scores[:5])", "5 cases that are not the 24 of val"),
        (RETURN, "return Predicted.of(split.subset(np.arange(24)[::-1]), scores)", "in their order"),
        (RETURN, "return Predicted.of(split, scores * np.nan)", "not finite"),
        (RETURN, "return Predicted.of(split, np.log(scores))", "Give probabilities"),
        (RETURN, "return scores", "returned a ndarray from predict"),
        (RETURN, "return 1 / 0", "failed at line 21 (ZeroDivisionError"),
        ("return Checkpoint(", "return dict(", "returned a dict from fit"),
        ('{"means":', '{"tree": object(), "means":', "weights that are not numbers: tree"),
        ("= sorted({", "= set({", "record"),
        (
            "    def fit(",
            "    tasks = ['detection']\n\n    def fit(",
            "predicts detection, and the task of phantom is binary",
        ),
        ("def predict(", "def guess(", "abstract"),
    ],
)
def test_a_faulty_method_gets_one_clear_error_and_leaves_no_run(capsys, old, new, message):
    Path("mine.py").write_text(CENTROIDS.replace(old, new))
    said = refused(capsys, "run", "medmnist", "-p", "dataset", "phantom", "-p", "limit", 24, "-p", "model", MINE)
    assert MINE in said and message in said and not list(Path("runs").rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("< 60 for", "for", "other classes for"), ("[..., 0]", "[1:, :, 0]", "a mask for"), (", masks)", ")", "`found`")],
)
def test_faulty_masks_are_refused(old, new, message):
    Path("others.py").write_text(OTHERS.replace(old, new))
    with pytest.raises(MedbenchError, match=message):
        stages.infer(Run("openmedia", model="others.py:Dark", **SMALL))
