"""Every code sample in the released manual still runs. The pages come from git's history.

A sample is named by its page and the number of its block, and a shell command also by its line. It runs as written,
in an empty folder, unless HOW says what it needs. Nothing is fetched: the hub and the chat server are on loopback.
"""

import os
import re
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

pytestmark = pytest.mark.slow


class How(NamedTuple):
    files: Callable[[], None] | None = None
    more: str = ""  # parameters that shorten the run
    read_by: str = ""  # the command that takes a sample of data, which is saved as sample.csv, .json or .yaml
    real: str = ""  # a public set that cannot be generated, without which the sample is skipped
    hub: bool = False


SHORT = "-p limit 16 -p epochs 1"
NOTEBOOK = f"{SHORT} -p timing false -p parity false"
PRETRAINED = f"{SHORT} -p pretrain_steps 2"
BENCHX = f"{PRETRAINED} -p search false"
RUN, SCORER = ".venv/bin/medbench run", ".venv/bin/python -m medbench.medvision"
GRID = ".venv/bin/medbench grid"
PARSE_TL = f"{SCORER}.parse_outputs --task_type TL --task_dir"
SERVED = "-p model openai:toy -p base_url http://localhost:8000/v1"
VISION_LANGUAGE_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def parsed_results():
    write.medvision_results()
    shell(f"{PARSE_TL} Results/MedVision-TL")


HOW = {
    "README 1.0": How(more=NOTEBOOK),
    "README 1.1": How(more=BENCHX),
    "README 2.0": How(write.predictions),
    "README 2.1": How(write.network_and_port),
    "README 2.2": How(write.medvision_results),
    "benchmd-data 0": How(write.cases, PRETRAINED, f"{RUN} benchmd -p modality cxr -p dataset cases.csv"),
    "benchmd 0.0": How(more="-p epochs 1 -p pretrain_steps 2", real="ptbxl"),
    "benchmd 0.1": How(write.fundus_sets, PRETRAINED),
    "benchx-data 0": How(write.cases, BENCHX, f"{RUN} benchx -p dataset cases.csv"),
    "benchx-encoders 0.0": How(more=BENCHX, hub=True),
    "benchx 0.0": How(more=BENCHX),
    "benchx 0.1": How(more="-p epochs 1 -p search false", hub=True),
    "benchx 2": How(
        write.effusions, BENCHX, f"{RUN} benchx -p dataset cases.csv -p transfer zero_shot -p prompts sample.csv"
    ),
    "data 0.1": How(real="medmnist/breastmnist.npz"),
    "data 0.2": How(real="medmnist/breastmnist.npz"),
    "data 1": How(write.cases, SHORT, f"{RUN} medmnist -p dataset cases.csv"),
    **dict.fromkeys(["extending 0", "extending 1.0", "extending 1.1"], How(write.shallow_in_the_catalog)),
    **dict.fromkeys(["extending 2", "extending 3", "extending 4.0"], How(write.package_copy)),
    "grids 1": How(read_by=f"sed -i 's/^axes:/&\\n  limit: 16\\n  epochs: 1/' sample.yaml; {GRID} sample.yaml"),
    "medvision-scorer 0.0": How(write.medvision_results),
    "medvision-scorer 0.1": How(parsed_results),
    "medvision-scorer 0.2": How(parsed_results),
    "medvision-scorer 1": How(
        write.kidney_results,
        read_by=f"{PARSE_TL} results && {SCORER}.summarize_TL_task --task_dir results --label_tables sample.json",
    ),
    "medvision 0.0": How(more=SHORT, real="hc18"),
    "medvision 0.1": How(more="-p max_tokens 2 -p sample_indices 0:1"),
    "medvision 0.2": How(write.medvision_results),
    "medvision 1": How(write.landmarks, SERVED, f"{RUN} medvision -p task AD -p dataset mine"),
    "openmedia-data 0.0": How(write.boxes),
    "openmedia-data 0.1": How(write.boxes, "-p epochs 1"),
    "openmedia 0.0": How(more="-p limit 16 -p timing false -p parity false"),
    "openmedia 0.1": How(more="-p limit 4"),
    "parameters 0.0": How(more=NOTEBOOK),
    "parameters 0.1": How(more=NOTEBOOK),
    "parameters 2.0": How(more=SHORT),
    "porting 0.1": How(write.network_and_port),
    "porting 1": How(write.network_and_port),
    "reports 1.0": How(write.finished_grids),
    **dict.fromkeys(["scoring 0.0", "scoring 0.1", "scoring 0.2"], How(write.predictions)),
}

