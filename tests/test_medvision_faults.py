"""The 22 faults of medvision-bm 1.2.1, numbered as in docs/medvision.md."""

import json
import math
from pathlib import Path

import nibabel
import numpy as np
import pytest
from medvision_files import MODEL, file_figures, only, parse, parsed, record, save, scored, summarizer

from medbench import MedbenchError
from medbench.medvision.scorer import answers

NONE = "<think>I cannot tell.</think>"


def report(task, suffix=""):
    return Path(f"results/summary_{task}_task{suffix}.txt").read_text()


def read(text, count, rules="corrected", unit="mm"):
    return answers.read_answer(text if "<" in text else f"<answer>{text}</answer>", count, unit, rules)


@pytest.mark.parametrize(
    ("task", "said", "key"), [("AD", ["15", "3750"], "MRE<1.0"), ("Detection", ["0,0,1,1", "9,9,9,9"], "MAE<1.0")]
)
def test_1_the_last_share_counts_only_errors_below_one(task, said, key, capsys):
    save(task, said)
    assert only(scored(task, "corrected"))[key] == 0.5
    assert "official" not in capsys.readouterr().err
    assert only(scored(task))[key] == 1.0
    assert capsys.readouterr().err.count("the share below 1.0 counts 1 errors of 1 or more") == 1


def test_1_an_answer_of_zero_is_not_within_its_target():
    save("AD", ["0", "0.01"])
    assert only(scored("AD", "corrected"))["MRE<1.0"] == file_figures()["MRE<1.0"] == 0.5
    assert only(scored("AD"))["MRE<1.0"] == file_figures()["MRE<1.0"] == 1


def test_2_a_group_with_no_answer_stays_in_the_report(capsys):
    save("TL", ["22.0, 11.0", *[record("TL", NONE, {"slice_dim": 0})] * 4])
    scored("TL", "corrected")
    assert "MAE: 1.5000, MRE: 0.1000, SR: 0.2000, nMAE: 0.0150 (Total Samples: 5)" in report("TL")
    assert "Weighted MRE<0.2: 0.2000" in report("TL") and "kidney tumor @ CT (S)" in report("TL")
    scored("TL")
    assert "SR: 1.0000" in report("TL") and "leave out 1 groups" in capsys.readouterr().err


def test_3_a_label_with_no_answer_is_not_an_exact_one(capsys):
    silent = record("AD", NONE, {"biometric_profile": {"metric_type": "distance", "metric_key": "L-3-4"}})
    save("AD", ["14", silent])
    save("AD", [silent], folder=Path("results/mute"))
    scored("AD", "corrected")
    assert "model\nWeighted Average MAE: 4.0000, MRE: 0.4000" in report("AD")
    assert "mute\nWeighted Average MAE: nan, MRE: nan" in report("AD")
    scored("AD")
    assert "MAE: 2.0000" in report("AD") and "count 1 labels in which every answer failed" in capsys.readouterr().err


def test_4_every_dataset_is_scored(capsys):
    save("AD", ["11"], "AFIDs_BiometricsFromLandmarks_Task01_Axial")
    assert scored("AD", "corrected")["AFIDs_distance_L-1-2"]["avgMAE"] == 1
    assert "Distance        | 1.0000" in report("AD")
    assert scored("AD") == {} and "1 files of datasets other than" in capsys.readouterr().err


def test_5_bare_points_signs_ranges_and_decimal_commas():
    assert read(".5", 1) == ("0.5", "") and read("-.25, .3, .5, .75", 4, unit="fraction") == ("-0.25,0.3,0.5,0.75", "")
    assert read("−3.5", 1, unit="degrees") == ("-3.5", "")
    for text, count in [
        ("12-15", 1),
        ("12-15", 2),
        ("12–15", 2),
        ("12 to 15", 2),
        ("12,5", 1),
        ("0,125", 1),
        ("1.2.3", 2),
    ]:
        assert read(text, count) == ("", answers.AMBIGUOUS), text
    assert read(".5", 1, "official") == ("5", answers.DOUBTFUL)


