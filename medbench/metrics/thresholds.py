"""Decision thresholds that are fitted on validation cases, by a rule."""

import re

import numpy as np

from medbench.errors import MedbenchError

_AT_LEAST = re.compile(r"(sensitivity|specificity)>=(1(?:\.0*)?|0?\.\d*[1-9]\d*)")
RULES = 'a number from 0 to 1, "youden", "sensitivity>=0.9" or "specificity>=0.9"'


def is_rule(text: str) -> bool:
    return text == "youden" or bool(_AT_LEAST.fullmatch(text))


def fit_threshold(positive: np.ndarray, scores: np.ndarray, rule: str) -> float:
    """Return the lowest score that is called positive. Of equally good ones it is the highest.

    Youden's (1950) has the greatest sum of sensitivity and specificity.
    """
    order = np.argsort(-scores, kind="stable")
    last_of_tie = np.append(np.diff(scores[order]) != 0, True)
    levels, hits, alarms = (
        scores[order][last_of_tie],
        *(np.cumsum(side[order])[last_of_tie] for side in (positive, ~positive)),
    )
    if not (goal := _AT_LEAST.fullmatch(rule)):
        return float(levels[np.argmax(hits / hits[-1] - alarms / alarms[-1])])
    if goal[1] == "sensitivity":
        return float(levels[np.argmax(hits / hits[-1] >= float(goal[2]))])
    if not (allowed := (alarms[-1] - alarms) / alarms[-1] >= float(goal[2])).any():
        return float(np.nextafter(levels[0], np.inf))
    return float(levels[np.argmax(hits * allowed)])


def check_fittable(multi_hot: np.ndarray, classes: tuple[str, ...], rule: str) -> None:
    for name, column in zip(classes, multi_hot.T, strict=True):
        if column.all() or not column.any():
            raise MedbenchError(
                f'threshold="{rule}" is fitted on val, where {"every" if column.all() else "no"} case is {name!r}. '
                "Add cases, or give the threshold as a number."
            )