# What cannot run here, why, and the nearest command that can.
PLAN = f"{GRID} --dry-run"
CANNOT_RUN = {
    "README 0.0": ("make would install everything, and the grid takes long", f"{PLAN} params/default.yaml"),
    "README 0.1": ("it is this suite", "grep -q ^test: Makefile"),
    "README 0.2": ("JupyterLab serves until it is stopped", "grep -q ^lab: Makefile && test -f notebooks/index.ipynb"),
    "benchx-encoders 1.0": (
        "it fetches published models, and is part of `make test-slow`",
        f".venv/bin/pytest --collect-only {shlex.quote(str(ROOT))}/tests/test_towers.py -k published_models",
    ),
    "grids 0.0": ("it is the README's first command", "grep -q '^GRID ?= params/default.yaml' Makefile"),
    "grids 0.1": ("make would install everything; its grid is the page's next sample", "grep -qF '$(GRID)' Makefile"),
    "grids 2.0": (
        "it needs a SLURM cluster, which `make test-cluster` starts",
        "grep -qF '$(PROFILE)' Makefile && test -d params/profiles/slurm",
    ),
    "grids 3": ("it needs a GPU", f"{PLAN} sample.yaml"),
}


def git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True, check=False).stdout


def read_samples():
    """Return each sample's language and text, or nothing if the history lacks the release."""
    samples = {}
    for page in git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs").split():
        blocks = re.findall(r"^```(\w*)\n(.*?)^```", git("show", f"{RELEASE}:{page}"), re.MULTILINE | re.DOTALL)
        for number, (language, text) in enumerate(blocks):
            name = f"{Path(page).stem} {number}"
            if language != "sh":
                samples[name] = language, text
                continue
            for line, command in enumerate(text.replace("\\\n", "").splitlines()):
                samples[f"{name}.{line}"] = language, command.partition(" # ")[0]
    return samples


SAMPLES = read_samples()


def shell(command):
    python = shlex.quote(sys.executable)
    command = re.sub(r"\.venv/bin/(python)?", lambda match: python if match[1] else f"{python} -m ", command)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.fspath(Path.cwd()), str(ROOT)])}
    done = subprocess.run(
        command, shell=True, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"


def write_named_modules(page):
    """A Python sample that starts with its file's name is there for the page's other samples."""
    for name, (_, text) in SAMPLES.items():
        if name.split()[0] == page and (named := re.match(r"# (\S+\.py)\n", text)):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(text)


def test_each_entry_names_a_sample():
    if not SAMPLES:
        pytest.skip(f"this checkout's history lacks {RELEASE}")
    assert set(HOW) | set(CANNOT_RUN) <= set(SAMPLES)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_of_the_released_manual_runs(name, monkeypatch, real_data):
    (language, text), how = SAMPLES[name], HOW.get(name, How())
    for entry in ("notebooks", "params", "Makefile"):
        Path(entry).symlink_to(ROOT / entry)
    suffix = {"python": "py"}.get(language, language)
    Path(f"sample.{suffix}").write_text(text)
    if name in CANNOT_RUN:
        reason, nearest = CANNOT_RUN[name]
        shell(nearest)
        pytest.skip(f"checked only in part, since {reason}")
    monkeypatch.setenv("MEDBENCH_DATA", str(Path("data").absolute()))
    if how.real:
        real_data(how.real)
    if how.files:
        how.files()
    write_named_modules(name.split()[0])
    command = {"sh": text, "python": ".venv/bin/python sample.py"}.get(language, how.read_by)
    assert command, "HOW must say what reads this sample"
    with Hub() as hub, chat_server(lambda request: completion("<answer>10</answer>")) as (url, _):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(Path("hub").absolute()))
        if how.hub:
            hub.repositories = write.hub_repositories()
        if VISION_LANGUAGE_MODEL in text:
            if not Path(HUB_CACHE, f"models--{VISION_LANGUAGE_MODEL.replace('/', '--')}").exists():
                pytest.skip(f"needs {VISION_LANGUAGE_MODEL} in the hub's cache, where `make test-slow` puts it")
            monkeypatch.setenv("HF_HUB_CACHE", HUB_CACHE)
            monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        shell(f"{command} {how.more}".replace("http://localhost:8000/v1", url))
