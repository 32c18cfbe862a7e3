"""Users' images with masks and boxes, in each layout and with each fault."""

import json
import shutil
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import flags, refused, save_dicom, save_masked, save_voc
from PIL import Image

from medbench import MedbenchError, Run, score, stages
from medbench.cli import main
from medbench.data.cases import IGNORED
from medbench.io.images import read_scan
from medbench.metrics.ellipses import circumference


def load(dataset, task="segmentation2d", **params):
    return Run("openmedia", dataset=str(dataset), task=task, **params).dataset


def cases(dataset):
    """Each case's split, pixels and truth, under the last part of its id."""
    return {
        Path(case).name: (name, split.images[row], split.truth[row]())
        for name, split in dataset.splits.items()
        for row, case in enumerate(split.ids)
    }


def test_masks_are_paired_by_name_and_split_alike_whatever_their_form():
    save_masked("clean")
    clean = cases(load("clean"))
    assert [len(split) for split in load("clean").splits.values()] == [8, 1, 2]
    for mask in Path("clean/masks").iterdir():
        Image.fromarray(np.asarray(Image.open(mask)) * 255).convert("RGB").save(f"clean/images/{mask.stem}_mask.PNG")
    shutil.copytree("clean/images", "flat")
    Path("flat/Thumbs.db").write_text("clutter")
    Path("flat/._case0.png").write_text("clutter")
    np.testing.assert_equal(cases(load("flat")), clean)


def test_a_table_gives_patients_splits_and_spacing():
    save_masked("mine")
    spaces = " \xa0"
    rows = [f"images\\case{at}.png;masks/case{at}.png;p{spaces[at % 2]}{at // 2};0,5" for at in range(11)]
    Path("mine/list.csv").write_text("\n".join(["Image;Mask;Patient ID;spacing", *rows]))
    dataset = load("mine/list.csv")
    patients = [set(split.patients) for split in dataset.splits.values()]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 6
    assert (dataset.splits["test"].spacing_mm == 0.5).all()

    rows = [f"case{at}.png,{'Test' if at < 3 else 'train'}" for at in range(11)]
    Path("mine/cases.csv").write_text("\n".join(["image,split", *rows]))
    assert load("mine").splits["test"].ids.tolist() == ["case0", "case1", "case2"]


