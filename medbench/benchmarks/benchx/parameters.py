"""BenchX's parameters, beyond the common ones."""

from typing import Any, Literal

from pydantic import Field, field_validator

from medbench.core.parameters import Parameters
from medbench.targets import target_of

FRACTIONS = (1, 10, 100)
SMALL, UNTRAINED = "small", "untrained"  # the encoder that we pretrain, and the same with its initial weights


class BenchXParameters(Parameters):
    hyperparameters = (
        *Parameters.hyperparameters,
        "layer_norm",
        "truncated_normal",
        "encoder_rate",
        "size",
        "pretrain_steps",
    )

    task: Literal["classification", "segmentation", "report", "retrieval"] = "classification"
    fraction: int = 100
    splits: str | None = None
    strict: bool = False
    text_column: str | None = None
    mapping: str | None = None
    text_model: str | None = None
    tokenizer: str | None = None
    transfer: Literal["linear", "finetune", "zero_shot"] | None = None
    layer_norm: bool | None = None
    truncated_normal: bool | None = None
    encoder_rate: float | None = Field(None, gt=0, le=1)
    search: bool | None = None
    prompts: str | None = None
    size: int | None = Field(None, ge=32, le=1024, multiple_of=32)
    pretrain_steps: int | None = Field(None, ge=1)
    shuffle_images: bool = False
    curves: bool = True

    @property
    def needs_text(self) -> bool:
        return target_of(self.task).ranked or self.transfer == "zero_shot"

    @field_validator("fraction", mode="before")
    @classmethod
    def _per_cent(cls, value: Any) -> Any:
        """0.01 and 0.1 can only be shares, but 1.0 could be all of the data or a hundredth."""
        text = str(value).strip().removesuffix("%").strip()
        if (per_cent := {"0.01": "1", "0.1": "10", "0.10": "10"}.get(text, text)) not in map(str, FRACTIONS):
            raise ValueError("Give 1, 10 or 100, as a whole number of per cent of the training cases")
        return int(per_cent)

    @field_validator("transfer", mode="before")
    @classmethod
    def _usual_spelling(cls, value: Any) -> Any:
        return value.replace("-", "_") if isinstance(value, str) else value
