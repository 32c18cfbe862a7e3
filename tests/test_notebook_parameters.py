"""Near misses for a parameter's name, in the cells that a kernel has run."""

import pytest

from medbench import MedbenchError, Run

PARAMETERS = 'benchmark = "medmnist"\nepochs = None\n'
CALL = "from medbench import Run\nrun = Run.from_notebook(globals(), load=False, own=('thread',))"
WORK = """
scores, data = {}, None
models = ["a", "b"]
learning_rate = 0.1
for epoch in range(3):
    batchsize = 8
"""


def after(*cells):
    namespace = {"In": [""]}
    for source in cells:
        namespace["In"].append(source)
        exec(source, namespace)
    return namespace["run"]


@pytest.mark.parametrize(
    ("slip", "meant"),
    {
        "epoch": "epochs",
        "num_epochs": "epochs",
        "learning_rate": "lr",
        "LR": "lr",
        "batchsize": "batch_size",
        "bakend": "backend",
        "backbone": "model",
        "modle": "model",
        "optimiser": "optimizer",
        "data_set": "dataset",
    }.items(),
)
def test_a_near_miss_names_the_parameter(slip, meant):
    with pytest.raises(MedbenchError, match=f"parameter '{slip}'. Did you mean '{meant}'"):
        after(f"{PARAMETERS}{slip} = 3", CALL)


@pytest.mark.parametrize(
    "cells",
    [
        (PARAMETERS + "epoch: int = 1 + 2", "import os", "os.getcwd()", CALL),
        (PARAMETERS, "epoch = 3", "import os", CALL),
        (PARAMETERS, CALL, WORK, "epoch = 3", CALL),
        (PARAMETERS, f"epoch = 3\n{CALL}"),
        (f"{PARAMETERS}epoch = 3\n{CALL}",),
    ],
)
def test_it_is_caught_wherever_parameters_go(cells):
    with pytest.raises(MedbenchError, match="Did you mean 'epochs'"):
        after(*cells)


@pytest.mark.parametrize("name", ["scores", "models", "seeds", "data", "folder", "results", "side", "GAMMA", "thread"])
def test_other_names_may_stand_among_the_parameters(name):
    assert after(f"{PARAMETERS}{name} = 3", CALL).params == Run("medmnist").params


@pytest.mark.parametrize(
    "cells",
    [
        (PARAMETERS, CALL, WORK, CALL),
        (PARAMETERS, CALL, WORK, "epoch = 3", PARAMETERS, CALL),
        (PARAMETERS, CALL, "epoch = 3", WORK, CALL),
        (PARAMETERS, f"{CALL}\nepoch = 3"),
        (PARAMETERS + "epoch = 3", PARAMETERS, CALL),
    ],
)
def test_variables_further_down_and_a_corrected_slip_do_not_count(cells):
    assert after(*cells).params == Run("medmnist").params