def test_6_commas_separate_when_that_gives_the_right_count():
    assert read("120,104", 2)[0] == "120,104" and read("1,2345", 2)[0] == "1,2345"
    assert read("0,0,100,100", 4, unit="fraction")[0] == "0,0,100,100"
    assert read("1,234.5", 1)[0] == "1234.5" and read("1,234.5, 987.0", 2)[0] == "1234.5,987.0"
    assert read("45.5,120,104", 2) == ("", answers.SURPLUS)
    assert read("120,104", 2, "official") == ("", answers.MISSED)


def test_7_names_surplus_numbers_and_units():
    assert read("x1=0.1, y1=0.2, x_2=0.3, y_{2}=0.4", 4, unit="fraction")[0] == "0.1,0.2,0.3,0.4"
    assert read("12.5 (95%)", 1) == ("", answers.SURPLUS)
    assert read("30.5x20 mm", 2)[0] == "30.5,20" and read("41.5°", 1, unit="degrees")[0] == "41.5"
    for text in ("3.2 cm", "3.2CM", "32 pixels", "0.03 m", "12.5 mm²", "12°", "1.2 in", "5 voxels"):
        assert read(text, 1) == ("", answers.OTHER_UNIT), text


@pytest.mark.parametrize("text", ["12 ± 2", "12 +/- 2", "12 mm - 15 mm", "between 12 and 15", "12 or 15", "1. 12.5"])
def test_7_two_numbers_are_not_always_two_axes(text):
    assert read(text, 2) == ("", answers.AMBIGUOUS)


@pytest.mark.parametrize(
    "text",
    [r"12.5\times10.2", r"\approx12.5, approx.10.2", "12.5 mm x10.2 mm", "- 12.5\n- 10.2", "L-1-2: 12.5, L-3-4: 10.2"],
)
def test_7_signs_and_keys_between_numbers_do_no_harm(text):
    assert read(text, 2) == ("12.5,10.2", "")


def test_8_the_last_complete_block_counts():
    assert read("<answer>10</answer> No: <answer>20</answer> <answer>30", 1)[0] == "20"
    assert read("<think>use <answer> tags, size 7</think><answer>none</answer>", 1) == ("", answers.NO_NUMBER)
    assert read("<think>use <answer> tags, size 7</think></answer>", 1) == ("", answers.NO_BLOCK)
    assert read("<answer>10.0</answer> No: <answer>20.0</answer>", 1, "official") == ("10.0", answers.DOUBTFUL)


def test_9_overflows_and_negative_lengths_fail(capsys):
    save("TL", ["1e39, 10", "-20, 10", "22, 12"])
    assert only(scored("TL", "corrected"))["SuccessRate"] == 1 / 3 and file_figures()["avgMAE,none"] == "2.0"
    assert only(scored("TL"))["SuccessRate"] == 1 and file_figures()["avgMAE,none"] == "inf"
    assert "2 answers are ambiguous or misread" in capsys.readouterr().err


def test_10_blanks_nulls_empty_files_and_missing_results_do_not_abort(capsys):
    path = save("TL", ["22, 12", record("TL", None), record("TL", "", resps=None), record("TL", "", resps=[])])
    path.write_text("\n" + path.read_text().replace("\n", "\n \n{}\n"))
    (MODEL / "20260101_000000_results.json").unlink()
    save("TL", [], "MSD_TumorLesionSize_Task05_Axial", "20260102_000000")
    assert only(scored("TL"))["SuccessRate"] == file_figures()["SuccessRate,none"] == 0.25
    said = capsys.readouterr().err
    assert "holds no samples" in said and "20260101_000000_results.json" in said


def test_10_a_truncated_line_is_named_and_nothing_is_lost():
    path = save("TL", ["22, 12"] * 3)
    parse("TL")
    before = parsed(path)
    path.write_text(path.read_text()[:-30])
    other = save("TL", ["1, 1"], "MSD_TumorLesionSize_Task05_Axial", "20260102_000000")
    with pytest.raises(MedbenchError, match=f"{path.name}, line 3: not JSON"):
        parse("TL", rm_old=True)
    assert str(parsed(path)) == str(before) and len(parsed(other)) == 1
    assert not [*Path().rglob("*.part"), *Path().rglob("*.temp")]


