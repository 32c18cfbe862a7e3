"""From the values on each side of a segmentation to classes."""

from dataclasses import dataclass, field

import numpy as np

from medbench.core.problem import Options
from medbench.data.classes import canonical
from medbench.errors import MedbenchError, ask, listing, option
from medbench.io.mask_values import LARGEST_CLASS_INDEX, SMALL_INDEX, WHITES, Coding, perhaps_unscored, spelt
from medbench.io.masks import Mask

_OVERSHOOT = 0.25  # how far interpolation may carry probabilities beyond 0 and 1


@dataclass
class Reading:
    """How one side's masks become class indices: a threshold at `cut`, which leaves 0 and 255, and then `classes`."""

    source: str
    coding: Coding
    cut: float | None = None
    classes: dict[int, int] = field(default_factory=dict)

    @property
    def white(self) -> bool:
        return self.cut is not None or self.coding.white

    def values_in(self, mask: Mask, scored: np.ndarray | None) -> np.ndarray:
        shown = self.coding.shown(mask)
        values = shown if self.cut is None else (shown > self.cut) * np.uint8(255)
        values = values if scored is None else np.where(scored, values, 0)
        return values if values.dtype == np.uint8 else values.astype(np.uint16)

    def class_of(self, value: int) -> int:
        return self.classes.get(value, 1 if self.white and value else value)

    def indices(self, values: np.ndarray) -> np.ndarray:
        if not self.classes:
            return (values > 0).view(np.uint8) if self.white else values
        return np.array([self.class_of(value) for value in range(int(values.max()) + 1)], np.uint16)[values]

    def check_background(self, options: Options) -> None:
        """Refuse a truth whose background is not 0, unless the options name its classes."""
        background = self.coding.background()
        if background > (self.cut or 0) and not (options.recode or options.classes or options.ignore == 0):
            raise MedbenchError(
                f"The value {background} fills the borders of the masks in {self.source}, as a background does, "
                "and would be scored as a class. Save the background as 0, or give "
                f"{option('recode', f'{background}={background}')} if it is a class."
            )

    def described(self) -> str:
        how = "black and white" if self.white else spelt(self.coding.values or {0})
        how = how if self.cut is None else f"with the object above {self.cut:g}"
        moved = [f"{value} as {index}" for value, index in self.classes.items() if value != index and value < 65_535]
        how += f", reading {listing(moved)}" if moved else ""
        return f"{self.source}: {listing(self.coding.forms)}, {how}."


def truth_reading(source: str, coding: Coding, options: Options, *, soft_pred: bool) -> Reading:
    """Return how to read the truth. With `soft_pred`, a threshold may have been meant for the predictions alone."""
    reading, values = Reading(source, coding), coding.values
    if coding.object_ignored and not options.classes:
        raise MedbenchError(f"{source} marks nothing but the value {options.ignore}. Leave --ignore out.")
    between = values - {0, *WHITES}
    graded, mixed = coding.graded, bool(values & WHITES and between)
    soft = bool(graded or (mixed and max(between) >= SMALL_INDEX)) and (_are_probabilities(values) or max(values) > 127)
    if soft and "threshold" in options.model_fields_set and (graded or len(between) > 2 or not soft_pred):
        reading.cut = _scale(coding) / 2
        return reading
    _check_whole(coding, truth=True)
    named = {canonical(true) for true in options.recoding.values()}
    if mixed and not named & {"255", "65535"}:
        name, held = coding.holding(WHITES)
        if len(held - {0}) == 1 and (merged := options.recoding.get("255", "")).isdecimal():
            reading.classes = dict.fromkeys(WHITES, int(merged))
            return reading
        white = int(max(values))
        cause = f"{name} holds {spelt(held)}, so it is neither 0/{white} nor class indices."
        flags = [f"{option('ignore', value)} if that value marks unscored pixels" for value in perhaps_unscored(values)]
        if len(held - {0}) == 1:
            cause = coding.mixed_white() or cause
            flags.append(f"{option('recode', f'255={int(min(between))}')} if 255 is the object")
        if soft:
            flags.append(f"{option('threshold', 0.5)} for soft edges")
        flags.append(f"{option('recode', f'{white}={white}')} if each value is a class")
        if coding.background() == white:
            cause += f" {white} fills the borders: if it is the background, save the masks with 0 in its place."
        raise MedbenchError(f"{cause} Choose with {', or '.join(flags)}.")
    if graded and not (options.recode or options.classes):
        raise MedbenchError(
            f"{graded} holds {spelt(values)}, like shades of grey. Choose with {option('threshold', 0.5)} to cut them "
            f"at one half, or {option('recode', '0=0')} if each value is a class."
        )
    return reading


