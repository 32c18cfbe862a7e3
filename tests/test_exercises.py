"""Solutions to every notebook's exercises, done in their order in one kernel, on small settings."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import nbformat
import numpy as np
import pytest
from chat_server import chat_server, completion
from helpers import HUB_CACHE, ROOT
from nbclient import NotebookClient
from PIL import Image

RESNET = "models--timm--resnet18.a1_in1k"
# What needs the network or many minutes is replaced as the cell runs. The folders are those of `save_clinics`.
STAND_INS = {
    '"breastmnist"': '"./breast"',
    '"pneumoniamnist"': '"./chest"',
    '"hf:HuggingFaceTB/SmolVLM-256M-Instruct"': '"openai:toy"',
    "epochs = 150": "epochs = 3",
}
SMALL = {"threads": 1, "epochs": 1, "limit": 16}
SMALLER = {
    "openmedia": {"timing": False, "parity": False, "size": 32},
    "benchmd": {"pretrain_steps": 2, "curves": False},
    "benchx": {"pretrain_steps": 2, "curves": False},
    "own_files": {"limit": 64},
    "pitfalls": {"limit": None},
}


class Edit(NamedTuple):
    """Change the one cell that holds `old`, and run it."""

    old: str
    new: str


class Rerun(NamedTuple):
    """Run the one cell that holds this text."""

    text: str


class Set(list):
    """Replace these lines of the parameters cell, and run all cells."""

    def __init__(self, *lines):
        super().__init__(lines)


NETWORKS = """
import medbench, mindspore, torch
ours = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3, stride=2, padding=1), torch.nn.Flatten())
def port(**options):
    return mindspore.nn.SequentialCell(mindspore.nn.Conv2d(1, 4, 3, stride=2, **options), mindspore.nn.Flatten())
assert not medbench.parity(ours, port(), shape=(1, 8, 8), threads=threads).passed
assert not medbench.parity(ours, port(has_bias=True), shape=(1, 8, 8), threads=threads).passed
assert medbench.parity(ours, port(has_bias=True, pad_mode="pad", padding=1), shape=(1, 8, 8), threads=threads).passed
"""
GAMMAS = """
from functools import partial
def focal(logits, targets, gamma):
    log_p = (logits - logits.logsumexp(1, True)).take_along_dim(targets[:, None], 1)
    return -((1 - log_p.exp()) ** gamma * log_p).mean()
assert len(report([ours.but(loss=partial(focal, gamma=g)) for g in (1, 2, 3)]).sweeps) == 3
"""
PROMPTS = """
lines = [f"{each},There is {each}." for each in data.classes]
open("prompts.csv", "w").write("\\n".join(["class,prompt", *lines]))
"""
NOISY_COPIES = """pixels, own_labels, patients = (np.repeat(each, 2, axis=0) for each in phantom())
pixels += rng.normal(0, 0.01, pixels.shape)
_, patient_numbers"""
GRID = """
import subprocess, sys
open("rates.yaml", "w").write("axes: {benchmark: medmnist, dataset: phantom, lr: [0.001, 0.005]}"
                              .replace("}", ", epochs: 1, limit: 16, threads: 1}"))
