"""Mirrors in the publishers' layouts, made from real copies or from generated files, and a server for them.

`python tests/mirror.py FOLDER` makes one from the sets under MEDBENCH_DATA. Its archives are packed afresh.
"""

import hashlib
import shutil
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import benchx_files
import nibabel
import numpy as np
from benchmd_files import write_text
from benchx_files import save_picture, save_table
from PIL import Image, ImageDraw

from medbench import settings
from medbench.data import downloads
from medbench.data.public.downloads import DOWNLOADS

LISTED = [name for name in DOWNLOADS if (downloads.LISTS / f"{name}.csv").exists()]
CASES, IN_SUBSET = 16, 12
_LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")


class _Recording(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        super().do_GET()


@contextmanager
def serving(monkeypatch, folder="mirror", handler=_Recording):
    """Go online, with a loopback server as the only source. By default it is the one of `python -m http.server`."""
    monkeypatch.setattr(handler, "log_message", lambda *_: None)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=Path(folder).absolute()))
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("MEDBENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MEDBENCH_OFFLINE")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    try:
        yield server
    finally:
        monkeypatch.setenv("MEDBENCH_OFFLINE", "1")
        server.shutdown()
        server.server_close()


def publish(name, copy, mirror="mirror"):
    """Lay out an unpacked copy of a set as the publisher of the download `name` does, and return that folder."""
    download = DOWNLOADS[name]
    folder, packed, members = Path(mirror, download.place), download.archive, {}
    folder.mkdir(parents=True, exist_ok=True)
    for file in sorted(filter(Path.is_file, Path(copy).rglob("*"))):
        path = file.relative_to(copy).as_posix()
        if packed and fnmatch(path, packed.supplies):
            members[_in_archive(path, packed)] = file
        else:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / path)
    if packed and packed.name.endswith(".zip"):
        with zipfile.ZipFile(folder / packed.name, "w") as archive:
            for path, file in members.items():
                archive.writestr(path, file.read_bytes())
    elif packed:
        with tarfile.open(folder / packed.name, "w:gz" if packed.name.endswith(".tgz") else "w") as archive:
            for path, file in members.items():
                archive.add(file, path)
    return folder


def _in_archive(path, packed):
    if path.startswith("lung_masks/"):  # they are PNG files under their images' names
        return f"semantic_masks_v7labs_lungs/{Path(path).stem}.jpg"
    return f"BCCD_Dataset-{Path(packed.url).stem}/{path}" if path.startswith("BCCD/") else path


def generate(name, monkeypatch, mirror="mirror"):
    """Publish a small made-up set, and give `name` its digests. Return a copy of just the cases that `name` takes."""
    download, whole = DOWNLOADS[name], name.partition("-")[0]
    full, copy = Path("generated", name, "full"), Path("generated", name, "data", whole).absolute()
    ids = _WRITERS[whole](copy, CASES if name == whole else IN_SUBSET)
    _WRITERS[whole](full, CASES)
    folder = publish(name, full, mirror)
    if download.summed:
        paths = sorted(filter(Path.is_file, full.rglob("*")))
        write_text(folder / downloads.SUMS, *(f"{_digest(path)} {path.relative_to(full)}" for path in paths))
    if not Path("lists").exists():
        monkeypatch.setattr(downloads, "LISTS", shutil.copytree(downloads.LISTS, Path("lists").absolute()))
    if name in LISTED:
        header = Path(f"lists/{name}.csv").read_text().splitlines()[0]
        rows = ([case, *(_digest(full / form.format(case)) for form in header.split(",")[1:])] for case in ids)
        write_text(Path(f"lists/{name}.csv"), header, *map(",".join, rows))
    packed = download.archive and download.archive._replace(digest=_digest(folder / download.archive.name))
    digests = {path: _digest(folder / path if path == downloads.SUMS else full / path) for path in download.digests}
    monkeypatch.setitem(DOWNLOADS, name, replace(download, digests=digests, archive=packed))
    return copy


def _digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _noise(number, *shape):
    return np.random.default_rng(number).integers(0, 200, shape).astype(np.uint8)


