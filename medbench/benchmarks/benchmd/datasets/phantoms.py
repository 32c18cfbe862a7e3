"""A synthetic source for each modality, and a second site whose equipment differs. No model can be perfect on them."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from medbench.benchmarks.benchmd.datasets.modalities import Modality
from medbench.data import phantom
from medbench.data.examples import Examples, Form
from medbench.data.listing import Case, Listing

SITES = ("source", "shifted")
CLASSES = {
    "ecg": ("normal", "wide complex", "deep Q wave", "flat T wave", "irregular", "tall complex"),
    "eeg": ("W", "N1", "N2", "N3", "REM"),
    "cxr": ("elongated", "calcified", "ringed", "large"),
    "mammography": ("round", "elongated", "calcified", "ringed", "large"),
    "dermatology": ("round", "elongated", "calcified", "ringed", "large"),
    "fundus": tuple(f"size {grade}" for grade in range(5)),
    "ct": ("small nodule", "large nodule"),
}
_ITEMS = {"eeg": (30, 12), "ct": (120, 60)}  # at each site; other modalities have 300 and 150
_EPOCHS_PER_NIGHT, _WINDOWS_PER_SCAN = 10, 2
# The power of each stage at about 1.5, 6, 10, 13 and 22 Hz.
_BANDS_HZ = np.array([1.5, 6, 10, 13, 22])
_STAGES = np.array(
    [[1, 1, 3, 1, 2], [1.2, 2, 1.5, 1, 1], [2, 1.5, 1, 2.2, 0.7], [5, 1.5, 0.7, 1, 0.5], [1.2, 2.2, 1, 0.7, 1.5]]
)
_SEED = 20_233


def phantom_listing(modality: Modality, site: str) -> Listing:
    """The same cases on every call, whatever the run's seed."""
    count, make = _ITEMS.get(modality.name, (300, 150))[SITES.index(site)], _MAKERS.get(modality.name, _picture)

    def read(number: int, form: Form) -> Examples:
        rng = np.random.default_rng([_SEED, list(CLASSES).index(modality.name), SITES.index(site), number])
        return make(modality, form, site != SITES[0], rng)

    names = [f"{site}-{number:03}" for number in range(count)]
    cases = [
        Case.of(name, (), read=partial(read, number), detail=modality.name, patient=name)
        for number, name in enumerate(names)
    ]
    name = f"phantom-{modality.name}" if site == SITES[0] else site
    return Listing(name, cases=cases, label_names=CLASSES[modality.name], multilabel=modality.multilabel)


def _ecg(modality: Modality, form: Form, shifted: bool, rng: np.random.Generator) -> Examples:
    abnormal = rng.random(5) < 0.22
    wide, deep, flat, irregular, tall = np.maximum(0, abnormal + rng.normal(0, 0.3, 5))
    time = np.arange(form.space[0]) / form.rate_hz
    gaps = rng.uniform(0.7, 1.1) * np.exp(rng.normal(0, 0.02 + 0.2 * irregular, 40))
    beats = np.cumsum(gaps) - rng.uniform(1, 2)
    since = time[:, None] - beats[beats < time[-1] + 1]
    # The P, Q, R, S and T wave: when each comes, how long it lasts and how high it is.
    delays = np.array([-0.18, -0.03, 0, 0.035, 0.28])
    widths = np.array([0.03, 0.012, 0.014, 0.014, 0.06]) * (1 + wide * np.array([0, 1, 1, 1, 0]))
    heights = [0.15 * max(0, 1 - irregular), -0.1 - 0.4 * deep, 1 + 0.8 * tall, -0.25, 0.35 * (1 - flat)]
    waves = np.exp(-0.5 * ((since[..., None] - delays) / widths) ** 2).sum(axis=1) * heights
    leads = np.cos(np.arange(form.channels) * 0.55 + rng.normal(0.5 * shifted, 0.3) + np.arange(5)[:, None] * 0.2)
    wander = (0.1 + 0.3 * shifted) * np.sin(time[:, None] * rng.uniform(0.5, 2) + rng.uniform(0, 7, form.channels))
    samples = waves @ leads + wander + rng.normal(0, 0.03 + 0.04 * shifted, form.shape)
    return Examples((samples / np.ptp(samples))[None], np.array([[not abnormal.any(), *abnormal]]))


