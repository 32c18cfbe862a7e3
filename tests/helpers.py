import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from medbench import Unavailable
from medbench.cli import main

ROOT = Path(__file__).parent.parent
MEDBENCH = [sys.executable, "-m", "medbench"]
HUB_CACHE = os.environ.get("HF_HUB_CACHE") or str(
    Path(os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface") / "hub"
)
QUICK = {"dataset": "phantom", "limit": 32, "epochs": 2, "size": 12, "batch_size": 16}


def flags(**params):
    return [word for name, value in params.items() for word in ("-p", name, str(value))]


def arrays(shape=(12, 12), classes=2, counts=(24, 8, 8), seed=0):
    """In MedMNIST's layout. Higher classes are brighter."""
    rng = np.random.default_rng(seed)
    content = {}
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        labels = np.arange(count)[:, None] % classes
        noise = rng.integers(0, 150, (count, *shape))
        content[f"{split}_images"] = (noise + 20 * labels.reshape(-1, *[1] * len(shape))).astype(np.uint8)
        content[f"{split}_labels"] = labels.astype(np.uint8)
    return content


def save_npz(name="mine.npz", **content):
    np.savez(name, **(content or arrays()))
    return Path(name).absolute()


def refused(capsys, *arguments):
    """Run the command, check that it ends as a user's mistake should, and return its one message."""
    assert main([str(argument) for argument in arguments]) == 2
    captured = capsys.readouterr()
    assert captured.out == ""
    assert "Traceback" not in captured.err
    assert captured.err.count("medbench: ") == 1
    assert not list(Path().rglob("*.part"))
    return captured.err[captured.err.index("medbench: ") :]


def run_json(*arguments):
    done = subprocess.run([*MEDBENCH, *arguments, "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.02)


def hub_model(monkeypatch, fetch):
    """What `fetch` gives, with downloads kept between tests. The test is skipped where the hub cannot be reached."""
    import huggingface_hub.constants

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", HUB_CACHE)
    try:
        return fetch()
    except Unavailable as error:
        pytest.skip(str(error))


def overall(table):
    return table[table["group"] == "all"].set_index("metric")["value"].to_dict()


def resampled(scorer, seed):
    """The cases of one resample, and the scorer's values for it, from among a block of two."""
    check_subset(scorer, seed)
    drawn = np.sort(np.random.default_rng(seed).integers(scorer.cases, size=scorer.cases))
    weights = np.stack([np.ones(scorer.cases), np.bincount(drawn, minlength=scorer.cases)]).astype(np.int32)
    return drawn, {key: values[1] for key, values in scorer.evaluate(weights).items()}


def check_subset(scorer, seed=0):
    """Some of a scorer's cases score by themselves as they do among all, where the others weigh nothing."""
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.permutation(scorer.cases)[: 2 * scorer.cases // 3])
    weights = np.zeros((3, scorer.cases), np.int32)
    weights[:, rows] = rng.integers(3, size=(3, len(rows)))
    whole, part = scorer.evaluate(weights), scorer.subset(rows)
    assert part.cases == len(rows)
    for key, values in part.evaluate(weights[:, rows]).items():
        np.testing.assert_allclose(values, whole[key], atol=1e-12, err_msg=str(key))
        np.testing.assert_array_equal(part.basis(key).counted, scorer.basis(key).counted[rows])


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def save_masked(root, count=11):
    """Grey pictures of unlike sizes, each with a bright rectangle that its mask marks with 1."""
    rng = np.random.default_rng(0)
    for folder in ("images", "masks"):
        Path(root, folder).mkdir(parents=True)
    for at in range(count):
        mask = np.zeros((30 + at, 40), np.uint8)
        top, left = rng.integers(2, 18, 2)
        mask[top : top + 10, left : left + 14] = 1
        Image.fromarray(mask).save(Path(root, "masks", f"case{at}.png"))
        Image.fromarray(rng.integers(90, size=mask.shape, dtype=np.uint8) + 120 * mask).save(
            Path(root, "images", f"case{at}.png")
        )


def save_voc(root, boxes_per_image):
    """Colour pictures 32 wide and 24 high. A box is its class and its corners."""
    rng = np.random.default_rng(0)
    for folder in ("JPEGImages", "Annotations"):
        Path(root, folder).mkdir(parents=True)
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    for at, boxes in enumerate(boxes_per_image):
        Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8)).save(
            Path(root, "JPEGImages", f"case{at}.png")
        )
        objects = [
            f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>" for name, *box in boxes
        ]
        size = "<size><width>32</width><height>24</height></size>"
        Path(root, "Annotations", f"case{at}.xml").write_text(f"<annotation>{size}{''.join(objects)}</annotation>")


def save_dicom(path, pixels, PhotometricInterpretation="MONOCHROME2", **elements):
    import pydicom

    dicom = pydicom.Dataset()
    dicom.SOPClassUID, dicom.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    dicom.set_pixel_data(pixels, PhotometricInterpretation, 8 * pixels.itemsize, generate_instance_uid=False)
    for name, value in elements.items():
        setattr(dicom, name, value)
    dicom.save_as(path, enforce_file_format=True)


def save_greedy_network():
    """One whose first layer asks for more memory than any machine has."""
    Path("greedy.py").write_text(
        "from torch import nn\n"
        "def net(channels, classes):\n"
        "    pooled = nn.Upsample(2**22), nn.AdaptiveAvgPool2d(1), nn.Flatten()\n"
        "    return nn.Sequential(*pooled, nn.Linear(channels, classes))\n"
    )
    return "greedy.py:net"
