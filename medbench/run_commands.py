"""The commands that work on stored runs: `runs`, `submit` and `predict`."""

import argparse
import io
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

import medbench
from medbench import files
from medbench.core.registry import get_task
from medbench.core.run import Run
from medbench.display import tables
from medbench.errors import MedbenchError, listing
from medbench.io.images import SUFFIXES
from medbench.io.names import stem_of
from medbench.runs.listing import COLUMNS, find_run, remove, stored_runs, table_of
from medbench.targets import target_of


def list_runs(options: argparse.Namespace) -> str:
    runs = stored_runs()
    if options.remove:
        # All are found before any is removed.
        chosen = [run for given in options.remove for run in find_run(given, runs, several=options.all)]
        return "\n".join(map(remove, dict.fromkeys(chosen)))
    table = table_of(runs)
    if options.json:
        return table.to_json(orient="records")
    shown = tables.filled(table[COLUMNS].astype(str)).map(lambda cell: " ".join(cell.split()))
    return shown.to_string(index=False) if runs else "The store holds no runs."


def submit(run: Run, options: argparse.Namespace, reading: dict[str, Any]) -> str:
    given = {"val": options.val, "test": options.test, **dict(options.split)}
    predictions = {split: path for split, path in given.items() if path}
    submitted = medbench.submit(run, predictions, name=options.name, by_id=options.by_id, **reading)
    return f"{medbench.stages.summarize(submitted).markdown()}\nFiles: {submitted.folder}"


def predict(options: argparse.Namespace) -> str:
    folder = Path(options.run) if Path(options.run).exists() else find_run(options.run, stored_runs())[0].folder
    model = medbench.load(folder, **dict(options.p))
    target, output = target_of(model.task), options.output
    if target.regions == "mask" and output is None:
        raise MedbenchError("The model predicts masks. Give --output a folder for them.")
    paths = [str(path) for given in options.files for path in _files_at(given, volumes=target.dims == 3)]
    predictions, dataset = model.predictions(paths)
    task = get_task(model.task)
    if target.regions:
        cases = predictions.splits["test"]
        cases.ids[:] = _short_names(paths) if target.regions == "mask" else cases.ids
        [content] = task.export(predictions, dataset).values()
    else:
        content = task.table(predictions, "test").drop(columns=["patient", "reference"], errors="ignore").reset_index()
    if not isinstance(content, pd.DataFrame):
        with ZipFile(io.BytesIO(content)) as archive:
            return _write({output / name: archive.read(name) for name in archive.namelist()})
    text = tables.csv(content)
    return _write({output: text.encode()}) if output else text


def _files_at(given: Path, *, volumes: bool) -> list[Path]:
    """Return the file, or a folder's images. For a model of volumes, a folder of DICOM files is one case."""
    if not given.is_dir():
        return [given]
    images = [path for path in sorted(given.glob("[!.]*")) if path.name.lower().endswith((*SUFFIXES, ".hea"))]
    if volumes and all(path.suffix.lower() == ".dcm" for path in images):
        return [given]
    if not images:
        raise MedbenchError(f"{given} holds no images. Name the files themselves.")
    return images


def _short_names(paths: list[str]) -> list[str]:
    names = [stem_of(Path(path).name) for path in paths]
    if len(set(names)) < len(names):
        raise MedbenchError("Two of the files have one name, and so would their masks. Predict them in separate calls.")
    return names


def _write(contents: dict[Path, bytes]) -> str:
    if taken := [path for path in contents if path.exists()]:
        raise MedbenchError(f"{listing(taken)} would be overwritten. Move it, or choose another --output.")
    for path, content in contents.items():
        files.write_bytes(path, content)
    return f"Wrote {listing(contents, 3)}."
