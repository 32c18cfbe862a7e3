"""Masks in a run's dataset, and a run against a folder of masks."""

import shutil
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import save_dicom, save_masked
from PIL import Image

from medbench import MedbenchError, Run, compare, stages
from medbench.benchmarks.benchx.datasets.masks import MaskFile
from medbench.data.layouts import read_layout
from medbench.data.mask_files import set_coding
from medbench.io.images import read_image


def pairs_in(folder):
    found = read_layout(Path(folder), boxes=False)
    return {entry.image.name: entry.mask and entry.mask.name for entry in found.cases}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/ISIC_{}.png", "masks/ISIC_{}_Lesion.png"),
        ("images/volume-{}.png", "labels/truth-{}.png"),
        ("c{}.png", "c{}_1stHO.png"),
        ("scan_{}.png", "outline_{}.png"),
        ("case_{}/imaging.png", "case_{}/segmentation.png"),
    ],
)
def test_masks_are_found_by_any_constant_word(image, mask):
    save_masked("plain", count=5)
    for at in range(5):
        for folder, name in (("images", image), ("masks", mask))[: 2 if at else 1]:
            Path("mine", name.format(at)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(f"plain/{folder}/case{at}.png", Path("mine", name.format(at)))
    root = Path("mine").resolve()
    found = {entry.image: entry.mask for entry in read_layout(root, boxes=False).cases}
    assert found == {root / image.format(at): root / mask.format(at) if at else None for at in range(5)}


def test_copies_of_images_are_not_taken_for_masks():
    save_masked("plain", count=3)
    Path("mine/ill").mkdir(parents=True)
    for at in range(3):
        for name in (f"c{at}.png", f"c{at}_flipped.png", f"c{at}.bmp"):
            Image.open(f"plain/images/case{at}.png").save(Path("mine/ill", name))
    assert list(pairs_in("mine").values()) == [None] * 9


def test_a_folder_of_dicom_files_is_one_case_only_if_they_are_one_series():
    for folder, series in (("ill", "123"), ("scan", "111")):
        Path("mine/images", folder).mkdir(parents=True)
        for at, uid in enumerate(series):
            save_dicom(f"mine/images/{folder}/{at}.dcm", np.zeros((2, 2), np.uint8), SeriesInstanceUID=f"1.{uid}")
    assert list(pairs_in("mine")) == ["0.dcm", "1.dcm", "2.dcm", "scan"]


def save_channels(root, cases=6):
    """Turned volumes whose masks hold 1 and 4, with a file for each of two channels."""
    rng = np.random.default_rng(0)
    for folder in ("imagesTr", "labelsTr"):
        Path(root, folder).mkdir(parents=True)
    for at in range(cases):
        mask = np.zeros((12, 10, 9), np.uint8)
        mask[1:4, 2:7, 1:5], mask[8:11, 2 : 5 + at % 3, 1:5] = 1, 4
        channels = {
            f"imagesTr/c_{at:03}_000{channel}": rng.normal(100, 10, mask.shape) + 30 * mask for channel in (0, 1)
        }
        for name, array in {**channels, f"labelsTr/c_{at:03}": mask}.items():
            image = nibabel.Nifti1Image(array, np.diag([1.0, 2, 3, 1])).as_reoriented([[2, -1], [0, 1], [1, -1]])
            nibabel.save(image, Path(root, f"{name}.nii.gz"))


def test_nnunet_channels_are_one_case_and_numbered_cases_are_not_channels():
    save_channels("mine")
    Path("mine/imagesTr/c_005_0000.nii.gz").unlink()
    first, *_, last = read_layout(Path("mine"), boxes=False).cases
    assert (first.id, first.mask.name, first.fault) == ("c_000", "c_000.nii.gz", None)
    assert "has the channels 0001" in last.fault.message
    stacked = read_image(first.image, *first.channels).pixels
    np.testing.assert_equal(stacked[..., 1:], read_image(Path("mine/imagesTr/c_000_0001.nii.gz")).pixels)

    for folder in ("imagesTr", "labelsTr"):
        Path("numbered", folder).mkdir(parents=True)
        for at in range(3):
            shutil.copy(first.mask, f"numbered/{folder}/la_000{at}.nii.gz")
    assert pairs_in("numbered") == {f"la_000{at}.nii.gz": f"la_000{at}.nii.gz" for at in range(3)}


def test_jpeg_and_one_hot_masks_give_a_run_the_same_truth():
    save_masked("plain"), save_masked("mine")
    for at in range(11):
        mask = np.asarray(Image.open(path := Path(f"mine/masks/case{at}.png")))
        Image.fromarray(mask * 255).save(path.with_suffix(".jpg"))
        np.save(f"case{at}.npy", np.stack([1 - mask, mask]))
        drawn = [MaskFile(Path(each)).draw(path, 32) for each in (path, path.with_suffix(".jpg"), f"case{at}.npy")]
        assert drawn[0].any() and (drawn[0] == drawn[1:]).all()
        path.unlink()
    plain, mine = (Run("openmedia", task="segmentation2d", dataset=name).dataset for name in ("plain", "mine"))
    np.testing.assert_equal(*([load() for load in each.splits["train"].truth] for each in (plain, mine)))


def test_what_255_means_is_not_guessed_file_by_file():
    save_masked("mine", count=3)
    paths = sorted(Path("mine/masks").iterdir())
    Image.fromarray(np.asarray(Image.open(paths[0])) * 255).save(paths[0])
    with pytest.raises(MedbenchError, match="case0.png marks pixels only with 255.*-p ignore 255"):
        set_coding(paths)
    assert set_coding(paths, 255).values == {0, 1}
    for path in paths:
        Image.fromarray(np.asarray(Image.open(path)) == 0).save(path)
    with pytest.raises(MedbenchError, match="255 fills the borders"):
        set_coding(paths)


def differences(truth, run, folder):
    table = compare(truth, {"run": run, "folder": folder}, resamples=50)
    return table.query("group == 'all'").set_index("metric")["value"]


def test_a_run_is_compared_with_folders_of_volumes_on_their_own_grid():
    save_channels("mine")
    for path in Path("mine/imagesTr").glob("*_0001.nii.gz"):
        path.unlink()
    run = Run("openmedia", task="segmentation3d", dataset="mine", epochs=6, timing=False, parity=False)
    scores = stages.score(run).query("split == 'test' and group == 'all'").set_index("metric")["value"]
    zipfile.ZipFile(run.folder / "test_masks.zip").extractall("found")
    assert scores["dice"] > 0 and differences(None, run, "found").to_dict() == dict.fromkeys(scores.index, 0)
    perfect = differences("mine/labelsTr", run, "mine/labelsTr")
    assert [perfect["dice"], perfect["hd95"]] == pytest.approx([1 - scores["dice"], -scores["hd95"]])

    (path,) = Path("found").iterdir()
    image = nibabel.load(path)
    nibabel.save(nibabel.Nifti1Image(np.roll(image.dataobj, 1, 0), image.affine), path)
    with pytest.raises(MedbenchError, match="is not the truth that"):
        differences("found", run, "mine/labelsTr")
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj), np.eye(4)), path)
    with pytest.raises(MedbenchError, match="is oriented RAS"):
        differences(None, run, "found")
