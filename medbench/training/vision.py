"""An X-ray encoder as a checkpoint describes it: how images reach it, and the network that it is."""

import math
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from medbench.backends.base import Backend, Layers, Network, Weights
from medbench.backends.compact import Compact
from medbench.errors import MedbenchError
from medbench.models import custom
from medbench.models.backbones import Backbone
from medbench.models.pretrained import api
from medbench.models.small_tower import small_tower

Output = Literal["pooled", "tokens", "stages", "embedding"]
Jitter = Literal["resized_crop", "slight_crop", "crop"]
X_RAY = ((0.4978,) * 3, (0.2449,) * 3)
_CROP_SHARE = 224 / 256
_SMALLEST_AREA = {"resized_crop": 0.08, "slight_crop": 0.8}
_WIDEST = {"resized_crop": 4 / 3, "slight_crop": 1.1}
_CROP_ATTEMPTS = 10


class ImageEncoderConfig(BaseModel):
    """`shapes` are those of one view's output. `design` is a pretrained tower's, or the `Backbone` that a library
    builds. "stored" stands for a file of embeddings, and has no network.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["pretrained", "library", "small", "custom", "stored"]
    output: Output
    side: int = Field(ge=1, le=8192)
    views: PositiveInt = 1
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    shapes: tuple[tuple[PositiveInt, ...], ...] = ()
    design: dict[str, Any] | None = None
    rounded: bool = False  # to half precision, for features that take a megabyte an image to keep

    @property
    def width(self) -> int:
        return self.shapes[0][-1]

    def batch(self, images: np.ndarray, jitter: Jitter | None = None, rng: Any = None) -> Compact:
        """Turn stored squares (cases, side, side, views) into inputs (cases × views, 3, side, side)."""
        views = []
        for image in images:
            for view in range(self.views):
                picture = Image.fromarray(np.ascontiguousarray(image[..., min(view, image.shape[-1] - 1)]))
                box = _box(picture.width, jitter, rng) if jitter else None
                pixels = np.asarray(picture.resize((self.side, self.side), Image.Resampling.BILINEAR, box))
                views.append(pixels[:, ::-1] if jitter == "resized_crop" and rng.random() < 0.5 else pixels)
        mean, std = (255 * np.array(values, np.float32)[:, None, None] for values in (self.mean, self.std))
        return Compact(np.array(views)[:, None], mean=mean, std=std)

    def network(self, backend: Backend, model: str) -> Network:
        """Return the network, ready for its weights. `model` counts only if the encoder is a user's."""
        if self.kind == "stored":
            raise MedbenchError("Precomputed embeddings come with no network to train, time or port.")
        if self.kind == "custom":
            return self.users_network(backend, model)[0]
        if self.kind == "library":
            return self.formed(
                backend, Backbone.model_validate(self.design).network(backend, (3, self.side, self.side))
            )
        if self.kind == "small":
            return backend.place(small_tower(backend.layers, self.side, self.output), built_in=True)
        design = api.ImageDesign.model_validate(self.design)
        return backend.place(api.image_tower(backend.layers, design, self.side, self.output), built_in=True)

    def users_network(self, backend: Backend, model: str) -> tuple[Network, tuple[int, ...]]:
        """Build the user's network, and return it with the shape of its output."""
        backend.seed(0)
        network, output = custom.try_custom(backend, model, (3, self.side, self.side), 0)
        shape = output_shape(output[:2], self.output, model)
        return self.formed(backend, network), shape

    def formed(self, backend: Backend, network: Network) -> Network:
        """Return a network of others' making, with its output in the form that the task takes."""
        return backend.place(_in_form(backend.layers, network, self.output), built_in=False)


def in_form(features: Any, output: str) -> Any:
    """Bring an array or a tensor of vectors, tokens or feature maps into the form that `output` names."""
    if output == "stages":
        return features.reshape((features.shape[0], -1))
    if len(features.shape) == 2:
        features = features[:, None]
    elif len(features.shape) == 4:
        features = features.reshape((features.shape[0], features.shape[1], -1)).swapaxes(1, 2)
    return features if output == "tokens" else features.mean(1)


def output_shape(features: np.ndarray, output: str, source: str) -> tuple[int, ...]:
    square = features.ndim == 4 and features.shape[2] == features.shape[3] > 1
    if not (square if output == "stages" else features.ndim in (2, 3, 4)) or not features.size:
        others = "" if output == "stages" else "(cases, width), (cases, tokens, width) or "
        raise MedbenchError(
            f"{source} gives features shaped {features.shape}. This task needs {others}(cases, channels, side, side)."
        )
    return (features if output == "stages" else in_form(features, output)).shape[1:]


def part(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(f"{prefix}."): array for name, array in weights.items() if name.startswith(f"{prefix}.")}


def joined(**parts: Weights) -> Weights:
    return {f"{prefix}.{name}": array for prefix, weights in parts.items() for name, array in weights.items()}


def _in_form(layers: Layers, network: Network, output: str) -> Network:
    class InForm(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.network, self.output = network, output

        def forward(self, x: Any) -> Any:
            return in_form(self.network(x), self.output)

    return InForm()


def _box(side: int, jitter: Jitter, rng: np.random.Generator) -> tuple[float, float, float, float]:
    width = height = side * _CROP_SHARE if jitter == "crop" else side
    for _ in range(0 if jitter == "crop" else _CROP_ATTEMPTS):
        area, aspect = rng.uniform(_SMALLEST_AREA[jitter], 1), _WIDEST[jitter] ** rng.uniform(-1, 1)
        if area * max(aspect, 1 / aspect) <= 1:
            width, height = side * math.sqrt(area * aspect), side * math.sqrt(area / aspect)
            break
    left, top = rng.uniform(0, side - width), rng.uniform(0, side - height)
    return left, top, min(left + width, side), min(top + height, side)
