import json
import shutil
import sys
from pathlib import Path

import benchmd_files as write
import numpy as np
import pytest
from PIL import Image

from medbench.benchmarks.benchmd.datasets import ct, cxr, dermatology, eeg, fundus, mammography, own
from medbench.benchmarks.benchmd.datasets.lndb import Finding, merged
from medbench.benchmarks.benchmd.datasets.modalities import MODALITIES
from medbench.benchmarks.benchmd.datasets.pictures import Style, fitted, prepared
from medbench.benchmarks.benchmd.datasets.splitting import usable
from medbench.data.choices import Choices
from medbench.data.examples import Form
from medbench.data.faults import Unusable
from medbench.data.finding import Located
from medbench.errors import MedbenchError, Unavailable

SOURCES = {each.name: each for module in (eeg, cxr, mammography, dermatology, fundus, ct) for each in module.SOURCES}
GREY, COLOUR = Form((16, 16), 1), Form((16, 16), 3)
FORMS = {
    **{"ecg": Form((1000,), 12, 100), "eeg": Form((3750,), 2, 125), "ct": Form((8, 8, 24), 1)},
    **{"cxr": GREY, "mammography": GREY, "dermatology": COLOUR, "fundus": COLOUR},
}
HERE = Path("data")
AIR = 350 / 1500


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    root = tmp_path_factory.mktemp("downloads")
    return {name: writer(root / name) for name, writer in write.WRITERS.items()}


def listed(name, folder):
    return SOURCES[name].listing(folder, "")


def read(name, folder):
    return [item.read(FORMS[SOURCES[name].tasks[0]]) for item in listed(name, folder).cases]


def classes(examples):
    return [tuple(np.flatnonzero(flags)) for each in examples for flags in each.flags]


def messages(holder):
    return " ".join(fault.message for fault in holder.faults)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def listed_own(modality, *lines):
    write.write_text(HERE / "cases.csv", *lines)
    listing = own.list_own(Located("data", HERE), "data", MODALITIES[modality], Choices(blank="skip"))
    usable(listing)
    return listing


def labelled_own(modality, *labels):
    for at in range(len(labels)):
        write.write_picture(HERE / f"{at}.png", at)
    listing = listed_own(modality, "file,label", *(f"{at}.png,{label}" for at, label in enumerate(labels)))
    return listing, classes(item.read(FORMS[modality]) for item in listing.cases)


@pytest.mark.parametrize("name", SOURCES)
def test_each_reader_knows_its_own_layout_and_keeps_the_contract(name, downloads):
    reader, modality = SOURCES[name], MODALITIES[SOURCES[name].tasks[0]]
    assert [other for other, folder in downloads.items() if reader.holds(folder)] == [name]
    assert not reader.holds(Path("absent"))
    listing = listed(name, downloads[name])
    assert len({item.id for item in listing.cases}) == len(listing.cases) > 1
    assert listing.complete == {"shhs": 5793, "isruc": 98, "lidc_idri": 1018}.get(name, len(listing.cases))
    assert len(listing.faults) == (name == "mimic_cxr")
    for item in listing.cases:
        json.dumps(item.detail)
        inputs, flags, faults, _ = item.read(FORMS[modality.name])
        assert (inputs.dtype, inputs.shape[1:], faults) == (np.float32, FORMS[modality.name].shape, ())
        assert (flags.dtype, flags.shape) == (bool, (len(inputs), len(modality.classes)))
        if modality.name in ("mammography", "dermatology", "fundus"):
            assert item.classes == (flags.argmax(),)


