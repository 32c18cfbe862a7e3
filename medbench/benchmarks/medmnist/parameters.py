"""MedMNIST's parameters, beyond the common ones."""

from pydantic import Field

from medbench.core.parameters import ClassNames
from medbench.data.cases import LabelTask
from medbench.methods.parameters import BackboneParameters


class MedMNISTParameters(BackboneParameters):
    task: LabelTask | None = None
    size: int = Field(28, ge=8, le=1024)
    shape_transform: bool = False
    classes: ClassNames = None
