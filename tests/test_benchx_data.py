import hashlib
import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import benchx_files as made
import numpy as np
import pandas as pd
import pytest
from benchx_files import CASES, replace_in, save_film, save_lists, save_picture, shade
from helpers import save_dicom
from mirror import serving
from PIL import Image

from medbench import MedbenchError, Run, Unavailable
from medbench.benchmarks.benchx.datasets import lists, phantom, pixels, prepare
from medbench.benchmarks.benchx.datasets import loading as datasets
from medbench.benchmarks.benchx.datasets.base import TASKS
from medbench.benchmarks.benchx.datasets.masks import MaskFile
from medbench.benchmarks.benchx.datasets.splits import fractions_of
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.data.cases import SPLITS
from medbench.data.faults import Fault, Unusable
from medbench.training.checkpoint import CheckpointMetadata, save_checkpoint
from medbench.training.preprocessing import Preprocessing


def load(dataset, task="classification", **params):
    return datasets.load(BenchXParameters.parse({"dataset": dataset, "task": task, **params}))


@pytest.fixture
def data(monkeypatch, tmp_path):
    monkeypatch.setenv("MEDBENCH_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


def by_number(dataset):
    """Each case as a split of one, under the number that its shade gives away."""
    cases = [split.subset(np.array([row])) for split in dataset.splits.values() for row in range(len(split))]
    return {(int(case.images[0][-1, -1, 0]) - shade(0)) // 2: case for case in cases}


def classes_in(dataset, case):
    return {
        name for name, present in zip(dataset.classes, case.multi_hot(len(dataset.classes))[0], strict=True) if present
    }


def assert_patients_apart(dataset):
    patients = [patient for split in dataset.splits.values() for patient in set(split.patients)]
    assert len(patients) == len(set(patients))


def said(dataset):
    return " ".join(dataset.remarks)


def filled(*boxes):
    mask = np.zeros((512, 512), np.uint8)
    for top, bottom, left, right in boxes:
        mask[top:bottom, left:right] = 1
    return mask


@pytest.mark.parametrize(
    ("name", "write", "side", "cycle", "official"),
    [
        ("nih", made.nih, 224, [set(), {"Edema", "Hernia"}, {"Pleural_Thickening"}], False),
        ("vindr", made.vindr, 512, [set(), {"ILD", "Nodule/Mass"}], False),
        ("covidx", made.covidx, 224, [{"negative"}, {"positive"}, {"negative"}], True),
        ("siim", made.siim_png, 512, [{"no pneumothorax"}, {"pneumothorax"}], False),
        ("siim", made.siim_runs, 512, [{"no pneumothorax"}, {"pneumothorax"}], False),
        ("rsna", made.rsna, 512, [{"no pneumonia"}, {"pneumonia"}], False),
    ],
)
def test_each_image_gets_its_own_label(data, name, write, side, cycle, official):
    write(data / name)
    dataset = load(name, strict=True)
    cases = by_number(dataset)
    assert [classes_in(dataset, cases[n]) for n in range(CASES)] == [cycle[n % len(cycle)] for n in range(CASES)]
    assert (dataset.shape, tuple(dataset.splits), dataset.origin) == ((side, side, 1), SPLITS, "official")
    assert cases[0].images[0].dtype == np.uint8
    assert dataset.official_splits == official == ("not comparable" not in said(dataset))
    assert dataset.partial == (write is not made.siim_runs)
    assert_patients_apart(dataset)


@pytest.mark.parametrize(
    ("name", "write", "positive"),
    [
        ("siim", made.siim_png, filled((0, 256, 0, 512))),
        ("siim", made.siim_runs, filled((0, 2, 1, 2), (0, 512, 511, 512))),
        ("rsna", made.rsna, filled((10, 13, 5, 9), (300, 301, 300, 301))),
        ("tbx11k", made.tbx11k, filled((20, 22, 10, 13))),
        ("tbx11k", made.tbx11k_coco, filled((20, 22, 10, 13))),
    ],
)
def test_masks_are_those_worked_on_paper(data, name, write, positive):
    write(data / name)
    dataset = load(name, "segmentation", strict=True)
    cases = by_number(dataset)
    assert (dataset.task, len(dataset.classes), len(cases)) == ("segmentation2d", 1, CASES)
    for number, case in cases.items():
        assert np.array_equal(case.truth[0](), positive * (number % 2))
        assert case.labels.tolist() == [[number % 2]]
        assert case.spacing_mm.shape == (1, 2) and np.isnan(case.spacing_mm).all()


def test_objects_are_stretched_with_their_image_and_ellipses_filled_as_rectangles(data):
    made.object_cxr(data / "object-CXR")
    dataset = load("object_cxr", "segmentation", strict=True)
    cases = by_number(dataset)
    assert np.array_equal(cases[1].truth[0](), filled((16, 49, 8, 17), (160, 177, 80, 89)))
    assert np.array_equal(cases[2].truth[0](), np.add(*np.indices((512, 512))) <= 64)
    assert not cases[3].truth[0]().any()
    assert dataset.official_splits and dataset.splits["val"].ids.tolist() == ["00002", "00006", "00010"]


@pytest.mark.parametrize("write", [made.iu_r2gen, made.iu_xml, made.iu_archive])
def test_iu_has_two_views_and_the_raw_findings(data, write):
    write(data / "iu_xray")
    dataset = load("iu_xray", "report", strict=True)
    cases = by_number(dataset)
    assert [cases[n].texts[0] for n in range(CASES)] == [made.report(n) for n in range(CASES)]
    assert cases[3].images[0][0, 0].tolist() == [shade(3), shade(53)]
    assert (dataset.shape, dataset.classes, cases[0].labels.shape) == ((256, 256, 2), (), (1, 0))
    assert dataset.official_splits == (write is made.iu_r2gen) == ("fewer than two images: 1 " not in said(dataset))


def test_no_break_spaces_in_ius_reports_are_spaces(data):
    made.iu_r2gen(data / "iu_xray")
    (path,) = (data / "iu_xray").rglob("*.json")
    path.write_text(path.read_text().replace(made.report(3), made.report(3).replace(" ", "\xa0")), "utf-8")
    assert "\xa0" in path.read_text("utf-8")
    assert by_number(load("iu_xray", "report", strict=True))[3].texts[0] == made.report(3)


def test_mimic_is_one_pool_whose_images_may_stay_in_the_whole_download(data):
    made.mimic_5x200(data / "mimic_5x200", images=data / "mimic_cxr")
    (data / "mimic_cxr/mimic-cxr-2.0.0-chexpert.csv").touch()
    dataset = load("mimic_5x200", "retrieval", strict=True)
    assert list(dataset.splits) == ["test"] and len(dataset.fractions[100]) == 0
    case = by_number(dataset)[7]
    assert (case.labels.tolist(), case.texts[0], case.patients[0]) == ([[0, 0, 1, 0, 0]], made.report(7), "p10000003")
    assert load("mimic_5x200", transfer="zero_shot").splits["test"].labels.tolist() == [n % 5 for n in range(CASES)]
    with pytest.raises(MedbenchError, match=r"no usable case in train, val.*zero_shot"):
        load("mimic_5x200")


RUNS, BOXES = "malformed run lengths", "malformed annotation"


@pytest.mark.parametrize(
    ("name", "write", "task", "file", "old", "new", "kind", "named"),
    [
        ("nih", made.nih, 0, "Data_Entry*", "Hernia|", "Hernya|", "no label", "line 3: 'Hernya' is none"),
        ("covidx", made.covidx, 0, "train.txt", "positive", "maybe", "no label", "line 2: 'maybe'"),
        ("covidx", made.covidx, 0, "train.txt", "c01.png", "", "malformed row", "line 2 is not"),
        ("covidx", made.covidx, 0, "train.txt", "c01.png", "gone.png", "missing image", "train/gone.png"),
        ("siim", made.siim_runs, 1, "train-rle.csv", "1020 4", "1020", RUNS, "line 3: its 3 numbers"),
        ("siim", made.siim_runs, 1, "train-rle.csv", "1020 4", "1020 -4", RUNS, "line 3: it holds"),
        ("siim", made.siim_runs, 0, "train-rle.csv", "1020 4", "1048570 9", RUNS, "end beyond 1024×1024"),
        ("siim", made.siim_runs, 0, "train-rle.csv", " -1", "", RUNS, "line 2: it is blank"),
        ("rsna", made.rsna, 1, "stage_2_*.csv", "11.0", "", BOXES, "line 3: the box is not four numbers"),
        ("rsna", made.rsna, 1, "stage_2_*.csv", "9.0", "-9", BOXES, "the box is -9×7"),
        ("rsna", made.rsna, 1, "stage_2_*.csv", "11.0", "1100", BOXES, "lies outside"),
        ("rsna", made.rsna, 0, "stage_2_*.csv", "11.0,21.0,9.0,7.0,1", ",,,,0", "no label", "rows disagree"),
        ("object_cxr", made.object_cxr, 1, "train.csv", "0 1 1 2 3", "0 1 1 2", BOXES, "'0 1 1 2' is no rectangle"),
        ("object_cxr", made.object_cxr, 1, "train.csv", "0 1 1 2 3", "0 70 1 80 3", BOXES, "00001.jpg has a shape"),
        ("tbx11k", made.tbx11k, 1, "data.csv", "'ymin'", "ymin", BOXES, "line 3: "),
        ("tbx11k", made.tbx11k_coco, 1, "*_train.json", "3.9", "0", BOXES, "entry 1: the box is 0×2.9"),
        ("tbx11k", made.tbx11k, 1, "data.csv", '",tb', '",no_tb', BOXES, "line 3: the target is no_tb, and yet"),
        ("tbx11k", made.tbx11k, 1, "data.csv", "none,no_tb", "none,tb", BOXES, "line 2: 'none' does not give"),
        ("rsna", made.rsna, 0, "stage_2_*.csv", ",,,,0", "1,1,9,9,0", "no label", "Target is 0, and yet"),
        ("siim", made.siim_runs, 0, "train-rle.csv", " -1", "5 0", RUNS, "line 2: its runs cover no pixel"),
        ("siim", made.siim_png, 1, "*train*.csv", "1.2.0,0", "1.2.0,1", "malformed mask", "0_train_0_.png is empty"),
        ("siim", made.siim_png, 1, "*train*.csv", "1.2.1,1", "1.2.1,0", "malformed mask", "1_.png is not empty"),
        ("iu_xray", made.iu_r2gen, 2, "annotation.json", made.report(1), " . ", "empty report", "CXR1_IM-0001"),
        ("iu_xray", made.iu_r2gen, 2, "annotation.json", "image_path", "images", BOXES, "train entry 1"),
        ("iu_xray", made.iu_xml, 2, "5.xml", made.report(5), "", "empty report", "5.xml: CXR5"),
        ("iu_xray", made.iu_xml, 2, "3.xml", "</Abstract>", "", BOXES, "3.xml is not readable XML"),
        ("mimic_5x200", made.mimic_5x200, 3, "*.csv", made.report(1), "N/A", "empty report", "line 3: m01"),
        ("mimic_5x200", made.mimic_5x200, 3, "*.csv", "0.0", "1.0", "no label", "2 of the five"),
    ],
)
def test_a_fault_loses_one_case_and_is_named(data, name, write, task, file, old, new, kind, named):
    write(data / name)
    replace_in(next(data.rglob(file)), old, new)
    dataset = load(name, TASKS[task])
    assert sum(map(len, dataset.splits.values())) == CASES - 1
    assert [fault.kind for fault in dataset.faults] == [kind]
    assert named in said(dataset)
    with pytest.raises(MedbenchError, match="unset strict") as error:
        load(name, TASKS[task], strict=True)
    assert named in str(error.value)


def test_tbx11ks_names_say_which_images_have_tuberculosis(data):
    made.tbx11k_coco(data / "tbx11k")
    path = data / "tbx11k/annotations/json/TBX11K_train.json"
    replace_in(path, '"image_id": 1', '"image_id": 2')
    dataset = load("tbx11k", "segmentation")
    assert set(by_number(dataset)) == set(range(CASES)) - {1, 2}
    assert "tb/tb0001.png is a tuberculosis image with no box" in said(dataset)
    assert "sick/s0002.png is not a tuberculosis image, and yet has a box" in said(dataset)
    made.tbx11k(root := Path("simplified"))
    replace_in(next(root.rglob("data.csv")), "t00.png", "tb1199.png")
    save_film(root / "tbx11k-simplified/images/tb1199.png", 0)
    assert [fault.kind for fault in load("simplified", "segmentation").faults] == ["no box"]


def test_an_undiagnosed_case_report_is_not_a_negative(data):
    findings = ["todo", "Unknown", *["Pneumonia/Viral/COVID-19", "No Finding"] * 9]
    rows = [(number, finding, "X-ray", f"{number}.png", "Fever.") for number, finding in enumerate(findings)]
    made.save_table(
        data / "covid_cxr/metadata.csv", rows, "patientid", "finding", "modality", "filename", "clinical_notes"
    )
    for number in range(len(rows)):
        save_film(data / f"covid_cxr/images/{number}.png", number)
    labels = {number: case.labels[0] for number, case in by_number(load("covid_cxr")).items()}
    assert labels == {number: 1 - number % 2 for number in range(2, len(rows))}


def test_lost_files_leave_images_and_masks_paired_and_move_no_other_case(data):
    made.siim_png(data / "siim")
    before = load("siim", "segmentation")
    root = data / "siim/siim-acr"
    (root / "png_images/0_train_0_.png").unlink()
    (root / "png_images/1_train_1_.png").write_bytes(b"cut")
    (root / "png_masks/2_train_0_.png").unlink()
    save_picture(root / "png_masks/10_test_0_.png", np.zeros((8, 16)))
    after = load("siim", "segmentation")
    kinds = ["missing image", "missing mask", "shapes differ", "unreadable image"]
    assert sorted(fault.kind for fault in after.faults) == kinds and after.skipped["cases"] == 4
    assert all(case.truth[0]().any() == number % 2 for number, case in by_number(after).items())
    assert all(set(split.ids) <= set(before.splits[name].ids) for name, split in after.splits.items())
    assert len(load("siim").faults) == 2


def test_images_are_read_once_and_only_as_many_as_the_limit_needs(data, monkeypatch):
    made.nih(data / "nih")
    reads = []
    monkeypatch.setattr(prepare, "read_film", lambda *given: reads.append(given) or pixels.read_film(*given))
    assert load("nih", limit=2).reduced and len(reads) == 6
    first = load("nih")
    assert load("nih", fraction=1, seed=5, size=64).checksum == first.checksum and len(reads) == 6 + CASES
    save_film(next(data.rglob("*.png")), 40, (17, 17))
    assert load("nih").checksum != first.checksum


def test_pixels_follow_the_protocol():
    noise = np.random.default_rng(0).integers(256, size=(40, 30, 3), dtype=np.uint8)
    save_picture(Path("colour.png"), noise)
    expected = Image.fromarray(noise).convert("L").resize((16, 16), Image.Resampling.LANCZOS)
    assert np.array_equal(pixels.read_film(Path("colour.png"), 16)[0], expected)
    # The window runs from 100 to 200, and MONOCHROME1 shows its foot as white.
    stored = np.array([[0, 100], [150, 4000]], np.uint16)
    save_dicom("film.dcm", stored, "MONOCHROME1", WindowCenter=150.5, WindowWidth=101)
    assert pixels.read_film(Path("film.dcm"), 2)[0].tolist() == [[255, 255], [127, 0]]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([0, 255, 127, 0], [0, 1, 255, 0]),
        ([0, 1, 2, 0], [0, 1, 1, 0]),
        ([30, 255, 128, 129], [0, 1, 0, 1]),
        ([0, 1, 255, 0], None),
    ],
)
def test_a_mask_files_values(stored, expected):
    save_picture(path := Path("mask.png"), np.reshape(stored, (2, 2)))
    if expected is None:
        with pytest.raises(Unusable, match="both 1 and 255"):
            MaskFile(path).draw(path, 2)
    else:
        assert MaskFile(path).draw(path, 2).ravel().tolist() == expected


