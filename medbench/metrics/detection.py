"""Average precision of boxes, by the COCO and VOC rules. pycocotools does COCO's matching."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
import pandas as pd

from medbench.metrics.precision import COCO_RECALLS, VOC_2007_RECALLS, Matches, match_greedily, object_cases
from medbench.metrics.scorer import ALL, Basis, Key, Scorer, Values, by_class, class_basis, group_names, left_out

METRICS = ("ap", "ap50", "ap75", "voc07_ap", "voc_ap")
BOX = ["x", "y", "width", "height"]
MOST_PER_IMAGE = 100
_COCO_THRESHOLDS = {"ap": range(10), "ap50": [0], "ap75": [5]}  # indices into 0.50, 0.55, ..., 0.95
_VOC_RECALLS = {"voc07_ap": VOC_2007_RECALLS, "voc_ap": None}


class Detection(Scorer):
    """Both tables have `image` and `label` indices and BOX; `truth` has `crowd` and `difficult`, and `pred` `score`."""

    by_case = ("present", "coco", "voc")

    def __init__(
        self, truth: pd.DataFrame, pred: pd.DataFrame, images: int, classes: Sequence[str], metrics: Sequence[str]
    ) -> None:
        super().__init__(images, metrics)
        self.names, self.inputs = group_names(classes), lambda: object_cases(truth, pred, images, classes)
        self.width = max(images, 4 * int(np.bincount(truth["label"], minlength=1).max()))
        self.present = np.zeros((images, len(classes)), bool)
        self.present[truth["image"], truth["label"]] = True
        self.notes += left_out(self.names, ~self.present.any(axis=0), "for having no true box")
        self.coco: dict[int, list[Matches]] = {}
        if thresholds := sorted({at for metric in metrics for at in _COCO_THRESHOLDS.get(metric, ())}):
            self.coco = _coco_matches(truth, pred, images, len(classes), thresholds)
            if surplus := (pred.groupby(["image", "label"]).size() - MOST_PER_IMAGE).clip(lower=0).sum():
                self.notes.append(
                    f"COCO's limit of {MOST_PER_IMAGE} per image and class leaves out {surplus} detections."
                )
        if set(metrics) & set(_VOC_RECALLS):
            self.voc = [
                _voc_matches(truth[truth["label"] == label], pred[pred["label"] == label], images)
                for label in range(len(classes))
            ]
        for flag, rules in (("crowd", "every rule"), ("difficult", "the VOC rules")):
            if marked := truth[flag].sum():
                self.notes.append(f"Boxes marked {flag} are ignored by {rules}: {marked}.")

    def evaluate(self, weights: np.ndarray) -> Values:
        def per_class(matches: list[Matches], recalls: np.ndarray | None) -> np.ndarray:
            return np.stack([each.average_precision(weights, recalls) for each in matches], axis=1)

        coco = {threshold: per_class(matches, COCO_RECALLS) for threshold, matches in self.coco.items()}
        values: Values = {}
        for metric in self.metrics:
            if metric in _VOC_RECALLS:
                values |= by_class(metric, per_class(self.voc, _VOC_RECALLS[metric]), self.names)
            else:
                values |= by_class(metric, np.mean([coco[at] for at in _COCO_THRESHOLDS[metric]], axis=0), self.names)
        return values

    def basis(self, key: Key) -> Basis:
        return Basis(self.everyone, self.present) if key[1] == ALL else class_basis(self.present, key[1], self.names)


def _coco_matches(
    truth: pd.DataFrame, pred: pd.DataFrame, images: int, classes: int, thresholds: list[int]
) -> dict[int, list[Matches]]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def as_coco(table: pd.DataFrame, name: str, values: pd.Series) -> COCO:
        rows = zip(
            *(column.tolist() for column in (table["image"], table["label"], table[BOX].to_numpy(), values)),
            strict=True,
        )
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(images)],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": [
                {
                    "id": number,
                    "image_id": image,
                    "category_id": label,
                    "bbox": box,
                    "area": 1,
                    "iscrowd": 0,
                    name: value,
                }
                for number, (image, label, box, value) in enumerate(rows, start=1)
            ],
        }
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(
            as_coco(truth, "iscrowd", truth["crowd"].astype(int)), as_coco(pred, "score", pred["score"]), "bbox"
        )
        scorer.params.iouThrs = scorer.params.iouThrs[thresholds]
        scorer.params.areaRng, scorer.params.maxDets = scorer.params.areaRng[:1], [MOST_PER_IMAGE]
        scorer.evaluate()
    matches: dict[int, list[Matches]] = {threshold: [] for threshold in thresholds}
    for label in range(classes):
        results = [result for result in scorer.evalImgs[label * images : (label + 1) * images] if result]
        objects = np.bincount(truth["image"][(truth["label"] == label) & ~truth["crowd"]], minlength=images)
        owners = np.array([result["image_id"] for result in results for _ in result["dtIds"]], int)
        scores = np.array([score for result in results for score in result["dtScores"]], float)
        hit, ignored = (
            np.hstack([np.zeros((len(thresholds), 0)), *(result[name] for result in results)]) > 0
            for name in ("dtMatches", "dtIgnore")
        )
        for threshold, hits, kept in zip(thresholds, hit, ~ignored, strict=True):
            matches[threshold].append(Matches(owners[kept], scores[kept], hits[kept], objects))
    return matches


def _voc_matches(truth: pd.DataFrame, pred: pd.DataFrame, images: int) -> Matches:
    from pycocotools.mask import iou

    pred = pred.sort_values(["image", "score"], ascending=[True, False], kind="stable")
    ignored = (truth["crowd"] | truth["difficult"]).to_numpy()
    # VOC counts both end pixels.
    true_boxes, boxes = (table[BOX].to_numpy(float) + np.array([0, 0, 1, 1]) for table in (truth, pred))
    outcomes, objects_in = np.zeros(len(pred), int), truth.groupby("image").indices
    for image, rows in pred.groupby("image").indices.items():
        if (objects := objects_in.get(image)) is not None:
            overlaps = iou(boxes[rows], true_boxes[objects], [0] * len(objects))
            outcomes[rows] = match_greedily(overlaps, 0.5, ignored[objects], second_choice=False)
    kept = pred[outcomes >= 0]
    counts = np.bincount(truth["image"][~ignored], minlength=images)
    return Matches(kept["image"].to_numpy(), kept["score"].to_numpy(), outcomes[outcomes >= 0] == 1, counts)
