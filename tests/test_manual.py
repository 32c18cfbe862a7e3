"""Every code sample runs: those of today's manual, and those of the released one, which come from git's history.

A sample is a fenced block, or one command of a shell block. It runs as written, in an empty folder, unless HOW says
what it needs or CANNOT_RUN says why it cannot. A sample that both manuals have runs once, and `-k "not released"`
selects those that are new or changed. Nothing is fetched: the hub and the chat server are on loopback.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import manual_files as write
import pytest
from chat_server import chat_server, completion
from helpers import HUB_CACHE, ROOT
from hub_server import Hub
from test_released_store import RELEASE

from medbench.cli import main

pytestmark = pytest.mark.slow


class Sample(NamedTuple):
    language: str
    text: str
    before: str  # the earlier block that a Python sample continues
    modules: dict[str, str]  # the Python blocks of its page that start with their file's name


class How(NamedTuple):
    files: Callable[[], None] | None = None
    more: str = ""  # parameters that shorten the run
    read_by: str = ""  # the command that uses the sample, which is saved as sample.csv, .json, .yaml or .py
    real: str = ""  # a public set that cannot be generated, without which the sample is skipped
    hub: Callable[[], dict] | None = None  # makes the repositories that the hub serves
    before: str = ""  # Python that defines what the sample leaves to its reader


SHORT = "-p limit 16 -p epochs 1"
NOTEBOOK = f"{SHORT} -p timing false -p parity false"
PRETRAINED = f"{SHORT} -p pretrain_steps 2"
BENCHX = f"{PRETRAINED} -p search false"
MEDBENCH, SCORER = ".venv/bin/medbench", ".venv/bin/python -m medbench.medvision"
RUN, GRID = f"{MEDBENCH} run", f"{MEDBENCH} grid"
SHORT_GRID = f"sed -i 's/^axes:/&\\n  limit: 16\\n  epochs: 1/' sample.yaml; {GRID} sample.yaml"
PARSE_TL = f"{SCORER}.parse_outputs --task_type TL --task_dir"
SERVED = "-p model openai:toy -p base_url http://localhost:8000/v1"
BRIEF_SERVER = "--allow-root --no-browser --ip 127.0.0.1 --port 0 --ServerApp.shutdown_no_activity_timeout=1"
VISION_LANGUAGE_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
READERS_OBJECTS = """
import functools, medbench, torch

medbench.Run = functools.partial(medbench.Run, limit=16, epochs=1)
focal = torch.nn.functional.cross_entropy