@pytest.mark.parametrize("resps", [["<answer>12</answer>"], [[["<answer>12</answer>"]]], "<answer>12</answer>"])
def test_11_a_response_is_found_however_it_is_nested(resps):
    save("AD", [record("AD", "", resps=resps)])
    assert only(scored("AD"))["avgMAE"] == 2


@pytest.mark.parametrize("folder", [f"{MODEL}/", f"{MODEL}//", f"{MODEL}/.", f"{MODEL}/../model/"])
def test_12_inputs_are_never_modified(folder):
    path = save("AD", ["12"])
    before = {each: each.read_bytes() for each in MODEL.iterdir()}
    parse("AD", task_dir=None, model_dir=folder, rm_old=True)
    assert {each: each.read_bytes() for each in MODEL.iterdir() if each.name != "parsed"} == before
    assert parsed(path)[0]["filtered_resps"] == ["12"]


def test_12_nor_through_a_link():
    path = save("AD", ["12"])
    before = path.read_bytes()
    (MODEL / "parsed").symlink_to(".")
    with pytest.raises(MedbenchError, match="would be overwritten"):
        parse("AD", rm_old=True)
    assert path.read_bytes() == before


def test_13_repeats_are_reported_and_the_corrected_rules_keep_the_latest(capsys):
    save("AD", ["11", record("AD", "19", doc_id=0), record("AD", "11", doc_id=1)])
    save("AD", ["13"], stamp="20260102_000000")
    assert only(scored("AD"))["num_samples"] == 4
    said = capsys.readouterr().err
    assert "1 doc_ids are repeated: 0" in said and "more than one stamp" in said and "Sagittal (2)" in said
    figures = only(scored("AD", "corrected"))
    assert (figures["num_samples"], figures["avgMAE"]) == (2, 2)


def test_14_nmae_is_worked_out_anew(capsys):
    nibabel.Nifti1Image(np.zeros((30, 40, 2), np.uint8), np.diag([4.0, 4, 9, 1])).to_filename("b.nii")
    stale = record("AD", "10", nMAE={"NMAE": 0.5, "success": True})
    path = save("AD", ["15", stale, record("AD", "15", {"image_file": "b.nii"})])
    assert only(scored("AD", "corrected"))["avgNMAE"] == pytest.approx(0.025)
    assert [row["nMAE"]["NMAE"] for row in parsed(path)] == [0.05, 0, 0.025]
    assert only(scored("AD"))["avgNMAE"] == pytest.approx(0.525 / 2) and math.isnan(parsed(path)[0]["nMAE"]["NMAE"])
    said = capsys.readouterr().err
    assert "nMAE is missing for 1 samples" in said and "1 stored nMAE values disagree" in said


def test_14_an_infinite_pixel_size_gives_no_nmae():
    save("AD", ["15", record("AD", "15", {"pixel_size": [math.inf, 2.0]})])
    assert only(scored("AD", "corrected"))["avgNMAE"] == 0.05


def test_15_unknown_labels_tasks_and_datasets_are_counted_and_named(capsys):
    box = "0.25, 0.25, 0.75, 0.75"
    odd = [record("Detection", box, doc) for doc in ({"label": 77}, {"label": 77}, {"taskID": "09"}, {"label": None})]
    save("Detection", [box, *odd])
    save("Detection", [box], "Mine_BoxCoordinate_Task01_Axial", "20260102_000000")
    assert only(scored("Detection"))["num_samples"] == 1
    said = capsys.readouterr().err
    assert "5 samples are left out" in said and "label 77 of KiTS23, task 01 (2)" in said
    assert "dataset KiTS23, task 09 (1)" in said and "dataset Mine, task 01 (1)" in said


@pytest.mark.parametrize(("task", "exact"), [("AD", "10"), ("TL", "20,10"), ("Detection", "0.25,0.25,0.75,0.75")])
def test_16_resps_key_is_honoured_for_one_model(task, exact):
    save(task, [record(task, NONE, LLM_filtered_resps=[exact])])
    where = {"task_dir": None, "model_dir": MODEL}
    assert only(scored(task, **where, resps_key="LLM_filtered_resps"))["avgMAE"] == 0
    with pytest.raises(MedbenchError, match="line 1: there is no judged"):
        scored(task, **where, resps_key="judged")


