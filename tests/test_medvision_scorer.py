"""The scorer's commands and functions, users' files, and the intervals and comparisons that it adds."""

import gzip
import json
import math
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import overall, printed
from medvision_files import MODEL, load, only, parse, parsed, record, save, scored, summarizer

import medbench
from medbench.medvision import analyze
from medbench.medvision.eval_utils import parse_sample_indices
from medbench.medvision.scorer import labels

BOX = "0.25, 0.25, 0.75, 0.5"


def command(module, *arguments, code=None):
    start = ["-c", code] if code else ["-m", f"medbench.medvision.{module}"]
    return subprocess.run([sys.executable, *start, *map(str, arguments)], capture_output=True, text=True, check=False)


def test_the_commands_take_the_official_flags_and_end_a_mistake_with_one_message():
    save("TL", ["22, 12", "20, 10"])
    assert command("parse_outputs", "--task_type", "TL", "--model_dir", MODEL, "-p", 2).returncode == 0
    done = command("summarize_TL_task", "--task_dir", "results", "--limit", 1, "--models", "model")
    assert "Weighted Average MAE: 2.0000, MRE: 0.1500" in done.stdout
    done = command("summarize_AD_task", "--task_dir", "results")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "holds TL samples, not AD" in done.stderr


def test_the_commands_import_nothing_heavy():
    code = "import sys, medbench.medvision.parse_outputs, medbench.medvision.summarize_TL_task; print(*sys.modules)"
    modules = set(command("", code=code).stdout.split())
    assert "numpy" in modules and not modules & {"pandas", "scipy", "torch", "pydantic", "nibabel"}


def test_sample_indices():
    good = {"[0:3]": [0, 1, 2], " 1,3 ": [1, 2], "[0, 10, 5]": [0, 5], "3:1": [], "2,-2,-2": [2, 0]}
    assert {text: parse_sample_indices(text) for text in good} == good
    for text in ("[5]", "[:3]", "[0:10:2]", "0,4,0", "", "[1:3", "1,2,3,4", "a:b"):
        with pytest.raises(ValueError, match="Sample indices take"):
            parse_sample_indices(text)


@pytest.mark.parametrize("alike", [False, True])
def test_a_record_passes_through_whole(alike):
    odd = {"note": 'NaN "x": NaN [\n]', "harness": [math.nan, {"a": math.nan}], "big": 10**30}
    extras = [odd, {"harness": math.nan}, {"far": math.inf}, {"half": "\ud83d"}, {'a"b': 1, "é": "≈"}, {}]
    extras = [{"harness": {"a": each}, "note": "NaN"} for each in (math.nan, 1, "NaN")] if alike else extras
    path = save("Detection", [record("Detection", BOX, **extra) for extra in extras])
    assert only(scored("Detection"))["IoU"] == 0.5
    for raw, row in zip(load(path), parsed(path), strict=True):
        assert str({key: row[key] for key in raw}) == str(raw)
        assert (row["avgIoU"], row["box_img_ratio"], len(row)) == ({"IoU": 0.5}, 0.25, len(raw) + 8)


@pytest.mark.parametrize("form", ["utf-8-sig", "utf-16", "cp1252", "\r\n", "\r", "gz", "utf-8"])
def test_a_file_as_people_save_it_gives_the_same_figures(form):
    path = save("TL", ["<think>é</think><answer>22, 12</answer>", record("TL", "none", avgMAE={"MAE": math.nan})])
    expected = str(scored("TL"))
    separators = (",", ":") if form == "utf-8" else None
    text = "\n".join(json.dumps(row, ensure_ascii=False, separators=separators) for row in load(path))
    if form == "gz":
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(text.encode()))
        path.unlink()
    else:
        path.write_bytes(text.replace("\n", form).encode() if form.isspace() else text.encode(form))
    parse("TL", rm_old=True)
    assert str(scored("TL")) == expected and parsed(path)[0]["resps"][0][0].startswith("<think>é")


def test_a_summary_reads_the_parsed_file_as_it_now_is():
    path = save("Detection", [BOX, ".25, .25, .75, .75"])
    noted = scored("Detection")
    for note in (MODEL / "parsed").glob(".*"):
        note.write_bytes(note.read_bytes()[:-9])
    summary = MODEL / "parsed/summary_metrics_detect_Task.json"
    summarizer("Detection").main(model_dir=MODEL, rules="official")
    assert load(summary) == noted and only(noted)["IoU"] == 0.25
    parse("Detection", rules="official")
    summarizer("Detection").main(model_dir=MODEL)
    assert only(load(summary))["IoU"] == 0.75
    output = MODEL / "parsed" / path.name
    output.write_text(output.read_text().replace('["25,25,75,75"]', '["0,0,1.0,1.0"]'))
    summarizer("Detection").main(model_dir=MODEL, rules="official")
    assert only(load(summary))["IoU"] == 0.375


