"""Any pretrained image backbone, by its hub name or its files.

Plain ResNets, ViTs, DINOv2 and Swin are rebuilt from our layers, for both frameworks. timm or transformers builds the
others, for PyTorch.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from medbench import files
from medbench.backends.base import Backend, Layers, Network
from medbench.errors import MedbenchError, Unavailable
from medbench.models import hub_files
from medbench.models.pretrained import api
from medbench.models.pretrained.designs import Swin, ViT
from medbench.models.pretrained.mappings import LIBRARIES
from medbench.models.pretrained.parts import bicubic
from medbench.models.pretrained.stored import Stored, open_stored

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_PROCESSOR = "preprocessor_config.json"
_BUILT_OF_TIMM = re.compile(r"resnet\d+|(vit|deit)_(tiny|small|base|large)_patch\d+_(\d+|dinov2)")
_BUILT_OF_TRANSFORMERS = ("resnet", "vit", "dinov2", "swin")
_VARIANTS = ("use_swiglu_ffn", "downsample_in_bottleneck", "downsample_in_first_stage", "use_absolute_embeddings")
_ANY_SIDE_IN_TRANSFORMERS = re.compile("convnext|regnet|resnet|efficientnet|mobilenet|bit|dinov")
_USUAL_SIDE, _SMALLEST_SIDE, _ENLARGEMENT = 224, 112, 4


class Backbone(BaseModel):
    """A backbone as a checkpoint describes it. `design` is an `ImageDesign`, or else the `library`'s configuration.

    Its network takes grey or colour images from 0 to 1, and itself resizes them to `side` and normalises them.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    library: Literal["timm", "transformers"] | None
    design: dict[str, Any]
    side: int = Field(ge=1, le=8192)
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    output: Literal["pooled", "tokens", "stages"] = "pooled"
    width: int = 0  # of the pooled features, once it is known

    def require(self, backend: str) -> None:
        if self.library and backend != "pytorch":
            family = self.design.get("architecture") or self.design.get("model_type")
            raise Unavailable(
                f"A {family} is built by {self.library}, for PyTorch only. On MindSpore, medbench builds plain "
                'ResNets, ViTs, DINOv2 and Swin. Choose one of those, or use backend="pytorch".'
            )

    def network(self, backend: Backend, shape: tuple[int, ...], weights: Path | None = None) -> Network:
        """Return the network for inputs shaped (channels, height, width). A library loads the file of `weights`."""
        self.require(backend.name)
        if self.library:
            trunk = backend.library_network(self.library, self.design, self.output, weights)
        else:
            trunk = api.image_tower(backend.layers, api.ImageDesign(**self.design), self.side, self.output)
        return backend.place(_after_resizing(backend.layers, trunk, self, shape), built_in=not self.library)


