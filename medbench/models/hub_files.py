"""Others' pretrained weights: finding them in a folder or on the hub, and reading safetensors, which runs no code."""

import glob
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from medbench import files
from medbench.backends.base import Weights
from medbench.errors import MedbenchError, Unavailable, first_line, listing, missing_package

STANDARD, _CONFIG = ("model.safetensors", "pytorch_model.bin"), "config.json"
_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


def find_weights(name: str, companion: str = _CONFIG) -> Path:
    """Return the file itself, or the checkpoint in a model's folder or under a hub name."""
    path = Path(name).expanduser()
    if not is_local(name):
        return hub_checkpoint(name, [*STANDARD, *named(path.name)], companion)
    if not path.exists():
        raise MedbenchError(f"The weights {path} do not exist. Check the path.")
    if found := next(filter(Path.is_file, [path, *(path / file for file in STANDARD)]), None):
        return found
    return path / _only(name, _files_in(path), named(path.resolve().name))


def named(*stems: str) -> list[str]:
    return [stem + suffix for stem in stems for suffix in (".pth", ".ckpt")]


def is_local(name: str) -> bool:
    path = Path(name).expanduser()
    return path.exists() or is_checkpoint(path) or path.is_absolute() or name.startswith(".") or len(path.parts) > 2


def hub_checkpoint(name: str, likely: Sequence[str], companion: str | None = None) -> Path:
    """Return the first of the `likely` files that a repository has, or else its only checkpoint."""

    def choose(listed: list[str]) -> str:
        return next((file for file in likely if file in listed), None) or _only(name, listed)

    return _from_cache_or_hub(name, choose, companion)


def hub_file(name: str, choices: Sequence[str], companion: str | None = None) -> Path:
    """Return the first of `choices` that a repository has."""

    def choose(listed: list[str]) -> str:
        if not (present := [file for file in choices if file in listed]):
            raise FileNotFoundError(f"it has no {' or '.join(choices)}")
        return present[0]

    return _from_cache_or_hub(name, choose, companion)


def current_commit(name: str) -> str:
    """Return the commit of a model on the hub, or of its cached copy if the hub cannot be reached."""
    with _asking(name) as hub:
        hub.utils.disable_progress_bars()
        folder = Path(hub.snapshot_download(name, allow_patterns=_CONFIG))
        if not (folder / _CONFIG).exists():
            raise FileNotFoundError(f"it has no {_CONFIG}")
        return folder.name


def _from_cache_or_hub(name: str, choose: Callable[[list[str]], str], companion: str | None) -> Path:
    """Fetch the one file that `choose` picks from a list, and its `companion` if the repository has that.

    The hub is not asked if the choice can be made among the cached files.
    """
    with _asking(name) as hub:
        try:
            folder = Path(hub.snapshot_download(name, local_files_only=True, ignore_patterns="*"))
            file = choose(_files_in(folder))
        except (FileNotFoundError, MedbenchError):
            file = choose(hub.list_repo_files(name))
            folder = Path(hub.snapshot_download(name, allow_patterns=glob.escape(file)))
        # Asked for by name, since only then does the cache remember that a repository has no such file.
        if companion and hub.try_to_load_from_cache(name, companion) is None:
            with suppress(hub.errors.RemoteEntryNotFoundError):
                hub.hf_hub_download(name, companion, revision=folder.name)
        return folder / file


def access_refused(name: str, error: BaseException | None) -> Unavailable | None:
    """Return advice on logging in, if `error` comes of the hub's refusing access to the repository `name`."""
    # The hub's client and transformers wrap some refusals in errors that blame the connection.
    while error and getattr(getattr(error, "response", None), "status_code", None) not in (401, 403):
        error = error.__cause__
    if error is None:
        return None
    log_in = "log in with `hf auth login` or set HF_TOKEN, using a token that may read"
    if error.response.headers.get("X-Error-Code") == "GatedRepo":  # type: ignore[attr-defined]
        return Unavailable(f"{name} is gated. Ask for access at huggingface.co/{name}, then {log_in} gated models.")
    # To someone who is not logged in, a private repository and an absent one look alike.
    return Unavailable(
        f"{name} is no file, and the hub refuses access to it. Check the name. If it is private or gated, {log_in} it."
    )


@contextmanager
def _asking(name: str) -> Iterator[Any]:
    """Yield the hub's client, and explain its errors."""
    try:
        import huggingface_hub.errors
        import huggingface_hub.utils
    except ImportError:
        raise missing_package("huggingface_hub", "benchx") from None
    try:
        yield huggingface_hub
    except MedbenchError:
        raise
    except Exception as error:  # the hub's client has many
        raise access_refused(name, error) or Unavailable(
            f"{name} is no file, and the hub does not give it ({first_line(error)}). Check the name, or download the "
            "model and give its file or folder.",
            download={"name": name, "switch": "HF_HUB_OFFLINE"},
        ) from error


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not any(part.startswith(".") for part in path.parts)


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _only(name: str, listed: list[str], likely: Sequence[str] = ()) -> str:
    """Return the one checkpoint in a list of files, or the one among several that has a `likely` name."""
    checkpoints = [file for file in listed if is_checkpoint(Path(file)) and not re.search(r"-\d+-of-\d+\.", file)]
    if not checkpoints:
        raise MedbenchError(
            f"{name} has no checkpoint in a single file that ends in {listing(_SUFFIXES, 6)}. Give another model."
        )
    if len(found := [file for file in checkpoints if file in likely] or checkpoints) > 1:
        raise MedbenchError(
            f"{name} has several checkpoints: {listing(found)}. Give the local path of the one that you mean."
        )
    return found[0]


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
