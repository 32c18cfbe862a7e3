"""The files that the manual's samples name, generated in the working directory."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import benchmd_files
import nibabel
import numpy as np
import pandas as pd
from helpers import ROOT, save_dicom, save_voc
from medvision_files import record, save
from own_files import clinic, picture, square
from own_files import save as save_picture
from report_runs import planned, stored

from medbench import Run, stages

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
    """Tables of scores, from several seeds of two models, and folders of masks and of probabilities."""
    rng, ids = np.random.default_rng(0), [f"case{number}" for number in range(40)]
    labels = np.arange(40) % 2
    pd.DataFrame({"id": ids, "label": labels, "site": ["north"] * 24 + ["south"] * 16}).to_csv("truth.csv", index=False)
    for name in ("pred", "old-0", "old-1", "new-0", "new-1"):
        pd.DataFrame({"id": ids, "score": 0.3 * labels + 0.7 * rng.random(40)}).to_csv(f"{name}.csv", index=False)
    for shift, case in enumerate(ids[:4]):
        save_picture(f"masks/truth/{case}.png", square())
        save_picture(f"masks/pred/{case}.png", np.roll(square(), shift, 0))
        save_picture(f"probabilities/{case}.png", np.roll(square(), shift, 0) * 80 + picture(shift))


def masks_coded_differently():
    """Masks of two classes, of which the second is 4 in the truth and 3 in the predictions."""
    for number in range(4):
        for side, value in (("truth", 4), ("pred", 3)):
            mask = square()
            mask[1:3, 2 + number : 8] = value
            save_picture(f"masks/{side}/case{number}.png", mask)


def predicted_boxes():
    """The same true and predicted boxes in COCO's, YOLO's and Kaggle's formats."""
    boxes = {number: [4 + 5 * number, 30 - 3 * number, 12, 16] for number in range(1, 9)}
    found = [{"image_id": number, "category_id": 1, "bbox": box} for number, box in boxes.items()]
    truth = {
        "images": [{"id": number, "file_name": f"scan{number}.png", "width": 64, "height": 64} for number in boxes],
        "annotations": [each | {"id": each["image_id"]} for each in found],
        "categories": [{"id": 1, "name": "nodule"}],
    }
    Path("instances_val.json").write_text(json.dumps(truth))
    Path("results.json").write_text(json.dumps([each | {"score": 0.9} for each in found]))
    train, submission = ["id,x,y,width,height,site"], ["id,PredictionString"]
    for number, (x, y, width, height) in boxes.items():
        train.append(f"scan{number},{x},{y},{width},{height},{'north' if number % 2 else 'south'}")
        submission.append(f"scan{number},0.9 {x} {y} {width} {height}")
        line = f"0 {(x + width / 2) / 64} {(y + height / 2) / 64} {width / 64} {height / 64}"
        for folder, confidence in (("data/labels/val", ""), ("runs/detect/predict", " 0.9")):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"scan{number}.txt").write_text(f"{line}{confidence}\n")
    Path("train.csv").write_text("\n".join(train) + "\n")
    Path("submission.csv").write_text("\n".join(submission) + "\n")


def phantom_predictions():
    splits = stages.data(Run("medmnist", dataset="phantom")).splits
    for name in ("val", "test"):
        scores = np.random.default_rng(0).random(len(splits[name]))
        pd.DataFrame({"id": splits[name].ids, "score": scores}).to_csv(f"{name}.csv", index=False)


def checkpoint_and_other_clinic():
    clinic()
    _stored_as_run(Run("medmnist", dataset="clinic", epochs=1))
    clinic("other_clinic", 24, first=100, names=("normal", "cancer"))


def checkpoint_and_new_images():
    _stored_as_run(Run("medmnist", dataset="phantom", limit=16, epochs=1))
    for number in range(2):
        save_picture(f"new/{number}.png", picture(number))


def run_and_its_masks():
    clinic()
    _stored_as_run(Run("openmedia", dataset="clinic", size=32, epochs=1, timing=False, parity=False))
    with zipfile.ZipFile("RUN/test_masks.zip") as archive:
        archive.extractall("masks/pred")


def labelled_folder():
    clinic("my_folder")


def clinic_by_class():
    """The layout that the sample of a `DatasetSource` reads."""
    for number in range(40):
        ill = bool(number % 2)
        save_picture(f"data/clinic/{'effusion' if ill else 'normal'}/patient{number}_1.png", picture(number, ill))


def lesion_area():
    Path("tests").mkdir()
    shutil.copy(ROOT / "tests/lesion_area.py", "tests")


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
    phantom = stored("convnet", 1, dataset="phantom", data="synthetic")
    for grid in ("phantoms", "default"):  # the second is the released manual's
        planned(f"reports/{grid}", [phantom])


def _copied(folder):
    Path(folder).unlink()
    return Path(shutil.copytree(ROOT / folder, folder))


def copied_notebooks():
    """JupyterLab follows no link out of its root."""
    _copied("notebooks")


def shorter_grids():
    for grid in _copied("params").glob("*.yaml"):
        text = re.sub(r"epochs: \d+", "epochs: 1", grid.read_text())
        grid.write_text(text.replace("axes:", "axes:\n  limit: 32\n  epochs: 1"))


def own_grid():
    Path("mine.yaml").write_text("axes: {dataset: phantom, limit: 16, epochs: 1}")


def package_copy():
    """A medbench to add files to. Python prefers it to the installed one, as it lies in the working directory."""
    shutil.copytree(ROOT / "medbench", "medbench", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)


def shallow_in_the_catalog():
    package_copy()
    catalog = Path("medbench/models/catalog.py")
    entry = 'from medbench.models.shallow import shallow\n\n_SMALL = {"shallow": shallow, '
    catalog.write_text(catalog.read_text().replace("_SMALL = {", entry))


def encoder_repositories():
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


def backbone_repositories():
    """Small backbones with random weights, under the names of the published ones."""
    from test_backbones import saved

    repositories = {}
    for name, family in {"facebook/dinov2-small": "dinov2", "timm/convnext_tiny.fb_in1k": "convnext_atto"}.items():
        saved(family)
        repositories[name] = {path.name: path.read_bytes() for path in Path(family).iterdir()}
    return repositories


def _stored_as_run(run):
    """The manual writes RUN for a run's folder."""
    stages.score(run)
    Path("RUN").symlink_to(run.folder)


def _save_volume(path, shape, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    voxels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)
