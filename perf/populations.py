"""Synthetic populations of patients, for every headline metric and for the cases in which intervals tend to fail."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import special, stats

from medbench.metrics.classification import Classification
from medbench.metrics.detection import BOX, Detection
from medbench.metrics.localization import Localization
from medbench.metrics.reports import Reports
from medbench.metrics.scorer import ALL, CaseMeans, Metric, Scorer, error
from medbench.metrics.segmentation import MaskPair, Segmentation

Rng = np.random.Generator
Noise = Callable[..., np.ndarray]  # standard normal draws of a shape, part of which several models share
Maker = Callable[[Rng, Noise, int], Scorer]


@dataclass
class Population:
    """`make` draws the truth of some cases from its first argument, and a model's luck from its second."""

    metric: Metric
    make: Maker
    images: int = 1  # of each patient
    census: int = 400_000  # the number of patients whose score stands for the population's

    @cached_property
    def truth(self) -> float:
        return self.draw(np.random.default_rng(99), self.census)[0].overall()[self.metric.name]

    def draw(self, rng: Rng, patients: int) -> tuple[Scorer, np.ndarray]:
        [scorer], owners = self.draw_several(rng, patients, 1)
        return scorer, owners

    def draw_several(self, rng: Rng, patients: int, models: int) -> tuple[list[Scorer], np.ndarray]:
        cases, luck = rng.integers(2**32, size=2)

        def noise(shared: Rng, *shape: int) -> np.ndarray:
            return (shared.normal(size=shape) + rng.normal(size=shape)) / np.sqrt(2)

        scorers = [
            self.make(np.random.default_rng(cases), partial(noise, np.random.default_rng(luck)), patients)
            for _ in range(models)
        ]
        return [scorer.declaring([self.metric]) for scorer in scorers], np.arange(patients).repeat(self.images)


def classes(
    metric: str, shares: list[float], separation: float, images: int = 1, multilabel: bool = False
) -> Population:
    def make(rng: Rng, noise: Noise, patients: int) -> Scorer:
        count = len(shares)
        labels = rng.random((patients, count)) < shares if multilabel else rng.choice(count, patients, p=shares)
        luck = np.sqrt(0.7) * noise(patients, count).repeat(images, 0) + np.sqrt(0.3) * noise(patients * images, count)
        labels = labels.repeat(images, 0)
        if multilabel:
            return Classification("multilabel", labels, special.expit(luck + separation * (labels - 0.5)), [metric])
        scores = special.softmax(luck + separation * np.eye(count)[labels], axis=1)
        return Classification("binary" if count == 2 else "multiclass", labels, scores, [metric])

    return Population(Metric(metric), make, images)


def means(metric: Metric, quantile: Callable[[np.ndarray], np.ndarray], missed: float = 0.0) -> Population:
    """Return a metric that is a mean over cases, of which a share is missed entirely and scores 0."""

    def make(rng: Rng, noise: Noise, patients: int) -> Scorer:
        values = quantile(special.ndtr(noise(patients))) * (special.ndtr(noise(patients)) >= missed)
        return CaseMeans({(metric.name, ALL): values}, patients)

    return Population(metric, make)


def dice(mean: float, sd: float, missed: float = 0.0) -> Population:
    size = mean * (1 - mean) / sd**2 - 1
    return means(Metric("dice"), partial(special.betaincinv, mean * size, (1 - mean) * size), missed)


def relative_errors(sigma: float) -> Population:
    return means(error("mre"), stats.lognorm(sigma, scale=0.1).ppf)


def _masks(rng: Rng, noise: Noise, patients: int) -> Scorer:
    """Lesions of skewed sizes along a line of pixels, which are found with a shift."""
    sizes, line = np.clip(rng.lognormal(3, 0.6, patients), 3, 90), np.arange(200)
    starts = 50 + 5 * noise(patients)
    pairs = [
        MaskPair(
            ((line >= 50) & (line < 50 + size)).view(np.uint8), ((line >= at) & (line < at + size)).view(np.uint8), (1,)
        )
        for size, at in zip(sizes, starts, strict=True)
    ]
    return Segmentation(lambda: pairs, ["mdice"], {1: "lesion"}, 1.0)


