"""Small MedVision records of our own, and the comparison of a scored tree with an expected one."""

import gzip
import importlib
import json
import math
from pathlib import Path

from medbench.medvision import parse_outputs

NAMES = {
    "AD": "Ceph-Biometrics-400_BiometricsFromLandmarks_Distance_Task01_Sagittal",
    "TL": "KiTS23_TumorLesionSize_Task01_Axial",
    "Detection": "KiTS23_BoxCoordinate_Task01_Axial",
}
TARGETS = {"AD": "10.0", "TL": "[20.0, 10.0]", "Detection": "[0.25, 0.25, 0.75, 0.75]"}
FOLDERS = {"AD": "AD", "TL": "TL", "Detection": "detect"}
MODEL = Path("results/model")


def record(task, answer, doc=None, **fields):
    """A slice of 30 by 40 pixels of 2 mm, whose diagonal is 100 mm. A bare answer gets its tags."""
    described = {"taskID": "01", "image_file": "data/KiTS23/Images/a.nii.gz", "slice_dim": 2, "slice_idx": 0}
    described |= {"image_size_2d": [30, 40], "pixel_size": [2.0, 2.0]}
    described |= (
        {"biometric_profile": {"metric_type": "distance", "metric_key": "L-1-2"}} if task == "AD" else {"label": 2}
    )
    text = answer if answer is None or "<" in answer else f"<answer>{answer}</answer>"
    return {"doc": described | (doc or {}), "target": TARGETS[task], "resps": [[text]], **fields}


def save(task, records, name=None, stamp="20260101_000000", folder=MODEL):
    folder.mkdir(parents=True, exist_ok=True)
    name, rows = name or NAMES[task], [record(task, each) if isinstance(each, str) else each for each in records]
    path = folder / f"{stamp}_samples_{name}.jsonl"
    path.write_text("".join(json.dumps({"doc_id": at} | row) + "\n" for at, row in enumerate(rows)))
    (folder / f"{stamp}_results.json").write_text(json.dumps({"results": {name: {"alias": name}}}))
    return path


def summarizer(task):
    return importlib.import_module(f"medbench.medvision.summarize_{task.replace('Detection', 'detection')}_task")


def parse(task, **options):
    parse_outputs.main(task_type=task, **{"task_dir": MODEL.parent} | options)


def scored(task, rules="official", suffix="", **options):
    """Parse and summarise, and return the model's metrics file."""
    parse(task, rules=rules)
    summarizer(task).main(**{"task_dir": MODEL.parent, "rules": rules} | options)
    return load(MODEL / "parsed" / f"summary_metrics_{FOLDERS[task]}_Task{suffix}.json")


def only(groups):
    (figures,) = groups.values()
    return figures


def parsed(path):
    return load(path.parent / "parsed" / path.name)


def file_figures(stamp="20260101_000000"):
    return only(load(MODEL / "parsed" / f"{stamp}_results.json")["results"])


def load(path):
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    if ".jsonl" in path.name:
        return [json.loads(line) for line in text.split("\n") if line]
    return json.loads(text) if ".json" in path.name else text


def unpack(source, target):
    for path in (path for path in source.rglob("*") if path.is_file()):
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.name.endswith(".jsonl.gz"):
            copy.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        else:
            copy.write_bytes(path.read_bytes())


def differences(ours, theirs, where="", tolerance=1e-6):
    if isinstance(theirs, dict) and isinstance(ours, dict) and set(ours) == set(theirs):
        return [each for key in theirs for each in differences(ours[key], theirs[key], f"{where}/{key}", tolerance)]
    if isinstance(theirs, list) and isinstance(ours, list) and len(ours) == len(theirs):
        pairs = enumerate(zip(ours, theirs, strict=True))
        return [each for at, pair in pairs for each in differences(*pair, f"{where}[{at}]", tolerance)]
    if type(theirs) in (int, float) and type(ours) is float:
        same = math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=tolerance / 1000) or str(ours) == str(theirs)
    else:
        same = type(ours) is type(theirs) and ours == theirs
    return [] if same else [f"{where}: {ours!r:.200} is not {theirs!r:.200}"]


def unordered(content, name):
    """The content, free of the orders that are arbitrary."""
    if name.endswith(".txt"):
        head, *models = content.split("\nModel: ")
        footer = [line for line in content.split("\n") if line.startswith("Summary metrics saved")]
        blocks = [[line for line in block.split("\n") if line.strip("=") and line not in footer] for block in models]
        return [head, footer, sorted(content.split("\n")), sorted([block[:4], sorted(block)] for block in blocks)]
    if "values_AD" in name:
        return sorted(
            content,
            key=lambda sample: _identity([sample["label"], sample["targets"]], sample["responses"], sample["doc_meta"]),
        )
    if "values" in name:
        return {
            key: [list(group), sorted(map(list, zip(*group.values(), strict=True)), key=lambda row: _identity(*row))]
            for key, group in content.items()
        }
    if "anatomy_vs" in name:
        return {kind: part | {"regions": sorted(part["regions"])} for kind, part in content.items()}
    return content


def _identity(target, response, meta=None):
    return str([target, response, *((meta or {}).get(key) for key in ("image_file", "slice_dim", "slice_idx"))])


def tree_differences(ours, expected, tolerance=1e-6):
    """How many files were compared, and where they differ."""
    found, paths = [], [path for path in expected.rglob("*") if path.is_file()]
    for path in paths:
        name = path.name.removesuffix(".gz").replace(".scores.", ".")
        mine, theirs = load(ours / path.relative_to(expected).with_name(name)), load(path)
        if ".scores." in path.name:
            mine = [{key: row[key] for key in kept} for row, kept in zip(mine, theirs, strict=True)]
        found += differences(unordered(mine, name), unordered(theirs, name), str(path), tolerance)
    return len(paths), found