def test_a_missing_image_size_is_read_from_the_mask():
    nibabel.Nifti1Image(np.zeros((10, 20, 3), np.uint8), np.eye(4)).to_filename("mask.nii.gz")
    doc = {"image_size_2d": None, "mask_file": "mask.nii.gz", "bounding_boxes": {"dimensions": [[5, 4]]}}
    path = save("Detection", [record("Detection", BOX, doc)])
    parse("Detection")
    assert (parsed(path)[0]["doc"]["image_size_2d"], parsed(path)[0]["box_img_ratio"]) == ([10, 20], 0.1)


def test_tasks_that_share_a_results_file_each_get_their_figures():
    save("TL", ["22, 12"])
    save("TL", ["24, 14"], "MSD_TumorLesionSize_Task05_Axial")
    parse("TL")
    results = load(MODEL / "parsed/20260101_000000_results.json")["results"]
    assert {name[:3]: each["avgMAE,none"] for name, each in results.items()} == {"KiT": "2.0", "MSD": "4.0"}


def test_own_tables_come_before_medvision_ds_and_that_before_ours(monkeypatch):
    save("Detection", [BOX])
    assert list(scored("Detection")) == ["Kidney Tumor/Lesion @ CT (A)"]
    package = Path("site/medvision_ds/datasets/KiTS23")
    package.mkdir(parents=True)
    plan = {"image_modality": "MRI", "labels_map": {"2": "aorta"}}
    (package / "preprocess_segmentation.py").write_text(f"benchmark_plan = {{'tasks': [{plan}]}}")
    monkeypatch.syspath_prepend(Path("site").absolute())
    labels._installed.cache_clear()
    try:
        assert list(scored("Detection")) == ["Artery @ MR (A)"]
        own = {"image_modality": "X-ray", "labels_map": {"2": "screw"}}
        Path("mine.json").write_text(json.dumps({"datasets": {"KiTS23": {"segmentation": {"01": own}}}}))
        assert list(scored("Detection", label_tables=["mine.json"])) == ["screw @ XR (A)"]
    finally:
        labels._installed.cache_clear()
        for name in [name for name in sys.modules if name.startswith("medvision_ds")]:
            del sys.modules[name]


def test_the_official_functions_give_the_summaries_step_by_step():
    ad, tl, boxes = map(summarizer, ("AD", "TL", "Detection"))
    assert ad.cal_metrics_AD_task({"filtered_resps": ["12"], "target": "8"})["avgMRE"] == {
        "MRE": pytest.approx(0.5),
        "success": True,
    }
    assert tl.cal_metrics_TL_task({"filtered_resps": ["12"], "target": "[8, 4]"})["SuccessRate"] == {"success": False}
    assert ad.process_label_group("x", {"targets": ["0.05"], "responses": ["1"]}) == ("x", None)

    save("AD", ["11", "13"], folder=Path("ad/model"))
    parse("AD", task_dir="ad")
    ad.process_parsed_file_in_model_folder("ad/model")
    (paths,) = ad.find_and_group_jsonl_files("ad/model/parsed").values()
    figures = ad.calculate_summary_metrics_per_anatomy_AD_task(ad.process_combined_jsonl_files(paths, None))
    assert str(figures) == str(load(Path("ad/model/parsed/summary_metrics_AD_Task.json")))
    ad.print_model_summaries("ad")
    assert "MAE: 2.0000" in Path("ad/summary_AD_task.txt").read_text()

    path = save("TL", ["22, 12", "24, 14"], folder=Path("tl/model"))
    parse("TL", task_dir="tl")
    (row,) = tl.process_jsonl_file_TL_task(path.parent / "parsed" / path.name, 1)
    assert row[:6] == ("CT", "kidney tumor", "[20.0, 10.0]", ["22,12"], 1, 2) and row[6]["slice_idx"] == 0
    assert tl.process_jsonl_file_TL_task(path.parent / "parsed" / path.name, None, {("Images/a.nii.gz", 2, 0, 1)}) == []
    tl.process_parsed_file_in_model_folder("tl/model")
    values = load(Path("tl/model/parsed/summary_values_TL_Task.json"))
    assert only(tl.calculate_summary_metrics_per_anatomy_TL_task(values))["avgMAE"] == 3
    assert tl.process_label_group_TL("x", only(values))[1]["num_samples"] == 2
    tl.print_model_summaries("tl")
    assert "MAE: 3.0000" in Path("tl/summary_TL_task.txt").read_text()

    path = save("Detection", [BOX] * 50)
    parse("Detection")
    assert boxes.process_jsonl_file_detection_task(MODEL / "parsed" / path.name, 1)[0][3:] == (
        ["0.25,0.25,0.75,0.5"],
        1,
        2,
    )
    boxes.process_parsed_file_in_model_folder(MODEL)
    values = load(MODEL / "parsed/summary_values_detect_Task.json")
    assert only(boxes.calculate_summary_metrics_per_anatomy_detection_task(values))["IoU"] == 0.5
    (MODEL / "parsed/summary_metrics_anatomy_vs_lesion_detect_Task.json").unlink()
    boxes.group_anatomy_vs_tumor_lesion(MODEL / "parsed")
    boxes.print_summary_metrics("results")
    assert load(Path("results/summary_metrics_all_models_detect_Task.json"))["model"]["T/L"]["total_samples"] == 50