def test_fractions_are_nested_and_stratified_and_keep_every_class():
    flags = np.random.default_rng(0).random((3000, 3)) < [0.3, 0.05, 0.002]
    fractions = fractions_of(flags)
    assert [len(rows) for rows in fractions.values()] == [30, 300, 3000]
    assert set(fractions[1]) < set(fractions[10]) < set(fractions[100])
    assert flags[fractions[1]].any(axis=0).all()
    assert flags[fractions[10]].mean(axis=0) == pytest.approx(flags.mean(axis=0), abs=0.015)
    assert sorted(np.arange(20)[fractions_of(np.eye(2, dtype=bool)[np.arange(20) % 2])[1]] % 2) == [0, 1]


LISTED = {"train": range(7), "val": (7, 8), "test": (9, 10), "train_1": (2, 3), "train_10": (1, 2, 3, 6)}
RSNA_LISTS = {part: [f"r-{number:02}" for number in numbers] for part, numbers in LISTED.items()}


@pytest.fixture
def reference(data, monkeypatch):
    """Lists for the small RSNA, which count as the official ones."""
    made.rsna(data / "rsna")
    folder = save_lists(Path("reference/RSNA").absolute(), **RSNA_LISTS)
    md5 = {path.stem: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}
    monkeypatch.setitem(lists.OFFICIAL, "rsna", {"folder": "RSNA", "md5": md5})
    return folder