@pytest.mark.parametrize(
    ("name", "labels", "patients"),
    [
        ("mimic_cxr", [(0, 4), (0, 4), (), (1, 2, 3)], ["10000032", "10000032", "11000011", "12000022"]),
        ("chexpert", [(1,), (0, 3), (2, 4)], ["patient64541", "patient64542", "patient64542"]),
        ("vindr_cxr", [(0, 4), (1, 2, 3), ()], [None] * 3),
        ("vindr_mammo", [0, 1, 2, 3, 4], ["study1", "study1", "study2", "study2", "study3"]),
        ("cbis_ddsm", [3, 1, 4], ["P_00038", "P_00041", "P_00016"]),
        ("isic2019", [0, 1, 2, 3, 4, 4, 4, 3], [None] * 3 + ["BCN_0000001"] * 5),
        ("ham10000", [0, 1, 2, 3, 4, 4, 4], [f"HAM_000000{at // 2}" for at in range(7)]),
        ("pad_ufes_20", [0, 1, 2, 3, 3, 4], [f"PAT_{at // 2}" for at in range(6)]),
        ("messidor2", [0, 1, 2, 3, 4], [f"20051020_4380{at}_0100_PP" for at in (0, 0, 2, 2)] + ["IM000004"]),
        ("aptos2019", [0, 1, 2, 3, 4], [None] * 5),
        ("jinchi", [0, 1, 3, 4], ["1", "1", "2", "3"]),
        ("shhs", [0, 1, 2, 3, 3, 4] * 2, ["shhs1-200001", "shhs1-200002"]),
        ("isruc", [0, 1, 2, 3, 4] * 2, ["1", "2"]),
        ("lidc_idri", [1, 0, (), ()], ["LIDC-IDRI-0001", "LIDC-IDRI-0002"]),
        ("lndb", [1, (), (), (), (), (), 0, 0, (), (), (), ()], ["LNDb-0001", "LNDb-0002", "LNDb-0003"]),
    ],
)
def test_labels_and_patients(name, labels, patients, downloads):
    assert classes(read(name, downloads[name])) == [each if isinstance(each, tuple) else (each,) for each in labels]
    assert [item.patient for item in listed(name, downloads[name]).cases] == patients


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("mimic_cxr", [0.4721], [0.3025]),
        ("chexpert", [0.5035], [0.2883]),
        ("isic2019", [0.6678, 0.5298, 0.5245], [0.2231, 0.2029, 0.2145]),
        ("ham10000", [0.7635, 0.5462, 0.5705], [0.1404, 0.1520, 0.1693]),
        ("pad_ufes_20", [0.6653, 0.5225, 0.4622], [0.1419, 0.1409, 0.1476]),
        ("messidor2", [0.2859, 0.1341, 0.0471], [0.3263, 0.1568, 0.0613]),
        ("aptos2019", [0.4210, 0.2238, 0.0725], [0.2757, 0.1494, 0.0802]),
        ("jinchi", [0.4934, 0.2844, 0.1583], [0.2896, 0.1822, 0.1158]),
    ],
)
def test_each_label_goes_with_its_picture_under_the_datasets_statistics(name, mean, std, downloads):
    for at, examples in enumerate(read(name, downloads[name])):
        expected = np.zeros(examples.inputs.shape[1:])
        expected[slice(None) if name in ("aptos2019", "jinchi") else slice(4, 12)] = (
            write.shade(at) / 255 - np.array(mean)
        ) / std
        np.testing.assert_allclose(examples.inputs[0], expected, atol=1e-4)


def test_stated_splits_merged_classes_and_exclusions(downloads):
    found = {name: listed(name, folder) for name, folder in downloads.items()}
    assert [item.split for item in found["mimic_cxr"].cases] == ["train", "train", "val", "val"]
    assert [item.split for item in found["vindr_mammo"].cases] == ["train"] * 4 + ["val"]
    assert "dd-01.jpg has no label: its study has no row" in messages(found["mimic_cxr"])
    assert found["jinchi"].merged == {"grade 1 or 2": (1, 2)}
    assert found["isic2019"].notes == [
        "Images left out as they belong to HAM10000, a target: 2.",
        "Images left out as UNK: 1.",
    ]
    assert found["messidor2"].notes == ["Images left out as ungraded: 1."]
    assert "Images left out for assessment 0: 1." in found["cbis_ddsm"].notes
    assert found["lidc_idri"].notes == ["Series left out as they are not CT: 1."]
    assert (found["shhs"].rate_hz, found["isruc"].rate_hz) == (125, 200)


def test_resizing_and_padding():
    sizes = [fitted(*space, 224) for space in ((500, 500), (450, 600), (3000, 2000), (1000, 1005), (1, 900))]
    assert sizes == [(223, 223), (168, 224), (224, 149), (223, 224), (1, 224)]
    plain = Style((0,), (1,))
    square = prepared(np.full((5, 5, 1), 255), plain, Form((4, 4), 3))
    assert square.tolist() == np.pad(np.ones((3, 3, 3)), ((1, 0), (1, 0), (0, 0))).tolist()
    red = prepared(np.full((8, 2, 3), (255, 0, 0)), plain, Form((4, 4), 1))
    np.testing.assert_allclose(red[..., 0], [[0, 0.299, 0, 0]] * 4, atol=1e-6)


