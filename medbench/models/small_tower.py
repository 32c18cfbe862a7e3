"""The small image encoder that we pretrain, and the heads that bring images and texts into one space."""

from typing import Any

from medbench.backends.base import Layers, Network
from medbench.models.unet import conv_block

WIDTHS = (16, 32, 64, 96)
SHARED_WIDTH = 64
_TEXT_WIDTH = 128


def small_shapes(side: int) -> list[tuple[int, ...]]:
    return [(width, side >> halvings, side >> halvings) for halvings, width in enumerate(WIDTHS, start=1)]


def small_tower(layers: Layers, side: int, output: str) -> Network:
    """Four stages that each halve the resolution. A learned position lets the pooled feature tell left from right."""

    class SmallTower(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            first, second, third, last = WIDTHS
            self.first = layers.sequence(conv_block(layers, 2, 3, first, 4, 2))
            self.second = layers.sequence(conv_block(layers, 2, first, second, 3, 2))
            self.third = layers.sequence(
                [*conv_block(layers, 2, second, third, 3, 2), *conv_block(layers, 2, third, third)]
            )
            position = layers.offset(small_shapes(side)[2])
            self.last = layers.sequence([position, *conv_block(layers, 2, third, last, 3, 2)])
            self.pool, self.join, self.output = layers.global_pool(2, "max"), layers.join(1), output

        def forward(self, x: Any) -> Any:
            first = self.first(x)
            second = self.second(first)
            third = self.third(second)
            last, flat = self.last(third), (x.shape[0], -1)
            if self.output == "stages":
                return self.join(first.reshape(flat), second.reshape(flat), third.reshape(flat), last.reshape(flat))
            if self.output == "tokens":
                return last.reshape((x.shape[0], last.shape[1], -1)).swapaxes(1, 2)
            return self.pool(last)

    return SmallTower()


def aligner(layers: Layers, image_width: int, text_width: int) -> Network:
    """Takes the features of images and of texts, and gives the cosine of every pair."""

    class Aligner(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.image = layers.linear(image_width, SHARED_WIDTH)
            self.text = layers.sequence(
                [layers.linear(text_width, _TEXT_WIDTH), layers.relu(), layers.linear(_TEXT_WIDTH, SHARED_WIDTH)]
            )

        def forward(self, images: Any, texts: Any) -> Any:
            images, texts = self.image(images), self.text(texts)
            lengths = (images * images).sum(1)[:, None] * (texts * texts).sum(1)[None]
            return images.matmul(texts.swapaxes(0, 1)) / (lengths + 1e-12).sqrt()

    return Aligner()
