"""One reading of a user's folder, whichever benchmark it is given to."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import flags, printed, refused, save_dicom, save_npz
from own_files import clinic, numbers, picture, save, saved, square, suggested

from medbench import MedbenchError, Run, stages
from medbench.cli import main

CLASSIFYING = {
    "medmnist": {},
    "openmedia": {"task": "classification", "size": 16},
    "benchx": {},
    "benchmd": {"modality": "dermatology", "size": 16},
}
SEGMENTING = {"openmedia": {}, "benchx": {"task": "segmentation"}, "medvision": {"task": "Detection"}}


def run_on(benchmark, dataset="clinic", **params):
    return Run(benchmark, dataset=dataset, **CLASSIFYING[benchmark] | params)


def labels_of(dataset):
    """Each case's classes, under its number."""
    return {
        numbers([case]).pop(): {name for name, has in zip(dataset.classes, row, strict=True) if has}
        for split in dataset.splits.values()
        for case, row in zip(split.ids, split.multi_hot(len(dataset.classes)), strict=True)
    }


@pytest.mark.parametrize("dropped", [[], ["patient"], ["mask"]])
def test_every_benchmark_holds_out_the_same_cases(dropped):
    saved(clinic().drop(columns=dropped))
    runs = [run_on(name) for name in CLASSIFYING]
    runs += [Run(name, dataset="clinic", **params) for name, params in SEGMENTING.items()]
    held_out = [numbers(run.dataset.splits.get("test", run.dataset.splits["val"]).ids) for run in runs]
    assert len(held_out[0]) == 12 and all(each == held_out[0] for each in held_out)
    assert sum(number // 2 % 3 == 0 for number in held_out[0]) == 4


@pytest.mark.parametrize("benchmark", CLASSIFYING)
def test_a_folder_for_each_class_with_splits_above_it(benchmark):
    for number in range(24):
        split, name = ("train", "valid", "test")[max(number // 4 - 3, 0)], ("NORMAL", "PNEUMONIA")[number % 2]
        save(f"set/chest_xray/{split}/{name}/{number}.png", picture(number))
    dataset = run_on(benchmark, "set").dataset
    assert labels_of(dataset) == {number: {("NORMAL", "PNEUMONIA")[number % 2]} for number in range(24)}
    assert numbers(dataset.splits["train"].ids) == set(range(16))
    assert "label from the folders 'NORMAL', 'PNEUMONIA'" in dataset.read[0]


def test_folders_within_a_classs_folder_are_not_guessed_at():
    for number in range(8):
        save(f"set/{('normal', 'ill')[number % 2]}/visit{number // 2}/{number}.png", picture(number))
    with pytest.raises(MedbenchError, match="which are classes and which patients"):
        stages.data(Run(dataset="set"))


@pytest.mark.parametrize("benchmark", CLASSIFYING)
def test_nihs_own_table_beside_images_in_subfolders(benchmark):
    findings = ["No Finding", "Mass|Hernia", "Hernia"]
    for number in range(30):
        save(f"wang/images_00{number % 2}/images/{number:08}.png", picture(number))
    rows = [(f"{at:08}.png", findings[at // 2 % 3], at % 2, at // 2, 40 + at % 9, "MF"[at % 2]) for at in range(30)]
    headers = ["Image Index", "Finding Labels", "Follow-up #", "Patient ID", "Patient Age", "Patient Gender"]
    pd.DataFrame(rows, columns=headers).to_csv("wang/entries.csv", index=False)
    dataset = run_on(benchmark, "wang").dataset
    assert labels_of(dataset) == {at: [set(), {"Mass", "Hernia"}, {"Hernia"}][at // 2 % 3] for at in range(30)}
    train = numbers(dataset.splits["train"].ids)
    assert dataset.classes == ("Hernia", "Mass") and all(number ^ 1 in train for number in train)


def test_ids_without_an_ending_or_their_zeros_find_the_image_and_not_its_mask():
    table = clinic()
    expected = Run(dataset="clinic").dataset.splits["test"].images[:]
    saved(table.drop(columns="mask").assign(image=range(60)).rename(columns={"image": "id_code"}))
    test = Run(dataset="clinic").dataset.splits["test"]
    np.testing.assert_array_equal(test.images[np.argsort(test.ids.astype(int))], expected)
    shutil.copy("clinic/images/007.png", "clinic/images/007.jpg")
    with pytest.raises(MedbenchError, match=r"line 9: '7' could be .*007.jpg, .*007.png"):
        stages.data(Run(dataset="clinic"))


@pytest.mark.parametrize("benchmark", CLASSIFYING)
def test_blank_and_uncertain_flags_mean_what_the_user_says(benchmark):
    saved(clinic(count=30)[["image"]].assign(Mass=[1, "", 0] * 10, Hernia=[1, 0, -1, 0, 1] * 6, Sex=[0, 1] * 15))
    with pytest.raises(MedbenchError, match="-p blank negative or -p blank skip"):
        stages.data(run_on(benchmark))
    with pytest.raises(MedbenchError, match="-p uncertain negative or -p uncertain positive"):
        stages.data(run_on(benchmark, blank="negative"))
    whole = run_on(benchmark, blank="negative", uncertain="positive").dataset
    assert [labels_of(whole)[at] for at in range(3)] == [{"Mass", "Hernia"}, set(), {"Hernia"}] and not whole.partial
    skipping = run_on(benchmark, blank="skip", uncertain="negative")
    assert set(labels_of(skipping.dataset)) == {at for at in range(30) if at % 3 != 1} and "partial" in skipping.mark


@pytest.mark.parametrize("benchmark", CLASSIFYING)
def test_a_stray_label_stops_the_run(benchmark):
    table = clinic(count=12)
    table.loc[3, "label"] = "benign."
    saved(table)
    with pytest.raises(MedbenchError, match="'benign' and 'benign.'"):
        stages.data(run_on(benchmark))


@pytest.mark.parametrize("benchmark", ["medmnist", "openmedia", "benchx"])
@pytest.mark.parametrize(
    ("names", "asks"),
    [(("normal", "melanoma"), False), (("non-COVID", "COVID"), False), (("nevus", "melanoma"), True), ((2, 1), True)],
)
def test_the_positive_class_comes_from_the_names_or_the_user(benchmark, names, asks):
    clinic(count=24, names=names)
    run = run_on(benchmark)
    if asks:
        with pytest.raises(MedbenchError, match=f"-p positive {names[1]} or -p positive {names[0]}"):
            stages.infer(run)
        assert not stages.audit(run).rows, "data that raise a question can still be looked at"
        run = run.but(positive=names[1])
    assert run.plan and run.dataset.classes == tuple(map(str, names))


def test_a_summary_says_how_the_table_was_read_and_which_class_is_positive(capsys):
    saved(clinic(names=("normal", "melanoma")).assign(age=50))
    result = printed(capsys, "run", "medmnist", *flags(dataset="clinic", model="logistic"))
    summary = Path(result["run_dir"], "summary.md").read_text()
    assert "label from 'label'" in result["read"][0] and "not used: age" in result["read"][0]
    assert summary.index("patient from") < summary.index("| auc") and "positive class is 'melanoma'" in summary
    message = refused(capsys, "run", "medmnist", *flags(dataset="phantom", positive="round"))
    assert "keeps its own positive class, 'elongated'" in message


def test_named_grades_need_an_order():
    grades = ["none", "mild", "severe"]
    saved(clinic(count=30).assign(label=grades * 10))
    with pytest.raises(MedbenchError, match="-p classes"):
        stages.infer(Run(dataset="clinic", task="ordinal"))
    test = Run(dataset="clinic", task="ordinal", classes="none,mild,severe").dataset.splits["test"]
    assert test.labels.tolist() == [number % 3 for number in sorted(numbers(test.ids))]


def test_patients_in_paths_and_in_dicom_files_are_kept_together():
    for number in range(40):
        name = ("normal", "ill")[number // 2 % 2]
        save(f"named/{name}/patient{number // 2:02}_{number}.png", picture(number))
        Path("tagged", name).mkdir(parents=True, exist_ok=True)
        save_dicom(f"tagged/{name}/{number}.dcm", picture(number), PatientID=f"x{number // 2}")
    for benchmark in CLASSIFYING:
        for folder in ("named", "tagged"):
            train = numbers(run_on(benchmark, folder).dataset.splits["train"].ids)
            assert all(number ^ 1 in train for number in train), (benchmark, folder)


def test_a_language_model_is_not_asked_about_masks_that_have_no_names():
    clinic(count=20)
    run = Run("medvision", dataset="clinic", task="Detection", model="openai:any", base_url="http://127.0.0.1:1/v1")
    with pytest.raises(MedbenchError, match="values 1 have no names.*-p classes"):
        _ = run.plan
    assert run.but(classes="cyst").plan


def test_nnunets_ignore_label_is_no_class():
    for number in range(10):
        save(f"task/imagesTr/case{number}_0000.png", picture(number))
        save(f"task/labelsTr/case{number}.png", square() + np.pad(np.full((2, 2), 2, np.uint8), (0, 14)))
    Path("task/dataset.json").write_text('{"labels": {"background": 0, "cyst": 1, "ignore": 2}}')
    dataset = Run("openmedia", dataset="task").dataset
    assert dataset.classes == ("cyst",) and set(np.unique(dataset.splits["test"].truth[0]())) == {0, 1, 255}


def classes_in_folders(names=("benign", "malignant"), count=24):
    paths = [f"{names[number % len(names)]}/{number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        save(f"set/{path}", picture(number))
    return pd.DataFrame({"file": [Path(path).name for path in paths]})


def test_folders_give_the_labels_that_a_table_lacks():
    table = saved(classes_in_folders().assign(patient_id=np.arange(24) // 2), "set")
    assert Run(dataset="set").dataset.classes == ("benign", "malignant")
    saved(table.assign(source=["web", "web", "clinic"] * 8), "set")
    with pytest.raises(MedbenchError, match="-p label_column source or -p label_column folders"):
        stages.data(Run(dataset="set"))
    assert Run(dataset="set", label_column="folders").dataset.classes == ("benign", "malignant")


@pytest.mark.parametrize("names", [("cap", "mask", "none"), ("covid_test_negative", "covid_test_positive")])
def test_a_classs_folder_may_sound_like_masks_or_a_split(names):
    classes_in_folders(names)
    assert Run(dataset="set").dataset.classes == names


def test_masks_beside_the_images_of_a_class_are_no_cases():
    classes_in_folders()
    for name in ("0_mask", "0_mask_1", "2_mask"):
        save(f"set/benign/{name}.png", square())
    assert len(labels_of(Run(dataset="set").dataset)) == sum(map(len, Run(dataset="set").dataset.splits.values())) == 24
    with pytest.raises(MedbenchError, match="0_mask_1.png are further masks"):
        stages.data(Run("openmedia", dataset="set"))


def test_a_folder_for_each_patient_is_asked_about(capsys):
    for number in range(30):
        save(f"set/TCGA_{number // 3}/slice_{number}.png", picture(number))
        save(f"set/TCGA_{number // 3}/slice_{number}_mask.png", square())
    assert "-p patient_column folders or -p patient_column none" in refused(capsys, "data", "audit", "set")
    test = Run("openmedia", dataset="set", patient_column="folders").dataset.splits["test"]
    assert len(test) == 3 * len(set(test.patients)) == 6


def test_folders_of_images_and_masks_may_start_with_their_split(capsys):
    for number in range(12):
        save(f"set/{'test' if number < 3 else 'train'}_images/{number}.png", picture(number))
        save(f"set/{'test' if number < 3 else 'train'}_masks/{number}.png", square())
    assert numbers(Run("openmedia", dataset="set").dataset.splits["test"].ids) == {0, 1, 2}
    assert main(["data", "audit", "set"]) == 0 and "segmentation2d" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"label": None, "pathology": ["a", "b", "c"], "implant": [0, 1], "biopsy": [0, 0, 1]},
            "-p label_column pathology",
        ),
        ({"label": None, "malignant": [0, 1], "category": ["a", "b", "c"]}, "-p label_column malignant"),
        ({"label": ["a", "b", "a b"]}, "Join several labels"),
        ({"label": ["benign", "malignant"] * 11 + ["benign", "benigm"]}, "one case of 'benigm'"),
        ({"label": None, "pred_label": [0, 1, 2]}, "-p label_column pred_label"),
        ({"label": [1, 0, -1]}, "-p uncertain negative"),
        ({"label": ["stable", "unstable"]}, "-p positive"),
        ({"Usage": ["Training", "Testing", ""]}, "no Usage on line"),
        ({"partition": ["train", "holdout"]}, "partition is 'holdout'"),
        ({"is_valid": [False, True]}, "is_valid may give the split"),
        ({"patient": ["P1", "P2", ""]}, "-p patient_column patient"),
        ({"patient": None, "hospital_patient_id": ["a", "b", "c"]}, "-p patient_column hospital_patient_id"),
        ({"patient": None, "case": [1, 2, 3, 4, 5, 6]}, "-p patient_column case"),
        ({"patient": ["007", "8", "7", "9"], "split": ["train", "train", "test", "val"]}, "share patients"),
    ],
)
def test_a_table_that_can_mean_two_things_is_refused(columns, message):
    changed = {name: cells and cells * (24 // len(cells)) for name, cells in columns.items()}
    saved(clinic(count=24).assign(**changed).dropna(axis=1))
    with pytest.raises(MedbenchError, match=message):
        _ = Run(dataset="clinic").plan


def test_lists_as_pandas_writes_them_and_one_findings_flags():
    table = saved(clinic(count=24).assign(label=[["Mass", "Edema"], [], ["Mass"]] * 8))
    assert [labels_of(Run(dataset="clinic").dataset)[at] for at in range(3)] == [{"Mass", "Edema"}, set(), {"Mass"}]
    saved(table.drop(columns="label").assign(Edema=[0, 1] * 12))
    labels = labels_of(run_on("benchmd", modality="cxr").dataset)
    assert (labels[0], labels[1]) == (set(), {"Edema"})


def test_fractions_with_one_bright_pixel_are_not_taken_for_8_bits():
    images = np.random.default_rng(0).random((8, 12, 12))
    images[0, 0, 0] = 1.5
    with pytest.raises(MedbenchError, match="Clip them"):
        stages.data(Run(dataset=save_npz(test_images=images)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MEDBENCH_TEST_SEEDS", 30))))
def test_renaming_reordering_or_adding_columns_changes_nothing_or_is_asked_about(seed):
    rng, table = np.random.default_rng(seed), clinic(count=40).drop(columns="mask")
    expected = Run(dataset="clinic", size=8).dataset.checksum
    extras = {
        "age": rng.integers(20, 90, 40),
        "site": rng.choice(["north", "south"], 40),
        "smoker": rng.integers(2, size=40),
        "pred_label": rng.choice(["benign", "malignant"], 40),
        "visit": rng.integers(12, size=40),
        "weight_kg": rng.random(40),
        "accession": rng.permutation(40) + 1000,
    }
    table = table.assign(**{name: extras[name] for name in rng.choice(list(extras), rng.integers(3), replace=False)})
    spellings = {
        "image": ["image", "Image Index", "scan", "x"],
        "label": ["label", "Diagnosis", "benign_malignant", "y", "ground_truth"],
        "patient": ["patient", "MRN", "who", "lesion_id", "PatientNo"],
    }
    names = {role: str(rng.choice(choices)) for role, choices in spellings.items()}
    saved(table.rename(columns=names).sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed))
    right, given = [{"label_column": names["label"]}, {"patient_column": names["patient"]}], {}
    for _ in range(3):
        try:
            assert Run(dataset="clinic", size=8, **given).dataset.checksum == expected
            return
        except MedbenchError as error:
            given |= next(choice for choice in suggested(error) if choice in right)
    pytest.fail("it is still refused")
