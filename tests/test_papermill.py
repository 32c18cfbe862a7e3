import json
import subprocess
import sys
from pathlib import Path

import ipykernel
import nbformat
import pytest
from helpers import QUICK, ROOT, flags

from medbench import Run
from medbench.core import store
from medbench.grid import jobs

NOTEBOOKS = sorted((ROOT / "notebooks").glob("**/[!.]*.ipynb"))


def papermill(*arguments):
    command = [sys.executable, "-m", "papermill", ROOT / "notebooks" / "medmnist.ipynb", *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)


def test_the_bare_form_prints_a_valid_notebook_that_says_it_is_synthetic():
    done = papermill(*flags(**QUICK | {"dataset": "auto", "size": 28}, backend="mindspore", shape_transform="false"))
    assert done.returncode == 0, done.stderr
    outputs = [output for cell in json.loads(done.stdout)["cells"] for output in cell.get("outputs", [])]
    assert "SYNTHETIC" in "".join(outputs[0]["data"]["text/markdown"])
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 10
    assert len(list(Path().glob("runs/medmnist/phantom/convnet/mindspore-cpu-s0-*/scores.csv"))) == 1


def test_a_misspelt_parameter_stops_the_notebook_with_one_message():
    assert papermill("out.ipynb", "-p", "bakend", "mindspore").returncode != 0
    (error,) = (output for cell in nbformat.read("out.ipynb", 4).cells for output in cell.get("outputs", []))
    assert len(error.traceback) == 1 and "Did you mean 'backend'?" in error.traceback[0]
    assert not Path("runs").exists()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_stored_notebooks_have_the_packages_defaults_and_the_phantoms_outputs(path):
    notebook = nbformat.read(path, 4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    namespace = {}
    exec(cell.source, namespace)
    assert Run.from_notebook(namespace, load=False).params == Run(namespace["benchmark"]).params
    assert notebook.metadata.kernelspec.name == "python3"
    outputs = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert "SYNTHETIC DATA" in outputs and str(ROOT) not in outputs


@pytest.mark.skipif(ipykernel.version_info < (7,), reason="the delay is made through the insides of ipykernel 7")
def test_late_output_is_waited_for_and_named_if_it_never_comes(monkeypatch):
    for name in ("JUPYTER_PATH", "TMPDIR"):  # so that they are put back afterwards
        monkeypatch.setenv(name, str(Path.cwd()))
    # The kernel replies at once, and takes longer than nbclient's usual four seconds to say that it is idle.
    late = (
        "import time\n"
        "kernel = get_ipython().kernel\n"
        "publish = kernel._publish_status\n"
        "kernel._publish_status = lambda status, *rest: time.sleep(5 * (status == 'idle')) or publish(status, *rest)"
    )
    notebook = nbformat.read(NOTEBOOKS[0], as_version=4)
    notebook.cells = [nbformat.v4.new_code_cell(late)]
    nbformat.write(notebook, "late.ipynb")
    assert jobs.execute(Path("late.ipynb"), Path("out.ipynb"), {}) == (store.DONE, "")
    monkeypatch.setattr(jobs, "_OUTPUT_SECONDS", 1)
    status, cause = jobs.execute(Path("late.ipynb"), Path("out.ipynb"), {})
    assert status == store.FAILED and "silent for 1 s" in cause


def test_a_grid_leaves_out_the_worked_cells(monkeypatch):
    for name in ("JUPYTER_PATH", "TMPDIR"):  # so that they are put back afterwards
        monkeypatch.setenv(name, str(Path.cwd()))
    notebook = nbformat.read(NOTEBOOKS[0], as_version=4)
    notebook.cells = [nbformat.v4.new_code_cell("1"), nbformat.v4.new_code_cell("1 / 0", metadata={"tags": ["worked"]})]
    nbformat.write(notebook, "in.ipynb")
    assert jobs.execute(Path("in.ipynb"), Path("out.ipynb"), {}) == (store.DONE, "")
    assert [cell.source for cell in nbformat.read("out.ipynb", 4).cells] == ["1"]
