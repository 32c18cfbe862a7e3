"""A night of sleep: an EDF file and its hypnogram, cut into scored epochs of C3 and C4."""

import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medbench.benchmarks.benchmd.datasets.modalities import MODALITIES
from medbench.benchmarks.benchmd.datasets.signals import MICROVOLTS, resampled
from medbench.data.classes import canonical
from medbench.data.examples import Examples, Form
from medbench.data.faults import Unusable, lost
from medbench.data.unpacked import read_xml
from medbench.errors import first_line, listing, missing_package
from medbench.io.table import plain
from medbench.io.text import read_text, tidy

EPOCH_S = 30
_CHANNELS = ("C3", "C4")
_HEADERS = ("stage", "stages", "sleepstage", "label", "hypnogram")


class Convention(NamedTuple):
    """`stages` gives each code's class, in lower case. ±`range_uv` becomes 0 to 1.

    `other_labels` are plain labels that stand for C3 and for C4, in a file that does not name those.
    """

    stages: Mapping[str, int]
    range_uv: float
    other_labels: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())


def read_night(edf: Path, hypnogram: Path, convention: Convention, form: Form) -> Examples:
    codes = _profusion_codes(hypnogram) if hypnogram.suffix.lower() == ".xml" else _text_codes(hypnogram)
    channels = _with_channels(edf, convention, lambda signal: _microvolts(edf, signal, form))
    length, faults = form.space[0], []
    recorded = min(map(len, channels)) // length
    count = min(recorded, len(codes))
    if recorded != len(codes):
        message = f"{hypnogram} has {len(codes)} epochs, and {edf} has {recorded}. The first {count} were kept."
        faults.append(lost("unequal lengths", message))
    stages = np.array([convention.stages.get(canonical(code), -1) for code in codes[:count]], int)
    scored = stages >= 0
    unknown = listing(sorted({repr(codes[at]) for at in np.flatnonzero(~scored)}))
    if not scored.any():
        cause = f"its stages are {unknown}, and not {', '.join(convention.stages).upper()}" if count else "one is empty"
        raise Unusable("no label", f"{hypnogram} scores no epoch of {edf}: {cause}.")
    if not scored.all():
        message = f"{hypnogram}: {(~scored).sum()} of {count} epochs were left out, as their stage is {unknown}."
        faults.append(lost("unscored epoch", message))
    epochs = np.stack([channel[: count * length].reshape(count, length)[scored] for channel in channels], axis=-1)
    flags = np.eye(len(MODALITIES["eeg"].classes), dtype=bool)[stages[scored]]
    return Examples(epochs / np.float32(2 * convention.range_uv) + np.float32(0.5), flags, tuple(faults))


def rate_of_night(edf: Path, convention: Convention) -> int:
    return round(min(_with_channels(edf, convention, lambda signal: signal.sampling_frequency)))


def _with_channels(path: Path, convention: Convention, take: Callable[[Any], Any]) -> list[Any]:
    """What `take` gives for C3 and for C4. Samples are read only if it asks for them."""
    try:
        import edfio
    except ImportError as error:
        raise missing_package("edfio", "benchmd") from error
    try:
        # A file cut short gives a warning, and is reported by its length instead.
        with warnings.catch_warnings(action="ignore"):
            edf = edfio.read_edf(path, header_encoding="latin-1")
            if edf.reserved.startswith("EDF+D") and not edf.is_continuous:
                raise Unusable("interrupted recording", f"{path} has gaps, so its epochs cannot be matched to stages.")
            pairs = zip(_CHANNELS, convention.other_labels, strict=True)
            return [take(_channel(path, edf.signals, name, others)) for name, others in pairs]
    except (OSError, ValueError, ArithmeticError, LookupError, UnboundLocalError) as error:
        raise Unusable("unreadable file", f"{path} is not a readable EDF file ({first_line(error)}).") from error


def _channel(path: Path, signals: tuple[Any, ...], name: str, other_labels: tuple[str, ...]) -> Any:
    for pattern in (f"(eeg)?{name.lower()}([am][12]|ref)?", *other_labels):
        for signal in signals:
            if re.fullmatch(pattern, plain(signal.label)):
                return signal
    labels = listing((signal.label for signal in signals), 20)
    raise Unusable("missing channel", f"{path} has no {name} channel, only: {labels}.")


def _microvolts(path: Path, signal: Any, form: Form) -> np.ndarray:
    unit = signal.physical_dimension.strip()
    if unit.lower() not in MICROVOLTS:
        raise Unusable("unknown unit", f"{path}: the unit of {signal.label} is {unit!r}, and not uV, mV or V.")
    if signal.digital_min == signal.digital_max or signal.physical_min == signal.physical_max:
        raise Unusable("unknown unit", f"{path}: {signal.label} has no calibration, as its range is empty.")
    samples = signal.data[:, None] * MICROVOLTS[unit.lower()]
    return resampled(samples, signal.sampling_frequency, form)[:, 0].astype(np.float32)


def _profusion_codes(path: Path) -> list[str]:
    root = read_xml(path)
    if canonical(seconds := root.findtext("EpochLength") or str(EPOCH_S)) != str(EPOCH_S):
        raise Unusable("no label", f"{path} scores epochs of {seconds} s, and not {EPOCH_S} s.")
    return [stage.text or "" for stage in root.iterfind(".//SleepStages/SleepStage")]


def _text_codes(path: Path) -> list[str]:
    codes = [tidy(line).strip('"') for line in read_text(path).rstrip().splitlines()]
    if "" in codes:
        # It may or may not stand for an epoch, and a wrong guess would shift every later stage.
        raise Unusable("no label", f"{path}, line {codes.index('') + 1} is blank. Remove it, or write ? if unscored.")
    return codes[1:] if codes and plain(codes[0]) in _HEADERS else codes
