"""The parameters that every benchmark takes, converted from whatever papermill, YAML or a shell makes of them."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from medbench import backends, settings
from medbench.backends.base import Backend
from medbench.cell_objects import hold, is_held
from medbench.data.classes import canonical
from medbench.errors import MedbenchError, unknown
from medbench.metrics.thresholds import RULES, is_rule
from medbench.user_code import installed

METHODS = "medbench.methods"  # the group of entry points
UNSET = ("", "none", "null", "~")
_ALIASES = {
    "torch": "pytorch",
    "bf16": "bfloat16",
    "fp32": "float32",
    "multi-class": "multiclass",
    "multi-label": "multilabel",
}
# Those that bear on how every benchmark reads a user's files.
READING = (
    *("positive", "image_column", "label_column", "patient_column", "blank", "uncertain"),
    *("allow_leaks", "allow_partial", "checkpoint_classes", "folds", "fold"),
)
OWN_CODE = ("loss", "augment", "optimizer")  # each takes a function, or "file.py:name"
OWN_TRAINING = (*OWN_CODE, "weight_decay", "balanced")
SCORING = ("metrics", "threshold")  # a run that differs from another in these alone takes its predictions
_OBJECTS = ("model", "port", *OWN_CODE)


def names_in(text: str | None) -> tuple[str, ...]:
    """Split names at commas, or at bars if one of them has a comma."""
    return tuple(name.strip() for name in text.split("|" if "|" in text else ",")) if text else ()


def _distinct(classes: str | None) -> str | None:
    names = [canonical(name) for name in names_in(classes)]
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("Name each class once, with commas between")
    return classes


ClassNames = Annotated[str | None, AfterValidator(_distinct)]


class Parameters(BaseModel):
    """None leaves a setting to the recipe or the dataset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    # Runs that differ in these alone are a sweep, from which a report chooses on validation.
    hyperparameters: ClassVar[tuple[str, ...]] = ("epochs", "lr", "batch_size", "weight_decay", "balanced")

    backend: Literal["pytorch", "mindspore"] = "pytorch"
    device: Literal["cpu", "cuda", "ascend"] = "cpu"
    precision: Literal["float32", "bfloat16"] = "float32"
    dataset: str = Field("auto", min_length=1)
    model: str = Field("auto", min_length=1)
    recipe: Literal["fast", "paper"] = "fast"
    seed: int = Field(0, ge=0, lt=2**32)
    epochs: int | None = Field(None, ge=1)
    lr: float | None = Field(None, gt=0, le=1e6)
    batch_size: int | None = Field(None, ge=1)
    weight_decay: float | None = Field(None, ge=0)
    balanced: bool | None = None
    loss: str | None = None
    augment: str | None = None
    optimizer: str | None = None
    metrics: str | None = None
    threshold: float | str | None = None
    folds: int | None = Field(None, ge=2, le=100)
    fold: int | None = Field(None, ge=0)
    name: str | None = Field(None, max_length=80)
    threads: int | None = Field(None, ge=1, le=1024)
    limit: int | None = Field(None, ge=2)
    checkpoint: str | None = None
    timing: bool = False
    parity: bool = False
    port: str | None = None
    positive: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    patient_column: str | None = None
    blank: Literal["negative", "skip"] | None = None
    uncertain: Literal["negative", "positive", "skip"] | None = None
    allow_leaks: bool = False
    allow_partial: bool = False
    checkpoint_classes: ClassNames = None

    @property
    def thread_count(self) -> int:
        return self.threads or settings.default_threads()

    def open_backend(self) -> Backend:
        return backends.open_backend(self.backend, self.device, self.thread_count, self.precision)

    @property
    def names_code(self) -> bool:
        """Whether `model` names a user's factory or method."""
        if ":" in self.model:
            return not os.path.exists(self.model)  # noqa: PTH110 (which, unlike Path's, takes any text)
        return self.model != "auto" and self.model in installed(METHODS)

    @property
    def objects(self) -> list[str]:
        """The references of the objects that were given as parameters."""
        given = [*(getattr(self, name) for name in _OBJECTS), *names_in(self.metrics)]
        return list(filter(is_held, given))

    def with_objects(self, replaced: Callable[[str], str]) -> Self:
        """Return the parameters with another reference for each of the `objects`."""
        given = self.model_dump()
        for old in self.objects:
            new = replaced(old)
            given |= {name: given[name].replace(old, new) for name in (*_OBJECTS, "metrics") if given[name]}
        return self.parse(given)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        for name in given:
            if name not in cls.model_fields:
                raise unknown("parameter", name, cls.model_fields)
        try:
            params = cls.model_validate(given)
            return params.model_copy(update={"fold": 0}) if params.folds and params.fold is None else params
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            if (choices := cls._choices(name)) and fault["type"] != "value_error":
                raise unknown(name, given[name], choices) from None
            wanted = (
                fault["msg"].removeprefix("Value error, ").replace("Input should", "It should").split(", unable")[0]
            )
            raise MedbenchError(f"The parameter {name} is {given[name]!r}. {wanted}.") from None

    @classmethod
    def _choices(cls, name: str) -> list[str]:
        options = get_args(cls.model_fields[name].annotation)
        return [choice for option in options for choice in get_args(option) or [option] if isinstance(choice, str)]

    @field_validator("threshold")
    @classmethod
    def _a_threshold(cls, given: float | str | None) -> float | str | None:
        if given is None:
            return None
        if is_rule(rule := "".join(str(given).lower().replace("≥", ">=").split())):
            return rule
        with suppress(ValueError):
            if 0 <= float(given) <= 1:
                return float(given)
        raise ValueError(f"Give {RULES}")

    @field_validator("fold")
    @classmethod
    def _one_of_the_folds(cls, fold: int | None, info: ValidationInfo) -> int | None:
        if fold is not None and fold >= (info.data.get("folds") or 0):
            raise ValueError("It counts from 0, and must be below folds. Set that too")
        return fold

    @field_validator(*OWN_CODE)
    @classmethod
    def _a_reference(cls, given: str | None) -> str | None:
        if given is not None and ":" not in given:
            raise ValueError('Give a function, or name one as "file.py:name"')
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _convert(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if info.field_name in _OBJECTS and (callable(value) or hasattr(value, "predict")):
            return hold(value)
        if info.field_name in OWN_CODE and not isinstance(value, str | None):
            raise ValueError('Give a function, or name one as "file.py:name"')
        if info.field_name == "metrics" and not isinstance(value, str | None):
            listed = value if isinstance(value, list | tuple) else [value]
            return ",".join(each if isinstance(each, str) else hold(each) for each in listed) or None
        if isinstance(value, bool) and info.field_name == "positive":
            value = str(value)  # YAML makes a truth value of the class "yes"
        if isinstance(value, bool) and field.annotation not in (bool, bool | None):
            raise ValueError("It should not be true or false")
        if isinstance(value, os.PathLike) or (field.annotation in (str, str | None) and isinstance(value, int)):
            value = str(value)
        if not isinstance(value, str):
            return value
        word = value.strip().lower()
        if value.strip() == "none" and str(info.field_name).endswith("_column"):
            return word  # the answer that no column has that role
        if field.default is None and word in UNSET:
            return None
        spellings = {choice.lower(): choice for choice in cls._choices(str(info.field_name))}
        return spellings.get(word) or _ALIASES.get(word, word) if spellings else value.strip()
