"""The open sets and their subsets, from loopback mirrors. test_download.py has the faults of one transfer."""

import re
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from benchx_files import save_picture
from helpers import refused
from mirror import CASES, IN_SUBSET, LISTED, generate, publish, serving

from medbench import Run, Unavailable
from medbench.cli import main
from medbench.data.public.downloads import DOWNLOADS

SET_UPS = {
    "hc18": {"benchmark": "openmedia", "task": "ellipse"},
    "bccd": {"benchmark": "openmedia", "task": "detection"},
    "msd_hippocampus": {"benchmark": "openmedia", "task": "segmentation3d"},
    "ptbxl": {"benchmark": "benchmd", "targets": ","},
    "chapman_shaoxing": {"benchmark": "benchmd", "targets": ","},
    "covid_cxr": {"benchmark": "benchx", "task": "segmentation"},
    "iu_xray": {"benchmark": "benchx", "task": "report"},
}


def load(name):
    return Run(dataset=name, **SET_UPS[name.partition("-")[0]]).dataset


def identity(dataset):
    return dataset.name, dataset.checksum, {name: split.ids.tolist() for name, split in dataset.splits.items()}


def count(dataset):
    return sum(map(len, dataset.splits.values()))


def flip_a_byte(path, at=-1):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_download_is_announced_fetched_once_and_read_as_a_copy_on_disk_is(name, server, monkeypatch, capsys):
    copy = generate(name, monkeypatch)
    fetched = load(name)
    assert re.search(rf"Downloading {name}: up to about [\d,]+ MB\. Licence: (CC BY|MIT)", capsys.readouterr().err)
    assert main(["data", "files", name]) == 0
    assert sorted(server.requests) == sorted(f"/{line.split()[0]}" for line in capsys.readouterr().out.splitlines())
    server.requests.clear()
    assert identity(load(name)) == identity(fetched) and not fetched.faults
    monkeypatch.setenv("MEDBENCH_DATA", str(copy.parent))
    assert identity(load(copy.name)) == identity(fetched) and server.requests == []


@pytest.mark.parametrize("name", ["hc18-208", "ptbxl-500"])
def test_a_subset_is_taken_offline_from_a_whole_copy_in_any_wrapper(name, monkeypatch):
    copy = generate(name, monkeypatch)
    shutil.copytree(f"generated/{name}/full", f"data/{copy.name}/files/1.0")
    monkeypatch.setenv("MEDBENCH_DATA", "data")
    assert count(load(name)) == IN_SUBSET
    altered = min(Path("data").rglob("000*_*.[dp]*"))
    flip_a_byte(altered)
    shutil.rmtree("cache")
    with pytest.raises(Unavailable, match=rf"not used: {altered}\."):
        load(name)


def test_a_subset_fetches_only_the_records_that_a_copy_lacks(server, monkeypatch):
    generate("ptbxl-500", monkeypatch)
    shutil.copytree("generated/ptbxl-500/full", "data/ptb-xl", ignore=shutil.ignore_patterns("00007_lr.dat"))
    monkeypatch.setenv("MEDBENCH_DATA", "data")
    assert count(load("ptbxl-500")) == IN_SUBSET
    assert server.requests == ["/ptbxl/1.0.1/records100/00000/00007_lr.dat"]


