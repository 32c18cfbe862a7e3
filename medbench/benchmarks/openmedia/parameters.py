"""OpenMedIA's parameters, beyond the common ones."""

from typing import Literal

from pydantic import Field, field_validator

from medbench.core.parameters import ClassNames, names_in
from medbench.methods.parameters import BackboneParameters


class OpenMedIAParameters(BackboneParameters):
    hyperparameters = (*BackboneParameters.hyperparameters, "size")

    task: Literal["classification", "segmentation2d", "segmentation3d", "localization", "detection", "ellipse"] = (
        "segmentation2d"
    )
    size: int | None = Field(None, ge=8, le=2048)
    classes: ClassNames = None
    finding: str | None = None
    ignore: int | None = None
    strict: bool = False
    parity: bool = True
    timing: bool = True

    @property
    def class_names(self) -> tuple[str, ...]:
        return names_in(self.classes)

    @field_validator("recipe")
    @classmethod
    def _only_fast(cls, recipe: str) -> str:
        if recipe == "paper":
            raise ValueError('No published recipe of OpenMedIA is known. Use recipe="fast"')
        return recipe
