"""The parameters of a pretrained backbone. They stand apart, so that a benchmark's data imports no network."""

from typing import Literal

from pydantic import Field

from medbench.core.parameters import Parameters


class BackboneParameters(Parameters):
    hyperparameters = (*Parameters.hyperparameters, "input_size")

    transfer: Literal["linear", "finetune"] | None = None
    input_size: int | None = Field(None, ge=16, le=1024)
