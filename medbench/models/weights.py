"""Arrays and a JSON description in one safetensors file. Reading one never runs code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from medbench import files
from medbench.backends.base import Weights
from medbench.errors import MedbenchError, first_line

FORMAT = 1


def write_weights(path: Path, weights: Weights, description: dict[str, Any]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in weights.items()}
    files.write_bytes(path, save(contiguous, {"medbench": json.dumps({"format": FORMAT, **description})}))


def read_weights(path: Path, *, arrays: bool = True) -> tuple[Weights, dict[str, Any]]:
    try:
        with safe_open(path, framework="numpy") as file:
            description = json.loads((file.metadata() or {})["medbench"])
            version = int(description.pop("format"))
            weights = {name: file.get_tensor(name) for name in (file.keys() if arrays else ())}
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise MedbenchError(
            f"{path} is damaged or is not a medbench checkpoint ({first_line(error)}). Give a run's folder or its "
            "weights.safetensors. Pickled files such as .pt are never loaded, because they can run code."
        ) from error
    if version > FORMAT:
        raise MedbenchError(f"{path} has format {version}, and this medbench reads up to {FORMAT}. Upgrade medbench.")
    return weights, description


def parameter_count(weights: Weights) -> int:
    return sum(array.size for name, array in weights.items() if not name.endswith(("running_mean", "running_var")))
