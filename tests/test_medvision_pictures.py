"""The pictures that a served model receives, worked on paper from the official harness's rules."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from chat_server import chat_server, completion
from medvision_files import record

from medbench import MedbenchError, Run, stages

# The percentiles of this row, repeated, are its ends. Between them 0 is 63.75 grey levels up, and is truncated to 63.
ROW = [-1000, -100, 0, 30, 100, 3000]
SOFT, LUNG = [0, 38, 102, 121, 165, 255], [59, 212, 229, 234, 246, 255]
BONE, BRAIN = [0, 56, 70, 75, 85, 255], [0, 0, 0, 95, 255, 255]
PERCENTILES = [0, 57, 63, 65, 70, 255]
RAS, LPS = np.eye(4), np.diag([-1.0, -1, 1, 1])


def write(path, voxels, affine=RAS):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(voxels, affine).to_filename(path)


def volume(row, rows=4):
    return np.tile(np.array(row, np.float32)[None, :, None], (rows, 1, 2))


def sent(**params):
    with chat_server(lambda request: completion("")) as (url, requests):
        stages.infer(Run("medvision", model="openai:toy", base_url=url, concurrency=1, **params))
    return np.asarray(requests[0].image)[..., 0]


def official(row, dataset="KiTS23", number=1, label=2, task="Detection", affine=RAS, at="Images", **params):
    """The prompt speaks of the lung, which must have no effect."""
    write(f"scans/{at}/a.nii", volume(row), affine)
    doc = {"dataset_name": dataset, "taskID": f"{number:02}", "label": label, "image_size_2d": [4, len(row)]}
    line = record(task, "", doc | {"image_file": "Images/a.nii"}, input="Not the lung.")
    Path("records.jsonl").write_text(json.dumps(line))
    return sent(dataset="records.jsonl", images=f"scans/{at}", task=task, **params)


@pytest.mark.parametrize(
    ("dataset", "number", "label", "task", "greys"),
    [
        ("KiTS23", 1, 2, "Detection", SOFT),
        ("KiTS23", 1, 2, "TL", SOFT),
        ("LIDC-IDRI", 1, 1, "TL", LUNG),
        ("VerSe", 1, 1, "Detection", BONE),
        ("ToothFairy2", 1, 1, "Detection", BONE),
        ("TotalSegmentator", 1, 90, "Detection", BRAIN),
        ("TotalSegmentator", 1, 53, "Detection", SOFT),  # the pulmonary vein
        ("TotalSegmentator", 1, 69, "Detection", PERCENTILES),  # a humerus, of the group Others
        ("KiPA22", 1, 2, "Detection", PERCENTILES),
        ("KiPA22", 1, 4, "TL", PERCENTILES),
        ("AMOS22", 2, 1, "Detection", PERCENTILES),  # MRI, though its voxels look like CT
        ("KiTS23", 1, None, "AD", PERCENTILES),
    ],
)
def test_the_plan_and_the_label_choose_the_window(dataset, number, label, task, greys):
    assert official(ROW, dataset, number, label, task).tolist() == [greys] * 4


def test_ct_with_no_air_keeps_its_window_and_a_given_window_comes_first():
    assert official([0, 30, 100])[0].tolist() == SOFT[2:5]
    assert official([0, 30, 100], window="0,80")[0].tolist() == BRAIN[2:5]


def test_whole_numbers_may_be_written_with_a_point():
    official(ROW)
    Path("records.jsonl").write_text(json.dumps(json.loads(Path("records.jsonl").read_text(), parse_int=float)))
    assert sent(dataset="records.jsonl", images="scans", task="Detection")[0].tolist() == SOFT


def test_flat_slices_and_missing_values_are_black():
    assert not official([500] * 3, "ACDC").any()
    assert not official([0] * 150 + [np.nan], "ACDC").any()
    assert official([np.nan, 0, 100])[0].tolist() == [0, 102, 165]


def test_a_fixed_size_is_applied_before_the_window():
    """Sixteen pixels span three steps, so each is 200 units from the last."""
    assert official([-1000, 0, 1000, 2000], size=16)[0].tolist() == [0] * 5 + [102, 229] + [255] * 9
    assert official([0, 0, 100, 100], size=16)[0].tolist() == [102] * 8 + [165] * 8


def test_a_file_that_is_only_flipped_from_ras_needs_its_reading_chosen():
    with pytest.raises(MedbenchError, match="a.nii is not in RAS.*-p orientation ras or -p orientation stored"):
        official(ROW, affine=LPS)
    assert not Path("runs").exists()
    assert official(ROW, affine=LPS, orientation="stored")[0].tolist() == SOFT
    assert official(ROW, affine=LPS, orientation="ras")[0].tolist() == SOFT[::-1]
    checksums = {
        Run("medvision", task="Detection", dataset="records.jsonl", images="scans", orientation=each).dataset.checksum
        for each in ("stored", "RAS")
    }
    assert len(checksums) == 2


def test_a_record_that_fits_its_file_in_one_way_needs_no_choice():
    assert official(ROW, affine=RAS[:, [1, 0, 2, 3]])[0].tolist() == SOFT
    assert official(ROW, affine=LPS, at="imagesTr")[0].tolist() == SOFT[::-1]
    write("scans/Images/a.nii", volume(ROW).T, RAS[:, [2, 1, 0, 3]])
    assert sent(dataset="records.jsonl", images="scans", task="Detection")[0].tolist() == SOFT


def test_records_of_an_unknown_dataset_never_get_a_guessed_window():
    assert official([0, 1, 4], "New")[0].tolist() == [0, 63, 255]
    with pytest.raises(MedbenchError, match="may be CT.*-p window"):
        official(ROW, "New")
    assert official(ROW, "New", modality="MRI")[0].tolist() == PERCENTILES
    plan = {"image_modality": "CT", "labels_map": {"2": "costa"}}
    tables = {"datasets": {"New": {"segmentation": {"1": plan}}}, "anatomy_group": {"costa": "Rib"}}
    Path("label_tables.json").write_text(json.dumps(tables))
    assert official(ROW, "New")[0].tolist() == BONE


@pytest.mark.parametrize(
    ("row", "name", "modality", "greys"),
    [
        (ROW, "cyst", None, SOFT),
        (ROW, "pulmonary opacity", None, LUNG),
        (ROW, "Vertebra_L1", "contrast CT", BONE),
        (ROW, "cyst", "MRI", PERCENTILES),
        (ROW[1:5], "cyst", "CT", SOFT[1:5]),
        ([0, 1, 1, 4], "cyst", "CT", [0, 63, 63, 255]),  # not in Hounsfield units
    ],
)
def test_a_users_folder_gets_the_window_of_its_modality_and_structure(row, name, modality, greys):
    for case in range(5):
        write(f"mine/images/{case}.nii", volume(row, 4 + case))
        write(f"mine/masks/{case}.nii", (volume(range(len(row)), 4 + case) < 3).astype(np.uint8))
    assert sent(dataset="mine", task="Detection", classes=name, modality=modality)[0].tolist() == greys