def MyNet(classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(28 * 28, classes))
"""


def parsed_results():
    write.medvision_results()
    shell(f"{PARSE_TL} Results/MedVision-TL")


# A key is a part of a sample's text, so it survives edits around it. Of several keys that fit, the longest counts.
HOW = {
    # Make's targets
    "make reproduce": How(write.shorter_grids),
    "make reproduce GRID=": How(write.own_grid),
    "make phantoms": How(write.shorter_grids),
    "make lab": How(write.copied_notebooks, f"FLAGS='{BRIEF_SERVER}'"),
    # Runs on the phantom or a public set
    "papermill notebooks/medmnist.ipynb": How(more=NOTEBOOK),
    "papermill notebooks/openmedia.ipynb": How(more="-p limit 16 -p timing false -p parity false"),
    "-p task segmentation3d": How(more="-p limit 4"),
    "-p dataset ptbxl": How(more="-p epochs 1 -p pretrain_steps 2", real="ptbxl"),
    "run benchx": How(more=BENCHX),
    "-p task TL -p dataset hc18": How(more=SHORT, real="hc18"),
    "data fetch breastmnist": How(real="medmnist/breastmnist.npz"),
    "data audit breastmnist": How(real="medmnist/breastmnist.npz"),
    # Models from the hub or a server
    "-p text_model google-bert": How(more=BENCHX, hub=write.encoder_repositories),
    "a1_in1k -p fraction 10": How(more="-p epochs 1 -p search false", hub=write.encoder_repositories),
    "-p model facebook/dinov2-small": How(more=SHORT, hub=write.backbone_repositories),
    "-p model timm/convnext_tiny": How(more=f"{SHORT} -p input_size 32", hub=write.backbone_repositories),
    "model=MyNet": How(real="medmnist/breastmnist.npz", hub=write.backbone_repositories, before=READERS_OBJECTS),
    VISION_LANGUAGE_MODEL: How(more="-p max_tokens 2 -p sample_indices 0:1"),
    "-p extra_body": How(more="-p limit 4"),
    "-p images Data/Datasets": How(write.medvision_results),
    # The reader's data
    "-p dataset ours/cases.csv": How(write.fundus_sets, PRETRAINED),
    "data audit my_folder": How(write.labelled_folder),
    "medmnist -p dataset my_folder": How(write.labelled_folder, SHORT),
    "data audit my_folder -p task detection": How(write.boxes),
    "-p task detection -p dataset my_folder": How(write.boxes, "-p epochs 1"),
    "path,label,": How(write.cases, SHORT, f"{RUN} medmnist -p dataset cases.csv"),
    "file,label,": How(write.cases, PRETRAINED, f"{RUN} benchmd -p modality cxr -p dataset cases.csv"),
    "image,label,mask,report": How(write.cases, BENCHX, f"{RUN} benchx -p dataset cases.csv"),
    "class,prompt": How(
        write.effusions, BENCHX, f"{RUN} benchx -p dataset cases.csv -p transfer zero_shot -p prompts sample.csv"
    ),
    '"distances"': How(write.landmarks, SERVED, f"{RUN} medvision -p task AD -p dataset mine"),
    "# clinic.py": How(write.clinic_by_class, SHORT, f"{RUN} medmnist -p dataset clinic.py:CLINIC"),
    # The reader's code
    "mine.py:factory": How(more=SHORT),
    "port.py:Net": How(write.network_and_port),
    "port.Net()": How(write.network_and_port),
    "lesion_area.py:BENCHMARK": How(write.lesion_area),
    "shallow": How(write.shallow_in_the_catalog),
    "screening": How(write.package_copy),
    "PIXELS_OFF": How(
        write.predictions, read_by=f"{MEDBENCH} score masks/pred --truth masks/truth --metrics sample.py:PIXELS_OFF"
    ),
    # Stored runs
    "-p checkpoint RUN": How(write.checkpoint_and_other_clinic),
    "predict RUN": How(write.checkpoint_and_new_images),
    "compare RUN masks/pred": How(write.run_and_its_masks),
    "submit medmnist": How(write.phantom_predictions),
    "medbench.runs.reference": How(write.finished_grids),
    # Predictions
    "--truth truth.csv": How(write.predictions),
    "--truth masks/truth": How(write.predictions),
    "masks/truth --recode 3=4": How(write.masks_coded_differently),
    "--truth instances_val.json": How(write.predicted_boxes),
    "--truth data/labels/val": How(write.predicted_boxes),
    "--truth train.csv": How(write.predicted_boxes),
    "medvision.parse_outputs": How(write.medvision_results),
    "medvision.summarize_TL_task": How(parsed_results),
    "medvision.analyze": How(parsed_results),
    '"MyKidneys"': How(
        write.kidney_results,
        read_by=f"{PARSE_TL} results && {SCORER}.summarize_TL_task --task_dir results --label_tables sample.json",
    ),
}

# What cannot run here, why, and the nearest command that can.
PLAN = f"{GRID} --dry-run"
CANNOT_RUN = {
    "make reproduce PROFILE=": (
        "it needs a SLURM cluster, which `make test-cluster` starts",
        "grep -qF '$(PROFILE)' Makefile && test -d params/profiles/slurm",
    ),
    "make test": ("it is this suite", "grep -q ^test: Makefile"),
    "-k published_models": (
        "it fetches published models, and is part of `make test-slow`",
        f".venv/bin/pytest --collect-only {shlex.quote(str(ROOT))}/tests/test_towers.py -k published_models",
    ),
    "device: cuda": ("it needs a GPU", f"{PLAN} sample.yaml"),
}


def git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True, check=False).stdout


def page_samples(page):
    """Yield each sample with its number. A `text` block shows output, and is no sample."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    modules = {named[1]: text for _, text in blocks if (named := re.match(r"# (\S+\.py)\n", text))}
    script = ""
    for number, (language, text) in enumerate(blocks):
        if language == "sh":
            for line, written in enumerate(text.replace("\\\n", "").splitlines()):
                if command := " ".join(f" {written}".partition(" # ")[0].split()):
                    yield f"{number}.{line}", Sample(language, command, "", modules)
        elif language == "python" and text not in modules.values():
            # A block that imports nothing continues the one before it.
            before = "" if re.search(r"^(import|from) ", text, re.MULTILINE) else script
            script = before + text
            yield number, Sample(language, text, before, modules)
        elif language != "text":
            yield number, Sample(language, text, "", modules)