def assert_listed(dataset):
    assert dataset.official_splits and not dataset.partial
    assert {name: split.ids.tolist() for name, split in dataset.splits.items()} == {s: RSNA_LISTS[s] for s in SPLITS}
    assert dataset.splits["train"].ids[dataset.fractions[10]].tolist() == RSNA_LISTS["train_10"]
    assert "no split list names them: r-11" in said(dataset)


def test_supplied_lists_are_used_and_changed_ones_are_not_official(data, reference):
    assert "MEDBENCH_OFFLINE is set" in said(load("rsna"))
    assert_listed(load("rsna", splits=reference))
    shutil.copytree(reference, data / "benchx-splits/rsna")
    assert_listed(load("rsna"))
    (reference / "val.txt").write_bytes("r-07 \r\n\r\nr-08".encode("utf-16"))
    assert_listed(load("rsna", splits=reference.parent))
    (reference / "val.txt").write_text("r-07\nr-11\n")
    changed = load("rsna", splits=reference)
    assert not changed.official_splits and changed.splits["val"].ids.tolist() == ["r-07", "r-11"]


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("val", "r-00\n", "lists r-00 for both train and val"),
        ("val", "\n", "val.txt is empty"),
        ("val", None, "lacks val.txt"),
        ("train_1", "r-09\n", "cases that do not train: r-09"),
    ],
)
def test_wrong_lists_are_refused(reference, part, content, message):
    (reference / f"{part}.txt").unlink()
    if content:
        (reference / f"{part}.txt").write_text(content)
    with pytest.raises(MedbenchError, match=message):
        load("rsna", splits=reference)


