"""Questions, their true answers, the pictures that go with them, and whole runs."""

import json
import re
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from chat_server import chat_server, completion
from helpers import hub_model, overall, printed
from medvision_files import load, only, parse, record, save, summarizer
from skimage import draw, measure

from medbench import MedbenchError, Run, report, stages
from medbench.benchmarks.medvision.hub import size_seen
from medbench.data import calipers

SPACING = "The pixel size for this image is {:.3f} mm (width) x {:.3f} mm (height)."


def nifti(path, voxels, spacing=(1, 1, 1), turned=False):
    """`voxels` are upright. A turned file holds the same volume with its axes in another order and direction."""
    image = nibabel.Nifti1Image(voxels, np.diag([*spacing, 1.0]))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image.as_reoriented([[2, -1], [0, 1], [1, -1]]) if turned else image).to_filename(path)


def ruler(request):
    """A model that measures the white block's height and width by the pixel size that it is told."""
    width_mm, height_mm = map(float, re.search(r"([\d.]+) mm \(width\) x ([\d.]+) mm", request.prompt).groups())
    white = np.asarray(request.image.convert("L")) > 127
    return completion(f"<answer>{white.any(1).sum() * height_mm:.2f}, {white.any(0).sum() * width_mm:.2f}</answer>")


def answers_of(run):
    return np.array([text.split(",") for text in stages.infer(run).table()["answer"]], float)


def test_boxes_distances_and_angles_worked_on_paper():
    region = np.zeros((10, 20), bool)
    region[2:5, 4:16] = True
    assert calipers.box_of(region) == [4 / 20, 6 / 10, 15 / 20, 8 / 10]
    assert calipers.distance_mm(np.array([[1, 1], [2, 9]]), (3, 0.5)) == 5
    lines = np.array([[0, 0], [1, -2], [5, 5], [5, 9]])
    assert calipers.angle_degrees(lines, (2, 1)) == pytest.approx(45)


def test_axes_agree_with_scikit_images_fit_in_millimetres():
    rng = np.random.default_rng(0)
    for _ in range(20):
        region, spacing = np.zeros((120, 120), bool), rng.uniform(0.5, 1.5, 2)
        region[draw.ellipse(60, 60, *rng.uniform(15, 50, 2), rotation=rng.uniform(0, 3))] = True
        outline = np.argwhere(
            measure.label(region) & ~np.all([np.roll(region, step, axis) for step in (1, -1) for axis in (0, 1)], 0)
        )
        theirs = sorted(2 * np.array(measure.EllipseModel.from_estimate(outline * spacing).axis_lengths))[::-1]
        ends = calipers.axis_ends(region, spacing)
        assert [calipers.distance_mm(pair, spacing) for pair in (ends[:2], ends[2:])] == pytest.approx(
            theirs, rel=0.003
        )


def test_hc18s_axes_give_its_published_circumferences(real_data):
    published = pd.read_csv(real_data("hc18") / "training_set_pixel_size_and_HC.csv", index_col=0).iloc[:, 1]
    questions = Run("medvision", dataset="hc18").dataset.questions
    assert len(questions) > 30
    for question in questions:
        a, b = (
            np.array(json.loads(question.target)) + question.spacing_mm[0]
        ) / 2  # through the outline's pixel centres
        ramanujan = np.pi * (3 * (a + b) - np.sqrt((3 * a + b) * (a + 3 * b)))
        assert ramanujan == pytest.approx(published[Path(question.doc["image_file"]).name], rel=0.003)