def _maps(rng: Rng, noise: Noise, patients: int) -> Scorer:
    masks = np.arange(30) < rng.integers(1, 10, (patients, 1))
    scores = (noise(patients, 30) + masks * (1.8 + 0.7 * noise(patients, 1))).round(1)
    return Localization(lambda: zip(masks, scores, strict=True), ["pixel_auc"], 0.5)


def _boxes(rng: Rng, noise: Noise, patients: int) -> Scorer:
    """Two classes. Most objects are found, beside as many false alarms that score lower."""
    images = np.arange(patients).repeat(1 + rng.poisson(1.5, patients))
    places = pd.Series(images).groupby(images).cumcount() * 30.0
    boxes = pd.DataFrame(dict(zip(BOX, (places, 0.0, 20.0, 20.0), strict=True)))
    truth = boxes.assign(image=images, label=rng.integers(2, size=len(images)), crowd=False, difficult=False)
    hits = truth.assign(score=noise(len(truth)) + 2)[noise(len(truth)) > -1.2]
    return Detection(truth, pd.concat([hits, truth.assign(y=99.0, score=noise(len(truth)))]), patients, "ab", ["ap50"])


def _reports(rng: Rng, noise: Noise, patients: int) -> Scorer:
    words = rng.integers(500, size=(patients, 20))
    said = np.where(noise(patients, 20) + 0.6 * noise(patients, 1) > -0.3, words, -1)
    references, reports = ([" ".join(map(str, row)) for row in each.tolist()] for each in (words, said))
    return Reports([[text] for text in references], reports, ["bleu4"])


_EVEN, _FOUR = [0.5, 0.5], [0.25] * 4
EASY: dict[str, Callable[[], Population]] = {
    "auc": partial(classes, "auc", _EVEN, 1.0),
    "auc, 4 images each": partial(classes, "auc", _EVEN, 1.0, images=4),
    "auc, 4 classes": partial(classes, "auc", _FOUR, 1.5),
    "auc, 4 labels": partial(classes, "auc", [0.3] * 4, 1.2, multilabel=True),
    "acc": partial(classes, "acc", _EVEN, 1.2),
    "f1": partial(classes, "f1", _EVEN, 1.2),
    "macro_f1": partial(classes, "macro_f1", _FOUR, 1.5),
    "dice": partial(dice, 0.8, 0.1),
    "iou": partial(means, Metric("iou"), partial(special.betaincinv, 5, 2)),
    "mdice": partial(Population, Metric("mdice"), _masks, census=40_000),
    "pixel_auc": partial(Population, Metric("pixel_auc"), _maps, census=40_000),
    "ap50": partial(Population, Metric("ap50"), _boxes, census=10_000),
    "bleu4": partial(Population, Metric("bleu4"), _reports, census=40_000),
    "hit@1": partial(means, Metric("hit@1"), lambda level: (level < 0.3).astype(float)),
    "mre": partial(relative_errors, 0.5),
}
HARD: dict[str, Callable[[], Population]] = {
    "dice, 5% missed": partial(dice, 0.88, 0.05, 0.05),
    "dice, 2% missed": partial(dice, 0.88, 0.05, 0.02),
    "dice, 10% missed": partial(dice, 0.95, 0.02, 0.1),
    "dice, none missed and little spread": partial(dice, 0.9, 0.03),
    "auc near 0.99": partial(classes, "auc", _EVEN, 2.35),
    "auc near 0.99, 4 classes": partial(classes, "auc", _FOUR, 2.9),
    "auc, a class of 4%": partial(classes, "auc", [0.48, 0.48, 0.04], 1.5),
    "auc, 10% positive": partial(classes, "auc", [0.9, 0.1], 1.2),
    "macro_f1, a class of 4%": partial(classes, "macro_f1", [0.48, 0.48, 0.04], 2.0),
    "acc near 0.97": partial(classes, "acc", _EVEN, 2.65),
    "mre, skewed": partial(relative_errors, 1.0),
    "mre, very skewed": partial(relative_errors, 1.5),
}
