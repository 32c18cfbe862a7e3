"""One split's submitted predictions, from any form that `score` reads, in the order of the split's cases."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from medbench.core.problem import Options, Problem
from medbench.core.registry import get_task
from medbench.data.arrays import to_array
from medbench.data.cases import IGNORED, OBJECT, Dataset, Split, lazy, objects, packed
from medbench.data.classes import comparable
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError, first_line
from medbench.io.grids import upright
from medbench.io.images import read_image
from medbench.io.table_files import read_npy
from medbench.metrics.scorer import Cases
from medbench.scoring.mask_runs import against_run
from medbench.tasks.export import object_table
from medbench.tasks.readers.joining import Ids, as_path, pair

BY_POSITION = "The {} predictions have no ids, so they were taken to be in the order of that split's cases."


@dataclass
class SplitReader:
    """Reads predictions for the split `name`, and keeps in `notes` how it read them."""

    dataset: Dataset
    name: str
    options: dict[str, Any]  # those of `score`
    by_id: bool
    fit_mask: Callable[[Any, Any], Any] | None
    notes: list[str]

    @property
    def split(self) -> Split:
        return self.dataset.splits[self.name]

    @property
    def ids(self) -> list[str]:
        return self.split.ids.astype(str).tolist()

    def read(self, given: Any) -> Predicted:
        target, path = self.dataset.target, as_path(given)
        if path and path.suffix.lower() == ".npy":
            given = read_npy(path)
        if isinstance(given, Mapping):
            return self._predicted(self._in_order(given))
        if not isinstance(given, str | os.PathLike | pd.DataFrame | pd.Series):
            self.notes.append(BY_POSITION.format(self.name))
            return self._predicted(given)
        if self.split.labels is None and self.split.texts is None:
            raise MedbenchError(f"The {self.name} cases have no truth, so there is nothing to score.")
        if target.ranked:
            raise MedbenchError("For retrieval, submit an array of embeddings shaped (cases, 2, width).")
        reader = self._boxes if target.shapes else self._masks if target.regions else self._table
        return self._predicted(reader(given))

    def _predicted(self, values: Any) -> Predicted:
        split, target, classes = self.split, self.dataset.target, len(self.dataset.classes)
        try:
            cases = [each if callable(each) or isinstance(each, str) else to_array(each) for each in values]
        except (TypeError, ValueError) as error:
            raise MedbenchError(
                f"The {self.name} predictions are not one for each case ({first_line(error)})."
            ) from None
        if len(cases) != len(split):
            raise MedbenchError(
                f"The submission has {len(cases):,} predictions for the {len(split):,} cases of {self.name}. Give one "
                "for each case, in the order of the split's ids."
            )
        blank = Predicted(split.ids, split.owners, np.zeros((len(split), 0)))
        if target.regions:
            peaks = np.array([_peaks(each() if callable(each) else each, self.dataset) for each in cases])
            return replace(
                blank, scores=peaks, found=lazy([each if callable(each) else packed(each) for each in cases])
            )
        if target.text and not target.ranked:
            return replace(blank, texts=np.array(cases, object))
        if len({np.shape(each) for each in cases}) > 1 or any(isinstance(each, str) for each in cases):
            raise MedbenchError(f"The {self.name} predictions must be numbers, of one shape for every case.")
        array = np.array(cases, float)
        if target.ranked:
            return replace(blank, embeddings=array)
        if classes == 2 and not target.multilabel and array.size == len(split):
            self.notes.append(f"Each {self.name} score is the probability of {self.dataset.classes[1]!r}.")
            array = np.column_stack([1 - array.ravel(), array.ravel()])
        return replace(blank, scores=array)

    def _in_order(self, given: Mapping[Any, Any]) -> list[Any]:
        rows, partners = pair(Ids(self.ids, f"The {self.name} split"), Ids(list(map(str, given)), "the submission"))
        partners, values = partners[np.argsort(rows)], list(given.values())
        self._check_order(partners, "The submission")
        return [values[at] for at in partners]

    def _check_order(self, places: np.ndarray, source: str) -> None:
        """Ids such as 0, 1, 2 may be the cases' own or only a shuffled table's row numbers, so the user must say."""
        if not self.by_id and len(wrong := np.flatnonzero(np.argsort(places) != np.arange(len(places)))):
            raise MedbenchError(
                f"{source} lists the {self.name} cases in another order than the split does, from "
                f"{self.ids[wrong[0]]!r} on. Put them in its order or, if the ids are right, join on them with "
                "by_id=True or --by-id."
            )

    def _problem(self, truth: pd.DataFrame, given: Any, **options: Any) -> tuple[Problem, Cases, np.ndarray]:
        """Return the problem, its cases, and the place among those of each of the split's."""
        settings = Options.parse({"resamples": 0, **options, **self.options})
        problem = get_task(self.dataset.task).read_predictions(truth, given, settings)
        assert problem.ids is not None and problem.scorer.inputs is not None
        rows, places = pair(Ids(self.ids, self.name), Ids(problem.ids.tolist(), "the submission"))
        self.notes += [f"{self.name}, {line}" for line in problem.read[1:]]
        return problem, problem.scorer.inputs(), places[np.argsort(rows)]

    def _table(self, given: Any) -> Any:
        dataset, split = self.dataset, self.split
        truth, classes = pd.DataFrame({"id": self.ids}), list(dataset.classes)
        if dataset.target.text:
            problem, cases, places = self._problem(truth.assign(reference=split.texts), given, metrics="bleu1")
        elif dataset.target.multilabel:
            truth = truth.join(pd.DataFrame(split.labels, columns=classes))
            problem, cases, places = self._problem(truth, given, task=dataset.task, metrics="acc")
        else:
            truth["label"] = np.array(classes)[split.labels]
            options = {"task": dataset.task, "classes": classes, "positive": dataset.positive, "metrics": "acc"}
            problem, cases, places = self._problem(truth, given, **options)
        self._check_order(problem.tables[1].lines[places], problem.tables[1].source)
        if dataset.target.text:
            return [cases.pred[at] for at in places]
        return cases.pred[places] if cases.pred.ndim == 1 else cases.pred[places][:, self._columns(cases)]

    def _columns(self, cases: Cases) -> list[int]:
        """Return the place of each of the dataset's classes among those that were read."""
        read, ours = ([comparable(name) for name in names] for names in (cases.classes, self.dataset.classes))
        if set(read) != set(ours):
            raise MedbenchError(f"The submission scores {list(cases.classes)}. Give {list(self.dataset.classes)}.")
        return [read.index(name) for name in ours]

    def _boxes(self, given: Any) -> list[np.ndarray]:
        geometry, classes = get_task(self.dataset.task).geometry, self.dataset.classes  # type: ignore[attr-defined]
        table = object_table(self.split.truth, geometry)
        table = table.assign(id=np.array(self.ids)[table["image"]], label=np.array(classes)[table["label"]])
        truth = pd.DataFrame({"id": self.ids}).merge(table[["id", "label", *geometry]], how="left")
        _, cases, places = self._problem(truth, given, classes=classes)
        ours = [comparable(name) for name in classes]
        numbers = np.array([ours.index(comparable(name)) for name in cases.classes])
        return [
            objects(numbers[each["label"]], each[geometry].to_numpy(float), each["score"].to_numpy())
            for each in (cases.pred[at] for at in places)
        ]

    def _masks(self, given: Any) -> list[Callable[[], np.ndarray]]:
        dataset, split = self.dataset, self.split
        assert split.truth is not None
        affines = None
        if dataset.target.dims == 3 and split.sources is not None:
            affines = [read_image(as_path(source)).affine for source in split.sources]  # type: ignore[arg-type]
        run = Predictions(dataset.task, dataset.classes, {self.name: Predicted.of(split, np.empty(0))})
        metric = "pixel_auc" if dataset.target.weak else "dice"
        options = Options.parse({"split": self.name, "metrics": metric, **self.options})
        problem = against_run(
            dataset.name, run, given, options, affines, self.fit_mask, maps=dataset.target.weak, exactly=True
        )
        assert problem.scorer.inputs is not None
        self.notes += [f"{self.name}, {line}" for line in problem.read[1:]]
        masks = []
        for row, (_, pred) in enumerate(problem.scorer.inputs()):
            if dataset.target.weak:  # only the scored pixels come back, in a row
                scored = split.truth[row]() != IGNORED
                (whole := np.zeros(scored.shape, np.float32))[scored] = pred
                pred = whole
            affine = affines[row] if affines else None
            masks.append(packed(pred if affine is None else upright(pred, affine)))
        return masks


def _peaks(regions: Any, dataset: Dataset) -> np.ndarray:
    """Return each class's highest score in one image. What is malformed is refused later, with its case's id."""
    classes, regions = np.arange(len(dataset.classes)), np.asarray(regions)
    if regions.dtype.kind not in "biuf" or not np.isfinite(regions).all():
        return np.zeros(len(classes))
    if dataset.target.weak:
        return np.full(len(classes), regions.max(initial=0), float)
    if not dataset.target.shapes:
        return np.isin(classes + 1, regions).astype(float)
    rows = regions if regions.ndim == 2 and regions.shape[1] > len(OBJECT) else np.zeros((0, 2))
    return np.array([rows[rows[:, 0] == label, 1].max(initial=0) for label in classes], float)
