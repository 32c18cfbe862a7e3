"""What short runs of every benchmark and task give, read through public names only.

`python tests/golden.py` records it in golden.json, which is right only after a result has changed on purpose.
"""

import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__
from safetensors.numpy import load_file

from medbench import Run, stages

FILE = Path(__file__).with_suffix(".json")
SHORT = {"dataset": "phantom", "limit": 24, "epochs": 2, "threads": 1, "timing": False, "parity": False}
BENCHMD = {"pretrain_steps": 3, "transfer": "linear"}
BENCHX = {"pretrain_steps": 3, "search": False}
RUNS = {
    **{f"medmnist {task}": {"task": task, "size": 12} for task in ("binary", "multiclass", "ordinal", "multilabel")},
    "medmnist volumes": {"dataset": "phantom-3d", "size": 12},
    "medmnist logistic": {"model": "logistic", "epochs": None, "size": 12},
    **{
        f"openmedia {task}": {"task": task}
        for task in ("classification", "segmentation2d", "segmentation3d", "localization", "detection", "ellipse")
    },
    **{
        f"benchmd {modality}": BENCHMD | {"modality": modality}
        for modality in ("ecg", "eeg", "cxr", "mammography", "dermatology", "fundus", "ct")
    },
    **{f"benchmd {method}": BENCHMD | {"pretrain": method, "transfer": "finetune"} for method in ("emix", "mae")},
    **{f"benchx {task}": BENCHX | {"task": task} for task in ("classification", "segmentation", "report", "retrieval")},
    **{f"benchx {transfer}": BENCHX | {"transfer": transfer} for transfer in ("finetune", "zero_shot")},
    **{f"medvision {task}": {"task": task, "epochs": 12} for task in ("TL", "AD", "Detection")},
}
BACKENDS = ("pytorch", "mindspore")


def digest(*arrays):
    return hashlib.sha256(repr([np.asarray(array).tolist() for array in arrays]).encode()).hexdigest()[:12]


def outputs(name):
    """`facts` hold on any machine. `bits` hold only on one like `machine`, because processors round differently."""
    benchmark, kind, backend = name.split()
    run = Run(benchmark, backend=backend, **SHORT | RUNS[f"{benchmark} {kind}"])
    dataset, scores = stages.data(run), stages.summarize(run).scores
    manifest = json.loads((run.folder / "manifest.json").read_text())
    inference = manifest["stages"]["inference"]
    weights, predictions = load_file(run.folder / "weights.safetensors"), np.load(run.folder / "predictions.npz")
    names = sorted(name for stage in manifest["stages"].values() for name in stage["files"])
    headline = scores[(scores["split"] == scores["split"].iloc[-1]) & (scores["group"] == "all")]
    facts = {
        "labels": " | ".join([dataset.task, manifest["model"], manifest["recipe"], run.mark]),
        "classes": ", ".join(dataset.classes),
        "cases": digest(*(column for split in dataset.splits.values() for column in (split.ids, split.patients))),
        "metrics": ", ".join(headline["metric"]).replace("meteor_exact", "meteor"),
        "layers": digest([f"{layer} {array.shape}" for layer, array in sorted(weights.items())]),
        "files": ", ".join(name for name in names if run.folder.name not in name and not name[0].isdigit()),
    }
    bits = {
        "images": digest(*(split.images[0] for split in dataset.splits.values())),
        "weights": hashlib.sha256(b"".join(weights[layer].tobytes() for layer in sorted(weights))).hexdigest()[:12],
        "predictions": digest(*(predictions[array] for array in sorted(predictions))),
        "headline": f"{headline['value'].iloc[0]:.6f}",
        **{name: digest((run.folder / name).read_text()) for name in ("scores.csv", "summary.md")},
    }
    # Virtual machines give one name to several generations of a processor, whose instructions differ.
    instructions = digest(sorted(name for name, present in __cpu_features__.items() if present))
    machine = ["{cpu}, {cores} cores".format(**inference["hardware"]), instructions]
    machine += [manifest["framework_version"], np.__version__]
    return {"facts": facts, "machine": ", ".join(machine), "bits": bits}


def record(target, backends):
    """This needs a process of its own, since MindSpore keeps the first number of threads that it is given."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MEDBENCH_OFFLINE="1", MEDBENCH_DATA="", MEDBENCH_RUNS=folder, MEDBENCH_CACHE=folder)
        names = [f"{name} {backend}" for name in RUNS for backend in backends]
        Path(target).write_text(json.dumps({name: outputs(name) for name in names}, indent=1) + "\n")


if __name__ == "__main__":
    record(*sys.argv[1:2] or [FILE], sys.argv[2:] or BACKENDS)