def _hc18(root, count):
    for number in range(count):
        outline = Image.new("L", (48, 40))
        ImageDraw.Draw(outline).ellipse((5, 8, 28 + number, 30), outline=255)
        save_picture(root / f"training_set/{number:03}_HC.png", _noise(number, 40, 48))
        outline.save(root / f"training_set/{number:03}_HC_Annotation.png")
    # The cut table of the reference results has fewer decimals than the publisher's.
    rows = [(f"{number:03}_HC.png", round(1 / 7, 13 if count == CASES else 9)) for number in range(count)]
    save_table(root / "training_set_pixel_size_and_HC.csv", rows, "filename", "pixel size(mm)")
    return [f"{number:03}_HC" for number in range(count)]


def _bccd(root, count):
    names = [f"BloodImage_{number:05}" for number in range(count)]
    box = "<name>RBC</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for number, name in enumerate(names):
        save_picture(root / f"BCCD/JPEGImages/{name}.jpg", _noise(number, 16, 16))
        write_text(root / f"BCCD/Annotations/{name}.xml", f"<annotation><object>{box}</object></annotation>")
    for split, members in {"train": names[:8], "val": names[8:12], "trainval": names[:12], "test": names[12:]}.items():
        write_text(root / f"BCCD/ImageSets/Main/{split}.txt", *members)
    return [name.partition("_")[2] for name in names]


def _hippocampus(root, count):
    ids = [f"{number + 1:03}" for number in range(count)]
    for folder, values in (("imagesTr", 200), ("labelsTr", 3)):
        (root / "Task04_Hippocampus" / folder).mkdir(parents=True)
        for case in ids:
            volume = nibabel.Nifti1Image(_noise(int(case), 8, 8, 8) % values, np.eye(4))
            nibabel.save(volume, root / f"Task04_Hippocampus/{folder}/hippocampus_{case}.nii.gz")
    return ids


def _record(path, number, *comments):
    """`path` is that of its samples."""
    leads = (f"{path.name} 16 1000/mV 16 0 0 0 0 {lead}" for lead in _LEADS)
    write_text(path.with_suffix(".hea"), f"{path.stem} 12 100 1000", *leads, *comments)
    _noise(number, 1000, 12).astype("<i2").tofile(path)


def _ptbxl(root, count):
    rows = []
    for number in range(1, count + 1):
        name = f"records100/00000/{number:05}_lr"
        _record(root / f"{name}.dat", number)
        rows.append((number, number, str({("NORM", "IMI")[number % 2]: 100}), number % 10 + 1, name))
    save_table(root / "ptbxl_database.csv", rows, "ecg_id", "patient_id", "scp_codes", "strat_fold", "filename_lr")
    write_text(root / "scp_statements.csv", ",description,diagnostic_class", "NORM,normal,NORM", "IMI,inferior,MI")
    return [f"{number:05}" for number in range(1, count + 1)]


def _chapman(root, count):
    # The last of the whole folder is one of Ningbo's.
    ids = [f"010/JS{number if number < CASES else 20_000:05}" for number in range(1, count + 1)]
    for number, case in enumerate(ids):
        _record(root / f"WFDBRecords/01/{case}.mat", 100 + number, f"#Dx: {(426783006, 164889003)[number % 2]}")
    return ids


def _covid(root, count):
    ids = [f"film{number:02}" for number in range(count)]
    for number, case in enumerate(ids):
        save_picture(root / f"images/{case}.jpg", _noise(number, 16, 16))
        save_picture(root / f"lung_masks/{case}.png", 255 * np.tri(16, k=number - 8))
    rows = [(number // 2, "COVID-19", "X-ray", f"{case}.jpg", "") for number, case in enumerate(ids)]
    save_table(root / "metadata.csv", rows, "patientid", "finding", "modality", "filename", "clinical_notes")
    return ids


_WRITERS = {
    "hc18": _hc18,
    "bccd": _bccd,
    "msd_hippocampus": _hippocampus,
    "ptbxl": _ptbxl,
    "chapman_shaoxing": _chapman,
    "covid_cxr": _covid,
    "iu_xray": lambda root, count: benchx_files.iu_archive(root),
}

if __name__ == "__main__":
    for data in reversed(settings.data_folders()):
        for name in LISTED:
            if (copy := data / name.partition("-")[0]).is_dir():
                print(publish(name, copy, sys.argv[1]))
        for name in ("medmnist", "benchx-splits"):
            if (data / name).is_dir():
                print(shutil.copytree(data / name, Path(sys.argv[1], name), copy_function=shutil.copyfile))