@pytest.mark.parametrize("name", ["hc18", "covid_cxr-82", "iu_xray"])
def test_offline_says_where_the_publishers_files_go_and_then_uses_them(name, monkeypatch, capsys):
    generate(name, monkeypatch)
    whole, message = name.partition("-")[0], refused(capsys, "data", "fetch", name)
    assert main(["data", "files", name]) == 0
    files = dict(line.split() for line in capsys.readouterr().out.splitlines())
    named = re.findall(r"(https://\S+) as ([^\s,]+)", message)
    assert named and all(files[path] == url for url, path in named) and not Path("cache").exists()
    assert len(named) == len(files) or f"`medbench data files {name}`" in message
    for path in map(Path, files):
        ("data" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile("mirror" / path, "data" / path)
    monkeypatch.setenv("MEDBENCH_DATA", "data")
    dataset = load(whole)
    assert count(dataset) >= IN_SUBSET and not dataset.faults


def test_a_repacked_archive_serves_a_subset_if_its_files_are_unaltered_and_never_the_whole(server, monkeypatch):
    generate("hc18", monkeypatch)
    copy = generate("hc18-208", monkeypatch)
    shutil.copy("mirror/hc18/training_set_pixel_size_and_HC.csv", copy)
    flip_a_byte(copy / "training_set/003_HC.png")
    publish("hc18-208", copy)
    with pytest.raises(Unavailable, match="training_set.zip.*lacks an unaltered training_set/003_HC.png"):
        load("hc18-208")
    flip_a_byte(copy / "training_set/003_HC.png")
    with zipfile.ZipFile(publish("hc18-208", copy) / "training_set.zip", "a") as archive:
        archive.writestr("../../stray.png", b"")
    assert count(load("hc18-208")) == IN_SUBSET and not list(Path().rglob("stray.png"))
    with pytest.raises(Unavailable, match="training_set.zip.*incomplete or altered"):
        load("hc18")


def test_the_publishers_own_archive_outranks_our_digests_of_its_files(server, monkeypatch):
    generate("hc18-208", monkeypatch)
    listed = Path("lists/hc18-208.csv")
    listed.write_text(listed.read_text().replace("003_HC,", "003_HC,0"))
    assert count(load("hc18-208")) == IN_SUBSET


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("bccd", "bccd/BCCD_Dataset.zip"),
        ("msd_hippocampus", "msd_hippocampus/Task04_Hippocampus.tar"),
        ("ptbxl", "ptbxl/1.0.3/records100/00000/00003_lr.dat"),
        ("covid_cxr-82", "covid_cxr/images/film03.jpg"),
        ("covid_cxr-82", "covid_cxr/metadata.csv"),
    ],
)
def test_a_cut_file_is_named_and_nothing_is_unpacked(name, path, server, monkeypatch, capsys):
    generate(name, monkeypatch)
    content = Path("mirror", path).read_bytes()
    Path("mirror", path).write_bytes(content[: len(content) // 2])
    assert f"Could not download {path} from MEDBENCH_MIRROR" in refused(capsys, "data", "fetch", name)
    assert not Path("cache", path).exists() and not Path("cache/unpacked").exists()


def test_files_that_are_altered_in_the_cache_are_named_and_replaced(server, monkeypatch, capsys):
    generate("hc18", monkeypatch)
    before = identity(load("hc18"))
    Path("cache/unpacked/hc18/training_set/003_HC.png").write_bytes(b"")
    flip_a_byte(Path("cache/hc18/training_set.zip"), 100)
    assert identity(load("hc18")) == before
    assert re.search(r"(?s)not used: \S+/training_set\.zip.*unpacked/hc18 were altered", capsys.readouterr().err)


def test_a_full_sized_film_needs_no_digest_unless_it_is_cut(server, monkeypatch):
    generate("covid_cxr-82", monkeypatch)
    film = Path("mirror/covid_cxr/images/film03.jpg")
    save_picture(film, np.random.default_rng(0).integers(0, 255, (600, 600)))
    whole = film.read_bytes()
    film.write_bytes(whole[:-1000])
    with pytest.raises(Unavailable, match="film03.jpg"):
        load("covid_cxr")
    film.write_bytes(whole)
    assert count(Run("benchx", dataset="covid_cxr").dataset) == IN_SUBSET


def test_two_at_once_fetch_and_unpack_once_after_a_killed_third(server, monkeypatch):
    generate("hc18", monkeypatch)
    save_picture(Path("cache/unpacked/.hc18.part/training_set/999_HC.png"), np.zeros((8, 8)))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(load, ["hc18"] * 2)
    assert identity(first) == identity(second) and count(first) == CASES and not first.faults
    assert len(server.requests) == 2


def test_auto_takes_the_subsets_of_large_sets_and_does_without_a_target(server, monkeypatch):
    generate("ptbxl-500", monkeypatch)
    generate("chapman_shaoxing-200", monkeypatch, "later")
    assert "chapman_shaoxing is not scored. Could not download" in " ".join(Run("benchmd").dataset.notes)
    with pytest.raises(Unavailable, match="Could not download chapman_shaoxing"):
        _ = Run("benchmd", dataset="ptbxl-500", targets="chapman_shaoxing-200").dataset
    shutil.move("later/chapman_shaoxing", "mirror")
    dataset = Run("benchmd").dataset
    assert dataset.name == "ptbxl" and len(dataset.splits["chapman_shaoxing"]) == IN_SUBSET
    assert not any("SHA256SUMS" in path for path in server.requests)


def test_auto_asks_for_no_file_of_over_500_mb(server):
    dataset = Run(task="multilabel", size=128, limit=8).dataset
    assert dataset.synthetic and "at most 500 MB" in " ".join(dataset.remarks) and server.requests == []


def test_medvision_and_benchx_download_too(server, monkeypatch):
    generate("hc18-208", monkeypatch)
    generate("covid_cxr-82", monkeypatch)
    assert Run("benchx", task="segmentation").dataset.name == "covid_cxr"
    assert Run("medvision", dataset="HC18-208").dataset.name == "hc18"


@pytest.mark.parametrize("name", LISTED)
def test_the_shipped_digests_are_those_of_the_real_files(name, real_data):
    download = DOWNLOADS[name]
    folder = download.obtain([real_data(name.partition("-")[0])], "")
    assert all((folder / path).is_file() for path in download.listed())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hc18-208", "bccd", "msd_hippocampus", "ptbxl-500", "chapman_shaoxing-200"])
def test_a_mirror_of_the_real_files_gives_the_reference_data(name, real_data, server, monkeypatch):
    copy = real_data(name.partition("-")[0])
    expected = identity(load(copy.name))
    publish(name, copy)
    monkeypatch.delenv("MEDBENCH_DATA")
    assert identity(load(name)) == expected and server.requests