@pytest.mark.parametrize("turned", [False, True])
def test_a_nifti_folder_is_asked_about_at_the_size_that_the_model_sees(turned):
    """An ellipse of 48 by 18 mm, on pixels of 1 by 0.5 mm. In the last slice it has a twin, so that is not asked."""
    mask = np.zeros((64, 50, 4), np.uint8)
    mask[(*draw.ellipse(30, 22, 24.4, 18.4), slice(1, 4))] = 1
    mask[60:, 46:, 3] = 1
    for case in range(5):
        nifti(f"mine/images/{case}.nii.gz", mask * np.float32(100 + case), (1, 0.5, 3), turned)
        nifti(f"mine/masks/{case}.nii.gz", mask, (1, 0.5, 3), turned)
    with chat_server(ruler) as (url, requests):
        run = Run("medvision", dataset="mine", model="openai:ruler", base_url=url, size=200, classes="cyst")
        assert answers_of(run) == pytest.approx(np.array([[48.8, 18.4]] * 2), rel=0.02)
    assert requests[0].image.size == (200, 200) and "cyst" in requests[0].prompt
    assert json.loads(run.dataset.questions[0].target) == pytest.approx([48, 18], rel=0.02)
    assert "1 in several pieces" in run.notes[-1]
    scores = overall(stages.score(run))
    assert scores["nmae"] == pytest.approx(scores["mae"] / np.hypot(64, 25))
    box = run.but(task="Detection").dataset.questions[0]
    assert json.loads(box.target) == [4 / 50, 10 / 64, 40 / 50, 58 / 64] and box.doc["slice_idx"] == 1


@pytest.mark.parametrize("turned", [False, True])
def test_landmarks_give_distances_and_angles_in_physical_space(turned):
    points = {"a": [4, 4, 2], "b": [7, 12, 2], "c": [4, 20, 2], "d": [9, 9, 5]}
    stored = {name: [j, 7 - k, 15 - i] if turned else [i, j, k] for name, (i, j, k) in points.items()}
    for case in range(5):
        nifti(f"mine/{case}.nii", np.full((16, 24, 8), case, np.int16), (1, 0.5, 3), turned)
    content = {"distances": {"span": ["a", "b"], "oblique": ["a", "d"]}, "angles": {"tilt": [["a", "b"], ["c", "a"]]}}
    content["images"] = {f"{case}.nii": {"points": stored} for case in range(5)}
    Path("mine/landmarks.json").write_text(json.dumps(content))
    dataset = Run("medvision", dataset="mine", task="AD").dataset
    assert {each.group: float(each.target) for each in dataset.questions} == pytest.approx(
        {"mine_distance_span": 5, "mine_angle_tilt": np.degrees(np.arctan(3 / 4))}
    )
    assert {fault.kind for fault in dataset.faults} == {"not in one slice"}
    for question in dataset.questions:
        assert (question.doc["slice_dim"], question.doc["slice_idx"]) == (2, 2)
        marks = dataset.splits["test"].truth[question.row]()
        assert question.measure(marks) == pytest.approx([float(question.target)], rel=0.02)


def official_records(prompt, name="KiTS23_TumorLesionSize_Task01_Axial", **fields):
    """A block of 40 by 16 mm in a CT slice of 30 by 40 pixels of 2 mm."""
    volume = np.full((30, 40, 3), -1000, np.int16)
    volume[5:25, 4:12, 1] = 1000
    nifti("scans/KiTS23/Images/a.nii.gz", volume, (2, 2, 5))
    docs = [{"slice_idx": 1, "image_file": f"/elsewhere/Data/KiTS23/Images/{each}.nii.gz"} for each in "ab"]
    save(
        "TL",
        [record("TL", "old", doc, input=prompt, target="[40.0, 16.0]", **fields) for doc in docs],
        name,
        folder=Path("old"),
    )
    return {"dataset": "old", "images": "scans", "model": "openai:ruler"}


@pytest.mark.parametrize(("size", "sent"), [(None, (160, 240)), (256, (256, 256))])
def test_official_prompts_go_unchanged_with_a_picture_that_makes_them_true(size, sent):
    params = official_records(prompt := f"How large? {SPACING.format(0.5, 0.25)}")
    with chat_server(ruler) as (url, requests):
        run = Run("medvision", **params, base_url=url, size=size)
        assert answers_of(run) == pytest.approx(np.array([[40, 16]]), abs=0.3)
    assert (requests[0].prompt, requests[0].image.size) == (prompt, sent)
    assert (
        run.dataset.skipped["cases"] == 1
        and "line 2: /elsewhere/Data/KiTS23/Images/b.nii.gz" in run.notes[-2 + bool(size)]
    )
    assert stages.summarize(run).scores.iloc[0]["value"] < 0.02