def _eeg(modality: Modality, form: Form, shifted: bool, rng: np.random.Generator) -> Examples:
    stages, hertz = rng.integers(5, size=_EPOCHS_PER_NIGHT), np.fft.rfftfreq(form.space[0], 1 / form.rate_hz)
    powers = _STAGES[stages] * np.exp(rng.normal(0, 0.2, 5) + rng.normal(0, 0.25, (len(stages), 5)))
    spectra = (
        powers @ np.exp(-0.5 * ((hertz - _BANDS_HZ[:, None] * (1 - 0.1 * shifted)) / 1.2) ** 2) + 0.3 + 0.5 * shifted
    )
    noise = np.fft.rfft(rng.normal(size=(len(stages), *form.shape)), axis=1)
    return Examples(
        0.5 + 0.08 * np.fft.irfft(noise * spectra[..., None], form.space[0], axis=1), stages[:, None] == np.arange(5)
    )


def _picture(modality: Modality, form: Form, shifted: bool, rng: np.random.Generator) -> Examples:
    flags = rng.random(4) < 0.3 if modality.multilabel else np.arange(5) == rng.integers(5)
    elongated, calcified, ringed, large = flags[-4:].tolist()
    findings = phantom.Findings(elongated, calcified, ringed, 1 + 2 * large)
    if modality.name == "fundus":
        findings = phantom.Findings(False, False, False, int(flags.argmax()))
    image = phantom.render(phantom.draw_scene(findings, 2, rng), _grid(form.space), modality.channels, rng)
    return Examples(np.broadcast_to(4 * _imaged(image, shifted, rng) - 2, (1, *form.shape)), flags[None])


def _ct(modality: Modality, form: Form, shifted: bool, rng: np.random.Generator) -> Examples:
    flags, windows = rng.random((_WINDOWS_PER_SCAN, 2)) < 0.3, []
    # Thick slices, so that a nodule lies in several.
    grid = (_grid((*form.space[:2], 4)) * [1, 1, 0.3]).astype(np.float32)
    for small, large in flags:
        scene = phantom.draw_scene(phantom.Findings(False, bool(small), False, 1), 3, rng)
        specks = tuple(
            replace(each, centre=each.centre * [1, 1, 0.3], radii=each.radii * 1.5) for each in scene.calcifications
        )
        scene = replace(scene, calcifications=specks, lesion_contrast=-abs(rng.normal(0.15 * large, 0.05)))
        slices = np.arange(form.space[2]) * grid.shape[2] // form.space[2]
        windows.append(_imaged(phantom.render(scene, grid, 1, rng), shifted, rng)[:, :, slices])
    return Examples(np.array(windows), flags)


def _grid(space: tuple[int, ...]) -> np.ndarray:
    return np.stack(np.meshgrid(*[(np.arange(side) + 0.5) * 2 / side - 1 for side in space], indexing="ij"), axis=-1)


def _imaged(pixels: np.ndarray, shifted: bool, rng: np.random.Generator) -> np.ndarray:
    """From 0 to 1. The second site's images are paler, softer and noisier."""
    image = pixels.astype(np.float32) / 255
    if not shifted:
        return image
    blurred = ndimage.gaussian_filter(image, len(image) / 80, axes=(0, 1))
    return blurred**0.7 + rng.normal(0, 0.08, image.shape).astype(np.float32)


_MAKERS = {"ecg": _ecg, "eeg": _eeg, "ct": _ct}