def test_dicom_is_rescaled_inverted_and_decompressed(downloads):
    shades = [each.inputs[0, 8, [0, 15], 0] * 0.3025 + 0.4721 for each in read("vindr_cxr", downloads["vindr_cxr"])]
    np.testing.assert_allclose(shades, [[0.25, 1], [0.75, 0], [0.25, 1]], atol=1e-5)
    # 2 × 1000 - 4000 is clamped to 0, and 2 × 4000 - 4000 is the maximum.
    mammogram = read("vindr_mammo", downloads["vindr_mammo"])[0].inputs
    np.testing.assert_allclose(mammogram[0, 8, [0, 15], 0], [-0.118, 0.882], atol=1e-5)


def test_a_partial_download_with_unknown_labels_and_stray_files():
    root = write.aptos2019(HERE / "downloads/aptos2019-blindness-detection")
    (root / "train_images/000c1434d8d7.png").unlink()
    (root / "train_images/005b95c28852.png").rename(root / "train_images/005b95c28852.PNG")
    edit(root / "train.csv", "001639a390f0,1", "001639a390f0,7")
    edit(root / "train.csv", "002400000000,2", "002400000000,")
    write.write_picture(root / "train_images/stray.png")
    write.write_text(root / "train_images/._0024e1000001.png", "a resource fork")
    (root / "train_images/loop").symlink_to(root.resolve())
    listing = listed("aptos2019", HERE)
    assert ([item.id for item in listing.cases], listing.complete) == (["0024e1000001", "005b95c28852"], 3)
    assert [fault.kind for fault in listing.faults] == ["no label"] * 3
    for part in ("001639a390f0.png has no label: diagnosis is '7'", "train.csv, line 4", "stray.png"):
        assert part in messages(listing)


@pytest.mark.parametrize(
    ("name", "table", "old", "new", "reason"),
    [
        ("chexpert", "valid.csv", "AP,0.0,1.0,1.0", "AP,0.0,1.0,2.0", "Cardiomegaly is '2.0'"),
        ("vindr_cxr", "image_labels_test.csv", "0a,1,1", "0a,1,", "Atelectasis is ''"),
        ("isic2019", "*GroundTruth.csv", "0000000,1.0", "0000000,0.0", "exactly one diagnosis"),
        ("jinchi", "list.csv", "pdr,ndr", "pdr,ndr\n1_1_R.jpg,pdr,sdr", "disagree"),
        ("cbis_ddsm", "mass*.csv", "mass,3", "mass,?", "assessment is '?'"),
        ("lndb", "trainNodules.csv", "1,14.13716695", "1,", "line 4"),
        ("lndb", "trainNodules.csv", "\n3,1,1", "\n4,1,1", "no row for it"),
    ],
)
def test_a_doubtful_row_loses_its_case(name, table, old, new, reason, downloads):
    shutil.copytree(downloads[name], HERE)
    edit(next(HERE.rglob(table)), old, new)
    listing = listed(name, HERE)
    assert len(listing.cases) == len(listed(name, downloads[name]).cases) - 1
    assert reason in messages(listing)


def test_missing_and_damaged_files_are_named():
    write.mimic_cxr(HERE)
    next(HERE.rglob("aa-01.jpg")).write_bytes(b"<html>")
    with pytest.raises(Unusable, match="aa-01.jpg is not a readable image"):
        read("mimic_cxr", HERE)
    splits = next(HERE.rglob("*split.csv.gz"))
    splits.write_bytes(splits.read_bytes()[:-12])
    with pytest.raises(MedbenchError, match="split.csv.gz is damaged or cut short"):
        listed("mimic_cxr", HERE)
    splits.unlink()
    with pytest.raises(MedbenchError, match="has no mimic-cxr-2.0.0-split.csv"):
        listed("mimic_cxr", HERE)