def pred_reading(source: str, coding: Coding, truth: Reading, options: Options) -> Reading:
    reading, values = Reading(source, coding), coding.values or {0}
    binary = truth.white or len(truth.coding.values - {0}) <= 1
    if "threshold" in options.model_fields_set and not coding.white and not values <= {0, 1}:
        cut = options.threshold * (_scale(coding) if options.threshold <= 1 else 1)
        if not coding.whole and options.threshold == 0.5 and not _are_probabilities(values):
            _check_whole(coding)
        if not coding.whole or coding.graded or (binary and max(values) > cut):
            reading.cut = cut
    if reading.cut is None:
        _check_whole(coding)
    # A prediction has no unscored pixels, so files of 0/1 and of 0/255 may be mixed.
    alone = all(len(held - {0}) <= 1 for _, held in coding.files)
    if binary and alone and values - WHITES - {0} == {1} and values & WHITES and options.ignore not in WHITES:
        reading.cut = 0.5
    return reading


def recode(truth: Reading, pred: Reading, options: Options) -> None:
    """Apply the option to the predictions. A value that it pairs with their 0 may be the truth's background."""
    names = {canonical(name): index for index, name in enumerate(options.classes or (), start=1)}
    pairs = {}
    for predicted, true in options.recoding.items():
        numbers = [predicted, str(names.get(canonical(true), canonical(true)))]
        if not all(number.isdecimal() and int(number) <= LARGEST_CLASS_INDEX for number in numbers):
            raise MedbenchError(f"recode has {predicted}={true}. For masks give two values, as in 2=1.")
        pairs[int(numbers[0])] = int(numbers[1])
    if pairs.get(0) and truth.cut is None:
        background = truth.coding.background(0.75 if 0 in truth.coding.values else 0)
        if background and truth.class_of(background) == truth.class_of(pairs[0]):
            truth.classes |= {background: 0, 0: truth.class_of(background)}
            pairs = {value: background if true == pairs[0] else true for value, true in pairs.items()}
    pred.classes |= {value: truth.class_of(true) for value, true in pairs.items()}
    if pred.white and (white := next((value for value in (255, 65_535, 1) if value in pairs), None)):
        pred.classes |= dict.fromkeys(WHITES, pred.classes[white])


def _are_probabilities(values: set[float]) -> bool:
    return min(values) >= -_OVERSHOOT and max(values) <= 1 + _OVERSHOOT


def _scale(coding: Coding) -> float:
    """Return the value that stands for a probability of 1."""
    if coding.full_scale > 1 or _are_probabilities(coding.values):
        return coding.full_scale
    high = max(coding.values)
    if not coding.whole and not 127 < high <= 255:
        return 1
    return 255 if high <= 255 else 65_535


def thresholds_for(coding: Coding) -> list[float]:
    low, high = min(coding.values), max(coding.values)
    if _are_probabilities(coding.values) or (coding.whole and high > _scale(coding) / 2):
        return [0.5]
    return [0] if low < 0 else [0.5, high / 2] if coding.whole else [round(high / 2, 1)]


def _check_whole(coding: Coding, *, truth: bool = False) -> None:
    """Refuse values that cannot be class indices."""
    if coding.lossy:
        raise MedbenchError(
            f"{coding.lossy} is a JPEG that is not plainly black and white, and JPEG alters class indices. Save the "
            f"masks as PNG, or give {option('threshold', 0.5)} if its shades are probabilities."
        )
    if coding.whole:
        return
    name, values = coding.holding({value for value in coding.values if value % 1 or not 0 <= value < 2**16})
    cause = f"{name} holds {spelt(values)}, which are not class indices."
    if truth and len(void := [value for value in coding.values if value < 0]) == 1 and not coding.graded:
        raise ask(cause, option, "ignore", [int(void[0])])
    if not _are_probabilities(coding.values) and (
        truth or (min(coding.values) >= 0 and max(coding.values) < SMALL_INDEX)
    ):
        raise MedbenchError(f"{cause} Resample class indices by their nearest neighbour, and save them again.")
    raise ask(cause, option, "threshold", thresholds_for(coding))
