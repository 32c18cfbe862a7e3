"""Interrupts in a real Jupyter kernel, and Ctrl-C at the command line."""

import json
import queue
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import MEDBENCH, QUICK, flags, wait_for
from jupyter_client.manager import start_new_kernel

from medbench import Run, stages

PARAMS = QUICK | {"epochs": 5}
# Each trap springs once. One that repeats its call keeps the framework busy until the test's interrupt arrives.
TRAPS = """
import itertools, os, pkgutil, signal, sys
from medbench import Run, parity, stages
from medbench.training import loop

loop.SAVE_EVERY_SECONDS, loop._MOST_TIME_SAVING = 0, float("inf")

def trap(path, call, repeat):
    owner, name = pkgutil.resolve_name(path.rpartition(".")[0]), path.rpartition(".")[2]
    original, calls = getattr(owner, name), itertools.count(1)

    def trapped(*arguments, **options):
        if next(calls) == call:
            setattr(owner, name, original)
            if repeat:
                original(*arguments, **options)
                print("busy", flush=True)
            while repeat:
                original(*arguments, **options)
            os.kill(os.getpid(), signal.SIGINT)
        return original(*arguments, **options)

    setattr(owner, name, trapped)

class ImportTrap:
    def find_spec(self, name, *_):
        if name in ("torch.nn", "mindspore.nn"):
            sys.meta_path.remove(self)
            os.kill(os.getpid(), signal.SIGINT)

sys.meta_path.insert(0, ImportTrap())
"""


class Kernel:
    def __init__(self):
        self.manager, self.client = start_new_kernel(startup_timeout=300)

    def receive(self, get, request):
        while True:
            try:
                message = get(timeout=1)
            except queue.Empty:
                assert self.manager.is_alive(), "the kernel died"
                continue
            if message["parent_header"].get("msg_id") == request:
                return message["content"]

    def until_idle(self, request):
        while (content := self.receive(self.client.get_iopub_msg, request)).get("execution_state") != "idle":
            if "busy" in content.get("text", ""):
                self.manager.interrupt_kernel()

    def run(self, code):
        reply = self.receive(self.client.get_shell_msg, self.client.execute(code))
        assert reply["status"] == "ok", reply

    def interrupted(self, code):
        """Queue a second cell behind this one, as "Run all" does, and interrupt when the kernel prints "busy"."""
        request, following = self.client.execute(code), self.client.execute("1")
        self.until_idle(request)
        reply = self.receive(self.client.get_shell_msg, request)
        assert (reply["status"], reply["ename"]) == ("error", "KeyboardInterrupt")
        assert reply["traceback"] == ["Interrupted. Run the cell again to resume."]
        assert self.receive(self.client.get_shell_msg, following)["status"] == "aborted"
        # One more, from an impatient user.
        self.until_idle(following)
        self.manager.interrupt_kernel()
        self.until_idle(self.client.kernel_info())


@pytest.fixture
def kernel():
    started = Kernel()
    yield started
    started.client.stop_channels()
    started.manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("backend", ["pytorch", pytest.param("mindspore", marks=pytest.mark.long)])
def test_a_kernel_survives_interrupts_and_its_training_resumes(backend, kernel, monkeypatch):
    run = Run(**PARAMS, backend=backend)
    cell = f"stages.infer(Run(**{PARAMS}, backend={backend!r}))"
    kernel.run(TRAPS)
    # An interrupt that waited for an import or a compilation may let a few steps pass, so these go to another run.
    other = cell.replace("backend=", "seed=1, backend=")
    kernel.interrupted(other)
    if backend == "mindspore":
        kernel.interrupted(f"trap('mindspore._extends.parse.parser.Parser.parse', 2, repeat=False)\n{other}")
    for step in (4, 3):
        kernel.interrupted(f"trap('medbench.backends.{backend}.trainer.Trainer.step', {step}, repeat=True)\n{cell}")
    kernel.run(cell)
    assert json.loads((run.folder / "manifest.json").read_text())["stages"]["inference"]["resumed_from_step"] == 3 + 2
    resumed = stages.infer(run).split()[1].scores
    monkeypatch.setenv("MEDBENCH_RUNS", "undisturbed")
    np.testing.assert_array_equal(resumed, stages.infer(run.but()).split()[1].scores)

    if backend == "mindspore":
        kernel.interrupted(
            "trap('medbench.porting.parity.checks.outputs', 1, True)\nparity('convnet', None, (1, 8, 8))"
        )
    # Between cells, SIGTERM keeps its meaning.
    kernel.manager.signal_kernel(signal.SIGTERM)
    assert kernel.manager.provisioner.process.wait(300) == -signal.SIGTERM


def test_ctrl_c_ends_a_mindspore_command_with_one_message():
    command = [*MEDBENCH, "run", "medmnist", *flags(**QUICK | {"epochs": 10_000}, backend="mindspore")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: any(Path("runs").rglob("resume.safetensors")), process)
            process.send_signal(signal.SIGINT)
            printed = process.communicate(timeout=300)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert printed.endswith("medbench: interrupted. Run the same command to continue.\n") and "Traceback" not in printed
