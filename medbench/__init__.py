"""Reproducible medical-AI benchmarks on PyTorch and MindSpore. docs/api.md names the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from medbench.errors import MedbenchError, Unavailable

if TYPE_CHECKING:
    from medbench.reporting import plots
    from medbench.runs import stages
    from medbench.runs.porting import check_port
    from medbench.runs.report import report
    from medbench.runs.run import Run
    from medbench.scoring.api import compare, score
    from medbench.training.parity.api import parity

__version__ = "0.1.0"
__all__ = [
    "MedbenchError",
    "Run",
    "Unavailable",
    "check_port",
    "compare",
    "parity",
    "plots",
    "report",
    "score",
    "stages",
]

# Imported on first use, so that `medbench --help` pays for none of them.
_MODULES = {"plots": "medbench.reporting.plots", "stages": "medbench.runs.stages"}
_MEMBERS = {
    "Run": "medbench.runs.run",
    "check_port": "medbench.runs.porting",
    "parity": "medbench.training.parity.api",
    "report": "medbench.runs.report",
    "score": "medbench.scoring.api",
    "compare": "medbench.scoring.api",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    if name in _MEMBERS:
        return getattr(import_module(_MEMBERS[name]), name)
    raise AttributeError(f"module 'medbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
