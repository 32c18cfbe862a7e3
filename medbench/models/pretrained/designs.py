"""All that is needed to rebuild a tower without its checkpoint."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from medbench.backends.base import LAYER_NORM_EPSILON
from medbench.models.resnet import EXPANSION

Output = Literal["pooled", "tokens", "stages", "embedding"]
HeadKind = Literal["linear", "unbiased", "mlp", "normed", "thrice"]
Pooling = Literal["mean", "token", "patches", "both"]
TextPooling = Literal["masked", "padded", "words", "token", "pooler"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Head(_Frozen):
    """A projection. "normed" is an MLP with BatchNorm after both layers, and "thrice" only repeats its input."""

    kind: HeadKind
    width: int
    hidden: int = 0


class ResNet(_Frozen):
    kind: Literal["resnet"] = "resnet"
    base: int
    counts: tuple[int, ...]
    bottleneck: bool

    @property
    def channels(self) -> list[int]:
        return [(EXPANSION if self.bottleneck else 1) * self.base * 2**stage for stage in range(len(self.counts))]


class ViT(_Frozen):
    """`grid` is the side, in patches, of the stored positions. `clip` has a norm before the blocks and QuickGELU.

    `layer_scale` is DINOv2's learned gain on each branch of a block.
    """

    kind: Literal["vit"] = "vit"
    width: int
    depth: int
    heads: int
    hidden: int
    patch: int
    grid: int
    epsilon: float = LAYER_NORM_EPSILON
    clip: bool = False
    layer_scale: bool = False

    @property
    def channels(self) -> list[int]:
        return [self.width] * 4


class Swin(_Frozen):
    kind: Literal["swin"] = "swin"
    base: int
    counts: tuple[int, ...]
    heads: tuple[int, ...]
    window: int

    @property
    def channels(self) -> list[int]:
        return [self.base * 2**stage for stage in range(len(self.counts))]


class ImageDesign(_Frozen):
    """The pooling "patches" is the mean of a ViT's patch tokens before its last norm. "both" joins its class token
    to their mean after that norm. For the output "embedding", the tower first resizes its images to `embedding_side`.
    """

    trunk: ResNet | ViT | Swin = Field(discriminator="kind")
    pooling: Pooling = "mean"
    head: Head | None = None
    embedding_side: int | None = None

    @property
    def kind(self) -> str:
        return self.trunk.kind

    @property
    def width(self) -> int:
        return self.trunk.channels[-1]

    @property
    def embedding_width(self) -> int | None:
        return self.head.width if self.head else None


class TextDesign(_Frozen):
    """`mix` weighs the hidden states, from the embeddings' to the last block's. `unit` scales to length 1.

    `segments` counts the token types. MGCA's BERT has none.
    """

    kind: Literal["bert", "roberta"]
    vocabulary: int
    positions: int
    segments: int
    inner: int
    heads: int
    hidden: int
    epsilon: float
    mix: tuple[float, ...]
    pooling: TextPooling = "masked"
    unit: bool = False
    head: Head | None = None

    @property
    def depth(self) -> int:
        return len(self.mix) - 1

    @property
    def width(self) -> int:
        return self.head.width if self.head else self.inner

    @property
    def projected(self) -> bool:
        """Whether its output lies in the space of an image tower's embeddings. GLoRIA's does without a head."""
        return self.pooling != "masked"
