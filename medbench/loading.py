"""`medbench.load`: a run's trained model, ready for new cases."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench.core import stages, store
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.parameters import Parameters
from medbench.core.registry import installed_benchmark
from medbench.core.run import PlannedRun, Run
from medbench.core.user_method import UserMethod, find_method
from medbench.data.arrays import as_split
from medbench.data.cases import SPLITS, Dataset, Split
from medbench.data.predictions import Predicted, Predictions
from medbench.data.region_sets import load_regions
from medbench.errors import MedbenchError, within_memory
from medbench.methods.datasets import choices_of
from medbench.methods.dense import DensePrediction
from medbench.methods.networks import NetworkMethod
from medbench.models.custom import blamed_on, is_custom
from medbench.models.weights import read_weights
from medbench.targets import target_of
from medbench.training.checkpoint import FILE_NAME, find_checkpoint, read_metadata

# Of a stored run's parameters, those that say how its model is used. None of them names code.
_OF_USE = ("backend", "task", "size", "transfer", "prompts")


class Model:
    """What `load` returns.

    Attributes:
        classes: The names of the classes, in the order of the scores' columns.
        task: The name of what it predicts.
    """

    def __init__(self, path: Path, run: PlannedRun, manifest: dict[str, Any]) -> None:
        self._run, self._shape, params = run, tuple(manifest["dataset"]["shape"]), run.params
        self._metadata = metadata = read_metadata(path)
        self._checkpoint = Checkpoint(read_weights(path)[0], metadata)
        self.classes, self.task = metadata.classes, metadata.task
        if is_custom(metadata.model) and not params.names_code:
            raise MedbenchError(
                f"The run holds the weights of your own network, {metadata.model}, and a stored run never chooses code "
                "to run. Give that as model too."
            )
        self._open_backend = cache(params.open_backend)
        self._method: Method
        self._read: Callable[[Parameters], Dataset] = run.benchmark.load
        if manifest["dataset"]["task"] != metadata.task and target_of(metadata.task).regions:
            # The benchmark goes on to measure what this model segments.
            self._method = UserMethod(*found) if (found := find_method(params)) else DensePrediction()
            self._read = lambda given: load_regions(replace(choices_of(given), task=metadata.task, size=None))
        else:
            self._method = run.method

    @cached_property
    def module(self) -> Any:
        """The framework's own module, with the trained weights and in evaluation mode. It takes what `inputs` gives."""
        if not isinstance(self._method, NetworkMethod):
            raise MedbenchError(f"{self._metadata.model} is not a network of medbench's making. Use predict.")
        with self._blamed():
            network = self._method.module(self._checkpoint, self._context())
            self._open_backend().predictor(network)  # which puts it in evaluation mode
        return network

    def inputs(self, cases: Any) -> np.ndarray:
        """Return some cases, given as to `predict`, as the float32 batch that `module` takes."""
        split, metadata = self._split(cases), self._metadata
        if metadata.vision:
            return np.asarray(metadata.vision.batch(split.images[:]))
        if metadata.encoding:
            return np.asarray(metadata.encoding.as_batch(split.images[:][:, : metadata.encoding.window]))
        return np.concatenate([metadata.preprocessing(block) for block in split.images.blocks()])

    def predict(self, cases: Any) -> Any:
        """Apply the model to new cases.

        Args:
            cases: A file or a list of files; a split, or its `images`; or arrays shaped (cases, *space, channels), from
                0 to 255 or from 0 to 1. One channel needs no axis. Give volumes as files, which hold their spacing.

        Returns:
            For classes, probabilities shaped (cases, classes). Otherwise a list with each case's mask, score map,
            objects or report.

        >>> load(run).predict(["new/1.png", "new/2.png"])
        """
        predicted, target = self.predictions(cases)[0].splits["test"], target_of(self.task)
        if predicted.found is not None:
            return [regions().copy() for regions in predicted.found]
        if target.ranked:
            return predicted.embeddings
        return predicted.scores if predicted.texts is None else predicted.texts[:, 0].tolist()

    def predictions(self, cases: Any) -> tuple[Predictions, Dataset]:
        """Return the predictions as a run stores them, and the cases as a dataset. Each has one split, test."""
        context = self._context(split := self._split(cases))
        with self._blamed(), within_memory(self._run.params.device):
            predicted: Predicted = self._method.predict(self._loaded, split, context)
        return Predictions(self.task, self.classes, {"test": predicted}), context.dataset

    def __repr__(self) -> str:
        metadata = self._metadata
        trained = f"trained on {metadata.trained_on}{' (SYNTHETIC)' if metadata.synthetic else ''}"
        return f"{metadata.model}{metadata.variant}, {trained}, on {self._run.params.backend}: {self.task}"

    @cached_property
    def _loaded(self) -> Checkpoint:
        return replace(self._checkpoint, model=self._method.load(self._checkpoint, self._context()))

    def _context(self, split: Split | None = None) -> Context:
        splits = {} if split is None else {"test": split}
        dataset = Dataset("the new cases", self.task, self.classes, splits, "", "user")
        return Context(self._run.params, dataset, Plan(), Path(), self._open_backend, "test")

    def _blamed(self) -> Any:
        return blamed_on(self._run.params.model if self._run.params.names_code else "")

    def _split(self, cases: Any) -> Split:
        paths = [cases] if isinstance(cases, str | os.PathLike) else cases
        if isinstance(paths, list | tuple) and paths and all(isinstance(each, str | os.PathLike) for each in paths):
            return self._of_files(paths)
        metadata = self._metadata
        return as_split(
            cases,
            self._shape,
            normalised=bool(metadata.encoding),
            converts=not (metadata.encoding or metadata.vision),
            own_sizes=isinstance(self._method, DensePrediction),
        )

    def _of_files(self, given: Sequence[Any]) -> Split:
        """Read the files as the benchmark reads a table of unlabelled cases."""
        paths = [Path(each).expanduser().resolve() for each in given]
        if absent := [path for path in paths if not path.exists()]:
            raise MedbenchError(f"{absent[0]} does not exist. Check the path.")
        # The patient column carries each file's place through the benchmark's sorting.
        owners = {path: f"file {at}" for at, path in enumerate(dict.fromkeys(paths))}
        with tempfile.TemporaryDirectory(prefix="medbench-") as folder:
            table = Path(folder, "cases.csv")
            pd.DataFrame({"path": list(owners), "patient": list(owners.values())}).to_csv(table, index=False)
            columns = {"dataset": str(table), "image_column": "path", "patient_column": "patient"}
            dataset = self._read(self._run.params.model_copy(update=columns))
        if lost := [fault.message for fault in dataset.faults if fault.lost == "case"]:
            raise MedbenchError(f"{lost[0]} Repair it, or leave it out.")
        [split] = [each for name, each in dataset.splits.items() if name in SPLITS]
        rows = pd.Series(np.arange(len(split))).groupby(split.owners).indices
        chosen = [rows[owners[path]] for path in paths]
        names = np.repeat([str(each) for each in given], list(map(len, chosen)))
        split = split.subset(np.concatenate(chosen))
        return replace(split, labels=None, patients=names, ids=names if len(split) == len(paths) else split.ids)


