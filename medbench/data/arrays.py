"""Arrays that a user gives to a trained model, as a split."""

from typing import Any

import numpy as np

from medbench.data.cases import Images, Scans, Split
from medbench.errors import MedbenchError


def as_split(given: Any, shape: tuple[int, ...], *, normalised: bool, converts: bool, own_sizes: bool) -> Split:
    """`shape` is that of a training image, (*space, channels). Unless they are `normalised`, pixels become 0 to 255.

    `converts` says that the model turns grey into colour and back, and `own_sizes` that images may differ in size.
    """
    if isinstance(given, Split | Images):
        images = given.images if isinstance(given, Split) else given
        split = given if isinstance(given, Split) else Split(images, None, np.arange(len(images)))
    else:
        cases = [_channels_last(case, shape) for case in _cases(given, shape)]
        if not normalised:
            cases = _from_0_to_255(cases)
        if own_sizes:
            images = Scans.of_cases([case.view for case in cases], [case.shape for case in cases])
        elif len({case.shape for case in cases}) > 1:
            raise MedbenchError("The arrays differ in shape. Give them one at a time, or as files.")
        else:
            images = Images.of(np.array(cases))
        split = Split(images, None, np.arange(len(cases)))
    channels = {split.images.shape[-1], shape[-1]}
    if len(split.images.shape) != len(shape) or (normalised and split.images.shape != shape):
        raise MedbenchError(f"The model takes cases shaped {shape}, and these are {split.images.shape}.")
    if len(channels) > 1 and not (converts and channels == {1, 3}):
        raise MedbenchError(f"The model takes {shape[-1]} channels, and these cases have {split.images.shape[-1]}.")
    return split


def to_array(given: Any) -> np.ndarray:
    """Return the values as an array. They may be either framework's tensor."""
    if hasattr(given, "asnumpy"):
        return given.asnumpy()
    return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)


def _cases(given: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    if isinstance(given, list | tuple):
        cases = list(map(to_array, given))
    else:
        array = to_array(given)
        with_channels = array.ndim == len(shape) and (array.shape[-1] in (1, 3) or array.shape == shape)
        cases = [array] if array.ndim < len(shape) or with_channels else list(array)
    if not cases or any(case.dtype.kind not in "buif" or not np.isfinite(case).all() for case in cases):
        raise MedbenchError("Give at least one case, as files or as arrays of finite numbers.")
    return cases


def _channels_last(case: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if case.ndim == len(shape) - 1:
        return case[..., None]
    if case.ndim != len(shape):
        raise MedbenchError(f"The model takes cases shaped like {shape}, and one is {case.shape}.")
    counts = (1, 3, shape[-1])
    return np.moveaxis(case, 0, -1) if case.shape[0] in counts and case.shape[-1] not in counts else case


def _from_0_to_255(cases: list[np.ndarray]) -> list[np.ndarray]:
    if all(case.dtype == np.uint8 for case in cases):
        return cases
    low, high = min(case.min() for case in cases), max(case.max() for case in cases)
    # A little over 1 is neither scale: it is a fraction that overshoots, or a normalised input.
    if low < 0 or high > 255 or 1 < high < 8:
        raise MedbenchError(f"The pixels run from {low:g} to {high:g}. Give them from 0 to 255, or from 0 to 1.")
    return [case.astype(np.float32) * (255 if high <= 1 else 1) for case in cases]
