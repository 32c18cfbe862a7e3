"""BenchMD's parameters, beyond the common ones."""

from typing import Any, Literal

from pydantic import Field, field_validator

from medbench.core.parameters import Parameters
from medbench.models.backbones import names_backbone

METHODS = ("scratch", "emix", "shed", "mae", "imagenet")
BUDGETS = ("8", "64", "256", "full")
_SPELLINGS = {"chestxray": "cxr", "xray": "cxr", "mammo": "mammography", "derm": "dermatology", "ekg": "ecg"}


class BenchMDParameters(Parameters):
    hyperparameters = (*Parameters.hyperparameters, "pretrain_steps")

    modality: Literal["ecg", "eeg", "cxr", "mammography", "dermatology", "fundus", "ct"] | None = None
    pretrain: Literal["scratch", "emix", "shed", "mae", "imagenet"] = "shed"
    transfer: Literal["linear", "finetune"] = "finetune"
    labels: str = "full"
    targets: str | None = None
    label_files: str | None = None
    weights: str | None = None
    pretrain_steps: int | None = Field(None, ge=1)
    size: int | None = Field(None, ge=16, le=1024, multiple_of=16)
    curves: bool = True

    @property
    def per_class(self) -> int | None:
        return None if self.labels == "full" else int(self.labels)

    @property
    def pretraining(self) -> str:
        """The same as `pretrain`, except that a backbone comes pretrained on natural images."""
        return "imagenet" if names_backbone(self.model) else self.pretrain

    @field_validator("modality", "pretrain", mode="before")
    @classmethod
    def _usual_spelling(cls, value: Any) -> Any:
        letters = "".join(filter(str.isalpha, value.lower())) if isinstance(value, str) else ""
        return _SPELLINGS.get(letters, letters) or value

    @field_validator("labels")
    @classmethod
    def _a_budget(cls, labels: str) -> str:
        if labels.lower() != "full" and not (labels.isdecimal() and int(labels) > 0):
            raise ValueError("Give the number of labels per class, such as 8, 64 or 256, or full")
        return "full" if labels.lower() == "full" else str(int(labels))
