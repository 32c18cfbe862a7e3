"""What the arguments of `medbench compare` name: models, each with one or more seeds."""

import glob
from collections.abc import Sequence
from pathlib import Path

from medbench.core import store
from medbench.errors import MedbenchError
from medbench.reporting.gathering import setup_names
from medbench.scoring.stored import run_folder


def models_from(arguments: Sequence[str]) -> dict[str, dict[int, Path]]:
    """Return each model's seeds. An argument is a path, or several seeds as a pattern or a comma-separated list.

    Stored runs sort themselves: those that differ only in seed are one model, however they were named.
    """
    expanded = [(argument, _paths(argument)) for argument in arguments]
    runs = [folder for _, paths in expanded for path in paths if (folder := run_folder(path))]
    names = dict(zip(runs, setup_names([store.read_manifest(folder) for folder in runs]), strict=True))
    models: dict[str, dict[int, Path]] = {}
    for argument, paths in expanded:
        for path in paths:
            seeds = models.setdefault(names[folder] if (folder := run_folder(path)) else argument, {})
            if path not in seeds.values():
                seeds[len(seeds)] = path
    if len(models) == 1 and len(expanded) > 1:
        # Seeds of one set-up, set against each other on purpose.
        return {argument: dict(enumerate(paths)) for argument, paths in expanded}
    return models


def _paths(argument: str) -> list[Path]:
    if Path(argument).exists():
        path = Path(argument)
        below = sorted(found.parent for found in path.rglob(store.MANIFEST)) if path.is_dir() else []
        return [folder for folder in below if "stages" in store.read_manifest(folder)] or [path]
    if "," in argument:
        return [path for part in argument.split(",") for path in _paths(part)]
    # MedMNIST's file names hold brackets, so only * and ? are wildcards.
    if matches := sorted(glob.glob(argument.replace("[", "[[]"))):  # noqa: PTH207
        return [Path(match) for match in matches]
    raise MedbenchError(f"{argument} does not exist and matches nothing. Check the path.")
