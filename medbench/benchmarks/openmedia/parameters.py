"""OpenMedIA's parameters, beyond the common ones."""

import re
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from medbench.core.parameters import UNSET, ClassNames, names_in
from medbench.methods.parameters import BackboneParameters
from medbench.targets import target_of

_Side = Annotated[int, Field(ge=8, le=512)]
_Length = Annotated[float, Field(gt=0, le=1000)]


class OpenMedIAParameters(BackboneParameters):
    hyperparameters = (*BackboneParameters.hyperparameters, "size", "patch", "spacing")

    task: Literal["classification", "segmentation2d", "segmentation3d", "localization", "detection", "ellipse"] = (
        "segmentation2d"
    )
    size: int | None = Field(None, ge=8, le=2048)
    patch: tuple[_Side, _Side, _Side] | None = None
    spacing: tuple[_Length, _Length, _Length] | None = None
    classes: ClassNames = None
    finding: str | None = None
    ignore: int | None = None
    strict: bool = False
    parity: bool = True
    timing: bool = True

    @property
    def class_names(self) -> tuple[str, ...]:
        return names_in(self.classes)

    @field_validator("patch", "spacing", mode="before")
    @classmethod
    def _for_each_axis(cls, given: Any, info: ValidationInfo) -> Any:
        """Take one number for all axes, or three, as in 96x96x32."""
        if given is None or str(given).strip().lower() in UNSET:
            return None
        if "task" in info.data and target_of(info.data["task"]).dims != 3:
            raise ValueError('It is for volumes. Unset it, or set task="segmentation3d"')
        if info.field_name == "spacing" and info.data.get("size"):
            raise ValueError("size sets the spacing too. Give one of the two")
        sides = list(given) if np.ndim(given) else re.split(r"\s*[x×,\s]\s*", str(given).lower().strip(" []()"))
        if len(sides) not in (1, 3):
            raise ValueError("Give one number, or one for each axis, as in 96x96x32")
        return tuple(sides * (3 // len(sides)))

    @field_validator("recipe")
    @classmethod
    def _only_fast(cls, recipe: str) -> str:
        if recipe == "paper":
            raise ValueError('No published recipe of OpenMedIA is known. Use recipe="fast"')
        return recipe