def test_lists_are_downloaded_once_and_a_wrong_file_falls_to_our_split(reference, monkeypatch):
    reference = shutil.copytree(reference, Path("mirror/benchx-splits/rsna"))
    with serving(monkeypatch):
        replace_in(reference / "test.txt", "r-09", "r-99")
        ours = load("rsna")
        assert not ours.official_splits and "incomplete or altered" in said(ours) and "Drawn by" in said(ours)
        replace_in(reference / "test.txt", "r-99", "r-09")
        assert_listed(load("rsna"))
    assert_listed(load("rsna"))


def test_covidx_lists_name_files_up_to_their_first_dot(data):
    made.covidx(data / "covidx")
    short, long = ["train/CR.png", "train/c01.png"], ["train/CR.png", "train/CR.png", "train/c01.png"]
    dataset = load("covidx", splits=save_lists(Path("lists"), train_1=short, train_10=long))
    ids = dataset.splits["train"].ids
    assert ids[dataset.fractions[1]].tolist() == ["train/CR.0.png", "train/c01.png"]
    assert ids[dataset.fractions[10]].tolist() == ["train/CR.0.png", "train/CR.4.png", "train/c01.png"]


def test_names_and_paths(data):
    assert load("auto", "report").synthetic and "stands in" in said(load("auto"))
    with pytest.raises(Unavailable, match=r"nih is not on disk.*Data_Entry"):
        load("NIH")
    (data / "siim").mkdir(parents=True)
    with pytest.raises(Unavailable, match="lacks a readable copy of siim"):
        load("siim")
    with pytest.raises(MedbenchError, match="Did you mean 'siim'"):
        load("sim")
    with pytest.raises(MedbenchError, match="Set task to segmentation"):
        load("tbx11k")
    with pytest.raises(MedbenchError, match="takes no split lists"):
        load("phantom", splits="lists")
    made.rsna(data / "rsna")
    made.nih(Path("download"))
    assert load("download").name == "nih"
    assert [name for name, source in datasets.SOURCES.items() if source.describe()["on disk"] == "yes"] == ["rsna"]