def volumes(folder, bias=0.0, slices=10):
    """Forty volumes, whose slices all share their volume's error."""
    errors = np.random.default_rng(0).uniform(0, 5, 40)
    rows = [
        record("AD", f"{10 + bias + error:.4f}", {"image_file": f"/{folder.name}/Ceph-Biometrics-400/{at}.nii"})
        for at, error in enumerate(errors)
        for _ in range(slices)
    ]
    save("AD", rows, folder=folder)
    return errors


def test_intervals_resample_volumes_and_comparisons_are_paired(capsys):
    errors = volumes(MODEL)
    row = medbench.score(None, MODEL, metrics=["mae"]).iloc[0]
    assert (row["value"], row["n"]) == (pytest.approx(errors.mean(), abs=1e-4), 400)
    assert 1 < (row["high"] - row["low"]) / (2 * 2.02 * errors.std(ddof=1) / 40**0.5) < 1.4
    volumes(Path("results/other"), bias=0.1)
    (paired,) = printed(capsys, "compare", MODEL, "results/other", "--metrics", "mae")["scores"]
    assert [paired[name] for name in ("value", "low", "high")] == pytest.approx([0.1] * 3, abs=0.02)


@pytest.mark.parametrize("rules", ["official", "corrected"])
@pytest.mark.parametrize("task", ["AD", "TL"])
def test_the_overall_scores_are_the_reports(task, rules):
    said = {"AD": ["11", "19", "35"], "TL": ["21, 11", "29, 19", "60, 50"]}[task]
    docs = [{"slice_dim": at, "biometric_profile": {"metric_type": "distance", "metric_key": at}} for at in range(3)]
    answers = [(said[0], 0), (said[1], 0), ("none", 0), (said[2], 1), ("none", 2), ("none", 2)]
    save(task, [record(task, text, docs[group]) for text, group in answers])
    scored(task, rules)
    ours, text = (
        overall(medbench.score(None, MODEL, rules=rules, resamples=0)),
        Path(f"results/summary_{task}_task.txt").read_text(),
    )
    assert f"MAE: {ours['mae']:.4f}, MRE: {ours['mre']:.4f}" in text and f"SR: {ours['success_rate']:.4f}" in text


def test_analyze_compares_on_shared_questions_and_shows_failures_as_text(capsys):
    save("AD", ["11", "12", "=cmd|<answer>3 cm</answer>", "<answer>4"])
    save("AD", ["13", "15"], folder=Path("results/other"))
    parse("AD")
    analyze.main(task_type="AD", task_dir="results", rules="corrected", output_dir="out")
    assert "=cmd\\|&lt;answer&gt;3 cm" in capsys.readouterr().out
    failures = pd.read_csv("out/failures.csv").set_index("reason")
    assert failures["share"].to_dict() == {"other unit": 0.25, "answer block never closed": 0.25}
    assert failures.iloc[0, -1].startswith("'=cmd")
    paired = pd.read_csv("out/comparison.csv").set_index("metric").loc["mae"]
    assert (paired["model"], paired["value"], paired["n"]) == ("other", 2.5, 2)


def test_rules_are_never_mixed_unawares(capsys):
    nibabel.Nifti1Image(np.zeros((30, 40, 2), np.uint8), np.diag([2.0, 2, 2, 1])).to_filename("a.nii")
    save("TL", [record("TL", "<answer>22, 12</answer> or 100 200", {"image_file": "a.nii"})])
    scored("TL", "legacy")
    with pytest.raises(medbench.MedbenchError, match="has a summary under the corrected rules"):
        summarizer("TL").print_model_summaries("results")
    summarizer("TL").main(task_dir="results")
    assert "MAE: 2.0000, MRE: 0.1500, SR: 1.0000, nMAE: 0.0200" in capsys.readouterr().out


def test_skip_existing_loses_nothing_that_a_judge_added():
    path = save("AD", ["11"])
    parse("AD")
    output = MODEL / "parsed" / path.name
    output.write_text(judged := output.read_text().replace("{", '{"LLM_filtered_resps": ["9"], ', 1))
    parse("AD", skip_existing=True)
    assert output.read_text() == judged
    parse("AD", skip_existing=True, limit=5)
    assert [each.read_text() for each in output.parent.glob("*.old")] == [judged]


def test_one_models_bad_files_stop_no_other_and_an_outdated_parse_is_refused(capsys):
    save("TL", ["22, 12"], "Mine_TumorLesionSize_Task01_Axial", folder=Path("results/first"))
    save("TL", ["22, 12"])
    parse("TL")
    with pytest.raises(medbench.MedbenchError, match="first: 1 samples are left out, for unknown: dataset Mine"):
        summarizer("TL").main(task_dir="results")
    assert "Model: model" in capsys.readouterr().out
    save("TL", ["22, 12"] * 2)
    with pytest.raises(medbench.MedbenchError, match="has changed since it was parsed"):
        summarizer("TL").main(task_dir="results")
