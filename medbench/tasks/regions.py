"""Where something is in an image: as a mask, a score map, boxes or ellipses."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from medbench.core.problem import Options, Problem
from medbench.core.task import Files, Task
from medbench.data.cases import IGNORED, Dataset
from medbench.data.geometry import resize
from medbench.data.predictions import Predicted, Predictions
from medbench.errors import MedbenchError
from medbench.metrics import detection, ellipses, localization, segmentation
from medbench.metrics.classification import Classification
from medbench.metrics.scorer import Metric, Scorer
from medbench.targets import target_of
from medbench.tasks import baselines, export

_IN_MILLIMETRES = ("hd95", "surface_dice", ellipses.CIRCUMFERENCE)
_DEFAULTS = Options.parse({})


class RegionTask(Task):
    """Cases that have image labels and no regions are scored as a multi-label task."""

    usual: tuple[str, ...]
    plots = "medbench.tasks.plots.overlays"
    pooled_metrics = ("pooled_dice", "auc", "voc07_ap", "voc_ap")

    @abstractmethod
    def measure(self, cases: Predicted, classes: Sequence[str], metrics: Sequence[str], options: Options) -> Scorer:
        """Return the scorer of cases that have their true and their predicted regions."""

    def scorer(
        self, predictions: Predictions, split: str, metrics: Sequence[str], options: Options = _DEFAULTS
    ) -> Scorer:
        cases, classes = predictions.splits[split], predictions.classes_of(split)
        assert cases.labels is not None
        if cases.truth is None or cases.found is None or cases.spacing_mm is None:
            return Classification("multilabel", cases.labels, cases.scores, metrics, classes, options.threshold)
        return self.measure(cases, classes, metrics, options)

    def usual_metrics(self, cases: Predicted) -> tuple[str, ...]:
        return _allowed(self.usual, cases)

    def cases(self, predictions: Predictions, split: str) -> pd.DataFrame:
        """The truth and the prediction are the names of the classes that are present."""
        cases, classes = predictions.splits[split], np.array(predictions.classes_of(split))
        found = cases.scores > 0.5
        if cases.found is not None and target_of(self.name).regions == "mask" and not target_of(self.name).weak:
            found = np.array([np.isin(np.arange(len(classes)) + 1, mask()) for mask in cases.found])
        return super().cases(predictions, split).assign(prediction=["|".join(classes[row]) for row in found])

    def read_stored(self, predictions: Predictions, source: str, options: Options) -> Problem:
        cases, table = options.cases_in(predictions, source)
        if fixed := [name for name in ("classes", "ignore", "spacing") if getattr(options, name) is not None]:
            raise MedbenchError(f"{source} is a run, which has its own {fixed[0]}. Leave that option out.")
        metrics = options.choose(_allowed([metric.name for metric in self.metrics], cases), self.usual_metrics(cases))
        scorer = self.scorer(predictions, options.split, metrics, options)
        return Problem(scorer, table.texts("id"), [table], self.truth_digest(cases, metrics), options.split)


def _allowed(metrics: Sequence[str], cases: Predicted) -> tuple[str, ...]:
    """Distances need a spacing, and image labels give only an AUC."""
    if cases.truth is None:
        return ("auc",)
    measured = cases.spacing_mm is not None and np.isfinite(cases.spacing_mm).all()
    return tuple(metric for metric in metrics if measured or metric not in _IN_MILLIMETRES)


def _pairs(cases: Predicted) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each case's truth, its prediction, and where it is scored."""
    assert cases.truth is not None and cases.found is not None
    for load_truth, load_pred in zip(cases.truth, cases.found, strict=True):
        yield (truth := load_truth()), load_pred(), truth != IGNORED


class Segmentation(RegionTask):
    metrics = tuple(segmentation.METRICS.values())
    usual = ("dice", "pooled_dice", "iou", "hd95")
    baseline = staticmethod(baselines.average_mask)
    reader = "medbench.tasks.readers.masks:segmentation_problem"

    def __init__(self, dimensions: int) -> None:
        self.name, self.dimensions = f"segmentation{dimensions}d", dimensions

    def measure(self, cases: Predicted, classes: Sequence[str], metrics: Sequence[str], options: Options) -> Scorer:
        assert cases.spacing_mm is not None
        spacings = np.nan_to_num(cases.spacing_mm, nan=1.0)

        def masks() -> Iterator[segmentation.MaskPair]:
            for (truth, pred, scored), spacing in zip(_pairs(cases), spacings, strict=True):
                yield segmentation.MaskPair(truth * scored, pred, tuple(spacing), None if scored.all() else scored)

        return segmentation.Segmentation(masks, metrics, dict(enumerate(classes, start=1)), options.tolerance_mm)

    def export(self, predictions: Predictions, dataset: Dataset) -> Files:
        return export.masks(predictions, dataset, "masks", lambda mask, space: mask)


class Localization(RegionTask):
    name, usual = "localization", localization.METRICS
    metrics = tuple(map(Metric, usual))
    baseline = staticmethod(baselines.colour_map)
    reader = "medbench.tasks.readers.masks:localization_problem"

    def measure(self, cases: Predicted, classes: Sequence[str], metrics: Sequence[str], options: Options) -> Scorer:
        def maps() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for truth, scores, scored in _pairs(cases):
                yield truth[scored] > 0, resize(scores, truth.shape)[scored]

        return localization.Localization(maps, metrics, options.threshold)

    def export(self, predictions: Predictions, dataset: Dataset) -> Files:
        return export.masks(
            predictions, dataset, "maps", lambda scores, space: np.rint(255 * resize(scores, space)).astype(np.uint8)
        )


class ObjectTask(RegionTask):
    geometry: list[str]  # the columns that follow OBJECT

    def tables(self, cases: Predicted) -> list[pd.DataFrame]:
        return [export.object_table(objects, self.geometry) for objects in (cases.truth, cases.found)]

    def export(self, predictions: Predictions, dataset: Dataset) -> Files:
        return export.objects(predictions, self.geometry)


class Detection(ObjectTask):
    name, geometry = "detection", detection.BOX
    metrics = tuple(map(Metric, detection.METRICS))
    usual = ("ap50", "ap", "voc07_ap", "voc_ap")
    baseline = staticmethod(baselines.colour_rule)
    reader = "medbench.tasks.readers.objects:detection_problem"

    def measure(self, cases: Predicted, classes: Sequence[str], metrics: Sequence[str], options: Options) -> Scorer:
        truth, pred = self.tables(cases)
        return detection.Detection(truth, pred, len(cases.ids), classes, metrics)


class Ellipse(ObjectTask):
    name, geometry = "ellipse", ellipses.ELLIPSE
    metrics = ellipses.DECLARED
    usual = ("dice", "iou", ellipses.CIRCUMFERENCE, "angle_error", "ap50")
    baseline = staticmethod(baselines.average_ellipse)
    reader = "medbench.tasks.readers.objects:ellipse_problem"

    def measure(self, cases: Predicted, classes: Sequence[str], metrics: Sequence[str], options: Options) -> Scorer:
        truth, pred = self.tables(cases)
        return ellipses.Ellipses(truth, pred, len(cases.ids), classes, metrics, cases.spacing_mm)