def test_other_common_copies():
    assert classes(read("cbis_ddsm", write.cbis_ddsm(Path("cbis"), jpeg=True))) == [(3,), (1,), (4,)]
    for part in ("HAM10000_images_part_1", "copy"):
        write.write_picture(HERE / part / "ISIC_0024306.jpg")
        write.write_picture(HERE / part / "ISIC_0024307.jpg", size=(8 * len(part), 64))
    rows = ("HAM_1,ISIC_0024306,akiec", "HAM_2,ISIC_0024307,nv")
    write.write_text(HERE / "HAM10000_metadata", "lesion_id,image_id,dx", *rows)
    listing = listed("ham10000", HERE)
    assert [(item.patient, item.classes) for item in listing.cases] == [("HAM_1", (3,))]
    assert [fault.kind for fault in listing.faults] == ["ambiguous file"]


def test_messidors_common_edition_is_read_and_not_taken_for_aptos(downloads):
    shutil.copytree(downloads["messidor2"], HERE)
    edit(HERE / "messidor_data.csv", "image_id,adjudicated_dr_grade", "id_code,diagnosis")
    edit(HERE / "messidor_data.csv", "0_0100_PP.png", "0_0100_PP.PNG")
    edit(HERE / "messidor_data.csv", "1_0100_PP.png", "1_0100_PP")
    shutil.copy(HERE / "messidor_data.csv", HERE / "train.csv")
    assert [name for name, reader in SOURCES.items() if reader.holds(HERE)] == ["messidor2"]
    assert classes(read("messidor2", HERE)) == [(0,), (1,), (2,), (3,), (4,)]
    assert not listed("messidor2", HERE).faults


@pytest.mark.parametrize("label", ["EEG(sec)", "EEG(SEC)", "EEG sec", "EEG2", "EEG 2", "C3-A2"])
def test_shhs_channels_are_found_by_label(label):
    inputs = read("shhs", write.shhs(HERE, 1, (0, 1, 2), label))[0].inputs
    np.testing.assert_allclose(inputs[:, 0], [[0.5, 0.3], [0.6, 0.3], [0.7, 0.3]], atol=1e-4)


def test_isruc_is_resampled_and_leaves_out_what_the_protocol_does():
    write.isruc(HERE / "subgroupI", (2, 8))
    write.isruc(HERE / "subgroupIII", (2, 3), (0,))
    write.write_edf(HERE / "subgroupI/5/5.rec", {"C3": [0], "C4": [0]})
    listing, (night,) = listed("isruc", HERE), read("isruc", HERE)
    np.testing.assert_allclose(night.inputs[:, 1875], [[0.5 + at / 10, 0] for at in range(5)], atol=1e-3)
    assert listing.notes == ["Subjects left out, as in the protocol: 8."]
    assert "5.rec has no hypnogram" in messages(listing)


@pytest.mark.parametrize(("stages", "kept"), [((0, 9, 6, 5, 2), [0, 3]), ((0, 6, 5), [0, 2])])
def test_unscored_epochs_and_unequal_lengths_are_dropped_and_reported(stages, kept):
    write.shhs(HERE, 1, (0, 0, 0, 0))
    write.write_profusion(next(HERE.rglob("*.xml")), stages)
    (night,) = read("shhs", HERE)
    assert classes([night]) == [(0,), (4,)]
    np.testing.assert_allclose(night.inputs[:, 0, 0], 0.5 + np.array(kept) / 10, atol=1e-4)
    assert [fault.kind for fault in night.faults] == ["unequal lengths", "unscored epoch"]


def own_night(channels, stages=("W", "rem"), **details):
    write.write_edf(HERE / "night.edf", channels, **details)
    write.write_text(HERE / "night.txt", *stages)
    return listed_own("eeg", "file,label", "night.edf,night.txt")


def test_own_eeg_in_another_rate_and_unit():
    listing = own_night({"EEG C4-M1": [0.05, 0.05], "EEG C3-M2": [-0.025, -0.025]}, rate_hz=256, unit="mV")
    night = listing.cases[0].read(FORMS["eeg"])
    assert (listing.rate_hz, classes([night])) == (256, [(0,), (4,)])
    np.testing.assert_allclose(night.inputs, np.full((2, 3750, 2), [0.4, 0.7]), atol=1e-3)


