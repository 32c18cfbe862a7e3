"""ResNet (He et al., 2016) in the 2D and 3D forms that MedMNIST v2 evaluates, and a small one for a CPU."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from medbench.backends.base import Layers, Network
from medbench.models.unet import conv_block

Form = Literal["2d", "2.5d", "3d", "acs"]
WIDTHS = (64, 128, 256, 512)
BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
EXPANSION = 4  # of a bottleneck block
_SMALL_WIDTHS, _SMALL_SIDE = (16, 32, 64), 16


def small_resnet(layers: Layers, shape: tuple[int, ...], classes: int) -> Network:
    """Return a ResNet with one narrow block a stage. Its stem brings each side down to 16 or less."""
    halvings = max(1, math.ceil(math.log2(max(shape[1:]) / _SMALL_SIDE)))
    stem: list[Network] = []
    for inputs in [shape[0], *[_SMALL_WIDTHS[0]] * (halvings - 1)]:
        stem += conv_block(layers, len(shape) - 1, inputs, _SMALL_WIDTHS[0], stride=2)
    form: Form = "2d" if len(shape) == 3 else "3d"
    return _resnet(layers, stem, classes, form, _SMALL_WIDTHS, (1, 1, 1), bottleneck=False)


def resnet(layers: Layers, channels: int, classes: int, *, depth: int, form: Form, imagenet_stem: bool) -> Network:
    stem = resnet_stem(layers, form, channels, WIDTHS[0], imagenet=imagenet_stem)
    return _resnet(layers, stem, classes, form, WIDTHS, BLOCKS[depth], bottleneck=depth != 18)


def resnet_stem(layers: Layers, form: Form, channels: int, width: int, *, imagenet: bool) -> list[Network]:
    """The small-image stem is one 3×3 convolution; ImageNet's is 7×7 with stride 2, then a max-pool."""
    dims = 2 if form == "2d" else 3
    first = _conv(layers, form, channels, width, *((7, 2) if imagenet else (3, 1)))
    stem = [first, layers.batch_norm(width, dims), layers.relu()]
    return stem + ([layers.max_pool(dims, 3, 2, 1)] if imagenet else [])


def residual_stages(
    layers: Layers, form: Form, widths: Sequence[int], counts: Sequence[int], *, bottleneck: bool
) -> list[list[Network]]:
    """Return the blocks of each stage. Every stage but the first halves the sides."""
    dims = 2 if form == "2d" else 3

    def normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[Network]:
        return [_conv(layers, form, inputs, outputs, kernel, stride), layers.batch_norm(outputs, dims)]

    class Block(layers.Module):  # type: ignore[name-defined]
        def __init__(self, inputs: int, width: int, outputs: int, stride: int) -> None:
            super().__init__()
            if not bottleneck:
                body = [*normed(inputs, width, 3, stride), layers.relu(), *normed(width, outputs, 3)]
            else:
                body = [*normed(inputs, width, 1), layers.relu(), *normed(width, width, 3, stride), layers.relu()]
                body += normed(width, outputs, 1)
            self.body = layers.sequence(body)
            self.reshapes = stride != 1 or inputs != outputs
            if self.reshapes:
                self.shortcut = layers.sequence(normed(inputs, outputs, 1, stride))
            self.act = layers.relu()

        def forward(self, x: Any) -> Any:
            return self.act(self.body(x) + (self.shortcut(x) if self.reshapes else x))

    inputs = widths[0]
    stages: list[list[Network]] = [[] for _ in widths]
    for stage, (width, count) in enumerate(zip(widths, counts, strict=True)):
        outputs = EXPANSION * width if bottleneck else width
        for index in range(count):
            stages[stage].append(Block(inputs, width, outputs, stride=2 if stage and not index else 1))
            inputs = outputs
    return stages


def _resnet(
    layers: Layers,
    stem: list[Network],
    classes: int,
    form: Form,
    widths: Sequence[int],
    counts: Sequence[int],
    *,
    bottleneck: bool,
) -> Network:
    class ResNet(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.stem = layers.sequence(stem)
            stages = residual_stages(layers, form, widths, counts, bottleneck=bottleneck)
            self.blocks = layers.sequence([block for stage in stages for block in stage])
            self.pool = layers.global_pool(2 if form == "2d" else 3, "mean")
            self.head = layers.linear(widths[-1] * (EXPANSION if bottleneck else 1), classes)

        def forward(self, x: Any) -> Any:
            return self.head(self.pool(self.blocks(self.stem(x))))

    return ResNet()


def _conv(layers: Layers, form: Form, inputs: int, outputs: int, kernel: int, stride: int) -> Network:
    """Return what a k×k convolution becomes in each form."""
    if form == "acs" and kernel > 1:
        # Axial, coronal and sagittal kernels share out the channels (Yang et al., 2021).
        planes = ((1, kernel, kernel), (kernel, 1, kernel), (kernel, kernel, 1))
        shares = [outputs // 3 + (index < outputs % 3) for index in range(3)]
        return layers.concatenation(
            [layers.conv(inputs, share, plane, stride) for share, plane in zip(shares, planes, strict=True)]
        )
    leading = {"2d": (), "2.5d": (1,), "3d": (kernel,), "acs": (1,)}[form]
    return layers.conv(inputs, outputs, (*leading, kernel, kernel), stride)
