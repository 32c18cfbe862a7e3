"""Reproducible medical-AI benchmarks on PyTorch and MindSpore. docs/runs.md names the public interface."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from medbench.errors import MedbenchError, Unavailable

if TYPE_CHECKING:
    from medbench import plots, stages
    from medbench.core.run import Run
    from medbench.loading import load
    from medbench.porting.check import check_port
    from medbench.porting.parity.api import parity
    from medbench.reporting.report import report
    from medbench.scoring.api import compare, score
    from medbench.submission import submit

__version__ = "0.1.0"
__all__ = [
    "MedbenchError",
    "Run",
    "Unavailable",
    "check_port",
    "compare",
    "load",
    "parity",
    "plots",
    "report",
    "score",
    "stages",
    "submit",
]

# In a notebook, pooch and huggingface_hub ask for widgets as they are imported. Our bars need none.
warnings.filterwarnings("ignore", "IProgress not found")

# Imported on first use, so that `medbench --help` pays for none of them.
_MODULES = ("plots", "stages")
_MEMBERS = {
    "Run": "medbench.core.run",
    "check_port": "medbench.porting.check",
    "parity": "medbench.porting.parity.api",
    "report": "medbench.reporting.report",
    "score": "medbench.scoring.api",
    "compare": "medbench.scoring.api",
    "load": "medbench.loading",
    "submit": "medbench.submission",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _MEMBERS:
        return getattr(import_module(_MEMBERS[name]), name)
    raise AttributeError(f"module 'medbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
