"""`help` on a public name says what it is for. Most users read no other manual."""

import inspect
import re

import pytest

import medbench
from medbench import plots, plugins, stages
from medbench.benchmarks.benchmd.comparison import Transfers
from medbench.core.results import Inference
from medbench.data.audit import Audit
from medbench.display.summary import Summary
from medbench.loading import Model
from medbench.reporting.report import Report

NAMES = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module, names in (
        (medbench, medbench.__all__),
        (stages, stages.__all__),
        (plots, dir(plots)),
        (plugins, plugins.__all__),
    )
    for name in names
}
FUNCTIONS = [name for name, value in NAMES.items() if inspect.isfunction(value)]
# What docs/runs.md lists under each result.
MEMBERS = {
    medbench.Run: "params benchmark mark folder but over_seeds over_folds from_notebook",
    plugins.Dataset: "task classes splits balance faults skipped",
    plugins.Split: "images labels ids patients truth spacing_mm texts columns subset torch mindspore",
    Model: "predict module inputs classes",
    Audit: "counts findings",
    Inference: "history table thresholds search failures",
    Summary: "scores baseline published notes markdown",
    inspect.signature(medbench.parity).return_annotation: "passed first_layer verdict table",
    inspect.signature(medbench.check_port).return_annotation: "parity pairs markdown",
    Report: "answers scores leaderboards sweeps latex rankings reproduction missing pairs timings table markdown save",
    Transfers: "transfers ranks published_ranks published_transfers",
}


def is_sentence(text):
    """A dataclass with no docstring gets its signature for one, which has no full stop."""
    return bool(re.fullmatch(r"[A-Z`].* .*\.", (text or "").strip().partition("\n\n")[0], re.DOTALL))


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_has_a_docstring(name):
    assert is_sentence(NAMES[name].__doc__)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_lists_its_arguments_and_its_result_and_has_an_example(name):
    text = NAMES[name].__doc__ or ""
    wanted = [rf"\b{argument}:" for argument in inspect.signature(NAMES[name]).parameters] + ["Returns:", ">>> "]
    assert [each for each in wanted if not re.search(each, text)] == []


@pytest.mark.parametrize("owner", MEMBERS)
def test_a_result_describes_its_documented_members(owner):
    def is_described(name):
        member = inspect.getattr_static(owner, name, None)
        if inspect.isroutine(member) or isinstance(member, property):
            return is_sentence(getattr(owner, name).__doc__)
        return re.search(rf"^ +{name}: \S", owner.__doc__, re.MULTILINE)

    assert [name for name in MEMBERS[owner].split() if not is_described(name)] == []
