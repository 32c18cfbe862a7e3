"""Others' pretrained weights, from a hub name or a file. Only safetensors are read, so no code is run."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from medbench import files
from medbench.backends.base import Weights
from medbench.errors import MedbenchError, Unavailable, first_line, missing_package

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"


def find_weights(name: str) -> Path:
    """A file, a model's folder, or a hub name, which is downloaded once."""
    path = Path(name).expanduser()
    if path.exists() or path.suffix in (".safetensors", ".pt", ".pth", ".bin") or path.is_absolute():
        if not (path := path / _WEIGHTS if path.is_dir() else path).is_file():
            raise MedbenchError(f"The weights {path} do not exist. Check the path.")
        return path
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise missing_package("huggingface_hub", "benchmd") from None
    try:
        hf_hub_download(name, _CONFIG)
        return Path(hf_hub_download(name, _WEIGHTS))
    except Exception as error:  # the hub's client has many
        raise Unavailable(
            f"{name} is no file, and the hub does not give it ({first_line(error)}). Set weights to a file, or to "
            "another model's name."
        ) from error


def config_beside(path: Path) -> dict[str, Any]:
    return files.read_json(path.with_name(_CONFIG))


def read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    with _opened(path) as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118


def read_arrays(path: Path) -> Weights:
    with _opened(path) as file:
        try:
            return {name: file.get_tensor(name).astype(np.float32, copy=False) for name in file.keys()}  # noqa: SIM118
        except (TypeError, AttributeError, SafetensorError) as error:
            raise MedbenchError(f"{path} holds a type that NumPy lacks. Save it in float32 or float16.") from error


def _opened(path: Path) -> Any:
    try:
        return safe_open(path, framework="numpy")
    except (SafetensorError, OSError) as error:
        raise MedbenchError(
            f"{path} is not a safetensors file ({first_line(error)}). Pickled files such as .pt are never loaded, "
            "because they can run code."
        ) from error
