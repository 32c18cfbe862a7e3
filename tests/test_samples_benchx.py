"""BenchX's readers on real files, against the raw tables and images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import overall
from PIL import Image
from sklearn.metrics import roc_auc_score

from medbench import Run, stages
from medbench.benchmarks.benchx.datasets import loading as datasets
from medbench.benchmarks.benchx.datasets.prepare import prepare
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.data.faults import Fault


def load(dataset, **params):
    return datasets.load(BenchXParameters.parse({"dataset": dataset, **params}))


def nih_table(samples):
    table = pd.read_csv(samples / "nih/Data_Entry_2017_v2020.csv")
    return table.set_index(table["Image Index"].str.removesuffix(".png"))


def test_nih_has_its_tables_labels_and_patients_in_benchxs_splits(samples, real_data):
    real_data("benchx-splits")
    table, dataset = nih_table(samples), load("nih", strict=True)
    assert [len(split) for split in dataset.splits.values()] == [726, 94, 181]
    assert dataset.official_splits and dataset.partial
    findings = table["Finding Labels"].str.get_dummies().drop(columns="No Finding")
    assert dataset.classes == tuple(findings.columns)
    for split in dataset.splits.values():
        assert np.array_equal(split.labels, findings.loc[split.ids])
        assert np.array_equal(split.patients.astype(int), table.loc[split.ids, "Patient ID"])
    assert sum(len(set(split.patients)) for split in dataset.splits.values()) == 265
    forms = {}
    for split in dataset.splits.values():
        for row, name in enumerate(split.ids):
            with Image.open(samples / f"nih/images/{name}.png") as image:
                if forms.setdefault((image.mode, image.size), name) == name:
                    expected = image.convert("L").resize((224, 224), Image.Resampling.LANCZOS)
                    assert np.array_equal(split.images[row][..., 0], expected)
    assert set(forms) == {("RGB", (64, 64)), ("RGBA", (64, 64)), ("L", (512, 512))}


def test_a_run_on_nih_scores_as_scikit_learn_does_on_the_raw_table(samples):
    run = Run("benchx", dataset="nih", model="untrained", size=32, limit=40, epochs=2, search=False)
    found = stages.infer(run).split()[1]
    truth = nih_table(samples)["Finding Labels"].str.get_dummies().drop(columns="No Finding").loc[found.ids].to_numpy()
    present = truth.any(axis=0)
    expected = roc_auc_score(truth[:, present], found.scores[:, present])
    assert overall(stages.score(run).query("split == 'test'"))["auc"] == pytest.approx(expected)


def test_tbx11k_has_800_tuberculosis_images_of_which_one_has_no_box(samples):
    content = json.loads((samples / "tbx11k/annotations/json/TBX11K_trainval.json").read_text())
    films = {film.id: film for film in datasets.SOURCES["tbx11k"].listing(samples / "tbx11k", "segmentation").cases}
    ill = {Path(image["file_name"]).stem for image in content["images"] if image["file_name"].startswith("tb/")}
    assert (len(films), len(ill)) == (8400, 800)
    assert {name for name, film in films.items() if film.classes == (1,)} == ill
    assert isinstance(films.pop("tb1199").drawing, Fault)
    assert sum(len(film.drawing.boxes) for film in films.values()) == 1211

    shutil.copytree(samples / "tbx11k", "copy", copy_function=shutil.copyfile)
    Path("copy/imgs/tb").chmod(0o755)
    Image.new("L", (512, 512)).save("copy/imgs/tb/tb1199.png")
    found = datasets.SOURCES["tbx11k"].listing(Path("copy").absolute(), "segmentation")
    for film in found.cases:
        film.split = "test"
    dataset = prepare(found, "segmentation", None, {})
    assert sum(fault.kind == "no box" for fault in dataset.faults) == 1
    cases, numbers = dataset.splits["test"], {Path(each["file_name"]).stem: each["id"] for each in content["images"]}
    assert dict(zip(cases.ids, cases.labels[:, 0], strict=True)) == {"h0001": 0, "tb0005": 1, "tb0007": 1}
    for name, mask in zip(cases.ids, cases.truth, strict=True):
        expected = np.zeros((512, 512), bool)
        for box in (each["bbox"] for each in content["annotations"] if each["image_id"] == numbers[name]):
            left, top, width, height = map(int, box)
            expected[top : top + height, left : left + width] = True
        assert np.array_equal(mask(), expected)


def test_siims_compressed_image_is_read_and_has_no_pneumothorax(samples):
    found = datasets.SOURCES["siim"].listing(samples / "siim", "segmentation")
    [film], [path] = found.cases, (samples / "siim").rglob("*.dcm")
    assert (film.id, film.classes) == (pd.read_csv(samples / "siim/train-rle.csv").ImageId[0], (0,))
    film.split = "test"
    case = prepare(found, "segmentation", None, {}).splits["test"]
    pixels = pydicom.dcmread(path).pixel_array
    scaled = Image.fromarray((pixels / pixels.max() * 255).astype(np.uint8))
    expected = np.asarray(scaled.resize((512, 512), Image.Resampling.LANCZOS), int)
    assert np.abs(case.images[0][..., 0] - expected).max() <= 1
    assert not case.truth[0]().any()
