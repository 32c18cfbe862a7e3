from pathlib import Path

import numpy as np
import pytest
from helpers import refused
from PIL import Image

from medbench import Run, stages

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 12, 12), np.uint8)
ROWS = [
    f"scans/{index:02}.png,{['benign', 'lésion'][index // 2 % 2]},{['train', 'train', 'val', 'test'][index // 10]},"
    f"{index // 2:03}"
    for index in range(40)
]
CLEAN = "\n".join(["path,label,split,patient", *ROWS]) + "\n"


@pytest.fixture(autouse=True)
def scans():
    Path("set/scans").mkdir(parents=True)
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"set/scans/{index:02}.png")


def load(text=CLEAN, encoding="utf-8", **params):
    Path("set/labels.csv").write_bytes(text.encode(encoding))
    return Run(dataset="set", size=12, **params).dataset


def columns(*kept):
    return "\n".join(",".join(line.split(",")[at] for at in kept) for line in CLEAN.splitlines())


def test_a_clean_folder():
    dataset = load()
    assert (dataset.task, dataset.classes, dataset.shape) == ("binary", ("benign", "lésion"), (12, 12, 1))
    test = dataset.splits["test"]
    np.testing.assert_array_equal(test.images[:][..., 0], PIXELS[30:])
    assert test.labels.tolist() == [1, 1, 0, 0, 1, 1, 0, 0, 1, 1]
    assert (test.ids[0], test.patients[0]) == ("scans/30.png", "015")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace(",", " , ").replace("/", "\\"), "utf-8"),
        ("My scans, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n", 3), "utf-8"),
        (CLEAN.replace("path,label,split,patient", "File Name,LABEL,Split,Patient ID"), "utf-8"),
        ("\n".join([",path,label,split,patient", *(f"{at},{row}" for at, row in enumerate(ROWS))]), "utf-8"),
        ("\n".join(["path,label,split,patient", *reversed(ROWS)]), "utf-8"),
        (CLEAN.replace("benign", "Benign", 1).replace(",val,", ",Validation,"), "utf-8"),
    ],
)
def test_a_table_as_people_save_it_is_the_same_dataset(text, encoding):
    assert load(text, encoding).checksum == load().checksum


@pytest.mark.parametrize(("no", "yes"), [("0", "1.0"), ("False", "TRUE"), ("no", "yes")])
def test_truth_values_are_classes_0_and_1(no, yes):
    dataset = load(CLEAN.replace("benign", no).replace("lésion", yes))
    assert dataset.classes == ("0", "1")
    assert dataset.splits["test"].labels.tolist() == load().splits["test"].labels.tolist()


def test_several_labels_and_none():
    dataset = load(CLEAN.replace("benign", "").replace("lésion", "mass|Edema", 2).replace("lésion", "mass"))
    assert (dataset.task, dataset.classes) == ("multilabel", ("Edema", "mass"))
    assert dataset.splits["train"].labels[[0, 2, 6]].tolist() == [[0, 0], [1, 1], [0, 1]]


def test_drawn_splits_keep_patients_whole_and_hold_every_class():
    dataset = load(columns(0, 1, 3))
    assert [len(split) for split in dataset.splits.values()] == [28, 4, 8]
    assert stages.audit(dataset).rows == []
    assert load(columns(0, 1, 3), seed=5).checksum == dataset.checksum


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: Image.fromarray(pixels).convert("RGB"),
        lambda pixels: Image.fromarray(pixels).convert("RGBA"),
        lambda pixels: Image.fromarray(pixels).convert("P"),
        lambda pixels: Image.fromarray(pixels.astype(np.uint16) * 257),
        lambda pixels: Image.fromarray(np.rint(pixels * (4095 / 255)).astype(np.uint16)),
    ],
)
def test_pictures_in_other_modes_give_the_same_pixels(convert):
    for index, pixels in enumerate(PIXELS):
        convert(pixels).save(f"set/scans/{index:02}.png")
    np.testing.assert_array_equal(load().splits["test"].images[:], PIXELS[30:, ..., None])


def test_a_photographs_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(PIXELS[30, ::-1, ::-1]).save("set/scans/30.png", exif=exif)
    np.testing.assert_array_equal(load().splits["test"].images[0][..., 0], PIXELS[30])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("05.png", "gone.png"), "line 7: there is no image at"),
        (CLEAN.replace("05.png", "04.png"), "lines 6 and 7 both name"),
        (CLEAN.replace("benign", "", 1), "no label on line 2"),
        (CLEAN.replace(",003", ",N/A"), "line 8: patient is 'N/A' (2 rows are wrong)"),
        (CLEAN.replace("train", "holdout", 1), "line 2: split is 'holdout'"),
        (CLEAN.replace("benign", "benign, mostly", 1), "line 2: 5 cells under 4 headers"),
        ("\n".join(ROWS), "no header row"),
        ("path,label\n", "no rows"),
        (columns(0, 2), "no labelled train split"),
    ],
)
def test_a_faulty_table_is_named_by_line(text, message, capsys):
    Path("set/labels.csv").write_text(text)
    assert message in refused(capsys, "run", "medmnist", "-p", "dataset", "set")


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"])
def test_an_unreadable_picture_is_named(content, capsys):
    Path("set/labels.csv").write_text(CLEAN)
    Path("set/scans/07.png").write_bytes(content)
    assert "07.png is not a readable" in refused(capsys, "run", "medmnist", "-p", "dataset", "set")
    skipping = Run(dataset="set", allow_partial=True)
    assert (skipping.mark, len(skipping.dataset.splits["train"])) == ("partial", 19)


def test_real_x_rays(real_data):
    dataset = Run(dataset=real_data("kermany_lung_cxr")).dataset
    assert dataset.balance().sum(axis=1).to_dict() == {"NORMAL": 71, "PNEUMONIA": 101}