def test_17_a_limit_means_exactly_the_first_samples():
    path = save("TL", [record("TL", f"{20 + at}, 10", {"slice_idx": at}, doc_id=at) for at in (2, 0, 3, 1)])
    assert scored("TL", limit=0, suffix="_limit0") == {}
    Path("lists/KiTS23").mkdir(parents=True)
    entry = {"image_file": "Images/a.nii.gz", "slice_dim": "z", "slice_idx": "1", "task_ID": "01"}
    Path("lists/KiTS23/out.json").write_text(json.dumps([entry]))
    removal = {"removed_samples_dir": "lists", "removed_samples_filename": "out.json"}
    figures = only(scored("TL", limit=2, suffix="_filtered_limit2", **removal))
    assert (figures["num_samples"], figures["avgMAE"]) == (1, 0)
    for limit in (0, 3):
        parse("TL", limit=limit)
        assert [row["doc_id"] for row in parsed(path)] == list(range(limit))


def test_18_skip_existing_keeps_only_what_is_up_to_date():
    path = save("AD", ["11", ".5"])
    parse("AD", limit=1, rules="official")
    parse("AD", skip_existing=True, rules="official")
    assert len(parsed(path)) == 2
    written = {each: each.stat().st_ino for each in (MODEL / "parsed").iterdir()}
    parse("AD", skip_existing=True, rules="official")
    assert {each: each.stat().st_ino for each in (MODEL / "parsed").iterdir()} == written
    parse("AD", skip_existing=True, rules="corrected")
    assert parsed(path)[1]["filtered_resps"] == ["0.5"]
    save("AD", ["11", "12", "13"])
    parse("AD", skip_existing=True, rules="corrected")
    assert len(parsed(path)) == 3


def test_19_a_missing_list_folder_and_the_wrong_task_type_are_refused():
    path = save("AD", ["11"])
    with pytest.raises(MedbenchError, match="holds AD samples, not TL"):
        parse("TL")
    path.rename(MODEL / "20260101_000000_samples_Mine_Task01.jsonl")
    with pytest.raises(MedbenchError, match="line 1: the target is '10.0', where TL needs 2"):
        parse("TL")
    with pytest.raises(MedbenchError, match="nowhere is not a folder"):
        summarizer("TL").main(task_dir="results", removed_samples_dir="nowhere")
    assert not [*Path().rglob("*filtered*"), *Path().glob("results/model/parsed/*")]


@pytest.mark.parametrize(("task", "said"), [("AD", "11"), ("TL", "21, 11"), ("Detection", "0, 0, 1, 1")])
def test_20_an_unparsed_model_is_skipped_with_a_warning(task, said, capsys):
    save(task, [said])
    Path("results/later").mkdir()
    scored(task)
    assert "later has no parsed files" in capsys.readouterr().err
    text = report(task.replace("Detection", "detection"))
    assert "Model: model" in text and "later" not in text


def test_21_a_files_mre_leaves_out_tiny_targets(capsys):
    save("AD", ["11", record("AD", "0.06", target="0.0")])
    parse("AD", rules="corrected")
    assert float(file_figures()["avgMRE,none"]) == pytest.approx(0.1) and file_figures()["MRE<0.2"] == 1
    parse("AD", rules="official")
    assert (
        float(file_figures()["avgMRE,none"]) == pytest.approx(3e13) and "1 targets below 0.1" in capsys.readouterr().err
    )


@pytest.mark.parametrize("rules", ["official", "corrected"])
def test_22_the_overlap_keys_include_equality(rules):
    save("Detection", ["0.25, 0.25, 0.75, 0.5"])
    figures = only(scored("Detection", rules))
    assert [figures[name] for name in ("IoU", "F1", "Precision", "Recall")] == [0.5, 2 / 3, 1, 0.5]
    assert (figures["IoU>0.5"], figures["Recall>0.5"], figures["IoU>0.6"], figures["Acc@IoU[0.50:0.95]"]) == (
        1,
        1,
        0,
        0.1,
    )
