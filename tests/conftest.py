import gc
import inspect
import os
import sys
from pathlib import Path

import pytest

REAL_DATA = [Path(part).resolve() for part in os.environ.get("MEDBENCH_DATA", "").split(os.pathsep) if part]
# Tests run side by side, and the busy waiting of OpenMP or OpenBLAS would starve the other worker.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_runtest_setup():
    # MindSpore collects garbage whenever it compiles, and would scan every library that a worker has imported.
    gc.collect()
    gc.freeze()
    # Reference networks draw their weights from it, and a test must not depend on those that ran before.
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test starts offline in an empty folder, with no data in sight and a store and cache of its own."""
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MEDBENCH_OFFLINE", "1")
    monkeypatch.setenv("MEDBENCH_RUNS", str(tmp_path / "runs"))
    monkeypatch.setenv("MEDBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("MEDBENCH_DATA", raising=False)
    monkeypatch.delenv("MEDBENCH_MIRROR", raising=False)


@pytest.fixture
def real_data(monkeypatch):
    """Find a real set, and bring only its folder into sight."""
    seen = {}

    def find(name):
        for folder in REAL_DATA:
            if (folder / name).exists():
                seen[str(folder)] = None
                monkeypatch.setenv("MEDBENCH_DATA", os.pathsep.join(seen))
                return folder / name
        pytest.skip(f"needs real data: {name} is not under MEDBENCH_DATA")

    return find


@pytest.fixture
def samples(real_data):
    """The folder of reduced real sets. Their counts are not those of a whole copy."""
    return real_data("dicom_samples").parent


@pytest.fixture(params=["pytorch", "mindspore"])
def backend(request):
    return request.param


@pytest.fixture
def edit_source(monkeypatch):
    """Make a file of the package count as edited. test_plugins.py edits real files, in another process."""

    from medbench import source_code
    from medbench.core import keys

    def edit(file):
        path, digest = source_code.PACKAGE / file, source_code.file_digest
        assert path.is_file()
        monkeypatch.setattr(source_code, "file_digest", lambda each: "edited" if each == path else digest(each))
        for name in ("benchmark_code", "_task_code", "_backend_code"):
            monkeypatch.setattr(keys, name, inspect.unwrap(getattr(keys, name)))

    return edit
