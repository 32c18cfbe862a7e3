"""MedVision's parameters, beyond the common ones."""

import json
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import Field, field_validator

from medbench.cell_objects import is_held
from medbench.core.parameters import METHODS, ClassNames, Parameters
from medbench.medvision.eval_utils import parse_range
from medbench.medvision.scorer.tasks import PLANES
from medbench.user_code import installed

SPECIALIST, HUB, SERVER = "specialist", "hf", "openai"
MODELS = f"{SPECIALIST}, {HUB}:NAME or {SERVER}:MODEL, or your own method as file.py:METHOD"
OPEN_TOKENS = 4096  # the official limit on an open model's response


class MedVisionParameters(Parameters):
    task: Literal["AD", "TL", "Detection"] = "TL"
    split: Literal["test", "val"] = "test"
    sample_indices: str | None = None
    images: str | None = None
    orientation: Literal["stored", "ras"] | None = None
    plane: Literal["axial", "coronal", "sagittal"] = "axial"
    classes: ClassNames = None
    modality: str | None = None
    window: str | None = None
    size: int | None = Field(None, ge=16, le=8192)
    restate_spacing: bool = False
    max_tokens: int | None = Field(None, ge=1)
    base_url: str | None = None
    extra_body: str | None = None  # a JSON object, kept as text so that parameters can be hashed
    concurrency: int = Field(4, ge=1, le=256)
    timeout: float = Field(600.0, gt=0, le=86_400)
    retries: int = Field(5, ge=0, le=100)
    count_refusals: bool = False
    asking: int = Field(1, ge=1)

    @property
    def kind(self) -> str:
        """SPECIALIST, HUB or SERVER."""
        kind = self.model.partition(":")[0].lower()
        return kind if kind in (HUB, SERVER) else SPECIALIST

    @property
    def names_code(self) -> bool:
        return self.kind == SPECIALIST and super().names_code

    @property
    def model_name(self) -> str:
        return self.model.partition(":")[2].strip()

    @property
    def slice_dim(self) -> int:
        return PLANES.index(self.plane.capitalize())

    @property
    def grey_limits(self) -> tuple[float, float] | None:
        return None if self.window is None else _limits(self.window)

    @property
    def extra_fields(self) -> dict[str, Any]:
        return json.loads(self.extra_body or "{}")

    @field_validator("recipe")
    @classmethod
    def _only_fast(cls, recipe: str) -> str:
        if recipe == "paper":
            raise ValueError("MedVision publishes questions and no recipe. Give its records as the dataset")
        return recipe

    @field_validator("model")
    @classmethod
    def _known_kind(cls, model: str) -> str:
        kind, _, name = model.partition(":")
        if model.lower() in ("auto", SPECIALIST):
            return model.lower()
        if is_held(model) or model in installed(METHODS):
            return model
        known = kind.lower() in (HUB, SERVER) or "." in kind or (kind.isidentifier() and find_spec(kind))
        if not known or not name.strip():
            raise ValueError(f"Choose {MODELS}")
        return model

    @field_validator("sample_indices")
    @classmethod
    def _a_range(cls, text: str | None) -> str | None:
        if text is not None and (not (indices := parse_range(text)) or min(indices[0], indices[-1]) < 0):
            raise ValueError("It should choose at least one position, counted from 0")
        return text

    @field_validator("extra_body", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return json.dumps(value, default=str) if isinstance(value, dict) else value

    @field_validator("window")
    @classmethod
    def _two_limits(cls, text: str | None) -> str | None:
        if text is not None:
            _limits(text)
        return text


def _limits(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.strip("[]() ").split(","))
        if -1e30 < low < high < 1e30:
            return low, high
    except ValueError:
        pass
    raise ValueError('Give the intensities to show as black and as white, as in "-160,240"')
