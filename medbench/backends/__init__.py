"""The only package that imports PyTorch or MindSpore, and only when a backend is opened."""

import sys
from importlib import import_module, metadata

from medbench.backends.base import Backend
from medbench.backends.interrupts import resumable
from medbench.errors import Unavailable, first_line, missing_package

# Backend name: its title, then the distributions that can provide it.
_FRAMEWORKS = {"pytorch": ("PyTorch", "torch"), "mindspore": ("MindSpore", "mindspore", "mindspore-dev")}
NAMES = tuple(_FRAMEWORKS)


def framework_version(name: str) -> str:
    """Found without importing the framework, so that a cached run opens quickly."""
    title, *distributions = _FRAMEWORKS[name]
    for distribution in distributions:
        try:
            return metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
    raise missing_package(title, name)


@resumable()
def backend_class(name: str) -> type[Backend]:
    framework_version(name)
    title = _FRAMEWORKS[name][0]
    try:
        return getattr(import_module(f"medbench.backends.{name}.backend"), title)
    except (ImportError, OSError, RuntimeError) as error:
        # PyTorch imports an installed torch_npu by itself, and fails with it where CANN is not set up.
        remedy = (
            "Source CANN's set_env.sh, or uninstall torch_npu"
            if "torch_npu" in str(error)
            else "Run `make setup`, or install it again"
        )
        cause = first_line(error.__cause__ or error)
        raise Unavailable(f"{title} is installed but does not load ({cause}). {remedy}.") from error


def can_borrow(name: str) -> bool:
    """Whether `Backend.borrowed` would leave this process as it is.

    MindSpore's first operation fixes its device and threads for good, so that must wait until a run has chosen them.
    """
    return name != "mindspore" or fixed_threads() is not None


def fixed_threads() -> int | None:
    """The number of threads to which MindSpore is bound in this process, if it has been opened."""
    settings = getattr(sys.modules.get("medbench.backends.mindspore.backend"), "_process_settings", None)
    return settings[1] if settings else None


def open_backend(name: str, device: str, threads: int, precision: str = "float32") -> Backend:
    """Raises `Unavailable` for an absent framework, device or precision; nothing falls back."""
    return backend_class(name)(device, threads, precision)