subprocess.run([sys.executable, "-m", *"medbench grid rates.yaml".split()], check=True)
"""
# For each exercise, its steps. A string is run as a new cell.
SOLUTIONS = {
    "index": [
        ["before = len(everything)", Set(), "assert len(everything) == before"],
        [Set('backend = "mindspore"'), Set("seed = 1"), "assert set(everything['seed']) == {0, 1}"],
        ["everything.eval('width = high - low').groupby('split')['width'].mean()"],
        [Set("limit = 50"), "assert 'reduced' in run.mark"],
    ],
    "medmnist": [
        [Set('model = "logistic"')],
        [Set('model = "auto"', 'backend = "mindspore"'), Set('backend = "pytorch"', "seed = 1")],
        [Set('dataset = "phantom"', 'task = "multilabel"'), "assert 'subset_acc' in set(scores['metric'])"],
        [Set('dataset = "breastmnist"', "task = None"), Set("limit = 50")],
        [
            Set("limit = None"),
            'stages.score(run.but(dataset="pneumoniamnist", checkpoint=run.folder, '
            'checkpoint_classes="pneumonia,normal"))',
        ],
        [Edit("scores[rows, target]", "scores[rows, target].round(1)"), "assert (won == 0.5).any()"],
    ],
    "openmedia": [
        [Set('task = "ellipse"'), "assert 'circumference_error' in set(scores['metric'])"],
        [Set('task = "localization"'), "assert {'dice', 'pixel_auc'} <= set(scores['metric'])"],
        [
            'unlike = run.but(batch_size=1, backend="mindspore", checkpoint=run.folder)',
            "import medbench\nstages.efficiency(run), stages.efficiency(unlike)",
            "(verdict,) = medbench.report([run, unlike]).pairs['verdict']\nassert 'batch' in verdict, verdict",
        ],
        [NETWORKS],
        [
            Edit("side = 24", "side = 12"),
            "many = len(corners)",
            Edit("side = 12", "side = 48"),
            "assert len(corners) < many",
        ],
    ],
    "benchmd": [
        [Set("labels = 8"), "seeded = report(run.over_seeds(3))"],
        ["""assert len(seeded.scores.query("split != 'val' and metric == 'auc'").nlargest(1, "value"))"""],
        [Set('dataset = "phantom"', 'modality = "fundus"', 'pretrain = "mae"')],
        [Edit("share = objectives.MASKED_SHARE", "share = 0.2"), "assert hidden.sum() == 5"],
    ],
    "benchx": [
        [Set('task = "report"'), Set("shuffle_images = True")],
        [
            Set('task = "classification"', "shuffle_images = False", 'transfer = "finetune"'),
            "assert len(inference.search) > 1",
        ],
        [Set('dataset = "phantom"', 'transfer = "zero_shot"'), PROMPTS, Set('prompts = "prompts.csv"')],
        [
            "five = np.take_along_axis(same_findings, np.argsort(-similarity)[:, :5], 1).any(1).mean()",
            """theirs = stages.score(example).query("split == 'test' and metric == 'hit@5'")["value"].iloc[0]""",
            "assert abs(five - theirs) < 0.05",
        ],
    ],
    "medvision": [
        ['boxes = run.but(task="Detection", checkpoint=run.folder)', "stages.cases(boxes).nsmallest(1, 'iou')"],
        [
            Set('model = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"', "max_tokens = 128", 'sample_indices = "[0:10]"'),
            'import medbench\nlegacy = medbench.score(None, next(run.folder.glob("*.jsonl")), rules="legacy")',
            """rates = [each.query("metric == 'success_rate'")["value"].iloc[0] for each in (scores, legacy)]""",
            "assert rates == [0, 1]",
        ],
        [Set('model = "auto"', "max_tokens = None", "sample_indices = None", 'dataset = "phantom"', 'task = "AD"')],
        [
            Edit('"forgets the tags"', '"a range": "<answer>10-12</answer>",\n    "forgets the tags"'),
            "assert readings['a range'][1::2] == [[-12], []]",
        ],
    ],
    "bring_your_own": [
        ["report([*baseline.over_seeds(3), *ours.over_seeds(3)])"],
        [GAMMAS],
        ['stages.score(baseline.but(balanced=True, name="balanced"))'],
        ['stages.score(probe.but(model="timm/resnet18.a1_in1k", transfer="finetune", name="ResNet"))'],
        [Edit("network(images)", "network(images.flip(-1))"), Rerun("submit(baseline")],
    ],
    "own_files": [
        [Edit("listing.to_csv(", 'listing.drop(columns="patient").to_csv('), Set()],
        [
            Edit("padding=2, has_bias=True)", "padding=2, )"),
            Rerun("first layer that differs"),
            "assert not checked.passed",
            Edit("padding=2, )", "padding=2, has_bias=True)"),
            Rerun("ported.write_text"),
            "assert checked.passed",
        ],
        [
            'other = run.but(backend="mindspore", model="on_mindspore.py:Net", checkpoint=run.folder)',
            "pd.testing.assert_frame_equal(stages.infer(other).table(), stages.infer(run).table(), atol=1e-4)",
        ],
        [
            'truth.assign(site=np.arange(len(truth)) % 2).to_csv("truth.csv", index=False)',
            'score("truth.csv", "forest.csv", by=["site"])',
        ],
    ],
    "pitfalls": [
        [Set("seed = 1")],
        [
            Edit("pixels, _, patients = phantom()\n_, patient_numbers", NOISY_COPIES),
            "assert leak['split by image']['value'].iloc[0] > 0.8",
            Edit("looks = ", "coin = own_labels\nlooks = "),
        ],
        [
            Edit(
                "picture[tuple(rng.integers(16, 40, 2))]",
                "picture[tuple(slice(at, at + 3) for at in rng.integers(16, 40, 2))]",
            )
        ],
        [Edit("prevalence=0.05", "prevalence=0.3")],
        [Edit("0.99, 0.01", "0.7, 0.3")],
        [
            'unlike = run.but(backend="mindspore", batch_size=1, checkpoint=run.folder)',
            "stages.efficiency(unlike)",
            """(verdict,) = report([run, unlike]).pairs["verdict"]\nassert "batch" in verdict, verdict""",
            "fair = unlike.but(batch_size=None)\nstages.efficiency(fair)",
            """(verdict,) = report([run, fair]).pairs["verdict"]\nassert "batch" not in verdict, verdict""",
        ],
    ],
    "stages/1_data": [
        ["data.balance()['test'].max() / data.balance()['test'].sum()"],
        [Set('dataset = "breastmnist"')],
        [],
        [Set('dataset = "chest/cases.csv"')],
        [Set('dataset = "auto"', 'benchmark = "benchmd"'), "assert 'shifted' in data.splits"],
    ],
    "stages/2_inference": [
        [Set("lr = 0.5"), Set("lr = 0.00001")],
        [Set("lr = None", "epochs = 150")],
        [
            Edit("checkpoint=run.folder)", 'checkpoint=run.folder, backend="mindspore")'),
            Edit(', backend="mindspore")', ")"),
        ],
        [
            Set("epochs = None", 'benchmark = "openmedia"', 'task = "detection"'),
            "assert 'val_ap50' in inference.history",
        ],
    ],
    "stages/3_scoring": [
        [Edit("[0.1, 0.5, 0.5, 0.8]", "[0.1, 0.4, 0.5, 0.8]"), "assert list(worked['value'][:2]) == [1, 0.75]"],
        [Edit("[0.1, 0.4, 0.5, 0.8]", "np.square([0.1, 0.4, 0.5, 0.8])"), "assert worked['value'][0] == 1"],
        ["[score(who := np.arange(n) % 2, rng.normal(who), 'binary', ['auc']) for n in (20, 80, 320)]"],
        [Edit("risk + 0.15 * ill", "risk + 0.15 * ill + rng.normal(0, 0.5, 80)")],
        [Set('benchmark = "openmedia"'), "assert 'pooled_dice' in set(scores['metric'])"],
    ],
    "stages/4_summary": [
        [Set("seeds = 6"), "assert results.scores['seed'].nunique() == 6"],
        [],
        [
            GRID,
            Set('grid = "reports/rates"'),
            """assert results.scores.query("split == 'val'")["run"].nunique() == 2""",
        ],
    ],
}


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)


def the_cell(cells, text):
    (cell,) = (cell for cell in cells if text in cell.source)
    return cell


def set_line(cell, line):
    cell.source, count = re.subn(rf"(?m)^{line.partition(' = ')[0]} = .*", line, cell.source)
    return count


def test_every_notebook_has_solutions():
    found = (ROOT / "notebooks").glob("**/[!.]*.ipynb")
    names = {path.relative_to(ROOT / "notebooks").with_suffix("").as_posix() for path in found}
    assert {name for name in names if ".ipynb_checkpoints" not in name} == set(SOLUTIONS)


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_solutions_use_the_code_that_the_exercises_give(name):
    cells = read(name).cells
    exercises = re.findall(r"(?m)^\d+\. (.*)", cells[-1].source.partition("## Exercises")[2])
    code = [cell for cell in cells if cell.cell_type == "code"]
    for exercise, steps in zip(exercises, SOLUTIONS[name], strict=True):
        solution = "\n".join(step if isinstance(step, str) else "\n".join(step) for step in steps)
        assert not [
            span for span in re.findall("`(.*?)`", exercise) if re.search("[=(]", span) and span not in solution
        ]
        for step in steps:
            if isinstance(step, Edit):
                cell = the_cell(code, step.old)
                cell.source = cell.source.replace(*step)
            elif isinstance(step, Set):
                assert all(set_line(code[0], line) for line in step)


def save_clinics():
    rng = np.random.default_rng(0)
    for folder, classes in {"breast": ("malignant", "normal"), "chest": ("normal", "pneumonia")}.items():
        Path(folder).mkdir()
        for case in range(60):
            Image.fromarray(rng.integers(256, size=(28, 28), dtype=np.uint8)).save(f"{folder}/{case}.png")
        rows = "".join(f"{case}.png,{classes[case % 2]},{folder}{case}\n" for case in range(60))
        Path(folder, "cases.csv").write_text(f"path,label,patient\n{rows}")


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_exercises_work_in_order(name, monkeypatch):
    if name == "bring_your_own":
        if not Path(HUB_CACHE, RESNET).exists():
            pytest.skip("needs timm/resnet18.a1_in1k in the hub's cache, where `make test-slow` puts it")
        Path("hub").mkdir()
        Path("hub", RESNET).symlink_to(Path(HUB_CACHE, RESNET))
        monkeypatch.setenv("HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save_clinics()
    notebook, small = read(name), SMALL | SMALLER.get(name, {})
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    client = NotebookClient(notebook, timeout=600, shutdown_kernel="immediate")
    client.create_kernel_manager()
    if os.name != "nt":  # kernels that start together race for TCP ports
        client.km.transport, client.km.ip = "ipc", "kernel"

    def run(*sources):
        for source in sources:
            for old, new in STAND_INS.items():
                source = source.replace(old, new)
            client.execute_cell(nbformat.v4.new_code_cell(source), 0)

    def shorten(settings):
        for line in (f"{parameter} = {value!r}" for parameter, value in settings.items()):
            if not set_line(code[0], line):
                code[0].source += f"\n{line}"

    with chat_server(lambda request: completion("About 20 by 10.")) as (url, _), client.setup_kernel():
        run("get_ipython().display_formatter.active_types = ['text/plain']")  # drawing would take most of the time
        shorten(small | ({"base_url": url} if name == "medvision" else {}))
        for step in [Set(), *(step for steps in SOLUTIONS[name] for step in steps)]:
            if isinstance(step, Set):
                for line in step:
                    set_line(code[0], line)
                if "epochs = None" in step:
                    shorten({"epochs": small["epochs"]})
                run(*(cell.source for cell in code))
            elif isinstance(step, Edit):
                cell = the_cell(code, step.old)
                cell.source = cell.source.replace(*step)
                run(cell.source)
            else:
                run(the_cell(code, step.text).source if isinstance(step, Rerun) else step)
