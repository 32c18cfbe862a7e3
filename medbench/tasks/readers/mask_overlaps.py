"""Telling two sides that code their classes differently from a model that is merely poor."""

from collections import Counter

import numpy as np

from medbench.arrays import bounding_box, contiguous
from medbench.core.problem import Options
from medbench.errors import MedbenchError, ask, option
from medbench.io.mask_values import SMALL_INDEX, WHITES, counted, spelt
from medbench.tasks.readers.mask_classes import Reading, thresholds_for

_SOME_DICE, _GOOD_DICE = 0.2, 0.5
_MOST_VALUES = 2000


class Overlaps:
    """The count of pixels for each pair of a true and a predicted value, over all cases."""

    def __init__(self, truth: Reading, pred: Reading) -> None:
        self.truth, self.pred = truth, pred
        self.counts: Counter[tuple[int, int]] = Counter()

    def add(self, true: np.ndarray, predicted: np.ndarray, scored: np.ndarray | None) -> None:
        total, box = true.size if scored is None else scored.sum(), bounding_box(true, predicted)
        true, predicted = contiguous(true[box]), contiguous(predicted[box])
        marked, width = (true != 0) | (predicted != 0), int(predicted.max(initial=0)) + 1
        codes, counts = counted(true[marked].astype(np.int64) * width + predicted[marked])
        self.counts.update({divmod(code, width): count for code, count in zip(codes.tolist(), counts, strict=True)})
        self.counts[0, 0] += total - counts.sum()

    def check(self, options: Options, *, closed: bool) -> None:
        """Refuse sides that are coded differently. With `closed`, there are no classes but those in the options."""
        if not +self.counts:
            return
        table = _Table(self.truth, self.pred, +self.counts, options.classes or ())
        if closed and table.unknown:
            raise table.question(may_stand=False)
        if options.recode and table.spoilt():
            raise MedbenchError(
                f"{self.pred.source} agrees with the truth as it is, and not once it is recoded. --recode applies to "
                "every model, so leave it out, and save the other predictions with the truth's values."
            )
        # A pair such as 255=255 settles only the truth's coding, if the predictions have no such value.
        settled = options.recode and set(self.pred.classes) & set(table.predicted.tolist())
        if not settled and (table.other_values() or table.permuted()):
            raise table.question(may_stand=True)
        self.truth.check_background(options)


class _Table:
    """Rows are the true values and columns the predicted ones. `ours` and `theirs` are the classes that they give."""

    def __init__(self, truth: Reading, pred: Reading, counts: Counter[tuple[int, int]], names: tuple[str, ...]) -> None:
        from scipy.optimize import linear_sum_assignment

        self.truth, self.pred, self.names = truth, pred, names
        pairs = np.array(list(counts))
        (self.true, rows), (self.predicted, columns) = (np.unique(side, return_inverse=True) for side in pairs.T)
        if min(len(self.true), len(self.predicted)) > _MOST_VALUES:
            raise MedbenchError(f"{truth.source} has {len(self.true):,} classes; the limit is {_MOST_VALUES:,}.")
        pixels = np.zeros((len(self.true), len(self.predicted)))
        pixels[rows, columns] = list(counts.values())
        self.dice = 2 * pixels / (pixels.sum(axis=1, keepdims=True) + pixels.sum(axis=0))
        self.ours = np.array([truth.class_of(value) for value in self.true.tolist()])
        self.theirs = np.array([pred.class_of(value) for value in self.predicted.tolist()])
        self.alike = self.ours[:, None] == self.theirs
        self.unknown = np.flatnonzero(~np.isin(self.theirs, [*self.ours, *range(len(names) + 1)])).tolist()
        # Each column's best row, one to one as far as there are rows. Ties go to equal ranks, then to equal classes.
        self.best = pixels.argmax(axis=0)
        fit = self.dice + 0.02 * np.eye(len(self.true), len(self.predicted)) + 0.01 * self.alike
        rows, columns = linear_sum_assignment(fit, maximize=True)
        self.best[columns] = rows
        self.moved = np.flatnonzero(self.ours[self.best] != self.theirs)

    def other_values(self) -> bool:
        """Tell whether the two sets of values differ by more than a class that is never, or wrongly, predicted."""
        classes, own = np.count_nonzero(np.unique(self.ours)), self.unknown
        if (self.pred.white and classes > 1) or (own and self.truth.white):
            return True
        if (own or (0 in self.theirs and 0 not in self.ours)) and not np.isin(self.ours, self.theirs).all():
            return True
        # A value of the predictions' own that covers much of a true class is that class under another name.
        renamed = (self.dice[self.ours > 0][:, own] > _SOME_DICE).any()
        return bool(renamed or len(own) > max(classes, 1) or WHITES & set(self.theirs[own].tolist()))

    def permuted(self) -> bool:
        """Tell whether values fit other classes well, and their own hardly at all, as in an inverted mask."""
        rows, columns = self.best[self.moved], self.moved
        if not self.ours[rows].any():
            return False
        after, before = self.dice[rows, columns], (self.dice * self.alike).sum(axis=0)[columns]
        return bool(after.min() > _SOME_DICE and after.mean() > _GOOD_DICE and before.mean() < _SOME_DICE)

    def spoilt(self) -> bool:
        """Tell whether the predictions fit far better without their recoding."""
        plain = self.ours[:, None] == (self.predicted > 0 if self.pred.white else self.predicted)
        before, after = ((self.dice * alike)[self.ours > 0].sum() for alike in (plain, self.alike))
        return bool(before > _GOOD_DICE * np.count_nonzero(self.ours) and after < before / 4)

    def question(self, *, may_stand: bool) -> MedbenchError:
        truth, pred, binary = self.truth, self.pred, len(self.true) <= 2
        cause = f"{pred.source} holds {spelt({*self.predicted})}, and {truth.source} {spelt({*self.true})}"
        if len(self.unknown) > 3 and self.predicted[-1] >= SMALL_INDEX:
            cause += ", so the predictions are neither 0/255 nor class indices, and may be shades of grey."
            if binary:
                return ask(cause, option, "threshold", thresholds_for(pred.coding))
            if len(self.unknown) > len(self.true):
                return MedbenchError(f"{cause} Save class indices, and resize them only by their nearest neighbour.")
        columns = self.moved if len(self.moved) else np.array([len(self.predicted) - 1])
        flags = {self._recoding(columns, self.true[self.best[columns]]): "as their overlap suggests"}
        if may_stand:
            flags.setdefault(self._recoding(columns[-1:], self.theirs[columns[-1:]]), "to score them as they stand")
        if binary and not pred.white and self.predicted[-1] > 127:
            flags[option("threshold", 0.5)] = "if they are probabilities"
        if pred.white and not binary:
            flags[option("task", "localization")] = "to take all true classes as one"
        choices = ", or ".join(f"{flag} {why}" for flag, why in flags.items())
        return MedbenchError(f"{cause}, and they seem to code their classes differently. Choose with {choices}.")

    def _recoding(self, columns: np.ndarray, values: np.ndarray) -> str:
        numbered = {index: name for index, name in enumerate(self.names, start=1) if name.isdecimal()}
        pairs = zip(self.predicted[columns].tolist(), values.tolist(), strict=True)
        return option("recode", ",".join(f"{predicted}={numbered.get(true, true)}" for predicted, true in pairs))
