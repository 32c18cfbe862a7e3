"""A dataset that a user declares in a file or installs, in every benchmark."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from medbench import MedbenchError, Run, Unavailable, stages, user_code

PLUGIN = """
from pathlib import Path
from medbench.plugins import Box, Case, DatasetSource

def cases(root, task):
    for at in range(24):
        case = Case(f"{at:02}", f"images/{at:02}.png", label=["normal", "pneumonia"][at % 2], patient=at // 2)
        case.text = f"Report {at}."
        if task == "detection":
            case.boxes = [Box("spot", (4, 6, 10, 12))]
        else:
            case.mask = f"masks/{at:02}.png"
        CHANGE
        yield case

CLINIC = DatasetSource("clinic", (), cases, licence="CC0", fetch=lambda: Path("clinic"))
ELSEWHERE = DatasetSource("hospital", ("detection",), cases, access="the archive")
"""


def declare(change="pass"):
    Path("clinic_source.py").write_text(PLUGIN.replace("CHANGE", change))
    return "clinic_source.py:CLINIC"


@pytest.fixture(autouse=True)
def clinic():
    rng, mask = np.random.default_rng(0), np.zeros((32, 32), np.uint8)
    mask[6:18, 4:14] = 255
    rows = ["image,mask,label,patient,report"]
    for folder in ("images", "masks"):
        Path("clinic", folder).mkdir(parents=True)
    for at in range(24):
        Image.fromarray(rng.integers(0, 256, (32, 32), np.uint8)).save(f"clinic/images/{at:02}.png")
        Image.fromarray(mask).save(f"clinic/masks/{at:02}.png")
        rows.append(f"images/{at:02}.png,masks/{at:02}.png,{['normal', 'pneumonia'][at % 2]},{at // 2},Report {at}.")
    Path("clinic/cases.csv").write_text("\n".join(rows))


@pytest.mark.parametrize(
    ("benchmark", "params"),
    [
        ("medmnist", {}),
        ("openmedia", {"task": "classification"}),
        ("openmedia", {"task": "segmentation2d"}),
        ("benchmd", {"modality": "fundus"}),
        ("benchx", {"task": "classification"}),
        ("benchx", {"task": "segmentation"}),
        ("benchx", {"task": "report"}),
        ("medvision", {"task": "Detection"}),
    ],
)
def test_its_cases_are_read_as_a_table_of_them_is(benchmark, params):
    plugged, tabled = (stages.data(Run(benchmark, dataset=each, **params)) for each in (declare(), "clinic"))
    assert (plugged.name, plugged.task, plugged.classes) == (tabled.name, tabled.task, tabled.classes)
    assert list(plugged.splits) == list(tabled.splits) and "CC0" in plugged.read[0]
    for ours, theirs in zip(plugged.splits.values(), tabled.splits.values(), strict=True):
        assert np.array_equal(ours.patients, theirs.patients) and np.array_equal(ours.labels, theirs.labels)
        assert np.array_equal(ours.images[0], theirs.images[0])


def test_boxes_are_given_in_pixels():
    dataset = stages.data(Run("openmedia", dataset=declare(), task="detection"))
    assert dataset.classes == ("spot",) and dataset.splits["test"].truth[0]()[0, 4:].tolist() == [4, 6, 10, 12]


def test_it_is_scored_and_another_label_gives_another_run():
    run = Run("medmnist", dataset=declare(), model="logistic")
    assert "auc" in set(stages.score(run)["metric"])
    assert Run("medmnist", dataset=declare("pass  # a comment"), model="logistic").folder == run.folder
    changed = declare("case.label = 'normal' if at == 1 else case.label")
    assert Run("medmnist", dataset=changed, model="logistic").folder != run.folder


def test_an_installed_one_is_found_by_name(monkeypatch):
    declare()
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[medbench.datasets]\nour_clinic = clinic_source:CLINIC\n")
    monkeypatch.syspath_prepend(Path.cwd())
    user_code.installed.cache_clear()
    try:
        assert stages.data(Run("medmnist", dataset="our_clinic")).classes == ("normal", "pneumonia")
    finally:
        user_code.installed.cache_clear()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("case.id = 'same'", "twice: same"),
        ("case.split = 'holdout'", "'holdout'. Use train"),
        ("case.split = 'test' if at == 3 else None", "no split for"),
        ("case.patient = None if at == 3 else case.patient", "no patient for 03"),
        ("case.patient = float('nan')", "is NaN"),
        ("case.label = None if at == 3 else case.label", "no label for 03"),
        ("case = (at, 1)", "a tuple, and not a Case"),
        ("1 / 0", "cannot be listed.*division by zero"),
        ("continue", "lists no case"),
        ("case.split = ['train', 'val', 'test'][at % 3]", "share patients"),
    ],
)
def test_a_mistake_or_a_leak_is_refused(change, message):
    with pytest.raises(MedbenchError, match=message):
        stages.infer(Run("medmnist", dataset=declare(change), model="logistic"))


def test_it_says_which_tasks_it_suits_and_where_to_get_it():
    declare()
    with pytest.raises(MedbenchError, match="Set task to detection"):
        stages.data(Run("openmedia", dataset="clinic_source.py:ELSEWHERE"))
    with pytest.raises(Unavailable, match=r"hospital is not on disk\. Get it from the archive"):
        stages.data(Run("openmedia", dataset="clinic_source.py:ELSEWHERE", task="detection"))
    with pytest.raises(MedbenchError, match="is a function, not a DatasetSource"):
        stages.data(Run("medmnist", dataset="clinic_source.py:cases"))
