"""Others' pretrained weights, from a hub name or a file. Only safetensors are read, so no code is run."""

import json
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from medbench import files
from medbench.backends.base import Weights
from medbench.errors import MedbenchError, Unavailable, first_line, missing_package

WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


def find_weights(name: str, choices: Sequence[str] = (WEIGHTS,), extra: str = "benchmd") -> Path:
    """A file, or the first of `choices` in a model's folder or under a hub name."""
    path = Path(name).expanduser()
    if not is_local(name):
        return hub_file(name, choices, _CONFIG, extra)
    candidates = [path / choice for choice in choices] if path.is_dir() else [path]
    if found := next(filter(Path.is_file, candidates), None):
        return found
    raise MedbenchError(f"The weights {candidates[0]} do not exist. Check the path.")


def is_local(name: str) -> bool:
    path = Path(name).expanduser()
    return (
        path.exists() or path.suffix in _SUFFIXES or path.is_absolute() or name.startswith(".") or len(path.parts) > 2
    )


def hub_file(name: str, choices: Sequence[str], companion: str | None, extra: str) -> Path:
    """The first of `choices` that the hub has, with its `companion` beside it if there is one. Asks the hub once."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise missing_package("huggingface_hub", extra) from None

    def fetched(file: str, cached: bool) -> Path | None:
        try:
            return Path(hf_hub_download(name, file, local_files_only=cached))
        except errors.EntryNotFoundError as error:
            if isinstance(error, errors.LocalEntryNotFoundError) and not cached:
                raise
            return None

    try:
        for cached, file in product((True, False), choices):
            if path := fetched(file, cached):
                if companion and not _settled(name, companion):
                    fetched(companion, False)
                return path
        raise FileNotFoundError(f"it has no {' or '.join(choices)}")
    except Exception as error:  # the hub's client has many
        raise Unavailable(
            f"{name} is no file, and the hub does not give it ({first_line(error)}). Give a file or a folder, or "
            "another model's name."
        ) from error


def _settled(name: str, file: str) -> bool:
    """Whether the hub's cache holds the file, or remembers that there is none."""
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(name, file) is not None


def config_beside(path: Path) -> dict[str, Any]:
    return files.read_json(path.with_name(_CONFIG))


def read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    with _opened(path) as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118


def read_arrays(path: Path, names: Iterable[str] | None = None) -> Weights:
    with _opened(path) as file:
        try:
            return {name: _array(path, file, name) for name in (file.keys() if names is None else names)}
        except (TypeError, AttributeError, SafetensorError) as error:
            raise MedbenchError(f"{path} holds a type that NumPy lacks. Save it in float32 or float16.") from error


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _array(path: Path, file: Any, name: str) -> np.ndarray:
    if (entry := file.get_slice(name)).get_dtype() != "BF16":
        return file.get_tensor(name).astype(np.float32, copy=False)
    with path.open("rb") as raw:
        start, end = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))[name]["data_offsets"]
        return from_bfloat16(np.fromfile(raw, "<u2", (end - start) // 2, offset=start)).reshape(entry.get_shape())


def _opened(path: Path) -> Any:
    try:
        return safe_open(path, framework="numpy")
    except (SafetensorError, OSError) as error:
        raise MedbenchError(
            f"{path} is not a safetensors file ({first_line(error)}). Pickled files such as .pt are never loaded, "
            "because they can run code."
        ) from error
