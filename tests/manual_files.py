"""The files that the released manual's samples name, generated in the working directory."""

import json
import re
import shutil
from pathlib import Path

import benchmd_files
import nibabel
import numpy as np
import pandas as pd
from helpers import ROOT, save_dicom, save_voc
from medvision_files import record, save
from own_files import picture, square
from own_files import save as save_picture
from report_runs import planned, stored

_NETWORK = """
from {framework} import nn

class Net(nn.{base}):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Conv2d(3, 4, 3, {options}), nn.ReLU()

    def {call}(self, x):
        return self.act(self.conv(x)).mean((2, 3))
"""


def predictions():
    """Tables of scores, from several seeds of two models, and folders of masks."""
    rng, ids = np.random.default_rng(0), [f"case{number}" for number in range(40)]
    labels = np.arange(40) % 2
    pd.DataFrame({"id": ids, "label": labels, "site": ["north"] * 24 + ["south"] * 16}).to_csv("truth.csv", index=False)
    for name in ("pred", "old-0", "old-1", "new-0", "new-1"):
        pd.DataFrame({"id": ids, "score": 0.3 * labels + 0.7 * rng.random(40)}).to_csv(f"{name}.csv", index=False)
    for shift, case in enumerate(ids[:4]):
        save_picture(f"masks/truth/{case}.png", square())
        save_picture(f"masks/pred/{case}.png", np.roll(square(), shift, 0))


def network_and_port():
    Path("mine.py").write_text(_NETWORK.format(framework="torch", base="Module", call="forward", options="bias=False"))
    port = _NETWORK.format(framework="mindspore", base="Cell", call="construct", options="pad_mode='valid'")
    Path("port.py").write_text(port)


def medvision_results():
    for model, answers in {"one": ["22, 12", "20, 10", "none"], "two": ["25, 9", "21, 10", "18, 8"]}.items():
        save("TL", answers, folder=Path("Results/MedVision-TL", model))
    question = record("AD", "", {"image_file": "Ceph-Biometrics-400/Images/a.nii.gz"}, input="How far apart?")
    save("AD", [question], folder=Path("Results/MedVision-AD/some-model"))
    _save_volume("Data/Datasets/Ceph-Biometrics-400/Images/a.nii.gz", (30, 40, 2))


def kidney_results():
    """Records of the dataset that the sample of label tables describes."""
    save("TL", ["22, 12"], "MyKidneys_TumorLesionSize_Task01_Axial")


def landmarks():
    """Add further images like the sample's, since one cannot be split."""
    content = json.loads(Path("sample.json").read_text())
    (image,) = content["images"].values()
    content["images"] |= {f"scans/{number:03}.nii.gz": image | {"patient": f"p{number}"} for number in range(2, 7)}
    for seed, name in enumerate(content["images"]):
        _save_volume(f"mine/{name}", (150, 170, 32), seed)
    Path("mine/landmarks.json").write_text(json.dumps(content))


def cases():
    """Continue the sample's two rows into a table of 40, and write each file that it names."""
    header, *shown = Path("sample.csv").read_text().splitlines()
    splits = [re.search("train|val|test", row)[0] for row in shown]
    rows = list(shown)
    for number in range(3, 41):
        row = re.sub(r"/\d+\.", f"/{number:03}.", shown[number % 2])
        row = re.sub(r",(p\d|0\d\d)(?=,|$)", f",p{number}", row)
        rows.append(re.sub("train|val|test", splits[number > 28], row))
    for number, row in enumerate(rows):
        for path in map(Path, re.findall(r"\w+/\d+\.\w+", row)):
            path.parent.mkdir(exist_ok=True)
            pixels = square() if path.parent.name == "masks" else picture(number)
            (save_dicom if path.suffix == ".dcm" else save_picture)(path, pixels)
    Path("cases.csv").write_text("\n".join([header, *rows]) + "\n")


def effusions():
    """Chest X-rays with reports, in the two classes that the sample of prompts names."""
    rows = []
    for number in range(40):
        ill = bool(number % 2)
        save_picture(f"images/{number}.png", picture(number, ill))
        rows.append((f"images/{number}.png", "effusion" if ill else "no effusion", "Blunted." if ill else "Sharp."))
    pd.DataFrame(rows, columns=["image", "label", "report"]).to_csv("cases.csv", index=False)


def fundus_sets():
    for first, folder in ((0, "ours"), (100, "theirs")):
        for number in range(30):
            save_picture(f"{folder}/{number}.png", picture(first + number))
        rows = [(f"{number}.png", f"grade {number % 5}") for number in range(30)]
        pd.DataFrame(rows, columns=["file", "label"]).to_csv(f"{folder}/cases.csv", index=False)
    benchmd_files.aptos2019(Path("data/aptos2019"))


def boxes():
    save_voc("my_folder", [[("cell", 2 + number % 5, 3, 14 + number % 7, 15)] for number in range(12)])


def finished_grids():
    planned("reports/reference-runs", [stored("convnet", 1)])
    planned("reports/default", [stored("convnet", 1, dataset="phantom", data="synthetic")])


def package_copy():
    """A medbench to add files to. Python prefers it to the installed one, as it lies in the working directory."""
    shutil.copytree(ROOT / "medbench", "medbench", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)


def shallow_in_the_catalog():
    package_copy()
    catalog = Path("medbench/models/catalog.py")
    entry = 'from medbench.models.shallow import shallow\n\n_SMALL = {"shallow": shallow, '
    catalog.write_text(catalog.read_text().replace("_SMALL = {", entry))


def hub_repositories():
    """Small encoders with random weights, under the names of the published ones."""
    import encoder_files
    from safetensors.torch import save as as_bytes

    encoder_files.bert().save_pretrained("bert")
    encoder_files.save_tokenizer("bert", "bert")
    resnet = encoder_files.resnet(False, (2, 2, 2, 2)).state_dict()
    return {
        "timm/resnet18.a1_in1k": {
            "model.safetensors": as_bytes(resnet),
            "config.json": b'{"architecture": "resnet18"}',
        },
        "google-bert/bert-base-uncased": {path.name: path.read_bytes() for path in Path("bert").iterdir()},
    }


def _save_volume(path, shape, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    voxels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)