@pytest.mark.parametrize(
    ("labels", "details", "message"),
    [
        (("C3", "EEG"), {}, "night.edf has no C4 channel, only: C3, EEG"),
        (("C3", "C4"), {"unit": "counts"}, "night.edf: the unit of C3 is 'counts'"),
        (("C3", "C4"), {"stages": ("W", "", "N1")}, "night.txt, line 2 is blank"),
        (("C3", "C4"), {"stages": (0, 4)}, "night.txt scores no epoch"),
    ],
)
def test_an_unusable_night_is_named(labels, details, message):
    with pytest.raises(Unusable, match=message):
        own_night({label: [0, 0] for label in labels}, **details).cases[0].read(FORMS["eeg"])


@pytest.mark.parametrize("kept_bytes", [0, 100, 300, 1024])
def test_an_edf_cut_short_is_named(kept_bytes):
    edf = next(write.shhs(HERE, 1, (0,)).rglob("*.edf"))
    edf.write_bytes(edf.read_bytes()[:kept_bytes])
    (item,) = listed("shhs", HERE).cases
    with pytest.raises(Unusable, match="shhs1-200001.edf"):
        item.read(FORMS["eeg"])


@pytest.mark.parametrize(("name", "package"), [("shhs", "edfio"), ("lndb", "SimpleITK")])
def test_a_missing_package_is_named(name, package, downloads, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(Unavailable, match=f"{package} is not installed"):
        read(name, downloads[name])


def test_ct_comes_out_alike_from_every_format_and_slice_order(downloads):
    expected = np.full((8, 8, 48), AIR)
    expected[..., :30] = 0.3 + np.arange(30) / 100
    expected[:2, 4:, :30] = 1
    write.write_series(HERE / "prone", write.chest(), prone=True)
    write.write_volume(HERE / "scan.nii.gz", write.chest(), head_first=True)
    write.write_volume(HERE / "scan.mhd", write.chest())
    listing = listed_own("ct", "file,label", "prone/,Large nodule", "scan.mhd,none", "scan.nii.gz,small nodule")
    scans = [item.read(FORMS["ct"]) for item in listing.cases]
    assert classes(scans) == [(1,), (1,), (), (), (0,), (0,)]
    for scan in (*scans, *read("lidc_idri", downloads["lidc_idri"])):
        np.testing.assert_allclose(np.concatenate(scan.inputs[..., 0], axis=-1), expected, atol=1e-6)
    for scan in read("lndb", downloads["lndb"]):
        np.testing.assert_allclose(scan.inputs[0, ..., 0], expected[..., :24], atol=1e-6)
        np.testing.assert_allclose(scan.inputs[:, 7, 0, 0, 0], [0.3, 0.42, 0.54, 0.66], atol=1e-6)
    assert listing.cases[0].read(Form((4, 4, 24), 1)).inputs[0, 3, 0, 1, 0] == pytest.approx(0.31)


def test_lidc_without_xml_with_a_correction_and_with_odd_slices(downloads):
    shutil.copytree(downloads["lidc_idri"], HERE)
    next(HERE.rglob("002.xml")).unlink()
    listing = listed("lidc_idri", HERE)
    assert len(listing.cases) == 1
    assert "LIDC-IDRI-0002" in messages(listing)
    first = listing.cases[0].files[1]
    shutil.copy(first, first.with_name("again.dcm"))
    correction = write.write_lidc_xml(HERE / "161-resubmitted-correction-3-9-12.xml", "1.3.6.1", [[]] * 4)
    (scan,) = read("lidc_idri", HERE)
    assert (classes([scan]), scan.faults[0].kind) == ([(), ()], "repeated slice")
    write.write_lidc_xml(correction, "1.3.6.1", [[(True, [40])]] * 4)
    with pytest.raises(Unusable, match="where its series has no slice"):
        read("lidc_idri", HERE)
    first.with_name("1-002.dcm").unlink()
    with pytest.raises(Unusable, match="3000-NA lacks slices"):
        read("lidc_idri", HERE)


def lidc_classes(*readers, **details):
    """Of the two windows of one scan."""
    if not HERE.exists():
        write.write_series(HERE / "LIDC-IDRI-0001", write.chest())
    write.write_lidc_xml(HERE / "tcia-lidc-xml/1.xml", "1.2.3", readers, **details)
    return classes(read("lidc_idri", HERE))


def test_lidc_tells_a_nodules_size_by_its_outline_where_the_ratings_are_missing_or_empty():
    for rating in (None, "", 0):
        found = [(True, range(2, 6), rating), *((False, [at], rating) for at in range(25, 29))]
        assert lidc_classes(found, found, found, []) == [(1,), (0,)]


def test_lidc_counts_three_readers_and_none_who_read_another_scan():
    found, elsewhere = [(True, range(2, 6))], [(True, [25.04, 26.04, 27.04, 28.04]), (False, [40])]
    assert lidc_classes(found, found, found) == [(1,), ()]
    assert lidc_classes(found, found, found, [], *[elsewhere] * 4, non_nodule=False) == [(1,), ()]
    with pytest.raises(Unusable, match="where its series has no slice"):
        lidc_classes(found, found, found, elsewhere, non_nodule=False)


def test_lidc_reads_a_repeated_xml_file_only_if_the_copies_agree():
    readers = [[(True, range(2, 6))]] * 4
    lidc_classes(*readers)
    write.write_lidc_xml(HERE / "tcia-lidc-xml/2.xml", "1.2.3", readers)
    assert lidc_classes(*readers) == [(1,), ()]
    with pytest.raises(Unusable, match="1.xml.*2.xml label one series differently"):
        lidc_classes([], [], [], [])


def test_lidc_keeps_a_series_that_was_published_with_a_gap():
    write.write_series(HERE / "scan", write.chest(), patient="LIDC-IDRI-0672")
    (HERE / "scan/1-002.dcm").unlink()
    assert lidc_classes([], [], [], []) == [(), ()]


def test_a_lidc_slice_that_is_not_dicom_is_named_without_pydicoms_advice():
    write.write_text(HERE / "LIDC-IDRI-0001/1-001.dcm", "<html>" * 50)
    said = messages(listed("lidc_idri", HERE))
    assert "1-001.dcm" in said and "force" not in said


def test_an_lndb_scan_that_was_read_and_has_no_findings_is_a_negative(downloads):
    shutil.copytree(downloads["lndb"], HERE)
    for number in (4, 5, 6):
        write.write_volume(HERE / f"data3/LNDb-{number:04}.mhd", write.chest())
    mask = write.write_volume(HERE / "masks/LNDb-0004_rad1.mhd", np.zeros((30, 8, 8), np.uint8))
    by_masks = listed("lndb", HERE)
    assert [item.id for item in by_masks.cases[3:]] == ["LNDb-0004"]
    assert [fault.kind for fault in by_masks.faults] == ["missing annotation"] * 2
    # Scan 6 stands for the test set's, whose findings are not in this table, and scan 7 is not on disk.
    write.write_text(HERE / "trainset_csv/trainCTs.csv", "LNDbID,RadN", "1,2", "2,1", "3,1", "4,1", "5,2", "7,3")
    listing = listed("lndb", HERE)
    assert ([item.id for item in listing.cases[3:]], listing.complete) == (["LNDb-0004", "LNDb-0005"], 6)
    assert classes(read("lndb", HERE)[3:]) == [()] * 4
    assert [(fault.kind, "LNDb-0006" in fault.message) for fault in listing.faults] == [("no label", True)]
    write.write_volume(mask, np.ones((30, 8, 8), np.uint8))
    with pytest.raises(Unusable, match="LNDb-0004.mhd has a nodule in its masks, but none in trainNodules.csv"):
        read("lndb", HERE)


def test_lndb_merges_only_other_readers_findings_within_reach():
    def sizes(*findings):
        return [len(nodule) for nodule in merged([Finding(who, 1, (x, 0, 0), size) for who, x, size in findings])]

    assert sizes((1, 0, 4), (2, 2.9, 4)) == [2]
    assert sizes((1, 0, 4), (2, 3.1, 4)) == sizes((1, 0, 4), (1, 1, 4)) == [1, 1]
    assert sizes((1, 0, 4), (2, 4.9, 524)) == [2]  # a radius of 5 mm


def test_lndb_in_part(downloads):
    shutil.copytree(downloads["lndb"], HERE)
    (HERE / "data2/LNDb-0003.raw").unlink()
    (HERE / "masks/LNDb-0001_rad2.mhd").unlink()
    listing = listed("lndb", HERE)
    assert ([item.id for item in listing.cases], listing.complete, len(listing.faults)) == (["LNDb-0002"], 3, 1)
    assert "LNDb-0001_rad2.mhd is missing" in messages(listing)


def test_a_volume_that_is_not_in_hounsfield_units_is_refused():
    write.write_volume(HERE / "scan.mha", write.chest(4) + 1024)
    with pytest.raises(Unusable, match="scan.mha runs from 124 to 1174"):
        listed_own("ct", "file,label", "scan.mha,none").cases[0].read(FORMS["ct"])


def test_own_pictures_with_patients_and_splits():
    write.write_dicom(HERE / "scans/a.dcm", write.halves(), "MONOCHROME1")
    Image.new("RGB", (16, 8), (255, 255, 255)).save(HERE / "b.jpg")
    rows = ("scans\\a.dcm;edema | Atelectasis;007;Test", "b.jpg;;7;train", "gone.png;Edema;8;val")
    listing = listed_own("cxr", "File;Label;Patient ID;Split", *rows)
    assert own.holds(HERE) and not own.holds(HERE / "scans")
    assert [(item.title, item.patient, item.split) for item in listing.cases] == [
        ("b.jpg", "007", "train"),
        ("scans/a.dcm", "007", "val"),
    ]
    examples = [item.read(COLOUR) for item in listing.cases]
    assert (classes(examples), listing.label_names, listing.multilabel) == (
        [(), (0, 3)],
        MODALITIES["cxr"].classes,
        True,
    )
    np.testing.assert_allclose([each.inputs[0, 8, 0] for each in examples], [[2] * 3, [1] * 3], atol=1e-5)
    assert "line 4" in messages(listing) and "gone.png" in messages(listing)


@pytest.mark.parametrize(
    ("modality", "cells", "names", "multilabel", "labels"),
    [
        ("dermatology", ("nv", "", "MEL|NV", "Other", "?"), (), False, [(1,), (4,)]),
        ("cxr", ("None", "NA", "edema"), (), True, [(), (3,)]),
        ("cxr", ("viral", "Bacterial", "", "VIRAL", "viral"), ("Bacterial", "viral"), False, [(1,), (0,), (1,), (1,)]),
        ("cxr", ("mass", "", "none"), ("mass",), True, [(0,), (), ()]),
        ("fundus", ("b|a", "none", "b"), ("a", "b"), True, [(0, 1), (), (1,)]),
        ("fundus", ("10", "2.0", "2"), ("2", "10"), False, [(1,), (0,), (0,)]),
    ],
)
def test_own_labels(modality, cells, names, multilabel, labels):
    listing, found = labelled_own(modality, *cells)
    assert (listing.label_names, listing.multilabel, found) == (
        names or MODALITIES[modality].classes,
        multilabel,
        labels,
    )
    assert len(listing.faults) == len(cells) - len(labels)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("file,label", "a.png,Edema", "./a.png,none"), "lines 2 and 3 both name a.png"),
        (("file,label", "a.png,Edema;Cardiomegaly"), 'line 2.*Join several labels with "."'),
    ],
)
def test_a_wrong_table_is_refused(lines, message):
    write.write_picture(HERE / "a.png")
    with pytest.raises(MedbenchError, match=message):
        listed_own("cxr", *lines)


def test_own_ecg_records_by_any_of_their_names():
    import wfdb

    HERE.mkdir()
    leads = ["I", "II", "III", "aVR", "aVL", "aVF", *(f"V{at}" for at in range(1, 7))]
    samples = np.sin(np.arange(12_000).reshape(1000, 12) / 100)
    for name in "abc":
        wfdb.wrsamp(name, 100, ["mV"] * 12, leads, samples, fmt=["16"] * 12, write_dir=str(HERE))
    listing = listed_own("ecg", "file,label", "a,normal", "b.hea,infarction|hypertrophy", "c.dat,other")
    examples = [item.read(FORMS["ecg"]) for item in listing.cases]
    assert (listing.rate_hz, classes(examples)) == (100, [(0,), (2, 6), (4,)])
    assert examples[0].inputs.shape == (1, 1000, 12)
    assert [file.name for file in listing.cases[0].files] == ["a.hea", "a.dat"]