def test_the_phantoms_reports_and_masks_match_its_labels():
    reports, masks = load("phantom", "report"), load("phantom", "segmentation")
    train = reports.splits["train"]
    words = (("enlarged", "d cardiomegaly"), ("lung consolidation",), ("small", "large "), ("zone",))
    told = [[any(word in text.lower() for word in each) for each in words] for text in train.texts]
    assert np.array_equal(told, train.labels) and max(len(text.split()) for text in train.texts) <= 25
    assert not train.labels[train.texts == Counter(train.texts).most_common(1)[0][0]].any()
    assert np.array_equal(masks.splits["train"].labels[:, 0], train.labels[:, 1:].any(axis=1))
    for text, mask in zip(train.texts, masks.splits["train"].truth, strict=True):
        # The patient's left is on the image's right.
        assert (mask()[:, 36:].any(), mask()[:, :28].any()) == ("left" in text.lower(), "right" in text.lower())
    assert [len(split) for split in reports.splits.values()] == [600, 120, 240]
    assert_patients_apart(reports)
    assert tuple(phantom.PROMPTS) == reports.classes
    assert all(any(prompt in text for text in train.texts) for each in phantom.PROMPTS.values() for prompt in each)
    few = load("phantom", limit=20)
    assert few.reduced and few.fractions[100].tolist() == list(range(20)) and few.checksum != load("phantom").checksum