def test_a_rounded_pixel_size_is_true_of_the_size_that_it_was_written_for():
    """80 mm over 1,000 pixels is 0.080, but so is 80 mm over 996."""
    params = official_records(SPACING.format(80 / 996, 60 / 996))
    with chat_server(ruler) as (url, requests):
        assert stages.infer(Run("medvision", **params, base_url=url, size=996)).record["padded"] == 0
    assert requests[0].image.size == (996, 996)


def test_a_prompt_that_cannot_be_made_true_is_refused_or_restated():
    params = official_records(SPACING.format(0.25, 0.25).replace(" ", "\xa0"))
    with chat_server(ruler) as (url, requests):
        run = Run("medvision", **params, base_url=url, size=120)
        with pytest.raises(MedbenchError, match="320 wide and 240 high, and this model sees it at 120 by 120"):
            stages.infer(run)
        assert not requests
        assert answers_of(run.but(restate_spacing=True)) == pytest.approx(np.array([[40, 16]]), abs=1.1)
    with pytest.raises(MedbenchError, match="learns from training masks"):
        _ = run.but(model="specialist").plan
    with pytest.raises(MedbenchError, match="Set task to TL"):
        _ = run.but(task="AD").plan


def test_a_scaled_prompt_keeps_its_picture_and_its_scale():
    scale = {"s_h": 2.0, "s_w": 2.0, "mode": "uniform"}
    params = official_records(
        SPACING.format(4, 4), "KiTS23_TumorLesionSize_Task01_Axial-scaledPS", pixel_size_scale=scale
    )
    with chat_server(ruler) as (url, _):
        run = Run("medvision", **params, base_url=url)
        assert answers_of(run).tolist() == [[80, 32]]
    assert overall(stages.score(run))["nmae"] == pytest.approx(28 / 200)


def test_the_size_seen_is_one_that_each_kind_of_processor_leaves_alone():
    import transformers

    assert size_seen(transformers.CLIPImageProcessor(), (100, 300)) == (224, 224)
    assert size_seen(transformers.Qwen2VLImageProcessor(), (512, 300)) == (504, 308)


@pytest.mark.slow
def test_a_real_vision_language_model_is_asked_at_its_own_size(monkeypatch):
    run = Run(
        "medvision",
        dataset="phantom",
        model="hf:HuggingFaceTB/SmolVLM-256M-Instruct",
        sample_indices="0:1",
        max_tokens=4,
    )
    hub_model(monkeypatch, lambda: stages.infer(run))
    (row,) = load(next(run.folder.glob("*.jsonl")))
    height_mm = row["doc"]["image_size_2d"][0] * row["doc"]["pixel_size"][0] / 512
    assert f"x {height_mm:.5f} mm (height)" in row["input"] and 0 < len(row["resps"][0][0]) < 60
    assert stages.infer(run).table()["failure"].tolist() == ["cut off at the token limit"]


@pytest.mark.parametrize("backend", ["pytorch", pytest.param("mindspore", marks=pytest.mark.long)])
def test_the_specialist_learns_to_measure_and_the_scorers_commands_read_its_files(backend, capsys):
    first = Run("medvision", dataset="phantom", epochs=12, limit=40)
    for task, metric, key in (("TL", "mre", "avgMRE"), ("AD", "mre", "avgMRE"), ("Detection", "iou", "IoU")):
        run = first.but(task=task, backend=backend, checkpoint=None if task == "TL" else first.folder)
        first = run if task == "TL" else first
        scores, paired = stages.score(run), stages.summarize(run).baseline.iloc[0]
        assert paired["low"] > 0 if task == "Detection" else paired["high"] < 0
        parse(task, task_dir=None, model_dir=run.folder, rules="corrected")
        summarizer(task).main(model_dir=run.folder, rules="corrected")
        groups = load(next(run.folder.glob("parsed/summary_metrics_[ATd]*.json")))
        ours = scores[scores["metric"] == metric].set_index("group")["value"]
        assert all(ours.get(name, ours["all"]) == pytest.approx(figures[key]) for name, figures in groups.items())
    assert only(groups)["num_samples"] == len(run.dataset.questions)
    capsys.readouterr()
    assert printed(capsys, "score", run.folder, "--metrics", "iou")["scores"][0]["value"] == ours["all"]
    assert report([run]).table().iloc[0]["setup"].startswith("phantom, Detection, specialist")