def test_each_faulty_case_is_named_with_its_path_and_counted_in_the_results(capsys):
    save_masked("mine", count=30)
    before = {case: split for case, (split, *_) in cases(load("mine")).items()}
    Path("mine/masks/case0.png").unlink()
    Image.new("L", (9, 9)).save("mine/masks/case1.png")
    Image.fromarray(np.asarray(Image.open("mine/masks/case2.png")) * 7).save("mine/masks/case2.png")
    Path("mine/images/case3.png").write_bytes(Path("mine/images/case3.png").read_bytes()[:80])
    Path("mine/masks/case4.png").write_text("not a picture")
    shutil.copy("mine/masks/case5.png", "mine/masks/stray.png")
    expected = {
        "images/case0.png": "missing mask",
        "masks/case1.png": "shapes differ",
        "masks/case2.png": "unknown class",
        "images/case3.png": "corrupt file",
        "masks/case4.png": "corrupt file",
        "masks/stray.png": "missing image",
    }
    given = {"dataset": "mine", "classes": "spot", "epochs": 1, "timing": False, "parity": False}
    assert "-p allow_partial true" in refused(capsys, "run", "openmedia", *flags(**given))
    assert main(["run", "openmedia", *flags(**given, allow_partial=True), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["partial"]
    skipped = pd.read_csv(Path(result["run_dir"]) / "skipped.csv")
    summary = (Path(result["run_dir"]) / "summary.md").read_text()
    assert result["skipped"]["cases"] == len(skipped) == 6 and "Skipped: 6 cases" in summary
    for name, kind in expected.items():
        path = str(Path("mine", name).resolve())
        assert skipped[skipped["message"].str.contains(path, regex=False)]["kind"].tolist() == [kind]
        assert name in summary
    after = {case: split for case, (split, *_) in cases(load("mine", classes="spot")).items()}
    assert len(after) == 25 and after.items() < before.items()
    assert "masks/case1.png is shaped (9, 9)" in refused(capsys, "run", "openmedia", *flags(**given, strict=True))


def test_an_unscored_value_must_be_declared(capsys):
    save_masked("mine")
    for path in Path("mine/masks").iterdir():
        mask = np.asarray(Image.open(path)) * 255
        mask[0] = 127
        Image.fromarray(mask).save(path)
    message = refused(capsys, "data", "audit", "mine", *flags(task="segmentation2d"))
    assert "11 of the 11 cases" in message and "127, 255" in message and "ignore" in message
    (_, _, truth), *_ = cases(load("mine", ignore=127)).values()
    assert (truth[0] == IGNORED).all() and set(np.unique(truth[1:])) == {0, 1}


BOXES = [("Cell", 2, 3, 12, 9), ("dot", 20, 10, 26, 18)]


def as_coco(boxes, count=10):
    names = {"Cell": 4, "dot": 9}
    return {
        "images": [{"id": 7 * at, "file_name": f"case{at}.png", "height": 24, "width": 32} for at in range(count)],
        "categories": [{"id": number, "name": name} for name, number in names.items()],
        "annotations": [
            {"image_id": 7 * at, "category_id": names.get(name, 99), "bbox": [x, y, right - x, bottom - y]}
            for at in range(count)
            for name, x, y, right, bottom in (boxes if at == 0 else BOXES)
        ],
    }


def test_voc_and_coco_give_the_same_boxes():
    save_voc("voc", [BOXES] * 10)
    shutil.copytree("voc/JPEGImages", "coco/images")
    Path("coco/boxes.json").write_text(json.dumps(as_coco(BOXES)))
    for path in ("voc", "coco", "coco/boxes.json"):
        dataset = load(path, "detection")
        assert dataset.classes == ("Cell", "dot") and not dataset.faults
        assert cases(dataset)["case3"][2].tolist() == [[0, 1, 0, 0, 2, 3, 10, 6], [1, 1, 0, 0, 20, 10, 6, 8]]
    mask = cases(load("voc", "localization", finding="DOT"))["case3"][2]
    assert mask.sum() == 48 and mask[10:18, 20:26].all()


def test_coco_files_two_folders_down_keep_their_images_that_have_no_box():
    save_voc("voc", [BOXES] * 10)
    shutil.copytree("voc/JPEGImages", "coco/imgs")
    Path("coco/annotations/json").mkdir(parents=True)
    content = as_coco(BOXES)
    content["annotations"] = [each for each in content["annotations"] if each["image_id"] != content["images"][3]["id"]]
    Path("coco/annotations/json/trainval.json").write_text(json.dumps(content))
    Path("coco/annotations/json/test.json").write_text(json.dumps(content | {"annotations": []}))
    for path in ("coco/annotations/json/trainval.json", "coco"):
        dataset = load(path, "detection")
        assert sorted(len(case[2]) for case in cases(dataset).values()) == [0, *[2] * 9]
        assert "Images with no box, which count as having no object: 1 of 10." in dataset.notes
    assert "test.json has no boxes, and is not used." in dataset.notes
    content["images"][3]["id"] = content["images"][4]["id"]
    Path("coco/annotations/json/trainval.json").write_text(json.dumps(content))
    with pytest.raises(MedbenchError, match="gives two images one id"):
        load("coco", "detection")


def test_lists_of_splits_are_found_in_any_case():
    save_voc("voc", [BOXES] * 10)
    Path("voc/ImageSets/Main").mkdir(parents=True)
    for name, numbers in (("train.TXT", range(6)), ("VAL.txt", range(6, 9)), ("Test.Txt", [9])):
        Path("voc/ImageSets/Main", name).write_text("\n".join(f"case{at}" for at in numbers))
    splits = load("voc", "detection").splits
    assert {name: len(split) for name, split in splits.items()} == {"train": 6, "val": 3, "test": 1}


@pytest.mark.parametrize("form", ["voc", "coco"])
def test_each_faulty_box_is_named_and_the_rest_of_its_image_is_kept(form):
    faulty = [BOXES[0], ("dot", 5, 5, 5, 9), ("dot", 40, 2, 50, 9), ("dot", 28, 2, 40, 9), ("dto", 1, 1, 5, 5)]
    save_voc("mine", [faulty, *[BOXES] * 9])
    source = "mine/Annotations/case0.xml"
    if form == "coco":
        shutil.rmtree("mine/Annotations")
        Path(source := "mine/boxes.json").write_text(json.dumps(as_coco(faulty)))
    dataset = load("mine", "detection", classes="cell,dot")
    assert [(fault.kind, fault.lost) for fault in dataset.faults] == [
        ("box of zero size", "box"),
        ("box outside its image", "box"),
        ("box outside its image", "clipped"),
        ("unknown class", "box"),
    ]
    assert all(source in fault.message for fault in dataset.faults)
    assert dataset.skipped == {"cases": 0, "boxes": 3, "boxes_clipped": 1}
    assert cases(dataset)["case0"][2][:, 4:].tolist() == [[2, 3, 10, 6], [28, 2, 4, 7]]


def test_voc_split_lists_and_faulty_annotations():
    save_voc("mine", [BOXES] * 9 + [[]])
    Path("mine/ImageSets/Main").mkdir(parents=True)
    Path("mine/ImageSets/Main/trainval.txt").write_text("\r\n".join(f"case{at}" for at in range(8)))
    Path("mine/ImageSets/Main/val.txt").write_text("case7\n")
    Path("mine/ImageSets/Main/test.txt").write_text("case8.png\ncase9\n")
    Path("mine/Annotations/case0.xml").write_text("<annotation><object>")
    Path("mine/Annotations/case1.xml").unlink()
    Image.new("RGB", (64, 48)).save("mine/JPEGImages/case2.png")
    dataset = load("mine", "detection")
    assert {fault.kind for fault in dataset.faults} == {"corrupt file", "missing annotation", "shapes differ"}
    assert [split.ids.tolist() for split in dataset.splits.values()][1:] == [["case7"], ["case8", "case9"]]
    assert cases(dataset)["case9"][2].shape == (0, 8)


def test_localisation_takes_image_labels_with_masks_for_scoring_or_with_none():
    save_masked("mine")
    rows = [
        (f"images/case{at}.png", f"masks/case{at}.png" * (at == 9), "ill" if at % 2 else "well") for at in range(11)
    ]
    table = pd.DataFrame(rows, columns=["image", "mask", "label"]).assign(
        split=["train"] * 7 + ["val"] * 2 + ["test"] * 2
    )
    table.to_csv("mine/list.csv", index=False)
    dataset = load("mine/list.csv", "localization", finding="ill")
    assert dataset.splits["train"].labels.ravel().tolist() == [0, 1, 0, 1, 0, 1, 0]
    assert [fault.kind for fault in dataset.faults] == ["missing mask"]
    assert sorted(truth().any() for truth in dataset.splits["test"].truth) == [False, True]
    with pytest.raises(MedbenchError, match="Set finding to one of: ill, well"):
        load("mine/list.csv", "localization")

    table.drop(columns="mask").to_csv("mine/list.csv", index=False)
    run = Run("openmedia", task="localization", dataset="mine/list.csv", finding="ill", epochs=1)
    assert set(stages.summarize(run).scores["metric"]) == {"auc"}


def save_volumes(root, turn=None):
    rng = np.random.default_rng(0)
    for folder in ("imagesTr", "labelsTr", "imagesTs"):
        Path(root, folder).mkdir(parents=True)
    Path(root, "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "left", "2": "right"}}))
    for at in range(6):
        mask = np.zeros((12 + at, 10, 9), np.uint8)
        mask[1:4, 2:7, 1:5], mask[8:11, 2:7, 1:5] = 1, 2
        volume = (rng.normal(100, 10, mask.shape) + 50 * mask).astype(np.int16)
        for folder, array in (("imagesTr", volume), ("labelsTr", mask), ("imagesTs", volume)):
            image = nibabel.Nifti1Image(array, np.diag([1.0, 2.0, 3.0, 1.0]))
            nibabel.save(image.as_reoriented(turn) if turn else image, Path(root, folder, f"case{at}.nii.gz"))


def test_volumes_are_read_upright_and_masks_are_written_back_on_their_own_grid():
    save_volumes("plain")
    save_volumes("turned", turn=[[2, -1], [0, 1], [1, -1]])
    plain, turned = load("plain", "segmentation3d"), load("turned", "segmentation3d")
    np.testing.assert_equal(cases(turned), cases(plain))
    assert turned.classes == ("left", "right") and turned.splits["val"].spacing_mm.tolist() == [[1, 2, 3]]
    assert "6 images in imagesTs" in turned.notes[0]

    run = Run("openmedia", task="segmentation3d", dataset="turned")
    ours = stages.score(run).query("split == 'test' and group == 'all'").set_index("metric")["value"]
    assert stages.infer(run).record["augmentation"]["flips"] == []
    zipfile.ZipFile(run.folder / "test_masks.zip").extractall("found")
    (found,) = Path("found").iterdir()
    again = score(Path("turned/labelsTr") / found.name, found, resamples=0).query("group == 'all'").set_index("metric")
    assert ours["dice"] > 0.5 and again["value"][ours.index].to_dict() == pytest.approx(ours.to_dict())


def test_a_mask_that_lies_elsewhere_in_the_scanner_is_skipped():
    save_volumes("mine")
    mask = nibabel.load("mine/labelsTr/case0.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.asarray(mask.dataobj), mask.affine + 5 * np.eye(4, k=3)), mask.get_filename())
    (fault,) = load("mine", "segmentation3d").faults
    assert "labelsTr/case0.nii.gz lies 5.0 mm from its image" in fault.message


def test_dicom_images_bring_their_patients_spacing_and_polarity():
    save_masked("mine")
    expected = read_scan(Path("mine/images/case0.png")).pixels
    for at in range(11):
        picture = Path(f"mine/images/case{at}.png")
        details = {"PatientID": f"p{at // 4}", "PixelSpacing": [0.5, 0.25], "PhotometricInterpretation": "MONOCHROME1"}
        save_dicom(picture.with_suffix(".dcm"), 255 - np.asarray(Image.open(picture)), **details)
        picture.unlink()
    dataset = load("mine")
    np.testing.assert_equal(cases(dataset)["case0"][1], expected)
    assert sorted(np.unique(split.patients).item() for split in dataset.splits.values()) == ["p0", "p1", "p2"]
    assert dataset.splits["test"].spacing_mm[0].tolist() == [0.5, 0.25]


def test_a_dicom_series_is_the_volume_that_its_nifti_is():
    hounsfield = np.random.default_rng(0).integers(-1000, 900, (5, 6, 7)).astype(np.int16)  # slices, rows, columns
    Path("series").mkdir()
    for name, at in enumerate([3, 0, 4, 1, 2]):
        place = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": [0, 0, 2.5 * at]}
        details = {"PixelSpacing": [0.5, 0.8], "RescaleSlope": 1, "RescaleIntercept": -1024, "SeriesInstanceUID": "1.2"}
        save_dicom(f"series/IM{name}", (hounsfield[at] + 1024).astype(np.uint16), **place, **details)
    nibabel.save(nibabel.Nifti1Image(hounsfield.T, np.diag([-0.8, -0.5, 2.5, 1])), "same.nii")
    series, same = read_scan(Path("series")), read_scan(Path("same.nii"))
    np.testing.assert_allclose(series.pixels, same.pixels)
    np.testing.assert_allclose(same.pixels[::-1, ::-1, :, 0], (hounsfield.T + 1000.0) * 255 / 2000, rtol=1e-5)
    assert series.spacing_mm == pytest.approx((0.8, 0.5, 2.5))
    Path("series/IM4").unlink()
    with pytest.raises(MedbenchError, match="one is missing or repeated"):
        read_scan(Path("series"))


@pytest.mark.parametrize("name", ["a.png", "a.dcm", "a.nii.gz"])
def test_a_damaged_file_is_either_read_or_named(name):
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(8, 8), dtype=np.uint8)
    Image.fromarray(pixels).save("a.png")
    save_dicom("a.dcm", pixels, PixelSpacing=[1, 1], RescaleSlope=2, RescaleIntercept=0)
    nibabel.save(nibabel.Nifti1Image(pixels, np.eye(4)), "a.nii.gz")
    whole, refusals = Path(name).read_bytes(), 0
    for trial in range(300):
        content = bytearray(whole[: rng.integers(len(whole))] if trial % 3 == 0 else whole)
        for at in rng.integers(max(len(content), 1), size=min(3, len(content))):
            content[at] = rng.integers(256)
        Path(name).write_bytes(content)
        try:
            read_scan(Path(name))
        except MedbenchError as error:
            refusals += name in str(error)
    assert refusals > 80


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"dataset": "voc"}, "has no masks, which segmentation2d needs"),
        ({"dataset": "voc", "task": "localization"}, "Set finding to one of: Cell, dot"),
        ({"dataset": "mine", "task": "segmentation3d"}, "is 2D, and segmentation3d takes 3D"),
        ({"dataset": "home"}, "holds no images"),
        ({"dataset": "hc81"}, "Did you mean 'hc18'?"),
        ({"dataset": "hc18"}, "records/1327317/files/training_set.zip as hc18/training_set.zip"),
        ({"dataset": "bccd"}, "Set task to localization or detection"),
        ({"recipe": "paper"}, "No published recipe"),
        ({"dataset": "mine", "model": "centernet"}, "Choose from: auto, unet, unetr"),
        ({"classes": "a,,b"}, "Name each class once"),
    ],
)
def test_a_wrong_request_is_refused(params, message, capsys):
    save_masked("mine")
    save_voc("voc", [BOXES] * 5)
    assert message in refused(capsys, "run", "openmedia", *flags(**params))