@dataclass(frozen=True)
class Pretrained:
    """A backbone's files. It takes images of `fixed_side`, or else of any multiple of `step`."""

    name: str
    stored: Stored
    library: Literal["timm", "transformers"] | None
    source: api.Source | None
    normalisation: tuple[Any, Any]
    fixed_side: int = 0
    step: int = 1

    @property
    def checksum(self) -> str:
        return files.fingerprint(self.stored.checksum, self.stored.config)

    @property
    def has_batch_norm(self) -> bool:
        return any(name.endswith("running_mean") for name in self.stored.shapes)

    def side_for(self, image_side: int) -> int:
        """Return the side at which it sees such images. Small ones are enlarged, since it was trained on large ones."""
        side = min(_USUAL_SIDE, max(_SMALLEST_SIDE, _ENLARGEMENT * image_side))
        return self.fixed_side or -(-side // self.step) * self.step

    def at(self, side: int, **changes: Any) -> Backbone:
        if side % self.step or self.fixed_side not in (0, side):
            wanted = self.fixed_side or f"a multiple of {self.step}"
            raise MedbenchError(f"{self.name} cannot take images of side {side}. Use {wanted}.")
        design, (mean, std), width = self.stored.config, self.normalisation, 0
        if self.source and (image := self.source.image):
            image = image.model_copy(update={"pooling": "both"}) if image.pooling == "token" else image
            design, [(width,)] = image.model_dump(mode="json"), api.output_shapes(image, side, "pooled")
        fields: dict[str, Any] = {"design": design, "side": side, "mean": mean, "std": std, "width": width}
        return Backbone(library=self.library, **fields | changes)

    def network(self, backend: Backend, backbone: Backbone, shape: tuple[int, ...]) -> Network:
        """Return the backbone's network, with the pretrained weights."""
        network = backbone.network(backend, shape, self.stored.path)
        if self.source:
            backend.load(network.trunk, api.image_weights(self.source, backbone.side, backbone.output))
        return network


def names_backbone(model: str) -> bool:
    """Tell whether `model` is a hub name such as "facebook/dinov2-small", or the path of a model's files."""
    return ":" not in model and not model.endswith(".py") and ("/" in model or hub_files.is_checkpoint(Path(model)))


def find_backbone(model: str) -> Pretrained:
    """Find the model's files, and how to build it. No framework is imported."""
    stored, source = open_stored(path := hub_files.find_weights(model)), None
    config, library = stored.config, _library(stored.config)
    try:
        source = api.identify(model)
    except MedbenchError:
        if library is None:
            raise
    if source and source.image is None:
        raise MedbenchError(f"{source.name} encodes only text. Choose an image model.")
    if "architecture" not in config:  # timm keeps these in config.json
        hub_files.find_weights(model, _PROCESSOR)
    normalisation = _normalisation(config.get("pretrained_cfg") or files.read_json(path.with_name(_PROCESSOR)))
    if source and source.image and (library is None or source.mapping not in LIBRARIES):
        trunk = source.image.trunk
        step = trunk.patch if isinstance(trunk, ViT) else 1
        return Pretrained(source.name, stored, None, source, normalisation, _USUAL_SIDE * isinstance(trunk, Swin), step)
    name = Path(model).expanduser().resolve().name if hub_files.is_local(model) else Path(model).name
    vision = config.get("vision_config") or config
    step = patch if isinstance(patch := vision.get("patch_size"), int) else 1
    return Pretrained(name, stored, library, None, normalisation, _fixed_side(config), step)


def built_by_library(model: str) -> Pretrained | None:
    """Return the backbone, unless our own layers build it."""
    local = names_backbone(model) or Path(model).is_dir()
    if local and _library(hub_files.config_beside(hub_files.find_weights(model))):
        return found if (found := find_backbone(model)).library else None
    return None


def _library(config: dict[str, Any]) -> Literal["timm", "transformers"] | None:
    """Return the library that must build a model with this config.json, or None if our layers can."""
    if "architecture" in config:
        return None if _BUILT_OF_TIMM.fullmatch(str(config["architecture"])) and "model_args" not in config else "timm"
    family = config.get("model_type")
    plain = config.get("hidden_act") in (None, "relu" if family == "resnet" else "gelu")
    plain = plain and config.get("qkv_bias", True) and not any(map(config.get, _VARIANTS))
    return None if family is None or (family in _BUILT_OF_TRANSFORMERS and plain) else "transformers"


def _fixed_side(config: dict[str, Any]) -> int:
    if "architecture" in config:
        described = config.get("pretrained_cfg", config)
        return described["input_size"][-1] if described.get("fixed_input_size") else 0
    if _ANY_SIDE_IN_TRANSFORMERS.match(config["model_type"]):
        return 0
    return int(np.ravel((config.get("vision_config") or config).get("image_size") or _USUAL_SIDE)[-1])


def _normalisation(described: dict[str, Any]) -> tuple[Any, Any]:
    """Return each channel's mean and spread, from timm's or transformers' description. They default to ImageNet's."""
    if described.get("do_normalize") is False:
        return (0.0,) * 3, (1.0,) * 3
    mean, std = (
        tuple(np.broadcast_to(described.get(name) or described.get(f"image_{name}") or usual, 3).tolist())
        for name, usual in zip(("mean", "std"), IMAGENET, strict=True)
    )
    return mean, std


def _after_resizing(layers: Layers, trunk: Network, backbone: Backbone, shape: tuple[int, ...]) -> Network:
    mean, std = (np.array(values, np.float32)[:, None, None] for values in (backbone.mean, backbone.std))
    rows, columns = (bicubic(side, backbone.side).T.astype(np.float32, order="C") for side in shape[1:])

    class Resizing(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.trunk, self.resizes = trunk, shape[1:] != (backbone.side,) * 2
            self.rows, self.columns = layers.constant(rows), layers.constant(columns)
            self.mean, self.std = layers.constant(mean), layers.constant(std)

        def forward(self, x: Any) -> Any:
            if self.resizes:
                x = (x.swapaxes(2, 3) @ self.rows()).swapaxes(2, 3) @ self.columns()
            # A grey image is repeated by broadcasting.
            return self.trunk((x - self.mean()) / self.std())

    return Resizing()
