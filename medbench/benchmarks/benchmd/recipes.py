"""The paper's settings and ours, for each modality. docs/benchmd.md says how ours were chosen."""

from dataclasses import replace
from typing import NamedTuple

from medbench.benchmarks.benchmd.datasets.modalities import MODALITIES
from medbench.benchmarks.benchmd.parameters import BenchMDParameters
from medbench.data.examples import Form
from medbench.training.recipe import Recipe

IMAGENET_WEIGHTS, IMAGENET_SIDE = "timm/vit_tiny_patch16_224.augreg_in21k", 224


class Geometry(NamedTuple):
    """`window` is how many of a signal's samples the network sees at once."""

    space: tuple[int, ...]
    patch: tuple[int, ...]
    batch_size: int
    rate_hz: int = 0
    window: int | None = None


_PICTURES = ("cxr", "mammography", "dermatology", "fundus")
GEOMETRY = {
    "paper": {
        "ecg": Geometry((5000,), (25,), 128, 500),
        "eeg": Geometry((3750,), (30,), 256, 125),
        **dict.fromkeys(_PICTURES, Geometry((224, 224), (16, 16), 64)),
        "ct": Geometry((256, 256, 24), (16, 16, 24), 32),
    },
    "fast": {
        "ecg": Geometry((1000,), (10,), 32, 100, window=250),
        "eeg": Geometry((3750,), (50,), 32, 125, window=1250),
        **dict.fromkeys(_PICTURES, Geometry((48, 48), (8, 8), 32)),
        "ct": Geometry((48, 48, 24), (8, 8, 24), 32),
    },
}
MODELS = {"paper": "transformer-12", "fast": "transformer"}
MOST_VALIDATION_EXAMPLES = {"paper": None, "fast": 2000}  # for selecting an epoch; all of them are scored afterwards
_PAPER = Recipe(epochs=100, lr=1e-4, batch_size=64, schedule="constant", weight_decay=1e-4, keep_partial_batch=False)
_FAST = Recipe(epochs=1, lr=1e-3, batch_size=32, schedule="cosine", weight_decay=0.05, keep_partial_batch=False)
_PRETRAINING_STEPS = {"paper": 100_000, "fast": 600}
_FINETUNING_STEPS, _PROBING_STEPS, _MOST_EPOCHS = 500, 500, 100
_IMAGENET_STEPS, _IMAGENET_LR, _IMAGENET_BATCH = 100, 1e-4, 16


def form_for(modality: str, params: BenchMDParameters) -> Form:
    geometry, channels = GEOMETRY[params.recipe][modality], MODALITIES[modality].channels
    side = params.size
    if params.pretraining == "imagenet" and len(geometry.space) == 2:
        side, channels = side or IMAGENET_SIDE, 3
    space = (side, side, *geometry.space[2:]) if side and len(geometry.space) > 1 else geometry.space
    return Form(space, channels, geometry.rate_hz)


def pretraining_recipe(params: BenchMDParameters, modality: str, cases: int, steps: int | None = None) -> Recipe:
    base = _PAPER if params.recipe == "paper" else _FAST
    recipe = replace(base, batch_size=GEOMETRY[params.recipe][modality].batch_size, validations=1)
    # e-Mix encodes each batch twice.
    standard = _PRETRAINING_STEPS[params.recipe] // (
        2 if (params.recipe, params.pretraining) == ("fast", "emix") else 1
    )
    return recipe.lasting(steps or standard, cases)


def transfer_recipe(params: BenchMDParameters, modality: str, cases: int, classes: int) -> Recipe:
    batch_size = GEOMETRY[params.recipe][modality].batch_size
    batch_size = min(batch_size, params.per_class * classes) if params.per_class else batch_size
    if params.recipe == "paper":
        return replace(_PAPER, batch_size=batch_size)
    recipe, steps = replace(_FAST, batch_size=batch_size, validations=10, select_after=0.3), _FINETUNING_STEPS
    if params.transfer == "linear":
        recipe, steps = replace(recipe, lr=3e-3, select_after=0.0), _PROBING_STEPS
    elif params.pretraining == "imagenet":
        recipe, steps = (
            replace(recipe, lr=_IMAGENET_LR, batch_size=min(batch_size, _IMAGENET_BATCH), validations=4),
            _IMAGENET_STEPS,
        )
    return recipe.lasting(min(steps, _MOST_EPOCHS * recipe.steps_per_epoch(cases)), cases)