def test_real_hc18_outlines_give_the_published_circumferences(real_data):
    table = pd.read_csv(real_data("hc18") / "training_set_pixel_size_and_HC.csv", index_col=0)
    ellipses, masks = load("hc18", "ellipse"), load("hc18")
    assert sum(map(len, ellipses.splits.values())) == len(table) and not stages.audit(ellipses).rows
    for name, split in ellipses.splits.items():
        for case, truth, spacing, mask in zip(
            split.ids, split.truth, split.spacing_mm, masks.splits[name].truth, strict=True
        ):
            ((*_, a, b, _),) = truth()
            published = table.loc[f"{case}.png", "head circumference (mm)"]
            assert circumference(truth()[0, 4:], spacing) == pytest.approx(published, abs=0.1)
            assert 0.9 < mask().sum() / (np.pi * a * b) < 1.04


def test_real_bccd_has_two_boxes_of_zero_size(real_data):
    real_data("bccd")
    dataset = load("bccd", "detection")
    assert [len(split) for split in dataset.splits.values()] == [205, 87, 72]
    assert [fault.kind for fault in dataset.faults] == ["box of zero size"] * 2
    labels = np.concatenate([truth[:, 0] for *_, truth in cases(dataset).values()])
    assert np.bincount(labels.astype(int)).tolist() == [4155 - 2, 372, 361]