def load(run: Run | str | os.PathLike[str], **parameters: Any) -> Model:
    """Open a run's trained model.

    Args:
        run: A run, which is trained first if need be, or the folder of a stored one.
        **parameters: `backend`, `device` or `threads`, to use others. For the folder of a network of your own, `model`.

    Returns:
        A model with `predict(cases)`, the framework's own `module`, its `inputs(cases)` and its `classes`.

    >>> model = load(run)
    >>> model.predict(stages.data(run).splits["test"].images)
    """
    if isinstance(run, Run):
        stages.infer(run)
        run.check_objects()
        own = run.params.model_dump(
            include={"device", "threads", "precision", *(["model"] if run.params.names_code else [])}
        )
        folder, parameters = run.folder, own | parameters
        weights = Path(run.params.checkpoint or folder)
    else:
        weights = Path(run).expanduser()
        folder = weights.parent if weights.is_file() else weights
    if not (manifest := store.read_manifest(folder)):
        raise MedbenchError(f"{folder} is not a finished run. Give a run's folder; `medbench runs` lists them.")
    if weights == folder and FILE_NAME not in manifest["stages"]["inference"]["files"]:
        raise MedbenchError(f"{folder} holds predictions and no weights. Give the run that trained the model.")
    benchmark = run.benchmark if isinstance(run, Run) else installed_benchmark(manifest["benchmark"])
    stored = {name: value for name, value in manifest["params"].items() if name in _OF_USE}
    path = find_checkpoint(str(weights))
    return Model(path, Run(benchmark, **stored | parameters | {"checkpoint": str(path)}), manifest)
