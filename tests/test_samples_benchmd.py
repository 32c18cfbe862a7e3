"""BenchMD's readers on real files, against the raw tables and the published counts."""

import os
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import benchmd_files as write
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image

from medbench import Run
from medbench.benchmarks.benchmd.datasets.catalog import SOURCES, modality_of
from medbench.benchmarks.benchmd.datasets.modalities import MODALITIES
from medbench.benchmarks.benchmd.datasets.splits import split_by_ids
from medbench.data.examples import Form

PICTURE = Form((32, 32), 3)
SKIN = {"mel": "MEL", "nv": "NV", "nev": "NV", "bcc": "BCC"} | dict.fromkeys(("akiec", "ak", "ack", "scc"), "AKIEC")


def skin_classes(diagnoses):
    return diagnoses.str.lower().map(SKIN).fillna("other")


def beside_pictures(tables, names):
    """A download with the real tables, in which every picture is a link to one of a few tiny files."""
    folder = Path(shutil.copytree(tables, "download", copy_function=shutil.copyfile))
    folder.chmod(0o755)
    for parent in {name.rpartition("/")[0] for name in names}:
        (folder / parent).mkdir(parents=True)
    for at, name in enumerate(names):
        if at % 1000 == 0:
            tiny = write.write_picture(Path(f"{at}.png"))
        os.link(tiny, folder / name)
    return folder


def listed(name, folder):
    assert [each.name for each in SOURCES.values() if each.holds(folder)] == [name]
    listing = SOURCES[name].listing(folder, "")
    assert not listing.faults
    listing.label_names = MODALITIES[listing.source.tasks[0]].classes
    for item in listing.cases:
        item.label = "|".join(listing.label_names[at] for at in item.classes)
    return listing


def by_id(listing, field):
    return {item.id: getattr(item, field) for item in listing.cases}


def held_out_share(listing):
    """After checking that no patient is on both sides."""
    split_by_ids(listing)
    train, val = ({item.owner for item in listing.cases if item.split == name} for name in ("train", "val"))
    assert not train & val
    return len(val) / len(train | val)


