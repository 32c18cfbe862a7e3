"""No score rests, unmarked, on cases that the model has seen, or on what is left of a test split."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import benchmd_files
import benchx_files
import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, arrays, flags, printed, save_npz
from own_files import clinic, numbers, picture, save, saved, square

from medbench import MedbenchError, Run, report, score, stages
from medbench.data.predictions import Predictions
from medbench.files import checksum
from medbench.models.weights import read_weights, write_weights

FORMAT_1 = Path(__file__).with_name("format_1")
TRAINING = {
    "medmnist": ("medmnist", {"model": "logistic"}),
    "openmedia": ("openmedia", {"epochs": 1, "size": 16}),
    "benchx": ("benchx", {"model": "untrained", "search": False, "epochs": 1, "fraction": 10}),
    "benchmd": ("benchmd", {"modality": "dermatology", "size": 16, "pretrain": "scratch", "epochs": 1}),
    "medvision": ("medvision", {"task": "Detection", "epochs": 1}),
}
every_benchmark = pytest.mark.parametrize("benchmark", TRAINING)


def run_on(benchmark, **params):
    name, usual = TRAINING[benchmark]
    return Run(name, **{"dataset": "clinic", "threads": 1} | usual | params)


def scored(run):
    """The numbers of the cases in each split that is predicted."""
    if run.benchmark.name == "medvision":
        return {
            "test": {int(patient[1:]) * 2 + at for patient in stages.infer(run).split()[1].patients for at in (0, 1)}
        }
    return {name: numbers(cases.ids) for name, cases in stages.infer(run).predictions.splits.items()}


def with_splits(table, train=40, val=48):
    return saved(table.assign(split=np.select([table.index < train, table.index < val], ["train", "val"], "test")))


@every_benchmark
def test_a_checkpoint_scores_no_case_or_patient_that_it_has_seen(benchmark):
    table, run = clinic(), run_on(benchmark)
    tested = scored(run).get("test", set())
    trained = sorted(numbers(run.dataset.splits["train"].ids))
    # Two new patients arrive, and a trained one comes back. Another's image is saved again under a new name.
    more = clinic(count=6, first=100)
    more.loc[4:, "patient"] = f"P{trained[0] // 2:03}"
    save("clinic/images/200.bmp", picture(trained[-1], trained[-1] // 2 % 3 == 0))
    copy = table.iloc[[trained[-1]]].assign(image="images/200.bmp", patient="P100")
    saved(pd.concat([table, more, copy]))
    save(f"clinic/masks/{trained[1]:03}.png", np.roll(square(), 1))  # mended
    shutil.move("clinic", "moved")
    again = run.but(dataset="moved", checkpoint=run.folder)
    assert scored(again) == {"test": tested | {100, 101, 102, 103}} and "leaky" not in again.mark
    assert b"P0" not in (run.folder / "weights.safetensors").read_bytes()[:5000].partition(b"seen_images")[0]


@pytest.mark.parametrize("benchmark", ["medmnist", "benchx"])
def test_a_checkpoint_on_its_own_data_scores_the_same_test_cases_whatever_the_limit(benchmark):
    clinic()
    run = run_on(benchmark, limit=8)
    stages.infer(run)
    assert scored(run.but(checkpoint=run.folder)) == {"test": scored(run)["test"]}
    assert scored(run.but(checkpoint=run.folder, limit=None)) == {"test": scored(run.but(limit=None))["test"]}


def test_a_checkpoint_on_a_named_set_leaves_out_the_cases_that_selected_it():
    run = Run(**QUICK, model="logistic")
    stages.infer(run)
    for size in (12, 16):
        assert list(stages.infer(run.but(checkpoint=run.folder, size=size)).predictions.splits) == ["test"]


def test_a_checkpoint_that_has_seen_everything_scores_only_on_request(capsys):
    table, run = clinic(), run_on("medmnist")
    stages.infer(run)
    saved(table[table["image"].isin(run.dataset.splits["train"].ids)])
    with pytest.raises(MedbenchError, match="trained or selected on every case.*-p allow_leaks true"):
        stages.infer(run.but(checkpoint=run.folder))
    result = printed(capsys, "run", "medmnist", *flags(dataset="clinic", checkpoint=run.folder, allow_leaks=True))
    assert result["leak"] == "leaky" and "leaky" in report("runs").markdown().lower()


def test_benchmd_keeps_its_source_apart_from_a_target_and_a_checkpoint_scores_the_target_alone():
    table = clinic()
    # The target has one of the first patient's images, and other images of the second patient.
    away = pd.concat([clinic("away", 20, first=100), clinic("away", 1)])
    away.iloc[:2, away.columns.get_loc("patient")] = "P001"
    saved(away, "away")
    saved(table.assign(split=np.where(table.index < 48, "train", "val")))
    run = run_on("benchmd", targets="away")
    assert numbers(run.dataset.splits["train"].ids) == set(range(4, 48))
    stages.infer(run)
    saved(away.iloc[2:-1], "away")
    assert scored(run.but(checkpoint=run.folder)) == {"away": set(range(102, 120))}


def test_a_class_that_the_new_data_do_not_label_is_not_scored_as_absent():
    flags = np.random.default_rng(0).integers(2, size=(60, 3))
    saved(clinic()[["image"]].join(pd.DataFrame(flags, columns=list("ABC"))))
    run = run_on("medmnist")
    stages.infer(run)
    saved(clinic("other", first=100)[["image"]].assign(A=flags[:, 0], C=flags[:, 2]), "other")
    inference = stages.infer(Run(dataset="other", checkpoint=run.folder))
    assert (
        inference.predictions.classes == ("A", "C") and inference.split()[1].labels.tolist() == flags[:, ::2].tolist()
    )


def test_masks_follow_a_checkpoints_classes_by_name_or_as_the_user_says():
    for folder, first, names in (
        ("home", 0, ("liver", "tumour")),
        ("away", 100, ("tumour", "liver")),
        ("bare", 200, ()),
    ):
        for number in range(first, first + 10):
            save(f"{folder}/images/{number}.png", picture(number))
            save(f"{folder}/masks/{number}.png", square() + (np.arange(16) == 8) * square())
        if names:
            Path(folder, "dataset.json").write_text(json.dumps({"labels": dict(enumerate(["background", *names]))}))
    run = run_on("openmedia", dataset="home")
    stages.infer(run)
    with pytest.raises(MedbenchError, match="-p checkpoint_classes 1,2 or -p checkpoint_classes 2,1"):
        stages.infer(run.but(dataset="bare", checkpoint=run.folder))
    for other in ({"dataset": "away"}, {"dataset": "bare", "checkpoint_classes": "2,1"}):
        truth = stages.infer(run.but(checkpoint=run.folder, **other)).split()[1].truth[0]()
        assert truth[8, 7:9].tolist() == [2, 1]


def test_a_checkpoint_knows_its_images_in_another_format():
    content = arrays()
    run = Run(dataset=save_npz(**content), model="logistic")
    stages.infer(run)
    for number, pixels in enumerate([*content["train_images"][:4], *content["test_images"]]):
        save(f"pictures/{number % 2}/{number}.png", pixels)
    assert scored(Run(dataset="pictures", checkpoint=run.folder)) == {"test": set(range(4, 12))}


def test_a_released_checkpoints_training_cases_do_not_become_test_cases():
    """The fixture is the run of release e242897 on this very folder, whose split was drawn in another way."""
    table, old = clinic(), shutil.copytree(FORMAT_1, Path("old"))
    with np.load(old / "predictions.npz") as stored:
        tested, scores = numbers(stored["test_ids"]), stored["test_scores"]
    assert tested != numbers(Run(dataset="clinic").dataset.splits["test"].ids)
    same = Run(dataset="clinic", checkpoint=old)
    assert scored(same) == {"test": tested} and not same.mark
    np.testing.assert_allclose(stages.infer(same).split()[1].scores, scores, atol=1e-6)
    alone = shutil.copy(old / "weights.safetensors", "alone.safetensors")
    with pytest.raises(MedbenchError, match="does not say on which cases"):
        stages.infer(same.but(checkpoint=alone))
    with_splits(table)
    assert same.but(checkpoint=alone).mark == "possibly leaky", "a split that was added later vouches for nothing"
    saved(pd.concat([table, clinic(count=2, first=100)]))
    assert scored(same.but()) == {"test": tested} and same.but().mark == "possibly leaky"
    clinic("elsewhere", 20, first=500)
    for checkpoint in (old, alone):
        other = Run(dataset="elsewhere", checkpoint=checkpoint)
        assert len(scored(other)["test"]) == 20 and "possibly leaky" in stages.summarize(other).markdown()


def test_a_released_run_whose_classes_were_alphabetical_is_scored_by_the_right_positive_class():
    old = shutil.copytree(FORMAT_1, Path("old"))
    assert "positive class is malignant" in score(None, old, resamples=0).attrs["read"][0]
    replace(Predictions.load(old / "predictions.npz"), classes=("melanoma", "normal")).save(old / "predictions.npz")
    manifest = json.loads((old / "manifest.json").read_text())
    manifest["stages"]["inference"]["files"]["predictions.npz"] = checksum(old / "predictions.npz")
    (old / "manifest.json").write_text(json.dumps(manifest))
    assert "positive class is melanoma" in score(None, old, resamples=0).attrs["read"][0]


def test_a_checkpoint_whose_classes_were_alphabetical_gives_the_right_positive_class():
    clinic(names=("normal", "melanoma"))
    weights, card = read_weights(FORMAT_1 / "weights.safetensors")
    # It still gives the ill the second column, which it now calls normal, so it is always wrong.
    write_weights(Path("old.safetensors"), weights, card | {"classes": ["melanoma", "normal"], "data_identity": ""})
    inference = stages.infer(Run(dataset="clinic", checkpoint="old.safetensors"))
    cases = inference.split()[1]
    assert inference.predictions.classes == ("normal", "melanoma") and cases.labels.sum() == 20
    assert cases.scores[cases.labels == 1, 1].max() < cases.scores[cases.labels == 0, 1].min()


@every_benchmark
def test_a_drawn_split_keeps_copies_of_an_image_together(benchmark):
    table = clinic().drop(columns="patient")
    for number in range(60):
        save(f"clinic/images/{number + 100}.bmp", picture(number, number // 2 % 3 == 0))
    saved(pd.concat([table, table.assign(image=[f"images/{number + 100}.bmp" for number in range(60)])]))
    for split in run_on(benchmark).dataset.splits.values():
        cases = numbers(split.ids)
        assert cases and {number % 100 for number in cases} | {number % 100 + 100 for number in cases} == cases


@every_benchmark
def test_a_users_split_with_a_patient_on_both_sides_is_refused_or_marked(benchmark):
    with_splits(clinic(), train=39)
    with pytest.raises(MedbenchError, match="share patients .P019.*-p allow_leaks true"):
        stages.infer(run_on(benchmark))
    assert ("patient shared between splits", "P019 in train, val") in stages.audit(run_on(benchmark)).rows
    assert "leaky" in run_on(benchmark, allow_leaks=True).mark
    assert "leaky" not in run_on(benchmark, patient_column="none").mark


def test_a_leak_in_a_named_sets_own_split_is_kept_and_shown():
    benchx_files.nih(Path("set"))
    names = sorted(path.name for path in Path("set").rglob("*.png"))
    # Each patient's images follow one another, so these lists part them.
    benchx_files.save_lists(Path("lists"), train=names[::2], val=names[1::4], test=names[3::4])
    run = Run("benchx", dataset="set", splits="lists")
    assert "The set's own splits share patients" in " ".join(run.notes)
    assert len(run.dataset.splits["test"]) == len(names[3::4])


def test_an_npz_with_an_image_on_both_sides_is_refused_unless_it_is_blank():
    content = arrays()
    content["train_images"][0] = content["test_images"][0] = 0
    assert Run(dataset=save_npz(**content)).plan
    content["train_images"][1] = content["test_images"][1]
    with pytest.raises(MedbenchError, match=r"train\[1\], test\[1\]"):
        stages.infer(Run(dataset=save_npz(**content)))


@every_benchmark
def test_an_unreadable_test_case_stops_the_run_or_marks_it(benchmark):
    with_splits(clinic())
    Path("clinic/images/003.png").write_bytes(b"cut")
    if benchmark != "medmnist":
        assert "partial" not in run_on(benchmark).mark, "a training case is only skipped"
    Path("clinic/images/055.png").write_bytes(b"cut")
    with pytest.raises(MedbenchError, match="055.png.*-p allow_partial true"):
        stages.infer(run_on(benchmark))
    assert "partial" in run_on(benchmark, allow_partial=True).mark


def test_a_public_set_with_an_unreadable_image_is_partial():
    benchmd_files.aptos2019(Path("set"))
    run = Run("benchmd", dataset="set", size=16)
    assert not run.dataset.partial
    next(Path("set").rglob("train_images/*.png")).write_bytes(b"cut")
    assert run.but().dataset.partial


def test_the_scale_of_16_bit_images_is_the_checkpoints():
    for folder, first in (("home", 0), ("away", 100)):
        for number in range(first, first + 30):
            save(f"{folder}/{number % 2}/{number}.png", picture(number, number % 2).astype(np.uint16) * 16)
    run = Run(dataset="home", model="logistic")
    stages.infer(run)
    before = stages.infer(Run(dataset="away", checkpoint=run.folder)).table()
    save("away/0/100.png", np.full((16, 16), 60_000, np.uint16))
    after = stages.infer(Run(dataset="away", checkpoint=run.folder)).table()
    pd.testing.assert_frame_equal(after.iloc[1:], before.iloc[1:])
    assert ((before["score: 1"] > 0.5) == (before["label"] == "1")).all()
    # Without a checkpoint, one bright pixel does not set the scale either.
    images, bright = run.dataset.splits["test"].images[:], picture(0).astype(np.uint16) * 16
    bright[0, 0] = 65_535
    save("home/0/100.png", bright)
    assert run.but().dataset.full_scale == 4095 and images.max() > 200