def test_pretraining_pairs_are_other_patients():
    pairs, dataset = phantom.pretraining_pairs(), load("phantom")
    assert len(pairs) == len(pairs.texts) == 2000
    for split in dataset.splits.values():
        assert not set(split.patients) & set(pairs.patients)
        assert not {image.tobytes() for image in split.images[:]} & {image.tobytes() for image in pairs.images[:]}


@pytest.fixture
def table():
    return made.own(Path("mine"))


def load_own(table, task="classification", **params):
    table.to_csv("mine/table.csv", index=False)
    return load("mine", task, **params)


def test_one_table_serves_all_four_tasks_with_one_split(table):
    loaded = {task: load_own(table, task, strict=True) for task in TASKS}
    labelled = loaded["classification"]
    assert (labelled.task, labelled.classes, labelled.origin) == ("binary", ("normal", "ill"), "user")
    assert all(set(split.labels) == {0, 1} for split in labelled.splits.values())
    assert_patients_apart(labelled)
    assert len({str([split.ids for split in each.splits.values()]) for each in loaded.values()}) == 1
    cases = {task: by_number(dataset)[5] for task, dataset in loaded.items()}
    assert cases["classification"].labels.tolist() == [1] and cases["retrieval"].labels.tolist() == [[0, 1]]
    assert cases["segmentation"].truth[0]().sum() == 40
    assert {case.texts[0] for case in cases.values()} == {made.report(5)}
    assert load_own(table[::-1]).checksum == labelled.checksum
    assert load_own(table.assign(report=table.report + "!")).checksum != labelled.checksum


