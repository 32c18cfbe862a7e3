"""Lets nbval run notebooks side by side, and with short trainings. `make test-notebooks` loads it.

Every cell runs, and no output that nbval compares depends on how long a model trained. `make notebooks` trains in full.
"""

import os
import tempfile
import uuid
from pathlib import Path

import nbval.kernel
from jupyter_client import KernelManager

# Two workers share two cores, where a second thread each would only wait for the other's.
FOR_ALL = {"threads": 1, "epochs": 4}
SHORTER = {"benchmd": {"pretrain_steps": 20}, "benchx": {"pretrain_steps": 60}}


def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "cell") and "parameters" in item.cell.metadata.get("tags", ()):
            settings = FOR_ALL | SHORTER.get(item.path.stem, {})
            item.cell.source += "".join(f"\n{name} = {value!r}" for name, value in settings.items())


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