def read_samples(pages):
    """Return each distinct sample under the name of its first place. The modules that it names are part of it."""
    distinct = {}
    for name, page in pages.items():
        for number, sample in page_samples(page):
            used = [code for path, code in sample.modules.items() if Path(path).stem in sample.text]
            distinct.setdefault((sample.before, sample.text, *used), (f"{name} {number}", sample))
    return dict(distinct.values())


RELEASED = {
    f"released {Path(page).stem}": git("show", f"{RELEASE}:{page}")
    for page in git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs").split()
}
TODAY = {page.stem: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SAMPLES = read_samples(RELEASED | TODAY)


def key_of(sample):
    return max((key for key in HOW | CANNOT_RUN if key in sample.text), key=len, default=None)


def shell(command):
    python = shlex.quote(sys.executable)
    command = re.sub(r"\.venv/bin/(python)?", lambda match: python if match[1] else f"{python} -m ", command)
    # With READY empty, make takes this environment as it is and installs nothing.
    command = re.sub("^make ", f"make VENV={shlex.quote(sys.prefix)} READY= ", command)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.fspath(Path.cwd()), str(ROOT)])}
    done = subprocess.run(
        command, shell=True, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"


def run_here(command, monkeypatch):
    """Run a script or a plain `medbench` command in this process, which has its libraries already. Else use a shell."""
    import huggingface_hub.constants

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    program, *arguments = shlex.split(command)
    if program == MEDBENCH and not re.search(r"[*;&|>$]", re.sub("'.*?'", "", command)):
        assert main(arguments) == 0, command
    elif arguments == ["sample.py"]:
        monkeypatch.syspath_prepend(Path.cwd())
        try:
            runpy.run_path("sample.py", run_name="__main__")
        finally:
            for module in Path().glob("*.py"):
                sys.modules.pop(module.stem, None)
    else:
        shell(command)


def test_each_entry_names_a_sample():
    if not RELEASED:
        pytest.skip(f"this checkout's history lacks {RELEASE}")
    assert not (HOW | CANNOT_RUN).keys() - {key_of(sample) for sample in SAMPLES.values()}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_runs(name, monkeypatch, real_data):
    sample = SAMPLES[name]
    how = HOW.get(key_of(sample), How())
    for entry in ("notebooks", "params", "Makefile"):
        Path(entry).symlink_to(ROOT / entry)
    suffix = {"python": "py"}.get(sample.language, sample.language)
    Path(f"sample.{suffix}").write_text(how.before + sample.before + sample.text)
    if key_of(sample) in CANNOT_RUN:
        reason, nearest = CANNOT_RUN[key_of(sample)]
        if sample.text.startswith("make "):
            assert f"\n{sample.text.split()[1]}:" in Path("Makefile").read_text()
        shell(nearest)
        pytest.skip(f"checked only in part, since {reason}")
    assert not re.match(r"(\S*/)?(pip|conda) ", sample.text), "it would install things, so list it in CANNOT_RUN"
    monkeypatch.setenv("MEDBENCH_DATA", str(Path("data").absolute()))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    if how.real:
        real_data(how.real)
    if how.files:
        how.files()
    for path, code in sample.modules.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(code)
    usual = {"sh": sample.text, "python": ".venv/bin/python sample.py", "yaml": SHORT_GRID}
    command = how.read_by or usual.get(sample.language)
    assert command, "HOW must say what reads this sample"
    with Hub() as hub, chat_server(lambda request: completion("<answer>10</answer>")) as (url, _):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(Path("hub").absolute()))
        if how.hub:
            hub.repositories = how.hub()
        if published := VISION_LANGUAGE_MODEL in sample.text:
            if not Path(HUB_CACHE, f"models--{VISION_LANGUAGE_MODEL.replace('/', '--')}").exists():
                pytest.skip(f"needs {VISION_LANGUAGE_MODEL} in the hub's cache, where `make test-slow` puts it")
            monkeypatch.setenv("HF_HUB_CACHE", HUB_CACHE)
            monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        # Whatever server a sample names, ours answers.
        for script in Path().glob("sample.*"):
            script.write_text(re.sub(r"https?://[^\s\"']+", url, script.read_text()))
        command = re.sub(r"https?://[^\s\"']+", url, f"{command} {how.more}")
        # The hub's client reads its settings once, and a copy of the package must be imported afresh.
        if how.hub or published or Path("medbench/__init__.py").exists():
            shell(command)
        else:
            run_here(command, monkeypatch)