@pytest.mark.parametrize(
    ("name", "table", "columns", "counts", "rows"),
    [
        ("ham10000", "HAM10000_metadata.csv", ("image_id", "dx", "lesion_id"), (422, 422), 10_015),
        ("pad_ufes_20", "metadata.csv", ("img_id", "diagnostic", "patient_id"), (40, 39), 2298),
    ],
)
def test_skin_photographs_keep_their_labels_patients_and_colours(name, table, columns, counts, rows, samples):
    listing, (image, diagnosis, patient) = listed(name, samples / name), columns
    raw = pd.read_csv(samples / name / table)
    raw = raw.set_index(raw[image].str.removesuffix(".png")).loc[[item.id for item in listing.cases]]
    assert (len(raw), raw[patient].nunique(), listing.complete) == (*counts, rows)
    assert by_id(listing, "label") == skin_classes(raw[diagnosis]).to_dict()
    assert by_id(listing, "patient") == raw[patient].to_dict()
    mean, std = {
        "ham10000": ((0.7635, 0.5462, 0.5705), (0.1404, 0.1520, 0.1693)),
        "pad_ufes_20": ((0.6653, 0.5225, 0.4622), (0.1419, 0.1409, 0.1476)),
    }[name]
    for item in listing.cases[:: len(raw) // 20]:
        (pixels,) = item.read(PICTURE).inputs
        with Image.open(item.files[0]) as picture:
            colour = np.asarray(picture.convert("RGB")).mean(axis=(0, 1))
        assert (pixels[pixels.any(axis=-1)].mean(axis=0) * std + mean) * 255 == pytest.approx(colour, abs=1.5)


@pytest.mark.parametrize(
    ("name", "table", "column", "counts", "groups"),
    [
        # Tschandl et al. (2018) and Pacheco et al. (2020), joined into BenchMD's five classes.
        ("ham10000", "HAM10000_metadata.csv", "image_id", [1113, 6705, 514, 327, 1099 + 115 + 142], 7470),
        ("pad_ufes_20", "metadata.csv", "img_id", [52, 244, 845, 730 + 192, 235], 1373),
    ],
)
def test_whole_skin_tables_give_the_published_counts(name, table, column, counts, groups, samples):
    Path("tables").mkdir()
    names = pd.read_csv(shutil.copyfile(samples / name / table, f"tables/{table}"))[column].str.removesuffix(".png")
    listing = listed(name, beside_pictures("tables", "images/" + names + ".png"))
    found = Counter(by_id(listing, "label").values())
    assert [found[each] for each in ("MEL", "NV", "BCC", "AKIEC", "other")] == counts
    assert len(set(by_id(listing, "patient").values())) == groups
    assert held_out_share(listing) == pytest.approx(0.2, abs=0.001)


def test_isic_2019_loses_exactly_ham10000_and_is_split_by_lesion(samples):
    tables = samples / "label_tables/isic2019"
    truth = pd.read_csv(tables / "ISIC_2019_Training_GroundTruth.csv", index_col="image")
    lesions = pd.read_csv(tables / "ISIC_2019_Training_Metadata.csv", index_col="image")["lesion_id"]
    ham = pd.read_csv(samples / "ham10000/HAM10000_metadata.csv")["image_id"]
    listing = listed("isic2019", beside_pictures(tables, "ISIC_2019_Training_Input/" + truth.index + ".jpg"))
    assert by_id(listing, "label") == skin_classes(truth.drop(ham).idxmax(axis=1)).to_dict()
    assert {item.id: item.patient for item in listing.cases if item.patient} == lesions.drop(ham).dropna().to_dict()
    assert (len(listing.cases), listing.complete) == (25_331 - 10_015,) * 2
    assert held_out_share(listing) == pytest.approx(0.2, abs=0.001)


@pytest.mark.parametrize("layout", ["CBIS-DDSM/{0}/{1}/{2}/1-1.dcm", "jpeg/{2}/1-263.jpg"])
def test_cbis_gives_each_view_its_highest_assessment(layout, samples):
    tables = samples / "label_tables/cbis_ddsm"
    raw = pd.concat(map(pd.read_csv, tables.glob("*.csv")))
    paths = {*raw["image file path"], *raw["cropped image file path"], *raw["ROI mask file path"]}
    listing = listed("cbis_ddsm", beside_pictures(tables, {layout.format(*path.split("/")) for path in paths}))
    highest = raw.groupby(["patient_id", "left or right breast", "image view"])["assessment"].max()
    assert (len(raw), len(highest)) == (704, 641)
    assert sorted((item.patient, *item.id.split("_")[-2:], item.label) for item in listing.cases) == [
        (*view, f"BI-RADS {grade}") for view, grade in highest.items() if grade
    ]


def test_messidors_common_edition_gives_benchmds_counts(samples):
    tables = samples / "label_tables/messidor2"
    raw = pd.read_csv(tables / "messidor_data.csv")
    folder = beside_pictures(tables, "messidor-2/preprocess/" + raw["id_code"].str.replace(".JPG", ".jpg"))
    listing = listed("messidor2", folder)
    assert by_id(listing, "label") == {name[:-4]: f"grade {grade}" for name, grade in raw.iloc[:, :2].values}
    # The sums of the training and validation columns in BenchMD's dataset-info.md.
    found = Counter(by_id(listing, "label").values())
    assert [found[f"grade {grade}"] for grade in range(5)] == [813 + 204, 216 + 54, 277 + 70, 60 + 15, 28 + 7]
    assert modality_of(str(folder)) == "fundus"


def test_lidc_scans_run_from_feet_to_head_with_the_readers_nodules(samples):
    listing = listed("lidc_idri", samples / "lidc_idri")
    assert [item.patient for item in listing.cases] == [f"LIDC-IDRI-000{number}" for number in (1, 2, 3)]
    # 068.xml is a radiograph's, and names the first series too.
    assert [item.files[0].name for item in listing.cases] == ["069.xml", "071.xml", "072.xml"]
    # The heights at which three readers outlined a nodule. In the second scan only two did.
    nodules = [[(-125, -107.5)], [], [(-199, -184), (-176.5, -164)]]
    for item, count, spans in zip(listing.cases, (133, 261, 140), nodules, strict=True):
        slices = [pydicom.dcmread(path) for path in item.files if path.suffix == ".dcm"]
        slices.sort(key=lambda each: each.ImagePositionPatient[2])
        hounsfield = np.stack([each.pixel_array * each.RescaleSlope + each.RescaleIntercept for each in slices], -1)
        inputs, flags, faults, _ = item.read(Form((128, 128, 24), 1))
        assert (len(slices), len(inputs), faults) == (count, -(-count // 24), ())
        ours = np.concatenate(inputs[..., 0], axis=-1)[..., :count] * 1500 - 1350
        assert np.abs(ours - hounsfield.clip(-1350, 150)).max() < 0.01
        inside = [any(low <= each.ImagePositionPatient[2] <= high for low, high in spans) for each in slices]
        assert flags.tolist() == [[False, sum(inside[at : at + 24]) >= 4] for at in range(0, count, 24)]


def test_the_lidc_sample_loads_as_a_partial_source(samples):
    study = Run("benchmd", dataset="lidc_idri", size=16).dataset
    assert sorted(len(set(split.patients)) for split in study.splits.values()) == [1, 2]
    assert study.partial and not study.faults


@pytest.mark.parametrize(
    ("xml", "first_mm", "step_mm", "slices", "depth", "large"),
    [
        # The third reader of the nodule from -136 to -132.25 mm gave no ratings.
        ("tcia-lidc-xml/187/044.xml", -171, 1.25, 120, 4, [7, 28]),
        ("tcia-lidc-xml/187/191.xml", -126.5, 1.25, 90, 24, [0]),
        # Four of its eight readers read another scan, and marked a point above this one's last slice.
        ("tcia-lidc-xml/188/011.xml", -330.1, 1.8, 143, 24, []),
        ("tcia-lidc-xml/189/110.xml", -166.139999, 0.625, 278, 24, [6]),
        ("tcia-lidc-xml/189/173.xml", -220.5, 3, 40, 24, []),
        ("161-resubmitted-correction-3-9-12.xml", -262, 3, 66, 24, []),
    ],
)
def test_the_odd_files_of_lidcs_archive(xml, first_mm, step_mm, slices, depth, large, samples):
    """On generated slices, at the heights that pylidc's database gives for each series."""
    shutil.copytree(samples / "lidc_idri", "lidc", ignore=shutil.ignore_patterns("LIDC-IDRI"))
    Path("lidc").chmod(0o755)
    uid = ElementTree.parse(f"lidc/{xml}").findtext(".//{*}SeriesInstanceUid")
    write.write_series(Path("lidc/scan"), np.full((slices, 8, 8), -900), uid, first_mm=first_mm, step_mm=step_mm)
    (item,) = SOURCES["lidc_idri"].listing(Path("lidc"), "").cases
    flags = item.read(Form((8, 8, depth), 1)).flags
    assert item.files[0] == Path("lidc", xml)
    assert not flags[:, 0].any() and np.flatnonzero(flags[:, 1]).tolist() == large