@pytest.mark.parametrize(
    ("columns", "task", "cycle"),
    [
        ({"label": ["a", "B ", "c", "C"]}, "multiclass", [{"a"}, {"B"}, {"c"}, {"c"}]),
        ({"label": ["a", "b", "\uff41", "\uff42"]}, "binary", [{"a"}, {"b"}, {"a"}, {"b"}]),
        ({"label": ["0,0", "1,0"]}, "binary", [{"0"}, {"1"}]),
        ({"labels": ["No Finding", "b|a", "", "a"]}, "multilabel", [set(), {"a", "b"}, set(), {"a"}]),
        (
            {"b": [1, "", -1], "a": [1, 0, 1], "age": [1, 50, 60], "sex": [0, 1, 1]},
            "multilabel",
            [{"a", "b"}, set(), {"a"}],
        ),
        ({"Edema": ["no", "yes"]}, "binary", [{"no Edema"}, {"Edema"}]),
    ],
)
def test_labels_as_users_write_them(table, columns, task, cycle):
    repeated = {name: cells * (24 // len(cells)) for name, cells in columns.items()}
    dataset = load_own(table[["image"]].assign(**repeated), strict=True, blank="negative", uncertain="negative")
    cases = by_number(dataset)
    assert dataset.task == task
    assert [classes_in(dataset, cases[n]) for n in range(24)] == cycle * (24 // len(cycle))


def test_a_users_faults_cost_only_the_tasks_that_need_the_cell(table):
    table.loc[0, "image"], table.loc[1, "label"], table.loc[4, "report"] = "gone.png", "?", ""
    table.loc[[2, 3], "mask"] = ""  # the first is normal, so it needs none
    kinds = {task: [fault.kind for fault in load_own(table, task, blank="skip").faults] for task in TASKS[:3]}
    assert kinds == {
        "classification": ["missing image", "skipped label"],
        "segmentation": ["missing image", "missing mask"],
        "report": ["missing image", "empty report"],
    }


def test_test_cases_alone_and_unlabelled_ones(table):
    card = CheckpointMetadata(
        model="small",
        task="binary",
        classes=("normal", "ill"),
        preprocessing=Preprocessing(space=(32, 32), channels=3),
        recipe="fast",
        trained_on="other",
        seen_images="",
        synthetic=False,
        reduced=False,
    )
    save_checkpoint(Path("run/weights.safetensors"), {}, card)
    assert list(load_own(table.assign(split="test"), "retrieval").splits) == ["test"]
    assert list(load_own(table.assign(split="test"), transfer="zero_shot").splits) == ["test"]
    assert load_own(table.assign(lateral=table["mask"]), "report").shape == (32, 32, 2)
    shutil.rmtree("mine/masks")
    for task in TASKS[:3]:
        (name, split), *others = load_own(table[["image"]], task, checkpoint="run").splits.items()
        assert (name, len(split), others, split.labels, split.truth, split.texts) == ("test", 24, [], None, None, None)


@pytest.mark.parametrize(
    ("change", "task", "message"),
    [
        (lambda table: table.assign(split="test"), "report", "no usable case in train, val"),
        (lambda table: shutil.rmtree("mine/masks") or table.drop(columns="mask"), "segmentation", "no masks"),
        (lambda table: table.assign(report=""), "retrieval", "no reports"),
        (lambda table: table.assign(label="ill"), "classification", "only the class 'ill'"),
        (lambda table: table.assign(label=["a", "b", "a, b"] * 8), "classification", "Join several labels"),
        (lambda table: table.assign(image="x/" + table.image), "classification", "missing image 24"),
        (lambda table: pd.concat([table, table[:1]]), "classification", "lines 2 and 26 both name"),
    ],
)
def test_a_wrong_table_is_refused(table, change, task, message):
    with pytest.raises(MedbenchError, match=message):
        load_own(change(table), task)


def with_images(source, folder, names):
    """A real label file beside generated images, which are all one file."""
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    save_film(first := folder / "images" / names[0], 0)
    for name in set(names[1:]) - {names[0]}:
        (folder / "images" / name).hardlink_to(first)
    return folder


def listed(name, folder):
    found = datasets.SOURCES[name].listing(folder, "")
    assert not found.faults
    assert not [
        part for film in found.cases for part in (film.fault, film.classes, film.drawing) if type(part) is Fault
    ]
    return found, {film.id: film for film in found.cases}


def assert_in_the_official_splits(dataset, folder):
    assert dataset.official_splits
    for name, split in dataset.splits.items():
        assert set(split.ids) <= set((folder / f"{name}.txt").read_text().replace(".png", "").split())


def test_real_nih_labels_and_lists(real_data):
    source, official = real_data("cxr_labels") / "nih", real_data("benchx-splits") / "nih"
    table = pd.read_csv(source / "Data_Entry_2017_v2020.csv")
    found, _ = listed("nih", with_images(source, Path("mine"), table["Image Index"].tolist()))
    expected = table["Finding Labels"].str.get_dummies()[list(found.label_names)]
    assert np.array_equal(found.multi_hot(found.cases), expected)
    assert [int(film.patient) for film in found.cases] == table["Patient ID"].tolist()
    dataset = load("mine", limit=8)
    assert "partial: 2,000 of 112,120" in said(dataset)
    assert_in_the_official_splits(dataset, official)


def test_real_rsna_boxes_and_lists(real_data):
    source, official = real_data("cxr_labels") / "rsna", real_data("benchx-splits") / "rsna"
    table = pd.read_csv(source / "stage_2_train_labels.csv")
    _, films = listed("rsna", with_images(source, Path("mine"), (table.patientId + ".dcm").tolist()))
    assert {name: film.classes[0] for name, film in films.items()} == table.groupby("patientId").Target.max().to_dict()
    dataset = load("mine", "segmentation", limit=6)
    assert_in_the_official_splits(dataset, official)
    for name, mask in zip(dataset.splits["test"].ids, dataset.splits["test"].truth, strict=True):
        boxes = table[table.patientId == name].dropna()[["x", "y", "width", "height"]].to_numpy(int) // 2
        assert np.array_equal(mask(), filled(*[(y, y + height, x, x + width) for x, y, width, height in boxes]))


def test_real_siim_run_lengths_decode_as_cocos_do(real_data):
    from pycocotools import mask as coco

    source = real_data("cxr_labels") / "siim"
    real_data("benchx-splits")
    table = pd.read_csv(source / "train-rle.csv", skipinitialspace=True)
    _, films = listed("siim", with_images(source, Path("mine"), (table.ImageId + ".dcm").tolist()))
    positive = table[table.EncodedPixels != "-1"].groupby("ImageId").EncodedPixels.agg(list)
    assert {name for name, film in films.items() if film.classes == (1,)} == set(positive.index)
    for name, rows in positive[positive.map(len) > 1][:3].items():
        runs = [list(map(int, row.split())) for row in rows]
        encoded = [{"counts": [*each, 1024**2 - sum(each)], "size": [1024, 1024]} for each in runs]
        assert np.array_equal(
            films[name].drawing.draw(None, 1024), coco.decode(coco.frPyObjects(encoded, 1024, 1024)).any(2)
        )
    dataset = load("mine", limit=2)
    assert not dataset.official_splits and "name no case of this set" in said(dataset)


def test_real_tbx11k_coco_boxes_and_lists(real_data):
    source, official = real_data("cxr_labels") / "tbx11k", real_data("benchx-splits") / "tbx11k"
    content = json.loads((source / "annotations/json/TBX11K_val.json").read_text())
    names = [Path(image["file_name"]).name for image in content["images"]]
    _, films = listed("tbx11k", with_images(source, Path("mine"), names))
    boxes = Counter(box for film in films.values() for box in film.drawing.boxes)
    assert len(films) == 1800 and boxes == Counter(tuple(each["bbox"]) for each in content["annotations"])
    assert_in_the_official_splits(load("mine", "segmentation", limit=2), official)


def test_real_lists_are_the_official_ones(real_data):
    real_data("benchx-splits")
    sizes = {"nih": 785, "covidx": 678, "siim": 93, "rsna": 186, "object_cxr": 80, "tbx11k": 58}
    for name, size in sizes.items():
        found = lists.find_lists(name, None, [])
        assert found.official and len(found.names["train_1"]) == size


@pytest.mark.slow
def test_real_iu_reports_in_their_archive(real_data):
    source = real_data("iu_xray_reports")
    with tarfile.open(source / "NLMCXR_reports.tgz") as archive:
        texts = [archive.extractfile(member).read().decode() for member in archive if member.isfile()]
    views = [[part.split('"')[0] + ".png" for part in text.split('<parentImage id="')[1:]] for text in texts]
    with_images(source, Path("mine"), [name for each in views for name in each])
    empty = sum('Label="FINDINGS"/>' in text for text, each in zip(texts, views, strict=True) if len(each) > 1)
    dataset = load("mine", "report", limit=4)
    assert Counter(fault.kind for fault in dataset.faults) == {"empty report": empty}
    assert f"{sum(len(each) < 2 for each in views)} of 3,955" in said(dataset) and not dataset.partial


def test_real_kermany_has_openmedias_split(real_data):
    real_data("kermany_lung_cxr")
    theirs = Run("openmedia", dataset="kermany_lung_cxr", task="classification", size=16).dataset
    dataset = load("auto", strict=True)
    assert (dataset.classes, dataset.partial) == (theirs.classes, False)
    for name, split in theirs.splits.items():
        assert np.array_equal(dataset.splits[name].ids, split.ids)
        assert np.array_equal(dataset.splits[name].labels, split.labels)
    mask = load("auto", "segmentation", limit=2).splits["test"].truth[0]()
    assert {0, 1} <= set(np.unique(mask)) <= {0, 1, 255}


def test_real_case_reports_pair_each_image_with_its_note(real_data):
    table = pd.read_csv(real_data("covid_cxr_notes") / "metadata.csv").drop_duplicates("filename")
    notes = {Path(name).stem: text.split() for name, text in zip(table.filename, table.clinical_notes, strict=True)}
    dataset = load("auto", "retrieval", limit=6, strict=True)
    test = dataset.splits["test"]
    assert [text.split() for text in test.texts] == [notes[name] for name in test.ids]
    assert "several rows count once" in said(dataset)
    assert_patients_apart(dataset)
