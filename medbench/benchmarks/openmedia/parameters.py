"""OpenMedIA's parameters, beyond the common ones."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from medbench.benchmarks.medmnist.parameters import MedMNISTParameters
from medbench.benchmarks.parameters import Parameters
from medbench.data.classes import canonical


def _distinct(classes: str | None) -> str | None:
    names = [canonical(name) for name in (classes or "?").split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("Name each class once, with commas between")
    return classes


ClassNames = Annotated[str | None, AfterValidator(_distinct)]


class OpenMedIAParameters(Parameters):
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
        return tuple(name.strip() for name in self.classes.split(",")) if self.classes else ()

    def for_medmnist(self, size: int = 28) -> MedMNISTParameters:
        """Classification is MedMNIST's, with another network and recipe."""
        return MedMNISTParameters(**self.model_dump(include=set(Parameters.model_fields)), size=self.size or size)

    @field_validator("recipe")
    @classmethod
    def _only_fast(cls, recipe: str) -> str:
        if recipe == "paper":
            raise ValueError('No published recipe of OpenMedIA is known. Use recipe="fast"')
        return recipe
