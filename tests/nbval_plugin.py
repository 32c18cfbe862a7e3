"""Lets nbval run notebooks side by side. `make test-notebooks` loads it."""

import os
import tempfile
import uuid
from pathlib import Path

import nbval.kernel
from jupyter_client import KernelManager


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="medbench-")
    config.add_cleanup(folder.cleanup)

    def on_local_sockets(**options):
        return KernelManager(transport="ipc", ip=str(Path(folder.name, uuid.uuid4().hex[:8])), **options)

    # Kernels that start together race for TCP ports.
    if os.name != "nt":
        nbval.kernel.KernelManager = on_local_sockets


def pytest_collectstart(collector):
    # A notebook says there when it waits for a run that the other is computing. Stored outputs have no stderr.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)