@pytest.mark.parametrize(
    ("name", "task", "count"), [("msd_hippocampus", "segmentation3d", 260), ("kermany_lung_cxr", "segmentation2d", 172)]
)
def test_real_sets_are_whole_and_split_by_patient(name, task, count, real_data):
    real_data(name)
    dataset = load(name, task)
    patients = [set(split.patients) for split in dataset.splits.values()]
    assert sum(map(len, dataset.splits.values())) == count and not dataset.faults
    assert sum(map(len, patients)) == len(set.union(*patients)) < count


def test_a_table_keeps_the_splits_that_its_folders_name_and_a_missing_one_is_drawn():
    save_masked("mine/train")
    save_masked("mine/val", count=3)
    rows = [
        f"{split}/images/case{at}.png,{split}/masks/case{at}.png"
        for split, count in (("train", 11), ("val", 3))
        for at in range(count)
    ]
    Path("mine/list.csv").write_text("\n".join(["image,mask", *rows]))
    for path in ("mine", "mine/list.csv"):
        splits = load(path).splits
        assert [len(split) for split in splits.values()] == [9, 3, 2]
        assert all(case.startswith("val/") for case in splits["val"].ids)


def test_labels_choose_among_classes_of_boxes_and_need_no_folder_in_their_names():
    save_voc("mine", [BOXES, BOXES[:1]] * 5)
    Path("mine/cases.csv").write_text("image,label\n" + "".join(f"case{at}.png,{1 - at % 2}\n" for at in range(10)))
    found = cases(load("mine", "localization", finding="dot"))
    assert (found["case0"][2].sum(), found["case1"][2].sum()) == (48, 0)
    shutil.rmtree("mine/Annotations")
    assert sum(map(len, load("mine", "localization").splits.values())) == 10


def test_an_annotation_whose_image_is_missing_does_not_take_a_namesake():
    save_voc("mine/train", [BOXES] * 6)
    save_voc("mine/test", [BOXES[:1]] * 2)
    Path("mine/train/JPEGImages/case0.png").unlink()
    dataset = load("mine", "detection")
    assert [fault.kind for fault in dataset.faults] == ["missing image"]
    assert [len(truth()) for truth in dataset.splits["test"].truth] == [1, 1]


def test_a_flat_nifti_mask_is_turned_to_fit_its_picture_unless_that_is_ambiguous():
    save_masked("mine")
    before = cases(load("mine"))
    for path in list(Path("mine/masks").iterdir()):
        nibabel.save(
            nibabel.Nifti1Image(np.asarray(Image.open(path)).T[..., None], np.eye(4)), path.with_suffix(".nii")
        )
        path.unlink()
    dataset = load("mine")
    (fault,) = dataset.faults
    assert "case10.nii and its image are square" in fault.message
    del before["case10"]
    np.testing.assert_equal(cases(dataset), before)
